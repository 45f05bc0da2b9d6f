"""The kernels that send rows down a packed table.

A tree's branches cannot be foreseen, so no step takes one: the outcome of a comparison is added to
the number of the left child. Many walks advance together, a level at a time, so that none waits for
memory. A leaf leads to itself, and every few levels the walks that have ended are dropped.
"""

from typing import Any

import numpy as np

from thinwood._arrays import Array, Floats, Ints
from thinwood._jit import kernel
from thinwood._trees.table import NEARLY_ZERO

# The columns of `slots`. A slot is one feature, as some of the splits on it must see it.
FEATURE, ZERO_IS_MISSING, FIRST_KNOWN, END_OF_KNOWN = range(4)
# The columns of `trees`.
ROOT, DEPTH, COLUMN = range(3)
# The cells of `rules`.
TAKES_MISSING, TAKES_INFINITY, MARKER, ANY_ZERO_IS_MISSING, ROUNDING, LINK, DIVISOR = range(7)
ROUNDINGS = ("none", "down", "to zero")
LINKS = ("identity", "logistic", "softmax", "exp")
_DOWN, _LOGISTIC, _SOFTMAX, _EXP = ROUNDINGS.index("down"), *range(1, len(LINKS))
# The parts of `categories`.
_KNOWN, _FIRST_BIT, _GOES_RIGHT = range(3)

ALL_READ = -1  # in place of the first row that could not be

_WALKS = 512
_CELLS = 32_768  # of a block, which should stay in the nearest caches
_CELLS_OF_A_CHUNK = 1_000_000
_BYTES_OF_A_GROUP = 200_000
_ROWS_POLLED_TOGETHER = 4096
_FEWEST_ROWS = 64
_LEVELS_AT_FIRST = 6
_LEVELS_AT_A_TIME = 4
ROUNDING_ERROR = 1e-9

_index = np.uint64  # unsigned, so that numba does not test each one for being negative


