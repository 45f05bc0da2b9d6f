"""A booster that lacks scikit-learn's interface, made to answer as its estimators do."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._utils.arrays import Array, Floats


class BoosterView(BaseEstimator):  # type: ignore[misc]
    _Booster: Any  # where the libraries' own estimators keep theirs
    library: str
    ask: Callable[[Any], Floats]  # for probabilities, or without classes, values
    decide: Callable[[Any], Array] | None = None  # for labels, where the booster gives any

    @staticmethod
    def of(
        booster: Any, library: str, ask: Any, classes: Array | None, n_features: int, names: Any
    ) -> "BoosterView":
        view = _Regressor() if classes is None else _Classifier()
        view._Booster, view.library, view.ask = booster, library, ask
        view.n_features_in_ = n_features
        if classes is not None:
            view.classes_ = classes
        if names:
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
        if self.decide is not None:
            return np.ravel(self.decide(X))
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
