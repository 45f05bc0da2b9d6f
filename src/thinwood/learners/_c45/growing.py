"""Choose splits by gain ratio, then collapse those that save no training errors.

Each numeric column is sorted once, and every split hands its children their rows still in order.
"Information" is entropy in bits times weight, so it adds up over branches.
"""

from math import log2
from typing import NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel

# These tolerances are J48's. They settle ties, so they are part of the algorithm.
_TINY = 1e-6
_SLACK = 1e-3
_LEAST_GAP = 1e-5

_MOST_TABULATED = 1 << 20


class Grown(NamedTuple):
    """The nodes in the order made, attached or not. Leaves have the feature -1."""

    feature: Ints
    threshold: Floats  # NaN unless the test is numeric
    first_child: Ints
    n_branches: Ints  # of a test on each column
    categories: Floats  # (columns, rows): a nominal column's codes, in its first n_branches cells


def grow(columns: Floats, nominal: Array, target: Ints, weights: Floats, min_leaf: float) -> Grown:
    """Grow from (columns, rows) and positive weights. Nominal codes become ranks, in place."""
    categories = np.empty_like(columns)
    categories[nominal] = np.sort(columns[nominal])
    n_branches = np.full(len(columns), 2)
    _rank(columns, nominal, categories, n_branches)

    # Gain favours columns with many categories, so they are left out of the average gain.
    total = weights.sum()
    averaged = ~nominal | (n_branches < 0.3 * total - _TINY)
    if not averaged.any():
        averaged[:] = True

    # Missing values come last either way, but NumPy orders infinity much faster than NaN.
    order = np.argsort(np.fmin(columns[~nominal], np.inf))
    lists = np.vstack([order, np.arange(len(target))], dtype=np.uint32, casting="unsafe")
    whole = np.arange(int(min(total, _MOST_TABULATED)) + 1.0)
    table = whole * np.log2(np.maximum(whole, 1))
    present, target = _without_absent_classes(target)
    nodes = _grow(
        columns, nominal, n_branches, averaged, lists, target, weights, present, min_leaf, table
    )
    return Grown(*nodes, n_branches, categories)


def _without_absent_classes(target: Ints) -> tuple[int, Array]:
    """Count and code only the classes present, as their number sets the least size of a branch."""
    codes = np.cumsum(np.bincount(target) > 0)
    return int(codes[-1]), (codes - 1).astype(np.uint32)[target]


@kernel
def _rank(columns: Floats, nominal: Array, categories: Floats, n_branches: Ints) -> None:
    """Drop the repeats from the sorted ``categories``, and replace each code by its place there."""
    for column in range(len(columns)):
        if not nominal[column]:
            continue
        values, codes = columns[column], categories[column]
        count, last = 0, np.nan
        for position in range(len(codes)):
            if codes[position] != last and not np.isnan(codes[position]):
                codes[count] = last = codes[position]
                count += 1
        n_branches[column] = count
        for row in range(len(values)):
            rank, span = 0, count
            while span > 1:
                half = span >> 1
                rank += half * (codes[rank + half] <= values[row])
                span -= half
            values[row] = np.nan if np.isnan(values[row]) else rank


