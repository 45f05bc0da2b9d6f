"""All that a size must keep: the caller's limits, the default checks, and no sign of ruin."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.settings import Goal
from thinwood._metrics.base import leaving_each_bucket_out, predicted_rate, recall
from thinwood._metrics.registry import classification_metrics, confusion_for, metrics_for
from thinwood._metrics.task import Decision
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.curve import (
    Curve,
    allowed_loss,
    default_tolerance,
    guarded,
    promised,
    standard_error,
    within,
)
from thinwood._search.reducer import Reducer
from thinwood._utils.arrays import Array, Bools, Floats
from thinwood._utils.errors import Finding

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
_ALL_BUT_LOST = 0.1  # of the rows that the original gives a class
_FEWEST_ROWS_TO_MISS = 3


class Criterion(NamedTuple):
    """One limit, and the sizes that are within it."""

    name: str
    limit: float
    passes: Bools  # by size
    curve: Curve | None = None  # where it is no guard
    is_named: bool = False  # by the caller
    has_drawn_labels: bool = False  # from the original's probabilities, as the rows have none


class Guard(NamedTuple):
    """A default check. A looser tolerance adds a `step` to its limit for each default's worth."""

    kind: str
    losses: Floats  # with their replicates
    limit: float
    step: float
    ruinous: float = np.inf  # the loss that no tolerance allows
    of_class: str = ""
    code: int | None = None  # of that class
    has_drawn_labels: bool = False

    @property
    def name(self) -> str:
        return self.kind + self.of_class

    def criterion(self, looseness: float) -> Criterion:
        limit = min(self.limit + (looseness - 1) * self.step, self.ruinous)
        passes = guarded(self.losses, limit)
        return Criterion(self.name, limit, passes, has_drawn_labels=self.has_drawn_labels)


Guards = Iterator[Guard]


def criteria(reducer: Reducer, sizes: list[int]) -> tuple[Goal, list[Criterion]]:
    """Return the goal with its default limit filled in, and every criterion for these sizes."""
    data, goal, measured = reducer.data, reducer.plan.goal, reducer.measure(sizes)
    comparison = measured.comparison
    is_scored = data.scored.is_labelled and not reducer.plan.scoring.why_no_estimate
    n_rows, limits = comparison.rows.effective_count, []
    if goal.max_changed is not None or not is_scored:
        usual = usual_changes(comparison)
        limit = usual if goal.max_changed is None else goal.max_changed
        changes = _limited(comparison.changed(), limit, goal.confidence, n_rows)
        limits.append(changes._replace(is_named=goal.limits_loss))
        goal = replace(goal, max_changed=limit)
    if is_scored:
        usual = default_tolerance(measured.leading)
        limit = allowed_loss(measured.leading, goal.tolerance, goal.is_percentage)
        is_named = goal.limits_loss and not goal.limits_only_changes
        loss = _limited(measured.leading, limit, goal.confidence if is_named else None, n_rows)
        limits.insert(0, loss._replace(is_named=is_named))
        rmse = measured.curves.get("rmse", measured.leading)
        if goal.tolerance is not None and not data.settings.metric and rmse is not measured.leading:
            # It may be meant in either unit, so it holds in both.
            of_rmse = allowed_loss(rmse, goal.tolerance, goal.is_percentage)
            limits.append(_limited(rmse, of_rmse, goal.confidence, n_rows)._replace(is_named=True))
            usual = usual if goal.is_percentage else max(usual, default_tolerance(rmse))
        if not goal.limits_only_changes:
            goal = replace(goal, tolerance=limit, is_percentage=False)
    if data.original is None:
        return goal, limits
    if is_scored and measured.leading.metric.perfect == 1:  # a share, as accuracy is
        looseness = max(1 + (limit - usual) / _ACCURACY, 1)
    else:
        looseness = max(limit / usual, 1) if usual else 1
    if is_scored and (curve := measured.curves[data.default_metric.name]) is not measured.leading:
        limit = min(looseness, _MOST_TOLERANCES) * default_tolerance(curve)
        limits.append(_limited(curve, limit, None, n_rows))
    guards = _guards(reducer, comparison, is_scored)
    # The caller's limit on changes takes the place of the default for that one figure.
    kept = (guard for guard in guards if guard.kind != CHANGED or goal.max_changed is None)
    return goal, [*limits, *(guard.criterion(looseness) for guard in kept)]


