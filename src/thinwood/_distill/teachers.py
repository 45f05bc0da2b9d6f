"""What each family of models supplies to distillation. A new family is one class and one line."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from thinwood._distill import Options, binning
from thinwood._distill.binning import BinMapper, BinnedRows, forest_bins, in_blocks
from thinwood._distill.containers import Container, Signature, black_box_container, forest_container
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._distill.student import Student
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.adapter import Adapter, BaggedAdapter
from thinwood._models.black_box import BlackBox
from thinwood._models.booster import Booster
from thinwood._models.calibrated import Calibrated, as_scores
from thinwood._models.model import Model, PreparedRows
from thinwood._models.monotone import declared_constraints
from thinwood._pool.combiner import RowSource
from thinwood._search.reducer import Candidate
from thinwood._trees.heads import applied, to_outputs
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import Finding
from thinwood._utils.rows import take_rows

_TREES_FOR_BINS, _TREES_TO_IMITATE = (3, 16), 128  # of a forest that is fitted again for a fold
_SPLITS_PER_FEATURE = 300  # that fill its bins
_BINS_TO_SEEM_MONOTONE = 16  # with fewer, trees are often so by chance
_NODES_FOR_A_BLACK_BOX = 20_000  # beyond which a student gains little


class Teacher(ABC):
    """A teacher is a model as its students see it. Prepared rows have passed its wrappers."""

    n_nodes: int
    is_monotone: bool  # in some column, so that no network can take its place
    seems_monotone = False  # as a booster may, whose file does not record its constraints
    span: tuple[float, float]  # the least and the greatest share of its nodes worth trying
    starting_trees: SumOfTrees | None = None  # to be cut down; or else some are grown first
    may_refine = True  # whether the students' splits may move, and new ones be added
    predicts_from_bins = False  # so that its answers must first be checked against the model's
    variance_power = 1.0  # of the deviance that an exponential link was fitted by
    n_training_rows: int | None = None

    def __init__(self, container: Container, options: Options) -> None:
        self.container, self.options = container, options

    @staticmethod
    def takes(adapter: Any) -> bool:
        """Return whether students in its container can keep what this model of its family does."""
        return True

    @abstractmethod
    def predict(self, prepared: Any) -> Floats:
        """Return (rows, outputs) soft targets: a probability for every class, or a value."""

    @abstractmethod
    def bin_mapper(self, prepared: Any) -> BinMapper:
        """Return the bins at which a student of these rows may split."""

    def answers(self, prepared: Any) -> Floats:
        """Return the model's own answers, which a student learns if nothing is to follow it."""
        return self.predict(prepared)

    def soft_targets(self, prepared: Any, bins: Array) -> Floats:
        """Return what `predict` does, for rows whose bins are already known."""
        return self.predict(prepared)

    def binned(self, prepared: Any, target: Array, weight: Floats, seen: bool) -> BinnedRows:
        """Return the rows together with their bins."""
        prepared = prepared.tocsr() if sparse.issparse(prepared) else prepared
        mapper = self.bin_mapper(prepared)
        return BinnedRows(mapper, prepared, mapper.bins(prepared), target, weight, seen)

    def refit(self, X: Any, target: Array, weight: Floats, only_for_bins: bool) -> "Teacher":
        """Return a teacher that knows only these raw rows, or this one if none can be fitted."""
        return self

    def class_weights(self, target: Array) -> Floats | None:
        """Return the weight that the model gave to each class, if it weighed them."""
        return None

    def student_decision(self, decision: Decision) -> Decision:
        """Return the model's decision as it applies to the soft targets."""
        return decision

    def candidate(self, student: Student, fold: RowSource) -> Candidate:
        """Return the student with whatever must follow it, fitted on the rows of this fold."""
        return student


