"""Moving a tree's splits and adding new ones, while all other trees stand still.

This is tree alternating optimisation (Carreira-Perpinan and Tavallali, 2018), on a quadratic loss.
It departs from that in letting each of a split's two subtrees shift by a constant as the split
moves. At a leaf, the same search is then that of ordinary boosting. Gains are twice the fall in
the loss.
"""

from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.tree import MOST_BINS, within_reach
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import index, kernel
from thinwood._utils.vectors import add_four

COLUMNS_AT_ONCE = 4
# What is summed for each bin and output: the negative gradient if its rows go left, the same if
# they go right, their curvature, and the gain of going left and not right before any shift.
_LEFT, _RIGHT, _HESSIAN, _GAIN = range(4)


class Columns(NamedTuple):
    bins: Array  # (columns, rows)
    n_bins: Ints
    monotonic_cst: Ints  # 1 where the prediction may only rise with the bin, -1 where only fall


class _Scratch(NamedTuple):
    cells: Array  # (rows, outputs, 4)
    histograms: Array  # (COLUMNS_AT_ONCE, bins, outputs, 4)
    total: Floats  # (outputs, 4)


@kernel
def resplit(
    old_left: Ints,
    old_column: Ints,
    old_last_left_bin: Ints,
    old_value: Floats,
    columns: Columns,
    gradient: Array,
    hessian: Array,
    offered: Ints,
    ridge: float,
    least_gain: float,
) -> tuple[Ints, Ints, Ints, Floats]:
    """Move each split, from the root down. Then split leaves, the best first.

    `offered` is (nodes, columns that each may split on), and so also limits the nodes.
    """
    bins, most_nodes, (n_nodes, n_outputs) = columns.bins, len(offered), old_value.shape
    left, column = np.full(most_nodes, -1), np.zeros(most_nodes, np.int64)
    last_left_bin, value = np.zeros(most_nodes, np.int64), np.zeros((most_nodes, n_outputs))
    for node in range(n_nodes):
        left[node], column[node] = old_left[node], old_column[node]
        last_left_bin[node] = old_last_left_bin[node]
    ends = _leaves_below(old_left, old_column, old_last_left_bin, bins)
    residuals = _take_out(ends[0], old_value, gradient, hessian, ridge, value[0])

    rows, spare = np.arange(bins.shape[1]).astype(np.uint32), np.empty(bins.shape[1], np.uint32)
    scratch = _Scratch(
        np.empty((len(rows), n_outputs, 4), np.float32),
        np.empty((COLUMNS_AT_ONCE, MOST_BINS, n_outputs, 4), np.float32),
        np.empty((n_outputs, 4)),
    )
    spans, shifts = np.zeros((most_nodes, 2), np.int64), np.zeros((most_nodes, 2, n_outputs))
    gains, n_visited = np.zeros(most_nodes), 0
    spans[0, 1] = len(rows)
    while True:
        if n_visited < n_nodes:
            node, n_visited = n_visited, n_visited + 1
            in_node, is_leaf = rows[spans[node, 0] : spans[node, 1]], left[node] < 0
            if is_leaf and n_nodes + 2 > most_nodes:
                continue
            if not is_leaf:
                offered[node, 0] = column[node]
            _gather(in_node, residuals, value[node], ends, old_value, left[node], scratch.cells)
            gain, best_column, best_bin = _best_split(
                columns, in_node, offered[node], ridge, scratch, shifts[node]
            )
            if best_column >= 0:
                column[node], last_left_bin[node] = best_column, best_bin
            if is_leaf:
                gains[node] = gain
                continue
        else:
            node = int(gains.argmax())
            if gains[node] <= least_gain or n_nodes + 2 > most_nodes:
                return within_reach(left, column, last_left_bin, value)
            gains[node], left[node], n_nodes = 0, n_nodes, n_nodes + 2
        child, start, stop = left[node], spans[node, 0], spans[node, 1]
        middle = start + _partition(
            rows[start:stop], spare, bins[column[node]], last_left_bin[node]
        )
        spans[child, 0], spans[child, 1] = start, middle
        spans[child + 1, 0], spans[child + 1, 1] = middle, stop
        for side in range(2):
            for output in range(n_outputs):
                value[child + side, output] = value[node, output] + shifts[node, side, output]


