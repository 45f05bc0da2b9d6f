"""A summary as plain text."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from thinwood._report import wording
from thinwood._report.summary import Summary
from thinwood._utils.errors import listing
from thinwood._utils.units import byte_size

_WIDTH = 88


def render_text(summary: Summary) -> str:
    sentences = "\n".join(textwrap.fill(sentence, _WIDTH) for sentence in footer(summary))
    verdict = textwrap.fill(wording.verdict(summary), _WIDTH)
    return "\n\n".join([verdict, table(comparison(summary)), sentences])


def footer(summary: Summary) -> list[str]:
    about = wording.method_sentence, wording.rows_sentence, wording.resampling_sentence
    names = [f"Kept: {listing(summary.names, 8)}."] if summary.names else []
    return [*names, *(sentence(summary) for sentence in about), *summary.notes]


def comparison(summary: Summary) -> list[list[str]]:
    """Rows of cells: a label, the whole, the kept members, and as many arbitrary ones."""
    before, after = summary.before, summary.after
    rows = [["", *wording.sides(summary)]]
    n_kept = f"{after.members:,}"
    rows.append(["members", f"{before.members:,}", n_kept, n_kept * (summary.unit == "members")])
    if before.nodes and after.nodes:
        rows.append(["nodes", f"{before.nodes:,}", f"{after.nodes:,}", ""])
    if before.bytes and after.bytes:
        rows.append(["bytes", byte_size(before.bytes), byte_size(after.bytes), ""])
    for metric, score in summary.scores.items():
        label = metric if summary.is_estimate else f"training {metric}"
        rows.append([label, *map(wording.score, (score.whole, score.kept, score.arbitrary))])
    singles = [score.best_member for score in summary.scores.values()]
    if None not in singles:
        blanks = [""] * (len(rows) - 2 - len(singles))
        column = ["best member", "1", *blanks, *(wording.score(value or 0) for value in singles)]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=True)]
    return rows


def table(rows: Sequence[Sequence[str]]) -> str:
    """Labels to the left and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"  {label.ljust(widths[0])}{''.join(figures)}".rstrip())
    return "\n".join(lines)


def frame(figures: pd.DataFrame) -> str:
    """A table whose first column holds the labels."""

    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:.2f}" if isinstance(value, float) else str(value)

    return table([list(figures.columns), *([*map(cell, row)] for row in figures.to_numpy(object))])
