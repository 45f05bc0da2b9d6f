"""The plain record of a comparison of two models."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from thinwood._data.settings import Goal
from thinwood._diff.exports import Export
from thinwood._diff.limits import Check
from thinwood._diff.paired import Paired
from thinwood._diff.sides import Side
from thinwood._files.base import JOBLIB
from thinwood._models.registry import as_predictor, count_nodes
from thinwood._report.changes import changes_in
from thinwood._report.findings import words
from thinwood._report.summary import Changes, RowsSummary, Score
from thinwood._search.curve import Curve
from thinwood._utils.errors import listing
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import take_rows

_PATIENCE = 0.05  # seconds


@dataclass(frozen=True)
class Described:
    """One of the two models."""

    model: str
    file: str | None
    nodes: int | None
    bytes: int | None  # of its file, or else as joblib
    seconds_a_row: float  # in batches
    seconds_for_one_row: float | None


@dataclass(frozen=True)
class Difference:
    """Its fields are public keys of the JSON, and mean what they do in a smaller model's."""

    passed: bool | None  # if there are limits
    checks: list[Check]
    confidence: float | None
    rows: RowsSummary
    trained: str | None  # the model that the rows trained, if that is known
    is_estimate: bool
    is_in_time_order: bool
    is_rounding: bool  # whether the answers differ by no more than that
    metric: str | None
    scores: dict[str, Score]
    changes: Changes
    changed_on_synthetic_rows: float | None
    notes: list[str]


def summarise(paired: Paired, goal: Goal, checks: list[Check]) -> Difference:
    overlap, trained = paired.overlap, None if paired.is_estimate else paired.trained
    changes = changes_in(paired.decided, paired.labels, paired.segments, paired.task, paired.shifts)
    return Difference(
        passed=all(check.passed for check in checks) if checks else None,
        checks=checks,
        confidence=goal.confidence,
        rows=RowsSummary(paired.n_rows, overlap.kind, overlap.assumed, words(overlap.reason), None),
        trained=None if trained is None else trained.role,
        is_estimate=paired.is_estimate,
        is_in_time_order=paired.decided.is_in_time_order,
        is_rounding=paired.is_rounding,
        metric=next((metric.name for metric in paired.metrics), None),
        scores={metric.name: _score(paired.scored(metric)) for metric in paired.metrics},
        changes=changes,
        changed_on_synthetic_rows=paired.on_synthetic_rows,
        notes=[*_cautions(paired), *(metric.note for metric in paired.metrics if metric.note)],
    )


def _cautions(paired: Paired) -> Iterator[str]:
    for side, table in zip(paired.sides, paired.sources, strict=True):
        if names := side.unknown_columns(table):
            yield f"Caution: most cells of {listing(names)} are new to the {side.role}. Check them."


def _score(curve: Curve) -> Score:
    (low,), (high,) = curve.interval()
    whole, kept, loss, low, high = map(
        float, (curve.whole[0], curve.kept[0, 0], curve.loss[0], low, high)
    )
    return Score(whole, kept, np.nan, loss, low, high, None, curve.metric.higher_is_better)


def described(paired: Paired, at: int) -> Described:
    side: Side = paired.sides[at]
    n_bytes = seconds = None
    if side.path is not None and side.path.is_file():
        n_bytes = side.path.stat().st_size
    elif side.task is not None:  # a function's pickle would not hold all of it
        n_bytes = JOBLIB.size(side.model)
    if not isinstance(side.model, Export):  # whose rows we would first have to convert
        predictor, row = as_predictor(side.model), take_rows(paired.tables[at], slice(1))
        with suppress(Exception):  # not every function takes a single row
            seconds = median_seconds(
                partial(getattr(predictor, "predict", predictor), row), _PATIENCE
            )
    file, a_row = None if side.path is None else str(side.path), paired.seconds[at] / paired.n_rows
    return Described(side.name, file, count_nodes(side.model), n_bytes, a_row, seconds)
