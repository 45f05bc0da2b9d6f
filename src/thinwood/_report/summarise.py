"""From a search's result to its summary: its scores, what changed, and any cautions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._export.result import LEFT_OUT
from thinwood._files.exports import Exported
from thinwood._metrics.base import Targets, auc_replicates
from thinwood._models.registry import count_nodes, parse
from thinwood._pool.combiner import LinearBlend
from thinwood._pool.sample import Block, target_outputs
from thinwood._program.folding import fold
from thinwood._program.narrowing import columns_read
from thinwood._report import summary
from thinwood._report.changes import changes_in, with_optimism
from thinwood._report.findings import words
from thinwood._report.summary import Changes, Footprint, Score
from thinwood._report.text import amount, percent
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.curve import Curve
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError, ThinwoodError, listing

_MEMBERS_FOR_STEADY_ESTIMATES = 50
_SUSPICIOUS_TOLERANCE = 0.2
_MANY_CHANGES, _LARGE_DIFFERENCE = 0.03, 0.15
_STUDENTS = {"nodes": "trees", "weights": "network"}
_NOT_EXPORTED = "It cannot be exported as it is."
_FEW_COPIES = 0.02
_RANKS_WELL = 0.65
_IDLE, _TELLING = 2.5, 8  # a correlation with the target, in standard errors
_WORSE_THAN_THE_MEAN = 1.5  # times its squared error


class Kept(NamedTuple):
    """The members that were kept, as `PruneResult` shows them."""

    members: Ints
    weights: Floats
    names: list[str] | None
    details: dict[str, Any]
    intercept: Floats | None = None  # of a linear blend


def kept_members(result: SearchResult) -> Kept:
    data, candidate = result.data, result.candidate
    if result.goal.distils or not isinstance(candidate, Subset):
        return Kept(np.zeros(0, np.int64), np.zeros(0), None, {})
    choice = candidate.choice
    members, weights = choice.members, data.combiner.weights_of(choice)
    intercept = choice.intercept if isinstance(choice, LinearBlend) else None
    is_average = intercept is None and not data.combiner.has_rounds
    return Kept(
        members.copy() if data.positions is None else data.positions[members],
        weights / (weights.sum() if is_average else 1),
        None if data.names is None else [data.names[member] for member in members],
        dict(choice.details),
        intercept,
    )


def summarise(
    result: SearchResult, smaller: Any, rival: SearchResult | None = None
) -> summary.Summary:
    """Return the account of a result. `smaller` is the model built from it, if there is one."""
    data, goal, overlap = result.data, result.goal, result.data.overlap
    candidate, bound_by = result.candidate, result.bound_by
    is_original, is_black_box = candidate.is_whole, result.plan.facts.is_black_box
    curves, comparison = result.measure()
    scores = {name: _score(curve, result) for name, curve in curves.items()}
    before, after = Footprint(data.sample.n_members), Footprint(candidate.n_members)
    changes = None
    if data.original:
        changes = changes_in(comparison, class_names(data), data.segments, data.task)
        changes = with_optimism(changes, result.optimism.get(CHANGED, 0.0))
        before = _with_counts(
            result, _of_original(data), None if is_black_box else data.model.snapshot()
        )
        after = before if is_original else _footprint(result, smaller)
    metric, kept = next(iter(curves)), kept_members(result)
    findings = [*result.findings, *candidate.findings, *data.findings, *result.plan.findings]
    n_rows, why = data.sample.n_rows, words(overlap.reason)
    export, about_export = _about_the_export(result, smaller)
    if export and not is_original:  # which may spend the rest of a budget on branches
        after = replace(after, bytes=export["bytes"])
    unexported = [
        note for note in about_export if note.startswith(_NOT_EXPORTED) and not is_original
    ]
    is_drawn = bound_by is not None and bound_by.has_drawn_labels
    return summary.Summary(
        model=data.model.adapter.name if data.original else None,
        method=result.reducer.name,
        size=(after.nodes or 0) if goal.distils and is_original else result.size,
        unit="nodes" if goal.distils and is_original else result.reducer.unit,
        members=kept.members.tolist(),
        names=kept.names,
        weights=kept.weights.tolist(),
        details=kept.details,
        before=before,
        after=after,
        rows=summary.RowsSummary(n_rows, overlap.kind, overlap.assumed, why, data.leaky_step),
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
        max_comparisons=goal.max_comparisons,
        max_features=goal.max_features,
        features=None if goal.max_features is None else features_of(data, smaller),
        export=export,
        notes=[
            *map(words, findings),
            *(note for note in about_export if note not in unexported),
            *_if_no_smaller(result, before, after),
            *_cautions(result, scores, comparison, changes),
        ],
        changes=changes,
        max_changed=goal.max_changed,
        bound_by=None if bound_by is None else bound_by.name,
        bound_at=None if bound_by is None else float(bound_by.limit),
        optimism=result.optimism.get(metric, 0.0),
        learn_from=result.plan.learn_from if goal.distils and not is_original else None,
        failures=[]
        if is_original
        else [*_unmet(result), *map(words, result.failures()), *unexported],
        why_original=words(result.why_whole) if is_original and data.original else None,
        intercept=None if kept.intercept is None else kept.intercept.tolist(),
        closeness=result.closeness and summary.Closeness(**result.closeness._asdict()),
        student=_STUDENTS[result.reducer.unit] if goal.distils and not is_original else None,
        runner_up=alternative(result.runner_up),
        rival=alternative(rival, "retrained"),
        words=summary.Words(data.noun, data.settings.file_format.sized, is_drawn, is_black_box),
    )


def alternative(result: SearchResult | None, kind: str = "") -> summary.Alternative | None:
    if result is None or result.candidate.is_whole:
        return None
    curves, comparison = result.measure()
    model = result.data.model.with_ensemble(result.candidate.build())
    scores = {name: _score(curve, result).kept for name, curve in curves.items()}
    changed = float(comparison.changed().loss[0]) + result.optimism.get(CHANGED, 0.0)
    return summary.Alternative(
        kind or _STUDENTS[result.reducer.unit], _footprint(result, model), scores, changed
    )


def _footprint(result: SearchResult, model: Any) -> Footprint:
    candidate, n_bytes = result.candidate, result.data.file_format.size(model)
    size = Footprint(candidate.n_members, count_nodes(model), n_bytes, candidate.n_weights)
    return _with_counts(result, size, model)


def _with_counts(result: SearchResult, size: Footprint, model: Any) -> Footprint:
    if model is not None and result.goal.max_comparisons is not None:
        size = replace(size, comparisons=parse(model).lower().n_comparisons)
    if result.goal.max_features is not None:
        size = replace(size, columns=len(features_of(result.data, model)))
    return size


def features_of(data: Dataset, model: Any) -> list[Any]:
    """Return the names or the positions of the input columns that a model may read."""
    X = data.verifier.X
    names = list(X.columns) if hasattr(X, "columns") else list(range(X.shape[1]))
    with suppress(InputError, InputTypeError):
        return [names[at] for at in columns_read(fold(parse(model).lower()))]
    return names


def _about_the_export(result: SearchResult, model: Any) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the account of the C that will be shipped, and sentences on it."""
    format = result.data.file_format
    if not (isinstance(format, Exported) and format.name == "c"):
        return None, []
    if not ((language := format.language()).cpu or language.input_type):
        return None, [LEFT_OUT] * (result.goal.max_bytes is not None)
    if result.candidate.is_whole and result.goal.distils:
        format = cast(Exported, format.with_leaf_bits(None))
    try:
        export = format.trial(model)
    except (InputError, InputTypeError) as error:
        return None, [f"{_NOT_EXPORTED} {error}"]
    sentences = [export.on_the_processor()] if export.cpu else []
    if export.scales:
        is_scored = result.goal.distils and not result.candidate.is_whole
        counted = "are those of the export" if is_scored else "are those of this model"
        what = "of its decisions" if result.data.task.has_classes else "of their spread"
        sentences.append(
            f"In {export.dtype}, the export differs from this model by "
            f"{percent(export.changed or 0)} {what} on the rows given. The scores {counted}."
        )
    return {key: value for key, value in export.to_dict().items() if key != "paths"}, sentences


