"""Delimited text. pandas parses it; what pandas would let pass in silence is looked for here."""

import re
import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from thinwood._errors import listing, reason
from thinwood._files.dialect import Dialect
from thinwood._files.tables import cells
from thinwood._files.tables.columns import Convention, settle
from thinwood._files.tables.layout import Layout, detect
from thinwood._files.tables.rows import SPACES, rows_of
from thinwood._files.tables.source import Text
from thinwood._files.tables.table import Expected, Roles, Table, UnreadableError

Opener = Callable[[], AbstractContextManager[Text]]

_LINES_SEEN = 1000
_CHARACTERS_SEEN = 400_000
_FEWEST_LINES_SEEN = 40
_MOST_LABELS = 300  # among the lines seen; a target with more numbers is parsed as numbers
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale?|sum|summe|gesamt|somme|suma|mean|average|count)\b.{0,12}",
    re.IGNORECASE,
)


def read_delimited(opener: Opener, dialect: Dialect, expected: Expected) -> Table:
    with opener() as text:
        lines = list(islice(text, _FEWEST_LINES_SEEN))
        room = _CHARACTERS_SEEN * len(lines) // (sum(map(len, lines)) + 1)
        lines += islice(text, min(room, _LINES_SEEN))
        is_whole = not text.readline()
    layout = detect(lines or [""], is_whole, dialect, expected)
    roles = Roles.of(layout.names, layout.header is not None, expected, dialect)
    convention, decimal, numeric = _plan(layout, roles, dialect)
    parser = _Parser(opener, layout, decimal)

    frame = None if is_whole or dialect.drop_rows else parser.optimistic(numeric)
    notes: list[str] = []
    if frame is None:
        dropped, notes = _audit(opener, layout, dialect.drop_rows)
        frame, _ = parser.parse(numeric, dropped)
        if mixed := _not_numbers(frame, numeric):  # read as written, and not half converted
            del frame
            frame, _ = parser.parse(numeric - mixed, dropped)
    if frame.empty:
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    _refuse_swallowed_rows(frame, layout)
    if _ends_in_a_summary(frame):
        notes.append("Left out the last row, which sums up the others.")
        frame = frame.iloc[:-1].copy()

    table = Table(frame, "text", layout.header is not None, notes=notes)
    settle(table, roles, convention)
    _describe(table, layout, convention)
    return table


def _plan(layout: Layout, roles: Roles, dialect: Dialect) -> tuple[Convention, str, set[str]]:
    """How the file writes numbers, the decimal mark to parse by, and the columns to parse so."""
    rows = (row.cells for row in layout.body if len(row.cells) == len(layout.names))
    seen = {
        name: {cell for cell in column if cell not in cells.MISSING}
        for name, column in zip(layout.names, zip(*rows, strict=True), strict=False)
        if name not in roles.text
    }
    seen = {
        name: own for name, own in seen.items() if 2 * sum(map(cells.is_number, own)) >= len(own)
    }
    marks = frozenset().union(*map(cells.decimal_marks, seen.values()))
    convention = Convention(dialect.decimal, marks, prefers_point=layout.separator != ";")
    decimal = dialect.decimal or ("," if marks == {","} else ".")
    if decimal == layout.separator:
        return convention, ".", set()
    other = "," if decimal == "." else "."
    numeric = {
        name
        for name, own in seen.items()
        if all(
            other not in cell and cells.PLAIN_NUMBER.fullmatch(cell.replace(",", "."))
            for cell in own
        )
        and (not any(map(cells.is_ambiguous, own)) or convention.mark_for(own) == decimal)
        and (name != roles.target or len(own) > _MOST_LABELS)
    }
    return convention, decimal, numeric


