"""Fitting a sum of trees, one tree at a time. `boosting` and `path` decide which sweeps to make."""

import numpy as np

from thinwood._distill import MOST_SPLITS
from thinwood._distill.solver.cutting import Cut
from thinwood._distill.solver.histograms import COLUMNS_AT_ONCE
from thinwood._distill.solver.loss import Loss, padded, tiled
from thinwood._distill.solver.splitting import Draws, Scratch, aligned
from thinwood._distill.solver.sweeping import (
    LINE,
    N_NODES,
    N_PARTS,
    OUTPUT,
    ROOT,
    Fitting,
    State,
    Sweep,
    Trees,
    take_parts,
)
from thinwood._distill.solver.tree import Columns, SumOfTrees
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.execution import together
from thinwood._utils.lanes import N_LANES

_SHARE_OFFERED = 0.35  # of the columns, at each node
_MOST_OFFERED = 32
_N_ORDERS, _DRAWS_PER_ORDER = 32, 16
_TREES_PER_QUADRATIC = 16
_NEW_SPLITS = 3  # in a tree, in one sweep
_WORTH_TRYING = 0.3  # of `ccp_alpha`: a split that does not pay may open the way to some that do
_CELLS_WORTH_A_THREAD = 2000
_CELLS_BETWEEN_PAUSES = 2**26  # so that Ctrl-C is soon heard
_NO_LIMIT = 2**40