def _of_original(data: Dataset) -> Footprint:
    """Return the original's size. The pickle of a function, say, would not hold all of it."""
    model, n_members = data.model.snapshot(), data.sample.n_members
    if not data.model.adapter.is_black_box:
        format = data.file_format
        with suppress(InputError):  # it may need doubles, which the processor lacks
            return Footprint(n_members, count_nodes(model), format.size(model))
        return Footprint(n_members, count_nodes(model), format.for_rough_sizes().size(model))
    if not hasattr(model, "__sklearn_tags__"):
        return Footprint(n_members)
    try:
        return Footprint(n_members, count_nodes(model), data.file_format.size(model))
    except ThinwoodError:  # it cannot be written in this format
        return Footprint(n_members, count_nodes(model))


def _if_no_smaller(result: SearchResult, before: Footprint, after: Footprint) -> list[str]:
    is_student = result.goal.distils and not result.candidate.is_whole
    if (
        is_student
        and before.bytes
        and (after.bytes or 0) >= before.bytes
        and result.plan.facts.is_black_box
    ):
        return ["The student is no smaller than the original, which you may prefer to keep."]
    return []


def _unmet(result: SearchResult) -> Iterator[str]:
    for test in result.unmet:
        limit = "limit on changes" if test.name == CHANGED else "tolerance"
        allowed = amount(test.name, test.limit)
        yield f"Within the budget, it is not shown to meet the {limit} of {allowed}."