@kernel
def _leaves_below(left: Ints, column: Ints, last_left_bin: Ints, bins: Array) -> Array:
    """Return (nodes, rows): the leaf in which each row would end, if it were sent to each node."""
    ends = np.empty((len(left), bins.shape[1]), np.uint16)
    for node in range(len(left) - 1, -1, -1):
        end = ends[node]
        if left[node] < 0:
            end[:] = node
            continue
        row_bins, last = bins[column[node]], np.uint8(last_left_bin[node])
        firsts, seconds = ends[left[node]], ends[left[node] + 1]
        for row in range(len(end)):
            first, second = firsts[row], seconds[row]
            end[row] = second if row_bins[row] > last else first
    return ends


@kernel
def _take_out(
    leaves: Array, value: Floats, gradient: Array, hessian: Array, ridge: float, root: Floats
) -> Array:
    """Refit `root`, and return (rows, outputs, 2): negative gradients and curvatures."""
    # The gradients are those that the rows would have without the tree.
    residuals = np.empty((len(leaves), len(root), 2), np.float32)
    for output in range(len(root)):
        gradient_sum, hessian_sum = ridge * value[0, output], ridge
        for row in range(len(leaves)):
            g, h = gradient[output, row], hessian[output, row]
            residuals[row, output, 0] = h * value[leaves[row], output] - g
            residuals[row, output, 1] = h
            gradient_sum, hessian_sum = gradient_sum + g, hessian_sum + h
        root[output] = value[0, output] - gradient_sum / hessian_sum
    return residuals


@kernel
def _gather(
    rows: Array,
    residuals: Array,
    base: Floats,
    ends: Array,
    value: Floats,
    child: int,
    cells: Array,
) -> None:
    """Fill `cells` with what each row adds to a histogram. `base` is their node's new value."""
    if child < 0:
        for at in range(len(rows)):
            row = rows[at]
            for output in range(len(base)):
                h = residuals[row, output, 1]
                g = residuals[row, output, 0] - h * base[output]
                cells[at, output, _LEFT], cells[at, output, _RIGHT] = g, g
                cells[at, output, _HESSIAN], cells[at, output, _GAIN] = h, 0
        return
    firsts, seconds = ends[child], ends[child + 1]
    for at in range(len(rows)):
        row = rows[at]
        first, second = firsts[row], seconds[row]
        for output in range(len(base)):
            h = residuals[row, output, 1]
            g = residuals[row, output, 0] - h * base[output]
            a = value[first, output] - value[child, output]
            b = value[second, output] - value[child + 1, output]
            cells[at, output, _LEFT], cells[at, output, _RIGHT] = g - h * a, g - h * b
            cells[at, output, _HESSIAN] = h
            cells[at, output, _GAIN] = (a - b) * (2 * g - h * (a + b))


@kernel
def _partition(rows: Array, spare: Array, bins: Array, last_left_bin: int) -> int:
    """Put the rows that go left first, and count them. A branch here could not be predicted."""
    n_left, n_right = index(0), index(0)
    for at in range(len(rows)):
        row = rows[at]
        goes_left = index(bins[row] <= last_left_bin)
        rows[n_left], spare[n_right] = row, row
        n_left, n_right = n_left + goes_left, n_right + index(1) - goes_left
    for at in range(int(n_right)):
        rows[n_left + index(at)] = spare[at]
    return int(np.int64(n_left))


@kernel
def _best_split(
    columns: Columns, rows: Array, offered: Ints, ridge: float, scratch: _Scratch, shifts: Floats
) -> tuple[float, int, int]:
    """Return a leaf's gain, the column or else -1, and the last left bin. Fill in `shifts`."""
    total, best, best_column, best_bin = scratch.total, -np.inf, -1, 0
    for first in range(0, len(offered), COLUMNS_AT_ONCE):
        _fill_histograms(columns, rows, offered[first:], scratch)
        for which in range(COLUMNS_AT_ONCE):
            column = offered[first + which]
            histogram = scratch.histograms[which, : columns.n_bins[column]]
            if first + which == 0:
                _sum_bins(histogram, total)
            if len(total) == 1:
                direction = columns.monotonic_cst[column]
                best, below, above = _scan_one(histogram, total, ridge, direction, best)
            else:
                best, below, above = _scan_many(histogram, total, ridge, best)
            if above < 0:
                continue
            # The middle of a gap suits new rows.
            best_column, best_bin, part = column, (below + above - 1) // 2, np.empty_like(total)
            _sum_bins(histogram[:above], part)
            for output in range(len(total)):
                on_left, whole = part[output], total[output]
                shifts[0, output] = on_left[_LEFT] / (on_left[_HESSIAN] + ridge)
                rest = max(whole[_HESSIAN] - on_left[_HESSIAN], 0.0)
                shifts[1, output] = (whole[_RIGHT] - on_left[_RIGHT]) / (rest + ridge)
    for output in range(len(total)):  # two children that move together need no split
        best -= total[output, _LEFT] ** 2 / (total[output, _HESSIAN] + 2 * ridge)
    return best, best_column, best_bin


