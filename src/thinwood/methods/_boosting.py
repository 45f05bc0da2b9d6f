"""Boosting-based ordering (Martínez-Muñoz & Suárez 2007)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from thinwood._utils.arrays import Floats, Ints
from thinwood._votes import bits
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, best_outsider

_RELATIVE_TOLERANCE = 1e-12


@dataclass(kw_only=True)
class BoostingOrder(Ordering):
    """Order members as AdaBoost would pick them, resetting the row weights when none beats 50%.

    The members that are kept vote without weights.

    Its name is "obp".

    References
    ----------
    Martínez-Muñoz and Suárez (2007), "Using boosting to prune bagging ensembles".
    """

    name = "obp"

    def order(self, votes: Votes, size: int) -> Ints:
        return np.array([member for member, _ in islice(boosting_steps(votes), size)])


def boosting_steps(votes: Votes) -> Iterator[tuple[int, float]]:
    """Each member in turn, with its weighted error when picked."""
    chosen: list[int] = []
    weights = initial = votes.weights / votes._total
    while len(chosen) < votes.n_members:
        member, error = _least_wrong(votes, weights, chosen)
        if error > 0.5 * (1 + _RELATIVE_TOLERANCE):
            weights = initial
            member, error = _least_wrong(votes, weights, chosen)
        if 0 < error < 0.5 * (1 - _RELATIVE_TOLERANCE):
            weights = weights / np.where(votes.wrong(member), 2 * error, 2 * (1 - error))
            weights /= weights.sum()
        chosen.append(member)
        yield member, error


def _least_wrong(votes: Votes, weights: Floats, chosen: list[int]) -> tuple[int, float]:
    errors = bits.sum_over_bits(votes._errors, weights)
    member = best_outsider(-errors, chosen, _RELATIVE_TOLERANCE * np.delete(errors, chosen).min())
    return member, float(errors[member])
