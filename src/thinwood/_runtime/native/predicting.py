"""The kernels that sum a packed table's leaves: all of them, or until the vote is settled."""

from typing import Any

import numpy as np

from thinwood._runtime.native import walking
from thinwood._runtime.native.walking import ALL_READ, COLUMN, TILE, cell_of, find_leaves, read
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import index, kernel, subroutine
from thinwood._utils.vectors import add_four, add_two

ROUNDING_ERROR = 1e-9

_LOGISTIC, _SOFTMAX, _EXP = range(1, len(walking.LINKS))
_WALKS = 512
_CELLS = 32_768  # of a block, which should stay in the nearest caches
_CELLS_OF_A_CHUNK = 1_000_000
_BYTES_OF_A_GROUP = 200_000
_ROWS_POLLED_TOGETHER = 4096


@kernel
def predict_rows(
    X: Array,
    out: Floats,
    slots: Ints,
    nodes: Array,
    trees: Ints,
    busy: Array,
    values: Floats,
    votes: Array,
    intercept: Floats,
    flags: Floats,
    categories: Any,
) -> int:
    """Fill `out`, whose last columns hold the raw scores until the link is applied."""
    block = _fitting(_CELLS, len(slots), min(len(X), _WALKS), TILE)
    chunk = _fitting(_CELLS_OF_A_CHUNK, len(slots), len(X), block)
    together = min(max(_WALKS // block, 1), len(trees))
    # A group of trees stays in the cache while all the blocks of a chunk pass through it.
    n_bytes = nodes.nbytes + (votes.nbytes or values.nbytes)
    group = max(_BYTES_OF_A_GROUP * len(trees) // n_bytes, together)
    cells, walks = walking.room(nodes, chunk, len(slots)), walking.room_for_walks(block * together)
    leaves, skipped = walks[3], out.shape[1] - len(intercept)
    for start in range(0, len(X), chunk):
        raw_prediction = out[start : start + chunk]
        unread, layout = read(X[start : start + chunk], cells, slots, flags, categories)
        if unread != ALL_READ:
            return start + unread
        for row in range(len(raw_prediction)):
            for column in range(len(intercept)):
                raw_prediction[row, skipped + column] = intercept[column]
        for first_of_group in range(0, len(trees), group):
            end_of_group = min(first_of_group + group, len(trees))
            for first_row in range(0, len(raw_prediction), block):
                n_rows = min(block, len(raw_prediction) - first_row)
                for first in range(first_of_group, end_of_group, together):
                    end = min(first + together, end_of_group)
                    work = first, end, first_row, n_rows
                    find_leaves(walks, nodes, trees, busy, cells, layout, work, categories)
                    for tree in range(first, end):
                        column, offset = skipped + trees[tree, COLUMN], (tree - first) * n_rows
                        if len(votes):
                            _count(raw_prediction, first_row, n_rows, values, votes, leaves, offset)
                        else:
                            _add(raw_prediction, first_row, n_rows, column, values, leaves, offset)
        apply_link(raw_prediction, flags)
    return ALL_READ


@kernel
def poll_rows(
    X: Array,
    winners: Ints,
    polled: Ints,
    slots: Ints,
    nodes: Array,
    trees: Ints,
    busy: Array,
    values: Floats,
    votes: Array,
    intercept: Floats,
    flags: Floats,
    categories: Any,
    swing: Floats,
    risk: Array,
    allowed: float,
) -> int:
    """Ask the trees in turn until each row is settled. A tie keeps the winner -1."""
    # Few rows stay open for long, so chunks are large.
    chunk = _fitting(_CELLS_OF_A_CHUNK, len(slots), min(len(X), _ROWS_POLLED_TOGETHER), TILE)
    cells = walking.room(nodes, chunk, len(slots))
    walks = walking.room_for_walks(min(chunk, _WALKS))
    leaves, open_rows, due = walks[3], np.empty(chunk, np.int64), np.empty(chunk)
    scores = np.empty((chunk, max(len(intercept), 2)))
    skipped = scores.shape[1] - len(intercept)
    for start in range(0, len(X), chunk):
        n_open = min(chunk, len(X) - start)
        unread, layout = read(X[start : start + n_open], cells, slots, flags, categories)
        if unread != ALL_READ:
            return start + unread
        for row in range(n_open):
            open_rows[row], due[row], scores[row, 0] = start + row, np.inf, 0
            winners[start + row], polled[start + row] = -1, len(trees)
            for column in range(len(intercept)):
                scores[row, skipped + column] = intercept[column]
        for tree in range(len(trees)):
            first, to_come = skipped + trees[tree, COLUMN], swing[tree + 1]
            for first_row in range(0, n_open, _WALKS):
                n_rows = min(_WALKS, n_open - first_row)
                work = tree, tree + 1, first_row, n_rows
                find_leaves(walks, nodes, trees, busy, cells, layout, work, categories)
                if len(votes):
                    _count(scores, first_row, n_rows, values, votes, leaves, 0)
                else:
                    _add(scores, first_row, n_rows, first, values, leaves, 0)
            n_due = 0
            for row in range(index(n_open)):
                n_due += to_come <= due[row]
            for row in range(n_open - 1 if n_due else -1, -1, -1):
                if to_come > due[index(row)]:
                    continue
                winner, lead = _settled(scores, row, to_come, risk, allowed)
                if winner < 0:
                    # No lead is certain before it could have grown past the swing then to come.
                    due[row] = np.inf if allowed else (lead + to_come) / 2
                    continue
                winners[open_rows[row]], polled[open_rows[row]] = winner, tree + 1
                # The last open row takes its place, which keeps the tiles full.
                n_open -= 1
                open_rows[row], due[row] = open_rows[n_open], due[n_open]
                for column in range(scores.shape[1]):
                    scores[row, column] = scores[n_open, column]
                for slot in range(layout[walking.WIDTH]):
                    cells[cell_of(layout, row, slot)] = cells[cell_of(layout, n_open, slot)]
            if not n_open:
                break
    return ALL_READ


@subroutine
def _fitting(n_cells: int, n_slots: int, n_rows: int, step: int) -> int:
    """Return how many rows fit in so many cells: whole steps of them, unless all rows fit."""
    return max(min(max(n_cells // (n_slots * step), 1) * step, n_rows), 1)


@subroutine
def _add(
    sums: Floats, first: int, n_rows: int, column: int, values: Floats, leaves: Array, start: int
) -> None:
    top, walk, width = index(first), index(start), values.shape[1]
    # A few classes at a time: a loop over a row's classes costs more to enter than to run.
    for output in range(0, width - 3, 4):
        for row in range(index(n_rows)):
            total = np.int64(top + row) * sums.shape[1] + column + output
            add_four(sums, values, total, np.int64(leaves[walk + row]) * width + output)
    if width & 2:
        output = width & ~3
        for row in range(index(n_rows)):
            total = np.int64(top + row) * sums.shape[1] + column + output
            add_two(sums, values, total, np.int64(leaves[walk + row]) * width + output)
    if width & 1:
        last = index(width - 1)
        for row in range(index(n_rows)):
            sums[top + row, index(column) + last] += values[leaves[walk + row], last]


@subroutine
def _count(
    sums: Floats, first: int, n_rows: int, values: Floats, votes: Array, leaves: Array, start: int
) -> None:
    """Add up leaves of which nearly all give their whole vote to one class."""
    top, walk = index(first), index(start)
    for row in range(index(n_rows)):
        leaf = leaves[walk + row]
        if votes[leaf] >= 0:
            sums[top + row, index(votes[leaf])] += 1
        else:
            for column in range(values.shape[1]):
                sums[top + row, column] += values[leaf, column]


@subroutine
def apply_link(out: Floats, flags: Floats) -> None:
    link, divisor, width = flags[walking.LINK], flags[walking.DIVISOR], out.shape[1]
    for row in range(len(out)):
        if link == _LOGISTIC:
            out[row, 1] = 1 / (1 + np.exp(-out[row, 1] / divisor))
            out[row, 0] = 1 - out[row, 1]
            continue
        top, total = -np.inf, 0.0
        for column in range(width):
            out[row, column] /= divisor
            top = max(top, out[row, column])
        if link == _EXP:
            out[row, 0] = np.exp(top)
        elif link == _SOFTMAX:
            for column in range(width):
                out[row, column] = np.exp(out[row, column] - top)
                total += out[row, column]
            for column in range(width):
                out[row, column] /= total


@subroutine
def _settled(
    scores: Floats, row: int, swing: float, risk: Array, allowed: float
) -> tuple[int, float]:
    """Return the leader, or -1 while the other trees may well overturn it; and its lead."""
    leader, first, second = 0, scores[row, 0], -np.inf
    for rival in range(1, scores.shape[1]):
        score = scores[row, rival]
        leader = rival if score > first else leader
        first, second = max(first, score), max(second, min(first, score))
    lead = first - second
    if lead > swing:
        return leader, lead
    if not allowed:
        return -1, lead
    # Shares of a vote are rounded against the leader.
    ahead, total = int(first + ROUNDING_ERROR), 0.0
    for rival in range(scores.shape[1]):
        if rival != leader:
            behind = int(scores[row, rival] + 1 - ROUNDING_ERROR)
            if ahead <= behind or ahead >= len(risk):
                return -1, lead
            total += risk[ahead, behind]
    return leader if total <= allowed else -1, lead
