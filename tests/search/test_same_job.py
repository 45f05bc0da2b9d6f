"""Rare classes, samplers, weights, encoders and offsets: a small model keeps the same job."""

import numpy as np
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from sklearn.preprocessing import StandardScaler, TargetEncoder

import thinwood

pytestmark = pytest.mark.usefixtures("hasty")


def rare_rows(rate, n_rows=2500):
    X, y = make_classification(
        n_rows + 15_000, 6, n_informative=4, weights=[1 - rate], flip_y=0.002, random_state=1
    )
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def forest(**settings):
    return RandomForestClassifier(60, random_state=0, **settings)


@pytest.mark.sampled
@pytest.mark.parametrize("call", [thinwood.prune, thinwood.compress])
@pytest.mark.parametrize("booster", [False, True], ids=["forest", "booster"])
def test_the_default_size_keeps_a_rare_class(call, booster):
    X, y, X_new, y_new = rare_rows(0.02)
    model = HistGradientBoostingClassifier(max_iter=40) if booster else forest()
    validation = (X_new[:2500], y_new[:2500]) if booster else None
    result = call(model.fit(X, y), X, y, validation=validation)
    before, after = (side.predict_proba(X_new[2500:])[:, 1] for side in (model, result.model))
    precisions = [average_precision_score(y_new[2500:], scores) for scores in (before, after)]
    assert precisions[1] > 0.85 * precisions[0]
    assert np.mean(after > 0.5) > 0.7 * np.mean(before > 0.5)
    assert not result.to_dict()["failures"]


def test_the_summary_names_the_criterion_that_bound():
    X, y, *_ = rare_rows(0.02)
    model = forest().fit(X, y)
    default = thinwood.prune(model, X, y)
    assert (name := default.to_dict()["bound_by"]) != "accuracy"
    assert name in " ".join(str(default).split())


def test_a_lost_class_is_in_the_verdict():
    X, y, X_new, _ = rare_rows(0.02)
    result = thinwood.compress(forest().fit(X, y), X, y, max_nodes=3)
    assert not result.model.predict(X_new).any()
    assert "loses the class '1'" in result.to_dict()["verdict"]
    assert "no better than a constant" in result.to_dict()["verdict"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("model", "named"),
    [
        (make_pipeline(RandomUnderSampler(random_state=0), forest()), "RandomUnderSampler"),
        (make_pipeline(SMOTE(random_state=0), forest()), "SMOTE"),
        (forest(class_weight="balanced", min_samples_leaf=5), "class weights"),
        (BalancedRandomForestClassifier(60, random_state=0), "resampled"),
    ],
    ids=["under", "SMOTE", "weights", "balanced forest"],
)
def test_the_operating_point_is_kept(model, named):
    X, y, X_new, y_new = rare_rows(0.05)
    recall = recall_score(y_new, model.fit(X, y).predict(X_new))
    compressed, pruned = thinwood.compress(model, X, y, max_nodes=500), thinwood.prune(model, X, y)
    for result in (compressed, pruned):
        assert recall_score(y_new, result.model.predict(X_new)) == pytest.approx(recall, abs=0.06)
    assert compressed.to_dict()["learn_from"] == "model"
    assert named in " ".join(compressed.to_dict()["notes"])


def test_labels_do_not_leak_through_a_target_encoder():
    X, y, X_new, y_new = rare_rows(0.3)
    rng = np.random.default_rng(0)
    X, X_new = (np.column_stack([rng.integers(1200, size=len(t)), t]) for t in (X, X_new))
    encoder = make_column_transformer((TargetEncoder(), [0]), remainder="passthrough")
    model = make_pipeline(encoder, forest()).fit(X, y)
    for result in (thinwood.compress(model, X, y, max_nodes=600), thinwood.prune(model, X, y)):
        both = [roc_auc_score(y_new, m.predict_proba(X_new)[:, 1]) for m in (model, result.model)]
        assert both[1] > both[0] - 0.02
    with pytest.raises(ValueError, match="TargetEncoder"):
        thinwood.prune(model, X, y, tolerance=0.01)


