"""What pandas would let pass in silence: ragged rows, stray quotes, repeated headers and totals."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from thinwood._errors import listing
from thinwood._files.tables import cells
from thinwood._files.tables.columns import Counts
from thinwood._files.tables.layout import Layout
from thinwood._files.tables.rows import SPACES, rows_of
from thinwood._files.tables.source import Opener
from thinwood._files.tables.table import UnreadableError

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale?|sum|summe|gesamt|somme|suma|mean|average|count)\b.{0,12}",
    re.IGNORECASE,
)


def audit_rows(
    opener: Opener, layout: Layout, unwanted: Collection[int]
) -> tuple[set[int], list[str]]:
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


def refuse_swallowed_rows(frame: pd.DataFrame, counts: Counts, layout: Layout) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    n_separators = len(layout.names) - 1
    if n_separators < 2 or layout.separator == SPACES:
        return
    for name, own in counts.items():
        for cell in own.index[own.index.str.contains("\n", regex=False)] if len(own) else ():
            if cell.count(layout.separator) >= n_separators * cell.count("\n"):
                raise UnreadableError(
                    f"the cell of {name!r} in data row {(frame[name] == cell).argmax() + 1:,} "
                    "seems to hold whole rows. Look for a stray quote there"
                )


def ends_in_a_summary(frame: pd.DataFrame) -> bool:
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
