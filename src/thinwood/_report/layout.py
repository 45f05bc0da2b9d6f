"""Paragraphs and tables for a terminal. This imports no algorithm, so that it loads at once."""

import textwrap
from collections.abc import Sequence

import pandas as pd

_WIDTH = 88


def paragraph(sentences: str) -> str:
    return textwrap.fill(sentences, _WIDTH)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Labels to the left and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"  {label.ljust(widths[0])}{''.join(figures)}".rstrip())
    return "\n".join(lines)


def frame(figures: pd.DataFrame, digits: int = 2) -> str:
    """A table whose first column holds the labels."""

    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:{f'.{digits}f' * isinstance(value, float)}}"

    return table([list(figures.columns), *([*map(cell, row)] for row in figures.to_numpy(object))])
