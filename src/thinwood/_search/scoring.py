"""Scoring many candidate ensembles in one pass over a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.base import Metric, Targets
from thinwood._pool.sample import Block, Sample
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.rows import add


class FoldPredictor(NamedTuple):
    """Predictions of shape (ensembles, rows, outputs), to be scored on some of the rows."""

    rows: Bools
    predict: Callable[[Block], Floats]


def score_folds(
    sample: Sample, folds: Sequence[FoldPredictor], metrics: Sequence[Metric], bucket: Ints
) -> dict[Metric, Floats]:
    """By metric, (ensembles, 1 + buckets) scores and jackknife replicates, pooled over folds."""
    # For each fold, a row's bucket counted from 1, or 0 if it is not to be scored.
    marks = np.array([(fold.rows * (bucket + 1)).astype(np.uint8) for fold in folds])
    predictors, groups = (
        [fold.predict for fold in folds],
        None if sample.is_remote else sample.groups,
    )
    tally = partial(_tally, predictors, metrics, int(bucket.max()) + 1, groups)
    totals = sample.sum(tally, "Scoring sizes", marks).by_metric
    return {m: m.replicates(total) for m, total in zip(metrics, totals, strict=True)}


@dataclass(frozen=True)
class _Tallies:
    by_metric: list[Any]

    def __add__(self, other: "_Tallies") -> "_Tallies":
        return _Tallies([a + b for a, b in zip(self.by_metric, other.by_metric, strict=True)])


def _tally(
    predictors: Sequence[Callable[[Block], Floats]],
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


def standard_error(replicates: Floats) -> Floats:
    """The jackknife's, along the last axis, whose first entry is the score on all rows."""
    left_out = replicates[..., 1:]
    defined = np.isfinite(left_out)  # a bucket may hold all the rows of a class
    count = np.where(defined.sum(axis=-1) > 1, defined.sum(axis=-1), np.nan)
    centre = np.where(defined, left_out, 0).sum(axis=-1) / count
    squares = np.where(defined, (left_out - centre[..., None]) ** 2, 0).sum(axis=-1)
    return np.asarray(np.sqrt(squares * (count - 1) / count))
