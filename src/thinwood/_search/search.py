"""From a goal to the candidate that meets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from thinwood._search import sizes
from thinwood._search.comparer import MADE_UP
from thinwood._search.comparison import CHANGED
from thinwood._search.cost import Cost
from thinwood._search.criteria import Criterion, criteria
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import Goal
from thinwood._search.out_of_bag import COPIES_IN_THE_BAG
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood._utils.errors import InputError, NoEstimateError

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
    bound_by: Criterion | None = None  # what ruled out the next smaller size
    optimism: Mapping[str, float] = field(default_factory=dict)  # by curve; see `sizes.optimism`


def search(reducer: Reducer, goal: Goal, cost: Cost | None = None) -> SearchResult:
    evaluator, size = Evaluator(reducer, goal), goal.size
    if size is None and not goal.limits_loss and not goal.has_budget:
        size = reducer.own_size(evaluator.pool)
    if size is not None:
        return _at(evaluator, goal, size)
    if cost is None or not goal.has_budget:
        return _within_limits(evaluator, goal)
    within_budget = _by_interpolation if reducer.makes_new_trees else _by_bisection
    if not goal.limits_loss:
        return within_budget(evaluator, goal, cost)

    found = _within_limits(evaluator, goal)
    if cost.fits(found.candidate):
        return found
    limit = "limit on changes" if goal.limits_only_changes else "tolerance"
    needed = f"{found.candidate.n_members:,} {evaluator.data.noun}s"
    conflict = f"{limit} needs {needed}, which exceed the budget"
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
    if evaluator.reducer.changes_class:
        notes = [
            *notes,
            "Caution: this is the original, not converted to a booster. Set a budget in nodes or "
            "bytes to get one.",
        ]
    return SearchResult(evaluator, goal, size, Subset(data, data.combiner.whole()), notes)


def _within_limits(evaluator: Evaluator, goal: Goal) -> SearchResult:
    reducer, grid = evaluator.reducer, evaluator.reducer.sizes()
    largest = grid[-1] if reducer.makes_new_trees else reducer.bounds[1]
    if not _can_be_judged(evaluator, goal):
        note = "No promise or tolerance can be checked here, so everything is kept."
        return _whole(evaluator, goal, grid[0] if reducer.makes_new_trees else largest, [note])
    filled, tests = criteria(evaluator, evaluator.measure(grid), goal)
    passes = np.array([test.passes for test in tests])
    is_good, notes = np.logical_and.reduce(passes), []
    if reducer.makes_new_trees and not is_good.any() and all(test.may_pass[-1] for test in tests):
        is_good[-1] = True
        notes = ["These rows cannot show that a smaller model is safe, so it is the largest tried."]
    at = int(is_good.argmax()) if is_good.any() else len(is_good)
    # Of those that rule out the size before: the caller's own, or else the one that rules out most.
    failing = [test for test in tests if at and not test.passes[at - 1]]
    bound_by = max(
        failing, key=lambda test: (test.curve is not None, np.sum(~test.passes)), default=None
    )
    if is_good.any() and not evaluator.fit(grid[at]).is_whole:
        optimism = {
            test.name: sizes.optimism(
                test.curve,
                test.limit,
                np.logical_and.reduce(np.delete(passes, own, 0)),
                evaluator.data.seed,
            )
            for own, test in enumerate(tests)
            if test.curve is not None and goal.confidence is None
        }
        found = _at(evaluator, filled, grid[at])
        return replace(found, notes=notes, bound_by=bound_by, optimism=optimism)
    return _nothing_smaller(evaluator, filled, largest, bound_by)


def _can_be_judged(evaluator: Evaluator, goal: Goal) -> bool:
    """Raises, where the caller could have given better rows."""
    data, resampling = evaluator.data, evaluator.resampling
    if not (why := resampling.why_no_estimate):
        return True
    needs_real_rows = goal.tolerance is not None or goal.confidence is not None
    if goal.max_changed is None and data.scored.is_labelled:
        needs_real_rows |= data.settings.metric is not None or not resampling.is_unavoidable
    if not needs_real_rows and evaluator.comparer.measured_on == MADE_UP:
        return True
    if why == COPIES_IN_THE_BAG:
        return False
    needs = "A tolerance needs rows that can measure the loss"
    others = "a size, a budget or max_changed" if needs_real_rows else "a size or a budget"
    remedy = f"set only {others}"
    if goal.tolerance is None and data.has_original:
        needs = "With labels, the default size needs rows that can measure the loss"
    if goal.limits_only_changes or not data.scored.is_labelled:
        needs = f"A {'promise' if goal.confidence else 'limit'} on changes needs rows that are new"
        remedy = "leave out confidence" if goal.confidence else remedy
    raise NoEstimateError(
        f"{needs}, but {why}. Pass unseen rows as validation=(X, y) (--validation on the command "
        f"line), or {remedy}."
    )


def _nothing_smaller(
    evaluator: Evaluator, goal: Goal, size: int, bound_by: Criterion | None
) -> SearchResult:
    data, needed = evaluator.data, None
    note = "No smaller model that was tried is within the limits."
    if goal.confidence is not None and bound_by is not None and bound_by.curve is not None:
        factor = sizes.rows_for_a_promise(bound_by.curve, bound_by.limit, goal.confidence)
        room = evaluator.comparer.most_rows / len(evaluator.comparer.rows.source)
        if bound_by.name == CHANGED and (factor or 0) > room:  # so many would not be compared
            factor = None
        needed = None if factor is None else int(float(f"{factor * data.scored.n_rows:.2g}"))
        kind = "rows" if data.validation is None else "validation rows"
        limit = "max_changed" if bound_by.name == CHANGED else "the tolerance"
        remedy = f"About {needed:,} {kind} would support one." if needed else f"Raise {limit}."
        note = f"These {kind} cannot support the promise, so everything is kept. {remedy}"
    found = _whole(evaluator, goal, size, [note] * (data.sample.n_members > 1))
    return replace(found, rows_needed=needed, bound_by=bound_by)


def _by_bisection(evaluator: Evaluator, goal: Goal, cost: Cost) -> SearchResult:
    def fits(size: int) -> bool:
        return cost.fits(evaluator.fit(size))

    grid = evaluator.reducer.sizes()
    if not (size := sizes.largest_fitting(fits, grid[-1])):
        noun = evaluator.data.noun
        raise InputError(
            f"The budget is too small: the smallest choice of {noun}s needs "
            f"{cost.needs(evaluator.fit(1))}. "
            f"Raise the budget{', or try compress' * (noun == 'tree')}."
        )
    if not (evaluator.resampling.why_no_estimate or evaluator.imitates):
        measured = evaluator.measure([*(smaller for smaller in grid if smaller < size), size])
        best = sizes.best_up_to_last(measured.leading)
        size = best if best == size or fits(best) else size  # choices need not be nested
    return _at(evaluator, goal, size)


def _by_interpolation(evaluator: Evaluator, goal: Goal, cost: Cost) -> SearchResult:
    """Each try makes new trees, so the next size is read off a line through the last."""
    (best, total), limit = evaluator.reducer.bounds, goal.max_bytes
    if goal.max_nodes is not None and goal.max_nodes < best:
        raise InputError(
            f"max_nodes is {goal.max_nodes}, but the smallest model has {best} nodes. Raise it."
        )
    most = max(min(goal.max_nodes or total, total), best)
    if most >= total and cost.fits(None) and not evaluator.reducer.changes_class:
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
