"""How alike members are: by pairs, and as in EPIC's Theorem 1 (Lu et al. 2010)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import unknown_name
from thinwood._votes import bits, pairs
from thinwood._votes.tally import Tally
from thinwood._votes.votes import Votes
from thinwood.analysis._inputs import read_votes, two_class_votes, with_shared_entries


@with_shared_entries
def diversity(predictions: Any, y: Any, measure: str) -> Floats:
    """Measure the diversity of every pair of members.

    Parameters
    ----------
    {predictions, y}
    measure : {"correlation", "vote_correlation", "disagreement", "kappa", "q"}
        - "correlation": Pearson's, between the members' right/wrong outcomes, as Kuncheva
          defines it. NaN if either member is always right or always wrong.
        - "vote_correlation": Pearson's, between the votes coded -1 and +1, for two classes only.
          NaN if either member always gives the same class.
        - "disagreement": the share of rows on which the labels differ.
        - "kappa": Cohen's, between the labels. NaN if both always give the same single class.
        - "q": Yule's, ``(ad - bc) / (ad + bc)``, where a counts the rows on which both are
          right, d both wrong, and b and c just one. NaN if the divisor is zero.

    Returns
    -------
    array of shape (members, members)
        Symmetric. A diverse pair has high disagreement, and is low in the other measures.

    Raises
    ------
    InputError
        If the predictions do not match `y`, or the measure is unknown.

    See Also
    --------
    thinwood.analysis.diversity_contribution : One figure for each member.

    Notes
    -----
    Figure 3(b) of Windeatt & Zor (2013) shows a mean correlation, without saying which of the two.

    Examples
    --------
    >>> diversity([[0, 1], [0, 0], [1, 1], [1, 1]], [0, 0, 1, 1], "disagreement")
    array([[0.  , 0.25],
           [0.25, 0.  ]])
    """
    if not isinstance(measure, str) or measure not in _MEASURES:
        raise unknown_name("measure", measure, _MEASURES)
    if measure == "vote_correlation":
        votes, _ = two_class_votes(predictions, y, None, "Vote correlations")
    else:
        votes = read_votes(predictions, y)
    return _MEASURES[measure](votes)


def _vote_correlation(votes: Votes) -> Floats:
    each = pairs.class_totals(votes)[:, 0]
    return _pearson((each[:, None] + each - pairs.disagreements(votes)) // 2, votes.n_rows)


def _kappa(votes: Votes) -> Floats:
    kappas = pairs.kappas(votes)
    # Pruning needs a number for these pairs and takes 1, but the ratio is 0/0.
    for constant in (pairs.class_totals(votes) == votes.n_rows).T:
        kappas[np.ix_(constant, constant)] = np.nan
    return kappas


def _q(votes: Votes) -> Floats:
    both = pairs.both_wrong(votes).astype(np.float64)
    only = both.diagonal()[:, None] - both
    alike, unlike = both * (votes.n_rows - both - only - only.T), only * only.T
    return _ratio(alike - unlike, alike + unlike)


def _pearson(both: Ints, n_rows: int) -> Floats:
    """Correlate yes/no variables, from the number of rows on which both say yes."""
    each = both.diagonal()
    covariance = (both * n_rows - np.outer(each, each)).astype(np.float64)
    return _ratio(covariance, np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal())))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom > 0))


_MEASURES: dict[str, Callable[[Votes], Floats]] = {
    "correlation": lambda votes: _pearson(pairs.both_wrong(votes), votes.n_rows),
    "vote_correlation": _vote_correlation,
    "disagreement": lambda votes: pairs.disagreements(votes) / votes.n_rows,
    "kappa": _kappa,
    "q": _q,
}


class VoteCases(NamedTuple):
    """The counts of rows in EPIC's four cases. Each field has the shape (members,)."""

    right_in_minority: Ints
    right_in_majority: Ints
    wrong_in_minority: Ints
    wrong_in_majority: Ints


@with_shared_entries
def diversity_contribution(predictions: Any, y: Any) -> Floats:
    """Return, for each member, the mean number of members that vote otherwise: EPIC's ConDiv.

    This is the sum of the member's row in ``diversity(predictions, y, "disagreement")``. Lu et
    al. (2010, Theorem 1) define it for two classes; with more, different wrong labels disagree.

    Parameters
    ----------
    {predictions, y}

    Returns
    -------
    array of shape (members,)

    {raises_on_mismatch}

    See Also
    --------
    thinwood.analysis.diversity : Measures for every pair.

    {Lu 2010}

    Examples
    --------
    >>> diversity_contribution([[0, 0, 1], [1, 1, 1]], [0, 1])
    array([0.5, 0.5, 1. ])
    """
    votes = read_votes(predictions, y)
    counts = Tally(votes, range(votes.n_members)).counts
    return np.asarray(_sum_at_votes(votes, votes.n_members - counts) / votes.n_rows)


@with_shared_entries
def vote_cases(predictions: Any, y: Any) -> VoteCases:
    """Count how often each member is right or wrong, with the majority or against it.

    These are the four cases of Lu et al. (2010, Theorem 1). A member is in the majority when no
    class has more votes than its own, over the whole pool and counting itself. So in a tie the
    voters for every leading class are in the majority, as in EPIC's contributions. With more than
    two classes, a member can be wrong in the minority while the pool is wrong too.

    Parameters
    ----------
    {predictions, y}

    Returns
    -------
    right_in_minority, right_in_majority, wrong_in_minority, wrong_in_majority : arrays
        The paper's a, b, u and t, each of shape (members,). They add up to the number of rows.

    {raises_on_mismatch}

    See Also
    --------
    thinwood.methods.EPIC : Prunes by weighing these cases.

    {Lu 2010}

    Examples
    --------
    >>> vote_cases([[0, 0, 1], [1, 1, 1]], [1, 1]).right_in_minority
    array([0, 0, 1])
    """
    votes = read_votes(predictions, y)
    counts = Tally(votes, range(votes.n_members)).counts
    leads = counts == counts.max(axis=1, keepdims=True)
    is_true = votes.target[:, None] == np.arange(votes.n_classes)
    cases = is_true & ~leads, is_true & leads, ~is_true & ~leads, ~is_true & leads
    return VoteCases(*(_sum_at_votes(votes, case) for case in cases))


def _sum_at_votes(votes: Votes, values: Array) -> Ints:
    """Sum, for each member, the (rows, classes) whole `values` at the classes that it gives."""
    totals = np.zeros(votes.n_members, np.int64)
    for code, column in enumerate(values.T):
        totals += bits.weigh(votes._voting_for(code), bits.slice_planes(column.astype(np.int64)))
    return totals
