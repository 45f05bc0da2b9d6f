"""A command's tables, read here or on a Dask cluster into what the library takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._models.editing import ASKS_FOR_FEW_COLUMNS
from thinwood._models.registry import parse
from thinwood._program.folding import fold
from thinwood._program.narrowing import narrowed
from thinwood._runtime.tables import lenient_reader
from thinwood._tables import features
from thinwood._tables.cells import MISSING
from thinwood._tables.dialect import Dialect
from thinwood._tables.model_schema import ModelSchema
from thinwood._tables.pieces import ReadTable
from thinwood._tables.reading import read_frame, read_table
from thinwood._tables.table import Table, TableSchema, find_column, match_features
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing, optional, unknown_name
from thinwood._utils.rows import Partitions

_ROWS_LOOKED_AT = 10_000

Arrange = Callable[[ReadTable], "Labelled"]


class Labelled(NamedTuple):
    """A table's rows. Each step of reading replaces `X` or `y` with a later form."""

    X: Any
    y: Any  # None, if no target was named
    weights: Array | None
    groups: Array | None
    segments: pd.DataFrame | None
    table: Table  # with the columns that may be features

    def finished(self, X: Any, y: Any) -> "Labelled":
        """Return the rows in their last form, without the memory that the table's cells take."""
        return self._replace(X=X, y=y, table=replace(self.table, frame=None, written={}))


