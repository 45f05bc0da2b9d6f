"""From a large model down to every smaller size, by cutting at a rising price, and polishing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss
from thinwood._distill.solver.splitting import Columns
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._utils.execution import track

_FIRST_ALPHA = 1e-7  # for each row
_RISE, _QUICK_RISE, _FALL = 1.2, 2.0, 1.3  # of `ccp_alpha`
_STALLED = 0.05  # of the excess nodes, in one sweep
_SLACK = 0.1  # of the size, by which polishing may stray from it
# Larger models gain less from polishing and cost more, and smaller ones soon settle.
_SIZE_MOST_POLISHED = 600
_LAST_SWEEPS = 2


class _Stop(NamedTuple):
    model: SumOfTrees
    ccp_alpha: float


class PruningPath:
    """It stops at each of `sizes`. Others branch off, so none depends on what else is asked."""

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        large: SumOfTrees,
        sizes: Sequence[int],
        most_polishes: int,
        seed: int,
        n_threads: int,
    ) -> None:
        self._problem, self._seed, self._n_threads = (columns, loss, ridge), seed, n_threads
        # A tree that outputs share costs more to polish, and has more values to take up a miss.
        width = large.trees[0].value.shape[1] if large.trees else 1
        self._most_polishes = most_polishes / width**0.5
        self._large = _Stop(large, _FIRST_ALPHA * loss.total_weight)
        self._n_large = Backfitting(*self._problem, large, np.random.default_rng(seed)).n_nodes
        self._sizes = sorted((size for size in sizes if size < self._n_large), reverse=True)
        self._stops: dict[int, _Stop] = {}
        used = [tree.column[tree.left >= 0] for tree in large.trees]
        usage = np.bincount(np.concatenate([np.zeros(0, int), *used]), minlength=len(columns.bins))
        self._chances = np.sqrt(usage + 0.1 * usage.mean() + 0.01)

    def within(self, max_nodes: int) -> SumOfTrees:
        max_nodes, stop = min(max_nodes, self._n_large), self._large
        sizes = [*(size for size in self._sizes if size > max_nodes), max_nodes]
        for size in track(sizes, "Cutting the trees to size", len(sizes)):
            if size not in self._stops:
                self._stops[size] = self._next(stop, size)
            stop = self._stops[size]
        return stop.model

    def _next(self, stop: _Stop, size: int) -> _Stop:
        rng = np.random.default_rng([self._seed, size])
        fit = Backfitting(*self._problem, stop.model, rng, self._n_threads)
        ccp_alpha = _cut_to(fit, size, stop.ccp_alpha)
        ratio = _SIZE_MOST_POLISHED / size
        n_polishes = round(self._most_polishes * min(ratio, ratio**-0.5))
        slack = int(_SLACK * size) + 2
        for polish in range(n_polishes, 0, -1):
            if polish == 1:
                fit.sweep(ccp_alpha / 2, size, size, self._chances)
            else:
                ccp_alpha /= _FALL
                fit.sweep(ccp_alpha, max(size - slack, min(size, 3)), size + slack, self._chances)
                ccp_alpha = _cut_to(fit, size, ccp_alpha)
        for _ in range(_LAST_SWEEPS if n_polishes else 1):
            fit.sweep(ccp_alpha, size, size)
        return _Stop(fit.model, ccp_alpha)


def _cut_to(fit: Backfitting, size: int, ccp_alpha: float) -> float:
    """Returns the price of a split at which the model came to fit."""
    while (before := fit.n_nodes) > size:
        fit.sweep(ccp_alpha, size, size)
        if fit.n_nodes > size:
            is_stalled = before - fit.n_nodes < _STALLED * (before - size)
            ccp_alpha *= _QUICK_RISE if is_stalled else _RISE
    return ccp_alpha
