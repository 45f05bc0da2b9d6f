"""Methods that favour members who are right where the ensemble is not.

The ensemble is right on a row when the true class leads its vote alone.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from thinwood._utils.arrays import Array, Ints
from thinwood._votes.tally import Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, best_outsider


class _ByRowStakes(Ordering):
    """From the most accurate member on, add the one that does best on the rows at stake."""

    @abstractmethod
    def _stakes(self, tally: Tally, size: int) -> Array:
        """A whole number for each row, given the vote of `size` members."""

    def order(self, votes: Votes, size: int) -> Ints:
        chosen = [best_outsider(votes.accuracy_scores, [])]
        tally = Tally(votes, chosen)
        while len(chosen) < size:
            stakes = self._stakes(tally, len(chosen))
            chosen.append(best_outsider(votes.correlations(stakes), chosen))
            tally.add(chosen[-1:])
        return np.array(chosen)


@dataclass(kw_only=True)
class Complementariness(_ByRowStakes):
    """Add the member that is right on the most rows where the ensemble is not.

    Its name is "complement".

    References
    ----------
    Martínez-Muñoz, Hernández-Lobato and Suárez (2009), "An analysis of ensemble pruning techniques
    based on ordered aggregation".
    """

    name = "complement"

    def _stakes(self, tally: Tally, size: int) -> Array:
        return ~tally.is_right()


@dataclass(kw_only=True)
class UncertaintyWeightedAccuracy(_ByRowStakes):
    """Add the member that is most accurate on closely contested rows.

    A row counts for the share of members that are wrong where the ensemble is right, and for the
    share that are right where it is not.

    Its name is "uwa".

    References
    ----------
    Partalas, Tsoumakas and Vlahavas (2008), "Focused ensemble selection: a diversity-based method
    for greedy ensemble selection".
    """

    name = "uwa"

    def _stakes(self, tally: Tally, size: int) -> Array:
        right = tally.counts[np.arange(tally.votes.n_rows), tally.votes.target]
        return np.where(tally.is_right(), size - right, right)


@dataclass(kw_only=True)
class ConcurrencyThinning(Ordering):
    """From the whole pool, keep removing the member with the lowest score.

    Being right earns 1 where the ensemble is right and 2 where it is not; being wrong along with
    the ensemble costs 2.

    Its name is "concurrency".

    References
    ----------
    Banfield, Hall, Bowyer and Kegelmeyer (2005), "Ensemble diversity measures and their application
    to thinning".
    """

    name = "concurrency"

    def order(self, votes: Votes, size: int) -> Ints:
        removed: list[int] = []
        tally = Tally(votes, range(votes.n_members))
        while len(removed) < votes.n_members:
            removed.append(best_outsider(-concurrency_scores(tally), removed))
            tally.remove(removed[-1:])
        return np.array(removed[::-1][:size])


def concurrency_scores(tally: Tally) -> Ints:
    votes, right = tally.votes, tally.is_right()
    return np.asarray((votes.weights @ right + votes.correlations(np.where(right, 1, 4))) // 2)
