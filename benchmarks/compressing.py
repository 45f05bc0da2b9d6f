"""What compressing a 256-tree forest loses and changes, beside other models with as many nodes.

Losses are points of test accuracy, or percent of the forest's test RMSE. Answers are saved in
--cache, so an interrupted benchmark resumes.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble

import common
import thinwood
from retraining import tuned_lightgbm
from thinwood._models.registry import count_nodes

SMALL_FOREST_TREES = 16
IMITATED_AT = 100
KINDS = ["two classes", "many classes", "regression"]
LOSSES = ["compress", "LightGBM", "small forest", "first trees", "imitation"]
CHANGES = ["compress", "LightGBM", "imitation"]


def answers(model: Any, X: Any) -> Any:
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def first_trees(forest: Any, budget: int) -> Any:
    nodes = np.cumsum([tree.tree_.node_count for tree in forest.estimators_])
    return thinwood.subset(forest, range(max(np.searchsorted(nodes, budget, "right"), 1)))


def small_forest(forest: Any, X: Any, y: Any, budget: int, seed: int) -> Any:
    n_trees = int(np.clip(budget // 15, 1, SMALL_FOREST_TREES))
    n_leaves = max((budget // n_trees + 1) // 2, 2)
    return type(forest)(n_trees, max_leaf_nodes=n_leaves, random_state=seed).fit(X, y)


def run(group: str, name: str, path: Path, seed: int, arguments: Any) -> list[dict[str, Any]]:
    X, X_test, y, y_test = common.split(path, seed)
    classes = np.unique(y) if group == "large" else None
    kind = ensemble.RandomForestRegressor if classes is None else ensemble.RandomForestClassifier

    @cache
    def fitted() -> tuple[Any, float]:
        start = time.process_time()
        return kind(common.N_TREES, random_state=seed).fit(X, y), time.process_time() - start

    def saved(side: str, make: Callable[[Any], Any]) -> dict[str, Any]:
        """`make` is given the forest, and returns a model or its answers."""
        file = arguments.cache / f"{name}-{seed}-{side}.joblib"
        if not file.exists():
            (forest, fitting), start = fitted(), time.process_time()
            made = make(forest)
            record = {"time": (time.process_time() - start) / fitting, "y_pred": made}
            if not isinstance(made, np.ndarray):
                record |= {"y_pred": answers(made, X_test), "nodes": count_nodes(made)}
            joblib.dump(record, file)
        return dict(joblib.load(file))

    def default_call(forest: Any) -> Any:
        str(result := thinwood.compress(forest, X, y))
        return result.model

    def compress(forest: Any, **options: Any) -> Any:
        return thinwood.compress(forest, X, y, **options).model

    def sides(budget: int) -> dict[str, Callable[[Any], Any]]:
        return {
            "compress": partial(compress, max_nodes=budget),
            "imitation": partial(compress, max_nodes=budget, learn_from="model"),
            "LightGBM": lambda _: tuned_lightgbm(X, y, X_test, classes, budget, seed),
            "small forest": partial(small_forest, X=X, y=y, budget=budget, seed=seed),
            "first trees": partial(first_trees, budget=budget),
        }

    whole, runs = saved("forest", lambda forest: forest), {}
    for ratio in arguments.ratios:
        for side, make in sides(max(whole["nodes"] // ratio, 3)).items():
            if side != "imitation" or ratio == IMITATED_AT:
                runs[ratio, side] = saved(f"{side}-{ratio}", make)
    if seed < arguments.default_splits:
        runs[0, "default"] = saved("default", default_call)
    about = {"data": name, "kind": KINDS[2 if classes is None else int(len(classes) > 2)]}
    return [
        {**about, "ratio": ratio, "side": side, "time": of_side["time"]}
        | {"smaller": whole["nodes"] / of_side.get("nodes", np.nan)}
        | common.against(of_side["y_pred"], whole["y_pred"], y_test, classes)
        for (ratio, side), of_side in runs.items()
    ]


def table(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    means = runs.pivot_table(["lost", "changed", "log-loss"], by, "side", observed=True)
    changes = means["changed"].reindex(columns=CHANGES).add_prefix("changed: ")
    compressed = runs[runs.side == "compress"].groupby(by, observed=True)
    medians = compressed[["log-loss", "time"]].median()
    return means["lost"].reindex(columns=LOSSES).join([changes, medians])


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--ratios", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--default-splits", type=int, default=1, help="that time a default call")
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    common.compile_kernels()
    records = joblib.Parallel(arguments.jobs)(
        joblib.delayed(run)(group, name, path, seed, arguments)
        for seed in range(arguments.splits)
        for group in ("large", "regression")
        for name, path in common.tables(arguments.data_dir, group).items()
    )
    runs = pd.DataFrame([record for of_table in records for record in of_table])
    runs["kind"] = pd.Categorical(runs["kind"], KINDS)
    budgets, defaults = runs[runs.ratio > 0], runs[runs.ratio == 0]
    print(common.markdown(table(budgets, ["kind", "ratio"])), end="\n\n")
    for ratio, of_ratio in budgets.groupby("ratio"):
        by_data = table(of_ratio, ["kind", "data"]).droplevel("kind").dropna(axis=1, how="all")
        print(f"At {ratio}x:\n\n{common.markdown(by_data)}\n")
    timed = runs[runs.side.isin(["compress", "imitation", "default", "LightGBM"])]
    print(common.markdown(timed.groupby(["side", "ratio"])["time"].agg(["median", "mean", "max"])))
    if len(defaults):
        print(f"\n{common.markdown(defaults.groupby('data')[['smaller', 'lost', 'time']].mean())}")


if __name__ == "__main__":
    main()
