"""Points of test accuracy lost by compressing 300-round boosters, given training rows only."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss
from xgboost import XGBClassifier

import common
import thinwood
from thinwood._models.model import FittedModel
from thinwood._models.registry import count_nodes

N_ROUNDS = 300
RATIOS = (10, 30)
LIBRARIES = ("XGBoost", "LightGBM")


def new_booster(library: str) -> Any:
    if library == "XGBoost":
        return XGBClassifier(n_estimators=N_ROUNDS, n_jobs=1)
    # XGBoost's default penalty. Without one, leaves of rare classes can grow without bound.
    return LGBMClassifier(n_estimators=N_ROUNDS, reg_lambda=1, n_jobs=1, verbose=-1)


def first_rounds(model: Any, max_nodes: int) -> Any:
    trees = FittedModel(model).adapter.trees
    sizes = np.bincount([tree.round for tree in trees], [len(tree.left) for tree in trees])
    return thinwood.subset(
        model, range(max(np.searchsorted(sizes.cumsum(), max_nodes, "right"), 1))
    )


def run(name: str, path: Path, library: str, seed: int) -> dict[str, object]:
    X, X_test, y, y_test = common.split(path, seed)
    classes, y = np.unique(y, return_inverse=True)
    known = np.isin(y_test, classes)
    X_test, y_test = X_test[known], np.searchsorted(classes, y_test[known])

    def measure(model: Any) -> tuple[float, float]:
        y_pred = model.predict_proba(X_test)
        error = 100 * np.mean(y_pred.argmax(axis=1) != y_test)
        return error, log_loss(y_test, y_pred, labels=range(len(classes)))

    started = time.process_time()
    model = new_booster(library).fit(X, y)
    fitted = time.process_time()
    n_nodes = count_nodes(model)
    models = {
        f"{ratio}x": thinwood.compress(model, X, y, max_nodes=n_nodes // ratio).model
        for ratio in RATIOS
    }
    time_taken = (time.process_time() - fitted) / (fitted - started) / len(RATIOS)
    for ratio in RATIOS:
        models[f"first {ratio}x"] = first_rounds(model, n_nodes // ratio)
    error, loss = measure(model)
    scores = {label: measure(small) for label, small in models.items()}
    return {
        "library": library,
        "data": name,
        "error": error,
        **{label: score[0] - error for label, score in scores.items()},
        **{f"log-loss {label}": score[1] / loss for label, score in scores.items()},
        "time": time_taken,
    }


def main() -> None:
    arguments = common.parser(__doc__).parse_args()
    records = Parallel(arguments.jobs)(
        delayed(run)(name, path, library, seed)
        for name, path in common.tables(arguments.data_dir, "large").items()
        for library in LIBRARIES
        for seed in range(arguments.splits)
    )
    runs = pd.DataFrame(records)
    table = runs.drop(columns="library").groupby("data").mean()
    table.loc["**mean**"], table.loc["**median**"] = table.mean(), table.median()
    for library, own in runs.drop(columns="data").groupby("library"):
        table.loc[f"mean, {library}"] = own.mean(numeric_only=True)
    print("`first` keeps the first rounds. Log-loss and CPU time are ratios to the booster's.\n")
    print(common.markdown(table))


if __name__ == "__main__":
    main()
