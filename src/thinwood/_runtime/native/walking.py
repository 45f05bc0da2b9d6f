"""The kernels that find the leaves that rows reach.

Rows are copied into the cells that the splits compare. Cells lie in tiles: the values of a tile's
rows for one slot, then for the next. A few rows are not worth sweeping, and make one small tile.

A tree's branches cannot be foreseen, so no step takes one. Rows are first swept through a tree's
busiest splits, which in a small tree are all. From there they walk: the outcome of a comparison is
added to the number of the left child. Many walks advance together, a level at a time, so that none
waits for memory. A leaf leads to itself, and every few levels the finished walks are dropped.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from thinwood._trees.ensemble import NEARLY_ZERO
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import index, kernel, subroutine
from thinwood._utils.vectors import starts_of, vector_at

# The columns of `slots`. A slot is one feature, as some of the splits on it must see it.
FEATURE, ZERO_IS_MISSING, FIRST_KNOWN, END_OF_KNOWN = range(4)
# The columns of `trees`.
ROOT, COLUMN, DEPTH, DEPTH_ONCE_SWEPT, FIRST_BUSY, END_OF_BUSY = range(6)
# The cells of `flags`.
TAKES_MISSING, TAKES_INFINITY, MARKER, ANY_ZERO_IS_MISSING, ROUNDING, LINK, DIVISOR = range(7)
ROUNDINGS = ("none", "down", "to zero")
LINKS = ("identity", "logistic", "softmax", "exp")
# The parts of `categories`: each slot's categories, sorted; by node, its first bit, or -1 unless
# it splits by category; and a bit for each known category, for any other, and for missing.
KNOWN, FIRST_BIT, GOES_RIGHT = range(3)

# The shift from a node's slot to its cell, the log of a tile's rows, and the cells of a row.
Layout = tuple[int, int, int]
WIDTH = 2

ALL_READ = -1  # in place of the first row that could not be
_TILE_BITS = 6
TILE = 1 << _TILE_BITS  # rows, whose places fill eight registers

_FEWEST_ROWS_SWEPT = 16
_LEVELS_AT_A_TIME = 4
_LINE = 16  # cells in a cache line, at most
_DOWN = ROUNDINGS.index("down")
_NUMBER, _INDEX = ir.IntType(32), ir.IntType(64)


@kernel
def room(nodes: Array, n_rows: int, n_slots: int) -> Array:
    """Allocate the cells for whole tiles, starting on a cache line."""
    n_cells = (n_rows + (1 << tile_bits(n_rows)) - 1) * n_slots
    cells = np.empty(n_cells + _LINE, nodes["threshold"].dtype)
    return cells[-(np.int64(cells.ctypes.data) // cells.itemsize) % _LINE :]


@subroutine
def tile_bits(n_rows: int) -> int:
    bits = 0
    while 1 << bits < min(n_rows, _FEWEST_ROWS_SWEPT):
        bits += 1
    return bits if n_rows < _FEWEST_ROWS_SWEPT else _TILE_BITS


@subroutine
def cell_of(layout: Layout, row: int, slot: int) -> np.uint64:
    _, bits, width = layout
    return index((((row >> bits) * width + slot) << bits) + (row & ((1 << bits) - 1)))


@subroutine
def read(X: Array, cells: Array, slots: Ints, flags: Floats, categories: Any) -> tuple[int, Layout]:
    """Fill the cells, and return the first row that the model refuses and the cells' layout.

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


@subroutine
def _position(value: float, known: Floats, rounding: float) -> int:
    """Return a value's position among the known categories, then any other, then missing."""
    if np.isnan(value):
        return len(known) + 1
    if rounding:
        value = np.floor(value) if rounding == _DOWN else np.trunc(value)
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[middle] < value else (low, middle)
    return low if low < len(known) and known[low] == value else len(known)