def _limited(curve: Curve, limit: float, confidence: float | None, n_rows: float) -> Criterion:
    if confidence is None:
        passes = within(curve, limit, n_rows)
    else:
        passes = promised(curve, limit, confidence)
    return Criterion(curve.metric.name, limit, passes, curve)


def _guards(reducer: Reducer, comparison: Comparison, is_scored: bool) -> Guards:
    """Yield the default checks. What labels cannot protect, closeness to the original must."""
    data = reducer.data
    if comparison.is_regression:
        yield from _of_values(comparison, data) if is_scored else ()
        return
    yield from class_guards(comparison, data)
    if not is_scored:
        return
    if not _beats_chance(comparison):
        yield _of_changes(comparison)
        yield from class_guards(comparison, data, trusts_labels=False)
    if data.validation is not None:
        labels = data.validation.target[data.validation.weight > 0]
        is_scarce = np.bincount(labels, minlength=data.task.n_outputs) < _FEWEST_IN_A_CLASS
        if is_scarce.any():
            for guard in class_guards(reducer.on_synthetic_rows(comparison.sizes.tolist()), data):
                if is_scarce.mean() >= 0.5 if guard.code is None else is_scarce[guard.code]:
                    yield guard._replace(of_class=f"{guard.of_class} on synthetic rows")


def _beats_chance(comparison: Comparison) -> bool:
    """Whether the original clearly ranks the labels better than guessing would."""
    assert comparison.rows.target is not None
    auc = classification_metrics(comparison.reference.shape[1], comparison.decision)["roc_auc"]
    scores = comparison.at([]).scores(auc, comparison.rows.target)[0]
    return bool(scores[0] - 2 * standard_error(scores) > 0.5)


