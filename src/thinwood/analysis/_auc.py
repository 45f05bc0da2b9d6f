"""The area under a pool's ROC curve."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from thinwood._pool.sample import Block
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError, listing
from thinwood._votes.tally import Tally
from thinwood.analysis._inputs import read_sample, votes_of


def auc(predictions: Any, y: Any) -> float:
    """The area under the ROC curve of the whole pool, as in Windeatt & Zor (2013, Figure 4b).

    Parameters
    ----------
    predictions : array of shape (rows, members)
        Labels, which rank rows by their share of the vote, or probabilities as `thinwood.select`
        takes them, which rank rows by their mean.
    y : array of shape (rows,)
        Of at least two classes.

    Returns
    -------
    float
        With more than two classes, the plain mean over those in `y` of each against the rest.

    Raises
    ------
    InputError
        If the predictions do not match `y`, or it has only one class.

    See Also
    --------
    thinwood.analysis.mcnemar : Tests whether two classifiers' errors differ.

    Examples
    --------
    >>> auc([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 1, 1])
    0.875
    """
    sample = read_sample(predictions, y)
    present = np.unique(sample.target)
    if len(present) < 2:
        raise InputError(
            f"y holds only the class {listing(sample.outputs.class_labels[present])}, but a ROC "
            "curve needs at least two. Add rows of another class."
        )
    if sample.outputs.stored_labels() is None:
        scores = np.concatenate(list(sample.map(_mean_output, "Averaging probabilities")))
    else:
        scores = Tally(votes_of(sample), range(sample.n_members)).counts
    scored = present[1:] if sample.outputs.n_outputs == 2 else present
    return float(
        np.mean([roc_auc_score(sample.target == code, scores[:, code]) for code in scored])
    )


def _mean_output(block: Block) -> Floats:
    return np.asarray(block.outputs.mean(axis=0))
