"""Error-based pruning with subtree raising, and the class weights of the nodes that remain."""

from math import sqrt
from statistics import NormalDist

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel
from thinwood.learners._c45.growing import Grown
from thinwood.learners._c45.tree import Tree

Level = tuple[float, float]  # the confidence factor and its normal deviate

_TINY = 1e-6
_SLACK = 0.1 + _TINY  # the smaller tree wins unless it is worse by a tenth of an error


def finish(
    grown: Grown, columns: Floats, target: Ints, weights: Floats, n_classes: int, confidence: float
) -> Tree:
    """Prune, unless ``confidence`` is zero. This overwrites ``grown`` and ``weights``."""
    counts = np.zeros((len(grown.feature), n_classes))
    level = confidence, -NormalDist().inv_cdf(confidence) if confidence else 0.0
    _prune(grown, counts, columns, target, weights, level)

    kept, first_child, category, weight = _breadth_first(grown, counts)
    feature = grown.feature[kept].astype(np.int32)
    threshold = np.where(feature < 0, np.nan, grown.threshold[kept])
    first_child = first_child.astype(np.int32)
    return Tree(feature, threshold, first_child, category.copy(), weight.copy(), counts[kept])


@kernel
def _prune(
    grown: Grown, counts: Floats, columns: Floats, target: Ints, root_weights: Floats, level: Level
) -> None:
    """Fill ``counts`` on the way down, and prune on the way up if the confidence is above zero."""
    feature, threshold, first_child, n_branches, _ = grown
    n_nodes, n_classes = counts.shape
    estimates, sizes = np.empty(n_nodes, np.float64), np.empty(n_nodes, np.float64)
    # How many rows were shared out for want of a value, at each node and below.
    n_shared = np.empty(n_nodes, np.int64)
    scratch = np.empty(n_classes, np.float64)
    pending = [(0, 0, np.arange(len(target)), root_weights)]
    while len(pending):
        node, visits, rows, weights = pending.pop()
        column, first = feature[node], first_child[node]
        width = n_branches[column] if column >= 0 else 0
        if visits == 0:
            counts[node] = 0.0
            sizes[node], n_shared[node] = 0.0, 0
            for position in range(len(rows)):
                counts[node, target[rows[position]]] += weights[position]
                sizes[node] += weights[position]
            if level[0] > 0:
                estimates[node] = _estimated_errors(counts[node], level)
            if column < 0:
                continue
            if level[0] > 0:
                pending.append((node, visits + 1, rows, weights))
            edges, divided, parts, n_shared[node] = _divide(
                columns[column], threshold[node], rows, weights, sizes[first : first + width], 0.0
            )
            if n_shared[node]:
                rows, weights = divided, parts
            else:  # reordering in place keeps memory linear however deep the tree is
                for position in range(len(rows)):
                    rows[position], weights[position] = divided[position], parts[position]
            for branch in range(width):
                start, stop = edges[branch], edges[branch + 1]
                pending.append((first + branch, visits, rows[start:stop], weights[start:stop]))
            continue

        as_leaf, as_tree, largest, heaviest = estimates[node], 0.0, first, 0.0
        for child in range(first, first + width):
            as_tree += estimates[child]
            n_shared[node] += n_shared[child]
            if sizes[child] > heaviest - _TINY:
                largest, heaviest = child, sizes[child]

        # Estimate the errors of the largest branch if it had all the rows. If none of its rows was
        # shared out below, they stay where they are and only the others need to go down.
        staying = 0.0 if n_shared[largest] else 1.0
        n_moved, elsewhere = 0, 1 - staying * heaviest / sizes[node]
        moved, moved_weights = np.empty(len(rows), np.int64), np.empty(len(rows), np.float64)
        for position in range(len(rows)):
            x = columns[column, rows[position]]
            if not staying or np.isnan(x) or first + _branch(x, threshold[node]) != largest:
                moved[n_moved] = rows[position]
                moved_weights[n_moved] = weights[position] * (elsewhere if np.isnan(x) else 1.0)
                n_moved += 1
        as_raised, depth = 0.0, len(pending)
        pending.append((largest, visits, moved[:n_moved], moved_weights[:n_moved]))
        while len(pending) > depth:
            below, _, moved, moved_weights = pending.pop()
            if not len(moved):
                as_raised += staying * estimates[below]
            elif feature[below] < 0:
                for code in range(n_classes):
                    scratch[code] = staying * counts[below, code]
                for position in range(len(moved)):
                    scratch[target[moved[position]]] += moved_weights[position]
                as_raised += _estimated_errors(scratch, level)
            else:
                child = first_child[below]
                before = sizes[child : child + n_branches[feature[below]]]
                edges, moved, moved_weights, _ = _divide(
                    columns[feature[below]], threshold[below], moved, moved_weights, before, staying
                )
                for branch in range(len(before)):
                    span = slice(edges[branch], edges[branch + 1])
                    pending.append((child + branch, visits, moved[span], moved_weights[span]))

        if as_leaf < as_tree + _SLACK and as_leaf < as_raised + _SLACK:
            feature[node], n_shared[node] = -1, 0
        elif as_raised < as_tree + _SLACK:
            feature[node], threshold[node] = feature[largest], threshold[largest]
            first_child[node] = first_child[largest]
            pending.append((node, visits - 1, rows, weights))
        else:
            estimates[node] = as_tree


