"""Estimators that hold an ensemble: how rows reach it, and how to put a new one in its place."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from thinwood._models import editing
from thinwood._models.adapter import not_fitted
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError

# What rows pass through in turn, each after the prefix that sends an argument of `fit` to it.
Parts = list[tuple[str, Any]]


class Wrapper(ABC):
    """A fitted model of the wrapper's exact class, as it was when read."""

    inner: Any
    # From what `inner` predicts to what the wrapper does, both (..., rows, outputs). Scores and
    # checks apply it, and it may travel to other machines, so it must not hold the ensemble.
    transform_output: Callable[[Floats], Floats] | None = None

    @abstractmethod
    def __init__(self, model: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def parts(model: Any) -> Parts:
        """Nothing, unless the model is of this kind. It may be unfitted, or of a subclass."""

    @property
    def steps(self) -> list[Any]:
        """The transformers that rows pass through on their way in."""
        return []

    @abstractmethod
    def around(self, inner: Any) -> Any:
        """A shallow copy of the wrapper that holds `inner`, and nothing of the old ensemble."""


class PipelineWrapper(Wrapper):
    def __init__(self, pipeline: Any) -> None:
        *before, (self._last_name, self.inner) = pipeline.steps
        # Fitting a pipeline again changes its steps in place, and results are computed lazily.
        self._shell = editing.replaced(pipeline, steps=copy.deepcopy(before))

    @staticmethod
    def parts(model: Any) -> Parts:
        steps = model.steps if isinstance(model, Pipeline) else ()
        return [(f"{name}__", step) for name, step in steps]

    @property
    def steps(self) -> list[Any]:
        # imbalanced-learn's samplers act only while fitting.
        steps = (step for _, step in self._shell.steps if step not in (None, "passthrough"))
        return [step for step in steps if not hasattr(step, "fit_resample")]

    def around(self, inner: Any) -> Any:
        return editing.replaced(self._shell, steps=[*self._shell.steps, (self._last_name, inner)])


class SearchWrapper(Wrapper):
    def __init__(self, search: Any) -> None:
        if not hasattr(search, "best_estimator_"):
            raise InputError(
                f"This {type(search).__name__} holds no fitted model. Fit it with refit=True."
            )
        self.inner = search.best_estimator_
        self._shell = copy.copy(search)
        if isinstance(search.cv, list):  # the positions of every training row
            self._shell.cv = len(search.cv)
        for stale in ("best_estimator_", "best_score_", "best_index_", "cv_results_"):
            vars(self._shell).pop(stale, None)

    @staticmethod
    def parts(model: Any) -> Parts:
        return [("", model.best_estimator_)] if hasattr(model, "best_estimator_") else []

    def around(self, inner: Any) -> Any:
        search = editing.replaced(self._shell, best_estimator_=inner)
        # Frozen members survive cloning, in the template and in any candidate of the search.
        state = vars(search)
        if any(isinstance(part, FrozenEstimator) for part in editing.estimators_within([search])):
            state["estimator"] = inner
            for name in {"param_grid", "param_distributions", "best_params_"} & set(state):
                state[name] = {}
        if inner is None:
            return search
        search.estimator = clone(search.estimator)
        if search.scoring is None:  # the default scorer holds the template too
            search.scorer_ = check_scoring(search.estimator)
        return search


class FrozenWrapper(Wrapper):
    def __init__(self, frozen: Any) -> None:
        self.inner = frozen.estimator

    @staticmethod
    def parts(model: Any) -> Parts:
        return [("", model.estimator)] if isinstance(model, FrozenEstimator) else []

    def around(self, inner: Any) -> Any:
        return FrozenEstimator(inner)


class OwnWrapper(Wrapper):
    """Our estimators and compiled models. What is made from one is a stock model."""

    def __init__(self, model: Any) -> None:
        if not (parts := self.parts(model)):
            raise not_fitted(model)
        self.inner = parts[0][1]

    @staticmethod
    def parts(model: Any) -> Parts:
        state = vars(model) if WRAPPERS.get(_key_of(model)) is OwnWrapper else {}
        return [("", state[name]) for name in ("estimator_", "_source") if name in state]

    def around(self, inner: Any) -> Any:
        return inner


# By package and class name, so that optional libraries need not be imported.
WRAPPERS: dict[str, type[Wrapper]] = {
    "sklearn.FrozenEstimator": FrozenWrapper,  # first, as it shows the attributes of what it holds
    "sklearn.Pipeline": PipelineWrapper,
    "imblearn.Pipeline": PipelineWrapper,
    "sklearn.GridSearchCV": SearchWrapper,
    "sklearn.RandomizedSearchCV": SearchWrapper,
    "sklearn.HalvingGridSearchCV": SearchWrapper,
    "sklearn.HalvingRandomSearchCV": SearchWrapper,
    "thinwood.PrunedClassifier": OwnWrapper,
    "thinwood.PrunedRegressor": OwnWrapper,
    "thinwood.CompiledModel": OwnWrapper,
    "thinwood.CompiledClassifier": OwnWrapper,
}


def unwrap(model: Any) -> tuple[list[Wrapper], Any]:
    """The wrappers from the outside in, and what they hold."""
    wrappers: list[Wrapper] = []
    while kind := WRAPPERS.get(_key_of(model)):
        wrappers.append(kind(model))
        model = wrappers[-1].inner
    return wrappers, model


def through(wrappers: list[Wrapper], X: Any) -> Any:
    for wrapper in wrappers:
        for step in wrapper.steps:
            X = step.transform(X)
    return X


def parts_of(model: Any) -> Parts:
    return next(filter(None, (kind.parts(model) for kind in dict.fromkeys(WRAPPERS.values()))), [])


def nested(model: Any, end: Literal[0, -1] = -1) -> list[Any]:
    """The model, its last or first part, that one's, and so on."""
    parts = parts_of(model)
    return [model, *nested(parts[end][1], end)] if parts else [model]


def weight_key(model: Any) -> str:
    """The argument of `fit` that gives the ensemble its sample weights."""
    return "".join(parts_of(outer)[-1][0] for outer in nested(model)[:-1]) + "sample_weight"


def _key_of(model: Any) -> str:
    return f"{editing.package_of(model)}.{type(model).__name__}"
