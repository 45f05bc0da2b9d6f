"""The transformers of a `TransformedTargetRegressor`, as heads.

The usual ones are written out, which makes them quick and lets an export trace them.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr
from sklearn import preprocessing
from sklearn.pipeline import Pipeline

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._trees.heads import Columns, Head, applied
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError, explaining_refusals

_EDGE = 1e-7  # within which a QuantileTransformer gives its least or greatest value


def inverse_of(transformer: Any) -> Head:
    return partial(_inverse, transformer)


def transformed(transformer: Any, target: Floats) -> Floats:
    with explaining_refusals("transformer of the target"), np.errstate(all="ignore"):
        target = np.asarray(transformer.transform(target[:, None]), np.float64).ravel()
    if not np.isfinite(target).all():
        raise InputError(
            "y holds values that the model's transformer of the target does not take. "
            "Pass y on the scale that the model predicts."
        )
    return target


def objective_after(transformer: Any, objective: TrainingLoss) -> TrainingLoss:
    """Return the loss on the target's scale. Only a median or a quantile survives a transform."""
    if objective.name != "pinball" or objective.parameter is None:
        return objective if objective == ABSOLUTE_ERROR else SQUARED_ERROR
    with np.errstate(all="ignore"):
        low, high = applied(inverse_of(transformer), np.array([[0.25], [0.5]]))[:, 0]
    return objective._replace(parameter=1 - objective.parameter) if high < low else objective


def amplifies_rounding(transformer: Any) -> bool:
    steps = transformer if isinstance(transformer, Pipeline) else [transformer]
    return any(type(step) is preprocessing.QuantileTransformer for step in steps)


def _inverse(transformer: Any, columns: Columns) -> Columns:
    return [_undone(transformer, columns[0])]


def _undone(transformer: Any, y: Any) -> Any:
    kind = type(transformer)
    if kind is Pipeline:
        for _, step in reversed(transformer.steps):
            y = y if step in (None, "passthrough") else _undone(step, y)
        return y
    if kind is preprocessing.FunctionTransformer:
        if transformer.inverse_func is None:
            return y
        return _by_column(partial(transformer.inverse_func, **transformer.inv_kw_args or {}), y)
    if kind is preprocessing.StandardScaler:
        scale, mean = transformer.scale_, transformer.mean_ if transformer.with_mean else None
        return _affine(y, scale, mean)
    if kind is preprocessing.RobustScaler:
        return _affine(y, transformer.scale_, transformer.center_)
    if kind is preprocessing.MaxAbsScaler:
        return _affine(y, transformer.scale_, None)
    if kind is preprocessing.MinMaxScaler:
        return (y - transformer.min_[0]) / transformer.scale_[0]
    if kind is preprocessing.PowerTransformer:
        y = _undone(transformer._scaler, y) if transformer.standardize else y
        power = float(transformer.lambdas_[0])
        if transformer.method == "box-cox":
            return np.exp(_logarithm(y, power))
        above, below = _logarithm(np.maximum(y, 0), power), _logarithm(np.maximum(-y, 0), 2 - power)
        return np.expm1(above) - np.expm1(below)
    if kind is preprocessing.QuantileTransformer:
        quantiles = transformer.quantiles_[:, 0]
        if transformer.output_distribution == "normal":
            y = ndtr(y)
            y = np.where(y >= _EDGE, np.where(y >= 1 - _EDGE, 1.0, y), 0.0)
        return np.interp(y, transformer.references_, quantiles)
    return _by_column(transformer.inverse_transform, y)


def _by_column(function: Any, y: Any) -> Any:
    """Apply the function to a matrix of one column, as scikit-learn does."""
    if not isinstance(y, np.ndarray):
        return function(y)
    return np.asarray(function(y.reshape(-1, 1)), np.float64).reshape(y.shape) if y.size else y


def _affine(y: Any, scale: Floats | None, centre: Floats | None) -> Any:
    y = y if scale is None else y * scale[0]
    return y if centre is None else y + centre[0]


def _logarithm(y: Any, power: float) -> Any:
    """Return the logarithm of the number whose Box-Cox transform is `y`."""
    return y if abs(power) < np.spacing(1.0) else np.log1p(power * y) / power
