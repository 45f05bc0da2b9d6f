"""Scores and decisions are those of the outermost model, whatever holds the ensemble."""

import pickle

import numpy as np
import pytest
from sklearn import config_context, ensemble, preprocessing
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import thinwood
from support import predictions_of, strangers
from support import wrapper_zoo as zoo
from support.wrapper_zoo import NEW, OTHER, TRAIN, every_kind, fitted, rows
from thinwood._files.base import JOBLIB
from thinwood._models.calibrators import Temperature
from thinwood._models.registry import count_nodes, parse

pytestmark = pytest.mark.usefixtures("hasty")


def assert_the_account_is_true(result, model, X, y):
    figures, small = result.to_dict(), pickle.loads(pickle.dumps(result.model))
    assert type(small) is type(model)
    assert b"thinwood" not in pickle.dumps(small)
    assert figures["after"]["nodes"] == count_nodes(small) < count_nodes(model) / 2
    assert JOBLIB.size(small) < 0.75 * JOBLIB.size(model)
    before, after = model.predict(X), small.predict(X)
    for side, estimator, y_pred in (("whole", model, before), ("kept", small, after)):
        if "rmse" in figures["scores"]:
            expected = {"rmse": np.sqrt(np.mean((y_pred - y) ** 2))}
        else:
            shares = estimator.predict_proba(X)
            expected = {"accuracy": np.mean(y_pred == y)}
            expected |= {"log_loss": log_loss(y, shares)} if shares.min() > 1e-6 else {}
        for name, value in expected.items():
            assert figures["scores"][name][side] == pytest.approx(value, abs=1e-4)
    changed = (
        np.mean(before != after)
        if "accuracy" in expected
        else np.sqrt(np.mean((before - after) ** 2)) / before.std()
    )
    assert figures["changes"]["share"] == pytest.approx(changed)
    expected = predictions_of(model, X)
    # A temperature cannot mend the zeros that a few trees give.
    allowed = 0.7 if getattr(model, "method", None) == "temperature" else 0.3
    assert (
        np.square(predictions_of(small, X) - expected).mean()
        < allowed * expected.var(axis=0).mean()
    )


@pytest.mark.sampled
@every_kind
def test_pruning(kind):
    model, held = fitted(kind), rows(kind, NEW)
    before = pickle.dumps(model)
    result = thinwood.prune(model, *rows(kind, TRAIN), size=7, validation=held)
    assert len(result.members) == 7
    assert result.row_kind != "unseen"
    assert_the_account_is_true(result, model, *held)
    assert pickle.dumps(model) == before


@pytest.mark.sampled
@every_kind
def test_compressing(kind):
    model, held = fitted(kind), rows(kind, NEW)
    result = thinwood.compress(model, *rows(kind, TRAIN), max_nodes=130, validation=held)
    assert count_nodes(result.model) <= 130
    assert_the_account_is_true(result, model, *held)
    fast = thinwood.compile(result.model)
    strangers.assert_agrees(fast, result.model, held[0], 1e-5)


@pytest.mark.sampled
@every_kind
def test_serving(kind, tmp_path):
    model, (X, _) = fitted(kind), rows(kind, NEW)
    X = X if "text" not in kind else X.astype({"job": object})
    tolerance = 1e-4 if "isotonic" in kind or "calibrated" in kind else 4e-6
    strangers.assert_agrees(
        thinwood.compile(model), model, X, tolerance if "xgboost" in kind else 1e-9
    )
    record = X.iloc[0].to_dict()
    assert thinwood.compile(model).predict(record)[0] == pytest.approx(model.predict(X[:1])[0])
    for ending, runner in strangers.in_turn(kind).items():
        path = thinwood.export(model, tmp_path / f"model{ending}", X).paths[0]
        strangers.assert_agrees(runner(path), model, X, tolerance)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["sigmoid", "isotonic three", "text fixed", "twice"])
