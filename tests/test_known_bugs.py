"""Kinds of bug that other tools have had. known_bugs.md names the test for each."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import thinwood
from thinwood._models.registry import parse

TESTS = Path(__file__).parent


def test_the_table_names_tests_that_exist():
    page = (TESTS / "known_bugs.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (\d+) \|.*\| (.*) \|$", page)
    assert [int(number) for number, _ in rows] == list(range(1, 27))
    for _, cell in rows:
        for file, name in (one.strip("` ").split("::") for one in cell.split(",")):
            assert f"\ndef {name}(" in (TESTS / file).read_text("utf-8"), (file, name)


def test_names_are_checked_once_and_members_do_not_warn(two_classes, recwarn):
    X, y = pd.DataFrame(two_classes.X).add_prefix("x"), two_classes.y
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    result = thinwood.prune(forest, X, y, size=2)
    alone = [forest.estimators_[at].predict_proba(X.to_numpy()) for at in result.members]
    assert result.model.predict_proba(X) == pytest.approx(np.mean(alone, axis=0))
    assert not recwarn.list
    with pytest.raises(ValueError, match="another order"):
        thinwood.prune(forest, X.iloc[:, ::-1], y, size=2)


def test_an_absent_entry_is_missing_to_xgboost_and_not_zero(two_classes):
    xgb = pytest.importorskip("xgboost")
    dense, y = np.where(np.abs(two_classes.X) > 1, two_classes.X, 0), two_classes.y
    rows = sparse.csr_matrix(dense)
    model = xgb.XGBClassifier(n_estimators=4, n_jobs=1).fit(rows[:200], y[:200])
    assert model.score(rows[200:], y[200:]) != model.score(dense[200:], y[200:])
    result = thinwood.prune(model, rows[200:], y[200:], size=2, method="unp", rows="unseen")
    scores = result.to_dict()["scores"]["accuracy"]
    assert scores["whole"] == pytest.approx(model.score(rows[200:], y[200:]))
    assert scores["kept"] == pytest.approx(result.model.score(rows[200:], y[200:]))


def test_a_search_does_not_refit_a_frozen_model(two_classes):
    X, y, X_new, y_new = two_classes
    forest = RandomForestClassifier(6, max_depth=3, random_state=0).fit(X, y)
    pruned = thinwood.PrunedClassifier(FrozenEstimator(forest), method="unp")
    best = GridSearchCV(pruned, {"size": [2]}, cv=2).fit(X_new, y_new).best_estimator_
    first = [tree.predict_proba(X) for tree in forest.estimators_[:2]]
    assert best.predict_proba(X) == pytest.approx(np.mean(first, axis=0))
    with pytest.raises(ValueError, match="not fitted"):
        thinwood.prune(clone(forest), X, y, size=2)


def test_leaves_are_read_and_written_as_shares(three_classes):
    X, y = three_classes[:2]
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(X, y)
    first, second = (tree.predict_proba(X) for tree in forest.estimators_)
    weighted = thinwood.subset(forest, [0, 1], [3, 1])
    assert weighted.predict_proba(X) == pytest.approx(0.75 * first + 0.25 * second)
    for tree in forest.estimators_:  # as scikit-learn stored them before 1.4
        tree.tree_.value[:] *= tree.tree_.weighted_n_node_samples[:, None, None]
    with pytest.raises(ValueError, match=r"before 1\.4"):
        thinwood.prune(forest, X, y, size=1)


def test_shallow_trees_keep_their_soft_vote(three_classes):
    X, y = three_classes[:2]
    forest = RandomForestClassifier(9, max_depth=2, random_state=0).fit(X, y)
    small = thinwood.subset(forest, [1, 4, 7])
    shares = np.array([forest.estimators_[at].predict_proba(X) for at in (1, 4, 7)])
    soft, hard = shares.sum(0).argmax(1), np.eye(3)[shares.argmax(2)].sum(0).argmax(1)
    assert (soft != hard).any()
    for model in (small, thinwood.compile(small)):
        assert (model.predict(X) == soft).all()


def test_node_numbers_past_16_bits(tmp_path):
    values = np.arange(70_000.0)
    X = values[:, None].astype(np.float32)
    tree = DecisionTreeRegressor().fit(X, values)
    assert tree.tree_.node_count > 2 * 2**16
    assert (thinwood.compile(tree).predict(X) == values).all()
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(thinwood.to_onnx(tree, tmp_path / "tree.onnx"))
    assert (session.run(None, {"X": X})[0].ravel() == values).all()


def test_out_of_bag_rows_follow_a_weighted_draw(two_classes):
    X, y = two_classes.X, two_classes.X[:, 0]
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    forest = RandomForestRegressor(30, max_depth=4, random_state=0).fit(X, y, weight)
    adapter = parse(forest).adapter
    for at, samples in enumerate(forest.estimators_samples_):
        np.testing.assert_array_equal(adapter.in_bag(at), samples)
    assert thinwood.prune(forest, X, y, size=5).to_dict()["measured_on"] == "out-of-bag"
