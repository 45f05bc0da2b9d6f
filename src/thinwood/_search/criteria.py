"""All that a size must keep: the caller's limits, and the default checks that they add to."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.goal import Goal
from thinwood._metrics.base import leaving_each_bucket_out, predicted_rate, recall
from thinwood._metrics.registry import classification_metrics, confusion_for, metrics_for
from thinwood._metrics.task import Decision
from thinwood._search import sizes
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.scoring import standard_error
from thinwood._utils.arrays import Array, Bools, Floats

# What each guard may lose by default, and the loss beyond which a model counts as ruined.
_ACCURACY = 0.005
_AUC, _RECALL = (0.01, 0.05), (0.04, 0.08)
_AGREEMENT = 0.15, 0.3  # of the rows that the original gives a class, if it has no probabilities
_OF_AVERAGE_PRECISION, _OF_R2 = (0.05, 0.25), (0.05, 0.5)
_OF_PREDICTED_RATE = 0.2
_MOST_TOLERANCES = 10  # that the default metric may lose where another is named
_CHANGED_DECISIONS, _CHANGED_VALUES = 0.03, 0.05  # where no labels can judge
_FEWEST_IN_A_CLASS = 20  # validation rows
_DRAWS = 12_000  # of labels


class Criterion(NamedTuple):
    name: str
    limit: float
    passes: Bools  # by size
    curve: Curve | None = None  # where it is no guard
    is_named: bool = False  # by the caller


class Guard(NamedTuple):
    """A default check. A looser tolerance adds a `step` to its limit for each default's worth."""

    kind: str
    losses: Floats  # with their replicates
    limit: float
    step: float
    ruinous: float = np.inf  # the loss that no tolerance allows
    of_class: str = ""
    code: int | None = None  # of that class

    @property
    def name(self) -> str:
        return self.kind + self.of_class

    def criterion(self, looseness: float) -> Criterion:
        limit = min(self.limit + (looseness - 1) * self.step, self.ruinous)
        return Criterion(self.name, limit, sizes.guarded(self.losses, limit))


Guards = Iterator[Guard]


def criteria(evaluator: Evaluator, measured: Measured, goal: Goal) -> tuple[Goal, list[Criterion]]:
    """The criteria, and the goal with its default limit filled in."""
    data, comparison = evaluator.data, measured.comparison
    is_scored = data.scored.is_labelled and not evaluator.resampling.why_no_estimate
    n_rows, found = comparison.rows.effective_count, []
    if goal.max_changed is not None or not is_scored:
        usual = _usual_changes(comparison)
        limit = usual if goal.max_changed is None else goal.max_changed
        changes = _limited(comparison.changed(), limit, goal.confidence, n_rows)
        found.append(changes._replace(is_named=goal.limits_loss))
        goal = replace(goal, max_changed=limit)
    if is_scored:
        usual = sizes.default_tolerance(measured.leading)
        limit = usual if goal.tolerance is None else goal.tolerance
        is_named = goal.limits_loss and not goal.limits_only_changes
        loss = _limited(measured.leading, limit, goal.confidence if is_named else None, n_rows)
        found.insert(0, loss._replace(is_named=is_named))
        rmse = measured.curves.get("rmse", measured.leading)
        if goal.tolerance is not None and not data.settings.metric and rmse is not measured.leading:
            # It may be meant in either unit, so it holds in both.
            found.append(_limited(rmse, limit, goal.confidence, n_rows)._replace(is_named=True))
            usual = max(usual, sizes.default_tolerance(rmse))
        goal = goal if goal.limits_only_changes else replace(goal, tolerance=limit)
    if not data.has_original:
        return goal, found
    if is_scored and measured.leading.metric.perfect == 1:  # a share, as accuracy is
        looseness = max(1 + (limit - usual) / _ACCURACY, 1)
    else:
        looseness = max(limit / usual, 1) if usual else 1
    if is_scored and (curve := measured.curves[data.default_metric.name]) is not measured.leading:
        limit = min(looseness, _MOST_TOLERANCES) * sizes.default_tolerance(curve)
        found.append(_limited(curve, limit, None, n_rows))
    guards = _guards(evaluator, comparison, is_scored)
    # The caller's own limit on changes takes the place of the default for that one figure.
    kept = (guard for guard in guards if guard.kind != CHANGED or goal.max_changed is None)
    return goal, [*found, *(guard.criterion(looseness) for guard in kept)]


def _limited(curve: Curve, limit: float, confidence: float | None, n_rows: float) -> Criterion:
    if confidence is None:
        passes = sizes.within(curve, limit, n_rows)
    else:
        passes = sizes.promised(curve, limit, confidence)
    return Criterion(curve.metric.name, limit, passes, curve)


