"""Margin-distribution pruning (Xie et al. 2012, doi:10.1016/j.neucom.2011.12.030)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, prefixes

_RIDGE = 1e-6  # makes the solution unique when members are duplicates


@dataclass(kw_only=True)
class MarginDistribution(Method):
    """Fit sparse, non-negative weights that bring every margin near 1, and keep the largest.

    Members with no weight come last, those closest to earning some first.

    Its name is "mad".

    Parameters
    ----------
    penalty : float, default 0.01
        The price of a unit of weight, against the mean over rows of (1 - margin) squared.
    weighted : bool, default False
        Vote with the weights. Members with none are then left out, even if the size has room.

    References
    ----------
    Xie, Xu, Hu and Zhu (2012), "Margin distribution based bagging pruning",
    doi:10.1016/j.neucom.2011.12.030.
    """

    name = "mad"
    penalty: float = 0.01
    weighted: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.penalty < 2:
            raise InputError(f"penalty is {self.penalty!r}. Pass a number from 0 to below 2.")

    @property
    def _reweights(self) -> bool:
        return self.weighted

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        weights, slopes = fit_weights(pool.votes, self.penalty)
        order = np.lexsort((slopes.round(8), -weights.round(8)))
        if not self.weighted or not weights.any():
            return prefixes(order, sizes)
        order = order[weights[order] > 0]
        return [Choice(order[:size], weights[order[:size]]) for size in sizes]


def fit_weights(votes: Votes, penalty: float) -> tuple[Floats, Floats]:
    """The weights, and half the objective's slope along each."""
    gram = votes.agreements() / votes._total + _RIDGE * np.eye(votes.n_members)
    linear = votes.accuracy_scores / votes._total - penalty / 2
    root = cholesky(gram)
    weights = nnls(root, solve_triangular(root, linear, trans="T"), maxiter=50 * len(linear))[0]
    return weights, gram @ weights - linear
