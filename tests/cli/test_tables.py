"""Every command gives the same result for a file as people save it as for a clean one."""

import io
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from support import dialects, make_rows
from thinwood._tables import reading
from thinwood._utils.errors import InputError

X, y, _, _ = make_rows(2, n_rows=90)
X = pd.DataFrame(X[:, :3].round(2), columns=["größe", "net income", "c"])
CLEAN = X.assign(label=y)


def messy(table, path):
    table = (
        table.assign(ID=range(1, 91), label=table.label * 1.0)
        .iloc[:, ::-1]
        .rename(columns=str.upper)
    )
    text = "Results\r\n\r\n" + table.to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    Path(path).write_bytes(text.encode("utf-16"))


SAVERS = {
    "messy": messy,
    "xlsx": lambda table, path: Path(path).write_bytes(dialects.as_xlsx(table, startrow=2)),
    "arff": lambda table, path: Path(path).write_bytes(dialects.as_arff(table)),
    "parquet": lambda table, path: table.to_parquet(path),
    "headerless": lambda table, path: table.to_csv(path, sep=" ", header=False, index=False),
}


@pytest.fixture(autouse=True)
def files(run):
    CLEAN.to_csv("clean", index=False)
    joblib.dump(RandomForestClassifier(12, random_state=0).fit(X, y), "forest.joblib")


@pytest.mark.sampled
@pytest.mark.parametrize("form", SAVERS)
def test_with_a_model(run, form):
    SAVERS[form](CLEAN, "other")
    target = "last" if form == "headerless" else "label"
    for command in ("prune {} --size 3 -o m --json", "predict {} --probabilities"):
        clean, other = (
            run(f"{command.format(name)} --model forest.joblib --target {target}")
            for name in ("clean", "other")
        )
        assert (other.status, other.out) == (0, clean.out), other.err


@pytest.mark.parametrize("form", ["messy", "xlsx"])
def test_select(run, form):
    votes = (X > 0).astype(int).assign(label=y)
    votes.to_csv("votes", index=False)
    SAVERS[form](votes, "other")
    chosen = [
        run(f"select {name} --target label --size 1 --apply other -o {name}.csv --json").json[
            "names"
        ]
        for name in ("votes", "other")
    ]
    assert chosen[0][0].upper() == chosen[1][0].upper()
    assert Path("votes.csv").read_text() == Path("other.csv").read_text()


def test_a_pool_leaves_ids_out_unless_told(run):
    CLEAN.assign(
        n=range(90), who=[f"p{n * 7}" for n in range(90)], customer_id=y + np.arange(90) * 3
    ).to_csv("ids", index=False)
    train = "prune ids --target label --pool forest --pool-size 5 --size 2 -o m"
    assert "'n', 'who', 'customer_id'" in run(train).err
    assert list(joblib.load("m").feature_names_in_) == list(X)
    run(f"{train} --keep n --ignore 0")
    assert list(joblib.load("m").feature_names_in_) == ["net income", "c", "n"]


def test_a_pool_from_a_file_with_no_header_predicts_with_or_without_the_target(run):
    table = CLEAN.iloc[:, ::-1].assign(kind=np.where(y, "007", "x"))
    table.to_csv("with", header=False, index=False)
    table[y == 1].iloc[:, 1:].to_csv("without", header=False, index=False)
    assert run("prune with --target 0 --pool forest --pool-size 9 --size 5 -o m").status == 0
    printed = np.array(run("predict with --model m").out.split()[1:])
    assert run("predict without --model m").out.split()[1:] == printed[y == 1].tolist()


def test_a_model_without_names_skips_an_id_but_never_guesses(run):
    model = RandomForestClassifier(3, random_state=0).fit(X.to_numpy(), y)
    joblib.dump(model, "plain")
    X.assign(id=range(90)).to_csv("ids", index=False)
    assert run("predict ids --model plain").out.split()[1:] == list(
        map(str, model.predict(X.to_numpy()))
    )
    assert "--target or --ignore" in run("predict clean --model plain").err


def test_a_doubtful_column_stops_only_a_model_that_uses_it(run):
    CLEAN.assign(other=[*range(89), "#REF!"]).to_csv("spare", index=False)
    assert run("predict spare --model forest.joblib").status == 0
    CLEAN.assign(c=[*range(89), "#REF!"]).to_csv("used", index=False)
    assert "'#REF!' in data row 90" in run("predict used --model forest.joblib").err


def test_a_doubtful_column_is_not_mistaken_for_an_id(run):
    CLEAN.assign(c=[f"${n}.5" if n % 3 else n for n in range(90)]).to_csv("odd", index=False)
    refused = run("prune odd --target label --pool forest -o m")
    assert (refused.status, "Column 'c'" in refused.err) == (2, True)


