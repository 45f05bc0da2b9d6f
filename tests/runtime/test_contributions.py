"""Contributions: against shap, against their definition, and in every export."""

import json
import runpy
from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import thinwood
from support.booster_zoo import NEW, X, Y, cat, lgb, xgb
from support.strangers import JavaScript, call, plain, program
from thinwood._runtime import contributions

shap = pytest.importorskip("shap")

NUMBERS, NEW_NUMBERS = (rows.drop(columns="kind") for rows in (X, NEW))
CAT = {"iterations": 12, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "cat_smooth": 1}
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
BARE = {
    "forest": (ensemble.RandomForestClassifier(5, random_state=0), False),
    "extra trees": (ensemble.ExtraTreesClassifier(3, max_depth=9, random_state=0), False),
    "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=6), False),
    "xgboost": (xgb.XGBClassifier(**XGB), True),
    "lightgbm": (lgb.LGBMClassifier(**LGB), True),
    "catboost": (cat.CatBoostClassifier(**CAT), False),
    "catboost's statistics": (cat.CatBoostClassifier(cat_features=["kind"], **CAT), True),
}


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:LightGBM binary classifier with TreeExplainer")
@pytest.mark.parametrize("target", ["two", "three"])
@pytest.mark.parametrize("name", BARE)
def test_they_are_those_of_shap(name, target):
    model, has_kind = BARE[name]
    rows, new = (X, NEW) if has_kind else (NUMBERS, NEW_NUMBERS)
    model.fit(rows, Y[target])
    values = thinwood.compile(model, X=rows).contributions(new)
    expected = np.asarray(shap.TreeExplainer(model).shap_values(new))
    if expected.ndim == 3:
        expected = expected[..., 1] if target == "two" else expected.transpose(0, 2, 1)
    np.testing.assert_allclose(values[..., :-1], expected, rtol=0, atol=1e-6)


def test_they_follow_the_definition():
    """Each player's mean gain over all orders, where an absent one's splits follow the covers."""
    rows = NUMBERS.fillna(0).assign(d=np.arange(400) % 7).to_numpy()
    model = DecisionTreeRegressor(max_depth=7, random_state=0).fit(rows, Y["value"])
    tree, n = model.tree_, rows.shape[1]

    def expected(row, present, node=0):
        left, right = tree.children_left[node], tree.children_right[node]
        if left < 0:
            return tree.value[node, 0, 0]
        share = tree.n_node_samples[left] / tree.n_node_samples[node]
        if tree.feature[node] in present:
            share = float(np.float32(row[tree.feature[node]]) <= tree.threshold[node])
        return share * expected(row, present, left) + (1 - share) * expected(row, present, right)

    def value(row, player):
        others = [at for at in range(n) if at != player]
        return sum(
            (expected(row, {*some, player}) - expected(row, some))
            * (factorial(size) * factorial(n - size - 1) / factorial(n))
            for size in range(n)
            for some in combinations(others, size)
        )

    wanted = [[*(value(row, at) for at in range(n)), expected(row, ())] for row in rows[:6]]
    np.testing.assert_allclose(thinwood.compile(model).contributions(rows[:6]), wanted, atol=1e-10)


def pipeline(model):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["kind"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["b", "first one"]),
    )
    return make_pipeline(columns, model)


PIPELINE = pipeline(ensemble.GradientBoostingClassifier(n_estimators=9)).fit(X, Y["two"])


def test_a_pipelines_features_are_summed_by_input_column():
    parts = shap.TreeExplainer(PIPELINE[-1]).shap_values(PIPELINE[0].transform(NEW))
    expected = [parts[:, 7], parts[:, [6, 8]].sum(1), np.zeros(400), parts[:, :6].sum(1)]
    fast = thinwood.compile(PIPELINE)
    values = fast.contributions(NEW)
    np.testing.assert_allclose(values[:, :-1], np.column_stack(expected), atol=1e-9)
    np.testing.assert_allclose(values.sum(1), logit(PIPELINE.predict_proba(NEW)[:, 1]), atol=1e-9)
    np.testing.assert_allclose(fast.contributions(plain(NEW)[0]), values[:1], atol=1e-12)
    single = NEW.astype({"b": "f4", "first one": "f4"})
    raw = PIPELINE.decision_function(single)
    np.testing.assert_allclose(fast.contributions(single).sum(1), raw, atol=1e-9)


