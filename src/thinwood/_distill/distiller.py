"""The reducer of `compress`: it distils a teacher once for each fold that the search asks about."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from thinwood._data.model_dataset import ModelDataset
from thinwood._data.settings import Settings
from thinwood._distill import Effort, Options, augment
from thinwood._distill.learning import decide_learning
from thinwood._distill.student import Students
from thinwood._distill.teachers import Teacher, check_teacher, teacher_for
from thinwood._models.adapter import Adapter
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.reducer import Candidate, Reducer
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import unknown_name
from thinwood._utils.rows import is_dask, refuse_to_gather, take_rows

_STEP = 1.6  # from one size to the next
_SOURCES = ("auto", "model", "labels")
_CONTAINERS = ("auto", "booster")


def check_supported(adapter: Adapter, X: Any, settings: Settings) -> None:
    """Refuse what `compress` cannot do, before any pass over the rows."""
    if settings.learn_from not in _SOURCES:
        raise unknown_name("value of learn_from", settings.learn_from, _SOURCES)
    if settings.container not in _CONTAINERS:
        raise unknown_name("container", settings.container, _CONTAINERS)
    check_teacher(adapter)
    validation = settings.validation if isinstance(settings.validation, tuple | list) else ()
    if any(map(is_dask, [X, *validation[:1]])):
        refuse_to_gather("Refitting leaves", "Use prune.")


class Distiller(Reducer):
    """Sizes are counted in nodes, and the baseline is the original's first members."""

    data: ModelDataset
    name, unit, makes_new_trees = "compress", "nodes", True
    holdout_share = 1 / 3  # a model needs more of the rows than a choice of members does
    effort = Effort()

    def __init__(self, data: ModelDataset) -> None:
        super().__init__(data)
        self._learning = learning = decide_learning(data)
        self.learn_from, self.notes = learning.learn_from, list(learning.notes)
        self.why_imitates, self.why_no_stand_in = learning.why_imitates, learning.why_no_stand_in
        n_threads, bits = effective_n_jobs(data.sample.n_jobs), data.settings.file_format.leaf_bits
        as_booster = data.settings.container == "booster"
        options = Options(self.effort, data.seed, n_threads, as_booster, bits)
        prepared = data.calibration_table if data.is_calibrated else data.verifier.rows.prepared
        self._teacher = teacher = teacher_for(data.model, prepared, options)
        if teacher.predicts_from_bins:  # through which the result is written and checked, too
            data.verifier.check(data.model.estimator, teacher.predict(prepared), "the model")
        self.changes_class = teacher.container.changes_class
        self._decision = teacher.student_decision(data.decision)
        self._nodes_up_to = np.cumsum(data.model.adapter.member_nodes())
        self.bounds = teacher.container.fewest_nodes, int(self._nodes_up_to[-1])
        self._folds: dict[bytes, tuple[Teacher, Students]] = {}  # by the rows that they learn from

    def sizes(self) -> list[int]:
        fewest, total = self.bounds
        low, high = (max(share * total, fewest) for share in self._teacher.span)
        steps = np.arange(int(np.log(high / low) / np.log(_STEP)) + 1)
        return sorted({max(int(float(f"{size:.2g}")), fewest) for size in high / _STEP**steps})

    def fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        teacher, students = self._fold(pool)
        return [teacher.candidate(students.within(size), pool) for size in sizes]

    def fold_teacher(self, pool: Pool) -> Callable[[Any], Floats] | None:
        teacher, _ = self._fold(pool)
        return None if teacher is self._teacher else teacher.predict

    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return [self.data.combiner.settled(Choice(np.arange(count))) for count in counts]

    def member_counts(self, sizes: Sequence[int]) -> list[int]:
        return [max(int(count), 1) for count in np.searchsorted(self._nodes_up_to, sizes, "right")]

    def _fold(self, pool: Pool) -> tuple[Teacher, Students]:
        train = pool._mask()
        if (key := train.tobytes()) not in self._folds:
            rows = np.flatnonzero(train & (self._learning.leaf_weight > 0))
            self._folds[key] = self._distil(rows, is_fold=not train.all())
        return self._folds[key]

    def _distil(self, rows: Ints, is_fold: bool) -> tuple[Teacher, Students]:
        """Return the teacher that is imitated, and the students of these rows of the sample."""
        data, sample, teacher = self.data, self.data.sample, self._teacher
        X = data.X if len(rows) == sample.n_rows else take_rows(data.X, rows)
        target, imitates = sample.target[rows], self.learn_from == "model"
        if data.seen and is_fold and sample.is_labelled:  # it has seen the rows that are to score
            weight = self._learning.refit_weight[rows]
            teacher = teacher.refit(X, target, weight, only_for_bins=not imitates)
        weight = self._learning.leaf_weight[rows]
        binned = teacher.binned(data.model.prepare(X), target, weight, data.seen)
        if imitates:
            to_learn = augment.from_model(teacher, binned)
        else:
            groups = sample.groups
            groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
            to_learn = augment.from_labels(
                teacher,
                binned,
                data.model.adapter.task.n_outputs,
                groups,
                lambda: np.concatenate(list(sample.map(_decisions, "Asking the forest")))[rows],
            )
        students = Students(
            teacher.container, binned, to_learn, self._decision, self.sizes(), teacher.options
        )
        return teacher if imitates else self._teacher, students


def _decisions(block: Block) -> Ints:
    """Return the forest's class for each row, out of bag if it can; -1 where no tree may vote."""
    decided: Ints = block.mean(np.ones(len(block.outputs))).argmax(axis=1)
    if block.out_of_bag is None:
        return decided
    return np.where(block.out_of_bag.any(axis=0), decided, -1)
