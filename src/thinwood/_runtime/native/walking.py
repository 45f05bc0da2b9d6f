"""Finding the leaves that rows reach.

A tree's branches cannot be foreseen, so no step takes one. Rows are first swept through a tree's
busiest splits, which in a small tree are all. From there they walk: the outcome of a comparison is
added to the number of the left child. Many walks advance together, a level at a time, so that none
waits for memory. A leaf leads to itself, and every few levels the finished walks are dropped.
"""

from typing import Any

import numpy as np

from thinwood._runtime.native.cells import FEWEST_ROWS_SWEPT, Layout, cell_of
from thinwood._runtime.native.packing import (
    DEPTH,
    DEPTH_ONCE_SWEPT,
    END_OF_BUSY,
    FIRST_BIT,
    FIRST_BUSY,
    GOES_RIGHT,
    ROOT,
)
from thinwood._runtime.native.vectors import TILE, sweep
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.jit import index, kernel

_LEVELS_AT_A_TIME = 4


@kernel
def room_for_walks(n_walks: int) -> Array:
    """A sweep writes a whole tile, however few rows it has."""
    return np.empty((4, n_walks + TILE), np.uint32)


@kernel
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
    """`walks` holds each open walk's node, its row's first cell and its number; then all leaves.

    A sweep reads whole tiles, which no bounds check sees, so `first_row` must begin one.
    """
    at, cell, number, leaves = walks[0], walks[1], walks[2], walks[3]
    (first, end, first_row, n_rows), (shift, bits, _) = work, layout
    depth, going = 0, index(0)
    if n_rows < FEWEST_ROWS_SWEPT:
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
            here, own = at[walk], number[walk]
            leaves[own], at[going], cell[going], number[going] = here, here, cell[walk], own
            going += index(nodes[here].left > here)
