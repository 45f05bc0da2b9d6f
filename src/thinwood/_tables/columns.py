"""Settling the type of a column that a parser or a file format left open."""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from thinwood._tables import cells
from thinwood._tables.dialect import Dialect
from thinwood._tables.table import Roles, Table, TableSchema, UnreadableError, as_pandas_names
from thinwood._utils.checks import check_jobs
from thinwood._utils.errors import listing
from thinwood._utils.execution import in_order

NUMBERS_IN_A_MEASUREMENT = 12  # with fewer, codes such as 1, 2 and "3+" are categories
_ROWS_OF_A_CATEGORY = 3
_SIGNS_OF_THOUSANDS = 5
_PROBED = 1000
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_WITH_A_UNIT = re.compile(
    r"[-+(]?[$€£¥] ?[-+]?[0-9][0-9., ]*\)?|[-+(]?[0-9][0-9., ]*([%$€£¥)-]| [a-zA-Z°µ/]{1,4})"
)
_arrow = sys.modules.get("pyarrow")  # pandas has imported it, if it is installed

Counts = dict[str, pd.Series]  # by text column, how often each cell occurs
Settled = tuple[pd.Series, str | None]  # a column in its type, and any doubt about that type


@dataclass(frozen=True)
class Convention:
    """A convention says how a file writes its numbers and its missing cells."""

    told: str | None  # the decimal mark that the user named
    told_missing: tuple[str, ...]
    marks: frozenset[str]  # the decimal marks that some cell of the file proves
    usual_missing: tuple[str, ...] = cells.MISSING
    prefers_point: bool = True  # a file of semicolons has no such habit
    has_nulls: bool = False  # whether a gap is stored as such, and so differs from empty text

    @property
    def missing(self) -> tuple[str, ...]:
        return (*self.usual_missing, *self.told_missing)

    @property
    def missing_numbers(self) -> list[float]:
        numbers = []
        for mark in self.told_missing:
            point, comma = cells.readings(mark)
            is_comma = point is None or (comma and self.mark_for([mark]) == ",")
            numbers.append(comma if is_comma else point)
        return [number for number in numbers if number is not None]

    def spelled_in(self, values: Collection[str]) -> "Convention":
        """Add every spelling that these cells have for a number that marks a missing cell."""
        if not (numbers := self.missing_numbers):
            return self
        written = [cell for cell in values if cells.is_number(cell)]
        side = self.mark_for(written) == ","
        others = [cell for cell in written if cells.readings(cell)[side] in numbers]
        return replace(self, told_missing=(*self.told_missing, *others))

    def mark_for(self, values: Collection[str]) -> str | None:
        """Return the decimal mark of a column's numbers, or None if there is no telling."""
        if self.told:
            return self.told
        if len(proven := cells.decimal_marks(values)) == 1:
            return proven.pop()
        ambiguous = list(filter(cells.is_ambiguous, values))
        written = {mark for value in ambiguous for mark in ".," if mark in value}
        if proven or "," in written or (written and "," in self.marks):
            return next(iter(self.marks)) if len(self.marks) == 1 and not proven else None
        # 950 beside 1.390 and 10.645, with never more or fewer digits, is how thousands look.
        grouped = any(map(str.isdecimal, values)) and len(ambiguous) >= _SIGNS_OF_THOUSANDS
        sure = (self.prefers_point and not grouped) or "." in self.marks
        return "." if sure or not written else None


def typed(table: Table, dialect: Dialect, expected: TableSchema) -> Table:
    """Type the columns of a format that stores its names and its marks for missing cells."""
    if table.frame.empty:
        raise UnreadableError("it has no rows. Pass a table of data")
    if dialect.drop_rows:
        raise UnreadableError(
            f"--drop-rows is for text and spreadsheets, and this is {table.format}"
        )
    names = as_pandas_names([cells.tidied(str(name)) for name in table.frame.columns])
    table.headings = dict(zip(names, map(str, table.frame.columns), strict=True))
    table.frame.columns = names
    some = [probe(column) for _, column in table.frame.select_dtypes(exclude="number").items()]
    numbers = (cell for probed in some if all(map(cells.is_number, probed)) for cell in probed)
    marks = frozenset(cells.decimal_marks(numbers))
    gaps = () if table.format == "ARFF" else ("", "?", "NA")
    convention = Convention(dialect.decimal, dialect.missing, marks, gaps, has_nulls=True)
    settle(table, Roles.of(names, table.has_header, expected, dialect), convention, {})
    return table


