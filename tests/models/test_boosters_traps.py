"""The ways in which the boosters' formats go wrong without an error, and what is refused."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from thinwood._models.registry import count_nodes, parse
from thinwood._models.xgboost.adapter import read_objective

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 300, 4))
y, new_y = (20 + rows[:, 0] + rows[:, 1] ** 2 + RNG.normal(size=300) for rows in (X, NEW))
XGB = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
LGB = {"n_estimators": 6, "num_leaves": 8, "n_jobs": 1, "verbose": -1}


def n_rounds(model):
    return len(parse(model).adapter.members)


def test_an_xgboost_wrapper_stops_at_its_best_round_and_its_booster_does_not():
    model = xgb.XGBRegressor(**XGB | {"n_estimators": 50}, early_stopping_rounds=4, eta=0.6)
    model.fit(X, y, eval_set=[(NEW, new_y)], verbose=False)
    best, booster = model.best_iteration + 1, model.get_booster()
    assert (n_rounds(model), n_rounds(booster)) == (best, best + 4)
    assert count_nodes(thinwood.subset(model, range(best), X=X, y=y)) == count_nodes(model)
    assert count_nodes(model) < count_nodes(booster)

    longer = thinwood.subset(booster, range(best + 3), X=X, y=y)
    reloaded = xgb.XGBRegressor()
    reloaded.load_model(longer.save_raw())
    np.testing.assert_array_equal(reloaded.predict(NEW), longer.inplace_predict(NEW))


def test_lightgbm_stops_at_its_best_round():
    booster = lgb.train(
        {"learning_rate": 0.6, "verbose": -1, "num_threads": 1},
        lgb.Dataset(X, y),
        50,
        valid_sets=[lgb.Dataset(NEW, new_y)],
        callbacks=[lgb.early_stopping(4, verbose=False)],
        keep_training_booster=True,
    )
    assert n_rounds(booster) == booster.best_iteration < booster.num_trees()
    same = thinwood.subset(booster, range(booster.best_iteration), X=X, y=y)
    np.testing.assert_allclose(same.predict(NEW), booster.predict(NEW))
    assert count_nodes(same) == count_nodes(booster)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingRegressor(n_iter_no_change=2, learning_rate=0.6, random_state=0),
        ensemble.HistGradientBoostingRegressor(
            early_stopping=True, n_iter_no_change=2, learning_rate=0.6, random_state=0
        ),
    ],
)
def test_scikit_learn_holds_some_training_rows_back_to_stop_early(model):
    result = thinwood.prune(model.fit(X, y), X, y, size=2)
    assert result.row_kind == "shuffled"
    assert len(list(result.model.staged_predict(NEW))) == 2
    assert result.model.fit(X, y).predict(NEW).shape == new_y.shape


def test_part_of_the_rows_behind_uneven_samples_is_never_surely_unseen():
    settings = {"n_estimators": 40, "data_sample_strategy": "goss", "min_child_samples": 3}
    model = lgb.LGBMRegressor(**LGB | settings | {"num_leaves": 16}).fit(X, y)
    verdict = thinwood.prune(model, X[:200], y[:200], size=2).to_dict()["rows"]
    assert verdict["kind"] != "unseen" or verdict["assumed"]


def test_lightgbm_is_given_the_right_tree_sizes(monkeypatch):
    model, texts, load = lgb.LGBMRegressor(**LGB).fit(X, y), [], lgb.Booster.model_from_string
    monkeypatch.setattr(
        lgb.Booster, "model_from_string", lambda b, s: texts.append(s) or load(b, s)
    )
    thinwood.subset(model, [4, 2], [1 / 3, 1e6])
    head, *blocks = texts[0].partition("end of trees")[0].split("Tree=")
    sizes = head.partition("tree_sizes=")[2].split()
    assert sizes == [str(len(f"Tree={block}")) for block in blocks]
    assert len(sizes) == 2


def test_a_lightgbm_forest_stays_a_mean():
    model = lgb.LGBMRegressor(**LGB, boosting_type="rf", subsample=0.6, subsample_freq=1).fit(X, y)
    alone = [model.predict(NEW, start_iteration=at, num_iteration=1) for at in (1, 4)]
    np.testing.assert_allclose(thinwood.subset(model, [1, 4]).predict(NEW), np.mean(alone, axis=0))


def test_nodes_that_xgboost_pruned_away_are_neither_counted_nor_kept():
    model = xgb.XGBRegressor(**XGB | {"max_depth": 6}, gamma=5, tree_method="exact").fit(X, y)

    def stored(model):
        learner = json.loads(model.get_booster().save_raw("json"))["learner"]
        return sum(len(tree["parents"]) for tree in learner["gradient_booster"]["model"]["trees"])

    same = thinwood.subset(model, range(6), X=X, y=y)
    assert stored(same) == count_nodes(same) == count_nodes(model) < stored(model)


def test_xgboost_keeps_its_mark_for_missing_values():
    marked = np.where(X > 0.8, -999, X)
    model = xgb.XGBRegressor(**XGB, missing=-999).fit(marked, y)
    result = thinwood.prune(model, marked, y, size=3, method="unp")
    assert result.row_kind == "training"
    first = model.predict(marked, iteration_range=(0, 3))
    np.testing.assert_array_equal(result.model.predict(marked), first)


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(**XGB),
        lgb.LGBMRegressor(**LGB),
        ensemble.GradientBoostingRegressor(n_estimators=6),
    ],
)
def test_sparse_rows_stay_sparse(model):
    rows = sparse.csr_matrix(np.where(np.abs(X) > 0.7, X, 0))
    model.fit(rows, y)
    for form in (model, vars(model).get("_Booster", model)):
        assert thinwood.prune(form, rows.tocsc(), y, size=3).row_kind == "training"


@pytest.mark.parametrize("written", ["5E-1", "[5E-1]", "[5E-1,5E-1,5E-1]"])
def test_both_spellings_of_the_base_score(written):
    settings = {"base_score": written, "num_class": "3"}
    learner = {"objective": {"name": "multi:softprob"}, "learner_model_param": settings}
    assert read_objective(None, learner)[1].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(**XGB, gamma=1e9),
        lgb.LGBMRegressor(**LGB, min_child_samples=999),
        ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=999),
    ],
)
def test_trees_without_a_split(model):
    result = thinwood.prune(model.fit(X, y), X, y, size=1)
    np.testing.assert_allclose(result.model.predict(NEW), y.mean(), rtol=1e-5)
    assert "assumed" in str(result)


def test_monotone_constraints_survive_reweighting():
    model = lgb.LGBMRegressor(**LGB | {"n_estimators": 40}, monotone_constraints=[1, 0, 0, 0])
    for size in (5, 35):
        result = thinwood.prune(model.fit(X, y), X[:12], y[:12], size=size, method="squared_error")
        assert (result.weights > 0).all()
        assert (result.model.predict(NEW + np.eye(4)[0]) >= result.model.predict(NEW)).all()


def test_inside_a_search_over_a_pipeline_and_as_a_voter():
    pipeline = make_pipeline(StandardScaler(), xgb.XGBRegressor(**XGB))
    search = GridSearchCV(pipeline, {"xgbregressor__max_depth": [3]}, cv=2).fit(X, y)
    result = thinwood.prune(search, X, y, size=2)
    assert result.model.best_estimator_[-1].get_booster().num_boosted_rounds() == 2
    voters = [search.best_estimator_, Ridge().fit(X, y)]
    assert thinwood.prune(voters, X, y, size=1).row_kind == "training"


THREE = np.digitize(y, [20, 22])


@pytest.mark.parametrize(
    ("model", "targets", "named"),
    [
        (xgb.XGBRegressor(n_estimators=2, n_jobs=1, booster="gblinear"), y, "gblinear"),
        (xgb.XGBRegressor(**XGB), np.c_[y, y], "2 outputs"),
        (xgb.XGBClassifier(**XGB, objective="binary:hinge"), y > 21, "binary:hinge"),
        (xgb.XGBClassifier(**XGB, multi_strategy="multi_output_tree"), THREE, "vector leaves"),
        (
            xgb.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
            y,
            "2 outputs",
        ),
        (lgb.LGBMRegressor(**LGB, linear_tree=True), y, "linear trees"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, init=Ridge()), y, "Ridge as its init"),
    ],
)
def test_what_cannot_be_handled_exactly_is_refused_by_name(model, targets, named):
    with pytest.raises(ValueError, match="not fitted"):
        thinwood.subset(model, [0])
    with pytest.raises(TypeError, match=named):
        thinwood.subset(model.fit(X, targets), [0])
    # It can still be one voter among others, whose nodes are counted.
    assert (count_nodes(model) is None) == (named == "gblinear")


def test_a_refitted_xgboost_classifier_gives_no_estimate_from_its_training_rows():
    labels, new_labels = y > 21, new_y > 21
    model = xgb.XGBClassifier(n_estimators=40, n_jobs=1).fit(X, labels)
    small = thinwood.compress(model, X, labels, max_nodes=150).model
    assert thinwood.prune(small, X, labels, size=2).row_kind != "unseen"
    assert thinwood.prune(small, NEW, new_labels, size=2, rows="unseen").row_kind == "unseen"
    first = thinwood.subset(model, range(20))
    assert thinwood.prune(first, X, labels, size=4).row_kind == "training"
    assert (small.get_booster().attr("refitted"), first.get_booster().attr("refitted")) == (
        "1",
        None,
    )