class ForestTeacher(Teacher):
    """A forest lends its thresholds. Its trees make a poor start, as they memorise their rows."""

    span = (1 / 3000, 1 / 5)

    def __init__(self, model: Model, prepared: Any, options: Options) -> None:
        assert isinstance(model.adapter, BaggedAdapter)
        self._model, self._original = model, model.adapter
        self._forest = model.adapter  # or, after `refit`, one that was fitted on a fold
        self.n_training_rows, self.n_nodes = (
            self._forest.n_training_rows,
            sum(self._forest.member_nodes()),
        )
        self.is_monotone = bool(self._forest.monotonic_cst().any())
        super().__init__(forest_container(self._forest, prepared, options), options)

    @staticmethod
    def takes(adapter: BaggedAdapter) -> bool:
        is_plain = adapter.has_trees and not adapter.has_categorical_features
        return is_plain and adapter.criterion != "absolute_error"

    def predict(self, prepared: Any) -> Floats:
        forest, n_trees = self._forest, len(self._forest.members)
        outputs = (forest.member_output(member, prepared) for member in range(n_trees))
        mean = np.asarray(sum(outputs, np.zeros(1)) / n_trees)
        if forest.task.classes is None:
            return mean
        # A forest that was fitted on a fold may lack a rare class.
        return np.asarray(mean @ (forest.task.classes[:, None] == self._original.task.classes))

    def bin_mapper(self, prepared: Any) -> BinMapper:
        return forest_bins(self._forest, prepared, avoids_values=not self.container.shares_trees)

    def refit(self, X: Any, target: Array, weight: Floats, only_for_bins: bool) -> Teacher:
        forest, teacher = self._forest, copy.copy(self)
        n_trees = min(len(forest.members), _TREES_TO_IMITATE)
        if only_for_bins:
            n_splits = np.mean(forest.member_nodes()) / 2
            wanted = _SPLITS_PER_FEATURE * forest.estimator.n_features_in_ / n_splits
            n_trees = int(np.clip(wanted, *_TREES_FOR_BINS))
        params = {"n_estimators": n_trees, "random_state": self.options.seed}
        teacher._forest = type(forest)(self._model.refitted(X, target, weight, **params))
        return teacher

    def class_weights(self, target: Array) -> Floats | None:
        return self._original.class_weights(target)


class BoosterTeacher(Teacher):
    """A booster's students start from its trees, and use only its splits."""

    span = (1 / 300, 0.7)
    predicts_from_bins = True
    starting_trees: SumOfTrees

    def __init__(self, model: Model, prepared: Any, options: Options) -> None:
        assert isinstance(model.adapter, Booster)
        self._booster = booster = model.adapter
        self._mapper = binning.BoosterBins(booster, options.effort.most_booster_columns)
        self.starting_trees = self._mapper.binned_trees(options.effort.most_starting_splits)
        self.n_nodes, self.is_monotone = sum(booster.member_nodes()), any(booster.monotonic_cst())
        is_obeyed = self._mapper.monotonic_cst[self._mapper.n_bins > _BINS_TO_SEEM_MONOTONE].any()
        self.seems_monotone = bool(is_obeyed) and not booster.records_constraints
        self.variance_power = booster.combiner.variance_power
        # Refining could join features that the booster keeps apart.
        has_stumps = max(len(tree.left) for tree in booster.trees) <= 3
        self.may_refine = not (booster.limits_interactions or has_stumps)
        build, is_shared = booster.compressed_from, booster.shares_trees
        fewest_nodes = 1 if is_shared else len(booster.intercept)
        container = Container(booster.link, build, is_shared, fewest_nodes)
        super().__init__(container._replace(row_hessians=booster.row_hessians), options)

    def predict(self, prepared: Any) -> Floats:
        return self.soft_targets(prepared, self._mapper.bins(prepared))

    def bin_mapper(self, prepared: Any) -> BinMapper:
        return self._mapper

    def soft_targets(self, prepared: Any, bins: Array) -> Floats:
        """Answer from the bins, which is far quicker, unless they lack some of the splits."""
        booster = self._booster
        if len(self.starting_trees.splits) == self.n_nodes:
            return to_outputs(booster.link, self.starting_trees.raw_prediction(bins).T)
        raw_prediction = np.tile(booster.intercept, (bins.shape[1], 1))
        for rows, block in in_blocks(prepared, len(booster.trees)):
            for tree, leaves in zip(booster.trees, booster.leaves(block), strict=True):
                tree.add_to(raw_prediction[rows], leaves)
        return to_outputs(booster.link, raw_prediction)


