"""Estimators that hold an ensemble: how rows reach it, and how to put a new one in its place."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Literal

from scipy.special import expit
from sklearn import get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from thinwood._metrics.task import Decision
from thinwood._models import editing
from thinwood._models.adapter import require_fitted
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, InputTypeError, not_fitted

# What rows pass through in turn, each after the prefix that sends an argument of `fit` to it.
Parts = list[tuple[str, Any]]


class Wrapper(ABC):
    """A fitted model of the wrapper's exact class, as it was when read."""

    inner: Any
    transformer: Any = None  # of the target. `inner` predicts on that scale
    changes_answers = False  # or else `inner` says the same as the wrapper, once given its rows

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

    def decision(self, classes: Array, decision_scale: float | None) -> Decision | None:
        """How it turns probabilities into a class, if it does that itself."""
        return None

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
        self._shell = editing.without_rows(search)
        for stale in ("best_estimator_", "best_score_", "best_index_", "cv_results_"):
            vars(self._shell).pop(stale, None)

    @staticmethod
    def parts(model: Any) -> Parts:
        is_search = isinstance(model, BaseSearchCV)
        return [("", getattr(model, "best_estimator_", model.estimator))] if is_search else []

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
        now = inner.get_params()
        search.best_params_ = {name: now[name] for name in search.best_params_ if name in now}
        search.estimator = clone(inner if editing.refuses_fit(inner) else search.estimator)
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


class ThresholdWrapper(Wrapper):
    """The threshold stays as it is, since it is what the model's owner acts on."""

    changes_answers = True

    def __init__(self, model: Any) -> None:
        self._shell, self.inner = editing.without_rows(model), self.parts(model)[0][1]
        if isinstance(model, TunedThresholdClassifierCV):
            require_fitted(model, "best_threshold_")
            self._threshold, self._label = (
                model.best_threshold_,
                model._curve_scorer._get_pos_label(),
            )
        else:
            self._threshold, self._label = model.threshold, model.pos_label
        for stale in ("best_score_", "cv_results_"):
            vars(self._shell).pop(stale, None)

    @staticmethod
    def parts(model: Any) -> Parts:
        is_own = isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV)
        return [("", getattr(model, "estimator_", model.estimator))] if is_own else []

    def decision(self, classes: Array, decision_scale: float | None) -> Decision:
        code = 1 if self._label is None else classes.tolist().index(self._label)
        if self._threshold == "auto":
            return Decision(code, 0.5)
        method = self._shell.response_method
        if method != "decision_function" and hasattr(self.inner, "predict_proba"):
            return Decision(code, float(self._threshold))
        if decision_scale is None:
            raise InputTypeError(
                f"This {type(self._shell).__name__} reads a decision function that is no fixed "
                "multiple of its log-odds. Set its threshold on predict_proba instead."
            )
        return Decision(code, float(expit(self._threshold / decision_scale)))

    def around(self, inner: Any) -> Any:
        held = {"estimator_": inner} if hasattr(self._shell, "estimator_") else {}
        template = editing.template_after(self._shell.estimator, self.inner, inner)
        return editing.replaced(self._shell, estimator=template, **held)


class TargetWrapper(Wrapper):
    changes_answers = True

    def __init__(self, model: Any) -> None:
        require_fitted(model, "regressor_")
        self._shell, self.inner = copy.copy(model), model.regressor_
        self.transformer = model.transformer_

    @staticmethod
    def parts(model: Any) -> Parts:
        is_own = isinstance(model, TransformedTargetRegressor)
        return [("", getattr(model, "regressor_", model.regressor))] if is_own else []

    def around(self, inner: Any) -> Any:
        template = editing.template_after(self._shell.regressor, self.inner, inner)
        return editing.replaced(self._shell, regressor=template, regressor_=inner)


class ThinwoodWrapper(Wrapper):
    """Our estimators and compiled models. What is made from one is a stock model."""

    def __init__(self, model: Any) -> None:
        if not (parts := self.parts(model)):
            raise not_fitted(type(model).__name__)
        self.inner = parts[0][1]

    @staticmethod
    def parts(model: Any) -> Parts:
        state = vars(model) if WRAPPERS.get(_key_of(model)) is ThinwoodWrapper else {}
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
    "sklearn.FixedThresholdClassifier": ThresholdWrapper,
    "sklearn.TunedThresholdClassifierCV": ThresholdWrapper,
    "sklearn.TransformedTargetRegressor": TargetWrapper,
    "thinwood.PrunedClassifier": ThinwoodWrapper,
    "thinwood.PrunedRegressor": ThinwoodWrapper,
    "thinwood.CompiledModel": ThinwoodWrapper,
    "thinwood.CompiledClassifier": ThinwoodWrapper,
    "thinwood.CompiledDetector": ThinwoodWrapper,
}


def unwrap(model: Any) -> tuple[list[Wrapper], Any]:
    """The wrappers from the outside in, and what they hold."""
    wrappers: list[Wrapper] = []
    while kind := WRAPPERS.get(_key_of(model)):
        wrappers.append(kind(model))
        model = wrappers[-1].inner
    return wrappers, model


def steps_of(wrappers: list[Wrapper]) -> list[Any]:
    return [step for wrapper in wrappers for step in wrapper.steps]


def through(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def decision_of(
    wrappers: list[Wrapper], classes: Array | None, decision_scale: float | None
) -> Decision | None:
    """The outermost one, as that is whose `predict` is called."""
    found = (own.decision(classes, decision_scale) for own in wrappers if classes is not None)
    return next(filter(None, found), None)


def parts_of(model: Any) -> Parts:
    if isinstance(model, CalibratedClassifierCV):  # one of its models stands for all
        return [("", own.estimator) for own in getattr(model, "calibrated_classifiers_", [])[:1]]
    return next(filter(None, (kind.parts(model) for kind in dict.fromkeys(WRAPPERS.values()))), [])


def nested(model: Any, end: Literal[0, -1] = -1) -> list[Any]:
    """The model, its last or first part, that one's, and so on."""
    parts = parts_of(model)
    return [model, *nested(parts[end][1], end)] if parts else [model]


def fit_weighted(model: Any, X: Any, y: Any, weight: Any) -> None:
    """The weights go to the ensemble, and under metadata routing to whatever else asks for them."""
    *outer, ensemble = nested(model)
    if weight is None:
        model.fit(X, y)
    elif get_config()["enable_metadata_routing"]:
        within = set(map(id, editing.estimators_within(ensemble)))
        for part in editing.estimators_within(model):
            _answer_open_requests(part, id(part) in within)
        model.fit(X, y, sample_weight=weight)
    else:
        prefix = "".join(parts_of(own)[-1][0] for own in outer)
        model.fit(X, y, **{f"{prefix}sample_weight": weight})


def _answer_open_requests(part: Any, wants_weights: bool) -> None:
    """Routing refuses a part that could take weights, unless it has said whether it wants them."""
    for method in ("fit", "score"):
        if setter := getattr(part, f"set_{method}_request", None):
            requests = getattr(part._get_metadata_request(), method).requests
            if requests.get("sample_weight", False) is None:
                setter(sample_weight=wants_weights)


def _key_of(model: Any) -> str:
    return f"{editing.package_of(model)}.{type(model).__name__}"