@dataclass(frozen=True)
class TableReader:
    """Reads a command's tables as its options say."""

    dialect: Dialect
    notify: Callable[[str], None]
    target: str | None = None
    weights: str | None = None
    groups: str | None = None
    segments: Sequence[str] = ()
    on_a_cluster: bool = False
    reads_labels: bool = True  # or else the target is only a column to leave out
    is_main: bool = True  # only the main table must have every column that is named

    def for_model(self, model: Any, path: Path) -> Labelled:
        schema = ModelSchema.of(model)
        rows = self.read(path, partial(self.arranged, schema))
        return self.with_target(schema, rows)

    def with_target(self, schema: ModelSchema, rows: Labelled) -> Labelled:
        self.tell(rows.table)
        if rows.y is None or not self.reads_labels:
            return rows.finished(rows.X, None)
        has_values = features.is_measurement(rows.y) if schema.is_opaque else schema.classes is None
        y = (
            features.numbers_of(rows.y)
            if has_values
            else features.labels_of(rows.y, schema.classes)
        )
        return rows.finished(rows.X, y)

    def features(self, model: Any, path: Path) -> Any:
        """Return the rows to predict. A result of `max_features` needs only its few columns."""
        schema, widened = ModelSchema.of(model), None
        if hasattr(model, ASKS_FOR_FEW_COLUMNS) and schema.expected.features:
            program = fold(parse(model).lower())
            schema = schema.of_columns(list(map(str, narrowed(program).column_names)))
            widened = lenient_reader(program).as_trained
        rows = self.read(path, partial(replace(self, reads_labels=False).arranged, schema))
        schema.check_empty(model, rows.table, X := widened(rows.X) if widened else rows.X)
        self.tell(rows.table)
        return X

    def read(self, path: Path, arrange: Arrange) -> Labelled:
        """Return the arranged rows. On a cluster, their features stay with the workers."""
        if not self.on_a_cluster:
            return arrange(self.first_rows(path))
        parts, pairs = _parquet_parts(path), []
        delayed = optional("dask", "dask", "--scheduler").delayed
        for at, part in enumerate(parts):
            task = partial(_arranged_part, arrange, path / f"(part {at})", self.dialect)
            pairs.append(delayed(task, traverse=False)(part))
        X = Partitions([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        _, *columns, tables = zip(*filter(None, X.beside), strict=True)
        notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        y, weights, groups, segments = map(concatenated, columns)
        return Labelled(X, y, weights, groups, segments, replace(tables[0], path=path, notes=notes))

    def first_rows(self, path: Path) -> ReadTable:
        """Return a reader of all rows, or on a cluster of enough to tell what the columns are."""
        if not self.on_a_cluster:
            return partial(read_table, path, self.dialect)
        heads = (part.head(_ROWS_LOOKED_AT).compute() for part in _parquet_parts(path))
        return partial(read_frame, next(filter(len, heads), pd.DataFrame()), path, self.dialect)

    def arranged(self, schema: ModelSchema, read: ReadTable) -> Labelled:
        """Return a table's rows, with its features as the model takes them."""
        expected = schema.expected
        rows = self.split(expected if expected.features else replace(expected, text={}), read)
        table, frame = rows.table, rows.X
        if not (expected.features or expected.n_features):  # a function gets what pandas would read
            return rows._replace(X=features.features_to_train_on(table, self.dialect.keep))
        if rows.segments is not None and not expected.features:
            # The model knows only how many features it has, so text beyond those is no feature.
            text = frame.columns.intersection(text_column_names(rows.segments))
            if expected.n_features == frame.shape[1] - len(text):
                table.frame = frame.drop(columns=text)
        columns = features.columns_for(table, expected.features, expected.n_features)
        if expected.text and not (table.has_header and expected.features):
            pairs = zip(columns, schema.names, strict=False)  # only now is it known which are text
            text = {column: expected.text[name] for column, name in pairs if name in expected.text}
            rows = self.split(replace(expected, features=(), text=text), read)
            rows.table.notes = table.notes
        rows.table.require(columns)
        return rows._replace(X=schema.features(rows.table, columns, self.dialect.allow_unknown))

    def to_train_on(self, path: Path, task: str) -> Labelled:
        """Return rows to train on, whose targets are floats only for regression."""
        check_task(task)
        rows = self.split(TableSchema(), self.first_rows(path))
        table, notes = rows.table, rows.table.notes
        if task == "auto" and features.is_measurement(rows.y):
            remedy = "--task classification overrides that"
            notes.append(f"Treating {table.target!r} as a number to predict; {remedy}.")
            task = "regression"
        y = features.numbers_of(rows.y) if task == "regression" else features.labels_of(rows.y)
        if task != "regression" and (odd := [c for c in pd.unique(y) if c in MISSING]):
            notes.append(f"Caution: treating {listing(odd)} as a class; --missing says otherwise.")
        X = features.features_to_train_on(table, self.dialect.keep)
        if text := text_column_names(X):
            notes.append(f"Treating as categories: {listing(text)}.")
        self.tell(table)
        return rows.finished(X, y)

    def tell(self, table: Table) -> None:
        for note in table.notes:
            self.notify(f"{table.path.name}: {note}")

    def split(self, expected: TableSchema, read: ReadTable) -> Labelled:
        """Return a table's rows, with the columns that options name apart from the others."""
        table = read(replace(expected, target=self.target))
        frame, names = table.frame, table.names

        def find(name: str | None, flag: str) -> str | None:
            if name is None:
                return None
            return find_column(names, name, flag) if self.is_main else find_column(names, name)

        weights, groups = find(self.weights, "--weights"), find(self.groups, "--groups")
        segments = [find_column(names, name, "--segments") for name in self.segments]
        ignored = [find(name, "--ignore") for name in self.dialect.ignore]
        table.require(filter(None, [table.target if self.reads_labels else None, weights]))
        if table.target in table.repeated:
            raise table.error(f"has several columns {table.target!r}. Rename all but one.")
        if self.target not in (None, table.target) and table.has_header:
            table.notes.append(f"The target is the column {table.target!r}.")
        # Weights and groups stay if the model takes them as features too.
        used = match_features(names, expected.features).values() if table.has_header else ()
        gone = {table.target, *ignored, *({weights, groups} - set(used))}
        table.frame = frame.drop(columns=[name for name in names if name in gone])
        return Labelled(
            table.frame,
            None if table.target is None else frame[table.target],
            None if weights is None else features.numbers_of(frame[weights]),
            None if groups is None else np.asarray(frame[groups]),
            frame[list(dict.fromkeys(segments))] if segments else None,
            table,
        )


def check_task(task: str) -> None:
    if task not in (tasks := ("auto", "classification", "regression")):
        raise unknown_name("task", task, tasks)


def text_column_names(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def _parquet_parts(path: Path) -> Any:
    """Return the delayed parts of a folder. The workers must see it under the same path."""
    frames = optional("dask.dataframe", "dask", "--scheduler")
    try:
        table = frames.read_parquet(str(path.resolve()))
    except (OSError, ValueError) as error:
        raise InputError(
            f"With --scheduler, {path} must be Parquet, which workers can read in parts. "
            "Convert it, or leave --scheduler out."
        ) from error
    return table.to_delayed()


def _arranged_part(arrange: Arrange, path: Path, dialect: Dialect, part: Any) -> Any:
    """Return the features of one part, and apart from them what must travel to the client."""
    if part.empty:
        return part, None
    rows = arrange(partial(read_frame, part, path, dialect))
    return rows.X, rows.finished(None, rows.y)


def concatenated(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return None if pieces[0] is None else pd.concat(pieces, ignore_index=True)
