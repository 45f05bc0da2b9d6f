"""What compressing 300-round boosters loses and changes, given their training rows only.

Losses are points of test accuracy, or percent of the booster's test RMSE. `first` keeps the first
rounds, and `retrained` is a tuned LightGBM. Runs are saved in --cache.
"""

import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from xgboost import XGBClassifier, XGBRegressor

import common
import thinwood
from compressing import answers
from retraining import tuned_lightgbm
from thinwood._models.registry import count_nodes, parse

N_ROUNDS = 300
LIBRARIES = ("XGBoost", "LightGBM", "CatBoost", "tweedie")  # the last is a LightGBM regressor


def new_booster(library: str, classifies: bool) -> Any:
    if library == "XGBoost":
        return (XGBClassifier if classifies else XGBRegressor)(n_estimators=N_ROUNDS, n_jobs=1)
    if library == "CatBoost":
        kind = CatBoostClassifier if classifies else CatBoostRegressor
        return kind(N_ROUNDS, thread_count=1, verbose=0, allow_writing_files=False)
    kind = LGBMClassifier if classifies else LGBMRegressor
    # XGBoost's default penalty. Without one, leaves of rare classes can grow without bound.
    objective = "tweedie" if library == "tweedie" else None
    return kind(n_estimators=N_ROUNDS, objective=objective, reg_lambda=1, n_jobs=1, verbose=-1)


def first_rounds(model: Any, max_nodes: int) -> Any:
    sizes = np.array(parse(model).adapter.member_nodes())
    return thinwood.subset(
        model, range(max(np.searchsorted(sizes.cumsum(), max_nodes, "right"), 1))
    )


def run(group: str, path: Path, library: str, seed: int, ratio: int) -> dict[str, float]:
    X, X_test, y, y_test = common.split(path, seed)
    classes = np.unique(y) if group == "large" else None
    codes = y if classes is None else np.searchsorted(classes, y)
    model = new_booster(library, classes is not None).fit(X, codes)
    budget, start = count_nodes(model) // ratio, time.process_time()
    small = thinwood.compress(model, X, codes, max_nodes=budget).model
    record = {"seconds": time.process_time() - start}
    sides = {
        "compress": answers(small, X_test),
        "retrained": tuned_lightgbm(X, y, X_test, classes, budget, seed),
        "first": answers(first_rounds(model, budget), X_test),
    }
    for side, y_pred in sides.items():
        figures = common.against(y_pred, answers(model, X_test), y_test, classes)
        record |= {side: figures["lost"], f"changed: {side}": figures["changed"]}
        record.setdefault("log-loss", figures.get("log-loss", np.nan))
    return record


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--ratio", type=int, default=30)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    arguments = parser.parse_args()
    saved = joblib.delayed(joblib.Memory(arguments.cache, verbose=0).cache(run))
    common.compile_kernels()
    columns = ["compress", "retrained", "first"]
    columns += [*(f"changed: {side}" for side in columns), "log-loss", "seconds"]
    for group in ("large", "regression"):
        work = {
            (name, library, seed): saved(group, path, library, seed, arguments.ratio)
            for name, path in common.tables(arguments.data_dir, group).items()
            for library in arguments.libraries
            if library != "tweedie" or group == "regression"
            for seed in range(arguments.splits)
        }
        index = pd.MultiIndex.from_tuples(work, names=["data", "library", "seed"])
        runs = pd.DataFrame(joblib.Parallel(arguments.jobs)(work.values()), index)[columns]
        table = runs.groupby("data").mean()
        table.loc["**mean**"], table.loc["**median**"] = table.mean(), table.median()
        for library, of_library in runs.groupby("library"):
            table.loc[f"mean, {library}"] = of_library.mean()
        print(common.markdown(table.dropna(axis=1)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