@kernel
def predict_rows(
    X: Array,
    out: Floats,
    slots: Ints,
    nodes: Array,
    trees: Ints,
    values: Floats,
    votes: Array,
    constant: Floats,
    rules: Floats,
    categories: Any,
) -> int:
    """Fill `out`, whose last columns hold the raw scores until the link is applied."""
    block = _block(len(X), len(slots))
    chunk = block * max(min(-(-len(X) // block), _CELLS_OF_A_CHUNK // (block * len(slots))), 1)
    together = min(max(_WALKS // block, 1), len(trees))
    # A group of trees stays in the cache while all the blocks of a chunk pass through it.
    group = max(
        _BYTES_OF_A_GROUP * len(trees) // (nodes.nbytes + (votes.nbytes or values.nbytes)), together
    )
    cells = np.empty(chunk * len(slots), nodes["threshold"].dtype)
    walks = np.empty((4, block * together), np.uint32)
    at, cell, leaves = walks[0], walks[1], walks[3]
    skipped = out.shape[1] - len(constant)
    for start in range(0, len(X), chunk):
        raw = out[start : start + chunk]
        unread, shift = _read(X[start : start + chunk], cells, slots, rules, categories)
        if unread != ALL_READ:
            return start + unread
        for row in range(len(raw)):
            for column in range(len(constant)):
                raw[row, skipped + column] = constant[column]
        for first_of_group in range(0, len(trees), group):
            end_of_group = min(first_of_group + group, len(trees))
            for first_row in range(0, len(raw), block):
                n_rows = min(block, len(raw) - first_row)
                for first in range(first_of_group, end_of_group, together):
                    end, depth = min(first + together, end_of_group), 0
                    for tree in range(first, end):
                        depth, root = max(depth, trees[tree, DEPTH]), trees[tree, ROOT]
                        for row in range(n_rows):
                            walk = _index((tree - first) * n_rows + row)
                            at[walk], cell[walk] = root, (first_row + row) * (len(slots) >> shift)
                    _descend(nodes, cells, shift, walks, (end - first) * n_rows, depth, categories)
                    for tree in range(first, end):
                        column, offset = skipped + trees[tree, COLUMN], (tree - first) * n_rows
                        if len(votes):
                            _count(raw, first_row, n_rows, values, votes, leaves, offset)
                        else:
                            _add(raw, first_row, n_rows, column, values, leaves, offset)
        _link(raw, rules)
    return ALL_READ


@kernel
def poll_rows(
    X: Array,
    winners: Ints,
    polled: Ints,
    slots: Ints,
    nodes: Array,
    trees: Ints,
    values: Floats,
    votes: Array,
    constant: Floats,
    rules: Floats,
    categories: Any,
    swing: Floats,
    risk: Array,
    allowed: float,
) -> int:
    """Ask the trees in turn until each row is settled. A tie keeps the winner -1."""
    # Few rows stay open for long, so blocks are large.
    block = max(min(len(X), _ROWS_POLLED_TOGETHER, _CELLS_OF_A_CHUNK // len(slots)), 1)
    cells = np.empty(block * len(slots), nodes["threshold"].dtype)
    walks, open_rows = np.empty((4, min(block, _WALKS)), np.uint32), np.empty(block, np.uint32)
    at, cell, leaves = walks[0], walks[1], walks[3]
    scores = np.empty((block, max(len(constant), 2)))
    skipped, head_start = scores.shape[1] - len(constant), 2 * np.abs(constant).max()
    for start in range(0, len(X), block):
        n_open = min(block, len(X) - start)
        unread, shift = _read(X[start : start + n_open], cells, slots, rules, categories)
        if unread != ALL_READ:
            return start + unread
        for row in range(n_open):
            open_rows[row], scores[row, 0] = row, 0
            winners[start + row], polled[start + row] = -1, len(trees)
            for column in range(len(constant)):
                scores[row, skipped + column] = constant[column]
        for tree in range(len(trees)):
            first, still_open = skipped + trees[tree, COLUMN], 0
            # No lead can be safe before the trees asked could outweigh the others.
            may_settle = allowed > 0 or head_start + swing[0] > 2 * swing[tree + 1]
            for start_of_walks in range(0, n_open, _WALKS):
                rows = open_rows[start_of_walks : min(start_of_walks + _WALKS, n_open)]
                for walk in range(len(rows)):
                    at[walk], cell[walk] = trees[tree, ROOT], rows[walk] * (len(slots) >> shift)
                _descend(nodes, cells, shift, walks, len(rows), trees[tree, DEPTH], categories)
                for walk in range(len(rows)):
                    row, leaf = rows[walk], leaves[walk]
                    if len(votes) and votes[leaf] >= 0:
                        scores[row, _index(votes[leaf])] += 1
                    else:
                        for column in range(values.shape[1]):
                            scores[row, _index(first + column)] += values[leaf, column]
            for walk in range(n_open if may_settle else 0):
                row = open_rows[walk]
                winner = _settled(scores, row, swing[tree + 1], risk, allowed)
                if winner >= 0:
                    winners[start + row], polled[start + row] = winner, tree + 1
                open_rows[_index(still_open)] = row
                still_open += winner < 0
            n_open = still_open if may_settle else n_open
            if not n_open:
                break
    return ALL_READ


@kernel
def _block(n_rows: int, n_slots: int) -> int:
    return max(min(n_rows, _WALKS, max(_CELLS // n_slots, _FEWEST_ROWS)), 1)


@kernel
def _read(X: Array, cells: Array, slots: Ints, rules: Floats, categories: Any) -> tuple[int, int]:
    """The first row that the model does not take, and the shift from a node's slot to its cell.

    NaN fails every comparison and so goes right. In the odd slot of a pair it becomes minus
    infinity, to go left. If nothing is missing the two would be the same, and share a cell.
    """
    cast, marker = cells.dtype.type, cells.dtype.type(rules[MARKER])
    takes_missing, takes_infinity = rules[TAKES_MISSING] > 0, rules[TAKES_INFINITY] > 0
    any_missing = rules[ANY_ZERO_IS_MISSING] > 0
    for row in range(len(X)):
        has_missing = has_infinity = False
        for feature in range(X.shape[1]):
            value = cast(X[row, feature])
            has_missing |= np.isnan(value) | (value == marker)
            has_infinity |= np.isinf(value) & (value != marker)
        if (has_missing and not takes_missing) or (has_infinity and not takes_infinity):
            return row, 0
        any_missing |= has_missing
    shift, at = 0 if any_missing else 1, _index(0)
    for row in range(len(X)):
        for slot in range(0, len(slots), 1 + shift):
            value = cast(X[row, _index(slots[slot, FEATURE])])
            if any_missing and (
                np.isnan(value)
                or value == marker
                or (slots[slot, ZERO_IS_MISSING] and abs(value) <= NEARLY_ZERO)
            ):
                value = cast(-np.inf if slot & 1 else np.nan)
            if categories is not None and slots[slot, FIRST_KNOWN] >= 0:
                known = categories[_KNOWN][slots[slot, FIRST_KNOWN] : slots[slot, END_OF_KNOWN]]
                value = cast(_position(value, known, rules[ROUNDING]))
            cells[at] = value
            at += _index(1)
    return ALL_READ, shift


@kernel
def _position(value: float, known: Floats, rounding: float) -> int:
    """Among the known categories, which are followed by any other and by missing."""
    if np.isnan(value):
        return len(known) + 1
    if rounding:
        value = np.floor(value) if rounding == _DOWN else np.trunc(value)
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[middle] < value else (low, middle)
    return low if low < len(known) and known[low] == value else len(known)


@kernel
def _descend(
    nodes: Array, cells: Array, shift: int, walks: Array, n_walks: int, depth: int, categories: Any
) -> None:
    """`walks` holds each walk's node, its row's first cell, its number, and then its leaf."""
    at, cell, number, leaves = walks[0], walks[1], walks[2], walks[3]
    for walk in range(n_walks):
        number[walk] = walk
    levels = min(depth, _LEVELS_AT_FIRST)
    while n_walks:
        for _ in range(levels):
            for walk in range(n_walks):
                node = nodes[at[walk]]
                value = cells[_index(cell[walk]) + (_index(node.slot) >> _index(shift & 1))]
                goes_right = not value <= node.threshold
                if categories is not None and categories[_FIRST_BIT][at[walk]] >= 0:
                    bit = _index(categories[_FIRST_BIT][at[walk]] + int(value))
                    goes_right = (
                        categories[_GOES_RIGHT][bit >> _index(3)] >> (bit & _index(7)) & 1 > 0
                    )
                at[walk] = node.left + np.uint32(goes_right)
        depth -= levels
        levels, going = min(depth, _LEVELS_AT_A_TIME), _index(0)
        if not levels:
            for walk in range(n_walks):
                leaves[number[walk]] = at[walk]
            break
        for walk in range(n_walks):
            here, own = at[walk], number[walk]
            leaves[own], at[going], cell[going], number[going] = here, here, cell[walk], own
            going += _index(nodes[here].left > here)
        n_walks = np.int64(going)  # type: ignore[assignment]


@kernel
def _add(
    raw: Floats,
    first_row: int,
    n_rows: int,
    column: int,
    values: Floats,
    leaves: Array,
    first_walk: int,
) -> None:
    top, left, walk, width = _index(first_row), _index(column), _index(first_walk), values.shape[1]
    if width == 1:
        for row in range(_index(n_rows)):
            raw[top + row, left] += values[leaves[walk + row], 0]
    elif width == 2:
        for row in range(_index(n_rows)):
            leaf = leaves[walk + row]
            raw[top + row, 0] += values[leaf, 0]
            raw[top + row, 1] += values[leaf, 1]
    else:
        # A class at a time: a loop over a row's few classes costs more to enter than to run.
        for own in range(_index(width)):
            for row in range(_index(n_rows)):
                raw[top + row, own] += values[leaves[walk + row], own]


@kernel
def _count(
    raw: Floats,
    first_row: int,
    n_rows: int,
    values: Floats,
    votes: Array,
    leaves: Array,
    first_walk: int,
) -> None:
    """`_add`, where nearly every leaf gives its whole vote to one class."""
    top, walk = _index(first_row), _index(first_walk)
    for row in range(_index(n_rows)):
        leaf = leaves[walk + row]
        if votes[leaf] >= 0:
            raw[top + row, _index(votes[leaf])] += 1
        else:
            for own in range(values.shape[1]):
                raw[top + row, own] += values[leaf, own]


@kernel
def _link(out: Floats, rules: Floats) -> None:
    link, divisor, width = rules[LINK], rules[DIVISOR], out.shape[1]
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


@kernel
def _settled(scores: Floats, row: int, swing: float, risk: Array, allowed: float) -> int:
    """The leader, if the other trees cannot catch it or are unlikely to. Otherwise -1."""
    leader, first, second = 0, scores[row, 0], -np.inf
    for rival in range(1, scores.shape[1]):
        score = scores[row, rival]
        leader = rival if score > first else leader
        first, second = max(first, score), max(second, min(first, score))
    if first - second > swing:
        return leader
    if not allowed:
        return -1
    # Shares of a vote are rounded against the leader.
    ahead, total = int(first + ROUNDING_ERROR), 0.0
    for rival in range(scores.shape[1]):
        if rival != leader:
            behind = int(scores[row, rival] + 1 - ROUNDING_ERROR)
            if ahead <= behind or ahead >= len(risk):
                return -1
            total += risk[ahead, behind]
    return leader if total <= allowed else -1
