"""A command's tables, read here or on a Dask cluster into what the library takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._tables.cells import MISSING
from thinwood._tables.dialect import Dialect
from thinwood._tables.features import (
    columns_for,
    features_to_train_on,
    is_measurement,
    labels_of,
    numbers_of,
)
from thinwood._tables.formats import of_parquet
from thinwood._tables.model_schema import ModelSchema
from thinwood._tables.reading import read_frame, read_table
from thinwood._tables.table import Parts, ReadTable, Table, TableSchema, find_column, match_features
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing, optional, unknown_name
from thinwood._utils.rows import Partitions

_ROWS_LOOKED_AT = 10_000

Arrange = Callable[[ReadTable], tuple[Parts, Any]]  # to a table's parts, and its features


class Labelled(NamedTuple):
    X: Any
    y: Any  # None, if no target was named
    weights: Array | None
    groups: Array | None
    segments: pd.DataFrame | None = None


@dataclass(frozen=True)
class TableReader:
    """Reads a command's tables. Only the `main` one must have every column that is named."""

    dialect: Dialect
    notify: Callable[[str], None]
    target: str | None = None
    weights: str | None = None
    groups: str | None = None
    segments: Sequence[str] = ()
    on_a_cluster: bool = False
    reads_labels: bool = True  # or else the target is only a column to leave out

    def for_model(self, model: Any, path: Path, main: bool = True) -> Labelled:
        schema = ModelSchema.of(model)
        arrange = partial(self.arranged, schema, main=main, labelled=self.reads_labels)
        parts, X = self.read(path, arrange)
        self.tell(parts.table)
        y = None if parts.target is None or not self.reads_labels else schema.target(parts.target)
        return Labelled(X, y, parts.weights, parts.groups, parts.segments)

    def read(self, path: Path, arrange: Arrange) -> tuple[Parts, Any]:
        if not self.on_a_cluster:
            return arrange(partial(read_table, path, self.dialect))
        return ParquetFolder(path, self.dialect).spread(arrange)

    def first_rows(self, path: Path) -> ReadTable:
        """Returns a reader of the first rows on a cluster, and otherwise of all rows."""
        if self.on_a_cluster:
            return ParquetFolder(path, self.dialect).first_rows()
        return partial(read_table, path, self.dialect)

    def features(self, model: Any, path: Path) -> Any:
        read, schema = partial(read_table, path, self.dialect), ModelSchema.of(model)
        parts, X = self.arranged(schema, read, labelled=False)
        schema.check_empty(model, parts.table, X)
        self.tell(parts.table)
        return X

    def arranged(
        self, schema: ModelSchema, read: ReadTable, main: bool = True, labelled: bool = True
    ) -> tuple[Parts, Any]:
        """Returns a table's parts, and its features as the model takes them."""
        expected = schema.expected
        named = expected if expected.features else replace(expected, text={})
        parts = self.parts(read, named, main, labelled)
        frame = parts.table.frame
        if parts.segments is not None and not expected.features:
            # The model knows only how many features it has, so text beyond those is no feature.
            text = frame.columns.intersection(text_column_names(parts.segments))
            if expected.n_features == frame.shape[1] - len(text):
                parts.table.frame = frame.drop(columns=text)
        columns = columns_for(parts.table, expected.features, expected.n_features)
        if expected.text and not (parts.table.has_header and expected.features):
            pairs = zip(columns, schema.names, strict=False)  # only now is it known which are text
            text = {column: expected.text[name] for column, name in pairs if name in expected.text}
            notes = parts.table.notes
            parts = self.parts(read, replace(expected, features=(), text=text), main, labelled)
            parts.table.notes = notes
        parts.table.require(columns)
        return parts, schema.features(parts.table, columns, self.dialect.allow_unknown)

    def to_train_on(self, path: Path, task: str) -> Labelled:
        """Returns rows to train on, whose targets are floats only for regression."""
        check_task(task)
        read = partial(read_table, path, self.dialect)
        table, written, weights, groups, segments = self.parts(read, TableSchema())
        assert written is not None
        if task == "auto" and is_measurement(written):
            table.notes.append(
                f"Treating {table.target!r} as a number to predict; "
                "--task classification overrides that."
            )
            task = "regression"
        y = numbers_of(written) if task == "regression" else labels_of(written, None)
        if task != "regression" and (odd := [c for c in pd.unique(y) if c in MISSING]):
            table.notes.append(
                f"Caution: treating {listing(odd)} as a class; --missing says otherwise."
            )
        features = features_to_train_on(table, self.kept(table))
        if text := text_column_names(features):
            table.notes.append(f"Treating as categories: {listing(text)}.")
        self.tell(table)
        return Labelled(features, y, weights, groups, segments)

    def tell(self, table: Table) -> None:
        for note in table.notes:
            self.notify(f"{table.path.name}: {note}")

    def kept(self, table: Table) -> set[str | None]:
        return {find_column(table.names, name, "--keep") for name in self.dialect.keep}

    def parts(
        self, read: ReadTable, expected: TableSchema, main: bool = True, labelled: bool = True
    ) -> Parts:
        table = read(replace(expected, target=self.target))
        frame, names = table.frame, table.names

        def find(name: str | None, flag: str) -> str | None:
            if name is None:
                return None
            return find_column(names, name, flag) if main else find_column(names, name)

        weights, groups = find(self.weights, "--weights"), find(self.groups, "--groups")
        segments = [find_column(names, name, "--segments") for name in self.segments]
        ignored = [find(name, "--ignore") for name in self.dialect.ignore]
        table.require([name for name in (table.target if labelled else None, weights) if name])
        if table.target in table.repeated:
            raise InputError(
                f"{table.path} has several columns {table.target!r}. Rename all but one."
            )
        if self.target not in (None, table.target) and table.has_header:
            table.notes.append(f"The target is the column {table.target!r}.")
        # Weights and groups stay if the model takes them as features too.
        used = match_features(names, expected.features).values() if table.has_header else ()
        gone = {table.target, *ignored, *({weights, groups} - set(used))}
        table.frame = frame.drop(columns=[name for name in names if name in gone])
        return Parts(
            table,
            None if table.target is None else frame[table.target],
            None if weights is None else numbers_of(frame[weights]),
            None if groups is None else np.asarray(frame[groups]),
            frame[list(dict.fromkeys(segments))] if segments else None,
        )


