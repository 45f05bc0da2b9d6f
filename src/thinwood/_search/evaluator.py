"""Fitting a reducer's candidates, and scoring them on the best rows there are."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config

from thinwood._data.goal import Goal
from thinwood._data.model_dataset import ModelDataset
from thinwood._metrics.base import Metric
from thinwood._models.model import ModelOutputs, PreparedRows
from thinwood._pool.pool import Objective, Pool
from thinwood._pool.sample import Block
from thinwood._search.comparer import Comparer
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.curve import Curve, row_effect
from thinwood._search.evidence import Refitted, choose_resampling
from thinwood._search.reducer import Candidate, Reducer
from thinwood._search.resampling import Predictor, Resampling, Subsets, Training
from thinwood._search.scoring import FoldPredictor, score_folds
from thinwood._utils.arrays import Bools, Floats
from thinwood._utils.execution import in_order, showing_progress, track

_ARBITRARY_ORDERS = 5


class Measured(NamedTuple):
    curves: dict[str, Curve]  # by metric, the leading one first. Without labels, of the changes
    comparison: Comparison

    @property
    def leading(self) -> Curve:
        return next(iter(self.curves.values()))

    def at(self, sizes: Sequence[int]) -> "Measured":
        curves = {name: curve.at(sizes) for name, curve in self.curves.items()}
        return Measured(curves, self.comparison.at(sizes))


class Evaluator:
    def __init__(self, reducer: Reducer, goal: Goal) -> None:
        self.reducer, self.data, self._goal = reducer, reducer.data, goal
        self._certify = goal.confidence is not None  # a promise is about the very model returned
        self._fitted: dict[int, Candidate] = {}
        self._measured: Measured | None = None

    @cached_property
    def resampling(self) -> Resampling:
        return choose_resampling(self.reducer, self._certify)

    @cached_property
    def _of_copy(self) -> "Evaluator | None":
        """Where a refitted copy of the model is scored in its place."""
        if not isinstance(self.resampling, Refitted):
            return None
        return Evaluator(type(self.reducer)(self.resampling.copy), self._goal)

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.data, self.resampling)

    @property
    def imitates(self) -> bool:
        """Whether members are chosen to follow the original, and not the labels."""
        data = self.data
        if not data.sample.is_labelled:
            return True
        # Members are chosen as by default, so that a limit can only make the result larger. But a
        # stack that is fitted to the labels again would seldom meet one.
        is_stack = isinstance(data, ModelDataset) and data.model.adapter.has_final_estimator
        if self._goal.limits_only_changes and (is_stack or self.resampling.why_no_estimate):
            return True
        if data.overlap.assumed and data.validation is None and self._goal.is_open:
            return True
        if data.combiner.has_rounds:  # labels that it has memorised cannot judge its rounds
            return data.seen or data.why_imitate is not None
        return data.why_imitate is not None and data.settings.metric is None

    @cached_property
    def pool(self) -> Pool:
        """What the model returned is fitted on."""
        data, costs = self.data, self.reducer.member_costs
        metric = None if data.transforms_output else data.metrics[0]  # it is on the other scale
        objective = Objective(metric, data.combiner, costs, data.seed, self.imitates)
        return Pool(data.sample, objective, self.resampling.final_rows if self._certify else None)

    def fit(self, size: int) -> Candidate:
        if size not in self._fitted:
            (self._fitted[size],) = self.reducer.fit(self.pool, [size])
        return self._fitted[size]

    def measure(self, sizes: Sequence[int]) -> Measured:
        """At each of the rising `sizes`."""
        if self._of_copy and isinstance(self.resampling, Refitted):
            curves, comparison = self._of_copy.measure(sizes)
            rows = comparison.rows._replace(source=self.resampling.later[comparison.rows.source])
            return Measured(curves, replace(comparison, rows=rows, measured_on=Refitted.name))
        if self._measured is None or not np.isin(sizes, self._measured.leading.sizes).all():
            pools, counts = self._pools(), self.reducer.member_counts(sizes)
            curves, comparison = self._of_subsets(pools, counts)
            if self.reducer.makes_new_trees:
                curves, comparison = self._of_new_trees(
                    pools, sizes, Measured(curves, comparison).at(counts)
                )
            if not curves:
                curves = {CHANGED: comparison.changed()}
            self._measured = Measured(curves, comparison)
        return self._measured.at(sizes)

    def answers(self, size: int) -> Floats:
        """(rows, outputs) on the rows compared. New trees need not be like those of the folds."""
        if self._of_copy:
            return self._of_copy.answers(size)
        if self.reducer.makes_new_trees:
            return np.asarray(self.comparer.of_ensemble(self.fit(size))[0])
        return np.asarray(self.measure([size]).comparison.y_pred[0])

    def on_synthetic_rows(self, sizes: Sequence[int]) -> Comparison:
        """The same candidates, beside the original on rows that are made from the fitting rows."""
        twin = Evaluator(self.reducer, self._goal)
        twin.data, twin.pool = copy.copy(self.data), self.pool
        twin.data.validation = None
        twin.resampling = Training(twin.data, "the validation rows are set aside")
        return twin.measure(sizes).comparison

    def release(self) -> None:
        """Free what can be computed again."""
        if of_copy := vars(self).get("_of_copy"):
            of_copy.release()
        vars(self).pop("pool", None)
        self.data.release()

    def _pools(self) -> list[Pool]:
        if not self.resampling.has_folds:
            return [self.pool]
        return self.pool._on([split.train for split in self.resampling.splits])

    def _of_subsets(self, pools: list[Pool], counts: Sequence[int]) -> Measured:
        data, grid = self.data, np.unique([1, *counts])  # one member's loss scales a row's
        rng = np.random.default_rng(data.seed)
        orders = np.array([data.combiner.shuffled(rng) for _ in range(_ARBITRARY_ORDERS)])
        is_labelled, predictors, is_whole = data.scored.is_labelled, [], np.ones(len(grid), bool)
        for pool in track(pools, "Choosing in each fold", len(pools)):
            kept = self.reducer.subsets(pool, grid.tolist())
            subsets = Subsets(grid, kept, orders, not (is_labelled or self.reducer.makes_new_trees))
            is_whole &= [data.combiner.is_whole(choice) for choice in kept]
            predictors.append(self.resampling.predictors(subsets, pool))
        to_score, to_compare = zip(*predictors, strict=True)
        scores = self._score(to_score).items()
        curves = {m.name: self._curve(m, own, subsets, is_whole) for m, own in scores}
        comparer = self.comparer
        (reference,), y_pred, others = np.split(comparer.of_members(to_compare), [1, 1 + len(grid)])
        y_pred[is_whole], arbitrary = reference, others.reshape(-1, *y_pred.shape)
        about = comparer.measured_on, data.is_in_time_order, comparer.rows, data.decision
        return Measured(curves, Comparison(*about, grid, is_whole, reference, y_pred, arbitrary))

    def _of_new_trees(
        self, pools: list[Pool], sizes: Sequence[int], baseline: Measured
    ) -> Measured:
        reducer, data, comparison = self.reducer, self.data, baseline.comparison
        assert isinstance(data, ModelDataset)  # only a model has trees to make new ones of
        n_threads = effective_n_jobs(data.sample.n_jobs)
        config = get_config()

        def fit(size: int, pool: Pool) -> None:
            with config_context(**config):  # which a new thread would not inherit
                reducer.fit(pool, [size])

        on_the_way = sorted({*sizes, *(s for s in reducer.sizes() if s > sizes[0])}, reverse=True)
        for size in track(on_the_way, "Cross-validating", len(on_the_way)):
            with showing_progress(False):
                list(in_order(partial(fit, size), pools, n_threads))
        predictors = [partial(_predict, reducer.fit(pool, sizes)) for pool in pools]
        outputs = ModelOutputs(data.model, data.X_scored)
        scores = self._score([partial(_of_block, outputs, predict) for predict in predictors])
        new: dict[str, Any] = {"sizes": np.array(sizes), "is_whole": np.zeros(len(sizes), bool)}
        of_curve = {**new, "doubt": np.zeros(len(sizes))}
        curves = {
            m.name: replace(
                own := baseline.curves[m.name], kept=kept, arbitrary=own.kept, **of_curve
            )
            for m, kept in scores.items()
        }
        reference, y_pred = comparison.reference, self.comparer.of_rows(predictors)
        teachers = [predict for predict in map(reducer.fold_teacher, pools) if predict]
        if teachers and self.resampling.has_folds:
            (reference,) = self.comparer.of_rows([partial(_ask, teacher) for teacher in teachers])
        first = comparison.arbitrary if curves else comparison.y_pred[None]
        return Measured(
            curves, replace(comparison, reference=reference, y_pred=y_pred, arbitrary=first, **new)
        )

    def _score(self, predictors: Sequence[Predictor]) -> dict[Metric, Floats]:
        data = self.data
        if not data.scored.is_labelled:
            return {}
        folds = [
            FoldPredictor(split.test, partial(_outermost, data.transform_output, predict))
            for split, predict in zip(self.resampling.splits, predictors, strict=True)
        ]
        return score_folds(data.scored, folds, data.metrics, self.resampling.buckets)

    def _curve(self, metric: Metric, scores: Floats, subsets: Subsets, is_whole: Bools) -> Curve:
        whole, kept, arbitrary, best, doubt = self.resampling.correct(scores, metric, subsets)
        kept[is_whole] = whole
        scored, rows = self.data.scored, self.resampling.scored_rows
        groups = None if scored.groups is None else scored.groups[rows]
        effect = row_effect(
            metric, scored.target[rows], scored.weight[rows], groups, arbitrary[0, 0], whole[0]
        )
        by_size = np.full(len(kept), effect), is_whole, np.full(len(kept), doubt)
        of_rows = not self.resampling.why_no_estimate, self.data.is_in_time_order
        return Curve(metric, subsets.counts, whole, kept, arbitrary, best, *by_size, *of_rows)


def _predict(candidates: Sequence[Candidate], rows: PreparedRows) -> Floats:
    return np.stack([candidate.predict(rows) for candidate in candidates])


def _ask(teacher: Callable[[Any], Floats], rows: PreparedRows) -> Floats:
    return teacher(rows.prepared)[None]


def _of_block(
    outputs: ModelOutputs, predict: Callable[[PreparedRows], Floats], block: Block
) -> Floats:
    return predict(outputs.prepared_rows(block.rows))


def _outermost(
    transform_output: Callable[[Floats], Floats], predict: Predictor, block: Block
) -> Floats:
    return transform_output(predict(block))
