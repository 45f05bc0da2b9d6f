from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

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


def save_members(layout, outputs, y):
    """Write (rows, members, classes) outputs, and return the command that blends them."""
    pd.DataFrame({"y": y}).to_csv("truth.csv", index=False)
    tables = {f"m{at}": pd.DataFrame(one) for at, one in enumerate(outputs.swapaxes(0, 1))}
    if layout in ("table", "lone"):
        wide = pd.concat([table.add_prefix(f"{name}:") for name, table in tables.items()], axis=1)
        (wide.assign(y=y) if layout == "table" else wide).to_csv("oof.csv", index=False)
    else:
        Path("oof").mkdir()
        for name, table in tables.items():
            if layout == "npy":
                np.save(f"oof/{name}.npy", table)
            else:
                table.add_prefix("out_").to_csv(f"oof/{name}.csv", index=False)
    source = "oof.csv" if layout in ("table", "lone") else "oof"
    truth = "" if layout == "table" else "--truth truth.csv"
    return f"select {source} {truth} --target y --method unp --size 2 --apply {source} -o out.csv"


@pytest.mark.sampled
@pytest.mark.parametrize("layout", ["table", "lone", "csv", "npy"])
@pytest.mark.parametrize("n_classes", [2, 3, 100])
def test_logits_are_applied_as_probabilities(run, layout, n_classes):
    y = np.arange(200) % n_classes
    logits = 3 * np.eye(n_classes)[y][:, None] + np.random.default_rng(0).normal(
        size=(200, 2, n_classes)
    )
    command = save_members(layout, logits, y)
    assert "--kind logits" in run(command).err
    expected = softmax(logits, axis=2).mean(axis=1)
    scores = run(f"{command} --kind logits --json").json["scores"]
    assert scores["accuracy"]["whole"] == pytest.approx(np.mean(expected.argmax(axis=1) == y))
    assert pd.read_csv("out.csv").iloc[:, -1].to_numpy() == pytest.approx(expected[:, -1])


@pytest.mark.sampled
@pytest.mark.parametrize("layout", ["table", "lone", "csv", "npy"])
@pytest.mark.parametrize("n_classes", [2, 31])
def test_probabilities_of_numbered_classes_need_no_kind(run, layout, n_classes):
    y = np.arange(124) % n_classes
    shares = np.random.default_rng(0).dirichlet(np.ones(n_classes), (124, 2))
    command = save_members(layout, shares, y)
    assert "probabilities, not logits" in run(f"{command} --kind logits").err
    assert run(f"{command} --json").json["metric"] == "accuracy"
    assert pd.read_csv("out.csv").iloc[:, -1].to_numpy() == pytest.approx(shares[..., -1].mean(1))


def test_numbered_columns_of_logits_go_in_the_order_of_the_classes(run):
    logits = np.random.default_rng(0).normal(size=(120, 2, 3))
    command = save_members("csv", logits, np.array(["cat", "dog", "eel"])[CASE.y])
    assert "--kind logits" in run(command).err
    assert "in order" in run(f"{command} --kind logits").err
    expected = softmax(logits, axis=2).mean(axis=1)[:, 1]
    assert pd.read_csv("out.csv").probability_dog.to_numpy() == pytest.approx(expected)


def test_small_logits_of_the_first_class_are_negated(run):
    pd.DataFrame({"y": ["fraud", "ok"] * 60}).to_csv("truth.csv", index=False)
    rng = np.random.default_rng(0)
    for folder, n_rows in (("oof", 120), ("new", 2)):
        Path(folder).mkdir()
        for name in "ab":
            logits = 2 * rng.normal(size=n_rows) if folder == "oof" else [0.25, 0.75]
            pd.DataFrame({"logit_fraud": logits}).to_csv(f"{folder}/{name}.csv", index=False)
    options = "--kind logits --method unp --size 2 --pos-label fraud --apply new -o out.csv"
    assert run(f"select oof --truth truth.csv --target y {options}").status == 0
    assert pd.read_csv("out.csv").prediction.to_numpy() == pytest.approx(expit([0.25, 0.75]))


def test_numbered_members_of_a_regression_are_not_classes(run):
    y = 100 + np.arange(120) % 35
    table = pd.DataFrame(y[:, None] + np.random.default_rng(0).normal(size=(120, 40)))
    table.add_prefix("seed:").assign(y=y).to_csv("oof.csv", index=False)
    assert run("select oof.csv --target y --size 2 --json").json["metric"] == "rmse"
