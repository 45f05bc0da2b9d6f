"""A real cluster of two worker processes, which listens on the loopback address only."""

import os
import re
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import thinwood
from support import make_case, make_rows
from thinwood._cli import main
from thinwood._utils.rows import Partitions

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]

X, y, NEW, NEW_Y = make_rows(3, n_rows=500, n_new=3000)
FOREST = ensemble.RandomForestClassifier(30, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def client():
    here = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=50, **here
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with distributed.Client(client.scheduler.address) as default:
        yield default


def spread(array):
    """In uneven parts, one of them empty, and none a whole number of 64-bit words."""
    first = len(array) // 3 + 1
    return da.from_array(array, ((first, 0, 7, len(array) - first - 7), *array.shape[1:]))


def assert_same(remote, alone):
    assert remote.members.tolist() == alone.members.tolist()
    assert remote.weights == pytest.approx(alone.weights)
    remote, alone = remote.to_dict(), alone.to_dict()
    assert (remote["rows"], remote["measured_on"]) == (alone["rows"], alone["measured_on"])
    for name, scores in alone["scores"].items():
        assert remote["scores"][name] == pytest.approx(scores, nan_ok=True)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ((X, y), {"tolerance": 0.02}),
        ((NEW, NEW_Y), {"method": "epic", "size": 7, "sample_weight": 1 + NEW_Y}),
        ((NEW, NEW_Y), {"method": "greedy", "metric": "brier", "size": 9}),
    ],
    ids=["out of bag", "votes", "greedy"],
)
def test_prune_chooses_as_one_process_does(on_cluster, rows, options):
    alone = thinwood.prune(FOREST, *rows, **options)
    assert_same(thinwood.prune(FOREST, *map(spread, rows), **options), alone)


def test_frames_boosters_and_validation(on_cluster):
    table, new = (pd.DataFrame(a).add_prefix("x").assign(y=a[:, 0] ** 2) for a in (X, NEW))
    model = ensemble.GradientBoostingRegressor(n_estimators=20).fit(
        table.drop(columns="y"), table.y
    )

    def pruned(rows, unseen):
        held = (unseen.drop(columns="y"), unseen.y)
        return thinwood.prune(model, rows.drop(columns="y"), rows.y, size=6, validation=held)

    assert_same(pruned(dd.from_pandas(table, 3), dd.from_pandas(new, 2)), pruned(table, new))


def test_select(on_cluster):
    case = make_case(1, 3000, 12, 2)
    votes = pd.DataFrame(np.array(["no", "yes"])[case.labels]).add_prefix("m")
    truth = np.array(["no", "yes"])[case.y]
    remote = thinwood.select(dd.from_pandas(votes, 3), truth, method="w2p", size=5)
    assert_same(remote, thinwood.select(votes, truth, method="w2p", size=5))
    assert remote.combine(votes[:3]).shape == (3,)


def test_the_model_goes_out_once_and_few_rows_come_back(on_cluster, tmp_path, monkeypatch):
    log = tmp_path / "log"

    class Witness(FunctionTransformer):
        def __setstate__(self, state):
            super().__setstate__(state)
            with log.open("a") as file:
                print(os.getpid(), file=file)

    fetched, take = [], Partitions.take
    monkeypatch.setattr(
        Partitions, "take", lambda *rows: fetched.append(len(t := take(*rows))) or t
    )
    many = np.tile(NEW, (4, 1)), np.tile(NEW_Y, 4)
    model = make_pipeline(Witness().fit(X), FOREST)
    thinwood.prune(model, *map(spread, many), size=5, rows="unseen").curve  # noqa: B018
    workers = [str(pid) for pid in on_cluster.run(os.getpid).values()]
    assert [log.read_text().split().count(pid) for pid in workers] == [1, 1]
    assert sum(fetched) <= 4096


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: thinwood.prune(FOREST, rows, y, metric="roc_auc"), "roc_auc"),
        (
            lambda rows: thinwood.prune(FOREST, rows, y, method="greedy", size=3),
            "every member's output",
        ),
        (lambda rows: thinwood.compress(FOREST, rows, y), "Refitting leaves"),
        (lambda rows: thinwood.PrunedClassifier().fit(rows, y), "Fitting an ensemble"),
        (lambda rows: thinwood.compile(FOREST).predict(rows), "compiled predictor"),
        (lambda rows: thinwood.analysis.walsh_coefficients(rows > 0, y > 0), "This work"),
        (
            lambda rows: thinwood.prune(
                ensemble.StackingClassifier([("a", FOREST)], cv="prefit").fit(X, y), rows, y
            ),
            "stack",
        ),
    ],
)
def test_what_cannot_be_spread_says_so(call, message):
    with pytest.raises(TypeError, match=f"{message}.* never gathers"):
        call(spread(X))


def test_a_result_outlives_its_client_and_the_cluster_keeps_nothing(client):
    def held():
        names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
        return [name for name in names if name.startswith("thinwood")]

    with distributed.Client(client.scheduler.address):
        result = thinwood.prune(FOREST, spread(X), y, size=3)
        assert held()
    assert any(not held() or time.sleep(0.05) for _ in range(600))
    assert_same(result, thinwood.prune(FOREST, X, y, size=3))


def test_validation_rows_that_also_choose_are_refused():
    with pytest.raises(ValueError, match="100% of the validation rows"):
        thinwood.prune(FOREST, spread(NEW), NEW_Y, validation=(spread(NEW[:2000]), NEW_Y[:2000]))


