"""The account of changed decisions, against counts taken from the two models themselves."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)

import thinwood
from support import make_rows
from thinwood._data.synthetic import near
from thinwood._search.out_of_bag import _mean_of_first

pytestmark = pytest.mark.usefixtures("hasty")

X, y, NEW, NEW_Y = make_rows(n_rows=2000, n_new=22_000)
HELD, HELD_Y, NEW, NEW_Y = NEW[:2000], NEW_Y[:2000], NEW[2000:], NEW_Y[2000:]
BUDGETS = {thinwood.prune: {"size": 6}, thinwood.compress: {"max_nodes": 60}}


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(80, random_state=0).fit(X, y)


def true_share(model, result):
    return np.mean(model.predict(NEW) != result.model.predict(NEW))


@pytest.mark.parametrize("call", BUDGETS)
def test_every_figure_on_validation_rows(call, three_classes):
    X, y, X_new, y_new = three_classes
    X, X_new = (pd.DataFrame(rows).add_prefix("x").eval("high = x0 > 0") for rows in (X, X_new))
    names = np.array(["a", "b", "c"])
    model = RandomForestClassifier(30, random_state=0).fit(X, names[y])
    result = call(
        model, X, names[y], validation=(X_new, names[y_new]), segments="high", **BUDGETS[call]
    )
    changes = json.loads(json.dumps(result.to_dict()))["changes"]
    assert changes["measured_on"] == "validation"
    parts = [changes, *changes["by_segment"]]
    assert [part["value"] for part in parts] == ["", "False", "True"]
    for part, rows in zip(parts, [slice(None), ~X_new.high, X_new.high], strict=True):
        before, after = (side.predict(X_new[rows]) for side in (model, result.model))
        moves = model.predict_proba(X_new[rows]) - result.model.predict_proba(X_new[rows])
        assert part["low"] < part["share"] == pytest.approx(np.mean(before != after))
        assert part["share"] < part["high"]
        assert part["mean_shift"] == pytest.approx(np.abs(moves).max(axis=1).mean())
        for change in part["by_class"]:
            was, truth = before == change["label"], names[y_new][rows] == change["label"]
            assert change["rate_before"] == pytest.approx(was.mean())
            assert change["rate_after"] == pytest.approx(np.mean(after == change["label"]))
            assert change["recall_after"] == pytest.approx(np.mean(after[truth] == change["label"]))
            others = set(after[was]) - {change["label"]}
            turns = {other: np.mean(was & (after == other)) for other in others}
            assert change["turns_into"] == pytest.approx(turns)
    assert result.changes["share"].tolist() == [part["share"] for part in parts]
    assert f"changes {changes['share']:.1%} of" in result.to_dict()["verdict"]
    assert "high: True" in str(result)
    assert "one row" in str(result)


@pytest.mark.sampled
@pytest.mark.parametrize("labels", [y, None], ids=["labels", "none"])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(80, random_state=0),
        ExtraTreesClassifier(80, random_state=0),
        HistGradientBoostingClassifier(max_iter=40, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_share_from_training_rows_holds_on_new_ones(model, labels):
    result = thinwood.prune(model.fit(X, y), X, labels, size=6)
    shown = result.to_dict()["changes"]["share"]
    assert shown == pytest.approx(true_share(model, result), rel=0.3)


def test_a_threshold_sets_the_decision(forest):
    settings = {"size": 6, "validation": (HELD, HELD_Y), "threshold": 0.21, "pos_label": 0}
    result = thinwood.prune(forest, X, y, metric="recall", **settings)
    before, after = (side.predict_proba(HELD)[:, 0] >= 0.21 for side in (forest, result.model))
    figures = result.to_dict()
    assert figures["changes"]["share"] == pytest.approx(np.mean(before != after))
    assert figures["scores"]["recall"]["kept"] == pytest.approx(after[HELD_Y == 0].mean())
    assert "at the threshold 0.21" in figures["verdict"]


def test_numbers_change_by_a_share_of_their_spread():
    model = RandomForestRegressor(30, random_state=0).fit(X, X[:, 0] * X[:, 1])
    result = thinwood.prune(model, X, size=4, validation=HELD)
    before, after = model.predict(HELD), result.model.predict(HELD)
    expected = np.sqrt(np.mean((before - after) ** 2)) / before.std()
    assert result.to_dict()["changes"]["share"] == pytest.approx(expected)


@pytest.mark.sampled
@pytest.mark.parametrize("size", [5, 20, 38])
def test_out_of_bag_changes_of_numbers_hold_up_to_the_whole(size):
    values = X[:800, 0] * X[:800, 1] + np.random.default_rng(0).normal(size=800)
    model = RandomForestRegressor(40, max_features=3, random_state=0).fit(X[:800], values)
    result = thinwood.prune(model, X[:800], values, size=size)
    before, after = model.predict(HELD), result.model.predict(HELD)
    truth = np.sqrt(np.mean((before - after) ** 2)) / before.std()
    assert result.changes["share"][0] == pytest.approx(truth, rel=0.2)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("rows", "kind"), [(X, "auto"), (HELD, "unseen")], ids=["training", "unseen"]
)
def test_max_changed_needs_no_labels(forest, rows, kind):
    loose, tight = (thinwood.prune(forest, rows, max_changed=limit) for limit in (0.06, 0.012))
    promised = thinwood.prune(forest, rows, max_changed=0.012, confidence=0.95, rows=kind)
    assert len(loose.members) < len(tight.members) < len(promised.members) < 80
    assert 0.012 < true_share(forest, loose) < 0.06
    assert true_share(forest, promised) < 0.012
    assert "at most 1.2% of the original's decisions" in promised.to_dict()["verdict"]


def test_a_tolerance_and_max_changed_must_both_hold(forest):
    settings = {"metric": "accuracy", "tolerance": 0.05}
    alone = thinwood.prune(forest, X, y, **settings).to_dict()
    both = thinwood.prune(forest, X, y, max_changed=0.02, **settings).to_dict()
    assert (alone["bound_by"], both["bound_by"]) == ("accuracy", "changed")
    assert both["changes"]["share"] <= 0.021 < alone["changes"]["share"]


@pytest.mark.slow
def test_compress_needs_no_labels(forest):
    result = thinwood.compress(forest, X, max_changed=0.07)
    figures = result.to_dict()
    assert (figures["learn_from"], figures["metric"]) == ("model", "changed")
    assert figures["after"]["nodes"] < figures["before"]["nodes"] / 20
    assert true_share(forest, result) < 0.085


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tolerance": 0.01}, "needs labels"),
        ({"metric": "roc_auc"}, "needs labels"),
        ({"max_changed": 5}, "max_changed"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"pos_label": "fraud"}, "the classes are"),
        ({"segments": ["region"]}, "no column"),
        ({"segments": {"region": [1, 2]}}, "2,000 rows"),
    ],
)
def test_mistakes(forest, settings, message):
    with pytest.raises(ValueError, match=message):
        thinwood.prune(forest, X, **settings)


def test_synthetic_rows_hold_only_real_cells():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": pd.Categorical(rng.choice(list("abc"), 200)), "x": X[:200, 0]})
    table.loc[::9, "x"] = np.nan
    made = near(table, np.arange(200), rng)
    assert made.dtypes.equals(table.dtypes)
    assert made.x.isin(table.x).all()
    assert 0 < len(made.merge(table.dropna())) <= 200
    assert made.x.corr(table.x) > 0.8


def test_the_mean_of_the_first_voters_against_a_plain_loop():
    rng = np.random.default_rng(0)
    outputs, out_of_bag = rng.random((12, 30, 3)), rng.random((12, 30)) < 0.6
    order, wanted = rng.permutation(12), rng.integers(1, out_of_bag.sum(axis=0) + 1)
    expected = [
        outputs[[member for member in order if out_of_bag[member, row]][:count], row].mean(axis=0)
        for row, count in enumerate(wanted)
    ]
    assert _mean_of_first(outputs, out_of_bag, order, wanted) == pytest.approx(np.array(expected))


def test_dropping_one_tree_changes_some_decisions_out_of_bag(forest):
    result = thinwood.prune(forest, X, size=79)
    assert result.changes["high"][0] > result.changes["share"][0] > true_share(forest, result) / 2


def test_the_pick_of_the_size_is_allowed_for_in_segments_too(forest):
    result = thinwood.prune(forest, X, y, max_changed=0.015, segments={"all": np.zeros(len(y))})
    assert result.to_dict()["changes"]["optimism"] > 0
    assert result.changes["share"][1] == pytest.approx(result.changes["share"][0])


def test_the_class_that_was_taken_for_positive_is_named():
    labels = np.where(X[:, 0] > 1, "rare", "common")
    model = RandomForestClassifier(10, random_state=0).fit(X, labels)
    figures = thinwood.prune(model, X, labels, size=2, threshold=0.2, metric="recall").to_dict()
    assert "at the threshold 0.2 for 'rare'" in figures["verdict"]
    assert "The recall is for the class 'rare'." in " ".join(figures["notes"])


def test_a_segment_in_another_order_is_refused():
    frame = pd.DataFrame(X).add_prefix("x")
    model = RandomForestClassifier(5, random_state=0).fit(frame, y)
    with pytest.raises(ValueError, match="in another order"):
        thinwood.prune(model, frame, size=2, segments=frame["x0"].sort_values() > 0)
