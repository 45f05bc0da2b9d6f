"""Metrics of the predicted class, from the rows on which one more member can change it."""

from functools import reduce
from itertools import chain

import numpy as np

from thinwood._metrics.base import Metric, Summed, Targets
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel
from thinwood.methods._greedy.scorers.base import SKIMMING, IncrementalScorer

_FEWEST_ROWS = 8192
_MOST_SPANS = 16
_ROUNDING = 1e-6  # far more than adding and dividing can take from a lead


class ConfusionScorer(IncrementalScorer):
    layout = "F"  # members lie side by side, so a settled row or a class far behind is never read

    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        super().__init__(metric, targets, held)
        self._reach = float(np.ptp(held)) + _ROUNDING

    def scores(self, sums: Floats, size: int, candidates: Ints, n_threads: int = 1) -> Floats:
        """Threads share the rows, in spans that are fixed so that the sums are."""
        assert isinstance(self.metric, Summed)
        first, stop, targets = candidates.min(), candidates.max() + 1, self.targets
        n_spans = min(len(sums) // _FEWEST_ROWS + 1, _MOST_SPANS)

        def tally(span: int) -> Floats:
            work = len(sums) * span // n_spans, len(sums) * (span + 1) // n_spans, first, stop
            return _tallies(
                self.held.T, sums, size, self._reach, targets.target, targets.weight, work
            )

        n_bytes = len(candidates) * sums.nbytes // SKIMMING
        parts = in_parts(lambda *spans: [*map(tally, range(*spans))], n_spans, n_threads, n_bytes)
        tallies = reduce(np.add, chain(*parts))
        by_candidate = np.ascontiguousarray(tallies.transpose(2, 0, 1)[candidates - first])
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.metric.finish(by_candidate)


@kernel
def _tallies(
    held: Floats,
    sums: Floats,
    size: int,
    reach: float,
    target: Array,
    weight: Floats,
    work: tuple[int, int, int, int],
) -> Floats:
    """(3, classes, members): the sums of `sums.confusion`, for a span of rows and of members."""
    first_row, end_of_rows, first, stop = work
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
            own, others = held[code, row, first:stop], sums[row, code]
            for member in range(n_members):
                # Dividing can round two sums to a tie, as it does in the blend itself.
                mean = (others + own[member]) / size
                before, leader = highest[member], y_pred[member]
                y_pred[member] = code if mean > before else leader
                highest[member] = mean if mean > before else before
        for code in rivals[:n_rivals]:
            for kind in range(0 if code == true else 2, 3, 2):
                tally = tallies[kind, code]
                for member in range(n_members):
                    tally[member] += share if y_pred[member] == code else 0.0
    for kind in range(3):
        for code in range(width):
            for member in range(n_members):
                tallies[kind, code, member] += shared[kind, code]
    return tallies
