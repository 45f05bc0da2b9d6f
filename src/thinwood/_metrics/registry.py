"""Metrics by name."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from thinwood._metrics import base, losses
from thinwood._metrics.base import Gathered, Metric, Summed, Targets
from thinwood._metrics.custom import custom_metric
from thinwood._metrics.losses import LOSS_NAMES, SQUARED_ERROR, TrainingLoss
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, InputTypeError, listing, unknown_name

_share = partial(Summed, higher_is_better=True, perfect=1, tolerance=0.005)
_error = partial(Summed, higher_is_better=False, perfect=0, finish=base.mean)
_squared = partial(_error, sums=base.squared_error, is_squared_error=True)
_ranking = partial(Gathered, higher_is_better=True, perfect=1, is_ranking=True)

_REGRESSION = {
    "rmse": _squared(name="rmse", finish=base.root_mean, relative_tolerance=0.01),
    "mse": _squared(name="mse"),
    "mae": _error(name="mae", sums=base.absolute_error, relative_tolerance=0.01),
    "r2": _share(name="r2", sums=partial(base.explained, 0), finish=base.r2, is_squared_error=True),
}
_MOST_RELEVANCE = 31
_OF_ONE_CLASS = ("recall", "precision", "average_precision")
_TAKEN_NAMES = (
    *("", "lambda", "accuracy", "log_loss", "rmse", "mae"),
    *("size", "score", "whole", "arbitrary", "loss", "loss_low", "loss_high", "measured_on"),
    *("changed", "coverage", *LOSS_NAMES),
)
_ALIASES = {
    "auc": "roc_auc",
    "roc_auc_ovr": "roc_auc",
    "f1_micro": "accuracy",
    "average_precision_score": "average_precision",
    "logloss": "log_loss",
    "brier_score": "brier",
    "brier_score_loss": "brier",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
    "pinball_loss": "pinball",
    "poisson": "poisson_deviance",
    "gamma": "gamma_deviance",
    "tweedie": "tweedie_deviance",
}


def is_for_regression(metric: Any) -> bool:
    names = *_REGRESSION, *LOSS_NAMES
    return isinstance(metric, str) and _canonical(metric).partition("@")[0] in names


def task_for(task: str, metric: Any, otherwise: str = "auto") -> str:
    """Return the task. A metric for numbers settles one that was left open."""
    if task != "auto":
        return task
    return "regression" if is_for_regression(metric) else otherwise


def is_for_ranking(metric: Any) -> bool:
    known = classification_metrics(2, MOST_PROBABLE)
    return isinstance(metric, str) and getattr(known.get(_canonical(metric)), "is_ranking", False)


def metrics_for(
    metric: Any,
    classes: Array | None,
    target: Array,
    weighted: bool,
    decision: Decision = MOST_PROBABLE,
    objective: TrainingLoss = SQUARED_ERROR,
) -> list[Metric]:
    """Return the metric asked for, or else a regressor's objective, then those shown beside it."""
    usual = ["rmse", "mae"] if classes is None else ["accuracy", "log_loss"]
    if classes is None and objective.can_score(target):
        usual.insert(0, objective.name)
    chosen = dict[str, Metric]()
    for asked in (metric or usual[0], *usual):
        name = _canonical(asked) if isinstance(asked, str) else ""
        if classes is None and name.partition("@")[0] in LOSS_NAMES:
            metrics = losses.metrics_of(losses.loss_named(name, objective, target))
        else:
            metrics = [_resolve(asked, classes, target, weighted, decision)]
        chosen |= {new.name: new for new in metrics if new.name not in chosen}
    return list(chosen.values())


def metrics_for_ranker(metric: Any, relevance: Array) -> list[Metric]:
    """Return the metric asked for, then those that are always shown beside it."""
    name = "ndcg" if metric is None else str(metric).lower()
    if not re.fullmatch(r"ndcg(@[1-9]\d*)?", name):
        raise InputError(f"metric is {metric!r}. A ranker takes 'ndcg', or one such as 'ndcg@5'.")
    if not 0 <= relevance.min() <= relevance.max() <= _MOST_RELEVANCE:
        raise InputError(f"A ranker's y must be grades of relevance, from 0 to {_MOST_RELEVANCE}.")
    depths = {shown: shown.partition("@")[2] or np.inf for shown in (name, "ndcg", "ndcg@10")}
    return [
        _ranking(name=shown, tolerance=0.005, of_ensemble=partial(base.ndcg_replicates, float(at)))
        for shown, at in depths.items()
    ]


