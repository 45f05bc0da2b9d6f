"""Every kind of booster is read exactly, and written back as the same class."""

import pickle

import numpy as np
import pytest

import thinwood
from support import predictions_of
from support.booster_zoo import (
    LGB,
    NEW,
    NEW_Y,
    ROUNDS,
    XGB,
    X,
    Y,
    every_kind,
    fitted,
    lgb,
    rows,
    target,
    xgb,
)
from thinwood._files.base import JOBLIB
from thinwood._leakage.overlap import identify_rows
from thinwood._models.registry import count_nodes, parse
from thinwood._trees.heads import to_outputs


def assert_predicts(booster, model, table, raw):
    reloaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(
        predictions_of(reloaded, table), to_outputs(booster.link, raw), rtol=1e-5, atol=1e-6
    )


@pytest.mark.sampled
@every_kind
def test_the_constant_and_the_trees_add_up_to_the_model(kind):
    original, table = parse(fitted(kind)), rows(kind, NEW)
    booster = original.adapter
    assert len(booster.members) == ROUNDS
    raw = booster.intercept + booster.outputs(original.prepare(table)).sum(axis=0)
    assert_predicts(booster, fitted(kind), table, raw)
    assert count_nodes(fitted(kind)) == sum(len(tree.left) for tree in booster.trees)


