"""Telling a header from the titles above it and the data below."""

from thinwood._errors import listing
from thinwood._files.dialect import Dialect
from thinwood._files.tables.cells import MISSING, is_number, is_word
from thinwood._files.tables.names import loosely
from thinwood._files.tables.rows import Row
from thinwood._files.tables.table import Expected, UnreadableError

_MOST_ROWS_ABOVE = 100


def find_header(
    rows: list[Row], width: int, dialect: Dialect, expected: Expected
) -> tuple[Row | None, int]:
    """The header, and the position of the first row of data."""
    later = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    columns = [
        [cell for cell in column if cell not in MISSING] for column in zip(*later, strict=True)
    ]
    numeric = [at for at, column in enumerate(columns) if _is_numeric(column[:60])]
    n_used = sum(any(column) for column in zip(*later, strict=True))

    def is_full(row: Row) -> bool:
        return abs(len(row.cells) - width) <= 1 and 2 * row.n_filled > n_used

    def names_numbers(row: Row) -> bool:
        words = sum(is_word(row.cells[at]) for at in numeric if at < len(row.cells))
        return words > 0 and 2 * words >= sum(
            bool(row.cells[at]) for at in numeric if at < len(row.cells)
        )

    top = rows[:_MOST_ROWS_ABOVE]
    start = next((at for at, row in enumerate(top) if is_full(row)), 0)
    # Details of an export can look like rows, but a gap parts them from the header below.
    for at in range(start + 1, min(start + 8, len(top) - 1)):
        if (
            top[at].number > top[at - 1].number + 1
            and not dialect.drop_rows
            and is_full(top[at])
            and names_numbers(top[at])
        ):
            start = at
    end = start
    while end < len(top) and names_numbers(top[end]):
        end += 1
    if dialect.header is False:
        return None, _first_of_width(rows, start, width)

    wanted = {
        loosely(name) for name in (expected.target or "", *expected.features) if is_word(name)
    }
    named = [
        at
        for at, row in enumerate(top[: max(end, start + 1)])
        if wanted & set(map(loosely, row.cells))
    ]
    if end > start:
        worded = range(start, end)
        fullest = max(top[at].n_filled for at in worded)
        candidates = [at for at in named if at in worded] or [
            at for at in worded if top[at].n_filled == fullest
        ]
        at = candidates[0]
        if at < end - 1:
            extra = top[at + 1 : end] if len(candidates) == 1 else top[at:end]
            raise UnreadableError(
                f"rows {top[at].number} to {top[end - 1].number} all hold words above numbers, "
                f"such as {listing(filter(None, extra[0].cells), 3)}, and only one can be the "
                "header. Name the others in --drop-rows"
            )
        return top[at], at + 1
    if (
        dialect.header
        or start in named
        or _looks_like_names(rows[start], rows[start + 1 :], width, numeric)
    ):
        return rows[start], start + 1
    return None, _first_of_width(rows, start, width)


def _is_numeric(cells: list[str]) -> bool:
    """A word or two may be a slip, or a row of totals. More are categories."""
    n_numbers = sum(map(is_number, cells))
    return len(cells) - n_numbers <= min(1 + len(cells) // 20, n_numbers - 1)


def _first_of_width(rows: list[Row], start: int, width: int) -> int:
    """With no header to mark the start, a sparse row of the right width is data too."""
    while (
        start and len(rows[start - 1].cells) == width and any(map(is_number, rows[start - 1].cells))
    ):
        start -= 1
    return start


def _looks_like_names(first: Row, rest: list[Row], width: int, numeric: list[int]) -> bool:
    """For a row with no words above numbers: all text, or with numbers for names."""
    below = [row.cells for row in rest if len(row.cells) == width]
    if len(first.cells) != width:
        return not any(map(is_number, first.cells))
    if not below:
        return not numeric
    columns = list(zip(*below, strict=True))
    # A category comes back further down, and a name does not.
    few = [
        at
        for at, column in enumerate(columns)
        if at not in numeric
        and is_word(first.cells[at])
        and (not numeric or 5 * len(set(column)) <= len(column))
    ]
    recurring = sum(first.cells[at] in columns[at] for at in few)
    counted = [cell for cell in first.cells if is_number(cell)]
    counts_up = (
        len(counted) > 1
        and counted[0].isdecimal()
        and len(counted[0]) < 9
        and counted == [str(int(counted[0]) + n) for n in range(len(counted))]
    )
    if counts_up and not recurring:
        strange = sum(first.cells[at] not in columns[at] for at in numeric)
        fractions = any(
            not cell.lstrip("-").isdecimal()
            for at in numeric
            for cell in columns[at]
            if is_number(cell)
        )
        if len(counted) > 4 or (
            counted[0] == "0" and (few or (fractions and 2 * strange > len(numeric)))
        ):
            return True
        if len(counted) < 3 or not strange:
            return False
    elif (numeric and not few) or (few and 2 * recurring >= len(few)) or (numeric and recurring):
        return False
    elif not numeric and not recurring:
        return True
    raise UnreadableError(
        f"row {first.number}, {listing(first.cells, 4)}, could be a header or data. "
        "Pass --header or --no-header"
    )
