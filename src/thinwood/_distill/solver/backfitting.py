"""Fitting a sum of trees, one tree at a time.

`Backfitting` takes the steps. With them `boost` grows a large model, and `PruningPath` cuts one
down to every smaller size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill import MOST_SPLITS, Options
from thinwood._distill.solver.cutting import add_step, cut_and_fit, node_sums
from thinwood._distill.solver.loss import Loss, Term, predictions
from thinwood._distill.solver.splitting import COLUMNS_AT_ONCE, Columns, resplit
from thinwood._distill.solver.tree import BinnedTree, SumOfTrees, within_reach
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.execution import in_order, in_parts, track

_SHARE_OFFERED = 0.35  # of the columns, at each node
_MOST_OFFERED = 32
_TREES_PER_GRADIENT = 8
_TREES_AT_ONCE = 4  # whose splits move from the same gradient, so that threads can share them
_NEW_SPLITS = 4  # in a tree, in one sweep
_WORTH_TRYING = 0.3  # of `ccp_alpha`: a split that does not pay may open the way to some that do
_BYTES_PER_ROW = 256  # that moving a tree's splits reads

_TREES_PER_ROUND = 2
_PATIENCE = 10  # the rounds that tuning waits for a better error
_ROUNDS_UNTUNED = 25
_WORTH_HAVING = 1e-4  # a fall in the error, as a share of that of a constant

_FIRST_ALPHA = 1e-7  # for each row
_ALPHA_FALL = 1.3  # before each refinement
_STALLED = 0.05  # of the excess nodes, in one sweep
_SLACK = 0.1  # of the size, by which refining may stray from it
# Larger models gain less from refining and cost more, and smaller ones soon settle.
_SIZE_MOST_REFINED = 600
_LAST_SWEEPS = 2


class Hyperparameters(NamedTuple):
    n_leaves: int
    ridge: float
    learning_rate: float


# Noisy labels suit the first, and an intricate boundary one of the others.
_TRIED = [Hyperparameters(8, 10, 0.15), Hyperparameters(64, 20, 0.15), Hyperparameters(64, 2, 0.15)]


class Backfitting:
    """This holds a sum of trees, and the gradient and curvature of the loss at its prediction."""

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        start: SumOfTrees,
        rng: np.random.Generator,
        n_threads: int = 1,
    ) -> None:
        self._columns, self._loss, self._ridge = columns, loss, float(ridge)
        self._rng, self._n_threads = rng, n_threads
        self._trees, self._intercept = list(start.trees), start.intercept
        self._raw_prediction = start.raw_prediction(columns.bins, np.float32)
        self._width, self._trees_by_output = start.width, np.zeros(start.trees_per_round, np.int64)
        self._n_splits = 0
        for tree in self._trees:
            self._count(tree, 1)
        n_offered = min(_SHARE_OFFERED * len(columns.bins), _MOST_OFFERED)
        self._n_offered = COLUMNS_AT_ONCE * max(round(n_offered / COLUMNS_AT_ONCE), 1)

    @property
    def model(self) -> SumOfTrees:
        return SumOfTrees(tuple(self._trees), self._intercept)

    @property
    def n_nodes(self) -> int:
        """Where outputs have separate trees, the count has the leaves that fill each round."""
        n_rounds = max(int(self._trees_by_output.max()), 1)
        return n_rounds * len(self._trees_by_output) + 2 * self._n_splits

    def add_round(self, params: Hyperparameters) -> SumOfTrees:
        """Boost once, and return the new trees without an intercept."""
        self._linearise()
        blanks = [BinnedTree.blank(self._width)] * _TREES_PER_ROUND
        chances = np.ones(len(self._columns.bins))
        for tree in self._resplit(blanks, params.n_leaves - 1, 1e-9, chances):
            self._trees.append(self._cut(tree, 0.0, (0, MOST_SPLITS), params.learning_rate))
            self._count(self._trees[-1], 1)
        return SumOfTrees(self._trees[-_TREES_PER_ROUND:], np.zeros_like(self._intercept))

    def sweep(
        self, ccp_alpha: float, fewest_nodes: int, most_nodes: int, chances: Floats | None = None
    ) -> None:
        """Cut and refit every tree. With `chances`, its splits are moved and added to first.

        A size outside the bounds only moves toward them. `chances` are those of the columns to be
        offered to a node.
        """
        order = self._rng.permutation(len(self._trees))
        stale_after = _TREES_PER_GRADIENT * -(-len(self._trees_by_output) // _TREES_AT_ONCE)
        for start in range(0, max(len(order), 1), _TREES_AT_ONCE):
            if not start % stale_after:
                self._linearise()
            places = order[start : start + _TREES_AT_ONCE].tolist()
            trees = [self._trees[place] for place in places]
            if chances is not None:
                trees = self._resplit(trees, _NEW_SPLITS, _WORTH_TRYING * ccp_alpha, chances)
            for place, tree in zip(places, trees, strict=True):
                old, n_nodes = self._trees[place], self.n_nodes
                if tree is not old:
                    self._add(old, old.leaves(self._columns.bins), -old.value)
                fewest = old.n_splits - max((n_nodes - fewest_nodes + 1) // 2, 0)
                most = old.n_splits + max((most_nodes - n_nodes) // 2, 0) * (old.n_splits > 0)
                self._trees[place] = self._cut(tree, ccp_alpha, (fewest, most))
                self._count(old, -1)
                self._count(self._trees[place], 1)
        self._trees = [tree for tree in self._trees if tree.n_splits]

    def _linearise(self) -> None:
        """Take the quadratic loss at the current prediction, and refit the intercept to it."""
        self._gradient, self._hessian = self._loss.derivatives(self._raw_prediction)
        step = -self._gradient.sum(axis=1) / self._hessian.sum(axis=1)
        self._intercept = self._intercept + step
        self._raw_prediction += step[:, None]
        self._gradient += self._hessian * step[:, None]

    def _resplit(
        self, trees: Sequence[BinnedTree], n_new: int, least_gain: float, chances: Floats
    ) -> list[BinnedTree]:
        """Return the trees with other splits. Values are zero, as the prediction lacks them."""
        offered = [self._offer(min(t.n_splits + n_new, MOST_SPLITS), chances) for t in trees]

        def move(tree: BinnedTree, choice: Ints) -> BinnedTree:
            derivatives = self._derivatives(tree)
            new = resplit(*tree[:4], self._columns, *derivatives, choice, self._ridge, least_gain)
            return BinnedTree(*new[:3], np.zeros_like(new[3]), tree.first_output)

        def move_some(start: int, stop: int) -> list[BinnedTree]:
            return list(map(move, trees[start:stop], offered[start:stop]))

        n_bytes = _BYTES_PER_ROW * len(trees) * self._columns.bins.shape[1]
        parts = in_parts(move_some, len(trees), self._n_threads, n_bytes)
        return [tree for part in parts for tree in part]

    def _offer(self, n_splits: int, chances: Floats) -> Ints:
        """Draw (nodes, columns) by systematic sampling, which seldom repeats a column."""
        order, n_nodes = self._rng.permutation(len(chances)), 2 * n_splits + 1
        bounds = np.cumsum(chances[order])
        marks = self._rng.random((n_nodes, 1)) + np.arange(self._n_offered) / self._n_offered
        return np.asarray(order[bounds[:-1].searchsorted(marks % 1 * bounds[-1])])

    def _cut(
        self, tree: BinnedTree, ccp_alpha: float, n_splits: tuple[int, int], rate: float = 1.0
    ) -> BinnedTree:
        leaves = tree.leaves(self._columns.bins)
        sums = node_sums(tree.left, tree.value, leaves, *self._derivatives(tree))
        direction = self._columns.monotonic_cst[tree.column]
        left, value = cut_and_fit(tree.left, direction, *sums, self._ridge, ccp_alpha, n_splits)
        value *= rate
        self._add(tree, leaves, value - tree.value)
        return BinnedTree(*within_reach(left, *tree[1:3], value), tree.first_output)

    def _add(self, tree: BinnedTree, leaves: Array, step: Floats) -> None:
        add_step(leaves, step, self._raw_prediction[tree.outputs], *self._derivatives(tree))

    def _derivatives(self, tree: BinnedTree) -> tuple[Array, Array]:
        return self._gradient[tree.outputs], self._hessian[tree.outputs]

    def _count(self, tree: BinnedTree, sign: int) -> None:
        self._n_splits += sign * tree.n_splits
        self._trees_by_output[tree.first_output] += sign * (tree.n_splits > 0)


class Tuned(NamedTuple):
    error: float
    params: Hyperparameters
    n_rounds: int
    y_pred: Array  # on the held-out rows, one fold after another


def boost(
    columns: Columns, loss: Loss, params: Hyperparameters, n_rounds: int, options: Options
) -> SumOfTrees:
    """Grow a large model, where there is none to start from."""
    fit = _begin(columns, loss, params, options.seed, options.n_threads)
    for _ in track(range(n_rounds), "Growing new trees", n_rounds):
        fit.add_round(params)
    return fit.model


def tune(
    columns: Columns, link: Link, labels: Term, held: Sequence[Bools], options: Options
) -> Tuned:
    """Return the shape and the rounds with the least squared error on the rows `held` out."""
    y_true, weight = labels.y_true, labels.weight
    if not held:
        return Tuned(np.nan, _TRIED[-1], _ROUNDS_UNTUNED, y_true[:, :0])
    trains = [columns._replace(bins=columns.bins.compress(~mask, axis=1)) for mask in held]
    tests = [columns.bins.compress(mask, axis=1) for mask in held]
    losses = [Loss(link, [Term(y_true[:, ~mask], weight[~mask])]) for mask in held]
    rows = np.concatenate([np.flatnonzero(mask) for mask in held])
    y_held, weight_held = y_true[:, rows], weight[rows]
    worth_having = _WORTH_HAVING * np.sum(weight_held * np.square(y_held.T - y_held.mean(axis=1)).T)

    def trial(params: Hyperparameters) -> Tuned:
        fits = [_begin(*fold, params, options.seed, 1) for fold in zip(trains, losses, strict=True)]
        sums = [np.zeros((len(y_true), bins.shape[1])) for bins in tests]
        best = Tuned(np.inf, params, 1, y_held)
        for n_rounds in range(1, options.effort.most_rounds + 1):
            parts = []
            for fit, test, total in zip(fits, tests, sums, strict=True):
                total += fit.add_round(params).raw_prediction(test)
                parts.append(total + fit.model.intercept[:, None])
            y_pred = predictions(link, np.hstack(parts))
            error = (weight_held * np.square(y_pred - y_held)).sum()
            if error < best.error - worth_having:
                best = Tuned(error, params, n_rounds, y_pred)
            elif n_rounds > 1.1 * best.n_rounds + _PATIENCE:
                break
        return best

    trials = track(in_order(trial, _TRIED, options.n_threads), "Tuning new trees", len(_TRIED))
    best = min(trials, key=lambda tuned: tuned.error)
    return best._replace(n_rounds=round(1.2 * best.n_rounds))  # more rows bear more rounds


def _begin(
    columns: Columns, loss: Loss, params: Hyperparameters, seed: int, n_threads: int
) -> Backfitting:
    start, rng = SumOfTrees([], loss.best_constant), np.random.default_rng(seed)
    return Backfitting(columns, loss, params.ridge, start, rng, n_threads)


class _Stop(NamedTuple):
    model: SumOfTrees
    ccp_alpha: float


class PruningPath:
    """A path cuts a large model at a rising price, and stops to refine it at each of `sizes`.

    Other sizes branch off, so that no model depends on what else is asked.
    """

    def __init__(
        self,
        columns: Columns,
        loss: Loss,
        ridge: float,
        large: SumOfTrees,
        sizes: Sequence[int],
        may_refine: bool,
        options: Options,
    ) -> None:
        self._problem, self._options = (columns, loss, ridge), options
        most_refinements = options.effort.most_refinements if may_refine else 0
        # A tree that outputs share costs more to refine, and has more values to take up a miss.
        self._most_refinements = most_refinements / large.width**0.5
        self._large = _Stop(large, _FIRST_ALPHA * loss.total_weight)
        rng = np.random.default_rng(options.seed)
        self._n_large = Backfitting(*self._problem, large, rng).n_nodes
        self._sizes = sorted((size for size in sizes if size < self._n_large), reverse=True)
        self._stops: dict[int, _Stop] = {}
        used = [tree.column[tree.left >= 0] for tree in large.trees]
        usage = np.bincount(np.concatenate([np.zeros(0, int), *used]), minlength=len(columns.bins))
        self._chances = np.sqrt(usage + 0.1 * usage.mean() + 0.01)

    def within(self, max_nodes: int) -> SumOfTrees:
        max_nodes, stop = min(max_nodes, self._n_large), self._large
        sizes = [*(size for size in self._sizes if size > max_nodes), max_nodes]
        for size in track(sizes, "Cutting the trees to size", len(sizes)):
            if size not in self._stops:
                self._stops[size] = self._next(stop, size)
            stop = self._stops[size]
        return stop.model

    def _next(self, stop: _Stop, size: int) -> _Stop:
        rng = np.random.default_rng([self._options.seed, size])
        fit = Backfitting(*self._problem, stop.model, rng, self._options.n_threads)
        ccp_alpha = self._cut_to(fit, size, stop.ccp_alpha)
        ratio = _SIZE_MOST_REFINED / size
        n_refinements = round(self._most_refinements * min(ratio, ratio**-0.5))
        slack = int(_SLACK * size) + 2
        for remaining in range(n_refinements, 0, -1):
            if remaining == 1:
                fit.sweep(ccp_alpha / 2, size, size, self._chances)
            else:
                ccp_alpha /= _ALPHA_FALL
                fit.sweep(ccp_alpha, max(size - slack, min(size, 3)), size + slack, self._chances)
                ccp_alpha = self._cut_to(fit, size, ccp_alpha)
        for _ in range(_LAST_SWEEPS if n_refinements else 1):
            fit.sweep(ccp_alpha, size, size)
        return _Stop(fit.model, ccp_alpha)

    def _cut_to(self, fit: Backfitting, size: int, ccp_alpha: float) -> float:
        """Cut until the model fits, and return the price of a split at which it does."""
        effort = self._options.effort
        while (before := fit.n_nodes) > size:
            fit.sweep(ccp_alpha, size, size)
            if fit.n_nodes > size:
                is_stalled = before - fit.n_nodes < _STALLED * (before - size)
                ccp_alpha *= effort.stalled_alpha_rise if is_stalled else effort.alpha_rise
        return ccp_alpha
