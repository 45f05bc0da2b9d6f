"""Scores against size with the uncertainty of the loss, and the sizes that meet a limit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.optimize import isotonic_regression

from thinwood._metrics.base import Metric
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError

_BAD_ROW = 5
_INTERVAL_LEVEL = 0.95
# The next stretch of a series has noise of its own, which takes a factor of 1.4, and it drifts.
_FOR_THE_NEXT_STRETCH = 2
_ROUNDING = 1e-12
_CLEAR, _BEYOND_LUCK = 0.975, 0.999  # one-sided levels
_CAUTION = 0.5  # standard errors: the first size that looks good enough tends to be a lucky one
_FEWEST_ROWS = 20  # with fewer, not even the noise can be measured
_DRAWS = 100


@dataclass(frozen=True)
class Curve:
    """One metric at several sizes. A score's last axis is its value, then its replicates."""

    metric: Metric
    sizes: Ints
    whole: Floats  # (1 + buckets,)
    kept: Floats  # (sizes, 1 + buckets)
    arbitrary: Floats  # (sizes, 1 + buckets)
    best_member: float | None
    row_effect: Floats  # by size, the change in the metric when one row goes from right to wrong
    is_whole: Bools  # the sizes where nothing is dropped, and so nothing can be lost
    doubt: Floats  # by size, the share of the gain over `arbitrary` that the score leaves out
    has_interval: bool  # which only real rows that are new to the models can give
    is_in_time_order: bool

    @property
    def loss(self) -> Floats:
        return np.asarray(self.metric.loss(self.whole[0], self.kept[:, 0]))

    def at(self, sizes: Sequence[int]) -> "Curve":
        rows = np.searchsorted(self.sizes, sizes)
        by_size = "sizes", "kept", "arbitrary", "row_effect", "is_whole", "doubt"
        parts = {name: getattr(self, name)[rows] for name in by_size}
        return replace(self, **parts)

    def margin(self, one_sided_level: float, times_the_rows: float = 1) -> Floats:
        """Return how far above its estimate the loss may lie.

        The jackknife sees no risk where two ensembles happen to agree on every row. As in
        Wilson's interval, a term in the effect of one row keeps the bound honest there.
        """
        replicates = self.metric.loss(self.whole, self.kept)
        quantile = stats.t.ppf(one_sided_level, max(replicates.shape[1] - 2, 1))
        effect = (
            step_from_skew(replicates, self.row_effect)
            if self.metric.is_ranking
            else self.row_effect
        )
        half_step = quantile * effect / times_the_rows / 2
        error = standard_error(replicates) / np.sqrt(times_the_rows)
        error *= _FOR_THE_NEXT_STRETCH if self.is_in_time_order else 1
        margin = quantile * (half_step + np.hypot(error, half_step))
        return np.where(self.is_whole, 0.0, margin)

    def interval(self) -> tuple[Floats, Floats]:
        """Return a 95% interval for the loss at each size alone, or NaN where there is none."""
        margin = self.margin((1 + _INTERVAL_LEVEL) / 2)
        margin = np.where(self.has_interval | self.is_whole, margin, np.nan)
        return self.within_range(self.loss - margin), self.within_range(self.loss + margin)

    def within_range(self, loss: Floats) -> Floats:
        """Clip a loss, since no score is better than perfect and no share is beyond 0 or 1."""
        metric, whole = self.metric, self.whole[0]
        is_share = metric.row_weight in ("all", "class")
        most = np.max(metric.loss(whole, np.array([0.0, 1.0]))) if is_share else np.inf
        return np.asarray(np.clip(loss, np.fmax(metric.loss(whole, metric.perfect), -np.inf), most))


def step_from_skew(replicates: Floats, largest: Floats) -> Floats:
    """Return the size of the steps that make up a loss, from its skew, or else `largest`.

    A row seldom goes from first to last in a ranking, so the worst case would swamp the interval.
    """
    left_out = np.where(np.isfinite(replicates[:, 1:]), replicates[:, 1:], replicates[:, :1])
    parts = left_out.mean(axis=1, keepdims=True) - left_out
    squares, cubes = (parts**2).sum(axis=1), np.abs((parts**3).sum(axis=1))
    steps = np.divide(cubes, squares, out=largest.copy(), where=squares > 1e-28)
    return np.asarray(np.minimum(steps, largest))


