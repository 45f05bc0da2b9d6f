"""What compressing a 256-tree forest loses, beside three baselines with as many nodes.

Losses are points of test accuracy, or percent of the forest's test RMSE. Each run is saved in
--cache, so an interrupted benchmark resumes.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble
from sklearn.metrics import log_loss, root_mean_squared_error

import common
import thinwood

SMALL_FOREST_TREES = 16
BOOSTED_NODES = 61  # in a tree with the default 31 leaves
SIDES = ["compress", "first trees", "small forest", "boosting"]


def rivals(forest: Any, X: Any, y: Any, budget: int, seed: int) -> dict[str, Any]:
    classifies = hasattr(forest, "classes_")
    nodes = np.cumsum([tree.tree_.node_count for tree in forest.estimators_])
    first = thinwood.subset(forest, range(max(np.searchsorted(nodes, budget, "right"), 1)))
    n_trees = int(np.clip(budget // 15, 1, SMALL_FOREST_TREES))
    small = type(forest)(
        n_trees, max_leaf_nodes=max((budget // n_trees + 1) // 2, 2), random_state=seed
    )

    per_round = len(forest.classes_) if classifies and len(forest.classes_) > 2 else 1
    tree_nodes = int(np.clip(budget // per_round // 10, 3, BOOSTED_NODES))
    rounds = int(np.clip(budget // per_round // tree_nodes, 1, 500))
    kind = (
        ensemble.HistGradientBoostingClassifier
        if classifies
        else ensemble.HistGradientBoostingRegressor
    )
    # The default rate would leave a few rounds barely trained, which would be no contest.
    boosting = kind(
        max_iter=rounds,
        max_leaf_nodes=(tree_nodes + 1) // 2,
        learning_rate=float(np.clip(10 / rounds, 0.1, 0.5)),
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )
    return {"first trees": first, "small forest": small.fit(X, y), "boosting": boosting.fit(X, y)}


def run(
    group: str, name: str, path: Path, seed: int, ratios: list[int], cache: Path
) -> pd.DataFrame:
    files = {ratio: cache / f"{name}-{seed}-{ratio}.csv" for ratio in ratios}
    if missing := [ratio for ratio in ratios if not files[ratio].exists()]:
        X, X_test, y, y_test = common.split(path, seed)
        classifies = group == "large"
        kind = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
        start = time.process_time()
        forest = kind(common.N_TREES, random_state=seed).fit(X, y)
        fitting = time.process_time() - start

        def error(model: Any) -> float:
            if classifies:
                return float(100 * (1 - model.score(X_test, y_test)))
            return float(root_mean_squared_error(y_test, model.predict(X_test)))

        def log_loss_sums(model: Any) -> float:
            known = np.isin(y_test, forest.classes_)
            return float(
                log_loss(y_test[known], model.predict_proba(X_test[known]), labels=forest.classes_)
            )

        whole, whole_surprise = error(forest), log_loss_sums(forest) if classifies else np.nan
        for ratio in missing:
            budget = max(sum(tree.tree_.node_count for tree in forest.estimators_) // ratio, 3)
            start = time.process_time()
            small = thinwood.compress(forest, X, y, max_nodes=budget).model
            record = {
                "group": group,
                "data": name,
                "ratio": ratio,
                "time": (time.process_time() - start) / fitting,
            }
            for side, model in {"compress": small, **rivals(forest, X, y, budget, seed)}.items():
                record[side] = (
                    error(model) - whole if classifies else 100 * (error(model) / whole - 1)
                )
            record["log-loss"] = (
                100 * (log_loss_sums(small) / whole_surprise - 1) if classifies else np.nan
            )
            pd.DataFrame([record]).to_csv(files[ratio], index=False)
    return pd.concat(map(pd.read_csv, files.values()))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--ratios", type=int, nargs="+", default=[10, 30, 100, 300, 1000])
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    runs = Parallel(arguments.jobs)(
        delayed(run)(group, name, path, seed, arguments.ratios, arguments.cache)
        for seed in range(arguments.splits)
        for group in ("large", "regression")
        for name, path in common.tables(arguments.data_dir, group).items()
    )
    means = pd.concat(runs).groupby(["group", "ratio", "data"]).mean()
    for group in ("large", "regression"):
        by_ratio = means.loc[group].groupby("ratio")
        medians = by_ratio[["compress", "log-loss", "time"]].median().add_prefix("median ")
        print(common.markdown(by_ratio[SIDES].mean().join(medians).dropna(axis=1)), end="\n\n")
    if 100 in arguments.ratios:
        print(common.markdown(means.xs(100, level="ratio").droplevel("group")))


if __name__ == "__main__":
    main()
