"""Metrics by name."""

from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.metrics import get_scorer, get_scorer_names

from thinwood._metrics import sums
from thinwood._metrics.auc import auc_replicates
from thinwood._metrics.base import Gathered, Metric, Summed
from thinwood._metrics.custom import custom_metric
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, InputTypeError, unknown_name

_share = partial(Summed, higher_is_better=True, perfect=1, tolerance=0.005, sums=sums.confusion)
_error = partial(Summed, higher_is_better=False, perfect=0, finish=sums.mean)

_CLASSIFICATION: list[Metric] = [
    _share(name="accuracy", finish=sums.accuracy, row_weight="all"),
    _share(name="balanced_accuracy", finish=sums.balanced_accuracy, row_weight="class"),
    _share(name="f1", finish=sums.f1, row_weight="class"),
    _share(name="f1_macro", finish=sums.f1_macro, row_weight="class"),
    Gathered(
        name="roc_auc",
        higher_is_better=True,
        perfect=1,
        tolerance=0.002,
        row_weight="class",
        of_one=auc_replicates,
    ),
    _error(name="log_loss", sums=sums.log_loss_sums),
    _error(name="brier", sums=sums.brier, is_squared_error=True),
]
_R2 = _share(name="r2", sums=partial(sums.explained, 0.0), finish=sums.r2, is_squared_error=True)
_REGRESSION: list[Metric] = [
    _error(
        name="rmse",
        sums=sums.squared_error,
        finish=sums.root_mean,
        relative_tolerance=0.01,
        is_squared_error=True,
    ),
    _error(name="mse", sums=sums.squared_error, is_squared_error=True),
    _error(name="mae", sums=sums.absolute_error, relative_tolerance=0.01),
    _R2,
]
_TAKEN_NAMES = (
    *("", "lambda", "accuracy", "log_loss", "rmse", "mae"),
    *("size", "score", "whole", "arbitrary", "loss", "loss_low", "loss_high", "measured_on"),
)
_ALIASES = {
    "auc": "roc_auc",
    "roc_auc_ovr": "roc_auc",
    "f1_micro": "accuracy",
    "logloss": "log_loss",
    "brier_score": "brier",
    "brier_score_loss": "brier",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}


def is_for_regression(metric: Any) -> bool:
    return isinstance(metric, str) and _canonical(metric) in {m.name for m in _REGRESSION}


def metrics_for(metric: Any, classes: Array | None, target: Array, weighted: bool) -> list[Metric]:
    """The metric asked for, then those that are always shown beside it."""
    usual = ["rmse", "mae"] if classes is None else ["accuracy", "log_loss"]
    chosen = [_resolve(one, classes, target, weighted) for one in (metric or usual[0], *usual)]
    return [chosen[0], *(one for one in chosen[1:] if one.name != chosen[0].name)]


def recalls(n_classes: int) -> list[Metric]:
    by_class = partial(_share, row_weight="class")
    return [by_class(name=str(c), finish=partial(sums.recall, c)) for c in range(n_classes)]


def _canonical(name: str) -> str:
    plain = name.lower().replace("-", "_").removeprefix("neg_")
    return _ALIASES.get(plain, plain)


def _resolve(metric: Any, classes: Array | None, target: Array, weighted: bool) -> Metric:
    if callable(metric):
        name = getattr(getattr(metric, "_score_func", metric), "__name__", "").strip("<>")
        # It must not take the place of a metric of ours, or of a column of the curve.
        taken = name in _TAKEN_NAMES
        name = f"custom_{name}".removesuffix("_lambda").rstrip("_") if taken else name
        return custom_metric(metric, name, classes, target, weighted)
    if not isinstance(metric, str):
        raise InputTypeError(
            f"metric is {metric!r}. Pass a name such as 'accuracy', or a function."
        )

    known = {one.name: one for one in (_REGRESSION if classes is None else _CLASSIFICATION)}
    name = _canonical(metric)
    if name == "r2" and classes is None:
        return replace(_R2, sums=partial(sums.explained, float(target.mean())))
    if name == "f1" and classes is not None and len(classes) > 2:
        raise InputError(f"f1 needs two classes, and there are {len(classes)}. Use f1_macro.")
    if name in known:
        return known[name]
    if name in {one.name for one in (*_REGRESSION, *_CLASSIFICATION)}:
        task = "regression" if classes is None else "classification"
        raise InputError(f"{metric} is no metric for {task}. Use one of: {', '.join(known)}.")
    if metric in get_scorer_names():
        return custom_metric(get_scorer(metric), metric, classes, target, weighted)
    raise unknown_name("metric", metric, [*known, "any scikit-learn scorer"])