def row_effect(
    metric: Metric,
    target: Array,
    weight: Floats,
    groups: Ints | None,
    one_member: float,
    whole: float,
) -> float:
    """Return about how much the metric changes when one row, or one group, goes badly wrong."""
    units = np.arange(len(target)) if groups is None else groups

    def share_of_one(rows: Bools) -> float:
        totals = np.bincount(units[rows], weight[rows])
        return float(totals @ totals / totals.sum() ** 2)

    if metric.row_weight == "class":
        return float(np.mean([share_of_one(target == code) for code in np.unique(target)]))
    share = share_of_one(np.ones(len(target), bool))
    if metric.row_weight == "all":
        return share
    if metric.row_weight == "rarest":
        share = max(share_of_one(target == code) for code in np.unique(target))
    # There is no bound, so a bad row is taken to cost several times what a lone member's rows do.
    best = metric.perfect if np.isfinite(metric.perfect) else whole
    return share * _BAD_ROW * max(abs(one_member - best), abs(whole - best))


def standard_error(replicates: Floats) -> Floats:
    """Return the jackknife's standard error along the last axis, which starts with the score."""
    left_out = replicates[..., 1:]
    defined = np.isfinite(left_out)  # a bucket may hold all the rows of a class
    count = np.where(defined.sum(axis=-1) > 1, defined.sum(axis=-1), np.nan)
    centre = np.where(defined, left_out, 0).sum(axis=-1) / count
    squares = np.where(defined, (left_out - centre[..., None]) ** 2, 0).sum(axis=-1)
    return np.asarray(np.sqrt(squares * (count - 1) / count))


def default_tolerance(curve: Curve) -> float:
    metric = curve.metric
    if metric.tolerance is not None:
        return metric.tolerance
    distance = abs(curve.whole[0] - np.nan_to_num(metric.perfect))
    return float(f"{metric.relative_tolerance * distance:.2g}")


def allowed_loss(curve: Curve, tolerance: float | None, is_percentage: bool) -> float:
    """Return the tolerance in the metric's units. For a share, a percentage means points."""
    if tolerance is None:
        return default_tolerance(curve)
    if tolerance >= 1 and curve.metric.perfect == 1:
        given = f"{100 * tolerance:g}%" if is_percentage else f"{tolerance:g}"
        meant = " Pass less." if is_percentage else f" Did you mean {given}%? Then pass '{given}%'."
        raise InputError(
            f"tolerance is {given}, which allows any loss of {curve.metric.name}.{meant}"
        )
    is_relative = is_percentage and curve.metric.perfect != 1
    return float(tolerance * abs(curve.whole[0])) if is_relative else tolerance


def within(curve: Curve, limit: float, n_rows: float) -> Bools:
    """Mark the sizes whose loss is within the limit, and not just by a lucky dip.

    Few rows often agree by luck, so half of one row must be within the limit on a share.
    """
    is_coarse = curve.metric.row_weight == "all" and n_rows * limit < _CAUTION
    if n_rows < _FEWEST_ROWS or is_coarse:
        return np.asarray(curve.loss + curve.margin(_BEYOND_LUCK) <= limit)
    return _within(curve.loss, curve, limit)


def promised(curve: Curve, limit: float, confidence: float) -> Bools:
    """Mark the sizes that are certified, by testing from the largest down until one fails.

    A promise is broken only if the first size in that order that is truly outside the limit passes
    its test. So each test can be at the full level, however many sizes there are.
    """
    passes = curve.loss + curve.margin(confidence) <= limit + _ROUNDING
    return np.logical_and.accumulate(passes[::-1])[::-1]


def guarded(losses: Floats, limit: float) -> Bools:
    """Mark the sizes whose loss is a standard error within the limit. `losses` has replicates."""
    bound = cautious(losses)
    return np.asarray(np.maximum(bound, _trend(bound)) <= limit + _ROUNDING)


def cautious(losses: Floats) -> Floats:
    """Return each loss plus its standard error."""
    return np.asarray(np.nan_to_num(losses[:, 0] + np.nan_to_num(standard_error(losses))))


def optimism(curve: Curve, limit: float, allowed: Bools, seed: int) -> float:
    """Return how much too low the loss tends to look at the first allowed size that is `within`.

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
    bias = -float(np.mean(errors))
    return bias if bias > _ROUNDING * abs(curve.whole[0]) else 0.0


def rows_for_a_promise(curve: Curve, tolerance: float, confidence: float) -> float | None:
    """Return about how many times the rows it would take to certify half of the members."""
    tested = (2 * curve.sizes >= curve.sizes[-1]) & ~curve.is_whole
    # On few rows a measured loss is mostly noise, so it is allowed only half of the tolerance.
    loss = np.clip(_trend(curve.loss), 0, tolerance / 2)
    for factor in 2 ** np.arange(0.5, 30, 0.25):
        if tested.any() and (loss + curve.margin(confidence, factor) <= tolerance)[tested].all():
            return float(factor)
    return None


def best_up_to_last(curve: Curve) -> int:
    """Return the largest size, unless a smaller one is clearly better, as with poor members."""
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
    """Return the closest losses that never rise with size."""
    finite = np.nan_to_num(loss, nan=1e100, posinf=1e100)
    return np.asarray(isotonic_regression(finite, increasing=False).x)
