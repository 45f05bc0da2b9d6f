"""`thinwood diff` and `thinwood predict --reasons`."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import thinwood
from support.booster_zoo import lgb, make_rows
from thinwood._tables import pieces

(X, Y), (NEW, NEW_Y) = make_rows(0, 1200), make_rows(1, 2000)
STEPS = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
OLD = make_pipeline(STEPS, RandomForestClassifier(20, random_state=0)).fit(X, Y["words"])
COLUMNS = ["kind", "c", "first one"]
OTHER = lgb.LGBMClassifier(n_estimators=9, verbose=-1).fit(X[COLUMNS], Y["words"])
CHANGED = OLD.predict(NEW) != OTHER.predict(NEW[COLUMNS])
TABLE = NEW.assign(target=NEW_Y["words"], note=[f'=say "{at}",\nplease' for at in range(2000)])
COMMAND = "diff old.joblib other.joblib {} --target target"


@pytest.fixture(autouse=True)
def files(run):
    joblib.dump(OLD, "old.joblib")
    joblib.dump(OTHER, "other.joblib")
    TABLE.to_csv("new.csv", index=False)


@pytest.mark.slow
def test_the_exit_status(run):
    command = COMMAND.format("new.csv")
    limits = {"": 0, "--max-changed 90%": 0, "--max-changed 1%": 1, "--max-changed 2": 2}
    limits |= {"--tolerance 0.5 --confidence 0.9": 0, "--each-segment": 2, "--segments no": 2}
    assert {flags: run(f"{command} {flags}").status for flags in limits} == limits
    failed = run(f"{command} --max-changed 1% --json -o most.csv --top 7 --report page.html")
    figures = json.loads(failed.out)
    assert figures["passed"] is False
    assert figures["changes"]["share"] == pytest.approx(CHANGED.mean())
    most = pd.read_csv("most.csv")
    assert CHANGED[most["row"]].sum() == 7
    assert list(most["note"]) == [f"'{note}" for note in TABLE["note"][most["row"]]]
    assert "Failed." in Path("page.html").read_text("utf-8")


def test_c_that_names_no_category_of_a_column_is_compared(run):
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    steps = make_column_transformer((text, ["kind"]), ("passthrough", ["c"]))
    model = make_pipeline(steps, RandomForestClassifier(3, max_depth=1, max_features=None))
    rows = X[["kind", "c"]].astype({"kind": str})
    joblib.dump(model.fit(rows, rows["c"] > 0), "stumps.joblib")
    thinwood.export(model, "stumps.c", rows)
    assert "placeholder" in Path("stumps.h").read_text()
    assert run("diff stumps.joblib stumps.c new.csv --max-changed 0").status == 0


def test_a_threshold_on_words_asks_for_the_class(run):
    error = run("predict new.csv --model old.joblib --threshold 0.2").err
    assert "--threshold needs --pos-label" in error


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "european.csv", "t.parquet", "folder"])
def test_a_large_file_is_streamed(run, monkeypatch, name):
    if name == "european.csv":
        text = TABLE.to_csv(index=False, sep=";", decimal=",")
        Path(name).write_text(f"A title\n\n{text}", "utf-16")
    elif ".csv" in name:
        TABLE.to_csv(name, index=False)
    else:
        pytest.importorskip("pyarrow")
        TABLE.to_parquet(name, **{"partition_cols": ["kind"]} if name == "folder" else {})
    command = f"{COMMAND.format(name)} --segments kind --json -o most.csv"
    expected, most = run(command).json, pd.read_csv("most.csv")
    monkeypatch.setattr(pieces, "_BYTES_OF_A_PIECE", 12_000)
    schema = thinwood._tables.table.TableSchema()
    assert len(list(pieces.in_pieces(Path(name), pieces.Dialect(), schema))) > 3
    streamed = run(command).json
    assert expected["changes"]["share"] == pytest.approx(CHANGED.mean())
    for key in "changes", "scores", "regions":
        assert streamed[key] == expected[key]
    pd.testing.assert_frame_equal(pd.read_csv("most.csv"), most)


@pytest.mark.slow
def test_streamed_training_rows_are_noticed(run, monkeypatch):
    X.assign(target=Y["words"]).to_csv("train.csv", index=False)
    monkeypatch.setattr(pieces, "_BYTES_OF_A_PIECE", 5000)
    figures = run(f"{COMMAND.format('train.csv')} --json").json
    assert figures["rows"]["kind"] == "training"
    assert figures["changed_on_synthetic_rows"] == pytest.approx(CHANGED.mean(), abs=0.1)
    assert run(f"{COMMAND.format('train.csv')} --tolerance 50%").status == 2


@pytest.mark.sampled
@pytest.mark.parametrize("file", ["m.py", "m.js", "m.c", "m.onnx"])
def test_an_export_is_the_same_as_its_model(run, file):
    if thinwood.export(OTHER, file, X[COLUMNS]).was_run:
        assert run(f"diff other.joblib {file} new.csv --max-changed 0").status == 0
        assert run(f"diff {file} old.joblib new.csv --target target --max-changed 0").status == 1


def test_a_function_and_files_that_cannot_be_run(run):
    Path("house_rule.py").write_text("def grade(rows):\n    return ['low'] * len(rows)\n")
    figures = run("diff old.joblib house_rule:grade new.csv --json").json
    assert figures["changes"]["share"] == pytest.approx(np.mean(OLD.predict(NEW) != "low"))
    thinwood.export(OTHER, "m.sql", X[COLUMNS])
    for name, message in ("m.sql", "only ONNX, Python"), ("house_rule.py", "model"):
        status, _, error = run(f"diff old.joblib {name} new.csv")
        assert (status, message in error) == (2, True)


@pytest.mark.slow
def test_reasons(run):
    assert run("predict new.csv --model old.joblib --reasons 2 -o out.csv").status == 0
    table, fast = pd.read_csv("out.csv"), thinwood.compile(OLD)
    codes = OLD.classes_.searchsorted(table["prediction"])
    values = fast.contributions(NEW)[np.arange(2000), codes, :-1]
    assert list(table["reason_1"]) == list(NEW.columns[values.argmax(axis=1)])
    second = np.sort(values)[:, -2]
    np.testing.assert_allclose(
        table["contribution_2"], np.where(second > 0, second, np.nan), atol=1e-12
    )
    run(
        "predict new.csv --model old.joblib --reasons 1 --threshold 0.12 --pos-label low -o out.csv"
    )
    table, is_low = pd.read_csv("out.csv", na_filter=False), OLD.predict_proba(NEW)[:, 1] >= 0.12
    assert list(table["prediction"] == "low") == list(is_low)
    values = fast.contributions(NEW[is_low])[:, 1, :-1]
    expected = np.where(values.max(axis=1) > 0, NEW.columns[values.argmax(axis=1)], "")
    assert list(table["reason_1"][is_low]) == list(expected)
    joblib.dump(LogisticRegression().fit(X[["c"]], Y["two"]), "line.joblib")
    assert "LogisticRegression" in run("predict new.csv --model line.joblib --reasons 2").err


@pytest.mark.slow
def test_a_model_of_few_columns_needs_only_those(run):
    result = thinwood.compress(OLD, X, Y["words"], max_features=2, max_nodes=60)
    joblib.dump(result.model, "few.joblib")
    NEW[result.features].to_csv("few.csv", index=False)
    assert run("predict few.csv --model few.joblib -o out.csv").status == 0
    assert list(pd.read_csv("out.csv")["prediction"]) == list(result.model.predict(NEW))
    assert run("export few.joblib -o few.py --data few.csv").status == 0


@pytest.mark.slow
def test_pieces_agree_on_what_is_text_and_what_is_empty(run, monkeypatch):
    monkeypatch.setattr(pieces, "_BYTES_OF_A_PIECE", 12_000)
    TABLE.assign(shop=["01"] * 1900 + ["north"] * 100).to_csv("shops.csv", index=False)
    changes = run(f"{COMMAND.format('shops.csv')} --segments shop --json").json["changes"]
    assert {part["value"]: part["rows"] for part in changes["by_segment"]} == {
        "01": 1900,
        "north": 100,
    }
    for n_empty, status in (1500, 0), (2000, 2):
        TABLE.assign(c=TABLE["c"][n_empty:]).to_csv("gaps.csv", index=False)
        assert run(COMMAND.format("gaps.csv")).status == status


@pytest.mark.slow
def test_models_with_other_columns_need_a_header(run):
    joblib.dump(lgb.LGBMClassifier(verbose=-1).fit(X[COLUMNS[::-1]], Y["words"]), "old.joblib")
    NEW[COLUMNS].to_csv("bare.csv", index=False, header=False)
    assert run("diff other.joblib old.joblib bare.csv --no-header").status == 2
