"""A search passes its checks, gives the original back, or stops. Its evidence is never assumed."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_pinball_loss, roc_auc_score

import thinwood
from support import make_rows

pytestmark = pytest.mark.usefixtures("hasty")

X, y, NEW, NEW_Y = make_rows(n_classes=3, n_rows=1200, n_new=5000)
FOREST = RandomForestClassifier(60, random_state=0).fit(X, y)
RARE, RARE_Y = make_classification(15_000, 6, n_informative=4, weights=[0.97], random_state=1)
RARE_FOREST = RandomForestClassifier(60, random_state=0).fit(RARE[:2500], RARE_Y[:2500])
ORIGINAL = "The original comes back unchanged"


def auc_lost(result):
    scores = (model.predict_proba(RARE[5000:])[:, 1] for model in (RARE_FOREST, result.model))
    return np.subtract(*(roc_auc_score(RARE_Y[5000:], score) for score in scores))


@pytest.mark.sampled
@pytest.mark.parametrize(
    "options",
    [
        {"max_changed": 0.01},
        {"max_changed": 0.01, "y": RARE_Y[:2500]},
        {"max_changed": 0.01, "confidence": 0.9},
        {"metric": "accuracy", "y": RARE_Y[:2500]},
        {"metric": "accuracy", "tolerance": 0.01, "y": RARE_Y[:2500]},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_limit_adds_to_the_default_checks(options):
    assert auc_lost(thinwood.prune(RARE_FOREST, RARE[:2500], size=3)) > 0.04
    assert auc_lost(thinwood.prune(RARE_FOREST, RARE[:2500], **options)) < 0.02


@pytest.mark.sampled
@pytest.mark.parametrize("limit", [0.01, 0.03, 0.5])
def test_max_changed_never_makes_the_result_smaller(limit):
    default, limited = (thinwood.prune(FOREST, X, y, max_changed=one) for one in (None, limit))
    assert len(limited.members) >= len(default.members)


def test_no_tolerance_allows_a_ruined_model():
    result = thinwood.prune(RARE_FOREST, RARE[:2500], RARE_Y[:2500], tolerance=0.5)
    assert not result.to_dict()["failures"]
    assert auc_lost(result) < 0.05


def test_another_metric_leaves_the_accuracy_protected():
    figures = thinwood.prune(
        FOREST,
        X,
        y,
        metric=lambda y_true, y_pred: np.mean(y_pred >= 0) + np.mean(y_true == y_pred) / 1000,
    ).to_dict()
    assert figures["scores"]["accuracy"]["loss"] < 0.01


def test_where_no_size_passes_compress_gives_the_original():
    few = np.r_[np.flatnonzero(RARE_Y == 0)[:600], np.flatnonzero(RARE_Y)[:8]]
    model = RandomForestClassifier(30, random_state=0).fit(RARE[few], RARE_Y[few])
    result = thinwood.compress(model, RARE[few], RARE_Y[few])
    assert result.verdict.startswith(ORIGINAL)
    assert result.to_dict()["why_original"].endswith("any smaller model passes the checks")
    np.testing.assert_array_equal(result.model.predict_proba(RARE), model.predict_proba(RARE))


@pytest.mark.sampled
@pytest.mark.parametrize(
    "call", [thinwood.prune, partial(thinwood.compress, tolerance=0.005)], ids=["prune", "compress"]
)
@pytest.mark.parametrize("n_rows", [1, 3, 15, 60])
def test_too_few_validation_rows_keep_the_original(call, n_rows):
    assert call(FOREST, X, y, validation=(NEW[:n_rows], NEW_Y[:n_rows])).verdict.startswith(
        ORIGINAL
    )


@pytest.mark.sampled
@pytest.mark.parametrize("n_rows", [2, 5, 25, 50])
def test_few_rows_do_not_cut_a_regression_by_luck(n_rows):
    values, new_values = (rows[:, 0] * rows[:, 1] + rows[:, 2] for rows in (X, NEW))
    model = RandomForestRegressor(30, random_state=0).fit(X[:400], values[:400])
    for start in range(0, 400, 100):
        held = slice(start, start + n_rows)
        result = thinwood.prune(
            model, X[:400], values[:400], validation=(NEW[held], new_values[held])
        )
        assert len(result.members) >= 10


@pytest.mark.parametrize("n_positives", [0, 2])
def test_validation_rows_that_lack_a_rare_class_do_not_give_it_up(n_positives):
    common, rare = (2500 + np.flatnonzero(RARE_Y[2500:] == code) for code in (0, 1))
    held = np.sort(np.r_[common[:500], rare[:n_positives]])
    validation = RARE[held], RARE_Y[held]
    assert (
        auc_lost(thinwood.prune(RARE_FOREST, RARE[:2500], RARE_Y[:2500], validation=validation))
        < 0.02
    )


def test_labels_that_tell_nothing_allow_no_cutting():
    noise = np.random.default_rng(0).permutation(NEW_Y)
    small = thinwood.prune(FOREST, NEW, noise, rows="unseen").model
    assert np.mean(small.predict(NEW) != FOREST.predict(NEW)) < 0.035


@pytest.mark.parametrize("n_rows", [2, 3, 6])
def test_intervals_stay_in_the_metrics_range(n_rows):
    result = thinwood.prune(FOREST, X, y, size=1, validation=(NEW[:n_rows], NEW_Y[:n_rows]))
    figures = result.to_dict()
    accuracy, log_loss = figures["scores"].values()
    assert (
        accuracy["whole"] - 1 <= accuracy["loss_low"] < accuracy["loss_high"] <= accuracy["whole"]
    )
    assert log_loss["loss_low"] >= -log_loss["whole"]
    assert 0 <= figures["changes"]["low"] < figures["changes"]["high"] <= 1


def test_synthetic_rows_give_no_interval():
    result = thinwood.prune(ExtraTreesClassifier(20, random_state=0).fit(X, y), X, y, size=5)
    figures = result.to_dict()
    assert "on synthetic rows" in figures["verdict"]
    assert figures["changes"]["low"] is figures["scores"]["accuracy"]["loss_high"] is None
    assert "interval" not in str(result)
    assert result.curve["loss_high"][:-1].isna().all()


@pytest.mark.slow
def test_assumed_rows_set_no_size_until_they_are_declared():
    members = [(str(C), LogisticRegression(C=C)) for C in (1e-5, 1e-4, 1e-3, 1)]
    model = VotingClassifier(members, voting="soft").fit(X, y)
    assumed = thinwood.prune(model, NEW, NEW_Y).to_dict()
    assert (assumed["rows"]["assumed"], assumed["is_estimate"]) == (True, False)
    assert (assumed["tolerance"], assumed["max_changed"]) == (None, 0.03)
    assert assumed["size"] == thinwood.prune(model, NEW).to_dict()["size"]
    assert thinwood.prune(model, NEW, NEW_Y, method="greedy").to_dict()["max_changed"] == 0.03
    with pytest.raises(thinwood.NoEstimateError, match="Set rows to 'unseen'"):
        thinwood.prune(model, NEW, NEW_Y, tolerance=0.01)
    assert thinwood.prune(model, NEW, NEW_Y, rows="unseen").to_dict()["is_estimate"]


def test_a_promise_needs_declared_rows_or_out_of_bag_votes():
    promise = {"max_changed": 0.05, "confidence": 0.9}
    assert not thinwood.prune(FOREST, NEW, NEW_Y, size=5).to_dict()["rows"]["assumed"]
    with pytest.raises(thinwood.NoEstimateError, match="Set rows to 'unseen'"):
        thinwood.prune(FOREST, NEW, NEW_Y, **promise)
    verdict = thinwood.prune(FOREST, NEW, NEW_Y, rows="unseen", **promise).to_dict()["verdict"]
    assert verdict.count("with 90% confidence") == 1  # the default tolerance is no promise
    assert thinwood.prune(FOREST, X, y, **promise).to_dict()["measured_on"] == "out-of-bag"


def test_saved_predictions_and_groups_must_be_declared_for_a_promise():
    votes = np.column_stack([tree.predict(X) for tree in FOREST[:9]]).astype(int)
    with pytest.raises(thinwood.NoEstimateError, match="Set rows to 'unseen'"):
        thinwood.select(votes, y, confidence=0.9)
    with pytest.raises(thinwood.InputError, match="needs those of the validation rows"):
        thinwood.prune(
            FOREST, X, y, groups=np.arange(1200) // 2, validation=(NEW, NEW_Y), confidence=0.9
        )


def test_saying_so_does_not_make_training_rows_unseen():
    with pytest.raises(thinwood.InputError, match="partly training rows"):
        thinwood.prune(FOREST, X[::-1], y[::-1], rows="unseen")


def test_a_tolerance_that_names_no_metric_holds_for_the_rmse_too():
    values, new_values = (100 * np.exp(rows[:, 0] / 3 + rows[:, 1] / 5) for rows in (X, NEW))
    model = LGBMRegressor(objective="gamma", verbose=-1, n_jobs=1).fit(X, values)
    options = {"tolerance": 0.5, "validation": (NEW, new_values)}
    assert thinwood.prune(model, X, values, **options).to_dict()["scores"]["rmse"]["loss"] < 0.5
    failures = thinwood.prune(model, X, values, max_bytes="15kB", **options).to_dict()["failures"]
    assert "tolerance of 0.5 in rmse" in failures[0]


def test_the_real_rows_behind_smote_are_not_known_to_be_unseen():
    rows = RARE[:2500], RARE_Y[:2500]
    booster = LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1)
    booster.fit(*SMOTE(random_state=0).fit_resample(*rows))
    assert not thinwood.prune(booster, *rows, size=10).to_dict()["is_estimate"]


@pytest.mark.slow
def test_a_budget_and_a_limit_go_together_in_compress():
    options = {"tolerance": 0.03, "validation": (NEW, NEW_Y)}
    alone, roomy, tight = (
        thinwood.compress(FOREST, X, y, max_nodes=budget, **options).to_dict()
        for budget in (None, 10**5, 15)
    )
    assert roomy["after"] == alone["after"]
    assert (roomy["failures"], tight["after"]["nodes"] <= 15) == ([], True)
    assert "not shown to meet the tolerance of 3.00 points" in tight["failures"][0]


@pytest.mark.slow
def test_new_trees_that_never_saw_a_class_fail():
    sure = FOREST.predict_proba(NEW)[:, 2] < 0.2
    rows = NEW[sure & (NEW_Y < 2)], NEW_Y[sure & (NEW_Y < 2)]
    assert (
        "may lose the class '2'"
        in thinwood.compress(FOREST, *rows, max_nodes=99).to_dict()["verdict"]
    )
    assert thinwood.compress(FOREST, *rows).verdict.startswith(ORIGINAL)


@pytest.mark.parametrize("options", [{}, {"metric": "rmse"}], ids=str)
def test_a_quantile_keeps_its_pinball_loss(options):
    rng = np.random.default_rng(0)
    values, new_values = (
        np.exp(rows[:, 0] / 3) * rng.exponential(size=len(rows)) for rows in (X, NEW)
    )
    model = LGBMRegressor(objective="quantile", alpha=0.9, verbose=-1, n_jobs=1).fit(X, values)
    result = thinwood.prune(model, X, values, validation=(NEW[:2500], new_values[:2500]), **options)
    before, after = (
        mean_pinball_loss(new_values[2500:], one.predict(NEW[2500:]), alpha=0.9)
        for one in (model, result.model)
    )
    assert after < 1.02 * before
    assert {"pinball@0.9", "coverage"} < set(result.to_dict()["scores"])


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "validation"])
@pytest.mark.parametrize("index", [None, np.arange(1200)[::-1] * 2], ids=["plain", "other"])
def test_a_column_in_another_order_is_refused(name, index):
    frame = pd.DataFrame(X, index)
    column = pd.Series(y, frame.index).sort_values()
    options = {"y": y, name: (frame, column) if name == "validation" else column}
    with pytest.raises(thinwood.InputError, match=r"The indexes of .*X and .* differ"):
        thinwood.prune(FOREST, frame, size=5, **options)


@pytest.mark.parametrize("call", [thinwood.prune, thinwood.compress])
@pytest.mark.filterwarnings("ignore:overflow|invalid value:RuntimeWarning")
def test_enormous_targets_are_refused(call):
    values = 1e300 * (2 + np.tanh(X[:, 0]))
    model = RandomForestRegressor(3, random_state=0).fit(X, values)
    for labels in values, None:
        with pytest.raises(thinwood.InputError, match="in a larger unit"):
            call(model, X, labels)
