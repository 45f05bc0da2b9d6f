from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import thinwood
from support import make_case

CASE = make_case(5, 120, 4, 3)
RNG = np.random.default_rng(0)


def blend(run, table, options=""):
    table.assign(id=range(len(table))).to_csv("oof.csv", index=False)
    table.drop(columns="y").iloc[:, ::-1].to_csv("new.csv", index=False)
    command = f"select oof.csv --target y --ignore id --apply new.csv -o out.csv --json {options}"
    return run(command).json, pd.read_csv(
        "out.csv", keep_default_na=False, dtype={"prediction": str}
    )


@pytest.mark.parametrize(
    "labels", [["NA", "007", "x"], ["01", "02", "03"], ["1", "2", "3"]], ids=str
)
def test_labels(run, labels):
    votes, y = (
        pd.DataFrame(np.array(labels)[CASE.labels], columns=list("abcd")),
        np.array(labels)[CASE.y],
    )
    figures, written = blend(run, votes.assign(y=y), "--method epic --size 3")
    expected = thinwood.select(votes, y, method="epic", size=3)
    assert (figures["members"], figures["names"]) == (expected.members.tolist(), expected.names)
    assert (written.prediction == expected.combine(votes)).all()


@pytest.mark.parametrize(
    ("y", "metric"), [(np.array(["no", "yes"])[CASE.y % 2], "roc_auc"), (RNG.random(120), "rmse")]
)
def test_probabilities_and_values(run, y, metric):
    table = pd.DataFrame(RNG.random((120, 4)), columns=list("abcd"))
    options = f"--method greedy --bags 3 --metric {metric} --report r.html"
    figures, written = blend(run, table.assign(y=y), options)
    expected = table[figures["names"]] @ figures["weights"]
    assert written.prediction.astype(float).to_numpy() == pytest.approx(expected.to_numpy())
    assert figures["scores"][metric]["best_member"] > 0
    assert "Plain average" in Path("r.html").read_text("utf-8")


def test_probabilities_by_member_and_class(run):
    probabilities = RNG.dirichlet(np.ones(3), (120, 4))
    columns = [f"{member}:{label}" for member in "abcd" for label in (30, 10, 20)]
    table = pd.DataFrame(probabilities.reshape(120, -1), columns=columns).assign(y=10 * CASE.y + 10)
    figures, written = blend(run, table, "--size 2")
    expected = thinwood.select(probabilities, table.y, size=2, classes=[30, 10, 20])
    assert figures["members"] == expected.members.tolist()
    blended = written[["probability_30", "probability_10", "probability_20"]].to_numpy()
    assert blended == pytest.approx(expected.combine(probabilities))


def test_an_id_column_is_not_taken_for_a_member(run):
    pd.DataFrame(CASE.labels).assign(y=CASE.y, id=range(120)).to_csv("oof.csv", index=False)
    outcome = run("select oof.csv --target y --size 2")
    assert "Leaving out 'id'" in outcome.err
    assert f"of {CASE.n_members} members" in outcome.out


def test_a_regression_pool_with_weights_groups_and_a_budget(run):
    table = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["a", "b"])
    table = table.assign(y=table.a**2, w=RNG.integers(1, 3, 300), site=np.arange(300) // 10)
    table[:200].to_csv("data.csv", index=False)
    table[200:].drop(columns="site").to_csv("new.csv", index=False)
    options = "--weights w --groups site --validation new.csv --max-bytes 100kB --metric mae"
    command = (
        f"prune data.csv --target y --pool forest --pool-size 20 {options} -o m --report r.html"
    )
    figures, model = run(f"{command} --json").json, joblib.load("m")
    errors = abs(model.predict(table[200:][["a", "b"]]) - table.y[200:])
    assert figures["scores"]["mae"]["kept"] == pytest.approx(
        np.average(errors, weights=table.w[200:])
    )
    assert Path("m").stat().st_size <= 100_000 < figures["before"]["bytes"]
    assert Path("r.html").exists()
