"""Finding how a model spells a column's categories, where it cannot list them all."""

import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

_CELLS_TRIED = 1000
_WIDEST_CODE = 12
_BOOLEANS = {"false": "0", "true": "1"}

Spelling = Callable[[str], str]


@dataclass(frozen=True)
class CategoryKeys:
    """What a model keeps of one column's categories, such as their hashes."""

    keys: frozenset[Hashable]
    keys_of: Callable[[list[str]], Sequence[Hashable]] = list
    is_complete: bool = False  # or else it has only those that a split tests

    def __or__(self, other: "CategoryKeys") -> "CategoryKeys":
        is_complete = self.is_complete and other.is_complete
        return CategoryKeys(self.keys | other.keys, self.keys_of, is_complete)

    def known_among(self, texts: list[str]) -> set[str]:
        keys = self.keys_of(texts) if texts else []
        return {text for text, key in zip(texts, keys, strict=True) if key in self.keys}

    def respelled(self, cells: list[str]) -> dict[str, str]:
        """Return the model's spelling of each of a column's distinct cells that it knows.

        A cell that matches no key may still be a category that no split tests, such as " east"
        beside "east". So another spelling is taken only if it finds more keys in the whole column,
        keeps apart the cells that the column tells apart, and leaves alone those that match.
        """
        exact = self.known_among(cells)
        spellings = [_tidied if self.is_complete else str, *_other_spellings()]
        tried = [set(map(spell, cells[:_CELLS_TRIED])) for spell in spellings]
        tried[0] |= exact.intersection(cells[:_CELLS_TRIED])
        known = self.known_among(list(set(chain(*tried))))
        counts = [len(texts & known) for texts in tried]
        for at, spell in enumerate(spellings if not self.is_complete else ()):
            if len(tried[at]) < len(tried[0]) or any(spell(cell) != cell for cell in exact):
                counts[at] = 0
        spell = spellings[counts.index(max(counts))]
        others = {cell: spell(cell) for cell in cells if cell not in exact}
        known = self.known_among(list(others.values()))
        spelled = {cell: text for cell, text in others.items() if text in known}
        return spelled | {cell: cell for cell in exact}

    def near_misses(self, cells: list[str], matched: Collection[str]) -> dict[str, str]:
        """Return the cells that only spaces or case part from a category that was not `matched`."""
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        pairs = [(cell, case(_tidied(cell))) for cell in cells[:_CELLS_TRIED] for case in cases]
        known = self.known_among([text for _, text in pairs]).difference(matched)
        return {cell: text for cell, text in pairs if text in known}


def _other_spellings() -> Iterator[Spelling]:
    yield from (_tidied, _as_whole_number)
    yield lambda cell: f" {_tidied(cell)}"
    yield lambda cell: f"{_tidied(cell)} "
    yield lambda cell: f"{_as_whole_number(cell)}.0"
    yield lambda cell: {"0": "False", "1": "True"}.get(_as_whole_number(cell), cell)
    yield lambda cell: {"0": "false", "1": "true"}.get(_as_whole_number(cell), cell)
    for width in range(2, _WIDEST_CODE + 1):  # a spreadsheet drops the zeros of a postcode
        yield lambda cell, width=width: _as_whole_number(cell).zfill(width)  # type: ignore[misc]


def _tidied(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.replace("\xa0", " ")).strip()


def _as_whole_number(cell: str) -> str:
    text = _BOOLEANS.get(cell.strip().lower(), cell.strip())
    whole, _, fraction = text.partition(".")
    digits = whole[1:] if whole.startswith(("+", "-")) else whole
    is_whole = digits.isdecimal() and len(digits) < 20 and not fraction.strip("0")
    return str(int(whole)) if is_whole else cell
