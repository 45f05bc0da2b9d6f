"""Fitting a compressed model, or a clone of it, would silently give a very different one."""

import pickle

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import make_rows
from support.booster_zoo import cat, lgb, xgb

pytestmark = pytest.mark.usefixtures("hasty")

X, y, *_ = make_rows(n_rows=150)
FOREST = ensemble.RandomForestClassifier(5, random_state=0)
MODELS = {
    "pipeline": FOREST,
    "as a booster": FOREST,
    "forest": ensemble.RandomForestRegressor(5),
    "bagging": ensemble.BaggingRegressor(n_estimators=5),
    "gradient": ensemble.GradientBoostingClassifier(n_estimators=5),
    "histogram": ensemble.HistGradientBoostingRegressor(max_iter=5),
    "xgboost": xgb.XGBClassifier(n_estimators=5, n_jobs=1),
    "lightgbm": lgb.LGBMClassifier(n_estimators=5, class_weight="balanced", n_jobs=1, verbose=-1),
    "catboost": cat.CatBoostRegressor(5, verbose=0, allow_writing_files=False, thread_count=1),
    "calibrated": CalibratedClassifierCV(FOREST, cv=2),
    "threshold": FixedThresholdClassifier(make_pipeline(StandardScaler(), FOREST), threshold=0.3),
    "search": GridSearchCV(FOREST, {"max_depth": [4]}, cv=2),
    "target": TransformedTargetRegressor(
        ensemble.ExtraTreesRegressor(5), transformer=StandardScaler()
    ),
    "scaled": make_pipeline(StandardScaler(), FOREST),
    "black box": KNeighborsClassifier(),
}


@pytest.mark.sampled
@pytest.mark.parametrize("kind", MODELS)
def test_a_clone_cannot_be_fitted_and_the_original_still_can(kind):
    model, container = clone(MODELS[kind]).fit(X, y), "booster" if "as a" in kind else "auto"
    small = thinwood.compress(model, X, max_nodes=20, container=container).model
    loaded = pickle.loads(pickle.dumps(small))
    np.testing.assert_array_equal(loaded.predict(X), small.predict(X))
    with pytest.raises((TypeError, ValueError, cat.CatBoostError)):
        loaded.fit(2 * X[:60] + 1, y[:60])
    np.testing.assert_array_equal(loaded.predict(X), small.predict(X))
    named = "feature_weights" if kind == "xgboost" else "cannot be fitted again|Invalid parameter"
    with pytest.raises((TypeError, ValueError, cat.CatBoostError), match=named):
        clone(loaded).fit(X, y)
    clone(model).fit(X, y)
