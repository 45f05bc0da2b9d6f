"""The check that our reading of a model, and any model that we build, predicts as it should."""

from typing import Any

import numpy as np

from thinwood._models.boosters.bare import as_predictor
from thinwood._models.inputs import count_rows, explaining_refusals, spread, take_rows
from thinwood._models.model import FittedModel, ModelOutputs
from thinwood._pool.choice import Choice
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import VerificationError
from thinwood._utils.labels import encode

_ROWS = 1024


class PredictionVerifier:
    """Compares a model's own predictions with ours, on rows spread over the table."""

    def __init__(self, fitted: FittedModel, X: Any) -> None:
        self.fitted = fitted
        self.rows = take_rows(X, spread(count_rows(X), _ROWS))
        source = ModelOutputs(fitted, self.rows)
        self._outputs, self._features = source.read(slice(None)), source.features(slice(None))

    def whole_predictions(self) -> Floats:
        combiner = self.fitted.adapter.combiner
        return np.asarray(combiner.predict([combiner.whole()], self._outputs, self._features)[0])

    def check(self, model: Any, choice: Choice, what: str) -> None:
        ours = self.fitted.adapter.combiner.predict([choice], self._outputs, self._features)[0]
        self.check_against(model, ours, what)

    def check_against(self, model: Any, ours: Floats, what: str) -> None:
        """`ours` is (rows, outputs): what the model should predict for `rows`."""
        adapter = self.fitted.adapter
        with explaining_refusals(adapter.name):
            gap = self._gap(model, ours)
        if not gap <= adapter.tolerance:
            raise VerificationError(
                f"The predictions of {what} differ by up to {gap:.3g} from those of its members "
                "combined, so thinwood cannot vouch for a result. Check that the model was not "
                "edited after fitting and that its members predict the same way every time."
            )

    def _gap(self, model: Any, ours: Floats) -> float:
        adapter = self.fitted.adapter
        classes = adapter.classes
        if classes is not None and not hasattr(as_predictor(model), "predict_proba"):
            y_pred = encode(np.asarray(model.predict(self.rows)), classes, "The model's prediction")
            return float((ours.max(axis=1) - ours[np.arange(len(ours)), y_pred]).max())
        theirs = adapter.predictions_of(model, self.rows)
        if ours.shape != theirs.shape:
            return np.inf
        scale = max(np.abs(self._outputs).max(), np.abs(ours).max()) if classes is None else 1
        return float(np.abs(ours - theirs).max() / (scale or 1))
