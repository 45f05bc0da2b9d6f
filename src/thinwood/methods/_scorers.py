"""Scoring an average with each of many members added in turn, as greedy selection does.

`IncrementalScorer` serves any metric, and its subclasses take short cuts to the same scores.
"""

from functools import reduce
from itertools import chain
from typing import ClassVar, Literal

import numpy as np

from thinwood._metrics import base as metrics
from thinwood._metrics.base import SMALLEST_PROBABILITY, Gathered, Metric, Summed, Targets
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel

Side = tuple[int, Ints, Ints]  # a class's column, the rows of other classes, and its rows

_SKIMMING = 4  # scorers skip or skim most of what is held, so it takes more to repay a thread
_CELLS_AT_ONCE = 2**17  # candidates' predictions that stay in the cache while they are scored
_ROWS_IN_A_SPAN = 8192
_MOST_SPANS = 16
_ROUNDING = 1e-6  # far more than adding and dividing can take from a lead
# The smallest probability to the power of _DEPTH, times _SMALL_PRODUCT, does not underflow.
_DEPTH = 16
_SMALL_PRODUCT = 1e-50
_LANES = 128  # independent products, so that the loop becomes vector instructions
_MOST_COMPARISONS_A_ROW = 5  # beyond this, sorting is faster
_NARROWEST_SPAN = 1e-12


