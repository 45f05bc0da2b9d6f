"""Scoring many smaller models in one pass over the rows, under one resampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._metrics.base import Metric, Targets
from thinwood._models.model import ModelOutputs
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.comparison import Comparer, Comparison, RowPredictor
from thinwood._search.curve import Curve, row_effect
from thinwood._search.out_of_bag import OutOfBag
from thinwood._search.resampling import (
    ROWS_ENOUGH,
    Predictor,
    Resampling,
    Subsets,
    cross_fitting_splits,
)
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.progress import track
from thinwood._utils.rows import add
from thinwood._utils.splits import Split

_ARBITRARY_ORDERS = 5


class Measured(NamedTuple):
    """Scores and changes at some sizes."""

    curves: dict[str, Curve]  # by metric, the leading one first. Without labels, of the changes
    comparison: Comparison

    @property
    def leading(self) -> Curve:
        return next(iter(self.curves.values()))

    def at(self, sizes: Sequence[int]) -> "Measured":
        curves = {name: curve.at(sizes) for name, curve in self.curves.items()}
        return Measured(curves, self.comparison.at(sizes))


def resampling_for(plan: Plan) -> Resampling:
    """Return the splits of the rows that the plan names."""
    data, scoring, has_folds = plan.data, plan.scoring, plan.goal.confidence is None
    if scoring.name == "out-of-bag":
        voters = plan.facts.voters
        return OutOfBag(data, cross_fitting_splits(plan, voters > 0), has_folds, voters)
    if scoring.name in ("cross-fitted", "held-out"):
        return Resampling(data, scoring.name, cross_fitting_splits(plan), has_folds)
    if scoring.copy is not None:
        is_later = np.isin(np.arange(data.sample.n_rows), scoring.copy.later)
        return Resampling(data, scoring.name, [Split(~is_later, is_later)])
    return Resampling(data, scoring.name)


class Evaluator:
    """Scores what a reducer made in each fold, and compares it with the original."""

    def __init__(self, data: Dataset, resampling: Resampling) -> None:
        self.data, self.resampling = data, resampling

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.data, self.resampling)

    @property
    def has_few_rows(self) -> bool:
        """Whether the noise of a score is likely to hide a loss of the default tolerance."""
        return bool(self.resampling.scored_rows.sum() < ROWS_ENOUGH)

    def fold_pools(self, pool: Pool) -> list[Pool]:
        """Return the rows that each fold may learn from. `pool` fits the model returned."""
        if not self.resampling.has_folds:
            return [pool]
        return pool._on([split.train for split in self.resampling.splits])

    def of_subsets(
        self,
        pools: list[Pool],
        choose: Callable[[Pool, list[int]], list[Choice]],
        counts: Sequence[int],
        compares_arbitrary: bool,
    ) -> Measured:
        """Measure choices of so many members, from the members' outputs, beside random choices."""
        data, grid = self.data, np.unique([1, *counts])  # one member's loss scales a row's
        rng = np.random.default_rng(data.seed)
        orders = np.array([data.combiner.shuffled(rng) for _ in range(_ARBITRARY_ORDERS)])
        predictors, is_whole = [], np.ones(len(grid), bool)
        for pool in track(pools, "Choosing in each fold", len(pools)):
            subsets = Subsets(grid, choose(pool, grid.tolist()), orders, compares_arbitrary)
            is_whole &= [data.combiner.is_whole(choice) for choice in subsets.kept]
            predictors.append(self.resampling.predictors(subsets, pool))
        to_score, to_compare = zip(*predictors, strict=True)
        curves = {
            metric.name: self._curve(metric, scores, subsets, is_whole)
            for metric, scores in self._score(to_score).items()
        }
        comparer = self.comparer
        (reference,), y_pred, others = np.split(comparer.of_members(to_compare), [1, 1 + len(grid)])
        y_pred[is_whole], arbitrary = reference, others.reshape(-1, *y_pred.shape)
        about = comparer.measured_on, data.is_in_time_order, comparer.rows, data.task.decision
        return Measured(curves, Comparison(*about, grid, is_whole, reference, y_pred, arbitrary))

    def of_models(
        self,
        predictors: Sequence[RowPredictor],
        sizes: Sequence[int],
        baseline: Measured,
        shows_baseline: bool,
    ) -> Measured:
        """Measure models that predict from the rows themselves, with one predictor a fold.

        The original's figures come from `baseline`, whose choices may be shown as random ones are.
        """
        outputs = ModelOutputs(self.data.model, self.data.X_scored)
        scores = self._score([partial(_of_block, outputs, predict) for predict in predictors])
        shown = 1 if shows_baseline else np.nan
        by_size: dict[str, Any] = {"sizes": np.array(sizes), "is_whole": np.zeros(len(sizes), bool)}
        curves = {
            metric.name: replace(
                curve,
                kept=kept,
                arbitrary=curve.kept * shown,
                doubt=np.zeros(len(sizes)),
                **by_size,
            )
            for (metric, kept), curve in zip(scores.items(), baseline.curves.values(), strict=True)
        }
        comparison, y_pred = baseline.comparison, self.comparer.of_rows(predictors)
        arbitrary = (
            comparison.arbitrary if curves or not shows_baseline else comparison.y_pred[None]
        )
        return Measured(curves, replace(comparison, y_pred=y_pred, arbitrary=arbitrary, **by_size))

    def _score(self, predictors: Sequence[Predictor]) -> dict[Metric, Floats]:
        """Return (ensembles, 1 + buckets) scores and jackknife replicates, pooled over folds."""
        data, sample = self.data, self.data.scored
        if not sample.is_labelled:
            return {}
        bucket, groups = self.resampling.buckets, None if sample.is_remote else sample.groups
        # For each fold, a row's bucket counted from 1, or 0 if it is not to be scored.
        marks = [(split.test * (bucket + 1)).astype(np.uint8) for split in self.resampling.splits]
        predictors = [partial(_outermost, data.transform_output, ask) for ask in predictors]
        tally = partial(_tally, predictors, data.metrics, int(bucket.max()) + 1, groups)
        totals = sample.sum(tally, "Scoring sizes", np.array(marks)).by_metric
        return {m: m.replicates(total) for m, total in zip(data.metrics, totals, strict=True)}

    def _curve(self, metric: Metric, scores: Floats, subsets: Subsets, is_whole: Bools) -> Curve:
        whole, kept, arbitrary, best, doubt = self.resampling.correct(scores, metric, subsets)
        kept[is_whole] = whole
        scored, rows = self.data.scored, self.resampling.scored_rows
        groups = None if scored.groups is None else scored.groups[rows]
        effect = row_effect(
            metric, scored.target[rows], scored.weight[rows], groups, arbitrary[0, 0], whole[0]
        )
        by_size = np.full(len(kept), effect), is_whole, np.full(len(kept), doubt)
        of_rows = self.resampling.is_estimate, self.data.is_in_time_order
        return Curve(metric, subsets.counts, whole, kept, arbitrary, best, *by_size, *of_rows)


@dataclass(frozen=True)
class _Tallies:
    by_metric: list[Any]

    def __add__(self, other: "_Tallies") -> "_Tallies":
        return _Tallies([a + b for a, b in zip(self.by_metric, other.by_metric, strict=True)])


def _tally(
    predictors: Sequence[Predictor],
    metrics: Sequence[Metric],
    n_buckets: int,
    groups: Ints | None,
    block: Block,
) -> _Tallies | None:
    assert block.marks is not None
    total = None
    for predict, marks in zip(predictors, block.marks, strict=True):
        if marks.any():
            part = block.where(marks > 0)
            bucket = marks[marks > 0].astype(np.int64) - 1
            group = None if groups is None else groups[part.rows]
            targets = Targets(part.target, part.weight, bucket, n_buckets, group)
            predictions = predict(part)
            total = add(total, _Tallies([metric.tally(targets, predictions) for metric in metrics]))
    return total


def _of_block(outputs: ModelOutputs, predict: RowPredictor, block: Block) -> Floats:
    return predict(outputs.prepared_rows(block.rows))


def _outermost(
    transform_output: Callable[[Floats], Floats], predict: Predictor, block: Block
) -> Floats:
    return transform_output(predict(block))