@pytest.mark.sampled
@every_kind
def test_any_rounds_with_any_weights(kind):
    model, table = fitted(kind), rows(kind, NEW)
    original, before = parse(model), pickle.dumps(model)
    booster, kept, weights = original.adapter, [5, 1, 6], np.array([0.5, 3, 1])
    small = thinwood.subset(model, kept, weights)
    if "forest" in kind:
        weights *= ROUNDS / weights.sum()
    outputs = booster.outputs(original.prepare(table))
    assert_predicts(
        booster, small, table, booster.intercept + np.tensordot(weights, outputs[kept], 1)
    )
    assert type(small) is type(model)
    assert len(parse(small).adapter.members) == 3
    assert JOBLIB.size(small) < JOBLIB.size(model)
    assert pickle.dumps(model) == before
    assert b"thinwood" not in pickle.dumps(small)
    for name in ("classes_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(small, name, None), getattr(model, name, None))


@pytest.mark.sampled
@every_kind
@pytest.mark.parametrize("share", [0, 0.6])
def test_cut_trees_with_new_leaves(kind, share):
    original, table, rng = parse(fitted(kind)), rows(kind, NEW), np.random.default_rng(0)
    booster = original.adapter
    leaves, cuts = booster.leaves(original.prepare(table)), []
    constant = rng.normal(size=len(booster.intercept))
    raw = np.tile(constant, (len(table), 1))
    for index in np.flatnonzero(rng.random(len(booster.trees)) < share):
        tree = booster.trees[index]
        is_split, value = tree.left >= 0, rng.normal(size=tree.value.shape) / 3
        stops_at = np.arange(len(value))
        for node in np.flatnonzero(tree.left >= 0):
            is_split[node] = stops_at[node] == node and rng.random() < 0.8
            if not is_split[node]:
                stops_at[[tree.left[node], tree.right[node]]] = stops_at[node]
        whole = tree._replace(value=value, source=booster.sources_of(tree))
        cuts.append(whole.top(is_split))
        whole.add_to(raw, stops_at[leaves[index]])
    small = booster.rebuild_from(cuts, constant)
    np.testing.assert_allclose(
        predictions_of(small, table), to_outputs(booster.link, raw), atol=2e-5
    )
    n_rounds = np.bincount([cut.column for cut in cuts]).max(initial=1)
    n_a_round = 1 if booster.shares_trees else len(constant)
    assert count_nodes(small) == n_rounds * n_a_round + sum(len(c.left) - 1 for c in cuts)


@pytest.mark.sampled
@every_kind
def test_reweighted_rounds_come_closer_to_the_booster_than_its_first(kind):
    # A forest's rounds are all alike, so on new rows a choice of three gains little.
    model, table = fitted(kind), rows(kind, X if "forest" in kind else NEW)
    results = [
        thinwood.prune(model, rows(kind, X), target(kind, Y), size=3, method=method)
        for method in ("squared_error", "unp")
    ]
    chosen, first = (
        np.square(predictions_of(result.model, table) - predictions_of(model, table)).mean()
        for result in results
    )
    assert chosen < first
    assert all(type(result.model) is type(model) for result in results)
    assert results[1].members.tolist() == [0, 1, 2]
    assert results[1].weights == pytest.approx([ROUNDS / 3 if "forest" in kind else 1] * 3)


@pytest.mark.sampled
@every_kind
def test_training_rows_are_told_from_new_ones(kind):
    original = parse(fitted(kind))

    def identify(table, targets):
        y = target(kind, targets)
        y = (
            y
            if original.adapter.task.classes is None
            else original.adapter.task.classes.searchsorted(y)
        )
        return identify_rows(original, rows(kind, table), y)

    sampled = kind.endswith(("forest", "parallel", "old value"))
    # Later XGBoost weighs rows by their residuals under absolute error, which blurs its covers.
    blurred = ["shuffled"] if kind == "xgb absolute" else []
    assert identify(X, Y).kind in ["shuffled" if sampled else "training", *blurred]
    assert identify(NEW, NEW_Y).kind == "unseen"


def test_small_row_weights_do_not_make_new_rows_look_seen():
    model = xgb.XGBRegressor(**XGB, min_child_weight=0, reg_lambda=0)
    original = parse(model.fit(X, Y["value"], sample_weight=np.full(len(X), 0.01)))
    assert identify_rows(original, X, Y["value"]).kind == "shuffled"
    overlap = identify_rows(original, NEW, NEW_Y["value"])
    assert (overlap.kind, overlap.assumed) == ("unseen", True)


def test_a_tolerance_needs_rows_that_the_booster_never_saw():
    model, y = fitted("lgb value"), Y["value"]
    with pytest.raises(ValueError, match="validation="):
        thinwood.prune(model, X, y)
    with pytest.raises(ValueError, match="look like training rows"):
        thinwood.prune(model, NEW, NEW_Y["value"], validation=(X, y))
    held_out = thinwood.prune(model, X, y, tolerance=0.1, validation=(NEW, NEW_Y["value"]))
    rmse = np.sqrt(np.square(held_out.model.predict(NEW) - NEW_Y["value"]).mean())
    assert held_out.to_dict()["scores"]["rmse"]["kept"] == pytest.approx(rmse)
    assert len(held_out.members) < ROUNDS
    cross_fitted = thinwood.prune(model, NEW, NEW_Y["value"], tolerance=0.1, rows="unseen")
    assert cross_fitted.to_dict()["measured_on"] == "cross-fitted"


def test_the_first_rounds_win_where_the_later_ones_overfit():
    noise = np.random.default_rng(0).normal(size=(2, len(X)))
    model = lgb.LGBMRegressor(**LGB, learning_rate=0.5).fit(X, noise[0])
    first = thinwood.prune(model, NEW, noise[1], size=2)
    np.testing.assert_allclose(first.model.predict(NEW), model.predict(NEW, num_iteration=2))


@pytest.mark.slow
def test_a_budget_and_a_report_for_a_bare_booster():
    model = fitted("bare xgb two")
    limit = int(0.7 * JOBLIB.size(model))
    result = thinwood.prune(model, X, Y["two"], max_bytes=limit, max_latency="100s")
    figures = result.to_dict()
    assert figures["after"]["bytes"] == JOBLIB.size(result.model) <= limit
    assert 0 < figures["after"]["nodes"] < figures["before"]["nodes"]
    assert "Booster" in result.report()
    with pytest.raises(ValueError, match="budget is too small"):
        thinwood.prune(model, X, Y["two"], max_bytes=100)


@pytest.mark.parametrize("kind", ["xgb value", "lgb value", "old value", "hist value"])
def test_the_starting_score_outlives_the_first_round(kind):
    table, y = rows(kind, X), Y["value"]
    for weights in (None, [2, 3]):
        for checked in ({}, {"X": table, "y": y}):
            small = thinwood.subset(fitted(kind), [3, 4], weights, **checked)
            assert small.predict(table).mean() == pytest.approx(y.mean(), abs=0.1)
    plain = thinwood.subset(fitted(kind), [3, 4]).predict(table)
    checked = thinwood.subset(fitted(kind), [3, 4], X=table, y=y).predict(table)
    np.testing.assert_array_equal(plain, checked)


@pytest.mark.parametrize("kind", ["xgb three", "lgb words", "hist words"])
def test_categories_are_read_by_name(kind):
    small = thinwood.subset(fitted(kind), [1, 4])
    reordered = NEW.assign(kind=NEW.kind.cat.reorder_categories(list("zyxwvu")))
    np.testing.assert_array_equal(small.predict_proba(reordered), small.predict_proba(NEW))


@pytest.mark.parametrize("kind", ["xgb three", "xgb dart", "lgb words"])
def test_contributions_still_add_up(kind):
    small = thinwood.subset(fitted(kind), [1, 4], [2, 0.5])
    if kind.startswith("lgb"):
        parts, raw = small.predict(NEW, pred_contrib=True), small.predict(NEW, raw_score=True)
    else:
        matrix = xgb.DMatrix(NEW, enable_categorical=True)
        parts = small.get_booster().predict(matrix, pred_contribs=True)
        raw = small.predict(NEW, output_margin=True)
    np.testing.assert_allclose(parts.reshape(len(NEW), 3, -1).sum(axis=2), raw, atol=1e-5)


@pytest.mark.parametrize("name", thinwood.methods.names())
def test_methods_that_vote_or_average_are_refused(name):
    def run():
        return thinwood.prune(fitted("lgb two"), X, Y["two"], size=2, method=name)

    if name in ("auto", "squared_error", "unp"):
        assert len(run().members) == 2
    else:
        with pytest.raises(ValueError, match="a booster's rounds"):
            run()


def test_a_bare_booster_is_not_given_its_columns_in_another_order():
    with pytest.raises(ValueError, match="another order"):
        thinwood.prune(fitted("bare lgb value"), X.iloc[:, ::-1], Y["value"], size=2)
