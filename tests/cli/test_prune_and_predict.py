import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import thinwood

PRUNE = "prune data.csv --target label --model forest.joblib --size 4"


@pytest.fixture
def files(run, three_classes):
    X = pd.DataFrame(three_classes.X).add_prefix("x")
    y = np.array(["NA", "007", "None"])[three_classes.y]
    X.assign(label=y, id=range(len(y))).iloc[:, ::-1].to_csv("data.csv", index=False)
    forest = RandomForestClassifier(20, random_state=0).fit(X, y)
    joblib.dump(forest, "forest.joblib")
    return forest, X, y


def test_prune_then_predict(run, files):
    forest, X, y = files
    figures = run(f"{PRUNE} --method epic -o small.joblib --json").json
    expected = thinwood.prune(forest, X, y, method="epic", size=4)
    assert figures["members"] == expected.members.tolist()
    assert (figures["rows"]["kind"], figures["measured_on"]) == ("training", "out-of-bag")
    assert figures["after"]["bytes"] == Path("small.joblib").stat().st_size

    assert run("predict data.csv --model small.joblib --probabilities -o out.csv").status == 0
    written = pd.read_csv("out.csv", keep_default_na=False)
    assert (written.pop("prediction") == expected.model.predict(X)).all()
    assert written.to_numpy() == pytest.approx(expected.model.predict_proba(X))


def test_a_trained_pool_predicts_from_the_raw_file(run):
    code = np.resize(["7", "x", "8"], 90)
    table = pd.DataFrame({"code": code, "size": np.nan, "y": np.where(code == "7", "=1+1", "-1")})
    table.to_csv("data.csv", index=False)
    outcome = run("prune data.csv --target y --pool forest --pool-size 20 --size 0.25 -o m.joblib")
    assert "Kept 5 of 20 trees" in outcome.out
    Path("new.csv").write_text("size,code\n1,7\n1,8\n")
    assert run("predict new.csv --model m.joblib").out.split() == ["prediction", "'=1+1", "-1"]


def test_numeric_labels_match_however_they_are_spelled(run, two_classes):
    X, y = two_classes[:2]
    joblib.dump(RandomForestClassifier(20, random_state=0).fit(X, y), "forest.joblib")
    pd.DataFrame(X).assign(label=y.astype(float)).to_csv("data.csv", index=False)
    assert run(f"{PRUNE} -o small.joblib --force --json").json["rows"]["kind"] == "training"


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{PRUNE} -o forest.joblib", "would replace forest.joblib"),
        (f"{PRUNE} -o ./data.csv", "would replace data.csv"),
        (f"{PRUNE} -o missing/small.joblib", "Cannot write"),
        (f"{PRUNE} -o small.pmml", "under a .pmml name"),
        (f"{PRUNE} -o .", "is a folder"),
        (f"{PRUNE} -o out --pool forest", "either --model"),
        (f"{PRUNE} -o out --size 21", "count from 1 to 20"),
        (f"{PRUNE} -o out --size many", "--size is 'many', but a number is needed"),
        (f"{PRUNE} -o out --method best", "Unknown method 'best'"),
        (f"{PRUNE} -o out --target class", "no column 'class'"),
        (f"{PRUNE} -o out --target id", "the model's classes are"),
        (f"{PRUNE} -o out --model data.csv", "not a model that loads here"),
        (f"{PRUNE} -o out --model none.joblib", "no model file"),
        ("prune none.csv --target y --pool forest -o out", "no data file"),
        ("prune data.csv --target label --pool wood -o out", "Unknown pool 'wood'"),
        ("predict forest.joblib --model forest.joblib -o out", "Cannot read forest.joblib"),
        ("predict data.csv --model forest.joblib -o data.csv", "would replace"),
        ("predict data.csv --model forest.joblib --target x0", "'x0' is one of the model's inputs"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(run, files, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run(command)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_file_that_predicts_wrongly_never_replaces_the_old_one(run, files, monkeypatch):
    Path("small.joblib").write_text("earlier")
    dump = joblib.dump
    monkeypatch.setattr(joblib, "dump", lambda model, path: dump(files[0], path))
    outcome = run(f"{PRUNE} -o small.joblib")
    assert (outcome.status, "the saved file differ" in outcome.err) == (2, True)
    assert Path("small.joblib").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 3


@pytest.mark.slow
def test_demo(run):
    figures = run("demo --json").json
    assert figures["pruned"]["members"] == figures["arbitrary"]["members"]
    assert figures["whole"]["bytes"] > 5 * figures["pruned"]["bytes"]
    assert figures["pruned"]["accuracy"] > figures["whole"]["accuracy"] - 0.02
    assert figures["whole"]["nodes"] >= 100 * figures["compressed"]["nodes"]
    assert figures["compressed"]["accuracy"] > 0.9


def test_help_loads_no_numerical_library():
    program = "import sys, thinwood._cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_help_lists_every_method(run):
    words = run("prune --help").out.replace(",", " ").replace(".", " ").split()
    assert set(thinwood.methods.names()) <= set(words)


def test_categories_are_not_read_by_their_looks(run):
    table = pd.DataFrame(
        {"doors": np.resize(["2", "4", "5+"], 60), "kind": np.resize(["None", "a"], 60)}
    )
    y = (table.doors == "2") ^ (table.kind == "None")
    encode = make_pipeline(
        SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer((encode, ["doors", "kind"]))
    joblib.dump(
        make_pipeline(columns, RandomForestClassifier(random_state=0)).fit(table, y), "m.joblib"
    )
    Path("new.csv").write_text("doors,kind\n2,None\n4,None\n2,a\n3,a\n")
    outcome = run("predict new.csv --model m.joblib")
    assert outcome.out.split()[1:4] == ["False", "True", "True"]
    assert "'doors' has values new to the model: '3'" in outcome.err


@pytest.mark.parametrize("labels", ["01 1 007", "1.1 1.10 2", "12345678901234567890 1 2", "-1 0 1"])
def test_a_trained_pool_gives_labels_back_as_they_came(run, labels):
    rows = [f"{row},{row % 3},{labels.split()[row % 3]}" for row in range(30)]
    Path("data.csv").write_text("\n".join([",x,y", *rows]))
    assert (
        "no name" in run("prune data.csv --target y --pool forest --pool-size 9 --size 3 -o m").err
    )
    assert run("predict data.csv --model m").out.split()[1:4] == labels.split()


def test_one_odd_cell_does_not_turn_numbers_into_categories(run):
    Path("data.csv").write_text(
        "x,y\n" + "".join(f"{row},{row % 2}\n" for row in range(30)) + "#REF!,0"
    )
    assert "'#REF!' in data row 31" in run("prune data.csv --target y --pool forest -o m").err
