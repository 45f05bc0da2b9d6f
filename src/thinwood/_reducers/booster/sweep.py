"""The inner loops that cut a booster's trees, one tree at a time while the others stand still."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.jit import kernel

# Neighbouring rows often share a leaf. Separate sums keep each from waiting for the last.
_LANES = 4


class Nodes(NamedTuple):
    """All trees end to end. Children are numbered within their tree."""

    start: Ints  # (trees + 1,)
    column: Ints  # (trees,)
    left: Ints
    right: Ints

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "Nodes":
        return cls(
            np.cumsum([0, *(len(tree.left) for tree in trees)]),
            np.array([tree.column for tree in trees]),
            np.concatenate([tree.left for tree in trees]),
            np.concatenate([tree.right for tree in trees]),
        )


class SweepParams(NamedTuple):
    """What a sweep may do. Gains and `ccp_alpha` are twice the fall in the loss."""

    ridge: float  # on the step from each node's value to its child's
    ccp_alpha: float  # of a split
    fewest_splits: int  # in all trees; a total outside these bounds only moves towards them
    most_splits: int


@kernel
def add_trees(
    nodes: Nodes, trees: Ints, leaves: Array, value: Floats, raw_prediction: Array
) -> None:
    """Add the trees' values to `raw_prediction`, which is (columns, rows)."""
    for tree in trees:
        own, leaf = value[nodes.start[tree] :], leaves[tree]
        scores = raw_prediction[nodes.column[tree]]
        for row in range(len(leaf)):
            scores[row] += own[leaf[row]]


@kernel
def sweep(
    nodes: Nodes,
    trees: Ints,
    leaves: Array,
    is_split: Bools,
    value: Floats,
    raw_prediction: Array,
    gradient: Array,
    hessian: Array,
    params: SweepParams,
    n_splits: int,
) -> int:
    """Cut and refit each of one column's trees in turn, in place. Returns the new `n_splits`.

    A node below the cut holds the value of the cut's leaf above it, so `leaves` never changes.
    """
    for tree in trees:
        span = slice(nodes.start[tree], nodes.start[tree + 1])
        left, right, leaf = nodes.left[span], nodes.right[span], leaves[tree]
        gradient_sum, hessian_sum = node_sums(left, right, leaf, value[span], gradient, hessian)
        surplus = surpluses(left, right, gradient_sum, hessian_sum, params.ridge, params.ccp_alpha)
        cut = best_cut(left, right, surplus, -1)
        before, n_wanted = is_split[span].sum(), cut.sum()
        fewest = before - max(0, n_splits - params.fewest_splits)
        most = before + max(0, params.most_splits - n_splits)
        after = min(max(n_wanted, fewest), most)
        if before == after == 0:
            continue
        if after == n_wanted:
            is_split[span] = cut
        elif after != before:
            is_split[span] = best_cut(left, right, surplus, after)
        n_splits += after - before
        fitted = ridge_values(left, right, is_split[span], gradient_sum, hessian_sum, params.ridge)
        step = (fitted - value[span]).astype(np.float32)
        value[span] = fitted
        for row in range(len(leaf)):
            change = step[leaf[row]]
            raw_prediction[row] += change
            gradient[row] += hessian[row] * change
    return n_splits


@kernel
def node_sums(
    left: Ints, right: Ints, leaf: Array, value: Floats, gradient: Array, hessian: Array
) -> tuple[Floats, Floats]:
    """Each node's negative gradient, as if this tree were taken out, and its curvature."""
    lanes = np.zeros((len(left), _LANES, 2))
    for row in range(len(leaf)):
        node, lane = leaf[row], row % _LANES
        lanes[node, lane, 0] += gradient[row]
        lanes[node, lane, 1] += hessian[row]
    gradient_sum, hessian_sum = np.zeros(len(left)), np.zeros(len(left))
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            gradient_sum[node] = gradient_sum[left[node]] + gradient_sum[right[node]]
            hessian_sum[node] = hessian_sum[left[node]] + hessian_sum[right[node]]
        else:
            for lane in range(_LANES):
                gradient_sum[node] += lanes[node, lane, 1] * value[node] - lanes[node, lane, 0]
                hessian_sum[node] += lanes[node, lane, 1]
    return gradient_sum, hessian_sum


@kernel
def surpluses(
    left: Ints,
    right: Ints,
    gradient_sum: Floats,
    hessian_sum: Floats,
    ridge: float,
    ccp_alpha: float,
) -> Floats:
    """What splitting each node gains beyond `ccp_alpha`, with the splits that pay below it."""
    value, surplus = np.zeros(len(left)), np.zeros(len(left))
    value[0] = gradient_sum[0] / (hessian_sum[0] + ridge)
    for node in range(len(left)):
        if left[node] >= 0:
            for child in (left[node], right[node]):
                rest = gradient_sum[child] - hessian_sum[child] * value[node]
                value[child] = value[node] + rest / (hessian_sum[child] + ridge)
                surplus[node] += rest**2 / (hessian_sum[child] + ridge)
            # Two children that move together gain without the split's help.
            together = (gradient_sum[node] - hessian_sum[node] * value[node]) ** 2 / (
                hessian_sum[node] + 2 * ridge
            )
            surplus[node] -= together + ccp_alpha
    surplus[0] -= ccp_alpha / 2  # a tree's first split takes three nodes, and the others two
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            surplus[node] += max(0.0, surplus[left[node]]) + max(0.0, surplus[right[node]])
    return surplus


@kernel
def best_cut(left: Ints, right: Ints, surplus: Floats, n_splits: int) -> Bools:
    """The splits that pay, if `n_splits` is negative; else so many, the best in reach first."""
    cut, in_reach = np.zeros(len(left), np.bool_), np.zeros(len(left), np.bool_)
    in_reach[0] = True
    if n_splits < 0:
        for node in range(len(left)):
            if in_reach[node] and left[node] >= 0 and surplus[node] > 0:
                cut[node] = in_reach[left[node]] = in_reach[right[node]] = True
    for _ in range(n_splits):
        best = -1
        for node in range(len(left)):
            is_open = in_reach[node] and left[node] >= 0 and not cut[node]
            if is_open and (best < 0 or surplus[node] > surplus[best]):
                best = node
        cut[best] = in_reach[left[best]] = in_reach[right[best]] = True
    return cut


@kernel
def ridge_values(
    left: Ints, right: Ints, cut: Bools, gradient_sum: Floats, hessian_sum: Floats, ridge: float
) -> Floats:
    """The exact minimum of the quadratic loss, with a penalty on each step down the cut."""
    value = np.zeros(len(left))
    if not cut[0]:
        return value
    gradient_sum, hessian_sum = gradient_sum.copy(), hessian_sum.copy()
    for node in range(len(left) - 1, -1, -1):
        if cut[node]:
            gradient_sum[node] = hessian_sum[node] = 0
            for child in (left[node], right[node]):
                share = ridge / (hessian_sum[child] + ridge)
                gradient_sum[node] += share * gradient_sum[child]
                hessian_sum[node] += share * hessian_sum[child]
    value[0] = gradient_sum[0] / (hessian_sum[0] + ridge)
    for node in range(len(left)):
        if left[node] >= 0:
            for child in (left[node], right[node]):
                value[child] = value[node]
                if cut[node]:
                    rest = gradient_sum[child] - hessian_sum[child] * value[node]
                    value[child] += rest / (hessian_sum[child] + ridge)
    return value
