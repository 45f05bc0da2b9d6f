"""Contributions, reasons after compression, and the comparison of two models.

`speed` times contributions beside each library's own. `reasons` compresses each library's booster
30 times, and compares its reasons with the original's. `coverage` tries the intervals of `diff` on
samples of a population, and `diff` times it on a million rows.
"""

from functools import partial
from pathlib import Path
from subprocess import check_output
from tempfile import TemporaryDirectory
from typing import Any

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import common
import thinwood
from thinwood._models.registry import count_nodes
from thinwood._runtime.reasons import top_reasons, toward

TWO_CLASSES = "adult bank eeg-eye-state electricity htru2 jm1 magic mozilla4 phoneme"
LIBRARIES = "XGBoost", "LightGBM", "CatBoost"
ROWS_EXPLAINED, FACTOR, DRAWS = 2000, 30, 400
TIMER = """#include <stdio.h>
#include <time.h>
#include "model.h"
int main(void) {
    static float rows[1000][MODEL_N_COLUMNS], out[MODEL_N_CONTRIBUTIONS];
    if (!fread(rows, sizeof rows, 1, fopen("rows.bin", "rb"))) return 1;
    clock_t start = clock();
    for (int k = 0; k < 10000; k++) model_contributions(rows[k % 1000], out);
    printf("%f", 100.0 * (clock() - start) / CLOCKS_PER_SEC);
}
"""


def booster(library: str, rounds: int = 300, depth: int = 6, rate: float = 0.1) -> Any:
    if library == "XGBoost":
        return xgboost.XGBClassifier(
            n_estimators=rounds, max_depth=depth, learning_rate=rate, n_jobs=1
        )
    if library == "LightGBM":
        shape = {"n_estimators": rounds, "num_leaves": min(2**depth, 31), "learning_rate": rate}
        return lightgbm.LGBMClassifier(**shape, n_jobs=1, verbose=-1)
    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return catboost.CatBoostClassifier(rounds, rate, depth, **quiet)


def split(path: Path) -> tuple[Any, Any, Any, Any]:
    X, X_test, y, y_test = common.split(path, 0)
    classes, codes = np.unique(y, return_inverse=True)
    return X, X_test, codes, classes.searchsorted(y_test)


def by_its_library(model: Any, rows: Any) -> Any:
    if isinstance(model, xgboost.XGBClassifier):
        return model.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)
    if isinstance(model, lightgbm.LGBMClassifier):
        return model.predict(rows, pred_contrib=True)
    return model.get_feature_importance(catboost.Pool(rows), "ShapValues", thread_count=1)


def microseconds_in_c(model: Any, X: Any) -> float:
    with TemporaryDirectory() as folder:
        thinwood.export(model, Path(folder, "model.c"), X, explain=True)
        Path(folder, "main.c").write_text(TIMER)
        X[:1000].tofile(Path(folder, "rows.bin"))
        check_output(["gcc", "-O2", "main.c", "model.c", "-lm", "-o", "main"], cwd=folder)
        return float(check_output(["./main"], cwd=folder))


def speed(paths: dict[str, Path], jobs: int) -> pd.DataFrame:
    X, X_test, y, _ = split(paths["adult"])
    rows, records = X_test[:ROWS_EXPLAINED], {}
    for library in LIBRARIES:
        model = booster(library).fit(X, y)
        small = thinwood.compress(model, X, y, max_nodes=1000).model
        for name, one in (library, model), (f"{library}, compressed", small):
            fast = thinwood.compile(one, n_jobs=1)
            ours, theirs = partial(fast.contributions, rows), partial(by_its_library, one, rows)
            seconds, answers = common.race(3, ours=ours, theirs=theirs)
            explainer = shap.TreeExplainer(one)
            expected = explainer.shap_values(rows)
            if library == "XGBoost":  # shap asks XGBoost, which works in float32
                explainer.model.model_type = "internal"
            in_doubles = explainer.shap_values(rows)
            records[name] = {
                "nodes": f"{count_nodes(one):,}",
                "from shap": f"{np.abs(answers['ours'][:, :-1] - expected).max():.0e}",
                "in doubles": f"{np.abs(answers['ours'][:, :-1] - in_doubles).max():.0e}",
                "µs a row": 1e6 * seconds["ours"] / len(rows),
                "the library's": 1e6 * seconds["theirs"] / len(rows),
                "in C": microseconds_in_c(one, X),
            }
    return pd.DataFrame(records).T.rename_axis("model")


def retrained(library: str, n_nodes: int, X: Any, y: Any) -> Any:
    """The booster of at most so many nodes whose depth and rate do best on a fifth of the rows."""
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)

    def shaped(depth: int, rate: float) -> Any:
        a_tree = (count_nodes(booster(library, 4, depth, rate).fit(X_fit, y_fit)) or 0) / 4
        return booster(library, max(int(n_nodes / a_tree), 1), depth, rate)

    models = [shaped(depth, rate) for depth in (2, 3, 4, 5) for rate in (0.2, 0.5)]
    losses = [log_loss(y_held, one.fit(X_fit, y_fit).predict_proba(X_held)) for one in models]
    return models[np.argmin(losses)].fit(X, y)


