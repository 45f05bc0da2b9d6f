"""Growing a large model, where there is none to start from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss, Term, predictions
from thinwood._distill.solver.splitting import Columns
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Bools, Floats
from thinwood._utils.execution import in_order, track

_TREES_A_ROUND = 2
_MOST_ROUNDS, _PATIENCE = 400, 10
_ROUNDS_UNTUNED = 25
_WORTH_HAVING = 1e-4  # a fall in the error, as a share of that of a constant


class Hyperparameters(NamedTuple):
    n_leaves: int
    ridge: float
    learning_rate: float


# Noisy labels suit the first, and an intricate boundary one of the others.
_TRIED = [Hyperparameters(8, 10, 0.15), Hyperparameters(64, 20, 0.15), Hyperparameters(64, 2, 0.15)]


class Tuned(NamedTuple):
    error: float
    params: Hyperparameters
    n_rounds: int
    y_pred: Array  # on the held-out rows, one fold after another


def boost(
    columns: Columns, loss: Loss, params: Hyperparameters, n_rounds: int, seed: int, n_threads: int
) -> SumOfTrees:
    fit = _begin(columns, loss, params, seed, n_threads)
    for _ in track(range(n_rounds), "Growing new trees", n_rounds):
        _add_round(fit, columns, params)
    return fit.model


def tune(
    columns: Columns,
    link: Link,
    y_true: Floats,
    weight: Floats,
    held: Sequence[Bools],
    seed: int,
    n_threads: int,
) -> Tuned:
    """The shape and the rounds with the least squared error on the rows that folds hold out."""
    if not held:
        return Tuned(np.nan, _TRIED[-1], _ROUNDS_UNTUNED, y_true[:, :0])
    trains = [columns._replace(bins=columns.bins.compress(~own, axis=1)) for own in held]
    tests = [columns.bins.compress(own, axis=1) for own in held]
    losses = [Loss(link, [Term(y_true[:, ~own], weight[~own])]) for own in held]
    rows = np.concatenate([np.flatnonzero(own) for own in held])
    y_held, weight_held = y_true[:, rows], weight[rows]

    worth_having = _WORTH_HAVING * np.sum(weight_held * np.square(y_held.T - y_held.mean(axis=1)).T)

    def trial(params: Hyperparameters) -> Tuned:
        fits = [_begin(*own, params, seed, 1) for own in zip(trains, losses, strict=True)]
        sums = [np.zeros((len(y_true), bins.shape[1])) for bins in tests]
        best = Tuned(np.inf, params, 1, y_held)
        for n_rounds in range(1, _MOST_ROUNDS + 1):
            parts = []
            for fit, train, test, total in zip(fits, trains, tests, sums, strict=True):
                new = _add_round(fit, train, params)
                total += new._replace(intercept=0 * new.intercept).raw_prediction(test)
                parts.append(total + new.intercept[:, None])
            y_pred = predictions(link, np.hstack(parts))
            error = (weight_held * np.square(y_pred - y_held)).sum()
            if error < best.error - worth_having:
                best = Tuned(error, params, n_rounds, y_pred)
            elif n_rounds > 1.1 * best.n_rounds + _PATIENCE:
                break
        return best

    trials = track(in_order(trial, _TRIED, n_threads), "Tuning new trees", len(_TRIED))
    best = min(trials, key=lambda tuned: tuned.error)
    return best._replace(n_rounds=round(1.2 * best.n_rounds))  # more rows bear more rounds


def _begin(
    columns: Columns, loss: Loss, params: Hyperparameters, seed: int, n_threads: int
) -> Backfitting:
    start, rng = SumOfTrees([], loss.best_constant), np.random.default_rng(seed)
    return Backfitting(columns, loss, params.ridge, start, rng, n_threads)


def _add_round(fit: Backfitting, columns: Columns, params: Hyperparameters) -> SumOfTrees:
    """Returns the new trees, with the intercept of the whole."""
    fit.boost(_TREES_A_ROUND, params.n_leaves, params.learning_rate, np.ones(len(columns.bins)))
    model = fit.model
    return model._replace(trees=model.trees[-_TREES_A_ROUND:])
