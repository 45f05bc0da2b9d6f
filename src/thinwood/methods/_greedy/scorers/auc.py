"""The area under the ROC curve by counting in narrow bins, or by sorting if scores crowd."""

import numpy as np

from thinwood._metrics.base import Metric, Targets
from thinwood._metrics.ranking import auc_replicates
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel
from thinwood.methods._greedy.scorers.base import IncrementalScorer

_MOST_COMPARISONS_A_ROW = 5  # beyond this, sorting is faster
_NARROWEST_SPAN = 1e-12


class AucScorer(IncrementalScorer):
    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        super().__init__(metric, targets, held)
        codes = [1] if held.shape[2] == 1 else range(held.shape[2])
        sides = [
            (column, np.flatnonzero(targets.target != code), np.flatnonzero(targets.target == code))
            for column, code in enumerate(codes)
        ]
        self._sides = [side for side in sides if len(side[1]) and len(side[2])]

    @staticmethod
    def needed(outputs: Floats, target: Array) -> Floats:
        return outputs[..., 1:].copy() if outputs.shape[2] == 2 else outputs

    @property
    def _is_thread_safe(self) -> bool:
        return True

    def _scores(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        if not self._sides:
            return np.full(len(candidates), np.nan)
        total, weight = np.zeros(len(candidates)), self.targets.weight
        for column, negatives, positives in self._sides:
            areas = _areas(self.held, sums, size, candidates, column, negatives, positives, weight)
            for at in np.flatnonzero(np.isnan(areas)):
                means = (sums[:, column] + self.held[candidates[at], :, column]) / size
                areas[at] = self._by_sorting(means, negatives, positives)
            total += areas
        return total / len(self._sides)

    def _by_sorting(self, means: Floats, negatives: Ints, positives: Ints) -> float:
        if self._evenly_weighted:  # values sort several times as fast as their order is found
            return _area_of_sorted(np.sort(means[negatives]), np.sort(means[positives]))
        target = np.zeros(len(means), np.uint8)
        target[positives] = 1
        both = np.broadcast_to(means[:, None], (len(means), 2))
        return float(auc_replicates(self.targets._replace(target=target), both)[0])


@kernel
def _areas(
    held: Floats,
    sums: Floats,
    size: int,
    candidates: Ints,
    column: int,
    negatives: Ints,
    positives: Ints,
    weight: Floats,
) -> Floats:
    """NaN where the bins are too crowded. Only rows that share a bin are compared."""
    areas, n_bins, n_low = np.full(len(candidates), np.nan), len(sums), len(negatives)
    rows = np.concatenate((negatives, positives))
    others, weights = np.empty(len(rows)), np.empty(len(rows))
    low_weight = high_weight = 0.0
    for at, row in enumerate(rows):
        others[at], weights[at] = sums[row, column], weight[row]
        low_weight += weight[row] * (at < n_low)
        high_weight += weight[row] * (at >= n_low)
    # The bins span the average so far, and the outer ones take whatever falls beyond it.
    start, scale, span = 0.0, float(n_bins), np.ptp(others)
    if size > 1 and span > _NARROWEST_SPAN:
        start, scale = others.min() / (size - 1), n_bins * (size - 1) / span
    # Indices are unsigned, which spares a test for counting from the end.
    means, bins = np.empty(len(rows)), np.empty(len(rows), np.uint32)
    # The negatives of a bin form a chain, from the latest to the one before it, up to `end`.
    end, below, linked = np.uint32(n_low), np.empty(n_bins), np.empty(n_low)
    latest, earlier = np.empty(n_bins, np.uint32), np.empty(n_low, np.uint32)
    for index in range(len(candidates)):
        member = held[candidates[index]]
        for at in range(len(rows)):
            means[at] = member[np.uint64(rows[at]), column]
        for at in range(len(rows)):
            means[at] = (others[at] + means[at]) / size
            bins[at] = np.int32(min(max((means[at] - start) * scale, 0.0), n_bins - 1.0))
        latest[:], below[:] = end, 0.0
        for at in range(n_low):
            last = latest[bins[at]]
            if (means[last] == means[at]) & (last != end):  # equal scores share a link
                linked[last] += weights[at]
            else:
                earlier[at], latest[bins[at]], linked[at] = last, at, weights[at]
            below[bins[at]] += weights[at]
        passed = 0.0
        for place in range(n_bins):
            below[place], passed = passed, passed + below[place]
        # The allowance is earned row by row, so that a hopeless count stops early.
        ordered, allowance = 0.0, len(rows) // 4
        earned = _MOST_COMPARISONS_A_ROW * len(rows) // len(positives)
        for at in range(n_low, len(rows)):
            beaten, rival, mean = below[bins[at]], latest[bins[at]], means[at]
            while rival != end:
                beaten += linked[rival] * 0.5 * ((means[rival] < mean) + (means[rival] <= mean))
                rival, allowance = earlier[rival], allowance - 1
            ordered += weights[at] * beaten
            allowance += earned
            if allowance < 0:
                break
        else:
            areas[index] = ordered / (low_weight * high_weight)
    return areas


@kernel
def _area_of_sorted(negatives: Floats, positives: Floats) -> float:
    lower = not_higher = twice_ordered = 0
    for score in positives:
        while lower < len(negatives) and negatives[lower] < score:
            lower += 1
        while not_higher < len(negatives) and negatives[not_higher] <= score:
            not_higher += 1
        twice_ordered += lower + not_higher
    return twice_ordered / (2 * len(negatives) * len(positives))
