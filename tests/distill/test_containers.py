"""Results in other tools, and the properties that a result must keep exactly."""

import pickle
import re
import shutil
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import d2_tweedie_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import make_rows, predictions_of
from thinwood._models.registry import count_nodes, parse

pytestmark = pytest.mark.usefixtures("hasty")

X, Y, X_NEW, Y_NEW = make_rows(3, n_rows=800, n_new=500)
TARGETS = {"two": (Y == 0).astype(int), "three": Y, "values": X[:, 0] * X[:, 1] + X[:, 2]}
every_task = pytest.mark.parametrize("task", TARGETS)


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.05, np.nan, rows)


@cache
def as_booster(task):
    kind = ensemble.RandomForestRegressor if task == "values" else ensemble.RandomForestClassifier
    forest = kind(20, random_state=0).fit(with_gaps(X), TARGETS[task])
    options = {"max_nodes": 200, "container": "booster"}
    return thinwood.compress(forest, with_gaps(X), TARGETS[task], **options)


def hard_rows(model):
    """With gaps, and on and beside the thresholds."""
    nodes = np.concatenate([tree.nodes for trees in model._predictors for tree in trees])
    edges = nodes["num_threshold"][(nodes["is_leaf"] == 0) & np.isfinite(nodes["num_threshold"])]
    beside = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    return np.vstack([with_gaps(X_NEW), np.tile(np.concatenate([edges, *beside])[:, None], 8)])


def raw_prediction(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@every_task
def test_a_booster_is_stock_within_its_budget_and_the_model_that_was_scored(task):
    result = as_booster(task)
    small, rows = result.model, hard_rows(result.model)
    kind = "Regressor" if task == "values" else "Classifier"
    assert type(small) is getattr(ensemble, f"HistGradientBoosting{kind}")
    assert 160 < sum(len(tree.nodes) for trees in small._predictors for tree in trees) <= 200
    scored = result._search.candidate.predict(result._data.model.prepared_rows(rows))
    np.testing.assert_allclose(predictions_of(small, rows), scored, atol=1e-12)


def test_a_booster_keeps_labels_and_names_and_refuses_sparse_rows():
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(["z", "x", "y"])[Y]
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(frame, labels)
    small = thinwood.compress(forest, frame, labels, max_nodes=150, container="booster").model
    assert list(small.feature_names_in_) == list(frame)
    assert small.score(frame, labels) > 0.75
    rows = sparse.csr_matrix(X)
    with pytest.raises(TypeError, match="no sparse rows"):
        thinwood.compress(forest.fit(rows, Y), rows, Y, max_nodes=150, container="booster")


@every_task
def test_shap_values_add_up(task):
    shap, small = pytest.importorskip("shap"), as_booster(task).model
    explainer, rows = shap.TreeExplainer(small), with_gaps(X_NEW)
    total = explainer.shap_values(rows).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, raw_prediction(small, rows), atol=1e-6)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "exact"])
def test_shap_values_of_a_compressed_booster_add_up(library):
    shap, y = pytest.importorskip("shap"), TARGETS["values"]
    model = ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0)
    if library == "xgboost":
        model = pytest.importorskip(library).XGBRegressor(n_estimators=20, n_jobs=1)
    if library == "lightgbm":
        model = pytest.importorskip(library).LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1)
    small = thinwood.compress(model.fit(X, y), X, max_nodes=100).model
    explainer = shap.TreeExplainer(small)
    values = explainer.shap_values(X_NEW)
    total = values.sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, small.predict(X_NEW), atol=1e-4)
    assert np.abs(values).mean(axis=0).argmax() < 3
    assert small.feature_importances_[:3].sum() > small.feature_importances_[3:].sum()


@every_task
def test_treelite_agrees(task):
    treelite, small = pytest.importorskip("treelite"), as_booster(task).model
    rows = hard_rows(small)
    y_pred = treelite.gtil.predict(treelite.sklearn.import_model(small), rows)[:, 0]
    np.testing.assert_allclose(
        y_pred, predictions_of(small, rows)[:, -y_pred.shape[1] :], atol=1e-6
    )


@every_task
def test_skl2onnx_agrees(task):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    small = as_booster(task).model
    rows, options = hard_rows(small).astype(np.float32), {"zipmap": False}
    graph = skl2onnx.to_onnx(small, rows[:1], options=None if task == "values" else options)
    y_pred = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[-1]
    np.testing.assert_allclose(y_pred, predictions_of(small, rows), atol=1e-5)


SIGNS = [1, -1, 0, 0, 0, 0, 0, 0]


