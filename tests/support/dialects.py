"""Random tables, and the many ways in which people save them. The fuzzing script shares these."""

import bz2
import gzip
import io
import lzma
import zipfile
from typing import NamedTuple

import numpy as np
import pandas as pd

WORDS = ["red", "Köln", "naïve", "two words", "a,b", "x;y", 'say "hi"', "it's", "-", "#1", "p|q"]
NAMES = ["age", "größe", "net income", "ratio, %", "b;c", "x_1", "Q2", "temp (C)"]


class Written(NamedTuple):
    content: bytes
    has_header: bool


def random_table(rng):
    """Whole numbers, fractions, text and booleans with gaps, and labels in the last column."""
    n_rows = int(rng.choice([12, 40, 1300], p=[0.45, 0.45, 0.1]))
    makers = [
        lambda: rng.integers(-50, 5000, n_rows),
        lambda: rng.normal(0, 10.0 ** rng.integers(0, 5), n_rows).round(rng.choice([1, 2, 5])),
        lambda: np.resize(rng.choice(WORDS, 3, replace=False), n_rows).astype(object),
        lambda: rng.random(n_rows) < 0.5,
    ]
    kinds = [1, *rng.integers(len(makers), size=rng.integers(1, 5))]
    names = rng.choice(NAMES, len(kinds), replace=False).tolist()
    table = pd.DataFrame(
        {name: makers[k]() for name, k in zip(names, rng.permutation(kinds), strict=True)}
    )
    for name in table.select_dtypes(exclude="bool"):
        table[name] = table[name].mask(rng.random(n_rows) < rng.choice([0, 0.1]))
    return table.assign(label=np.resize(["yes", "no", "maybe"], n_rows))


def write(table, rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator, decimal = pick(",", ";", "\t", "|", "  "), pick(".", ".", ",")
    missing, quote_all = pick("?", "NA", *([] if separator == "  " else [""])), rng.random() < 0.2
    before, after = ("", "") if separator == "  " else pick(("", ""), (" ", ""), (" ", " "))

    def cell(value):
        if isinstance(value, float):
            whole = value.is_integer() and rng.random() < 0.9
            value = (
                missing
                if np.isnan(value)
                else f"{value:.0f}"
                if whole
                else f"{value:.6f}".replace(".", decimal)
            )
        text = str(value)
        if quote_all or separator[0] in text or '"' in text:
            text = '"' + text.replace('"', '""') + '"'
        return before + text + after

    has_header, end = rng.random() < 0.75, pick("", "", separator.strip(" "))
    rows = ([table.columns] if has_header else []) + table.astype(object).to_numpy().tolist()
    lines = [separator.join(map(cell, row)) + end for row in rows]
    empty = separator.strip(" ") * (table.shape[1] - 1 + len(end))
    for _ in range(pick(0, 0, 3)):
        lines.insert(rng.integers(1, len(lines) + 1), pick("", "  ", empty))
    lines = pick([], [], ["Results"], ["Results" + empty, empty], ["Results", "", "v2", ""]) + lines
    newline = pick("\n", "\r\n", "\r")
    text = newline.join(lines) + pick("", newline, newline * 3)
    content = text.encode(pick("utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"))
    return Written(
        pick(bytes, bytes, bytes, gzip.compress, bz2.compress, lzma.compress, zipped)(content),
        has_header,
    )


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table", content)
    return buffer.getvalue()


def as_arff(table):
    def cell(value):
        return "?" if pd.isna(value) else repr(value) if isinstance(value, str) else str(value)

    kinds = ("numeric" if dtype.kind in "if" else "string" for dtype in table.dtypes)
    head = [f"@attribute '{name}' {kind}" for name, kind in zip(table, kinds, strict=True)]
    rows = [",".join(map(cell, row)) for row in table.astype(object).to_numpy()]
    return "\n".join(["% a remark", "@RELATION r", *head, "@DATA", *rows]).encode()


def as_parquet(table):
    return table.to_parquet()


def as_xlsx(table, **options):
    table.to_excel(buffer := io.BytesIO(), index=False, engine="openpyxl", **options)
    return buffer.getvalue()
