"""Growing one tree, best split first, from a forest's vocabulary of splits.

`bins` is (features, rows). `derivatives` is (rows, 2 * columns): each row's gradients, then its
curvatures. All columns of the raw score share the tree, so many classes cost no more nodes.
"""

from typing import NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Bools, Ints
from thinwood._utils.jit import kernel

MISSING = 255  # the bin of NaN


class Shape(NamedTuple):
    """Split s makes the nodes 2s + 1 and 2s + 2, so children always come after their parent."""

    parent: Ints  # for each node; the root is its own
    feature: Ints  # for each split
    last_left_bin: Ints
    missing_goes_left: Bools


def grow(bins: Array, derivatives: Array, offered: Ints, penalty: float) -> tuple[Shape, Array]:
    """A tree and each row's leaf. `offered` is (nodes, features) that each node may split on."""
    parent, splits, leaf_of_row = _grow(bins, derivatives, offered, penalty)
    return Shape(parent, splits[:, 0], splits[:, 1], splits[:, 2] > 0), leaf_of_row


@kernel
def _grow(
    bins: Array, derivatives: Array, offered: Ints, penalty: float
) -> tuple[Ints, Ints, Array]:
    n_rows, most_nodes = len(derivatives), len(offered)
    rows, spare = np.arange(n_rows).astype(np.int32), np.empty(n_rows, np.int32)
    gathered, histogram = np.empty_like(derivatives), np.empty((MISSING + 1, derivatives.shape[1]))
    parent, spans = np.zeros(most_nodes, np.int64), np.zeros((most_nodes, 2), np.int64)
    gains, best = np.zeros(most_nodes), np.zeros((most_nodes, 3), np.int64)
    splits = np.empty((most_nodes // 2, 3), np.int64)
    leaf_of_row = np.zeros(n_rows, np.int32)
    spans[0, 1], n_nodes = n_rows, 1
    while n_nodes + 2 <= most_nodes:
        for node in range(max(n_nodes - 2, 0), n_nodes):
            own = rows[spans[node, 0] : spans[node, 1]]
            gains[node] = _best_split(
                bins, derivatives, own, offered[node], penalty, gathered, histogram, best[node]
            )
        node = int(gains[:n_nodes].argmax())
        if gains[node] <= 0:
            break
        gains[node] = 0.0
        column, last_left, missing_left = bins[best[node, 0]], best[node, 1], best[node, 2]
        start, stop = spans[node, 0], spans[node, 1]
        middle, n_right = start, 0
        for at in range(start, stop):  # without a branch, which could not be predicted
            row = rows[at]
            left = (column[row] <= last_left) | ((column[row] == MISSING) & (missing_left > 0))
            rows[middle], spare[n_right], leaf_of_row[row] = row, row, n_nodes + 1 - left
            middle, n_right = middle + left, n_right + 1 - left
        for at in range(n_right):
            rows[middle + at] = spare[at]
        for field in range(3):
            splits[n_nodes // 2, field] = best[node, field]
        parent[n_nodes], parent[n_nodes + 1] = node, node
        spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
        spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, stop
        n_nodes += 2
    return parent[:n_nodes], splits[: n_nodes // 2], leaf_of_row


@kernel
def _best_split(
    bins: Array,
    derivatives: Array,
    rows: Array,
    features: Ints,
    penalty: float,
    gathered: Array,
    histogram: Array,
    best: Ints,
) -> float:
    """The gain of the best split, which is left in `best`."""
    width = derivatives.shape[1]
    total, left = np.zeros(width), np.empty(width)
    for at in range(len(rows)):
        for cell in range(width):
            gathered[at, cell] = derivatives[rows[at], cell]
            total[cell] += gathered[at, cell]
    n_columns, counts, best_gain = width // 2, np.empty(MISSING + 1, np.int64), 1e-9
    for feature in features:
        histogram[:], counts[:], column = 0.0, 0, bins[feature]
        for at in range(len(rows)):
            place = column[rows[at]]
            counts[place] += 1
            histogram[place, 0] += gathered[at, 0]
            histogram[place, 1] += gathered[at, 1]
            for cell in range(2, width):
                histogram[place, cell] += gathered[at, cell]
        for missing_left in range(2 if counts[MISSING] else 1):
            n_left, previous = missing_left * counts[MISSING], -1
            for cell in range(width):
                left[cell] = missing_left * histogram[MISSING, cell]
            for place in range(MISSING + 1):
                if not counts[place] or (place == MISSING and missing_left):
                    continue
                if previous >= 0:
                    gain = 0.0
                    for cell in range(n_columns):
                        # The fall in the loss when each child moves from the parent's best value.
                        hessian, hessian_left = total[n_columns + cell], left[n_columns + cell]
                        gradient_sum = left[cell] - total[cell] * hessian_left / (hessian + 1e-12)
                        gain += gradient_sum**2 * (
                            1 / (hessian_left + penalty) + 1 / (hessian - hessian_left + penalty)
                        )
                    if gain > best_gain:
                        best_gain, best[0] = gain, feature
                        # The middle of a gap suits new rows; unseen NaN goes with the majority.
                        best[1] = MISSING - 1 if place == MISSING else (previous + place - 1) // 2
                        best[2] = missing_left if counts[MISSING] else 2 * n_left >= len(rows)
                n_left, previous = n_left + counts[place], place
                for cell in range(width):
                    left[cell] += histogram[place, cell]
    return best_gain if best_gain > 1e-9 else 0.0


def find_leaves(shape: Shape, bins: Array) -> Array:
    split_at = np.full(len(shape.parent), -1)
    split_at[shape.parent[1::2]] = np.arange(len(shape.feature))
    splits = np.column_stack([shape.feature, shape.last_left_bin, shape.missing_goes_left])
    return _walk(split_at, splits, bins)


@kernel
def _walk(split_at: Ints, splits: Ints, bins: Array) -> Array:
    leaves = np.empty(bins.shape[1], np.int32)
    for row in range(len(leaves)):
        node = 0
        while split_at[node] >= 0:
            split = split_at[node]
            place = bins[splits[split, 0], row]
            left = splits[split, 2] > 0 if place == MISSING else place <= splits[split, 1]
            node = 2 * split + (1 if left else 2)
        leaves[row] = node
    return leaves
