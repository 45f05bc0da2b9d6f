"""Regrowing an ensemble within a budget of nodes, and tuning how."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from thinwood._reducers.forest.growing import Shape, find_leaves, grow
from thinwood._reducers.forest.joint import JointFit, add_paths, predictions
from thinwood._utils.arrays import Array, Bools, Floats

_FINAL_STEPS = (0, 5, 20)  # of the joint refit; stopping it early is a form of regularisation
_REFITS_WHILE_GROWING = 8
_WORTH_A_CHANGE = 0.997
_MOST_TRIALS = 12
# For each setting, the values to try in each direction from its default.
_MOVES: dict[str, list[list[Any]]] = {
    "refits_while_growing": [[True]],
    "penalty": [[3, 1, 0.3], [30, 100]],
    "tree_size": [[3, 6], [0.7]],
    "feature_share": [[1]],
    "total_rate": [[10, 5], [40]],
}


class BinnedData(NamedTuple):
    """The rows that are learnt from."""

    bins: Array
    y_true: Floats
    weight: Floats
    classifies: bool

    def on(self, rows: Bools) -> "BinnedData":
        bins = self.bins.compress(rows, axis=1)
        return self._replace(bins=bins, y_true=self.y_true[rows], weight=self.weight[rows])


@dataclass(frozen=True)
class Hyperparameters:
    penalty: float = 10
    total_rate: float = 20  # the learning rate times the number of trees
    tree_size: float = 1.5  # in square roots of the budget
    feature_share: float = 0.35
    refits_while_growing: bool = False
    final_steps: int = 0


class Regrown(NamedTuple):
    shapes: list[Shape]
    increments: list[Floats]
    intercept: Floats
    classifies: bool

    def predict(self, bins: Array) -> Floats:
        raw_prediction = np.tile(self.intercept, (bins.shape[1], 1))
        for shape, increments in zip(self.shapes, self.increments, strict=True):
            add_paths(shape.parent, find_leaves(shape, bins), increments, raw_prediction)
        return predictions(raw_prediction, self.classifies)


def regrow(data: BinnedData, params: Hyperparameters, max_nodes: int, seed: int) -> Regrown:
    stages = zip(_FINAL_STEPS, _stages(data, params, max_nodes, seed), strict=True)
    return next(model for steps, model in stages if steps == params.final_steps)


def tune(splits: list[tuple[BinnedData, BinnedData]], max_nodes: int, seed: int) -> Hyperparameters:
    """Change one setting at a time while that lowers the squared error on the held-out rows."""

    def attempt(params: Hyperparameters) -> tuple[float, Hyperparameters]:
        errors = np.zeros(len(_FINAL_STEPS))
        for train, held in splits:
            for stage, model in enumerate(_stages(train, params, max_nodes, seed)):
                residuals = model.predict(held.bins) - held.y_true
                errors[stage] += held.weight @ np.square(residuals).sum(axis=1)
        return errors.min(), replace(params, final_steps=_FINAL_STEPS[errors.argmin()])

    if not splits:
        return Hyperparameters(penalty=1, final_steps=_FINAL_STEPS[1])
    (least, best), n_trials = attempt(Hyperparameters()), 1
    for setting, directions in _MOVES.items():
        for values in directions:
            before = best
            for value in values:
                if n_trials == _MOST_TRIALS:
                    return best
                (error, params), n_trials = attempt(replace(best, **{setting: value})), n_trials + 1
                if error >= _WORTH_A_CHANGE * least:
                    break
                least, best = error, params
            if best is not before:
                break
    return best


def _stages(
    data: BinnedData, params: Hyperparameters, max_nodes: int, seed: int
) -> Iterator[Regrown]:
    """The model after each length of the final refit."""
    rng, n_features = np.random.default_rng(seed), len(data.bins)
    tree_size = max(int(params.tree_size * max_nodes**0.5), 3) | 1
    n_trees = max(max_nodes // tree_size, 1)
    n_offered = max(round(params.feature_share * n_features), min(2, n_features))
    fit = JointFit(data.y_true, data.weight, data.classifies, params.penalty)
    shapes, room = list[Shape](), max_nodes
    # Trees that find too little to split on leave room, and a few more may take it up.
    while room >= 3 and len(shapes) < 2 * n_trees:
        derivatives, n_nodes = fit.derivatives(), min(tree_size, (room - 1) | 1)
        offered = rng.random((n_nodes, n_features)).argsort(axis=1)[:, :n_offered].copy()
        shape, leaf_of_row = grow(data.bins, derivatives, offered, float(params.penalty))
        fit.add(shape.parent, leaf_of_row, derivatives, min(params.total_rate / n_trees, 0.9))
        shapes.append(shape)
        room -= len(shape.parent)
        if params.refits_while_growing and not len(shapes) % -(-n_trees // _REFITS_WHILE_GROWING):
            fit.refit(4)
    for steps in np.diff([0, *_FINAL_STEPS]):
        fit.refit(steps)
        increments = [term.increments for term in fit.terms]
        yield Regrown(shapes, increments, fit.intercept, data.classifies)
