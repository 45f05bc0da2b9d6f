import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from support import FIVE, make_rows
from thinwood._experiments.datasets import ExperimentData, load_all
from thinwood._experiments.measuring import TrainedPool
from thinwood._experiments.thirds import Thirds

pytestmark = pytest.mark.slow

COMPARE = "compare data/toy.csv --target target --pool-size 10 --methods epic,w2p --sizes 3,0.5"
IRIS = load_iris(as_frame=True).frame.set_axis(["a", "b", "c", "d", "target"], axis=1)


@pytest.fixture
def data(run):
    Path("data").mkdir()
    X, y, _, _ = make_rows(3, 90)
    toy = pd.DataFrame(X[:, :3]).assign(colour=np.where(X[:, 3] > 0, "red", None), target=y)
    toy.to_csv("data/toy.csv", index=False)
    IRIS[10:].to_csv("data/iris.csv.gz", index=False)


def saved_runs(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("runs/*/[!.]*.csv")}


@pytest.mark.parametrize("pool", ["forest", "c45", "mlp"])
def test_compare(run, data, pool):
    figures = run(f"{COMPARE} --pool {pool} --repeats 1 --jobs 1 --out out --json").json
    results = pd.read_csv("out/results.csv")
    counts = results.groupby(["method", "size"]).assignment.nunique()
    assert counts.to_dict() == {
        (m, s): 6 for m in ("epic", "w2p", "unp", "fair") for s in (3, 5, 10)
    }
    assert (results.threshold.notna() == (results.method == "w2p")).all()
    whole = results.query("size == 10").pivot_table("error", "assignment", "method")
    assert whole.epic.equals(whole.unp)
    assert figures["table"][0]["10"] == pytest.approx(100 * whole.epic.mean())
    assert all(Path(name).stat().st_size for name in figures["files"])


def test_training_choosing_and_test_rows_are_kept_apart(monkeypatch):
    X, y, _, _ = make_rows(2, 60)
    used, init, on = [], TrainedPool.__init__, TrainedPool.on

    def note_training(trained, dataset, rows, **settings):
        used.append([set(rows)])
        init(trained, dataset, rows, **settings)

    monkeypatch.setattr(TrainedPool, "__init__", note_training)
    monkeypatch.setattr(
        TrainedPool, "on", lambda p, rows: used[-1].append(set(rows)) or on(p, rows)
    )
    Thirds("forest", 3, {}, [3], 0)._run(ExperimentData.of("toy", pd.DataFrame(X), y), 0, 1)
    assert [[len(rows) for rows in pool] for pool in used] == [[20, 20, 20], [40, 20]]
    assert all(len(set.union(*pool)) == 60 for pool in used)


def test_a_method_of_the_users_own(run, data):
    Path("mine.py").write_text(
        "from thinwood.methods import Ordering\n"
        "class First(Ordering):\n"
        "    def order(self, votes, size): return list(range(size))\n"
    )
    assert run(f"{COMPARE} --methods mine:First --repeats 1 --jobs 1 --out out").status == 0
    errors = pd.read_csv("out/results.csv").pivot_table("error", "size", "method")
    assert errors["mine:First"].equals(errors["unp"])


def test_tables_and_settings_on_the_command_line(run, data):
    options = "--target target --pool-size 10 --sizes 3 --repeats 1 --jobs 1 --metric brier --json"
    command = f"compare --methods epic,w2p(threshold=2,min_threshold=2) {options}"
    together = run(f"{command} data/toy.csv data/iris.csv.gz --out both").json
    assert [row["dataset"] for row in together["table"]] == ["toy", "iris"]
    assert "w2p(threshold=2,min_threshold=2)" in together["table"][0]
    run(f"{command} data/toy.csv --out in-turn")
    run(f"{command} data/iris.csv.gz --out in-turn")
    assert Path("both/results.csv").read_bytes() == Path("in-turn/results.csv").read_bytes()
    run(f"{command} data/toy.csv --out both")
    assert not list(Path("both").glob("ranks.*"))
    for text in ("w2p(threshold=open('made','w'))", "w2p(3)", "w2p(threshold=1)(1)", "w2p(**{})"):
        assert run(f"compare data/toy.csv --methods {text} {options} --out no").status == 2
    assert not Path("made").exists()


@pytest.mark.parametrize(
    "cut", [lambda text: text[:-3], lambda text: text[: text.rindex("\n", 0, -1) + 1], lambda _: ""]
)
def test_a_run_that_was_cut_short_is_made_again(run, data, cut):
    command = f"{COMPARE} --repeats 1 --jobs 1 --out out"
    run(command)
    expected, path = Path("out/results.csv").read_bytes(), min(saved_runs("out"))
    path.write_text(cut(path.read_text()))
    assert "reused: 2 of 3" in run(command).err
    assert Path("out/results.csv").read_bytes() == expected