@pytest.mark.slow
def test_labels_are_learnt_only_if_the_trees_were_fitted_to_them(two_classes):
    X, y, X_new, y_new = two_classes
    model = make_pipeline(StandardScaler(), forest()).fit(X, y)

    def learnt(*rows, **settings):
        return thinwood.compress(model, *rows, max_nodes=9, **settings).to_dict()["learn_from"]

    assert learnt(X, y) == learnt(X_new, y_new, learn_from="labels") == "labels"
    assert learnt(X, y, learn_from="model") == learnt(X, np.roll(y, 1)) == learnt(X) == "model"
    with pytest.raises(ValueError, match="there are none"):
        learnt(X, learn_from="labels")


def test_an_offset_is_not_mistaken_for_the_models_level():
    xgboost = pytest.importorskip("xgboost")
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(6000, 4)), rng.uniform(0.1, 1, 6000)
    y = rng.poisson(exposure * np.exp(0.5 + 0.5 * X[:, 0]))
    model = xgboost.XGBRegressor(n_estimators=60, max_depth=3, objective="count:poisson", n_jobs=1)
    model.fit(X[:3000], y[:3000], base_margin=np.log(exposure[:3000]))
    for rows in (slice(3000), slice(3000, None)):
        small = thinwood.prune(model, X[rows], y[rows], size=10).model
        assert small.predict(X).mean() == pytest.approx(model.predict(X).mean(), rel=0.04)


def test_a_forest_of_other_labels_is_not_scored_by_one_of_these():
    X, y, *_ = rare_rows(0.4, 600)
    model = forest().fit(X, np.where(X[:, 0] > 0, 1 - y, y))
    figures = thinwood.compress(model, X, y, max_nodes=100).to_dict()
    assert (figures["learn_from"], figures["is_estimate"]) == ("model", False)
    assert figures["changes"]["measured_on"] == "made-up"


@pytest.mark.slow
@pytest.mark.parametrize("tilt", ["sampler", "class weights"])
def test_a_stack_keeps_its_operating_point(tilt):
    X, y, X_new, y_new = rare_rows(0.08, 1500)
    members = [(f"depth {depth}", forest(max_depth=depth)) for depth in (2, 4, 6)]
    final = LogisticRegression(class_weight=None if tilt == "sampler" else "balanced")
    steps = [RandomUnderSampler(random_state=0)] if tilt == "sampler" else []
    model = make_pipeline(*steps, StackingClassifier(members, final, cv=2)).fit(X, y)
    small = thinwood.prune(model, X_new[:2000], y_new[:2000], size=2, rows="unseen").model
    before, after = (side.predict(X_new[2000:]).mean() for side in (model, small))
    assert after == pytest.approx(before, rel=0.2)


@pytest.mark.sampled
@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
@pytest.mark.parametrize("booster", [False, True], ids=["forest", "booster"])
def test_training_rows_behind_a_sampler_support_no_promise(sampler, booster):
    X, y, X_new, y_new = rare_rows(0.05)
    ensemble = HistGradientBoostingClassifier(max_iter=30) if booster else forest()
    model = make_pipeline(sampler(random_state=0), ensemble).fit(X, y)
    promise = {"metric": "recall", "tolerance": 0.02, "confidence": 0.95}
    with pytest.raises(ValueError, match=sampler.__name__):
        thinwood.prune(model, X, y, **promise)
    assert "exactly" not in str(thinwood.prune(model, X, y, size=20))
    declared = thinwood.prune(model, X_new[:1500], y_new[:1500], rows="unseen", **promise)
    assert declared.to_dict()["measured_on"] == "held-out"


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_lost_ranking_is_in_the_verdict_whatever_set_the_size(has_labels):
    X, y, *_ = rare_rows(0.03)
    model, labels = forest().fit(X, y), y if has_labels else None
    assert "in roc_auc" in thinwood.prune(model, X, labels, size=2).to_dict()["verdict"]
    assert not thinwood.prune(model, X, labels, size=40).to_dict()["failures"]


@pytest.mark.sampled
@pytest.mark.parametrize("learn_from", ["labels", "model"])
@pytest.mark.parametrize("label", [-1, 2])
def test_a_class_of_one_row_is_missing_from_a_fold(learn_from, label):
    X, y, *_ = rare_rows(0.4, 200)
    y[0] = label
    model = RandomForestClassifier(20, random_state=0).fit(X, y)
    result = thinwood.compress(model, X, y, max_nodes=40, learn_from=learn_from)
    assert result.to_dict()["scores"]["accuracy"]["kept"] > 0.7
