"""How well a pool does and could do: its AUC, its bias and variance, and the Bayes error."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from thinwood._utils import checks
from thinwood._utils.arrays import Bools, Codes, Floats, Ints
from thinwood._utils.checks import as_column, distinct, encode
from thinwood._utils.errors import InputError, listing
from thinwood._utils.execution import in_order
from thinwood._utils.progress import track
from thinwood._utils.splits import assign_folds
from thinwood._votes.tally import Tally
from thinwood.analysis import _inputs
from thinwood.analysis._inputs import read_sample, votes_of, with_shared_entries

_N_FOLDS = 10
# Where classes overlap, the solver's time grows with C and with the kernel's values. Features in
# [-1, 1] and a gamma of 1 / features keep those at most 2 ** degree, whatever the outliers.
_SETTINGS = list(product((1, 2, 3, 4), (0.1, 1.0, 10.0, 100.0)))


def auc(predictions: Any, y: Any) -> float:
    """Return the area under the pool's ROC curve, as in Windeatt & Zor (2013, Figure 4b).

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
    if sample.outputs.stored_labels is None:
        means = sample.map(lambda block: block.outputs.mean(axis=0), "Averaging probabilities")
        scores = np.concatenate(list(means))
    else:
        scores = Tally(votes_of(sample), range(sample.n_members)).counts
    scored = present[1:] if sample.outputs.n_outputs == 2 else present
    areas = [roc_auc_score(sample.target == code, scores[:, code]) for code in scored]
    return float(np.mean(areas))


class BiasVariance(NamedTuple):
    """Error rates, of which the first three add up to the last."""

    bayes_error: float
    bias: float
    variance: float
    member_error: float


@with_shared_entries
def bias_variance(predictions: Any, y: Any, bayes_labels: Any) -> BiasVariance:
    """Split the members' mean error into Bayes error, bias and variance, as Breiman does.

    On each row, the members' error less the Bayes classifier's counts as variance if the pool's
    vote is the Bayes label, and as bias if not (Windeatt & Zor 2013, section IV). Where the Bayes
    label is one of t classes that share the lead, 1/t of it is variance and the rest is bias.

    Parameters
    ----------
    {predictions, y}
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
    joint = _inputs.joint_classes(classes, labels, "bayes_labels")
    is_bayes = encode(labels, joint, "bayes_labels")[:, None] == encode(classes, joint, "y")

    counts = Tally(votes, range(votes.n_members)).counts[:, : len(classes)]
    leads = counts == counts.max(axis=1, keepdims=True)
    unbiased = (leads & is_bayes).sum(axis=1) / leads.sum(axis=1)
    bayes_wrong = ~is_bayes[np.arange(votes.n_rows), votes.target]
    members_wrong = (votes.n_members - votes._right_counts) / votes.n_members
    excess = members_wrong - bayes_wrong
    by_row = bayes_wrong, excess * (1 - unbiased), excess * unbiased, members_wrong
    return BiasVariance(*(float(errors.mean()) for errors in by_row))


class BayesEstimate(NamedTuple):
    """This holds the lowest mean test error, and the settings and pipeline that gave it."""

    error: float
    degree: int
    C: float
    estimator: Pipeline


@with_shared_entries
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
    {y}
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
    The paper gives neither its grid nor its scaling. This tries degrees 1 to 4 by C of 0.1, 1, 10
    and 100, with the kernel ``(1 + x.z / features) ** degree``. Missing values take the training
    rows' mean, and each feature's training range is mapped to [-1, 1].

    {Windeatt 2013}

    Examples
    --------
    >>> X = np.r_[0:10, 20:30].reshape(-1, 1)
    >>> bayes_estimate(X, X[:, 0] > 15, repeats=2).error
    0.0
    """
    table = _inputs.read_numbers(X, "X", ("rows", "features"), allow_nan=True)
    target = _read_target(y, len(table))
    checks.check_count(repeats, "repeats")

    tests = list(_test_rows(target, repeats, checks.check_seed(random_state)))
    n_threads = effective_n_jobs(checks.check_jobs(n_jobs))
    work = in_order(partial(_count_errors, table, target), tests, n_threads)
    wrong = np.sum(list(track(work, "Estimating the Bayes error", repeats)), axis=0)
    degree, C = _SETTINGS[wrong.argmin()]
    estimator = Pipeline([*_preparation().steps, ("svc", _svc(degree, C))])
    return BayesEstimate(float(wrong.min() / np.sum(tests)), degree, C, estimator)


def _read_target(y: Any, n_rows: int) -> Codes:
    labels = as_column(y, "y", n_rows)
    classes = distinct(labels, "y")
    checks.check_classes(len(classes))
    target = encode(labels, classes, "y")
    # A class of two rows is never wholly in one fold, so every training set has two classes.
    if n_rows < _N_FOLDS or np.count_nonzero(np.bincount(target) > 1) < 2:
        raise InputError(
            f"y has {n_rows:,} rows of the classes {listing(classes)}, but 90/10 splits need at "
            f"least {_N_FOLDS} rows, and two classes with two rows each. Add rows."
        )
    return target


def _test_rows(target: Codes, repeats: int, seed: int) -> Iterator[Bools]:
    rng = np.random.default_rng(seed)
    for done in range(0, repeats, _N_FOLDS):
        folds = assign_folds(target, None, _N_FOLDS, int(rng.integers(2**31)))
        for fold in range(min(_N_FOLDS, repeats - done)):
            yield folds == fold


def _count_errors(table: Floats, target: Codes, test: Bools) -> Ints:
    """Return, for each setting, the test rows that it gets wrong."""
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