class CalibratedTeacher(Teacher):
    """One student, behind the steps of the first calibrated ensemble, imitates all of them.

    A student that starts from a booster's trees learns the answers from before the calibrators.
    Any other learns the calibrated answers, whose logits a calibrator leaves nearly as they are.
    """

    def __init__(self, model: Model, prepared: Any, options: Options) -> None:
        assert isinstance(model.adapter, Calibrated)
        self.calibrated = calibrated = model.adapter
        self._first, self.calibration_rows = calibrated.parts[0], calibrated.calibration_rows
        self._inner = inner = teacher_for(self._first, self._first.prepare(prepared), options)
        self.span = inner.span[0] / len(calibrated.parts), inner.span[1] / len(calibrated.parts)
        self.starting_trees, self.may_refine = inner.starting_trees, inner.may_refine
        self.n_nodes, self.is_monotone = sum(calibrated.member_nodes()), inner.is_monotone
        self.seems_monotone = inner.seems_monotone
        super().__init__(inner.container, options)

    @staticmethod
    def takes(adapter: Calibrated) -> bool:
        inner = adapter.parts[0].adapter
        return not isinstance(inner, Calibrated) and has_teacher(inner)

    def predict(self, prepared: Any) -> Floats:
        if self.starting_trees is None:
            return self.answers(prepared)
        return np.concatenate(
            [*map(self.calibrated.combiner.uncalibrated, self._outputs(prepared))]
        )

    def answers(self, prepared: Any) -> Floats:
        combiner = self.calibrated.combiner
        return np.concatenate(
            [combiner.predict([combiner.whole()], part)[0] for part in self._outputs(prepared)]
        )

    def _outputs(self, prepared: Any) -> Iterator[Floats]:
        n_cells = len(self.calibrated.members) * self.calibrated.task.n_outputs
        return (self.calibrated.outputs(block) for _, block in in_blocks(prepared, n_cells))

    def bin_mapper(self, prepared: Any) -> BinMapper:
        prepare = self._first.prepare
        return binning.WrappedBins(self._inner.bin_mapper(prepare(prepared)), prepare)

    def student_decision(self, decision: Decision) -> Decision:
        """Return a decision on soft targets that gives the second class as often as the model."""
        combiner = self.calibrated.combiner
        if self.starting_trees is None:
            return decision
        if self.calibrated.task.n_outputs > 2:
            return MOST_PROBABLE
        share = decision(combiner.answers).mean()
        uncalibrated = combiner.uncalibrated(combiner.rows.outputs)[:, 1]
        return Decision(1, np.quantile(uncalibrated, 1 - share))

    def candidate(self, student: Student, fold: RowSource) -> Candidate:
        return _CalibratedStudent(student, self, fold)


