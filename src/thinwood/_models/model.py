"""A user's estimator as a tree of nodes, which both shrinking and serving read.

`registry.parse` builds the tree. A node reads its estimator only when it is asked something, so
any object parses, and one that cannot be shrunk or served refuses when that is tried.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, Literal

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.tree import BaseDecisionTree
from sklearn.utils.validation import has_fit_parameter

from thinwood._metrics.losses import SQUARED_ERROR, TrainingLoss
from thinwood._metrics.task import OUTLIERS, Decision, Task
from thinwood._models import editing, targets
from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster
from thinwood._models.library import Family, Library
from thinwood._models.lowered import Lowered, ModelPart
from thinwood._pool.combiner import Choice
from thinwood._pool.sample import Outputs, RemoteOutputs
from thinwood._trees import heads
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils import rows
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import check_classes, check_members
from thinwood._utils.errors import InputError, InputTypeError, explaining_refusals
from thinwood._utils.rows import Partitions, check_table, take_rows, through

Statistic = Callable[[Any, Any, Array], Any]  # of the adapter, prepared rows, and their marks
# Estimators that rows pass through in turn, each with the prefix of its arguments to `fit`.
Parts = list[tuple[str, Any]]

_NAMES_OF_COLUMNS = "feature_names_in_", "original_features"  # the second is AutoGluon's


class Node:
    """One estimator of a model. This class serves an ensemble, and subclasses serve the rest."""

    reads_probabilities = False  # of its last part, as a threshold or a calibrator does

    def __init__(
        self, estimator: Any, library: Library, family: Family, read: Callable[[Any], "Node"]
    ) -> None:
        self.estimator, self.name = estimator, type(estimator).__name__
        self.library, self.family, self.read = library, family, read

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the user's objects, since workers need only the copies that were taken."""
        return {**vars(self), "estimator": None, "family": None, "parts": [], "members": []}

    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        """Return nothing unless the estimator is of this kind. It may be unfitted or a subclass."""
        return []

    @staticmethod
    def members_of(estimator: Any) -> list[Any]:
        """Return the estimators that it gives its rows to side by side, as a vote does."""
        return []

    @cached_property
    def parts(self) -> list["Node"]:
        return [self.read(part) for _, part in self.parts_of(self.estimator)]

    @cached_property
    def members(self) -> list["Node"]:
        return list(map(self.read, self.members_of(self.estimator)))

    def nested(self, end: Literal[0, -1] = -1) -> list["Node"]:
        """Return this node, its last (or first) part, the same part of that, and so on."""
        return [self, *self.parts[end].nested(end)] if self.parts else [self]

    def readers(self) -> list["Node"]:
        """Return this node, and every node below it that gets its rows just as they come."""
        nodes = self.nested(0)
        return nodes + [node for member in nodes[-1].members for node in member.readers()]

    def columns(self) -> tuple[list[str] | None, int | None]:
        """Return the names and the count of its columns, which not every wrapper shows itself."""
        readers = [node.library.predictor(node.estimator) for node in self.readers()]
        named = (getattr(reader, key, None) for reader in readers for key in _NAMES_OF_COLUMNS)
        widths = (getattr(reader, "n_features_in_", None) for reader in readers)
        names = rows.as_written(list(names) for names in named if names is not None)
        return names, next(filter(None, widths), None)

    def gives_raw_scores(self) -> bool:
        """Return whether the answers of its `predict_proba` are not known to be probabilities."""
        if self.parts:
            return self.parts[-1].gives_raw_scores()
        return self.library.gives_raw_scores(self.estimator)

    def objective(self) -> TrainingLoss:
        """Return what a regressor minimised, or squared error if its members disagree on that."""
        if not (delegates := self.library.delegates(self.estimator)):
            return self.library.objective(self.estimator)
        objectives = {self.read(delegate).objective() for delegate in delegates}
        return objectives.pop() if len(objectives) == 1 else SQUARED_ERROR

    def adapt(self) -> Adapter:
        """Return the adapter through which its members are chosen and it is rebuilt."""
        assert self.family.adapter is not None
        check_members(self.library.n_members(self.estimator))
        adapter = self.family.adapter(self.estimator)
        if isinstance(adapter, Booster) and adapter.link == "exp":
            adapter.combiner.variance_power = self.objective().variance_power or 1
        check_members(len(adapter.members))
        check_classes(adapter.task.n_outputs)
        return adapter

    def lower(self, steps: list[Any]) -> Lowered:
        """Return the plain data that predicts as the steps and this estimator do together."""
        if self.family.lower is None:
            raise InputTypeError(
                f"The model is a {self.name}, which cannot be written as trees or dense layers. "
                "That takes trees, a linear model, a perceptron, or a vote, a bag or a stack of "
                "those. Use thinwood.compress, whose result can be written."
            )
        added, core = self.library.for_serving(self.estimator)
        return self._lowered(self.name, [*steps, *added], core, self.family.lower(core))

    def _lowered(self, name: str, steps: list[Any], core: Any, part: ModelPart) -> Lowered:
        predictor = self.library.predictor(core)
        names = getattr(predictor, "feature_names_in_", None)
        inputs = int(predictor.n_features_in_), None if names is None else list(names)
        classes = np.array(predictor.classes_) if is_classifier(predictor) else None
        offset = float(core.offset_) if hasattr(core, "offset_") else None
        task = Task.of(classes) if offset is None else OUTLIERS
        if isinstance(part, TreeEnsemble):
            task = task.with_threshold(part.threshold)
        return Lowered(name, steps, core, [part], task, *inputs, part.head, offset=offset)


