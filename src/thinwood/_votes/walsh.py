"""Walsh coefficients (Windeatt & Zor 2013, eqs. 3 and 4), also through output codes."""

import operator
from functools import reduce

import numpy as np

from thinwood._utils.arrays import Bits, Bools, Ints
from thinwood._votes import bits
from thinwood._votes.votes import Votes


def rarer_class(votes: Votes) -> int:
    """The class that W2P codes as -1; the lower of two equally common ones."""
    return int(np.bincount(votes.target, votes.weights, minlength=2).argmin())


def coded_columns(votes: Votes, code: Bools | None = None) -> list[Ints]:
    """For each column of a (classes, columns) code, the classes on its rarer side.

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
    """The sum of y * x_i for each member, with the `negative` classes as -1 and the rest as +1."""
    return votes._total - 2 * votes._weigh(_coded(votes, negative)[1])


def second_order(votes: Votes, negative: int | Ints) -> Ints:
    """The sum of y * x_i * x_j for each pair, coded likewise. The diagonal is s_0, the sum of y."""
    voted, wrong = _coded(votes, negative)
    # The product is -1 where an odd number of the three are -1, which is where their xor is set.
    return votes._products(wrong, voted)


def _coded(votes: Votes, negative: int | Ints) -> tuple[Bits, Bits]:
    """The rows on which each member says -1, and those on which it takes the wrong side."""
    voted = reduce(operator.or_, map(votes._voting_for, np.atleast_1d(negative)))
    if votes.n_classes == 2 and np.size(negative) == 1:
        return voted, votes._errors
    return voted, voted ^ bits.pack(np.isin(votes.target, negative))
