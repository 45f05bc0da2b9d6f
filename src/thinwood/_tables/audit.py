"""What pandas would let pass in silence: ragged rows, stray quotes, repeated headers and totals."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from thinwood._tables import cells
from thinwood._tables.columns import Counts
from thinwood._tables.layout import Layout
from thinwood._tables.rows import SPACES, Row, rows_of
from thinwood._tables.source import Opener
from thinwood._tables.table import UnreadableError
from thinwood._utils.errors import listing

_CELLS_AT_ONCE = 2**22
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale?|sum|summe|"
    r"gesamt|gesamtergebnis|totaal|somme|suma|mean|average|count)\b.{0,12}",
    re.IGNORECASE,
)


def audit_rows(
    opener: Opener, layout: Layout, unwanted: Collection[int]
) -> tuple[set[int], list[str]]:
    """The lines to leave out, from 0, and notes on them. A row of the wrong width is refused."""
    width, dropped, n_repeats = len(layout.names), set[int](), 0
    empty, gapless = list[Row](), set(range(width) if width > 1 else ())
    last = wrong = None
    with opener() as text:
        for row in rows_of(text, layout.separator):
            if row.lines.start < layout.first_line:
                continue
            repeats = layout.header is not None and row.cells == layout.header.cells
            if not row.n_filled or row.number in unwanted or repeats:
                dropped.update(row.lines)
                n_repeats += repeats
                if not row.n_filled and (len(row.cells) > 1 or row.cells == [""] * width):
                    empty += [row] * (row.number not in unwanted)
                continue
            last = row
            if "" in row.cells:
                gapless.difference_update(at for at, cell in enumerate(row.cells) if not cell)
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
    notes = [f"Left out {n_repeats:,} repeats of the header."] if n_repeats else []
    # Where every column has gaps, a row may be nothing but gaps. Else it is a spreadsheet's filler.
    dropped -= {row.lines.start for row in empty if not gapless and len(row.cells) == width}
    if fillers := [row.number for row in empty if row.lines.start in dropped]:
        notes.append(f"Left out the rows that have only empty cells: {listing(fillers)}.")
    return dropped, notes


def refuse_swallowed_rows(frame: pd.DataFrame, counts: Counts, layout: Layout) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    n_separators = len(layout.names) - 1
    if not n_separators or layout.separator == SPACES:
        return
    for name, own in counts.items():
        for cell in own.index[own.index.str.contains("\n", regex=False)] if len(own) else ():
            lines = [line for line in cell.split("\n")[:-1] if line.strip()]
            # With two columns, one separator a line is common in honest text.
            ends = (line.rpartition(layout.separator)[2] for line in lines)
            if (
                lines
                and cell.count(layout.separator) >= n_separators * len(lines)
                and (n_separators > 1 or set(ends) <= set(frame.iloc[:1000, -1].astype(str)))
            ):
                raise UnreadableError(
                    f"the cell of {name!r} in data row {(frame[name] == cell).argmax() + 1:,} "
                    "seems to hold whole rows. Look for a stray quote there"
                )


def ends_in_a_summary(frame: pd.DataFrame) -> bool:
    """A row of totals is recognised. A last row that may be one, or a footnote, is refused."""
    if len(frame) < 3 or frame.shape[1] < 2:
        return False
    last = frame.iloc[-1].dropna()
    texts = {name: cell.strip() for name, cell in last.items() if isinstance(cell, str)}
    words = {name: cell for name, cell in texts.items() if cells.is_word(cell)}
    labels = [n for n, cell in words.items() if _SUMMARY.fullmatch(cell) and _ends_alone(frame[n])]
    numbers = frame.select_dtypes("number").columns.intersection(last.index)
    if words and not labels and len(last) > 1:
        return False
    sums, means = _sums_up(frame, numbers)
    if labels and any(sums):
        return True
    is_footnote = len(last) == len(words) == 1 and frame.shape[1] > 2 and frame.columns[0] in words
    has_gaps = len(last) < frame.shape[1]
    adds_up = (
        len(frame) > 5
        and len(numbers) > (0 if has_gaps else 1)
        and (all(sums) or (all(means) and (last[numbers] % 1).any()))
    )
    if labels or adds_up or (is_footnote and _ends_alone(frame.iloc[:, 0])):
        raise UnreadableError(
            f"its last row, {listing(last, 3)}, looks like a summary or a footnote. Pass "
            "--drop-rows last, or move the row up if it is data"
        )
    return False


def _ends_alone(column: pd.Series) -> bool:
    """A word that occurs further up, such as "average", is a category."""
    return bool((column.str.strip() == column.iloc[-1].strip()).sum() == 1)


def _sums_up(frame: pd.DataFrame, columns: pd.Index) -> tuple[list[bool], list[bool]]:
    """For each column, whether its last cell is the sum of the others, and whether their mean."""
    sums, means, step = list[bool](), list[bool](), _CELLS_AT_ONCE // len(frame) + 1
    for start in range(0, len(columns), step):
        numbers = frame[columns[start : start + step]].to_numpy(np.float64)
        above, last = numbers[:-1], numbers[-1]
        with np.errstate(all="ignore"):
            total, is_new = np.nansum(above, axis=0), (last != 0) & (above != last).all(axis=0)
            mean = total / np.count_nonzero(~np.isnan(above), axis=0)
            sums += (is_new & np.isclose(total, last, 1e-6, 0)).tolist()
            means += (is_new & np.isclose(mean, last, 1e-6, 0)).tolist()
    return sums, means
