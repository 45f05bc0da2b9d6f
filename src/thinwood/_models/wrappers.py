"""The nodes of estimators that hold one model: pipelines, searches, thresholds and the like."""

import copy
from typing import Any

from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from thinwood._metrics.losses import TrainingLoss
from thinwood._metrics.task import Decision
from thinwood._models import editing, targets
from thinwood._models.adapter import require_fitted
from thinwood._models.model import Parts, Wrapper
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, InputTypeError, not_fitted


class PipelineWrapper(Wrapper):
    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        steps = estimator.steps if isinstance(estimator, Pipeline) else ()
        return [(f"{name}__", step) for name, step in steps]

    def copy_shell(self) -> None:
        *before, (self._last_name, _) = self.estimator.steps
        # Fitting a pipeline again changes its steps in place, and results are computed lazily.
        self._shell = editing.replaced(self.estimator, steps=copy.deepcopy(before))

    @property
    def steps(self) -> list[Any]:
        # imbalanced-learn's samplers act only while fitting.
        steps = (step for _, step in self._shell.steps if step not in (None, "passthrough"))
        return [step for step in steps if not hasattr(step, "fit_resample")]

    def rebuild(self, inner: Any) -> Any:
        added = [(self._last_name, inner)]
        if isinstance(inner, Pipeline) and isinstance(inner[-1], MLPClassifier | MLPRegressor):
            added = [(f"{self._last_name}-{name}", step) for name, step in inner.steps]
        return editing.replaced(self._shell, steps=[*self._shell.steps, *added])


class _TemplateWrapper(Wrapper):
    """The estimator holds a template, and usually the fitted copy of it in another attribute."""

    serves: Any  # the classes of such estimators
    template, fitted = "estimator", "estimator_"

    @classmethod
    def parts_of(cls, estimator: Any) -> Parts:
        if not isinstance(estimator, cls.serves):
            return []
        return [("", getattr(estimator, cls.fitted, getattr(estimator, cls.template)))]

    def copy_shell(self) -> None:
        self._shell = editing.without_rows(self.estimator)
        for stale in ("best_estimator_", "best_score_", "best_index_", "cv_results_"):
            vars(self._shell).pop(stale, None)

    def rebuild(self, inner: Any) -> Any:
        ((_, old),) = self.parts_of(self._shell)
        held = {self.fitted: inner} if hasattr(self._shell, self.fitted) else {}
        held[self.template] = editing.template_after(vars(self._shell)[self.template], old, inner)
        return editing.replaced(self._shell, **held)


class SearchWrapper(_TemplateWrapper):
    serves, fitted = BaseSearchCV, "best_estimator_"

    def copy_shell(self) -> None:
        if not hasattr(self.estimator, self.fitted):
            raise InputError(f"This {self.name} holds no fitted model. Fit it with refit=True.")
        super().copy_shell()

    def rebuild(self, inner: Any) -> Any:
        search = editing.replaced(self._shell, best_estimator_=inner)
        # Frozen members survive cloning, in the template and in any candidate of the search.
        state = vars(search)
        if editing.holds_frozen(search):
            state["estimator"] = inner
            for name in {"param_grid", "param_distributions", "best_params_"} & set(state):
                state[name] = {}
        if inner is None:
            return search
        params = inner.get_params()
        search.best_params_ = {name: params[name] for name in search.best_params_ if name in params}
        search.estimator = clone(inner if editing.refuses_fit(inner) else search.estimator)
        if search.scoring is None:  # the default scorer holds the template too
            search.scorer_ = check_scoring(search.estimator)
        return search


class FrozenWrapper(Wrapper):
    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        return [("", estimator.estimator)] if isinstance(estimator, FrozenEstimator) else []

    def rebuild(self, inner: Any) -> Any:
        return FrozenEstimator(inner)


class ThresholdWrapper(_TemplateWrapper):
    """The threshold stays as it is, since it is what the model's owner acts on."""

    serves = FixedThresholdClassifier, TunedThresholdClassifierCV
    changes_answers = reads_probabilities = True

    def copy_shell(self) -> None:
        super().copy_shell()
        shell, self._inner = self._shell, self.parts[0].estimator
        if isinstance(shell, TunedThresholdClassifierCV):
            require_fitted(shell, "best_threshold_")
            self._value, self._label = shell.best_threshold_, shell._curve_scorer._get_pos_label()
        else:
            self._value, self._label = shell.threshold, shell.pos_label

    def decision(self, classes: Array, decision_scale: float | None) -> Decision:
        code = 1 if self._label is None else classes.tolist().index(self._label)
        if self._value == "auto":
            return Decision(code, 0.5)
        method = self._shell.response_method
        if method != "decision_function" and hasattr(self._inner, "predict_proba"):
            return Decision(code, float(self._value))
        if decision_scale is None:
            raise InputTypeError(
                f"This {self.name} reads a decision function that is no fixed "
                "multiple of its log-odds. Set its threshold on predict_proba instead."
            )
        return Decision(code, float(expit(self._value / decision_scale)))


class TargetWrapper(_TemplateWrapper):
    serves, changes_answers = TransformedTargetRegressor, True
    template, fitted = "regressor", "regressor_"

    def copy_shell(self) -> None:
        require_fitted(self.estimator, self.fitted)
        super().copy_shell()
        self.transformer = self.estimator.transformer_

    def objective(self) -> TrainingLoss:
        return targets.objective_after(self.estimator.transformer_, super().objective())


class ThinwoodWrapper(Wrapper):
    """Thinwood's estimators and compiled models. What is made from one is a stock model."""

    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        state = vars(estimator) if editing.package_of(estimator) == "thinwood" else {}
        return [("", state[name]) for name in ("estimator_", "_source") if name in state]

    def copy_shell(self) -> None:
        if not self.parts:
            raise not_fitted(self.name)

    def rebuild(self, inner: Any) -> Any:
        return inner
