"""Counts over every pair of members, and Walsh coefficients (Windeatt & Zor 2013, eqs. 3 and 4)."""

import operator
from functools import reduce

import numpy as np

from thinwood._utils.arrays import Bits, Bools, Floats, Ints
from thinwood._votes import bits
from thinwood._votes.votes import Votes


def both_wrong(votes: Votes) -> Ints:
    """Weigh the rows that both members of each pair get wrong."""
    wrong = (votes._total - votes.accuracy_scores) // 2
    just_one = (votes._total - votes.agreements()) // 2
    return np.asarray((wrong[:, None] + wrong - just_one) // 2)


def disagreements(votes: Votes) -> Ints:
    """Weigh the rows on which the members of each pair give different labels."""
    if votes.n_classes == 2:
        return (votes._total - votes.agreements()) // 2
    # A disagreement shows in the masks of exactly two classes.
    masks = (votes._voting_for(code) for code in range(votes.n_classes))
    twice = sum(bits.weigh_pairs(mask, mask, votes._planes, votes._n_threads) for mask in masks)
    return np.asarray(twice // 2)


def class_totals(votes: Votes) -> Ints:
    """Weigh the rows that each member gives to each class, as (members, classes)."""
    masks = (votes._voting_for(code) for code in range(votes.n_classes))
    return np.column_stack([votes._weigh(mask) for mask in masks])


def kappas(votes: Votes) -> Floats:
    """Return Cohen's kappa between the labels of each pair of members."""
    totals = class_totals(votes).astype(float)
    return kappa(votes._total - disagreements(votes), totals @ totals.T, votes._total)


def kappa(agreeing: Ints, chance_products: Floats, total: int) -> Floats:
    """Compute kappa from counts. It is 1 where both always give the same single class."""
    room = float(total) ** 2 - chance_products
    above_chance = agreeing * float(total) - chance_products
    return np.asarray(np.divide(above_chance, room, out=np.ones_like(room), where=room > 0))


def rarer_class(votes: Votes) -> int:
    """Return the class that W2P codes as -1; the lower of two equally common ones."""
    return int(np.bincount(votes.target, votes.weights, minlength=2).argmin())


def coded_columns(votes: Votes, code: Bools | None = None) -> list[Ints]:
    """Return, for each column of a (classes, columns) code, the classes on its rarer side.

    The default code is one class against the rest, which for two classes is a single column.
    """
    if votes.n_classes == 2:
        return [np.array([rarer_class(votes)])]
    totals = np.bincount(votes.target, votes.weights, votes.n_classes)
    sides = []
    for column in np.eye(votes.n_classes, dtype=bool) if code is None else code.T:
        with_first = column == column[0]
        side = with_first if 2 * totals[with_first].sum() <= votes._total else ~with_first
        if totals[side].any():  # a column with all rows on one side has no boundary to straddle
            sides.append(np.flatnonzero(side))
    return sides


def first_order(votes: Votes, negative: int | Ints) -> Ints:
    """Sum y * x_i for each member, with the `negative` classes as -1 and the rest as +1."""
    return votes._total - 2 * votes._weigh(_coded(votes, negative)[1])


def second_order(votes: Votes, negative: int | Ints) -> Ints:
    """Sum y * x_i * x_j for each pair, with the `negative` classes as -1. The diagonal is s_0."""
    voted, wrong = _coded(votes, negative)
    # The product is -1 where an odd number of the three are -1, which is where their xor is set.
    return votes._products(wrong, voted)


def _coded(votes: Votes, negative: int | Ints) -> tuple[Bits, Bits]:
    """Return the rows on which each member says -1, and those on which it takes the wrong side."""
    voted = reduce(operator.or_, map(votes._voting_for, np.atleast_1d(negative)))
    if votes.n_classes == 2 and np.size(negative) == 1:
        return voted, votes._errors
    return voted, voted ^ bits.pack(np.isin(votes.target, negative))
