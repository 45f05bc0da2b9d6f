"""Both engines give the source library's own predictions."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import thinwood
from support import booster_zoo as zoo
from support import make_rows, strangers
from thinwood._models.registry import as_predictor


def assert_agrees(served, model, rows, tolerance=1e-6):
    strangers.assert_agrees(served, as_predictor(model), rows, tolerance)


def on_thresholds(forest, n_features, rng, missing):
    """Rows whose cells are a threshold, or the next float32 or float64 either way."""
    columns = getattr(forest, "estimators_features_", [np.arange(n_features)] * 99)
    rows = rng.normal(size=(200, n_features))
    for member, features in zip(forest.estimators_, columns, strict=False):
        for feature, threshold in zip(member.tree_.feature, member.tree_.threshold, strict=True):
            if feature >= 0 and np.isfinite(threshold):
                for kind in (np.float32, np.float64):
                    near = [
                        np.nextafter(kind(threshold), kind(to)) for to in (-1e30, threshold, 1e30)
                    ]
                    rows[rng.integers(200, size=3), features[feature]] = near
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows


FAMILIES = ["RandomForest", "ExtraTrees", "Bagging"]


@pytest.mark.slow
@settings(max_examples=24)
@given(
    st.integers(0, 10**6),
    st.sampled_from(FAMILIES),
    st.sampled_from([0, 2, 3, 7]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([3, 25, 300]),
)
def test_random_forests_with_missing_values_and_rows_on_thresholds(
    export, seed, family, n_classes, missing, n_rows
):
    rng = np.random.default_rng(seed)
    n_features = int(rng.integers(1, 6))
    X = rng.normal(size=(n_rows, n_features)).round(rng.integers(0, 4)) * 10.0 ** rng.integers(
        -3, 6
    )
    X[rng.random(X.shape) < missing] = np.nan
    y = np.arange(n_rows) % n_classes * 3 - 1 if n_classes else rng.normal(size=n_rows)
    kind = getattr(ensemble, family + ("Classifier" if n_classes else "Regressor"))
    options = (
        {"bootstrap_features": True}
        if family == "Bagging"
        else {"max_depth": rng.choice([2, 9, None])}
    )
    forest = kind(n_estimators=int(rng.integers(1, 9)), random_state=seed, **options).fit(X, y)
    rows = on_thresholds(forest, n_features, rng, missing=0.1)

    fast = thinwood.compile(forest)
    assert_agrees(fast, forest, rows, tolerance=1e-12)
    for count in (1, 3):  # few rows walk several trees at once
        assert_agrees(fast, forest, rows[:count].astype(np.float32), tolerance=1e-12)
    assert_agrees(export(forest), forest, rows)
    strangers.assert_agrees(export(forest, None, strangers.source_for(seed)), forest, rows)


def voting(X, y, kind):
    members = [
        ("forest", ensemble.RandomForestClassifier(5, random_state=0)),
        ("unused", "drop"),
        ("boosted", ensemble.HistGradientBoostingClassifier(max_iter=4)),
        ("tree", tree.DecisionTreeClassifier(max_depth=3, random_state=0)),
    ]
    return ensemble.VotingClassifier(members, voting=kind, weights=[2, 9, 1.5, 1]).fit(X, y)


def forest_of(X, y):
    kind = (
        ensemble.RandomForestRegressor if y.dtype.kind == "f" else ensemble.RandomForestClassifier
    )
    return kind(12, random_state=0).fit(X, y)


def boosted(X, y):
    kind = ensemble.AdaBoostRegressor if y.dtype.kind == "f" else ensemble.AdaBoostClassifier
    return kind(n_estimators=9, random_state=0).fit(X, y)


def balanced(X, y):
    kind = pytest.importorskip("imblearn.ensemble").BalancedRandomForestClassifier
    return kind(6, random_state=0).fit(X, y)


MODELS = {
    "pruned": lambda X, y: thinwood.prune(forest_of(X, y), X, y, size=4).model,
    "weighted": lambda X, y: thinwood.subset(forest_of(X, y), [5, 0, 3], [0.3, 2, 5]),
    "whole weights": lambda X, y: thinwood.subset(forest_of(X, y), [5, 0, 3], [1, 2, 3]),
    "compressed": lambda X, y: thinwood.compress(forest_of(X, y), X, y, max_nodes=60).model,
    "AdaBoost": boosted,
    "list": lambda X, y: thinwood.subset([forest_of(X, y), boosted(X, y)], [0, 1], [3, 1]),
}
CLASSIFIERS = {
    "balanced": balanced,
    "soft vote": lambda X, y: voting(X, y, "soft"),
    "hard vote": lambda X, y: voting(X, y, "hard"),
    "one tree": lambda X, y: tree.DecisionTreeClassifier(random_state=0).fit(X, y),
    "search": lambda X, y: GridSearchCV(forest_of(X, y), {"max_depth": [3]}, cv=2).fit(X, y),
    "estimator": lambda X, y: thinwood.PrunedClassifier(forest_of(X, y), size=3).fit(X, y),
}
CASES = [(name, task) for name in MODELS for task in ("two", "three", "value")]
CASES += [(name, "three") for name in CLASSIFIERS]


@pytest.mark.sampled
@pytest.mark.parametrize(("name", "task"), CASES)
def test_every_kind_of_model(export, name, task, hasty):
    X, y, new, _ = make_rows(2 if task == "two" else 3, n_rows=200)
    y = {"two": y == 1, "three": np.array(["b", "é", "a"])[y], "value": y + X[:, 0]}[task]
    X, new = (pd.DataFrame(rows.astype(np.float32)).add_prefix("x ") for rows in (X, new))
    model = (MODELS | CLASSIFIERS)[name](X, y)
    fast = thinwood.compile(model)
    assert_agrees(fast, model, new, tolerance=1e-12)
    assert fast.predict(new).dtype == model.predict(new).dtype
    assert list(fast.feature_names_in_) == list(X.columns)
    assert_agrees(export(model, new), model, new)
    strangers.assert_agrees(export(model, new, strangers.source_for((name, task))), model, new)


@pytest.mark.sampled
@zoo.every_kind
def test_every_kind_of_booster(export, kind):
    model, rows = zoo.fitted(kind), zoo.rows(kind, zoo.NEW).copy()
    if "kind" in rows:
        rows.loc[::7, "kind"] = "u" if kind.startswith("cat") else np.nan
        rows.loc[::5, "c"] = np.nan  # which training never had
    fast = thinwood.compile(model)
    assert_agrees(fast, model, rows, tolerance=2e-6 if "xgb" in kind else 1e-12)

    single = rows.assign(**rows.select_dtypes("number").astype(np.float32))
    assert_agrees(export(model, single), model, single, tolerance=2e-6)
    ending = strangers.source_for(kind)
    strangers.assert_agrees(export(model, single, ending), as_predictor(model), single)
    if "kind" in rows:  # a row's answer must not depend on the categories of its batch
        reordered = rows.assign(kind=rows.kind.cat.reorder_categories(list("zyxwvu")))
        np.testing.assert_array_equal(fast.predict(reordered), fast.predict(rows))


ODD_CATEGORIES = [-1, -0.5, -0.0, 0.5, 1, 2.9, 3, 5, 31, 32, 40, 64, 1000, 2**24, np.nan]


@pytest.mark.sampled
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "hist"])
def test_categories_in_a_plain_matrix_follow_each_library(export, library):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=900), rng.choice([0, 1, 2, 3, 40, np.nan], 900)])
    y = X[:, 0] + 3 * np.isin(X[:, 1], [0, 2, 40]) + np.isnan(X[:, 1])
    if library == "xgboost":
        model = zoo.xgb.XGBRegressor(**zoo.XGB, feature_types=["q", "c"]).fit(X, y)
    elif library == "lightgbm":
        model = zoo.lgb.LGBMRegressor(**zoo.LGB).fit(X, y, categorical_feature=[1])
    else:
        model = ensemble.HistGradientBoostingRegressor(**zoo.HIST, categorical_features=[1]).fit(
            X, y
        )
    rows = np.array(
        [[x, odd] for x in (-1, 0.25, 2) for odd in [0, 2, *ODD_CATEGORIES]], np.float32
    )
    assert_agrees(thinwood.compile(model), model, rows)
    for ending in strangers.RUNNERS:
        assert_agrees(export(model, None, ending), model, rows)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "model",
    [
        zoo.xgb.XGBRegressor(n_estimators=6, missing=-999),
        zoo.lgb.LGBMRegressor(**zoo.LGB),
        zoo.lgb.LGBMRegressor(**zoo.LGB, zero_as_missing=True),
        ensemble.HistGradientBoostingRegressor(**zoo.HIST),
    ],
)
def test_zeros_markers_and_infinities(export, model):
    rng = np.random.default_rng(0)
    X = rng.choice([-999, -1, 0, 1, 2], (600, 2)).astype(float)
    model.fit(X, (X == 0) @ [3, 1] + (X == -999) @ [2, 5] + X.clip(-1).sum(axis=1))
    tiny = float(np.float32(1e-35))
    values = [-np.inf, -999, -1, -2 * tiny, -tiny, -tiny / 2, 0, tiny, 2 * tiny, 1, np.inf, np.nan]
    rows = np.array([[a, b] for a in values for b in values], np.float32)
    assert_agrees(thinwood.compile(model), model, rows.astype(np.float64))
    for ending in strangers.RUNNERS:
        assert_agrees(export(model, None, ending), model, rows)


@pytest.mark.parametrize(
    "model",
    [
        zoo.xgb.XGBClassifier(n_estimators=6),
        zoo.lgb.LGBMClassifier(**zoo.LGB),
        ensemble.RandomForestClassifier(6, random_state=0),
    ],
)
def test_sparse_rows_keep_their_meaning(export, model):
    X = sparse.random(400, 30, 0.3, "csr", random_state=0)
    X.data[::9] = 0  # stored, and so not missing
    model.fit(X, (X[:, :4].sum(axis=1).A1 > 0.5).astype(int))
    for rows in (X, X.tocsc()):
        shares = thinwood.compile(model).predict_proba(rows)
        np.testing.assert_allclose(shares, model.predict_proba(X), atol=1e-6, rtol=0)
    with pytest.warns(UserWarning, match="NaN there") if "XGB" in repr(model) else nullcontext():
        export(model, X.astype(np.float32))


def test_a_column_of_categories_that_was_empty_in_training():
    rows = zoo.X.assign(kind=pd.Categorical([np.nan] * len(zoo.X)))
    model = zoo.lgb.LGBMRegressor(**zoo.LGB).fit(rows, zoo.Y["value"])
    assert_agrees(thinwood.compile(model), model, rows)


def test_lightgbm_stops_at_its_best_round():
    rows = zoo.lgb.Dataset(zoo.X, zoo.Y["value"])
    booster = zoo.lgb.train({"verbose": -1}, rows, 9, keep_training_booster=True)
    booster.best_iteration = 3
    assert_agrees(thinwood.compile(booster), booster, zoo.NEW)


def test_the_steps_of_a_pipeline_run_first(three_classes):
    X, y, new, _ = three_classes
    model = make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(8)).fit(X * 50, y)
    for source in (model, thinwood.compress(model, X * 50, y, max_nodes=50).model):
        assert_agrees(thinwood.compile(source), source, new * 50, tolerance=1e-12)


def test_gradient_boosting_gives_a_tie_to_the_second_class(export):
    X = np.repeat([[0.0], [1], [2]], 2, axis=0)
    model = ensemble.GradientBoostingClassifier(n_estimators=5).fit(X, [0, 0, 0, 1, 1, 1])
    for served in (thinwood.compile(model), thinwood.compile(model, 1), export(model)):
        assert served.predict(X).tolist() == model.predict(X).tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_lightgbm_reads_some_arrays_through_float32(dtype):
    X = 1_700_000_000 + np.arange(600)[:, None]
    model = zoo.lgb.LGBMRegressor(**zoo.LGB).fit(X.astype(float), np.sin(X[:, 0] / 30))
    for source in (model, model.booster_):
        assert_agrees(thinwood.compile(source), source, X.astype(dtype), tolerance=1e-12)


def test_xgboost_beside_a_large_offset(export):
    model = zoo.xgb.XGBRegressor(**zoo.XGB).fit(zoo.X, 1e5 + zoo.Y["value"])
    assert_agrees(thinwood.compile(model), model, zoo.NEW)
    export(model)


@pytest.mark.parametrize("n_rows", [1, 200])
def test_a_threshold_of_nan_sends_every_number_right(export, n_rows):
    X, y, rows, _ = make_rows(2)
    rows[::5] = np.nan
    forest = ensemble.RandomForestClassifier(4, random_state=0).fit(X, y)
    for at, member in enumerate(forest.estimators_):
        member.tree_.threshold[0], member.tree_.missing_go_to_left[0] = np.nan, at % 2
    assert_agrees(thinwood.compile(forest), forest, rows[-n_rows:])
    assert_agrees(export(forest), forest, rows[-n_rows:])

    boosted = ensemble.HistGradientBoostingClassifier(max_iter=4).fit(X, y)
    boosted._predictors[0][0].nodes["num_threshold"][0] = np.nan
    rows[-1], rows[-2] = -np.inf, np.inf
    assert_agrees(thinwood.compile(boosted), boosted, rows[-n_rows:])


@pytest.mark.parametrize("step", [1, -1])
def test_lightgbm_votes_beside_others_though_it_respells_their_columns(export, step):
    X = zoo.rows("old", zoo.X)
    members = [("a", zoo.lgb.LGBMRegressor(**zoo.LGB)), ("b", ensemble.RandomForestRegressor(2))]
    model = ensemble.VotingRegressor(members[::step]).fit(X, zoo.Y["value"])
    assert_agrees(thinwood.compile(model), model, X)
    assert_agrees(export(model, X, ".py"), model, X)
    assert len(thinwood.prune(model, X, zoo.Y["value"], size=1).members) == 1


@pytest.mark.parametrize("first_step", [StandardScaler(), FunctionTransformer(np.tanh)])
def test_a_vote_inside_a_vote_where_members_have_steps(export, first_step):
    X, y, rows, _ = make_rows(2)
    forest = ensemble.RandomForestRegressor(2, max_depth=3)
    scaled = make_pipeline(StandardScaler(with_std=False), forest)
    inner = make_pipeline(first_step, ensemble.VotingRegressor([("a", scaled), ("b", forest)]))
    model = ensemble.VotingRegressor([("c", scaled), ("d", inner)]).fit(X, y)
    assert_agrees(thinwood.compile(model), model, rows)
    if isinstance(first_step, StandardScaler):
        assert_agrees(export(model, X), model, rows)


def test_a_column_that_no_member_is_given_may_hold_anything(export):
    X, y, rows, _ = make_rows(2)
    model = ensemble.BaggingRegressor(n_estimators=2, max_features=2).fit(X, y)
    rows[:, np.setdiff1d(range(8), model.estimators_features_)] = np.inf
    assert_agrees(export(model, X, ".py"), model, rows)


def test_a_selector_between_frames_lets_gaps_through(export):
    X, y = zoo.rows("old", zoo.X), zoo.Y["two"]
    model = make_pipeline(SelectKBest(k=3), ensemble.RandomForestClassifier(3))
    model.set_output(transform="pandas").fit(X, y)
    assert_agrees(export(model, X, ".py"), model, zoo.NEW.drop(columns="kind"))