def test_threads_sparse_rows_and_calibrators():
    rows = np.maximum(NUMBERS.fillna(0).to_numpy(), 0)
    model = xgb.XGBRegressor(**XGB).fit(sparse.csr_matrix(rows), Y["value"])
    values = thinwood.compile(model, n_jobs=2).contributions(sparse.csr_matrix(rows))
    np.testing.assert_allclose(values.sum(1), model.predict(sparse.csr_matrix(rows)), rtol=1e-6)
    calibrated = CalibratedClassifierCV(BARE["forest"][0], ensemble=False).fit(rows, Y["two"])
    inner = calibrated.calibrated_classifiers_[0].estimator.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(
        thinwood.compile(calibrated).contributions(rows).sum(1), inner, atol=1e-9
    )


def test_wrong_sums_are_caught(monkeypatch):
    monkeypatch.setattr(contributions, "add_contributions", lambda *_: None)
    with pytest.raises(thinwood.VerificationError, match="sum of the contributions"):
        thinwood.compile(PIPELINE).contributions(NEW)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(), "LogisticRegression has weights in place of trees"),
        (CalibratedClassifierCV(BARE["forest"][0], cv=2), "has several models"),
        (make_pipeline(PCA(), BARE["forest"][0]), "a PCA"),
    ],
)
def test_other_models_are_refused_by_name(tmp_path, model, message):
    model.fit(rows := NUMBERS.fillna(0), Y["two"])
    with pytest.raises(TypeError, match=message):
        thinwood.compile(model).contributions(rows)
    with pytest.raises(TypeError, match=message):
        thinwood.export(model, tmp_path / "m.py", rows, explain=True)


MODELS = {
    "pipeline": lambda: PIPELINE,
    "forest": lambda: pipeline(BARE["forest"][0]).fit(X, Y["two"]),
    "shared trees": lambda: pipeline(BARE["extra trees"][0]).fit(X, Y["three"]),
    "lightgbm": lambda: BARE["lightgbm"][0].fit(X, Y["three"]),
    "statistics": lambda: cat.CatBoostRegressor(cat_features=["kind"], **CAT).fit(X, Y["value"]),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("file", ["m.py", "m.cjs", "m.c", "m.h", "M.java", "m.go", "M.cs"])
def test_every_export_passes_its_check(tmp_path, name, file):
    """The check runs the file, and holds its contributions to those of the compiled model."""
    leaf_bits = 8 if file == "m.h" else None
    result = thinwood.export(MODELS[name](), tmp_path / file, X, leaf_bits, explain=True)
    if not result.was_run:
        pytest.skip("there is no compiler")
    if file == "m.go":
        assert not call(program("gofmt"), "-l", result.paths[0])
        call(program("go"), "vet", result.paths[0])
    if file == "M.java":
        call(program("javac"), "-Xlint:all", "-Werror", result.paths[0])
    if file == "m.c":
        strict = "-Wall", "-Wextra", "-Werror", "-fsyntax-only"
        call(program("gcc"), "-std=c99", "-pedantic", *strict, result.paths[0])
        call(program("g++"), "-x", "c++", *strict, result.paths[0])


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["pipeline", "shared trees"])
def test_scripts_answer_with_dicts(tmp_path, name):
    model, rows = MODELS[name](), plain(NEW[:5])
    expected = thinwood.compile(model).contributions(NEW[:5])
    python = runpy.run_path(thinwood.export(model, tmp_path / "m.py", X, explain=True).paths[0])
    script = JavaScript(thinwood.export(model, tmp_path / "m.mjs", X, explain=True).paths[0])
    for answers in (python["contributions"](rows), script.call("contributions", rows)):
        table = pd.DataFrame(np.ravel(json.loads(json.dumps(answers))).tolist())
        assert list(table) == [*X, "base_value"]
        np.testing.assert_allclose(table, expected.reshape(len(table), -1), atol=1e-9)


