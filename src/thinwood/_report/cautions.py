"""Signs in a result's own scores that they should not be taken at face value."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._files.exports import Exported
from thinwood._metrics.base import Targets, auc_replicates
from thinwood._pool.sample import Block, target_outputs
from thinwood._report.findings import words
from thinwood._report.summary import Changes, Score
from thinwood._search.comparison import Comparison
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import listing

_MEMBERS_FOR_STEADY_ESTIMATES = 50
_SUSPICIOUS_TOLERANCE = 0.2
_MANY_CHANGES, _LARGE_DIFFERENCE = 0.03, 0.15
_FEW_COPIES = 0.02
_RANKS_WELL = 0.65
_IDLE, _TELLING = 2.5, 8  # a correlation with the target, in standard errors
_WORSE_THAN_THE_MEAN = 1.5  # times its squared error


def cautions(
    result: SearchResult,
    scores: Mapping[str, Score],
    comparison: Comparison,
    changes: Changes | None,
) -> Iterator[str]:
    data, goal, is_original = result.data, result.goal, result.candidate.is_whole
    if goal.distils and changes is not None and not is_original:
        yield _what_was_learnt(result.plan, changes)
    if data.settings.threshold is not None and not isinstance(data.settings.file_format, Exported):
        yield "The model's own predict ignores the threshold, so apply it to the probabilities."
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
    if goal.distils and not result.plan.scoring.why_no_estimate:
        score = next(iter(scores.values()))
        gain = (score.kept - score.arbitrary) * (1 if score.higher_is_better else -1)
        if goal.tolerance is not None if is_original else gain < 0:
            yield f"Try prune as well: here, dropping {data.noun}s may do better."


def _what_was_learnt(plan: Plan, changes: Changes) -> str:
    is_many = changes.share >= (_MANY_CHANGES if changes.by_class else _LARGE_DIFFERENCE)
    if plan.learn_from == "labels":
        advice = " To stay closer to the original, set learn_from to 'model'." if is_many else ""
        return f"The new trees learnt from the labels.{advice}"
    because = f", as {words(plan.why_model)}" if plan.why_model else ""
    sentence = f"The new trees imitate the original{because}."
    if is_many and plan.facts.forest and plan.data.sample.is_labelled:
        sentence += (
            " With learn_from set to 'labels' it would be a new model, which may score higher."
        )
    return sentence


def _about_the_estimate(result: SearchResult, scores: Mapping[str, Score]) -> Iterator[str]:
    data, scoring, goal = result.data, result.plan.scoring, result.goal
    if scoring.why_no_estimate:
        yield f"There is no estimate of the scores because {words(scoring.why_no_estimate)}."
    if scoring.name == "out-of-bag" and data.sample.n_members < _MEMBERS_FOR_STEADY_ESTIMATES:
        yield f"With so few {data.noun}s, out-of-bag scores are rough. Validation rows do better."
    metric = data.metrics[0]
    if metric.note:
        yield metric.note
    if goal.tolerance and metric.perfect == 1 and goal.tolerance >= _SUSPICIOUS_TOLERANCE:
        yield f"The tolerance is {100 * goal.tolerance:g} points. Half a point is 0.005."
    if (log_loss := scores.get("log_loss")) and log_loss.loss_low > log_loss.whole / 2:
        yield "Log-loss is far worse. If probabilities matter, make it the metric."


def _about_the_rows(
    plan: Plan, scores: Mapping[str, Score], comparison: Comparison
) -> Iterator[str]:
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
    """Names any columns that predict nothing, as they spoil the average that is the baseline."""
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
    """Returns (6, members, outputs) sums of 1, x, xx, xy, y and yy, for outputs x and targets y."""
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
