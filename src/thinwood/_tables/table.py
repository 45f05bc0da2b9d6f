"""A table as it was read, and what the reader is told to expect."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from thinwood._tables.dialect import Dialect
from thinwood._tables.names import find_column, match_features
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError


class UnreadableError(Exception):
    """Says what is wrong and how to settle it. `read_table` adds the file's name."""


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
    """The target is as it was written. Other columns are numbers, booleans or text."""

    frame: pd.DataFrame
    format: str
    has_header: bool = True
    target: str | None = None
    path: Path = Path()
    detected: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # By column, why it cannot be trusted. That matters only if it is used.
    doubts: dict[str, str] = field(default_factory=dict)
    repeated: frozenset[str] = frozenset()  # names that the header has more than once
    # By column, text as it stands in the file, without the cells that --missing names.
    written: dict[str, pd.Series] = field(default_factory=dict)
    headings: dict[str, str] = field(default_factory=dict)  # by column, as they stand in the file
    marked: set[str] = field(default_factory=set)  # columns with cells that --missing names
    # By position among a model's features, the columns that are wholly empty without leave.
    empty: dict[int, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # of all columns, even once some are taken out

    def require(self, columns: Collection[str]) -> None:
        for name in columns:
            if name in self.doubts:
                raise InputError(f"Column {name!r} of {self.path} {self.doubts[name]}")


@dataclass(frozen=True)
class Roles:
    """The columns that must not be read by their looks."""

    target: str | None
    text: dict[str, Collection[Any]]

    @classmethod
    def of(
        cls, names: list[str], has_header: bool, expected: TableSchema, dialect: Dialect
    ) -> "Roles":
        target = (
            None if expected.target is None else find_column(names, expected.target, "--target")
        )
        text: dict[str, Collection[Any]] = {
            find_column(names, name, "--text"): () for name in dialect.text
        }
        if "*" in expected.text:
            text |= dict.fromkeys(names, expected.text["*"])
        elif has_header or not expected.features:  # else nothing shows yet which column is which
            found = match_features(names, list(expected.text))
            text |= {found[name]: known for name, known in expected.text.items() if name in found}
        return cls(target, {name: known for name, known in text.items() if name != target})


class Parts(NamedTuple):
    table: Table  # with the columns that may be features
    target: pd.Series | None
    weights: Array | None
    groups: Array | None
    segments: pd.DataFrame | None


Reader = Callable[[TableSchema], Table]