def constrained(kind):
    if kind == "xgboost":
        make = pytest.importorskip(kind).XGBRegressor
        return make(n_estimators=30, n_jobs=1, monotone_constraints=tuple(SIGNS))
    if kind == "lightgbm":
        make = pytest.importorskip(kind).LGBMClassifier
        return make(n_estimators=30, n_jobs=1, verbose=-1, monotone_constraints=SIGNS)
    if kind == "histogram":
        return ensemble.HistGradientBoostingRegressor(max_iter=30, monotonic_cst=SIGNS)
    return getattr(ensemble, f"RandomForest{kind}")(20, monotonic_cst=SIGNS, random_state=0)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("xgboost", {}),
        ("lightgbm", {}),
        ("histogram", {}),
        ("Regressor", {}),
        ("Classifier", {"container": "booster"}),
        ("Classifier", {"learn_from": "model"}),
    ],
)
def test_monotone_constraints_hold_against_labels_that_break_them(kind, options):
    model = constrained(kind)
    values = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + X[:, 3]
    y = values > 0 if hasattr(model, "predict_proba") else values
    result = thinwood.compress(model.fit(X, y), X, y, max_nodes=250, **options)
    for feature, sign in enumerate(SIGNS[:2]):
        rows = np.repeat(X_NEW[:100], 80, axis=0)
        rows[:, feature] = np.tile(np.linspace(-4, 4, 80), 100)
        steps = sign * np.diff(predictions_of(result.model, rows)[:, -1].reshape(100, 80))
        assert steps.min() >= 0 < steps.max()
    assert result.model.score(X, y) > model.score(X, y) - 0.1
    if kind == "Regressor":
        assert result._search.plan.learn_from == "labels"


@pytest.mark.slow
@pytest.mark.parametrize("learn_from", ["labels", "model"])
def test_a_poisson_forest_stays_positive_and_keeps_its_total(learn_from):
    rates, new_rates = (np.exp(rows[:, 0] - 1) for rows in (X, X_NEW))
    counts = np.random.default_rng(0).poisson(rates)
    forest = ensemble.RandomForestRegressor(30, criterion="poisson", min_samples_leaf=5)
    forest.set_params(random_state=0).fit(X, counts)
    result = thinwood.compress(forest, X, counts, max_nodes=100, learn_from=learn_from)
    small = result.model
    assert parse(small).adapter.estimator.loss == "poisson"
    assert count_nodes(small) <= 100
    assert small.predict(10 * X_NEW).min() > 0
    assert small.predict(X).mean() == pytest.approx(counts.mean(), rel=0.1)
    assert d2_tweedie_score(new_rates, small.predict(X_NEW), power=1) > 0.85
    assert "Poisson loss" in str(result)


def test_xgboost_keeps_its_constraints_through_pruning():
    values = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + X[:, 3]
    pruned = thinwood.subset(constrained("xgboost").fit(X, values), range(20))
    assert parse(pickle.loads(pickle.dumps(pruned))).adapter.monotonic_cst() == SIGNS


def new_booster(kind, apart=False):
    groups = [[0, 2, 4, 6], [1, 3, 5, 7]] if apart else None
    if kind == "xgboost":
        make = pytest.importorskip(kind).XGBRegressor
        return make(n_estimators=30, n_jobs=1, interaction_constraints=groups and str(groups))
    if kind == "lightgbm":
        options = {"interaction_constraints": groups} if apart else {}
        return pytest.importorskip(kind).LGBMRegressor(n_jobs=1, verbose=-1, **options)
    if kind == "histogram":
        return ensemble.HistGradientBoostingRegressor(max_iter=30, interaction_cst=groups)
    return ensemble.GradientBoostingRegressor(max_depth=1 if apart else 3, random_state=0)


every_library = pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "histogram", "exact"])


@every_library
def test_features_that_a_booster_keeps_apart_stay_apart(kind):
    model = new_booster(kind, apart=True).fit(X, TARGETS["values"] + X[:, 0] + X[:, 1])
    small, is_even = thinwood.compress(model, X, max_nodes=80).model, np.arange(8) % 2 == 0
    a, b = X_NEW[:250], X_NEW[250:]
    crossed = small.predict(np.where(is_even, a, b)) + small.predict(np.where(is_even, b, a))
    np.testing.assert_allclose(crossed, small.predict(a) + small.predict(b), atol=1e-4)
    assert small.predict(a).std() > 0.5


@pytest.mark.sampled
@every_library
def test_no_rows_are_taken_for_unseen_by_a_compressed_booster(kind):
    model = new_booster(kind).fit(X, TARGETS["values"])
    small = pickle.loads(pickle.dumps(thinwood.compress(model, X_NEW, max_nodes=300).model))
    assert thinwood.prune(small, X, TARGETS["values"], size=1).row_kind != "unseen"