@kernel
def _grow(
    columns: Floats,
    nominal: Array,
    n_branches: Ints,
    averaged: Array,
    root_lists: Array,
    target: Array,
    root_weights: Floats,
    n_classes: int,
    min_leaf: float,
    table: Floats,
) -> tuple[Ints, Floats, Ints]:
    """Grow the tree. Each node has a span of ``lists``, which holds its rows once for each numeric
    column, sorted by that column, and once more in step with ``weights``."""
    n_columns, n_rows = columns.shape
    counts, weight_of = np.empty(n_classes, np.float64), np.empty(n_rows, np.float64)
    gains, ratios = np.empty(n_columns, np.float64), np.empty(n_columns, np.float64)
    cuts, list_of = np.empty(n_columns, np.float64), np.empty(n_columns, np.int64)
    branch_of = np.empty(n_rows, np.int64)
    widest = 2
    for column in range(n_columns):
        widest, gains[column] = max(widest, n_branches[column]), 0.0
    cells = np.empty((widest + 1, n_classes), np.float64)

    records = []  # node, errors as a leaf, feature, threshold, first child
    pending, n_nodes = [(0, 0, n_rows, root_lists, root_weights, gains)], 1
    while len(pending):
        node, start, stop, lists, weights, gains_above = pending.pop()
        rows = lists[-1][start:stop]
        total = most = 0.0
        for code in range(n_classes):
            counts[code] = 0.0
        for position in range(len(rows)):
            weight_of[rows[position]] = weights[start + position]
            counts[target[rows[position]]] += weights[start + position]
        for code in range(n_classes):
            total, most = total + counts[code], max(most, counts[code])

        best = -1
        if total > 2 * min_leaf - _TINY and total - most >= _TINY:
            gains, n_numeric = np.empty(n_columns, np.float64), 0
            for column in range(n_columns):
                if nominal[column] and np.isnan(gains_above[column]):
                    gains[column] = np.nan  # branches that were too small only get smaller
                    continue
                values = columns[column]
                if nominal[column]:
                    width = n_branches[column]
                    gains[column], ratios[column] = _nominal_split(
                        values, rows, target, weight_of, width, total, min_leaf, cells, table
                    )
                else:
                    ordered = lists[n_numeric][start:stop]
                    gains[column], ratios[column], cuts[column] = _numeric_split(
                        values, ordered, target, weight_of, counts, total, min_leaf, cells, table
                    )
                    list_of[column] = n_numeric
                    n_numeric += 1
            best = _best_column(gains, ratios, averaged)
        if best < 0:
            records.append((node, total - most, -1, np.nan, 0))
            continue

        values, threshold, width = columns[best], np.nan, n_branches[best]
        if nominal[best]:
            gains[best] = np.nan  # each child has only one of its categories
        else:
            threshold = _value_at_most(values, root_lists[list_of[best]], cuts[best])
        records.append((node, total - most, best, threshold, n_nodes))
        edges, lists, weights = _divide(
            values, threshold, width, lists, start, stop, weight_of, branch_of
        )
        # Siblings share their lists. Leaving the longest for last bounds how many stay alive.
        longest = 0
        for branch in range(width):
            if edges[branch + 1] - edges[branch] > edges[longest + 1] - edges[longest]:
                longest = branch
        for step in range(width):
            branch = (longest + step) % width
            start, stop = edges[branch], edges[branch + 1]
            pending.append((n_nodes + branch, start, stop, lists, weights, gains))
        n_nodes += width

    feature, first_child = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)
    thresholds, errors = np.empty(n_nodes, np.float64), np.empty(n_nodes, np.float64)
    while len(records):  # children come off before their parents
        node, as_leaf, column, threshold, child = records.pop()
        feature[node], thresholds[node], first_child[node] = column, threshold, child
        errors[node] = as_leaf
        if column >= 0:
            errors[node] = 0.0
            for branch in range(n_branches[column]):
                errors[node] += errors[child + branch]
            if errors[node] >= as_leaf - _SLACK:
                feature[node] = -1
    return feature, thresholds, first_child


@kernel
def _x_log_x(x: float, table: Floats) -> float:
    """Return x log x. Most weights are whole, and a table is faster than a logarithm."""
    if x < _TINY:
        return 0.0
    if x < len(table) and int(x) == x:
        return float(table[np.uint64(int(x))])
    return x * log2(x)


@kernel
def _gain_ratio(gain: float, by_branch: float, known: float, total: float, table: Floats) -> float:
    """Return the gain ratio. ``by_branch`` sums x log x, and missing values are a branch more."""
    information = _x_log_x(total, table) - by_branch - _x_log_x(total - known, table)
    return 0.0 if information < _TINY else gain * total / information


@kernel
def _nominal_split(
    values: Floats,
    rows: Array,
    target: Array,
    weight_of: Floats,
    width: int,
    total: float,
    min_leaf: float,
    cells: Floats,
    table: Floats,
) -> tuple[float, float]:
    """Return the gain and gain ratio of one branch a category, or NaN if that is not allowed."""
    n_classes = cells.shape[1]
    for branch in range(width + 1):
        for code in range(n_classes):
            cells[branch, code] = 0.0
    for position in range(len(rows)):
        row = rows[position]
        if not np.isnan(values[row]):
            cells[np.uint32(values[row]), target[row]] += weight_of[row]

    known = by_branch = by_cell = by_class = 0.0
    n_large = 0
    for branch in range(width):
        size = 0.0
        for code in range(n_classes):
            size += cells[branch, code]
            cells[width, code] += cells[branch, code]
        known += size
        by_branch += _x_log_x(size, table)
        n_large += size > min_leaf - _TINY
    if n_large < 2:
        return np.nan, np.nan
    for code in range(n_classes):
        if cells[width, code] > 0:
            by_class += _x_log_x(cells[width, code], table)
            for branch in range(width):
                by_cell += _x_log_x(cells[branch, code], table)
    gain = (_x_log_x(known, table) - by_class - by_branch + by_cell) / total
    return gain, _gain_ratio(gain, by_branch, known, total, table)


