"""Delimited text. Its layout is detected from the first lines, and then all of it is checked."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from thinwood._errors import listing
from thinwood._files.dialect import Dialect
from thinwood._files.tables import cells
from thinwood._files.tables.audit import audit_rows, ends_in_a_summary, refuse_swallowed_rows
from thinwood._files.tables.columns import Convention, count_text, settle
from thinwood._files.tables.layout import Layout, detect
from thinwood._files.tables.parsing import Parser, not_numbers
from thinwood._files.tables.source import Opener
from thinwood._files.tables.table import Expected, Roles, Table, UnreadableError

_LINES_SEEN = 1000
_CHARACTERS_SEEN = 150_000
_FEWEST_LINES_SEEN = 40
_SMALL_CODE = re.compile(r"0|-?[1-9][0-9]{0,3}")  # labels that lose nothing as numbers
_MOST_LABELS = 300  # among the lines seen; a target with more numbers is parsed as numbers


def read_delimited(
    opener: Opener, dialect: Dialect, expected: Expected, plain: Path | None = None
) -> Table:
    with opener() as text:
        lines = list(islice(text, _FEWEST_LINES_SEEN))
        room = _CHARACTERS_SEEN * len(lines) // (sum(map(len, lines)) + 1)
        lines += islice(text, min(room, _LINES_SEEN))
        is_whole = not text.read(0)
    layout = detect(lines or [""], is_whole, dialect, expected)
    roles = Roles.of(layout.names, layout.header is not None, expected, dialect)
    convention, decimal, numeric = _plan(layout, roles, dialect, is_whole)
    parser = Parser(opener, layout, decimal, plain)

    sound, notes = False, list[str]()
    if not is_whole and not dialect.drop_rows:
        with suppress(UnreadableError):
            frame = parser.parse(numeric, ())
            sound = not not_numbers(frame, numeric) and parser.is_sound(
                frame, counts := count_text(frame)
            )
    if not sound:
        frame = None  # to free it
        dropped, notes = audit_rows(opener, layout, dialect.drop_rows)
        if mixed := not_numbers(frame := parser.parse(numeric, dropped), numeric):
            frame = None  # half converted, so read again as written
            frame = parser.parse(numeric - mixed, dropped)
        counts = count_text(frame)
    if frame.empty:
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    refuse_swallowed_rows(frame, counts, layout)
    if ends_in_a_summary(frame):
        notes.append("Left out the last row, which sums up the others.")
        counts = count_text(frame := frame.iloc[:-1].copy())

    table = Table(frame, "text", layout.header is not None, notes=notes)
    settle(table, roles, convention, counts)
    _describe(table, layout, convention)
    return table


def _plan(
    layout: Layout, roles: Roles, dialect: Dialect, is_whole: bool
) -> tuple[Convention, str, set[str]]:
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
        and (
            name != roles.target
            or len(own) > _MOST_LABELS
            or (own and all(map(_SMALL_CODE.fullmatch, own)) and not is_whole)
        )
    }
    return convention, decimal, numeric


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