def settle(table: Table, roles: Roles, convention: Convention, counts: Counts) -> None:
    """Give each column its type, in place, and note those that cannot be trusted."""
    frame, table.target = table.frame, roles.target
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "fiubmM" and name not in roles.text:
            if dtype.kind in "fiu":
                _mask_numbers(table, name, convention)
            if not isinstance(dtype, np.dtype) and dtype.kind not in "mM":
                frame[name] = _without_masks(frame[name])
            continue
        written = column = _as_text(frame[name])
        text, values = _tidied(written, counts.get(name))
        is_named = name == roles.target or name in roles.text
        marks, doubt = convention.spelled_in(values) if is_named else convention, None
        if values.isin(marks.told_missing).any():
            written = written.mask(text.isin(marks.told_missing))
            table.marked.add(name)
        if name == roles.target:
            frame[name], doubt = _target(text, values, marks)
        elif name in roles.text:
            frame[name] = as_known(column, roles.text[name], marks.missing, marks.has_nulls)
        else:
            frame[name], doubt = _by_its_looks(_masked(text, values, marks.missing), marks)
        if frame[name].dtype.kind in "fi":
            _mask_numbers(table, name, convention)
        else:
            table.written[name] = written
        if doubt:
            table.doubts[name] = doubt


def _mask_numbers(table: Table, name: str, convention: Convention) -> None:
    """Empty the cells whose number marks a missing one, however it is spelled or stored."""
    for number in convention.missing_numbers:
        column = table.frame[name]
        if column.dtype.kind == "f":  # in the column's precision
            with np.errstate(over="ignore"):
                number = getattr(column.dtype, "numpy_dtype", column.dtype).type(number)
        if (is_mark := (column == number).fillna(False)).any():
            table.frame[name] = column.mask(is_mark)
            table.marked.add(name)


def count_text(frame: pd.DataFrame) -> Counts:
    names = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    n_threads = _arrow.cpu_count() if _arrow else 1  # only Arrow's strings release the GIL
    counts = in_order(_count, [frame[name] for name in names], n_threads)
    return dict(zip(names, counts, strict=True))


def _count(column: pd.Series) -> pd.Series:
    some = probe(column)
    if len(column) > _PROBED and len(set(some)) > 0.9 * len(some):  # hashing would gain nothing
        return pd.Series(1, column.dropna().array)
    return column.value_counts(sort=False)


def probe(column: pd.Series) -> list[str]:
    step = len(column) // _PROBED + 1
    # To take a slice with a step, Arrow first copies the whole column.
    if step > _PROBED // 4:
        places = range(0, len(column), step)
        present = pd.Series([column.array[at] for at in places], dtype=object).dropna()
    else:
        present = column.iloc[::step].dropna()
    return [str(cell).strip() for cell in (present if len(present) else column.dropna()[:_PROBED])]


def _without_masks(column: pd.Series) -> Any:
    if column.hasnans:
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.to_numpy(column.dtype.numpy_dtype)


def _as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = np.array([*map(str, column.cat.categories), np.nan], object)
        return pd.Series(labels[column.cat.codes], column.index, object)
    if isinstance(column.dtype, pd.StringDtype):
        return column
    return column.astype(object).map(str, na_action="ignore").astype(object)


def _tidied(column: pd.Series, counts: pd.Series | None) -> tuple[pd.Series, pd.Index]:
    """Return the tidied column and its distinct cells, on which the work is done."""
    values = (_count(column) if counts is None else counts).index
    if len(values) > _PROBED and all(map(str.isascii, probe(column))):  # ids, at pandas' speed
        return column.str.strip(), values.str.strip()
    values = values.unique()
    tidy = pd.Index(list(map(cells.tidied, values)), dtype=values.dtype)
    return (column if tidy.equals(values) else _respelled(column, values, tidy.tolist())), tidy


def _respelled(column: pd.Series, old: pd.Index, new: list[Any]) -> pd.Series:
    """Replace each old value with the new one and keep its type, which `map` would not."""
    spelled = np.array([*new, np.nan], object)[old.get_indexer(column)]
    return pd.Series(spelled, column.index, column.dtype)


def _masked(text: pd.Series, values: pd.Index, marks: Collection[str]) -> pd.Series:
    return text.mask(text.isin(marks)) if values.isin(marks).any() else text


