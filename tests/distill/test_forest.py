import pickle
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, ensemble
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris, make_classification
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import thinwood
from support import HASTY, make_rows
from thinwood._distill.distiller import Distiller
from thinwood._models.model import PreparedRows
from thinwood._models.registry import count_nodes
from thinwood._utils.execution import TUNING

pytestmark = pytest.mark.usefixtures("hasty")

X, y, X_NEW, Y_NEW = make_rows(3, n_rows=1600, n_new=3000)
FOREST = ensemble.RandomForestClassifier(60, random_state=0).fit(X, y)
NAMES = np.array(["z", "x", "y"])


def test_thirty_times_smaller_and_better_than_the_first_trees():
    budget = count_nodes(FOREST) // 30
    small = thinwood.compress(FOREST, X, y, max_nodes=budget).model
    assert 0.95 * budget < count_nodes(small) <= budget
    assert len(pickle.dumps(small)) < len(pickle.dumps(FOREST)) / 22
    assert small.score(X_NEW, Y_NEW) > FOREST.score(X_NEW, Y_NEW) - 0.03
    assert small.score(X_NEW, Y_NEW) > thinwood.subset(FOREST, [0, 1]).score(X_NEW, Y_NEW) + 0.05
    assert log_loss(Y_NEW, small.predict_proba(X_NEW)) < 1.1 * log_loss(
        Y_NEW, FOREST.predict_proba(X_NEW)
    )


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


CONTAINERS = {
    "frame with nan": lambda rows: pd.DataFrame(with_gaps(rows)).add_prefix("x"),
    "sparse": lambda rows: sparse.csr_matrix(np.maximum(rows, 0)),
}
MODELS = {
    "forest": ensemble.RandomForestClassifier(10),
    "extra trees": ensemble.ExtraTreesClassifier(10),
    "bagging": ensemble.BaggingClassifier(max_features=6, bootstrap_features=True),
    "regression forest": ensemble.RandomForestRegressor(10),
    "regression bagging": ensemble.BaggingRegressor(max_features=6),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("container", "n_classes"), [("frame with nan", 3), ("sparse", 2)])
@pytest.mark.parametrize("seen", [True, False])
def test_the_stock_model_scores_what_is_reported(name, container, n_classes, seen):
    model = clone(MODELS[name]).set_params(random_state=0)
    rows, other, new = (CONTAINERS[container](part) for part in (X[:400], X[400:800], X[800:]))
    truth = NAMES[y % n_classes] if is_classifier(model) else 1e4 + X[:, 0] * X[:, 1]
    passed = (rows, truth[:400]) if seen else (other, truth[400:800])
    result = thinwood.compress(
        model.fit(rows, truth[:400]), *passed, max_nodes=200, validation=(new, truth[800:])
    )
    saved = pickle.dumps(result.model)
    small, scores = pickle.loads(saved), result.to_dict()["scores"]
    assert b"thinwood" not in saved
    assert count_nodes(small) <= 200
    assert list(getattr(small, "feature_names_in_", [])) == list(getattr(rows, "columns", []))
    if is_classifier(model):
        assert (small.classes_ == model.classes_).all()
        assert small.predict_proba(new).sum(axis=1) == pytest.approx(1)
        assert scores["log_loss"]["kept"] == pytest.approx(
            log_loss(truth[800:], small.predict_proba(new))
        )
        assert "is a scikit-learn Pipeline" in result.to_dict()["notes"][0]
    else:
        assert type(small) is type(model)
        assert scores["mae"]["kept"] == pytest.approx(
            np.abs(small.predict(new) - truth[800:]).mean()
        )
        assert scores["mae"]["kept"] < 1.5 * scores["mae"]["whole"]


def test_values_on_thresholds_and_unseen_nan_go_the_same_way():
    result = thinwood.compress(FOREST, X, y, max_nodes=500)
    forest = result.model["trees"].named_estimators_["forest"]
    tree = forest.estimators_[0].tree_
    edges = np.tile(tree.threshold[tree.children_left >= 0, None], 8)
    rows = np.vstack([edges, np.nextafter(edges, np.inf), with_gaps(X_NEW)])
    scored = result._search.candidate.predict(PreparedRows(result._data.model, rows))
    assert result.model.predict_proba(rows) == pytest.approx(scored)
    assert forest.feature_importances_.sum() == pytest.approx(1)


