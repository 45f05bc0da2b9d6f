"""A tree over binned columns. `bins` is (columns, rows), and raw predictions (outputs, rows)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._trees.tree import Tree, round_leaves
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel

MOST_BINS = 256
MOST_SPLITS = 511  # in one tree, since each costs a pass over the rows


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
        """Without its splits. Covers count these rows, and at least one: SHAP divides by them."""
        cover = np.maximum(np.bincount(self.leaves(bins), minlength=len(self.left)), 1.0)
        for node in np.flatnonzero(self.left >= 0)[::-1]:
            cover[node] = cover[self.left[node]] + cover[self.left[node] + 1]
        right = self.left + (self.left >= 0)
        return Tree(self.left, right, self.value, cover, column=self.first_output)


class SumOfTrees(NamedTuple):
    trees: Sequence[BinnedTree]
    intercept: Floats

    def rounded(self, leaf_bits: int) -> "SumOfTrees":
        """With the leaves that an export would have."""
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
        """The same sum, with trees of its own for each output."""
        trees = [
            tree._replace(value=value[:, None].copy(), first_output=output)
            for tree in self.trees
            for output, value in enumerate(tree.value.T, tree.first_output)
        ]
        return self._replace(trees=trees)


@kernel
def _find_leaves(left: Ints, column: Ints, last_left_bin: Ints, bins: Array) -> Array:
    """Every row is tried at every split. In vector instructions, that beats walking."""
    leaves = np.zeros(bins.shape[1], np.uint16)
    for node in range(len(left)):
        if left[node] >= 0:
            own, last = bins[column[node]], np.uint8(last_left_bin[node])
            here, first, second = np.uint16(node), np.uint16(left[node]), np.uint16(left[node] + 1)
            for row in range(len(leaves)):
                child = second if own[row] > last else first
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
    """The nodes that the root reaches, numbered breadth first."""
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