def _score(curve: Curve, result: SearchResult) -> Score:
    (low,), (high,) = curve.interval()
    is_gain = curve.metric.higher_is_better
    figures = curve.whole[0], curve.kept[0, 0], curve.arbitrary[0, 0], curve.loss[0], low, high
    whole, kept, arbitrary, loss, low, high = map(float, figures)
    if optimism := result.optimism.get(curve.metric.name, 0.0):
        loss, low, high = curve.within_range(np.array([loss, low, high]) + optimism).tolist()
        # On validation rows, the score is a fact about the model that anyone can check.
        if result.data.validation is None:
            kept += -optimism if is_gain else optimism
    if result.candidate.is_whole:  # which may be larger than any size that was scored
        kept, loss, low, high = whole, 0.0, 0.0, 0.0
        arbitrary = whole if result.goal.distils and not np.isnan(arbitrary) else arbitrary
    return Score(whole, kept, arbitrary, loss, low, high, curve.best_member, is_gain)


def class_names(data: Dataset) -> list[str]:
    return [] if data.task.classes is None else [str(label) for label in data.task.classes]


def _cautions(
    result: SearchResult, scores: dict[str, Score], comparison: Comparison, changes: Changes | None
) -> Iterator[str]:
    """Yield the signs in a result's scores that they should not be taken at face value."""
    data, goal, is_original = result.data, result.goal, result.candidate.is_whole
    if goal.distils and changes is not None and not is_original:
        yield _what_was_learnt(result, changes)
    if data.settings.threshold is not None and not isinstance(data.settings.file_format, Exported):
        yield "Caution: the model's predict ignores the threshold. Apply it to the probabilities."
    if data.copies is not None:
        n_rows, n_distinct = len(data.copies), data.copies.max() + 1
        if n_distinct < (1 - _FEW_COPIES) * n_rows:
            yield f"{n_rows - n_distinct:,} rows are copies of others. No copy scores another."
    if not data.scored.is_labelled:
        return
    yield from _about_the_estimate(result, scores)
    yield from _about_the_rows(result.plan, scores, comparison)
    if data.original is None:
        yield from _about_the_columns(data)
    if goal.distils and not (result.plan.scoring.why_no_estimate or result.plan.facts.is_black_box):
        score = next(iter(scores.values()))
        gain = (score.kept - score.arbitrary) * (1 if score.higher_is_better else -1)
        if goal.tolerance is not None if is_original else gain < 0:
            yield f"Try prune as well: here, dropping {data.noun}s may do better."


def _what_was_learnt(result: SearchResult, changes: Changes) -> str:
    plan = result.plan
    is_many = changes.share >= (_MANY_CHANGES if changes.by_class else _LARGE_DIFFERENCE)
    if plan.learn_from == "labels":
        advice = " To stay closer to the original, set learn_from to 'model'." if is_many else ""
        also = "the teacher's answers and " if plan.facts.is_black_box else ""
        return f"The student learnt from {also}the labels.{advice}"
    because = f", as {words(plan.why_model)}" if plan.why_model else ""
    sentence = f"The student was distilled from the teacher's answers alone{because}."
    if is_many and plan.facts.forest and plan.data.sample.is_labelled:
        advice = "With learn_from set to 'labels' it would be a new model, which may score higher."
        return f"{sentence} {advice}"
    return sentence


