"""Smaller models' answers beside the original's, and the rows on which they are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.synthetic import can_be_mixed, near
from thinwood._metrics.base import Metric, Summed, Targets, error_rate, root_mean, squared_error
from thinwood._metrics.registry import confusion_for
from thinwood._metrics.task import Decision
from thinwood._models.model import ModelOutputs, PreparedRows
from thinwood._pool.sample import Block, Sample, target_outputs
from thinwood._search.curve import Curve, row_effect, step_from_skew
from thinwood._search.resampling import Predictor, Resampling
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.rows import ROWS_FETCHED, spread, take_rows
from thinwood._utils.splits import thinned

CHANGED = "changed"  # the name of the metric that compares with the original
SYNTHETIC = "made-up"  # the public name of synthetic rows, in `measured_on`
_MOST_CELLS = 2**18  # of one model's answers
_FEWEST_ROWS = 2000
_SYNTHETIC_ROWS, _SHARE_OF_QUERIES = 12_000, 0.15
_MOST_SOURCES = 20_000
_FEWEST_SOURCES = 12  # the real rows from which synthetic ones are made

RowPredictor = Callable[[PreparedRows], Floats]  # to (models, rows, outputs)


class ComparedRows(NamedTuple):
    """What is known of each row on which models are compared."""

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
        bucket = (np.cumsum(np.bincount(self.bucket) > 0) - 1)[self.bucket]
        return Targets(target, self.weight, bucket, int(bucket.max()) + 1, self.unit)


@dataclass(frozen=True)
class Comparison:
    """The answers of the original, and of a candidate at each size, row by row."""

    measured_on: str  # as for scores, or `SYNTHETIC`
    is_in_time_order: bool
    rows: ComparedRows
    decision: Decision
    sizes: Ints
    is_whole: Bools
    reference: Floats  # (rows, outputs): the original's answers
    y_pred: Floats  # (sizes, rows, outputs)
    arbitrary: Floats  # (orders, sizes, rows, outputs), with no orders unless they are shown

    @classmethod
    def of_two(
        cls,
        measured_on: str,
        is_in_time_order: bool,
        rows: ComparedRows,
        decision: Decision,
        both: Floats,
    ) -> "Comparison":
        """Return the comparison of two models, whose answers are (2, rows, outputs)."""
        one_size = np.ones(1, np.int64), np.zeros(1, bool)
        answers = both[0], both[1:], np.zeros((0, *both[1:].shape))
        comparison = cls(measured_on, is_in_time_order, rows, decision, *one_size, *answers)
        vars(comparison)["both"] = both  # which would otherwise be copied
        return comparison

    @property
    def is_regression(self) -> bool:
        return bool(self.reference.shape[1] == 1)

    def at(self, sizes: Sequence[int]) -> "Comparison":
        kept = np.searchsorted(self.sizes, sizes)
        parts = {name: getattr(self, name)[kept] for name in ("sizes", "is_whole", "y_pred")}
        return replace(self, arbitrary=self.arbitrary[:, kept], **parts)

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
        """Return the share of decisions that differ, or the RMS difference over `spread`."""
        make = partial(Summed, name=CHANGED, higher_is_better=False, perfect=0)
        if self.is_regression:
            scale = (self.spread if spread is None else spread) or 1.0
            metric = make(sums=squared_error, finish=lambda s: root_mean(s) / scale)
        else:
            counts = confusion_for(self.decision)
            metric = make(sums=counts, finish=error_rate, row_weight="all")
        targets = self.rows.targets(self.answers)
        kept, *orders = (_scores(metric, targets, y) for y in (self.y_pred, *self.arbitrary))
        kept[self.is_whole] = 0
        arbitrary = np.mean(orders, axis=0) if orders else np.full_like(kept, np.nan)
        rows = self.answers, self.rows.weight, self.rows.unit
        effect = np.full(len(kept), row_effect(metric, *rows, 1.0, 0.0))
        if self.is_regression:  # a difference has no bound, and a few rows may hold most of it
            effect = np.maximum(effect * kept[:, 0], step_from_skew(kept, kept[:, 0]))
        whole, doubt = np.zeros(kept.shape[1]), np.zeros(len(kept))
        by_size = effect, self.is_whole, doubt
        return Curve(metric, self.sizes, whole, kept, arbitrary, None, *by_size, *self._of_rows)

    def scored(self, metric: Metric) -> Curve:
        """Return the scores against the labels of these rows."""
        target = self.rows.target
        assert target is not None
        whole, *kept = self.scores(metric, target)
        effect = row_effect(metric, target, self.rows.weight, self.rows.unit, kept[0][0], whole[0])
        scores = whole, np.array(kept), np.full_like(kept, np.nan)
        by_size = np.full(len(kept), effect), self.is_whole, np.zeros(len(kept))
        return Curve(metric, self.sizes, *scores, None, *by_size, *self._of_rows)

    @property
    def _of_rows(self) -> tuple[bool, bool]:
        return self.measured_on not in (SYNTHETIC, "training"), self.is_in_time_order

    def scores(self, metric: Metric, target: Array) -> Floats:
        """Return (1 + sizes, 1 + buckets) scores and replicates, the original's first."""
        return _scores(metric, self.rows.targets(target), self.both)

    def best_constant(self, metric: Metric) -> Floats:
        """Return the score and replicates of always giving the labels' mean or quantile."""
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


