"""Reading a size off a curve."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression

from thinwood._search.curve import Curve
from thinwood._search.scoring import standard_error
from thinwood._utils.arrays import Bools, Floats

_ROUNDING = 1e-12
_CLEAR, _BEYOND_LUCK = 0.975, 0.999  # one-sided levels
_CAUTION = 0.5  # standard errors: the first size that looks good enough tends to be a lucky one
_FEWEST_ROWS = 20  # with fewer, not even the noise can be measured
_DRAWS = 100


def default_tolerance(curve: Curve) -> float:
    metric = curve.metric
    if metric.tolerance is not None:
        return metric.tolerance
    distance = abs(curve.whole[0] - np.nan_to_num(metric.perfect))
    return float(f"{metric.relative_tolerance * distance:.2g}")


def within(curve: Curve, limit: float, n_rows: float) -> Bools:
    """The sizes whose loss is within the limit, and not just by a lucky dip.

    Few rows often agree by luck, so half of one row must be within the limit on a share.
    """
    is_coarse = curve.metric.row_weight == "all" and n_rows * limit < _CAUTION
    if n_rows < _FEWEST_ROWS or is_coarse:
        return np.asarray(curve.loss + curve.margin(_BEYOND_LUCK) <= limit)
    return _within(curve.loss, curve, limit)


def promised(curve: Curve, limit: float, confidence: float) -> Bools:
    """Test sizes from the largest down, and stop at the first that fails.

    A promise is broken only if the first size in that order that is truly outside the limit passes
    its test. So each test can be at the full level, however many sizes there are.
    """
    passes = curve.loss + curve.margin(confidence) <= limit + _ROUNDING
    return np.logical_and.accumulate(passes[::-1])[::-1]


def guarded(losses: Floats, limit: float) -> Bools:
    """The sizes whose loss is a standard error within the limit. `losses` has replicates."""
    bound = np.nan_to_num(losses[:, 0] + np.nan_to_num(standard_error(losses)))
    return np.asarray(np.maximum(bound, _trend(bound)) <= limit + _ROUNDING)


def optimism(curve: Curve, limit: float, allowed: Bools, seed: int) -> float:
    """How much too low the loss looks, on average, at the first allowed size that is `within`.

    The pick favours a size whose noise is in its favour. So it is made again on many curves, each
    the smoothed one plus noise like the jackknife's.
    """
    # What the score leaves out adds no noise to it.
    kept = curve.kept - curve.doubt[:, None] * np.nan_to_num(curve.kept - curve.arbitrary)
    left_out = np.nan_to_num(curve.metric.loss(curve.whole, kept)[:, 1:], posinf=0, neginf=0)
    parts = left_out - left_out.mean(axis=1, keepdims=True)
    noises = np.random.default_rng(seed).standard_normal((_DRAWS, parts.shape[1])) @ parts.T
    truth, errors = _trend(curve.loss), []
    for noise in (*noises, *-noises):
        passes = _within(truth + noise, curve, limit) & allowed
        errors.append(noise[passes.argmax()] if passes.any() else 0.0)
    return max(-float(np.mean(errors)), 0.0)


def rows_for_a_promise(curve: Curve, tolerance: float, confidence: float) -> float | None:
    """About how many times the rows it would take to certify half of the members."""
    tested = (2 * curve.sizes >= curve.sizes[-1]) & ~curve.is_whole
    # On few rows a measured loss is mostly noise, so it is allowed only half of the tolerance.
    loss = np.clip(_trend(curve.loss), 0, tolerance / 2)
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


def _within(loss: Floats, curve: Curve, limit: float) -> Bools:
    error = np.nan_to_num(standard_error(curve.metric.loss(curve.whole, curve.kept)))
    passes = np.maximum(loss, _trend(loss)) + _CAUTION * error <= limit + _ROUNDING
    # Where the noise dwarfs the limit, a gain may be luck, and counts only if it is clear.
    passes &= np.minimum(_CAUTION * error, loss + curve.margin(_CLEAR)) <= limit + _ROUNDING
    return np.asarray(passes | (loss + curve.margin(_BEYOND_LUCK) <= limit))


def _trend(loss: Floats) -> Floats:
    """The closest losses that never rise with size."""
    finite = np.nan_to_num(loss, nan=1e100, posinf=1e100)
    return np.asarray(isotonic_regression(finite, increasing=False).x)