def test_a_killed_job_resumes_and_cores_change_nothing(run, data):
    command = f"{COMPARE} --repeats 5 --out"
    job = subprocess.Popen(
        [sys.executable, "-m", "thinwood", *command.split(), "killed", "--jobs", "2"],
        start_new_session=True,
    )
    while not saved_runs("killed") and job.poll() is None:
        time.sleep(0.005)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    finished = saved_runs("killed")
    assert 0 < len(finished) < 15

    for out in ("killed", "whole"):
        assert run(f"{command} {out} --jobs 1").status == 0
    assert finished.items() <= saved_runs("killed").items()
    assert Path("killed/results.csv").read_bytes() == Path("whole/results.csv").read_bytes()


def test_a_folder_never_mixes_experiments_or_loses_other_files(run, data):
    command = f"{COMPARE} --repeats 1 --jobs 1 --out"
    assert run(f"{command} out").status == 0
    assert "made with seed 0, not 1" in run(f"{command} out --seed 1").err
    assert "not an experiment's" in run(f"{command} data").err
    pd.read_csv("data/toy.csv")[1:].to_csv("data/toy.csv", index=False)
    assert "other rows, columns or targets for toy" in run(f"{command} out").err


def test_reproduce_walsh(run, data):
    command = "reproduce walsh --data-dir data --repeats 1 --small-pool --jobs 1 --out out --json"
    outcome = run(f"{command} --methods epic --readings")
    (row,) = outcome.json["table"]
    assert (row["dataset"], row["paper NT"], row["NT"], row["p1"]) == (
        "iris2",
        60,
        60,
        pytest.approx(50 / 140),
    )
    assert "Skipping cancer" in outcome.err
    results = pd.read_csv("out/results.csv").query("pool_size == 200")
    assert set(results.method) == {"w2p", "w1p", "mdp", "rep", "obp", "unp", "epic"}
    assert (results.auc > 0.9).all()
    assert row["epic"] == 100 * results.query("method == 'epic' and size == 80").error.item()
    assert pd.read_csv("out/equations.csv").notna().all(axis=None)
    assert sorted(set(results["size"])) == list(range(60, 151, 10))
    assert len(list(Path("out").glob("figure-*.png"))) == 4
    readings = pd.read_csv("out/readings.csv").set_index(["pool_size", "pruned_on", "method"]).error
    assert len(readings) == 2 * 2 * 10
    for method, error in results.query("size == 80 and method != 'epic'")[
        ["method", "error"]
    ].values:
        assert readings[200, "training", method] == pytest.approx(error)
    assert any("rep(ties='index') minus w2p" in line for line in outcome.json["findings"])


def test_reproduce_epic(run, data):
    command = "reproduce epic --data-dir data --datasets iris --repeats 1 --jobs 1 --out out"
    (row,) = run(f"{command} --methods w1p --json").json["table"]
    results = pd.read_csv("out/results.csv").groupby(["method", "size"]).error
    for method, size in [("epic", 30), ("w1p", 30), ("oo", 60), ("unp", 200), ("fair", 200)]:
        assert row[f"{method} {size}"] == pytest.approx(100 * results.mean()[method, size])
    assert set(results.count()) == {6}
    assert row["epic 30"] < 15
    assert "prune True, not False" in run(f"{command} --unpruned").err


def test_the_manifest_declares_numeric_codes_nominal(run, data):
    Path("data/manifest.csv").write_text("name,nominal_columns\niris,b|d\n")
    assert load_all(["iris"], {}, Path("data"), "uci", print)[0].nominal == [1, 3]


@pytest.mark.parametrize("pool", ["c45", "mlp"])
def test_pools_of_our_learners_are_pruned_on_out_of_bag_rows(run, data, pool):
    command = (
        f"prune data/toy.csv --target target --pool {pool} --pool-size 60 --size 9 -o m --json"
    )
    assert run(command).json["measured_on"] == "out-of-bag"
    assert len(run("predict data/toy.csv --model m").out.split()) == 91


def test_an_edited_method_is_run_again_and_cannot_harm_its_rivals(run, data):
    source = "import thinwood\nclass M(thinwood.methods.Ordering):\n def order(_, votes, size): {}"
    command, errors = f"{COMPARE} --methods edited:M,w1p --repeats 1 --jobs 1 --out out", []
    for body in (
        "return range(size)",
        "return (-votes.accuracy_scores).argsort(kind='stable')[:size]",
    ):
        Path("edited.py").write_text(source.format(body))
        sys.modules.pop("edited", None)
        outcome = run(command)
        errors.append(pd.read_csv("out/results.csv").pivot_table("error", "size", "method"))
    assert errors[0]["edited:M"].equals(errors[0]["unp"])
    assert errors[1]["edited:M"].equals(errors[1]["w1p"])
    assert "left out: 3" in outcome.err
    assert "reused: 3 of 3" in run(command).err
    with pytest.raises(ValueError, match="read-only"):
        FIVE.votes.accuracy_scores[0] = 0
