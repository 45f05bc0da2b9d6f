from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from support import make_rows, targets
from support.strangers import RUNNERS, assert_agrees

X, y, *_ = make_rows(2)
X = pd.DataFrame((8 * X).round()).add_prefix("x").assign(kind=np.where(y, "007", "a b"))
X.loc[::3, "kind"] = "c"


@pytest.fixture
def model(run):
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    model = make_pipeline(encode, RandomForestClassifier(20, random_state=0)).fit(X, y)
    joblib.dump(model, "model.joblib")
    X.assign(y=y).to_csv("data.csv", index=False)
    return model


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_export(run, model, ending):
    figures = run(f"export model.joblib -o m{ending} --data data.csv --json").json
    assert (figures["was_run"], figures["rows"], figures["changed"]) == (True, len(X), None)
    assert_agrees(RUNNERS[ending](Path(f"m{ending}").resolve()), model, X)
    predicted = run(f"predict data.csv --model m{ending}")
    if ending == ".onnx":
        assert predicted.out.split()[1:] == list(map(str, model.predict(X)))
    else:
        assert (predicted.status, "is source code" in predicted.err) == (2, True)


def test_a_threshold_is_for_the_class_that_is_named(run, model):
    assert (
        run("export model.joblib -o m.py --data data.csv --threshold 0.9 --pos-label 0").status == 0
    )
    wanted = np.where(model.predict_proba(X)[:, 0] >= 0.9, 0, 1).tolist()
    assert RUNNERS[".py"]("m.py").predict(X).tolist() == wanted != model.predict(X).tolist()


def test_rounding_is_reported_and_no_input_is_replaced(run, model):
    assert (
        "to 8 bits changed 0.00%"
        in run("export model.joblib -o m.c --data data.csv --leaf-bits 8").out
    )
    Path("data.csv").rename("m.h")
    assert "would replace m.h" in run("export model.joblib -o m.c --data m.h").err


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["prune", "compress", "compress --leaf-bits 8"])
def test_a_budget_is_that_of_the_c_that_is_written(run, model, command):
    flags = "data.csv --target y --model model.joblib --max-bytes 1700 -o small.c --json"
    figures = run(f"{command} {flags}").json
    assert 1400 < figures["after"]["bytes"] <= 1700
    assert np.mean(RUNNERS[".c"](Path("small.c").resolve()).predict(X).astype(int) == y) > 0.85


@pytest.mark.slow
def test_sql_and_packages_from_the_command_line(run, two_classes):
    rows = pd.DataFrame(two_classes.X).add_prefix("x")
    rows.assign(label=two_classes.y).to_csv("train.csv", index=False)
    joblib.dump(forest := RandomForestClassifier(9).fit(rows, two_classes.y), "forest.joblib")
    assert run("export forest.joblib -o a.sql --dialect duckdb --json").json["format"] == "sql"
    assert targets.DuckDB(Path("a.sql")).predict(rows).tolist() == forest.predict(rows).tolist()
    command = "compress train.csv --target label --model forest.joblib --max-bytes 6kB"
    assert run(f"{command} -o b.sql --table shop.orders").status == 0
    assert 'FROM "shop"."orders"' in Path("b.sql").read_text()
    assert 3000 < Path("b.sql").stat().st_size <= 6000
    refused = run(f"{command} -o b.py --package a")
    assert (refused.status, "has no package" in refused.err) == (2, True)
