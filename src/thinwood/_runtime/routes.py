"""The two ways from a caller's rows to a compiled vote."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.editing import estimators_within
from thinwood._models.lowered import Lowered
from thinwood._program.program import Column, Deriver, Program
from thinwood._runtime import verify
from thinwood._runtime.native.voting import Vote
from thinwood._runtime.records import (
    ColumnReader,
    are_records,
    from_polars,
    is_polars,
)
from thinwood._runtime.rows import FLOATS, Matrices
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import explaining_refusals

PROBE_ROWS = 256
_FEW_ROWS = 8  # of a frame, which are quicker read as records


class Route(ABC):
    vote: Vote
    _reader: ColumnReader | None = None

    def __init__(self, model: Lowered) -> None:
        # The packed copies of the trees are all that is needed.
        self._model = replace(model, core=None, ensembles=[], branches=())
        self._layout: tuple[Any, list[int]] = None, []  # of the last frame of one row

    @property
    def reads_records(self) -> bool:
        return self._reader is not None and self._reader.names is not None

    def matrices(self, X: Any) -> list[Any]:
        """One for each predictor. Raises `UnusualRows` if the steps must run after all."""
        if (reader := self._reader) is None:
            return self._of_table(self.for_the_steps(X))
        if are_records(X):
            return self._of_columns(reader.records(X))
        if is_polars(X):
            if 0 < X.height <= _FEW_ROWS and X.columns == reader.names and _are_wide(X.dtypes):
                return self._of_columns(reader.records(X.to_dicts()))
            X = self.for_the_steps(X)
        if type(X) is not pd.DataFrame or len(X) != 1:
            return self._of_table(X)
        # Each public way to a frame's cells costs many times as much as predicting does.
        arrays = [*X._iter_column_arrays()]
        layout = X.columns.tolist(), [type(own.dtype) for own in arrays]
        known, places = self._layout
        if layout == known:
            needed = (arrays[at] for at in places)
            values = [own.item(0) if type(own) is np.ndarray else own[0] for own in needed]
            return self._of_columns(reader.row(values))
        matrices = self._of_table(X)  # which checks the layout, once
        self._layout = layout, reader.places(X)
        return matrices

    def for_the_steps(self, X: Any) -> Any:
        """Records and polars frames get each gap as the model knows it. Other rows stay."""
        reader, steps = self._reader, self._model.steps
        if reader is not None:
            if is_polars(X):
                return reader.with_known_gaps(from_polars(X))
            return reader.as_frame(X) if are_records(X) else X
        # A first step without names, such as a DictVectorizer, must read the records itself.
        names = list(getattr(steps[0], "feature_names_in_", ())) if steps else []
        if names and are_records(X):
            there = [name for name in names if any(name in record for record in X)]
            X = ColumnReader(there, [Column(missing=None, dtype=object)] * len(there)).as_frame(X)
        elif (
            names
            and is_polars(X)
            and any(own.has_nulls() and not own.dtype.is_numeric() for own in X)
        ):
            X = from_polars(X)
        else:
            return X
        X = X if self._knows_none else X.where(X.notna(), np.nan)
        return X.apply(lambda cells: cells.infer_objects() if cells.notna().any() else cells)

    @cached_property
    def _knows_none(self) -> bool:
        parts = estimators_within(self._model.steps)
        return any(
            one is None
            for own in parts
            for known in getattr(own, "categories_", ())
            for one in known
        )

    def transformed(self, X: Any) -> Any:
        for step in self._model.steps:
            with explaining_refusals(type(step).__name__):
                X = step.transform(X)
        return X

    @abstractmethod
    def _of_table(self, X: Any) -> list[Any]: ...

    @abstractmethod
    def _of_columns(self, matrix: Floats) -> list[Any]: ...


class StepwiseRoute(Route):
    """Any steps run as they are, and the trees' library has its own way with their output."""

    def __init__(self, model: Lowered, confidence: float | None, n_threads: int) -> None:
        super().__init__(model)
        self.vote = Vote(model, model.ensembles, confidence, n_threads)
        self.of_transformed = Matrices(model)
        if model.steps:  # nothing says which raw rows they take, so this check starts after them
            given = verify.hard_input(model, PROBE_ROWS)
            answers = verify.Answers(*self.vote.answers(self.of_transformed(given)))
            verify.Reference(model.core, replace(model, steps=[])).require(given, answers)
        for dtype in FLOATS:
            self.vote.warm_up([np.zeros((1, n), dtype) for n in self.of_transformed.widths])
        rules, *others = (own.rules for own in model.ensembles)
        if not model.steps and not any(own.unlisted for own in (rules, *others)):
            columns = [Column()] * model.n_features
            for own in (rules, *others):
                for at, labels in own.labels.items():  # members may number them differently
                    known = [] if others else labels.tolist()
                    columns[at] = Column(
                        True,
                        known,
                        False,
                        not others and own.takes_missing_category,
                        False,
                        dtype=pd.CategoricalDtype(labels.dropna()),
                    )
            space, largest = model.space_in_names, _largest_integer(model)
            self._reader = ColumnReader(model.names, columns, space, largest_integer=largest)

    def _of_table(self, X: Any) -> list[Any]:
        return self.of_transformed(self.transformed(X))

    def _of_columns(self, matrix: Floats) -> list[Any]:
        return [matrix] * self.vote.n_predictors


class FoldedRoute(Route):
    """The steps are in the splits."""

    _reader: ColumnReader

    def __init__(self, folded: Program, confidence: float | None, n_threads: int) -> None:
        super().__init__(model := folded.source)
        self.vote = Vote(model, folded.ensembles, confidence, n_threads)
        self._n_columns = len(folded.columns)
        self._derive, largest = Deriver(folded), _largest_integer(model)
        self._reader = ColumnReader(folded.names, folded.columns, " ", not folded.computes, largest)
        self.vote.warm_up(self._of_columns(np.zeros((1, self._n_columns))))

    def _of_table(self, X: Any) -> list[Any]:
        if type(X) is list and all(type(row) is list for row in X):
            X = np.array(X, object) if X else np.zeros((0, self._n_columns))
        return self._of_columns(self._reader.table(X))

    def _of_columns(self, matrix: Floats) -> list[Any]:
        return [self._derive(matrix)] * self.vote.n_predictors


def _largest_integer(model: Lowered) -> float:
    return 2.0**24 if any(own.rules.through_float32 for own in model.ensembles) else 2.0**53


def _are_wide(dtypes: list[Any]) -> bool:
    """A record cannot tell that its number was in single precision."""
    return not any(str(dtype) in ("Float32", "Float16") for dtype in dtypes)
