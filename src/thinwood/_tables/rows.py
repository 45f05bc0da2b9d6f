"""Lines of text as numbered rows of cells."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from thinwood._tables.cells import tidied

SPACES = " "  # as a separator, any run of spaces and tabs

csv.field_size_limit(2**24)


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet counts
    lines: range  # from 0; a cell in quotes may hold line ends
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader, lines_above = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for number, cells in enumerate(reader, 1):
        yield Row(number, range(lines_above, reader.line_num), list(map(tidied, cells)))
        lines_above = reader.line_num
