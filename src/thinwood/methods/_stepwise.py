"""Methods that add or remove one member at a time, by the rows that the vote gets wrong.

The ensemble is right on a row when the true class leads its vote alone.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Literal

import numpy as np

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import unknown_name
from thinwood._votes import bits
from thinwood._votes.tally import ERROR_TOLERANCE, Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, best_outsider, named

_MOST_PASSES = 100
_RELATIVE_TOLERANCE = 1e-12


@named("rep")
class ReduceError(Ordering):
    """Add the member that gives the lowest vote error.

    Parameters
    ----------
    ties : {"accuracy", "index"}
        Of members that give the same error, take the most accurate, or the first in the pool.
        Ties are common, and the papers give no rule.

    See Also
    --------
    thinwood.methods.Backfitting : Also revisits earlier picks.

    {Margineantu 1997}
    """

    ties: Literal["accuracy", "index"] = "accuracy"

    def __post_init__(self) -> None:
        if self.ties not in (rules := ("accuracy", "index")):
            raise unknown_name("value of ties", self.ties, rules)

    def order(self, votes: Votes, size: int) -> Ints:
        chosen: list[int] = []
        tally, tie_scores = Tally(votes), votes.accuracy_scores if self.ties == "accuracy" else None
        while len(chosen) < size:
            chosen.append(best_outsider(tally.gains(), chosen, ERROR_TOLERANCE, tie_scores))
            tally.add(chosen[-1:])
        return np.array(chosen)


@named("rep_backfit")
class Backfitting(Method):
    """Reduce the error and, from the third member on, revisit the earlier picks after each one.

    Each member in turn is swapped for the best outsider if that strictly lowers the error, until
    a pass changes nothing. Choices are not nested across sizes.

    {Margineantu 1997}
    """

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
    """Make one pass, which changes both arguments, and tell whether any member was swapped."""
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


@named("obp")
class BoostingOrder(Ordering):
    """Order members as AdaBoost would pick them, resetting the row weights when none beats 50%.

    The members that are kept vote without weights.

    References
    ----------
    Martínez-Muñoz and Suárez (2007), "Using boosting to prune bagging ensembles".
    """

    def order(self, votes: Votes, size: int) -> Ints:
        return np.array([member for member, _ in islice(boosting_steps(votes), size)])


def boosting_steps(votes: Votes) -> Iterator[tuple[int, float]]:
    """Yield each member in turn, with its weighted error when picked."""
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


def _by_row_stakes(votes: Votes, size: int, stakes: Callable[[Tally, int], Array]) -> Ints:
    """From the most accurate member on, add the one that does best on the rows at stake.

    `stakes` gives a whole number for each row, from the vote so far and its number of members.
    """
    chosen = [best_outsider(votes.accuracy_scores, [])]
    tally = Tally(votes, chosen)
    while len(chosen) < size:
        chosen.append(best_outsider(votes.correlations(stakes(tally, len(chosen))), chosen))
        tally.add(chosen[-1:])
    return np.array(chosen)


@named("complement")
class Complementariness(Ordering):
    """Add the member that is right on the most rows where the ensemble is not.

    {Martínez-Muñoz 2009}
    """

    def order(self, votes: Votes, size: int) -> Ints:
        return _by_row_stakes(votes, size, lambda tally, n_held: ~tally.is_right())


@named("uwa")
class UncertaintyWeightedAccuracy(Ordering):
    """Add the member that is most accurate on closely contested rows.

    A row counts for the share of members that are wrong where the ensemble is right, and for the
    share that are right where it is not.

    References
    ----------
    Partalas, Tsoumakas and Vlahavas (2008), "Focused ensemble selection: a diversity-based method
    for greedy ensemble selection".
    """

    def order(self, votes: Votes, size: int) -> Ints:
        def stakes(tally: Tally, n_held: int) -> Array:
            right = tally.counts[np.arange(votes.n_rows), votes.target]
            return np.where(tally.is_right(), n_held - right, right)

        return _by_row_stakes(votes, size, stakes)


@named("concurrency")
class ConcurrencyThinning(Ordering):
    """From the whole pool, keep removing the member with the lowest score.

    Being right earns 1 where the ensemble is right and 2 where it is not; being wrong along with
    the ensemble costs 2.

    References
    ----------
    Banfield, Hall, Bowyer and Kegelmeyer (2005), "Ensemble diversity measures and their application
    to thinning".
    """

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
