"""Tables in Markdown and LaTeX, in which names stay text."""

import math
import re
from collections.abc import Callable, Collection

import pandas as pd

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which would be options of the line break before
}


Cells = Collection[tuple[int, str]]  # by the position of a row, and the name of a column


def to_markdown(table: pd.DataFrame, bold: Cells = ()) -> str:
    rows = _cells(
        table, lambda text: re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", text), bold, "**{}**"
    )
    rows.insert(1, ["--:" if side == "r" else "---" for side in _sides(table)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame, bold: Cells = (), comment: str = "") -> str:
    """It needs no package."""
    rows = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)), bold, r"\textbf{{{}}}")
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = rf"\begin{{tabular}}{{{_sides(table)}}}", r"\hline", head, r"\hline", *body, r"\hline"
    above = [f"% {' '.join(comment.split())}"] * bool(comment)
    return "\n".join([*above, *lines, r"\end{tabular}", ""])


def _sides(table: pd.DataFrame) -> str:
    return "".join("r" if kind.kind in "fiu" else "l" for kind in table.dtypes)


def _cells(
    table: pd.DataFrame, escape: Callable[[str], str], bold: Cells, in_bold: str
) -> list[list[str]]:
    """Numbers share their decimals, which give a typical one three digits or more."""
    sizes = table.select_dtypes("float").abs().replace(0, math.nan).min(axis=1).median()
    decimals = 2 if pd.isna(sizes) or sizes >= 1 else max(4, 2 - math.floor(math.log10(sizes)))

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return escape(" ".join(str(value).split()))
        return "" if pd.isna(value) else f"{value:.{decimals}f}"

    rows = [list(map(cell, row)) for row in (table.columns, *table.itertuples(index=False))]
    for row, name in bold:
        column = table.columns.get_loc(name)
        rows[row + 1][column] = in_bold.format(rows[row + 1][column])
    return rows
