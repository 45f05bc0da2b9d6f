"""Float32 thresholds, for an export that takes float32 rows.

A float32 cell holds many float64 values, and a threshold such as 0.3 may run through it. Rounding
down is exact for rows that were float32 all along. For other rows, the cell should go the way of
the value that it most likely stands for.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from thinwood._serving.pipelines.folded import Deriver, FoldedModel
from thinwood._trees.ensemble import Nodes, TreeEnsemble, rounded_down
from thinwood._utils.arrays import Array, Floats

_FEW_DIGITS, _MANY_SPLITS = 5, 0.01
_FEW_CELLS = 10_000


def suited_to(model: FoldedModel, rows: Floats) -> FoldedModel:
    """With the rounding that sends the fewest of these rows' numbers the wrong way.

    That is down, or as for short decimals, or as for any float64 numbers.
    """
    features = Deriver(model)(rows)
    ensembles = [_suited_to(own, features) for own in model.ensembles]
    is_same = all(new is old for new, old in zip(ensembles, model.ensembles, strict=True))
    return model if is_same else replace(model, ensembles=ensembles)


def is_too_coarse(model: FoldedModel) -> bool:
    return _splits_on_decimals(model) or _splits_large_numbers(model)


def _splits_large_numbers(model: FoldedModel) -> bool:
    """Whether some column's thresholds all lie within a few float32 numbers, as timestamps' may."""
    if not model.computes and all(own.rules.dtype is np.float32 for own in model.source.ensembles):
        return False
    splits = pd.concat([_splits(own.nodes) for own in model.ensembles])
    on = splits[splits["on"].abs().between(2**24, 1e30)].groupby("feature")["on"]
    return bool(
        (
            (on.max() - on.min()) < _FEW_CELLS * np.abs(np.spacing(nearest(on.max().to_numpy())))
        ).any()
    )


def _splits_on_decimals(model: FoldedModel) -> bool:
    """Whether thresholds are short decimals that float32 would carry to their other side."""
    on = np.unique(np.concatenate([_splits(own.nodes)["on"] for own in model.ensembles]))
    cell, decimal = nearest(on), _decimals(on)
    if not model.computes:
        return bool(((decimal == on) & (cell > on)).any())
    # A step's arithmetic leaves a threshold only near its decimal, as others are by chance.
    crossing = decimal[(decimal <= on) != (cell <= on)].tolist()
    return sum(float(f"{own:.{_FEW_DIGITS}g}") == own for own in crossing) > _MANY_SPLITS * len(on)


def nearest(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _suited_to(ensemble: TreeEnsemble, features: Floats) -> TreeEnsemble:
    roundings, n_crossed = (rounded_down, _for_decimals, nearest), np.zeros(3)
    for feature, on in _splits(ensemble.nodes).groupby("feature")["on"]:
        values, exact = np.sort(features[:, feature]), on.to_numpy()
        n_left, cells = values.searchsorted(exact, "right"), nearest(values)
        n_crossed += [
            np.abs(cells.searchsorted(rounding(exact), "right") - n_left).sum()
            for rounding in roundings
        ]
    # Thresholds lie between a model's training rows, so those alone may settle nothing.
    n_crossed[0] += 0.5 * ((nearest(features) != features) & ~np.isnan(features)).any()
    if not (best := int(n_crossed.argmin())):
        return ensemble
    exact, place = np.unique(ensemble.nodes.threshold, return_inverse=True)
    if (roundings[best](exact) == rounded_down(exact)).all():
        return ensemble
    threshold = roundings[best](exact).astype(np.float64)[place]
    return replace(ensemble, nodes=ensemble.nodes._replace(threshold=threshold))


def _splits(nodes: Nodes) -> pd.DataFrame:
    at = nodes.left >= 0
    return pd.DataFrame({"feature": nodes.feature[at], "on": nodes.threshold[at]}).drop_duplicates()


def _for_decimals(thresholds: Floats) -> Array:
    cell = nearest(thresholds)
    with np.errstate(over="ignore"):
        below = np.nextafter(cell, np.float32(-np.inf))
    return np.where(_decimals(thresholds) <= thresholds, cell, below)


def _decimals(values: Floats) -> Floats:
    """The shortest decimal in each one's float32 cell."""
    return nearest(values).astype(str).astype(np.float64)
