"""One decision tree as plain arrays, and the rounding of its leaves and thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError


class CategorySet(NamedTuple):
    """A split by category sends the listed values one way, and all others the other way."""

    values: Array
    go_left: bool


class Splits(NamedTuple):
    """Arrays are by node. Cast to the model's type, a value at most the threshold goes left."""

    feature: Array
    threshold: Array
    missing_left: Array
    zero_is_missing: Array | None = None
    categories: Mapping[int, CategorySet] = {}


class Tree(NamedTuple):
    """A tree's arrays are by node, and the root is 0."""

    left: Array  # negative at a leaf
    right: Array
    value: Floats  # (nodes,) or (nodes, outputs): what a leaf adds to the raw prediction
    cover: Array  # the training rows that reached a node, or their weight
    splits: Splits | None = None  # only serving needs them, as libraries route rows themselves
    column: int = 0  # the first column of the raw prediction that it adds to
    round: int = 0
    number: int = -1  # among the trees of the model that it was read from, unless it is new
    source: Ints = np.zeros(0, np.int64)  # each node's number there
    hessian: Floats | None = None  # of a student: its rows' sum, as its library would weigh them
    gain: Floats | None = None  # likewise, of each split

    @property
    def weighted(self) -> "Tree":
        """The tree whose covers are any sums of hessians."""
        return self if self.hessian is None else self._replace(cover=self.hessian).with_means()

    @property
    def is_new(self) -> bool:
        return self.number < 0

    def add_to(self, raw_prediction: Floats, leaves: Ints) -> None:
        """Add to a (rows, columns) prediction the values of the leaves that the rows end in."""
        values = self.value.reshape(len(self.value), -1)
        raw_prediction[:, self.column : self.column + values.shape[1]] += values[leaves]

    def top(self, is_split: Bools) -> "Tree":
        """Return the tree that these splits reach from the root, numbered breadth first."""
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
        """Return the tree with its splits, from those that are numbered as `source` is."""
        *arrays, listed = stored
        fields: list[Any] = [None if array is None else array[self.source] for array in arrays]
        at = np.flatnonzero(np.isin(self.source, list(listed)) & (self.left >= 0)) if listed else ()
        fields.append({int(node): listed[self.source[node]] for node in at})
        return self._replace(splits=Splits(*fields))

    def with_means(self) -> "Tree":
        """Return the tree in which each split's value is the mean of the leaves below it."""
        value, cover = np.array(self.value, np.float64), np.maximum(self.cover, 1e-12)
        for splits in self._levels()[::-1]:
            a, b = self.left[splits], self.right[splits]
            sums = cover[a] * value[a].T + cover[b] * value[b].T
            value[splits] = (sums / (cover[a] + cover[b])).T
        return self._replace(value=value)

    @property
    def depths(self) -> Ints:
        depths = np.zeros(len(self.left), np.int64)
        for depth, splits in enumerate(self._levels(), 1):
            depths[self.left[splits]] = depths[self.right[splits]] = depth
        return depths

    @property
    def variances(self) -> Floats:
        """The variance of the tree's output in each node, which is a new tree's only impurity."""
        value = self.value.reshape(len(self.left), -1)
        moments = self._replace(value=np.hstack([value, value**2])).with_means().value
        means, squares = np.split(moments, 2, axis=1)
        return np.asarray(np.maximum((squares - means**2).sum(axis=1), 0))

    @property
    def gains(self) -> Floats:
        """The fall in impurity at each split, from which feature importances follow."""
        if self.gain is not None:
            return self.gain
        spread = self.cover * self.variances
        falls = np.maximum(spread - spread[self.left] - spread[self.right], 0)
        return np.where(self.left >= 0, falls, 0.0)

    def _levels(self) -> list[Ints]:
        """Return the splits at each depth."""
        levels, level = [], np.zeros(1, np.int64)
        while len(level := level[self.left[level] >= 0]):
            levels.append(level)
            level = np.append(self.left[level], self.right[level])
        return levels


def forms_tree(left: Array, right: Array, n_nodes: int) -> bool:
    """Return whether no node has two parents and the root has none, so that every walk ends."""
    children = np.concatenate([left, right]).astype(np.int64)
    in_range = n_nodes > 0 and are_indexes(children - 1, n_nodes - 1)
    return in_range and bool(np.bincount(children).max(initial=0) <= 1)


def are_indexes(indexes: Array, count: int) -> bool:
    return bool(((indexes >= 0) & (indexes < count)).all())


def damaged(how: str) -> InputError:
    return InputError(f"The model is damaged: {how}. Load it again from a good copy, or refit it.")


def round_leaves(leaves: Sequence[Floats], n_bits: int) -> tuple[list[Ints], list[Floats], float]:
    """Return each tree's (leaves, outputs) as `offset + steps / unit`: steps, offsets and unit.

    Dividing keeps whole votes whole, and so their ties. Rounding again changes nothing.
    """
    offsets = [tree.min(axis=0) for tree in leaves]
    widest = max((float(np.ptp(tree, axis=0).max()) for tree in leaves), default=0.0)
    unit = (2**n_bits - 1) / (widest or 1)
    steps = [np.rint((tree - tree.min(axis=0)) * unit).astype(np.int64) for tree in leaves]
    return steps, offsets, unit


def check_leaf_bits(leaf_bits: Any) -> int | None:
    if leaf_bits is not None and leaf_bits not in (8, 16):
        raise InputError(f"leaf_bits is {leaf_bits!r}. Pass 8 or 16, or leave it out to be exact.")
    return None if leaf_bits is None else int(leaf_bits)


def rounded_down(thresholds: Floats) -> Array:
    """Return float32 thresholds that send every float32 value the same way as these do."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def rounded_up(thresholds: Floats) -> Array:
    return -rounded_down(-thresholds)
