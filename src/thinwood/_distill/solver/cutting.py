"""Cutting one tree and fitting its leaves, while all other trees stand still.

The loss is quadratic, with a ridge penalty on the step from each node's value to its child's. So a
thinly populated leaf is pulled toward its ancestors, and not toward zero. The root is free, as it
stands for the intercept. Gains are twice the fall in the loss.
"""

from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.tree import COLUMN, LEFT
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import subroutine
from thinwood._utils.lanes import N_LANES, load, load_one, store, store_one
from thinwood._utils.vectors import add_two

GRADIENT, CURVATURE = range(2)
# What a tree costs besides its splits. Its root is half a split, and fewer trees are quicker.
_SPLITS_PER_TREE = 1.25


class Cut(NamedTuple):
    """The arrays by node with which one tree is cut."""

    sums: Floats  # (nodes, 2, outputs): the negative gradient without the tree, and the curvature
    value: Floats  # (nodes, outputs)
    bounds: Floats  # (nodes, 2)
    surplus: Floats
    kept: Ints  # the left child, or -1 for a leaf or a split that goes
    place: Ints  # in the tree that is left, or -1

    @classmethod
    def of(cls, n_nodes: int, n_outputs: int) -> "Cut":
        sums, value = np.empty((n_nodes, 2, n_outputs)), np.empty((n_nodes, n_outputs))
        kept, place = np.empty((2, n_nodes), np.int64)
        return cls(sums, value, np.empty((n_nodes, 2)), np.empty(n_nodes), kept, place)


@subroutine
def add_step(leaves: Array, step: Array, sign: float, derivatives: Array) -> None:
    """Add a value for each leaf to the prediction, which moves the gradient by its curvature."""
    width, factor = step.shape[1], np.float32(sign)
    for row in range(len(leaves) if width == 1 else 0):
        change = factor * load_one(step, leaves[row]) * load_one(derivatives, 2 * row + 1)
        store_one(derivatives, 2 * row, load_one(derivatives, 2 * row) + change)
    for row in range(len(leaves) if width > 1 else 0):
        for output in range(0, width, N_LANES):
            at, value = 2 * width * row + output, load(step, width * leaves[row] + output)
            store(
                derivatives,
                at,
                load(derivatives, at) + factor * value * load(derivatives, at + width),
            )


@subroutine
def sum_by_leaf(leaves: Array, derivatives: Array, sums: Array) -> None:
    """Add the rows to (nodes, copies, 2, width) sums. The copies, a power of two, take turns.

    Neighbouring rows often share a leaf, and each would otherwise wait for the last.
    """
    _, n_copies, _, width = sums.shape
    for row in range(len(leaves) if width == 1 else 0):
        add_two(sums, derivatives, 2 * (n_copies * leaves[row] + (row & (n_copies - 1))), 2 * row)
    for row in range(len(leaves) if width > 1 else 0):
        first = 2 * width * (n_copies * leaves[row] + (row & (n_copies - 1)))
        for at in range(0, 2 * width, N_LANES):
            store(
                sums, first + at, load(sums, first + at) + load(derivatives, 2 * width * row + at)
            )


@subroutine
def cut_and_fit(
    splits: Ints,
    monotonic_cst: Ints,
    ridge: float,
    ccp_alpha: float,
    tree_price: float,
    fewest: int,
    most: int,
    cut: Cut,
) -> int:
    """Find the cut that pays best, of `fewest` to `most` splits, from the sums of the leaves.

    Fill in its values, which the nodes below it repeat, and its nodes' places. Count those nodes.
    """
    n_nodes, (sums, value, bounds, surplus, kept, place) = len(splits), cut
    for node in range(n_nodes):
        kept[node] = splits[node, LEFT]
    _ascend(kept[:n_nodes], np.inf, sums)
    _descend(splits, kept, monotonic_cst, ridge, sums, value, bounds, surplus)
    _best_cut(splits, ccp_alpha, tree_price, fewest, most, surplus, kept, place)
    _ascend(kept[:n_nodes], ridge, sums)
    _descend(splits, kept, monotonic_cst, ridge, sums, value, bounds, surplus)
    n_left = 0
    for node in range(n_nodes):  # in their old order, so that a tree can be written over itself
        place[node], n_left = (n_left, n_left + 1) if place[node] else (-1, n_left)
        child = splits[node, LEFT]
        if child >= 0 > kept[node]:
            for output in range(value.shape[1]):
                value[child, output] = value[child + 1, output] = value[node, output]
    return n_left


