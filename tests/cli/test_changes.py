import json
import runpy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import recall_score


@pytest.fixture
def table(run, two_classes):
    X = pd.DataFrame(two_classes.X).add_prefix("x")
    y = np.where(two_classes.y & (X.x0 > -1), "fraud", "ok")
    X.assign(region=np.resize(["north", "<b>south"], len(y)), label=y).to_csv(
        "all.csv", index=False
    )
    X.to_csv("unlabelled.csv", index=False)
    for name, rows in (("named", X), ("nameless", X.to_numpy())):
        joblib.dump(RandomForestClassifier(40, random_state=0).fit(rows, y), f"{name}.joblib")
    return X, y


@pytest.mark.sampled
@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("command", ["prune --max-changed 0.05", "compress --max-nodes 80"])
def test_no_target_is_needed(run, command):
    figures = run(f"{command} unlabelled.csv --model named.joblib -o small.joblib --json").json
    assert figures["metric"] == "changed"
    assert 0 < figures["changes"]["share"] < 0.15


@pytest.mark.sampled
@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("model", ["named", "nameless"])
def test_a_segment_need_not_be_a_feature(run, model):
    command = f"prune all.csv --target label --model {model}.joblib -o small.joblib --size 5"
    changes = run(f"{command} --segments region,x1 --report page.html --json").json["changes"]
    assert [row["segment"] for row in changes["by_segment"]] == ["region"] * 2 + ["x1"] * 4
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;south" in page
    assert "<b>south" not in page


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "label"), [("", "fraud"), ("--pos-label ok", "ok")])
def test_the_positive_class_is_the_rarer_unless_named(run, table, two_classes, flag, label):
    X = pd.DataFrame(two_classes.X_new).add_prefix("x")
    y = np.where(two_classes.y_new & (X.x0 > -1), "fraud", "ok")
    X.assign(label=y).to_csv("new.csv", index=False)
    command = "prune all.csv --target label --model named.joblib -o small.joblib --size 5"
    figures = run(f"{command} --validation new.csv --metric recall {flag} --json").json
    expected = recall_score(y, joblib.load("small.joblib").predict(X), pos_label=label)
    assert figures["scores"]["recall"]["kept"] == pytest.approx(expected)


@pytest.mark.sampled
@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("command", ["prune --size 1", "compress --max-nodes 3"])
def test_a_ruined_model_is_saved_only_by_force(run, command):
    Path("small.joblib").write_text("last week's model")
    command += " all.csv --target label --model named.joblib -o small.joblib --json"
    refused = run(f"{command} --report page.html")
    figures = json.loads(refused.out)
    assert (refused.status, figures["output"], Path("page.html").exists()) == (1, None, True)
    assert figures["failures"][0] in refused.err
    assert Path("small.joblib").read_text() == "last week's model"
    assert run(f"{command} --force").json["failures"] == figures["failures"]
    assert hasattr(joblib.load("small.joblib"), "predict")


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["prune --size 20", "compress --max-nodes 200"])
def test_an_export_decides_at_the_threshold_of_its_summary(run, table, command):
    command += " all.csv --target label --model named.joblib --threshold 0.22 --force --json"
    assert "ignores the threshold" not in " ".join(run(f"{command} -o small.py").json["notes"])
    assert "ignores the threshold" in " ".join(run(f"{command} -o small.joblib").json["notes"])
    X, small = table[0], joblib.load("small.joblib")
    labels = runpy.run_path("small.py")["predict"](X.to_dict("records"))
    assert labels == np.where(small.predict_proba(X)[:, 0] >= 0.22, "fraud", "ok").tolist()
    assert labels != small.predict(X).tolist()
