"""Walsh coefficients, and the added error that they estimate (Windeatt & Zor 2013, section II)."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.checks import check_count, check_jobs
from thinwood._utils.errors import InputError
from thinwood._votes import bits
from thinwood._votes.pairs import second_order
from thinwood.analysis._inputs import two_class_votes, with_shared_entries

_LARGEST_SPECTRUM_POOL = 24  # its coefficients take 128 MB, and each further member doubles that
_ROUNDING = 1e-9  # a mean of correlations may overstep its bounds by this much


class PairCounts(NamedTuple):
    """Counts of rows for each pair of members. Each field is (members, members)."""

    n_a: Ints
    n_b: Ints
    n_c: Ints
    n_d: Ints


@with_shared_entries
def walsh_coefficients(
    predictions: Any, y: Any, negative_class: Any = None, *, n_jobs: int | None = None
) -> Ints:
    """Compute a two-class pool's first- and second-order Walsh coefficients (equations 3, 4).

    Parameters
    ----------
    {predictions, y, negative_class}
        The other choice negates the second order.
    n_jobs : int, optional
        Threads: one by default, and -1 for all cores. The result does not depend on it.

    Returns
    -------
    array of shape (members, members)
        Second-order coefficients, with the first-order ones on the diagonal.

    {raises_unless_two_classes}

    See Also
    --------
    thinwood.analysis.walsh_spectrum : Every order.
    thinwood.methods.W2P : Prunes by these.

    {Windeatt 2013}

    Examples
    --------
    >>> walsh_coefficients([["a", "a"], ["b", "a"], ["b", "b"]], ["a", "b", "b"])
    array([[ 3, -1],
           [-1,  1]])
    """
    threads = effective_n_jobs(check_jobs(n_jobs) or 1)
    votes, negative = two_class_votes(predictions, y, negative_class, "Walsh coefficients", threads)
    coefficients = second_order(votes, negative)
    np.fill_diagonal(coefficients, votes.accuracy_scores)
    return coefficients


@with_shared_entries
def walsh_spectrum(predictions: Any, y: Any, negative_class: Any = None) -> Ints:
    """Compute all Walsh coefficients of a two-class pool of up to 24 (equations 2 and 7).

    Rows with the same votes add up, and a pattern of votes that no row has counts as zero.

    Parameters
    ----------
    {predictions, y, negative_class}
        The other choice negates the even orders.

    Returns
    -------
    array of shape (2 ** members,)
        In the paper's order: s_0, s_1, s_2, s_12, s_3, and so on. Entry k belongs to the members
        whose bits are set in k, the first member being the lowest bit.

    Raises
    ------
    InputError
        If the predictions do not match `y`, or there are more than two classes or 24 members.

    See Also
    --------
    thinwood.analysis.walsh_coefficients : The first two orders, for a pool of any size.

    {Windeatt 2013}

    Examples
    --------
    >>> walsh_spectrum([["a", "a"], ["b", "a"], ["b", "b"]], ["a", "b", "b"])
    array([ 1,  3,  1, -1])
    """
    votes, negative = two_class_votes(predictions, y, negative_class, "Walsh coefficients")
    if votes.n_members > _LARGEST_SPECTRUM_POOL:
        raise InputError(
            f"predictions has {votes.n_members:,} members, but the spectrum doubles with each and "
            f"is limited to {_LARGEST_SPECTRUM_POOL}. Pass fewer members, or use "
            "walsh_coefficients for the first two orders."
        )
    patterns = bits.pack(votes.labels == negative)[:, 0]
    spectrum = np.zeros(2**votes.n_members, np.int64)
    np.add.at(spectrum, patterns, np.where(votes.target == negative, -1, 1))
    for member in range(votes.n_members):
        plus, minus = spectrum.reshape(-1, 2, 2**member).swapaxes(0, 1)
        difference = plus - minus
        plus += minus
        minus[:] = difference
    return spectrum


@with_shared_entries
def pair_counts(predictions: Any, y: Any, negative_class: Any = None) -> PairCounts:
    """Count each class's rows on which each pair disagrees or agrees (equations 5 and 6).

    A second-order Walsh coefficient is ``(n_a + n_d) - (n_b + n_c)``.

    Parameters
    ----------
    {predictions, y, negative_class}

    Returns
    -------
    n_a, n_b : arrays of shape (members, members)
        The rows of class -1 on which the two disagree, and on which they agree.
    n_c, n_d : arrays of shape (members, members)
        The same for class +1.

    {raises_unless_two_classes}

    See Also
    --------
    thinwood.analysis.added_error_difference : What the counts estimate.

    {Windeatt 2013}

    Examples
    --------
    >>> pair_counts([["a", "a"], ["b", "a"], ["b", "b"]], ["a", "b", "b"]).n_c
    array([[0, 1],
           [1, 0]])
    """
    votes, negative = two_class_votes(predictions, y, negative_class, "Pair counts")
    counts = []
    for rows in (votes.target == negative, votes.target != negative):
        differing = bits.weigh_pairs(votes._errors, votes._errors, bits.pack(rows[None]))
        counts += [differing, np.count_nonzero(rows) - differing]
    return PairCounts(*counts)


@with_shared_entries
def added_error_difference(predictions: Any, y: Any, negative_class: Any = None) -> Floats:
    """Estimate the difference between each two members' added errors (equation 12).

    Each entry is ``(s_ij / rows - 1 + 2 * p_1) / 2``, where p_1 is the share of class -1. That
    always equals ``(n_a - n_c) / rows``; see `pair_counts`.

    Parameters
    ----------
    {predictions, y, negative_class}
        The other choice negates the result.

    Returns
    -------
    array of shape (members, members)
        Symmetric, with a zero diagonal.

    {raises_unless_two_classes}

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

    {Windeatt 2013}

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
    """Return the added error of an average, ``E * (1 + delta * (N - 1)) / N`` (equation 13).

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
    check_count(n_members, "n_members")
    numbers: dict[str, Any] = {"mean_added_error": mean_added_error, "correlation": correlation}
    for name, value in numbers.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            came = f"has shape {np.shape(value)}" if getattr(value, "ndim", 0) else f"is {value!r}"
            raise InputError(
                f"{name} {came}, but one finite number is needed. Pass a mean, as np.nanmean gives."
            )
    lowest = -1 / max(n_members - 1, 1)
    if not lowest - _ROUNDING <= correlation <= 1 + _ROUNDING:
        raise InputError(
            f"correlation is {correlation:g}, but among {n_members:,} members the mean lies "
            f"between {lowest:.4g} and 1. Pass the mean over all pairs of different members."
        )
    return float(mean_added_error * max(1 + correlation * (n_members - 1), 0) / n_members)
