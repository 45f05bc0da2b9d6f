"""All that a size must keep: the caller's limits, and guards where no metric was named."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thinwood._metrics import sums
from thinwood._metrics.base import leaving_each_bucket_out
from thinwood._metrics.decision import Decision
from thinwood._metrics.registry import classification_metrics, confusion_for, metrics_for
from thinwood._search import sizes
from thinwood._search.comparison import Comparison
from thinwood._search.curve import Curve
from thinwood._search.dataset import Dataset
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.goal import Goal
from thinwood._utils.arrays import Array, Bools, Floats

# What each guard may lose at the default tolerance. A looser tolerance loosens them with it.
_ACCURACY, _AUC, _RECALL = 0.005, 0.01, 0.04
_OF_AVERAGE_PRECISION, _OF_PREDICTED_RATE, _OF_R2 = 0.05, 0.2, 0.05
_CHANGED_DECISIONS, _CHANGED_VALUES = 0.03, 0.05  # where no labels can judge
_AGREEMENT = 0.15  # of the rows that the original gives a class, where there are no probabilities
_STANDARD_ERRORS = 1.0


class Criterion(NamedTuple):
    name: str
    limit: float
    passes: Bools  # by size
    may_pass: Bools  # where it is a guard, the sizes that do not clearly fail
    curve: Curve | None = None  # where it is no guard


def criteria(evaluator: Evaluator, measured: Measured, goal: Goal) -> tuple[Goal, list[Criterion]]:
    """With the goal's default limit filled in, where one applies."""
    data, comparison, curve = evaluator.data, measured.comparison, measured.leading
    is_scored = data.scored.is_labelled and not evaluator.resampling.why_no_estimate
    only_changes, looseness, found = goal.limits_only_changes, 1.0, []
    if is_scored and not only_changes:
        usual = sizes.default_tolerance(curve)
        goal = replace(
            goal, tolerance=(limit := usual if goal.tolerance is None else goal.tolerance)
        )
        found.append(_limited(curve, limit, goal.confidence))
        looseness = max(limit / usual, 1) if usual else 1
    if not data.has_original:
        return goal, found
    if not is_scored and goal.max_changed is None:
        usual = _CHANGED_VALUES if comparison.is_regression else _CHANGED_DECISIONS
        goal = replace(goal, max_changed=usual)
    if goal.max_changed is not None:
        found.append(_limited(comparison.changed(), goal.max_changed, goal.confidence))
    if data.settings.metric is not None:
        return goal, found
    classes = data.sample.outputs.classes
    if classes is None:
        guards = (
            _of_values(comparison, data.why_imitate is not None)
            if goal.tolerance is not None
            else iter(())
        )
    elif only_changes:
        guards = _of_rates(comparison, classes)
    else:
        guards = class_guards(comparison, data)
    return goal, [*found, *(guard.criterion(looseness) for guard in guards)]


class Guard(NamedTuple):
    kind: str
    losses: Floats  # with their replicates
    limit: float
    of_class: str = ""

    @property
    def name(self) -> str:
        return self.kind + self.of_class

    def criterion(self, looseness: float) -> Criterion:
        limit, margins = looseness * self.limit, (_STANDARD_ERRORS, -_STANDARD_ERRORS)
        passes, may_pass = (sizes.guarded(self.losses, limit, margin) for margin in margins)
        return Criterion(self.name, limit, passes, may_pass)


Guards = Iterator[Guard]


def _limited(curve: Curve, limit: float, confidence: float | None) -> Criterion:
    if confidence is None:
        passes = sizes.within(curve, limit)
    else:
        passes = sizes.promised(curve, limit, confidence)
    return Criterion(curve.metric.name, limit, passes, passes, curve)


def class_guards(comparison: Comparison, data: Dataset) -> Guards:
    """Without labels, they are drawn as if the original's probabilities were true."""
    classes, target = data.sample.outputs.class_labels, comparison.rows.target
    if target is None and not data.has_probabilities:
        for label, scores in _by_class(comparison, classes, comparison.answers, sums.recall):
            yield Guard("agreement", _losses(scores), _AGREEMENT, f" on {label!r}")
        yield from _of_rates(comparison, classes)
        return
    if target is None:
        draws = np.random.default_rng(data.seed).random((len(comparison.reference), 1))
        passed = comparison.reference.cumsum(axis=1)  # one against the rest need not sum to 1
        target = (passed[:, :-1] < draws * passed[:, -1:]).sum(axis=1)
        accuracy = classification_metrics(len(classes), comparison.decision)["accuracy"]
        yield Guard("accuracy", _losses(comparison.scores(accuracy, target)), _ACCURACY)
    rarest = Decision(int(np.bincount(target, minlength=len(classes)).argmin()))
    ranking = classification_metrics(len(classes), rarest)
    yield Guard("roc_auc", _losses(comparison.scores(ranking["roc_auc"], target)), _AUC)
    scores = comparison.scores(ranking["average_precision"], target)
    limit = _OF_AVERAGE_PRECISION * np.nan_to_num(scores[0, 0])
    yield Guard("average_precision", _losses(scores), limit)
    for label, scores in _by_class(comparison, classes, target, sums.recall):
        yield Guard("recall", _losses(scores), _RECALL, f" of class {label!r}")
    yield from _of_rates(comparison, classes)


def _of_rates(comparison: Comparison, classes: Array) -> Guards:
    for label, rates in _by_class(comparison, classes, comparison.answers, sums.predicted_rate):
        limit = _OF_PREDICTED_RATE * rates[0, 0]
        yield Guard("predicted rate", _losses(rates), limit, f" of class {label!r}")


def _of_values(comparison: Comparison, distrusts_labels: bool) -> Guards:
    target = comparison.rows.target
    if target is None or distrusts_labels:
        yield Guard("changed", comparison.changed().kept, _CHANGED_VALUES)
        return
    # Where little can be predicted, even a constant is within 1% of the RMSE.
    scores = comparison.scores(metrics_for("r2", None, target, False)[0], target)
    if scores[0, 0] > 0:
        yield Guard("r2", _losses(scores), _OF_R2 * scores[0, 0])


def _by_class(
    comparison: Comparison, classes: Array, target: Array, finish: Callable[[int, Floats], Floats]
) -> Iterator[tuple[object, Floats]]:
    counts = confusion_for(comparison.decision)(comparison.rows.targets(target), comparison.both)
    replicates = leaving_each_bucket_out(counts)
    for code in np.unique(target):
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = finish(code, replicates)
        yield classes.tolist()[code], scores


def _losses(scores: Floats) -> Floats:
    return np.asarray(scores[0] - scores[1:])