def _guards(evaluator: Evaluator, comparison: Comparison, is_scored: bool) -> Guards:
    """Where the labels cannot protect something, closeness to the original must."""
    data = evaluator.data
    if comparison.is_regression:
        yield from _of_values(comparison, data) if is_scored else ()
        return
    yield from class_guards(comparison, data)
    if not is_scored:
        return
    if not beats_chance(comparison):
        yield _of_changes(comparison)
        yield from class_guards(comparison.without_labels(), data)
    if data.validation is not None:
        labels = data.validation.target[data.validation.weight > 0]
        is_scarce = (
            np.bincount(labels, minlength=data.sample.outputs.n_outputs) < _FEWEST_IN_A_CLASS
        )
        if is_scarce.any():
            for guard in class_guards(evaluator.on_synthetic_rows(comparison.sizes.tolist()), data):
                if is_scarce.mean() >= 0.5 if guard.code is None else is_scarce[guard.code]:
                    yield guard._replace(of_class=f"{guard.of_class} on synthetic rows")


def beats_chance(comparison: Comparison) -> bool:
    """Whether the original clearly ranks the labels better than guessing would."""
    assert comparison.rows.target is not None
    auc = classification_metrics(comparison.reference.shape[1], comparison.decision)["roc_auc"]
    scores = comparison.at([]).scores(auc, comparison.rows.target)[0]
    return bool(scores[0] - 2 * standard_error(scores) > 0.5)


def class_guards(comparison: Comparison, data: Dataset) -> Guards:
    """Without labels, they are drawn as if the original's probabilities were true."""
    classes, target = data.sample.outputs.class_labels, comparison.rows.target
    if target is None and not data.has_probabilities:
        for code, scores in _by_class(comparison, comparison.answers, recall):
            guard = _on_share("agreement", scores, _AGREEMENT)
            yield guard._replace(of_class=f" on {classes.tolist()[code]!r}", code=code)
        yield from _of_rates(comparison, classes)
        return
    if target is None:
        # A few rows get several labels each, or the luck of the draw would decide.
        n_rows = len(comparison.reference)
        comparison = comparison.where(np.tile(np.arange(n_rows), max(_DRAWS // n_rows, 1)))
        draws = np.random.default_rng(data.seed).random((len(comparison.reference), 1))
        passed = comparison.reference.cumsum(axis=1)  # one against the rest need not sum to 1
        target = (passed[:, :-1] < draws * passed[:, -1:]).sum(axis=1)
        accuracy = classification_metrics(len(classes), comparison.decision)["accuracy"]
        yield _on_share("accuracy", comparison.scores(accuracy, target), (_ACCURACY, np.inf))
    rarest = Decision(int(np.bincount(target, minlength=len(classes)).argmin()))
    ranking = classification_metrics(len(classes), rarest)
    yield _on_share("roc_auc", comparison.scores(ranking["roc_auc"], target), _AUC)
    scores = comparison.scores(ranking["average_precision"], target)
    yield _on_share("average_precision", scores, _OF_AVERAGE_PRECISION, np.nan_to_num(scores[0, 0]))
    for code, scores in _by_class(comparison, target, recall):
        yield _of_class(_on_share("recall", scores, _RECALL), classes, code)
    yield from _of_rates(comparison, classes)


def _on_share(kind: str, scores: Floats, limits: tuple[float, float], unit: float = 1) -> Guard:
    """Each further point of accuracy that the caller allows is allowed to this share too."""
    limit, ruinous = limits
    return Guard(kind, scores[0] - scores[1:], unit * limit, unit * _ACCURACY, unit * ruinous)


def _of_class(guard: Guard, classes: Array, code: int) -> Guard:
    return guard._replace(of_class=f" of class {classes.tolist()[code]!r}", code=code)


def _of_rates(comparison: Comparison, classes: Array) -> Guards:
    for code, rates in _by_class(comparison, comparison.answers, predicted_rate):
        guard = _on_share("predicted rate", rates, (_OF_PREDICTED_RATE, np.inf), rates[0, 0])
        yield _of_class(guard, classes, code)


def _usual_changes(comparison: Comparison) -> float:
    return _CHANGED_VALUES if comparison.is_regression else _CHANGED_DECISIONS


def _of_changes(comparison: Comparison) -> Guard:
    limit = _usual_changes(comparison)
    return Guard(CHANGED, comparison.changed().kept, limit, limit)


def _of_values(comparison: Comparison, data: Dataset) -> Guards:
    """Where little can be predicted, even a constant is within 1% of the RMSE."""
    target, metric = comparison.rows.target, data.default_metric
    assert target is not None
    if data.why_imitate is None and not data.is_ranker:
        name = "r2" if metric.is_squared_error else "d2"
        metric = metrics_for("mse", None, target, False)[0] if metric.is_squared_error else metric
        explained = 1 - comparison.scores(metric, target) / comparison.best_constant(metric)
        if explained[0, 0] > 0:
            limit, ruinous = explained[0, 0] * np.array(_OF_R2)
            yield Guard(name, explained[0] - explained[1:], limit, limit, ruinous)
            return
    yield _of_changes(comparison)


def _by_class(
    comparison: Comparison, target: Array, finish: Callable[[int, Floats], Floats]
) -> Iterator[tuple[int, Floats]]:
    counts = confusion_for(comparison.decision)(comparison.rows.targets(target), comparison.both)
    replicates = leaving_each_bucket_out(counts)
    for code in np.unique(target).tolist():
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = finish(code, replicates)
        yield code, scores
