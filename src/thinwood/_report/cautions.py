"""Signs in a result's own scores that they should not be taken at face value."""

from collections.abc import Iterator, Mapping

import numpy as np

from thinwood._report.summary import Score
from thinwood._search.evaluator import Evaluator
from thinwood._search.search import SearchResult

_MEMBERS_FOR_STEADY_ESTIMATES = 50
_SUSPICIOUS_TOLERANCE = 0.2


def cautions(found: SearchResult, scores: Mapping[str, Score]) -> Iterator[str]:
    yield from _about_the_estimate(found, scores)
    yield from _about_the_rows(found.evaluator, scores)
    evaluator, score = found.evaluator, scores[found.evaluator.data.metrics[0].name]
    if evaluator.reducer.makes_new_trees and not evaluator.resampling.why_no_estimate:
        gain = (score.kept - score.arbitrary) * (1 if score.higher_is_better else -1)
        if found.goal.tolerance is not None if found.candidate.is_whole else gain < 0:
            yield "Try prune as well: here, dropping whole members may do better."


def _about_the_estimate(found: SearchResult, scores: Mapping[str, Score]) -> Iterator[str]:
    data, resampling, goal = found.evaluator.data, found.evaluator.resampling, found.goal
    if resampling.why_no_estimate:
        yield f"There is no estimate because {resampling.why_no_estimate}."
    if resampling.name == "out-of-bag" and data.sample.n_members < _MEMBERS_FOR_STEADY_ESTIMATES:
        yield "With so few members, out-of-bag estimates are rough. Validation rows do better."
    metric = data.metrics[0]
    if metric.note:
        yield metric.note
    highest = scores[metric.name].loss_high
    if goal.tolerance and goal.confidence is None and highest > 3 * goal.tolerance:
        yield (
            "These rows measure the loss only roughly, and it may be well above the tolerance. "
            "Set a confidence to make the tolerance a promise."
        )
    if goal.tolerance and metric.perfect == 1 and goal.tolerance >= _SUSPICIOUS_TOLERANCE:
        yield f"Caution: the tolerance is {100 * goal.tolerance:g} points. Half a point is 0.005."
    log_loss = scores.get("log_loss")
    if not resampling.why_no_estimate and log_loss and log_loss.loss_low > log_loss.whole / 2:
        yield "Caution: log-loss is far worse. If probabilities matter, make it the metric."


def _about_the_rows(evaluator: Evaluator, scores: Mapping[str, Score]) -> Iterator[str]:
    scored = evaluator.data.scored
    if "rmse" in scores:
        target, weight = scored.target, scored.weight
        spread = np.sqrt(np.cov(target, aweights=weight, bias=True))
        if scores["rmse"].whole > spread:
            yield (
                f"Caution: the whole ensemble's RMSE is above the {spread:.4g} of always guessing "
                "the mean. Check that the target has the model's scale, and that the columns match."
            )
        return
    totals, accuracy = np.bincount(scored.target, scored.weight), scores["accuracy"].whole
    if accuracy < (commonest := totals.max() / totals.sum()):
        yield (
            f"Caution: the whole ensemble's accuracy is below the {commonest:.4f} of always "
            "guessing the commonest class. Check that the labels and columns match the rows."
        )
    best = max(accuracy, scores["accuracy"].kept, scores["accuracy"].best_member or 0)
    if best == 1 and not evaluator.resampling.why_no_estimate:
        yield "Caution: some members make no mistake. Check that they never saw these labels."