def classification_metrics(n_classes: int, decision: Decision) -> dict[str, Metric]:
    positive, counts = decision.positive, confusion_for(decision)
    by_class = partial(_share, sums=counts, row_weight="class", reads_labels=True)
    by_rank = partial(_ranking, row_weight="class")
    ranked = [positive] if n_classes == 2 or decision.is_named else range(n_classes)
    average_precision = partial(base.average_precision_replicates, ranked)
    usual_class = decision.thresholded if decision.threshold else 1
    f1_class = positive if decision.is_named else usual_class
    metrics = [
        by_class(name="accuracy", finish=base.accuracy, row_weight="all"),
        by_class(name="balanced_accuracy", finish=base.balanced_accuracy),
        by_class(name="f1", finish=partial(base.f1, f1_class)),
        by_class(name="f1_macro", finish=base.f1_macro),
        by_class(name="recall", finish=partial(base.recall, positive), tolerance=None),
        by_class(name="precision", finish=partial(base.precision, positive), tolerance=None),
        by_rank(name="roc_auc", tolerance=0.002, of_ensemble=base.auc_replicates),
        by_rank(name="average_precision", of_ensemble=average_precision),
        _error(name="log_loss", sums=base.log_loss_sums),
        _error(name="brier", sums=base.brier, is_squared_error=True),
    ]
    return {metric.name: metric for metric in metrics}


def confusion_for(decision: Decision) -> Callable[[Targets, Floats], Floats]:
    """Return the function that sums the confusion counts under a decision."""
    return base.confusion if decision.threshold is None else partial(_confusion_under, decision)


def _confusion_under(decision: Decision, targets: Targets, predictions: Floats) -> Floats:
    return base.confusion(targets, np.eye(predictions.shape[-1])[decision(predictions)])


def _canonical(name: str) -> str:
    plain, at, number = name.lower().replace("-", "_").removeprefix("neg_").partition("@")
    return _ALIASES.get(plain, plain) + at + number


def _resolve(
    metric: Any, classes: Array | None, target: Array, weighted: bool, decision: Decision
) -> Metric:
    if callable(metric):
        name = getattr(getattr(metric, "_score_func", metric), "__name__", "").strip("<>")
        # It must not take the place of a metric of ours, or of a column of the curve.
        if name in _TAKEN_NAMES:
            name = f"custom_{name}".removesuffix("_lambda").rstrip("_")
        return custom_metric(metric, name, classes, target, weighted, decision)
    if not isinstance(metric, str):
        raise InputTypeError(
            f"metric is {metric!r}. Pass a name such as 'accuracy', or a function."
        )

    for_classes = classification_metrics(2 if classes is None else len(classes), decision)
    known = _REGRESSION if classes is None else for_classes
    name = _canonical(metric)
    if name == "r2" and classes is None:
        return replace(_REGRESSION[name], sums=partial(base.explained, float(target.mean())))
    if name == "f1" and classes is not None and len(classes) > 2 and not decision.is_named:
        raise InputError(
            f"f1 needs two classes, and there are {len(classes)}. Use f1_macro, or set pos_label."
        )
    if name in _OF_ONE_CLASS and classes is not None and not decision.is_named:
        is_mean = name == "average_precision" and len(classes) > 2
        label = listing(classes[[decision.positive]])
        which = "the mean over the classes" if is_mean else f"for the class {label}"
        return replace(known[name], note=f"The {name} is {which}. Set pos_label to change that.")
    if name in known:
        return known[name]
    names = [*known, *LOSS_NAMES] if classes is None else list(known)
    if name in for_classes or (classes is not None and is_for_regression(name)):
        task = "regression" if classes is None else "classification"
        raise InputError(f"{metric} is no metric for {task}. Use one of: {', '.join(names)}.")
    if metric in get_scorer_names():
        return custom_metric(get_scorer(metric), metric, classes, target, weighted, decision)
    raise unknown_name("metric", metric, [*names, "any scikit-learn scorer"])
