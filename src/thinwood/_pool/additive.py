"""How a booster combines its rounds: a link over an intercept and a weighted sum of rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Block
from thinwood._trees.heads import Link, inverse_link, to_outputs
from thinwood._utils.arrays import Floats, Ints

# Weights stay positive, so that a booster with monotone constraints still keeps them.
_LEAST_WEIGHT = 0.01
_RIDGE = 1e-4  # towards a round's own weight; rounds of a slow booster are nearly alike
_TEMPERATURE = 2  # a small model can be wrong on rows of which the whole one is very sure


class Moments(NamedTuple):
    """From these centred moments, least squares weights some rounds to imitate the booster."""

    products: Floats  # (rounds, rounds)
    means: Floats  # (columns, rounds): the constant that best stands in for each round

    def weights(self, members: Ints) -> Floats:
        products = self.products[np.ix_(members, members)]
        ridge = _RIDGE * np.diag(products) + 1e-12 * (np.diag(self.products).max() or 1)
        products, rhs = products + np.diag(ridge), self.products[members].sum(axis=1) + ridge
        weights, free = np.full(len(members), _LEAST_WEIGHT), np.ones(len(members), bool)
        while free.any():
            rest = rhs[free] - products[np.ix_(free, ~free)] @ weights[~free]
            weights[free] = linalg.cho_solve(linalg.cho_factor(products[np.ix_(free, free)]), rest)
            if weights.min() >= _LEAST_WEIGHT:
                break
            free &= weights > _LEAST_WEIGHT
            weights[~free] = _LEAST_WEIGHT
        return weights

    def error(self, members: Ints) -> float:
        missing = np.ones(len(self.products))
        missing[members] -= self.weights(members)
        return float(missing @ self.products @ missing)


@dataclass(frozen=True, eq=False)
class _Rounds(Choice):
    intercept: Floats = field(kw_only=True)


class AdditiveCombiner(Combiner):
    """This adds up a booster's rounds, and fits any choice that has no weights or intercept yet.

    In an `averaged` model, a forest in a booster's format, the rounds kept share the whole vote.
    """

    boosted = has_rounds = True
    variance_power = 1.0  # of the deviance that an exponential link was fitted by

    def __init__(self, n_rounds: int, intercept: Floats, link: Link, averaged: bool) -> None:
        super().__init__(np.ones(n_rounds))
        self.intercept, self.link, self.averaged = intercept, link, averaged

    def weights_of(self, choice: Choice) -> Floats:
        weights = super().weights_of(choice)
        if self.averaged and (choice.weights is None or not isinstance(choice, _Rounds)):
            return np.asarray(weights * len(self.weights) / weights.sum())
        return weights

    def intercept_of(self, choice: Choice) -> Floats:
        return choice.intercept if isinstance(choice, _Rounds) else self.intercept

    def settled(self, choice: Choice) -> Choice:
        if not self._is_open(choice):
            return choice
        return _Rounds(choice.members, None, choice.details, intercept=self.intercept)

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        if not any(map(self._is_open, choices)):
            return list(choices)
        moments = self.moments(rows)
        return [self.reweighted(choice, moments) for choice in choices]

    def reweighted(self, choice: Choice, moments: Moments) -> Choice:
        if not self._is_open(choice):
            return choice
        weights = moments.weights(choice.members)
        shift = moments.means.sum(axis=1) - moments.means[:, choice.members] @ weights
        return _Rounds(choice.members, weights, choice.details, intercept=self.intercept + shift)

    def moments(self, rows: RowSource) -> Moments:
        """Return the moments for imitating the whole booster, and not the labels.

        That keeps what it was trained for, such as a quantile or class weights, and a few hundred
        rows are enough for as many weights.
        """
        n_rounds, sums = len(self.weights), rows._sum(self._products)
        mixed = sums[n_rounds:, :n_rounds]
        means = np.linalg.pinv(sums[n_rounds:, n_rounds:], 1e-10, hermitian=True) @ mixed
        products = sums[:n_rounds, :n_rounds] - mixed.T @ means
        # Of a round that is constant on these rows, only rounding errors are left.
        varies = np.diag(products) > 1e-10 * np.diag(sums)[:n_rounds]
        return Moments(products * np.outer(varies, varies), means)

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        return to_outputs(self.link, self.raw_prediction(choices, outputs))

    def raw_prediction(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        intercepts = np.array([self.intercept_of(choice) for choice in choices])
        sums = np.tensordot(self.weight_table(choices), outputs, axes=1)
        return np.asarray(sums + intercepts[:, None])

    def _products(self, block: Block) -> Floats:
        """Return the products of the rounds, followed by a constant for each column."""
        n_columns = len(self.intercept)
        ones = np.broadcast_to(np.eye(n_columns)[:, None], (n_columns, *block.outputs[0].shape))
        terms = np.concatenate([block.outputs, ones])
        hessian = self._hessian(self.intercept + block.outputs.sum(axis=0))
        if self.link == "softmax":  # adding the same to every class changes nothing
            terms -= np.einsum("mrc,rc->mr", terms, hessian)[..., None]
        terms *= np.sqrt(hessian * block.weight[:, None])
        flat = terms.reshape(len(terms), -1)
        return np.asarray(flat @ flat.T)

    def _is_open(self, choice: Choice) -> bool:
        return choice.weights is None and not (isinstance(choice, _Rounds) or self.is_whole(choice))

    def _hessian(self, raw_prediction: Floats) -> Floats:
        """Return how much an error in each raw score costs, as (rows, columns)."""
        if self.link in ("logistic", "sigmoid", "softmax"):
            y_pred = inverse_link(self.link, raw_prediction / _TEMPERATURE)
            return y_pred if self.link == "softmax" else y_pred * (1 - y_pred)
        return np.exp((2 - self.variance_power if self.link == "exp" else 0) * raw_prediction)
