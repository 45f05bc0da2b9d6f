"""The rows and the fitted models that the pinned results start from.

Both are stored in `starting/`, so they are the same on every machine. To change a model, delete
its file there and run `python tests/pinned.py`.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn import pipeline as imblearn_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.fixes import parse_version
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from released.storing import read, restore, store

FOLDER = Path(__file__).parent / "starting"


class Rows(NamedTuple):
    X: Any
    y: Any
    X_new: Any
    y_new: Any


def split(X, y):
    """Returns the first 400 rows to train on, and the others as new rows."""
    new = X[400:].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[400:]
    return Rows(X[:400], np.array(y[:400].tolist()), new, np.array(y[400:].tolist()))


def path_of(name):
    return FOLDER / f"{name.replace(' ', '_')}.json.xz"


def table(name):
    return pd.DataFrame(read(path_of(f"rows {name}")))


def numbers(name):
    cells = table(name)
    return np.ascontiguousarray(cells.drop(columns="y")), cells.y.to_numpy()


X, Y = numbers("two")
TWO, THREE = split(X, Y), split(*numbers("three"))
VALUES = split(X, X[:, :3].sum(axis=1) + Y)
PRICES = split(X, (X[:, :3].sum(axis=1) + Y) ** 2 + 1)
# Each row lies near the one before it, as in a time series.
DRIFTING = X.cumsum(axis=0) - X.cumsum(axis=0)[np.maximum(np.arange(700) - 12, 0)]
SERIES = split(DRIFTING, (DRIFTING[:, 0] + 3 * X[:, 1] > 0).astype(int))
REPEATED = TWO._replace(X=X[np.r_[:340, :60]], y=Y[np.r_[:340, :60]])
# These rows have names, a category, missing values and ties, and several targets.
MIXED = table("mixed").astype({"kind": "category"})
FEATURES = MIXED[["first one", "b", "c", "kind"]]
COMPLETE = FEATURES.drop(columns="kind").fillna(0)
TEXT = FEATURES.astype({"kind": object})


def mixed(target, features=FEATURES):
    return split(features, MIXED[target])


FOREST = {"n_estimators": 40, "random_state": 0}
SMALL = {"n_estimators": 12, "min_samples_leaf": 5, "random_state": 0}
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 8, "num_leaves": 10, "n_jobs": 1, "verbose": -1}
LGB |= {"min_data_per_group": 5, "cat_smooth": 1, "min_child_samples": 5}
CAT = {"iterations": 8, "depth": 4, "learning_rate": 0.4, "verbose": 0, "thread_count": 1}
CAT |= {"allow_writing_files": False}
MEMBERS = [
    ("linear", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=4, random_state=0)),
]


def small_forest():
    return ensemble.RandomForestClassifier(**SMALL)


def small_booster():
    return ensemble.GradientBoostingClassifier(n_estimators=10, learning_rate=0.3, random_state=0)


def vote(voting):
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    members = [("forest", small_forest()), ("booster", small_booster()), ("tree", tree)]
    return ensemble.VotingClassifier(members, voting=voting, weights=[2, 1, 2])


def encoder():
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["first one", "b", "c"]),
    )


ENSEMBLES = {
    "forest": (ensemble.RandomForestClassifier(**FOREST), TWO),
    "forest three": (ensemble.RandomForestClassifier(**FOREST), THREE),
    "forest values": (ensemble.RandomForestRegressor(**FOREST), VALUES),
    "forest weighted": (ensemble.RandomForestClassifier(**FOREST, class_weight={0: 1, 1: 2}), TWO),
    "extra trees": (ensemble.ExtraTreesClassifier(**FOREST), TWO),
    "bagging": (ensemble.BaggingClassifier(**FOREST, max_features=0.7), THREE),
    "adaboost": (ensemble.AdaBoostClassifier(**FOREST), THREE),
    "adaboost values": (ensemble.AdaBoostRegressor(**FOREST), VALUES),
    "voting": (ensemble.VotingClassifier(MEMBERS, voting="soft", weights=[1, 2, 1]), THREE),
    "stacking": (ensemble.StackingClassifier(MEMBERS), TWO),
    "search": (
        GridSearchCV(
            make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(**FOREST)),
            {"randomforestclassifier__max_depth": [6]},
            cv=2,
        ),
        TWO,
    ),
}
BOOSTERS = {
    "xgb two": (XGBClassifier(**XGB, scale_pos_weight=2), mixed("two")),
    "xgb forest": (XGBRFClassifier(**XGB), mixed("three")),
    "xgb poisson": (XGBRegressor(**XGB, objective="count:poisson"), mixed("count")),
    "lgb words": (LGBMClassifier(**LGB), mixed("words")),
    "lgb quantile": (LGBMRegressor(**LGB, objective="quantile"), mixed("value")),
    "old two": (
        ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0, loss="exponential"),
        mixed("two", COMPLETE),
    ),
    "hist value": (
        ensemble.HistGradientBoostingRegressor(max_iter=8, max_leaf_nodes=10),
        mixed("value"),
    ),
    "bare xgb softmax": (XGBClassifier(**XGB, objective="multi:softmax"), mixed("three")),
    "bare lgb two": (LGBMClassifier(**LGB, sigmoid=0.7), mixed("two")),
    "cat numeric": (CatBoostRegressor(**CAT), VALUES),
    "cat words": (
        CatBoostClassifier(**CAT, cat_features=("kind",), one_hot_max_size=6),
        mixed("words"),
    ),
    "cat statistics": (CatBoostClassifier(**CAT, cat_features=("kind",)), mixed("two")),
}
CALIBRATED = {
    "sigmoid folds": (CalibratedClassifierCV(small_forest(), cv=3), TWO),
    "isotonic folds": (CalibratedClassifierCV(small_forest(), method="isotonic", cv=2), THREE),
    "sigmoid booster": (CalibratedClassifierCV(small_booster(), cv=2, ensemble=False), THREE),
    "isotonic frozen": (
        CalibratedClassifierCV(FrozenEstimator(small_forest()), method="isotonic"),
        TWO,
    ),
}
WRAPPED = {
    "fixed threshold": (FixedThresholdClassifier(small_forest(), threshold=0.3), TWO),
    "text pipeline": (make_pipeline(encoder(), small_forest()), mixed("words", TEXT)),
    "sampler pipeline": (
        imblearn_pipeline.make_pipeline(RandomUnderSampler(random_state=0), small_forest()),
        mixed("two", COMPLETE),
    ),
    "log target": (
        TransformedTargetRegressor(
            ensemble.RandomForestRegressor(**SMALL), func=np.log1p, inverse_func=np.expm1
        ),
        PRICES,
    ),
}
OTHERS = {
    "isolation": (
        ensemble.IsolationForest(
            n_estimators=20, max_samples=64, contamination=0.1, random_state=0
        ),
        TWO,
    ),
    "hard vote": (vote("hard"), THREE),
    "soft vote": (vote("soft"), THREE),
    "small values": (ensemble.RandomForestRegressor(**SMALL), VALUES),
    "series": (small_forest(), SERIES),
    "repeated": (small_forest(), REPEATED),
}
MODELS = ENSEMBLES | BOOSTERS | CALIBRATED | WRAPPED | OTHERS
# Since scikit-learn 1.9, a forest draws its rows by their weights. No earlier version could have
# grown the stored trees from their seeds, so there the forest stays as it was fitted.
NOT_RESTORED = ["forest weighted"] if parse_version(sklearn.__version__).release < (1, 9) else []


def fit(name):
    model, rows = MODELS[name]
    if "frozen" in name:  # the forest and its calibrator learn from different rows
        model.estimator.estimator.fit(rows.X[:250], rows.y[:250])
        return model.fit(rows.X[250:], rows.y[250:])
    return model.fit(rows.X, rows.y)


@cache
def fitted(name):
    """Returns the stored model of this name, and its rows."""
    model = fit(name)
    if name not in NOT_RESTORED:
        restore(model, path_of(name))
    return model._Booster if name.startswith("bare") else model, MODELS[name][1]


def store_new_models():
    for name in MODELS:
        if not path_of(name).exists():
            store(fit(name), path_of(name))