def test_the_default_needs_only_rows(kind):
    model, (X, _) = fitted(kind), rows(kind, NEW)
    result = thinwood.prune(model, rows(kind, TRAIN)[0], max_changed=0.25)
    before, after = model.predict(X), result.model.predict(X)
    is_value = before.dtype.kind == "f"
    assert (np.std(before - after) / before.std() if is_value else np.mean(before != after)) < 0.3
    assert count_nodes(result.model) < count_nodes(model)
    assert "<h2" in result.report()


@pytest.mark.full_effort
def test_a_calibrator_is_fitted_to_what_now_feeds_it():
    model, (X, y) = fitted("frozen isotonic"), rows("frozen isotonic", NEW)
    stale = pickle.loads(pickle.dumps(model))
    small = thinwood.compress(model, *rows("frozen isotonic", TRAIN), max_nodes=100).model
    (pair,) = small.calibrated_classifiers_
    assert small.estimator is pair.estimator
    stale.calibrated_classifiers_[0].estimator = pair.estimator
    gaps = (
        np.abs(each.predict_proba(X) - model.predict_proba(X)).mean() for each in (small, stale)
    )
    assert 2 * next(gaps) < next(gaps)
    assert log_loss(y, small.predict_proba(X).clip(0.01, 0.99)) < 0.4


@pytest.mark.sampled
@pytest.mark.parametrize("shrink", [thinwood.prune, thinwood.compress])
def test_a_budget_covers_every_ensemble(shrink):
    model, (X, y) = fitted("text inside"), rows("text inside", OTHER)
    limit = JOBLIB.size(model) // 6
    result = shrink(model, X, y, max_bytes=limit)
    assert JOBLIB.size(result.model) == result.to_dict()["after"]["bytes"] <= limit
    assert result.to_dict()["before"]["members"] == 60
    assert result.to_dict()["measured_on"] == "cross-fitted"


