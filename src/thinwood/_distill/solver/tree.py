"""Trees over binned columns. `bins` is (columns, rows), and raw predictions (outputs, rows)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._trees.tree import Tree, round_leaves
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import borrowing_kernel, subroutine
from thinwood._utils.vectors import add_four

MOST_BINS = 256
# The fields of `splits`, which is (nodes, 3). Children come after their parent, and a right child
# straight after its sibling. LEFT counts from the tree's root, and is -1 at a leaf.
LEFT, COLUMN, LAST_LEFT_BIN = range(3)
_CELLS_IN_CACHE = 2**12


class Columns(NamedTuple):
    bins: Array  # (columns, rows)
    n_bins: Ints
    monotonic_cst: Ints  # 1 where the prediction may only rise with the bin, -1 where only fall


class BinnedTree(NamedTuple):
    splits: Ints
    value: Floats  # (nodes, outputs)
    first_output: int  # that it adds to

    @property
    def left(self) -> Ints:
        return self.splits[:, LEFT]

    def leaves(self, bins: Array) -> Array:
        numbers, one = np.arange(len(self.splits), dtype=np.float64)[:, None], np.zeros(1)
        numbered = SumOfTrees.of([BinnedTree(self.splits, numbers, 0)], one)
        return numbered.raw_prediction(bins).ravel().astype(np.int64)

    def levels(self) -> Ints:
        """Return the depth of each node."""
        levels, parents = np.zeros(len(self.left), np.int64), np.zeros(1, np.int64)
        while len(parents := parents[self.left[parents] >= 0]):
            depth = levels[parents[0]] + 1
            levels[parents := np.append(self.left[parents], self.left[parents] + 1)] = depth
        return levels

    def cut(self, is_kept: Bools) -> "BinnedTree":
        """Return the tree without the other splits, and all that is below them."""
        parents, is_reached = np.flatnonzero(self.left >= 0), np.ones(len(self.left), bool)
        children = self.left[parents] + np.array([[0], [1]])
        while (is_reached[children] > (is_reached & is_kept)[parents]).any():
            is_reached[children] = (is_reached & is_kept)[parents]
        splits = self.splits.copy()
        splits[:, LEFT] = np.where(
            is_kept & (self.left >= 0), is_reached.cumsum()[self.left] - 1, -1
        )
        return BinnedTree(splits[is_reached], self.value[is_reached], self.first_output)

    def as_tree(self, bins: Array) -> Tree:
        """Return a tree without splits. Covers count these rows, but SHAP needs at least one."""
        left, counts = self.left.copy(), np.bincount(self.leaves(bins), minlength=len(self.left))
        cover = self.summed(np.maximum(counts, 1.0))
        return Tree(left, left + (left >= 0), self.value, cover, column=self.first_output)

    def summed(self, by_node: Array) -> Floats:
        """Return the array in which each split holds the sum of the leaves below it."""
        sums, left = by_node.copy(), self.left
        for node in np.flatnonzero(left >= 0)[::-1]:
            sums[node] = sums[left[node]] + sums[left[node] + 1]
        return sums


class SumOfTrees(NamedTuple):
    """The nodes of all the trees are laid end to end."""

    splits: Ints
    value: Floats  # (nodes, width)
    n_nodes: Ints  # by tree
    first_output: Ints  # by tree
    intercept: Floats

    @classmethod
    def of(cls, trees: Sequence[BinnedTree], intercept: Floats) -> "SumOfTrees":
        splits, value, first_output = zip(*trees, strict=True)
        n_nodes = np.array(list(map(len, splits)))
        return cls(np.vstack(splits), np.vstack(value), n_nodes, np.array(first_output), intercept)

    @classmethod
    def constant(cls, intercept: Floats) -> "SumOfTrees":
        """Return a sum of no trees. Any that are added will be shared by all outputs."""
        none = np.zeros(0, np.int64)
        return cls(none.reshape(0, 3), np.zeros((0, len(intercept))), none, none, intercept)

    @property
    def trees(self) -> list[BinnedTree]:
        ends = np.cumsum(self.n_nodes).tolist()
        return [
            BinnedTree(self.splits[start:end], self.value[start:end], output)
            for start, end, output in zip(
                [0, *ends], ends, self.first_output.tolist(), strict=False
            )
        ]

    @property
    def depths(self) -> Ints:
        return np.array([tree.levels().max() for tree in self.trees], np.int64)

    @property
    def width(self) -> int:
        """The width is the number of outputs that one tree adds to."""
        return int(self.value.shape[1])

    @property
    def trees_per_round(self) -> int:
        return len(self.intercept) // self.width

    @property
    def n_rounds(self) -> int:
        return max(int(np.bincount(self.first_output, minlength=1).max()), 1)

    @property
    def size(self) -> int:
        """The nodes, with the leaves that fill each round where outputs have separate trees."""
        return self.n_rounds * self.trees_per_round + len(self.splits) - len(self.n_nodes)

    def without_single_leaves(self) -> "SumOfTrees":
        """Return the same sum, in which the intercept holds the trees that have no split."""
        is_kept, intercept = self.n_nodes > 1, self.intercept.reshape(-1, self.width).copy()
        nodes = np.repeat(is_kept, self.n_nodes)
        np.add.at(intercept, self.first_output[~is_kept], self.value[~nodes])
        by_tree = self.n_nodes[is_kept], self.first_output[is_kept]
        return SumOfTrees(self.splits[nodes], self.value[nodes], *by_tree, intercept.ravel())

    def rounded(self, leaf_bits: int) -> "SumOfTrees":
        """Return the sum with the leaves that an export would have."""
        model = self._replace(value=self.value.copy())
        trees = model.trees
        every_step, offsets, unit = round_leaves([t.value[t.left < 0] for t in trees], leaf_bits)
        for tree, steps, offset in zip(trees, every_step, offsets, strict=True):
            tree.value[tree.left < 0] = offset + steps / unit
        return model

    def raw_prediction(self, bins: Array, n_threads: int = 1) -> Floats:
        n_rows, width = bins.shape[1], self.width
        filling = [(0, 0), (0, -width % 4 if width > 1 else 0)]  # as four are added at once
        value, intercept = np.pad(self.value, filling), self.intercept.reshape(-1, width)
        sums = np.repeat(np.pad(intercept, filling)[:, None], n_rows, axis=1)

        def add(start: int, stop: int) -> None:
            leaves = np.empty(max(_CELLS_IN_CACHE // width, 512), np.uint16)
            trees = self.splits, value, self.n_nodes, self.first_output
            _add_trees(*trees, bins, start, stop, leaves, leaves.astype(np.uint8), sums)

        in_parts(add, n_rows, n_threads, n_rows * len(self.splits))
        return sums[..., :width].transpose(0, 2, 1).reshape(len(self.intercept), n_rows)

    def by_output(self) -> "SumOfTrees":
        """Return the same sum, with separate trees for each output."""
        width = self.width
        outputs = (self.first_output + np.arange(width)[:, None]).ravel()
        splits, value = np.tile(self.splits, (width, 1)), self.value.T.reshape(-1, 1).copy()
        return SumOfTrees(splits, value, np.tile(self.n_nodes, width), outputs, self.intercept)


@subroutine
def find_leaves(splits: Ints, bins: Array, start: int, leaves: Array, room: Array) -> None:
    """Fill in the leaves of the rows from `start`. `room` has a byte for each.

    In vector instructions, trying every split beats walking, and bytes are quickest. So the first
    256 nodes are numbered in bytes, and only the splits that lead further work on `leaves`.
    """
    for row in range(len(leaves)):
        room[row] = 0
    for node in range(len(splits)):
        if 0 <= splits[node, LEFT] < 255:
            row_bins, last = (
                bins[splits[node, COLUMN], start:],
                np.uint8(splits[node, LAST_LEFT_BIN]),
            )
            first, second = np.uint8(splits[node, LEFT]), np.uint8(splits[node, LEFT] + 1)
            for row in range(len(leaves)):
                child, now = second if row_bins[row] > last else first, room[row]
                room[row] = child if now == np.uint8(node) else now
    for row in range(len(leaves)):
        leaves[row] = room[row]
    for node in range(len(splits) if len(splits) > 255 else 0):
        if splits[node, LEFT] >= 255:
            row_bins, last = (
                bins[splits[node, COLUMN], start:],
                np.uint8(splits[node, LAST_LEFT_BIN]),
            )
            left, right = np.uint16(splits[node, LEFT]), np.uint16(splits[node, LEFT] + 1)
            for row in range(len(leaves)):
                below, above = right if row_bins[row] > last else left, leaves[row]
                leaves[row] = below if above == np.uint16(node) else above


@borrowing_kernel
def _add_trees(
    splits: Ints,
    value: Floats,
    n_nodes: Ints,
    first_output: Ints,
    bins: Array,
    start: int,
    stop: int,
    all_leaves: Array,
    room: Array,
    sums: Floats,
) -> None:
    width = value.shape[1]
    for first in range(start, stop, len(room)):
        leaves, root = all_leaves[: stop - first], 0
        for tree in range(len(n_nodes)):
            find_leaves(splits[root : root + n_nodes[tree]], bins, first, leaves, room)
            values, totals = value[root:], sums[first_output[tree], first:]
            root += n_nodes[tree]
            for row in range(len(leaves) if width == 1 else 0):
                totals[row, 0] += values[leaves[row], 0]
            for row in range(len(leaves) if width > 1 else 0):
                for output in range(0, width, 4):
                    add_four(totals, values, width * row + output, width * leaves[row] + output)
