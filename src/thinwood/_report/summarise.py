"""From a search's result to its summary."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from thinwood._data.model_dataset import ModelDataset
from thinwood._models.model import Model
from thinwood._models.registry import count_nodes
from thinwood._pool.combiner import LinearBlend
from thinwood._report.cautions import cautions
from thinwood._report.changes import changes_of
from thinwood._report.summary import Footprint, RowsSummary, Score, Summary, Words
from thinwood._report.wording import amount
from thinwood._search.comparison import CHANGED
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.failures import failures
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats, Ints


class Kept(NamedTuple):
    """See `PruneResult`."""

    members: Ints
    weights: Floats
    names: list[str] | None
    details: dict[str, Any]


def kept_members(found: SearchResult) -> Kept:
    data, candidate = found.evaluator.data, found.candidate
    if found.evaluator.reducer.makes_new_trees or not isinstance(candidate, Subset):
        return Kept(np.zeros(0, np.int64), np.zeros(0), None, {})
    members, weights = candidate.choice.members, data.combiner.weights_of(candidate.choice)
    is_average = not (data.combiner.has_rounds or isinstance(candidate.choice, LinearBlend))
    return Kept(
        members.copy() if data.positions is None else data.positions[members],
        weights / (weights.sum() if is_average else 1),
        None if data.names is None else [data.names[member] for member in members],
        dict(candidate.choice.details),
    )


def linear_blend(found: SearchResult) -> LinearBlend | None:
    choice = found.candidate.choice if isinstance(found.candidate, Subset) else None
    return choice if isinstance(choice, LinearBlend) else None


def summarise(found: SearchResult, fitted: Model | None, model: Any) -> Summary:
    """`model` is the smaller one, where there is a `fitted` original."""
    evaluator, goal, candidate = found.evaluator, found.goal, found.candidate
    reducer, data, overlap = evaluator.reducer, evaluator.data, evaluator.data.overlap
    curves, comparison = measure_result(found)
    scores = {name: _score(curve, found) for name, curve in curves.items()}
    metric, changes, bound_by = next(iter(curves)), None, found.bound_by
    if isinstance(data, ModelDataset):
        classes, optimism = data.sample.outputs.classes, found.optimism.get(CHANGED, 0.0)
        changes = changes_of(comparison, classes, data.segments, optimism, data.has_probabilities)
    before, after = Footprint(data.sample.n_members), Footprint(candidate.n_members)
    if fitted is not None and isinstance(data, ModelDataset):
        before, after = (
            Footprint(side.members, count_nodes(measured), data.file_format.size(measured))
            for side, measured in ((before, fitted.snapshot()), (after, model))
        )
    kept, is_original = kept_members(found), reducer.makes_new_trees and candidate.is_whole
    blend = linear_blend(found)
    notes = [*found.notes, *candidate.notes, *data.notes, *reducer.notes]
    return Summary(
        model=None if fitted is None else fitted.adapter.name,
        method=reducer.name,
        size=(after.nodes or 0) if is_original else found.size,
        unit=reducer.unit,
        members=kept.members.tolist(),
        names=kept.names,
        weights=kept.weights.tolist(),
        details=kept.details,
        before=before,
        after=after,
        rows=RowsSummary(
            data.sample.n_rows, overlap.kind, overlap.assumed, overlap.reason, data.disguised_by
        ),
        metric=metric,
        scores=scores,
        measured_on=measured_on(evaluator),
        rows_measured=int(evaluator.resampling.scored_rows.sum()),
        tolerance=goal.tolerance,
        confidence=goal.confidence,
        rows_needed=found.rows_needed,
        max_nodes=goal.max_nodes,
        max_bytes=goal.max_bytes,
        max_latency=goal.max_latency,
        notes=[*notes, *cautions(found, scores, comparison, changes)],
        changes=changes,
        max_changed=goal.max_changed,
        bound_by=None if bound_by is None else bound_by.name,
        bound_at=None if bound_by is None else float(bound_by.limit),
        optimism=found.optimism.get(metric, 0.0),
        learn_from=None if candidate.is_whole else reducer.learn_from,
        failures=[] if candidate.is_whole else [*_unmet(found), *failures(evaluator, found.size)],
        why_original=found.why_whole if candidate.is_whole and data.has_original else None,
        intercept=None if blend is None else blend.intercept.tolist(),
        words=Words(data.noun, data.settings.file_format.sized),
    )


def _unmet(found: SearchResult) -> Iterator[str]:
    for test in found.unmet:
        limit = "limit on changes" if test.name == CHANGED else "tolerance"
        allowed = amount(test.name, test.limit)
        yield f"Within the budget, it is not shown to meet the {limit} of {allowed}."


def measure_result(found: SearchResult) -> Measured:
    curves, comparison = found.evaluator.measure([found.size])
    if found.candidate.is_whole:  # which no size that is tried may be
        same = comparison.reference[None]
        comparison = replace(comparison, y_pred=same, is_whole=np.ones(1, bool))
    return Measured(curves, comparison)


def measured_on(evaluator: Evaluator) -> str:
    """The rows behind the leading curve."""
    is_scored = evaluator.data.scored.is_labelled
    return evaluator.resampling.name if is_scored else evaluator.comparer.measured_on


def _score(curve: Curve, found: SearchResult) -> Score:
    (low,), (high,) = curve.interval()
    figures = curve.whole[0], curve.kept[0, 0], curve.arbitrary[0, 0], curve.loss[0], low, high
    whole, kept, arbitrary, loss, low, high = map(float, figures)
    if optimism := found.optimism.get(curve.metric.name, 0.0):
        loss, low, high = curve.within_range(np.array([loss, low, high]) + optimism).tolist()
        # On validation rows, the score is a fact about the model that anyone can check.
        if found.evaluator.data.validation is None:
            kept += -optimism if curve.metric.higher_is_better else optimism
    if found.candidate.is_whole:  # which may be larger than any size that was scored
        kept, loss, low, high = whole, 0.0, 0.0, 0.0
        arbitrary = whole if found.evaluator.reducer.makes_new_trees else arbitrary
    return Score(
        whole, kept, arbitrary, loss, low, high, curve.best_member, curve.metric.higher_is_better
    )