@kernel
def _fill_histograms(columns: Columns, rows: Array, offered: Ints, scratch: _Scratch) -> None:
    """Fill the histograms of four columns in one pass, so that no addition waits for the last."""
    bins, width = columns.bins, len(scratch.total)
    cells, histograms = scratch.cells, scratch.histograms
    for which in range(COLUMNS_AT_ONCE):
        histograms[which, : columns.n_bins[offered[which]]] = 0
    a, b, c, d = bins[offered[0]], bins[offered[1]], bins[offered[2]], bins[offered[3]]
    if width == 1:
        for at in range(len(rows)):
            row = rows[at]
            add_four(histograms, cells, 4 * a[row], 4 * at)
            add_four(histograms, cells, 4 * (b[row] + MOST_BINS), 4 * at)
            add_four(histograms, cells, 4 * (c[row] + 2 * MOST_BINS), 4 * at)
            add_four(histograms, cells, 4 * (d[row] + 3 * MOST_BINS), 4 * at)
        return
    for at in range(len(rows)):
        row = rows[at]
        for place in (
            a[row] + 0,
            b[row] + MOST_BINS,
            c[row] + 2 * MOST_BINS,
            d[row] + 3 * MOST_BINS,
        ):
            for output in range(width):
                add_four(histograms, cells, 4 * (place * width + output), 4 * (at * width + output))


@kernel
def _sum_bins(histogram: Array, total: Floats) -> None:
    for output in range(len(total)):
        left = right = hessian = gain = 0.0
        for place in range(len(histogram)):
            left += histogram[place, output, _LEFT]
            right += histogram[place, output, _RIGHT]
            hessian += histogram[place, output, _HESSIAN]
            gain += histogram[place, output, _GAIN]
        total[output, _LEFT], total[output, _RIGHT] = left, right
        total[output, _HESSIAN], total[output, _GAIN] = hessian, gain


@kernel
def _scan_one(
    histogram: Array, total: Floats, ridge: float, direction: int, best: float
) -> tuple[float, int, int]:
    """Return the best score so far, and the filled bins beside the split if it is here."""
    left, right, gain = 0.0, total[0, _RIGHT], 0.0
    left_hessian, right_hessian = ridge, total[0, _HESSIAN] + ridge
    previous = below = above = -1
    for place in range(len(histogram)):
        hessian = histogram[place, 0, _HESSIAN]
        if hessian > 0:
            # Multiplied out, since most bins lose, and division is slow.
            a, b, both = left * right_hessian, right * left_hessian, left_hessian * right_hessian
            if left * a + right * b > (best - gain) * both and previous >= 0 <= direction * (b - a):
                best, below, above = gain + (left * a + right * b) / both, previous, place
            left, right = left + histogram[place, 0, _LEFT], right - histogram[place, 0, _RIGHT]
            left_hessian, right_hessian = left_hessian + hessian, right_hessian - hessian
            gain, previous = gain + histogram[place, 0, _GAIN], place
    return best, below, above


@kernel
def _scan_many(
    histogram: Array, total: Floats, ridge: float, best: float
) -> tuple[float, int, int]:
    """Do as `_scan_one` does, for a tree that outputs share, which is never constrained."""
    part, previous, below, above = np.zeros_like(total), -1, -1, -1
    for place in range(len(histogram)):
        if histogram[place, 0, _HESSIAN] > 0:
            score = 0.0
            for output in range(len(total)):
                left, right = part[output, _LEFT], total[output, _RIGHT] - part[output, _RIGHT]
                a = part[output, _HESSIAN] + ridge
                b = total[output, _HESSIAN] - part[output, _HESSIAN] + ridge
                score += part[output, _GAIN] + (left * left * b + right * right * a) / (a * b)
                for field in range(4):
                    part[output, field] += histogram[place, output, field]
            if score > best and previous >= 0:
                best, below, above = score, previous, place
            previous = place
    return best, below, above
