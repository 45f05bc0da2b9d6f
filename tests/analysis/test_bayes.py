import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from thinwood import analysis
from thinwood.analysis import _performance


@pytest.fixture(scope="module")
def rings():
    """Make classes that no line parts, with unequal scales and some missing values."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(120, 3))
    y = np.where(np.hypot(X[:, 0], X[:, 1]) < 0.75, "in", "out")
    X[::15, 0] = X[:, 2] = np.nan
    return X * [1e6, 1e-3, 1], y


def test_it_comes_near_a_known_bayes_error():
    y = np.tile([-1, 1], 200)
    X = np.random.default_rng(0).normal(y)[:, None]
    assert analysis.bayes_estimate(X, y, 10).error == pytest.approx(norm.cdf(-1), abs=0.04)


def test_the_estimator_is_the_best_of_the_grid_and_unfitted(rings):
    X, y = rings
    estimate = analysis.bayes_estimate(X, y, repeats=3)
    tests = list(_performance._test_rows(y, 3, np.random.default_rng(0)))

    def error(degree, C):
        model = clone(estimate.estimator).set_params(svc__degree=degree, svc__C=C)
        wrong = [model.fit(X[~test], y[~test]).predict(X[test]) != y[test] for test in tests]
        return np.concatenate(wrong).mean()

    assert estimate[:3] == min((error(*setting), *setting) for setting in _performance._SETTINGS)
    assert (estimate.estimator[-1].degree, estimate.estimator[-1].C) == (
        estimate.degree,
        estimate.C,
    )
    assert estimate.degree > 1
    assert estimate.error < 0.15
    with pytest.raises(NotFittedError):
        estimate.estimator.predict(X)


def test_splits_hold_a_tenth_and_differ():
    tests = np.array(list(_performance._test_rows(np.arange(50) % 2, 23, np.random.default_rng(0))))
    assert tests.sum(axis=1).tolist() == [5] * 23
    assert len(np.unique(tests, axis=0)) == 23


def test_threads_and_data_frames_change_nothing(rings):
    X, y = rings
    expected = analysis.bayes_estimate(X, y, 4)[:3]
    assert analysis.bayes_estimate(X, y, 4, n_jobs=2)[:3] == expected
    with config_context(transform_output="pandas"):
        assert analysis.bayes_estimate(pd.DataFrame(X).astype("Float64"), y, 4)[:3] == expected


def test_the_smallest_table_allowed():
    y = [0] * 7 + [1, 1, 2]
    assert 0 < analysis.bayes_estimate(np.arange(10)[:, None], y, 10).error < 1
