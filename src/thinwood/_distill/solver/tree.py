"""Trees over binned columns. `bins` is (columns, rows), and raw predictions (outputs, rows)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._trees.tree import Tree, round_leaves
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.jit import kernel

MOST_BINS = 256
_ROUNDING = 1e-9  # of a tree's largest value


class BinnedTree(NamedTuple):
    """Arrays are by node. Children come after their parent, and a right child after its sibling."""

    left: Ints  # -1 at a leaf
    column: Ints
    last_left_bin: Ints
    value: Floats  # (nodes, outputs)
    first_output: int  # that it adds to

    @classmethod
    def blank(cls, n_outputs: int, first_output: int = 0) -> "BinnedTree":
        zero = np.zeros(1, np.int64)
        return cls(zero - 1, zero, zero, np.zeros((1, n_outputs)), first_output)

    @property
    def n_splits(self) -> int:
        return len(self.left) // 2

    @property
    def outputs(self) -> slice:
        return slice(self.first_output, self.first_output + self.value.shape[1])

    def leaves(self, bins: Array) -> Array:
        return _find_leaves(self.left, self.column, self.last_left_bin, bins)

    def as_tree(self, bins: Array) -> Tree:
        """Return a tree without splits. Covers count these rows, but SHAP needs at least one."""
        cover = np.maximum(np.bincount(self.leaves(bins), minlength=len(self.left)), 1.0)
        for node in np.flatnonzero(self.left >= 0)[::-1]:
            cover[node] = cover[self.left[node]] + cover[self.left[node] + 1]
        right = self.left + (self.left >= 0)
        return Tree(self.left, right, self.value, cover, column=self.first_output)


class SumOfTrees(NamedTuple):
    trees: Sequence[BinnedTree]
    intercept: Floats

    @property
    def width(self) -> int:
        """The width is the number of outputs that one tree adds to."""
        return int(self.trees[0].value.shape[1]) if self.trees else len(self.intercept)

    @property
    def trees_per_round(self) -> int:
        return len(self.intercept) // self.width

    def rounded(self, leaf_bits: int) -> "SumOfTrees":
        """Return the sum with the leaves that an export would have."""
        leaves = [tree.value[tree.left < 0] for tree in self.trees]
        (every_step, offsets, unit), trees = round_leaves(leaves, leaf_bits), []
        for tree, steps, offset in zip(self.trees, every_step, offsets, strict=True):
            trees.append(tree._replace(value=tree.value.copy()))
            trees[-1].value[tree.left < 0] = offset + steps / unit
        return self._replace(trees=trees)

    def raw_prediction(self, bins: Array, dtype: type = np.float64) -> Array:
        raw_prediction: Array = np.repeat(self.intercept.astype(dtype)[:, None], bins.shape[1], 1)
        for tree in self.trees:
            add_values(tree.leaves(bins), tree.value, raw_prediction[tree.outputs])
        return raw_prediction

    def by_output(self) -> "SumOfTrees":
        """Return the same sum, with separate trees for each output."""
        trees = [
            tree._replace(value=value[:, None].copy(), first_output=output)
            for tree in self.trees
            for output, value in enumerate(tree.value.T, tree.first_output)
        ]
        return self._replace(trees=trees)


@kernel
def _find_leaves(left: Ints, column: Ints, last_left_bin: Ints, bins: Array) -> Array:
    """Return each row's leaf. In vector instructions, trying every split beats walking."""
    leaves = np.zeros(bins.shape[1], np.uint16)
    for node in range(len(left)):
        if left[node] >= 0:
            row_bins, last = bins[column[node]], np.uint8(last_left_bin[node])
            here, first, second = np.uint16(node), np.uint16(left[node]), np.uint16(left[node] + 1)
            for row in range(len(leaves)):
                child = second if row_bins[row] > last else first
                leaves[row] = child if leaves[row] == here else leaves[row]
    return leaves


@kernel
def add_values(leaves: Array, value: Floats, raw_prediction: Array) -> None:
    for output in range(value.shape[1]):
        raw = raw_prediction[output]
        for row in range(len(leaves)):
            raw[row] += value[leaves[row], output]


@kernel
def within_reach(
    left: Ints, column: Ints, last_left_bin: Ints, value: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the nodes that the root reaches, numbered breadth first."""
    order, new_left = np.zeros(len(left), np.int64), np.full(len(left), -1)
    n_nodes = 1
    for at in range(len(left)):
        if at == n_nodes:
            break
        child = left[order[at]]
        if child >= 0:
            new_left[at], order[n_nodes], order[n_nodes + 1] = n_nodes, child, child + 1
            n_nodes += 2
    reached = order[:n_nodes]
    return new_left[:n_nodes], column[reached], last_left_bin[reached], value[reached]


def monotone_directions(model: SumOfTrees, feature_of_column: Ints) -> Ints:
    """Return by column 1 if no tree ever falls along its feature, -1 if none rises, or else 0."""
    feature = np.unique(feature_of_column, return_inverse=True)[1]
    moves = np.zeros((feature.max() + 1, 2), bool)  # by feature: whether some tree falls, or rises
    for tree in model.trees:
        used = np.unique(tree.column[tree.left >= 0])
        if not moves[feature[used]].all():
            column = used.searchsorted(tree.column)
            _mark_moves(tree.left, column, tree.last_left_bin, tree.value, feature[used], moves)
    return np.asarray(np.diff(moves.astype(np.int64))[feature, 0])


@kernel
def _mark_moves(
    left: Ints, column: Ints, last_left_bin: Ints, value: Floats, feature: Ints, moves: Bools
) -> None:
    """Mark the features along which a tree falls or rises, between leaves that only they part."""
    low, high = np.zeros((len(left), len(feature))), np.full((len(left), len(feature)), MOST_BINS)
    leaves, slack = [0][:0], _ROUNDING * np.abs(value).max()
    for node in range(len(left)):
        child, at = left[node], column[node]
        if child >= 0:
            low[child : child + 2], high[child : child + 2] = low[node], high[node]
            high[child, at] = min(high[node, at], last_left_bin[node])
            low[child + 1, at] = max(low[node, at], last_left_bin[node] + 1)
        elif (low[node] <= high[node]).all():  # a symmetric tree has leaves that no row reaches
            leaves.append(node)
    for first in leaves:
        for second in leaves:
            n_parting, along = 0, -1
            for at in range(len(feature)):
                if high[first, at] < low[second, at]:
                    n_parting, along = n_parting + 1, at
                if n_parting > 1 or high[second, at] < low[first, at]:
                    along = -1
                    break
            for output in range(value.shape[1] if along >= 0 else 0):
                step = value[second, output] - value[first, output]
                moves[feature[along], int(step > 0)] |= abs(step) > slack
