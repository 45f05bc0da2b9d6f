"""What `thinwood.compile` returns."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.registry import every_part, library_for
from thinwood._models.tree_model import as_tree_model, snapshot
from thinwood._program.folding import fold
from thinwood._runtime import probes
from thinwood._runtime.native.predictor import EarlyExitPredictor
from thinwood._runtime.native.voting import Vote
from thinwood._runtime.records import UnusualRows
from thinwood._runtime.routes import PROBE_ROWS, FoldedRoute, Route, StepwiseRoute
from thinwood._runtime.rows import FLOATS
from thinwood._runtime.verify import Answers, Reference, hard_input, in_float32, require_steady
from thinwood._utils.arrays import Array, Floats, Ints, usual_errors
from thinwood._utils.errors import InputError

_WIDEST_FOLDED = 2000  # wider rows are mostly sparse, and would need the steps anyway
_MOST_PROBES, _PROBE_RECORDS = 4096, 32
_COLUMNS = (list, tuple, np.ndarray, pd.Series)

Again = Callable[[Any], Any]  # compiles the source model with the same settings


@dataclass(frozen=True)
class Polling:
    """What early stopping did on some rows.

    Attributes
    ----------
    members : int
        The trees that could have been asked.
    polled : array of int
        For each row, how many were.
    disagreement : float
        The share of rows whose label differs from that of the whole vote.
    """

    members: int
    polled: Ints
    disagreement: float

    @property
    def mean_polled(self) -> float:
        return float(self.polled.mean())

    def __str__(self) -> str:
        return (
            f"Polled {self.mean_polled:.1f} of {self.members:,} trees on average. The label "
            f"differs from the full vote on {self.disagreement:.2%} of {len(self.polled):,} rows."
        )


class CompiledModel:
    """A fast predictor, from `thinwood.compile`. Threads may share it.

    Attributes
    ----------
    n_features_in_, feature_names_in_, classes_
        As in the source model, where it has them.
    runs_steps : bool
        Whether a pipeline's steps could not be folded, and so run at their own speed.

    Notes
    -----
    Which other methods it has depends on the model. Each takes rows as `predict` does.

    ``predict_proba(X)``
        Of a classifier: an array of shape (rows, classes), always from every tree.
    ``polling(X)``
        Of a classifier: what stopping early does on these rows. The result has ``members``, the
        trees that could be asked; ``polled``, how many were for each row; ``mean_polled``; and
        ``disagreement``, the share of labels that differ from the full vote's.
    ``decision_function(X)``, ``score_samples(X)``
        Of an isolation forest, as in scikit-learn.
    """

    def __init__(
        self, reference: Reference, confidence: float | None, n_threads: int, again: Again
    ) -> None:
        model, self._source = reference.trees, snapshot(reference.model)
        self._settings, self._again = (confidence, n_threads), again
        self._name, self._n_trees = model.name, sum(own.n_trees for own in model.ensembles)
        first = model.steps[0] if model.steps else None
        # Arrays of this shape and a float type need no more checks.
        is_plain = not model.steps and not any(own.rules.labels for own in model.ensembles)
        self._plain_shape = (model.n_features,) if is_plain else None
        names = getattr(first, "feature_names_in_", None) if model.steps else model.names
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        if width := getattr(first, "n_features_in_", None) if model.steps else model.n_features:
            self.n_features_in_ = width
        if model.offset is not None:
            self.offset_ = model.offset
        elif model.task.classes is not None:
            self.classes_ = model.task.classes.copy()
        self._route: Route
        if first is not None and getattr(first, "n_features_in_", 0) <= _WIDEST_FOLDED:
            with suppress(ValueError, TypeError):  # the steps can always run as they are
                self._route = FoldedRoute(folded := fold(model), *self._settings)
                self.runs_steps, rows = (
                    False,
                    probes.on_thresholds(folded, PROBE_ROWS, _MOST_PROBES),
                )
                # Float32 rows go through the user's own steps, if those compute.
                self._check(reference, probes.as_inputs(folded, rows, not folded.computes))
                return
        self.runs_steps = first is not None
        self._route = self._stepwise = StepwiseRoute(model, *self._settings)
        self._check(reference, _raw_probes(reference))

    def predict(self, X: Any) -> Array:
        """What the source model's ``predict`` gives.

        Parameters
        ----------
        X : rows
            An array, a sparse matrix, a pandas or polars frame, a dict for one row, or a list of
            dicts.

        Returns
        -------
        array of shape (rows,)
        """
        vote, matrices = self._read(X)
        return vote.outputs(matrices)[:, 0]

    def __repr__(self) -> str:
        return f"<compiled {self._name} of {self._n_trees:,} trees>"

    def __reduce__(self) -> tuple[Again, tuple[Any]]:
        """A pickle holds the source model, which is compiled and verified again on loading."""
        return self._again, (self._source,)

    def _check(self, reference: Reference, tables: list[Any]) -> None:
        """Through the methods that a caller uses, on each table and on some of it as records."""
        for rows in tables:
            reference.require(rows, self._answers(rows))
        if tables and self._route.reads_records:
            rows = tables[0][:_PROBE_RECORDS]
            reference.require(rows, self._answers(rows.to_dict("records")))

    def _answers(self, X: Any) -> Answers:
        return Answers(self.predict(X)[:, None], None)

    @cached_property
    @usual_errors()
    def _stepwise(self) -> StepwiseRoute:
        """Beside a folded pipeline, only once some rows need it."""
        return StepwiseRoute(as_tree_model(self._source), *self._settings)

    def _read(self, X: Any) -> tuple[Vote, list[Any]]:
        """What will answer, and a matrix for each of its predictors."""
        route = self._route
        if type(X) is np.ndarray and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            matrix = X if X.flags.carray else np.array(X, order="C")
            return route.vote, [matrix] * route.vote.n_predictors
        if isinstance(X, pd.Series) and not self.runs_steps:
            X = X.to_dict() if hasattr(self, "feature_names_in_") else X
        if isinstance(X, Mapping) and (hasattr(self, "feature_names_in_") or not self.runs_steps):
            X = _of_mapping(X)
        try:
            return route.vote, route.matrices(X)
        except UnusualRows:
            # The steps mostly raise, so they come before anything more is compiled.
            transformed = route.transformed(route.for_the_steps(X))
            return self._stepwise.vote, self._stepwise.of_transformed(transformed)


class CompiledClassifier(CompiledModel):
    def predict(self, X: Any) -> Array:
        """The labels. With a `confidence`, each row asks only as many trees as it needs."""
        vote, matrices = self._read(X)
        if isinstance(vote.first, EarlyExitPredictor):
            codes = vote.first.poll(matrices[0])[0]
        else:
            codes = vote.winners(vote.outputs(matrices))
        labels: Array = self.classes_.take(codes)
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), always from every tree."""
        vote, matrices = self._read(X)
        return vote.outputs(matrices)

    def polling(self, X: Any) -> Polling:
        """Measure early stopping on some rows, against the vote of every tree."""
        vote, matrices = self._read(X)
        whole = vote.winners(vote.outputs(matrices))
        if not len(whole):
            raise InputError("X has no rows. Pass some rows to measure on.")
        if not isinstance(vote.first, EarlyExitPredictor):
            return Polling(self._n_trees, np.full(len(whole), self._n_trees), 0.0)
        winners, polled = vote.first.poll(matrices[0])
        return Polling(self._n_trees, polled, float(np.mean(winners != whole)))

    def _answers(self, X: Any) -> Answers:
        shares = self.predict_proba(X)
        if self._settings[0] in (None, 1):
            return Answers(shares, self.predict(X))
        return Answers(shares, self.classes_[self._route.vote.winners(shares)])  # it may stop early