def test_partitions_with_categories_of_their_own():
    table = (
        pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(np.repeat(list("abcd"), 125)))
    )
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=9, verbose=-1).fit(table, y)
    rows = dd.from_pandas(table.astype({"kind": str}), 3).astype({"kind": "category"})
    assert_same(thinwood.prune(model, rows, y, size=3), thinwood.prune(model, table, y, size=3))


def test_dask_without_a_cluster():
    rows = da.from_array(X, (70, 3))
    assert_same(thinwood.prune(FOREST, rows[rows[:, 0] < 99], y), thinwood.prune(FOREST, X, y))


def test_rows_that_change_between_passes_are_refused():
    shuffled = spread(X).map_blocks(np.random.default_rng(0).permutation, dtype=float)
    with pytest.raises(ValueError, match="persist"):
        thinwood.prune(FOREST, shuffled, y, size=3)


@pytest.fixture
def lazy_table(tmp_path):
    """A model, its rows with their targets, and those rows as Dask reads them from Parquet."""
    whole = pd.DataFrame(NEW).add_prefix("x")
    model = ensemble.RandomForestClassifier(9, random_state=0).fit(whole, NEW_Y)
    whole = whole.assign(y=NEW_Y, k=np.arange(len(NEW)) % 7, w=1.0 + NEW_Y)
    with pytest.importorskip("dask").config.set(scheduler="sync"):
        dd.from_pandas(whole, 12).to_parquet(tmp_path, write_index=False)
        yield model, whole, dd.read_parquet(tmp_path)


def merged(table, key, **options):
    return table.merge(dd.from_pandas(pd.DataFrame({key: range(7)}), 2), on=key, **options)


@pytest.mark.parametrize(
    "step",
    [
        lambda table: table.sort_values("k", shuffle_method="tasks"),
        lambda table: table.shuffle("k", shuffle_method="tasks"),
        lambda table: merged(table, "k", broadcast=True),
        lambda table: table.shuffle("k", shuffle_method="disk").persist(),
    ],
    ids=["sorted", "shuffled", "broadcast", "persisted"],
)
def test_columns_of_one_table_stay_paired(lazy_table, step):
    model, whole, table = lazy_table
    names, table = list(model.feature_names_in_), step(table)
    result = thinwood.prune(model, table[names], table.y, sample_weight=table.w, size=3)
    expected = model.score(whole[names], whole.y, whole.w)
    assert result.to_dict()["scores"]["accuracy"]["whole"] == pytest.approx(expected)


@pytest.mark.parametrize("apart", ["compute", "to_dask_array"])
def test_targets_that_were_taken_apart_from_a_merge_are_refused(lazy_table, apart):
    model, _, table = lazy_table
    table = merged(table, "k", broadcast=True)
    with pytest.raises(ValueError, match="persist"):
        thinwood.prune(
            model, table[list(model.feature_names_in_)], getattr(table.y, apart)(), size=3
        )


@pytest.mark.parametrize("rows", [X, NEW], ids=["training", "unseen"])
def test_no_labels_are_needed(rows):
    settings = {"max_changed": 0.06, "segments": [0], "rows": "auto" if rows is X else "unseen"}
    here, there = (thinwood.prune(FOREST, table, **settings) for table in (rows, spread(rows)))
    assert_same(there, here)
    pd.testing.assert_frame_equal(there.changes, here.changes)


def test_the_command_line(client, tmp_path, monkeypatch, capsys):
    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X).add_prefix("x")
    joblib.dump(ensemble.RandomForestClassifier(20, random_state=0).fit(table, y), "m")
    dd.from_pandas(table.assign(Label=y).iloc[:, ::-1], 3).to_parquet("rows")
    dd.from_pandas((table > 0).astype(int).assign(label=(y > 0) * 1), 3).to_parquet("votes")
    flag = f"--scheduler {client.scheduler.address}"
    for command in ("prune rows --model m -o small --force", "select votes --method rep"):
        command += " --target label --size 4"
        there, here = (
            re.sub("(one row|the same, compiled).*", "", run(line))
            for line in (f"{command} {flag}", command)
        )
        assert there.split() == here.split()  # the times also set the columns' widths

    compare = (
        "compare rows --target label --pool-size 8 --methods epic --sizes 3 --repeats 1 --jobs 1"
    )
    with distributed.get_task_stream(client) as stream:
        run(f"{compare} --out there {flag}")
    run(f"{compare} --out here")
    assert len(stream.data) == 3
    assert Path("there/results.csv").read_text() == Path("here/results.csv").read_text()
    table.to_csv("rows.csv")
    assert "must be Parquet" in run(f"prune rows.csv --target x0 --model m -o small {flag}", 2)
    assert "pass --model" in run(f"prune rows --target label --pool forest -o small {flag}", 2)


def test_a_worker_killed_in_the_middle(on_cluster, tmp_path):
    home, grave = os.getpid(), tmp_path / "killed"

    def die_once(rows):
        if os.getpid() != home and not grave.exists():
            grave.write_text(str(os.getpid()))
            os.kill(os.getpid(), 9)
        return rows

    model = make_pipeline(FunctionTransformer(die_once).fit(X), FOREST)
    alone = thinwood.prune(model, NEW, NEW_Y, size=8)
    assert_same(thinwood.prune(model, spread(NEW), spread(NEW_Y), size=8), alone)
    assert int(grave.read_text()) not in on_cluster.run(os.getpid).values()
