"""Moving a tree's splits and adding new ones, while all other trees stand still.

This is tree alternating optimisation (Carreira-Perpinan and Tavallali, 2018), on a quadratic loss.
It departs from that in letting each of a split's two subtrees shift by a constant as the split
moves. At a leaf, the same search is then that of ordinary boosting.

The histograms do not grow with the outputs that share a tree. Subtrees shift only along the line
between their values. A leaf's split is judged on eight signed sums of the outputs, which is a
sketch (Iosipoi and Vakhrushev, 2022), and exact for up to eight.
"""

from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.histograms import (
    COLUMNS_AT_ONCE,
    NARROW,
    WIDE,
    Sides,
    best_split,
)
from thinwood._distill.solver.tree import COLUMN, LAST_LEFT_BIN, LEFT, MOST_BINS, Columns
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import index, subroutine
from thinwood._utils.lanes import N_LANES, load, load_one, repeated, store, store_four, total

_ROWS_FOR_A_VALUE = 512


class Draws(NamedTuple):
    """Random choices, of which each node takes a row."""

    offered: Ints  # (draws, columns that it may split on)
    signs: Array  # (draws, width), with which a sketch adds up the outputs


class Scratch(NamedTuple):
    """What one thread needs in order to move splits."""

    ends: Array  # (1 + splits, rows): see `_leaves_below`
    rows: Array  # in the order of the nodes
    spare: Array  # as many again
    spans: Ints  # (nodes, 3): each node's part of those rows, and its depth
    stack: Ints
    gains: Floats  # (nodes, 3): of each leaf's best split, then the shifts of its two sides
    value: Array  # (nodes, width)
    line: Array  # (width,)
    offered: Ints
    cells: Array
    histograms: Array

    @classmethod
    def of(cls, n_nodes: int, n_rows: int, width: int, n_offered: int) -> "Scratch":
        cell = NARROW if width == 1 else WIDE
        return cls(
            ends=np.zeros((1 + n_nodes // 2, n_rows), np.uint16),
            rows=np.empty(n_rows, np.uint32),
            spare=np.empty(n_rows, np.uint32),
            spans=np.zeros((n_nodes, 3), np.int64),
            stack=np.empty(n_nodes, np.int64),
            gains=np.empty((n_nodes, 3)),
            value=aligned(n_nodes, width),
            line=aligned(width),
            offered=np.empty(n_offered, np.int64),
            cells=aligned(n_rows * cell),
            histograms=aligned((MOST_BINS + 2) * COLUMNS_AT_ONCE * cell),
        )


def aligned(*shape: int) -> Array:
    """Return float32 zeros that begin on a cache line, so that no lanes lie across two."""
    size = int(np.prod(shape))
    room = np.zeros(size + WIDE, np.float32)
    return room[-room.ctypes.data // 4 % WIDE :][:size].reshape(shape)


@subroutine
def resplit(
    old: Ints,
    old_value: Array,
    new: Ints,
    columns: Columns,
    derivatives: Array,
    draws: Draws,
    first_draw: int,
    ridge: float,
    least_gain: float,
    most_depth: int,
    scratch: Scratch,
) -> int:
    """Move each split, from the root down. Then split leaves, the best first.

    The splits are written to `new`, whose length limits them. Return the number of nodes.
    """
    bins, n_nodes, width = columns.bins, len(old), old_value.shape[1]
    ends, rows, spare, spans, stack, gains, value, line, offered, cells, histograms = scratch
    every_offer, signs = draws
    for node in range(n_nodes):
        for field in range(3):
            new[node, field] = old[node, field]
        for output in range(width):
            value[node, output] = old_value[node, output]
    _leaves_below(old, bins, ends)
    old_leaves = ends[(old[0, LEFT] + 1) // 2]
    for row in range(len(rows)):
        rows[row] = row
    spans[0, 0], spans[0, 1], n_visited = 0, len(rows), 0
    while True:
        if n_visited < n_nodes:
            node, n_visited = n_visited, n_visited + 1
            in_node, child = rows[spans[node, 0] : spans[node, 1]], new[node, LEFT]
            gains[node, 0] = 0
            if child < 0 and (n_nodes + 2 > len(new) or spans[node, 2] >= most_depth):
                continue
            draw, sides = (first_draw + node) % len(every_offer), Sides(0.0, 0.0)
            for at in range(len(offered)):
                offered[at] = every_offer[draw, at]
            of_rows = in_node, derivatives, old_leaves, old_value
            if child >= 0:
                offered[0], sides = new[node, COLUMN], _line_between(value, node, child, line)
                _cells_of_split(*of_rows, old, ends, value, child, line, cells)
            elif width == 1:
                _cells_of_leaf(*of_rows, value[node, 0], cells)
            else:
                if node >= len(old):
                    _refit_leaf(*of_rows, value[node], ridge)
                _sketch_of_leaf(*of_rows, value[node], signs[draw], cells)
            cell = WIDE if child < 0 and width > 1 else NARROW
            split = best_split(columns, in_node, cells, cell, offered, ridge, sides, histograms)
            if split.column >= 0:
                new[node, COLUMN], new[node, LAST_LEFT_BIN] = split.column, split.last_left_bin
            if child < 0:
                gains[node, 0], gains[node, 1] = split.gain, split.left_shift
                gains[node, 2] = split.right_shift
                continue
            _shift(new, value, child, split.left_shift, line, stack)
            _shift(new, value, child + 1, split.right_shift, line, stack)
        else:
            node = 0
            for other in range(n_nodes):
                node = other if gains[other, 0] > gains[node, 0] else node
            if gains[node, 0] <= least_gain or n_nodes + 2 > len(new):
                return n_nodes
            child, n_nodes = n_nodes, n_nodes + 2
            gains[node, 0], new[node, LEFT] = 0, child
            for side in range(2):
                new[child + side, LEFT], new[child + side, COLUMN] = -1, 0
                for output in range(width):
                    value[child + side, output] = value[node, output] + gains[node, 1 + side]
        start, stop = spans[node, 0], spans[node, 1]
        by_column, last = bins[new[node, COLUMN]], new[node, LAST_LEFT_BIN]
        middle = start + _partition(rows[start:stop], spare, by_column, last)
        spans[child, 0], spans[child, 1] = start, middle
        spans[child + 1, 0], spans[child + 1, 1] = middle, stop
        spans[child, 2] = spans[child + 1, 2] = spans[node, 2] + 1


@subroutine
def _leaves_below(splits: Ints, bins: Array, ends: Array) -> None:
    """Note the leaf in which each row would end, if it were sent to each split.

    That is row `(left + 1) // 2` of `ends`. A leaf thus gets the first row, which is all zeros.
    """
    for node in range(len(splits) - 1, -1, -1):
        child = splits[node, LEFT]
        if child >= 0:
            row_bins, last = bins[splits[node, COLUMN]], np.uint8(splits[node, LAST_LEFT_BIN])
            firsts, first_leaf = _ends_of(splits, ends, child)
            seconds, second_leaf = _ends_of(splits, ends, child + 1)
            end = ends[(child + 1) // 2]
            for row in range(len(end)):
                first, second = firsts[row] + first_leaf, seconds[row] + second_leaf
                end[row] = second if row_bins[row] > last else first


@subroutine
def _ends_of(splits: Ints, ends: Array, node: int) -> tuple[Array, np.uint16]:
    """Return two terms whose sum is each row's leaf below the node."""
    left = splits[node, LEFT]
    return ends[(left + 1) // 2], np.uint16(node if left < 0 else 0)


@subroutine
def _line_between(value: Array, node: int, child: int, line: Array) -> Sides:
    """Fill in the unit vector along which two siblings may shift, and say where they lie on it."""
    length = left = right = 0.0
    for output in range(len(line)):
        length += (value[child + 1, output] - value[child, output]) ** 2
    for output in range(len(line)):
        gap = value[child + 1, output] - value[child, output]
        line[output] = gap / np.sqrt(length) if len(line) > 1 and length else output == 0
        left += line[output] * (value[child, output] - value[node, output])
        right += line[output] * (value[child + 1, output] - value[node, output])
    return Sides(left, right)


@subroutine
def _cells_of_split(
    rows: Array,
    derivatives: Array,
    old_leaves: Array,
    old_value: Array,
    splits: Ints,
    ends: Array,
    value: Array,
    child: int,
    line: Array,
    cells: Array,
) -> None:
    """Fill in a narrow cell for each row. `a` and `b` are what each side would add to its value."""
    firsts, first_leaf = _ends_of(splits, ends, child)
    seconds, second_leaf = _ends_of(splits, ends, child + 1)
    if_first, if_second, width = value[first_leaf:], value[second_leaf:], len(line)
    for at in range(len(rows) if width == 1 else 0):
        row = load_one(rows, at)
        g, h = load_one(derivatives, 2 * row), load_one(derivatives, 2 * row + 1)
        now = load_one(old_value, load_one(old_leaves, row))
        a = now - load_one(if_first, load_one(firsts, row))
        b = now - load_one(if_second, load_one(seconds, row))
        left, right = h * a - g, h * b - g
        store_four(cells, NARROW * at, (left, right, h, (b - a) * (left + right)))
    for at in range(len(rows) if width > 1 else 0):
        row = load_one(rows, at)
        old, first, second = (
            load_one(old_leaves, row),
            load_one(firsts, row),
            load_one(seconds, row),
        )
        lefts = rights = curvatures = gains = repeated(0.0)
        for output in range(0, width, N_LANES):
            place, along = 2 * width * row + output, load(line, output)
            g, h = load(derivatives, place), load(derivatives, place + width)
            now = load(old_value, width * old + output)
            a = now - load(if_first, width * first + output)
            b = now - load(if_second, width * second + output)
            left, right = h * a - g, h * b - g
            lefts, rights = lefts + along * left, rights + along * right
            curvatures, gains = curvatures + along * along * h, gains + (b - a) * (left + right)
        sums = total(lefts), total(rights), total(curvatures), total(gains)
        store_four(cells, NARROW * at, sums)


@subroutine
def _cells_of_leaf(
    rows: Array, derivatives: Array, old_leaves: Array, old_value: Array, value: float, cells: Array
) -> None:
    for at in range(len(rows)):
        row = load_one(rows, at)
        g, h = load_one(derivatives, 2 * row), load_one(derivatives, 2 * row + 1)
        either = h * (load_one(old_value, load_one(old_leaves, row)) - value) - g
        store_four(cells, NARROW * at, (either, either, h, np.float32(0)))


@subroutine
def _refit_leaf(
    rows: Array, derivatives: Array, old_leaves: Array, old_value: Array, value: Array, ridge: float
) -> None:
    """Move a new leaf from its parent's value to its own, for which a few of its rows will do."""
    width, step = len(value), len(rows) // _ROWS_FOR_A_VALUE + 1
    for output in range(0, width, N_LANES):
        gradient, curvature, start = repeated(0.0), repeated(ridge / step), load(value, output)
        for at in range(0, len(rows), step):
            row = load_one(rows, at)
            place, old = 2 * width * row + output, width * load_one(old_leaves, row) + output
            h = load(derivatives, place + width)
            gradient += h * (load(old_value, old) - start) - load(derivatives, place)
            curvature += h
        store(value, output, start + gradient / curvature)


@subroutine
def _sketch_of_leaf(
    rows: Array,
    derivatives: Array,
    old_leaves: Array,
    old_value: Array,
    value: Array,
    signs: Array,
    cells: Array,
) -> None:
    width = len(value)
    for at in range(len(rows)):
        row = load_one(rows, at)
        gradient = curvature = repeated(0.0)
        for output in range(0, width, N_LANES):
            place, old = 2 * width * row + output, width * load_one(old_leaves, row) + output
            h = load(derivatives, place + width)
            either = h * (load(old_value, old) - load(value, output)) - load(derivatives, place)
            gradient, curvature = gradient + load(signs, output) * either, curvature + h
        store(cells, WIDE * at, gradient)
        store(cells, WIDE * at + N_LANES, curvature)


@subroutine
def _shift(splits: Ints, value: Array, top: int, shift: float, line: Array, stack: Ints) -> None:
    """Move a whole subtree along the line."""
    stack[0], n_waiting = top, 1
    while n_waiting:
        n_waiting -= 1
        node = stack[n_waiting]
        for output in range(len(line)):
            value[node, output] += shift * line[output]
        child = splits[node, LEFT]
        if child >= 0:
            stack[n_waiting], stack[n_waiting + 1], n_waiting = child, child + 1, n_waiting + 2


@subroutine
def _partition(rows: Array, spare: Array, bins: Array, last_left_bin: int) -> int:
    """Put the rows that go left first, and count them. A branch here could not be predicted."""
    n_left, n_right = index(0), index(0)
    for at in range(len(rows)):
        row = rows[at]
        goes_left = index(bins[row] <= last_left_bin)
        rows[n_left], spare[n_right] = row, row
        n_left, n_right = n_left + goes_left, n_right + index(1) - goes_left
    for at in range(np.int64(n_right)):
        rows[n_left + index(at)] = spare[at]
    return int(np.int64(n_left))
