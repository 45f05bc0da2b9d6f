"""Which rows fit a candidate, which then score it, and what such scores need to be estimates."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from thinwood._metrics.base import Metric
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.dataset import Dataset
from thinwood._search.reducer import Reducer
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.splits import Split, hold_out

_ROWS_ENOUGH_TO_SCORE = 3000  # where each fold is costly, so that not all of them are made


class Subsets(NamedTuple):
    """What is scored in one fold."""

    counts: Ints  # of members
    kept: list[Choice]  # for each count
    orders: Ints  # (orders, members), at random

    @property
    def arbitrary(self) -> list[Choice]:
        return [Choice(order[: len(own.members)]) for order in self.orders for own in self.kept]


class Scores(NamedTuple):
    """See `Curve`."""

    whole: Floats
    kept: Floats
    arbitrary: Floats
    best_member: float | None = None


class Resampling:
    """All of the sample fits, and the validation rows score."""

    name = "validation"  # a value of the public `measured_on`
    why_no_estimate: str | None = None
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

    def predictor(self, subsets: Subsets, pool: Pool) -> Callable[[Block], Floats]:
        """Predictions whose scores `correct` can read. `pool` is what chose the subsets."""
        combiner = self._data.combiner
        choices = [combiner.whole(), self._best_member(pool), *subsets.kept, *subsets.arbitrary]
        return partial(_combined, combiner, combiner.fitted(choices, pool))

    def correct(self, scores: Floats, metric: Metric, subsets: Subsets) -> Scores:
        kept, arbitrary = np.split(scores[2:], [len(subsets.counts)])
        arbitrary = arbitrary.reshape(len(subsets.orders), *kept.shape).mean(axis=0)
        best_member = float(scores[1, 0]) if self._data.is_mixed else None
        return Scores(scores[0], kept, arbitrary, best_member)

    def _best_member(self, pool: Pool) -> Choice:
        if not self._data.is_mixed:
            return self._data.combiner.whole()
        losses = self._data.metrics[0].loss(0, pool._scores(lambda block: block.outputs))
        return Choice(np.array([np.nan_to_num(losses, nan=np.inf).argmin()]))


class Training(Resampling):
    """The same rows fit and score, for want of others."""

    name = "training"

    def __init__(self, data: Dataset, why_no_estimate: str) -> None:
        super().__init__(data)
        self.why_no_estimate = why_no_estimate


class CrossFitted(Resampling):
    """All rows fit the model returned, and folds measure the procedure.

    A promise is about the very model returned, so the rows that certify it fit nothing.
    """

    def __init__(self, reducer: Reducer, certify: bool, usable: Bools | bool = True) -> None:
        data, sample, splits = reducer.data, reducer.data.sample, reducer.data.cv
        if isinstance(splits, list):
            splits = splits[-1:] if certify else splits
        elif certify:
            held = hold_out(sample.target, sample.groups, reducer.holdout_share, data.seed)
            splits = [Split(~held, held)]
        else:
            splits = data.folds
        super().__init__(data, [Split(train, test & usable) for train, test in splits])
        if reducer.makes_new_trees and not isinstance(data.cv, list):
            n_scored = np.cumsum([split.test.sum() for split in self.splits])
            del self.splits[int(np.searchsorted(n_scored, _ROWS_ENOUGH_TO_SCORE)) + 1 :]
        self.name, self.has_folds = "held-out" if certify else "cross-fitted", not certify
        self.final_rows = self.splits[0].train if certify else None


def _combined(combiner: Combiner, choices: list[Choice], block: Block) -> Floats:
    return combiner.predict(choices, block.outputs, block.features)
