"""One sweep over the trees of a sum, which any number of threads can share.

A sweep is a row of stages, each of `N_PARTS` parts. A thread takes any part that is free, once the
stage before is done. The parts are the same however many threads there are, and so is the result.

For each batch of trees, the first stage brings the rows up to date, and the second moves each
tree's splits. Then every tree takes two more: its leaves are summed, and it is cut and refitted.
"""

from typing import NamedTuple

from thinwood._distill.solver.cutting import (
    CURVATURE,
    GRADIENT,
    Cut,
    add_step,
    cut_and_fit,
    sum_by_leaf,
)
from thinwood._distill.solver.loss import Loss, linearise
from thinwood._distill.solver.splitting import Draws, Scratch, resplit
from thinwood._distill.solver.tree import COLUMN, LAST_LEFT_BIN, LEFT, Columns, find_leaves
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import atomic_add, atomic_max, atomic_read, borrowing_kernel, subroutine
from thinwood._utils.lanes import N_LANES, store_one

N_PARTS = 4
# The fields of a tree.
ROOT, N_NODES, MOST_NODES, OUTPUT, MOST_DEPTH = range(5)
# Counters lie on separate cache lines. Part `p` has the stages taken at `LINE * (p + 1)`.
PARTS_DONE, LINE = 0, 8
# A batch's first turns. In each later pair, a tree's leaves are summed, and then it is refitted.
_CATCH_UP, _MOVE_SPLITS, _FIRST_SUMS = range(3)
_PATIENCE = 200_000  # looks for a free part, after which a thread gives up its core for a moment
_ROWS_IN_CACHE, _FEWEST_ROWS = 7680, 512  # that are passed at a time: fewer if they are wide


class Trees(NamedTuple):
    """A sum of trees in which each has room to grow. The width is 1, or a whole number of lanes."""

    splits: Ints
    value: Array  # (nodes, width)
    fields: Ints  # (trees, 5)
    intercept: Floats
    counts: Ints  # the trees with splits for each output of a round, and last all the splits


class State(NamedTuple):
    """All else that the threads share."""

    response: Array
    derivatives: Array
    leaves: Array  # by row, in the tree that is being refitted
    room_for_leaves: Array  # a byte for each row
    step: Array  # (nodes, width): what the last tree has yet to add to its rows
    sums: Array  # (parts, nodes, copies, 2, width)
    moved: Ints  # (parts, nodes, 3): the new splits of the batch
    n_moved: Ints
    room: Array  # (parts, 3, outputs, lanes), to linearise in


class Fitting(NamedTuple):
    """How each tree is cut and refitted."""

    ridge: float
    learning_rate: float
    ccp_alpha: float  # the price of a split
    tree_price: float  # that is added to the usual while there are more than `most_trees`
    fewest_nodes: int  # a size outside these bounds only moves toward them
    most_nodes: int
    most_trees: int


class Sweep(NamedTuple):
    order: Ints  # the trees to visit
    first_draws: Ints
    n_at_once: int  # the trees of a batch, whose splits move from the same gradient
    n_fresh: int  # the batches that one quadratic serves
    n_new: int  # the splits that a tree may gain, or -1 if none may move either
    least_gain: float  # of a new split that is worth trying
    fitting: Fitting


