"""Rows, copied into the cells that the splits compare.

Cells lie in tiles: the values of a tile's rows for one slot, then for the next. A few rows are not
worth sweeping, and make one small tile.
"""

from typing import Any

import numpy as np

from thinwood._runtime.native.packing import (
    ANY_ZERO_IS_MISSING,
    END_OF_KNOWN,
    FEATURE,
    FIRST_KNOWN,
    KNOWN,
    MARKER,
    ROUNDING,
    ROUNDINGS,
    TAKES_INFINITY,
    TAKES_MISSING,
    ZERO_IS_MISSING,
)
from thinwood._runtime.native.vectors import TILE_BITS
from thinwood._trees.ensemble import NEARLY_ZERO
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import index, kernel

# The shift from a node's slot to its cell, the log of a tile's rows, and the cells of a row.
Layout = tuple[int, int, int]
WIDTH = 2

ALL_READ = -1  # in place of the first row that could not be
FEWEST_ROWS_SWEPT = 16

_DOWN = ROUNDINGS.index("down")
_LINE = 16  # cells in a cache line, at most


@kernel
def room(nodes: Array, n_rows: int, n_slots: int) -> Array:
    """Cells for whole tiles, starting on a cache line."""
    cells = np.empty(
        (n_rows + (1 << tile_bits(n_rows)) - 1) * n_slots + _LINE, nodes["threshold"].dtype
    )
    return cells[-(np.int64(cells.ctypes.data) // cells.itemsize) % _LINE :]


@kernel
def tile_bits(n_rows: int) -> int:
    bits = 0
    while 1 << bits < min(n_rows, FEWEST_ROWS_SWEPT):
        bits += 1
    return bits if n_rows < FEWEST_ROWS_SWEPT else TILE_BITS


@kernel
def cell_of(layout: Layout, row: int, slot: int) -> np.uint64:
    _, bits, width = layout
    return index((((row >> bits) * width + slot) << bits) + (row & ((1 << bits) - 1)))


@kernel
def read(X: Array, cells: Array, slots: Ints, flags: Floats, categories: Any) -> tuple[int, Layout]:
    """The first row that the model does not take, and how the cells were laid out.

    NaN fails every comparison and so goes right. In the odd slot of a pair it becomes minus
    infinity, to go left. If nothing is missing the two would be the same, and share a cell.
    """
    cast, marker = cells.dtype.type, cells.dtype.type(flags[MARKER])
    takes_missing, takes_infinity = flags[TAKES_MISSING] > 0, flags[TAKES_INFINITY] > 0
    any_missing = flags[ANY_ZERO_IS_MISSING] > 0
    for row in range(len(X)):
        has_missing = has_infinity = False
        for feature in range(X.shape[1]):
            value = cast(X[row, feature])
            has_missing |= np.isnan(value) | (value == marker)
            has_infinity |= np.isinf(value) & (value != marker)
        if (has_missing and not takes_missing) or (has_infinity and not takes_infinity):
            return row, (0, 0, 0)
        any_missing |= has_missing
    shift, bits = 0 if any_missing else 1, tile_bits(len(X))
    layout = shift, bits, len(slots) >> shift
    for first_row in range(0, len(X), 1 << bits):
        for slot in range(0, len(slots), 1 + shift):
            tile, column = cell_of(layout, first_row, slot >> shift), index(slots[slot, FEATURE])
            for row in range(first_row, min(first_row + (1 << bits), len(X))):
                value = cast(X[index(row), column])
                if any_missing and (
                    np.isnan(value)
                    or value == marker
                    or (slots[slot, ZERO_IS_MISSING] and abs(value) <= NEARLY_ZERO)
                ):
                    value = cast(-np.inf if slot & 1 else np.nan)
                if categories is not None and slots[slot, FIRST_KNOWN] >= 0:
                    known = categories[KNOWN][slots[slot, FIRST_KNOWN] : slots[slot, END_OF_KNOWN]]
                    value = cast(_position(value, known, flags[ROUNDING]))
                cells[tile + index(row - first_row)] = value
    return ALL_READ, layout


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