@intrinsic  # type: ignore[untyped-decorator]
def sweep(context: Any, places: Any, cells: Any, nodes: Any, splits: Any, where: Any) -> Any:
    """Move a tile of rows from a root through some splits, which are listed parents first.

    Every row is tried at every split, and moves on if that is where it stands. That is far more
    comparisons than walking makes, but each costs about a twentieth as much. `where` is the tile's
    first place and first cell, the shift from a slot to its cell, the root, and a span of `splits`.
    It is written in vector instructions, which the compiler does not find by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places, cells, nodes, splits = starts_of(context, builder, signature, arguments[:4])
        place, tile, shift, root, start, stop = cgutils.unpack_tuple(builder, arguments[4])

        def field(node: Any, name: str) -> Any:
            record = signature.args[2].dtype
            address = builder.gep(nodes, [builder.zext(node, _INDEX)])
            kind = context.get_data_type(record.typeof(name))
            member = cgutils.get_record_member(builder, address, record.offset(name), kind)
            return builder.load(member)

        def repeated(value: Any) -> Any:
            blank = ir.VectorType(value.type, TILE)(None)
            first = builder.insert_element(blank, value, _NUMBER(0))
            return builder.shuffle_vector(first, blank, ir.VectorType(_NUMBER, TILE)(None))

        held = cgutils.alloca_once_value(builder, repeated(builder.trunc(root, _NUMBER)))
        with cgutils.for_range_slice(builder, start, stop, _INDEX(1)) as (at, _):
            node, now = builder.load(builder.gep(splits, [at])), builder.load(held)
            slot = builder.lshr(builder.zext(field(node, "slot"), _INDEX), shift)
            cell = builder.add(tile, builder.shl(slot, _INDEX(_TILE_BITS)))
            values = builder.load(vector_at(builder, cells, cell, TILE), align=4)
            goes_right = builder.fcmp_unordered(">", values, repeated(field(node, "threshold")))
            child = builder.add(repeated(field(node, "left")), builder.zext(goes_right, now.type))
            is_here = builder.icmp_unsigned("==", now, repeated(node))
            builder.store(builder.select(is_here, child, now), held)
        builder.store(builder.load(held), vector_at(builder, places, place, TILE), align=4)
        return context.get_dummy_value()

    return numba.void(places, cells, nodes, splits, numba.types.UniTuple(numba.int64, 6)), generate


@kernel
def room_for_walks(n_walks: int) -> Array:
    """Allocate the walks and a spare tile, as a sweep writes a whole one however few its rows."""
    return np.empty((4, n_walks + TILE), np.uint32)


@subroutine
def find_leaves(
    walks: Array,
    nodes: Array,
    trees: Ints,
    busy: Array,
    cells: Array,
    layout: Layout,
    work: tuple[int, int, int, int],
    categories: Any,
) -> None:
    """Write the leaf of each tree and row of `work` into the last line of `walks`.

    Its other lines hold each open walk's node, its row's first cell and its number.
    A sweep reads whole tiles, which no bounds check sees, so `first_row` must begin one.
    """
    at, cell, number, leaves = walks[0], walks[1], walks[2], walks[3]
    (first, end, first_row, n_rows), (shift, bits, _) = work, layout
    depth, going = 0, index(0)
    if n_rows < _FEWEST_ROWS_SWEPT:
        for row in range(n_rows):
            first_cell = cell_of(layout, first_row + row, 0)
            for tree in range(index(first), index(end)):
                depth = max(depth, trees[tree, DEPTH])
                at[going], cell[going] = trees[tree, ROOT], first_cell
                number[going] = (np.int64(tree) - first) * n_rows + row
                going += index(1)
    else:
        for tree in range(first, end):
            offset, below = (tree - first) * n_rows, trees[tree, DEPTH_ONCE_SWEPT]
            splits = trees[tree, ROOT], trees[tree, FIRST_BUSY], trees[tree, END_OF_BUSY]
            for row in range(0, n_rows, TILE):
                tile = offset + row, np.int64(cell_of(layout, first_row + row, 0)), shift
                sweep(leaves, cells, nodes, busy, tile + splits)
            depth = max(depth, below)
            for row in range(n_rows if below else 0):
                here, first_cell = leaves[index(offset + row)], cell_of(layout, first_row + row, 0)
                at[going], cell[going], number[going] = here, first_cell, offset + row
                going += index(nodes[here].left > here)

    odd, spread = index(shift & 1), index(bits & 7)
    while going:
        n_walks = np.int64(going)
        levels = depth if depth <= _LEVELS_AT_A_TIME + 2 else _LEVELS_AT_A_TIME
        for _ in range(levels):
            for walk in range(n_walks):
                node = nodes[at[walk]]
                value = cells[index(cell[walk]) + (index(node.slot) >> odd << spread)]
                goes_right = not value <= node.threshold
                if categories is not None and categories[FIRST_BIT][at[walk]] >= 0:
                    bit = index(categories[FIRST_BIT][at[walk]] + int(value))
                    goes_right = categories[GOES_RIGHT][bit >> index(3)] >> (bit & index(7)) & 1 > 0
                at[walk] = node.left + np.uint32(goes_right)
        depth, going = depth - levels, index(0)
        if not depth:
            for walk in range(n_walks):
                leaves[number[walk]] = at[walk]
            break
        for walk in range(n_walks):
            here, place = at[walk], number[walk]
            leaves[place], at[going], cell[going], number[going] = here, here, cell[walk], place
            going += index(nodes[here].left > here)