class _CalibratedStudent(Candidate):
    """A new calibrator follows the student, and is fitted to the original's answers."""

    def __init__(self, student: Student, teacher: CalibratedTeacher, fold: RowSource) -> None:
        self._student, self._calibrated = student, teacher.calibrated
        self.n_members, self.findings = student.n_members, student.findings
        combiner = teacher.calibrated.combiner
        first, usable = combiner.parts[0], combiner.usable(fold)
        scale = 1 if teacher.starting_trees is None else first.decision_scale
        self._scale = first.scale_at(student.n_members) if first.decision_grows else scale
        scores = self._scores(teacher.calibration_rows)[usable]
        is_raw = scale is not None or first.reads_logits
        self._calibrator = combiner.calibrator_for(scores, usable, is_raw)

    def predict(self, rows: PreparedRows) -> Floats:
        return applied(self._calibrator, self._scores(rows))

    def build(self) -> Any:
        return self._calibrated.holding(self._student.build(), self._calibrator)

    def _scores(self, rows: PreparedRows) -> Floats:
        """Return what the calibrator reads."""
        ask = self._student.predict if self._scale is None else self._student.raw_prediction
        return as_scores(ask(rows), self._scale)


class BlackBoxTeacher(Teacher):
    """Any model can teach by its answers alone. Its students begin with stock steps."""

    span = (1 / 1500, 1)

    def __init__(self, model: Model, prepared: Any, options: Options) -> None:
        assert isinstance(model.adapter, BlackBox)
        self.black_box, self.n_nodes = model.adapter, _NODES_FOR_A_BLACK_BOX
        self.example = take_rows(prepared, slice(8))
        self._constraints = declared_constraints(model.core, prepared.shape[1])
        self.is_monotone = bool(self._constraints.any())
        super().__init__(black_box_container(model.task, options), options)

    def predict(self, prepared: Any) -> Floats:
        return np.asarray(self.black_box.outputs(prepared)[0])

    def bin_mapper(self, prepared: Any) -> BinMapper:
        return binning.EncodedBins(
            prepared, self.predict(prepared), self._constraints, self.black_box.ignored
        )

    def candidate(self, student: Student, fold: RowSource) -> Candidate:
        return _EncodedStudent(student, self)


class _EncodedStudent(Candidate):
    """A stock step comes before the trees, and gives them only the inputs that they read."""

    def __init__(self, student: Student, teacher: BlackBoxTeacher) -> None:
        mapper = getattr(student.mapper, "whole", student.mapper)
        assert isinstance(mapper, binning.EncodedBins)
        self._student, self._teacher, self._mapper = student, teacher, mapper
        unread, self.n_members = self._mapper.encoding.unread, student.n_members
        self.findings = [Finding("columns_unread", columns=unread)] if unread else []

    def predict(self, rows: PreparedRows) -> Floats:
        return self._student.predict(rows)

    def build(self) -> Any:
        teacher, pairs = (
            self._teacher,
            [(tree, tree.splits) for tree in self._student.trees() if tree.splits],
        )
        read = np.unique(
            [at for tree, splits in pairs for at in splits.feature[tree.left >= 0]] or [0]
        )
        trees = [
            tree._replace(splits=splits._replace(feature=read.searchsorted(splits.feature)))
            for tree, splits in pairs
        ]
        signature = Signature(
            teacher.black_box.task.classes, teacher.container.link, self._mapper.constraints[read]
        )
        model = teacher.container.build(trees, self._student.intercept, signature)
        steps = model.steps if isinstance(model, Pipeline) else [("trees", model)]
        columns = self._mapper.encoding.step(read, teacher.example)
        return Pipeline([("columns", columns), *steps])


_TEACHERS: dict[type, Any] = {
    Calibrated: CalibratedTeacher,
    Booster: BoosterTeacher,
    BaggedAdapter: ForestTeacher,
    BlackBox: BlackBoxTeacher,
}


def teacher_for(model: Model, prepared: Any, options: Options) -> Teacher:
    """Return the teacher of a model whose adapter `has_teacher`, given some of its rows."""
    kind = next(kind for family, kind in _TEACHERS.items() if isinstance(model.adapter, family))
    teacher: Teacher = kind(model, prepared, options)
    return teacher


def has_teacher(adapter: Adapter) -> bool:
    """Return whether it can teach as what it is. Any other model teaches as a black box."""
    return any(
        isinstance(adapter, family) and kind.takes(adapter) for family, kind in _TEACHERS.items()
    )