def test_a_pipeline_keeps_its_steps_and_max_bytes_is_the_real_file(tmp_path):
    pipeline = make_pipeline(StandardScaler(), clone(FOREST).set_params(n_estimators=10)).fit(X, y)
    small = thinwood.compress(pipeline, X, y, max_bytes="60kB").model
    joblib.dump(small, tmp_path / "small")
    assert 52_000 < (tmp_path / "small").stat().st_size <= 60_000
    assert small.score(X_NEW, Y_NEW) > 0.7
    with pytest.raises(ValueError, match="smallest model needs") as refusal:
        thinwood.compress(pipeline, X, y, max_bytes=100)
    smallest = int(str(refusal.value).split("needs ")[1].split()[0].replace(",", ""))
    assert count_nodes(thinwood.compress(pipeline, X, y, max_bytes=smallest).model) == 3


@pytest.mark.slow
def test_noise_that_the_forests_splits_memorised_is_not_reported_as_skill():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(200, 1500)), rng.integers(2, size=200)
    forest = ensemble.RandomForestClassifier(60, random_state=0).fit(noise, labels)
    result = thinwood.compress(forest, noise, labels, max_nodes=200)
    assert result.to_dict()["scores"]["accuracy"]["kept"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.95])
def test_a_tolerance_holds_on_new_rows(confidence):
    result = thinwood.compress(FOREST, X, y, tolerance=0.07, confidence=confidence)
    assert count_nodes(result.model) < count_nodes(FOREST) / 10
    assert FOREST.score(X_NEW, Y_NEW) - result.model.score(X_NEW, Y_NEW) < (
        0.07 if confidence else 0.09
    )
    assert result.curve.score.iloc[-1] > result.curve.score.iloc[0]


def test_where_nothing_smaller_will_do_the_whole_comes_back():
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(X[:200], y[:200])
    result = thinwood.compress(forest, X[:200], y[:200], tolerance=0.0001, confidence=0.99)
    assert (result.model.predict_proba(X_NEW) == forest.predict_proba(X_NEW)).all()
    assert result.verdict.startswith("The original comes back unchanged")


@pytest.mark.parametrize(("class_weight", "depth"), [("balanced", 4), ("balanced_subsample", None)])
def test_class_weights_move_the_boundary_as_far_as_they_moved_the_forests(class_weight, depth):
    rare = (y == 0) & (X[:, 0] + X[:, 5] > 0.5) ^ (np.arange(1600) % 20 == 0)
    forest = ensemble.RandomForestClassifier(
        30, max_depth=depth, class_weight=class_weight, random_state=0
    )
    small = thinwood.compress(forest.fit(X, rare), X, rare, max_nodes=150).model
    assert small.predict(X_NEW).mean() == pytest.approx(forest.predict(X_NEW).mean(), rel=0.25)


def test_a_regression_forest_keeps_its_weights_and_cannot_be_cut_again():
    spoilt = np.arange(600) % 2 == 0
    values = np.where(spoilt, 50, X[:600, 0])
    forest = ensemble.RandomForestRegressor(10, random_state=0).fit(
        X[:600], values, np.where(spoilt, 1e-6, 1)
    )
    # A forest remembers its weights from scikit-learn 1.9 on.
    weight = None if hasattr(forest, "_sample_weight") else np.where(spoilt, 1e-6, 1)
    small = thinwood.compress(forest, X[:600], values, max_nodes=150, sample_weight=weight).model
    assert small.score(X_NEW, X_NEW[:, 0]) > 0.8
    with pytest.raises(TypeError, match="came from compress"):
        thinwood.subset(small, [0])


def test_the_result_predicts_when_transformers_are_set_to_give_frames():
    with config_context(transform_output="pandas"):
        assert thinwood.compress(FOREST, X, y, max_nodes=99).model.score(X_NEW, Y_NEW) > 0.5


def test_a_model_within_its_budget_comes_back_whole():
    figures = thinwood.compress(FOREST, X, y, max_nodes=10**7, validation=(X_NEW, Y_NEW)).to_dict()
    assert figures["size"] == figures["after"]["nodes"] == count_nodes(FOREST)


