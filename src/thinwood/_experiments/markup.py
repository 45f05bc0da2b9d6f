"""Tables in Markdown and LaTeX, in which names stay text."""

import re
from collections.abc import Callable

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


def to_markdown(table: pd.DataFrame) -> str:
    rows = _cells(table, lambda text: re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", text))
    rows.insert(1, ["--:" if side == "r" else "---" for side in _sides(table)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame) -> str:
    """It needs no package."""
    rows = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)))
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = rf"\begin{{tabular}}{{{_sides(table)}}}", r"\hline", head, r"\hline", *body, r"\hline"
    return "\n".join([*lines, r"\end{tabular}", ""])


def _sides(table: pd.DataFrame) -> str:
    return "".join("r" if kind.kind in "fiu" else "l" for kind in table.dtypes)


def _cells(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return escape(" ".join(str(value).split()))
        if pd.isna(value):
            return ""
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:#.4g}"

    return [list(map(cell, row)) for row in (table.columns, *table.itertuples(index=False))]