def reasons_on(path: Path, library: str) -> dict[str, Any]:
    X, X_test, y, _ = split(path)
    model, rows = booster(library).fit(X, y), X_test[:ROWS_EXPLAINED]
    n_nodes, decided = (count_nodes(model) or 0) // FACTOR, model.predict(rows).astype(int)
    others = {
        "compressed": thinwood.compress(model, X, y, max_nodes=n_nodes, n_jobs=1).model,
        "retrained": retrained(library, n_nodes, X, y),
    }

    def read(one: Any) -> tuple[Any, Any, Any]:
        values = toward(thinwood.compile(one, n_jobs=1).contributions(rows), decided)
        return (
            np.sort(top_reasons(values, 3, True)),
            np.abs(values).mean(0),
            one.feature_importances_,
        )

    (top, *importances), figures = read(model), {"library": library}
    for name, other in others.items():
        its_top, *its_importances = read(other)
        figures[f"same three: {name}"] = 100 * (top == its_top).all(axis=1).mean()
        for kind, before, after in zip(
            ("SHAP", "library"), importances, its_importances, strict=True
        ):
            figures[f"top feature, by {kind}: {name}"] = (after > after[before.argmax()]).sum() < 3
    figures["sets ahead"] = figures["same three: compressed"] > figures["same three: retrained"]
    return figures


def reasons(paths: dict[str, Path], jobs: int) -> pd.DataFrame:
    tasks = (
        joblib.delayed(reasons_on)(paths[name], one)
        for name in TWO_CLASSES.split()
        for one in LIBRARIES
    )
    runs = pd.DataFrame(joblib.Parallel(jobs)(tasks))
    how = {name: "sum" if dtype.kind == "b" else "mean" for name, dtype in runs.dtypes[1:].items()}
    return runs.groupby("library", sort=False).agg(how).astype(object).T.rename_axis("of nine sets")


def coverage(paths: dict[str, Path], jobs: int) -> pd.DataFrame:
    """The models are tables of their answers, so that each draw is quick."""
    X, X_test, y, y_test = split(paths["adult"])
    first, rng, records = booster("LightGBM").fit(X, y), np.random.default_rng(0), {}
    for other in booster("LightGBM", 295), booster("XGBoost", 20, 3):
        answers = [model.predict_proba(X_test) for model in (first, other.fit(X, y))]
        for task, tables in ("classes", answers), ("values", [one[:, 1] for one in answers]):
            models = [lambda rows, table=table: table[rows[:, 0]] for table in tables]

            def figures(rows: Any, models: Any = models) -> list[tuple[float, float, float]]:
                summary = thinwood.diff(*models, rows[:, None], y_test[rows])._summary
                changes, score = summary.changes, summary.scores[summary.metric or ""]
                return [
                    (changes.share, changes.low, changes.high),
                    (score.loss, score.loss_low, score.loss_high),
                ]

            truth, record = np.array(figures(rng.permutation(len(y_test))))[:, 0], {}
            for n_rows in 200, 2000:
                draws = np.array(
                    [figures(rng.integers(len(y_test), size=n_rows)) for _ in range(DRAWS)]
                )
                covers = 100 * ((draws[..., 1] <= truth) & (truth <= draws[..., 2])).mean(axis=0)
                record |= {f"changes, {n_rows} rows": covers[0], f"loss, {n_rows} rows": covers[1]}
            records[f"{task}, {truth[0]:.2%} changed"] = record
    return pd.DataFrame(records).T.rename_axis("% of draws covered")


def diff(paths: dict[str, Path], jobs: int) -> pd.DataFrame:
    X, X_test, y, y_test = split(paths["adult"])
    drawn, records = np.random.default_rng(0).integers(len(y_test), size=1_000_000), {}
    rows, labels = X_test[drawn], y_test[drawn]
    models = {library: booster(library).fit(X, y) for library in LIBRARIES[:2]}
    models["forest"] = RandomForestClassifier(100, random_state=0).fit(X, y)
    for name, model in models.items():
        pair = model, thinwood.compress(model, X, y, max_nodes=1000).model
        thinwood.diff(*pair, rows[:1000], labels[:1000])

        def compared(pair: Any = pair) -> Any:
            return thinwood.diff(*pair, rows, labels, max_changed=0.01, tolerance=0.01)

        seconds, _ = common.race(
            2,
            predictions=lambda pair=pair: [one.predict_proba(rows) for one in pair],  # type: ignore[misc]
            diff=compared,
            printed=lambda compared=compared: str(compared()),  # type: ignore[misc]
        )
        records[name] = {"seconds to predict": seconds["predictions"]}
        records[name] |= {key: seconds[key] / seconds["predictions"] for key in ("diff", "printed")}
    return pd.DataFrame(records).T.rename_axis("with its student")


PARTS = {part.__name__: part for part in (speed, reasons, coverage, diff)}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS))
    arguments = parser.parse_args()
    paths = common.tables(arguments.data_dir, "large")
    for part in arguments.parts:
        print(common.markdown(PARTS[part](paths, arguments.jobs)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