def as_known(
    text: pd.Series, known: Collection[Any], marks: Collection[str], has_nulls: bool = False
) -> pd.Series:
    """Spell the categories as the model knows them, and leave any other cell as written.

    A mark such as "None" is missing only if it is not one of those categories.
    """
    values, known = pd.Index(text.dropna().unique()), list(known)
    written = values.tolist()
    spelled = [
        known[at] if at is not None else np.nan if cells.tidied(cell) in marks else cell
        for cell, at in zip(written, cells.positions_among(written, known), strict=True)
    ]
    if not all(isinstance(category, str) for category in known):  # True, False and None
        text = text.astype(object)
    text = text if spelled == written else _respelled(text, values, spelled)
    for blank in (None,) if has_nulls else (None, ""):  # a model may take either for a category
        if blank in known and text.hasnans:
            filled = np.where(text.isna(), np.array(blank, object), text.astype(object))
            return pd.Series(filled, text.index, object)
    return text


def _target(text: pd.Series, values: pd.Index, convention: Convention) -> Settled:
    """Return labels as written, unless they are numbers that Python would not read."""
    marks = (*cells.NEVER_LABELS, *convention.told_missing)
    text, labels = _masked(text, values, marks), [label for label in values if label not in marks]
    if all(map(cells.is_number, labels)) and not (
        all(map(cells.PLAIN_NUMBER.fullmatch, labels)) and convention.mark_for(labels) == "."
    ):
        return _numbers(text, convention)
    return text, None


def _by_its_looks(text: pd.Series, convention: Convention) -> Settled:
    some = probe(text)
    if some and all(cell.lower() in cells.BOOLEANS for cell in some):
        truth = text.str.lower().astype(object).map(cells.BOOLEANS)
        if truth.count() == text.count():
            return truth.astype(np.float64 if truth.hasnans else bool), None
    numbers = set(filter(cells.is_number, some))
    words = set(some) - numbers
    many_numbers = len(numbers) >= max(NUMBERS_IN_A_MEASUREMENT, len(words))
    if many_numbers or not some or 2 * sum(cell in numbers for cell in some) > len(some):
        return _numbers(text, convention)
    if len(set(some)) >= NUMBERS_IN_A_MEASUREMENT and all(map(_WITH_A_UNIT.fullmatch, words)):
        return text, f"holds numbers such as {min(words)!r}. Write them plainly, or use --text."
    return text, None


def _numbers(text: pd.Series, convention: Convention) -> Settled:
    """Return the column as numbers, or as text with any doubt that an odd cell raises."""
    codes, distinct = pd.factorize(text)
    values = distinct.tolist()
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
    is_accounting = any(cells.with_leading_sign(value) != value for value in values)
    if is_accounting and len(values) < NUMBERS_IN_A_MEASUREMENT and not (numbers % 1 > 0).any():
        return text, None  # codes, such as (1) and (2), or 4 and 5-
    if not len(stray):
        whole = (codes >= 0).all() and all(re.fullmatch(r"[+-]?[0-9]{1,15}", v) for v in values)
        return pd.Series(numbers[codes], text.index).astype(np.int64 if whole else np.float64), None

    counts, known = np.bincount(codes[codes >= 0]), numbers[np.isfinite(numbers)]
    are_codes = len(known) < NUMBERS_IN_A_MEASUREMENT and not (known % 1).any()
    errors = (_SPREADSHEET_ERROR.fullmatch(values[at]) for at in stray)
    if are_codes and counts[stray].max() >= _ROWS_OF_A_CATEGORY and not any(errors):
        return text, None
    return text, (
        f"holds numbers, but also {listing([values[stray[0]]])} in data row "
        f"{int(np.argmax(codes == stray[0])) + 1:,}. "
        "Correct such cells, or name their mark in --missing or the column in --text."
    )


@contextmanager
def limited_threads(n_jobs: int) -> Iterator[None]:
    """Limit the threads of pandas and Arrow, which each keep one number for the process."""
    n_threads = effective_n_jobs(check_jobs(n_jobs))
    with ExitStack() as stack:
        if hasattr(pd.options.mode, "max_threads"):  # before 3.1, pandas reads on one thread
            stack.enter_context(pd.option_context("mode.max_threads", n_threads))
        if _arrow:
            stack.callback(_arrow.set_cpu_count, _arrow.cpu_count())
            _arrow.set_cpu_count(n_threads)
        yield
