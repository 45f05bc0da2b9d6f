"""Java, Go, C# and SQL beside m2cgen and orbital: agreement, size and speed.

It needs those two packages, the toolchains and databases that the tests use, and the folder
`tests` on PYTHONPATH. Name some of the parts, or none for all of them.
"""

import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import m2cgen
import numpy as np
import orbital
import pandas as pd
from sklearn import ensemble
from sklearn.pipeline import make_pipeline

import common
import test_model_table as table
import thinwood
from support import targets
from thinwood._export.exporting import prepare
from thinwood._export.sql import SQL
from thinwood._models.registry import as_estimator, as_predictor, count_nodes

TARGETS = [*targets.COMPILED, ".cjs", *targets.DATABASES]
N_ROWS, N_PASSES = 2000, 12

JAVA = """import java.nio.*; import java.nio.file.*;
public class Main { public static void main(String[] words) throws Exception {
  DoubleBuffer cells = ByteBuffer.wrap(Files.readAllBytes(Paths.get("rows"))).order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer();
  double[][] rows = new double[N_ROWS][WIDTH]; for (double[] row : rows) cells.get(row);
  double best = 1e30, sum = 0; long begun = System.nanoTime();
  for (int pass = 0; pass < N_PASSES || System.nanoTime() - begun < 1e9; pass++) { long start = System.nanoTime();
    for (double[] row : rows) sum += Model.CALL(row)[1];
    best = Math.min(best, System.nanoTime() - start); }
  System.out.println(best / N_ROWS / 1e3 + " " + sum); } }"""  # noqa: E501
GO = """package main
import ("encoding/binary"; "fmt"; "math"; "os"; "time")
func main() {
  var rows [N_ROWS][WIDTH]float64
  file, _ := os.Open("rows"); binary.Read(file, binary.LittleEndian, &rows)
  best, sum := 1e30, 0.0
  for pass := 0; pass < N_PASSES; pass++ { start := time.Now()
    for at := range rows { CALL(rows[at][:]); sum += out[1] }
    best = math.Min(best, float64(time.Since(start))) }
  fmt.Println(best/N_ROWS/1e3, sum) }"""
C = """#include <stdio.h>
#include <time.h>
#include "model.h"
static double cells[N_ROWS * WIDTH]; static REAL rows[N_ROWS * WIDTH];
int main(void) {
  double best = 1e30, sum = 0; REAL out[2];
  if (!fread(cells, sizeof cells, 1, fopen("rows", "rb"))) return 1;
  for (int at = 0; at < N_ROWS * WIDTH; at++) rows[at] = (REAL)cells[at];
  for (int pass = 0; pass < N_PASSES; pass++) { clock_t start = clock();
    for (int at = 0; at < N_ROWS; at++) { model_predict(rows + at * WIDTH, out); sum += out[1]; }
    if (clock() - start < best) best = clock() - start; }
  printf("%f %f", 1e6 * best / CLOCKS_PER_SEC / N_ROWS, sum); }"""


def shell(command: str, folder: Path) -> str:
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, check=True)
    return done.stdout.decode()


def in_duckdb(query: str, rows: pd.DataFrame) -> tuple[float, pd.DataFrame]:
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("CREATE TABLE data AS SELECT * FROM rows")
        seconds, answers = common.race(5, query=lambda: database.execute(query).df())
    return seconds["query"], answers["query"]


def orbitals_query(model: Any, rows: pd.DataFrame) -> str:
    types = {name: orbital.types.DoubleColumnType() for name in rows}
    pipeline = model if hasattr(model, "steps") else make_pipeline(model)
    return str(orbital.export_sql("data", orbital.parse_pipeline(pipeline, types), "duckdb"))


def peers_answers(peer: str, model: Any, rows: pd.DataFrame) -> Any:
    if peer == "orbital":
        answers = in_duckdb(orbitals_query(model, rows), rows.astype(float))[1]
        return answers.filter(like="probab").to_numpy() if answers.shape[1] > 1 else answers
    exec(m2cgen.export_to_python(model), names := dict[str, Any]())
    return np.array([names["score"](row) for row in rows.to_numpy().tolist()])


def agreement(folder: Path, data_dir: Path) -> pd.DataFrame:
    """Count the models that each takes, and those of them with any answer off by over 0.00001."""
    rng, counts = np.random.default_rng(1), {}
    new = table.X.assign(a=rng.normal(size=200), b=rng.normal(size=200))
    for name in (name for name, calls in table.TABLE.items() if calls["export"] != "no"):
        model = table.MODELS[name]()
        predictor = as_predictor(as_estimator(model))
        methods = "predict_proba", "decision_function", "predict"
        method = next(method for method in methods if hasattr(predictor, method))
        if method == "decision_function" and not hasattr(predictor, "offset_"):
            method = "predict"
        expected = getattr(predictor, method)(new)
        for target in (*TARGETS, "m2cgen", "orbital"):
            answers = None
            if target in TARGETS:
                answers = getattr(targets.exported(model, folder, target, table.X), method)(new)
            else:
                with suppress(Exception):  # they refuse a model in many ways
                    answers = peers_answers(target, model, new)
            is_wrong = answers is not None and not (
                np.size(answers) == expected.size
                and np.allclose(np.reshape(answers, expected.shape), expected, rtol=0, atol=1e-5)
            )
            counts[name, target] = {"models": 1, "taken": answers is not None, "wrong": is_wrong}
    return pd.DataFrame(counts).T.astype(int).groupby(level=1, sort=False).sum().rename_axis("to")


