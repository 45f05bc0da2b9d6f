"""Our reading of a user's model."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from thinwood._arrays import Floats
from thinwood._errors import InputError, InputTypeError
from thinwood._limits import check_classes, check_members
from thinwood._models import editing
from thinwood._models.adaboost import AdaBoost
from thinwood._models.bagging import Bagging
from thinwood._models.base import Ensemble
from thinwood._models.boosters.bare import booster_in, library_of
from thinwood._models.boosters.lightgbm import LightGBM
from thinwood._models.boosters.scikit import GradientBoosting, HistGradientBoosting
from thinwood._models.boosters.xgboost import XGBoost
from thinwood._models.forest import BalancedForest, Forest
from thinwood._models.inputs import explaining_refusals, take_rows
from thinwood._models.named import Voting, as_voting
from thinwood._models.stacking import Stacking
from thinwood._models.wrappers import FrozenWrapper, PipelineWrapper, SearchWrapper, Wrapper
from thinwood._pool.choice import Choice
from thinwood._pool.outputs import Outputs

# Exact classes, since a subclass may predict in a way of its own. They go by package and name so
# that optional libraries need not be imported.
BOOSTERS: dict[str, Callable[[Any], Ensemble]] = {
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
ADAPTERS: dict[str, Callable[[Any], Ensemble]] = {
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


class Reading:
    """The ensemble inside a model, with the wrappers around it from the outside in."""

    def __init__(self, model: Any) -> None:
        self.wrappers, inner = unwrap(as_estimator(model))
        self.ensemble = _adapt(inner)

    def transform(self, X: Any) -> Any:
        """Rows as the ensemble is given them."""
        with explaining_refusals(self.ensemble.name):
            return through(self.wrappers, X)

    def prepare(self, X: Any) -> Any:
        """Rows as its members are given them."""
        with explaining_refusals(self.ensemble.name):
            return self.ensemble.prepare(self.transform(X))

    def rebuild(self, choice: Choice) -> Any:
        """The model with only the choice in it, sharing nothing with the original."""
        return self.holding(self.ensemble.rebuild(choice))

    def holding(self, ensemble: Any) -> Any:
        """A copy of the model with another ensemble in its place, sharing nothing with either."""
        return editing.detached(self._wrapped(ensemble))

    def snapshot(self) -> Any:
        """The whole model as it was when read."""
        return self._wrapped(self.ensemble.model)

    def _wrapped(self, model: Any) -> Any:
        for wrapper in reversed(self.wrappers):
            model = wrapper.around(model)
        return model


class ModelOutputs(Outputs):
    def __init__(self, reading: Reading, X: Any) -> None:
        self._reading, self._ensemble, self._X = reading, reading.ensemble, X
        self.n_members, self.classes = len(reading.ensemble.members), reading.ensemble.classes

    def read(self, rows: slice) -> Floats:
        with explaining_refusals(self._ensemble.name):
            return self._ensemble.outputs(self._reading.prepare(take_rows(self._X, rows)))

    def features(self, rows: slice) -> Any:
        if not isinstance(self._ensemble, Stacking):
            return None
        with explaining_refusals(self._ensemble.name):
            return self._ensemble.features(self._reading.prepare(take_rows(self._X, rows)))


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


def _adapt(model: Any) -> Ensemble:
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
    ensemble = ADAPTERS[key_of(model)](model)
    check_members(len(ensemble.members))
    check_classes(ensemble.width)
    return ensemble


def _stored_members(model: Any) -> int:
    if (booster := booster_in(model)) is None:
        return len(vars(model).get("estimators_", vars(model).get("_predictors", ())))
    is_xgboost = library_of(booster) == "xgboost"
    return int(booster.num_boosted_rounds() if is_xgboost else booster.current_iteration())
