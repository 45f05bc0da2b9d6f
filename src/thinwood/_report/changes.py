"""The account of what changed between two models: in all, by class and by segment."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from thinwood._metrics.task import Task
from thinwood._report.summary import Changes, ClassChange, RelativeChange, SegmentChange
from thinwood._search.comparison import Comparison
from thinwood._utils.arrays import Floats, Ints

Segments = Mapping[str, pd.Categorical]


def changes_in(
    comparison: Comparison,
    labels: list[str],
    segments: Segments,
    task: Task,
    shifts: Floats | None = None,
) -> Changes:
    """Return the account of a comparison of one size. By default the shifts are of its answers."""
    shifts = shifts_in(comparison) if shifts is None else shifts
    spread, decision = comparison.spread if comparison.is_regression else None, task.decision
    by_segment = [
        _change(comparison.where(rows), shifts[rows], labels, spread, name, value)
        for name, value, rows in rows_by_segment(segments, comparison.rows.source)
    ]
    is_positive_used = decision.is_named or decision.threshold is not None
    return Changes(
        **vars(_change(comparison, shifts, labels, spread, "all rows", "")),
        measured_on=comparison.measured_on,
        threshold=decision.threshold,
        pos_label=labels[decision.thresholded] if is_positive_used else None,
        by_segment=by_segment,
        optimism=0.0,
        has_probabilities=task.has_probabilities and bool(labels),
        relative=None if labels or task.is_ranker else _relative(comparison, shifts),
    )


def _relative(comparison: Comparison, shifts: Floats) -> RelativeChange | None:
    values = comparison.reference[:, 0]
    if values.min() <= 0 <= values.max():
        return None
    relative, weight = shifts / np.abs(values), comparison.rows.weight
    weights = weight if np.ptp(weight) else None
    median, high = np.quantile(relative, [0.5, 0.99], weights=weights, method="inverted_cdf")
    return RelativeChange(float(median), float(high), float(relative.max()))


def shifts_in(comparison: Comparison) -> Floats:
    """Return by row how far the value moves, or the probability that moves most."""
    return np.asarray(np.abs(comparison.y_pred[0] - comparison.reference, order="F").max(axis=1))


def rows_by_segment(segments: Segments, source: Ints) -> Iterator[tuple[str, str, Ints]]:
    for name, values in segments.items():
        codes = values.codes[source]
        for code in np.flatnonzero(np.bincount(codes)):
            yield name, values.categories[code], np.flatnonzero(codes == code)


def with_optimism(changes: Changes, optimism: float) -> Changes:
    """Return the account with this added to its share, and to each segment's in proportion."""
    factor = 1 + optimism / (changes.share or np.inf)

    def raised(part: SegmentChange) -> dict[str, float]:
        figures = np.array([part.share, part.low, part.high]) + (factor - 1) * part.share
        figures = np.minimum(figures, 1.0) if part.by_class else figures
        return dict(zip(("share", "low", "high"), figures.tolist(), strict=True))

    by_segment = [replace(part, **raised(part)) for part in changes.by_segment]  # type: ignore[arg-type]
    added = optimism if changes.share else 0.0
    return replace(changes, by_segment=by_segment, optimism=added, **raised(changes))  # type: ignore[arg-type]


def changes_table(changes: Changes) -> pd.DataFrame:
    def row(part: SegmentChange) -> dict[str, object]:
        cells = {key: vars(part)[key] for key in SegmentChange.__annotations__ if key != "by_class"}
        for change in part.by_class:
            cells[f"{change.label} before"] = change.rate_before
            cells[f"{change.label} after"] = change.rate_after
        for change in part.by_class:
            cells |= {f"{change.label} to {to}": share for to, share in change.turns_into.items()}
        return cells

    table = pd.DataFrame(map(row, [changes, *changes.by_segment]))
    return table.fillna(dict.fromkeys(table.columns[len(SegmentChange.__annotations__) - 1 :], 0.0))


def _change(
    comparison: Comparison,
    shifts: Floats,
    labels: list[str],
    spread: float | None,
    segment: str,
    value: str,
) -> SegmentChange:
    curve, rows = comparison.changed(spread), comparison.rows
    share, (low, high) = float(curve.loss[0]), (float(end[0]) for end in curve.interval())
    weights = rows.weight if np.ptp(rows.weight) else None  # which would take a whole sort
    return SegmentChange(
        segment,
        value,
        int(np.count_nonzero(np.bincount(rows.source))),
        share,
        low,
        high,
        float(np.average(shifts, weights=weights)),
        float(np.quantile(shifts, 0.99, weights=weights, method="inverted_cdf")),
        float(shifts.max()),
        by_class(comparison, labels),
    )


def by_class(comparison: Comparison, labels: list[str]) -> list[ClassChange]:
    if not labels:
        return []
    before, after, n = comparison.answers, comparison.decision(comparison.y_pred[0]), len(labels)
    target, weight = comparison.rows.target, comparison.rows.weight / comparison.rows.weight.sum()
    moves = np.bincount(before * n + after, weight, n * n).reshape(n, n)
    counts, recalls = [None] * n, np.zeros((2, n))
    if target is not None:
        counts, totals = np.bincount(target, minlength=n).tolist(), np.bincount(target, weight, n)
        found = [np.bincount(target, weight * (y == target), n) for y in (before, after)]
        recalls = np.divide(found, totals, out=recalls, where=totals > 0)
    changes = []
    for code, (label, count) in enumerate(zip(labels, counts, strict=True)):
        others = [other for other in np.flatnonzero(moves[code]) if other != code]
        turns_into = {labels[other]: float(moves[code, other]) for other in others}
        rates = float(moves[code].sum()), float(moves[:, code].sum())
        was, now = recalls[:, code].tolist() if count else (None, None)
        changes.append(ClassChange(label, *rates, turns_into, count, was, now))
    return changes
