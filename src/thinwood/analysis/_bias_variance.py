"""Breiman's bias and variance for 0/1 loss (Windeatt & Zor 2013, section IV)."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.checks import as_column, encode
from thinwood._votes.tally import Tally
from thinwood.analysis._inputs import joint_classes, read_sample, votes_of


class BiasVariance(NamedTuple):
    """Error rates, of which the first three add up to the last."""

    bayes_error: float
    bias: float
    variance: float
    member_error: float


def bias_variance(predictions: Any, y: Any, bayes_labels: Any) -> BiasVariance:
    """Split the members' mean error into Bayes error, bias and variance, as Breiman does.

    On each row, the members' error less the Bayes classifier's counts as variance if the pool's
    vote is the Bayes label, and as bias if not (Windeatt & Zor 2013, section IV). Where the Bayes
    label is one of t classes that share the lead, 1/t of it is variance and the rest is bias.

    Parameters
    ----------
    predictions : array of shape (rows, members)
        Labels, or probabilities as `thinwood.select` takes them.
    y : array of shape (rows,)
        The true labels.
    bayes_labels : array of shape (rows,)
        What the Bayes classifier says, or a stand-in such as `bayes_estimate` supplies.

    Returns
    -------
    bayes_error, bias, variance, member_error : float
        The first three add up to the last. On a finite sample, or with a stand-in, bias and
        variance can be negative.

    Raises
    ------
    InputError
        If the predictions or `bayes_labels` do not match `y`.

    See Also
    --------
    thinwood.analysis.bayes_estimate : A stand-in for the Bayes classifier.

    References
    ----------
    Breiman (1998), "Arcing classifiers".

    Examples
    --------
    >>> bias_variance([[0, 0, 0, 1], [0, 0, 0, 1]], [0, 1], bayes_labels=[0, 1])
    BiasVariance(bayes_error=0.0, bias=0.375, variance=0.125, member_error=0.5)
    """
    sample = read_sample(predictions, y)
    votes, classes = votes_of(sample), sample.outputs.class_labels
    labels = as_column(bayes_labels, "bayes_labels", votes.n_rows)
    # A Bayes label may be a class that neither y nor any member has, so code them all afresh.
    joint = joint_classes(classes, labels, "bayes_labels")
    is_bayes = encode(labels, joint, "bayes_labels")[:, None] == encode(classes, joint, "y")

    counts = Tally(votes, range(votes.n_members)).counts[:, : len(classes)]
    leads = counts == counts.max(axis=1, keepdims=True)
    unbiased = (leads & is_bayes).sum(axis=1) / leads.sum(axis=1)
    bayes_wrong = ~is_bayes[np.arange(votes.n_rows), votes.target]
    members_wrong = (votes.n_members - votes._right_counts) / votes.n_members
    excess = members_wrong - bayes_wrong
    return BiasVariance(
        float(bayes_wrong.mean()),
        float((excess * (1 - unbiased)).mean()),
        float((excess * unbiased).mean()),
        float(members_wrong.mean()),
    )
