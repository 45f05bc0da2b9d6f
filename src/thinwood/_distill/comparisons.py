"""Students within a limit on comparisons, which trades the depth of trees against their number."""

from collections.abc import Callable
from functools import partial

import numpy as np

from thinwood._distill import MOST_SPLITS, Options
from thinwood._distill.path import PruningPath
from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss
from thinwood._distill.solver.tree import Columns, SumOfTrees
from thinwood._utils.progress import step

_DEPTHS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20
_MOST_TREES, _MOST_LEAVES = 300, 6000  # of all the trees that are grown together
_NODES_FOR_A_COMPARISON = 16  # a student that has more cannot meet the limit by chance
_SWEEPS = 6  # that move the splits of newly grown trees
_FULL_STEPS = 2.5  # the sum of the trees' learning rates, where there are enough of them


class LimitedPaths:
    """There is a path for each depth, with as many trees as the limit allows. The best one wins."""

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        large: Callable[[], SumOfTrees],
        path_from: Callable[..., PruningPath],
        shares_trees: bool,
        may_grow: bool,
        most_comparisons: int,
        options: Options,
    ) -> None:
        self._problem, self._large, self._options = (columns, loss, ridge), large, options
        self._path_from, self._most = path_from, most_comparisons
        self._shares_trees, self._may_grow = shares_trees, may_grow
        self._n_groups = 1 if shares_trees else len(loss.best_constant)
        self._per_output = most_comparisons // self._n_groups
        self._depths = sorted({min(depth, self._per_output) for depth in _DEPTHS})
        self._paths: dict[int | None, PruningPath] = {}

    def within(self, max_nodes: int, n_threads: int) -> SumOfTrees:
        if max_nodes <= _NODES_FOR_A_COMPARISON * self._most:
            with step(share=0.3):
                path = self._path(None, n_threads)
                if path.rough(max_nodes, n_threads).depths.sum() <= self._most:
                    return path.within(max_nodes, n_threads)
        errors = dict[int, float]()

        def error(at: int) -> float:
            if at not in errors and 0 <= at < len(self._depths):
                with step(share=0.2):
                    model = self._path(self._depths[at], n_threads).rough(max_nodes, n_threads)
                columns, loss, _ = self._problem
                errors[at] = loss.at(model.raw_prediction(columns.bins, n_threads))
            return errors.get(at, np.inf)

        # Trees that are full at one level less would have about these nodes.
        depths = np.array(self._depths)
        best = int(np.abs(np.log(self._most / depths * 2.0**depths / max_nodes)).argmin())
        while (near := min(best, best - 1, best + 1, key=error)) != best:
            best = near
        return self._path(self._depths[best], n_threads).within(max_nodes, n_threads)

    def _path(self, depth: int | None, n_threads: int) -> PruningPath:
        if depth not in self._paths:
            path_from = partial(self._path_from, most_comparisons=self._most)
            if depth is None:
                self._paths[depth] = path_from(self._large())
            elif self._may_grow:
                self._paths[depth] = path_from(self._grown(depth, n_threads))
            else:
                large = self._large()
                trees = [tree.cut(tree.levels() < depth) for tree in large.trees]
                start = SumOfTrees.of(trees, large.intercept)
                self._paths[depth] = path_from(start, most_trees=max(self._most // depth, 1))
        return self._paths[depth]

    def _grown(self, depth: int, n_threads: int) -> SumOfTrees:
        columns, loss, _ = self._problem
        n_trees = min(max(round(self._per_output / depth), 1), _MOST_TREES)
        n_leaves = min(2 ** (depth + 1), MOST_SPLITS + 1, _MOST_LEAVES // n_trees)
        rng = np.random.default_rng([self._options.seed, depth])
        start, chances = SumOfTrees.constant(loss.best_constant), np.ones(len(columns.bins))
        limit = min(self._per_output, n_trees * (depth + 1))
        fit = Backfitting(
            *self._problem, start, n_leaves - 1, chances, rng, n_threads, n_trees, limit
        )
        fit.grow(np.arange(n_trees), 1, n_leaves, float(np.clip(_FULL_STEPS / n_trees, 0.2, 1)))
        for _ in range(_SWEEPS if self._options.effort.is_careful else _SWEEPS // 3):
            fit.sweep(1e-6 * float(loss.weight.sum()), 0, 2 * n_leaves * n_trees, moves=True)
        return fit.model() if self._shares_trees else fit.model().by_output()