class Comparer:
    """Gathers answers on the scored rows, or on synthetic ones if those give no estimate."""

    def __init__(self, data: Dataset, resampling: Resampling) -> None:
        self._data, self._rng = data, np.random.default_rng([data.seed, 1])
        self._sample = scored = data.scored
        self.measured_on = resampling.name
        self.most_rows = most = max(_MOST_CELLS // max(scored.outputs.n_outputs, 2), _FEWEST_ROWS)
        rows = np.flatnonzero(resampling.scored_rows)
        source, factor = self._thinned(rows, most)
        self._positions, target = source, scored.target[source] if scored.is_labelled else None
        if not resampling.is_estimate and (
            synthetic := self._synthesise(rows, min(most, n_synthetic_rows(data)))
        ):
            (source, factor), target = synthetic, None
        self._fold = np.zeros(len(source), np.uint8 if len(resampling.splits) < 255 else np.int64)
        for fold, split in enumerate(resampling.splits):
            self._fold[split.test[source]] = fold
        unit = source if scored.groups is None else scored.groups[source]
        weight, bucket = factor * scored.weight[source], resampling.buckets[source]
        self.rows = ComparedRows(source, weight, bucket, unit, target)

    def of_members(self, predictors: Sequence[Predictor]) -> Floats:
        """Return (models, rows, outputs) from the members' outputs, with a predictor a fold."""
        marks = np.zeros(self._sample.n_rows, self._fold.dtype)
        marks[self._positions] = self._fold + 1
        parts = self._sample.sum(partial(_gather, predictors), "Comparing decisions", marks)
        return self._data.transform_output(np.concatenate(parts, axis=1))

    def of_rows(self, predictors: Sequence[RowPredictor]) -> Floats:
        """Return (models, rows, outputs) from the rows themselves, with a predictor a fold."""
        folds, outputs = np.unique(self._fold), self._sample.outputs
        assert isinstance(outputs, ModelOutputs)
        rows = (outputs.prepared_rows(self._positions[self._fold == at]) for at in folds)
        parts = [predictors[fold](part) for fold, part in zip(folds, rows, strict=True)]
        return self._data.transform_output(_in_row_order(parts, self._fold))

    def _thinned(self, rows: Ints, most: int) -> tuple[Ints, Floats]:
        """Return at most so many rows, sparing rare classes, and how many each one stands for."""
        chosen, factor = thinned(self._data.scored.target[rows], most, self._rng)
        return rows[chosen], factor

    def _synthesise(self, rows: Ints, n_rows: int) -> tuple[Ints, Floats] | None:
        """Switch to synthetic rows if it can. Return their sources and weight factors."""
        if (data := self._data).original is None:
            return None
        known = rows[spread(len(rows), 2 * ROWS_FETCHED if data.scored.is_remote else len(rows))]
        if data.copies is not None:  # which would be one another's nearest neighbours
            _, first, n_copies = np.unique(
                data.copies[known], return_index=True, return_counts=True
            )
        else:
            first, n_copies = np.arange(len(known)), np.ones(len(known), np.int64)
        if len(first) < _FEWEST_SOURCES:
            return None
        known, n_copies = known[np.sort(first)], n_copies[first.argsort()]
        source, factor = self._thinned(known, n_rows)
        others = self._rng.permutation(np.setdiff1d(known, source))[:_MOST_SOURCES]
        near_rows = np.union1d(source, others)
        table = data.model.prepare(take_rows(data.X, near_rows))
        if not can_be_mixed(table):
            return None
        factor = factor * n_copies[np.searchsorted(known, source)]
        n_each = n_rows // len(source)
        source, factor = np.tile(source, n_each), np.tile(factor, n_each)
        synthetic = near(table, np.searchsorted(near_rows, source), self._rng)
        outputs, self.measured_on = ModelOutputs(data.model, synthetic, True), SYNTHETIC
        self._sample = Sample(outputs, data.scored.target[source], n_jobs=data.scored.n_jobs)
        self._sample.keeps_blocks, self._positions = False, np.arange(len(source))
        return source, factor


def n_synthetic_rows(data: Dataset) -> int:
    """Return the most synthetic rows on which models are compared."""
    return int(min(_SYNTHETIC_ROWS, _SHARE_OF_QUERIES * (data.settings.max_queries or np.inf)))


def _gather(predictors: Sequence[Predictor], block: Block) -> list[Floats] | None:
    assert block.marks is not None
    marks = block.marks[block.marks > 0]
    parts = [predictors[mark - 1](block.where(block.marks == mark)) for mark in np.unique(marks)]
    return [_in_row_order(parts, marks)] if parts else None


def _in_row_order(by_fold: list[Floats], fold: Array) -> Floats:
    places = np.argsort(np.argsort(fold, kind="stable"))
    return np.concatenate(by_fold, axis=1).take(places, axis=1)
