"""Float32 thresholds for a model that compares in float64.

A float32 cell holds many float64 values, and a threshold such as 0.3 may run through it. Rounding
down is exact for rows that were float32 all along. For other rows, the cell should go the way of
the value that it most likely stands for.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thinwood._models.tree_model import TreeModel
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Floats


def other_roundings(model: TreeModel) -> Iterator[TreeModel]:
    """For rows of short decimals, and then for rows of any float64 numbers."""
    if any(ensemble.rules.dtype is np.float64 for ensemble in model.ensembles):
        for as_decimals in (True, False):
            yield replace(model, ensembles=[_rounded(one, as_decimals) for one in model.ensembles])


def splits_on_decimals(model: TreeModel) -> bool:
    """Whether some threshold is a short decimal that float32 would lift above itself."""
    doubles = (one for one in model.ensembles if one.rules.dtype is np.float64)
    thresholds = (np.unique(ensemble.nodes.threshold) for ensemble in doubles)
    return any(((_decimals(on) == on) & (_nearest(on) > on)).any() for on in thresholds)


def _rounded(ensemble: TreeEnsemble, as_decimals: bool) -> TreeEnsemble:
    if ensemble.rules.dtype is np.float32:
        return ensemble
    exact, place = np.unique(ensemble.nodes.threshold, return_inverse=True)
    cell = _nearest(exact)
    if as_decimals:
        cell = np.where(_decimals(exact) <= exact, cell, np.nextafter(cell, np.float32(-np.inf)))
    return replace(
        ensemble, nodes=ensemble.nodes._replace(threshold=cell.astype(np.float64)[place])
    )


def _nearest(values: Floats) -> np.typing.NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _decimals(values: Floats) -> Floats:
    """The shortest decimal in each one's float32 cell."""
    return _nearest(values).astype(str).astype(np.float64)