class Backfitting:
    """This holds a sum of trees, and the gradient and curvature of the loss at its prediction.

    Each tree has room for `n_spare` more splits. `chances` are those of the columns to be offered.
    `n_blank` trees without splits follow those of `start`, to be grown. The depths of all trees
    never grow beyond `most_comparisons` together.
    """

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        start: SumOfTrees,
        n_spare: int,
        chances: Floats,
        rng: np.random.Generator,
        n_threads: int = 1,
        n_blank: int = 0,
        most_comparisons: int | None = None,
    ) -> None:
        self._columns = columns = columns._replace(bins=padded(columns.bins))
        self._loss, self._ridge, self._rng, self._width = loss, float(ridge), rng, start.width
        n_rows, n_groups = columns.bins.shape[1], start.trees_per_round
        width = 1 if start.width == 1 else start.width + -start.width % N_LANES
        self._trees, n_nodes = _with_room(start, n_blank, n_spare, width, most_comparisons)
        self._draws = _draws(chances, width, rng)
        derivatives = aligned(n_groups, n_rows, 2, width)
        derivatives[:, :, 1, : start.width] = 1
        self._state = State(
            tiled(start.raw_prediction(columns.bins, n_threads)),
            derivatives,
            np.zeros(n_rows, np.uint16),
            np.zeros(n_rows, np.uint8),
            aligned(n_nodes, width),
            aligned(N_PARTS, n_nodes, 4 if width <= N_LANES else 1, 2, width),
            np.zeros((N_PARTS, n_nodes, 3), np.int64),
            np.zeros(N_PARTS, np.int64),
            aligned(N_PARTS, 3, len(start.intercept), N_LANES),
        )
        self._cut, n_offered = Cut.of(n_nodes, start.width), self._draws.offered.shape[1]
        n_threads = int(
            np.clip(n_rows * width // _CELLS_WORTH_A_THREAD, 1, min(n_threads, N_PARTS))
        )
        self._scratch = [Scratch.of(n_nodes, n_rows, width, n_offered) for _ in range(n_threads)]

    @property
    def size(self) -> int:
        """This counts nodes as `SumOfTrees.size` does."""
        *by_output, n_splits = self._trees.counts.tolist()
        return int(max(*by_output, 1) * len(by_output) + 2 * n_splits)

    @property
    def n_trees(self) -> int:
        return int(self._trees.counts[:-1].sum())

    def model(self, places: slice = slice(None)) -> SumOfTrees:
        """Return the intercept, and those of these trees that have splits."""
        splits, value, fields, intercept, _ = self._trees
        fields = fields[places][fields[places, N_NODES] > 1]
        n_nodes, output = fields[:, N_NODES].copy(), fields[:, OUTPUT].copy()
        nodes = _ranges(fields[:, ROOT], n_nodes)
        value = value[nodes, : self._width].astype(np.float64, order="C")
        return SumOfTrees(splits[nodes], value, n_nodes, output, intercept.copy())

    def grow(self, places: Ints, n_at_once: int, n_leaves: int, learning_rate: float) -> None:
        """Boost: grow these trees, which are still single leaves, a few from each gradient."""
        fitting = Fitting(self._ridge, float(learning_rate), 0.0, 0.0, 0, _NO_LIMIT, 0)
        self._run(
            Sweep(places, self._first_draws(places), n_at_once, 1, n_leaves - 1, 1e-9, fitting)
        )

    def sweep(
        self,
        ccp_alpha: float,
        fewest_nodes: int,
        most_nodes: int,
        tree_price: float = 0.0,
        most_trees: int = 0,
        moves: bool = False,
    ) -> None:
        """Cut and refit every tree. If it `moves`, its splits are moved and added to first."""
        fields, counts = self._trees.fields, self._trees.counts[:-1]
        # The last trees stand in for outputs that have none, whose intercepts must still be fitted.
        is_needed = fields[:, N_NODES] > 1
        is_needed[-len(counts) :] |= counts == 0
        order = self._rng.permutation(np.flatnonzero(is_needed))
        n_fresh = _TREES_PER_QUADRATIC // N_PARTS * -(-len(counts) // N_PARTS)
        growth = _NEW_SPLITS if moves else -1, _WORTH_TRYING * float(ccp_alpha)
        bounds = int(fewest_nodes), int(most_nodes), int(most_trees)
        fitting = Fitting(self._ridge, 1.0, float(ccp_alpha), float(tree_price), *bounds)
        self._run(Sweep(order, self._first_draws(order), N_PARTS, n_fresh, *growth, fitting))

    def _first_draws(self, order: Ints) -> Ints:
        return self._rng.integers(len(self._draws.offered), size=len(order))

    def _run(self, sweep: Sweep) -> None:
        shared = sweep, self._trees, self._state, self._columns, self._loss, self._draws, self._cut
        counters, n_threads = np.zeros(LINE * (N_PARTS + 1), np.int64), len(self._scratch)
        most_parts = _CELLS_BETWEEN_PAUSES // self._state.derivatives[0].size + N_PARTS

        def work(thread: int) -> bool:
            first_part = thread * N_PARTS // n_threads
            return take_parts(*shared, self._scratch[thread], counters, first_part, most_parts)

        together(work, n_threads)


def _with_room(
    start: SumOfTrees, n_blank: int, n_spare: int, width: int, most_comparisons: int | None
) -> tuple[Trees, int]:
    """Return the trees and then blank ones, and the most nodes that one may have."""
    n_groups = start.trees_per_round
    n_nodes = np.append(start.n_nodes, np.ones(n_blank + n_groups, np.int64))
    output = np.concatenate([start.first_output, np.zeros(n_blank, int), np.arange(n_groups)])
    room = np.minimum(n_nodes + 2 * n_spare, 2 * MOST_SPLITS + 1)
    assert (n_nodes <= room).all()  # or a tree would be written over the next
    roots = np.cumsum(room) - room
    splits, value = np.full((room.sum(), 3), -1), aligned(room.sum(), width)
    nodes = _ranges(roots[: len(start.n_nodes)], start.n_nodes)
    splits[nodes], value[nodes, : start.width] = start.splits, start.value
    counts = np.append(np.bincount(output[n_nodes > 1], minlength=n_groups), (n_nodes // 2).sum())
    most_depth = np.full(len(room), _NO_LIMIT)
    if most_comparisons is not None:  # what is left goes to the largest trees, or to the blank ones
        most_depth = np.append(start.depths, np.zeros(n_blank + n_groups, np.int64))
        order = np.argsort(-n_nodes, kind="stable")[: len(start.n_nodes) + n_blank or n_groups]
        n_each, n_over = divmod(max(most_comparisons - most_depth.sum(), 0), len(order))
        most_depth[order] += n_each + (np.arange(len(order)) < n_over)
    fields = np.column_stack([roots, n_nodes, room, output, most_depth])
    return Trees(splits, value, fields, start.intercept.copy(), counts), int(room.max())


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def _draws(chances: Floats, width: int, rng: np.random.Generator) -> Draws:
    """Draw columns by systematic sampling, which seldom repeats one."""
    share = min(_SHARE_OFFERED * len(chances), _MOST_OFFERED)
    n_offered, offered = COLUMNS_AT_ONCE * max(round(share / COLUMNS_AT_ONCE), 1), []
    for _ in range(_N_ORDERS):
        order = rng.permutation(len(chances))
        bounds = np.cumsum(chances[order])
        marks = rng.random((_DRAWS_PER_ORDER, 1)) + np.arange(n_offered) / n_offered
        offered.append(order[bounds[:-1].searchsorted(marks % 1 * bounds[-1])])
    mixed = np.stack(offered, axis=1).reshape(-1, n_offered)
    return Draws(mixed, rng.choice(np.array([-1, 1], np.float32), (len(mixed), width)))