@subroutine
def _ascend(kept: Ints, ridge: float, sums: Floats) -> None:
    """Pass up what each child's own step would not absorb, which makes the descent exact."""
    for node in range(len(kept) - 1, -1, -1):
        a = kept[node]
        if a >= 0:
            for output in range(sums.shape[2]):
                of_a = 1 / (1 + sums[a, CURVATURE, output] / ridge)
                of_b = 1 / (1 + sums[a + 1, CURVATURE, output] / ridge)
                for field in (GRADIENT, CURVATURE):
                    both = of_a * sums[a, field, output] + of_b * sums[a + 1, field, output]
                    sums[node, field, output] = both


@subroutine
def _descend(
    splits: Ints,
    kept: Ints,
    monotonic_cst: Ints,
    ridge: float,
    sums: Floats,
    value: Floats,
    bounds: Floats,
    gains: Floats,
) -> None:
    """Fill in each node's best value given its parent's, and each split's gain.

    A constrained split sets a bound between its children that holds for all nodes below them. That
    makes the tree monotonic, and so the sum. Outputs that share a tree are never constrained.
    """
    bounds[0, 0], bounds[0, 1] = -np.inf, np.inf
    for output in range(value.shape[1]):
        value[0, output] = sums[0, GRADIENT, output] / sums[0, CURVATURE, output]
    for node in range(len(splits)):
        child = kept[node]
        if child < 0:
            continue
        direction, gain = monotonic_cst[splits[node, COLUMN]], 0.0
        low, high, a, b = bounds[node, 0], bounds[node, 1], 0.0, 0.0
        for output in range(value.shape[1]):
            start = value[node, output]
            h_a, h_b = sums[child, CURVATURE, output], sums[child + 1, CURVATURE, output]
            g_a = sums[child, GRADIENT, output] - h_a * start
            g_b = sums[child + 1, GRADIENT, output] - h_b * start
            h_a, h_b = h_a + ridge, h_b + ridge
            a, b = min(max(start + g_a / h_a, low), high), min(max(start + g_b / h_b, low), high)
            together = min(max(start + (g_a + g_b) / (h_a + h_b), low), high)
            if direction * (b - a) < 0:
                a = b = together
            value[child, output], value[child + 1, output] = a, b
            # Two children that move together need no split.
            gain += (a - together) * (2 * g_a - h_a * (a + together - 2 * start))
            gain += (b - together) * (2 * g_b - h_b * (b + together - 2 * start))
        gains[node], middle = gain, (a + b) / 2
        bounds[child, 0], bounds[child + 1, 1] = (
            middle if direction < 0 else low,
            middle if direction < 0 else high,
        )
        bounds[child + 1, 0], bounds[child, 1] = (
            middle if direction > 0 else low,
            middle if direction > 0 else high,
        )


@subroutine
def _best_cut(
    splits: Ints,
    ccp_alpha: float,
    tree_price: float,
    fewest: int,
    most: int,
    surplus: Floats,
    kept: Ints,
    in_reach: Ints,
) -> None:
    """Prune by cost complexity. If that keeps too few or too many, the best in reach go first."""
    n_nodes = len(splits)
    for node in range(n_nodes - 1, -1, -1):
        child = splits[node, LEFT]
        if child < 0:
            surplus[node] = 0
        else:
            surplus[node] += max(0.0, surplus[child]) + max(0.0, surplus[child + 1]) - ccp_alpha
    surplus[0] -= _SPLITS_PER_TREE * ccp_alpha + tree_price
    n_kept = 0
    for least in (0.0, np.inf):
        for node in range(n_nodes):
            in_reach[node], kept[node] = node == 0, -1
        for node in range(n_nodes):
            child = splits[node, LEFT]
            if in_reach[node] and child >= 0 and surplus[node] > least:
                kept[node], in_reach[child], in_reach[child + 1], n_kept = child, 1, 1, n_kept + 1
        if n_kept <= most:
            break
        n_kept, fewest = 0, most
    for _ in range(min(fewest, most, n_nodes // 2) - n_kept):
        best = -1
        for node in range(n_nodes):
            is_open = in_reach[node] and splits[node, LEFT] >= 0 > kept[node]
            if is_open and (best < 0 or surplus[node] > surplus[best]):
                best = node
        kept[best] = child = splits[best, LEFT]
        in_reach[child] = in_reach[child + 1] = 1