class CompiledDetector(CompiledModel):
    """Of an isolation forest. It also has ``offset_``."""

    offset_: float

    def predict(self, X: Any) -> Array:
        """-1 for an outlier, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: Any) -> Floats:
        """Negative for an outlier."""
        return super().predict(X)

    def score_samples(self, X: Any) -> Floats:
        """The lower, the more unusual."""
        return self.decision_function(X) + self.offset_

    def _answers(self, X: Any) -> Answers:
        return Answers(self.decision_function(X)[:, None], self.predict(X))


def compiled(source: Any, confidence: float | None, n_threads: int, again: Again) -> CompiledModel:
    require_steady(model := as_tree_model(source))
    first, *others = model.ensembles
    if confidence is not None and (model.head or model.threshold or first.n_outputs == 1):
        what = (
            "predicts numbers or one class"
            if model.n_outputs == 1
            else "decides by its probabilities"
        )
        what = "is a vote of several models" if others else what
        raise InputError(
            f"This {model.name} {what}, so there is no vote of trees to stop early. "
            "Leave confidence out."
        )
    if confidence is not None and confidence < 1 and not first.casts_equal_votes:
        raise InputError(
            f"The trees of this {model.name} do not cast equal votes, so the odds of stopping "
            "early are unknown. Pass confidence=1, which never changes a label."
        )
    kind = CompiledModel if model.task.classes is None else CompiledClassifier
    kind = kind if model.offset is None else CompiledDetector
    for part in every_part(source) if model.steps else ():
        if part is not source and _has_stand_in(part):
            compiled(part, None, 1, again)  # only for its check, which here starts from raw rows
    return kind(Reference(source, model), confidence, n_threads, again)


def _has_stand_in(model: Any) -> bool:
    """Whether a step of ours numbers its categories, of which it keeps only hashes."""
    return bool(library_for(model).wants_categories(model) and library_for(model).hashed(model))


def _raw_probes(reference: Reference) -> list[Any]:
    """There are none if the user's own steps run, since those could take any kind of row."""
    model = reference.trees
    if model.steps and not _has_stand_in(reference.model):
        return []
    rows = hard_input(model, PROBE_ROWS)
    if isinstance(rows, np.ndarray):
        return [rows, rows.astype(np.float32)]
    tables = [rows, in_float32(rows, rows.columns)]
    if model.steps:  # the likeliest categories are then tried in each of their spellings
        names, numbers = rows.select_dtypes("category").columns, np.arange(len(rows)) % 16
        for cells in (numbers, numbers % 2 > 0, numbers.astype(str)):
            tables.append(rows.copy())
            tables[-1][names] = np.column_stack([np.roll(cells, at) for at in range(len(names))])
    return tables


def _of_mapping(X: Mapping[Any, Any]) -> Any:
    """It is one record, or a table by columns."""
    if not X or not all(isinstance(own, _COLUMNS) for own in X.values()):
        return [X]
    if any(hasattr(own, "dtype") for own in X.values()):
        return pd.DataFrame(X)
    return pd.DataFrame(X, dtype=object).to_dict("records")
