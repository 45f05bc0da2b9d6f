"""Log-loss from the probabilities of the true class, with many rows under one logarithm."""

import numpy as np

from thinwood._metrics.base import SMALLEST_PROBABILITY
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel
from thinwood.methods._greedy.scorers.base import IncrementalScorer

# The smallest probability to the power of _DEPTH, times _SMALL_PRODUCT, does not underflow.
_DEPTH = 16
_SMALL_PRODUCT = 1e-50
_LANES = 128  # independent products, so that the loop becomes vector instructions


class LogLossScorer(IncrementalScorer):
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
                own, others = member[at : at + _LANES], sums[at : at + _LANES]
                for lane in range(len(own)):
                    mean = (others[lane] + own[lane]) * scale
                    lanes[lane] *= mean if mean > floor else floor
            for lane in range(_LANES):
                product *= lanes[lane]
                if product < _SMALL_PRODUCT:
                    totals[index] += np.log(product)
                    product = 1.0
        totals[index] += np.log(product)
    return totals
