"""Signs that a model is ruined, however good its leading figure."""

from collections.abc import Iterator

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._search.comparison import Comparison
from thinwood._search.criteria import class_guards
from thinwood._search.evaluator import Evaluator
from thinwood._search.scoring import standard_error
from thinwood._utils.errors import listing

BY_OWN_PROBABILITIES = ", going by the original's own probabilities"

_ALL_BUT_LOST = 0.1  # of the rows that the original gives a class
_FEWEST_ROWS_TO_MISS = 3


def failures(evaluator: Evaluator, size: int) -> Iterator[str]:
    """Sentences for the verdict. A search within limits passes over any size that has one."""
    data = evaluator.data
    if not data.has_original:
        return
    measured, y_pred = evaluator.measure([size]), evaluator.answers(size)
    comparison, classes = measured.comparison, data.sample.outputs.classes
    decided = y_pred[:, 0] if classes is None else comparison.decision(y_pred)
    if classes is not None:
        weight, n_before = comparison.rows.weight, np.bincount(comparison.answers)
        before, after = (
            np.bincount(codes, weight, len(classes))
            for codes in (comparison.answers, comparison.decision(comparison.y_pred[0]))
        )
        lost = [
            str(classes[code])
            for code in np.flatnonzero(n_before >= _FEWEST_ROWS_TO_MISS)
            if after[code] <= _ALL_BUT_LOST * before[code] or code not in decided
        ]
        if lost:
            yield f"It loses {_named(lost)}, which it never or hardly ever predicts."
        else:
            yield from _large_losses(data, comparison)
        # New trees learn nothing of a class that no row shows. Of two, each shows the other.
        absent = np.setdiff1d(
            range(len(classes)), np.append(data.sample.target, comparison.answers)
        )
        if evaluator.reducer.makes_new_trees and not data.seen and len(absent) and len(classes) > 2:
            unshown = _named([str(label) for label in classes[absent]])
            yield f"It may lose {unshown}, of which no row was given."
    is_flat = np.ptp(comparison.reference, axis=0).any() and not np.ptp(y_pred, axis=0).any()
    if not np.ptp(decided) and (np.ptp(comparison.answers) or is_flat):
        yield "It is no better than a constant: it gives every row the same answer."
    elif comparison.rows.target is not None and not evaluator.resampling.why_no_estimate:
        curve, metric = measured.leading, measured.leading.metric
        constant = comparison.best_constant(metric)[0]
        # A model that was tilted toward a rare class gave up accuracy on purpose.
        is_worse = curve.interval()[0][0] > 0 and data.why_imitate is None
        was_better = metric.loss(constant, curve.whole[0]) < 0 or is_worse
        if metric.loss(constant, curve.kept[0, 0]) >= 0 and was_better:
            yield f"In {metric.name} it is no better than a constant."


def _named(labels: list[str]) -> str:
    return f"the {'classes' if len(labels) > 1 else 'class'} {listing(labels)}"


def _large_losses(data: Dataset, comparison: Comparison) -> Iterator[str]:
    """The worst of each kind."""
    worst: dict[str, tuple[float, str]] = {}
    for guard in class_guards(comparison, data):
        loss = float(guard.losses[0, 0])
        if loss - standard_error(guard.losses)[0] > guard.ruinous > 0:
            worst[guard.kind] = max(worst.get(guard.kind, (0.0, "")), (loss, guard.name))
    if worst:
        *others, last = (f"{loss:.2f} in {name}" for loss, name in worst.values())
        amounts = " and ".join(filter(None, [", ".join(others), last]))
        is_drawn = comparison.rows.target is None and data.has_probabilities
        yield f"It loses {amounts}{BY_OWN_PROBABILITIES if is_drawn else ''}."
