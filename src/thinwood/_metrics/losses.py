"""The losses that regressors are trained on besides squared error, as metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from thinwood._metrics.base import Metric, Summed, Targets, mean, root_mean, sum_rows
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError

_LEAST_MEAN = 1e-30  # a deviance has no value at a prediction of zero or less
_POWERS = {"poisson_deviance": 1.0, "gamma_deviance": 2.0}
# For those that take a number after "@": its default, and the range that it must lie in.
_PARAMETERS = {"pinball": (0.5, 0, 1), "expectile": (0.5, 0, 1), "tweedie_deviance": (1.5, 1, 2)}
LOSS_NAMES = (*_PARAMETERS, *_POWERS, "mape", "rmsle")


class TrainingLoss(NamedTuple):
    """`TrainingLoss` names the metric that a regressor minimised, with any quantile or power."""

    name: str = "rmse"
    parameter: float | None = None

    def __str__(self) -> str:
        return self.name if self.parameter is None else f"{self.name}@{self.parameter:g}"

    @classmethod
    def tweedie(cls, power: float) -> "TrainingLoss":
        names = {fixed: name for name, fixed in _POWERS.items()}
        return cls(names[power]) if power in names else cls("tweedie_deviance", power)

    @property
    def variance_power(self) -> float | None:
        """Return p for a deviance that takes the variance to grow as the mean to the power p."""
        return self.parameter if self.name == "tweedie_deviance" else _POWERS.get(self.name)

    @property
    def fits_mean(self) -> bool:
        return self.name == "rmse" or self.variance_power is not None

    def can_score(self, target: Array) -> bool:
        if self.name == "gamma_deviance":
            return bool(target.min() > 0)
        if self.name == "rmsle":
            return bool(target.min() > -1)
        return self.variance_power is None or bool(target.min() >= 0)


SQUARED_ERROR, ABSOLUTE_ERROR = TrainingLoss(), TrainingLoss("mae")


@dataclass(frozen=True, kw_only=True, eq=False)
class _Coverage(Summed):
    """The share of targets at or below the prediction, which is best at the quantile."""

    def loss(self, whole: Any, kept: Any) -> Any:
        return np.abs(kept - self.perfect) - np.abs(whole - self.perfect)


def loss_named(name: str, objective: TrainingLoss, target: Array) -> TrainingLoss:
    """Return the loss of a name, with the model's quantile or power unless one follows "@"."""
    stem, _, number = name.partition("@")
    default, low, high = _PARAMETERS.get(stem, (None, 0, 0))
    loss = objective if objective.name == stem else TrainingLoss(stem, default)
    if number:
        if not (number.replace(".", "", 1).isdecimal() and low < float(number) < high):
            wanted = f"a number between {low} and {high}" if high else "nothing"
            raise InputError(f"metric is {name!r}, but {stem} takes {wanted} after an @.")
        loss = TrainingLoss(stem, float(number))
    if not loss.can_score(target):
        raise InputError(f"y goes down to {target.min():g}, which {stem} cannot score. Use rmse.")
    return loss


def metrics_of(loss: TrainingLoss) -> list[Metric]:
    """Return the loss as a metric, and for a quantile its coverage too.

    A deviance is on the scale of a squared error, so its 2% are as strict as the RMSE's 1%.
    """
    metric = partial(Summed, name=str(loss), higher_is_better=False, perfect=0, finish=mean)
    if (power := loss.variance_power) is not None:
        return [metric(sums=_summing(_deviance, power))]
    if loss.name == "expectile":
        return [metric(sums=_summing(_expectile, loss.parameter))]
    metric = partial(metric, relative_tolerance=0.01)
    if loss.name == "mape":
        return [metric(sums=_summing(_relative_error))]
    if loss.name == "rmsle":
        return [metric(sums=_summing(_squared_log_error), finish=root_mean)]
    assert loss.parameter is not None
    coverage = _Coverage(
        name="coverage",
        higher_is_better=loss.parameter > 0.5,
        perfect=loss.parameter,
        row_weight="all",
        sums=_summing(np.less_equal),
        finish=mean,
    )
    return [metric(sums=_summing(_pinball, loss.parameter), quantile=loss.parameter), coverage]


def _summing(of_rows: Callable[..., Array], *first: Any) -> Callable[[Targets, Floats], Floats]:
    return partial(_sums, partial(of_rows, *first))


def _sums(of_rows: Callable[..., Array], targets: Targets, predictions: Floats) -> Floats:
    return sum_rows(targets, of_rows(targets.target, predictions[..., 0]))


def _pinball(quantile: float, y_true: Floats, y_pred: Floats) -> Floats:
    return (y_true - y_pred) * (quantile - (y_true < y_pred))


def _expectile(level: float, y_true: Floats, y_pred: Floats) -> Floats:
    return np.asarray(np.square(y_true - y_pred) * np.abs(level - (y_true < y_pred)))


def _relative_error(y_true: Floats, y_pred: Floats) -> Floats:
    """Divide the error by the target, or by 1 if that is larger, as the boosters do."""
    return np.asarray(np.abs(y_true - y_pred) / np.maximum(np.abs(y_true), 1))


def _squared_log_error(y_true: Floats, y_pred: Floats) -> Floats:
    return np.asarray((np.log1p(y_true) - np.log(np.maximum(1 + y_pred, _LEAST_MEAN))) ** 2)


def _deviance(power: float, y_true: Floats, y_pred: Floats) -> Floats:
    y_pred = np.maximum(y_pred, _LEAST_MEAN)
    ratio = y_true / y_pred
    if power == 1:
        half = xlogy(ratio, ratio) - ratio + 1
    elif power == 2:
        half = ratio - np.log(ratio) - 1
    else:
        half = (ratio ** (2 - power) / (2 - power) - ratio) / (1 - power) + 1 / (2 - power)
    return np.asarray(2 * y_pred ** (2 - power) * half)