@borrowing_kernel
def take_parts(
    sweep: Sweep,
    trees: Trees,
    state: State,
    columns: Columns,
    loss: Loss,
    draws: Draws,
    cut: Cut,
    scratch: Scratch,
    counters: Ints,
    first_part: int,
    most_parts: int,
) -> bool:
    """Do at most so many parts, and return whether the sweep is over."""
    order, first_draws, n_at_once, n_fresh, n_new, least_gain, fitting = sweep
    splits, value, fields, intercept, counts = trees
    response, derivatives, leaves, room_for_leaves, step, sums, moved, n_moved, room = state
    bins, _, monotonic_cst = columns
    n_trees, n_tiles, n_looks = len(order), len(response), 0
    part, last_stage = first_part, -1
    n_stages = 2 * (n_trees - -n_trees // n_at_once) + 1
    while n_looks < _PATIENCE and most_parts > 0:
        stage, n_looks = atomic_read(counters, PARTS_DONE) // N_PARTS, n_looks + 1
        # A thread begins each stage with the same part, whose rows are still in its cache.
        part, last_stage = (part + 1) % N_PARTS if stage == last_stage else first_part, stage
        if stage == n_stages:
            return True
        taken = LINE * (part + 1)
        if atomic_read(counters, taken) > stage or atomic_max(counters, taken, stage + 1) > stage:
            continue
        batch, turn = stage // (2 + 2 * n_at_once), stage % (2 + 2 * n_at_once)
        turn, first = (_CATCH_UP, n_trees) if stage == n_stages - 1 else (turn, batch * n_at_once)
        slot = part if turn == _MOVE_SPLITS else turn // 2 - 1  # of a tree in the batch
        has_tree = 0 <= slot < n_at_once and first + slot < n_trees
        tree = fields[order[first + slot] if has_tree else 0]
        root, output = tree[ROOT], tree[OUTPUT]
        # Where there is no tree, or no new splits, or no step that waits, its array is empty.
        old = splits[root : root + tree[N_NODES] * has_tree]
        if turn == _MOVE_SPLITS and has_tree and n_new >= 0:
            new = moved[slot, : min(len(old) + 2 * n_new, tree[MOST_NODES])]
            draw, ridge = first_draws[first + slot], fitting.ridge
            n_moved[slot] = resplit(
                old,
                value[root:],
                new,
                columns,
                derivatives[output],
                draws,
                draw,
                ridge,
                least_gain,
                tree[MOST_DEPTH],
                scratch,
            )
        new = moved[slot, : n_moved[slot] if has_tree and n_new >= 0 else 0]
        if turn % 2 == 0:
            start, stop = n_tiles * part // N_PARTS, n_tiles * (part + 1) // N_PARTS
            # The last tree's step waits for this pass, since the rows are then in the cache.
            last = first + (-1 if turn == _CATCH_UP else slot - 1)
            waits = last >= 0 and turn != _FIRST_SUMS
            behind = derivatives[fields[order[last], OUTPUT] if waits else 0]
            _pass_rows(
                N_LANES * start,
                N_LANES * stop,
                bins,
                leaves,
                room_for_leaves,
                behind,
                step[: len(step) * waits],
                derivatives[output],
                old,
                value[root:],
                new,
                sums[part],
            )
            if turn == _CATCH_UP and first < n_trees and batch % n_fresh == 0:
                linearise(loss, response, derivatives, start, stop, room[part])
        elif turn > _FIRST_SUMS and part == 0:
            tree[N_NODES] = _refit(
                splits[root:],
                value[root:],
                len(old),
                new,
                output,
                sums,
                step,
                intercept,
                counts,
                monotonic_cst,
                fitting,
                cut,
            )
        atomic_add(counters, PARTS_DONE, 1)
        n_looks, most_parts = 0, most_parts - 1
    return False


@subroutine
def _pass_rows(
    start: int,
    stop: int,
    bins: Array,
    all_leaves: Array,
    room_for_leaves: Array,
    behind: Array,
    step: Array,
    derivatives: Array,
    old: Ints,
    old_value: Array,
    new: Ints,
    sums: Array,
) -> None:
    """Add any `step` to the derivatives that are `behind`, and sum the rows by any tree's leaves.

    If that tree has `new` splits, its `old` ones are first taken out of the prediction.
    """
    splits = new if len(new) else old
    for at in range(sums[: len(splits)].size):
        store_one(sums, at, 0)
    n_rows = _ROWS_IN_CACHE // step.shape[1] + _FEWEST_ROWS
    for first in range(start, stop, n_rows):
        leaves, room, of_rows = (
            all_leaves[first:stop][:n_rows],
            room_for_leaves[first:],
            derivatives[first:],
        )
        if len(step):
            add_step(leaves, step, 1.0, behind[first:])
        if len(new) and len(old) > 1:
            find_leaves(old, bins, first, leaves, room)
            add_step(leaves, old_value, -1.0, of_rows)
        if len(splits):
            find_leaves(splits, bins, first, leaves, room)
            sum_by_leaf(leaves, of_rows, sums)


@subroutine
def _refit(
    stored: Ints,
    values: Array,
    n_old: int,
    new: Ints,
    first_output: int,
    parts: Array,
    step: Array,
    intercept: Floats,
    counts: Ints,
    monotonic_cst: Ints,
    fitting: Fitting,
    cut: Cut,
) -> int:
    """Cut a tree, or its `new` splits if it has any. Fill in its `step`, and count its nodes."""
    sums, value, _, _, kept, places = cut
    ridge, rate, ccp_alpha, tree_price, fewest_nodes, most_nodes, most_trees = fitting
    splits, width = new if len(new) else stored[:n_old], value.shape[1]
    for node in range(len(splits)):
        for output in range(width):
            step[node, output] = change = 0.0 if len(new) else -values[node, output]
            gradient = curvature = 0.0
            for part in range(N_PARTS if splits[node, LEFT] < 0 else 0):
                for copy in range(parts.shape[2]):
                    gradient += parts[part, node, copy, GRADIENT, output]
                    curvature += parts[part, node, copy, CURVATURE, output]
            sums[node, GRADIENT, output] = -gradient - curvature * change
            sums[node, CURVATURE, output] = curvature
    n_rounds, n_trees = 1, 0
    for output in range(len(counts) - 1):
        n_rounds, n_trees = max(n_rounds, counts[output]), n_trees + counts[output]
    size = n_rounds * (len(counts) - 1) + 2 * counts[-1]
    fewest = n_old // 2 - max((size - fewest_nodes + 1) // 2, 0)
    most = n_old // 2 + max((most_nodes - size) // 2, 0)
    tree_price *= n_trees > most_trees
    n_nodes = cut_and_fit(splits, monotonic_cst, ridge, ccp_alpha, tree_price, fewest, most, cut)
    for output in range(width):
        intercept[first_output + output] += rate * value[0, output]
    for node in range(len(splits)):
        place, child = places[node], kept[node]
        for output in range(width):
            step[node, output] += rate * value[node, output]
            if place >= 0:
                values[place, output] = rate * (value[node, output] - value[0, output])
        if place >= 0:
            stored[place, LEFT] = places[child] if child >= 0 else -1
            stored[place, COLUMN] = splits[node, COLUMN] * (child >= 0)
            stored[place, LAST_LEFT_BIN] = splits[node, LAST_LEFT_BIN] * (child >= 0)
    counts[first_output] += (n_nodes > 1) - (n_old > 1)
    counts[-1] += n_nodes // 2 - n_old // 2
    return n_nodes
