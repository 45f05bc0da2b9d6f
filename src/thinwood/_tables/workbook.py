"""A spreadsheet's cells go the way of delimited text, since people lay out both alike."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from thinwood._tables.cells import is_ambiguous, is_number
from thinwood._tables.delimited import read_delimited
from thinwood._tables.dialect import Dialect
from thinwood._tables.names import find_column, loosely
from thinwood._tables.source import Source, Text, check_cells
from thinwood._tables.table import Table, TableSchema, UnreadableError
from thinwood._utils.errors import listing, optional

_MOST_CELLS = 200_000_000


def read_workbook(source: Source, dialect: Dialect, expected: TableSchema) -> Table:
    calamine = optional("python_calamine", "files", "Reading a spreadsheet")
    _check_extent(source)
    try:
        with source.path.open("rb") as file:
            book = calamine.load_workbook(file)
            names = book.sheet_names
            if dialect.sheet is not None:
                names = [find_column(names, dialect.sheet) or _no_sheet(dialect.sheet, names)]
            read = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = {name: read(name).to_python(skip_empty_area=False) for name in names}
    except calamine.CalamineError as error:
        raise UnreadableError(f"it is not a whole workbook ({error}). Save it again") from error
    name = _chosen({name: rows for name, rows in sheets.items() if rows}, expected)
    written, rows = io.StringIO(), sheets[name]
    # Where some number is typed as text with a comma, true numbers must leave no doubt.
    has_commas = any(
        isinstance(cell, str) and "," in cell and is_number(cell) for row in rows for cell in row
    )
    mark = dialect.decimal or ("." if has_commas else None)
    csv.writer(written, delimiter="\t").writerows(
        [_as_written(cell, mark) for cell in row] for row in rows
    )

    @contextmanager
    def opener() -> Iterator[Text]:
        yield Text(io.StringIO(written.getvalue(), newline=None))

    table = read_delimited(
        opener,
        replace(dialect, separator="\t", decimal=dialect.decimal or (None if has_commas else ".")),
        expected,
    )
    del table.detected["separator"]
    return replace(table, format="spreadsheet", detected={**table.detected, "sheet": name})


def _as_written(cell: Any, mark: str | None) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else repr(cell)
    return text if mark is None else (text + "0" * is_ambiguous(text)).replace(".", mark)


def _chosen(sheets: dict[str, list[list[Any]]], expected: TableSchema) -> str:
    if not sheets:
        raise UnreadableError("it is empty. Pass a table of data")
    wanted = set(map(loosely, filter(None, (expected.target, *expected.features))))
    having = [
        name
        for name, rows in sheets.items()
        if wanted and any(wanted <= {loosely(str(cell)) for cell in row} for row in rows[:20])
    ]
    if len(sheets) > 1 and len(having) != 1:
        raise UnreadableError(f"it has the sheets {listing(sheets)}. Name one in --sheet")
    return having[0] if having else next(iter(sheets))


def _no_sheet(wanted: str, names: list[str]) -> str:
    raise UnreadableError(f"it has no sheet {wanted!r}, only {listing(names)}. Check --sheet")


def _check_extent(source: Source) -> None:
    """One cell in a far corner would have the whole rectangle allocated."""
    for member in source.members:
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            n_rows, letters, rest = 0, {b"A"}, b""
            with zipfile.ZipFile(source.path) as archive, archive.open(member) as sheet:
                while chunk := sheet.read(2**22):
                    places = re.findall(rb' r="([A-Z]{1,7})([0-9]{1,12})"', rest + chunk)
                    letters.update(column for column, _ in places)
                    n_rows, rest = max([n_rows, *(int(row) for _, row in places)]), chunk[-32:]
            widest = max(letters, key=lambda column: (len(column), column))
            n_columns = reduce(lambda total, letter: 26 * total + letter - 64, widest, 0)
            check_cells(n_rows, n_columns, _MOST_CELLS)
