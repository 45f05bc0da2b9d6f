"""Growing a large sum of trees where there is none to start from, and choosing its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill import Options
from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss, Term, as_targets
from thinwood._distill.solver.tree import Columns, SumOfTrees
from thinwood._trees.heads import Link, to_outputs
from thinwood._utils.arrays import Array, Bools
from thinwood._utils.rows import spread

_TREES_PER_ROUND = 2
_PATIENCE = 10  # the rounds that tuning waits for a better error
_ROUNDS_UNTUNED = 25
_MOST_ROWS_TO_TUNE = 16_000
_MOST_LEARNING_RATE = 0.45  # as the trees of a round then take nearly a whole step
_WORTH_HAVING = 1e-4  # a fall in the error, as a share of that of a constant
_WORTH_OF_ERROR = 1e-3  # and as a share of the error that is left

_WORTH_BLENDING, _LEAST_SHARE = 1.1, 0.15  # a ratio of errors, and a share of the blend
_MOST_OUTPUTS_TO_BLEND = 8  # with more, a tree costs about the same whatever its leaves


class Hyperparameters(NamedTuple):
    n_leaves: int
    ridge: float
    learning_rate: float


def _shapes(link: Link) -> list[Hyperparameters]:
    """Return one shape for an intricate boundary, and one for noisy labels."""
    if link in ("identity", "exp"):  # where a row has several times the curvature
        return [Hyperparameters(64, 20, 0.15), Hyperparameters(8, 10, 0.15)]
    rate = 0.22 if link == "softmax" else 0.15  # whose steps are damped
    return [Hyperparameters(64, 3, rate), Hyperparameters(8, 10, 0.22)]


class Tuned(NamedTuple):
    params: Hyperparameters
    n_rounds: int
    error: float
    y_pred: Array  # on the held-out rows, one fold after another
    share: float = 1.0  # of a blend


class _Booster:
    def __init__(
        self, columns: Columns, loss: Loss, params: Hyperparameters, n_rounds: int, options: Options
    ) -> None:
        start, rng = SumOfTrees.constant(loss.best_constant), np.random.default_rng(options.seed)
        growth = params.n_leaves - 1, np.ones(len(columns.bins)), rng
        self._fit = Backfitting(
            columns,
            loss,
            params.ridge,
            start,
            *growth,
            options.n_threads,
            _TREES_PER_ROUND * n_rounds,
        )
        self._params = params

    def grow(self, first_round: int, last_round: int) -> SumOfTrees:
        """Return the trees of these rounds, with the intercept of all so far."""
        start, stop = _TREES_PER_ROUND * first_round, _TREES_PER_ROUND * last_round
        n_leaves, _, learning_rate = self._params
        self._fit.grow(np.arange(start, stop), _TREES_PER_ROUND, n_leaves, learning_rate)
        return self._fit.model(slice(start, stop))


def boost(
    columns: Columns, loss: Loss, params: Hyperparameters, n_rounds: int, options: Options
) -> SumOfTrees:
    return _Booster(columns, loss, params, n_rounds, options).grow(0, n_rounds)


def blend(columns: Columns, loss: Loss, shapes: Sequence[Tuned], options: Options) -> SumOfTrees:
    """Return one sum of trees, which is the weighted mean of a booster of each shape."""
    trees, intercept = [], np.zeros_like(loss.best_constant)
    for shape in shapes:
        booster = boost(columns, loss, shape.params, shape.n_rounds, options)
        value = shape.share * booster.value
        trees.append((booster.splits, value, booster.n_nodes, booster.first_output))
        intercept += shape.share * booster.intercept
    splits, value, n_nodes, first_output = map(np.concatenate, zip(*trees, strict=True))
    return SumOfTrees(splits, value, n_nodes, first_output, intercept)


def tune(
    columns: Columns, link: Link, labels: Term, held: Sequence[Bools], options: Options
) -> list[Tuned]:
    """Return the rounds and shares with the least squared error on the rows `held` out."""
    y_true, weight, most_rounds = labels.y_true, labels.weight, options.effort.most_rounds
    large, small = _shapes(link)
    if not held:
        return [Tuned(large, _ROUNDS_UNTUNED, np.nan, y_true[:, :0])]
    fitted = [np.flatnonzero(~mask)[spread((~mask).sum(), _MOST_ROWS_TO_TUNE)] for mask in held]
    trains = [columns._replace(bins=columns.bins.take(rows, axis=1)) for rows in fitted]
    tests = [columns.bins.compress(mask, axis=1) for mask in held]
    losses = [Loss.of(link, [Term(y_true[:, rows], weight[rows])]) for rows in fitted]
    rows = np.concatenate([np.flatnonzero(mask) for mask in held])
    y_held, weight_held = y_true[:, rows], weight[rows]
    worth_having = _WORTH_HAVING * np.sum(weight_held * np.square(y_held.T - y_held.mean(axis=1)).T)

    def trial(params: Hyperparameters, to_beat: float) -> Tuned:
        folds = zip(trains, losses, strict=True)
        boosters = [_Booster(*fold, params, most_rounds, options) for fold in folds]
        sums = [np.zeros((len(y_true), bins.shape[1])) for bins in tests]
        best, n_rounds, errors = Tuned(params, 1, np.inf, y_held), 0, {0: np.inf}
        while n_rounds < min(1.1 * best.n_rounds + _PATIENCE, most_rounds):
            first, n_rounds, parts = n_rounds, min(n_rounds + 2 + n_rounds // 12, most_rounds), []
            for booster, test, total in zip(boosters, tests, sums, strict=True):
                added = booster.grow(first, n_rounds)
                parts.append(total + added.raw_prediction(test))
                total[:] = parts[-1] - added.intercept[:, None]
            y_pred = as_targets(link, to_outputs(link, np.hstack(parts).T))
            errors[n_rounds] = error = (weight_held * np.square(y_pred - y_held)).sum()
            if error < best.error - max(worth_having, _WORTH_OF_ERROR * error):
                best = Tuned(params, n_rounds, error, y_pred)
            # Give up if it would lose even though every doubling gained as much as the last.
            halfway = max(rounds for rounds in errors if 2 * rounds <= n_rounds)
            hope = (errors[halfway] - error) * (0.1 + np.log2(most_rounds / n_rounds))
            if n_rounds > _PATIENCE and best.error - hope > to_beat:
                break
        # More rows bear more boosting. Those beyond the sample get it in longer steps.
        in_all = 1.1 * (len(weight) / len(fitted[0])) ** 0.4 * best.n_rounds
        n_times = (~held[0]).sum() / len(fitted[0])
        rate = min(params.learning_rate * n_times**0.75, _MOST_LEARNING_RATE)
        in_all = min(in_all, 1.2 * most_rounds) * params.learning_rate / rate
        params = params._replace(learning_rate=rate)
        return best._replace(params=params, n_rounds=max(round(in_all), 1))

    first = trial(large, np.inf)
    if len(y_true) > _MOST_OUTPUTS_TO_BLEND:
        return [first]
    second = trial(small, _WORTH_BLENDING * first.error)
    gap = second.y_pred - first.y_pred
    spread_of_gap = (weight_held * gap**2).sum() or 1.0
    share = (weight_held * gap * (y_held - first.y_pred)).sum() / spread_of_gap
    if not _LEAST_SHARE < share < 1 - _LEAST_SHARE:
        return [second if share > 0.5 else first]
    return [first._replace(share=1 - share), second._replace(share=share)]