def test_members_run_through_the_ensembles_and_fill_as_few_as_can_hold_them():
    model, (X, y) = fitted("sigmoid"), rows("sigmoid", OTHER)

    def counts(small):
        return [len(pair.estimator) for pair in small.calibrated_classifiers_]

    sizes = {20: [20], 21: [11, 10], 45: [15, 15, 15]}
    assert {
        n: counts(thinwood.prune(model, X, y, size=n, method="epic").model) for n in sizes
    } == sizes
    small = thinwood.subset(model, [0, 3, 59], X=X)
    assert counts(small) == [2, 1]
    last = small.calibrated_classifiers_[1].estimator[0]
    assert last.random_state == model.calibrated_classifiers_[2].estimator[19].random_state
    with pytest.raises(ValueError, match=r"needs its calibrators fitted again. Pass some rows"):
        thinwood.subset(model, [0, 3])
    np.testing.assert_array_equal(
        thinwood.subset(model, range(60)).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.sampled
@pytest.mark.parametrize(
    "inner",
    [
        ensemble.AdaBoostClassifier(n_estimators=12),
        ensemble.BaggingClassifier(n_estimators=12),
        ensemble.VotingClassifier([(str(n), zoo.forest()) for n in range(4)], voting="soft"),
    ],
)
@pytest.mark.parametrize("target", ["two", "three"])
def test_other_ensembles_in_a_calibrator(inner, target):
    model, X = zoo.trained(zoo.calibrated(inner), target), NEW[0].drop(columns="job")
    small = thinwood.prune(model, X, size=4).model  # which is verified
    for each in (model, small):
        strangers.assert_agrees(thinwood.compile(each), each, X, 1e-9)


def test_a_threshold_stays_and_its_stale_scores_go():
    model, (X, y) = fitted("tuned"), rows("tuned", NEW)
    result = thinwood.prune(model, X, y, size=5, pos_label=0, metric="recall")
    assert result.model.best_threshold_ == model.best_threshold_
    assert not {"best_score_", "cv_results_"} & set(vars(result.model))
    figures = result.to_dict()
    assert (figures["changes"]["threshold"], figures["changes"]["pos_label"]) == (
        model.best_threshold_,
        "1",
    )
    assert figures["scores"]["recall"]["whole"] == pytest.approx(
        np.mean(model.predict(X)[y == 0] == 0)
    )
    assert "ignores the threshold" not in str(result)
    assert (
        thinwood.prune(model, X, y, size=5, threshold=0.9).to_dict()["changes"]["threshold"] == 0.9
    )


def test_members_are_chosen_on_the_transformed_scale():
    model, (X, y) = fitted("twice"), rows("twice", TRAIN)
    inner = model.regressor_
    target = inner.transformer_.transform(np.log1p(y)[:, None])[:, 0]
    wrapped, bare = (
        thinwood.prune(model, X, y, size=5),
        thinwood.prune(inner.regressor_, X, target, size=5),
    )
    assert wrapped.members.tolist() == bare.members.tolist()
    assert wrapped.to_dict()["measured_on"] == "out-of-bag"
    with pytest.raises(ValueError, match="transformer of the target does not take"):
        thinwood.prune(model, X, -y, size=5)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.PowerTransformer(),
        preprocessing.PowerTransformer("box-cox", standardize=False),
        preprocessing.QuantileTransformer(n_quantiles=50),
        preprocessing.QuantileTransformer(n_quantiles=50, output_distribution="normal"),
        make_pipeline(
            preprocessing.RobustScaler(), preprocessing.MinMaxScaler(), preprocessing.MaxAbsScaler()
        ),
        preprocessing.FunctionTransformer(np.sqrt, np.square),
        preprocessing.FunctionTransformer(lambda y: np.log10(y + 1), lambda y: 10**y - 1),
        preprocessing.FunctionTransformer(np.arcsinh, np.sinh),
    ],
)
def test_the_inverse_of_a_target_is_exported(transformer, tmp_path):
    model, X = zoo.trained(zoo.transformed(transformer), "price"), NEW[0].drop(columns="job")[:100]
    for ending, runner in strangers.RUNNERS.items():
        path = thinwood.export(model, tmp_path / f"model{ending}").paths[0]
        strangers.assert_agrees(runner(path), model, X, 1e-5)


def test_any_inverse_compiles_and_one_that_cannot_be_exported_says_so(tmp_path):
    odd = preprocessing.FunctionTransformer(np.arctan, np.tan)
    model, X = zoo.trained(zoo.transformed(odd), "price"), NEW[0].drop(columns="job")
    strangers.assert_agrees(thinwood.compile(model), model, X, 1e-9)
    with pytest.raises(TypeError, match=r"it calls tan.*thinwood.compile"):
        thinwood.export(model, tmp_path / "model.py")


def test_steps_that_cannot_be_folded_run_for_each_calibrated_model():
    inner = make_pipeline(preprocessing.Normalizer(), preprocessing.StandardScaler(), zoo.forest())
    model, X = zoo.trained(zoo.calibrated(inner), "three"), NEW[0].drop(columns="job")
    fast = thinwood.compile(model)
    assert fast.runs_steps
    strangers.assert_agrees(fast, model, X, 1e-9)


def test_what_cannot_be_calibrated_again_is_refused():
    stack = ensemble.StackingClassifier([("a", zoo.forest())], LogisticRegression(), cv=2)
    for inner in (stack, zoo.calibrated(zoo.forest())):
        with pytest.raises(TypeError, match="Shrink the model inside it"):
            thinwood.subset(zoo.trained(zoo.calibrated(inner), "two"), [0])


def test_each_fold_keeps_its_own_calibration():
    X, targets = TRAIN
    X, y, new = X[list("abcd")], targets["two"], OTHER[0][list("abcd")]
    model = zoo.calibrated(ensemble.RandomForestClassifier(20, random_state=0)).fit(X, y)
    n_members = 20 * len(model.calibrated_classifiers_)
    small = thinwood.subset(model, [at for at in range(n_members) if at % 20], X=new)
    for before, after in zip(
        *(each.calibrated_classifiers_ for each in (model, small)), strict=True
    ):
        spread = before.predict_proba(new).std(axis=0)
        assert after.predict_proba(new).std(axis=0) == pytest.approx(spread, rel=0.01)