class Wrapper(Node, ABC):
    """A node that holds one model as its last part. `Model` applies the effects it states.

    Only `parts_of` and `objective` may be used before `copy_shell`.
    """

    transformer: Any = None  # of the target. The model inside predicts on that scale
    changes_answers = False  # or else the model inside says the same, once it is given its rows

    def copy_shell(self) -> None:
        """Check that it is fitted, and copy the state that fitting it again would change."""

    @property
    def steps(self) -> list[Any]:
        """Return the transformers that rows pass through on their way in."""
        return []

    def decision(self, classes: Array, decision_scale: float | None) -> Decision | None:
        """Return how it turns probabilities into a class, if it does that itself."""
        return None

    @abstractmethod
    def rebuild(self, inner: Any) -> Any:
        """Return a shallow copy that holds `inner`, and nothing of the old ensemble."""

    def objective(self) -> TrainingLoss:
        return self.parts[-1].objective()


class Model:
    """A fitted model: its wrappers from the outside in, and the node at their core."""

    def __init__(self, root: Node) -> None:
        self.root = self.core = root
        self.wrappers: list[Wrapper] = []
        while isinstance(self.core, Wrapper):
            self.core.copy_shell()
            self.wrappers.append(self.core)
            self.core = self.core.parts[-1]

    @property
    def estimator(self) -> Any:
        """Return the user's object. Unlike `snapshot`, it changes if they fit it again."""
        return self.root.estimator

    @property
    def steps(self) -> list[Any]:
        """Return the transformers that rows pass through before they reach the core."""
        return [step for wrapper in self.wrappers for step in wrapper.steps]

    @property
    def is_ensemble(self) -> bool:
        """Return whether the core is of a family that has members to choose from."""
        return self.core.family.adapter is not None

    @cached_property
    def adapter(self) -> Adapter:
        """Return the core as shrinking sees it. This raises if the model cannot be shrunk."""
        self._check_thresholds()
        if getattr(self.core.estimator, "_trees_are_summed", False):
            raise InputTypeError(
                "This model came from compress, and its trees mean nothing without one another. "
                "Use compress for a smaller one, best from the original."
            )
        return self.core.adapt()

    @cached_property
    def task(self) -> Task:
        """Return what the whole model predicts. The adapter's task leaves out the wrappers."""
        adapter = self.adapter
        scale = None if adapter.decision_grows else adapter.decision_scale
        task = self.with_decision(adapter.task, scale)
        is_regressor = not task.has_classes and not adapter.why_unscored
        return replace(task, objective=self.root.objective()) if is_regressor else task

    @property
    def parts(self) -> list["Model"]:
        """Return the models that it calibrates, if any, each behind this one's wrappers."""
        parts = [copy.copy(part) for part in self.adapter.parts]
        for part in parts:
            part.wrappers = [*self.wrappers, *part.wrappers]
        return parts

    def lower(self) -> Lowered:
        """Return the model as plain data. This raises if the model cannot be served."""
        self._check_thresholds()
        inner = self.core.lower(self.steps)
        core, transformers = inner.core, _transformers_of(self.wrappers)
        for wrapper in reversed(self.wrappers):
            core = wrapper.rebuild(core) if wrapper.changes_answers else core
        head = heads.in_turn(inner.head, _inverse_of(transformers))
        is_log_odds = not head and inner.parts[0].link != "raw"
        task = self.with_decision(
            inner.task, inner.parts[0].decision_scale if is_log_odds else None
        )
        if self.root.gives_raw_scores() or (inner.parts[0].link == "raw" and not head):
            task = replace(task, has_probabilities=False)
        amplifies = inner.amplifies_rounding or any(map(targets.amplifies_rounding, transformers))
        is_narrow = getattr(self.estimator, editing.ASKS_FOR_FEW_COLUMNS, False) is True
        inner = replace(inner, amplifies_rounding=amplifies, asks_for_few_columns=is_narrow)
        return replace(inner, core=core, head=head, task=task)

    def with_decision(self, task: Task, decision_scale: float | None) -> Task:
        """Return the task under the outermost threshold, since users call that `predict`."""
        for node in self.wrappers:
            if task.classes is not None and (rule := node.decision(task.classes, decision_scale)):
                return replace(task, decision=rule)
        return task

    def _check_thresholds(self) -> None:
        *outer, inner = self.root.nested()
        reading = [node for node in outer if node.reads_probabilities]
        if reading and (why := inner.family.why_no_threshold(inner.estimator)):
            raise InputTypeError(f"The {inner.name} in this {reading[0].name} {why}.")

    @cached_property
    def _transformers(self) -> list[Any]:
        return _transformers_of([*self.wrappers, self.adapter])

    @property
    def transforms_output(self) -> bool:
        return bool(self._transformers)

    @cached_property
    def transform_output(self) -> Callable[[Floats], Floats]:
        """Return the function from the ensemble's predictions to those of the whole model."""
        head = _inverse_of(self._transformers)
        return np.asarray if head is None else partial(heads.applied, head)

    @property
    def amplifies_rounding(self) -> bool:
        """Return whether a rounding error in a member's output can move a prediction far."""
        by_target = any(map(targets.amplifies_rounding, self._transformers))
        return by_target or self.adapter.amplifies_rounding

    def transform_target(self, target: Floats) -> Floats:
        """Return the target on the scale that the ensemble predicts."""
        for transformer in self._transformers:
            target = targets.transformed(transformer, target)
        return target

    def check_rows(self, X: Any, name: str = "X") -> Any:
        """Return `X` in a form that can be sliced by row, if it has the model's columns."""
        X, (names, width) = check_table(X, name), self.root.columns()
        if names is not None and hasattr(X, "columns") and list(X.columns) != names:
            spelled = self.root.readers()[-1].library.rules.spelled(X.columns)
            rows.check_columns(spelled, names, name)
        if width is not None and getattr(X, "ndim", 0) == 2 and X.shape[1] != width:
            raise InputError(
                f"{name} has {X.shape[1]} columns, but the model was fitted on {width}. "
                "Pass the same columns, in the same order, without the target."
            )
        return X

    def transform(self, X: Any) -> Any:
        """Return the rows as the ensemble is given them."""
        with explaining_refusals(self.adapter.name):
            return through(self.steps, X)

    def prepare(self, X: Any) -> Any:
        """Return the rows as the ensemble's members are given them."""
        with explaining_refusals(self.adapter.name):
            return self.adapter.prepare(self.transform(X))

    def prepared_rows(self, X: Any) -> "PreparedRows":
        table = self.transform(X)
        with explaining_refusals(self.adapter.name):
            return PreparedRows(self.adapter, self.adapter.prepare(table), table, X)

    def sum_over_rows(self, X: Any, marks: Array, statistic: Statistic, step: int) -> Any:
        """Add up a statistic over blocks of at most `step` rows. `marks` is (..., rows)."""
        if isinstance(X, Partitions):
            work = partial(Model.sum_over_rows, statistic=statistic, step=step)
            return X.sum(work, self, lambda span: (marks[..., span],))
        spans = (slice(start, start + step) for start in range(0, rows.count_rows(X), step))
        blocks = ((self.prepare(take_rows(X, span)), marks[..., span]) for span in spans)
        return reduce(rows.add, (statistic(self.adapter, *block) for block in blocks))

    def leaf_counts(self, X: Any) -> tuple[Ints, Ints] | None:
        """Return the training rows and these rows in each leaf, if the core is a single tree."""
        if not isinstance(self.core.estimator, BaseDecisionTree):
            return None
        tree, leaves = self.core.estimator.tree_, self.core.estimator.apply(through(self.steps, X))
        is_leaf = tree.children_left < 0
        return tree.n_node_samples[is_leaf], np.bincount(leaves, minlength=len(is_leaf))[is_leaf]

    def refitted(self, X: Any, target: Array, weight: Floats, **params: Any) -> Any:
        """Return a bare ensemble like the model's, fitted on raw rows and class codes or values."""
        ensemble, classes = clone(self.adapter.estimator), self.adapter.task.classes
        if getattr(ensemble, "oob_score", False):
            ensemble.set_params(oob_score=False)
        is_weighted = np.ptp(weight) > 0 and has_fit_parameter(ensemble, "sample_weight")
        options = {"sample_weight": weight} if is_weighted else {}
        y = target if classes is None else classes[target]
        return ensemble.set_params(**params).fit(check_table(self.transform(X)), y, **options)

    def rebuild(self, choice: Choice) -> Any:
        """Return the model with only the choice in it, sharing nothing with the original."""
        return self.with_ensemble(self.adapter.rebuild(choice))

    def with_ensemble(self, ensemble: Any) -> Any:
        """Return a copy of the model that holds another ensemble, sharing nothing with either."""
        return editing.guarded(editing.detached(self.wrapped(ensemble)))

    def snapshot(self) -> Any:
        """Return the whole model as it was when it was read."""
        return self.wrapped(self.adapter.estimator)

    def wrapped(self, ensemble: Any) -> Any:
        """Return the wrappers around another ensemble. The result shares parts with both."""
        for wrapper in reversed(self.wrappers):
            ensemble = wrapper.rebuild(ensemble)
        return ensemble


def _transformers_of(holders: list[Any]) -> list[Any]:
    return [holder.transformer for holder in holders if holder.transformer is not None]


def _inverse_of(transformers: list[Any]) -> heads.Head | None:
    return heads.in_turn(*map(targets.inverse_of, reversed(transformers)))


class PreparedRows:
    """Some rows, in each form that a prediction may start from. None is computed twice."""

    def __init__(self, adapter: Adapter, prepared: Any, given: Any = None, raw: Any = None) -> None:
        """`given` are the rows before the adapter prepared them, which may have rounded them."""
        self._adapter, self.prepared, self._given = adapter, prepared, given
        self.raw = raw  # before any step, unless they are synthetic

    @property
    def table(self) -> Any:
        """Return the rows as a network in the ensemble's place would get them."""
        return self.prepared if self._given is None else rows.as_indexable(self._given)

    @cached_property
    def outputs(self) -> Floats:
        with explaining_refusals(self._adapter.name):
            return self._adapter.outputs(self.prepared)

    @cached_property
    def features(self) -> Any:
        with explaining_refusals(self._adapter.name):
            return self._adapter.features(self.prepared)


class ModelOutputs(Outputs):
    """The outputs of a model's members on a table, computed when they are read."""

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
