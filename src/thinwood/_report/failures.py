"""Signs that a result is ruined, however good its leading figure. They go in the verdict."""

from collections.abc import Iterator, Mapping

import numpy as np

from thinwood._metrics.base import Targets
from thinwood._pool.outputs import target_outputs
from thinwood._report.summary import Changes, Score
from thinwood._report.wording import BY_OWN_PROBABILITIES
from thinwood._search.comparison import Comparison
from thinwood._search.criteria import class_guards
from thinwood._search.dataset import Dataset
from thinwood._search.scoring import standard_error
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import listing

_ALL_BUT_LOST = 0.1  # of the rows that the original gives a class
_FEWEST_ROWS_TO_MISS = 3
# Of what its guard allows.
_TIMES_THE_DEFAULT = {"recall": 2, "agreement": 2, "roc_auc": 5, "average_precision": 5}


def failures(
    found: SearchResult, comparison: Comparison, changes: Changes, scores: Mapping[str, Score]
) -> Iterator[str]:
    if found.candidate.is_whole:
        return
    evaluator, y_pred = found.evaluator, comparison.y_pred[0]
    if evaluator.reducer.makes_new_trees:  # the model returned need not be like those of the folds
        (y_pred,) = evaluator.comparer.of_one(found.candidate)
    decided = y_pred[:, 0] if comparison.is_regression else comparison.decision(y_pred)
    if changes.by_class:
        n_before = np.bincount(comparison.answers, minlength=len(changes.by_class))
        lost = [
            own.label
            for code, own in enumerate(changes.by_class)
            if n_before[code] >= _FEWEST_ROWS_TO_MISS
            and (own.rate_after <= _ALL_BUT_LOST * own.rate_before or code not in decided)
        ]
        if lost:
            named = f"class{'es' * (len(lost) > 1)} {listing(lost)}"
            yield f"It loses the {named}, which it never or hardly ever predicts."
        else:
            yield from _large_losses(evaluator.data, comparison)
    is_flat = np.ptp(comparison.reference, axis=0).any() and not np.ptp(y_pred, axis=0).any()
    if not np.ptp(decided) and (np.ptp(comparison.answers) or is_flat):
        yield "It is no better than a constant: it gives every row the same answer."
    elif comparison.rows.target is not None and not evaluator.resampling.why_no_estimate:
        metric = evaluator.data.metrics[0]
        score, constant = scores[metric.name], _best_constant(found)
        # A model that was tilted toward a rare class gave up accuracy on purpose.
        is_worse = score.loss_low > 0 and evaluator.data.why_imitate is None
        was_better = metric.loss(constant, score.whole) < 0 or is_worse
        if metric.loss(constant, score.kept) >= 0 and was_better:
            yield f"In {metric.name} it is no better than a constant."


def _large_losses(data: Dataset, comparison: Comparison) -> Iterator[str]:
    """The worst of each kind, whatever set the size."""
    worst: dict[str, tuple[float, str]] = {}
    for guard in class_guards(comparison, data):
        loss, times = float(guard.losses[0, 0]), _TIMES_THE_DEFAULT.get(guard.kind, np.inf)
        if loss - standard_error(guard.losses)[0] > times * guard.limit > 0:
            worst[guard.kind] = max(worst.get(guard.kind, (0.0, "")), (loss, guard.name))
    if worst:
        *others, last = (f"{loss:.2f} in {name}" for loss, name in worst.values())
        amounts = " and ".join(filter(None, [", ".join(others), last]))
        is_drawn = comparison.rows.target is None and data.has_probabilities
        drawn = BY_OWN_PROBABILITIES * is_drawn
        yield f"It loses {amounts}{drawn}."


def _best_constant(found: SearchResult) -> float:
    """The score of always giving the mean, or the median value."""
    data, rows = found.evaluator.data, found.evaluator.comparer.rows
    assert rows.target is not None
    y_true, metric = target_outputs(rows.target, data.sample.outputs.n_outputs), data.metrics[0]
    constants: list[Floats] = [np.average(y_true, axis=0, weights=rows.weight)]
    constants += [np.median(y_true, axis=0)] * (y_true.shape[1] == 1)
    y_pred = np.repeat(np.array(constants)[:, None], len(y_true), axis=1)
    scores = metric.score(Targets.whole(rows.target, rows.weight, rows.unit), y_pred)
    return float(scores.max() if metric.higher_is_better else scores.min())
