"""Improving a sum of trees one tree at a time."""

from collections.abc import Sequence

import numpy as np

from thinwood._distill.solver.cutting import add_step, cut_and_fit, node_sums
from thinwood._distill.solver.loss import Loss
from thinwood._distill.solver.splitting import COLUMNS_AT_ONCE, Columns, resplit
from thinwood._distill.solver.tree import MOST_SPLITS, BinnedTree, SumOfTrees, within_reach
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_parts

_SHARE_OFFERED = 0.35  # of the columns, at each node
_MOST_OFFERED = 32
_TREES_A_GRADIENT = 8
_TREES_AT_ONCE = 4  # whose splits move from the same gradient, so that threads can share them
_NEW_SPLITS = 4  # in a tree, in one sweep
_WORTH_TRYING = 0.3  # of `ccp_alpha`: a split that does not pay may open the way to some that do
_BYTES_A_ROW = 256  # that moving a tree's splits reads


class Backfitting:
    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        start: SumOfTrees,
        rng: np.random.Generator,
        n_threads: int = 1,
    ) -> None:
        self._columns, self._loss, self._ridge = columns, loss, float(ridge)
        self._rng, self._n_threads = rng, n_threads
        self._trees, self._intercept = list(start.trees), start.intercept
        self._raw_prediction = start.raw_prediction(columns.bins, np.float32)
        n_outputs = len(start.intercept)
        self._width = start.trees[0].value.shape[1] if start.trees else n_outputs
        self._trees_by_output = np.zeros(n_outputs // self._width, np.int64)
        self._n_splits = 0
        for tree in self._trees:
            self._count(tree, 1)
        n_offered = min(_SHARE_OFFERED * len(columns.bins), _MOST_OFFERED)
        self._n_offered = COLUMNS_AT_ONCE * max(round(n_offered / COLUMNS_AT_ONCE), 1)

    @property
    def model(self) -> SumOfTrees:
        return SumOfTrees(tuple(self._trees), self._intercept)

    @property
    def n_nodes(self) -> int:
        """Where outputs have their own trees, single leaves fill the gaps in each round."""
        n_rounds = max(int(self._trees_by_output.max()), 1)
        return n_rounds * len(self._trees_by_output) + 2 * self._n_splits

    def boost(self, n_trees: int, n_leaves: int, learning_rate: float, chances: Floats) -> None:
        """Add trees. `chances` are those of the columns to be offered to a node."""
        self._linearise()
        blanks = [BinnedTree.blank(self._width)] * n_trees
        for tree in self._resplit(blanks, n_leaves - 1, 1e-9, chances):
            tree = self._cut(tree, 0.0, (0, MOST_SPLITS), learning_rate)
            self._trees.append(tree)
            self._count(tree, 1)

    def sweep(
        self, ccp_alpha: float, fewest_nodes: int, most_nodes: int, chances: Floats | None = None
    ) -> None:
        """Cut and refit every tree. With `chances`, its splits are moved and added to first.

        A size outside the bounds only moves toward them.
        """
        order = self._rng.permutation(len(self._trees))
        stale_after = _TREES_A_GRADIENT * -(-len(self._trees_by_output) // _TREES_AT_ONCE)
        for start in range(0, max(len(order), 1), _TREES_AT_ONCE):
            if not start % stale_after:
                self._linearise()
            places = order[start : start + _TREES_AT_ONCE].tolist()
            trees = [self._trees[place] for place in places]
            if chances is not None:
                trees = self._resplit(trees, _NEW_SPLITS, _WORTH_TRYING * ccp_alpha, chances)
            for place, tree in zip(places, trees, strict=True):
                old, n_nodes = self._trees[place], self.n_nodes
                if tree is not old:
                    self._add(old, old.leaves(self._columns.bins), -old.value)
                fewest = old.n_splits - max((n_nodes - fewest_nodes + 1) // 2, 0)
                most = old.n_splits + max((most_nodes - n_nodes) // 2, 0) * (old.n_splits > 0)
                self._trees[place] = self._cut(tree, ccp_alpha, (fewest, most))
                self._count(old, -1)
                self._count(self._trees[place], 1)
        self._trees = [tree for tree in self._trees if tree.n_splits]

    def _linearise(self) -> None:
        """Take the quadratic loss at the current prediction, and refit the intercept to it."""
        self._gradient, self._hessian = self._loss.derivatives(self._raw_prediction)
        step = -self._gradient.sum(axis=1) / self._hessian.sum(axis=1)
        self._intercept = self._intercept + step
        self._raw_prediction += step[:, None]
        self._gradient += self._hessian * step[:, None]

    def _resplit(
        self, trees: Sequence[BinnedTree], n_new: int, least_gain: float, chances: Floats
    ) -> list[BinnedTree]:
        """With other splits, and with values of zero, as they are not yet in the prediction."""
        offered = [self._offer(min(t.n_splits + n_new, MOST_SPLITS), chances) for t in trees]

        def one(tree: BinnedTree, own: Ints) -> BinnedTree:
            derivatives = self._gradient[tree.outputs], self._hessian[tree.outputs]
            new = resplit(*tree[:4], self._columns, *derivatives, own, self._ridge, least_gain)
            return BinnedTree(*new[:3], np.zeros_like(new[3]), tree.first_output)

        def some(start: int, stop: int) -> list[BinnedTree]:
            return list(map(one, trees[start:stop], offered[start:stop]))

        n_bytes = _BYTES_A_ROW * len(trees) * self._columns.bins.shape[1]
        return [t for part in in_parts(some, len(trees), self._n_threads, n_bytes) for t in part]

    def _offer(self, n_splits: int, chances: Floats) -> Ints:
        """(nodes, columns), by systematic sampling, which seldom draws a column twice."""
        order, n_nodes = self._rng.permutation(len(chances)), 2 * n_splits + 1
        bounds = np.cumsum(chances[order])
        marks = self._rng.random((n_nodes, 1)) + np.arange(self._n_offered) / self._n_offered
        return np.asarray(order[bounds[:-1].searchsorted(marks % 1 * bounds[-1])])

    def _cut(
        self, tree: BinnedTree, ccp_alpha: float, n_splits: tuple[int, int], rate: float = 1.0
    ) -> BinnedTree:
        leaves, own = tree.leaves(self._columns.bins), tree.outputs
        sums = node_sums(tree.left, tree.value, leaves, self._gradient[own], self._hessian[own])
        direction = self._columns.monotonic_cst[tree.column]
        left, value = cut_and_fit(tree.left, direction, *sums, self._ridge, ccp_alpha, n_splits)
        value *= rate
        self._add(tree, leaves, value - tree.value)
        return BinnedTree(*within_reach(left, *tree[1:3], value), tree.first_output)

    def _add(self, tree: BinnedTree, leaves: Array, step: Floats) -> None:
        own = tree.outputs
        add_step(leaves, step, self._raw_prediction[own], self._gradient[own], self._hessian[own])

    def _count(self, tree: BinnedTree, sign: int) -> None:
        self._n_splits += sign * tree.n_splits
        self._trees_by_output[tree.first_output] += sign * (tree.n_splits > 0)
