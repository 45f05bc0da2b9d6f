"""`select(method="linear")` beside scikit-learn's cross-validated linear stacks, on held-out rows.

Fifteen models give out-of-fold predictions of a table. Half of those rows then fit each blend, and
the other half score it: by log-loss, or by RMSE. The pools are saved in --cache.
"""

import time
import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

import common
import thinwood

MOST_ROWS = 4000
TABLES = {
    "large": ["adult", "bank", "eeg-eye-state", "magic", "phoneme", "dry-bean", "satimage"],
    "uci": ["cmc", "waveform"],
    "regression": ["abalone", "bike-sharing", "california-housing", "concrete", "wine-quality"],
}


def members(classifies: bool) -> list[Any]:
    kind = "Classifier" if classifies else "Regressor"

    def new(module: Any, name: str, **settings: Any) -> Any:
        model = getattr(module, name + kind)(**settings)
        return model.set_params(random_state=0) if "random_state" in model.get_params() else model

    linear = linear_model.LogisticRegression if classifies else linear_model.Ridge
    return [
        new(ensemble, "RandomForest", n_estimators=40, max_features="sqrt"),
        new(ensemble, "RandomForest", n_estimators=20, max_features=0.3, max_depth=5),
        new(ensemble, "ExtraTrees", n_estimators=40, max_features="sqrt"),
        new(ensemble, "ExtraTrees", n_estimators=20, min_samples_leaf=10),
        new(ensemble, "HistGradientBoosting", max_iter=40, max_bins=63),
        new(ensemble, "HistGradientBoosting", max_iter=40, max_depth=2, learning_rate=0.3),
        new(tree, "DecisionTree", max_depth=4),
        new(tree, "DecisionTree", min_samples_leaf=20),
        *(new(neighbors, "KNeighbors", n_neighbors=count) for count in (3, 15, 60)),
        linear(),
        make_pipeline(SplineTransformer(4), linear()),
        GaussianNB(var_smoothing=1e-3) if classifies else linear_model.Lasso(0.1),
        LinearDiscriminantAnalysis() if classifies else linear_model.HuberRegressor(),
    ]


def pool_of(path: Path, classifies: bool) -> tuple[Any, Any]:
    """(rows, members) values or (rows, members, classes) probabilities, and the target."""
    X, y = common.load(path)
    rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    X, y = make_pipeline(SimpleImputer(), StandardScaler()).fit_transform(X[rows]), y[rows]
    folds = (StratifiedKFold if classifies else KFold)(5)
    method = "predict_proba" if classifies else "predict"
    y_pred = [
        cross_val_predict(member, X, y, cv=folds, method=method) for member in members(classifies)
    ]
    return np.stack(y_pred, axis=1).astype(np.float64), y


def rivals(train: Any, y: Any, test: Any) -> dict[str, Any]:
    if train.ndim == 2:
        models = {
            "ridge": linear_model.RidgeCV(np.geomspace(1e-3, 1e4, 22)),
            "lasso": linear_model.LassoCV(eps=1e-4),
            "elastic net": linear_model.ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9], eps=1e-4),
        }
        stacks = {name: make_pipeline(StandardScaler(), model) for name, model in models.items()}
        return {name: stack.fit(train, y).predict(test) for name, stack in stacks.items()}
    first, answers = int(train.shape[2] == 2), {}
    forms = {
        "probabilities": lambda shares: shares,
        "logits": lambda shares: (
            np.log(shares.clip(1e-4)) - first * np.log((1 - shares).clip(1e-4))
        ),
    }
    for name, form in forms.items():
        X, X_test = (
            form(outputs[..., first:]).reshape(len(outputs), -1) for outputs in (train, test)
        )
        model = linear_model.LogisticRegressionCV(
            Cs=np.geomspace(1e-3, 10, 9), scoring="neg_log_loss", max_iter=300
        )
        answers[name] = make_pipeline(StandardScaler(), model).fit(X, y).predict_proba(X_test)
    return answers


def run(pool: Any, y: Any, seed: int) -> dict[str, float]:
    strata, metric = (y, log_loss) if pool.ndim == 3 else (None, root_mean_squared_error)
    train, test, y, y_test = train_test_split(
        pool, y, test_size=0.5, random_state=seed, stratify=strata
    )
    about = {"metric": "log_loss"} if pool.ndim == 3 else {"kind": "values"}
    start = time.process_time()
    answers = {"linear": thinwood.select(train, y, method="linear", **about).combine(test)}
    seconds = time.process_time() - start
    answers["linear, 5"] = thinwood.select(train, y, method="linear", size=5, **about).combine(test)
    answers["greedy"] = thinwood.select(train, y, method="greedy", **about).combine(test)
    answers |= {f"stack: {name}": y_pred for name, y_pred in rivals(train, y, test).items()}
    return {name: metric(y_test, y_pred) for name, y_pred in answers.items()} | {"seconds": seconds}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    arguments, records = parser.parse_args(), {}
    warnings.simplefilter("ignore")  # of members and rivals that stop short of converging
    saved = joblib.Memory(arguments.cache, verbose=0).cache(pool_of)
    for group, names in TABLES.items():
        for name in names:
            pool, y = saved(common.tables(arguments.data_dir, group)[name], group != "regression")
            means = pd.DataFrame(run(pool, y, seed) for seed in range(arguments.splits)).mean()
            best = means.filter(like="stack:")
            gaps = 100 * (means[["linear", "linear, 5", "greedy"]] / best.min() - 1)
            about = {
                "classes": pool.shape[2] if pool.ndim == 3 else "",
                "best stack": best.idxmin()[7:],
            }
            records[name] = {
                **about,
                "its score": f"{best.min():.4g}",
                **gaps,
                "seconds": means["seconds"],
            }
    print(common.markdown(pd.DataFrame(records).T.rename_axis("data")))


if __name__ == "__main__":
    main()
