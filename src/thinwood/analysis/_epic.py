"""The quantities in EPIC's Theorem 1 (Lu et al. 2010, doi:10.1145/1835804.1835914)."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._votes import bits
from thinwood._votes.tally import Tally
from thinwood._votes.votes import Votes
from thinwood.analysis._inputs import read_votes


class VoteCases(NamedTuple):
    """Numbers of rows for each member; each field is (members,)."""

    right_in_minority: Ints
    right_in_majority: Ints
    wrong_in_minority: Ints
    wrong_in_majority: Ints


def diversity_contribution(predictions: Any, y: Any) -> Floats:
    """For each member, the mean number of members that vote otherwise: EPIC's ConDiv.

    This is the sum of the member's row in ``diversity(predictions, y, "disagreement")``. Lu et
    al. (2010, Theorem 1) define it for two classes; with more, different wrong labels disagree.

    Parameters
    ----------
    predictions : array of shape (rows, members)
        Labels, or probabilities as `thinwood.select` takes them.
    y : array of shape (rows,)
        The true labels.

    Returns
    -------
    array of shape (members,)

    Raises
    ------
    InputError
        If the predictions do not match `y`.

    See Also
    --------
    thinwood.analysis.diversity : Measures for every pair.

    References
    ----------
    Lu, Wu, Zhu and Bongard (2010), "Ensemble pruning via individual contribution ordering",
    doi:10.1145/1835804.1835914.

    Examples
    --------
    >>> diversity_contribution([[0, 0, 1], [1, 1, 1]], [0, 1])
    array([0.5, 0.5, 1. ])
    """
    votes = read_votes(predictions, y)
    counts = Tally(votes, range(votes.n_members)).counts
    return np.asarray(_sum_at_votes(votes, votes.n_members - counts) / votes.n_rows)


def vote_cases(predictions: Any, y: Any) -> VoteCases:
    """How often each member is right or wrong, with the majority or against it.

    These are the four cases of Lu et al. (2010, Theorem 1). A member is in the majority when no
    class has more votes than its own, over the whole pool and counting itself. So in a tie the
    voters for every leading class are in the majority, as in EPIC's contributions. With more than
    two classes, a member can be wrong in the minority while the pool is wrong too.

    Parameters
    ----------
    predictions : array of shape (rows, members)
        Labels, or probabilities as `thinwood.select` takes them.
    y : array of shape (rows,)
        The true labels.

    Returns
    -------
    right_in_minority, right_in_majority, wrong_in_minority, wrong_in_majority : arrays
        The paper's a, b, u and t, each of shape (members,). They add up to the number of rows.

    Raises
    ------
    InputError
        If the predictions do not match `y`.

    See Also
    --------
    thinwood.methods.EPIC : Prunes by weighing these cases.

    References
    ----------
    Lu, Wu, Zhu and Bongard (2010), "Ensemble pruning via individual contribution ordering",
    doi:10.1145/1835804.1835914.

    Examples
    --------
    >>> vote_cases([[0, 0, 1], [1, 1, 1]], [1, 1]).right_in_minority
    array([0, 0, 1])
    """
    votes = read_votes(predictions, y)
    counts = Tally(votes, range(votes.n_members)).counts
    leads = counts == counts.max(axis=1, keepdims=True)
    is_true = votes.target[:, None] == np.arange(votes.n_classes)
    return VoteCases(
        _sum_at_votes(votes, is_true & ~leads),
        _sum_at_votes(votes, is_true & leads),
        _sum_at_votes(votes, ~is_true & ~leads),
        _sum_at_votes(votes, ~is_true & leads),
    )


def _sum_at_votes(votes: Votes, values: Array) -> Ints:
    """For each member, the sum of the (rows, classes) whole `values` at the classes it gives."""
    totals = np.zeros(votes.n_members, np.int64)
    for code, column in enumerate(values.T):
        totals += bits.weigh(votes._voting_for(code), bits.slice_planes(column.astype(np.int64)))
    return totals
