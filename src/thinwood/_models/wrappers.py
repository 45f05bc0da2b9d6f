"""Estimators that hold an ensemble: how rows reach it, and how to put a new one in its place."""

import copy
from abc import ABC, abstractmethod
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring

from thinwood._models import editing
from thinwood._utils.errors import InputError


class Wrapper(ABC):
    inner: Any

    @property
    def steps(self) -> list[Any]:
        """The transformers that rows pass through on their way in."""
        return []

    def transform(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return X

    @abstractmethod
    def around(self, inner: Any) -> Any:
        """A shallow copy of the wrapper that holds `inner`, and nothing of the old ensemble."""


class PipelineWrapper(Wrapper):
    def __init__(self, pipeline: Any) -> None:
        *before, (self._last_name, self.inner) = pipeline.steps
        # Fitting a pipeline again changes its steps in place, and results are computed lazily.
        self._shell = editing.replaced(pipeline, steps=copy.deepcopy(before))

    @property
    def steps(self) -> list[Any]:
        # imbalanced-learn's samplers act only while fitting.
        return [
            step
            for _, step in self._shell.steps
            if step is not None and step != "passthrough" and not hasattr(step, "fit_resample")
        ]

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

    def around(self, inner: Any) -> Any:
        return FrozenEstimator(inner)
