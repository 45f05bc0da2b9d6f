"""What a written cell means: a number in either convention, a boolean, missing, or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

TEXT_TO_PANDAS = ("?", "#NV", "#NULL!", "\\N")  # marks of a gap that pandas does not know
_NOT_NUMBERS = ("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN")
NEVER_LABELS = ("", "#N/A", "#NA", "#N/A N/A", "<NA>", "NULL", *_NOT_NUMBERS, *TEXT_TO_PANDAS)
MISSING = (*NEVER_LABELS, "NA", "N/A", "n/a", "null", "None")
BOOLEANS = {"true": True, "false": False, "wahr": True, "falsch": False}
PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")

_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([, '])[0-9]{3}(\1[0-9]{3})*(\.[0-9]*)?")
_FRACTION = re.compile(r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))")
_ACCOUNTING = re.compile(
    r"\(\s*([0-9.,][0-9.,'\s]*?)\s*\)|([0-9.,][0-9.,'\s]*?) ?[-\N{MINUS SIGN}]"
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")
_LONGEST_NUMBER = 400


def tidied(cell: str) -> str:
    """Return the cell without stray spaces, and with one way to write each accent and space."""
    text = cell if cell.isascii() else unicodedata.normalize("NFC", cell.replace("\xa0", " "))
    return text.strip()


@lru_cache(2**16)
def readings(cell: str) -> tuple[float | None, float | None]:
    """Return the cell's number, or None, as read with a decimal point and with a comma."""
    if len(cell) > _LONGEST_NUMBER:
        return None, None
    if _FRACTION.fullmatch(cell):  # the usual cell, which needs no more than this
        return float(cell), None
    cell = with_leading_sign(cell)
    if not cell.isascii() and not re.search("[²³¹]", cell):
        cell = unicodedata.normalize("NFKC", cell).translate(_TYPESET)
    return _with_point(cell), _with_point(cell.translate(_SWAP_MARKS))


def is_number(cell: str) -> bool:
    return readings(cell) != (None, None)


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that some cell needs: "0.5" proves a point, and "1.234" nothing."""
    marks = set()
    for point, comma in map(readings, cells):
        if (point is None) != (comma is None):
            marks.add("," if point is None else ".")
    return marks


def is_ambiguous(cell: str) -> bool:
    point, comma = readings(cell)
    return point is not None and comma is not None and point != comma


def positions_among(written: Sequence[str], known: Collection[Any]) -> list[int | None]:
    """Return each label's position. 1, 1.0 and TRUE are one, unless several of them are known."""
    exact = {str(label): at for at, label in enumerate(known) if label is not None}
    spellings = Counter(map(_meaning, exact))
    loose = {_meaning(label): at for label, at in exact.items() if spellings[_meaning(label)] == 1}
    return [exact.get(label, loose.get(_meaning(label))) for label in written]


def _meaning(label: str) -> float | str:
    label = " ".join(unicodedata.normalize("NFC", label).split())
    if len(label) > 1 and label[0] == label[-1] == '"':  # pandas keeps quotes that follow a space
        label = label[1:-1]
    if label.lower() in BOOLEANS:
        return float(BOOLEANS[label.lower()])
    # A long number is an id, whose last digits a float would lose.
    return float(label) if len(label) < 16 and PLAIN_NUMBER.fullmatch(label) else label


def with_leading_sign(cell: str) -> str:
    """Rewrite an accountant's negative number, (87.61) or 87.61-, as -87.61."""
    negative = _ACCOUNTING.fullmatch(cell)
    return f"-{negative[1] or negative[2]}" if negative else cell


def _with_point(cell: str) -> float | None:
    if PLAIN_NUMBER.fullmatch(cell) or _INFINITY.fullmatch(cell):
        return float(cell)
    grouped = _GROUPED.fullmatch(cell)
    return float(cell.replace(grouped[1], "")) if grouped else None
