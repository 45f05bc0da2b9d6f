"""A command's tables, read into what the library takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._tables import Table, TableSchema, read_table
from thinwood._tables.cells import MISSING
from thinwood._tables.dialect import Dialect
from thinwood._tables.features import columns_for, features_to_train_on
from thinwood._tables.model_schema import ModelSchema
from thinwood._tables.names import find_column, match_features
from thinwood._tables.partitioned import Folder
from thinwood._tables.table import Parts, Reader
from thinwood._tables.targets import is_measurement, labels_of, numbers_of
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing, unknown_name

_TASKS = ("auto", "classification", "regression")


class Labelled(NamedTuple):
    X: Any
    y: Any  # None, if no target was named
    weights: Array | None
    groups: Array | None
    segments: pd.DataFrame | None = None


@dataclass(frozen=True)
class Tables:
    """How a command reads its tables. Only its `main` one must have every column that is named."""

    dialect: Dialect
    notify: Callable[[str], None]
    target: str | None = None
    weights: str | None = None
    groups: str | None = None
    on_a_cluster: bool = False
    segments: Sequence[str] = ()
    reads_labels: bool = True  # or else the target is only a column to leave out

    def for_model(self, model: Any, path: Path, main: bool = True) -> Labelled:
        schema = ModelSchema.of(model)
        parts, X = self.read(
            path, partial(self.arranged, schema, main=main, labelled=self.reads_labels)
        )
        self.tell(parts.table)
        y = None if parts.target is None or not self.reads_labels else schema.target(parts.target)
        return Labelled(X, y, parts.weights, parts.groups, parts.segments)

    def read(self, path: Path, arrange: Callable[[Reader], tuple[Parts, Any]]) -> tuple[Parts, Any]:
        if not self.on_a_cluster:
            return arrange(partial(read_table, path, self.dialect))
        return Folder(path, self.dialect).spread(arrange)

    def first_rows(self, path: Path) -> Reader:
        """Of a table that is here, all of them."""
        if self.on_a_cluster:
            return Folder(path, self.dialect).first_rows()
        return partial(read_table, path, self.dialect)

    def features(self, model: Any, path: Path) -> Any:
        read, schema = partial(read_table, path, self.dialect), ModelSchema.of(model)
        parts, X = self.arranged(schema, read, labelled=False)
        schema.check_empty(model, parts.table, X)
        self.tell(parts.table)
        return X

    def arranged(
        self, schema: "ModelSchema", read: Reader, main: bool = True, labelled: bool = True
    ) -> tuple[Parts, Any]:
        """A table's parts, and its features as the model takes them."""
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
        """The targets are floats for regression, and never for classification."""
        if task not in _TASKS:
            raise unknown_name("task", task, _TASKS)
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
        self, read: Reader, expected: TableSchema, main: bool = True, labelled: bool = True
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


def text_column_names(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))