def test_libsvm_keeps_its_meaning_for_xgboost(run):
    xgboost = pytest.importorskip("xgboost")
    rows = sparse.csr_matrix(X.to_numpy() * (X.to_numpy() ** 2 > 1))
    model = xgboost.XGBRegressor(n_estimators=5).fit(rows, rows.getnnz(axis=1))
    assert np.abs(model.predict(rows) - model.predict(rows.toarray())).max() > 0.1
    joblib.dump(model, "booster")
    dump_svmlight_file(rows, y, "rows")
    printed = run("predict rows --model booster").out.split()[1:]
    np.testing.assert_allclose(np.array(printed, float), model.predict(rows), rtol=1e-6)


def test_inspect(run):
    messy(CLEAN.assign(c=X.c.mask(X.index < 4)), "other")
    figures = run("inspect other --target label --json").json
    counts = [figures[key] for key in ("rows", "columns", "classes", "missing_cells")]
    assert counts == [90, 5, 2, 4]
    assert figures["read_as"] == {
        "header": True,
        "separator": ";",
        "decimal": ",",
        "first_data_row": 4,
        "encoding": "utf-16",
    }
    assert [column["role"] for column in figures["by_column"][:3]] == ["id", "target", "feature"]
    assert "90 rows, 5 columns, 4 missing cells" in run("inspect other").out
    assert run("inspect other --target C --json").json["classes"] is None


@pytest.mark.parametrize(
    "flag",
    [
        "--separator ab",
        "--decimal x",
        "--encoding none",
        "--drop-rows 0",
        "--drop-rows 5-2",
        "--text z",
        "--ignore z",
    ],
)
def test_a_wrong_flag_is_named(run, flag):
    refused = run(f"inspect clean {flag}")
    assert (refused.status, flag.split()[0] in refused.err) == (2, True)


def test_columns_are_never_matched_by_a_guess(run):
    joblib.dump(RandomForestClassifier(3).fit(X.to_numpy(), y), "plain")
    CLEAN.assign(c=range(90)).to_csv("counter", index=False)
    CLEAN.drop(columns=["c", "label"]).to_csv("index")
    X.assign(d=0).set_axis([*X, "c"], axis=1).to_csv("twice", index=False)
    for command in ("counter --model plain", "index --model plain", "twice --model forest.joblib"):
        assert run(f"predict {command}").status == 2


def test_codes_stay_text_in_a_file_with_an_index_and_no_header(run):
    table = X.assign(code=np.where(y, "01", "10"))
    encode = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    joblib.dump(make_pipeline(encode, RandomForestClassifier(9, random_state=0)).fit(table, y), "m")
    table.to_csv("rows", header=False)
    assert run("predict rows --model m").out.split()[1:] == list(
        map(str, joblib.load("m").predict(table))
    )


def test_predictions_are_not_written_under_a_false_name(run):
    assert ".xlsx name" in run("predict clean --model forest.joblib -o p.xlsx").err
    run("predict clean --model forest.joblib --probabilities -o p.tsv")
    assert pd.read_csv("p.tsv", sep="\t").shape == (90, 3)


def thread_limits():
    return pd.get_option("mode.max_threads"), pyarrow.cpu_count()


@pytest.mark.skipif(not hasattr(pd.options.mode, "max_threads"), reason="pandas has one thread")
@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize(
    "command",
    [
        "predict clean --model forest.joblib",
        "prune clean --target label --model forest.joblib -o m",
        "compress clean --target label --model forest.joblib -o m",
        "select clean --target label",
        "compare clean --target label --out results",
        "reproduce epic --data-dir . --datasets glass --out results",
        "reproduce walsh --data-dir . --datasets cancer --out results",
    ],
)
def test_jobs_limits_the_threads_that_read(run, monkeypatch, command, jobs):
    def report(*_):
        raise InputError(f"Limits: {thread_limits()}")

    for name in ("glass", "cancer"):
        CLEAN.to_csv(f"{name}.csv", index=False)
    before = thread_limits()
    monkeypatch.setattr(reading, "_read", report)
    assert f"Limits: {(jobs,) * 2}" in run(f"{command} --jobs {jobs}").err
    assert thread_limits() == before


@pytest.mark.parametrize("output", ["", "-o p.csv", "-o p.tsv"])
def test_a_line_end_in_a_label_stays_in_its_cell(run, output):
    labels = np.where(y, "up\r=2*3", "\n=down")
    model = RandomForestClassifier(3, random_state=0).fit(X, labels)
    joblib.dump(model, "odd.joblib")
    printed = run(f"predict clean --model odd.joblib --probabilities {output}").out
    file = output[3:] or io.StringIO(printed, newline="")
    table = pd.read_csv(file, sep="\t" if "tsv" in output else ",")
    assert table.shape == (len(X), 3)
    assert table.prediction.tolist() == [p.replace("\n", "'\n") for p in model.predict(X)]


def test_a_carriage_return_in_a_sheet_stays_in_its_cell(run):
    Path("book").write_bytes(dialects.as_xlsx(CLEAN.assign(note="one_x000D_two")))
    assert run("inspect book --json").json["rows"] == len(CLEAN)
