"""What a student of 2,000 nodes keeps of a stack of six members, beside a tuned LightGBM.

Losses are points of test accuracy, or percent of the stack's test RMSE. Stacks and answers are
saved in --cache, so an interrupted benchmark resumes.
"""

import time
import warnings
from pathlib import Path
from typing import Any

import joblib
import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neighbors, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, RobustScaler, StandardScaler

import common
import thinwood
from compressing import KINDS, answers
from retraining import tuned_lightgbm

MAX_NODES = 2000


def stack_of_six(has_classes: bool, seed: int) -> Any:
    kind = "Classifier" if has_classes else "Regressor"

    def make(module: Any, stem: str, **params: Any) -> Any:
        return getattr(module, stem + kind)(**params)

    def scaled(model: Any) -> Any:
        return make_pipeline(SimpleImputer(), RobustScaler(quantile_range=(10, 90)), model)

    def linear() -> Any:
        return (
            linear_model.LogisticRegression(max_iter=300) if has_classes else linear_model.Ridge()
        )

    patience = {"early_stopping": True, "learning_rate_init": 0.005, "random_state": seed}
    network = make(neural_network, "MLP", hidden_layer_sizes=(96, 48), **patience)
    if not has_classes:
        network = TransformedTargetRegressor(network, transformer=StandardScaler())
    boosting = {"n_estimators": 300, "num_leaves": 48, "learning_rate": 0.07, "reg_lambda": 1}
    forest = {"n_estimators": 64, "max_features": "sqrt" if has_classes else 0.4}
    members = {
        "forest": make(ensemble, "RandomForest", **forest, random_state=seed),
        "extra trees": make(ensemble, "ExtraTrees", **forest, random_state=seed),
        "booster": make(lightgbm, "LGBM", **boosting, n_jobs=1, verbose=-1),
        "network": scaled(network),
        "neighbours": scaled(make(neighbors, "KNeighbors", algorithm="brute", weights="distance")),
        "linear": make_pipeline(SimpleImputer(), QuantileTransformer(n_quantiles=200), linear()),
    }
    folds = KFold(3, shuffle=True, random_state=seed)
    return make(
        ensemble, "Stacking", estimators=[*members.items()], final_estimator=linear(), cv=folds
    )


def fitted_stack(path: Path, has_classes: bool, seed: int) -> Any:
    X, _, y, _ = common.split(path, seed)
    with warnings.catch_warnings(action="ignore"):
        return stack_of_six(has_classes, seed).fit(X, y)


def rivals_answers(path: Path, classes: Any, seed: int) -> Any:
    X, X_test, y, _ = common.split(path, seed)
    return tuned_lightgbm(X, y, X_test, classes, MAX_NODES, seed)


def run(group: str, name: str, path: Path, seed: int, cache: Path) -> dict[str, Any]:
    X, X_test, y, y_test = common.split(path, seed)
    classes, saved = np.unique(y) if group == "large" else None, joblib.Memory(cache, verbose=0)
    stack = saved.cache(fitted_stack)(path, classes is not None, seed)
    start = time.process_time()
    student = thinwood.compress(stack, X, y, max_nodes=MAX_NODES).model
    record = {"data": name, "kind": KINDS[2 if classes is None else int(len(classes) > 2)]}
    sides = {
        "student": answers(student, X_test),
        "LightGBM": saved.cache(rivals_answers)(path, classes, seed),
    }
    seconds, original = time.process_time() - start, answers(stack, X_test)
    figures = {
        side: common.against(y_pred, original, y_test, classes) for side, y_pred in sides.items()
    }
    for figure in ("lost", "changed"):
        record |= {f"{figure}: {side}": figures[side][figure] for side in sides}
    return record | {"seconds": seconds}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    common.compile_kernels()
    runs = pd.DataFrame(
        joblib.Parallel(arguments.jobs)(
            joblib.delayed(run)(group, name, path, seed, arguments.cache)
            for seed in range(arguments.splits)
            for group in ("large", "regression")
            for name, path in common.tables(arguments.data_dir, group).items()
        )
    )
    by_data = runs.groupby(["kind", "data"]).mean().reindex(KINDS, level="kind")
    means = {
        "the 13 sets of classes": by_data.loc[KINDS[:2]].mean(),
        "the 7 regression sets": by_data.loc[KINDS[2]].mean(),
    }
    table = pd.concat([by_data.droplevel("kind"), pd.DataFrame(means).T])
    print(common.markdown(table.rename_axis("data")))


if __name__ == "__main__":
    main()
