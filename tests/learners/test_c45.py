"""The C4.5 algorithm: against its plain twin, known trees and the laws of weights."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier

from support import naive_c45
from thinwood.learners import C45Classifier

seeds = st.integers(0, 2**32 - 1)


def make_table(seed, missing):
    """Make noisy rows whose class depends on several columns, with ties and uneven codes."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns = rng.integers(5, 160), rng.integers(1, 7)
    levels = rng.choice([2, 3, 5, 12], n_columns)
    codes = rng.integers(levels, size=(n_rows, n_columns))
    score = sum(rng.normal(size=levels[c])[codes[:, c]] for c in range(n_columns))
    y = np.digitize(score + rng.normal(0, 0.7, n_rows), [-0.5, 0.5, 1.5][: rng.integers(1, 4)])
    X = codes**2 / 4 - 1
    X[rng.random(X.shape) < missing * rng.integers(2, size=n_columns)] = np.nan
    return X, y, np.flatnonzero(rng.random(n_columns) < 0.5).tolist()


def cells(X):
    return [[None if np.isnan(value) else value for value in row] for row in X.tolist()]


def check_against_twin(X, y, nominal, weights, prune=True, confidence=0.25, least=2):
    tree = C45Classifier(prune, nominal, confidence, least).fit(X, y, weights)
    rows = list(zip(cells(X), y.tolist(), weights.tolist(), strict=True))
    twin = naive_c45.C45(rows, nominal, prune, confidence, least)
    assert (tree.get_n_leaves(), tree.get_depth()) == (len(twin.root.leaves()), twin.root.depth())

    rng = np.random.default_rng(0)
    new = rng.permuted(X, axis=0) + rng.choice([0, 0, 0, 0.3, np.nan], X.shape)
    expected = [[twin.root.probability(row, c) for c in tree.classes_] for row in cells(new)]
    np.testing.assert_allclose(tree.predict_proba(new), expected, atol=1e-9)
    return twin


@pytest.mark.sampled
@pytest.mark.parametrize("prune", [True, False])
@given(
    seed=seeds,
    missing=st.sampled_from([0, 0.05, 0.3]),
    weights=st.sampled_from([[1], [0, 1, 2, 3], [0.3, 1.7, 2.5], [4, 40]]),
    confidence=st.sampled_from([0.25, 0.05, 0.5]),
    least=st.sampled_from([2, 1, 5]),
)
def test_equals_the_plain_twin(prune, seed, missing, weights, confidence, least):
    X, y, nominal = make_table(seed, missing)
    check_against_twin(X, y, nominal, np.resize(weights, len(y)), prune, confidence, least)


@pytest.mark.sampled
@pytest.mark.parametrize("missing", [0, 0.1])
def test_subtrees_are_raised_as_in_the_twin(missing):
    tables = [make_table(seed, missing) for seed in range(50)]
    twins = [check_against_twin(X, y, nominal, np.ones(len(y))) for X, y, nominal in tables]
    assert sum(twin.n_raised for twin in twins) >= 5


@given(seeds, st.booleans())
def test_whole_weights_are_repeated_rows(seed, prune):
    X, y, nominal = make_table(seed, missing=0.1)
    drawn = np.random.default_rng(seed).integers(len(y), size=len(y))
    weights = np.bincount(drawn, minlength=len(y))
    weighted = C45Classifier(prune, nominal).fit(X, y, weights)
    repeated = C45Classifier(prune, nominal).fit(X[drawn], y[drawn])
    for name in ("feature", "threshold", "first_child", "category", "weight"):
        np.testing.assert_allclose(getattr(weighted.tree_, name), getattr(repeated.tree_, name))
    present = np.isin(weighted.classes_, repeated.classes_)
    shares = weighted.predict_proba(X)[:, present]
    np.testing.assert_allclose(shares, repeated.predict_proba(X), atol=1e-12)


def test_iris_gives_the_tree_that_j48_does():
    X, y = load_iris(return_X_y=True)
    model = C45Classifier().fit(X, y)
    splits = model.tree_.feature >= 0
    assert model.tree_.feature[splits].tolist() == [3, 3, 2, 3]
    assert model.tree_.threshold[splits].tolist() == [0.6, 1.7, 4.9, 1.5]
    assert (model.tree_.node_count, model.get_n_leaves(), model.get_depth()) == (9, 5, 4)
    assert (model.predict(X) != y).sum() == 3


def test_missing_and_new_categories_divide_as_the_training_rows_did():
    X, y = [[10]] * 6 + [[20]] * 2 + [[np.nan]] * 4, [0] * 6 + [1] * 2 + [0] * 4
    model = C45Classifier(prune=False, categorical_features=[0]).fit(X, y)
    assert model.tree_.weight.tolist() == [12, 9, 3]
    shares = model.predict_proba([[10], [20], [np.nan], [15], [5], [25]])[:, 1]
    np.testing.assert_allclose(shares, [0, 2 / 3, *[1 / 6] * 4])


@pytest.mark.parametrize("values", [(-1.7e308, 1.7e308), (1e308, 1.7e308), (2.0**53 - 1, 2.0**53)])
def test_extreme_values_are_separated(values):
    X, y = np.repeat(values, 4)[:, None], np.repeat([0, 1], 4)
    assert (C45Classifier().fit(X, y).predict(X) == y).all()


@pytest.mark.parametrize("nominal", [None, [0]])
@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_useless_column_gives_one_leaf(value, nominal):
    model = C45Classifier(categorical_features=nominal).fit([[value]] * 6, [0, 1, 1] * 2)
    assert (model.tree_.node_count, model.get_depth()) == (1, 0)
    assert model.predict([[3.0]]).tolist() == [1]


def test_a_tree_deeper_than_pythons_recursion_limit():
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    model = C45Classifier().fit(X, y, sample_weight=np.full(1500, 30))
    assert model.get_depth() > 1000
    assert (model.predict(X) == y).all()
    np.testing.assert_allclose(model.predict_proba([[np.nan]]), [[0.5, 0.5]])


def test_bagged_members_are_the_trees_of_their_samples():
    X, y, nominal = make_table(3, missing=0.1)
    pool = BaggingClassifier(C45Classifier(categorical_features=nominal), 5, random_state=0)
    for member, rows in zip(pool.fit(X, y).estimators_, pool.estimators_samples_, strict=True):
        alone = C45Classifier(categorical_features=nominal).fit(X[rows], y[rows])
        assert member.tree_.node_count == alone.tree_.node_count
    np.testing.assert_allclose(pool.predict_proba(X).sum(axis=1), 1)


@pytest.mark.slow
def test_a_second_process_compiles_nothing():
    C45Classifier().fit([[0.0], [1.0]], [0, 1]).predict([[0.0]])
    script = """
from numba.core import event
from thinwood.learners import C45Classifier
with event.install_recorder("numba:compile") as compiled:
    C45Classifier(False, [1]).fit([[0, 1], [1, 2]] * 4, ["a", "b"] * 4).predict([[0, 1]])
assert not compiled.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
