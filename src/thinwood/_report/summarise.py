"""From a search's result to its summary, with the account of what changed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._data.dataset import Dataset
from thinwood._models.registry import count_nodes
from thinwood._pool.combiner import LinearBlend
from thinwood._report.cautions import cautions
from thinwood._report.findings import words
from thinwood._report.summary import (
    Changes,
    ClassChange,
    Footprint,
    RowsSummary,
    Score,
    SegmentChange,
    Summary,
    Words,
)
from thinwood._report.wording import amount
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.curve import Curve
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats, Ints


class Kept(NamedTuple):
    """The members that were kept, as `PruneResult` shows them."""

    members: Ints
    weights: Floats
    names: list[str] | None
    details: dict[str, Any]


def kept_members(result: SearchResult) -> Kept:
    data, candidate = result.data, result.candidate
    if result.goal.distils or not isinstance(candidate, Subset):
        return Kept(np.zeros(0, np.int64), np.zeros(0), None, {})
    members, weights = candidate.choice.members, data.combiner.weights_of(candidate.choice)
    is_average = not (data.combiner.has_rounds or isinstance(candidate.choice, LinearBlend))
    return Kept(
        members.copy() if data.positions is None else data.positions[members],
        weights / (weights.sum() if is_average else 1),
        None if data.names is None else [data.names[member] for member in members],
        dict(candidate.choice.details),
    )


def linear_blend(result: SearchResult) -> LinearBlend | None:
    choice = result.candidate.choice if isinstance(result.candidate, Subset) else None
    return choice if isinstance(choice, LinearBlend) else None


def summarise(result: SearchResult, smaller: Any = None) -> Summary:
    """Returns the account of a result. `smaller` is the model built from it, if there is one."""
    data, goal, candidate, bound_by = result.data, result.goal, result.candidate, result.bound_by
    (curves, comparison), overlap, is_original = result.measure(), data.overlap, candidate.is_whole
    scores = {name: _score(curve, result) for name, curve in curves.items()}
    before, after, changes = Footprint(data.sample.n_members), Footprint(candidate.n_members), None
    if data.original:
        changes = _changes(data, comparison, result.optimism.get(CHANGED, 0.0))
        before, after = (
            Footprint(side.members, count_nodes(model), data.file_format.size(model))
            for side, model in ((before, data.model.snapshot()), (after, smaller))
        )
    metric, kept, blend = next(iter(curves)), kept_members(result), linear_blend(result)
    findings = [*result.findings, *candidate.findings, *data.findings, *result.plan.findings]
    is_drawn = bound_by is not None and bound_by.has_drawn_labels
    return Summary(
        model=data.model.adapter.name if data.original else None,
        method=result.reducer.name,
        size=(after.nodes or 0) if goal.distils and is_original else result.size,
        unit="nodes" if goal.distils else "members",
        members=kept.members.tolist(),
        names=kept.names,
        weights=kept.weights.tolist(),
        details=kept.details,
        before=before,
        after=after,
        rows=RowsSummary(
            data.sample.n_rows,
            overlap.kind,
            overlap.assumed,
            words(overlap.reason),
            data.leaky_step,
        ),
        metric=metric,
        scores=scores,
        measured_on=result.measured_on,
        rows_measured=result.n_rows_scored,
        tolerance=goal.tolerance,
        confidence=goal.confidence,
        rows_needed=result.rows_needed,
        max_nodes=goal.max_nodes,
        max_bytes=goal.max_bytes,
        max_latency=goal.max_latency,
        notes=[*map(words, findings), *cautions(result, scores, comparison, changes)],
        changes=changes,
        max_changed=goal.max_changed,
        bound_by=None if bound_by is None else bound_by.name,
        bound_at=None if bound_by is None else float(bound_by.limit),
        optimism=result.optimism.get(metric, 0.0),
        learn_from=result.plan.learn_from if goal.distils and not is_original else None,
        failures=[] if is_original else [*_unmet(result), *map(words, result.failures())],
        why_original=words(result.why_whole) if is_original and data.original else None,
        intercept=None if blend is None else blend.intercept.tolist(),
        words=Words(data.noun, data.settings.file_format.sized, is_drawn),
    )


def _unmet(result: SearchResult) -> Iterator[str]:
    for test in result.unmet:
        limit = "limit on changes" if test.name == CHANGED else "tolerance"
        allowed = amount(test.name, test.limit)
        yield f"Within the budget, it is not shown to meet the {limit} of {allowed}."


def _score(curve: Curve, result: SearchResult) -> Score:
    (low,), (high,) = curve.interval()
    figures = curve.whole[0], curve.kept[0, 0], curve.arbitrary[0, 0], curve.loss[0], low, high
    whole, kept, arbitrary, loss, low, high = map(float, figures)
    if optimism := result.optimism.get(curve.metric.name, 0.0):
        loss, low, high = curve.within_range(np.array([loss, low, high]) + optimism).tolist()
        # On validation rows, the score is a fact about the model that anyone can check.
        if result.data.validation is None:
            kept += -optimism if curve.metric.higher_is_better else optimism
    if result.candidate.is_whole:  # which may be larger than any size that was scored
        kept, loss, low, high = whole, 0.0, 0.0, 0.0
        arbitrary = whole if result.goal.distils else arbitrary
    return Score(
        whole, kept, arbitrary, loss, low, high, curve.best_member, curve.metric.higher_is_better
    )


def _changes(data: Dataset, comparison: Comparison, optimism: float) -> Changes:
    """Returns the account of what changed. `comparison` holds one size."""
    labels = [] if data.task.classes is None else [str(label) for label in data.task.classes]
    spread, by_segment = comparison.spread if comparison.is_regression else None, []
    for name, values in data.segments.items():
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
        has_probabilities=data.task.has_probabilities and bool(labels),
    )


def changes_table(changes: Changes) -> pd.DataFrame:
    def row(part: SegmentChange) -> dict[str, Any]:
        cells = {key: vars(part)[key] for key in SegmentChange.__annotations__ if key != "by_class"}
        for change in part.by_class:
            cells[f"{change.label} before"] = change.rate_before
            cells[f"{change.label} after"] = change.rate_after
        for change in part.by_class:
            cells |= {f"{change.label} to {to}": share for to, share in change.turns_into.items()}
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
    changes = []
    for code, label in enumerate(labels):
        others = [other for other in np.flatnonzero(moves[code]) if other != code]
        turns_into = {labels[other]: float(moves[code, other]) for other in others}
        rates = float(moves[code].sum()), float(moves[:, code].sum())
        change = ClassChange(label, *rates, turns_into, None if target is None else 0, None, None)
        if target is not None and (rows := target == code).any():
            was, now = (np.average(y[rows] == code, weights=weight[rows]) for y in (before, after))
            change = replace(
                change, rows=int(rows.sum()), recall_before=float(was), recall_after=float(now)
            )
        changes.append(change)
    return changes
