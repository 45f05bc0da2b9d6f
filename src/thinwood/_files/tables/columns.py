"""Settling the type of a column that a parser left as text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thinwood._errors import listing
from thinwood._files.tables import cells
from thinwood._files.tables.table import Roles, Table

NUMBERS_IN_A_MEASUREMENT = 12  # with fewer, codes such as 1, 2 and "3+" are categories
_ROWS_OF_A_CATEGORY = 3
_PROBED = 1000
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_WITH_A_UNIT = re.compile(r"[-+(]?[$€£¥]? ?[-+]?[0-9][0-9., ]*[%$€£¥)-]?")


@dataclass(frozen=True)
class Convention:
    """How a file writes its cells."""

    told: str | None = None  # the decimal mark that the user named
    marks: frozenset[str] = frozenset()  # those that some cell of the file proves
    prefers_point: bool = True  # a file of semicolons has no such habit
    missing: tuple[str, ...] = cells.MISSING

    def mark_for(self, values: Collection[str]) -> str | None:
        """The decimal mark of a column's ambiguous numbers, or None if there is no telling."""
        if self.told:
            return self.told
        if len(own := cells.decimal_marks(values)) == 1:
            return own.pop()
        written = {
            mark for value in values if cells.is_ambiguous(value) for mark in ".," if mark in value
        }
        if own or "," in written:
            return next(iter(self.marks)) if len(self.marks) == 1 and not own else None
        sure = "," not in self.marks and (self.prefers_point or "." in self.marks)
        return "." if sure or not written else None


def settle(table: Table, roles: Roles, convention: Convention) -> None:
    """Give each column its type, in place, and note those that cannot be trusted."""
    frame, table.target = table.frame, roles.target
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "fiubmM" and name not in roles.text:
            if not isinstance(dtype, np.dtype) and dtype.kind not in "mM":
                frame[name] = _without_masks(frame[name])
            continue
        text, doubt = _as_text(frame[name]), None
        if name == roles.target:
            column, doubt = _target(text, convention)
        elif name in roles.text:
            column = _categories(text, roles.text[name], convention)
        else:
            column, doubt = _by_its_looks(text.mask(text.isin(convention.missing)), convention)
        frame[name] = _spelled_out(column)
        if doubt:
            table.doubts[name] = doubt


def probe(column: pd.Series) -> list[str]:
    present = column.iloc[:: len(column) // _PROBED + 1].dropna()
    return [str(cell).strip() for cell in (present if len(present) else column.dropna()[:_PROBED])]


def _without_masks(column: pd.Series) -> np.ndarray:
    return np.asarray(
        column.to_numpy(np.float64, na_value=np.nan)
        if column.hasnans
        else column.to_numpy(column.dtype.numpy_dtype)
    )


def _as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _renamed(column, [cells.tidied(str(cell)) for cell in column.cat.categories])
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(str, na_action="ignore").astype(object)
    some = probe(column)
    if 2 * len(set(some)) <= len(some):
        return _as_text(column.astype("category"))
    if all(map(str.isascii, some)):  # ids, at pandas' speed
        return column.str.strip()
    return column.astype(object).map(cells.tidied, na_action="ignore").astype(object)


def _renamed(column: pd.Series, names: list[Any]) -> pd.Series:
    """Several categories may get one name, or None."""
    codes, distinct = pd.factorize(np.array([*names, None], object))
    merged = codes.astype(column.cat.codes.dtype)[column.cat.codes]
    return pd.Series(pd.Categorical.from_codes(merged, distinct, validate=False), column.index)


def _spelled_out(column: pd.Series) -> Any:
    """As `pandas.read_csv` gives text, which is what models have been fitted on."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pd.Index(column.cat.categories.tolist() or [""]).array.take(
        column.cat.codes.to_numpy(np.intp), allow_fill=True
    )


def _categories(text: pd.Series, known: Collection[str], convention: Convention) -> pd.Series:
    """Spelled as the model knows them. "None" is missing only if it is not one of those."""
    text = text.astype("category")
    written, known = text.cat.categories.tolist(), list(known)
    places = zip(written, cells.positions_among(written, known), strict=True)
    return _renamed(
        text,
        [
            known[at] if at is not None else None if cell in convention.missing else cell
            for cell, at in places
        ],
    )


def _target(text: pd.Series, convention: Convention) -> tuple[pd.Series, str | None]:
    """Labels stay as written, unless they are numbers that Python would not read."""
    text = text.mask(text.isin(("", "?")))
    values = text.dropna().unique().tolist()
    if all(map(cells.is_number, values)) and not all(map(cells.PLAIN_NUMBER.fullmatch, values)):
        return _numbers(text, convention)
    if all(map(cells.is_number, values)) and convention.mark_for(values) != ".":
        return _numbers(text, convention)
    return text, None


def _by_its_looks(text: pd.Series, convention: Convention) -> tuple[pd.Series, str | None]:
    some = probe(text)
    if some and all(cell.lower() in cells.BOOLEANS for cell in some):
        truth = text.str.lower().astype(object).map(cells.BOOLEANS)
        if truth.count() == text.count():
            return truth.astype(np.float64 if truth.hasnans else bool), None
    if 2 * sum(map(cells.is_number, some)) > len(some) or not some:
        return _numbers(text, convention)
    if len(set(some)) >= NUMBERS_IN_A_MEASUREMENT and all(map(_WITH_A_UNIT.fullmatch, some)):
        example = next(cell for cell in some if not cells.is_number(cell))
        if (
            sum(
                not cells.is_number(cell) and cell[-1].isdigit() and cell[0].isdigit()
                for cell in some
            )
            == 0
        ):
            return (
                text,
                f"holds numbers written like {example!r}. Write them plainly, or use --text.",
            )
    return text, None


def _numbers(text: pd.Series, convention: Convention) -> tuple[pd.Series, str | None]:
    """One odd cell must not turn a column of measurements into categories."""
    codes, found = pd.factorize(text)
    values = found.tolist()
    mark = convention.mark_for(values)
    if mark is None and (unclear := next(filter(cells.is_ambiguous, values), None)):
        return text, (
            f"holds {unclear!r}, in which the mark may be decimal or for thousands. "
            "Pass --decimal . or --decimal , to say which is decimal."
        )
    pairs = np.array([*map(cells.readings, values), (None, None)], np.float64)
    first, second = pairs.T[::-1] if mark == "," else pairs.T
    numbers = first if convention.told else np.where(np.isnan(first), second, first)
    stray = np.flatnonzero(np.isnan(numbers[:-1]))
    if not len(stray):
        whole = (codes >= 0).all() and all(re.fullmatch(r"[+-]?[0-9]{1,15}", v) for v in values)
        return pd.Series(numbers[codes], text.index).astype(np.int64 if whole else np.float64), None

    counts, known = np.bincount(codes[codes >= 0]), numbers[np.isfinite(numbers)]
    if (
        len(known) < NUMBERS_IN_A_MEASUREMENT
        and not (known % 1).any()
        and counts[stray].max() >= _ROWS_OF_A_CATEGORY
        and not any(_SPREADSHEET_ERROR.fullmatch(values[at]) for at in stray)
    ):
        return text, None
    return text, (
        f"holds numbers, but also {listing([values[stray[0]]])} in data row "
        f"{int(np.argmax(codes == stray[0])) + 1:,}. "
        "Correct or empty such cells, or name the column in --text."
    )
