"""A row's copy never scores a model that saw the row."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import thinwood
from support import make_rows
from thinwood._leakage.dependence import Duplicates

X, y, NEW, NEW_Y = make_rows(n_rows=1200, n_new=8000)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_copies_are_found_in_any_table(form):
    rows = np.r_[0:100, 3, 3, 50]
    copies = Duplicates(form(X[rows]), y[rows]).copies
    assert copies.tolist() == rows.tolist()
    assert Duplicates(form(X), y).copies is None


def test_rows_that_repeat_by_nature_are_not_copies():
    few_values = (X[:, :3] > 0).astype(int)
    assert Duplicates(few_values, few_values[:, 0]).copies is None


def test_out_of_bag_scores_when_every_row_is_there_twice():
    twice = np.tile(np.arange(len(y)), 2)
    forest = RandomForestClassifier(150, oob_score=True, random_state=0).fit(X[twice], y[twice])
    figures, truth = (
        thinwood.prune(forest, X[twice], y[twice], size=9).to_dict(),
        forest.score(NEW, NEW_Y),
    )
    assert forest.oob_score_ > truth + 0.06
    assert figures["scores"]["accuracy"]["whole"] == pytest.approx(truth, abs=0.03)


def test_a_promise_on_oversampled_rows_is_kept_or_not_made():
    rare = np.flatnonzero(y)[:40]
    rows = np.r_[np.flatnonzero(y == 0), np.tile(rare, 15)]
    forest = RandomForestClassifier(60, random_state=0).fit(X[rows], y[rows])
    result = thinwood.prune(
        forest, X[rows], y[rows], metric="roc_auc", tolerance=0.005, confidence=0.95
    )
    assert len(result.members) == 60
    assert "so many copies" in " ".join(result.to_dict()["notes"])


def test_copies_do_not_narrow_an_interval():
    forest = RandomForestClassifier(40, random_state=0).fit(X, y)

    def width(rows):
        changes = thinwood.prune(forest, NEW[rows], NEW_Y[rows], size=3).to_dict()["changes"]
        return changes["high"] - changes["low"]

    assert width(np.tile(np.arange(500), 9)) == pytest.approx(width(np.arange(500)), rel=0.35)


@pytest.mark.parametrize(("n_trees", "kind"), [(60, "unseen"), (120, "shuffled")])
def test_rows_of_which_half_trained_the_forest_are_noticed_or_hedged(n_trees, kind):
    forest = RandomForestClassifier(n_trees, random_state=0).fit(X, y)
    result = thinwood.prune(forest, np.r_[X[:300], NEW[:300]], np.r_[y[:300], NEW_Y[:300]], size=5)
    rows = result.to_dict()["rows"]
    assert (rows["kind"], rows["assumed"]) == (kind, True)


@pytest.mark.parametrize(("n_columns", "n_values"), [(16, 2), (20, 2), (10, 4)])
def test_oversampled_rows_of_few_values_are_copies(n_columns, n_values):
    rng = np.random.default_rng(0)
    table, labels = rng.integers(n_values, size=(1500, n_columns)), rng.random(1500) < 0.08
    rows = np.r_[0:1500, rng.choice(np.flatnonzero(labels), 1200)]
    copies = Duplicates(table[rows], labels[rows].astype(int)).copies
    assert np.mean(copies[1500:] == copies[rows[1500:]]) > 0.9


def test_one_hot_rows_repeat_by_nature():
    codes = np.random.default_rng(0).integers(4, size=(3000, 4))
    table = np.eye(4)[codes].reshape(3000, -1)
    assert Duplicates(table, codes[:, 0] % 2).copies is None


def test_copies_among_the_validation_rows_of_a_rare_class_are_not_scored():
    forest = RandomForestClassifier(20, random_state=0).fit(X, y)
    new = np.r_[np.flatnonzero(NEW_Y == 0)[:1000], np.flatnonzero(NEW_Y)[:20]]
    copied = np.flatnonzero(y)[:20]
    validation = np.r_[NEW[new], X[copied]], np.r_[NEW_Y[new], y[copied]]
    figures = thinwood.prune(forest, X, y, size=5, validation=validation).to_dict()
    truth = forest.score(NEW[new], NEW_Y[new])
    assert figures["scores"]["accuracy"]["whole"] == pytest.approx(truth)
    assert "2% of the validation rows are also among" in " ".join(figures["notes"])


def test_synthetic_rows_are_made_from_copies_of_which_some_have_no_weight():
    twice, weight = np.tile(np.arange(600), 2), np.arange(1200) >= 200
    booster = HistGradientBoostingClassifier(max_iter=20).fit(X[twice], y[twice])
    result = thinwood.prune(booster, X[twice], y[twice], size=5, sample_weight=weight)
    truth = np.mean(result.model.predict(NEW) != booster.predict(NEW))
    assert result.changes["share"][0] == pytest.approx(truth, abs=0.02)
