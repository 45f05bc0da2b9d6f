"""A user's model: the ensemble inside it, and the wrappers around that."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from os import PathLike
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV

from thinwood._metrics.losses import SQUARED_ERROR
from thinwood._metrics.task import Task
from thinwood._models import editing, targets
from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster
from thinwood._models.calibrated.adapter import Calibrated
from thinwood._models.inputs import check_thresholds
from thinwood._models.objective import objective_of
from thinwood._models.registry import LIBRARIES, family_of, library_for
from thinwood._models.sklearn.voting import as_voting
from thinwood._models.wrappers import decision_of, steps_of, through, unwrap
from thinwood._pool.combiner import Choice
from thinwood._pool.sample import Outputs, RemoteOutputs
from thinwood._trees import heads
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import check_classes, check_members
from thinwood._utils.errors import InputError, InputTypeError, explaining_refusals
from thinwood._utils.rows import Partitions, add, count_rows, take_rows

Statistic = Callable[[Any, Any, Array], Any]  # of the ensemble, prepared rows, and their marks


class Model:
    """The only code that takes a model apart, and puts it together again."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = as_estimator(estimator)  # unlike `snapshot`, its owner may fit it again
        self.wrappers, inner = unwrap(self.estimator)
        check_thresholds(self.estimator)
        self.adapter = _adapt(inner)
        parts: list[Any] = [*self.wrappers, self.adapter]
        self._transformers = [part.transformer for part in parts if part.transformer]
        # From what the ensemble predicts to what the model does, both (..., rows, outputs).
        head = heads.in_turn(*map(targets.inverse_of, reversed(self._transformers)))
        self.transform_output = np.asarray if head is None else partial(heads.applied, head)
        self.transforms_output = head is not None
        self.amplifies_rounding = self.adapter.amplifies_rounding or any(
            map(targets.amplifies_rounding, self._transformers)
        )

    @cached_property
    def task(self) -> Task:
        adapter, task = self.adapter, self.adapter.task
        scale = None if adapter.decision_grows else adapter.decision_scale
        decision = decision_of(self.wrappers, task.classes, scale) or task.decision
        is_regressor = task.classes is None and not adapter.why_unscored
        objective = objective_of(self.snapshot()) if is_regressor else SQUARED_ERROR
        return replace(task, decision=decision, objective=objective)

    def transform_target(self, target: Floats) -> Floats:
        """On the scale that the ensemble predicts."""
        for transformer in self._transformers:
            with explaining_refusals("transformer of the target"), np.errstate(all="ignore"):
                target = targets.transformed(transformer, target)
            if not np.isfinite(target).all():
                raise InputError(
                    "y holds values that the model's transformer of the target does not take. "
                    "Pass y on the scale that the model predicts."
                )
        return target

    def of_part(self, part: "Model") -> "Model":
        """A model that the ensemble holds, as it is reached by this one's rows."""
        twin = copy.copy(part)
        twin.wrappers = [*self.wrappers, *part.wrappers]
        return twin

    def transform(self, X: Any) -> Any:
        """Rows as the ensemble is given them."""
        with explaining_refusals(self.adapter.name):
            return through(steps_of(self.wrappers), X)

    def prepare(self, X: Any) -> Any:
        """Rows as its members are given them."""
        with explaining_refusals(self.adapter.name):
            return self.adapter.prepare(self.transform(X))

    def sum_over_rows(self, X: Any, marks: Array, statistic: Statistic, step: int) -> Any:
        """`marks` is (..., rows), and `step` the most rows that are prepared at once."""
        if isinstance(X, Partitions):
            work = partial(Model.sum_over_rows, statistic=statistic, step=step)
            return X.sum(work, self, lambda span: (marks[..., span],))
        spans = (slice(start, start + step) for start in range(0, count_rows(X), step))
        blocks = ((self.prepare(take_rows(X, span)), marks[..., span]) for span in spans)
        return reduce(add, (statistic(self.adapter, *block) for block in blocks))

    def prepared_rows(self, X: Any) -> "PreparedRows":
        return PreparedRows(self.adapter, self.prepare(X))

    def rebuild(self, choice: Choice) -> Any:
        """The model with only the choice in it, sharing nothing with the original."""
        return self.with_ensemble(self.adapter.rebuild(choice))

    def with_ensemble(self, ensemble: Any) -> Any:
        """A copy of the model with another ensemble in its place, sharing nothing with either."""
        return editing.detached(self.wrapped(ensemble))

    def snapshot(self) -> Any:
        """The whole model as it was when read."""
        return self.wrapped(self.adapter.estimator)

    def __getstate__(self) -> dict[str, Any]:
        """Workers need only the snapshot."""
        return {**vars(self), "estimator": None}

    def wrapped(self, model: Any) -> Any:
        """The wrappers around another ensemble. It shares parts with both."""
        for wrapper in reversed(self.wrappers):
            model = wrapper.around(model)
        return model


