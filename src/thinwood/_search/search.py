"""From a goal to the candidate that meets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from thinwood._data.goal import Goal
from thinwood._search import sizes
from thinwood._search.comparison import CHANGED, MADE_UP
from thinwood._search.cost import Cost
from thinwood._search.criteria import Criterion, criteria
from thinwood._search.evaluator import Evaluator
from thinwood._search.failures import failures
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood._search.resampling import Fallback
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
    why_whole: str = "nothing had to be dropped"  # if the candidate is the original
    unmet: Sequence[Criterion] = ()  # the caller's limits that the budget overruled


def search(reducer: Reducer, goal: Goal, cost: Cost | None = None) -> SearchResult:
    evaluator, size, data = Evaluator(reducer, goal), goal.size, reducer.data
    is_assumed = data.overlap.assumed and data.validation is None
    if size is None and not (goal.limits_loss or goal.has_budget or is_assumed):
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
    needed, found = found.candidate.n_members, within_budget(evaluator, found.goal, cost)
    unmet = _unmet(evaluator, goal, found.size)
    if goal.confidence is not None and unmet:
        limit = "limit on changes" if goal.limits_only_changes else "tolerance"
        raise InputError(
            f"The {limit} needs {needed:,} {evaluator.data.noun}s, which exceed the budget. "
            "Raise either limit, or leave out confidence to let the budget win."
        )
    return replace(found, unmet=unmet)


def the_original(reducer: Reducer, goal: Goal) -> SearchResult:
    """The result where the rows can judge no size."""
    evaluator = Evaluator(reducer, goal)
    why = f"no size can be judged when {evaluator.resampling.why_no_estimate}"
    return _whole(evaluator, goal, why)


def _unmet(evaluator: Evaluator, goal: Goal, size: int) -> list[Criterion]:
    """The caller's limits that this size is not shown to meet."""
    if not _can_be_judged(evaluator, goal):
        raise _no_estimate(evaluator, goal)
    grid = sorted({size, *evaluator.reducer.sizes()})
    _, tests = criteria(evaluator, evaluator.measure(grid), goal)
    return [test for test in tests if test.is_named and not test.passes[grid.index(size)]]


def _at(evaluator: Evaluator, goal: Goal, size: int) -> SearchResult:
    return SearchResult(evaluator, goal, size, evaluator.fit(size))


def _whole(evaluator: Evaluator, goal: Goal, why: str, notes: Sequence[str] = ()) -> SearchResult:
    data, reducer = evaluator.data, evaluator.reducer
    if reducer.changes_class:
        notes = [*notes, "It is not converted to a booster. A budget in nodes or bytes gives one."]
    size = reducer.sizes()[0] if reducer.makes_new_trees else reducer.bounds[1]  # quick to score
    whole = Subset(data, data.combiner.whole())
    return SearchResult(evaluator, goal, size, whole, notes, why_whole=why)


def _within_limits(evaluator: Evaluator, goal: Goal) -> SearchResult:
    """The smallest size that passes every check, or else the original."""
    if not _can_be_judged(evaluator, goal):
        return the_original(evaluator.reducer, goal)
    grid = evaluator.reducer.sizes()
    filled, tests = criteria(evaluator, evaluator.measure(grid), goal)
    passes = np.array([test.passes for test in tests])
    passing = np.flatnonzero(passes.all(axis=0))
    at = next((at for at in passing if not any(failures(evaluator, grid[at]))), len(grid))
    # Of those that rule out the size before: a limit, or else the guard that rules out most.
    failing = [test for test in tests if at and not test.passes[at - 1]]
    bound_by = max(
        failing, key=lambda test: (test.curve is not None, np.sum(~test.passes)), default=None
    )
    if at == len(grid) or evaluator.fit(grid[at]).is_whole:
        return _nothing_smaller(evaluator, filled, bound_by)
    optimism = {
        test.name: sizes.optimism(
            test.curve,
            test.limit,
            np.logical_and.reduce(np.delete(passes, index, 0)),
            evaluator.data.seed,
        )
        for index, test in enumerate(tests)
        if test.curve is not None and goal.confidence is None
    }
    return replace(_at(evaluator, filled, grid[at]), bound_by=bound_by, optimism=optimism)


def _needs_estimate(evaluator: Evaluator, goal: Goal) -> bool:
    """Whether closeness to the original on synthetic rows would not do for this goal."""
    data, fallback = evaluator.data, evaluator.resampling.fallback
    if fallback is Fallback.NONE or goal.tolerance is not None or goal.confidence is not None:
        return True
    is_by_labels = goal.max_changed is None and data.scored.is_labelled
    return is_by_labels and (data.settings.metric is not None or fallback is Fallback.ON_REQUEST)


def _can_be_judged(evaluator: Evaluator, goal: Goal) -> bool:
    """Raises, where the caller could have given better rows."""
    if not evaluator.resampling.why_no_estimate:
        return True
    if not _needs_estimate(evaluator, goal) and evaluator.comparer.measured_on == MADE_UP:
        return True
    if evaluator.resampling.fallback is Fallback.ORIGINAL:
        return False
    raise _no_estimate(evaluator, goal)


def _no_estimate(evaluator: Evaluator, goal: Goal) -> NoEstimateError:
    data, resampling = evaluator.data, evaluator.resampling
    needs, others = "A tolerance needs rows that can measure the loss", "a size or a budget"
    if goal.limits_only_changes or not data.scored.is_labelled:
        needs = f"A {'promise' if goal.confidence else 'limit'} on changes needs rows that are new"
        if not goal.limits_loss:
            needs = "Without labels, the default size needs rows that can measure the changes"
    elif data.has_original:
        if goal.tolerance is None:
            needs = "With labels, the default size needs rows that can measure the loss"
        if resampling.fallback is not Fallback.NONE and _needs_estimate(evaluator, goal):
            others = "a size, a budget or max_changed"
    return NoEstimateError(
        f"{needs}, but {resampling.why_no_estimate}. {resampling.remedy} as validation=(X, y) "
        f"(--validation on the command line), or set only {others}."
    )


def _nothing_smaller(evaluator: Evaluator, goal: Goal, bound_by: Criterion | None) -> SearchResult:
    data, needed = evaluator.data, None
    why = "these rows do not show that any smaller model passes the checks"
    notes = [
        "More rows may show more. A size or a budget gives a smaller model, whatever it loses."
    ]
    if goal.confidence is not None and bound_by and bound_by.curve and bound_by.is_named:
        factor = sizes.rows_for_a_promise(bound_by.curve, bound_by.limit, goal.confidence)
        room = evaluator.comparer.most_rows / len(evaluator.comparer.rows.source)
        if bound_by.name == CHANGED and (factor or 0) > room:  # so many would not be compared
            factor = None
        needed = None if factor is None else int(float(f"{factor * data.scored.n_rows:.2g}"))
        kind = "rows" if data.validation is None else "validation rows"
        limit = "max_changed" if bound_by.name == CHANGED else "the tolerance"
        why = f"these {kind} cannot support the promise"
        remedy = f"About {needed:,} {kind} would support one." if needed else f"Raise {limit}."
        notes = [f"No smaller model has a promise. {remedy}"]
    notes = notes if data.sample.n_members > 1 else []
    return replace(_whole(evaluator, goal, why, notes), rows_needed=needed, bound_by=bound_by)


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
        return _whole(evaluator, goal, "it is within the budget as it is")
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
