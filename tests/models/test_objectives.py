"""Objectives whose outputs are no probabilities or values: rankers, custom ones and raw logits."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import ndcg_score

import thinwood
from support import make_rows, predictions_of, strangers
from support.booster_zoo import cat, lgb, xgb
from thinwood._models.registry import as_predictor, count_nodes

pytestmark = pytest.mark.usefixtures("hasty")

X, y, X_new, y_new = make_rows(3, 600, 600)
X, X_new = (table.astype(np.float32) for table in (X, X_new))
QUERY = np.arange(600) // 12
XGB = {"n_estimators": 20, "max_depth": 3, "n_jobs": 1}
LGB = {"n_estimators": 20, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
RANKERS = {
    "xgboost": lambda: xgb.XGBRanker(**XGB).fit(X, y, qid=QUERY),
    "bare xgboost": lambda: (
        xgb.XGBRanker(**XGB, objective="rank:pairwise").fit(X, y, qid=QUERY)._Booster
    ),
    "lightgbm": lambda: lgb.LGBMRanker(**LGB).fit(X, y, group=np.bincount(QUERY)),
    "catboost": lambda: cat.CatBoostRanker(20, 0.3, 3, verbose=0, allow_writing_files=False).fit(
        X, y, group_id=QUERY
    ),
}


def ndcg(model, k=None):
    scores = as_predictor(model).predict(X_new).reshape(-1, 12)
    return ndcg_score(2 ** y_new.reshape(-1, 12) - 1, scores, k=k)


def assert_imitates(small, model):
    expected = predictions_of(model, X_new)
    assert type(small) is type(model)
    assert count_nodes(small) < count_nodes(model) / 2
    assert (
        np.square(predictions_of(small, X_new) - expected).mean()
        < 0.2 * expected.var(axis=0).mean()
    )


@pytest.mark.sampled
@pytest.mark.parametrize("library", RANKERS)
def test_a_ranker_is_imitated_and_judged_by_ndcg(library, tmp_path):
    model, held = RANKERS[library](), (X_new, y_new, None, QUERY + 100)
    for result in (
        thinwood.prune(model, X, y, groups=QUERY, size=8, validation=held),
        thinwood.compress(model, X, max_nodes=100, validation=held),
    ):
        assert_imitates(result.model, model)
        scores = result.to_dict()["scores"]
        assert list(scores) == ["ndcg", "ndcg@10"]
        assert scores["ndcg"]["whole"] == pytest.approx(ndcg(model))
        assert scores["ndcg@10"]["kept"] == pytest.approx(ndcg(result.model, 10))
    assert "ndcg" in result.report()
    strangers.assert_agrees(thinwood.compile(model), as_predictor(model), X_new)
    assert thinwood.export(result.model, tmp_path / "ranker.py", X_new).was_run


def test_the_interval_of_ndcg_is_about_that_of_a_paired_test():
    model = RANKERS["lightgbm"]()
    result = thinwood.prune(model, X_new, y_new, groups=QUERY, size=15, rows="unseen")
    score = result.to_dict()["scores"]["ndcg"]
    assert 0 < score["loss_high"] - score["loss_low"] < 0.04
    with pytest.raises(ValueError, match=r"validation=\(X, y, None, groups\)"):
        thinwood.prune(model, X, y, groups=QUERY, size=8, validation=(X_new, y_new, QUERY))


def test_a_ranker_without_groups_has_no_score():
    model = RANKERS["lightgbm"]()
    result = thinwood.prune(model, X, y, size=5)
    assert result.to_dict()["metric"] == "changed"
    assert "a ranker is judged within groups" in str(result)
    with pytest.raises(ValueError, match="Pass y and groups"):
        thinwood.prune(model, X, y, tolerance=0.01)
    with pytest.raises(ValueError, match="A ranker takes 'ndcg'"):
        thinwood.prune(model, X, y, groups=QUERY, metric="rmse")
    folds = thinwood.prune(
        model, X_new, y_new, groups=QUERY, metric="ndcg@3", tolerance=0.03, rows="unseen"
    ).to_dict()
    assert (folds["measured_on"], folds["after"]["members"] < 20) == ("cross-fitted", True)
    assert folds["scores"]["ndcg@3"]["whole"] == pytest.approx(ndcg(model, 3))


def squared(y_true, raw):
    return raw - y_true, np.ones(len(y_true))


def logistic(y_true, raw):
    return expit(raw) - y_true, expit(raw) * expit(-raw)


def of_three(y_true, raw):
    shares = softmax(raw, axis=1)
    return shares - np.eye(3)[y_true.astype(int)], 2 * shares * (1 - shares)


CUSTOM = {
    "xgboost values": (xgb.XGBRegressor(**XGB, objective=squared), y),
    "xgboost two": (xgb.XGBClassifier(**XGB, objective=logistic), y > 0),
    "lightgbm values": (lgb.LGBMRegressor(**LGB, objective=squared), y),
    "lightgbm two": (lgb.LGBMClassifier(**LGB, objective=logistic), y > 0),
    "lightgbm three": (lgb.LGBMClassifier(**LGB, objective=of_three), y),
}


@pytest.mark.sampled
@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize("kind", CUSTOM)
def test_a_custom_objective_is_imitated_and_gives_no_probabilities(kind, is_bare):
    model, target = CUSTOM[kind][0].fit(X, CUSTOM[kind][1]), CUSTOM[kind][1]
    if is_bare and kind.startswith("xgboost"):
        pytest.skip("a bare XGBoost model does not record that its objective was custom")
    model = model._Booster if is_bare else model
    for result in (
        thinwood.prune(model, X, target, size=8),
        thinwood.compress(model, X, target, max_nodes=count_nodes(model) // 3),
    ):
        assert_imitates(result.model, model)
        assert "probabilit" not in str(result) + result.report()
        assert "log_loss" not in result.to_dict()["scores"]
    if "three" in kind:
        with pytest.raises(TypeError, match="3 raw scores a row"):
            thinwood.compile(model)
    else:
        fast = thinwood.compile(model)
        strangers.assert_agrees(fast, as_predictor(model), X_new)
        assert hasattr(fast, "predict_proba") == (kind == "xgboost two")


@pytest.mark.slow
def test_raw_logits_are_decided_as_xgboost_decides_them(tmp_path):
    model = xgb.XGBClassifier(**XGB, objective="binary:logitraw").fit(X, y > 0)
    held = X_new, y_new > 0
    assert np.mean((model.predict(X_new, output_margin=True) > 0) != model.predict(X_new)) > 0.02
    for shrink, size in ((thinwood.prune, {"size": 8}), (thinwood.compress, {"max_nodes": 90})):
        result = shrink(model, X, y > 0, validation=held, **size)
        assert result.row_kind == "training"
        assert result.to_dict()["scores"]["accuracy"]["kept"] == pytest.approx(
            result.model.score(*held)
        )
        assert_imitates(shrink(model._Booster, X, **size).model, model._Booster)
    strangers.assert_agrees(thinwood.compile(model), model, X_new, 1e-5)
    for ending, runner in strangers.RUNNERS.items():
        path = thinwood.export(model, tmp_path / f"model{ending}").paths[0]
        strangers.assert_agrees(runner(path), model, X_new, 1e-5)
        assert b"probabilit" not in path.read_bytes()


def test_two_classes_under_softmax():
    model = xgb.XGBClassifier(**XGB, objective="multi:softprob", num_class=2).fit(X, y > 0)
    fast, shares = thinwood.compile(model), model.predict_proba(X_new)
    np.testing.assert_allclose(fast.predict_proba(X_new), shares, atol=1e-6)
    np.testing.assert_array_equal(fast.predict(X_new), shares.argmax(axis=1))
    assert_imitates(thinwood.compress(model, X, max_nodes=150).model, model)
