"""An ensemble and its rows, checked: where every search starts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from thinwood._data.settings import Settings
from thinwood._leakage.dependence import (
    DistinctRows,
    Duplicates,
    are_in_time_order,
    check_groups_apart,
    shared_rows,
    with_copies,
)
from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.base import Gathered, Metric
from thinwood._metrics.losses import SQUARED_ERROR
from thinwood._metrics.ranking import metrics_for_ranker
from thinwood._metrics.registry import metrics_for
from thinwood._metrics.task import MOST_PROBABLE, Decision, check_decision
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.sample import Block, Outputs, Sample
from thinwood._utils.arrays import Array, Floats, Ints, code_type
from thinwood._utils.checks import (
    as_target,
    check_jobs,
    check_paired,
    check_seed,
    check_weights,
    require_variety,
)
from thinwood._utils.errors import InputError, InputTypeError
from thinwood._utils.rows import count_rows, partitioned, refuse_to_gather
from thinwood._utils.splits import Split, check_cv, check_groups, k_fold, without_copies

_OF_PROBABILITIES = "log_loss", "brier"
_LARGEST_TARGET = 1e60  # the variance of a squared error takes its fourth power


class Dataset(ABC):
    """`sample` holds the rows that fit a smaller model, and `validation` any that only score it.

    The targets of `sample` are on the ensemble's scale, and those of `scored` on the model's.
    """

    combiner: Combiner
    names: list[str] | None  # of the members
    positions: Ints | None = None  # of the members among the caller's columns, if some were none
    is_mixed: bool  # whether members differ enough that the best one alone is a baseline
    transform_output: Callable[[Floats], Floats] = staticmethod(np.asarray)  # see `Model`
    transforms_output = False
    noun = "member"  # see `Adapter`
    model_decision = MOST_PROBABLE
    objective = SQUARED_ERROR  # of a regressor
    has_probabilities = True  # or else, with classes, its outputs are only scores
    is_ranker = False
    has_original = False  # whether there is a model whose decisions a smaller one must keep
    why_imitate: str | None = None  # why following the labels would not give the original
    disguised_by: str | None = None  # a step that gave the members other rows in training
    is_calibrated = False
    why_unscored: str | None = None  # why no labels can judge the model

    def __init__(self, X: Any, y: Any, settings: Settings) -> None:
        self.settings, self.notes = settings, list[str]()
        self._n_jobs, self.decision = check_jobs(settings.n_jobs), MOST_PROBABLE
        X, y, weight, groups = partitioned(X, y, settings.sample_weight, settings.groups)
        self.X, sample = self._sample(X, y, weight, groups)
        self._y_true, self.has_groups = sample.target, sample.groups is not None
        self.sample, sample.target = sample, self._inward(sample.target)
        classes = sample.outputs.classes
        if sample.is_labelled:
            require_variety(self._y_true, classes, "y")
        self.overlap = self._find_overlap()
        self.seen = self.overlap.kind != "unseen"  # the rows of `sample` trained the members
        if settings.threshold is not None and classes is not None and not self.has_probabilities:
            raise InputError(
                "This model gives no probabilities to set a threshold on. Leave it out."
            )
        self.decision = check_decision(
            settings.threshold, settings.pos_label, classes, sample.target, self.model_decision
        )
        if not sample.is_labelled and self.decision.threshold is not None:
            sample.target = self._y_true = self._own_answers(sample)
        repeats = self._keep_copies_together(self.X, sample, self._y_true)
        self.copies = None if repeats is None else repeats.copies
        self.X_validation: Any = None
        self.validation: Sample | None = None
        if settings.validation is not None:
            self._add_validation(settings.validation, groups, repeats)
        self.metrics = self._check_metrics(settings.metric)  # the first sets the size
        cv = self._own_cv() if settings.cv is None else settings.cv
        self.cv = check_cv(cv, self.X, sample.target if y is None else y, groups, sample.n_rows)
        if isinstance(self.cv, list) and self.copies is not None:
            self.cv = without_copies(self.cv, self.copies)
        self.seed = check_seed(settings.random_state)

    @abstractmethod
    def rebuild(self, choice: Choice) -> Any:
        """An ensemble of only these members."""

    @property
    def scored(self) -> Sample:
        is_same = self._y_true is self.sample.target
        return self.validation or (
            self.sample if is_same else self.sample.with_target(self._y_true)
        )

    @property
    def folds(self) -> list[Split]:
        sample, cv = self.sample, self.cv
        if isinstance(cv, list):
            return cv
        in_order = self.validation is None and self.is_in_time_order
        return k_fold(sample.target, sample.groups, cv, self.seed, in_order)

    @property
    def default_metric(self) -> Metric:
        """The one that sets the size if the caller names none. It is always among `metrics`."""
        name = self._check_metrics(None)[0].name
        return next(metric for metric in self.metrics if metric.name == name)

    @cached_property
    def is_in_time_order(self) -> bool:
        """Whether each of the scored rows resembles those just before it."""
        if self.validation is None and self.settings.groups is not None:
            return False  # the caller has said which rows are tied
        return are_in_time_order(self._validation_rows or self._given_rows)

    @cached_property
    def _given_rows(self) -> DistinctRows:
        return DistinctRows.of(self.X, self.sample.target, self._as_received)

    @cached_property
    def _validation_rows(self) -> DistinctRows | None:
        if self.validation is None:
            return None
        return DistinctRows.of(self.X_validation, self.validation.target, self._as_received)

    @cached_property
    def near_copies(self) -> str | None:
        """What makes many rows of `sample` near copies of others, as a predicate."""
        return None

    def release(self) -> None:
        """Free what can be computed again."""
        self.sample.release()
        self.scored.release()
        for name in ("_given_rows", "_validation_rows"):
            vars(self).pop(name, None)

    @abstractmethod
    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        """The rows, checked, and the members' outputs on them."""

    @abstractmethod
    def _find_overlap(self) -> TrainOverlap: ...

    def _check_unseen(self, validation: Sample) -> None:  # noqa: B027
        """Refuses validation rows that trained the members, if that can be told."""

    def _as_received(self, X: Any) -> Any:
        """The rows as the ensemble receives them."""
        return X

    def _own_cv(self) -> Any:
        return None

    def _inward(self, target: Array) -> Array:
        """On the ensemble's scale."""
        return target

    def _sample(self, X: Any, y: Any, weight: Any, groups: Any, of: str = "") -> tuple[Any, Sample]:
        for name, column in ("y", y), ("sample_weight", weight), ("groups", groups):
            check_paired(
                X,
                column,
                of + ("X" if self.has_original else "predictions"),
                name,
                self.has_original,
            )
        X, outputs = self._read(X, y, of)
        ungrouped = self.is_ranker and groups is None and "a ranker is judged within groups"
        if y is not None and (why := self.why_unscored or ungrouped):
            y = None
            self.notes.append(f"The {of}labels are not used, as {why}.")
        n_rows, is_labelled = count_rows(X), y is not None or not self.has_original
        target = (
            as_target(y, outputs.classes, f"{of}y", n_rows) if is_labelled else np.zeros(n_rows)
        )
        weight = check_weights(weight, f"{of}sample_weight", n_rows)
        groups = check_groups(groups, f"{of}groups", n_rows)
        if is_labelled and self.is_ranker and groups is None:
            raise InputError(
                f"{of}groups gives each row a query of its own. Pass each row's query."
            )
        sample = Sample(outputs, target, weight, groups=groups, n_jobs=self._n_jobs)
        if not is_labelled:
            sample.is_labelled, sample.target = False, self._own_answers(sample)
        if (largest := np.abs(sample.target).max(initial=0)) > _LARGEST_TARGET:
            raise InputError(
                f"The {of}targets reach {largest:.3g}, and errors cannot be measured beyond "
                f"{_LARGEST_TARGET:g}. Fit the model to the target in a larger unit."
            )
        return X, sample

    def _own_answers(self, sample: Sample) -> Array:
        answer = partial(_answers, self.combiner, self.transform_output, self.decision)
        return np.concatenate(sample.sum(answer, "Asking the model"))

    def _keep_copies_together(self, X: Any, sample: Sample, y_true: Array) -> Duplicates | None:
        # Equal predictions are no sign of equal rows, and equal rows must not join two queries.
        if not self.has_original or self.is_ranker:
            return None
        repeats = Duplicates(X, y_true)
        sample.groups = with_copies(sample.groups, repeats.copies)
        return repeats

    def _add_validation(
        self, validation: Any, main_groups: Any, repeats: Duplicates | None
    ) -> None:
        is_parts = isinstance(validation, tuple | list) and len(validation) <= 4
        if not self.sample.is_labelled:
            validation = (*validation, None)[:4] if is_parts else (validation, None)
        elif not is_parts or len(validation) < 2:
            raise InputTypeError(
                f"validation is a {type(validation).__name__}, but rows and their targets are "
                "needed. Pass validation=(X, y), or validation=(X, y, sample_weight, groups)."
            )
        X, y, weight, groups = partitioned(*(*validation, None, None)[:4])
        if self.is_ranker and groups is None and y is not None and main_groups is not None:
            raise InputError("A ranker needs their queries: validation=(X, y, None, groups).")
        X, sample = self.X_validation, self.validation = self._sample(
            X, y, weight, groups, "validation "
        )
        self._check_unseen(sample)
        repeats = repeats or Duplicates(self.X, self._y_true, can_be_copies=False)
        own = self._keep_copies_together(X, sample, sample.target) or Duplicates(
            X, sample.target, can_be_copies=False
        )
        if (shared := shared_rows(repeats, own, sample.target)).any():
            sample.weight = sample.weight * ~shared
            self.notes.append(
                f"{shared.mean():.0%} of the validation rows are also among those "
                f"that chose the {self.noun}s, so they are not scored."
            )
        self.notes += check_groups_apart(main_groups, groups, self.settings.confidence is not None)

    def _check_metrics(self, asked: Any) -> list[Metric]:
        settings, sample, samples = self.settings, self.sample, (self.sample, self.scored)
        for name in () if self.scored.is_labelled else ("metric", "tolerance"):
            if getattr(settings, name) is not None:
                needed = "y and groups" if self.is_ranker else "y (--target on the command line)"
                remedy = (
                    f", and {self.why_unscored}. Instead,"
                    if self.why_unscored
                    else f". Pass {needed}, or"
                )
                raise InputError(
                    f"A {name} needs labels to score by{remedy} limit the share of changed "
                    "decisions with max_changed."
                )
        weighted = any(one.sample_weight is not None for one in samples)
        if self.is_ranker and self.scored.is_labelled:
            metrics = metrics_for_ranker(asked, self.scored.target)
        else:
            classes, target = sample.outputs.classes, self._y_true
            if classes is None and self.validation is not None:  # a deviance must take them all
                target = np.append(target, self.validation.target)
            objective = self.objective if self.scored.is_labelled else SQUARED_ERROR
            metrics = metrics_for(asked, classes, target, weighted, self.decision, objective)
        if not self.has_probabilities:
            if metrics[0].name in _OF_PROBABILITIES:
                raise InputError(f"{metrics[0].name} needs probabilities. Use accuracy or roc_auc.")
            metrics = [metric for metric in metrics if metric.name not in _OF_PROBABILITIES]
        if isinstance(metrics[0], Gathered) and any(one.is_remote for one in samples):
            refuse_to_gather(
                f"The metric {metrics[0].name} needs all predictions in one place, so it",
                "Use a sum over rows, such as accuracy, log_loss or rmse.",
            )
        return metrics


def _answers(
    combiner: Combiner, transform: Callable[[Floats], Floats], decision: Decision, block: Block
) -> list[Array]:
    y_pred = transform(combiner.predict([combiner.whole()], block.outputs, block.features))[0]
    if (n_outputs := y_pred.shape[1]) == 1:
        return [y_pred[:, 0]]
    return [decision(y_pred).astype(code_type(n_outputs))]
