"""Cutting a large sum of trees down to every smaller size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill import Effort
from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss
from thinwood._distill.solver.tree import COLUMN, LEFT, Columns, SumOfTrees
from thinwood._utils.progress import track

_FIRST_ALPHA = 1e-7  # for each row
_FIRST_TREE_PRICE = 30  # splits
# A price rises after a sweep that cuts too little, by the share of the excess that it did cut.
_RISES = (0.2, 1.6), (0.02, 3.0), (-np.inf, 6.0)
_GENTLE_RISES = (0.1, 1.25), (0.02, 2.0), (-np.inf, 4.0)
_MOST_SIZE_CUT_GENTLY = 4  # times the size that is most refined
_ALPHA_FALL = 1.6  # before each refinement
_SLACK = 0.2  # of the size, by which refining may stray from it
# Larger models gain less from refining and cost more, and smaller ones soon settle.
_SIZE_MOST_REFINED = 600
_LARGER, _SMALLER = 1.15, 0.5  # the powers by which the refinements fall off on each side
_SPARE_SPLITS = 48  # that refining may add to one tree


class _Stop(NamedTuple):
    model: SumOfTrees
    ccp_alpha: float


class PruningPath:
    """A path cuts a large model at a rising price, and stops at each of `sizes`.

    A model that is asked for branches off from the last stop above it, and only then is refined.
    So no model depends on what else is asked. None has more than `most_trees` trees, and
    refining takes none beyond `most_comparisons`.
    """

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        large: SumOfTrees,
        sizes: Sequence[int],
        refinements: float,
        effort: Effort,
        seed: int,
        most_trees: int | None = None,
        most_comparisons: int | None = None,
    ) -> None:
        large = large.without_single_leaves()
        self._problem, self._seed = (columns, loss, ridge), seed
        self._most_comparisons = most_comparisons
        self._most_trees = most_trees or len(large.n_nodes) + large.trees_per_round
        # A tree that outputs share costs more to refine, and has more values to take up a miss.
        self._most_refinements = refinements * effort.most_refinements / large.width**0.5
        self._most_refined = _SIZE_MOST_REFINED * min(large.trees_per_round, 8) ** 0.5
        self._is_careful = effort.is_careful
        self._large = _Stop(large, _FIRST_ALPHA * float(loss.weight.sum()))
        self._sizes = sorted((size for size in sizes if size < large.size), reverse=True)
        self._stops: dict[int, _Stop] = {}
        self._models: dict[tuple[int, int], SumOfTrees] = {}  # by size, and that of the stop
        used = large.splits[large.splits[:, LEFT] >= 0, COLUMN]
        usage = np.bincount(used, minlength=len(columns.bins))
        self._chances = np.sqrt(usage + 0.1 * usage.mean() + 0.01)

    def within(self, max_nodes: int, n_threads: int) -> SumOfTrees:
        stop = self._stop_above(max_nodes, n_threads)
        # Refining fills a little more room, but a much larger size gets the same model.
        size = min(max_nodes, max(2 * stop.model.size, _SIZE_MOST_REFINED), self._large.model.size)
        if (key := (size, stop.model.size)) not in self._models:
            self._models[key] = self._refined(stop, size, n_threads)
        return self._models[key]

    def rough(self, max_nodes: int, n_threads: int) -> SumOfTrees:
        """Return the model from which `within` starts to refine."""
        stop = self._stop_above(max_nodes, n_threads)
        return self._cut(stop, min(max_nodes, stop.model.size), _SPARE_SPLITS, n_threads)[0].model()

    def _stop_above(self, max_nodes: int, n_threads: int) -> _Stop:
        sizes, stop = [size for size in self._sizes if size >= max_nodes], self._large
        for size in track(sizes, "", len(sizes), share=0.6):
            if size not in self._stops:
                fit, ccp_alpha = self._cut(stop, size, 0, n_threads)
                self._stops[size] = _Stop(fit.model(), ccp_alpha)
            stop = self._stops[size]
            if stop.model.size <= max_nodes:
                break
        return stop

    def _cut(
        self, stop: _Stop, size: int, n_spare: int, n_threads: int
    ) -> tuple[Backfitting, float]:
        rng = np.random.default_rng([self._seed, size, n_spare])

        def fitting(model: SumOfTrees) -> Backfitting:
            columns, loss, ridge = self._problem
            growth = n_spare, self._chances, rng, n_threads
            return Backfitting(columns, loss, ridge, model, *growth, 0, self._most_comparisons)

        fit = fitting(stop.model)
        ccp_alpha, tree_price = stop.ccp_alpha, _FIRST_TREE_PRICE * stop.ccp_alpha
        while (before := fit.n_trees) > self._most_trees:
            fit.sweep(ccp_alpha, 0, size, tree_price, self._most_trees)
            tree_price *= 2 * _rise(_RISES, before, fit.n_trees, self._most_trees)
        ccp_alpha = self._cut_to(fit, size, ccp_alpha)
        if self._most_comparisons and n_spare:  # cutting has freed some, for trees to grow into
            fit = fitting(fit.model())
        return fit, ccp_alpha

    def _refined(self, stop: _Stop, size: int, n_threads: int) -> SumOfTrees:
        ratio, slack = self._most_refined / size, int(_SLACK * size) + 2
        n_refinements = round(self._most_refinements * min(ratio**_LARGER, ratio**-_SMALLER))
        n_last_sweeps = bool(n_refinements) + self._is_careful  # which settle the leaves
        if not n_last_sweeps and stop.model.size <= size and stop is not self._large:
            return stop.model
        fit, ccp_alpha = self._cut(stop, size, _SPARE_SPLITS, n_threads)
        for remaining in range(n_refinements, 0, -1):
            ccp_alpha /= _ALPHA_FALL * min(size / fit.size, 2) ** 4  # and further, if there is room
            if remaining == 1:
                fit.sweep(ccp_alpha, size, size, moves=True)
            else:
                fit.sweep(ccp_alpha, max(size - slack, min(size, 3)), size + slack, moves=True)
                ccp_alpha = self._cut_to(fit, size, ccp_alpha)
        for _ in range(n_last_sweeps):
            fit.sweep(ccp_alpha, size, size)
        return fit.model()

    def _cut_to(self, fit: Backfitting, size: int, ccp_alpha: float) -> float:
        """Cut until the model fits, and return the price of a split at which it does."""
        is_gentle = self._is_careful and size <= _MOST_SIZE_CUT_GENTLY * self._most_refined
        rises = _GENTLE_RISES if is_gentle else _RISES
        while (before := fit.size) > size:
            fit.sweep(ccp_alpha, size, size)
            if fit.size > size:
                ccp_alpha *= _rise(rises, before, fit.size, size)
        return ccp_alpha


def _rise(rises: Sequence[tuple[float, float]], before: int, after: int, goal: int) -> float:
    return next(rise for share, rise in rises if before - after >= share * (before - goal))
