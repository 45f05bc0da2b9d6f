"""Finding the best split of one node, from histograms of what its rows would gain on each side.

Gains are twice the fall in the quadratic loss. A row adds one cell to a bin of each column.
"""

from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.tree import Columns
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.jit import index, subroutine
from thinwood._utils.lanes import (
    N_LANES,
    if_greater,
    lane_of,
    load,
    load_fields,
    repeated,
    store,
    total,
)
from thinwood._utils.vectors import add_four

COLUMNS_AT_ONCE = 4
# A narrow cell is about one number that each side may add: the negative gradient if the row goes
# left, the same if it goes right, its curvature, and its gain by going left before any is added.
_IF_LEFT, _IF_RIGHT, _CURVATURE = range(3)
NARROW = 4
# A wide cell is about eight numbers, for a leaf: their negative gradients, then their curvatures.
WIDE = 2 * N_LANES


class Sides(NamedTuple):
    """How far each child's value already lies from its parent's, which the ridge penalises."""

    left: float
    right: float


class Split(NamedTuple):
    gain: float
    column: int  # -1 if the rows cannot be split
    last_left_bin: int
    left_shift: float  # the number that the side adds, if the cells are narrow
    right_shift: float


@subroutine
def best_split(
    columns: Columns,
    rows: Array,
    cells: Array,
    cell_width: int,
    offered: Ints,
    ridge: float,
    sides: Sides,
    histograms: Array,
) -> Split:
    """Return the best split by the `offered` columns. `cells` are in the order of `rows`."""
    best = Split(-np.inf, -1, 0, 0.0, 0.0)
    for first in range(0, len(offered), COLUMNS_AT_ONCE):
        four, n_bins = offered[first:], 0
        for which in range(COLUMNS_AT_ONCE):
            n_bins = max(n_bins, columns.n_bins[four[which]])
        _fill(columns.bins, four, n_bins, rows, cells, cell_width, histograms)
        if cell_width == NARROW:
            best = _scan_narrow(histograms, four, n_bins, columns.monotonic_cst, ridge, sides, best)
        else:
            best = _scan_wide(histograms, four, n_bins, ridge, best)
    return best


@subroutine
def _fill(
    bins: Array, four: Ints, n_bins: int, rows: Array, cells: Array, width: int, histograms: Array
) -> None:
    """Fill (bins, four columns, width) with the sums of the cells up to each bin."""
    step = COLUMNS_AT_ONCE * width
    for at in range(0, (n_bins + 1) * step, N_LANES):
        store(histograms, at, repeated(0.0))
    # All four in one pass, so that no addition waits for the last.
    a, b, c, d = bins[four[0]], bins[four[1]], bins[four[2]], bins[four[3]]
    for at in range(len(rows) if width == NARROW else 0):
        row = rows[index(at)]
        in_a, in_b, in_c, in_d = a[row], b[row], c[row], d[row]
        add_four(histograms, cells, 4 * NARROW * in_a, NARROW * at)
        add_four(histograms, cells, 4 * NARROW * in_b + NARROW, NARROW * at)
        add_four(histograms, cells, 4 * NARROW * in_c + 2 * NARROW, NARROW * at)
        add_four(histograms, cells, 4 * NARROW * in_d + 3 * NARROW, NARROW * at)
    for at in range(len(rows) if width == WIDE else 0):
        row = rows[index(at)]
        gradient, curvature = load(cells, WIDE * at), load(cells, WIDE * at + N_LANES)
        for place in (4 * a[row], 4 * b[row] + 1, 4 * c[row] + 2, 4 * d[row] + 3):
            cell = WIDE * place
            store(histograms, cell, load(histograms, cell) + gradient)
            store(histograms, cell + N_LANES, load(histograms, cell + N_LANES) + curvature)
    for first in range(0, step, 2 * N_LANES):
        one = other = repeated(0.0)
        for at in range(first, (n_bins + 1) * step, step):
            one, other = one + load(histograms, at), other + load(histograms, at + N_LANES)
            store(histograms, at, one)
            store(histograms, at + N_LANES, other)


