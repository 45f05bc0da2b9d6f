"""One decision tree as plain arrays, the same for every library."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError


class CategorySet(NamedTuple):
    """A split by category. Every value that is not listed goes the other way."""

    values: Array
    go_left: bool


class Splits(NamedTuple):
    """By node. Once it is cast to the model's type, a value at most the threshold goes left."""

    feature: Array
    threshold: Array
    missing_left: Array
    zero_is_missing: Array | None = None
    categories: Mapping[int, CategorySet] = {}


class Tree(NamedTuple):
    """Arrays are by node, and the root is 0."""

    left: Array  # negative at a leaf
    right: Array
    value: Floats  # (nodes,) or (nodes, outputs): what a leaf adds to the raw prediction
    cover: Array  # the training rows that reached a node, or their weight
    splits: Splits | None = None  # only serving needs them, as libraries route rows themselves
    column: int = 0  # the first column of the raw prediction that it adds to
    round: int = 0
    number: int = 0  # among the trees of the model that it was read from
    source: Ints = np.zeros(0, np.int64)  # each node's number there

    def top(self, is_split: Bools) -> "Tree":
        """The nodes that these splits reach from the root, numbered breadth first."""
        lefts, rights, splitting = self.left.tolist(), self.right.tolist(), is_split.tolist()
        reached = [0]
        for node in reached:
            if splitting[node]:
                reached += (lefts[node], rights[node])
        nodes = np.array(reached)
        kept = is_split[nodes]
        left = np.where(kept, 2 * np.cumsum(kept) - 1, -1)
        by_node = left, left + kept, self.value[nodes], self.cover[nodes]
        source = self.source[nodes] if len(self.source) else nodes
        return Tree(*by_node, None, self.column, self.round, self.number, source)

    def with_splits(self, stored: Splits) -> "Tree":
        """`stored` is numbered as `source` is."""
        *arrays, listed = stored
        own: list[Any] = [None if array is None else array[self.source] for array in arrays]
        at = np.flatnonzero(np.isin(self.source, list(listed)) & (self.left >= 0)) if listed else ()
        own.append({int(node): listed[self.source[node]] for node in at})
        return self._replace(splits=Splits(*own))

    @property
    def depth(self) -> int:
        depth, level = 0, np.zeros(1, np.int64)
        while len(level := level[self.left[level] >= 0]):
            depth, level = depth + 1, np.append(self.left[level], self.right[level])
        return depth


def forms_tree(left: Array, right: Array, n_nodes: int) -> bool:
    """Of the splits' children. A walk ends if no node has two parents and the root has none."""
    children = np.concatenate([left, right]).astype(np.int64)
    in_range = n_nodes > 0 and are_indexes(children - 1, n_nodes - 1)
    return in_range and bool(np.bincount(children).max(initial=0) <= 1)


def are_indexes(indexes: Array, count: int) -> bool:
    return bool(((indexes >= 0) & (indexes < count)).all())


def damaged(how: str) -> InputError:
    return InputError(f"The model is damaged: {how}. Load it again from a good copy, or refit it.")
