"""Which rows fit a candidate, which then score it, and what such scores need to be estimates."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._metrics.base import Metric
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.splits import Split, assign_folds, hold_out, share_of_the_way

_BUCKETS = 60
_BUCKETS_IN_TIME_ORDER = 6  # long ones, whose differences then show slow changes too
# The share of rows that certify a promise. New trees need more rows than a choice of members does.
_HELD_FROM_TREES, _HELD_FROM_MEMBERS = 1 / 3, 2 / 3
# New trees are costly, so only as many folds are made as score so many rows, and of a rare class.
ROWS_ENOUGH, _RARE_ROWS_ENOUGH = 3000, 200

Predictor = Callable[[Block], Floats]  # to (ensembles, rows, outputs)


class Subsets(NamedTuple):
    """The choices of members that are scored in one fold."""

    counts: Ints  # of members
    kept: list[Choice]  # for each count
    orders: Ints  # (orders, members), at random
    compares_arbitrary: bool  # with the original, as the kept ones always are

    @property
    def arbitrary(self) -> list[Choice]:
        return [Choice(order[: len(kept.members)]) for order in self.orders for kept in self.kept]


class Scores(NamedTuple):
    """The fields of a `Curve` that depend on the resampling."""

    whole: Floats
    kept: Floats
    arbitrary: Floats
    best_member: float | None = None
    doubt: Floats | float = 0.0


class Resampling:
    """A split's `train` marks rows of `data.sample`, and its `test` rows of `data.scored`.

    Without splits, all of the former fit and all of the latter score.
    """

    def __init__(
        self, data: Dataset, name: str, splits: list[Split] | None = None, has_folds: bool = False
    ) -> None:
        self._data, self.name = data, name  # a value of the public `measured_on`
        self.has_folds = has_folds  # or else the very model that is returned is scored
        everything = Split(np.ones(data.sample.n_rows, bool), np.ones(data.scored.n_rows, bool))
        self.splits = _weighted(data, [everything] if splits is None else splits)

    @property
    def is_estimate(self) -> bool:
        return self.name != "training"

    @cached_property
    def scored_rows(self) -> Bools:
        return np.asarray(np.any([split.test for split in self.splits], axis=0))

    @cached_property
    def buckets(self) -> Ints:
        """Each row's jackknife bucket. Balanced ones would hide loss that varies by class."""
        rows, groups = self.scored_rows, self._data.scored.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        buckets, data = np.zeros(len(rows), np.int64), self._data
        buckets[rows] = buckets_of(int(rows.sum()), groups, data.is_in_time_order, data.seed)
        return buckets

    def predictors(self, subsets: Subsets, pool: Pool) -> tuple[Predictor, Predictor]:
        """Return one predictor whose scores `correct` reads, and one for a `Comparison`.

        Both give the whole ensemble first. `pool` is what chose the subsets.
        """
        combiner = self._data.combiner
        choices = [combiner.whole(), self._best_member(pool), *subsets.kept, *subsets.arbitrary]
        whole, _, *others = scored = combiner.fitted(choices, pool)
        compared = [whole, *others[: None if subsets.compares_arbitrary else len(subsets.kept)]]
        return partial(combined, combiner, scored), partial(combined, combiner, compared)

    def correct(self, scores: Floats, metric: Metric, subsets: Subsets) -> Scores:
        """Return the estimates that follow from the raw scores of the first predictor."""
        kept, arbitrary = np.split(scores[2:], [len(subsets.counts)])
        arbitrary = arbitrary.reshape(len(subsets.orders), *kept.shape).mean(axis=0)
        best_member = float(scores[1, 0]) if self._data.is_mixed else None
        return Scores(scores[0], kept, arbitrary, best_member)

    def _best_member(self, pool: Pool) -> Choice:
        if not (self._data.is_mixed and self._data.scored.is_labelled):
            return self._data.combiner.whole()
        losses = pool._metric.loss(0, pool._scores(lambda block: block.outputs))
        return Choice(np.array([np.nan_to_num(losses, nan=np.inf).argmin()]))


def cross_fitting_splits(plan: Plan, can_score: Bools | bool = True) -> list[Split]:
    """Return folds that measure the procedure, while all rows fit the model that is returned.

    A promise is about that very model, so it gets one split, whose test rows fit nothing.
    """
    data, sample, goal = plan.data, plan.data.sample, plan.goal
    if goal.confidence is None:
        splits = data.folds
    elif isinstance(data.cv, list):
        splits = data.cv[-1:]
    else:
        share = _HELD_FROM_TREES if goal.distils else _HELD_FROM_MEMBERS
        held = hold_out(sample.target, sample.groups, share, data.seed, data.is_in_time_order)
        splits = [Split(~held, held)]
    splits = _weighted(data, [Split(train, test & can_score) for train, test in splits])
    if not goal.distils or isinstance(data.cv, list):
        return splits
    enough = float(ROWS_ENOUGH)
    if data.task.n_outputs == 2:
        rarer = np.bincount(sample.target, minlength=2).min() / sample.n_rows
        enough = max(enough, _RARE_ROWS_ENOUGH / max(rarer, 1e-9))
    n_scored = np.cumsum([split.test.sum() for split in splits])
    return splits[: int(np.searchsorted(n_scored, enough)) + 1]


def _weighted(data: Dataset, splits: list[Split]) -> list[Split]:
    """Return the splits that have rows to fit, without the test rows that have no weight."""
    return [
        Split(train, test & (data.scored.weight > 0))
        for train, test in splits
        if data.sample.weight[train].any()
    ]


def combined(combiner: Combiner, choices: list[Choice], block: Block) -> Floats:
    return combiner.predict(choices, block.outputs, block.features)


def buckets_of(n_rows: int, groups: Ints | None, is_in_time_order: bool, seed: int) -> Ints:
    no_target = np.zeros(n_rows, np.uint8)
    if not is_in_time_order:
        return assign_folds(no_target, groups, _BUCKETS, seed + 1)
    blocks = (_BUCKETS_IN_TIME_ORDER * share_of_the_way(no_target, groups)).astype(int)
    return np.asarray(np.unique(blocks, return_inverse=True)[1])
