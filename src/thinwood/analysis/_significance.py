"""Tests of whether methods differ, on one data set or across several."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from thinwood._utils.arrays import Floats
from thinwood._utils.checks import as_column, distinct, encode
from thinwood._utils.errors import InputError
from thinwood.analysis._inputs import joint_classes, read_numbers

_DIGITS = 12  # errors are compared to this many, so that rounding in a mean cannot break a tie


class PairedTest(NamedTuple):
    """A two-sided test of two methods. The wins and losses are the first's."""

    statistic: float
    p_value: float
    wins: int
    losses: int


class RankTest(NamedTuple):
    """A test of several methods. `mean_ranks` has the shape (methods,)."""

    statistic: float
    p_value: float
    mean_ranks: Floats


def mcnemar(first: Any, second: Any, y: Any) -> PairedTest:
    """Run McNemar's test on two classifiers and the same rows (Windeatt & Zor 2013, section IV).

    This is the exact binomial form. Two subsets of a pool often differ on too few rows for the
    chi-squared approximation.

    Parameters
    ----------
    first, second : arrays of shape (rows,)
        Predicted labels.
    y : array of shape (rows,)
        The true labels.

    Returns
    -------
    statistic : float
        The smaller of `wins` and `losses`.
    p_value : float
        Two-sided; 1 if both are right on the same rows.
    wins, losses : int
        The rows on which only `first` is right, and on which only `second` is.

    Raises
    ------
    InputError
        If the three arrays differ in length.

    See Also
    --------
    thinwood.analysis.wilcoxon : Two methods across data sets.

    Examples
    --------
    >>> mcnemar([0, 0, 1, 1, 1], [1, 1, 0, 0, 1], y=[0, 0, 1, 1, 1])
    PairedTest(statistic=0.0, p_value=0.125, wins=4, losses=0)
    """
    column = np.asarray(y)
    if not column.size:
        raise InputError("y is empty, but one label a row is needed. Pass at least one row.")
    y_true = as_column(y, "y", len(column) if column.ndim else 1)
    known, right = distinct(y_true, "y"), []
    for name, values in (("first", first), ("second", second)):
        labels = as_column(values, name, len(y_true))
        classes = joint_classes(known, labels, name)
        right.append(encode(labels, classes, name) == encode(y_true, classes, "y"))
    wins, losses = int((right[0] & ~right[1]).sum()), int((right[1] & ~right[0]).sum())
    p_value = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    return PairedTest(float(min(wins, losses)), float(p_value), wins, losses)


def wilcoxon(first: Any, second: Any) -> PairedTest:
    """Run Wilcoxon's signed-rank test on two methods across data sets.

    Data sets on which the errors are equal, to 12 digits of the largest, are left out.

    Parameters
    ----------
    first, second : arrays of shape (data sets,)
        Errors, paired by position. Lower is better.

    Returns
    -------
    statistic : float
        The smaller of the two sums of ranks.
    p_value : float
        Two-sided; 1 if the errors are equal throughout.
    wins, losses : int
        The data sets on which `first` has the lower error, and the higher.

    Raises
    ------
    InputError
        If the two arrays differ in length, or are not finite numbers.

    See Also
    --------
    thinwood.analysis.friedman : Three or more methods.

    Examples
    --------
    >>> wilcoxon([3, 14, 22, 9, 4], [6, 15, 31, 20, 4])
    PairedTest(statistic=0.0, p_value=0.125, wins=4, losses=0)
    """
    first = read_numbers(first, "first", ("data sets",))
    second = read_numbers(second, "second", ("data sets",))
    if len(first) != len(second):
        raise InputError(
            f"first has {len(first):,} errors and second has {len(second):,}, but the test pairs "
            "them. Pass both methods' errors on the same data sets, in the same order."
        )
    gaps = _rounded(second - first, np.abs([first, second]).max())
    if not gaps.any():
        return PairedTest(0.0, 1.0, 0, 0)
    test = stats.wilcoxon(gaps[gaps != 0])
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    return PairedTest(float(test.statistic), float(test.pvalue), wins, losses)


def friedman(errors: Any) -> RankTest:
    """Run Friedman's test on three or more methods across data sets.

    Errors that are equal, to 12 digits of their data set's largest, share their ranks.

    Parameters
    ----------
    errors : array of shape (data sets, methods)
        Lower is better.

    Returns
    -------
    statistic : float
        Friedman's chi-squared, corrected for ties.
    p_value : float
        From the chi-squared approximation, which is rough with few data sets; 1 if the methods
        tie on every data set.
    mean_ranks : array of shape (methods,)
        In the order of the columns. The best method on a data set has rank 1.

    Raises
    ------
    InputError
        If there are under three methods, or the errors are not finite numbers.

    See Also
    --------
    thinwood.analysis.wilcoxon : Two methods.
    thinwood.compare : Runs the experiment and both tests.

    Examples
    --------
    >>> friedman([[3, 4, 6], [14, 15, 15], [22, 21, 31], [9, 13, 20]]).mean_ranks
    array([1.25 , 1.875, 2.875])
    """
    table = read_numbers(errors, "errors", ("data sets", "methods"))
    if table.shape[0] < 2 or table.shape[1] < 3:
        raise InputError(
            f"errors has shape {table.shape}, but the test needs at least 2 data sets (rows) and "
            "3 methods (columns). Use wilcoxon for two methods, or mcnemar for one data set."
        )
    ranks = stats.rankdata([_rounded(row, np.abs(row).max()) for row in table], axis=1)
    if np.ptp(ranks) == 0:
        return RankTest(0.0, 1.0, ranks.mean(axis=0))
    test = stats.friedmanchisquare(*ranks.T)
    return RankTest(float(test.statistic), float(test.pvalue), ranks.mean(axis=0))


def _rounded(values: Floats, scale: float) -> Floats:
    return np.round(values / (scale or 1), _DIGITS)
