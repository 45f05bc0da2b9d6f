"""Which rows fit a candidate, which then score it, and what such scores need to be estimates."""

from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._metrics.base import Metric
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.reducer import Reducer
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.splits import Split, assign_folds, hold_out, share_of_the_way

_BUCKETS = 60
_BUCKETS_IN_TIME_ORDER = 6  # long ones, whose differences then show slow changes too
# Where each fold is costly, only as many are made as score so many rows, and of a rare class.
_ROWS_ENOUGH, _RARE_ROWS_ENOUGH = 3000, 200

Predictor = Callable[[Block], Floats]  # to (ensembles, rows, outputs)


class Subsets(NamedTuple):
    """What is scored in one fold."""

    counts: Ints  # of members
    kept: list[Choice]  # for each count
    orders: Ints  # (orders, members), at random
    compares_arbitrary: bool  # with the original, as the kept ones always are

    @property
    def arbitrary(self) -> list[Choice]:
        return [Choice(order[: len(own.members)]) for order in self.orders for own in self.kept]


class Scores(NamedTuple):
    """See `Curve`."""

    whole: Floats
    kept: Floats
    arbitrary: Floats
    best_member: float | None = None
    doubt: Floats | float = 0.0


class Fallback(Enum):
    """Without an estimate, when closeness to the original on synthetic rows may set the size."""

    DEFAULT = auto()  # also with labels, since no better rows could be asked for or these may do
    ON_REQUEST = auto()  # without labels, or with max_changed
    ORIGINAL = auto()  # as DEFAULT, but a limit that needs an estimate keeps the original
    NONE = auto()  # never: rows that depend on each other make synthetic rows that are too easy


class Resampling:
    """All of the sample fits, and the validation rows score."""

    name = "validation"  # a value of the public `measured_on`
    why_no_estimate: str | None = None
    fallback = Fallback.NONE
    remedy = "Pass unseen rows"  # as validation rows
    final_rows: Bools | None = None  # that fit the model returned, if not all
    has_folds = False  # or else that very model is scored

    def __init__(self, data: Dataset, splits: list[Split] | None = None) -> None:
        """A split's `train` marks rows of `data.sample`, and its `test` rows of `data.scored`."""
        self._data = data
        everything = Split(np.ones(data.sample.n_rows, bool), np.ones(data.scored.n_rows, bool))
        self.splits = [
            Split(train, test & (data.scored.weight > 0))
            for train, test in splits or [everything]
            if data.sample.weight[train].any()
        ]

    @cached_property
    def scored_rows(self) -> Bools:
        return np.asarray(np.any([split.test for split in self.splits], axis=0))

    @cached_property
    def buckets(self) -> Ints:
        """Of the jackknife. Balanced on the target, they would hide loss that varies with it."""
        rows, groups = self.scored_rows, self._data.scored.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        buckets, no_target = np.zeros(len(rows), np.int64), np.zeros(rows.sum(), np.uint8)
        if self._data.is_in_time_order:
            blocks = (_BUCKETS_IN_TIME_ORDER * share_of_the_way(no_target, groups)).astype(int)
            buckets[rows] = np.unique(blocks, return_inverse=True)[1]
        else:
            buckets[rows] = assign_folds(no_target, groups, _BUCKETS, self._data.seed + 1)
        return buckets

    def predictors(self, subsets: Subsets, pool: Pool) -> tuple[Predictor, Predictor]:
        """One whose scores `correct` can read, and one for a `Comparison`: the whole, then others.

        `pool` is what chose the subsets.
        """
        combiner = self._data.combiner
        choices = [combiner.whole(), self._best_member(pool), *subsets.kept, *subsets.arbitrary]
        whole, _, *others = scored = combiner.fitted(choices, pool)
        compared = [whole, *others[: None if subsets.compares_arbitrary else len(subsets.kept)]]
        return partial(_combined, combiner, scored), partial(_combined, combiner, compared)

    def correct(self, scores: Floats, metric: Metric, subsets: Subsets) -> Scores:
        kept, arbitrary = np.split(scores[2:], [len(subsets.counts)])
        arbitrary = arbitrary.reshape(len(subsets.orders), *kept.shape).mean(axis=0)
        best_member = float(scores[1, 0]) if self._data.is_mixed else None
        return Scores(scores[0], kept, arbitrary, best_member)

    def _best_member(self, pool: Pool) -> Choice:
        if not (self._data.is_mixed and self._data.scored.is_labelled):
            return self._data.combiner.whole()
        losses = pool._metric.loss(0, pool._scores(lambda block: block.outputs))
        return Choice(np.array([np.nan_to_num(losses, nan=np.inf).argmin()]))


class Training(Resampling):
    """The same rows fit and score, for want of others."""

    name = "training"

    def __init__(
        self,
        data: Dataset,
        why_no_estimate: str,
        fallback: Fallback = Fallback.ON_REQUEST,
        remedy: str = Resampling.remedy,
    ) -> None:
        super().__init__(data)
        self.why_no_estimate, self.fallback, self.remedy = why_no_estimate, fallback, remedy


class CrossFitted(Resampling):
    """All rows fit the model returned, and folds measure the procedure.

    A promise is about the very model returned, so the rows that certify it fit nothing.
    """

    def __init__(self, reducer: Reducer, certify: bool, usable: Bools | bool = True) -> None:
        data, sample, splits = reducer.data, reducer.data.sample, reducer.data.cv
        if isinstance(splits, list):
            splits = splits[-1:] if certify else splits
        elif certify:
            share = reducer.holdout_share
            held = hold_out(sample.target, sample.groups, share, data.seed, data.is_in_time_order)
            splits = [Split(~held, held)]
        else:
            splits = data.folds
        super().__init__(data, [Split(train, test & usable) for train, test in splits])
        if reducer.makes_new_trees and not isinstance(data.cv, list):
            enough = float(_ROWS_ENOUGH)
            if sample.outputs.n_outputs == 2:
                rarer = np.bincount(sample.target, minlength=2).min() / sample.n_rows
                enough = max(enough, _RARE_ROWS_ENOUGH / max(rarer, 1e-9))
            n_scored = np.cumsum([split.test.sum() for split in self.splits])
            del self.splits[int(np.searchsorted(n_scored, enough)) + 1 :]
        self.name, self.has_folds = "held-out" if certify else "cross-fitted", not certify
        self.final_rows = self.splits[0].train if certify else None


def _combined(combiner: Combiner, choices: list[Choice], block: Block) -> Floats:
    return combiner.predict(choices, block.outputs, block.features)