@kernel
def _numeric_split(
    values: Floats,
    rows: Array,
    target: Array,
    weight_of: Floats,
    counts: Floats,
    total: float,
    min_leaf: float,
    cells: Floats,
    table: Floats,
) -> tuple[float, float, float]:
    """Return the penalised gain, gain ratio and midpoint of the best cut, or NaN if none gains."""
    left, both, terms = cells[0], cells[1], cells[2]
    for code in range(len(counts)):
        left[code], both[code] = 0.0, counts[code]
    n_known, known = len(rows), total
    while n_known and np.isnan(values[rows[n_known - 1]]):
        n_known -= 1
        both[target[rows[n_known]]] -= weight_of[rows[n_known]]
        known -= weight_of[rows[n_known]]
    if n_known < 2 or values[rows[0]] == values[rows[n_known - 1]]:
        return np.nan, np.nan, np.nan

    least = 0.1 * known / len(counts)
    least = (min_leaf if least < min_leaf + _TINY else min(least, 25.0)) - _TINY
    for code in range(len(counts)):
        terms[code] = _x_log_x(both[code], table)
    unsplit = _x_log_x(known, table)

    size = change = best = best_size = 0.0
    n_cuts = last_cut = best_position = 0
    above = values[rows[0]]
    for position in range(1, n_known):
        row = rows[position - 1]
        size += weight_of[row]
        left[target[row]] += weight_of[row]
        below, above = above, values[rows[position]]
        if below + _LEAST_GAP >= above or size <= least:
            continue
        if known - size <= least:
            break
        # Only the classes of the rows that crossed since the last cut have new terms.
        few = position - last_cut < len(counts)
        for step in range(position - last_cut if few else len(counts)):
            code = target[rows[last_cut + step]] if few else step
            term = _x_log_x(left[code], table) + _x_log_x(both[code] - left[code], table)
            change += term - terms[code]
            terms[code] = term
        n_cuts, last_cut = n_cuts + 1, position
        gained = unsplit + change - _x_log_x(size, table) - _x_log_x(known - size, table)
        if gained - best > _TINY * total:
            best, best_size, best_position = gained, size, position

    # Release 8 charges for the bits that say which of the cuts was taken.
    gain = (best - log2(n_cuts)) / total if n_cuts else 0.0
    if gain < _TINY:
        return np.nan, np.nan, np.nan
    below, above = values[rows[best_position - 1]], values[rows[best_position]]
    middle = below / 2 + above / 2
    by_branch = _x_log_x(best_size, table) + _x_log_x(known - best_size, table)
    ratio = _gain_ratio(gain, by_branch, known, total, table)
    return gain, ratio, middle if middle < above else below


@kernel
def _best_column(gains: Floats, ratios: Floats, averaged: Array) -> int:
    """Find the first column with the highest gain ratio and at least average gain, or -1."""
    summed, count = 0.0, 0
    for column in range(len(gains)):
        if averaged[column] and not np.isnan(gains[column]):
            summed, count = summed + gains[column], count + 1
    best, highest = -1, 0.0
    for column in range(len(gains) if count else 0):
        if gains[column] >= summed / count - _SLACK and ratios[column] - highest > _TINY:
            best, highest = column, ratios[column]
    return best


@kernel
def _value_at_most(values: Floats, ordered: Array, limit: float) -> float:
    low, high = 0, len(ordered)
    while high - low > 1:
        middle = (low + high) >> 1
        if values[ordered[middle]] <= limit:
            low = middle
        else:
            high = middle
    return float(values[ordered[low]])


@kernel
def _divide(
    values: Floats,
    threshold: float,
    width: int,
    lists: Array,
    start: int,
    stop: int,
    weight_of: Floats,
    branch_of: Ints,
) -> tuple[Ints, Array, Floats]:
    """Return the children's spans, lists and weights. A row with no value joins each in part."""
    sizes, cursors = np.empty(width, np.float64), np.empty(width, np.int64)
    for branch in range(width):
        sizes[branch], cursors[branch] = 0.0, 0
    known, n_missing = 0.0, 0
    for position in range(start, stop):
        row = lists[-1, position]
        if np.isnan(values[row]):
            branch_of[row] = -1
            n_missing += 1
        else:
            branch = int(values[row]) if np.isnan(threshold) else int(values[row] > threshold)
            branch_of[row] = branch
            cursors[branch] += 1
            sizes[branch] += weight_of[row]
            known += weight_of[row]
    edges = np.empty(width + 1, np.int64)
    edges[0] = 0
    for branch in range(width):
        edges[branch + 1] = edges[branch] + cursors[branch] + (n_missing if cursors[branch] else 0)

    divided = np.empty((len(lists), edges[width]), np.uint32)
    for index in range(len(lists)):
        source, into = lists[index][start:stop], divided[index]
        for branch in range(width):
            cursors[branch] = edges[branch]
        for position in range(len(source)):
            row = source[position]
            branch = branch_of[row]
            if branch >= 0:
                into[np.uint64(cursors[branch])] = row
                cursors[branch] += 1
                continue
            for branch in range(width):
                if edges[branch + 1] > edges[branch]:
                    into[cursors[branch]] = row
                    cursors[branch] += 1

    weights = np.empty(edges[width], np.float64)
    for branch in range(width):
        share = sizes[branch] / known
        for position in range(edges[branch], edges[branch + 1]):
            row = divided[-1, position]
            weights[position] = weight_of[row] * (share if branch_of[row] < 0 else 1.0)
    return edges, divided, weights
