"""The reducer of `compress`: it distils a teacher once for each fold that the search asks about."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan, make_plan
from thinwood._data.settings import Settings
from thinwood._distill import Effort, Options, augment
from thinwood._distill.student import Students
from thinwood._distill.teachers import Teacher, check_teacher, teacher_for
from thinwood._files.exports import Exported
from thinwood._models.booster import Booster
from thinwood._models.model import Model, PreparedRows
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.cost import Cost
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.reducer import Candidate, Reducer
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import Finding, InputError, listing, unknown_name
from thinwood._utils.execution import in_order
from thinwood._utils.progress import step, track
from thinwood._utils.rows import is_dask, refuse_to_gather, spread, take_rows
from thinwood._utils.splits import thinned

_STEP = 1.6  # from one size to the next
_FULL_ENOUGH = 0.95  # of a budget in bytes
_MOST_ATTEMPTS = 6
_SOURCES = ("auto", "model", "labels")
_CONTAINERS = ("auto", "booster", "pipeline")


def check_compressible(model: Model, X: Any, settings: Settings) -> None:
    """Refuse what `compress` cannot do, before any pass over the rows."""
    if settings.learn_from not in _SOURCES:
        raise unknown_name("value of learn_from", settings.learn_from, _SOURCES)
    if settings.container not in _CONTAINERS:
        raise unknown_name("container", settings.container, _CONTAINERS)
    check_teacher(model.adapter)
    validation = settings.validation if isinstance(settings.validation, tuple | list) else ()
    if any(map(is_dask, [X, *validation[:1]])):
        refuse_to_gather("Refitting leaves", "Use prune.")


class Distiller(Reducer):
    """Sizes are counted in nodes, and the baseline is the original's first members."""

    name = "compress"
    effort = Effort()

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        _check_labels(plan)
        data, settings, model = plan.data, plan.data.settings, plan.data.model
        n_threads, bits = effective_n_jobs(data.sample.n_jobs), settings.file_format.leaf_bits
        options = Options(
            self.effort,
            data.seed,
            n_threads,
            settings.container,
            leaf_bits=bits,
            has_budget=plan.goal.has_budget,
            runs_in_library=not isinstance(settings.file_format, Exported),
        )
        prepared = data.verifier.rows.prepared
        self._teacher = teacher = teacher_for(model, prepared, options)
        if teacher.predicts_from_bins:  # through which the result is written and checked, too
            data.verifier.check(model.estimator, teacher.predict(prepared), "the model")
        learns_labels = plan.learn_from == "labels"
        self._weight = plan.facts.training_weight if learns_labels else data.sample.weight
        self._decision = teacher.student_decision(data.task.decision)
        self._nodes_up_to = np.cumsum(model.adapter.member_nodes())
        self._bounds = teacher.container.fewest_nodes, int(self._nodes_up_to[-1])
        self._folds: dict[bytes, tuple[Teacher, Students]] = {}  # by the rows that they learn from
        self.size_of_original = self.sizes()[0]  # which is the quickest to score
        self.findings_on_original = [
            *([Finding("not_converted")] if teacher.container.changes_class else []),
            *([Finding("not_rounded")] if bits else []),
        ]

    def imitator(self) -> Reducer | None:
        if self.plan.learn_from == "model":
            return self
        plan = make_plan(self.data, replace(self.plan.goal, follows_original=True))
        return type(self)(plan) if plan.learn_from == "model" else None

    def sizes(self) -> list[int]:
        fewest, total = self._bounds
        low, high = (max(share * total, fewest) for share in self._teacher.span)
        steps = np.arange(int(np.log(high / low) / np.log(_STEP)) + 1)
        return sorted({max(int(float(f"{size:.2g}")), fewest) for size in high / _STEP**steps})

    def size_for_budget(self) -> int | None:
        """Return the most nodes that fit. Each try is costly, so the next is interpolated."""
        goal, (best, total) = self.plan.goal, self._bounds
        if goal.max_nodes is not None and goal.max_nodes < best:
            raise InputError(
                f"max_nodes is {goal.max_nodes}, but the smallest model has {best} nodes. Raise it."
            )
        cost, most = Cost(self.data, goal), max(min(goal.max_nodes or total, total), best)
        if most >= total and cost.fits(None) and not self._teacher.container.changes_class:
            return None
        if (limit := goal.max_bytes) is None:
            return most
        if (floor := cost.bytes_of(self.candidate(best))) > limit:
            raise InputError(
                f"max_bytes is {limit:,}, but the smallest model needs {floor:,} bytes. Raise it."
            )
        size, too_many = 0.8 * (limit - floor) / (cost.bytes_of(None) / total), most + 1
        for attempt in range(4 * _MOST_ATTEMPTS):
            size = int(np.clip(size, best + 1, too_many - 1))
            if not best < size < too_many:
                break
            n_bytes = cost.bytes_of(self.candidate(size))
            best, too_many = (size, too_many) if n_bytes <= limit else (best, size)
            if n_bytes <= limit and (n_bytes >= _FULL_ENOUGH * limit or attempt >= _MOST_ATTEMPTS):
                break
            size *= min(0.98 * (limit - floor) / max(n_bytes - floor, 1), 4)
        return best

    def _fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        with step(share=0.9 if self.plan.goal.max_bytes is None else 0.6):  # which takes several
            teacher, students = self._students(pool, sizes, self._teacher.options.n_threads)
        return [teacher.candidate(students.within(size), pool) for size in sizes]

    def _measure(self, evaluator: Evaluator, sizes: Sequence[int]) -> Measured:
        pools = evaluator.fold_pools(self.pool)
        counts = np.searchsorted(self._nodes_up_to, sizes, "right").clip(1).tolist()
        # One more path makes the result, unless it is made already.
        n_later = 0.2 * len(pools) if self._folds else 1.5
        with step("Scoring each size", len(pools) / (len(pools) + n_later)):
            baseline = evaluator.of_subsets(
                pools, self._first_members, counts, compares_arbitrary=False
            )
            folds = self._in_threads(pools, sizes)
        predictors = [
            partial(_predict, [teacher.candidate(students.within(size), pool) for size in sizes])
            for pool, (teacher, students) in zip(pools, folds, strict=True)
        ]
        curves, comparison = evaluator.of_models(predictors, sizes, baseline.at(counts))
        teachers = [teacher for teacher, _ in folds if teacher is not self._teacher]
        if teachers and evaluator.resampling.has_folds:  # each fold imitated a teacher of its own
            (reference,) = evaluator.comparer.of_rows([partial(_ask, t) for t in teachers])
            comparison = replace(comparison, reference=reference)
        return Measured(curves, comparison)

    def _answers(self, size: int) -> Floats:
        predict = partial(_predict, [self.candidate(size)])
        predictors = [predict for _ in self.evaluator.resampling.splits]
        return np.asarray(self.evaluator.comparer.of_rows(predictors)[0])

    def _first_members(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return [self.data.combiner.settled(Choice(np.arange(count))) for count in counts]

    def _in_threads(
        self, pools: list[Pool], sizes: Sequence[int]
    ) -> list[tuple[Teacher, Students]]:
        """Return `_students` of each fold. Threads share a fold only if none is left for each."""
        n_threads, folds = self._teacher.options.n_threads, list[tuple[Teacher, Students]]()

        def fit(n_each: int, at: int) -> tuple[Teacher, Students]:
            with step(share=0.95 / (len(pools) - at)):
                return self._students(pools[at], sizes, n_each)

        for first in range(0, len(pools), n_threads):
            batch = range(len(pools))[first : first + n_threads]
            folds += in_order(partial(fit, n_threads // len(batch)), batch, n_threads)
        return folds

    def _students(
        self, pool: Pool, sizes: Sequence[int], n_threads: int
    ) -> tuple[Teacher, Students]:
        """Return the teacher that is imitated, and the pool's students, with these sizes ready."""
        train = pool._mask()
        if (key := train.tobytes()) not in self._folds:
            with step("Preparing the rows", 0.55 if len(sizes) == 1 else 0.35):
                rows = np.flatnonzero(train & (self._weight > 0))
                self._folds[key] = self._distil(rows, not train.all(), n_threads)
        for size in track(sizes[::-1], "Cutting the trees to size", len(sizes), share=1):
            self._folds[key][1].within(size, n_threads)
        return self._folds[key]

    def _distil(self, rows: Ints, is_fold: bool, n_threads: int) -> tuple[Teacher, Students]:
        """Return the teacher that is imitated, and the students of these rows of the sample."""
        data, sample, teacher, effort = self.data, self.data.sample, self._teacher, self.effort
        if is_fold and self.plan.goal.is_open and self.evaluator.resampling.has_folds:
            effort = effort.in_a_fold()  # as it is to score every size
        options = replace(teacher.options, effort=effort, n_threads=n_threads)
        imitates, class_weights = self.plan.learn_from == "model", None
        if not imitates:
            class_weights = teacher.class_weights(sample.target[rows])
        if data.seen and is_fold and sample.is_labelled:  # it has seen the rows that are to score
            # Only a forest of all the rows is like the original, but any would do for bins.
            fitted = rows if imitates else rows[spread(len(rows), effort.most_rows)]
            X, weight = take_rows(data.X, fitted), self.plan.facts.training_weight[fitted]
            teacher = teacher.refit(X, sample.target[fitted], weight, only_for_bins=not imitates)
        weight = self._weight[rows]
        if len(rows) > effort.most_rows:
            rng = np.random.default_rng(data.seed)
            chosen, factor = thinned(sample.target[rows], effort.most_rows, rng)
            rows, weight = rows[chosen], weight[chosen] * factor / factor.mean()
        X = data.X if len(rows) == sample.n_rows else take_rows(data.X, rows)
        binned = teacher.binned(data.model.prepare(X), sample.target[rows], weight, data.seen)
        if imitates:
            to_learn = augment.from_model(teacher, binned, options)
        else:
            groups = sample.groups
            groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
            to_learn = augment.from_labels(
                teacher,
                binned,
                data.task.n_outputs,
                groups,
                class_weights,
                lambda: np.concatenate(list(sample.map(_decisions, "Asking the forest")))[rows],
                options,
            )
        container, sizes = teacher.container, self.sizes()
        students = Students(container, binned, to_learn, self._decision, sizes, options)
        return teacher if imitates else self._teacher, students


def _predict(candidates: Sequence[Candidate], rows: PreparedRows) -> Floats:
    return np.stack([candidate.predict(rows) for candidate in candidates])


def _ask(teacher: Teacher, rows: PreparedRows) -> Floats:
    return teacher.predict(rows.prepared)[None]


def _decisions(block: Block) -> Ints:
    """Return the forest's class for each row, out of bag if it can; -1 where no tree may vote."""
    decided: Ints = block.mean(np.ones(len(block.outputs))).argmax(axis=1)
    if block.out_of_bag is None:
        return decided
    return np.where(block.out_of_bag.any(axis=0), decided, -1)


def _check_labels(plan: Plan) -> None:
    """Refuse labels that cannot be what the model was fitted to, or that it cannot learn."""
    data, forest, asked = plan.data, plan.facts.forest, plan.data.settings.learn_from
    target, classes = data.sample.target, data.task.classes
    if asked == "labels" and forest is None:
        kept = "the loss and weights that it was fitted with"
        raise InputError(
            f"This {data.model.adapter.name} is compressed by imitation, which keeps "
            f"{'its calibration' if data.model.parts else kept}. Leave learn_from out."
        )
    if asked != "model" and data.sample.is_labelled and classes is None:
        _require_the_models_scale(data)
    if forest and forest.criterion == "poisson" and (target < 0).any():
        raise InputError("y has negative values, but the forest's criterion is 'poisson'.")
    # Leaves that are fitted to labels which lack a class would never predict it.
    learns_classes = plan.learn_from == "labels" and data.seen and classes is not None
    if learns_classes and len(absent := np.delete(data.sample.outputs.class_labels, target)):
        raise InputError(
            f"y has no row of the classes {listing(absent)}. Pass rows of every class."
        )


def _require_the_models_scale(data: Dataset) -> None:
    """Refuse a raw target for a model of its logarithm, which the new leaves would replace."""
    adapter = data.model.adapter
    # A model of counts may have been given each row's exposure, which moves them as far.
    counts = isinstance(adapter, Booster) and adapter.link == "exp"
    if counts or adapter.why_imitate or not data.task.objective.fits_mean:
        return
    y_pred, target = data.verifier.whole[:, 0], data.sample.target
    low, high = np.quantile(target, [0.1, 0.9])
    gap = abs(np.median(y_pred) - np.median(target))
    # A model of a quantile or of a rare event may lie outside most targets, but not far outside.
    far = (y_pred.max() < low or y_pred.min() > high) and gap > 1.75 * target.std()
    if far or y_pred.min() > target.max() or y_pred.max() < target.min():
        raise InputError(
            f"y runs from {target.min():.4g} to {target.max():.4g}, but the model predicts from "
            f"{y_pred.min():.4g} to {y_pred.max():.4g}. Pass y on the scale that it was fitted on."
        )
