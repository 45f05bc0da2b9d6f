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
    Prices,
    add_step,
    cut_and_fit,
    sum_by_leaf,
)
from thinwood._distill.solver.loss import Loss, linearise
from thinwood._distill.solver.splitting import Draws, Scratch, resplit
from thinwood._distill.solver.tree import LEFT, Columns, find_leaves
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import atomic_add, atomic_max, atomic_read, borrowing_kernel, subroutine
from thinwood._utils.lanes import N_LANES, store_one

N_PARTS = 4
# The fields of a tree.
ROOT, N_NODES, ROOM, OUTPUT = range(4)
# Counters lie on separate cache lines. Part `p` has the stages taken at `LINE * (p + 1)`.
PARTS_DONE, LINE = 0, 8
_PATIENCE = 200_000  # looks for a free part, after which a thread gives up its core for a moment
_CELLS_IN_CACHE = 2**14


class Trees(NamedTuple):
    """A sum of trees in which each has room to grow. The width is 1, or a whole number of lanes."""

    splits: Ints
    value: Array  # (nodes, width)
    fields: Ints  # (trees, 4)
    intercept: Floats
    counts: Ints  # the trees with splits for each output of a round, and last all the splits


class State(NamedTuple):
    """All else that the threads share."""

    response: Array
    derivatives: Array
    leaves: Array  # by row, in the tree that is being refitted
    bytes: Array  # by row, to find them in
    step: Array  # (nodes, width): what the last tree has yet to add to its rows
    sums: Array  # (parts, nodes, copies, 2, width)
    moved: Ints  # (parts, nodes, 3): the new splits of the batch
    n_moved: Ints
    room: Array  # (parts, 3, outputs, lanes), to linearise in


