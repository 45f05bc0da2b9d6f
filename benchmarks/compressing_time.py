"""How long compress takes beside a tuned LightGBM, and what its default gives, on an idle machine.

`sets` takes the large sets, letter, and 100 synthetic classes. `growth` multiplies the rows, the
columns or the classes of a synthetic set by ten. `small` takes the twelve sets of the Walsh paper.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import common
import thinwood
from retraining import tuned_lightgbm
from thinwood._models.registry import count_nodes
from thinwood._utils.execution import median_seconds

BUDGET = 2000
FEWER_TREES = 100  # for synthetic sets, whose forests take much memory
GROWTH = {
    "5,000 rows, 20 columns, 5 classes": (5000, 20, 5),
    "50,000 rows": (50_000, 20, 5),
    "200 columns": (5000, 200, 5),
    "50 classes": (5000, 20, 50),
    "500,000 rows": (500_000, 20, 5),
    "2,000,000 rows": (2_000_000, 20, 5),
}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def synthetic(n_rows: int, n_columns: int, n_classes: int) -> tuple[Any, Any]:
    shape = {"n_informative": 12, "n_redundant": 4, "n_clusters_per_class": 1, "class_sep": 2}
    X, y = make_classification(n_rows, n_columns, n_classes=n_classes, random_state=0, **shape)
    return X.astype(np.float32), y


def default_call(forest: Any, X: Any, y: Any, n_jobs: int = 1) -> Any:
    str(result := thinwood.compress(forest, X, y, n_jobs=n_jobs, verbose=False))
    return result.model


def budget_call(forest: Any, X: Any, y: Any, n_jobs: int = 1) -> Any:
    return thinwood.compress(forest, X, y, max_nodes=BUDGET, n_jobs=n_jobs, verbose=False).model


def beside(forest: Any, small: Any, X_test: Any, y_test: Any) -> dict[str, float]:
    """What the default result keeps, and how many times as fast it is in scikit-learn."""
    figures = {"smaller": (count_nodes(forest) or 0) / (count_nodes(small) or 1)}
    answers = (model.predict_proba(X_test) for model in (small, forest))
    figures["lost"] = common.against(*answers, y_test, forest.classes_)["lost"]
    for name, rows in (("faster: one row", X_test[:1]), ("faster: batch", X_test)):
        before, after = (median_seconds(partial(model.predict, rows)) for model in (forest, small))
        figures[name] = before / after if figures["smaller"] > 1 else 1.0
    return figures


def on_a_set(X: Any, X_test: Any, y: Any, y_test: Any, n_trees: int) -> dict[str, float]:
    forest, fitting = timed(partial(RandomForestClassifier(n_trees, random_state=0).fit, X, y))
    _, searching = timed(partial(tuned_lightgbm, X, y, X_test, forest.classes_, BUDGET, 0))
    figures = {"fit": fitting, "LightGBM": searching}
    for name, call in (("budget", budget_call), ("default", default_call)):
        small, figures[name] = timed(partial(call, forest, X, y))
        twin, figures[f"{name}, 2 threads"] = timed(partial(call, forest, X, y, 2))
        np.testing.assert_array_equal(small.predict_proba(X_test), twin.predict_proba(X_test))
    return figures | beside(forest, small, X_test, y_test)


def sets(data_dir: Path, _: int) -> pd.DataFrame:
    paths = {**common.tables(data_dir, "large"), "letter": common.tables(data_dir, "uci")["letter"]}
    rows = {name: on_a_set(*common.split(path, 0), common.N_TREES) for name, path in paths.items()}
    split = train_test_split(*synthetic(10_000, 20, 100), train_size=7000, random_state=0)
    table = pd.DataFrame({**rows, "100 classes": on_a_set(*split, FEWER_TREES)}).T
    table.loc["**total**"] = table.loc[:, :"default, 2 threads"].sum()
    return table.rename_axis("data")


def growth(*_: Any) -> pd.DataFrame:
    seconds = {}
    for name, shape in GROWTH.items():
        X, y = synthetic(*shape)
        # The largest forests draw fewer rows for each tree, so that they can be fitted at all.
        forest = RandomForestClassifier(FEWER_TREES, max_samples=min(len(y), 20_000), n_jobs=-1)
        forest.set_params(random_state=0).fit(X, y).set_params(n_jobs=None)
        seconds[name] = timed(partial(budget_call, forest, X, y))[1]
    table = pd.DataFrame({"seconds": seconds}).rename_axis("data")
    return table.assign(ratio=table["seconds"] / table["seconds"].iloc[0])


def small(data_dir: Path, n_splits: int) -> pd.DataFrame:
    rows = {}
    for name, path in common.tables(data_dir, "walsh").items():
        for seed in range(n_splits):
            X, X_test, y, y_test = common.split(path, seed)
            forest = RandomForestClassifier(common.N_TREES, random_state=seed).fit(X, y)
            model, seconds = timed(partial(default_call, forest, X, y))
            rows[name, seed] = {**beside(forest, model, X_test, y_test), "seconds": seconds}
    runs = pd.DataFrame(rows).T.rename_axis(["data", "split"])
    print("Sets at 10x or more, by split:", (runs["smaller"] >= 10).groupby("split").sum().tolist())
    print("Mean loss, by split:", runs["lost"].groupby("split").mean().round(2).tolist())
    summaries = dict.fromkeys(runs, "min") | {
        "smaller": "median",
        "lost": "mean",
        "seconds": "mean",
    }
    table = runs.groupby("data").agg(summaries)
    table.loc["**all**"] = runs.agg(summaries)
    return table


def main() -> None:
    parts = {"sets": sets, "growth": growth, "small": small}
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        common.compile_kernels()
        for part in arguments.parts:
            table = parts[part](arguments.data_dir, arguments.splits)
            print(common.markdown(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
