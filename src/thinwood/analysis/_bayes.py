"""An estimate of the Bayes error by a polynomial SVC (Windeatt & Zor 2013, section IV)."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from thinwood._utils.arrays import Bools, Codes, Floats, Ints
from thinwood._utils.checks import (
    as_column,
    check_classes,
    check_count,
    check_jobs,
    check_seed,
    distinct,
    encode,
)
from thinwood._utils.errors import InputError, listing
from thinwood._utils.execution import in_order, track
from thinwood._utils.splits import assign_folds
from thinwood.analysis._inputs import read_numbers

_N_FOLDS = 10
# Where classes overlap, the solver's time grows with C and with the kernel's values. Features in
# [-1, 1] and a gamma of 1 / features keep those at most 2 ** degree, whatever the outliers.
_SETTINGS = list(product((1, 2, 3, 4), (0.1, 1.0, 10.0, 100.0)))


class BayesEstimate(NamedTuple):
    """The lowest mean test error, and the settings and unfitted pipeline that gave it."""

    error: float
    degree: int
    C: float
    estimator: Pipeline


def bayes_estimate(
    X: Any, y: Any, repeats: int = 100, random_state: Any = 0, n_jobs: int | None = None
) -> BayesEstimate:
    """Estimate the Bayes error as the lowest test error of a polynomial SVC on 90/10 splits.

    This follows Windeatt & Zor (2013, section IV and Table II). A minimum over test errors is
    optimistic: expect the winning SVC to do a little worse on new rows. Nor is the estimate a
    bound, since another kind of model may beat every polynomial SVC.

    Parameters
    ----------
    X : array of shape (rows, features)
        Numbers, with NaN for missing values.
    y : array of shape (rows,)
        The true labels.
    repeats : int, default 100
        The number of splits. Each ten in turn are the folds of a stratified cross-validation.
    random_state : int, NumPy generator or None, default 0
        Seeds the splits.
    n_jobs : int, optional
        Threads; -1 is all cores. The result does not depend on it.

    Returns
    -------
    error : float
        The best setting's error rate over all test rows.
    degree : int
    C : float
        That setting. Among equals, the lowest degree wins and then the lowest C.
    estimator : sklearn.pipeline.Pipeline
        Unfitted, with that setting. Its predictions can stand in for Bayes labels in
        `bias_variance`.

    Raises
    ------
    InputError
        If `X` does not match `y`, or there is only one class.

    See Also
    --------
    thinwood.analysis.bias_variance : Needs the labels of such a classifier.

    Notes
    -----
    The paper gives neither its grid nor its scaling. Ours is degrees 1 to 4 by C of 0.1, 1, 10 and
    100, with the kernel ``(1 + x.z / features) ** degree``. Missing values take the training
    rows' mean, and each feature's training range is mapped to [-1, 1].

    References
    ----------
    Windeatt and Zor (2013), "Ensemble pruning using spectral coefficients",
    doi:10.1109/TNNLS.2013.2239659.

    Examples
    --------
    >>> X = np.r_[0:10, 20:30].reshape(-1, 1)
    >>> bayes_estimate(X, X[:, 0] > 15, repeats=2).error
    0.0
    """
    table = read_numbers(X, "X", ("rows", "features"), allow_nan=True)
    target = _read_target(y, len(table))
    check_count(repeats, "repeats")

    tests = list(_test_rows(target, repeats, np.random.default_rng(check_seed(random_state))))
    n_threads = effective_n_jobs(check_jobs(n_jobs))
    work = in_order(partial(_count_errors, table, target), tests, n_threads)
    wrong = np.sum(list(track(work, "Estimating the Bayes error", repeats)), axis=0)
    degree, C = _SETTINGS[wrong.argmin()]
    estimator = Pipeline([*_preparation().steps, ("svc", _svc(degree, C))])
    return BayesEstimate(float(wrong.min() / np.sum(tests)), degree, C, estimator)


def _read_target(y: Any, n_rows: int) -> Codes:
    labels = as_column(y, "y", n_rows)
    classes = distinct(labels, "y")
    check_classes(len(classes))
    target = encode(labels, classes, "y")
    # A class of two rows is never wholly in one fold, so every training set has two classes.
    if n_rows < _N_FOLDS or np.count_nonzero(np.bincount(target) > 1) < 2:
        raise InputError(
            f"y has {n_rows:,} rows of the classes {listing(classes)}, but 90/10 splits need at "
            f"least {_N_FOLDS} rows, and two classes with two rows each. Add rows."
        )
    return target


def _test_rows(target: Codes, repeats: int, rng: np.random.Generator) -> Iterator[Bools]:
    for done in range(0, repeats, _N_FOLDS):
        folds = assign_folds(target, None, _N_FOLDS, int(rng.integers(2**31)))
        for fold in range(min(_N_FOLDS, repeats - done)):
            yield folds == fold


def _count_errors(table: Floats, target: Codes, test: Bools) -> Ints:
    """For each setting, the test rows that it gets wrong."""
    prepared = _preparation().fit(table[~test]).transform(table)
    prepared = np.asarray(prepared)  # scikit-learn may be set to give data frames
    models = (_svc(*setting).fit(prepared[~test], target[~test]) for setting in _SETTINGS)
    return np.array([(model.predict(prepared[test]) != target[test]).sum() for model in models])


def _preparation() -> Pipeline:
    fill, scale = SimpleImputer(keep_empty_features=True), MinMaxScaler((-1, 1))
    return Pipeline([("fill", fill), ("scale", scale)])


def _svc(degree: int, C: float) -> SVC:
    # The seed decides nothing, but without one each fit would draw from NumPy's global state.
    return SVC(C=C, kernel="poly", degree=degree, gamma="auto", coef0=1.0, random_state=0)
