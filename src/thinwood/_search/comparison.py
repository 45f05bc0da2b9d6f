"""Smaller models' answers beside the original's, row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.base import Metric, Summed, Targets, error_rate, root_mean, squared_error
from thinwood._metrics.registry import confusion_for
from thinwood._metrics.task import Decision
from thinwood._pool.sample import target_outputs
from thinwood._search.curve import Curve, row_effect
from thinwood._utils.arrays import Array, Bools, Floats, Ints

CHANGED, MADE_UP = "changed", "made-up"


class ComparedRows(NamedTuple):
    source: Ints  # the scored row that each one is, or was made from
    weight: Floats
    bucket: Ints
    unit: Ints  # shared by rows that are not independent
    target: Array | None  # the labels, if these rows have any

    @property
    def effective_count(self) -> float:
        """The number of equally weighted rows that would tell as much."""
        return float(self.weight.sum() ** 2 / (self.weight @ self.weight))

    def where(self, keep: Bools | Ints) -> "ComparedRows":
        columns: list[Any] = [None if column is None else column[keep] for column in self]
        return ComparedRows(*columns)

    def targets(self, target: Array) -> Targets:
        bucket = np.unique(self.bucket, return_inverse=True)[1]
        return Targets(target, self.weight, bucket, int(bucket.max()) + 1, self.unit)


@dataclass(frozen=True)
class Comparison:
    measured_on: str  # as for scores, or "made-up"
    is_in_time_order: bool
    rows: ComparedRows
    decision: Decision
    sizes: Ints
    is_whole: Bools
    reference: Floats  # (rows, outputs): the original's answers
    y_pred: Floats  # (sizes, rows, outputs)
    arbitrary: Floats  # (orders, sizes, rows, outputs), with no orders unless they are shown

    @property
    def is_regression(self) -> bool:
        return bool(self.reference.shape[1] == 1)

    def at(self, sizes: Sequence[int]) -> "Comparison":
        kept = np.searchsorted(self.sizes, sizes)
        parts = {name: getattr(self, name)[kept] for name in ("sizes", "is_whole", "y_pred")}
        return replace(self, arbitrary=self.arbitrary[:, kept], **parts)

    def without_labels(self) -> "Comparison":
        return replace(self, rows=self.rows._replace(target=None))

    def where(self, keep: Bools | Ints) -> "Comparison":
        return replace(
            self,
            rows=self.rows.where(keep),
            reference=self.reference[keep],
            y_pred=self.y_pred[:, keep],
            arbitrary=self.arbitrary[:, :, keep],
        )

    @cached_property
    def answers(self) -> Array:
        """The original's decisions, or its values."""
        return self.reference[:, 0] if self.is_regression else self.decision(self.reference)

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the original's values."""
        return float(np.sqrt(np.cov(self.answers, aweights=self.rows.weight, bias=True)))

    def changed(self, spread: float | None = None) -> Curve:
        """The share of decisions that differ; for numbers, the RMS difference over `spread`."""
        make = partial(Summed, name=CHANGED, higher_is_better=False, perfect=0)
        if self.is_regression:
            scale = (self.spread if spread is None else spread) or 1.0
            metric = make(sums=squared_error, finish=lambda s: root_mean(s) / scale)
        else:
            counts = confusion_for(self.decision)
            metric = make(sums=counts, finish=error_rate, row_weight="all")
        targets = self.rows.targets(self.answers)
        kept, *orders = (_scores(metric, targets, own) for own in (self.y_pred, *self.arbitrary))
        kept[self.is_whole] = 0
        arbitrary = np.mean(orders, axis=0) if orders else np.full_like(kept, np.nan)
        rows = self.answers, self.rows.weight, self.rows.unit
        # A difference in numbers has no bound, so a bad row is reckoned from each size's own.
        effect = row_effect(metric, *rows, 1.0, 0.0) * np.where(self.is_regression, kept[:, 0], 1)
        whole, doubt = np.zeros(kept.shape[1]), np.zeros(len(kept))
        by_size = effect, self.is_whole, doubt
        of_rows = self.measured_on not in (MADE_UP, "training"), self.is_in_time_order
        return Curve(metric, self.sizes, whole, kept, arbitrary, None, *by_size, *of_rows)

    def scores(self, metric: Metric, target: Array) -> Floats:
        """(1 + sizes, 1 + buckets): the original's scores and replicates, then each size's."""
        return _scores(metric, self.rows.targets(target), self.both)

    def best_constant(self, metric: Metric) -> Floats:
        """The score, and its replicates, of always giving the labels' mean or their quantile."""
        assert self.rows.target is not None
        y_true = target_outputs(self.rows.target, self.reference.shape[1])
        constants = [np.average(y_true, axis=0, weights=self.rows.weight)]
        if self.is_regression:
            constants.append(np.quantile(y_true, metric.quantile, axis=0))
        y_pred = np.repeat(np.array(constants)[:, None], len(y_true), axis=1)
        scores = _scores(metric, self.rows.targets(self.rows.target), y_pred)
        return np.asarray(scores[metric.loss(0, scores[:, 0]).argmin()])

    @cached_property
    def both(self) -> Floats:
        return np.concatenate([self.reference[None], self.y_pred])


def _scores(metric: Metric, targets: Targets, y_pred: Floats) -> Floats:
    return metric.replicates(metric.tally(targets, np.ascontiguousarray(y_pred)))
