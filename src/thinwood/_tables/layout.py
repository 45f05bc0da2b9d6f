"""Detecting a text's separator, its header and where its rows begin, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, compress, count, pairwise, takewhile
from typing import Literal, NamedTuple, NoReturn

from thinwood._tables.cells import MISSING, is_number, is_word, tidied
from thinwood._tables.dialect import Dialect
from thinwood._tables.table import TableSchema, UnreadableError, as_pandas_names, loosely
from thinwood._utils.errors import listing

WIDE = 1000  # columns
SPACES = " "  # as a separator, any run of spaces and tabs
_SEPARATORS = "\t;|,"
_SIGNS_OF_A_SEPARATOR = re.compile(r'[\t;|,]|  |[0-9] -?[0-9]|^[^"]*"[^"]*$')
_ROWS_TO_JUDGE_A_SEPARATOR = 200
_MOST_ROWS_ABOVE = 100
_NEAR_THE_TOP = 10
_MOST_REPEATS = 3  # of a name near the top; more make it a category
_ROWS_A_CATEGORY = 5
_ROWS_FOR_A_HABIT = 5  # such as always writing a fraction

Verdict = Literal["header", "unclear", "data", "none"]  # "none": no evidence either way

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


class Layout(NamedTuple):
    separator: str
    header: Row | None
    names: list[str]
    body: list[Row]  # the rows of data that were seen, from the first
    above: list[Row]  # titles and the like

    @property
    def first_line(self) -> int:
        """Return the first line below the header, from 0. It may hold a row of gaps."""
        return self.body[0].lines.start if self.header is None else self.header.lines.stop


def detect(lines: list[str], is_whole: bool, dialect: Dialect, expected: TableSchema) -> Layout:
    announced = lines[0].strip('"\n')[4:] if lines[0].lower().startswith(("sep=", '"sep=')) else ""
    if len(announced) == 1:  # a line that only Excel reads
        lines, separator = ["\n", *lines[1:]], dialect.separator or announced
    else:
        separator = dialect.separator or _separator(lines, dialect)
    rows = list(rows_of(lines, separator))
    rows = rows if is_whole or len(rows) == 1 else rows[:-1]
    filled = [row for row in rows if row.n_filled and row.number not in dialect.drop_rows]
    if is_whole and -1 in dialect.drop_rows:
        filled = filled[:-1]
    if not filled:
        raise UnreadableError("it is empty. Pass a table of data")
    width = _usual_width([row.cells for row in filled])
    for row in filled:
        if separator == SPACES and row.cells[0] == "#" and len(row.cells) == width + 1:
            del row.cells[0]  # NumPy's way to write a header

    header, first = find_header(filled, width, dialect, expected)
    if first == len(filled):
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    body = filled[first:]
    above = [row for row in filled[:first] if row is not header]
    names = _names(header, body, width, separator) if header else list(map(str, range(width)))
    return Layout(separator, header, as_pandas_names(names), body, above)


def _separator(lines: list[str], dialect: Dialect) -> str:
    """Return the separator that gives most rows one width, and then the cleanest cells."""
    scores: dict[str, tuple[float, ...]] = {}
    n_parted = {}
    for separator in (*_SEPARATORS, SPACES):
        some = rows_of(lines[:_ROWS_TO_JUDGE_A_SEPARATOR], separator)
        rows = [row.cells for row in some if row.n_filled and row.number not in dialect.drop_rows]
        n_parted[separator] = sum(len(row) > 1 for row in rows)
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
        return max(",;\t|", key=n_parted.__getitem__)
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


def find_header(
    rows: list[Row], width: int, dialect: Dialect, expected: TableSchema
) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the position of the first row of data."""
    first_cells = [row.cells[0] for row in rows[:4] if len(row.cells) == width]
    if dialect.header is None and first_cells == ["", "0", "1", "2"]:
        return rows[0], 1  # above pandas' index, even one name or a row of numbers is a header
    evidence = _Evidence(rows, width, expected)
    start = evidence.start(told=dialect.header is not None, may_jump=not dialect.drop_rows)
    if dialect.header is False:
        is_row = (len(row.cells) > 1 or width == 1 for row in rows)
        return None, next(compress(count(), is_row), 0)
    at = evidence.worded_header(start, told=bool(dialect.header))
    if at is None and (dialect.header or evidence.is_header_without_words(start)):
        at = start
    if at is not None:
        return rows[at], at + 1
    for row in reversed(rows[:start]):
        if len(row.cells) != width or row.n_filled + any(map(is_number, row.cells)) <= 1:
            break
        start -= 1  # a sparse row of data
    for title in rows[:start]:
        may_name_one_column = width == 2 and title.number + 1 == rows[start].number
        if title.n_filled > 1 or may_name_one_column:
            raise UnreadableError(
                f"row {title.number}, {listing(title.cells, 3)}, does not match the {width} cells "
                f"of the rows below. Check --separator, or pass --drop-rows {title.number}"
            )
    return None, start


