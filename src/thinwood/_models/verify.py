"""The check that our reading of a model, and any model that we build, predicts as it should."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from thinwood._models.model import FittedModel
from thinwood._models.registry import as_predictor
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputTypeError, VerificationError, explaining_refusals
from thinwood._utils.labels import encode
from thinwood._utils.rows import count_rows, spread, take_rows

_ROWS = 1024


class PredictionVerifier:
    """Compares a model's own predictions with ours, on rows spread over the table."""

    def __init__(self, fitted: FittedModel, X: Any) -> None:
        self._fitted, self.positions = fitted, spread(count_rows(X), _ROWS)
        self.X = take_rows(X, self.positions)
        self.rows = fitted.prepared_rows(self.X)
        self.whole = self._whole(self.rows.outputs)

    def check(self, model: Any, ours: Floats, what: str) -> None:
        """`ours` is (rows, outputs): what the ensemble in the model should predict for `rows`."""
        adapter = self._fitted.adapter
        with explaining_refusals(adapter.name):
            gap = self._gap(as_predictor(model), self._fitted.transform_output(ours))
        if not gap <= adapter.tolerance:
            raise VerificationError(
                f"The predictions of {what} differ by up to {gap:.3g} from those of its "
                f"{adapter.noun}s combined, so thinwood cannot verify a result. Check that the "
                "model was not edited after fitting, and that they predict the same way every time."
            )

    def _whole(self, outputs: Floats) -> Floats:
        combiner = self._fitted.adapter.combiner
        return np.asarray(combiner.predict([combiner.whole()], outputs, self.rows.features)[0])

    def _gap(self, model: Any, ours: Floats) -> float:
        adapter = self._fitted.adapter
        if (
            adapter.classes is not None
            and is_classifier(model)
            and not hasattr(model, "predict_proba")
        ):
            y_pred = encode(predictions_from(model, self.X), adapter.classes, "Its prediction")
            return float((ours.max(axis=1) - ours[np.arange(len(ours)), y_pred]).max())
        theirs = adapter.answers(model, self.X)
        if ours.shape != theirs.shape:
            return np.inf
        gaps, decision = np.abs(ours - theirs).max(axis=1), self._fitted.decision
        if adapter.classes is not None and decision.threshold is not None:
            differs = predictions_from(model, self.X) != adapter.classes[decision(ours)]
            gaps += differs * np.abs(ours[:, decision.thresholded] - decision.threshold)
        scale = 1.0
        if adapter.classes is None or not adapter.has_probabilities:
            scale = max(np.abs(self.rows.outputs).max(), np.abs(ours).max()) or 1
        return float((gaps - self._rounding).max() / scale)

    @cached_property
    def _rounding(self) -> Floats | float:
        """How far each row's answer moves if the members' outputs are rounded otherwise."""
        if not self._fitted.is_steep:
            return 0.0
        outputs, transform = self.rows.outputs, self._fitted.transform_output
        nudge = self._fitted.adapter.tolerance * np.abs(outputs).mean(axis=0) / 10
        nudges = (nudge * sign for own in np.eye(outputs.shape[-1]) for sign in (own, -own))
        moves = (transform(self._whole(outputs + own)) - transform(self.whole) for own in nudges)
        return np.asarray(sum(np.abs(own).max(axis=1) for own in moves))


def predictions_from(predictor: Any, X: Any) -> Array:
    """Its `predict`. Some libraries give a column there, or one for each of two classes."""
    y_pred = np.asarray(predictor.predict(X))
    if y_pred.ndim == 1 or y_pred.shape[1] == 1:
        return y_pred.ravel()
    classes = getattr(predictor, "classes_", None)
    has_two = isinstance(classes, np.ndarray) and len(classes) == y_pred.shape[1] == 2
    if has_two and np.allclose(predictor.predict_proba(X).sum(axis=1), 1):  # and not two targets
        return np.asarray(predictor.classes_[y_pred.argmax(axis=1)])
    raise InputTypeError(
        f"The model gives {y_pred.shape[1]} outputs a row (targets, quantiles or raw scores), and "
        "thinwood handles one. Fit one model for each, or predict with its own library."
    )
