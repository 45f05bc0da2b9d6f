"""The check that our reading of a model, and any model that we build, predicts as it should."""

from typing import Any

import numpy as np

from thinwood._models.model import FittedModel
from thinwood._models.registry import as_predictor
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import VerificationError, explaining_refusals
from thinwood._utils.labels import encode
from thinwood._utils.rows import count_rows, spread, take_rows

_ROWS = 1024


class PredictionVerifier:
    """Compares a model's own predictions with ours, on rows spread over the table."""

    def __init__(self, fitted: FittedModel, X: Any) -> None:
        self._fitted, self.positions = fitted, spread(count_rows(X), _ROWS)
        self.X = take_rows(X, self.positions)
        self.rows = rows = fitted.prepared_rows(self.X)
        combiner = fitted.adapter.combiner
        self.whole: Floats = combiner.predict([combiner.whole()], rows.outputs, rows.features)[0]

    def check(self, model: Any, ours: Floats, what: str) -> None:
        """`ours` is (rows, outputs): what the ensemble in the model should predict for `rows`."""
        adapter = self._fitted.adapter
        with explaining_refusals(adapter.name):
            gap = self._gap(as_predictor(model), self._fitted.transform_output(ours))
        if not gap <= adapter.tolerance:
            raise VerificationError(
                f"The predictions of {what} differ by up to {gap:.3g} from those of its members "
                "combined, so thinwood cannot verify a result. Check that the model was not "
                "edited after fitting and that its members predict the same way every time."
            )

    def _gap(self, model: Any, ours: Floats) -> float:
        classes = self._fitted.adapter.classes
        if classes is not None and not hasattr(model, "predict_proba"):
            y_pred = encode(np.asarray(model.predict(self.X)), classes, "The model's prediction")
            return float((ours.max(axis=1) - ours[np.arange(len(ours)), y_pred]).max())
        theirs = predictions_of(model, self.X)
        if ours.shape != theirs.shape:
            return np.inf
        scale = max(np.abs(self.rows.outputs).max(), np.abs(ours).max()) if classes is None else 1
        return float(np.abs(ours - theirs).max() / (scale or 1))


def predictions_of(model: Any, X: Any) -> Floats:
    """(rows, outputs): what a model says by itself."""
    model = as_predictor(model)
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X), np.float64)
    return np.asarray(model.predict(X), np.float64).reshape(-1, 1)
