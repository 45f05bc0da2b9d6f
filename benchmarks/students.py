"""Test accuracy in 2 kB of C: trees, a network, and the choice between them.

The teacher is a forest of 256 trees. LightGBM is tuned within as many nodes as the trees have.
"""

import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import common
import thinwood
from retraining import tuned_lightgbm
from thinwood._models.registry import count_nodes

BUDGET: dict[str, Any] = {"max_bytes": "2kB", "format": "c", "leaf_bits": 8}
MANY_CLASSES = {"pendigits": "uci", "letter": "uci", "satimage": "large"}


def run(name: str, path: Path, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = common.split(path, seed)
    forest = RandomForestClassifier(common.N_TREES, random_state=seed).fit(X, y)
    start = time.process_time()
    best = thinwood.compress(forest, X, y, student="best", **BUDGET)
    seconds, chosen = time.process_time() - start, best.to_dict()["student"]
    models = {"forest": forest, "best": best.model}
    for kind in ("trees", "network"):
        result = best if kind == chosen else thinwood.compress(forest, X, y, student=kind, **BUDGET)
        models[kind] = result.model
    record = {side: 100 * model.score(X_test, y_test) for side, model in models.items()}
    shares = tuned_lightgbm(X, y, X_test, forest.classes_, count_nodes(models["trees"]) or 0, seed)
    record["LightGBM"] = 100 * np.mean(forest.classes_[shares.argmax(axis=1)] == y_test)
    return {"data": name, **record, "seconds": seconds}


def main() -> None:
    arguments = common.parser(__doc__).parse_args()
    common.compile_kernels()
    large = common.tables(arguments.data_dir, "large")
    binary = {name: path for name, path in large.items() if len(set(common.load(path)[1])) == 2}
    others = {
        name: common.tables(arguments.data_dir, group)[name] for name, group in MANY_CLASSES.items()
    }
    runs = joblib.Parallel(arguments.jobs)(
        joblib.delayed(run)(name, path, seed)
        for seed in range(arguments.splits)
        for name, path in (binary | others).items()
    )
    table = pd.DataFrame(runs).groupby("data", sort=False).mean()
    table.loc["mean of two classes"] = table.loc[list(binary)].mean()
    print(common.markdown(table))


if __name__ == "__main__":
    main()
