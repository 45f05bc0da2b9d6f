"""Reading a size off a curve."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression

from thinwood._search.curve import Curve
from thinwood._search.scoring import standard_error
from thinwood._utils.arrays import Floats

_ROUNDING = 1e-12
_BEYOND_LUCK = 0.999


def default_tolerance(curve: Curve) -> float:
    metric = curve.metric
    if metric.tolerance is not None:
        return metric.tolerance
    distance = abs(curve.whole[0] - np.nan_to_num(metric.perfect))
    return float(f"{metric.relative_tolerance * distance:.2g}")


def smallest_within(curve: Curve, tolerance: float) -> int | None:
    """The smallest size whose loss is within the tolerance, and not just by a lucky dip."""
    within = np.maximum(curve.loss, _trend(curve)) <= tolerance + _ROUNDING
    within |= curve.loss + curve.margin(_BEYOND_LUCK) <= tolerance
    return int(curve.sizes[within.argmax()]) if within.any() else None


def smallest_promised(curve: Curve, tolerance: float, confidence: float) -> int | None:
    """Test sizes from the largest down, and stop at the first that fails.

    A promise is broken only if the first size in that order that is truly outside the tolerance
    passes its test. So each test can be at the full level, however many sizes there are.
    """
    passes = curve.loss + curve.margin(confidence) <= tolerance + _ROUNDING
    n_passed = int(np.logical_and.accumulate(passes[::-1]).sum())
    return int(curve.sizes[-n_passed]) if n_passed else None


def rows_for_a_promise(curve: Curve, tolerance: float, confidence: float) -> float | None:
    """About how many times the rows it would take to certify half of the members."""
    tested = (2 * curve.sizes >= curve.sizes[-1]) & ~curve.is_whole
    # On few rows a measured loss is mostly noise, so it is allowed only half of the tolerance.
    loss = np.clip(_trend(curve), 0, tolerance / 2)
    for factor in 2 ** np.arange(0.5, 30, 0.25):
        if tested.any() and (loss + curve.margin(confidence, factor) <= tolerance)[tested].all():
            return float(factor)
    return None


def largest_fitting(fits: Callable[[int], bool], largest: int) -> int:
    """By bisection, as cost grows with size; 0 if even one member is too many."""
    low, high = 0, largest + 1
    while high - low > 1:
        middle = min(2 * low + 1, (low + high) // 2)  # small models are the quickest to measure
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def best_up_to_last(curve: Curve) -> int:
    """The largest size, unless a smaller one is clearly better, as in a pool with poor members."""
    gains = curve.metric.loss(curve.kept, curve.kept[-1])
    clear = np.nan_to_num(gains[:, 0] - 2 * standard_error(gains) - 2 * curve.row_effect)
    return int(curve.sizes[clear.argmax() if clear.max() > 0 else -1])


def _trend(curve: Curve) -> Floats:
    """The closest losses that never rise with size."""
    loss = np.nan_to_num(curve.loss, nan=1e100, posinf=1e100)
    return np.asarray(isotonic_regression(loss, increasing=False).x)
