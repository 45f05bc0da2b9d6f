"""Boosters on the command line, in their own files."""

import io
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import thinwood
from thinwood._files.registry import load_model

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")

PRUNE = "prune data.csv --target label"
XGB = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 8, "num_leaves": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}


@pytest.fixture
def data(run):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "a size": rng.normal(size=300).round(2),
            "post code": pd.Categorical(rng.choice(["007", "12", "NA", "b"], 300)),
            "floor": pd.Categorical(rng.choice([3, 10, 40], 300)),
        }
    )
    score = X["a size"] + 2 * (X["post code"] == "12") + (X.floor == 40)
    y = np.digitize(score, [0, 1.5])
    X.assign(label=y).iloc[:, ::-1].to_csv("data.csv", index=False)
    return X, y


def save(name, X, y):
    if name.startswith("hist"):
        model = HistGradientBoostingClassifier(max_iter=8).fit(X, y)
    elif name.startswith("lgb"):
        model = lgb.LGBMClassifier(**LGB).fit(X, y)
    else:
        model = xgb.XGBClassifier(**XGB).fit(X, y)
    if name.endswith(".joblib"):
        joblib.dump(model, name)
    else:
        (model if name.startswith("xgb.") else model._Booster).save_model(name)


def probabilities(name, X):
    if name.endswith(".joblib"):
        return joblib.load(name).predict_proba(X)
    if name.endswith(".txt"):
        return lgb.Booster(model_file=name).predict(X)
    return xgb.Booster(model_file=name).inplace_predict(X)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "name",
    ["xgb.json", "xgb.ubj", "bare.json", "lgb.txt", "xgb.joblib", "lgb.joblib", "hist.joblib"],
)
def test_a_file_comes_back_in_its_own_format_and_within_its_budget(run, data, name):
    X, y = data
    save(name, X, y)
    output, limit = f"small-{name}", int(0.7 * Path(name).stat().st_size)
    figures = run(f"{PRUNE} --model {name} -o {output} --max-bytes {limit} --json").json
    assert figures["rows"]["kind"] == "training"
    assert figures["after"]["bytes"] == pytest.approx(Path(output).stat().st_size, rel=0.01)
    assert Path(output).stat().st_size <= limit
    assert Path(output).read_bytes()[:2] == Path(name).read_bytes()[:2]

    # These rows hold only some categories, and those look like numbers.
    batch = X[(X["post code"] == "12") & (X.floor != 3)]
    batch.to_csv("batch.csv", index=False)
    printed = pd.read_csv(
        io.StringIO(run(f"predict batch.csv --model {output} --probabilities").out)
    )
    expected = probabilities(output, batch)
    np.testing.assert_allclose(printed.iloc[:, 1:], expected, atol=1e-6)
    np.testing.assert_array_equal(printed.prediction, expected.argmax(axis=1))


def test_a_file_from_an_xgboost_wrapper_stops_at_its_best_round(run, data):
    X, y = data
    model = xgb.XGBRegressor(**XGB, early_stopping_rounds=3)
    model.fit(X, y, eval_set=[(X, 2 - y)], verbose=False).save_model("model.json")
    figures = run(f"{PRUNE} --model model.json -o small.ubj --size 1 --json").json
    assert figures["before"]["members"] == 1 < model.get_booster().num_boosted_rounds()
    small = xgb.XGBRegressor()
    small.load_model("small.ubj")
    np.testing.assert_allclose(small.predict(X), model.predict(X), rtol=1e-6)


def test_the_content_tells_the_format_and_stale_sizes_do_no_harm(run, data):
    save("lgb.txt", *data)
    text = Path("lgb.txt").read_text().replace("tree_sizes=", "tree_sizes=1")
    Path("lgb.model").write_text(text, newline="\r\n")
    assert run(f"{PRUNE} --model lgb.model -o small.model --size 2").status == 0
    assert lgb.Booster(model_file="small.model").num_trees() == 6


def test_a_new_category_is_named_and_read_as_missing(run, data):
    save("xgb.json", *data)
    Path("new.csv").write_text("a size,post code,floor\n0.5,zz,3\n0.5,,3\n")
    outcome = run("predict new.csv --model xgb.json --probabilities")
    assert "'zz'" in outcome.err
    assert outcome.out.splitlines()[1] == outcome.out.splitlines()[2]


@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("lgb.txt", "small.json", "ending .txt"),
        ("xgb.json", "small.txt", "ending .json"),
        ("xgb.json", "small.json.gz", "ending .json"),
        ("xgb.joblib", "small.json", "ending .joblib"),
    ],
)
def test_an_ending_that_names_another_format_is_refused(run, data, name, output, message):
    save(name, *data)
    assert message in run(f"{PRUNE} --model {name} -o {output} --size 2").err
    assert not Path(output).exists()


@pytest.mark.parametrize("name", ["lgb.txt", "xgb.json"])
def test_half_a_file_or_a_missing_library_is_explained(run, data, name, monkeypatch):
    save(name, *data)
    Path(name).write_bytes(Path(name).read_bytes()[:2000])
    assert "Pass a whole file" in run(f"predict data.csv --model {name}").err
    for library in ("lightgbm", "xgboost"):
        monkeypatch.setitem(sys.modules, library, None)
    assert "pip install" in run(f"predict data.csv --model {name}").err


def test_categories_that_xgboost_stores_cut_short(run, data, tmp_path):
    X, y = data
    X = X.assign(floor=X.floor.cat.rename_categories(["é", "b", "c"]))
    save("xgb.json", X, y)
    assert "categories of 'floor'" in run("predict data.csv --model xgb.json").err
    model = load_model(tmp_path / "xgb.json", print)
    with pytest.raises(TypeError, match="beyond ASCII"):
        thinwood.compile(model)
    assert thinwood.export(model, tmp_path / "model.py", X).was_run


@pytest.mark.slow
def test_no_booster_library_is_imported_until_it_is_met():
    code = (
        "import sys, thinwood._api.selection, thinwood._files;"
        "sys.exit(bool({'xgboost', 'lightgbm', 'catboost'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
