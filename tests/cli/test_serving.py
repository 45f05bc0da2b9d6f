from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

import thinwood
from support import make_rows

X, y, _, _ = make_rows(3)
X, y = pd.DataFrame(X.round(3)).add_prefix("x"), np.array(["a", "b", "c"])[y]
FOREST = RandomForestClassifier(40, random_state=0).fit(X, y)


@pytest.fixture(autouse=True)
def files(run):
    X.assign(label=y).to_csv("rows.csv", index=False)
    joblib.dump(FOREST, "forest.joblib")


def test_prune_writes_onnx_that_predict_runs(run):
    pytest.importorskip("onnxruntime")
    figures = run(
        "prune rows.csv --target label --model forest.joblib --size 6 -o m.onnx --json"
    ).json
    assert figures["after"]["bytes"] == Path("m.onnx").stat().st_size
    assert run("predict rows.csv --model m.onnx --probabilities -o p.csv").status == 0
    printed, small = pd.read_csv("p.csv"), thinwood.subset(FOREST, figures["members"])
    assert printed.pop("prediction").tolist() == small.predict(X).tolist()
    np.testing.assert_allclose(printed, small.predict_proba(X), atol=1e-6)
    assert "for serving" in run("prune rows.csv --target label --model m.onnx -o n.onnx").err


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["prune", "compress"])
def test_a_budget_in_bytes_is_that_of_the_onnx_file(run, command):
    pytest.importorskip("onnxruntime")
    done = run(
        f"{command} rows.csv --target label --model forest.joblib --max-bytes 15kB -o m.onnx "
        "--force"
    )
    assert done.status == 0, done.err
    assert 8000 < Path("m.onnx").stat().st_size <= 15_000


def test_predict_compiles_trees_and_leaves_other_models_alone(run):
    n_copies = 20_000 // len(X) + 1  # fewer rows are not worth compiling for
    pd.concat([pd.read_csv("rows.csv")] * n_copies).to_csv("rows.csv", index=False)
    joblib.dump(BaggingClassifier(KNeighborsClassifier(), 2).fit(X, y), "knn.joblib")
    for name, engine in (("forest", "compiled"), ("knn", "model")):
        assert (
            run(f"predict rows.csv --model {name}.joblib -o p.csv --json").json["engine"] == engine
        )
        assert (
            pd.read_csv("p.csv").prediction.tolist()
            == joblib.load(f"{name}.joblib").predict(X).tolist() * n_copies
        )
    for command in ("predict rows.csv --confidence 0.9", "prune rows.csv --target label -o m.onnx"):
        refused = run(f"{command} --model knn.joblib")
        assert (refused.status, "KNeighborsClassifier" in refused.err) == (2, True)


def test_predict_reports_what_early_stopping_did(run):
    done = run("predict rows.csv --model forest.joblib --confidence 0.9 -o p.csv --json")
    polling = done.json["polling"]
    assert polling["mean_polled"] < polling["members"] / 2 == 20
    assert polling["disagreement"] == np.mean(pd.read_csv("p.csv").prediction != FOREST.predict(X))
    assert (
        run("predict rows.csv --model forest.joblib --confidence 0.9 --probabilities").status == 2
    )


def test_a_pool_with_text_columns_goes_to_onnx_and_back(run):
    pytest.importorskip("onnxruntime")
    X.assign(size=np.where(X.x0 > 0, "007", np.where(X.x1 > 0, "big", None)), label=y).to_csv(
        "rows.csv", index=False
    )
    printed = []
    for name in ("m.joblib", "m.onnx"):
        done = run(f"prune rows.csv --target label --pool forest --pool-size 9 --size 5 -o {name}")
        assert done.status == 0, done.err
        printed.append(run(f"predict rows.csv --model {name}").out)
    assert printed[0] == printed[1] != ""


def test_a_budget_in_time_is_that_of_onnxruntime(run, monkeypatch):
    pytest.importorskip("onnxruntime")
    timed = []
    monkeypatch.setattr(
        "thinwood._search.cost.median_seconds", lambda call, *_: timed.append(call) or 1e-6
    )
    run("prune rows.csv --target label --model forest.joblib --max-latency 1ms -o m.onnx")
    # Members are timed alone only to steer the choice.
    assert {call.func.__qualname__ for call in timed} == {"OnnxModel.run", "Forest.member_output"}