def _about_the_estimate(result: SearchResult, scores: dict[str, Score]) -> Iterator[str]:
    data, scoring, goal = result.data, result.plan.scoring, result.goal
    if scoring.why_no_estimate:
        yield f"There is no estimate of the scores because {words(scoring.why_no_estimate)}."
    if scoring.name == "out-of-bag" and data.sample.n_members < _MEMBERS_FOR_STEADY_ESTIMATES:
        yield f"With so few {data.noun}s, out-of-bag scores are rough. Validation rows do better."
    metric = data.metrics[0]
    if metric.note:
        yield metric.note
    if goal.tolerance and metric.perfect == 1 and goal.tolerance >= _SUSPICIOUS_TOLERANCE:
        yield f"Caution: the tolerance is {100 * goal.tolerance:g} points. Half a point is 0.005."
    if (log_loss := scores.get("log_loss")) and log_loss.loss_low > log_loss.whole / 2:
        yield "Caution: log-loss is far worse. If probabilities matter, make it the metric."


def _about_the_rows(plan: Plan, scores: dict[str, Score], comparison: Comparison) -> Iterator[str]:
    scored, why = plan.data.scored, plan.data.why_imitate
    original = "original" if plan.data.original else "plain average"
    if "rmse" in scores:
        target, weight = scored.target, scored.weight
        spread = np.sqrt(np.cov(target, aweights=weight, bias=True))
        if why and why.code == "off_level":
            yield f"The result follows the original, as {words(why)}. Scores ignore these."
        if scores["rmse"].whole > spread and plan.data.task.objective.fits_mean:
            yield (
                f"Caution: the {original}'s RMSE is above the {spread:.4g} of always guessing "
                "the mean. Check that the target has the model's scale, and that the columns match."
            )
        return
    if "accuracy" not in scores:
        return
    totals, accuracy = np.bincount(scored.target, scored.weight), scores["accuracy"].whole
    commonest = totals.max() / totals.sum()
    if commonest == 1:
        yield "The rows that score it are all of one class."
    elif accuracy < commonest and not _ranks_well(comparison, bool(why)):
        yield (
            f"Caution: the {original}'s accuracy is below the {commonest:.4f} of always "
            "guessing the commonest class. Check that the labels and columns match the rows."
        )
    best = max(accuracy, scores["accuracy"].kept, scores["accuracy"].best_member or 0)
    if best == 1 and not plan.scoring.why_no_estimate:
        yield "Caution: a model makes no mistake here. Check that it never saw these labels."


def _about_the_columns(data: Dataset) -> Iterator[str]:
    """Name any columns that predict nothing, as they spoil the average that is the baseline."""
    sums = data.sample.sum(partial(_moments, data.sample.target.mean()), "Checking the columns")
    x, xx, xy, y, yy = sums[1:] / sums[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = (xy - x * y).sum(1) / np.sqrt((xx - x * x).sum(1) * (yy - y * y).sum(1))
    evidence = np.nan_to_num(correlation) * np.sqrt(data.sample.n_rows)
    is_idle = (evidence < _IDLE) & (evidence.max() > _TELLING)
    if not data.task.has_classes:  # values may follow the target on another scale
        errors = (xx - 2 * xy + yy)[:, 0] / (yy - y * y)[:, 0]
        is_idle |= (errors > _WORSE_THAN_THE_MEAN) & (errors.min() < 1)
    if is_idle.any():
        columns = np.array(data.names or range(len(is_idle)))[is_idle]
        yield (
            f"Caution: the columns {listing(columns)} predict the target no better than a constant "
            "does. If they are no members, leave them out, as they spoil the plain average."
        )


def _moments(centre: float, block: Block) -> Floats:
    """Return (6, members, outputs) sums of 1, x, xx, xy, y and yy, for outputs x and targets y."""
    x, y = block.outputs, target_outputs(block.target, block.outputs.shape[2])[None]
    x, y = (x - centre, y - centre) if x.shape[2] == 1 else (x, y)
    terms = np.broadcast_arrays(np.ones_like(y), x, x * x, x * y, y, y * y)
    return np.array([np.einsum("mrk,r->mk", term, block.weight) for term in terms])


def _ranks_well(comparison: Comparison, is_tilted: bool) -> bool:
    """Whether the original ranks rows well, as one does that gave up accuracy for a rare class."""
    if comparison.rows.target is None:
        return is_tilted
    targets = Targets.whole(comparison.rows.target, comparison.rows.weight)
    return bool(auc_replicates(targets, comparison.reference)[0] >= _RANKS_WELL)
