"""Exports are right whatever the width of the numbers, and however their C is built."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

import thinwood
from support import strangers
from support.strangers import RUNNERS, assert_agrees, program

rng = np.random.default_rng(0)
NORMAL = rng.normal(size=(600, 2))
STEPS = rng.integers(0, 400, (600, 1))
WAVE = (STEPS[:, 0] // 20 % 2).astype(float)
takes_floats = pytest.mark.parametrize("ending", [".c", ".onnx"])


def boosted(n_rounds=6, **options):
    return ensemble.HistGradientBoostingRegressor(max_iter=n_rounds, **options)


def xgboost():
    return pytest.importorskip("xgboost").XGBRegressor(n_estimators=4, max_depth=3, n_jobs=1)


def exported(model, path, X=None):
    if path.suffix == ".onnx":
        pytest.importorskip("onnx")
    return thinwood.export(model, path, X).dtype, RUNNERS[path.suffix](path)


COARSE = {
    "seconds": 1.7e9 + STEPS,
    "seconds in a month": 1.7e9 + 6_001.0 * STEPS,
    "latitudes": 48.85 + STEPS / 3e5,
    "odd numbers above 2**24": 2.0**24 + STEPS,
}


@pytest.mark.sampled
@takes_floats
@pytest.mark.parametrize("has_rows", [False, True])
@pytest.mark.parametrize("name", COARSE)
def test_doubles_are_taken_where_float32_is_too_coarse(tmp_path, name, has_rows, ending):
    model = boosted().fit(rows := COARSE[name], WAVE)
    dtype, runner = exported(model, tmp_path / f"m{ending}", rows if has_rows else None)
    assert dtype == "float64"
    assert_agrees(runner, model, rows)


@pytest.mark.parametrize(
    "rows", [NORMAL, 1700.0 + STEPS, STEPS / 100, NORMAL.astype(np.float32) + 3000], ids=range(4)
)
def test_floats_are_kept_where_they_do(tmp_path, rows):
    model = boosted().fit(rows, WAVE)
    dtype, runner = exported(model, tmp_path / "m.onnx", rows)
    assert dtype == "float32"
    assert_agrees(runner, model, rows)


def test_without_rows_the_thresholds_decide(tmp_path):
    tenths = np.array([[0.0], [0.6]] * 40)
    for model, wanted in (
        (boosted().fit(NORMAL, WAVE), "float32"),
        (boosted().fit(1700.0 + STEPS, WAVE), "float32"),
        (ensemble.RandomForestRegressor(2, random_state=0).fit(1.7e9 + STEPS, WAVE), "float32"),
        (boosted(1).fit(tenths, tenths[:, 0]), "float64"),  # 0.3 goes left, and its float32 right
        (boosted(1, categorical_features=[0]).fit(tenths, tenths[:, 0]), "float64"),
    ):
        dtype, runner = exported(model, tmp_path / "m.onnx")
        assert dtype == wanted
        assert_agrees(runner, model, np.tile([[0.3], [0.6], [0]], model.n_features_in_))


@pytest.mark.sampled
@takes_floats
@pytest.mark.parametrize("marker", [-999, -999.9])
def test_a_marker_holds_though_the_rows_lack_it(tmp_path, marker, ending):
    rows = np.where(WAVE[:, None], NORMAL, marker)
    model = make_pipeline(SimpleImputer(missing_values=marker, add_indicator=True), boosted())
    model.fit(rows, WAVE + NORMAL[:, 0])
    assert_agrees(exported(model, tmp_path / f"m{ending}", rows[WAVE > 0])[1], model, rows)


def test_a_caller_that_passes_floats_for_doubles_fails_to_build(tmp_path):
    model = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(COARSE["seconds"], WAVE)
    assert "as doubles" in str(thinwood.export(model, tmp_path / "m.c"))

    def builds(body, start='#include "m.h"'):
        (tmp_path / "main.c").write_text(f"{start}\nint main(void) {{ {body} }}\n")
        command = [program("gcc"), "main.c", "m.c", "-lm"]
        return not subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    assert builds("double row[1] = {0}, out[2]; m_predict(row, out); return m_label(row);")
    assert not builds("float row[1] = {0}; return m_label(row);")
    assert not builds("double row[1] = {0}; float out[2]; m_predict(row, out);")
    assert not builds("float row[1] = {0}; return m_label(row);", "int m_label(const float *);")


def test_the_size_in_a_budget_is_that_of_the_doubles(tmp_path):
    from thinwood._files.registry import format_named

    rows = np.array([[1.0], [1 + 1e-9]] * 40)  # which no threshold gives away
    model, format = boosted(2).fit(rows, np.arange(80) % 2), format_named("c")
    written = thinwood.export(model, tmp_path / "m.c", rows)
    assert format.size(model) < format.for_task(format.decision, rows).size(model) == written.bytes


@pytest.mark.sampled
@takes_floats
@pytest.mark.parametrize("kind", ["forest", "booster", "median", "scaled target"])
def test_values_far_from_zero_keep_their_digits(tmp_path, kind, ending):
    model = {
        "forest": ensemble.RandomForestRegressor(5, max_depth=4, random_state=0),
        "booster": boosted(),
        "median": ensemble.AdaBoostRegressor(n_estimators=5, random_state=0),
        "scaled target": TransformedTargetRegressor(boosted(), transformer=StandardScaler()),
    }[kind].fit(NORMAL, 1e6 + 1.5 * NORMAL[:, 0])
    _, runner = exported(model, tmp_path / f"m{ending}", NORMAL)
    np.testing.assert_allclose(runner.predict(NORMAL), model.predict(NORMAL), rtol=0, atol=1e-5)


def test_rows_are_asked_for_only_if_their_type_can_move_a_split(tmp_path):
    rows = pd.DataFrame({"a": STEPS[:, 0] / 7, "kind": STEPS[:, 0] % 3}).astype({"a": "f4"})
    scaled = make_pipeline(StandardScaler(), xgboost()).fit(rows[["a"]], WAVE)
    with pytest.raises(ValueError, match=r"moves splits on 'a'\. Pass some rows as X"):
        thinwood.export(scaled, tmp_path / "m.py")
    assert not list(tmp_path.iterdir())
    for table in (rows[["a"]], rows[["a"]].astype(float)):
        assert_agrees(exported(scaled, tmp_path / "m.py", table)[1], scaled, table)

    eighths = rows.assign(a=rows.a.clip(0, 8))  # dividing by 8 is exact at any width
    for step, table in (
        (SimpleImputer(), rows),
        (make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"), rows),
        (make_column_transformer((MaxAbsScaler(), ["a"])), eighths),
    ):
        model = make_pipeline(step, xgboost()).fit(table, WAVE)
        _, runner = exported(model, tmp_path / "m.py")
        assert_agrees(runner, model, table)
        assert_agrees(runner, model, table.astype({"a": float}))


def with_a_split_on_the_fill():
    """Histogram boosting can put a threshold on the very value that fills the gaps."""
    rows = np.random.default_rng(3).normal(size=(2000, 3)).astype(np.float32)
    is_gap = np.arange(2000) % 3 == 0
    rows[is_gap, 0] = np.nan
    model = make_pipeline(SimpleImputer(), boosted(2, learning_rate=1))
    model.fit(rows, (rows[:, 1:] > 0).all(axis=1) * (1 + is_gap))
    fill = float(np.float32(model[0].statistics_[0]))
    model[0].statistics_ = model[0].statistics_.astype(float) + 1e-12
    nodes = model[1]._predictors[0][0].nodes
    on_first = np.flatnonzero((nodes["feature_idx"] == 0) & ~nodes["is_leaf"].astype(bool))
    nodes["num_threshold"][on_first] = fill
    return model, rows.astype(float)


def test_an_imputer_fills_in_the_type_of_its_training_rows(tmp_path):
    model, rows = with_a_split_on_the_fill()
    fast = thinwood.compile(model)
    assert not fast.runs_steps
    assert_agrees(fast, model, rows, 1e-12)
    assert_agrees(exported(model, tmp_path / "m.py", rows)[1], model, rows)


def test_the_check_finds_a_fill_that_is_off_in_its_last_digits(tmp_path, monkeypatch):
    from thinwood._program.steps import Fill

    model, rows = with_a_split_on_the_fill()
    fill = model[0].transform(rows[:1])[0, 0]
    wrong = fill + (1e-9 if fill == np.float32(fill) else -1e-9)
    monkeypatch.setattr(Fill, "__init__", lambda fill, _: object.__setattr__(fill, "value", wrong))
    assert_agrees(thinwood.compile(model), model, rows, 1e-12)
    with pytest.raises(thinwood.VerificationError, match="synthetic rows"):
        thinwood.export(model, tmp_path / "m.py", rows[1:3])


def test_large_integers_are_read_as_lightgbm_reads_them(tmp_path):
    rows = 1_700_000_000 + 3 * STEPS
    model = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)
    model.fit(rows.astype(float), WAVE)
    assert (model.predict(rows) != model.predict(rows.astype(float))).any()
    assert_agrees(exported(model, tmp_path / "m.py", rows)[1], model, rows)


def test_a_scaler_before_sparse_xgboost_goes_to_c(tmp_path):
    rows = pd.DataFrame({"a": NORMAL[:, 0].round(1), "shop": (STEPS[:, 0] % 40).astype(str)})
    step = make_column_transformer((OneHotEncoder(), ["shop"]), (StandardScaler(), ["a"]))
    model = make_pipeline(step, xgboost()).fit(rows, rows.a + (rows.shop == "7"))
    assert_agrees(exported(model, tmp_path / "m.c", rows)[1], model, rows)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_sparse_rows_are_scaled_as_sparse_rows(tmp_path, ending):
    rows = sparse.csr_matrix(NORMAL * (NORMAL[::-1] > 0), dtype=np.float32)
    model = make_pipeline(MaxAbsScaler(), xgboost()).fit(rows, NORMAL.sum(axis=1))
    _, runner = exported(model, tmp_path / f"m{ending}", rows)
    np.testing.assert_allclose(runner.predict(rows.toarray()), model.predict(rows), atol=1e-5)


def test_values_beyond_float32_are_refused_by_that_name(tmp_path):
    model = ensemble.RandomForestRegressor(2, random_state=0).fit(NORMAL, 1e60 * NORMAL[:, 0])
    with pytest.raises(thinwood.VerificationError, match="in float32, which is not enough"):
        exported(model, tmp_path / "m.onnx")


SIGNS = np.array([[-2], [-1], [0], [1], [np.nan]] * 30, np.float32)


def test_onnx_holds_no_subnormal_threshold(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = xgboost().fit(SIGNS, SIGNS[:, 0] < 0)
    _, runner = exported(model, tmp_path / "m.onnx")
    assert_agrees(runner, model, np.array([[-1e-45], [-0.0], [0], [1e-45]], np.float32))
    (trees,) = (node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.domain)
    (thresholds,) = (field.floats for field in trees.attribute if field.name == "nodes_values")
    assert set(thresholds) == {0}


@pytest.mark.sampled
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_fast_math_changes_no_answer(tmp_path, monkeypatch, compiler, offset):
    rows = pd.DataFrame(
        {"a": SIGNS[:, 0], "b": np.arange(150.0) % 7 + offset, "c": np.arange(150) % 3}
    )
    step = make_column_transformer((OrdinalEncoder(), ["c"]), remainder="passthrough")
    booster = boosted() if offset else xgboost().set_params(missing=1)
    target = 4 * (rows.a < 0) + 2 * rows.a.isna() + rows.b % 2 + rows.c + 3 * (rows.a == 1)
    model = make_pipeline(step, booster).fit(rows, target)
    thinwood.export(model, tmp_path / "m.c", rows)
    monkeypatch.setattr(strangers, "SANITISED", ["-O3", "-ffast-math"])
    monkeypatch.setattr(strangers, "program", lambda name: program(name.replace("gcc", compiler)))
    runner = strangers.C(tmp_path / "m.c")
    assert_agrees(runner, model, rows)
    assert np.isnan(runner.predict(rows.assign(c=np.where(rows.c, 9, np.nan)))).all()


@pytest.mark.parametrize("has_rows", [True, False])
def test_a_few_splits_among_latitudes_take_doubles(tmp_path, has_rows):
    lightgbm = pytest.importorskip("lightgbm")
    X = (48.85 + NORMAL[:100, :1] / 1000).round(6)
    model = lightgbm.LGBMRegressor(n_estimators=1, num_leaves=2, zero_as_missing=True, verbose=-1)
    model.fit(X, NORMAL[:100, 0])
    dtype, runner = exported(model, tmp_path / "model.onnx", X if has_rows else None)
    assert dtype == "float64"
    assert_agrees(runner, model, (48.849 + np.arange(2000)[:, None] / 1e6).round(6))


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_huge_number_is_refused_just_where_the_model_refuses_it(tmp_path, is_scaled, ending):
    """Only the scaler refuses infinity before a histogram booster, and only in its own column."""
    X = NORMAL.astype(np.float32)
    step = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    model = make_pipeline(step, boosted(2)) if is_scaled else ensemble.RandomForestRegressor(2)
    runner = exported(model.fit(X, X.sum(axis=1)), tmp_path / f"model{ending}", X)[1]
    taken = np.array([[1e30, 0], [0, -3e38], *([[0, np.inf]] if is_scaled else [])], np.float32)
    assert_agrees(runner, model, taken)
    for row in np.array([[np.inf, 0], [0, -np.inf]][: 2 - is_scaled], np.float32):
        with pytest.raises(ValueError, match="infinity"):
            model.predict([row])
        if ending in (".c", ".onnx"):
            assert np.isnan(runner.predict(row[None]))
        else:
            with pytest.raises(ValueError, match="too large for the model"):
                runner.predict(row[None])


def test_a_number_that_a_scaler_carries_past_float32_is_refused(tmp_path):
    X = NORMAL / 100
    model = make_pipeline(StandardScaler(), ensemble.RandomForestRegressor(2)).fit(X, X[:, 0])
    runner = exported(model, tmp_path / "model.py", X)[1]
    assert_agrees(runner, model, np.array([[1e36, 0]]))
    for predictor in (model, runner):
        with np.errstate(over="ignore"), pytest.raises(ValueError, match="too large"):
            predictor.predict(np.array([[1e37, 0]]))


def test_an_isotonic_step_in_the_last_digit_of_a_score_is_refused(tmp_path):
    forest = ensemble.RandomForestClassifier(3)
    model = CalibratedClassifierCV(forest, method="isotonic", cv=2).fit(NORMAL, NORMAL[:, 0] > 0)
    assert_agrees(thinwood.compile(model), model, NORMAL)
    model.calibrated_classifiers_[1].calibrators[0].fit([0, 1 / 3, 1 / 3 + 2e-15], [0, 0.1, 0.9])
    for serve in (thinwood.compile, lambda model: thinwood.export(model, tmp_path / "model.py")):
        with pytest.raises(thinwood.ThinwoodError, match="differ only by rounding"):
            serve(model)
