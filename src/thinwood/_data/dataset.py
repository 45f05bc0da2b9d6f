"""An ensemble and its rows, checked, and the checks that every source of rows shares.

`from_model` and `from_predictions` each build a `Dataset` with these.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._data.settings import Settings
from thinwood._files.base import Format
from thinwood._leakage.dependence import (
    Dependence,
    DistinctRows,
    Duplicates,
    are_in_time_order,
    check_groups_apart,
    how_rows_depend,
    shared_rows,
)
from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.base import Gathered, Metric
from thinwood._metrics.losses import SQUARED_ERROR
from thinwood._metrics.registry import metrics_for, metrics_for_ranker
from thinwood._metrics.task import Task, check_decision
from thinwood._models.model import Model
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.combiner import Combiner
from thinwood._pool.sample import Outputs, Sample
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import as_target, check_jobs, check_paired, check_seed, check_weights
from thinwood._utils.errors import Finding, InputError, InputTypeError
from thinwood._utils.rows import count_rows, partitioned, refuse_to_gather
from thinwood._utils.splits import Split, check_cv, check_groups, k_fold, without_copies

_OF_PROBABILITIES = "log_loss", "brier"
_LARGEST_TARGET = 1e60  # the variance of a squared error takes its fourth power


class Original(NamedTuple):
    """The model whose decisions a smaller one must keep."""

    model: Model
    verifier: PredictionVerifier


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """`sample` holds the rows that fit a smaller model, and `validation` any that only score it.

    The targets of `sample` are on the ensemble's scale, and those of `scored` on the model's.
    """

    settings: Settings
    task: Task  # with the caller's threshold and positive class
    combiner: Combiner
    original: Original | None = None  # None where there are only saved predictions
    names: list[str] | None  # of the members
    noun: str  # what a user calls one member
    positions: Ints | None = None  # of the members among the caller's columns, if some were none
    X: Any
    y_true: Array  # on the model's scale
    sample: Sample
    X_validation: Any
    validation: Sample | None
    overlap: TrainOverlap
    seen: bool  # whether the outputs in `sample` come from members that were trained on its rows
    has_groups: bool = False  # from the caller, since copies also form groups in `sample`
    copies: Ints | None  # by row, a code that its exact copies share
    segments: Mapping[str, pd.Categorical] = field(default_factory=dict)
    metrics: list[Metric]  # the first sets the size
    cv: int | list[Split]
    seed: int
    why_imitate: Finding | None = None  # why following the labels would not give the original
    leaky_step: str | None = None  # a step that gave the members other rows in training
    findings: Sequence[Finding]

    @property
    def model(self) -> Model:
        assert self.original is not None
        return self.original.model

    @property
    def verifier(self) -> PredictionVerifier:
        assert self.original is not None
        return self.original.verifier

    @property
    def X_scored(self) -> Any:
        return self.X if self.validation is None else self.X_validation

    @property
    def scored(self) -> Sample:
        if self.validation is not None:
            return self.validation
        is_same = self.y_true is self.sample.target
        return self.sample if is_same else self.sample.with_target(self.y_true)

    @property
    def is_unsettled(self) -> bool:
        """Whether the only rows that could score may or may not have trained the model."""
        return self.overlap.assumed and self.validation is None

    @property
    def is_mixed(self) -> bool:
        """Whether the members differ enough that the best one alone is a baseline."""
        return self.original is None or self.names is not None

    @property
    def folds(self) -> list[Split]:
        if isinstance(self.cv, list):
            return self.cv
        in_order = self.validation is None and self.is_in_time_order
        return k_fold(self.sample.target, self.sample.groups, self.cv, self.seed, in_order)

    @cached_property
    def default_metric(self) -> Metric:
        """The metric that sets the size if the caller names none. It is always among `metrics`."""
        name = _metrics(None, self.task, self.sample, self.y_true, self.validation)[0].name
        return next(metric for metric in self.metrics if metric.name == name)

    @cached_property
    def file_format(self) -> Format:
        """The format that will be shipped, as these rows and this decision shape it."""
        return self.settings.file_format.for_task(self.task.decision, self.X)

    @property
    def is_in_time_order(self) -> bool:
        """Whether each of the scored rows resembles those just before it."""
        return self._dependence.is_in_time_order

    @property
    def near_copies(self) -> Finding | None:
        """What makes many rows of `sample` near copies of others, if there are no others."""
        return self._dependence.near_copies if self.original else None

    @cached_property
    def distinct_rows(self) -> DistinctRows:
        return self._distinct(self.X, self.sample)

    @cached_property
    def distinct_validation_rows(self) -> DistinctRows | None:
        if self.validation is None:
            return None
        return self._distinct(self.X_validation, self.validation)

    @property
    def transform_output(self) -> Callable[[Floats], Floats]:
        """The function from the ensemble's scale to the model's. It is small enough to send out."""
        return np.asarray if self.original is None else self.model.transform_output

    def updated(self, **fields: Any) -> "Dataset":
        """Return a copy with other fields. Unlike `replace`, it keeps what the rows have shown."""
        twin = copy.copy(self)
        vars(twin).update(fields)
        return twin

    def release(self) -> None:
        """Free what can be computed again."""
        self.sample.release()
        self.scored.release()
        for name in ("distinct_rows", "distinct_validation_rows"):
            vars(self).pop(name, None)

    @cached_property
    def _dependence(self) -> Dependence:
        if self.validation is None and self.settings.groups is not None:
            return Dependence(False, None)  # the caller has said which rows are tied
        if self.validation is None and self.original:
            return how_rows_depend(self.distinct_rows, self.sample.target, self.copies)
        rows = self.distinct_validation_rows or self.distinct_rows
        return Dependence(are_in_time_order(rows), None)

    def _distinct(self, X: Any, sample: Sample) -> DistinctRows:
        if self.original is None:
            return DistinctRows.of(X, sample.target)
        return DistinctRows.of(X, sample.target, self.model.transform)


class RawRows(NamedTuple):
    """Rows as the caller gave them, with any Dask columns beside their partitions."""

    X: Any
    y: Any
    weight: Any
    groups: Any
    prefix: str  # of their names in messages

    @classmethod
    def for_fitting(cls, X: Any, y: Any, settings: Settings) -> "RawRows":
        return cls._make([*partitioned(X, y, settings.sample_weight, settings.groups), ""])

    @classmethod
    def for_validation(cls, validation: Any, needs_labels: bool) -> "RawRows":
        is_parts = isinstance(validation, tuple | list) and len(validation) <= 4
        if needs_labels and not (is_parts and len(validation) >= 2):
            raise InputTypeError(
                f"validation is a {type(validation).__name__}, but rows and their targets are "
                "needed. Pass validation=(X, y), or validation=(X, y, sample_weight, groups)."
            )
        parts = validation if is_parts else [validation]
        return cls._make([*partitioned(*[*parts, None, None, None][:4]), "validation "])

    def check_paired(self, are_predictions: bool) -> None:
        """Refuse a column whose index shows that it is in another order than the rows."""
        table = self.prefix + ("predictions" if are_predictions else "X")
        for name, column in ("y", self.y), ("sample_weight", self.weight), ("groups", self.groups):
            check_paired(self.X, column, table, name, not are_predictions)

    def as_sample(self, outputs: Outputs, is_labelled: bool, n_jobs: Any) -> Sample:
        """Return the checked columns beside the outputs. Without labels, the targets are zeros."""
        n_rows, prefix = count_rows(self.X), self.prefix
        target = np.zeros(n_rows)
        if is_labelled:
            target = as_target(self.y, outputs.classes, f"{prefix}y", n_rows)
            self.check_scale(target)
        weight = check_weights(self.weight, f"{prefix}sample_weight", n_rows)
        groups = check_groups(self.groups, f"{prefix}groups", n_rows)
        sample = Sample(outputs, target, weight, groups=groups, n_jobs=check_jobs(n_jobs))
        sample.is_labelled = is_labelled
        return sample

    def check_scale(self, target: Array) -> None:
        if (largest := np.abs(target).max(initial=0)) > _LARGEST_TARGET:
            raise InputError(
                f"The {self.prefix}targets reach {largest:.3g}, and errors cannot be measured "
                f"beyond {_LARGEST_TARGET:g}. Fit the model to the target in a larger unit."
            )


class CheckedRows(NamedTuple):
    """The fitting rows or the validation rows, on their way into a dataset."""

    raw: RawRows
    sample: Sample
    y_true: Array  # on the model's scale
    duplicates: Duplicates | None = None  # where equal rows may be copies

    @property
    def copies(self) -> Ints | None:
        return None if self.duplicates is None else self.duplicates.copies


def assemble(
    fitting: CheckedRows,
    validation: CheckedRows | None,
    settings: Settings,
    task: Task,
    noun: str = "member",
    findings: Sequence[Finding] = (),
    **fields: Any,
) -> Dataset:
    """Return the dataset of both sets of rows, once its metrics and splits are checked."""
    raw, sample = fitting.raw, fitting.sample
    scored = validation.sample if validation else None
    if validation is not None:
        findings = [*findings, *_keep_apart(fitting, validation, settings, noun)]
    y = sample.target if raw.y is None else raw.y
    cv = check_cv(settings.cv, raw.X, y, raw.groups, sample.n_rows)
    if isinstance(cv, list) and fitting.copies is not None:
        cv = without_copies(cv, fitting.copies)
    return Dataset(
        settings=settings,
        task=task,
        noun=noun,
        X=raw.X,
        y_true=fitting.y_true,
        sample=sample,
        X_validation=validation.raw.X if validation else None,
        validation=scored,
        copies=fitting.copies,
        metrics=_metrics(settings.metric, task, sample, fitting.y_true, scored),
        cv=cv,
        seed=check_seed(settings.random_state),
        findings=findings,
        **fields,
    )


def with_callers_decision(task: Task, settings: Settings, target: Array) -> Task:
    """Return the task with the caller's threshold and positive class, where they name any."""
    if settings.threshold is not None and task.has_classes and not task.has_probabilities:
        raise InputError("This model gives no probabilities to set a threshold on. Leave it out.")
    asked = settings.threshold, settings.pos_label
    return replace(task, decision=check_decision(*asked, task.classes, target, task.decision))


