"""Finding columns, however their names are spelled."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import overload

from thinwood._utils.errors import InputError, listing

_NAMELESS = re.compile(r"Unnamed: \d+")


def loosely(name: str) -> str:
    """Without letter case, stray spaces, underscores for spaces or NumPy's mark of a header."""
    words = unicodedata.normalize("NFKC", name).removeprefix("# ").replace("_", " ").split()
    return " ".join(words).casefold()


def as_pandas_names(written: Sequence[str]) -> list[str]:
    """Empty and repeated names as pandas fills them in, since models have learnt those."""
    names, taken, repeats = [], set(written), Counter[str]()
    for at, name in enumerate(written):
        own = name or f"Unnamed: {at}"
        while name and repeats[name] and own in taken:
            own = f"{name}.{repeats[name]}"
            repeats[name] += own in taken
        repeats[name] += 1
        taken.add(own)
        names.append(own)
    return names


def is_nameless(name: str) -> bool:
    return _NAMELESS.fullmatch(name) is not None


@overload
def find_column(names: Sequence[str], wanted: str, flag: str) -> str: ...
@overload
def find_column(names: Sequence[str], wanted: str) -> str | None: ...
def find_column(names: Sequence[str], wanted: str, flag: str | None = None) -> str | None:
    """By name, or else by position from 0. With a `flag` to blame, it must be there."""
    if wanted in names:
        return wanted
    alike = [name for name in names if loosely(name) == loosely(wanted)]
    if len(alike) == 1:
        return alike[0]
    position = {"first": "0", "last": "-1"}.get(wanted, wanted)
    if (
        not alike
        and re.fullmatch(r"-?[0-9]{1,9}", position)
        and -len(names) <= int(position) < len(names)
    ):
        return names[int(position)]
    if flag is None:
        return None
    if alike:
        raise InputError(
            f"{wanted!r} could be any of {listing(alike)}. Spell it exactly in {flag}."
        )
    raise InputError(
        f"There is no column {wanted!r} among {listing(names)}. Give {flag} a name, or a "
        f"position from 0 to {len(names) - 1}."
    )


def match_features(columns: Sequence[str], features: Sequence[str]) -> dict[str, str]:
    """For each of a model's features that is there, its column."""
    exact = set(columns) & set(features)
    spare = [name for name in columns if name not in exact]
    lacking = [name for name in features if name not in exact]
    offered, asked = (Counter(map(loosely, names)) for names in (spare, lacking))
    by_key = {loosely(name): name for name in spare}
    alike = {
        name: by_key[key] for name in lacking if offered[key := loosely(name)] == asked[key] == 1
    }
    return {name: name for name in exact} | alike
