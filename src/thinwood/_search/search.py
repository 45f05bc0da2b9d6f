"""From a goal to the candidate that meets it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._data.settings import Goal
from thinwood._search.closeness import Closeness, closeness_criteria, labels_object
from thinwood._search.comparison import CHANGED, SYNTHETIC
from thinwood._search.cost import Cost
from thinwood._search.criteria import Criterion, criteria, failures
from thinwood._search.curve import optimism, rows_for_a_promise
from thinwood._search.evaluator import Measured
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood._utils.errors import Finding, InputError, NoEstimateError
from thinwood._utils.progress import step

_HARDLY_SMALLER = 2  # the largest sizes, which few labels pass mostly by luck


@dataclass(frozen=True)
class SearchResult:
    """All that a summary reads. Scores are measured when they are first asked for."""

    reducer: Reducer
    goal: Goal  # with any default limit filled in
    size: int  # at which the candidate is scored
    candidate: Candidate
    findings: Sequence[Finding] = ()
    why_whole: Finding = field(default=Finding("nothing_dropped"))  # if it is the original
    rows_needed: int | None = None  # to support a promise that these rows could not
    bound_by: Criterion | None = None  # what ruled out the next smaller size
    optimism: Mapping[str, float] = field(default_factory=dict)  # by curve
    unmet: Sequence[Criterion] = ()  # the caller's limits that the budget overruled
    is_checked: bool = False  # whether the search has shown that it has no failures
    closeness: Closeness | None = None  # if that set the size, because the labels were too few
    runner_up: "SearchResult | None" = None  # the other kind of student, if both were tried

    @property
    def data(self) -> Dataset:
        return self.reducer.data

    @property
    def plan(self) -> Plan:
        return self.reducer.plan

    @property
    def measured_on(self) -> str:
        """The name of the rows behind the leading curve."""
        if self.data.scored.is_labelled:
            return self.plan.scoring.name
        return self.reducer.evaluator.comparer.measured_on

    @property
    def n_rows_scored(self) -> int:
        return int(self.reducer.evaluator.resampling.scored_rows.sum())

    def measure(self) -> Measured:
        """Return the candidate's scores and changes."""
        curves, comparison = self.reducer.measure([self.size])
        if self.candidate.is_whole:  # which no size that is tried may be
            same = comparison.reference[None]
            comparison = replace(comparison, y_pred=same, is_whole=np.ones(1, bool))
        return Measured(curves, comparison)

    def measure_all_sizes(self) -> Measured:
        return self.reducer.measure(sorted({*self.reducer.sizes(), self.size}))

    def failures(self) -> list[Finding]:
        """Return the signs that the candidate is ruined."""
        is_sound = self.is_checked or self.candidate.is_whole
        return [] if is_sound else list(failures(self.reducer, self.size))


def search(reducer: Reducer) -> SearchResult:
    """Return the candidate that meets the goal of the reducer's plan, or else the original."""
    goal, size = reducer.plan.goal, reducer.plan.goal.size
    if size is None and not (goal.limits_loss or goal.has_budget or reducer.data.is_unsettled):
        size = reducer.stopping_size()
    if size is not None:
        return _at(reducer, goal, size)
    if not goal.has_budget:
        return _within_limits(reducer)
    if not goal.limits_loss:
        return _within_budget(reducer, goal)

    cost, smallest = Cost(reducer.data, goal), _within_limits(reducer)
    if cost.fits(smallest.candidate):
        return smallest
    result = _within_budget(reducer, smallest.goal)
    unmet = _unmet(reducer, result.size)
    if goal.confidence is not None and unmet:
        limit = "limit on changes" if goal.limits_only_changes else "tolerance"
        raise InputError(
            f"The {limit} needs {smallest.candidate.n_members:,} {reducer.data.noun}s, which "
            "exceed the budget. Raise either limit, or leave out confidence to let the budget win."
        )
    return replace(result, unmet=unmet)


def _at(reducer: Reducer, goal: Goal, size: int) -> SearchResult:
    return SearchResult(reducer, goal, size, reducer.candidate(size))


def _original(reducer: Reducer, goal: Goal, why: Finding, *findings: Finding) -> SearchResult:
    whole = Subset(reducer.data, reducer.data.combiner.whole())
    findings += tuple(reducer.findings_on_original)
    return SearchResult(reducer, goal, reducer.size_of_original, whole, findings, why)


def _within_budget(reducer: Reducer, goal: Goal) -> SearchResult:
    why, advice = Finding("within_budget"), Finding("lower_the_budget")
    if (size := reducer.size_for_budget()) is None:
        return _original(reducer, goal, why, advice)
    result = _at(reducer, goal, size)
    return (
        replace(result, why_whole=why, findings=[advice]) if result.candidate.is_whole else result
    )


