"""Splits and leaf values that imitate a booster's raw scores, chosen by cost-complexity pruning."""

from dataclasses import dataclass, replace

import numpy as np

from thinwood._pool.additive import LINKS, Loss
from thinwood._reducers.booster.sweep import Nodes, SweepParams, sweep
from thinwood._trees.links import to_outputs
from thinwood._utils.arrays import Array, Bools, Floats, Ints

# On its training rows a booster's probabilities are nearly 0 or 1. Softer ones show its margins.
_TEMPERATURE = 2.5
_RIDGE = 8.0  # noisy data would like more, and clean data less
_SQUARED_RIDGE = 80.0  # a row has more curvature here than under a link
_FIRST_ALPHA = 0.03  # for each row
_ALPHA_FALL = 0.7
_N_ALPHAS = 42
_ALPHA_RISE = 1.2
_OVERSHOOT = 1.2
_LAST_SWEEPS = 3
_TREES_A_GRADIENT = 8


class DistillationLoss:
    """The booster's own loss, with its answers for labels. Arrays are (columns, rows).

    That keeps what it was trained for, such as a quantile or class weights. The search works on
    scores that are the booster's less `centre`, over `scale`.
    """

    def __init__(self, loss: Loss, raw_prediction: Floats, weight: Floats) -> None:
        self.has_link = loss in ("logistic", "softmax")
        self.loss, self.weight = loss, weight.astype(np.float32)
        if self.has_link:
            self.ridge, self.scale = _RIDGE, _TEMPERATURE
            shares = to_outputs(LINKS[loss], raw_prediction.T / self.scale)
            log_prior = np.log(np.average(shares, axis=0, weights=weight) + 1e-9)
            self.first_scores = np.diff(log_prior) if loss == "logistic" else log_prior
            self.centre, y_true = np.zeros(len(raw_prediction)), shares.T[-len(raw_prediction) :]
        else:
            self.centre = np.average(raw_prediction, axis=1, weights=weight)
            y_true = raw_prediction - self.centre[:, None]
            spread = float(np.sqrt(np.average(y_true**2, axis=1, weights=weight).mean()))
            self.ridge, self.scale = _SQUARED_RIDGE, spread or 1.0
            self.first_scores, y_true = np.zeros(len(raw_prediction)), y_true / self.scale
        self.y_true = np.ascontiguousarray(y_true, np.float32)

    def rivals(self, scores: Array, column: int) -> Array | float:
        """While the other columns stand still, a softmax is a logistic loss with this offset."""
        if self.loss != "softmax":
            return 0.0
        others = np.delete(scores, column, axis=0)
        top = others.max(axis=0)
        return np.asarray(top + np.log(np.exp(others - top).sum(axis=0)))

    def derivatives(self, scores: Array, column: int) -> tuple[Array, Array]:
        """Each row's gradient and curvature, from one column's scores less its rivals."""
        if not self.has_link:
            return self.weight * (scores - self.y_true[column]), self.weight
        share = 0.5 + 0.5 * np.tanh(0.5 * scores)
        miss = share - self.y_true[column]
        # Where the model is sure and wrong, the true curvature would send a step far too far.
        return self.weight * miss, self.weight * np.maximum(share * (1 - share), np.abs(miss) / 2)


@dataclass
class PruningState:
    """A cut of every tree, and the scores that they add up to."""

    is_split: Bools
    value: Floats
    scores: Array
    ccp_alpha: float
    n_splits: int = 0

    def copy(self) -> "PruningState":
        arrays = {name: getattr(self, name).copy() for name in ("is_split", "value", "scores")}
        return replace(self, **arrays)


class PruningPath:
    """Models grow along one fixed path of falling `ccp_alpha`, which all budgets share."""

    def __init__(self, nodes: Nodes, leaves: Array, loss: DistillationLoss, seed: int) -> None:
        self._nodes, self._leaves, self._loss, self._seed = nodes, leaves, loss, seed
        scores = np.empty_like(loss.y_true)
        scores[:] = loss.first_scores[:, None]
        n_nodes, ccp_alpha = len(nodes.left), _FIRST_ALPHA * float(loss.weight.sum())
        self._path = [PruningState(np.zeros(n_nodes, bool), np.zeros(n_nodes), scores, ccp_alpha)]

    def within(self, max_nodes: int) -> PruningState:
        """Grow past the budget, raise `ccp_alpha` until the model fits, and let it settle."""
        step = 0
        while step < _N_ALPHAS and self._room(self._grown(step), _OVERSHOOT * max_nodes) > 0:
            step += 1
        state, rng = self._grown(step).copy(), np.random.default_rng([self._seed, 0])
        # From here on no tree is added, so neither is a round, and a model that fits stays so.
        while self._room(state, max_nodes) < 0:
            state.ccp_alpha *= _ALPHA_RISE
            self._sweep_towards(state, max_nodes, rng)
        for _ in range(_LAST_SWEEPS):
            state.ccp_alpha /= _ALPHA_RISE
            self._sweep_towards(state, max_nodes, rng)
        return state

    def trees_of(self, state: PruningState) -> Ints:
        return np.flatnonzero(state.is_split[self._nodes.start[:-1]])

    def _room(self, state: PruningState, max_nodes: float) -> int:
        """The splits that could be added, given that every round has a tree for each column."""
        n_rounds = np.bincount(self._nodes.column[self.trees_of(state)]).max(initial=1)
        return int((max_nodes - n_rounds * len(state.scores)) // 2 - state.n_splits)

    def _grown(self, step: int) -> PruningState:
        while len(self._path) <= step:
            state = self._path[-1].copy()
            state.ccp_alpha *= _ALPHA_FALL
            rng = np.random.default_rng([self._seed, len(self._path)])
            trees = np.flatnonzero(np.diff(self._nodes.start) > 1)
            self._sweep(state, rng.permutation(trees), 0, len(state.value))
            self._path.append(state)
        return self._path[step]

    def _sweep_towards(self, state: PruningState, max_nodes: int, rng: np.random.Generator) -> None:
        goal = state.n_splits + self._room(state, max_nodes)
        self._sweep(state, rng.permutation(self.trees_of(state)), goal, goal)

    def _sweep(
        self, state: PruningState, trees: Ints, fewest_splits: int, most_splits: int
    ) -> None:
        nodes, loss = self._nodes, self._loss
        params = SweepParams(loss.ridge, state.ccp_alpha, fewest_splits, most_splits)
        for column in np.unique(nodes.column[trees]):
            scores, rivals = state.scores[column], loss.rivals(state.scores, column)
            own = trees[nodes.column[trees] == column]
            for start in range(0, len(own), _TREES_A_GRADIENT):
                gradient, hessian = loss.derivatives(scores - rivals, column)
                some = own[start : start + _TREES_A_GRADIENT]
                arrays = self._leaves, state.is_split, state.value, scores, gradient, hessian
                state.n_splits = sweep(nodes, some, *arrays, params, state.n_splits)