@pytest.mark.slow
def test_the_report_speaks_of_nodes():
    page = thinwood.compress(FOREST, X, y, max_nodes=150, validation=(X_NEW, Y_NEW)).report()
    assert f"Went from {count_nodes(FOREST):,} nodes to 1" in page
    assert "The retrained model is a histogram booster" in page


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (FOREST, {"max_nodes": 2}, ValueError, "smallest model has 3 nodes"),
        (ensemble.RandomForestRegressor(2).fit(X, np.exp(y + 3)), {}, ValueError, "on the scale"),
        (FOREST, {"max_nodes": 0.5}, ValueError, "max_nodes is 0.5"),
        (ensemble.ExtraTreesClassifier(3).fit(X, y), {}, ValueError, "validation="),
        (FOREST, {"container": "boster"}, ValueError, "booster"),
        (FOREST, {"container": "booster", "max_nodes": 4}, ValueError, "smallest model has 5"),
    ],
)
def test_mistakes(model, options, error, message):
    with pytest.raises(error, match=message):
        thinwood.compress(model, X, y, **options)


@pytest.mark.parametrize("weighted", [False, True])
def test_weights_that_a_forest_does_not_remember_are_asked_for(weighted):
    weights = np.linspace(0.1, 2.3, len(y)) ** 2 if weighted else None
    forest = ensemble.ExtraTreesClassifier(5, random_state=0).fit(X, y, weights)
    vars(forest).pop("_sample_weight", None)
    notes = thinwood.compress(forest, X, y, max_nodes=99, learn_from="labels").to_dict()["notes"]
    assert any("fitted with sample weights" in note for note in notes) == weighted
    learnt = thinwood.compress(forest, X, y, max_nodes=99).to_dict()["learn_from"]
    assert learnt == ("model" if weighted else "labels")


@pytest.mark.sampled
@pytest.mark.parametrize("verbose", [False, None, True])
def test_a_log_gets_progress_only_on_request(verbose, capsys, monkeypatch):
    monkeypatch.setattr(TUNING, "seconds_before_progress", 0)
    result = thinwood.compress(FOREST, X, y, max_nodes=50, verbose=verbose)
    printed = capsys.readouterr()
    assert (printed.out, " left. " in printed.err) == ("", bool(verbose))
    str(result)
    assert (" left. " in capsys.readouterr().err) == bool(verbose)


@pytest.mark.slow
@pytest.mark.parametrize("learn_from", ["labels", "model"])
def test_threads_change_nothing(learn_from, monkeypatch):
    monkeypatch.setattr(TUNING, "bytes_worth_a_thread", 1)
    results = []
    for n_jobs in (1, 3):
        with threadpool_limits(n_jobs):
            result = thinwood.compress(FOREST, X, y, learn_from=learn_from, n_jobs=n_jobs)
            results.append((result.model.predict_proba(X_NEW), result.to_dict()))
    np.testing.assert_equal(*results)


def test_many_rows_are_sampled_without_losing_a_rare_class_or_its_rate(monkeypatch):
    rows, labels = make_classification(24_000, 6, weights=[0.97], class_sep=0.7, random_state=0)
    (rows, new), labels = np.split(rows, 2), labels[:12_000]
    forest = ensemble.RandomForestClassifier(10, min_samples_leaf=20, random_state=0)
    monkeypatch.setattr(Distiller, "effort", replace(HASTY, most_rows=2000, most_rounds=40))
    result = thinwood.compress(forest.fit(rows, labels), rows, labels, max_nodes=60)
    assert result._search.candidate._students.real_bins.shape[1] <= 2000
    assert result.model.predict_proba(new)[:, 1].mean() == pytest.approx(labels.mean(), rel=0.3)


def test_a_sample_of_many_rows_keeps_balanced_class_weights(monkeypatch):
    rows, labels = make_classification(16_000, 6, weights=[0.9], class_sep=0.6, random_state=0)
    (rows, new), (labels, new_labels) = np.split(rows, [6000]), np.split(labels, [6000])
    forest = ensemble.RandomForestClassifier(20, class_weight="balanced", min_samples_leaf=30)
    forest.set_params(random_state=0).fit(rows, labels)
    monkeypatch.setattr(Distiller, "effort", replace(HASTY, most_rows=1300, most_rounds=40))
    small = thinwood.compress(forest, rows, labels, max_nodes=200, learn_from="labels").model
    before, after = (model.predict(new[new_labels == 1]).mean() for model in (forest, small))
    assert after == pytest.approx(before, abs=0.12)


def test_a_small_imitation_is_as_sure_as_its_forest():
    rows, labels = load_iris(return_X_y=True)
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(rows, labels)
    small = thinwood.compress(forest, rows, max_nodes=15).model
    before, after = (model.predict_proba(rows).max(axis=1).mean() for model in (forest, small))
    assert after == pytest.approx(before, abs=0.06)
