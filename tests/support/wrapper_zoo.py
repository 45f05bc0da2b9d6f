"""Calibrators, thresholds and transformed targets, nested in many ways."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")
cat = pytest.importorskip("catboost")

TEMPERATURE = "temperature" if sklearn.__version__[:3] not in ("1.6", "1.7") else "sigmoid"


def make_rows(seed, n):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 4)).astype(np.float32), columns=list("abcd"), dtype=float)
    X["job"] = rng.choice(["baker", "cook", "nurse"], n)
    score = (X.a + X.b * X.c + (X.job == "cook") + rng.normal(size=n) / 2).to_numpy()
    return X, {
        "two": (score > 1.2).astype(int),
        "yes": np.where(score > 1.2, "no", "yes"),
        "three": np.array(["low", "mid", "high"])[np.digitize(score, [-0.3, 1])],
        "price": np.exp(score / 2 + 3),
    }


TRAIN, OTHER, NEW = make_rows(0, 600), make_rows(1, 400), make_rows(2, 500)


def forest(kind="Classifier"):
    return getattr(ensemble, f"RandomForest{kind}")(20, min_samples_leaf=3, random_state=0)


def boosted(**options):
    return ensemble.GradientBoostingClassifier(n_estimators=20, learning_rate=0.3, **options)


def encoded(model):
    steps = (preprocessing.OneHotEncoder(), ["job"]), (preprocessing.StandardScaler(), list("abc"))
    return make_pipeline(make_column_transformer(*steps), model)


def searched(model, name="max_depth"):
    return GridSearchCV(model, {name: [6]}, cv=2)


def calibrated(model, method="sigmoid", **options):
    return CalibratedClassifierCV(model, method=method, cv=3, **options)


def transformed(transformer, model=None):
    return TransformedTargetRegressor(model or forest("Regressor"), transformer=transformer)


def of_logarithm(model):
    return TransformedTargetRegressor(model, func=np.log1p, inverse_func=np.expm1)


def trained(model, target):
    return model.fit(TRAIN[0].drop(columns="job"), TRAIN[1][target])


def in_catboost():
    settings = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 4}
    return cat.CatBoostClassifier(20, 0.3, cat_features=("job",), one_hot_max_size=3, **settings)


# By name: what makes it, and its target. Those with "text" in their names take that column too.
KINDS = {
    "sigmoid": (lambda: calibrated(forest()), "yes"),
    "isotonic three": (lambda: calibrated(forest(), "isotonic"), "three"),
    "temperature three": (lambda: calibrated(forest(), TEMPERATURE), "three"),
    "temperature boosted": (lambda: calibrated(boosted(loss="exponential"), TEMPERATURE), "yes"),
    "one sigmoid three": (lambda: calibrated(boosted(), ensemble=False), "three"),
    "frozen isotonic": (
        lambda: calibrated(FrozenEstimator(trained(forest(), "two")), "isotonic"),
        "two",
    ),
    "isotonic xgboost": (
        lambda: calibrated(xgb.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1), "isotonic"),
        "two",
    ),
    "sigmoid lightgbm": (
        lambda: calibrated(
            lgb.LGBMClassifier(n_estimators=20, num_leaves=8, sigmoid=0.7, n_jobs=1, verbose=-1)
        ),
        "yes",
    ),
    "text catboost": (lambda: calibrated(in_catboost()), "two"),
    "text inside": (lambda: calibrated(encoded(searched(forest()))), "two"),
    "text outside": (
        lambda: encoded(searched(calibrated(forest()), "estimator__max_depth")),
        "two",
    ),
    "tuned": (lambda: TunedThresholdClassifierCV(forest(), cv=2, store_cv_results=True), "two"),
    "tuned prefit": (
        lambda: TunedThresholdClassifierCV(trained(boosted(), "two"), cv="prefit", refit=False),
        "two",
    ),
    "text fixed": (
        lambda: FixedThresholdClassifier(encoded(forest()), threshold=0.2, pos_label="no"),
        "yes",
    ),
    "fixed unfitted": (
        lambda: FixedThresholdClassifier(trained(forest(), "two"), threshold=0.25),
        "two",
    ),
    "fixed raw": (
        lambda: FixedThresholdClassifier(
            boosted(loss="exponential"),
            threshold=0.4,
            pos_label="no",
            response_method="decision_function",
        ),
        "yes",
    ),
    "text tuned calibrated": (
        lambda: TunedThresholdClassifierCV(
            calibrated(encoded(forest()), "isotonic"), cv=0.3, random_state=0
        ),
        "two",
    ),
    "calibrated fixed": (
        lambda: calibrated(FixedThresholdClassifier(forest(), threshold=0.1)),
        "two",
    ),
    "text logarithm": (lambda: of_logarithm(encoded(forest("Regressor"))), "price"),
    "text boosted logarithm": (
        lambda: encoded(
            searched(
                of_logarithm(
                    lgb.LGBMRegressor(n_estimators=20, learning_rate=0.3, n_jobs=1, verbose=-1)
                ),
                "regressor__max_depth",
            )
        ),
        "price",
    ),
    "twice": (lambda: of_logarithm(transformed(preprocessing.StandardScaler())), "price"),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def rows(kind, part):
    X, targets = part
    return X if "text" in kind else X.drop(columns="job"), targets[KINDS[kind][1]]


@cache
def fitted(kind):
    model = KINDS[kind][0]()
    if kind == "fixed unfitted":
        return model
    return model.fit(*rows(kind, OTHER if "frozen" in kind or "prefit" in kind else TRAIN))