@subroutine
def _scan_narrow(
    sums: Array,
    four: Ints,
    n_bins: int,
    monotonic_cst: Ints,
    ridge: float,
    sides: Sides,
    best: Split,
) -> Split:
    """Return the better of `best` and the best split here. Lanes are two bins of four columns."""
    step, last = COLUMNS_AT_ONCE * NARROW, COLUMNS_AT_ONCE * NARROW * (n_bins - 1)
    all_left, all_right, whole, _ = load_fields(sums, last)
    for lane in range(N_LANES):  # past the sums, there is room
        sums[last + 2 * step + lane] = monotonic_cst[four[lane % COLUMNS_AT_ONCE]]
    direction = load(sums, last + 2 * step)
    left_pull, right_rest = repeated(ridge * sides.left), all_right - ridge * sides.right
    gap, scores, places = repeated(sides.right - sides.left), repeated(-np.inf), repeated(0.0)
    for place in range(0, n_bins - 1, 2):
        left, right, curvature, gain = load_fields(sums, step * place)
        left, right, rest = left - left_pull, right_rest - right, whole - curvature
        left_shift, right_shift = left / (curvature + ridge), right / (rest + ridge)
        score = gain + left * left_shift + right * right_shift
        score = if_greater(if_greater(rest, curvature, curvature, rest), 0.0, score, -np.inf)
        score = if_greater(0.0, direction * (gap + right_shift - left_shift), -np.inf, score)
        places, scores = (
            if_greater(score, scores, place, places),
            if_greater(score, scores, score, scores),
        )
    # Two children that move together need no split.
    together = np.float64(lane_of(all_left * all_left / (whole + 2 * ridge), 0))
    lane = 0
    for other in range(1, N_LANES):
        lane = other if lane_of(scores, other) > lane_of(scores, lane) else lane
    if not lane_of(scores, lane) - together > best.gain:
        return best
    which, place = lane % COLUMNS_AT_ONCE, int(lane_of(places, lane)) + lane // COLUMNS_AT_ONCE
    cell = sums[step * place + NARROW * which :]
    left_shift = (cell[_IF_LEFT] - ridge * sides.left) / (cell[_CURVATURE] + ridge)
    rest = lane_of(whole, lane) - cell[_CURVATURE]
    right_shift = (lane_of(right_rest, lane) - cell[_IF_RIGHT]) / (rest + ridge)
    middle = _middle_of_gap(sums[NARROW * which + _CURVATURE :], step, place)
    return Split(lane_of(scores, lane) - together, four[which], middle, left_shift, right_shift)


@subroutine
def _scan_wide(sums: Array, four: Ints, n_bins: int, ridge: float, best: Split) -> Split:
    """Do as `_scan_narrow` does, for a tree that outputs share, which is never constrained."""
    step = COLUMNS_AT_ONCE * WIDE
    for which in range(COLUMNS_AT_ONCE):
        column = sums[WIDE * which :]
        gradient, whole = load(column, step * n_bins), load(column, step * n_bins + N_LANES)
        together = total(gradient * gradient / (whole + 2 * ridge))
        most, best_place, before = best.gain + together, -1, 0.0
        for place in range(n_bins - 1):
            left, curvature = load(column, step * place), load(column, step * place + N_LANES)
            so_far = total(curvature)
            if before < so_far < total(whole):
                right, a, b = gradient - left, curvature + ridge, whole - curvature + ridge
                score = total((left * left * b + right * right * a) / (a * b))
                if score > most:
                    most, best_place = score, place
            before = so_far
        if best_place >= 0:
            above, filled = best_place + 1, total(load(column, step * best_place + N_LANES))
            while total(load(column, step * above + N_LANES)) == filled:
                above += 1
            best = Split(most - together, four[which], (best_place + above - 1) // 2, 0.0, 0.0)
    return best


@subroutine
def _middle_of_gap(curvatures: Array, step: int, place: int) -> int:
    """Return the middle of the empty bins about a split, which suits new rows."""
    below = above = place
    while below and curvatures[step * (below - 1)] == curvatures[step * place]:
        below -= 1
    while curvatures[step * (above + 1)] == curvatures[step * place]:
        above += 1
    return (below + above) // 2
