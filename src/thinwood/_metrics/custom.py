"""A user's own metric: a scikit-learn scorer, or a function of the truth and the predictions."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._metrics.base import Gathered, Metric, Targets
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, reason

_BUCKETS = 10  # fewer than for our own metrics, as each replicate is a call
_TRIAL_ROWS = 1000
_FORMS = {
    "probability": "the probability of the second class",
    "probabilities": "probabilities by class",
    "labels": "labels",
    "values": "values",
}


# These two stand in for an ensemble before a scorer: their input is their predictions.
class _EchoRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def predict(self, X: Floats) -> Floats:
        return X[:, 0]


class _EchoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, classes: Array, decision: Decision) -> None:
        self.classes = self.classes_ = classes
        self.decision = decision

    def predict(self, X: Floats) -> Array:
        return np.asarray(self.classes_[self.decision(X)])

    def predict_proba(self, X: Floats) -> Floats:
        return X


@dataclass(frozen=True)
class _Call:
    function: Callable[..., float]
    form: str  # one of _FORMS, or "scorer"
    classes: Array | None
    weighted: bool
    decision: Decision

    def __call__(self, target: Array, weight: Floats, predictions: Floats) -> float:
        echo, y = _EchoRegressor(), target
        if self.classes is not None:
            echo, y = _EchoClassifier(self.classes, self.decision), self.classes[target]
        options = {"sample_weight": weight} if self.weighted else {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a tiny ensemble may never predict some class
            if self.form == "scorer":
                return float(self.function(echo, predictions, y, **options))
            if self.form in ("labels", "values"):
                return float(self.function(y, echo.predict(predictions), **options))
            shown = predictions[:, 1] if self.form == "probability" else predictions
            return float(self.function(y, shown, **options))

    def replicates(self, targets: Targets, predictions: Floats) -> Floats:
        scores = [self(targets.target, targets.weight, predictions)]
        n_buckets = min(targets.n_buckets, _BUCKETS)
        for bucket in range(n_buckets if n_buckets > 1 else 0):
            rest = targets.bucket % n_buckets != bucket
            try:
                scores.append(self(targets.target[rest], targets.weight[rest], predictions[rest]))
            except ValueError:  # the bucket held all the rows of a class
                scores.append(np.nan)
        return np.array(scores)


def custom_metric(
    metric: Any, name: str, classes: Array | None, target: Array, weighted: bool, decision: Decision
) -> Metric:
    """Learn what a function takes, and which way is better, from some trial predictions."""
    weight, (perfect, good, poor) = np.ones(len(target)), _trial_predictions(target, classes)
    complaint = "it scores good and poor predictions alike"
    for form in _forms(metric, classes):
        call = _Call(metric, form, classes, weighted, MOST_PROBABLE)
        try:
            scores = [call(target, weight, predictions) for predictions in (perfect, good, poor)]
        except (ValueError, TypeError, IndexError, AttributeError) as error:
            complaint = reason(error)
            continue
        if np.isfinite(scores[1:]).all() and abs(scores[1] - scores[2]) > 1e-12:
            higher = scores[1] > scores[2]
            better = "higher" if higher else "lower"
            note = f"The metric {name} is given {_FORMS.get(form)}, and {better} counts as better."
            of_classes = "all" if _is_share_of_rows(call, target, scores[0]) else "rarest"
            return Gathered(
                name=name,
                higher_is_better=higher,
                perfect=scores[0] if np.isfinite(scores[0]) else np.nan,
                row_weight="unbounded" if classes is None else of_classes,
                is_ranking=poor.shape[1] == 2 and _is_ranking(call, target, poor),
                reads_labels=form == "labels"
                or getattr(metric, "_response_method", "") == "predict",
                of_ensemble=replace(call, decision=decision).replicates,
                note=None if form == "scorer" else note,
            )
    signature = "(y, predictions, sample_weight)" if weighted else "(y, predictions)"
    raise InputError(
        f"The metric {name} cannot score these rows: {complaint}. Pass a function of {signature} "
        "that returns a number, or a scorer from sklearn.metrics.make_scorer."
    )


def _is_share_of_rows(call: _Call, target: Array, perfect: float) -> bool:
    """Return whether the score is the share of rows that are right, or wrong, as top-k accuracy is.

    Any other may rest on the rarest class, which widens its interval more with every class.
    """
    if call.classes is None:
        return False
    rng, present = np.random.default_rng(0), np.unique(target)
    # The classes are unequal in size, so that a mean over classes differs from one over rows.
    codes = np.r_[present, rng.choice(present, _TRIAL_ROWS, p=rng.dirichlet(np.ones(len(present))))]
    is_wrong = rng.random(len(codes)) < 0.5
    shares = rng.uniform(1, 2, (len(codes), len(call.classes)))
    shares[np.arange(len(codes)), codes] = np.where(is_wrong, 0.5, 3)  # the last place or the first
    try:
        score = call(codes, np.ones(len(codes)), shares / shares.sum(axis=1, keepdims=True))
    except (ValueError, TypeError, IndexError, AttributeError):
        return False
    return perfect in (0, 1) and bool(abs(abs(perfect - score) - is_wrong.mean()) < 1e-9)


def _is_ranking(call: _Call, target: Array, predictions: Floats) -> bool:
    """Return whether the score stays when all decisions change but the rows' order does not."""
    lower = np.column_stack([1 - predictions[:, 1] / 8, predictions[:, 1] / 8])
    first, second = (call(target, np.ones(len(target)), y_pred) for y_pred in (predictions, lower))
    return first == second


def _forms(function: Any, classes: Array | None) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    if len([p for p in required if p.name != "sample_weight"]) == 3:
        return ["scorer"]
    if classes is None:
        return ["values"]
    return ["probability", "probabilities", "labels"][len(classes) > 2 :]


def _trial_predictions(target: Array, classes: Array | None) -> tuple[Floats, Floats, Floats]:
    """Return perfect, good and poor predictions. The last two are never whole numbers."""
    rng = np.random.default_rng(0)
    if classes is None:
        is_low, share = target < np.median(target), rng.uniform(0.5, 1, len(target))
        poor = target.min() + np.ptp(target) * is_low * share
        return target[:, None], (0.99 * target + 0.01 * poor)[:, None], poor[:, None]
    one_hot, uniform = np.eye(len(classes)), 1 / len(classes)
    wrong = (target + rng.integers(1, len(classes), len(target))) % len(classes)
    wrong[::3] = target[::3]  # so that a measure of association is not perfect in reverse
    good, poor = (0.8 * one_hot[codes] + 0.2 * uniform for codes in (target, wrong))
    return one_hot[target], good, poor
