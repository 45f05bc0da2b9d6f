"""A row is swept or walked, by the size of its batch and of each tree. Its result is the same."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingRegressor

import thinwood
from thinwood._models.sklearn.trees import of_forest
from thinwood._runtime.native.packing import pack
from thinwood._runtime.native.walking import DEPTH_ONCE_SWEPT

SIZES = (1, 2, 3, 5, 15, 16, 17, 63, 64, 65, 200, 513, 530)


def noisy_rows(n_rows, missing, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    X[:, 3] = rng.integers(6, size=n_rows)
    y = X[:, 0] + X[:, 3] % 3 + rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def in_batches(predict, X, size):
    return np.concatenate([predict(X[at : at + size]) for at in range(0, len(X), size)])


def forest_of(n_classes, **options):
    X, y = noisy_rows(2000, 0.1, 0)
    labels = y.argsort().argsort() * n_classes // len(y)
    return ExtraTreesClassifier(5, random_state=0, **options).fit(X, labels)


@pytest.mark.sampled
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("n_classes", [2, 3, 4, 7, 9])
@pytest.mark.parametrize("options", [{"max_depth": 4}, {"min_samples_leaf": 2}, {}], ids=str)
def test_a_forest_at_every_batch_size(options, n_classes, missing):
    forest, (X, _) = forest_of(n_classes, **options), noisy_rows(530, missing, 1)
    fast, early = thinwood.compile(forest), thinwood.compile(forest, confidence=1)
    shares, labels, polled = forest.predict_proba(X), forest.predict(X), early.polling(X).polled
    for size in SIZES:
        np.testing.assert_allclose(in_batches(fast.predict_proba, X, size), shares, atol=1e-14)
        assert (in_batches(early.predict, X, size) == labels).all()
        assert (early.polling(X[:size]).polled == polled[:size]).all()


@pytest.mark.parametrize("n_leaves", [8, 400])
@pytest.mark.parametrize("categories", [None, [3]])
def test_float64_and_categories_at_every_batch_size(categories, n_leaves):
    booster = HistGradientBoostingRegressor(
        max_iter=4, max_leaf_nodes=n_leaves, min_samples_leaf=1, categorical_features=categories
    ).fit(*noisy_rows(2000, 0.1, 0))
    fast, (X, _) = thinwood.compile(booster), noisy_rows(530, 0.1, 1)
    for size in SIZES:
        np.testing.assert_allclose(
            in_batches(fast.predict, X, size), booster.predict(X), atol=1e-12
        )


def test_small_trees_are_swept_whole_and_large_ones_in_part():
    small, large = (pack(of_forest(forest_of(2, max_depth=depth))) for depth in (4, None))
    assert not small.trees[:, DEPTH_ONCE_SWEPT].any()
    assert large.trees[:, DEPTH_ONCE_SWEPT].all()
    assert 0 < len(large.busy) < len(large.nodes) / 20


def test_counts_of_rows_that_do_not_add_up_are_not_believed():
    forest = forest_of(2)
    for member in forest.estimators_:
        member.tree_.weighted_n_node_samples[:] = 1
    packed = pack(of_forest(forest))
    assert 0 < len(packed.busy) < len(packed.nodes) / 20
