"""The check that our reading of a model, and any model that we build, predicts as it should."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from thinwood._metrics.task import several_targets
from thinwood._models.model import Model
from thinwood._models.registry import as_predictor
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import encode
from thinwood._utils.errors import VerificationError, explaining_refusals
from thinwood._utils.rows import count_rows, spread, take_rows

_ROWS, _CELLS_SEARCHED = 1024, 2_000_000
_SPREADS = 1000


class PredictionVerifier:
    """This checks what an estimator's `predict` and `predict_proba` give for raw rows."""

    def __init__(self, model: Model, X: Any) -> None:
        self._model, self.positions = model, _rows_to_check(X)
        self.X = take_rows(X, self.positions)
        self.rows = model.prepared_rows(self.X)
        self.whole = self._whole(self.rows.outputs)

    def check(self, estimator: Any, expected: Floats, what: str) -> None:
        """Raise unless the ensemble in the estimator predicts `expected`, as (rows, outputs)."""
        adapter = self._model.adapter
        with explaining_refusals(adapter.name):
            gap = self._gap(as_predictor(estimator), self._model.transform_output(expected))
        if not gap <= adapter.tolerance:
            raise VerificationError(
                f"The predictions of {what} differ by up to {gap:.3g} from those of its "
                f"{adapter.noun}s combined, so thinwood cannot verify a result. Check that the "
                "model was not edited after fitting, and that they predict the same way every time."
            )

    def _whole(self, outputs: Floats) -> Floats:
        combiner = self._model.adapter.combiner
        return np.asarray(combiner.predict([combiner.whole()], outputs, self.rows.features)[0])

    def _gap(self, estimator: Any, expected: Floats) -> float:
        adapter, gaps = self._model.adapter, np.zeros(len(expected))
        task = self._model.task
        if not is_classifier(estimator) or hasattr(estimator, "predict_proba"):
            actual = adapter.answers(estimator, self.X)
            if expected.shape != actual.shape:
                return np.inf
            gaps = np.abs(expected - actual).max(axis=1)
        if task.classes is not None and (is_classifier(estimator) or task.kind == "outliers"):
            gaps = np.maximum(gaps, self._distance_to_labels(estimator, expected))
        return float((gaps - self._rounding).max() / self._scale(expected))

    def _distance_to_labels(self, estimator: Any, expected: Floats) -> Floats:
        """Return by row how far `expected` is from the label that `predict` gives."""
        task, decision = self._model.task, self._model.task.decision
        assert task.classes is not None
        actual = encode(predictions_from(estimator, self.X), task.classes, "Its prediction")
        if decision.threshold is not None:
            lead = np.abs(expected[:, decision.thresholded] - decision.threshold)
            return np.asarray(lead * (actual != decision(expected)))
        if self._model.adapter.has_final_estimator and hasattr(estimator, "predict_proba"):
            return np.zeros(len(expected))  # a final SVC's labels need not follow its probabilities
        return np.asarray((expected.max(axis=1) - expected[np.arange(len(expected)), actual]) / 2)

    def _scale(self, expected: Floats) -> float:
        """Return what the tolerance is a share of."""
        model = self._model
        if model.task.classes is not None and model.task.has_probabilities:
            return 1.0
        both = np.append(expected, model.transform_output(self.whole))
        scale = float(np.abs(both).max() or 1)
        if model.adapter.sums_in_float32:
            return scale
        # Beside a large offset, a small share of the values could hide all that varies.
        return min(scale, max(_SPREADS * float(np.ptp(both)), scale / _SPREADS))

    @cached_property
    def _rounding(self) -> Floats | float:
        """Return how far each row's answer moves if the members' outputs are rounded otherwise."""
        if not self._model.amplifies_rounding and self._model.task.classes is not None:
            return 0.0
        outputs, transform = self.rows.outputs, self._model.transform_output
        # An offset of a float64 model must not widen the check, as `_scale` explains.
        adapter = self._model.adapter
        is_coarse = self._model.amplifies_rounding or adapter.sums_in_float32
        nudge = adapter.tolerance * np.abs(outputs).mean(axis=0) / (10 if is_coarse else _SPREADS)
        nudges = (nudge * sign for unit in np.eye(outputs.shape[-1]) for sign in (unit, -unit))
        moves = (transform(self._whole(outputs + move)) - transform(self.whole) for move in nudges)
        return np.asarray(sum(np.nan_to_num(np.abs(move)).max(axis=1) for move in moves))


def _rows_to_check(X: Any) -> Ints:
    """Return rows from all over the table, a gap in each column that has one, and each category."""
    n_rows = count_rows(X)
    if n_rows <= _ROWS or not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2:
        return np.asarray(spread(n_rows, _ROWS))
    searched = spread(n_rows, max(_CELLS_SEARCHED // X.shape[1], 1))
    table = pd.DataFrame(take_rows(X, searched))
    firsts = [table.isna().to_numpy().argmax(axis=0)]
    for _, column in table.select_dtypes(exclude="number").items():
        distinct = np.flatnonzero(~column.astype(str).duplicated())
        if 2 * len(distinct) <= len(column):  # or else it is free text
            firsts.append(distinct)
    unusual = searched[np.unique(np.concatenate(firsts))]
    return np.union1d(spread(n_rows, _ROWS), unusual[spread(len(unusual), _ROWS)])


def predictions_from(predictor: Any, X: Any) -> Array:
    """Return its `predict` as a vector. Some libraries give a column, or one for each class."""
    y_pred = np.asarray(predictor.predict(X))
    if y_pred.ndim == 1 or y_pred.shape[1] == 1:
        return y_pred.ravel()
    classes = getattr(predictor, "classes_", None)
    has_two = isinstance(classes, np.ndarray) and len(classes) == y_pred.shape[1] == 2
    if has_two and np.allclose(predictor.predict_proba(X).sum(axis=1), 1):  # and not two targets
        return np.asarray(predictor.classes_[y_pred.argmax(axis=1)])
    what = f"{y_pred.shape[1]} outputs a row (targets, quantiles or raw scores)"
    raise several_targets("The model", what, ", or predict with its own library")