def check_task(task: str) -> None:
    if task not in (tasks := ("auto", "classification", "regression")):
        raise unknown_name("task", task, tasks)


def text_column_names(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


class ParquetFolder:
    """A folder of Parquet that a cluster's workers read. They must see it under the same path."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        frames = optional("dask.dataframe", "dask", "--scheduler")
        try:
            table = frames.read_parquet(str(path.resolve()))
        except (OSError, ValueError) as error:
            raise InputError(
                f"With --scheduler, {path} must be Parquet, which workers can read in parts. "
                "Convert it, or leave --scheduler out."
            ) from error
        self._path, self._dialect, self._parts = path, dialect, table.to_delayed()
        self._delayed = optional("dask", "dask", "--scheduler").delayed

    def first_rows(self) -> ReadTable:
        """Returns a reader of enough rows to tell what the columns are."""
        head_of = self._delayed(pd.DataFrame.head)
        heads = (head_of(part, _ROWS_LOOKED_AT).compute() for part in self._parts)
        head = next(filter(len, heads), pd.DataFrame())
        return partial(_read_part, head, self._path, self._dialect)

    def spread(self, arrange: Arrange) -> tuple[Parts, Partitions]:
        """Reads every part, and leaves its features with the worker. All else comes here."""
        names = (self._path / f"(part {at})" for at in range(len(self._parts)))
        both = [
            self._delayed(partial(_arranged, arrange, name, self._dialect), traverse=False)(part)
            for name, part in zip(names, self._parts, strict=True)
        ]
        features = Partitions([pair[1] for pair in both], [pair[0] for pair in both])
        parts = [part for part in features.beside if part is not None]
        table = replace(parts[0].table, path=self._path)
        table.notes = list(dict.fromkeys(note for part in parts for note in part.table.notes))
        _, *columns = zip(*parts, strict=True)
        return Parts(table, *map(_concatenated, columns)), features


def _concatenated(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return None if pieces[0] is None else pd.concat(pieces, ignore_index=True)


def _read_part(frame: pd.DataFrame, path: Path, dialect: Dialect, expected: TableSchema) -> Table:
    return read_frame(of_parquet(frame), path, dialect, expected)


def _arranged(arrange: Arrange, path: Path, dialect: Dialect, frame: pd.DataFrame) -> Any:
    if frame.empty:
        return None, frame
    parts, features = arrange(partial(_read_part, frame, path, dialect))
    parts.table.frame, parts.table.written = pd.DataFrame(), {}
    return parts, features
