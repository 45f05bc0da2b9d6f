"""Margin distance minimisation (Martínez-Muñoz, Hernández-Lobato & Suárez 2009)."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from thinwood._utils.arrays import Ints
from thinwood._utils.errors import unknown_name
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, best_outsider

_SCHEDULES: dict[str, Callable[[int, int], float]] = {
    "moving": lambda position, n_members: 2 * sqrt(2 * position),
    "walsh": lambda position, n_members: 0.075 * n_members * sqrt(position),
}


@dataclass(kw_only=True)
class MarginDistance(Ordering):
    """Add the member that brings every row's margin closest to a small positive reference.

    Its name is "mdp".

    Parameters
    ----------
    reference : {"moving", "walsh"} or callable
        The margin, in votes, aimed at when filling position u (from 1) from a pool of N.
        "moving" is 2 sqrt(2u), "walsh" is the Walsh paper's 0.075 N sqrt(u), and a callable
        takes u and N.

    References
    ----------
    Martínez-Muñoz, Hernández-Lobato and Suárez (2009), "An analysis of ensemble pruning techniques
    based on ordered aggregation".
    """

    name = "mdp"
    reference: Literal["moving", "walsh"] | Callable[[int, int], float] = "moving"

    def __post_init__(self) -> None:
        if not callable(self.reference) and self.reference not in _SCHEDULES:
            raise unknown_name("reference", self.reference, _SCHEDULES)

    def order(self, votes: Votes, size: int) -> Ints:
        schedule = self.reference if callable(self.reference) else _SCHEDULES[self.reference]
        chosen: list[int] = []
        overlap = np.zeros(votes.n_members, np.int64)
        for position in range(1, size + 1):
            scores = schedule(position, votes.n_members) * votes.accuracy_scores - overlap
            chosen.append(best_outsider(scores, chosen))
            overlap += votes.agreements(chosen[-1])
        return np.array(chosen)
