"""The default size where labels are too few: closeness to the original, on synthetic rows.

A forest that is fitted again with another seed is as good as the original, yet it changes some
decisions. A model that changes not many more is about as good too.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._pool.combiner import Choice
from thinwood._search.comparison import CHANGED, SYNTHETIC, Comparison
from thinwood._search.criteria import Criterion, class_guards, failures, usual_changes
from thinwood._search.curve import cautious, guarded, standard_error
from thinwood._search.reducer import Reducer
from thinwood._search.resampling import combined

_ALLOWANCE = 0.5  # beyond the changes of a reseeded copy, as a share of them
_LEAST_LIMIT = 1 / 6  # of the usual one
_N_COPIES = 8
_CLEAR = 0.9  # the one-sided level at which labels show a loss


class Closeness(NamedTuple):
    """Shares of the decisions, or of the spread, that change on synthetic rows."""

    changed: float  # by the result
    limit: float
    reseeded: float | None  # by a copy of the original with another seed, if it is bagged


def closeness_criteria(
    reducer: Reducer, sizes: list[int]
) -> tuple[list[Criterion], list[Closeness]]:
    """Return the criteria and each size's figures. There are none without synthetic rows."""
    if reducer.synthetic_evaluator.comparer.measured_on != SYNTHETIC:
        return [], []
    comparison = reducer.on_synthetic_rows(sizes)
    changes, copies, reseeded = comparison.changed(), _reseeded(reducer, comparison), None
    limit = usual = usual_changes(comparison)
    guards = [] if comparison.is_regression else list(class_guards(comparison, reducer.data))
    if copies is not None:
        reseeded = float(copies.changed().loss.mean())
        limit = max(reseeded + _ALLOWANCE * min(reseeded, usual), _LEAST_LIMIT * usual)
        # Each check allows, beyond its usual limit, what it finds to be lost by a new seed alone.
        for at, guard in enumerate(class_guards(copies, reducer.data) if guards else ()):
            noise = max(float(cautious(guard.losses).mean()), 0)
            guards[at] = guards[at]._replace(limit=guard.limit + noise)
    criteria = [Criterion(CHANGED, limit, guarded(changes.kept, limit), changes)]
    criteria += [guard.criterion(1) for guard in guards]
    return criteria, [Closeness(float(loss), limit, reseeded) for loss in changes.loss]


def labels_object(reducer: Reducer, size: int, tolerance: float) -> bool:
    """Whether the labels, few as they are, show that a size breaks the tolerance or a check."""
    measured = reducer.measure([size])
    curve = measured.leading
    if (curve.loss - curve.margin(_CLEAR))[0] > tolerance or any(failures(reducer, size)):
        return True
    comparison = measured.comparison
    guards = () if comparison.is_regression else class_guards(comparison, reducer.data)
    return any(g.losses[0, 0] - standard_error(g.losses)[0] > g.limit for g in guards)


def _reseeded(reducer: Reducer, comparison: Comparison) -> Comparison | None:
    """Return the comparison of some reseeded copies, without fitting any.

    Two halves of a forest differ with twice the variance that two whole forests do.
    """
    data = reducer.data
    if reducer.plan.facts.forest is None or data.sample.n_members < 2:
        return None
    rng = np.random.default_rng(data.seed)
    orders = [rng.permutation(data.sample.n_members) for _ in range(_N_COPIES)]
    halves = [Choice(half) for order in orders for half in np.array_split(order, 2)]
    answers = reducer.synthetic_evaluator.comparer.of_members(
        [partial(combined, data.combiner, halves)]
    )
    copies = comparison.reference + (answers[::2] - answers[1::2]) / np.sqrt(2)
    by_copy: dict[str, Any] = {"sizes": np.arange(_N_COPIES), "is_whole": np.zeros(_N_COPIES, bool)}
    return replace(comparison, y_pred=copies, arbitrary=copies[None][:0], **by_copy)
