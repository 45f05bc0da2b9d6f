"""Error added to the Bayes error, in Tumer and Ghosh's model (Windeatt & Zor 2013, section II)."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError
from thinwood._votes.walsh import second_order
from thinwood.analysis._inputs import two_class_votes

_ROUNDING = 1e-9  # a mean of correlations may overstep its bounds by this much


def added_error_difference(predictions: Any, y: Any, negative_class: Any = None) -> Floats:
    """The difference between two members' added errors, from their Walsh coefficient (equation 12).

    Each entry is ``(s_ij / rows - 1 + 2 * p_1) / 2``, where p_1 is the share of class -1. That
    always equals ``(n_a - n_c) / rows``; see `pair_counts`.

    Parameters
    ----------
    predictions : array of shape (rows, members)
        Labels of two classes, or probabilities as `thinwood.select` takes them.
    y : array of shape (rows,)
        The true labels.
    negative_class : label, optional
        The class coded -1; by default the rarer. The other choice negates the result.

    Returns
    -------
    array of shape (members, members)
        Symmetric, with a zero diagonal.

    Raises
    ------
    InputError
        If the predictions do not match `y`, or there are more than two classes.

    See Also
    --------
    thinwood.analysis.pair_counts : The counts behind it.

    Notes
    -----
    The paper calls this E_i - E_j, which is not symmetric. The two agree when the members'
    boundaries lie on either side of the Bayes boundary, and i is the one displaced into the
    region of class -1. If both lie in that region the entry is ``abs(E_i - E_j)``, and if both lie
    in the other it is ``-abs(E_i - E_j)``. So a low entry need not mean a small gap: it can mean
    a large added error in favour of class -1.

    The paper also leaves out the division of s_ij by the number of rows.

    References
    ----------
    Windeatt and Zor (2013), "Ensemble pruning using spectral coefficients",
    doi:10.1109/TNNLS.2013.2239659.

    Examples
    --------
    >>> added_error_difference([[0, 1], [0, 0], [1, 1], [1, 1]], [0, 0, 1, 1])
    array([[0.  , 0.25],
           [0.25, 0.  ]])
    """
    votes, negative = two_class_votes(predictions, y, negative_class, "Added errors")
    coefficients = second_order(votes, negative)
    # The diagonal holds s_0, which is rows * (1 - 2 * p_1), so the subtraction is exact.
    return np.asarray((coefficients - coefficients[0, 0]) / (2 * votes.n_rows))


def ensemble_added_error(mean_added_error: float, correlation: float, n_members: int) -> float:
    """The added error of an average of members, ``E * (1 + delta * (N - 1)) / N`` (equation 13).

    This is Tumer and Ghosh's result for averaged continuous outputs whose errors are small and
    unbiased. It is not an identity for a majority vote.

    Parameters
    ----------
    mean_added_error : float
        E, the members' mean error less the Bayes error.
    correlation : float
        Delta, the correlation of the errors in two members' outputs, averaged over all pairs.
    n_members : int
        N, the number that are averaged.

    Returns
    -------
    float
        In the units of `mean_added_error`.

    Raises
    ------
    InputError
        If so many members cannot have that mean correlation.

    See Also
    --------
    thinwood.analysis.diversity : Correlations for every pair.

    References
    ----------
    Tumer and Ghosh (1996), "Error correlation and error reduction in ensemble classifiers".

    Examples
    --------
    >>> ensemble_added_error(0.08, correlation=0.0, n_members=4)
    0.02
    """
    _check_count(n_members)
    _check_number(mean_added_error, "mean_added_error")
    _check_number(correlation, "correlation")
    lowest = -1 / max(n_members - 1, 1)
    if not lowest - _ROUNDING <= correlation <= 1 + _ROUNDING:
        raise InputError(
            f"correlation is {correlation:g}, but among {n_members:,} members the mean lies "
            f"between {lowest:.4g} and 1. Pass the mean over all pairs of different members."
        )
    return float(mean_added_error * max(1 + correlation * (n_members - 1), 0) / n_members)


def _check_count(n_members: Any) -> None:
    if not isinstance(n_members, Integral) or int(n_members) < 1:
        raise InputError(f"n_members is {n_members!r}. Pass a whole number from 1 up.")


def _check_number(value: Any, name: str) -> None:
    if not isinstance(value, Real) or not math.isfinite(value):
        came = f"has shape {np.shape(value)}" if getattr(value, "ndim", 0) else f"is {value!r}"
        raise InputError(
            f"{name} {came}, but one finite number is needed. Pass a mean, as np.nanmean gives."
        )
