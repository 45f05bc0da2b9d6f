"""A library's bare Booster, made to answer as a scikit-learn estimator does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._utils.arrays import Array, Floats


class BoosterView(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self, booster: Any, ask: Callable[[Any], Floats], n_features: int, names: list[str] | None
    ) -> None:
        self.booster, self.ask, self.n_features_in_ = booster, ask, n_features
        if names and names != [f"Column_{at}" for at in range(len(names))]:
            self.feature_names_in_ = np.array(names, object)

    def __repr__(self) -> str:
        return repr(self.booster)


class _Regressor(RegressorMixin, BoosterView):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return np.asarray(self.ask(X))


class _Classifier(ClassifierMixin, BoosterView):  # type: ignore[misc]
    def predict_proba(self, X: Any) -> Floats:
        y_pred = np.asarray(self.ask(X))
        return y_pred if y_pred.ndim == 2 else np.column_stack([1 - y_pred, y_pred])

    def predict(self, X: Any) -> Array:
        return np.asarray(self.predict_proba(X).argmax(axis=1))


def view_of(
    booster: Any,
    ask: Callable[[Any], Floats],
    n_classes: int,
    n_features: int,
    names: list[str] | None,
) -> BoosterView:
    """`ask` gives probabilities, or with fewer than two classes, values."""
    if n_classes < 2:
        return _Regressor(booster, ask, n_features, names)
    view = _Classifier(booster, ask, n_features, names)
    view.classes_ = np.arange(n_classes)
    return view
