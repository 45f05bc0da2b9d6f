"""One of the two models: which columns it takes, and what it answers."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from thinwood._diff.exports import Export, run_source
from thinwood._export.onnx import OnnxModel
from thinwood._files.exports import SourceCode
from thinwood._files.registry import format_of, load_model
from thinwood._metrics.task import Task, several_targets
from thinwood._models.columns import TextColumns, classes_of, text_columns
from thinwood._models.queries import Queries, as_columns
from thinwood._models.registry import as_estimator, as_predictor, parse, read, refuse_no_model
from thinwood._runtime.compiled import CompiledModel
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood._utils.progress import track
from thinwood._utils.rows import Partitions, as_frame, count_rows, spread, take_rows

_CELLS_AT_ONCE, _FEWEST_ROWS_AT_ONCE = 2**22, 8192
_ROWS_CHECKED, _ROWS_LOOKED_AT, _NEAR_A_TIE = 64, 1000, 1e-6


class Asked(NamedTuple):
    """What a model gave for some rows. A function gives only one of the two."""

    by_class: Floats | None  # (rows, classes)
    predicted: Array | None  # labels or values
    names: list[Any] | None  # of the columns of `by_class`, if the answer had any
    seconds: float


def open_file(path: Path, notify: Callable[[str], None]) -> Any:
    """Return the model in any file that thinwood reads, or in source code that it wrote."""
    format = None
    with suppress(Exception):  # loading it says what is wrong
        format = format_of(path)
    return run_source(path, format) if isinstance(format, SourceCode) else load_model(path, notify)


class Side:
    """Any estimator, list of estimators, function or export."""

    def __init__(self, model: Any, role: str, path: Path | None = None) -> None:
        self.role, self.path, self.subject = role, path, f"The {role}"
        self.model = as_estimator(model)
        refuse_no_model(self.model)
        self._predictor = predictor = as_predictor(self.model)
        self.name = getattr(predictor, "__name__", type(self.model).__name__)
        if isinstance(model, Export | OnnxModel):
            self.name = getattr(model, "name", "ONNX export")
        self.names, self.width = read(self.model).columns()
        self._owner = getattr(predictor, "__self__", predictor)  # as of a bound method
        self.is_export = isinstance(model, Export | OnnxModel)
        self._has_shares = hasattr(predictor, "predict_proba") and getattr(
            predictor, "can_predict_proba", True
        )
        self.task: Task | None = None  # of a stock model, whose rule of deciding is known
        if not isinstance(model, CompiledModel):  # which may stop early
            with suppress(InputTypeError):
                self.task = parse(self.model).lower().task

    @classmethod
    def of(cls, model: Any, role: str, notify: Callable[[str], None]) -> "Side":
        if isinstance(model, str | PathLike):
            return cls(open_file(Path(model), notify), role, Path(model))
        return cls(model, role)

    @cached_property
    def kind(self) -> str | None:
        """What it says that it is, in scikit-learn's words. A function says nothing."""
        if self.is_export:
            return "classifier" if hasattr(self.model, "classes_") else None
        tags = getattr(self._owner, "__sklearn_tags__", None)
        return tags().estimator_type if tags else None

    @property
    def classes(self) -> Array | None:
        if self.kind == "outlier_detector" or hasattr(self._owner, "offset_"):
            return np.array([-1, 1])
        return None if self.kind == "regressor" else classes_of(self._owner)

    @cached_property
    def categories(self) -> TextColumns:
        return text_columns(self._predictor) if self.task and self.names else TextColumns()

    def unknown_columns(self, X: Any) -> list[str]:
        """Return the columns in which most categories are new to it, as after a respelling."""
        if not self.categories.known:
            return []
        cells = pd.DataFrame(take_rows(X, spread(count_rows(X), _ROWS_LOOKED_AT)))
        filled = {_spelled(name): column.dropna() for name, column in cells.items()}
        return [
            name
            for name, known in self.categories.known.items()
            if _spelled(name) in filled and filled[_spelled(name)].isin(list(known)).mean() < 0.5
        ]

    def takes_some_of(self, other: "Side") -> bool:
        """Whether its names are places in the other's rows, as after `max_features`."""
        is_narrower = other.names is None and 0 < (self.width or 0) < (other.width or 0)
        return is_narrower and all(re.fullmatch(r"x\d+", name) for name in self.names or [""])

    def rows(self, X: Any, other: "Side") -> Any:
        """Return the columns that it takes, in its order."""
        if isinstance(X, Partitions):
            return X.mapped(_Columns(self, other))
        return _Columns(self, other)(X)

    def ask(self, X: Any) -> Asked:
        """Return its answers for a table that `rows` gave."""
        if isinstance(X, Partitions):
            return _joined(X.map(Side.ask, self, lambda _: ()))
        if self.is_export and sparse.issparse(X):
            raise InputError(
                f"{self.subject} is an export, which takes no sparse rows. Pass dense."
            )
        n_rows, width = count_rows(X), (*getattr(X, "shape", ()), 1, 1)[1]
        starts = range(0, n_rows, step := max(_CELLS_AT_ONCE // width, _FEWEST_ROWS_AT_ONCE))
        queries = Queries(self._answers, _where, subject=self.subject)
        blocks = (np.arange(start, min(start + step, n_rows)) for start in starts)
        answers = (queries.batch(X, rows).answer for rows in blocks)
        return _joined(list(track(answers, f"Asking the {self.role}", len(starts), 0.45)))

    def _answers(self, rows: Any) -> Asked:
        if isinstance(self.model, Export):
            by_class, predicted, seconds = self.model.timed(rows)
            return Asked(by_class, predicted, None, seconds)
        predictor, start, n_rows = self._predictor, time.perf_counter(), count_rows(rows)
        if isinstance(predictor, OnnxModel):
            outputs, labels = predictor.answers(rows)
            answers = (
                outputs if outputs.shape[1] > 1 else None,
                outputs[:, 0] if labels is None else labels,
            )
            return Asked(*answers, None, time.perf_counter() - start)
        ask = getattr(predictor, "predict_proba" if self._has_shares else "predict", predictor)
        answer = ask(
            rows.copy()
            if self.task is None and self._has_shares and hasattr(rows, "copy")
            else rows
        )
        seconds, cells = time.perf_counter() - start, self._cells(answer, n_rows)
        if cells.shape[1] == 1 and not self._has_shares:
            return Asked(None, cells[:, 0], None, seconds)
        if isinstance(predictor, BaseEstimator) and not self._has_shares:
            raise several_targets(self.subject, f"{cells.shape[1]} outputs a row")
        cells = (cells if cells.shape[1] > 1 else np.hstack([1 - cells, cells])).astype(np.float64)
        is_named = isinstance(answer, pd.DataFrame) and answer.shape[1] > 1
        labels = (
            self._labels(rows, cells)
            if self._has_shares and hasattr(predictor, "predict")
            else None
        )
        return Asked(cells, labels, list(answer.columns) if is_named else None, seconds)

    def _cells(self, answer: Any, n_rows: int) -> Array:
        """Return (rows, outputs). pandas pairs by index, so a sorted answer is put in order."""
        if isinstance(answer, pd.Series | pd.DataFrame) and answer.index.dtype.kind == "i":
            is_permuted = answer.index.sort_values().equals(pd.RangeIndex(n_rows))
            answer = answer.sort_index() if is_permuted else answer
        if (cells := as_columns(answer)).ndim != 2 or len(cells) != n_rows:
            raise InputError(
                f"{self.subject} gave an answer of shape {np.shape(answer)} for {n_rows:,} rows. "
                "Return one answer for each row, in their order."
            )
        return cells

    def _labels(self, rows: Any, by_class: Floats) -> Array:
        """Return what `predict` gives. A stock model is asked only near ties, and for a check."""

        def predict(rows: Any) -> Array:
            return self._cells(self._predictor.predict(rows), count_rows(rows))[:, 0]

        task = self.task
        if task is None or task.classes is None or len(task.classes) != by_class.shape[1]:
            return predict(rows)
        decision, by_column = task.decision, np.asfortranarray(by_class)
        labels = task.classes[decision(by_class)]
        is_tied = (by_column >= by_column.max(axis=1)[:, None] - _NEAR_A_TIE).sum(axis=1) > 1
        if decision.threshold is not None:
            is_tied |= np.abs(by_column[:, decision.thresholded] - decision.threshold) < _NEAR_A_TIE
        asked = np.union1d(np.flatnonzero(is_tied), spread(len(labels), _ROWS_CHECKED))
        predicted = predict(take_rows(rows, asked))
        if (predicted != labels[asked])[~is_tied[asked]].any():
            return predict(rows)
        labels[asked] = predicted
        return labels


class _Columns:
    """A function from a table to a model's columns. It travels to workers without the model."""

    def __init__(self, side: Side, other: Side) -> None:
        self._subject, self._names, self._width = side.subject, side.names, side.width
        self._others, self._is_by_place = other.names, side.takes_some_of(other)
        self._typed = side.categories.typed

    def __call__(self, X: Any) -> Any:
        names, width = self._names, self._width
        if len(getattr(X, "shape", ())) != 2 or not (names or width):
            return X
        if names and self._is_by_place and not set(names) <= set(getattr(X, "columns", ())):
            return (
                pd.DataFrame(X).iloc[:, [int(name[1:]) for name in names]].set_axis(names, axis=1)
            )
        if names and not sparse.issparse(X):
            return self._by_name(X if isinstance(X, pd.DataFrame) else self._named(X), names)
        if X.shape[1] != (width or len(names or ())):
            raise InputError(
                f"{self._subject} takes {width} columns and does not know their names, but X has "
                f"{X.shape[1]}. Pass just its columns, in its order, without the target."
            )
        if names:
            self._named(X[:0].toarray())  # which refuses an order that is not certain
        columns, others = (
            list(map(_spelled, x)) for x in (getattr(X, "columns", ()), self._others or ())
        )
        if columns != others and sorted(columns) == sorted(others):
            raise InputError(
                f"{self._subject} does not know its columns' names, and X has them in another "
                "order than the other model. Put them in that order, or wrap it in a function."
            )
        is_plain = isinstance(X, pd.DataFrame) and all(dtype.kind in "fiub" for dtype in X.dtypes)
        return X.to_numpy() if is_plain else X

    def _named(self, X: Array) -> pd.DataFrame:
        fitting = [names for names in (self._names, self._others) if len(names or ()) == X.shape[1]]
        if not fitting or len({tuple(map(_spelled, names or ())) for names in fitting}) > 1:
            raise InputError(
                f"X has {X.shape[1]} columns with no names, so they cannot be matched to the "
                "columns of both models. Pass a DataFrame."
            )
        return pd.DataFrame(X, columns=fitting[0], copy=False).infer_objects()

    def _by_name(self, X: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        if not X.columns.is_unique:
            raise InputError(f"X repeats the columns {listing(X.columns[X.columns.duplicated()])}.")
        spelled = {_spelled(column): column for column in X} | {str(column): column for column in X}
        if lacking := [name for name in map(str, names) if name not in spelled]:
            raise InputError(
                f"X lacks the columns {listing(lacking)}. {self._subject} was fitted on them, so "
                "add or rename them."
            )
        columns = [spelled[str(name)] for name in names]
        X = X if columns == list(X.columns) else X[columns]
        for name, known in self._typed.items():  # a booster takes text only as pandas categories
            cells = X[spelled[name]]
            if not isinstance(cells.dtype, pd.CategoricalDtype):
                X = X.copy(deep=False)
                X[spelled[name]] = pd.Categorical.from_codes(known.get_indexer(cells), known)
        return X


def _spelled(name: Any) -> str:
    return str(name).replace(" ", "_")  # as one library writes its names


def _where(row: Any) -> str:
    return f"the row {listing(as_frame(row).iloc[0], 12)}"


def _joined(parts: list[Asked]) -> Asked:
    by_class, predicted, names, seconds = zip(*parts, strict=True)
    if names[0] is not None and any(part != names[0] for part in names):
        frames = map(pd.DataFrame, by_class, [None] * len(names), names)
        whole = pd.concat(frames).fillna(0)
        by_class, names = (whole.to_numpy(),), (list(whole.columns),)
    first, second = (
        None if one[0] is None else np.concatenate(one) for one in (by_class, predicted)
    )
    return Asked(first, second, names[0], sum(seconds))