class _Evidence:
    def __init__(self, rows: list[Row], width: int, expected: TableSchema) -> None:
        self.rows, self.width, self.top = rows, width, rows[:_MOST_ROWS_ABOVE]
        later = (row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width)
        columns = list(zip(*later, strict=True))
        self.numeric = [at for at, column in enumerate(columns) if _is_numeric(column)]
        self._n_used = sum(map(any, columns))
        near_the_top = (enumerate(row.cells) for row in rows[:_NEAR_THE_TOP])
        self._near_the_top = Counter(chain.from_iterable(near_the_top))
        self._features = set(map(loosely, expected.features))
        asked_for = (expected.target or "", *expected.features)
        self._words = set(map(loosely, filter(is_word, asked_for)))

    def start(self, told: bool, may_jump: bool) -> int:
        """Return the position of the first row that is no title."""
        top = self.top
        has_index = [told and len(row.cells) == self.width and not row.cells[0] for row in top]
        fitting = ((at, row) for at, row in enumerate(top) if abs(len(row.cells) - self.width) <= 1)
        full = (at for at, row in fitting if has_index[at] or 2 * row.n_filled > self._n_used)
        start = next(full, 0)
        for at in range(start + 1, min(start + _NEAR_THE_TOP, len(top) - 1)):
            # Details of an export can look like rows, but are narrower and end in a gap.
            narrower = all(row.n_filled < top[at].n_filled for row in top[start:at])
            after_a_gap = may_jump and top[at].number > top[at - 1].number + 1
            if narrower and (
                self._is_asked_for(top[at]) or (after_a_gap and self._names_numbers(top[at]))
            ):
                return at if not self._is_asked_for(top[start]) else start
        return start

    def worded_header(self, start: int, told: bool) -> int | None:
        """Return the header's position among the rows from `start` with words above numbers."""
        worded = list(takewhile(self._names_numbers, self.top[start:]))
        if not worded:
            return None
        asked_for = [row for row in worded if self._is_asked_for(row)]
        header = asked_for[0] if asked_for else max(worded, key=lambda row: row.n_filled)
        if header is not worded[-1]:
            others = "-".join(map(str, dict.fromkeys([header.number + 1, worded[-1].number])))
            raise UnreadableError(
                f"rows {header.number} to {worded[-1].number} all hold words above numbers, and "
                f"only one can be the header. Name the others, as in --drop-rows {others}"
            )
        numbers = filter(is_number, self._above_numbers(header))
        if not (asked_for or told) and not all(cell.lstrip("-").isdecimal() for cell in numbers):
            _ask(header)
        return start + len(worded) - 1

    def is_header_without_words(self, start: int) -> bool:
        """Return whether a row of text above text, or with numbers for names, is the header."""
        first = self.rows[start]
        if self._is_asked_for(first):
            return True
        if len(first.cells) != self.width:
            return not any(map(is_number, first.cells))
        later = (row.cells for row in self.rows[start + 1 :])
        below = [cells for cells in later if len(cells) == self.width and cells != first.cells]
        if not below:
            return not self.numeric and start + 2 > len(self.rows)
        columns = list(zip(*below, strict=True))
        by_text = self._by_text(first, columns)
        by_numbers = self._by_numbers(first, columns, by_text)
        if by_text == "data" or by_text == by_numbers == "none":
            return False
        if by_numbers == "header" or (by_text == "header" and not self.numeric):
            return True
        return _ask(first)

    def _by_text(self, first: Row, columns: list[tuple[str, ...]]) -> Verdict:
        """Judge a row by its words: a category comes back further down, and a name does not."""
        recurs = []
        for at, (cell, column) in enumerate(zip(first.cells, columns, strict=True)):
            if is_word(cell) and at not in self.numeric:
                has_categories = _ROWS_A_CATEGORY * len(set(column)) <= len(column)
                if not self.numeric or cell in column or has_categories:
                    recurs.append(cell in column)
        if not recurs:
            return "none"
        if 2 * sum(recurs) >= len(recurs) or (self.numeric and any(recurs)):
            return "data"
        return "unclear" if any(recurs) else "header"

    def _by_numbers(self, first: Row, columns: list[tuple[str, ...]], by_text: Verdict) -> Verdict:
        """Judge a row by its numbers: names are whole, and evenly spaced or a shuffle from 0."""
        cells = self._above_numbers(first)
        heads = ((first.cells[at], columns[at]) for at in self.numeric)
        if any(is_word(cell) and cell not in column for cell, column in heads):
            return "unclear"
        numbers = [int(c) for c in first.cells if c.isascii() and c.isdecimal() and len(c) < 10]
        if len(numbers) < max(len(cells), 2) or len(set(numbers)) < len(numbers):
            return "none"
        n_rows = len(columns[0])
        n_whole = (sum(cell.lstrip("-").isdecimal() for cell in columns[at]) for at in self.numeric)
        always_fractions = n_rows >= _ROWS_FOR_A_HABIT and sum(10 * n < n_rows for n in n_whole) > 1
        from_zero = sorted(numbers) == list(range(len(numbers)))
        even = from_zero or len({b - a for a, b in pairwise(numbers)}) == 1
        in_order = from_zero and numbers == sorted(numbers)
        beside_text = in_order and len(numbers) < self.width
        counts_up = (in_order and len(numbers) > 4) or (beside_text and by_text == "header")
        if counts_up or (even and always_fractions):
            return "header"
        if in_order and len(numbers) == self.width - (not first.cells[0]):  # as pandas numbers them
            n_alien = sum(map(_is_alien, first.cells, columns))
            return "header" if n_alien * n_rows >= _ROWS_FOR_A_HABIT else "unclear"
        may_be_names = (even and len(numbers) > 3) or (beside_text and len(numbers) > 2)
        return "unclear" if always_fractions or may_be_names else "none"

    def _is_asked_for(self, row: Row) -> bool:
        names = set(map(loosely, row.cells))
        return bool(self._words & names) or (len(self._features) > 2 and self._features <= names)

    def _above_numbers(self, row: Row) -> list[str]:
        return [row.cells[at] for at in self.numeric if at < len(row.cells) and row.cells[at]]

    def _names_numbers(self, row: Row) -> bool:
        places = ((at, row.cells[at]) for at in self.numeric if at < len(row.cells))
        n_words = sum(
            is_word(cell) and self._near_the_top[at, cell] <= _MOST_REPEATS for at, cell in places
        )
        return n_words > 0 and 2 * n_words >= len(self._above_numbers(row))


def _is_numeric(column: tuple[str, ...]) -> bool:
    """Return whether a column is numbers, but for a slip or two or a row of totals."""
    cells = [cell for cell in column[:200] if cell not in MISSING][:60]
    n_numbers = sum(map(is_number, cells))
    return len(cells) - n_numbers <= min(1 + len(cells) // 20, n_numbers - 1)


def _is_alien(cell: str, column: tuple[str, ...]) -> bool:
    """Return whether a whole number, or a gap, is unlike all the cells below it."""
    if not cell:
        return "" not in column
    wholes = [int(text) for text in column if re.fullmatch(r"-?\d+", text) and len(text) < 20]
    if not wholes:
        return True
    reach = max(wholes) - min(wholes) + 1
    return not min(wholes) - reach <= int(cell) <= max(wholes) + reach


def _ask(row: Row) -> NoReturn:
    raise UnreadableError(
        f"row {row.number}, {listing(row.cells, 4)}, could be a header or data. "
        "Pass --header or --no-header"
    )
