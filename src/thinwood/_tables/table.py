"""A table as it was read, what the reader is told to expect, and finding columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import pandas as pd

from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, listing

_NAMELESS = re.compile(r"Unnamed: \d+")


class UnreadableError(Exception):
    """Its message says what is wrong and how to settle it. `read_table` adds the file's name."""


@dataclass(frozen=True)
class TableSchema:
    target: str | None = None  # a name or a position
    features: Sequence[str] = ()  # the model's, if it knows their names
    n_features: int | None = None
    # By feature, the categories of those that are text however they look. "*" is every column.
    text: Mapping[str, Collection[Any]] = field(default_factory=dict)
    absent: float = 0.0  # what a cell that a libsvm row leaves out means to the model


@dataclass
class Table:
    """A table holds its target as written, and other columns as numbers, booleans or text."""

    frame: pd.DataFrame
    format: str
    has_header: bool = True
    target: str | None = None
    path: Path = Path()
    detected: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # By column, why it cannot be trusted. That matters only if it is used.
    doubts: dict[str, str] = field(default_factory=dict)
    repeated: Collection[str] = ()  # names that the header has more than once
    # By column, text as it stands in the file, without the cells that --missing names.
    written: dict[str, pd.Series] = field(default_factory=dict)
    headings: dict[str, str] = field(default_factory=dict)  # by column, as they stand in the file
    marked: set[str] = field(default_factory=set)  # columns with cells that --missing names
    # By position among a model's features, the columns that are wholly empty without leave.
    empty: dict[int, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # of all columns, even once some are taken out
    ids: Any = None  # the Series on which its rows are joined to another table's

    def error(self, predicate: str) -> InputError:
        """Return an error whose message begins with the file's name."""
        return InputError(f"{self.path} {predicate}")

    def require(self, columns: Iterable[str]) -> None:
        for name in columns:
            if name in self.doubts:
                raise InputError(f"Column {name!r} of {self.path} {self.doubts[name]}")


class Roles(NamedTuple):
    """The roles name the columns that must not be read by their looks."""

    target: str | None
    text: dict[str, Collection[Any]]

    @classmethod
    def of(cls, names: list[str], is_named: bool, expected: TableSchema, dialect: Dialect) -> Self:
        wanted = expected.target
        target = None if wanted is None else find_column(names, wanted, "--target")
        text: dict[str, Any] = {find_column(names, name, "--text"): () for name in dialect.text}
        if "*" in expected.text:
            text |= dict.fromkeys(names, expected.text["*"])
        elif is_named or not expected.features:  # else nothing shows yet which column is which
            columns = match_features(names, list(expected.text))
            text |= {column: expected.text[name] for name, column in columns.items()}
        return cls(target, {name: known for name, known in text.items() if name != target})


def loosely(name: str) -> str:
    """Return a name without case, stray spaces, underscores or NumPy's mark of a header."""
    words = unicodedata.normalize("NFKC", name).removeprefix("# ").replace("_", " ").split()
    return " ".join(words).casefold()


def as_pandas_names(written: Sequence[str]) -> list[str]:
    """Fill in empty and repeated names as pandas does, since models have learnt those."""
    names, taken, repeats = [], set(written), Counter[str]()
    for at, name in enumerate(written):
        unique = name or f"Unnamed: {at}"
        while name and repeats[name] and unique in taken:
            unique = f"{name}.{repeats[name]}"
            repeats[name] += unique in taken
        repeats[name] += 1
        taken.add(unique)
        names.append(unique)
    return names


def is_nameless(name: str) -> bool:
    return _NAMELESS.fullmatch(name) is not None


@overload
def find_column(names: Sequence[str], wanted: str, flag: str) -> str: ...
@overload
def find_column(names: Sequence[str], wanted: str) -> str | None: ...
def find_column(names: Sequence[str], wanted: str, flag: str | None = None) -> str | None:
    """Find a column by name, or else by position. With a `flag` to blame, it must be there."""
    if wanted in names:
        return wanted
    alike = [name for name in names if loosely(name) == loosely(wanted)]
    if len(alike) == 1:
        return alike[0]
    position = {"first": "0", "last": "-1"}.get(wanted, wanted)
    is_position = not alike and re.fullmatch(r"-?[0-9]{1,9}", position)
    if is_position and -len(names) <= int(position) < len(names):
        return names[int(position)]
    if flag is None:
        return None
    if alike:
        raise InputError(
            f"{wanted!r} could be any of {listing(alike)}. Spell it exactly in {flag}."
        )
    nearest = get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(
        f"There is no column {wanted!r} among {listing(names)}.{hint} Give {flag} a name, or a "
        f"position from 0 to {len(names) - 1}."
    )


def match_features(columns: Sequence[str], features: Sequence[str]) -> dict[str, str]:
    """Return the column of each of a model's features that is there."""
    exact = set(columns) & set(features)
    spare = [name for name in columns if name not in exact]
    lacking = [name for name in features if name not in exact]
    offered, asked = (Counter(map(loosely, names)) for names in (spare, lacking))
    by_key = {loosely(name): name for name in spare}
    alike = (name for name in lacking if offered[loosely(name)] == asked[loosely(name)] == 1)
    return {name: name for name in exact} | {name: by_key[loosely(name)] for name in alike}