class Sweep(NamedTuple):
    order: Ints  # the trees to visit
    first_draws: Ints
    n_at_once: int  # the trees of a batch, whose splits move from the same gradient
    n_fresh: int  # the batches that one quadratic serves
    n_new: int  # the splits that a tree may gain, or -1 if none may move either
    least_gain: float  # of a new split that is worth trying
    ridge: float
    learning_rate: float
    prices: Prices
    fewest_nodes: int  # a size outside these bounds only moves toward them
    most_nodes: int
    most_trees: int  # beyond which the price of a tree applies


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
    order, n_at_once, n_tiles = sweep.order, sweep.n_at_once, len(state.response)
    n_batches, n_looks = -(-len(order) // n_at_once), 0
    n_stages = 2 * (n_batches + len(order)) + 1
    while n_looks < _PATIENCE and most_parts > 0:
        stage, n_looks = atomic_read(counters, PARTS_DONE) // N_PARTS, n_looks + 1
        if stage == n_stages:
            return True
        batch, step = divmod(stage, 2 * (1 + n_at_once))
        first = batch * n_at_once
        if stage == n_stages - 1:
            first, step = len(order), 0
        at = first + max(step // 2 - 1, 0)  # the place in the order
        for part in range(first_part, first_part + N_PARTS):
            part %= N_PARTS
            taken = LINE * (part + 1)
            if (
                atomic_read(counters, taken) > stage
                or atomic_max(counters, taken, stage + 1) > stage
            ):
                continue
            start, stop = n_tiles * part // N_PARTS, n_tiles * (part + 1) // N_PARTS
            if step % 2 == 0:
                # The last tree's step waits for this pass, since the rows are then in the cache.
                last = order[at - 1] if at and step != 2 else -1
                tree = order[at] if step else -1
                new = state.moved[at - first, : state.n_moved[at - first]]
                _pass_rows(
                    trees,
                    state,
                    columns.bins,
                    last,
                    tree,
                    new,
                    part,
                    N_LANES * start,
                    N_LANES * stop,
                )
                if not step and at < len(order) and batch % sweep.n_fresh == 0:
                    linearise(
                        loss, state.response, state.derivatives, start, stop, state.room[part]
                    )
            elif step == 1 and part < n_at_once and first + part < len(order):
                state.n_moved[part] = 0
                if sweep.n_new >= 0:
                    root, n_nodes, room, output = trees.fields[order[first + part]]
                    state.n_moved[part] = resplit(
                        trees.splits[root : root + n_nodes],
                        trees.value[root : root + n_nodes],
                        state.moved[part, : min(n_nodes + 2 * sweep.n_new, room)],
                        columns,
                        state.derivatives[output],
                        draws,
                        sweep.first_draws[first + part],
                        sweep.ridge,
                        sweep.least_gain,
                        scratch,
                    )
            elif step > 1 and part == 0:
                new = state.moved[at - first, : state.n_moved[at - first]]
                _refit(sweep, trees, state, columns.monotonic_cst, order[at], new, cut)
            atomic_add(counters, PARTS_DONE, 1)
            n_looks, most_parts = 0, most_parts - 1
    return False


@subroutine
def _pass_rows(
    trees: Trees,
    state: State,
    bins: Array,
    last: int,
    tree: int,
    new: Ints,
    part: int,
    start: int,
    stop: int,
) -> None:
    """Add the step of the `last` tree, and sum the rows by the leaves of `tree`. Either may be -1.

    If that tree has `new` splits, it is first taken out of the prediction.
    """
    root, n_nodes, _, output = trees.fields[tree]
    old = trees.splits[root : root + n_nodes]
    splits = new if len(new) else old
    sums = state.sums[part, : len(splits) if tree >= 0 else 0]
    for at in range(sums.size):
        store_one(sums, at, 0)
    n_rows = max(_CELLS_IN_CACHE // (2 * state.step.shape[1]), 512)
    for first in range(start, stop, n_rows):
        leaves = state.leaves[first : min(first + n_rows, stop)]
        if last >= 0:
            add_step(leaves, state.step, 1.0, state.derivatives[trees.fields[last, OUTPUT], first:])
        if tree < 0:
            continue
        derivatives = state.derivatives[output, first:]
        if len(new) and n_nodes > 1:
            find_leaves(old, bins, first, leaves, state.bytes[first:])
            add_step(leaves, trees.value[root:], -1.0, derivatives)
        find_leaves(splits, bins, first, leaves, state.bytes[first:])
        sum_by_leaf(leaves, derivatives, sums)


@subroutine
def _refit(
    sweep: Sweep, trees: Trees, state: State, monotonic_cst: Ints, tree: int, new: Ints, cut: Cut
) -> None:
    """Cut the tree, or its `new` splits if it has any. Leave the change in `state.step`."""
    root, n_old, _, group = trees.fields[tree]
    stored, values, counts = trees.splits[root:], trees.value[root:], trees.counts
    splits, width = new if len(new) else stored[:n_old], cut.value.shape[1]
    for node in range(len(splits)):
        for output in range(width):
            state.step[node, output] = 0 if len(new) else -values[node, output]
            gradient = curvature = 0.0
            for part in range(N_PARTS if splits[node, LEFT] < 0 else 0):
                for copy in range(state.sums.shape[2]):
                    gradient += state.sums[part, node, copy, GRADIENT, output]
                    curvature += state.sums[part, node, copy, CURVATURE, output]
            cut.sums[node, GRADIENT, output] = -gradient - curvature * state.step[node, output]
            cut.sums[node, CURVATURE, output] = curvature
    n_rounds, n_trees = 1, 0
    for output in range(len(counts) - 1):
        n_rounds, n_trees = max(n_rounds, counts[output]), n_trees + counts[output]
    size = n_rounds * (len(counts) - 1) + 2 * counts[-1]
    fewest = n_old // 2 - max((size - sweep.fewest_nodes + 1) // 2, 0)
    most = n_old // 2 + max((sweep.most_nodes - size) // 2, 0)
    prices = Prices(sweep.prices.split, sweep.prices.excess_tree * (n_trees > sweep.most_trees))
    n_nodes = cut_and_fit(splits, monotonic_cst, sweep.ridge, prices, fewest, most, cut)
    rate = sweep.learning_rate
    for output in range(width):
        trees.intercept[group + output] += rate * cut.value[0, output]
    for node in range(len(splits)):
        place = cut.place[node]
        for output in range(width):
            state.step[node, output] += rate * cut.value[node, output]
            if place >= 0:
                values[place, output] = rate * (cut.value[node, output] - cut.value[0, output])
        if place >= 0:
            child = cut.kept[node]
            stored[place, LEFT] = cut.place[child] if child >= 0 else -1
            for field in range(1, 3):
                stored[place, field] = splits[node, field] if child >= 0 else 0
    counts[group] += (n_nodes > 1) - (n_old > 1)
    counts[-1] += n_nodes // 2 - n_old // 2
    trees.fields[tree, N_NODES] = n_nodes
