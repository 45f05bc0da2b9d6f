"""From a goal to the candidate that meets it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thinwood._search import sizes
from thinwood._search.cost import Cost
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import Goal
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood._utils.errors import InputError

_FULL_ENOUGH = 0.95  # of a budget in bytes
_MOST_ATTEMPTS = 6


@dataclass(frozen=True)
class SearchResult:
    evaluator: Evaluator
    goal: Goal  # with the default tolerance filled in, if it applied
    size: int  # at which the candidate is scored
    candidate: Candidate
    notes: Sequence[str] = ()
    rows_needed: int | None = None


class NoEstimateError(InputError):
    """A tolerance was asked of rows that cannot measure a loss."""


def search(reducer: Reducer, goal: Goal, cost: Cost | None = None) -> SearchResult:
    evaluator, size = Evaluator(reducer, certify=goal.confidence is not None), goal.size
    if size is None and not goal.limits_loss and not goal.has_budget:
        size = reducer.own_size(evaluator.pool)
    if size is not None:
        return _at(evaluator, goal, size)
    if cost is None or not goal.has_budget:
        return _within_tolerance(evaluator, goal)
    within_budget = _by_interpolation if reducer.makes_new_trees else _by_bisection
    if not goal.limits_loss:
        return within_budget(evaluator, goal, cost)

    found = _within_tolerance(evaluator, goal)
    if cost.fits(found.candidate):
        return found
    conflict = f"tolerance needs {found.candidate.n_members:,} members, which exceed the budget"
    if goal.confidence is not None:
        raise InputError(
            f"The {conflict}. Raise either limit, or leave out confidence to let the budget win."
        )
    note = f"Caution: the {conflict}, so the budget set the size."
    return replace(within_budget(evaluator, found.goal, cost), notes=[note])


def _at(evaluator: Evaluator, goal: Goal, size: int) -> SearchResult:
    return SearchResult(evaluator, goal, size, evaluator.fit(size))


def _whole(evaluator: Evaluator, goal: Goal, size: int, notes: list[str]) -> SearchResult:
    data = evaluator.data
    return SearchResult(evaluator, goal, size, Subset(data, data.combiner.whole()), notes)


def _within_tolerance(evaluator: Evaluator, goal: Goal) -> SearchResult:
    if why := evaluator.resampling.why_no_estimate:
        raise NoEstimateError(
            f"A tolerance needs rows that can measure the loss, but {why}. Pass unseen rows as "
            "validation=(X, y) (--validation on the command line), or set a size or a budget."
        )
    reducer, grid = evaluator.reducer, evaluator.reducer.sizes()
    # Larger trees take longer to make, so stop a step past the first good size. A promise tests
    # sizes from the largest down.
    is_lazy = reducer.makes_new_trees and goal.confidence is None
    for n_tried in range(1 if is_lazy else len(grid), len(grid) + 1):
        curve = evaluator.curves(grid[:n_tried])[evaluator.data.metrics[0].name]
        tolerance = sizes.default_tolerance(curve) if goal.tolerance is None else goal.tolerance
        if goal.confidence is None:
            size = sizes.smallest_within(curve, tolerance)
        else:
            size = sizes.smallest_promised(curve, tolerance, goal.confidence)
        if size is not None and size < curve.sizes[-1]:
            break
    goal = replace(goal, tolerance=tolerance)
    if size is not None and not evaluator.fit(size).is_whole:
        return _at(evaluator, goal, size)

    data, size = evaluator.data, grid[-1] if reducer.makes_new_trees else reducer.bounds[1]
    if goal.confidence is None:
        note = "No smaller model that was tried is within the tolerance."
        return _whole(evaluator, goal, size, [note] * (data.sample.n_members > 1))
    factor = sizes.rows_for_a_promise(curve, tolerance, goal.confidence)
    needed = None if factor is None else int(float(f"{factor * data.scored.n_rows:.2g}"))
    kind = "rows" if data.validation is None else "validation rows"
    remedy = f"About {needed:,} {kind} would support one." if needed else "Raise the tolerance."
    note = f"These {kind} cannot support the promise, so everything is kept. {remedy}"
    return replace(_whole(evaluator, goal, size, [note]), rows_needed=needed)


def _by_bisection(evaluator: Evaluator, goal: Goal, cost: Cost) -> SearchResult:
    def fits(size: int) -> bool:
        return cost.fits(evaluator.fit(size))

    grid = evaluator.reducer.sizes()
    if not (size := sizes.largest_fitting(fits, grid[-1])):
        raise InputError(
            f"The budget is too small: the smallest model that {evaluator.reducer.name} can "
            f"choose needs {cost.needs(evaluator.fit(1))}. Raise the budget."
        )
    if not evaluator.resampling.why_no_estimate:
        curves = evaluator.curves([*(smaller for smaller in grid if smaller < size), size])
        best = sizes.best_up_to_last(curves[evaluator.data.metrics[0].name])
        size = best if best == size or fits(best) else size  # choices need not be nested
    return _at(evaluator, goal, size)


def _by_interpolation(evaluator: Evaluator, goal: Goal, cost: Cost) -> SearchResult:
    """Each try is a whole fit, so the next size is read off a line through the last."""
    (best, total), limit = evaluator.reducer.bounds, goal.max_bytes
    if goal.max_nodes is not None and goal.max_nodes < best:
        raise InputError(
            f"max_nodes is {goal.max_nodes}, but the smallest model has {best} nodes. Raise it."
        )
    most = max(min(goal.max_nodes or total, total), best)
    if most >= total and cost.fits(None):
        note = "The model is within the budget as it is."
        return _whole(evaluator, goal, evaluator.reducer.sizes()[0], [note])
    if limit is None:
        return _at(evaluator, goal, most)
    if (floor := cost.bytes_of(evaluator.fit(best))) > limit:
        raise InputError(
            f"max_bytes is {limit:,}, but the smallest model needs {floor:,} bytes. Raise it."
        )
    size, too_many = 0.8 * (limit - floor) / (cost.bytes_of(None) / total), most + 1
    for attempt in range(4 * _MOST_ATTEMPTS):
        size = int(np.clip(size, best + 1, too_many - 1))
        if not best < size < too_many:
            break
        found = cost.bytes_of(evaluator.fit(size))
        best, too_many = (size, too_many) if found <= limit else (best, size)
        if found <= limit and (found >= _FULL_ENOUGH * limit or attempt >= _MOST_ATTEMPTS):
            break
        size *= min(0.98 * (limit - floor) / max(found - floor, 1), 4)
    return _at(evaluator, goal, best)
