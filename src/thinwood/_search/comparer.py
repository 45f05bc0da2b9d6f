"""Choosing the rows on which models are compared, and gathering their answers there."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.model_dataset import ModelDataset
from thinwood._data.synthetic import can_be_mixed, near
from thinwood._models.model import ModelOutputs, PreparedRows
from thinwood._pool.sample import Block, Sample
from thinwood._search.comparison import MADE_UP, ComparedRows
from thinwood._search.reducer import Candidate
from thinwood._search.resampling import Resampling
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.rows import ROWS_FETCHED, spread, take_rows

_MOST_CELLS = 2**18  # of one model's answers
_FEWEST_ROWS = 2000
_MADE_UP_ROWS = 12_000
_MOST_TO_MAKE_UP_FROM = 20_000
_FEWEST_TO_MAKE_UP_FROM = 12


class Comparer:
    """Uses the rows that are scored. Where those give no estimate, new ones are made from them."""

    def __init__(self, data: Dataset, resampling: Resampling) -> None:
        self._data, self._rng = data, np.random.default_rng([data.seed, 1])
        self._sample = scored = data.scored
        self.measured_on = resampling.name
        self.most_rows = most = max(_MOST_CELLS // max(scored.outputs.n_outputs, 2), _FEWEST_ROWS)
        rows = np.flatnonzero(resampling.scored_rows)
        source, factor = self._thinned(rows, most)
        self._positions, target = source, scored.target[source] if scored.is_labelled else None
        if resampling.why_no_estimate and (made := self._make_up(rows, min(most, _MADE_UP_ROWS))):
            (source, factor), target = made, None
        self._fold = np.zeros(len(source), np.uint8 if len(resampling.splits) < 255 else np.int64)
        for fold, split in enumerate(resampling.splits):
            self._fold[split.test[source]] = fold
        unit = source if scored.groups is None else scored.groups[source]
        weight, bucket = factor * scored.weight[source], resampling.buckets[source]
        self.rows = ComparedRows(source, weight, bucket, unit, target)

    def of_members(self, predictors: Sequence[Callable[[Block], Floats]]) -> Floats:
        """(models, rows, outputs), from the members' outputs. Each fold has its predictor."""
        marks = np.zeros(self._sample.n_rows, self._fold.dtype)
        marks[self._positions] = self._fold + 1
        parts = self._sample.sum(partial(_gather, predictors), "Comparing decisions", marks)
        return self._data.transform_output(np.concatenate(parts, axis=1))

    def of_rows(self, predictors: Sequence[Callable[[PreparedRows], Floats]]) -> Floats:
        """The same, from the rows themselves."""
        folds, outputs = np.unique(self._fold), self._sample.outputs
        assert isinstance(outputs, ModelOutputs)
        rows = (outputs.prepared_rows(self._positions[self._fold == at]) for at in folds)
        parts = [predictors[fold](own) for fold, own in zip(folds, rows, strict=True)]
        return self._data.transform_output(_in_row_order(parts, self._fold))

    def of_ensemble(self, candidate: Candidate) -> Floats:
        return self.of_rows(
            [lambda rows: candidate.predict(rows)[None]] * int(self._fold.max() + 1)
        )

    def _thinned(self, rows: Ints, most: int) -> tuple[Ints, Floats]:
        """At most so many of the rows, sparing rare classes, and how many each one stands for."""
        target = self._data.scored.target[rows]
        strata = np.zeros(len(rows), np.int64) if target.dtype.kind == "f" else target
        counts = np.bincount(strata)
        caps = np.arange(1, min(counts.max(), most) + 1)
        totals = sum(np.minimum(count, caps) for count in counts)
        kept = np.minimum(counts, max(int(np.searchsorted(totals, most, "right")), 1))
        draws = (np.flatnonzero(strata == code) for code in range(len(counts)))
        drawn = [
            self._rng.choice(own, n, replace=False) for own, n in zip(draws, kept, strict=True)
        ]
        chosen = np.sort(np.concatenate(drawn))
        return rows[chosen], (counts / np.maximum(kept, 1))[strata[chosen]]

    def _make_up(self, rows: Ints, n_made: int) -> tuple[Ints, Floats] | None:
        if not isinstance(data := self._data, ModelDataset):
            return None
        known = rows[spread(len(rows), 2 * ROWS_FETCHED if data.scored.is_remote else len(rows))]
        if data.copies is not None:  # which would be one another's nearest neighbours
            _, first, n_copies = np.unique(
                data.copies[known], return_index=True, return_counts=True
            )
        else:
            first, n_copies = np.arange(len(known)), np.ones(len(known), np.int64)
        if len(first) < _FEWEST_TO_MAKE_UP_FROM:
            return None
        known, n_copies = known[np.sort(first)], n_copies[first.argsort()]
        source, factor = self._thinned(known, n_made)
        others = self._rng.permutation(np.setdiff1d(known, source))[:_MOST_TO_MAKE_UP_FROM]
        near_rows = np.union1d(source, others)
        table = data.model.prepare(take_rows(data.X, near_rows))
        if not can_be_mixed(table):
            return None
        factor = factor * n_copies[np.searchsorted(known, source)]
        n_each = n_made // len(source)
        source, factor = np.tile(source, n_each), np.tile(factor, n_each)
        made = near(table, np.searchsorted(near_rows, source), self._rng)
        outputs, self.measured_on = ModelOutputs(data.model, made, True), MADE_UP
        self._sample = Sample(outputs, data.scored.target[source], n_jobs=data.scored.n_jobs)
        self._sample.keeps_blocks, self._positions = False, np.arange(len(source))
        return source, factor


def _gather(predictors: Sequence[Callable[[Block], Floats]], block: Block) -> list[Floats] | None:
    assert block.marks is not None
    marks = block.marks[block.marks > 0]
    parts = [predictors[mark - 1](block.where(block.marks == mark)) for mark in np.unique(marks)]
    return [_in_row_order(parts, marks)] if parts else None


def _in_row_order(by_fold: list[Floats], fold: Array) -> Floats:
    places = np.argsort(np.argsort(fold, kind="stable"))
    return np.concatenate(by_fold, axis=1).take(places, axis=1)
