"""One tree of nodes serves both shrinking and serving."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor, StackingRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import thinwood
from thinwood._models.model import Wrapper
from thinwood._models.registry import NODES, count_nodes, parse, read

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=list("abc"))
y = np.exp(X.a + X.b / 2)


def forest():
    return RandomForestRegressor(6, max_depth=3, random_state=0)


class Exponential(RegressorMixin, BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def predict(self, X):
        return np.exp(self.inner.predict(X))


class ExponentialNode(Wrapper):
    changes_answers, transformer = True, FunctionTransformer(np.log, np.exp)

    @staticmethod
    def parts_of(estimator):
        return [("", estimator.inner)]

    def rebuild(self, inner):
        return Exponential(inner)


class Doubling(Pipeline):
    def predict(self, X):
        return 2 * super().predict(X)


def test_one_node_and_one_line_let_a_new_wrapper_be_shrunk_and_served(monkeypatch):
    model = Exponential(forest().fit(X, np.log(y)))
    monkeypatch.setitem(NODES, f"{__name__.partition('.')[0]}.Exponential", ExponentialNode)
    small = thinwood.subset(model, [1, 4], X=X, y=y)
    kept = np.mean([model.inner[at].predict(X.to_numpy()) for at in (1, 4)], axis=0)
    np.testing.assert_allclose(small.predict(X), np.exp(kept))
    np.testing.assert_allclose(thinwood.compile(small).predict(X), np.exp(kept))


def test_a_model_parses_and_refuses_only_the_operation_that_it_cannot_do():
    tree = parse(DecisionTreeRegressor(max_depth=2).fit(X, y))
    assert tree.lower().n_features == 3
    with pytest.raises(TypeError, match="cannot prune"):
        _ = tree.adapter
    stack = parse(StackingRegressor([("a", forest()), ("b", forest())], forest(), cv=2).fit(X, y))
    assert stack.adapter.names == ["a", "b"]
    with pytest.raises(TypeError, match="final estimator"):
        stack.lower()


def test_a_subclass_of_a_wrapper_shows_its_parts_but_is_neither_shrunk_nor_served():
    model = Doubling([("forest", forest())]).fit(X, y)
    assert [node.name for node in read(model).nested()] == ["Doubling", "RandomForestRegressor"]
    assert read(model).columns() == (["a", "b", "c"], 3)
    with pytest.raises(TypeError, match="a Doubling, which thinwood cannot prune"):
        thinwood.subset(model, [0])
    with pytest.raises(TypeError, match="a Doubling, which cannot be written"):
        thinwood.compile(model)


def test_workers_are_sent_the_copies_and_not_the_users_object():
    search = GridSearchCV(forest(), {"max_depth": [2]}, cv=list(KFold(2).split(X))).fit(X, y)
    model = parse(search)
    expected = model.prepared_rows(X).outputs
    sent = pickle.dumps(model)
    assert b"cv_results_" not in sent
    np.testing.assert_array_equal(pickle.loads(sent).prepared_rows(X).outputs, expected)


@pytest.mark.parametrize("name", ["xgboost.XGB", "lightgbm.LGBM", "catboost.CatBoost"])
def test_a_booster_that_is_not_fitted_has_no_trees_and_is_refused(name):
    package, stem = name.split(".")
    booster = getattr(pytest.importorskip(package), f"{stem}Regressor")()
    assert count_nodes(booster) is None
    with pytest.raises(ValueError, match="not fitted"):
        thinwood.subset(booster, [0])
    with pytest.raises(ValueError, match="not fitted"):
        thinwood.compile(booster)
