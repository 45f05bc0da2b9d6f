"""A library's bare Booster, made to answer as a scikit-learn estimator does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._utils.arrays import Array, Floats


class BoosterView(BaseEstimator):  # type: ignore[misc]
    _Booster: Any  # where the library's own estimators keep theirs
    ask: Callable[[Any], Floats]  # for probabilities, or with fewer than two classes, values

    @staticmethod
    def of(booster: Any, ask: Any, n_classes: int, n_features: int, names: Any) -> "BoosterView":
        view = _Regressor() if n_classes < 2 else _Classifier()
        view._Booster, view.ask, view.n_features_in_ = booster, ask, n_features
        if n_classes > 1:
            view.classes_ = np.arange(n_classes)
        if names and names != [f"Column_{at}" for at in range(len(names))]:
            view.feature_names_in_ = np.array(names, object)
        return view


class _Regressor(RegressorMixin, BoosterView):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return np.asarray(self.ask(X))


class _Classifier(ClassifierMixin, BoosterView):  # type: ignore[misc]
    def predict_proba(self, X: Any) -> Floats:
        y_pred = np.asarray(self.ask(X))
        return y_pred if y_pred.ndim == 2 else np.column_stack([1 - y_pred, y_pred])

    def predict(self, X: Any) -> Array:
        return np.asarray(self.predict_proba(X).argmax(axis=1))
