"""Who teaches in each fold, and on which rows. Every kind of student learns from the same."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._distill import Effort, Options, augment
from thinwood._distill.binning import BinnedRows, SyntheticRows
from thinwood._distill.correction import CorrectedTeacher, correct_by_labels
from thinwood._distill.labels import LabelsTeacher, learn_labels
from thinwood._distill.teachers import Teacher, teacher_for
from thinwood._files.exports import Exported
from thinwood._models.black_box import N_TIMED, BlackBox
from thinwood._models.booster import Booster
from thinwood._pool.sample import Block
from thinwood._search.comparison import n_synthetic_rows
from thinwood._utils.arrays import Bools, Ints
from thinwood._utils.errors import InputError, listing
from thinwood._utils.progress import step
from thinwood._utils.rows import spread, take_rows
from thinwood._utils.splits import thinned

_SHARE_OF_CORRECTION = 0.3  # unless labels are asked for: a student is to do its teacher's job


class Fold(NamedTuple):
    teacher: Teacher  # the original, or a copy that has not seen the rows which score this fold
    rows: BinnedRows
    of_labels: LabelsTeacher | CorrectedTeacher | None  # which answers in its place
    options: Options


class Folds:
    """`Folds` prepares each set of rows once."""

    def __init__(self, plan: Plan, effort: Effort) -> None:
        _check_labels(plan)
        self.plan, self._data = plan, plan.data
        data, settings, model = plan.data, plan.data.settings, plan.data.model
        n_queries, ignored = settings.max_queries or np.inf, []
        if isinstance(model.adapter, BlackBox):
            n_real = data.sample.n_rows + (data.validation.n_rows if data.validation else 0)
            n_queries -= n_real + model.adapter.n_probes + n_synthetic_rows(data) + N_TIMED
            ignored = model.adapter.ignored
        options = Options(
            effort,
            data.seed,
            effective_n_jobs(data.sample.n_jobs),
            settings.container,
            leaf_bits=settings.file_format.leaf_bits,
            has_budget=plan.goal.has_budget,
            most_synthetic=n_queries,
            ignored=ignored,
            tries_network=plan.goal.has_budget or settings.student in ("network", "best"),
            runs_in_library=not isinstance(settings.file_format, Exported),
        )
        prepared = data.verifier.rows.prepared
        self.teacher = teacher = teacher_for(model, prepared, options)
        if teacher.predicts_from_bins:  # through which the result is written and checked, too
            data.verifier.check(model.estimator, teacher.predict(prepared), "the model")
        self.weight = (
            plan.facts.training_weight if plan.learn_from == "labels" else data.sample.weight
        )
        self._folds: dict[bytes, Fold] = {}  # by the rows that they learn from
        self._synthetic: SyntheticRows | None = None  # whose sources are rows of the sample

    def of(self, train: Bools, effort: Effort, n_threads: int) -> Fold:
        """Return the fold of the rows in `train`."""
        if (key := train.tobytes()) not in self._folds:
            options = replace(self.teacher.options, effort=effort, n_threads=n_threads)
            self._folds[key] = self._fold(train, options)
        return self._folds[key]

    def ask_black_box(self, fitting: Bools) -> None:
        """Have it answer on the real rows, and on synthetic ones that all folds draw from."""
        if self.plan.facts.is_black_box and self._synthetic is None:
            with step("Asking the teacher", 0.3):
                with step(share=0.2):
                    rows, binned = self._binned(
                        self.teacher, np.flatnonzero(fitting & (self.weight > 0))
                    )
                synthetic = augment.for_black_box(binned, self.teacher.options)
                self.teacher.predict(synthetic.prepared)
            self._synthetic = synthetic._replace(
                source=rows[synthetic.source], partner=rows[synthetic.partner]
            )

    def _fold(self, train: Bools, options: Options) -> Fold:
        data, sample, teacher = self._data, self._data.sample, self.teacher
        rows, imitates = np.flatnonzero(train & (self.weight > 0)), self.plan.learn_from == "model"
        if (synthetic := self._synthetic) is not None:
            # One that was made from a row that scores the fold would give that row away.
            kept = np.flatnonzero(train[synthetic.source] & train[synthetic.partner])
            rows, binned = self._binned(teacher, rows)
            binned = binned._replace(
                synthetic=SyntheticRows._make(take_rows(part, kept) for part in synthetic)
            )
            share = 1 if data.settings.learn_from == "labels" else _SHARE_OF_CORRECTION
            corrected = (
                None
                if imitates
                else correct_by_labels(teacher, binned, self._groups(rows), share, options)
            )
            return Fold(teacher, binned, corrected, options)
        class_weights = None if imitates else teacher.class_weights(sample.target[rows])
        if data.seen and not train.all() and sample.is_labelled:  # it has seen the rows that score
            # Only a forest of all the rows is like the original, but any would do for bins.
            fitted = rows if imitates else rows[spread(len(rows), options.effort.most_rows)]
            X, weight = take_rows(data.X, fitted), self.plan.facts.training_weight[fitted]
            teacher = teacher.refit(X, sample.target[fitted], weight, only_for_bins=not imitates)
        rows, binned = self._binned(teacher, rows)
        if imitates:
            return Fold(teacher, binned, None, options)

        def decisions() -> Ints:
            return np.concatenate(list(sample.map(_decisions, "Asking the forest")))[rows]

        with step(share=0.65):
            of_labels = learn_labels(
                teacher,
                binned,
                data.task.n_outputs,
                self._groups(rows),
                class_weights,
                decisions,
                options,
            )
        return Fold(self.teacher, binned, of_labels, options)

    def _groups(self, rows: Ints) -> Ints | None:
        groups = self._data.sample.groups
        return None if groups is None else np.unique(groups[rows], return_inverse=True)[1]

    def _binned(self, teacher: Teacher, rows: Ints) -> tuple[Ints, BinnedRows]:
        """Return as many of these rows as are worth learning from, and those with their bins."""
        data, weight, most_rows = self._data, self.weight[rows], teacher.options.effort.most_rows
        if len(rows) > most_rows:
            chosen, factor = thinned(
                data.sample.target[rows], most_rows, np.random.default_rng(data.seed)
            )
            rows, weight = rows[chosen], weight[chosen] * factor / factor.mean()
        X = data.X if len(rows) == data.sample.n_rows else take_rows(data.X, rows)
        return rows, teacher.binned(
            data.model.prepare(X), data.sample.target[rows], weight, data.seen
        )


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
    if asked == "labels" and forest is None and not plan.facts.is_black_box:
        kept = "the loss and weights that it was fitted with"
        raise InputError(
            f"This {data.model.adapter.name} is distilled from its answers alone, which keeps "
            f"{'its calibration' if data.model.parts else kept}. Leave learn_from out."
        )
    if asked != "model" and data.sample.is_labelled and classes is None:
        _require_the_models_scale(data)
    if forest and forest.criterion == "poisson" and (target < 0).any():
        raise InputError("y has negative values, but the forest's criterion is 'poisson'.")
    # Leaves that are fitted to labels which lack a class would never predict it.
    learns_classes = plan.learn_from == "labels" and forest and data.seen and classes is not None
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
