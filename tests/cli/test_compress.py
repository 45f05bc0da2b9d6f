import runpy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.naive_bayes import GaussianNB

import thinwood


@pytest.mark.slow
def test_compress_then_predict(run, three_classes):
    X, y = pd.DataFrame(three_classes.X).add_prefix("x"), three_classes.y
    X.assign(label=y).to_csv("data.csv", index=False)
    joblib.dump(RandomForestClassifier(20, random_state=0).fit(X, y), "forest.joblib")
    command = "compress data.csv --target label --model forest.joblib -o small.joblib"
    figures = run(f"{command} --max-nodes 100 --json").json
    assert (figures["unit"], figures["measured_on"]) == ("nodes", "out-of-bag")
    assert figures["after"]["nodes"] <= 100
    assert figures["after"]["bytes"] == Path("small.joblib").stat().st_size
    printed = run("predict data.csv --model small.joblib").out.split()[1:]
    assert printed == [str(label) for label in joblib.load("small.joblib").predict(X)]

    refused = run(f"{command} --max-bytes 10")
    assert (refused.status, "smallest model needs" in refused.err) == (2, True)


def test_a_pool_is_trained_and_comes_back_as_a_booster(run, three_classes):
    X = pd.DataFrame(three_classes.X).add_prefix("x").assign(kind=np.resize(["a", "b"], 400))
    X.assign(label=np.array(["low", "mid", "high"])[three_classes.y]).to_csv("a.csv", index=False)
    command = "compress a.csv --target label --pool forest --pool-size 20 --container booster"
    figures = run(f"{command} --max-nodes 150 -o small.joblib --json").json
    small = joblib.load("small.joblib")
    assert (figures["before"]["members"], figures["learn_from"]) == (20, "labels")
    assert figures["after"]["nodes"] <= 150
    assert type(small[-1]) is HistGradientBoostingClassifier
    assert run("predict a.csv --model small.joblib").out.split()[1:] == list(small.predict(X))


TEACHER = """
import pandas as pd

def score(table):
    if __name__ == "mine":
        print("which must not spoil the JSON")
    share = 1 / (1 + 2.7 ** (-3 * table.x0 - 4 * (table.kind == "a") + 2))
    return pd.DataFrame({"no": 1 - share, "yes": share})

def value(table):
    return 2 * table.x0 + (table.kind == "a")

def noise(table):
    return pd.util.hash_pandas_object(table, index=False) % 1000 / 7
"""


@pytest.fixture
def teacher(run, two_classes, monkeypatch):
    """The functions of mine.py, and the features of data.csv."""
    X = pd.DataFrame(two_classes.X[:, :3]).add_prefix("x")
    X["kind"] = np.where(two_classes.X[:, 3] > 0, "a", "b")
    Path("mine.py").write_text(TEACHER)
    monkeypatch.syspath_prepend(Path.cwd())
    return runpy.run_path("mine.py"), X


@pytest.mark.slow
def test_a_function_teaches_and_its_student_is_exported(run, teacher):
    functions, X = teacher
    labels = functions["score"](X).idxmax(axis=1)
    X.assign(id=range(400), label=labels).to_csv("data.csv", index=False)
    command = "compress data.csv --target label --model mine:score --rows unseen -o small.py"
    figures = run(
        f"{command} --max-bytes 30kB --max-queries 3000 --pos-label yes --rival --json"
    ).json
    assert figures["runner_up"]["kind"] != figures["student"]
    assert figures["rival"]["size"]["nodes"] > 0
    assert (runpy.run_path("small.py")["predict"](X.to_dict("records")) == labels).mean() > 0.95


@pytest.mark.slow
def test_a_function_of_values_gives_a_network(run, teacher):
    functions, X = teacher
    X.assign(y=(y := functions["value"](X))).to_csv("data.csv", index=False)
    command = "compress data.csv --target y --model mine:value --student network --max-bytes 9kB"
    assert run(f"{command} -o small.skops").status == 0
    printed = run("predict data.csv --model small.skops").out.split()[1:]
    assert np.corrcoef(np.array(printed, float), y)[0, 1] > 0.99


@pytest.mark.parametrize("student", ["trees", "network"])
def test_a_category_that_the_student_does_not_use_is_not_new(run, student):
    towns = np.resize(["Oslo", "Lima", "Kyiv", "Rome", None, "Baku"], 300)
    X = pd.DataFrame({"town": pd.Series(towns, dtype=str), "side": np.resize([*"abbbb"], 300)})
    model = thinwood.compress(
        lambda rows: 1.0 * (rows.town == "Oslo") + 2.5 * (rows.side == "a"),
        X,
        student=student,
        max_bytes="9kB",
    ).model
    joblib.dump(model, "small.joblib")
    X.to_csv("data.csv", index=False)
    outcome = run("predict data.csv --model small.joblib")
    np.testing.assert_allclose(np.array(outcome.out.split()[1:], float), model.predict(X), 1e-5)
    assert "new to the model" not in outcome.err
    X.assign(side=X["side"].str.upper()).to_csv("data.csv", index=False)
    assert "new to the model" in run("predict data.csv --model small.joblib").err


def test_a_function_that_comes_back_is_not_saved(run, teacher):
    teacher[1].to_csv("data.csv", index=False)
    outcome = run("compress data.csv --model mine:noise --student trees -o small.joblib")
    assert "the original came back" in outcome.err
    assert outcome.status == 1
    assert not Path("small.joblib").exists()


def test_a_stack_is_compressed_from_its_file(run, two_classes):
    X, y = pd.DataFrame(two_classes.X).add_prefix("x"), two_classes.y
    X.assign(label=y).to_csv("data.csv", index=False)
    members = [("a", RandomForestClassifier(5, max_depth=3)), ("b", GaussianNB())]
    joblib.dump(stack := StackingClassifier(members, cv=2).fit(X, y), "stack.joblib")
    command = (
        "compress data.csv --target label --model stack.joblib --max-nodes 300 -o small.joblib"
    )
    assert run(f"{command} --json").json["after"]["nodes"] <= 300
    assert (joblib.load("small.joblib").predict(X) == stack.predict(X)).mean() > 0.9
