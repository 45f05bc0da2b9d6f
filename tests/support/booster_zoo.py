"""One small booster of every kind, on rows with categories, missing values and ties."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")
cat = pytest.importorskip("catboost")

ROUNDS = 8


def make_rows(seed, n=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)).round(1), columns=["first one", "b", "c"])
    X["kind"] = pd.Categorical(rng.choice(list("uvwxyz"), n))
    score = X["first one"] + X.b * X.c + 2 * X.kind.isin(["u", "x"]) + rng.normal(size=n) / 2
    X.loc[rng.random(n) < 0.1, "b"] = np.nan
    score = score.to_numpy()
    return X, {
        "value": score + 50,
        "count": rng.poisson(np.exp(score / 3)),
        "amount": np.exp(score / 3),
        "share": 1 / (1 + np.exp(-score)),
        "two": (score > 1.2).astype(int),
        "three": np.digitize(score, [0, 2]),
        "words": np.array(["low", "mid", "high"])[np.digitize(score, [0, 2])],
    }


X, Y = make_rows(0)
NEW, NEW_Y = make_rows(1)
XGB = {"n_estimators": ROUNDS, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": ROUNDS, "num_leaves": 10, "n_jobs": 1, "verbose": -1}
LGB |= {"min_data_per_group": 5, "cat_smooth": 1, "min_child_samples": 5}
BAGGED = {"subsample": 0.7, "subsample_freq": 1}
OLD = {"n_estimators": ROUNDS, "random_state": 0}
HIST = {"max_iter": ROUNDS, "max_leaf_nodes": 10}
CAT = {"iterations": ROUNDS, "depth": 4, "learning_rate": 0.4, "verbose": 0, "thread_count": 1}
CAT |= {"allow_writing_files": False, "cat_features": ("kind",), "one_hot_max_size": 6}
KINDS = {
    "xgb value": (xgb.XGBRegressor(**XGB), "value"),
    "xgb two": (xgb.XGBClassifier(**XGB, scale_pos_weight=2), "two"),
    "xgb three": (xgb.XGBClassifier(**XGB), "three"),
    "xgb softmax": (xgb.XGBClassifier(**XGB, objective="multi:softmax"), "three"),
    "xgb poisson": (xgb.XGBRegressor(**XGB, objective="count:poisson"), "count"),
    "xgb absolute": (xgb.XGBRegressor(**XGB, objective="reg:absoluteerror"), "value"),
    "xgb dart": (xgb.XGBClassifier(**XGB, booster="dart", rate_drop=0.5), "three"),
    "xgb parallel": (xgb.XGBClassifier(**XGB, num_parallel_tree=2, subsample=0.8), "three"),
    "xgb forest": (xgb.XGBRFClassifier(**XGB), "three"),
    "xgb tweedie": (xgb.XGBRegressor(**XGB, objective="reg:tweedie"), "count"),
    "xgb gamma": (xgb.XGBRegressor(**XGB, objective="reg:gamma"), "amount"),
    "xgb share": (xgb.XGBRegressor(**XGB, objective="reg:logistic"), "share"),
    "lgb tweedie": (lgb.LGBMRegressor(**LGB, objective="tweedie"), "count"),
    "lgb gamma": (lgb.LGBMRegressor(**LGB, objective="gamma"), "amount"),
    "lgb share": (lgb.LGBMRegressor(**LGB, objective="cross_entropy"), "share"),
    "lgb entropy": (lgb.LGBMClassifier(**LGB, objective="cross_entropy"), "two"),
    "lgb each": (lgb.LGBMClassifier(**LGB, objective="multiclassova", sigmoid=1.5), "words"),
    "cat value": (cat.CatBoostRegressor(**CAT, nan_mode="Max"), "value"),
    "cat two": (cat.CatBoostClassifier(**CAT, class_weights=[1, 2]), "two"),
    "cat words": (cat.CatBoostClassifier(**CAT), "words"),
    "cat each": (cat.CatBoostClassifier(**CAT, loss_function="MultiClassOneVsAll"), "three"),
    "cat poisson": (cat.CatBoostRegressor(**CAT, loss_function="Poisson"), "count"),
    "cat depthwise": (cat.CatBoostClassifier(**CAT, grow_policy="Depthwise"), "two"),
    "cat lossguide": (cat.CatBoostClassifier(**CAT, grow_policy="Lossguide"), "words"),
    "hist gamma": (ensemble.HistGradientBoostingRegressor(**HIST, loss="gamma"), "amount"),
    "lgb value": (lgb.LGBMRegressor(**LGB), "value"),
    "lgb two": (lgb.LGBMClassifier(**LGB, sigmoid=0.7), "two"),
    "lgb words": (lgb.LGBMClassifier(**LGB), "words"),
    "lgb poisson": (lgb.LGBMRegressor(**LGB, objective="poisson"), "count"),
    "lgb quantile": (lgb.LGBMRegressor(**LGB, objective="quantile"), "value"),
    "lgb zeros": (lgb.LGBMRegressor(**LGB, zero_as_missing=True), "value"),
    "lgb dart": (lgb.LGBMClassifier(**LGB, boosting_type="dart", drop_rate=0.5), "two"),
    "lgb forest": (lgb.LGBMClassifier(**LGB, **BAGGED, boosting_type="rf"), "words"),
    "old value": (ensemble.GradientBoostingRegressor(**OLD, subsample=0.8), "value"),
    "old huber": (ensemble.GradientBoostingRegressor(**OLD, loss="huber", init="zero"), "value"),
    "old two": (ensemble.GradientBoostingClassifier(**OLD, loss="exponential"), "two"),
    "old words": (ensemble.GradientBoostingClassifier(**OLD), "words"),
    "hist value": (ensemble.HistGradientBoostingRegressor(**HIST), "value"),
    "hist poisson": (ensemble.HistGradientBoostingRegressor(**HIST, loss="poisson"), "count"),
    "hist two": (ensemble.HistGradientBoostingClassifier(**HIST), "two"),
    "hist words": (ensemble.HistGradientBoostingClassifier(**HIST), "words"),
}
BARE = ["xgb value", "xgb two", "xgb softmax", "lgb value", "lgb two", "lgb forest"]
BARE += ["xgb tweedie", "xgb share", "lgb share"]
every_kind = pytest.mark.parametrize("kind", [*KINDS, *(f"bare {kind}" for kind in BARE)])


def rows(kind, table):
    return table.drop(columns="kind").fillna(0) if kind.startswith("old") else table


def target(kind, targets):
    y = targets[KINDS[kind.removeprefix("bare ")][1]]
    return np.unique(y, return_inverse=True)[1] if kind == "bare lgb forest" else y


@cache
def fitted(kind):
    if kind.startswith("bare"):
        return fitted(kind.removeprefix("bare "))._Booster
    return KINDS[kind][0].fit(rows(kind, X), target(kind, Y))