def test_threads_keep_scikit_learns_settings():
    frame = pd.DataFrame(X).add_prefix("x")
    by_name = make_column_transformer(("passthrough", ["x0", "x1"]))
    with config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), by_name, ensemble.RandomForestClassifier(10))
        result = thinwood.compress(model.fit(frame, Y), frame, Y, max_nodes=30, n_jobs=2)
        assert result.to_dict()["measured_on"] == "out-of-bag"


def test_shap_with_background_rows_adds_up_on_decimals():
    shap, rows = pytest.importorskip("shap"), X.round(1)
    forest = ensemble.RandomForestClassifier(20, random_state=0).fit(rows, Y == 0)
    small = thinwood.compress(forest, rows, Y == 0, max_nodes=300, container="booster").model
    explainer = shap.TreeExplainer(small, rows[:20])
    total = explainer.shap_values(rows).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, small.decision_function(rows), atol=1e-4)


def test_a_budget_always_gives_a_booster_and_the_original_comes_with_a_caution():
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(X[:200], Y[:200])
    compress = partial(thinwood.compress, forest, X[:200], Y[:200], container="booster")
    for budget in ({"max_nodes": 10**6}, {"max_bytes": "1GB"}):
        assert type(compress(**budget).model) is ensemble.HistGradientBoostingClassifier
    assert "not converted to a booster" in " ".join(compress(max_changed=1e-4).to_dict()["notes"])


@pytest.mark.parametrize(
    ("task", "table", "container", "kind"),
    [
        ("two", np.asarray, "auto", "HistGradientBoostingClassifier"),
        ("two", np.asarray, "pipeline", "Pipeline"),
        ("two", sparse.csr_matrix, "auto", "Pipeline"),
        ("three", np.asarray, "auto", "Pipeline"),
    ],
)
def test_the_pipeline_is_kept_only_where_it_is_needed(task, table, container, kind):
    forest = ensemble.RandomForestClassifier(20, random_state=0).fit(table(X), TARGETS[task])
    small = thinwood.compress(
        forest, table(X), TARGETS[task], max_nodes=200, container=container
    ).model
    assert type(small).__name__ == kind
    assert count_nodes(small) <= 200
    assert (small.predict(table(X_NEW)) == forest.predict(X_NEW)).mean() > 0.8
    np.testing.assert_allclose(
        thinwood.compile(small).predict_proba(X_NEW), small.predict_proba(X_NEW)
    )


def test_a_regression_cannot_be_a_pipeline():
    forest = ensemble.RandomForestRegressor(3).fit(X, TARGETS["values"])
    with pytest.raises(thinwood.InputError, match="has no classes"):
        thinwood.compress(forest, X, max_nodes=50, container="pipeline")


def test_a_stored_pipeline_of_one_hot_leaves_still_compiles():
    embedding = ensemble.RandomTreesEmbedding(4, random_state=0)
    stored = make_pipeline(embedding, LogisticRegression()).fit(X, Y)
    np.testing.assert_allclose(thinwood.compile(stored).predict_proba(X), stored.predict_proba(X))


@pytest.mark.slow
@pytest.mark.full_effort
@pytest.mark.parametrize(
    ("task", "options", "most_trees"),
    [
        ("three", {"max_nodes": 1500}, 10),
        ("values", {"tolerance": 1e-9}, 16),
    ],
)
def test_a_result_has_no_more_trees_than_keep_it_as_quick_as_the_forest(task, options, most_trees):
    kind = ensemble.RandomForestRegressor if task == "values" else ensemble.RandomForestClassifier
    forest = kind(20, random_state=0).fit(X, TARGETS[task])
    result = thinwood.compress(forest, X, TARGETS[task], **options)
    assert not result.to_dict()["why_original"]
    assert result.to_dict()["after"]["members"] <= most_trees
    # An export has no such cost for each tree.
    exported = thinwood.compress(forest, X, TARGETS[task], max_nodes=1500, format="python")
    assert exported.to_dict()["after"]["members"] > 16


@pytest.mark.sampled
@pytest.mark.parametrize("format", ["joblib", "python", "c", "javascript", "onnx"])
def test_the_summary_times_the_library_the_compiled_model_and_what_is_shipped(format):
    needs = {"c": "cc", "javascript": "node"}.get(format)
    if needs and not shutil.which(needs):
        pytest.skip(f"{needs} is not installed")
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(X, Y)
    printed = str(thinwood.compress(forest, X, max_nodes=60, format=format))
    rows = re.findall(
        r"(?m)^  (time for one row|the same, [A-Za-z ]*[A-Za-z]) .*?([\d.]+) m?s$", printed
    )
    shipped = [] if format == "joblib" else [f"the same, as {format}"]
    assert [form.lower() for form, _ in rows] == [
        "time for one row",
        "the same, compiled",
        *shipped,
    ]
    assert all(float(time) > 0 for _, time in rows)
