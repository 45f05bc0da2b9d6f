"""Estimates against the truth on many new rows."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import thinwood
from support import make_rows
from thinwood._search.curve import standard_error
from thinwood._search.evaluator import Evaluator
from thinwood._search.out_of_bag import _first_voters
from thinwood._utils.execution import TUNING


def test_out_of_bag_estimates_allow_for_their_few_voters():
    X, y, X_new, y_new = make_rows(n_rows=4000, n_new=20_000)
    forest = RandomForestClassifier(60, random_state=0).fit(X, y)
    result = thinwood.prune(forest, X, y, size=5)
    score = result.to_dict()["scores"]["accuracy"]
    truth = forest.score(X_new, y_new) - result.model.score(X_new, y_new)
    assert score["loss_low"] < truth < score["loss_high"] < truth + 0.02
    assert score["whole"] == pytest.approx(forest.score(X_new, y_new), abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "score"),
    [("roc_auc", roc_auc_score), ("average_precision", average_precision_score)],
)
def test_the_interval_of_a_ranking_is_a_paired_bootstraps(metric, score):
    X, y, X_new, y_new = make_rows(n_rows=2000, n_new=2000)
    model = HistGradientBoostingClassifier(max_iter=60, max_depth=3).fit(X, y)
    result = thinwood.prune(model, X, y, size=55, metric=metric, validation=(X_new, y_new))
    before, after = (side.predict_proba(X_new)[:, 1] for side in (model, result.model))
    draws = np.random.default_rng(0).integers(2000, size=(200, 2000))
    losses = [score(y_new[rows], before[rows]) - score(y_new[rows], after[rows]) for rows in draws]
    shown = result.to_dict()["scores"][metric]
    # Ours is widened for skew, which is large where a few rows make up most of the loss.
    assert 0.7 < (shown["loss_high"] - shown["loss_low"]) / (3.92 * np.std(losses)) < 1.75


def test_choosing_among_pure_noise_is_not_reported_as_a_gain():
    rng = np.random.default_rng(0)
    votes, y = rng.integers(2, size=(400, 300)), rng.integers(2, size=400)
    result = thinwood.select(votes, y, method="rep", size=25)
    assert (result.combine(votes) == y).mean() > 0.7
    assert result.to_dict()["scores"]["accuracy"]["kept"] == pytest.approx(0.5, abs=0.07)


def test_auto_finds_the_good_trees_that_look_no_better_on_their_training_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 12))
    y = X[:, 0] + X[:, 1] > 0
    forest = RandomForestClassifier(100, max_features=1, random_state=0).fit(X[:600], y[:600])
    pruned = thinwood.prune(forest, X[:600], y[:600], size=7).model
    arbitrary = [thinwood.subset(forest, range(start, start + 7)) for start in range(0, 91, 7)]
    assert pruned.score(X[600:], y[600:]) > max(m.score(X[600:], y[600:]) for m in arbitrary)


def test_threads_and_the_cache_change_nothing(three_classes, monkeypatch):
    X, y = three_classes[:2]
    forest = RandomForestClassifier(20, random_state=0).fit(X, y)
    monkeypatch.setattr(TUNING, "block_bytes", 1)
    alone = thinwood.prune(forest, X, y, size=6).curve
    monkeypatch.setattr(TUNING, "cache_bytes", 0)
    assert thinwood.prune(forest, X, y, size=6, n_jobs=2).curve.equals(alone)


def test_nothing_is_scored_until_asked_for(two_classes, monkeypatch):
    X, y = two_classes[:2]
    forest = RandomForestClassifier(10, random_state=0).fit(X, y)
    with monkeypatch.context() as patch:
        patch.delattr(Evaluator, "_score")
        result = thinwood.prune(forest, X, y, method="epic", size=3)
    assert pickle.loads(pickle.dumps(result)).curve.equals(result.curve)


@pytest.mark.usefixtures("hasty")
def test_a_compressed_result_is_scored_after_pickling(two_classes):
    X, y = two_classes[:2]
    forest = RandomForestClassifier(30, random_state=0).fit(X, y)
    result = thinwood.compress(forest, X, y, max_nodes=40)
    assert pickle.loads(pickle.dumps(result)).to_dict()["scores"] == result.to_dict()["scores"]


def test_first_voters_against_a_plain_loop():
    rng = np.random.default_rng(0)
    outputs, left_out = rng.random((9, 30, 3)), rng.random((9, 30)) < 0.4
    left_out[0], order, stops = True, rng.permutation(9), np.array([1, 2, 5, 9])
    found = _first_voters(outputs, left_out, order, stops)
    for index, row in np.ndindex(4, 30):
        voters = [member for member in order if left_out[member, row]][: stops[index]]
        assert found[index, row] == pytest.approx(outputs[voters, row].mean(axis=0))


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(0).random(20)
    replicates = [values.mean(), *(np.delete(values, index).mean() for index in range(20))]
    assert standard_error(np.array(replicates)) == pytest.approx(values.std(ddof=1) / 20**0.5)


@pytest.mark.parametrize("seed", range(3))
def test_out_of_bag_log_loss_is_not_extended_below_the_truth(seed):
    X, y, X_new, y_new = make_rows(n_rows=600, n_new=5000, seed=seed)
    forest = RandomForestClassifier(40, random_state=0).fit(X, y)
    result = thinwood.prune(forest, X, y, size=6)
    score = result.to_dict()["scores"]["log_loss"]
    for side, model in (("whole", forest), ("kept", result.model)):
        assert 0.6 < score[side] / log_loss(y_new, model.predict_proba(X_new)) < 2
