"""A library's own Booster object, made to answer as a scikit-learn estimator does."""

import json
import re
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._utils.arrays import Array, Floats

_LIBRARIES = ("xgboost", "lightgbm")
_BINARY = ("binary", "binary:logistic")


def library_of(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def is_bare(model: Any) -> bool:
    return type(model).__name__ == "Booster" and library_of(model) in _LIBRARIES


def booster_in(model: Any) -> Any:
    """The Booster that a model is or wraps, or None."""
    if is_bare(model):
        return model
    if isinstance(model, _View):
        return model.booster
    return vars(model).get("_Booster") if library_of(model) in _LIBRARIES else None


def as_predictor(model: Any) -> Any:
    """The model itself, unless it is a bare Booster."""
    if not is_bare(model):
        return model
    if library_of(model) == "xgboost":
        learner = json.loads(model.save_config())["learner"]
        objective = learner["objective"]["name"]
        n_columns = int(learner["learner_model_param"]["num_class"])
    else:
        found = re.search(r"(?m)^objective=(\S+)", model.model_to_string(num_iteration=1))
        objective, n_columns = found and found[1], model.num_model_per_iteration()
    if n_columns > 1 or objective in _BINARY:
        return _Classifier(model, max(n_columns, 2), from_margins=objective == "multi:softmax")
    return _Regressor(model)


def as_dmatrix(X: Any) -> Any:
    """Sparse rows stay sparse: to XGBoost an absent entry is missing, and not zero."""
    import xgboost

    return xgboost.DMatrix(X, enable_categorical=True)


class _View(BaseEstimator):  # type: ignore[misc]
    def __init__(self, booster: Any) -> None:
        self.booster = booster
        if library_of(booster) == "xgboost":
            names, self.n_features_in_ = booster.feature_names, booster.num_features()
        else:
            names, self.n_features_in_ = booster.feature_name(), booster.num_feature()
        if names and names != [f"Column_{at}" for at in range(len(names))]:
            self.feature_names_in_ = np.array(names, object)

    def _ask(self, X: Any, **options: Any) -> Floats:
        rows = as_dmatrix(X) if library_of(self.booster) == "xgboost" else X
        return np.asarray(self.booster.predict(rows, **options))


class _Regressor(RegressorMixin, _View):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self._ask(X)


class _Classifier(ClassifierMixin, _View):  # type: ignore[misc]
    def __init__(self, booster: Any, n_classes: int, from_margins: bool) -> None:
        super().__init__(booster)
        self.n_classes, self.from_margins = n_classes, from_margins
        self.classes_ = np.arange(n_classes)

    def predict_proba(self, X: Any) -> Floats:
        if self.from_margins:  # this objective's own prediction is a label
            return np.asarray(softmax(self._ask(X, output_margin=True), axis=1))
        y_pred = self._ask(X)
        return y_pred if y_pred.ndim == 2 else np.column_stack([1 - y_pred, y_pred])

    def predict(self, X: Any) -> Array:
        return np.asarray(self.predict_proba(X).argmax(axis=1))
