"""A feature in which every tree is monotone stays so, whether or not the model records why."""

from itertools import product

import numpy as np
import pytest

import thinwood
from support import native_bytes, predictions_of
from support.booster_zoo import cat, xgb
from thinwood._distill.monotone import monotone_directions
from thinwood._distill.solver.tree import BinnedTree, SumOfTrees

pytestmark = pytest.mark.usefixtures("hasty")

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
y = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * np.abs(X[:, 2]) + np.cos(2 * X[:, 2])


def test_directions_are_those_seen_on_every_row():
    rng, seen = np.random.default_rng(1), set()
    bins = np.array(list(product(range(4), repeat=3)), np.uint8).T.copy()
    left = np.array([1, 3, 5, -1, -1, 7, -1, -1, -1])
    for _ in range(300):
        splits = np.column_stack([left, *rng.integers(3, size=(2, 9))])
        model = SumOfTrees.of([BinnedTree(splits, rng.integers(3, size=(9, 1)) / 1, 0)], y[:1])
        values = model.raw_prediction(bins).reshape(4, 4, 4)
        steps = [np.diff(values, axis=axis) for axis in range(3)]
        expected = [int((step > 0).any()) - int((step < 0).any()) for step in steps]
        assert monotone_directions(model, np.arange(3)).tolist() == expected
        seen |= set(expected)
    assert seen == {-1, 0, 1}


def from_xgboost_file():
    model = xgb.XGBClassifier(n_estimators=25, monotone_constraints=(1, -1, 0), n_jobs=1)
    return xgb.Booster(model_file=bytearray(native_bytes(model.fit(X, y > 0), "ubj")))


def summed_catboost():
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = cat.CatBoostRegressor(30, 0.3, 4, monotone_constraints=[1, -1, 0], **options).fit(X, y)
    return cat.sum_models([model])


@pytest.mark.parametrize("load", [from_xgboost_file, summed_catboost])
def test_a_model_that_forgot_its_constraints_keeps_them(load):
    small, grid = thinwood.compress(load(), X, max_nodes=200).model, np.linspace(-3, 3, 40)

    def steps(feature):
        rows = (np.where(np.arange(3) == feature, value, X[:60]) for value in grid)
        return np.diff([predictions_of(small, table)[:, -1] for table in rows], axis=0)

    assert steps(0).min() > -1e-6
    assert steps(1).max() < 1e-6
    assert steps(2).min() < -0.01 < 0.01 < steps(2).max()