def test_a_few_zeros_do_not_flatten_a_temperature():
    y_true = np.random.default_rng(0).dirichlet([0.5] * 10, 500)
    scores = np.where(y_true < 0.02, 0, y_true)
    assert Temperature.fit(scores, y_true, np.full(500, 1 / 500), False).beta == pytest.approx(
        1, abs=0.1
    )


def test_weights_reach_an_ensemble_in_a_calibrator_under_routing():
    X, y = TRAIN[0][list("abcd")], TRAIN[1]["two"]
    forest = ensemble.RandomForestClassifier(4, bootstrap=False, max_depth=1)
    with config_context(enable_metadata_routing=True):
        pruned = thinwood.PrunedClassifier(zoo.calibrated(forest), size=2)
        pruned.fit(X, y, sample_weight=1 + 19 * y)
    assert pruned.estimator_.calibrated_classifiers_[0].estimator[0].tree_.value[0, 0, 1] > 0.5


def test_a_threshold_on_raw_logits_is_refused_by_name():
    booster = zoo.xgb.XGBClassifier(n_estimators=3, objective="binary:logitraw")
    X, y = TRAIN[0][list("abcd")], TRAIN[1]["two"]
    model = zoo.FixedThresholdClassifier(booster, threshold=0.2).fit(X, y)
    for call in (thinwood.compile, lambda estimator: thinwood.prune(estimator, X, size=2)):
        with pytest.raises(TypeError, match="Fit it under binary:logistic"):
            call(model)


@pytest.mark.sampled
@pytest.mark.parametrize("method", ["sigmoid", zoo.TEMPERATURE])
@pytest.mark.parametrize("kind", ["forest", "one against the rest"])
def test_a_calibrator_reads_the_scores_that_scikit_learn_gives_it(kind, method):
    """A LightGBM forest's raw score is a sum, and one-vs-rest probabilities count as logits."""
    inner = zoo.cat.CatBoostClassifier(20, 0.3, 4, loss_function="MultiClassOneVsAll", verbose=0)
    inner.set_params(allow_writing_files=False, thread_count=1)
    if kind == "forest":
        options = {"subsample": 0.6, "subsample_freq": 1, "n_jobs": 1, "verbose": -1}
        inner = zoo.lgb.LGBMClassifier(boosting_type="rf", n_estimators=12, **options)
    (X, y), held = rows("isotonic three", TRAIN), rows("isotonic three", NEW)
    model = zoo.calibrated(inner, method).fit(X, y)
    strangers.assert_agrees(thinwood.compile(model), model, held[0], 1e-9)
    for result in (
        thinwood.prune(model, X, y, size=7, validation=held),
        thinwood.compress(model, X, y, max_nodes=130, validation=held),
    ):
        assert_the_account_is_true(result, model, *held)


@pytest.mark.sampled
@pytest.mark.skipif(zoo.TEMPERATURE != "temperature", reason="it came with scikit-learn 1.8")
@pytest.mark.parametrize("n_classes", [2, 3, 9])
def test_a_temperature_is_scored_to_the_last_bit_which_decides_its_ties(n_classes):
    X, new = rows("sigmoid", TRAIN)[0], rows("sigmoid", NEW)[0]
    forest = ensemble.RandomForestClassifier(4, min_samples_leaf=3, random_state=0)
    model = zoo.calibrated(forest, "temperature").fit(X, np.arange(len(X)) % n_classes)
    result = thinwood.prune(model, X, size=3)
    scored = result._search.candidate.predict(parse(model).prepared_rows(new))
    np.testing.assert_array_equal(scored, result.model.predict_proba(new))
