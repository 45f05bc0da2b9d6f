"""The detector: from a text's first lines, its separator, its header and where its rows begin."""

import re
from collections import Counter
from typing import NamedTuple

from thinwood._tables.cells import is_number, is_word
from thinwood._tables.dialect import Dialect
from thinwood._tables.header import find_header
from thinwood._tables.names import as_pandas_names
from thinwood._tables.rows import SPACES, Row, rows_of
from thinwood._tables.table import TableSchema, UnreadableError
from thinwood._utils.errors import listing

WIDE = 1000  # columns

_SEPARATORS = "\t;|,"
_SIGNS_OF_A_SEPARATOR = re.compile(r'[\t;|,]|  |[0-9] -?[0-9]|^[^"]*"[^"]*$')
_ROWS_TO_JUDGE_A_SEPARATOR = 200


class Layout(NamedTuple):
    separator: str
    header: Row | None
    names: list[str]
    body: list[Row]  # the rows of data that were seen, from the first
    above: list[Row]  # titles and the like

    @property
    def first_line(self) -> int:
        """The first line below the header, from 0. It may hold a row of gaps."""
        return self.body[0].lines.start if self.header is None else self.header.lines.stop


def detect(lines: list[str], is_whole: bool, dialect: Dialect, expected: TableSchema) -> Layout:
    announced = lines[0].strip('"\n')[4:] if lines[0].lower().startswith(("sep=", '"sep=')) else ""
    if len(announced) == 1:  # a line that only Excel reads
        lines = ["\n", *lines[1:]]
    separator = dialect.separator or (
        announced if len(announced) == 1 else _separator(lines, dialect)
    )
    rows = list(rows_of(lines, separator))
    rows = rows if is_whole or len(rows) == 1 else rows[:-1]
    filled = [row for row in rows if row.n_filled and row.number not in dialect.drop_rows]
    if is_whole and -1 in dialect.drop_rows:
        filled = filled[:-1]
    if not filled:
        raise UnreadableError("it is empty. Pass a table of data")
    width = _usual_width([row.cells for row in filled])
    if separator == SPACES:  # NumPy's way to write a header
        filled = [
            row._replace(cells=row.cells[1:])
            if row.cells[0] == "#" and len(row.cells) == width + 1
            else row
            for row in filled
        ]

    header, first = find_header(filled, width, dialect, expected)
    if first == len(filled):
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    body = filled[first:]
    above = [row for row in filled[:first] if row is not header]
    if header is None:
        return Layout(separator, None, [str(at) for at in range(width)], body, above)
    return Layout(
        separator, header, as_pandas_names(_names(header, body, width, separator)), body, above
    )


def _separator(lines: list[str], dialect: Dialect) -> str:
    """The one that gives most rows one width. Of several, the one with the cleanest cells."""
    scores: dict[str, tuple[float, ...]] = {}
    seen = {}
    for separator in (*_SEPARATORS, SPACES):
        some = rows_of(lines[:_ROWS_TO_JUDGE_A_SEPARATOR], separator)
        seen[separator] = rows = [
            r.cells for r in some if r.n_filled and r.number not in dialect.drop_rows
        ]
        width, later = _usual_width(rows), rows[len(rows) // 2 :]
        fitting = [row for row in later if len(row) == width]
        if width < 2 or 2 * len(fitting) < len(later):
            continue
        cells = [cell for row in fitting[:20] for cell in row[:WIDE]]
        if separator == SPACES and scores.get("\t", [False])[0]:
            continue
        scores[separator] = (
            len(fitting) >= 0.8 * len(later),
            -sum(map(_is_unparted, cells)) / len(cells),
            sum(map(is_number, cells)) / len(cells),
            sum(len(row) == width for row in rows),
            {"\t": 1, SPACES: -1}.get(separator, 0),
        )
    if not scores:  # one column, or rows too ragged to tell; a wrong row is named later
        return max(",;\t|", key=lambda mark: sum(len(row) > 1 for row in seen[mark]))
    leaders = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(leaders) > 1:
        raise UnreadableError(
            f"its cells could be parted by any of {listing(leaders)}. Name one in --separator"
        )
    return leaders[0]


def _is_unparted(cell: str) -> bool:
    return cell.endswith(",") or (is_word(cell) and _SIGNS_OF_A_SEPARATOR.search(cell) is not None)


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows[len(rows) // 2 :]))
    everywhere = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], everywhere[width], width), default=0)


def _names(header: Row, body: list[Row], width: int, separator: str) -> list[str]:
    names, rows = header.cells, [row.cells for row in body if len(row.cells) == width]
    if len(names) >= width and not any(names[width:]):
        return names[:width]
    if len(names) == width - 1 and not any(row[-1] for row in rows):
        return [*names, ""]
    # R writes row names under no name. Among commas, an extra cell is as likely half a decimal.
    first = [row[0] for row in rows]
    row_names = len(set(first)) == len(rows) > 2 and (
        all(map(is_word, first)) or first == [str(at + 1) for at in range(len(rows))]
    )
    if len(names) == width - 1 and separator != "," and row_names:
        return ["", *names]
    raise UnreadableError(
        f"its header in row {header.number} has {len(names)} cells, but its rows have {width}. "
        "Put cells that hold the separator in quotes, or check --separator and --drop-rows"
    )