def million(folder: Path, data_dir: Path) -> pd.DataFrame:
    X, _, y, _ = common.split(common.tables(data_dir, "regression")["california-housing"], 0)
    forest, records = ensemble.RandomForestRegressor(58, random_state=0).fit(X, y), {}
    print(f"The forest has {count_nodes(forest):,} nodes.")
    builds = {"Model.java": "javac", "model.go": "go build", "Model.cs": "mcs -target:library"}
    for name, build in builds.items():
        n_bytes, start = thinwood.export(forest, folder / name, X[:500]).bytes, time.perf_counter()
        shell(f"{build} {name}", folder)
        records[build] = {"MB": n_bytes / 1e6, "seconds to build": time.perf_counter() - start}
    return pd.DataFrame(records).T.rename_axis("built with")


def one_row(folder: Path, data_dir: Path) -> pd.DataFrame:
    X, X_test, y, _ = common.split(common.tables(data_dir, "large")["magic"], 0)
    X_test[:N_ROWS].astype("<f8").tofile(folder / "rows")

    def microseconds(driver: str, name: str, command: str, **words: Any) -> float:
        words |= {"N_ROWS": N_ROWS, "N_PASSES": N_PASSES, "WIDTH": X.shape[1]}
        for word, text in words.items():
            driver = driver.replace(word, str(text))
        (folder / name).write_text(driver)
        with suppress(subprocess.CalledProcessError):
            return float(shell(command, folder).split()[0])
        return np.nan

    java = JAVA, "Main.java", "javac Model.java Main.java && java Main"
    go = GO, "main.go", "go run model.go main.go"
    forest, records = ensemble.RandomForestClassifier(random_state=0), {}
    for name, params in {"small": (20, 6), "medium": (100, 8), "large": (100, None)}.items():
        forest.set_params(n_estimators=params[0], max_depth=params[1]).fit(X, y)
        real = {"float32": "float"}.get(thinwood.export(forest, folder / "model.c", X[:500]).dtype)
        command = "cc -O2 model.c main.c -lm && ./a.out"
        record = {"nodes": count_nodes(forest)}
        record["C: µs"] = microseconds(C, "main.c", command, REAL=real or "double")
        record["Java: kB"] = thinwood.export(forest, folder / "Model.java").bytes / 1e3
        record["Java: µs"] = microseconds(*java, CALL="predictProba")
        record["Go: kB"] = thinwood.export(forest, folder / "model.go", package="main").bytes / 1e3
        record["Go: µs"] = microseconds(*go, CALL="out, _ := PredictProbaSlice")
        record["C#: kB"] = thinwood.export(forest, folder / "Model.cs").bytes / 1e3
        source = m2cgen.export_to_java(forest)
        record["m2cgen's Java: kB"] = (folder / "Model.java").write_text(source) / 1e3
        record["m2cgen's Java: µs"] = microseconds(*java, CALL="score")
        record["m2cgen's Go: kB"] = len(m2cgen.export_to_go(forest)) / 1e3
        record["m2cgen's C#: kB"] = len(m2cgen.export_to_c_sharp(forest)) / 1e3
        for file in ("Model.java", "model.go"):
            (folder / file).unlink()
        records[name] = record
    return pd.DataFrame(records).rename_axis("forest")


def sql(folder: Path, data_dir: Path) -> pd.DataFrame:
    X, y = common.load(common.tables(data_dir, "large")["magic"])
    rows = pd.DataFrame(X, dtype=float).add_prefix("x")
    booster, records = ensemble.GradientBoostingClassifier(subsample=0.3, random_state=0), {}
    for depth, n_trees in (3, 100), (6, 240):
        booster.set_params(max_depth=depth, n_estimators=n_trees).fit(rows, y)
        expected, language = booster.predict_proba(rows)[:, 1], SQL(dialect="duckdb")
        writers = {
            "thinwood": lambda at=language: at.write(prepare(at, booster, rows).shipped)[
                ".sql"
            ].decode()
        }
        writers |= {"orbital": lambda: orbitals_query(booster, rows)} if depth == 3 else {}
        for side, write in writers.items():
            start, query = time.perf_counter(), write()
            record = {"seconds to write": time.perf_counter() - start, "kB": len(query) / 1e3}
            record["seconds in DuckDB"], answers = in_duckdb(query, rows)
            record["wrong rows"] = np.sum(np.abs(answers.iloc[:, -1] - expected) > 1e-5)
            records[f"{side}, {count_nodes(booster):,} nodes"] = record
    return pd.DataFrame(records).T.rename_axis("query")


def main() -> None:
    parts = {part.__name__: part for part in (agreement, million, one_row, sql)}
    parser = common.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    sys.setrecursionlimit(20_000)  # which m2cgen asks for
    for name in arguments.parts or parts:
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            print(
                common.markdown(parts[name](Path(folder), arguments.data_dir)),
                end="\n\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
