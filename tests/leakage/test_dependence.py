"""Rows in time order, windows and near copies never pass for independent ones."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from scipy.stats import zscore
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import KFold

import thinwood
from support import make_rows
from thinwood._leakage.dependence import (
    DistinctRows,
    are_in_time_order,
    near_copies,
    were_oversampled,
)
from thinwood._utils.splits import hold_out, k_fold

pytestmark = pytest.mark.usefixtures("hasty")

RNG = np.random.default_rng(0)
X, y, NEW, NEW_Y = make_rows(n_rows=1500, n_new=1500)


def slow_series(n_rows, seed=0):
    """Make five slow signals, and labels that follow two of them and a sixth that is not given."""
    noise = np.random.default_rng(seed).normal(size=(n_rows, 6))
    signals = lfilter([1], [1, -0.97], noise, axis=0)
    return signals[:, :5], (signals[:, [0, 1, 5]].sum(axis=1) > 0).astype(int)


SERIES, SERIES_Y = slow_series(12_000)
EARLY, EARLY_Y, LATE, LATE_Y = SERIES[:3000], SERIES_Y[:3000], SERIES[3000:], SERIES_Y[3000:]
RARE = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y)[::7]]
RARE.sort()


def rows_of(table, labels):
    return DistinctRows.of(table, np.asarray(labels, np.uint8))


def forest(table, labels):
    return RandomForestClassifier(60, random_state=0).fit(table, labels)


@pytest.fixture(scope="module")
def series_forest():
    return forest(EARLY, EARLY_Y)


def taking_turns():
    sensors = [slow_series(200, seed) for seed in range(8)]
    return [
        np.stack(side, axis=1).reshape(1600, -1).squeeze() for side in zip(*sensors, strict=True)
    ]


REGION = np.arange(1500) // 300
ORDERED = {
    "a series": (EARLY, EARLY_Y),
    "one slow column of many": (np.c_[X, EARLY[:1500, 0]], y),
    "a series that is sorted by region": (np.c_[EARLY[:1500], np.eye(5)[REGION]], EARLY_Y[:1500]),
    "sensors that take turns": taking_turns(),
    "runs of a class beside a timestamp": (np.c_[X, np.arange(1500)], np.arange(1500) // 50 % 2),
    "a series that is sorted by class": [
        a[EARLY_Y.argsort(kind="stable")] for a in (EARLY, EARLY_Y)
    ],
}
INDEPENDENT = {
    "shuffled": (X, y),
    "sorted by class": (X[y.argsort()], np.sort(y)),
    "sorted by class and a column": (X[np.lexsort([X[:, 0], y])], np.sort(y)),
    "sorted by a one-hot category": (np.c_[X + REGION[:, None] % 2, np.eye(5)[REGION]], y),
    "sorted by a text column": (
        pd.DataFrame(X + REGION[:, None] % 2).assign(region=np.array([*"abcde"])[REGION]),
        y,
    ),
    "with a row number": (np.c_[X, np.arange(1500)], y),
    "each row twice": (X.repeat(2, axis=0), y.repeat(2)),
    "sparse": (1.0 * (RNG.random((1500, 200)) < 0.002) + np.c_[X, np.zeros((1500, 192))], y),
    "rounded": (X[:, :3].round(1), y),
    "whole numbers and their sum": (
        np.c_[(100 * X[:, :3]).round() @ np.c_[np.eye(3), [1, 1, 1]]],
        y,
    ),
    "few values": (RNG.integers(3, size=(1500, 30)), y),
    "rare categories": (np.c_[X[:, :5], np.eye(100)[RNG.integers(100, size=1500)]], y),
}


@pytest.mark.parametrize("name", ORDERED)
def test_time_order_is_noticed(name):
    assert are_in_time_order(rows_of(*ORDERED[name]))


@pytest.mark.sampled
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_raise_no_alarm(name):
    rows = rows_of(*INDEPENDENT[name])
    assert not are_in_time_order(rows)
    assert near_copies(rows) is None
    assert not were_oversampled(INDEPENDENT[name][1].astype(np.uint8), None)


def test_a_regression_that_is_sorted_by_its_target_is_independent():
    values = X[:, :3].sum(axis=1) + RNG.normal(size=1500)
    assert not are_in_time_order(DistinctRows.of(X[values.argsort()], np.sort(values)))


def test_a_large_table_is_tested_on_unbroken_stretches_from_end_to_end():
    rows = DistinctRows.of(np.arange(10**6)[:, None], np.zeros(10**6)).values[:, 0]
    assert (rows[0], rows[-1], np.count_nonzero(np.diff(rows) != 1)) == (0, 10**6 - 1, 7)


WINDOWS = sliding_window_view(np.random.default_rng(1).normal(size=6012), 16)[::4]
NEAR_COPIES = {
    "straight lines": SMOTE(random_state=0).fit_resample(X[RARE], y[RARE]),
    "straight lines between": SMOTE(random_state=0).fit_resample(
        (300 * X[RARE]).astype(int), y[RARE]
    ),
    "noise added": (np.tile(X, (2, 1)) + RNG.normal(0, 0.03, (3000, 8)), np.tile(y, 2)),
    "overlapping windows": (WINDOWS, y),
    "windows of one signal": (zscore(WINDOWS, axis=1).astype(np.float32), y),
}


@pytest.mark.sampled
@pytest.mark.parametrize("how", NEAR_COPIES)
def test_near_copies_stop_a_search_in_any_order(how):
    order = RNG.permutation(len(NEAR_COPIES[how][1]))
    table, labels = (side[order] for side in NEAR_COPIES[how])
    model = RandomForestClassifier(20, random_state=0).fit(table, labels)
    for call, options in (thinwood.prune, {}), (thinwood.compress, {"max_changed": 0.05}):
        with pytest.raises(thinwood.NoEstimateError, match=f"{how}.* validation="):
            call(model, table, labels, **options)
    figures = thinwood.prune(model, table, labels, size=5).to_dict()
    assert (figures["is_estimate"], figures["changes"]["high"]) == (False, None)


def test_smote_is_noticed_in_columns_of_few_values():
    table, labels = SMOTE(random_state=0).fit_resample(X[RARE].astype(int), y[RARE])
    with pytest.raises(thinwood.NoEstimateError, match="until the classes were equal"):
        thinwood.prune(forest(table, labels), table, labels)


def test_validation_rows_must_be_set_aside_before_smote():
    table, labels = NEAR_COPIES["straight lines"]
    held = np.arange(len(labels)) % 3 == 0
    model = forest(table[~held], labels[~held])
    with pytest.raises(thinwood.InputError, match="validation rows nearly copy"):
        thinwood.prune(model, table[~held], labels[~held], validation=(table[held], labels[held]))
    result = thinwood.prune(model, table[~held], labels[~held], size=9, validation=(NEW, NEW_Y))
    assert result.to_dict()["scores"]["accuracy"]["kept"] == result.model.score(NEW, NEW_Y)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("call", "budget"), [(thinwood.prune, {"size": 7}), (thinwood.compress, {"max_nodes": 300})]
)
def test_a_series_is_judged_on_its_later_rows(call, budget, series_forest):
    result = call(
        series_forest, EARLY, EARLY_Y, segments={"third": np.arange(3000) // 1000}, **budget
    )
    figures, truth = result.to_dict(), series_forest.score(LATE, LATE_Y)
    changes, shuffled = figures["changes"], RNG.permutation(3000)
    by_votes = thinwood.prune(
        forest(EARLY[shuffled], EARLY_Y[shuffled]), EARLY[shuffled], EARLY_Y[shuffled], size=7
    )
    assert figures["measured_on"] == changes["measured_on"] == "refitted"
    assert by_votes.to_dict()["scores"]["accuracy"]["whole"] > truth + 0.08
    assert figures["scores"]["accuracy"]["whole"] == pytest.approx(truth, abs=0.06)
    true_changes = np.mean(series_forest.predict(LATE) != result.model.predict(LATE))
    assert changes["low"] < true_changes < changes["high"]
    assert [part["value"] for part in changes["by_segment"]] == ["2"]
    assert "a copy of the model" in " ".join(result.report().split())


def test_the_default_keeps_what_later_rows_need(series_forest):
    small = thinwood.prune(series_forest, EARLY, EARLY_Y).model
    assert series_forest.score(LATE, LATE_Y) - small.score(LATE, LATE_Y) < 0.01


def test_a_regression_on_a_series_is_judged_on_its_later_rows():
    table, values = EARLY[:1500, :4], EARLY[:1500, 0] + EARLY[:1500, 4]
    model = RandomForestRegressor(15, random_state=0).fit(table, values)
    truth = np.sqrt(np.mean(np.square(model.predict(LATE[:, :4]) - LATE[:, 0] - LATE[:, 4])))
    shown = thinwood.prune(model, table, values, size=5).to_dict()["scores"]["rmse"]["whole"]
    assert shown == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize(
    "options", [{"y": EARLY_Y, "confidence": 0.95}, {}, {"max_changed": 0.05}], ids=list
)
def test_a_series_asks_for_validation_rows_where_no_copy_will_do(options, series_forest):
    with pytest.raises(thinwood.NoEstimateError, match=r"time series.* validation="):
        thinwood.prune(series_forest, EARLY, **options)


def test_a_splitter_must_keep_a_series_in_blocks(series_forest):
    options = {"rows": "unseen", "tolerance": 0.05}
    with pytest.raises(thinwood.NoEstimateError, match="neighbours on both sides"):
        thinwood.prune(series_forest, LATE, LATE_Y, cv=KFold(3, shuffle=True), **options)
    assert thinwood.prune(series_forest, LATE, LATE_Y, cv=KFold(3), **options).to_dict()[
        "is_estimate"
    ]


def test_the_estimator_keeps_everything_on_near_copies_and_says_why():
    rows, template = NEAR_COPIES["straight lines"], RandomForestClassifier(10)
    with pytest.warns(UserWarning, match="comes back unchanged, because .* many rows were added"):
        assert len(thinwood.PrunedClassifier(template, holdout=0.25).fit(*rows).members_) == 10
    with pytest.raises(thinwood.InputError, match="groups for near copies"):
        thinwood.PrunedClassifier(template, max_changed=0.02).fit(*rows)


def test_the_estimator_holds_out_a_row_with_its_copies():
    model = thinwood.PrunedClassifier(RandomForestClassifier(20), holdout=0.25)
    shown = model.fit(np.tile(X, (2, 1)), np.tile(y, 2)).summary_["scores"]["accuracy"]["kept"]
    assert shown == pytest.approx(model.score(NEW, NEW_Y), abs=0.04)


def test_validation_rows_must_follow_a_series():
    held = RNG.random(3000) < 0.25
    rows, model = (EARLY[~held], EARLY_Y[~held]), forest(EARLY[~held], EARLY_Y[~held])
    with pytest.raises(thinwood.InputError, match="lie between its rows"):
        thinwood.prune(model, *rows, validation=(EARLY[held], EARLY_Y[held]))
    assert thinwood.prune(model, *rows, size=9, validation=(LATE, LATE_Y)).to_dict()["is_estimate"]


def test_a_group_for_each_row_declares_them_independent(series_forest):
    result = thinwood.prune(series_forest, EARLY, EARLY_Y, size=9, groups=np.arange(3000))
    assert result.to_dict()["measured_on"] == "out-of-bag"


def test_synthetic_rows_do_not_size_a_booster_of_a_series():
    booster = HistGradientBoostingClassifier(max_iter=20).fit(EARLY, EARLY_Y)
    with pytest.raises(thinwood.NoEstimateError, match="time series"):
        thinwood.prune(booster, EARLY, max_changed=0.05)


def test_validation_rows_in_time_order_give_a_wider_interval(series_forest):
    def width(rows):
        validation = LATE[rows], LATE_Y[rows]
        changes = thinwood.prune(series_forest, EARLY, size=3, validation=validation).changes
        return changes["high"][0] - changes["low"][0]

    assert width(np.arange(3000)) > 1.3 * width(RNG.permutation(3000))


def test_rows_that_are_sorted_by_class_give_what_shuffled_ones_do():
    order = y.argsort(kind="stable")
    shuffled, in_order = (
        thinwood.prune(forest(*rows), *rows, size=9).to_dict()
        for rows in ((X, y), (X[order], y[order]))
    )
    assert in_order["measured_on"] == shuffled["measured_on"] == "out-of-bag"
    assert in_order["changes"]["share"] == pytest.approx(shuffled["changes"]["share"], rel=0.35)


@pytest.mark.parametrize(
    "target", [SERIES_Y[:600], np.sort(SERIES_Y[:600])], ids=["mixed", "sorted"]
)
def test_blocks_are_unbroken_and_hold_every_class(target):
    target = target.astype(np.uint8)
    for _, test in k_fold(target, None, 5, 0, in_order=True):
        assert np.count_nonzero(np.diff(test)) <= 4
        assert set(target[~test]) == {0, 1}
    held = hold_out(target, None, 0.25, 0, in_order=True)
    assert (held[-1], held[0], set(target[held])) == (True, False, {0, 1})


def test_the_estimator_holds_out_the_last_rows_of_a_series():
    table = pd.DataFrame(EARLY)
    model = thinwood.PrunedClassifier(HistGradientBoostingClassifier(max_iter=20)).fit(
        table, EARLY_Y
    )
    whole = HistGradientBoostingClassifier(max_iter=20).fit(table[:2250], EARLY_Y[:2250])
    expected = whole.score(table[2250:], EARLY_Y[2250:])
    assert model.summary_["scores"]["accuracy"]["whole"] == pytest.approx(expected)