@kernel
def _branch(x: float, threshold: float) -> int:
    return int(x) if np.isnan(threshold) else int(x > threshold)


@kernel
def _divide(
    values: Floats, threshold: float, rows: Ints, weights: Floats, before: Floats, staying: float
) -> tuple[Ints, Ints, Floats, int]:
    """Return the branches' spans, rows and weights, and the number of rows with no value.

    Those join each branch in proportion to its weight, which starts at ``staying * before``.
    """
    width = len(before)
    sizes, edges = np.empty(width, np.float64), np.empty(width + 1, np.int64)
    for branch in range(width):
        sizes[branch], edges[branch] = before[branch] if staying else 0.0, 0
    n_missing = 0
    for position in range(len(rows)):
        if np.isnan(values[rows[position]]):
            n_missing += 1
        else:
            branch = _branch(values[rows[position]], threshold)
            sizes[branch] += weights[position]
            edges[branch] += 1
    known, length = 0.0, 0
    for branch in range(width):
        known += sizes[branch]
        length += edges[branch] + (n_missing if sizes[branch] > 0 else 0)
        edges[branch] = length
    edges[width] = length

    # Each span fills from its end, which leaves its edge at its start.
    divided, parts = np.empty(length, np.int64), np.empty(length, np.float64)
    for position in range(len(rows) - 1, -1, -1):
        row, weight = rows[position], weights[position]
        if not np.isnan(values[row]):
            branch = _branch(values[row], threshold)
            edges[branch] -= 1
            divided[edges[branch]], parts[edges[branch]] = row, weight
            continue
        for branch in range(width):
            if sizes[branch] > 0:
                edges[branch] -= 1
                divided[edges[branch]], parts[edges[branch]] = row, weight * (sizes[branch] / known)
    return edges, divided, parts, n_missing


@kernel
def _estimated_errors(counts: Floats, level: Level) -> float:
    """Return a leaf's weight times the upper confidence limit of its error rate."""
    confidence, z = level
    total = most = 0.0
    for code in range(len(counts)):
        total, most = total + counts[code], max(most, counts[code])
    if total < _TINY:
        return 0.0
    errors = total - most

    # Wilson's limit with a continuity correction, for one error or more.
    corrected = max(errors, 1.0) + 0.5
    if corrected >= total:
        limit = max(total, 1.0)
    else:
        spread = z * sqrt(corrected * (1 - corrected / total) + z * z / 4)
        limit = (corrected + z * z / 2 + spread) / (1 + z * z / total)
    if errors >= 1:
        return limit
    # The limit for no errors is exact, and a fraction of an error lies in between.
    exact: float = total * (1 - confidence ** (1 / total))
    return exact + errors * (limit - exact)


@kernel
def _breadth_first(grown: Grown, counts: Floats) -> tuple[Ints, Array, Floats, Floats]:
    """Return the nodes still attached, with children, category and weight as ``Tree`` has them.

    Their ``counts`` become shares.
    """
    feature, threshold, first_child, n_branches, categories = grown
    n_nodes, n_classes = counts.shape
    kept, parents = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)
    category, weight = np.empty(n_nodes, np.float64), np.empty(n_nodes, np.float64)
    starts = np.empty(n_nodes + 1, np.int64)
    kept[0], parents[0], category[0] = 0, 0, np.nan
    position, n_kept = 0, 1
    while position < n_kept:
        node, total = kept[position], 0.0
        for code in range(n_classes):
            total += counts[node, code]
        for code in range(n_classes):
            inherited = counts[parents[position], code]
            counts[node, code] = counts[node, code] / total if total > 0 else inherited
        weight[position], starts[position] = total, n_kept
        column = feature[node]
        for branch in range(n_branches[column] if column >= 0 else 0):
            kept[n_kept], parents[n_kept] = first_child[node] + branch, node
            category[n_kept] = categories[column, branch] if np.isnan(threshold[node]) else np.nan
            n_kept += 1
        position += 1
    starts[n_kept] = n_kept
    return kept[:n_kept], starts[: n_kept + 1], category[:n_kept], weight[:n_kept]