def _within_limits(reducer: Reducer) -> SearchResult:
    """Return the smallest size that passes every check, or else the original."""
    plan, grid = reducer.plan, reducer.sizes()
    if not _can_be_judged(reducer):
        if not plan.scoring.keeps_original:
            raise NoEstimateError(plan.scoring.refusal)
        return _original(reducer, plan.goal, Finding("unjudged", why=plan.scoring.why_no_estimate))
    may_fall_back = _may_fall_back(reducer)
    with step(share=0.3 if may_fall_back else 0.95) if plan.goal.distils else nullcontext():
        goal, checks = criteria(reducer, grid)
        passes = np.array([check.passes for check in checks])
        passing = np.flatnonzero(passes.all(axis=0)).tolist()
        at = next((at for at in passing if not any(failures(reducer, grid[at]))), len(grid))
    bound_by = _bound_by(checks, at)
    imitator = reducer.imitator() if may_fall_back and at >= len(grid) - _HARDLY_SMALLER else None
    if imitator and (result := _close_enough(imitator, goal, grid[:at])):
        return result
    if at == len(grid) or reducer.candidate(grid[at]).is_whole:
        result, tried = _nothing_smaller(reducer, goal, bound_by), Finding("nothing_close_enough")
        return replace(result, findings=[tried, *result.findings]) if imitator else result
    by_curve = {
        check.name: optimism(
            check.curve,
            check.limit,
            np.logical_and.reduce(np.delete(passes, index, 0)),
            plan.data.seed,
        )
        for index, check in enumerate(checks)
        if check.curve is not None and goal.confidence is None
    }
    result = _at(reducer, goal, grid[at])
    return replace(result, bound_by=bound_by, optimism=by_curve, is_checked=True)


def _bound_by(checks: list[Criterion], at: int) -> Criterion | None:
    """Of those that rule out the size before, return a limit, or else the strictest guard."""
    failing = [check for check in checks if at and not check.passes[at - 1]]
    return max(
        failing, key=lambda check: (check.curve is not None, np.sum(~check.passes)), default=None
    )


def _may_fall_back(reducer: Reducer) -> bool:
    """Whether this is the default of `compress`, with labels that may be too few to judge it."""
    plan, data = reducer.plan, reducer.data
    is_default = plan.goal.distils and not plan.goal.limits_loss and data.settings.metric is None
    is_scored = data.scored.is_labelled and not plan.scoring.why_no_estimate
    # Rows that depend on each other make synthetic rows that are too easy.
    return is_default and is_scored and not data.is_in_time_order and reducer.evaluator.has_few_rows


def _close_enough(reducer: Reducer, goal: Goal, grid: list[int]) -> SearchResult | None:
    """Return the smallest imitation that is close, and to which the labels do not object."""
    with step("Measuring closeness", 0.4):
        checks, closeness = closeness_criteria(reducer, grid) if grid else ([], [])
    for at in (at for at in range(len(closeness)) if all(check.passes[at] for check in checks)):
        if not labels_object(reducer, grid[at], goal.tolerance or 0):
            result, bound_by = _at(reducer, goal, grid[at]), _bound_by(checks, at)
            result = replace(result, findings=[Finding("judged_by_closeness")], is_checked=True)
            return replace(result, bound_by=bound_by, closeness=closeness[at])
    return None


def _can_be_judged(reducer: Reducer) -> bool:
    """Whether the rows give an estimate, or synthetic rows may stand in and can be made."""
    scoring = reducer.plan.scoring
    return scoring.why_no_estimate is None or (
        scoring.may_use_synthetic_rows and reducer.evaluator.comparer.measured_on == SYNTHETIC
    )


def _unmet(reducer: Reducer, size: int) -> list[Criterion]:
    """Return the caller's limits that this size is not shown to meet."""
    if not _can_be_judged(reducer):
        raise NoEstimateError(reducer.plan.scoring.refusal)
    grid = sorted({size, *reducer.sizes()})
    _, checks = criteria(reducer, grid)
    return [check for check in checks if check.is_named and not check.passes[grid.index(size)]]


def _nothing_smaller(reducer: Reducer, goal: Goal, bound_by: Criterion | None) -> SearchResult:
    data, needed = reducer.data, None
    why, advice = Finding("nothing_smaller_passes"), Finding("more_rows_may_help")
    if goal.confidence is not None and bound_by and bound_by.curve and bound_by.is_named:
        factor = rows_for_a_promise(bound_by.curve, bound_by.limit, goal.confidence)
        comparer, is_of_changes = reducer.evaluator.comparer, bound_by.name == CHANGED
        rows = "rows" if data.validation is None else "validation rows"
        why = Finding("no_promise", rows=rows)
        advice = Finding("raise_max_changed" if is_of_changes else "raise_tolerance")
        room = comparer.most_rows / len(comparer.rows.source)  # more would not be compared
        if factor is not None and not (is_of_changes and factor > room):
            needed = int(float(f"{factor * data.scored.n_rows:.2g}"))
            advice = Finding("rows_for_a_promise", count=needed, rows=rows)
    if reducer.plan.facts.is_black_box and reducer.plan.scoring.why_no_estimate:
        advice = Finding("validation_may_help")
    findings = [advice] if data.sample.n_members > 1 or reducer.plan.facts.is_black_box else []
    result = _original(reducer, goal, why, *findings)
    return replace(result, rows_needed=needed, bound_by=bound_by)
