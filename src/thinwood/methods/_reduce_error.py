"""Reduce-error pruning (Margineantu & Dietterich 1997)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Ints
from thinwood._votes.tally import ERROR_TOLERANCE, Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, best_outsider

_MOST_PASSES = 100


@dataclass(kw_only=True)
class ReduceError(Ordering):
    """Add the member that gives the lowest vote error; the more accurate of two that tie.

    Its name is "rep".

    See Also
    --------
    thinwood.methods.Backfitting : Also revisits earlier picks.

    References
    ----------
    Margineantu and Dietterich (1997), "Pruning adaptive boosting".
    """

    name = "rep"

    def order(self, votes: Votes, size: int) -> Ints:
        chosen: list[int] = []
        tally = Tally(votes)
        while len(chosen) < size:
            chosen.append(_best_addition(tally, chosen))
            tally.add(chosen[-1:])
        return np.array(chosen)


@dataclass(kw_only=True)
class Backfitting(Method):
    """Reduce-error that, from the third member on, revisits its earlier picks after each one.

    Each member in turn is swapped for the best outsider if that strictly lowers the error, until
    a pass changes nothing. Choices are not nested across sizes.

    Its name is "rep_backfit".

    References
    ----------
    Margineantu and Dietterich (1997), "Pruning adaptive boosting".
    """

    name = "rep_backfit"

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        chosen: list[int] = []
        tally, choices = Tally(pool.votes), []
        for size in sizes:
            while len(chosen) < size:
                chosen.append(_best_addition(tally, chosen))
                tally.add(chosen[-1:])
                for _ in range(_MOST_PASSES if 3 <= len(chosen) < pool.n_members else 0):
                    if not _backfit(tally, chosen):
                        break
            choices.append(Choice(np.array(chosen)))
        return choices


def _backfit(tally: Tally, chosen: list[int]) -> bool:
    """One pass, which changes both arguments. Returns whether any member was swapped."""
    before = list(chosen)
    for position, member in enumerate(before):
        tally.remove([member])
        gains = tally.gains()
        rival = best_outsider(gains, chosen, ERROR_TOLERANCE, tally.votes.accuracy_scores)
        if gains[rival] > gains[member] + ERROR_TOLERANCE:
            chosen[position] = rival
        tally.add([chosen[position]])
    return chosen != before


def _best_addition(tally: Tally, excluded: list[int]) -> int:
    return best_outsider(tally.gains(), excluded, ERROR_TOLERANCE, tally.votes.accuracy_scores)
