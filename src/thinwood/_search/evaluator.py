"""Fitting a reducer's candidates, and scoring them on the best rows there are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from thinwood._metrics.base import Metric
from thinwood._pool.pool import Objective, Pool
from thinwood._pool.sample import Block
from thinwood._search.curve import Curve, row_effect
from thinwood._search.model_dataset import ModelDataset
from thinwood._search.out_of_bag import OutOfBag, why_not_out_of_bag
from thinwood._search.reducer import Candidate, Reducer
from thinwood._search.resampling import CrossFitted, Resampling, Subsets, Training
from thinwood._search.scoring import FoldPredictor, score_folds
from thinwood._utils.arrays import Bools, Floats
from thinwood._utils.progress import track
from thinwood._utils.splits import assign_folds

_BUCKETS = 60
_ARBITRARY_ORDERS = 5
_FEWEST_ROWS_TO_SPLIT = 4


class Evaluator:
    def __init__(self, reducer: Reducer, certify: bool) -> None:
        """To `certify` is to measure the very model returned, as a promise must."""
        self.reducer, self.data, self._certify = reducer, reducer.data, certify
        self._fitted: dict[int, Candidate] = {}
        self._measured: dict[str, Curve] = {}

    @cached_property
    def resampling(self) -> Resampling:
        """The best that the rows allow."""
        data = self.data
        if data.validation is not None:
            return Resampling(data)
        if np.count_nonzero(data.sample.weight) < _FEWEST_ROWS_TO_SPLIT:
            return Training(data, "there are too few rows to hold any out")
        if not data.seen:
            return CrossFitted(self.reducer, self._certify)
        why = why_not_out_of_bag(self.reducer)
        return Training(data, why) if why else OutOfBag(self.reducer, self._certify)

    @cached_property
    def pool(self) -> Pool:
        """What the model returned is fitted on."""
        data = self.data
        objective = Objective(data.metrics[0], data.combiner, self.reducer.member_costs, data.seed)
        return Pool(data.sample, objective, self.resampling.final_rows if self._certify else None)

    def fit(self, size: int) -> Candidate:
        if size not in self._fitted:
            (self._fitted[size],) = self.reducer.fit(self.pool, [size])
        return self._fitted[size]

    def curves(self, sizes: Sequence[int]) -> dict[str, Curve]:
        """By metric, the scores at each of the rising `sizes`."""
        known = next(iter(self._measured.values()), None)
        if known is None or not np.isin(sizes, known.sizes).all():
            self._measured = self.measure(sizes, self.data.metrics)
        return {name: curve.at(sizes) for name, curve in self._measured.items()}

    def measure(self, sizes: Sequence[int], metrics: Sequence[Metric]) -> dict[str, Curve]:
        reducer, pools = self.reducer, self._pools()
        counts = reducer.member_counts(sizes)
        curves = self._measure_subsets(pools, counts, metrics)
        if not reducer.makes_new_trees:
            return curves
        work = [(pool, size) for pool in pools for size in sizes]
        for pool, size in track(work, "Compressing", len(work)):
            reducer.fit(pool, [size])  # the reducer keeps it
        predictors = [partial(self._predict, reducer.fit(pool, sizes)) for pool in pools]
        scores = self._score(predictors, metrics)
        return {
            name: replace(
                baseline,
                sizes=np.array(sizes),
                kept=scores[name],
                arbitrary=baseline.at(counts).kept,
                is_whole=np.zeros(len(sizes), bool),
            )
            for name, baseline in curves.items()
        }

    def release(self) -> None:
        """Free what can be computed again."""
        vars(self).pop("pool", None)
        for sample in (self.data.sample, self.data.scored):
            sample.release()

    def _predict(self, candidates: list[Candidate], block: Block) -> Floats:
        assert isinstance(self.data, ModelDataset)  # only a model has trees to make new ones of
        rows = self.data.scored_rows(block.rows)
        return np.stack([candidate.predict(rows) for candidate in candidates])

    def _pools(self) -> list[Pool]:
        if not self.resampling.has_folds:
            return [self.pool]
        return self.pool._on([split.train for split in self.resampling.splits])

    def _measure_subsets(
        self, pools: list[Pool], counts: Sequence[int], metrics: Sequence[Metric]
    ) -> dict[str, Curve]:
        data, grid = self.data, np.unique([1, *counts])  # one member's loss scales a row's
        rng, n_members = np.random.default_rng(data.seed), data.sample.n_members
        orders = np.array([rng.permutation(n_members) for _ in range(_ARBITRARY_ORDERS)])
        predictors, is_whole = [], np.ones(len(grid), bool)
        for pool in track(pools, "Choosing in each fold", len(pools)):
            subsets = Subsets(grid, self.reducer.subsets(pool, grid.tolist()), orders)
            is_whole &= [data.combiner.is_whole(choice) for choice in subsets.kept]
            predictors.append(self.resampling.predictor(subsets, pool))
        scores = self._score(predictors, metrics)
        return {m.name: self._curve(m, scores[m.name], subsets, is_whole) for m in metrics}

    def _score(
        self, predictors: Sequence[Callable[[Block], Floats]], metrics: Sequence[Metric]
    ) -> dict[str, Floats]:
        data, rows = self.data, self.resampling.scored_rows
        groups = data.scored.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        # At random: buckets balanced on the target would hide the loss that varies with it.
        buckets, no_target = np.zeros(len(rows), np.int64), np.zeros(rows.sum(), np.uint8)
        buckets[rows] = assign_folds(no_target, groups, _BUCKETS, data.seed + 1)
        folds = [
            FoldPredictor(split.test, partial(_outermost, data.transform_output, predict))
            for split, predict in zip(self.resampling.splits, predictors, strict=True)
        ]
        return score_folds(data.scored, folds, metrics, buckets)

    def _curve(self, metric: Metric, scores: Floats, subsets: Subsets, is_whole: Bools) -> Curve:
        whole, kept, arbitrary, best_member = self.resampling.correct(scores, metric, subsets)
        kept[is_whole] = whole
        scored, rows = self.data.scored, self.resampling.scored_rows
        groups = None if scored.groups is None else scored.groups[rows]
        effect = row_effect(
            metric, scored.target[rows], scored.weight[rows], groups, arbitrary[0, 0], whole[0]
        )
        return Curve(metric, subsets.counts, whole, kept, arbitrary, best_member, effect, is_whole)


def _outermost(
    transform_output: Callable[[Floats], Floats], predict: Callable[[Block], Floats], block: Block
) -> Floats:
    return transform_output(predict(block))
