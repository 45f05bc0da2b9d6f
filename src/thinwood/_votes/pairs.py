"""Counts over every pair of members. All results are (members, members)."""

import numpy as np

from thinwood._utils.arrays import Floats, Ints
from thinwood._votes.votes import Votes


def both_wrong(votes: Votes) -> Ints:
    """The weight of the rows that both get wrong; on the diagonal, that each does."""
    wrong = (votes._total - votes.accuracy_scores) // 2
    just_one = (votes._total - votes.agreements()) // 2
    return np.asarray((wrong[:, None] + wrong - just_one) // 2)


def disagreements(votes: Votes) -> Ints:
    """The weight of the rows on which the two give different labels."""
    if votes.n_classes == 2:
        return (votes._total - votes.agreements()) // 2
    # A disagreement shows in the masks of exactly two classes.
    masks = (votes._voting_for(code) for code in range(votes.n_classes))
    return np.asarray(sum(votes._weigh_pairs(m, m) for m in masks) // 2)


def class_totals(votes: Votes) -> Ints:
    """(members, classes): the weight of the rows that each member gives to each class."""
    masks = (votes._voting_for(code) for code in range(votes.n_classes))
    return np.column_stack([votes._weigh(mask) for mask in masks])


def kappas(votes: Votes) -> Floats:
    """Cohen's kappa between the two members' labels."""
    totals = class_totals(votes).astype(float)
    return kappa(votes._total - disagreements(votes), totals @ totals.T, votes._total)


def kappa(agreeing: Ints, chance_products: Floats, total: int) -> Floats:
    """Kappa from counts; 1 where both always give the same single class."""
    room = float(total) ** 2 - chance_products
    above_chance = agreeing * float(total) - chance_products
    return np.asarray(np.divide(above_chance, room, out=np.ones_like(room), where=room > 0))
