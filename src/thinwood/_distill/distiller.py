"""The reducers of `compress`. Each fits new models in each fold that the search asks about."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from thinwood._data.plan import Plan, make_plan
from thinwood._data.settings import Goal
from thinwood._distill import Effort, augment
from thinwood._distill.binning import BinnedRows
from thinwood._distill.containers import link_for
from thinwood._distill.features import best_columns, on_columns
from thinwood._distill.folds import Fold, Folds
from thinwood._distill.labels import LabelsTeacher
from thinwood._distill.networks import MOST_INPUTS, WIDTH, NetworkInputs, Networks, examples_of
from thinwood._distill.student import SoftTargets, Students
from thinwood._distill.teachers import Teacher
from thinwood._files.exports import Exported
from thinwood._models.model import PreparedRows
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._program.folding import source_columns
from thinwood._search.comparison import RowPredictor
from thinwood._search.cost import Cost
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.reducer import Candidate, Reducer
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding, InputError
from thinwood._utils.execution import in_order
from thinwood._utils.progress import step, track
from thinwood._utils.rows import as_indexable, take_rows

_STEP = 1.6  # from one size to the next
_MOST_ATTEMPTS = 6
_BYTES_A_NODE, _BYTES_A_WEIGHT = 16, 4  # as a first guess
_FEWEST_WEIGHTS = 24  # beside those of the outputs


class Distiller(Reducer):
    """Sizes are counted in a `unit`, and any baseline is the original's first trees."""

    name = "compress"
    effort = Effort()
    bounds: tuple[int, int]  # the least and the greatest size
    span: tuple[float, float]  # of the sizes that are worth trying
    has_baseline = False
    _may_keep_original = False  # if it is within the budget
    _full_enough = 0.95  # of a budget in bytes

    def __init__(self, plan: Plan, folds: Folds | None = None) -> None:
        super().__init__(plan)
        self.folds = folds or Folds(plan, self.effort)
        self._teacher = teacher = self.folds.teacher
        self._students: dict[bytes, tuple[Fold, Any]] = {}  # by the rows that they learn from
        self.findings_on_original = [
            *(
                [Finding("not_converted")]
                if teacher.options.container == "booster" and teacher.container.changes_class
                else []
            ),
            *([Finding("not_rounded")] if teacher.options.leaf_bits else []),
        ]

    @abstractmethod
    def _distil(self, fold: Fold) -> Any:
        """Return the students of a fold: an object whose `within` gives one of any size."""

    @abstractmethod
    def _bytes_a_unit(self, cost: Cost) -> float:
        """Return a first guess of the bytes that one more unit of size takes."""

    @property
    def size_of_original(self) -> int:  # type: ignore[override]
        return self.sizes()[0]  # which is the quickest to score

    def imitator(self) -> Reducer | None:
        if self.plan.learn_from == "model":
            return self
        plan = make_plan(self.data, replace(self.plan.goal, follows_original=True))
        return type(self)(plan) if plan.learn_from == "model" else None

    def sizes(self) -> list[int]:
        fewest = self.bounds[0]
        low, high = (max(end, fewest) for end in self.span)
        steps = np.arange(int(np.log(high / low) / np.log(_STEP)) + 1)
        return sorted({max(int(float(f"{size:.2g}")), fewest) for size in high / _STEP**steps})

    def size_for_budget(self) -> int | None:
        return self.size_within(self.plan.goal)

    def size_within(self, goal: Goal) -> int | None:
        """Return the largest size that fits. Each try is costly, so the next is interpolated."""
        best, total = self.bounds
        if goal.max_nodes is not None and goal.max_nodes < best:
            raise InputError(
                f"max_nodes is {goal.max_nodes}, but the smallest model has {best} nodes. Raise it."
            )
        cost, most = Cost(self.data, goal), max(min(goal.max_nodes or total, total), best)
        if most >= total and self._may_keep_original and cost.fits(None):
            return None
        if goal.max_comparisons is not None:
            most = self._most_within(goal.max_comparisons, most)
        if (limit := goal.max_bytes) is None:
            return most
        self._require_room(limit, floor := cost.bytes_of(self._shaped(best)), cost)
        size, too_many = 0.8 * (limit - floor) / self._bytes_a_unit(cost), most + 1
        aim = 0.6 + 0.4 * self._full_enough
        for attempt in range(4 * _MOST_ATTEMPTS):
            size = int(np.clip(size, best + 1, too_many - 1))
            if not best < size < too_many:
                break
            n_bytes = cost.bytes_of(self._shaped(size))
            best, too_many = (size, too_many) if n_bytes <= limit else (best, size)
            is_full = n_bytes >= self._full_enough * limit
            if n_bytes <= limit and (is_full or attempt >= _MOST_ATTEMPTS):
                break
            size *= min(aim * (limit - floor) / max(n_bytes - floor, 1), 4)
        # Once it is refined, a network may need doubles.
        while (excess := cost.bytes_of(self.candidate(best)) - limit) > 0 and best > self.bounds[0]:
            best = max(int(best * (0.98 - excess / (limit + excess - floor))), self.bounds[0])
        self._require_room(limit, limit + excess, cost)
        return best

    def _require_room(self, limit: int, n_bytes: int, cost: Cost) -> None:
        """Raise if the smallest student has more bytes than the limit."""
        if n_bytes <= limit:
            return
        goal, settings = self.plan.goal, self.data.settings
        if self._may_keep_original and not (goal.max_comparisons or goal.max_features):
            n_bytes = min(n_bytes, cost.bytes_of(None))  # a vote needs no exponential
        format = settings.file_format
        has_floats = format.most_bytes and not cast(Exported, format).language().input_type
        raise InputError(
            f"max_bytes is {limit:,}, but the smallest model needs {n_bytes:,} bytes. Raise it"
            + (
                ", or set input_type, which needs no floating-point routines."
                if has_floats
                else "."
            )
        )

    def _most_within(self, max_comparisons: int, most: int) -> int:
        """Return the largest size, up to `most`, whose student needs no more comparisons."""
        return most

    def _columns_read(self, fold: Fold, targets: SoftTargets) -> list[int]:
        """Return the input columns that the fold's students may read."""
        column_of = self._column_of_bins(fold.rows)
        link, most = self._teacher.container.link, self.plan.goal.max_features or 0
        return best_columns(fold.rows, targets, column_of, link, most, fold.options)

    def _column_of_bins(self, rows: BinnedRows) -> Ints:
        model = next(iter(self.data.model.parts), self.data.model)
        steps = model.steps if self.plan.facts.is_black_box else model.lower().steps
        return source_columns(steps, self.data.X.shape[1])[rows.mapper.features]

    def _predictor(self, candidates: Sequence[Candidate]) -> RowPredictor:
        """Return what gives the answers that will be shipped, which may be those of integers."""
        format, model = self.data.file_format, self.data.model
        if not (isinstance(format, Exported) and format.language().input_type):
            return partial(_predict, candidates)
        exports = [format.in_integers(model.with_ensemble(one.build())) for one in candidates]

        def predict(rows: PreparedRows) -> Floats:
            if rows.raw is None:  # as synthetic rows are made behind the pipeline's steps
                return _predict(candidates, rows)
            y_pred = np.stack([outputs(rows.raw) for outputs in exports])
            return model.transform_target(y_pred.ravel()).reshape(y_pred.shape)

        return predict

    def _candidate(self, fold: Fold, student: Any, pool: Pool) -> Candidate:
        """Return a student with whatever must come before or after it."""
        candidate: Candidate = student
        return candidate

    def _shaped(self, size: int) -> Candidate:
        """Return a candidate that takes the bytes of this size, and may be quicker to make."""
        return self.candidate(size)

    def _fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        self.folds.ask_black_box(self.pool._mask())
        with step(share=0.9 if self.plan.goal.max_bytes is None else 0.6):  # which takes several
            fold, students = self._ready(pool, sizes, self._teacher.options.n_threads)
        return [self._candidate(fold, students.within(size), pool) for size in sizes]

    def _measure(self, evaluator: Evaluator, sizes: Sequence[int]) -> Measured:
        self.folds.ask_black_box(self.pool._mask())
        pools, nodes_up_to = (
            evaluator.fold_pools(self.pool),
            np.cumsum(self.data.model.adapter.member_nodes()),
        )
        counts = np.searchsorted(nodes_up_to, sizes, "right").clip(1).tolist()
        # One more path makes the result, unless it is made already.
        n_later = 0.2 * len(pools) if self._students else 1.5
        with step("Scoring each size", len(pools) / (len(pools) + n_later)):
            baseline = evaluator.of_subsets(
                pools, self._first_members, counts, compares_arbitrary=False
            )
            folds = self._in_threads(pools, sizes)
        predictors = [
            self._predictor([self._candidate(fold, students.within(size), pool) for size in sizes])
            for pool, (fold, students) in zip(pools, folds, strict=True)
        ]
        curves, comparison = evaluator.of_models(
            predictors, sizes, baseline.at(counts), self.has_baseline
        )
        teachers = [fold.teacher for fold, _ in folds if fold.teacher is not self._teacher]
        if teachers and evaluator.resampling.has_folds:  # each fold imitated a teacher of its own
            (reference,) = evaluator.comparer.of_rows([partial(_ask, t) for t in teachers])
            comparison = replace(comparison, reference=reference)
        return Measured(curves, comparison)

    def _answers(self, size: int) -> Floats:
        predict = self._predictor([self.candidate(size)])
        predictors = [predict for _ in self.evaluator.resampling.splits]
        return np.asarray(self.evaluator.comparer.of_rows(predictors)[0])

    def _first_members(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return [self.data.combiner.settled(Choice(np.arange(count))) for count in counts]

    def _in_threads(self, pools: list[Pool], sizes: Sequence[int]) -> list[tuple[Fold, Any]]:
        """Return `_ready` of each fold. Threads share a fold only if none is left for each."""
        n_threads, folds = self._teacher.options.n_threads, list[tuple[Fold, Any]]()

        def fit(n_each: int, at: int) -> tuple[Fold, Any]:
            with step(share=0.95 / (len(pools) - at)):
                return self._ready(pools[at], sizes, n_each)

        for first in range(0, len(pools), n_threads):
            batch = range(len(pools))[first : first + n_threads]
            folds += in_order(partial(fit, n_threads // len(batch)), batch, n_threads)
        return folds

    def _ready(self, pool: Pool, sizes: Sequence[int], n_threads: int) -> tuple[Fold, Any]:
        """Return the pool's fold and its students, with these sizes ready."""
        train, effort = pool._mask(), self.effort
        if (key := train.tobytes()) not in self._students:
            if not train.all() and self.plan.goal.is_open and self.evaluator.resampling.has_folds:
                effort = effort.in_a_fold()  # as it is to score every size
            with step("Preparing the rows", 0.55 if len(sizes) == 1 else 0.35):
                fold = self.folds.of(train, effort, n_threads)
                self._students[key] = fold, self._distil(fold)
        for size in track(sizes[::-1], "Cutting the student to size", len(sizes), share=1):
            self._students[key][1].within(size, n_threads)
        return self._students[key]


class TreeDistiller(Distiller):
    unit = "nodes"

    def __init__(self, plan: Plan, folds: Folds | None = None) -> None:
        super().__init__(plan, folds)
        teacher = self._teacher
        self.bounds = teacher.container.fewest_nodes, teacher.n_nodes
        self.span = teacher.span[0] * teacher.n_nodes, teacher.span[1] * teacher.n_nodes
        self._may_keep_original = not teacher.container.changes_class
        is_limited = plan.goal.max_comparisons or plan.goal.max_features  # as first trees are not
        self.has_baseline = not (plan.facts.is_black_box or is_limited)
        self._decision = teacher.student_decision(self.data.task.decision)
        is_shared = teacher.container.shares_trees or self.data.task.n_outputs == 2
        _require_comparisons(plan.goal, 1 if is_shared else self.data.task.n_outputs)

    def _distil(self, fold: Fold) -> Students:
        teacher, rows, of_labels, options = fold
        if isinstance(of_labels, LabelsTeacher):
            ask = of_labels.soft_targets
            is_limited = self.plan.goal.max_comparisons is not None
            to_learn = augment.from_labels(
                teacher, ask, of_labels.booster, rows, options, is_limited
            )
        elif self.plan.facts.is_black_box:
            ask = (of_labels or teacher).soft_targets
            to_learn = augment.from_black_box(teacher, ask, rows, options)
        else:
            to_learn = augment.from_model(teacher, rows, options)
        goal, container = self.plan.goal, teacher.container
        if goal.max_features is not None:
            is_kept = np.isin(
                self._column_of_bins(rows), self._columns_read(fold, to_learn.targets)
            )
            if not is_kept.all():
                kept = np.flatnonzero(is_kept)
                rows, to_learn = on_columns(rows, to_learn, kept, container.link, options)
        limits = self.sizes(), options, goal.max_comparisons
        return Students(container, rows, to_learn, self._decision, *limits)

    def _candidate(self, fold: Fold, student: Any, pool: Pool) -> Candidate:
        return fold.teacher.candidate(student, pool)

    def _bytes_a_unit(self, cost: Cost) -> float:
        return (
            _BYTES_A_NODE if self.plan.facts.is_black_box else cost.bytes_of(None) / self.bounds[1]
        )


class NetworkDistiller(Distiller):
    unit, _full_enough = "weights", 0.98

    def __init__(self, plan: Plan, folds: Folds | None = None) -> None:
        super().__init__(plan, folds)
        n_inputs, n_outputs = min(self._table.shape[1], MOST_INPUTS), self.data.task.n_outputs
        fewest = _FEWEST_WEIGHTS + 3 * n_outputs
        self.bounds = fewest, (2 * MOST_INPUTS + WIDTH + n_outputs + 2) * (WIDTH + 1)
        self.span = fewest, (n_inputs + WIDTH + n_outputs) * WIDTH
        if (limit := plan.goal.max_comparisons) is not None:  # so that every size is within it
            self.span = fewest, min(self.span[1], limit)

    @property
    def _table(self) -> Any:
        return self.data.verifier.rows.table

    def _distil(self, fold: Fold) -> Networks:
        teacher, rows, of_labels, options = fold

        def answers(prepared: Any) -> Floats:
            if of_labels:
                return of_labels.soft_targets(prepared, rows.mapper.bins(prepared))
            return teacher.answers(prepared)

        def teach(prepared: Any) -> tuple[Array, Floats]:
            return inputs.standard(as_indexable(prepared)).T, answers(prepared)

        ignored = options.ignored
        if self.plan.goal.max_features is not None:
            on_bins = augment.binned(rows, lambda prepared, _: answers(prepared))
            read = self._columns_read(fold, augment.on_all_rows(on_bins, rows, options))
            column_of = source_columns(self.data.model.steps, self.data.X.shape[1])
            ignored = [*ignored, *np.flatnonzero(~np.isin(column_of, read)).tolist()]
        inputs = NetworkInputs(as_indexable(rows.prepared), answers(rows.prepared), ignored)
        with step(share=0.3):
            features, y_true, weight, _ = augment.on_all_rows(teach, rows, options)
        task = self.data.task
        link = link_for(task, is_positive=teacher.container.link == "exp")
        examples, scale = examples_of(np.ascontiguousarray(features.T), y_true, weight, link)
        return Networks(
            inputs,
            examples,
            scale,
            task.classes,
            take_rows(self._table, slice(8)),
            self.sizes(),
            options,
        )

    def _bytes_a_unit(self, cost: Cost) -> float:
        return (self._teacher.options.leaf_bits or 8 * _BYTES_A_WEIGHT) / 8

    def _most_within(self, max_comparisons: int, most: int) -> int:
        """Sizes also count biases, so they may be a little over the limit."""
        size, cost = (
            int(np.clip(1.2 * max_comparisons, self.bounds[0], most)),
            Cost(self.data, self.plan.goal),
        )
        while (needed := cost.comparisons_of(self._shaped(size))) > max_comparisons:
            if size == self.bounds[0]:
                _require_comparisons(self.plan.goal, needed)
            size = max(size - needed + max_comparisons, self.bounds[0])
        return size

    def _shaped(self, size: int) -> Candidate:
        self.folds.ask_black_box(self.pool._mask())
        with step(share=0.3):
            students: Networks = self._ready(self.pool, [], 1)[1]
            return students.rough(size)


def _require_comparisons(goal: Goal, needed: int) -> None:
    if goal.max_comparisons is not None and goal.max_comparisons < needed:
        raise InputError(
            f"max_comparisons is {goal.max_comparisons:,}, but the smallest model needs "
            f"{needed:,}. Raise it."
        )


def _predict(candidates: Sequence[Candidate], rows: PreparedRows) -> Floats:
    return np.stack([candidate.predict(rows) for candidate in candidates])


def _ask(teacher: Teacher, rows: PreparedRows) -> Floats:
    return teacher.predict(rows.prepared)[None]