class IncrementalScorer:
    """This holds what `needed` keeps of the members' outputs, as (members, rows, columns)."""

    layout: ClassVar[Literal["C", "F"]] = "C"  # of `held` in memory

    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        self.metric, self.targets, self.held = metric, targets, held
        self._evenly_weighted = bool((targets.weight == targets.weight[0]).all())
        self._is_thread_safe = isinstance(metric, Summed)  # a user's function may not be

    @staticmethod
    def needed(outputs: Floats, target: Array) -> Floats:
        return outputs

    def scores(self, sums: Floats, size: int, candidates: Ints, n_threads: int = 1) -> Floats:
        """Return the metric of `(sums + held[c]) / size` for each candidate c."""
        parts = in_parts(
            lambda start, stop: self._scores(sums, size, candidates[start:stop]),
            len(candidates),
            n_threads if self._is_thread_safe else 1,
            len(candidates) * sums.nbytes // _SKIMMING,
        )
        return np.concatenate(parts)

    def _scores(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        means = ((sums + self.held[chunk]) / size for chunk in self._chunks(candidates))
        return np.concatenate([self.metric.score(self.targets, some) for some in means])

    def _chunks(self, candidates: Ints) -> list[Ints]:
        step = max(_CELLS_AT_ONCE // self.held[0].size, 1)
        return [candidates[at : at + step] for at in range(0, len(candidates), step)]


class ConfusionScorer(IncrementalScorer):
    """This scores predicted classes from the rows on which one more member can change them."""

    layout = "F"  # members lie side by side, so a settled row or a class far behind is never read

    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        super().__init__(metric, targets, held)
        self._reach = float(np.ptp(held)) + _ROUNDING

    def scores(self, sums: Floats, size: int, candidates: Ints, n_threads: int = 1) -> Floats:
        """Score in threads that share the rows, in fixed spans so that the sums do not vary."""
        assert isinstance(self.metric, Summed)
        first, stop = candidates.min(), candidates.max() + 1
        n_spans = min(len(sums) // _ROWS_IN_A_SPAN + 1, _MOST_SPANS)

        def tally(span: int) -> Floats:
            work = len(sums) * span // n_spans, len(sums) * (span + 1) // n_spans, first, stop
            return _tallies(self.held.T, sums, size, self._reach, self.targets, work)

        n_bytes = len(candidates) * sums.nbytes // _SKIMMING
        parts = in_parts(lambda *spans: [*map(tally, range(*spans))], n_spans, n_threads, n_bytes)
        tallies = reduce(np.add, chain(*parts))
        by_candidate = np.ascontiguousarray(tallies.transpose(2, 0, 1)[candidates - first])
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.metric.finish(by_candidate)


@kernel
def _tallies(
    held: Floats, sums: Floats, size: int, reach: float, targets: Targets, work: tuple[int, ...]
) -> Floats:
    """Return the sums of `confusion` for spans of rows and members, as (3, classes, members)."""
    first_row, end_of_rows, first, stop = work
    target, weight = targets.target, targets.weight
    width, n_members = sums.shape[1], stop - first
    tallies, shared = np.zeros((3, width, n_members)), np.zeros((3, width))
    highest, y_pred = np.empty(n_members), np.empty(n_members, np.int64)
    rivals = np.empty(width, np.int64)
    for row in range(first_row, end_of_rows):
        true, share, lead, n_rivals = target[row], weight[row], -np.inf, 0
        for code in range(width):
            lead = max(lead, sums[row, code])
        for code in range(width):
            rivals[n_rivals] = code
            n_rivals += lead - sums[row, code] <= reach
        shared[1, true] += share
        if n_rivals == 1:
            shared[0, true] += share * (rivals[0] == true)
            shared[2, rivals[0]] += share
            continue
        highest[:] = -np.inf
        for code in rivals[:n_rivals]:
            added, others = held[code, row, first:stop], sums[row, code]
            for member in range(n_members):
                # Dividing can round two sums to a tie, as it does in the blend itself.
                mean = (others + added[member]) / size
                before, leader = highest[member], y_pred[member]
                y_pred[member] = code if mean > before else leader
                highest[member] = mean if mean > before else before
        for code in rivals[:n_rivals]:
            for kind in range(0 if code == true else 2, 3, 2):
                tally = tallies[kind, code]
                for member in range(n_members):
                    tally[member] += share if y_pred[member] == code else 0.0
    return tallies + shared.reshape(3, width, 1)


class LogLossScorer(IncrementalScorer):
    """This keeps only the true class's probability, and puts many rows under one logarithm."""

    @staticmethod
    def needed(outputs: Floats, target: Array) -> Floats:
        cells = np.arange(len(target)) * outputs.shape[2] + target
        return np.asarray(outputs.reshape(len(outputs), -1).take(cells, axis=1)[..., None])

    def _scores(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        held, weight = self.held.reshape(len(self.held), -1), self.targets.weight
        if self._evenly_weighted:
            logs = _log_sums(held, sums.ravel(), 1 / size, SMALLEST_PROBABILITY, candidates)
            return -logs / len(weight)
        totals = []
        for chunk in self._chunks(candidates):
            means = np.maximum((sums.ravel() + held[chunk]) / size, SMALLEST_PROBABILITY)
            totals.append((np.log(means) * weight).sum(axis=1))
        return np.asarray(-np.concatenate(totals) / weight.sum())


@kernel
def _log_sums(held: Floats, sums: Floats, scale: float, floor: float, candidates: Ints) -> Floats:
    totals, lanes = np.zeros(len(candidates)), np.empty(_LANES)
    for index in range(len(candidates)):
        member, product = held[candidates[index]], 1.0
        for start in range(0, len(sums), _DEPTH * _LANES):
            lanes[:] = 1.0
            for at in range(start, min(start + _DEPTH * _LANES, len(sums)), _LANES):
                added, others = member[at : at + _LANES], sums[at : at + _LANES]
                for lane in range(len(added)):
                    mean = (others[lane] + added[lane]) * scale
                    lanes[lane] *= mean if mean > floor else floor
            for lane in range(_LANES):
                product *= lanes[lane]
                if product < _SMALL_PRODUCT:
                    totals[index] += np.log(product)
                    product = 1.0
        totals[index] += np.log(product)
    return totals


class AucScorer(IncrementalScorer):
    """`AucScorer` finds the AUC by counting in narrow bins, or by sorting if the scores crowd."""

    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        super().__init__(metric, targets, held)
        self._is_thread_safe = True
        codes = [1] if held.shape[2] == 1 else range(held.shape[2])
        sides = [
            (column, np.flatnonzero(targets.target != code), np.flatnonzero(targets.target == code))
            for column, code in enumerate(codes)
        ]
        self._sides = [side for side in sides if len(side[1]) and len(side[2])]

    @staticmethod
    def needed(outputs: Floats, target: Array) -> Floats:
        return outputs[..., 1:].copy() if outputs.shape[2] == 2 else outputs

    def _scores(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        if not self._sides:
            return np.full(len(candidates), np.nan)
        total, weight = np.zeros(len(candidates)), self.targets.weight
        for side in self._sides:
            column, negatives, positives = side
            areas = _areas(self.held, sums, size, candidates, side, weight)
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
        return float(metrics.auc_replicates(self.targets._replace(target=target), both)[0])


@kernel
def _areas(
    held: Floats, sums: Floats, size: int, candidates: Ints, side: Side, weight: Floats
) -> Floats:
    """Return each candidate's AUC, comparing only rows that share a bin, or NaN if they crowd."""
    column, negatives, positives = side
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


def scorer_for(metric: Metric) -> type[IncrementalScorer]:
    if isinstance(metric, Summed) and metric.sums is metrics.confusion:
        return ConfusionScorer
    if isinstance(metric, Summed) and metric.sums is metrics.log_loss_sums:
        return LogLossScorer
    if isinstance(metric, Gathered) and metric.of_ensemble is metrics.auc_replicates:
        return AucScorer
    return IncrementalScorer
