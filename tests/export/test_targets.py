"""Java, Go, C#, plain JavaScript and SQL: their interfaces, their refusals and their limits."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import thinwood
from support import make_rows, targets
from support.strangers import assert_agrees, call, program
from support.targets import COMPILED, DATABASES
from thinwood._export.sql import dialects

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y, NEW, _ = make_rows(3)
X, NEW = (pd.DataFrame(rows).add_prefix("x") for rows in (X, NEW[:100]))
FOREST = ensemble.RandomForestClassifier(8, random_state=0).fit(X, np.array(["a", "A", "b"])[y])
NEW_TARGETS = targets.parameters([*COMPILED, *DATABASES])
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "mail": RNG.choice([f"pérson{at}🙂@example.org" for at in range(30)], 400),
        "account": RNG.integers(7_654_000, 7_654_030, 400),
        "is_new": RNG.random(400) < 0.5,
        "spend": X.x0,
    }
)


@cache
def strict():
    """It refuses gaps and new categories, and its splits need few of the known ones."""
    columns = make_column_transformer(
        (OneHotEncoder(), ["mail", "account"]), remainder="passthrough", sparse_threshold=0
    )
    values = 5 * PEOPLE.mail.str.contains("n3🙂") + 3 * PEOPLE.is_new + PEOPLE.spend
    return make_pipeline(columns, ensemble.GradientBoostingRegressor(n_estimators=5)).fit(
        PEOPLE, values
    )


def many_classes():
    labels = np.arange(len(X)) % 130
    members = [(name, DecisionTreeClassifier(max_depth=2, random_state=0)) for name in "a"]
    return ensemble.VotingClassifier(members, voting="soft").fit(X, labels)


def chain():
    """A tree that is 300 splits deep."""
    rows = pd.DataFrame(np.eye(300)).add_prefix("x")
    return DecisionTreeRegressor(random_state=0).fit(rows, np.arange(300.0)), rows


MODELS = {
    "median": lambda: ensemble.AdaBoostRegressor(n_estimators=9, random_state=0).fit(X, X.x0**2),
    "isotonic": lambda: CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2).fit(
        X, y
    ),
    "normal quantiles": lambda: TransformedTargetRegressor(
        DecisionTreeRegressor(max_depth=5),
        transformer=QuantileTransformer(n_quantiles=40, output_distribution="normal"),
    ).fit(X, np.exp(X.x0)),
    "hard vote": lambda: ensemble.VotingClassifier(
        [("a", LogisticRegression()), ("b", DecisionTreeClassifier(max_depth=3))]
    ).fit(X, y * 2**40),
    "long head": lambda: ensemble.StackingClassifier(
        [("a", make_pipeline(StandardScaler(), MLPClassifier((5, 4), "tanh", max_iter=20)))],
        MLPClassifier(150, max_iter=20),
        cv=2,
    ).fit(X, y),
    "many trees": lambda: ensemble.GradientBoostingClassifier(
        n_estimators=1200, max_depth=1, subsample=0.1
    ).fit(X, y > 0),
    "many classes": many_classes,
}


@cache
def fitted(name):
    return MODELS[name]()


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("target", NEW_TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_head_is_written(export, name, target):
    assert_agrees(export(fitted(name), X[:50], target), fitted(name), NEW, tolerance=1e-9)


@pytest.mark.sampled
@pytest.mark.parametrize("target", NEW_TARGETS)
def test_a_very_deep_tree_is_within_every_limit(export, target):
    model, rows = chain()
    assert_agrees(export(model, None, target), model, rows[::7], tolerance=1e-9)


@pytest.mark.sampled
@pytest.mark.parametrize("target", NEW_TARGETS)
def test_outliers_thresholds_and_rounded_leaves(export, target):
    detector = ensemble.IsolationForest(n_estimators=5, random_state=0).fit(X)
    runner = export(detector, None, target)
    np.testing.assert_allclose(runner.decision_function(NEW), detector.decision_function(NEW))
    assert runner.predict(NEW).tolist() == detector.predict(NEW).tolist()
    runner = export(FOREST, X, target, threshold=0.2, pos_label="b", leaf_bits=16)
    assert ((runner.predict(NEW) == "b") == (FOREST.predict_proba(NEW)[:, 2] >= 0.2)).all()


@pytest.mark.sampled
@pytest.mark.parametrize("target", NEW_TARGETS)
def test_a_row_that_the_model_refuses_gets_no_answer_and_no_name_is_told(tmp_path, target):
    runner = targets.exported(strict(), tmp_path, target, PEOPLE)
    assert_agrees(runner, strict(), PEOPLE[:80], tolerance=1e-9)
    source = (tmp_path / targets.file_of(target)).read_text("utf-8")
    assert not any(secret in source for secret in ("rson12", "7654012"))
    rows = PEOPLE[:4].astype(object)
    for at, cell in enumerate([("mail", "new"), ("account", 5), ("spend", None), ("spend", 1e39)]):
        rows.loc[at, cell[0]] = cell[1]
    if target in DATABASES:
        answers = runner.predict(pd.concat([rows, PEOPLE[4:6]]))
        assert np.isnan(answers).tolist() == [True] * 4 + [False] * 2
        return
    messages = (
        "mail. holds new, .* never seen",
        "account. holds 5",
        "spend. is missing",
        "too large",
    )
    for at, message in enumerate(messages):
        with pytest.raises(ValueError, match=message):
            runner.predict(rows[at : at + 1])
    for row, message in [
        (PEOPLE.drop(columns="spend"), "spend. is not in the row"),
        (PEOPLE.assign(spend="1.5"), "spend. holds .*1.5, but takes numbers"),
        (PEOPLE.assign(mail=7), "mail. holds .*7, but takes text"),
    ]:
        with pytest.raises(ValueError, match=message):
            runner.predict(row[:1])


@pytest.mark.sampled
@pytest.mark.parametrize("dialect", targets.parameters(DATABASES))
def test_sql_adds_its_answers_to_the_columns_of_the_table(export, dialect):
    view = export(FOREST, X, dialect).run(NEW.assign(remark="kept"))
    second = "probability_a" if dialect == "postgres" else "probability_a_2"
    assert list(view) == ["prediction", "probability_A", second, "probability_b"]
    np.testing.assert_allclose(
        view.iloc[:, 1:].astype(float), FOREST.predict_proba(NEW), atol=1e-14
    )


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_nan_is_missing_as_null_is(export, dialect):
    runner, types = export(FOREST, X, dialect), dict.fromkeys(X, "DOUBLE PRECISION")
    _, answers = runner.answers(types, [(np.nan,) * 8, (None,) * 8])
    expected = FOREST.predict_proba(X[:1] * np.nan)[0].tolist()
    assert [list(row[-3:]) for row in answers] == [expected, expected]


def test_sqlite_reads_numerals_and_refuses_other_text(tmp_path):
    thinwood.export(FOREST, path := tmp_path / "model.sql", table="main.my rows")
    with closing(sqlite3.connect(":memory:")) as database:
        rows = NEW[:3].astype(str)
        rows.iloc[1, 0], rows.iloc[2, 0] = "", "n/a"
        rows.to_sql("my rows", database, index=False)
        labels = [row[8] for row in database.execute(path.read_text())]
    assert labels == [FOREST.predict(NEW[:1])[0], None, None]


@pytest.mark.sampled
@pytest.mark.parametrize("dialect", targets.parameters(DATABASES))
def test_a_column_of_another_type_gives_null_and_no_wrong_answer(export, dialect):
    rows = pd.DataFrame({"owns": ["Yes", "No"] * 4, "zip": ["007", "7", "7", "7"] * 2})
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(encoder, DecisionTreeRegressor()).fit(rows, np.arange(8.0) % 4)
    runner = export(model, rows, dialect)
    assert_agrees(runner, model, rows)
    for mistyped in rows.assign(owns=rows.owns == "Yes"), rows.astype({"zip": int}):
        assert np.isnan(runner.predict(mistyped)).all()


def test_sqlite_takes_no_word_for_false(export):
    assert np.isnan(
        export(strict(), PEOPLE, "sqlite").predict(PEOPLE.astype({"is_new": str}))
    ).all()


@pytest.mark.sampled
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_an_older_result_cannot_hide_the_new_one(export, dialect):
    runner = export(FOREST, X, dialect)
    for name in ("prediction", "probability_b"):
        with pytest.raises(Exception, match=r"(?i)ambiguous|more than once"):
            runner.predict(NEW.assign(**{name: "old"}))


@pytest.mark.sampled
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_a_row_that_overflows_does_not_stop_the_others(export, dialect):
    model = TransformedTargetRegressor(LinearRegression(), func=np.log1p, inverse_func=np.expm1)
    runner, rows = export(model.fit(X, np.exp(X.x0)), X, dialect), NEW[:2].assign(x0=[0, 99999.0])
    np.testing.assert_allclose(runner.predict(rows), [model.predict(rows[:1])[0], np.nan])


def test_dbt_fills_in_the_table_and_nothing_else(tmp_path):
    jinja2 = pytest.importorskip("jinja2")
    rows = pd.DataFrame({"kind": ["{{ 6 * 7 }}", "{% x", "{#"] * 5})
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(rows, rows.kind)
    thinwood.export(model, path := tmp_path / "model.sql", rows, table="{{ ref('orders') }}")
    path.write_text(jinja2.Template(path.read_text()).render(ref=lambda name: "data"))
    assert targets.SQLite(path).predict(rows).tolist() == rows.kind.tolist()


def test_past_a_databases_limit_the_size_that_fits_is_named(tmp_path, monkeypatch, hasty):
    monkeypatch.setattr(dialects.SQLite, "most_nodes", 900)
    with pytest.raises(thinwood.InputError, match=r"SQLite takes about 900.*max_nodes=") as error:
        thinwood.export(FOREST, tmp_path / "model.sql")
    assert not list(tmp_path.iterdir())
    max_nodes = int(str(error.value).rpartition("=")[2].strip("."))
    small = thinwood.compress(FOREST, X, max_nodes=max_nodes, format="sql").model
    assert thinwood.export(small, tmp_path / "model.sql", X).ran_on == "SQLite"


@pytest.mark.slow
def test_spark_checks_its_own_export(tmp_path):
    pytest.importorskip("pyspark")
    assert (
        thinwood.export(strict(), tmp_path / "model.sql", PEOPLE, dialect="spark").ran_on == "Spark"
    )


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["Model.java", "model.go", "Model.cs", "model.sql"])
def test_a_wrong_export_is_caught_on_the_real_thing(tmp_path, monkeypatch, name):
    from thinwood._export import packed, sql

    def flipped(tables):
        return tables._replace(missing_left=1 - tables.missing_left)

    monkeypatch.setattr(
        packed, "_tables", lambda p, t, o, old=packed._tables: old(p, flipped(t), o)
    )
    monkeypatch.setattr(sql, "tables_of", lambda *given, old=sql.tables_of: flipped(old(*given)))
    program({"java": "javac", "go": "go", "cs": "mcs", "sql": "sh"}[name.partition(".")[2]])
    with pytest.raises(thinwood.VerificationError, match="export differs"):
        thinwood.export(FOREST, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "runtime"), [("M.java", "JDK"), ("m.go", "Go"), ("M.cs", "Mono")])
def test_without_a_toolchain_the_result_says_so(tmp_path, monkeypatch, name, runtime):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.warns(UserWarning, match=f"No {runtime}.* was found"):
        result = thinwood.export(FOREST, tmp_path / name)
    assert (result.was_run, result.ran_on) == (False, None)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "package", "line"),
    [
        ("Churn.java", "com.example.models", "package com.example.models;"),
        ("churn-2.go", None, "package churn2"),
        ("churn.go", "scoring", "package scoring"),
        ("Churn.cs", "Example.Models", "namespace Example.Models"),
        ("event.cs", None, "public static class @event"),
    ],
)
def test_the_package_can_be_named(tmp_path, name, package, line):
    program({"java": "javac", "go": "go", "cs": "mcs"}[name.partition(".")[2]])
    assert thinwood.export(FOREST, tmp_path / name, package=package).was_run
    assert line in (tmp_path / name).read_text().splitlines()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("my-model.java", {}, "cannot be called 'my-model'"),
        ("String.java", {}, "'String' is taken"),
        ("Predict.cs", {}, "'Predict' is taken"),
        ("type.go", {}, "cannot be called 'type'"),
        ("model_test.go", {}, "builds no file"),
        ("sliding_windows.go", {}, "builds no file"),
        ("Model.java", {"package": "a; evil()"}, "package is"),
        ("model.sql", {"dialect": "postgresql"}, "postgres"),
        ("model.sql", {"package": "a"}, "has no package"),
        ("model.py", {"table": "a"}, "has no table"),
    ],
)
def test_mistakes(tmp_path, name, options, message):
    with pytest.raises(thinwood.InputError, match=message):
        thinwood.export(FOREST, tmp_path / name, **options)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("format", "name", "options"),
    [
        ("java", "ChurnOfCustomers.java", {"package": "com.example.scoring"}),
        ("go", "churn.go", {}),
        ("csharp", "Churn.cs", {"package": "Example.Scoring"}),
        ("sql", "churn.sql", {"dialect": "postgres", "table": "warehouse.customers"}),
    ],
)
@pytest.mark.filterwarnings("ignore:No .* was found")
def test_a_budget_holds_under_any_usual_name(tmp_path, hasty, format, name, options):
    forest = ensemble.RandomForestClassifier(40, random_state=0).fit(X, y)
    small = thinwood.compress(forest, X, y, max_bytes="30kB", format=format).model
    assert 20_000 < thinwood.export(small, tmp_path / name, X, **options).bytes <= 30_000


@pytest.mark.slow
def test_java_is_shared_by_threads_and_allocates_only_its_answer(tmp_path):
    thinwood.export(fitted("long head"), tmp_path / "Model.java", X[:20])
    (tmp_path / "Main.java").write_text("""
        import java.lang.management.ManagementFactory;
        import java.util.*;
        import java.util.stream.*;
        public class Main {
          public static void main(String[] words) {
            double[][] rows = new double[4000][];
            Arrays.setAll(rows, k -> new Random(k).doubles(8, -3, 3).toArray());
            Object[] alone = Arrays.stream(rows).map(Model::predictProba).toArray();
            Object[] shared = Arrays.stream(rows).parallel().map(Model::predictProba).toArray();
            com.sun.management.ThreadMXBean memory = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
            long thread = Thread.currentThread().getId(), before = memory.getThreadAllocatedBytes(thread);
            for (double[] row : rows) Model.predictProba(row);
            long each = (memory.getThreadAllocatedBytes(thread) - before) / rows.length;
            System.out.print(Arrays.deepEquals(alone, shared) + " " + each);
          }
        }
    """)  # noqa: E501
    call(program("javac"), tmp_path / "Model.java", tmp_path / "Main.java")
    threads = "-Djava.util.concurrent.ForkJoinPool.common.parallelism=4"
    is_alike, n_bytes = call("java", threads, "-cp", tmp_path, "Main").split()
    assert (is_alike, int(n_bytes) <= 48) == (b"true", True)


def test_go_is_ready_for_initialisers_and_allocates_only_its_answer(tmp_path):
    thinwood.export(fitted("long head"), tmp_path / "model.go", X[:20], package="main")
    (tmp_path / "main.go").write_text("""
        package main
        import ("fmt"; "testing")
        var kept, _ = PredictProbaSlice(make([]float64, 8)) // before any init has run
        func main() {
            row := make([]float64, 8)
            now, _ := PredictProbaSlice(row)
            fmt.Print(now[0] == kept[0], " ")
            fmt.Print(testing.AllocsPerRun(100, func() { kept, _ = PredictProbaSlice(row) }), " ")
            fmt.Print(testing.AllocsPerRun(100, func() { PredictSlice(row) }))
        }
    """)
    assert call(program("go"), "run", tmp_path / "model.go", tmp_path / "main.go") == b"true 1 0"


@pytest.mark.sampled
@pytest.mark.parametrize(("ending", "types"), [(".mjs", ".d.mts"), (".cjs", ".d.cts")])
def test_typescript_knows_the_columns(tmp_path, ending, types):
    result = thinwood.export(strict(), tmp_path / f"model{ending}", PEOPLE)
    assert result.paths[1].name == f"model{types}"
    assert result.bytes == result.paths[0].stat().st_size
    (main := tmp_path / f"main{types.removeprefix('.d')}").write_text(f"""
        import {{ predict }} from "./model{ending}";
        const values: number[] = predict([{{ mail: "a", account: 1, is_new: true, spend: 2, id: 3 }}]);
        // @ts-expect-error
        predict([{{ mail: 1, account: 1, is_new: true, spend: 2 }}]);
        // @ts-expect-error
        predict([{{ mail: "a", account: 1, is_new: true, spend: null }}]);
    """)  # noqa: E501
    command = [
        program("tsc"),
        "--strict",
        "--noEmit",
        "--module",
        "node16",
        "--lib",
        "es2020",
        main,
    ]
    assert subprocess.run(command, capture_output=True).stdout == b""
