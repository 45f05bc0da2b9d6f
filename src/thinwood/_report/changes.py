"""From a comparison with the original to the account of what changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thinwood._report.summary import Changes, ClassChange, SegmentChange
from thinwood._search.comparison import Comparison
from thinwood._utils.arrays import Array


def changes_of(
    comparison: Comparison,
    classes: Array | None,
    segments: Mapping[str, pd.Categorical],
    optimism: float,
    has_probabilities: bool,
) -> Changes:
    """`comparison` holds one size."""
    labels = [] if classes is None else [str(label) for label in classes]
    spread, by_segment = comparison.spread if comparison.is_regression else None, []
    for name, values in segments.items():
        codes = values.codes[comparison.rows.source]
        for code in np.unique(codes):
            part = comparison.where(codes == code)
            by_segment.append(_change(part, labels, spread, name, values.categories[code]))
    whole, decision = _change(comparison, labels, spread, "all rows", ""), comparison.decision
    factor = 1 + optimism / (whole.share or np.inf)
    whole, *by_segment = (_raised(part, factor) for part in (whole, *by_segment))
    is_positive_used = decision.is_named or decision.threshold is not None
    return Changes(
        **vars(whole),
        measured_on=comparison.measured_on,
        threshold=decision.threshold,
        pos_label=labels[decision.thresholded] if is_positive_used else None,
        by_segment=by_segment,
        optimism=optimism if whole.share else 0.0,
        has_probabilities=has_probabilities and bool(labels),
    )


def changes_table(changes: Changes) -> pd.DataFrame:
    def row(part: SegmentChange) -> dict[str, Any]:
        cells = {key: vars(part)[key] for key in SegmentChange.__annotations__ if key != "by_class"}
        for own in part.by_class:
            cells[f"{own.label} before"], cells[f"{own.label} after"] = (
                own.rate_before,
                own.rate_after,
            )
        for own in part.by_class:
            cells |= {f"{own.label} to {other}": share for other, share in own.turns_into.items()}
        return cells

    table = pd.DataFrame(map(row, [changes, *changes.by_segment]))
    return table.fillna(dict.fromkeys(table.columns[len(SegmentChange.__annotations__) - 1 :], 0.0))


def _raised(change: SegmentChange, factor: float) -> SegmentChange:
    share = change.share * factor
    low, high = change.low + share - change.share, change.high + share - change.share
    if change.by_class:
        share, low, high = np.minimum([share, low, high], 1.0).tolist()
    return replace(change, share=share, low=low, high=high)


def _change(
    comparison: Comparison, labels: list[str], spread: float | None, segment: str, value: str
) -> SegmentChange:
    curve, rows = comparison.changed(spread), comparison.rows
    share, (low, high) = float(curve.loss[0]), (float(end[0]) for end in curve.interval())
    shifts = np.abs(comparison.y_pred[0] - comparison.reference).max(axis=1)
    return SegmentChange(
        segment,
        value,
        len(np.unique(rows.source)),
        share,
        low,
        high,
        float(np.average(shifts, weights=rows.weight)),
        float(np.quantile(shifts, 0.99, weights=rows.weight, method="inverted_cdf")),
        float(shifts.max()),
        by_class(comparison, labels),
    )


def by_class(comparison: Comparison, labels: list[str]) -> list[ClassChange]:
    if not labels:
        return []
    before, after = comparison.answers, comparison.decision(comparison.y_pred[0])
    target, weight = comparison.rows.target, comparison.rows.weight / comparison.rows.weight.sum()
    moves = np.zeros((len(labels), len(labels)))
    np.add.at(moves, (before, after), weight)
    found = []
    for code, label in enumerate(labels):
        others = [other for other in np.flatnonzero(moves[code]) if other != code]
        turns_into = {labels[other]: float(moves[code, other]) for other in others}
        rates = float(moves[code].sum()), float(moves[:, code].sum())
        change = ClassChange(label, *rates, turns_into, None if target is None else 0, None, None)
        if target is not None and (own := target == code).any():
            was, now = (np.average(y[own] == code, weights=weight[own]) for y in (before, after))
            change = replace(
                change, rows=int(own.sum()), recall_before=float(was), recall_after=float(now)
            )
        found.append(change)
    return found
