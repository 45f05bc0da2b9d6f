"""What `thinwood.compile` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thinwood._models.tree_model import TreeModel
from thinwood._serving import verify
from thinwood._serving.native.predictor import EarlyExitPredictor, Predictor
from thinwood._serving.rows import FLOATS, as_given, as_matrix
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, explaining_refusals

_ROWS_TO_CHECK = 256
_DOUBLE_PRECISION = 1e-9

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
            f"Polled {self.mean_polled:.1f} of {self.members:,} members on average. The label "
            f"differs from the full vote on {self.disagreement:.2%} of {len(self.polled):,} rows."
        )


class CompiledModel:
    """A fast predictor, from `thinwood.compile`. Threads may share it.

    Attributes
    ----------
    n_features_in_, feature_names_in_, classes_
        As in the source model, where it has them.
    """

    def __init__(
        self, model: TreeModel, predictors: list[Predictor], source: Any, again: Again
    ) -> None:
        self._predictors, self._steps = predictors, model.steps
        self._source, self._again = source, again
        self._n_trees = sum(ensemble.n_trees for ensemble in model.ensembles)
        # Arrays of this shape and a float type need no more checks.
        self._plain_shape = (
            None if model.steps or predictors[0].rules.labels else (model.n_features,)
        )
        self._model = model
        self._verify()
        # The packed copies are all that is needed from here on.
        self._model = replace(model, core=None, ensembles=[])
        first = model.steps[0] if model.steps else None
        names = getattr(first, "feature_names_in_", None) if model.steps else model.names
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        if width := getattr(first, "n_features_in_", None) if model.steps else model.n_features:
            self.n_features_in_ = width

    def predict(self, X: Any) -> Array:
        """What the source model's ``predict`` gives."""
        return self._outputs(X)[:, 0]

    def __repr__(self) -> str:
        return f"<compiled {self._model.name} of {self._n_trees:,} trees>"

    def __reduce__(self) -> tuple[Again, tuple[Any]]:
        """A pickle holds the source model, which is compiled and verified again on loading."""
        return self._again, (self._source,)

    def _outputs(self, X: Any) -> Floats:
        predictors = self._predictors
        if len(predictors) == 1:
            return predictors[0].predict(self._matrix(X))
        return self._voted(self._transformed(X))

    def _winners(self, y_pred: Floats) -> Ints:
        first, *others = self._predictors
        return y_pred.argmax(axis=1) if others else first.winners(y_pred)

    def _matrix(self, X: Any) -> Any:
        if type(X) is np.ndarray and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            return X if X.flags.carray else np.array(X, order="C")
        return as_matrix(self._transformed(X), self._model, self._predictors[0].rules)

    def _transformed(self, X: Any) -> Any:
        for step in self._steps:
            with explaining_refusals(type(step).__name__):
                X = step.transform(X)
        return X

    def _voted(self, X: Any) -> Floats:
        model, total = self._model, np.zeros((1, 1))
        for predictor, weight in zip(self._predictors, model.weights, strict=True):
            y_pred = predictor.predict(as_matrix(X, model, predictor.rules))
            total = total + weight * (
                np.eye(y_pred.shape[1])[predictor.winners(y_pred)] if model.votes_hard else y_pred
            )
        return np.asarray(total / model.weights.sum())

    def _verify(self) -> None:
        """This also compiles the kernels, so that the first request does not wait for that."""
        model = self._model
        given = as_given(verify.hard_rows(model, _ROWS_TO_CHECK), model)
        y_pred = self._voted(given)
        labels = None if model.classes is None else model.classes[self._winners(y_pred)]
        tolerance = verify.SINGLE_PRECISION if model.sums_in_float32 else _DOUBLE_PRECISION
        found = verify.gaps(model, given, y_pred, labels)
        verify.require_agreement(model, found, tolerance, "The compiled predictor")
        for dtype in FLOATS:
            for predictor in self._predictors:
                row = np.zeros((1, model.n_features), dtype)
                predictor.predict(row)
                if isinstance(predictor, EarlyExitPredictor):
                    predictor.poll(row)


class CompiledClassifier(CompiledModel):
    def __init__(
        self, model: TreeModel, predictors: list[Predictor], source: Any, again: Again
    ) -> None:
        super().__init__(model, predictors, source, again)
        assert model.classes is not None
        self.classes_ = model.classes.copy()
        self._early_exit = predictors[0] if isinstance(predictors[0], EarlyExitPredictor) else None

    def predict(self, X: Any) -> Array:
        """The labels. With a `confidence`, each row asks only as many trees as it needs."""
        if self._early_exit is None:
            codes = self._winners(self._outputs(X))
        else:
            codes = self._early_exit.poll(self._matrix(X))[0]
        labels: Array = self.classes_.take(codes)
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), always from every tree."""
        return self._outputs(X)

    def polling(self, X: Any) -> Polling:
        """Measure early stopping on some rows, against the vote of every tree."""
        whole = self._winners(self._outputs(X))
        if not len(whole):
            raise InputError("X has no rows. Pass some rows to measure on.")
        if self._early_exit is None:
            return Polling(self._n_trees, np.full(len(whole), self._n_trees), 0.0)
        winners, polled = self._early_exit.poll(self._matrix(X))
        return Polling(self._n_trees, polled, float(np.mean(winners != whole)))


def compiled(
    model: TreeModel, confidence: float | None, n_threads: int, source: Any, again: Again
) -> CompiledModel:
    kind = CompiledModel if model.classes is None else CompiledClassifier
    first, *others = model.ensembles
    if confidence is None:
        return kind(model, [Predictor(one, n_threads) for one in model.ensembles], source, again)
    if others or first.n_outputs == 1:
        what = "is a vote of whole models" if others else "predicts numbers or one class"
        raise InputError(
            f"This {model.name} {what}, so there is no vote of trees to stop early. "
            "Leave confidence out."
        )
    if confidence < 1 and not first.casts_equal_votes:
        raise InputError(
            f"The trees of this {model.name} do not cast equal votes, so the odds of stopping "
            "early are unknown. Pass confidence=1, which never changes a label."
        )
    return kind(model, [EarlyExitPredictor(first, n_threads, confidence)], source, again)