class PreparedRows:
    """Some rows, in each form that a prediction may start from. None is computed twice."""

    def __init__(self, adapter: Adapter, prepared: Any) -> None:
        self._adapter, self.prepared = adapter, prepared

    @cached_property
    def outputs(self) -> Floats:
        with explaining_refusals(self._adapter.name):
            return self._adapter.outputs(self.prepared)

    @cached_property
    def features(self) -> Any:
        with explaining_refusals(self._adapter.name):
            return self._adapter.features(self.prepared)


class ModelOutputs(Outputs):
    def __init__(self, model: Model, X: Any, is_prepared: bool = False) -> None:
        self._model, self._X, self._is_prepared = model, X, is_prepared
        self.n_members, self.classes = len(model.adapter.members), model.adapter.task.classes

    def read(self, rows: slice | Ints) -> Floats:
        return self.prepared_rows(rows).outputs

    def features(self, rows: slice | Ints) -> Any:
        needed = self._model.adapter.has_final_estimator
        return self.prepared_rows(rows).features if needed else None

    def prepared_rows(self, rows: slice | Ints) -> PreparedRows:
        model, X = self._model, take_rows(self._X, rows)
        return PreparedRows(model.adapter, X) if self._is_prepared else model.prepared_rows(X)


def outputs_on(model: Model, X: Any) -> Outputs:
    outputs = ModelOutputs(model, X)
    return RemoteOutputs(X, ModelOutputs, model, outputs) if isinstance(X, Partitions) else outputs


def parse(estimator: Any) -> Model:
    return Model(estimator)


def as_estimator(model: Any) -> Any:
    return as_voting(model) if isinstance(model, list | tuple | Mapping) else model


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
    if type(model) is CalibratedClassifierCV:
        return Calibrated(model, parse)
    if (adapt := family_of(model).adapter) is None:
        known = (item for library in LIBRARIES.values() for item in library.families.items())
        families = ", ".join({stem: None for stem, family in known if family.adapter})
        held = getattr(model, "estimators_", None) is not None and hasattr(model, "estimator")
        if held and type(model).__module__ in ("sklearn.multiclass", "sklearn.multioutput"):
            raise InputTypeError(
                f"The model is {name}, which holds several whole models. Pass each of its "
                "estimators_ on its own, with that one's target, and put the results back."
            )
        raise InputTypeError(
            f"The model is {name}, which thinwood cannot prune. Pass a fitted {families} or list "
            "of estimators, or give its members' predictions to thinwood.select."
        )
    check_members(library_for(model).n_members(model))
    adapter = adapt(model)
    if isinstance(adapter, Booster) and adapter.link == "exp":
        adapter.combiner.variance_power = library_for(model).objective(model).variance_power or 1
    check_members(len(adapter.members))
    check_classes(adapter.task.n_outputs)
    return adapter