def _keep_apart(
    fitting: CheckedRows, validation: CheckedRows, settings: Settings, noun: str
) -> list[Finding]:
    """Take the weight from validation rows that also fit, and return what was found."""
    first, second = (
        rows.duplicates or Duplicates(rows.raw.X, rows.y_true, can_be_copies=False)
        for rows in (fitting, validation)
    )
    findings, is_promised = [], settings.confidence is not None
    if (shared := shared_rows(first, second, validation.y_true)).any():
        validation.sample.weight = validation.sample.weight * ~shared
        findings.append(Finding("shared_validation_rows", share=shared.mean(), noun=noun))
    return findings + check_groups_apart(fitting.raw.groups, validation.raw.groups, is_promised)


def _metrics(
    asked: Any, task: Task, sample: Sample, y_true: Array, validation: Sample | None
) -> list[Metric]:
    """Return the metric that sets the size, and then those that are shown beside it."""
    samples = sample, validation or sample
    is_labelled = (validation or sample).is_labelled
    weighted = any(s.sample_weight is not None for s in samples)
    if task.is_ranker and is_labelled:
        metrics = metrics_for_ranker(asked, y_true if validation is None else validation.target)
    else:
        if not task.has_classes and validation is not None:  # a deviance must take them all
            y_true = np.append(y_true, validation.target)
        objective = task.objective if is_labelled else SQUARED_ERROR
        metrics = metrics_for(asked, task.classes, y_true, weighted, task.decision, objective)
    if not task.has_probabilities:
        if metrics[0].name in _OF_PROBABILITIES:
            raise InputError(f"{metrics[0].name} needs probabilities. Use accuracy or roc_auc.")
        metrics = [metric for metric in metrics if metric.name not in _OF_PROBABILITIES]
    if isinstance(metrics[0], Gathered) and any(s.is_remote for s in samples):
        refuse_to_gather(
            f"The metric {metrics[0].name} needs all predictions in one place, so it",
            "Use a sum over rows, such as accuracy, log_loss or rmse.",
        )
    return metrics
