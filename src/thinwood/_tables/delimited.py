"""Delimited text. Its layout is detected from the first lines, and then all of it is checked."""

import csv
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from thinwood._tables import cells
from thinwood._tables.audit import audit_rows, ends_in_a_summary, refuse_swallowed_rows
from thinwood._tables.columns import Convention, Counts, count_text, settle
from thinwood._tables.dialect import Dialect
from thinwood._tables.layout import WIDE, Layout, detect
from thinwood._tables.parsing import ParseError, Parser, not_numbers
from thinwood._tables.source import Opener
from thinwood._tables.table import Roles, Table, TableSchema, UnreadableError
from thinwood._utils.errors import listing

_LINES_SEEN = 1000
_CHARACTERS_SEEN = 150_000
_FEWEST_LINES_SEEN, _USUAL_LINES_SEEN = 10, 40
_MOST_LABELS = 300  # among the lines seen; a target with more numbers is parsed as numbers


def read_delimited(
    opener: Opener, dialect: Dialect, expected: TableSchema, plain: Path | None = None
) -> Table:
    with opener() as text:
        lines = list(islice(text, _FEWEST_LINES_SEEN))
        if sum(map(len, lines)) < _CHARACTERS_SEEN:
            lines += islice(text, _USUAL_LINES_SEEN - _FEWEST_LINES_SEEN)
        room = _CHARACTERS_SEEN * len(lines) // (sum(map(len, lines)) + 1)
        lines += islice(text, min(room, _LINES_SEEN))
        is_whole = not text.readline()
    layout = detect(lines or [""], is_whole, dialect, expected)
    roles = Roles.of(layout.names, layout.header is not None, expected, dialect)
    convention, decimal, numeric = _plan(layout, roles, dialect)
    parser = Parser(opener, layout, decimal, convention.missing, plain)

    is_hopeful = not is_whole and not dialect.drop_rows
    found = _in_one_pass(parser, numeric) if is_hopeful else None
    if not found and parser.has_spaces_before_quotes():
        parser = replace(parser, skips_spaces=True)
        found = _in_one_pass(parser, numeric) if is_hopeful else None
    dropped, notes = (set(), []) if found else audit_rows(opener, layout, dialect.drop_rows)
    frame, counts = found or _counted(parser.parse(numeric, dropped))
    del found
    # A column that is half converted, or converted on too little evidence, is read as written.
    while again := not_numbers(frame, numeric) or _unproven(
        frame, numeric, convention := _with_marks(convention, counts, roles), decimal
    ):
        numeric -= again
        del frame
        frame, counts = _counted(parser.parse(numeric, dropped))
    if frame.shape[1] > WIDE:  # pandas holds each column apart, which slows every later step
        frame = frame.copy()
    if frame.empty:
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    refuse_swallowed_rows(frame, counts, layout)
    if ends_in_a_summary(frame):
        notes.append("Left out the last row, which sums up the others.")
        frame, counts = _counted(frame.iloc[:-1].copy())

    table = Table(frame, "text", layout.header is not None, notes=notes)
    if layout.header is not None:
        header = lines[layout.header.lines.start : layout.header.lines.stop]
        headings = next(csv.reader(header, delimiter=layout.separator))
        table.headings = dict(zip(layout.names, headings, strict=False))
        times = Counter(layout.header.cells)
        table.repeated = frozenset(name for name in times if times[name] > 1)
    settle(table, roles, convention, counts)
    _describe(table, layout, convention)
    return table


def _in_one_pass(parser: Parser, numeric: set[str]) -> tuple[pd.DataFrame, Counts] | None:
    """None if anything calls for a look at each row."""
    try:
        frame = parser.parse(numeric, ())
    except ParseError:
        return None
    if not_numbers(frame, numeric):
        return None
    counts = count_text(frame)
    return (frame, counts) if parser.is_sound(frame, counts) else None


def _counted(frame: pd.DataFrame) -> tuple[pd.DataFrame, Counts]:
    return frame, count_text(frame)


def _with_marks(convention: Convention, counts: Counts, roles: Roles) -> Convention:
    """With what the rows below the first ones show."""
    marks = set(convention.marks)
    for name, own in counts.items():
        some = [cells.tidied(cell) for cell in own.index[:100]]
        if name not in roles.text and 2 * sum(map(cells.is_number, some)) > len(some):
            marks |= cells.decimal_marks(map(cells.tidied, own.index[:: len(own) // 100_000 + 1]))
    return replace(convention, marks=frozenset(marks))


def _unproven(
    frame: pd.DataFrame, numeric: set[str], convention: Convention, decimal: str
) -> set[str]:
    """Columns with points that may be marks for thousands after all."""
    shows_points = "." in convention.marks if convention.marks else convention.prefers_point
    if convention.told or decimal == "," or shows_points:
        return set()
    return {
        name
        for name in numeric
        if frame[name].dtype.kind == "f"
        # Beside decimal commas, even a whole number may have been written as 2.000.
        and (convention.marks or (np.modf(frame[name])[0].abs() > 0).any())
    }


def _plan(layout: Layout, roles: Roles, dialect: Dialect) -> tuple[Convention, str, set[str]]:
    """How the file writes numbers, the decimal mark to parse by, and the columns to parse so."""
    rows = (row.cells for row in layout.body if len(row.cells) == len(layout.names))
    missing = {*cells.MISSING, *dialect.missing}
    seen = {
        name: set(column) - missing
        for name, column in zip(layout.names, zip(*rows, strict=True), strict=False)
        if name not in roles.text
    }
    seen = {n: own for n, own in seen.items() if 2 * sum(map(cells.is_number, own)) >= len(own)}
    marks = frozenset(cells.decimal_marks(set().union(*seen.values())))
    convention = Convention(
        dialect.decimal, marks, prefers_point=layout.separator != ";", told_missing=dialect.missing
    )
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
        and (
            marks == {decimal}  # which then settles every column
            or not any(map(cells.is_ambiguous, own))
            or convention.mark_for(own) == decimal
        )
        and (own or not dialect.missing)  # as text, it shows whether --missing emptied it
        and (name != roles.target or len(own) > _MOST_LABELS)
    }
    return convention, decimal, numeric


def _describe(table: Table, layout: Layout, convention: Convention) -> None:
    decimal = convention.told or ("," if "," in convention.marks else ".")
    first = layout.body[0].number
    table.detected |= {"separator": layout.separator, "decimal": decimal, "first_data_row": first}
    if layout.above:
        words = listing(filter(None, layout.above[0].cells), 2)
        table.notes.insert(0, f"Left out {len(layout.above):,} rows above the table, from {words}.")
    if layout.header is None:
        table.notes.append("Found no header, so the columns are numbered from 0.")
    if decimal == "," and not convention.told:
        table.notes.append("Read commas in numbers as decimal.")