def test_c_gives_the_values_by_column(tmp_path):
    model = BARE["histogram"][0].fit(rows := NUMBERS.astype("f4"), Y["two"])
    thinwood.export(model, tmp_path / "m.h", rows, explain=True)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { float row[] = {1, 0.25, -2}, '
        "out[M_N_CONTRIBUTIONS]; m_contributions(row, out); "
        'for (int k = 0; k < M_N_CONTRIBUTIONS; k++) printf("%.9f ", out[k]); }\n'
    )
    call(program("gcc"), tmp_path / "main.c", "-lm", "-o", tmp_path / "main")
    expected = thinwood.compile(model).contributions(np.array([[1, 0.25, -2]]))[0]
    np.testing.assert_allclose(
        np.array(call(tmp_path / "main").split(), float), expected, atol=1e-6
    )


def test_covers_are_carried_only_on_request(tmp_path):
    plain_file = thinwood.export(PIPELINE, tmp_path / "m.py", X).paths[0].read_text()
    assert "contributions" not in plain_file.lower()
    assert "_EXPLANATION" not in plain_file
    for name, options in ("m.sql", {}), ("m.onnx", {}), ("m.c", {"input_type": "int16"}):
        with pytest.raises(ValueError, match="explain"):
            thinwood.export(PIPELINE, tmp_path / name, X, explain=True, **options)


def test_an_export_with_wrong_contributions_is_not_written(tmp_path, monkeypatch):
    from thinwood._export import source

    def swapped(*arguments, right=source.explanation_of):
        return (tables := right(*arguments))._replace(pair_column=tables.pair_column[::-1])

    monkeypatch.setattr(source, "explanation_of", swapped)
    with pytest.raises(thinwood.VerificationError, match="explanation differs"):
        thinwood.export(PIPELINE, tmp_path / "m.py", X, explain=True)
    assert not list(tmp_path.iterdir())


def test_a_compressed_xgboost_keeps_covers_and_gains_on_its_footing(hasty):
    """Both follow the hessians, under which a row that the model is sure of counts for little."""
    options = XGB | {"n_estimators": 60, "scale_pos_weight": 3}
    model = xgb.XGBClassifier(**options).fit(X, Y["two"])
    small = thinwood.compress(model, X, Y["two"], max_nodes=120).model
    before, after = (one.get_booster().trees_to_dataframe() for one in (model, small))
    roots = before.query("Node == 0")["Cover"]
    assert after.query("Node == 0")["Cover"].between(roots.min(), roots.max()).all()
    shares = [one.get_booster().get_score(importance_type="total_gain") for one in (model, small)]
    shares = pd.DataFrame(shares).fillna(0).apply(lambda gains: gains / gains.sum(), axis=1)
    assert shares.diff().abs().max(axis=None) < 0.15
    assert small.feature_importances_.argmax() == model.feature_importances_.argmax()


@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_other_compressed_boosters_keep_their_importances(hasty, name):
    model = BARE[name][0].fit(NUMBERS, Y["two"])
    small = thinwood.compress(model, NUMBERS, Y["two"], max_nodes=80).model
    if name == "lightgbm":
        before, after = (one.booster_.feature_importance("gain") for one in (model, small))
        root = small.booster_.trees_to_dataframe().iloc[0]
        assert root["weight"] < root["count"] / 4
    else:
        before, after = model.feature_importances_, small.feature_importances_
    assert after.argmax() == before.argmax()
    assert (after > 0).all()


def test_the_first_gain_is_the_fall_in_squared_error(hasty):
    rows = NUMBERS.fillna(0).to_numpy()
    model = lgb.LGBMRegressor(**LGB | {"n_estimators": 30}).fit(rows, Y["value"])
    small = thinwood.compress(model, rows, Y["value"], max_nodes=80).model
    root = small.booster_.dump_model()["tree_info"][0]["tree_structure"]
    y_pred, is_left = small.predict(rows), rows[:, root["split_feature"]] <= root["threshold"]
    within = sum(side.sum() * y_pred[side].var() for side in (is_left, ~is_left))
    assert root["split_gain"] == pytest.approx(len(rows) * y_pred.var() - within, rel=1e-4)


def test_a_report_compares_the_reasons():
    page = thinwood.prune(
        BARE["forest"][0].fit(NUMBERS, Y["two"]), NUMBERS, Y["two"], size=2
    ).report()
    assert 'id="reasons"' in page
    assert "first one" in page.partition('id="importances"')[2]