@dataclass(frozen=True)
class _Parser:
    opener: Opener
    layout: Layout
    decimal: str

    def optimistic(self, numeric: set[str]) -> pd.DataFrame | None:
        """The table from one pass, or None if anything calls for a look at each row."""
        try:
            frame, n_separators = self.parse(numeric, ())
        except UnreadableError:
            return None
        first, last = frame.iloc[:, 0], frame.iloc[:, -1]
        if _not_numbers(frame, numeric) or (first == self.layout.names[0]).any():
            return None
        # pandas fills up a short row in silence, which leaves its last cell missing.
        if not (gaps := last.isna()).any():
            return frame
        separator = self.layout.separator
        if separator == SPACES or frame[gaps & first.isna()].isna().all(axis=1).any():
            return None
        text = frame.select_dtypes(exclude="number")
        quoted = sum(column.str.count(re.escape(separator)).sum() for _, column in text.items())
        return frame if n_separators - quoted == len(frame) * (frame.shape[1] - 1) else None

    def parse(self, numeric: set[str], dropped: Collection[int]) -> tuple[pd.DataFrame, int]:
        """Also the number of separators that went by."""
        layout, first = self.layout, self.layout.body[0]
        with self.opener() as text, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            warnings.simplefilter("error", pd.errors.ParserWarning)
            for _ in range(first.lines.start):
                text.readline()
            text.counted, text.dropped = layout.separator, dropped
            try:
                frame = pd.read_csv(
                    text,
                    sep=r"\s+" if layout.separator == SPACES else layout.separator,
                    names=layout.names,
                    header=None,
                    index_col=False,
                    dtype={name: str for name in layout.names if name not in numeric},
                    decimal=self.decimal,
                    keep_default_na=False,  # "NA" and "None" can be labels
                    na_values={
                        name: cells.MISSING if name in numeric else [""] for name in layout.names
                    },
                    skipinitialspace=True,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                raise UnreadableError(
                    f"{reason(error)}. Look for a quote that is never closed"
                ) from error
            return frame, text.count


def _not_numbers(frame: pd.DataFrame, numeric: set[str]) -> set[str]:
    return {
        name for name, dtype in frame.dtypes.items() if name in numeric and dtype.kind not in "fiu"
    }


def _audit(opener: Opener, layout: Layout, unwanted: Collection[int]) -> tuple[set[int], list[str]]:
    """The lines to leave out, from 0, and notes on them. A row of the wrong width is refused."""
    width, first = len(layout.names), layout.body[0].number
    dropped, n_repeats, n_empty = set[int](), 0, 0
    last = wrong = None
    with opener() as text:
        for row in rows_of(text, layout.separator):
            if row.number < first:
                continue
            repeats = layout.header is not None and row.cells == layout.header.cells
            if not row.n_filled or row.number in unwanted or repeats:
                dropped.update(row.lines)
                n_repeats, n_empty = (
                    n_repeats + repeats,
                    n_empty + (not row.n_filled and len(row.cells) > 1),
                )
                continue
            last = row
            if wrong is not None:
                break
            wrong = row if len(row.cells) != width else None
    if -1 in unwanted and last is not None:
        dropped.update(last.lines)
        wrong = None if wrong is last else wrong
    if wrong is not None:
        raise UnreadableError(
            f"row {wrong.number:,}, {listing(wrong.cells, 3)}, has {len(wrong.cells)} cells where "
            f"the others have {width}. Mend it, or pass --drop-rows {wrong.number}"
        )
    notes = [f"Left out {n_repeats:,} repeats of the header."] * bool(n_repeats)
    return dropped, notes + [f"Left out {n_empty:,} rows of empty cells."] * bool(n_empty)


def _refuse_swallowed_rows(frame: pd.DataFrame, layout: Layout) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    n_separators = len(layout.names) - 1
    for name, column in frame.select_dtypes(exclude="number").items():
        for row, cell in column[column.str.contains("\n", regex=False, na=False)].items():
            if (
                n_separators > 1
                and cell.count(layout.separator) >= n_separators * cell.count("\n")
                and layout.separator != SPACES
            ):
                raise UnreadableError(
                    f"the cell of {name!r} in data row {row + 1:,} seems to hold whole rows. Look "
                    "for a stray quote there"
                )


def _ends_in_a_summary(frame: pd.DataFrame) -> bool:
    """A row of totals is recognised. A last row that may be one, or a footnote, is refused."""
    if len(frame) < 3 or frame.shape[1] < 2:
        return False
    last = frame.iloc[-1].dropna()
    words = {
        name: cell
        for name, cell in last.items()
        if isinstance(cell, str) and cells.is_word(cell.strip())
    }
    if len(words) > 1 or any((frame[name] == cell).sum() > 1 for name, cell in words.items()):
        return False
    is_labelled = any(_SUMMARY.fullmatch(cell.strip()) for cell in words.values())
    numbers = frame.select_dtypes("number").columns.intersection(last.index)
    with np.errstate(all="ignore"):
        sums = [
            last[n] != 0
            and np.isclose(frame[n].iloc[:-1].sum(), last[n], 1e-6, 0)
            and frame[n].iloc[:-1].abs().max() != abs(last[n])
            for n in numbers
        ]
    if is_labelled and any(sums):
        return True
    is_footnote = len(last) == len(words) == 1 and frame.shape[1] > 2 and frame.columns[0] in words
    if is_labelled or is_footnote or (len(frame) > 5 and len(sums) > 1 and all(sums)):
        raise UnreadableError(
            f"its last row, {listing(last, 3)}, looks like a summary or a footnote. Pass "
            "--drop-rows last, or move the row up if it is data"
        )
    return False


def _describe(table: Table, layout: Layout, convention: Convention) -> None:
    decimal = convention.told or ("," if "," in convention.marks else ".")
    table.detected |= {
        "separator": layout.separator,
        "decimal": decimal,
        "first_data_row": layout.body[0].number,
    }
    if layout.above:
        words = listing(filter(None, layout.above[0].cells), 2)
        table.notes.insert(0, f"Left out {len(layout.above):,} rows above the table, from {words}.")
    if layout.header is None:
        table.notes.append("Found no header, so the columns are numbered from 0.")
    if decimal == "," and not convention.told:
        table.notes.append("Read commas in numbers as decimal.")
