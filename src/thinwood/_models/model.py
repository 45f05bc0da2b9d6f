"""Our reading of a user's model."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._models.boosters.bare import booster_in, library_of
from thinwood._models.inputs import explaining_refusals, take_rows
from thinwood._models.lightgbm.adapter import LightGBM
from thinwood._models.sklearn.adaboost import AdaBoost
from thinwood._models.sklearn.bagging import Bagging
from thinwood._models.sklearn.boosting import GradientBoosting, HistGradientBoosting
from thinwood._models.sklearn.forest import BalancedForest, Forest
from thinwood._models.sklearn.stacking import Stacking
from thinwood._models.sklearn.voting import Voting, as_voting
from thinwood._models.wrappers import FrozenWrapper, PipelineWrapper, SearchWrapper, Wrapper
from thinwood._models.xgboost.adapter import XGBoost
from thinwood._pool.choice import Choice
from thinwood._pool.outputs import Outputs
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError, InputTypeError
from thinwood._utils.limits import check_classes, check_members

# Exact classes, since a subclass may predict in a way of its own. They go by package and name so
# that optional libraries need not be imported.
BOOSTERS: dict[str, Callable[[Any], Adapter]] = {
    "sklearn.GradientBoostingClassifier": GradientBoosting,
    "sklearn.GradientBoostingRegressor": GradientBoosting,
    "sklearn.HistGradientBoostingClassifier": HistGradientBoosting,
    "sklearn.HistGradientBoostingRegressor": HistGradientBoosting,
    "xgboost.XGBClassifier": XGBoost,
    "xgboost.XGBRegressor": XGBoost,
    "xgboost.XGBRFClassifier": XGBoost,
    "xgboost.XGBRFRegressor": XGBoost,
    "xgboost.Booster": XGBoost,
    "lightgbm.LGBMClassifier": LightGBM,
    "lightgbm.LGBMRegressor": LightGBM,
    "lightgbm.Booster": LightGBM,
}
ADAPTERS: dict[str, Callable[[Any], Adapter]] = {
    "sklearn.RandomForestClassifier": Forest,
    "sklearn.RandomForestRegressor": Forest,
    "sklearn.ExtraTreesClassifier": Forest,
    "sklearn.ExtraTreesRegressor": Forest,
    "sklearn.BaggingClassifier": Bagging,
    "sklearn.BaggingRegressor": Bagging,
    "sklearn.AdaBoostClassifier": AdaBoost,
    "sklearn.AdaBoostRegressor": AdaBoost,
    "sklearn.VotingClassifier": Voting,
    "sklearn.VotingRegressor": Voting,
    "sklearn.StackingClassifier": Stacking,
    "sklearn.StackingRegressor": Stacking,
    "imblearn.BalancedRandomForestClassifier": BalancedForest,
    **BOOSTERS,
}
WRAPPERS: dict[str, Callable[[Any], Wrapper]] = {
    "sklearn.Pipeline": PipelineWrapper,
    "imblearn.Pipeline": PipelineWrapper,
    "sklearn.GridSearchCV": SearchWrapper,
    "sklearn.RandomizedSearchCV": SearchWrapper,
    "sklearn.HalvingGridSearchCV": SearchWrapper,
    "sklearn.HalvingRandomSearchCV": SearchWrapper,
    "sklearn.FrozenEstimator": FrozenWrapper,
}


class FittedModel:
    """The ensemble inside a model, with the wrappers around it from the outside in."""

    def __init__(self, model: Any) -> None:
        self.wrappers, inner = unwrap(as_estimator(model))
        self.adapter = _adapt(inner)

    def transform(self, X: Any) -> Any:
        """Rows as the ensemble is given them."""
        with explaining_refusals(self.adapter.name):
            return through(self.wrappers, X)

    def prepare(self, X: Any) -> Any:
        """Rows as its members are given them."""
        with explaining_refusals(self.adapter.name):
            return self.adapter.prepare(self.transform(X))

    def rebuild(self, choice: Choice) -> Any:
        """The model with only the choice in it, sharing nothing with the original."""
        return self.with_ensemble(self.adapter.rebuild(choice))

    def with_ensemble(self, adapter: Any) -> Any:
        """A copy of the model with another ensemble in its place, sharing nothing with either."""
        return editing.detached(self._wrapped(adapter))

    def snapshot(self) -> Any:
        """The whole model as it was when read."""
        return self._wrapped(self.adapter.model)

    def _wrapped(self, model: Any) -> Any:
        for wrapper in reversed(self.wrappers):
            model = wrapper.around(model)
        return model


class ModelOutputs(Outputs):
    def __init__(self, fitted: FittedModel, X: Any) -> None:
        self._fitted, self._adapter, self._X = fitted, fitted.adapter, X
        self.n_members, self.classes = len(fitted.adapter.members), fitted.adapter.classes

    def read(self, rows: slice) -> Floats:
        with explaining_refusals(self._adapter.name):
            return self._adapter.outputs(self._fitted.prepare(take_rows(self._X, rows)))

    def features(self, rows: slice) -> Any:
        if not isinstance(self._adapter, Stacking):
            return None
        with explaining_refusals(self._adapter.name):
            return self._adapter.features(self._fitted.prepare(take_rows(self._X, rows)))


def as_estimator(model: Any) -> Any:
    return as_voting(model) if isinstance(model, list | tuple | Mapping) else model


def unwrap(model: Any) -> tuple[list[Wrapper], Any]:
    wrappers: list[Wrapper] = []
    while key_of(model) in WRAPPERS:
        wrappers.append(WRAPPERS[key_of(model)](model))
        model = wrappers[-1].inner
    return wrappers, model


def through(wrappers: list[Wrapper], X: Any) -> Any:
    for wrapper in wrappers:
        X = wrapper.transform(X)
    return X


def is_ensemble(model: Any) -> bool:
    return key_of(model) in ADAPTERS


def key_of(model: Any) -> str:
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"


def _adapt(model: Any) -> Adapter:
    name = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
    if isinstance(model, str | PathLike):
        raise InputTypeError(f"The model is the path {model!r}. Pass joblib.load({model!r}).")
    if type(model).__name__ == "OnnxModel":
        raise InputTypeError("An ONNX file is for serving. Pass the model that it was made from.")
    if getattr(model, "_trees_are_summed", False):
        raise InputError(
            "This model came from compress, and its trees mean nothing without one another. "
            "Start again from the original."
        )
    if not is_ensemble(model):
        names = (key.partition(".")[2].removesuffix("Regressor") for key in ADAPTERS)
        families = ", ".join(dict.fromkeys(name.removesuffix("Classifier") for name in names))
        raise InputTypeError(
            f"The model is {name}, which thinwood cannot prune. Pass a fitted {families} or list "
            "of estimators, or give its members' predictions to thinwood.select."
        )
    if key_of(model) not in BOOSTERS and not len(getattr(model, "estimators_", ())):
        raise InputError(f"The model is {name} that is not fitted. Call its fit method first.")
    # Before the adapter, which takes seconds to read a very large booster.
    check_members(_stored_members(model))
    adapter = ADAPTERS[key_of(model)](model)
    check_members(len(adapter.members))
    check_classes(adapter.n_outputs)
    return adapter


def _stored_members(model: Any) -> int:
    if (booster := booster_in(model)) is None:
        return len(vars(model).get("estimators_", vars(model).get("_predictors", ())))
    is_xgboost = library_of(booster) == "xgboost"
    return int(booster.num_boosted_rounds() if is_xgboost else booster.current_iteration())
