"""Signs in a result's own scores that they should not be taken at face value."""

from collections.abc import Iterator, Mapping

import numpy as np

from thinwood._report.summary import Score
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import Goal

_MEMBERS_FOR_STEADY_ESTIMATES = 50
_SUSPICIOUS_TOLERANCE = 0.2


def cautions(study: Evaluator, goal: Goal, scores: Mapping[str, Score]) -> Iterator[str]:
    if study.basis == "training":
        yield f"There is no estimate because {study.why_no_estimate}."
    if study.basis == "out-of-bag" and study.sample.n_members < _MEMBERS_FOR_STEADY_ESTIMATES:
        yield "With so few members, out-of-bag estimates are rough. Validation rows do better."
    metric = study.metrics[0]
    if metric.note:
        yield metric.note
    if (
        goal.tolerance
        and goal.confidence is None
        and scores[metric.name].loss_high > 3 * goal.tolerance
    ):
        yield (
            "These rows measure the loss only roughly, and it may be well above the tolerance. "
            "Set a confidence to make the tolerance a promise."
        )
    if goal.tolerance and metric.perfect == 1 and goal.tolerance >= _SUSPICIOUS_TOLERANCE:
        yield f"Caution: the tolerance is {100 * goal.tolerance:g} points. Half a point is 0.005."
    if (
        study.basis != "training"
        and (log_loss := scores.get("log_loss"))
        and log_loss.loss_low > log_loss.whole / 2
    ):
        yield "Caution: log-loss is far worse. If probabilities matter, make it the metric."
    if "rmse" in scores:
        target, weight = study.scored.target, study.scored.weight
        spread = np.sqrt(
            np.average((target - np.average(target, weights=weight)) ** 2, weights=weight)
        )
        if scores["rmse"].whole > spread:
            yield (
                f"Caution: the whole ensemble's RMSE is above the {spread:.4g} of always guessing "
                "the mean. Check that the target has the model's scale, and that the columns match."
            )
        return
    totals, accuracy = (
        np.bincount(study.scored.target, study.scored.weight),
        scores["accuracy"].whole,
    )
    if accuracy < (commonest := totals.max() / totals.sum()):
        yield (
            f"Caution: the whole ensemble's accuracy is below the {commonest:.4f} of always "
            "guessing the commonest class. Check that the labels and columns match the rows."
        )
    best = max(accuracy, scores["accuracy"].kept, scores["accuracy"].best_member or 0)
    if best == 1 and study.basis != "training":
        yield "Caution: some members make no mistake. Check that they never saw these labels."