def class_guards(comparison: Comparison, data: Dataset, trusts_labels: bool = True) -> Guards:
    """Yield the checks on classes. Missing labels are drawn from the original's probabilities."""
    classes, target = data.sample.outputs.class_labels, comparison.rows.target
    if target is not None and trusts_labels:
        yield from _of_labels(comparison, target, classes)
    elif data.task.has_probabilities:
        # A few rows get several labels each, or the luck of the draw would decide.
        n_rows = len(comparison.reference)
        comparison = comparison.where(np.tile(np.arange(n_rows), max(_DRAWS // n_rows, 1)))
        draws = np.random.default_rng(data.seed).random((len(comparison.reference), 1))
        passed = comparison.reference.cumsum(axis=1)  # one against the rest need not sum to 1
        target = (passed[:, :-1] < draws * passed[:, -1:]).sum(axis=1)
        accuracy = classification_metrics(len(classes), comparison.decision)["accuracy"]
        first = _on_share("accuracy", comparison.scores(accuracy, target), (_ACCURACY, np.inf))
        for guard in (first, *_of_labels(comparison, target, classes)):
            yield guard._replace(has_drawn_labels=comparison.rows.target is None)
    else:
        for code, scores in _by_class(comparison, comparison.answers, recall):
            guard = _on_share("agreement", scores, _AGREEMENT)
            yield guard._replace(of_class=f" on {classes.tolist()[code]!r}", code=code)
    for code, rates in _by_class(comparison, comparison.answers, predicted_rate):
        guard = _on_share("predicted rate", rates, (_OF_PREDICTED_RATE, np.inf), rates[0, 0])
        yield _of_class(guard, classes, code)


def _of_labels(comparison: Comparison, target: Array, classes: Array) -> Guards:
    rarest = Decision(int(np.bincount(target, minlength=len(classes)).argmin()))
    ranking = classification_metrics(len(classes), rarest)
    yield _on_share("roc_auc", comparison.scores(ranking["roc_auc"], target), _AUC)
    scores = comparison.scores(ranking["average_precision"], target)
    yield _on_share("average_precision", scores, _OF_AVERAGE_PRECISION, np.nan_to_num(scores[0, 0]))
    for code, scores in _by_class(comparison, target, recall):
        yield _of_class(_on_share("recall", scores, _RECALL), classes, code)


def _on_share(kind: str, scores: Floats, limits: tuple[float, float], unit: float = 1) -> Guard:
    """Return a guard on a share, which may lose each further point that accuracy may."""
    limit, ruinous = limits
    return Guard(kind, scores[0] - scores[1:], unit * limit, unit * _ACCURACY, unit * ruinous)


def _of_class(guard: Guard, classes: Array, code: int) -> Guard:
    return guard._replace(of_class=f" of class {classes.tolist()[code]!r}", code=code)


def usual_changes(comparison: Comparison) -> float:
    return _CHANGED_VALUES if comparison.is_regression else _CHANGED_DECISIONS


def _of_changes(comparison: Comparison) -> Guard:
    limit = usual_changes(comparison)
    return Guard(CHANGED, comparison.changed().kept, limit, limit)


def _of_values(comparison: Comparison, data: Dataset) -> Guards:
    """Yield a guard on what is explained, since even a constant can be within 1% of the RMSE."""
    target, metric = comparison.rows.target, data.default_metric
    assert target is not None
    if data.why_imitate is None and not data.task.is_ranker:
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


def failures(reducer: Reducer, size: int) -> Iterator[Finding]:
    """Yield the signs that a size is ruined, however good its leading figure."""
    data = reducer.data
    if data.original is None:
        return
    measured, y_pred = reducer.measure([size]), reducer.answers(size)
    comparison, classes = measured.comparison, data.task.classes
    decided = y_pred[:, 0] if classes is None else comparison.decision(y_pred)
    if classes is not None:
        weight, n_before = comparison.rows.weight, np.bincount(comparison.answers)
        before, after = (
            np.bincount(codes, weight, len(classes))
            for codes in (comparison.answers, comparison.decision(comparison.y_pred[0]))
        )
        lost = [
            str(classes[code])
            for code in np.flatnonzero(n_before >= _FEWEST_ROWS_TO_MISS)
            if after[code] <= _ALL_BUT_LOST * before[code] or code not in decided
        ]
        if lost:
            yield Finding("classes_lost", classes=_classes(lost))
        else:
            yield from _large_losses(data, comparison)
        # New trees learn nothing of a class that no row shows. Of two, each shows the other.
        absent = np.setdiff1d(
            range(len(classes)), np.append(data.sample.target, comparison.answers)
        )
        if reducer.plan.goal.distils and not data.seen and len(absent) and len(classes) > 2:
            yield Finding("classes_unshown", classes=_classes(list(map(str, classes[absent]))))
    is_flat = np.ptp(comparison.reference, axis=0).any() and not np.ptp(y_pred, axis=0).any()
    if not np.ptp(decided) and (np.ptp(comparison.answers) or is_flat):
        yield Finding("constant")
    elif comparison.rows.target is not None and not reducer.plan.scoring.why_no_estimate:
        curve, metric = measured.leading, measured.leading.metric
        constant = comparison.best_constant(metric)[0]
        # A model that was tilted toward a rare class gave up accuracy on purpose.
        is_worse = curve.interval()[0][0] > 0 and data.why_imitate is None
        was_better = metric.loss(constant, curve.whole[0]) < 0 or is_worse
        if metric.loss(constant, curve.kept[0, 0]) >= 0 and was_better:
            yield Finding("no_better_than_constant", metric=metric.name)


def _classes(labels: list[str]) -> Finding:
    return Finding("the_classes" if len(labels) > 1 else "the_class", labels=labels)


def _large_losses(data: Dataset, comparison: Comparison) -> Iterator[Finding]:
    """Yield one finding with the worst ruinous loss of each kind, if there is any."""
    worst: dict[str, tuple[float, str]] = {}
    for guard in class_guards(comparison, data):
        loss = float(guard.losses[0, 0])
        if loss - standard_error(guard.losses)[0] > guard.ruinous > 0:
            worst[guard.kind] = max(worst.get(guard.kind, (0.0, "")), (loss, guard.name))
    if worst:
        losses = tuple(Finding("loss_in", loss=loss, name=name) for loss, name in worst.values())
        is_drawn = comparison.rows.target is None and data.task.has_probabilities
        yield Finding("large_drawn_losses" if is_drawn else "large_losses", losses=losses)
