"""Scores against size, with the uncertainty of the loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from thinwood._metrics.base import Metric
from thinwood._search.scoring import standard_error
from thinwood._utils.arrays import Array, Bools, Floats, Ints

_SIZES_PER_DOUBLING = 4
_BAD_ROW = 5
_INTERVAL_LEVEL = 0.95
# The next stretch of a series has noise of its own, which takes a factor of 1.4, and it drifts.
_FOR_THE_NEXT_STRETCH = 2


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
        """How far above its estimate the loss may lie.

        The jackknife sees no risk where two ensembles happen to agree on every row. As in
        Wilson's interval, a term in the effect of one row keeps the bound honest there.
        """
        replicates = self.metric.loss(self.whole, self.kept)
        quantile = stats.t.ppf(one_sided_level, max(replicates.shape[1] - 2, 1))
        effect = _jump(replicates, self.row_effect) if self.metric.is_ranking else self.row_effect
        half_step = quantile * effect / times_the_rows / 2
        error = standard_error(replicates) / np.sqrt(times_the_rows)
        error *= _FOR_THE_NEXT_STRETCH if self.is_in_time_order else 1
        margin = quantile * (half_step + np.hypot(error, half_step))
        return np.where(self.is_whole, 0.0, margin)

    def interval(self) -> tuple[Floats, Floats]:
        """A 95% interval for the loss at each size on its own, or NaN where there is none."""
        margin = self.margin((1 + _INTERVAL_LEVEL) / 2)
        margin = np.where(self.has_interval | self.is_whole, margin, np.nan)
        return self.within_range(self.loss - margin), self.within_range(self.loss + margin)

    def within_range(self, loss: Floats) -> Floats:
        """No score is better than perfect, and a share is never beyond 0 or 1."""
        metric, whole = self.metric, self.whole[0]
        is_share = metric.row_weight in ("all", "class")
        most = np.max(metric.loss(whole, np.array([0.0, 1.0]))) if is_share else np.inf
        return np.asarray(np.clip(loss, np.fmax(metric.loss(whole, metric.perfect), -np.inf), most))


def _jump(replicates: Floats, largest: Floats) -> Floats:
    """The size of the steps that make up a loss, from its skew; or `largest`, if it has none.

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
    """About how much the metric changes when one row, or one group, goes badly wrong."""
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


def size_grid(n_members: int) -> list[int]:
    """Every small size, then steps of about a fifth, up to the whole pool."""
    steps = np.arange(int(np.log2(n_members) * _SIZES_PER_DOUBLING) + 1)
    sizes = np.rint(2 ** (steps / _SIZES_PER_DOUBLING)).astype(int)
    return sorted({*sizes.tolist(), n_members})
