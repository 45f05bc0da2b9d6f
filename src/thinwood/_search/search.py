"""From a goal to the members that meet it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

from thinwood._pool.choice import Choice
from thinwood._report import wording
from thinwood._search import sizes
from thinwood._search.cost import Budget
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import Goal
from thinwood._utils.errors import InputError


@dataclass(frozen=True)
class SearchResult:
    goal: Goal  # with the default tolerance filled in, if it applied
    size: int
    choice: Choice
    notes: list[str] = field(default_factory=list)
    rows_needed: int | None = None

    def noting(self, notes: list[str]) -> "SearchResult":
        return replace(self, notes=[*self.notes, *notes])


class NoEstimateError(InputError):
    """A tolerance was asked of rows that cannot measure a loss."""


def decide(study: Evaluator, goal: Goal, budget: Budget | None = None) -> SearchResult:
    choose = cache(study.choose)
    size = goal.size
    if size is None and not goal.limits_loss and budget is None:
        size = study.method.own_size(study.pool)
    if size is not None:
        return SearchResult(goal, size, choose(size))
    if budget is None:
        return _within_tolerance(study, goal, choose)
    if not goal.limits_loss:
        return _within_budget(study, goal, choose, budget)

    decision = _within_tolerance(study, goal, choose)
    if budget.fits(budget.fitted.rebuild(decision.choice)):
        return decision
    conflict = (
        f"The tolerance needs {len(decision.choice.members):,} members, which exceed the budget"
    )
    if goal.confidence is not None:
        raise InputError(
            f"{conflict}. Raise either limit, or leave out confidence to let the budget win."
        )
    decision = _within_budget(study, decision.goal, choose, budget)
    return replace(
        decision,
        notes=[f"Caution: {conflict[0].lower()}{conflict[1:]}, so the budget set the size."],
    )


def require_estimate(study: Evaluator) -> None:
    if study.basis == "training":
        raise NoEstimateError(
            f"A tolerance needs rows that can measure the loss, but {study.why_no_estimate}. Pass "
            "unseen rows as validation=(X, y) (--validation on the command line), or set a size "
            "or a budget."
        )


def size_within(curve: Curve, goal: Goal) -> tuple[float, int | None]:
    """The tolerance that applies, and the smallest size that meets it, if any does."""
    tolerance = sizes.default_tolerance(curve) if goal.tolerance is None else goal.tolerance
    if goal.confidence is None:
        return tolerance, sizes.smallest_within(curve, tolerance)
    return tolerance, sizes.smallest_promised(curve, tolerance, goal.confidence)


def _within_tolerance(
    study: Evaluator, goal: Goal, choose: Callable[[int], Choice]
) -> SearchResult:
    require_estimate(study)
    curve = study.curves(study.grid)[study.metrics[0].name]
    tolerance, size = size_within(curve, goal)
    goal = replace(goal, tolerance=tolerance)
    if size is not None and not study.combiner.is_whole(choose(size)):
        return SearchResult(goal, size, choose(size))
    return keep_everything(study, goal, curve, tolerance)


def keep_everything(study: Evaluator, goal: Goal, curve: Curve, tolerance: float) -> SearchResult:
    everyone = study.sample.n_members
    whole = SearchResult(goal, everyone, study.combiner.whole())
    if goal.confidence is None:
        return replace(
            whole,
            notes=["No smaller model that was tried is within the tolerance."] * (everyone > 1),
        )
    factor = sizes.rows_for_a_promise(curve, tolerance, goal.confidence)
    needed = None if factor is None else int(float(f"{factor * study.scored.n_rows:.2g}"))
    kind = "validation rows" if study.basis == "validation" else "rows"
    remedy = (
        "Raise the tolerance." if needed is None else f"About {needed:,} {kind} would support one."
    )
    note = f"These {kind} cannot support the promise, so everything is kept. {remedy}"
    return replace(whole, notes=[note], rows_needed=needed)


def _within_budget(
    study: Evaluator, goal: Goal, choose: Callable[[int], Choice], budget: Budget
) -> SearchResult:
    def fits(size: int) -> bool:
        return budget.fits(budget.fitted.rebuild(choose(size)))

    size = sizes.largest_fitting(fits, study.grid[-1])
    if not size:
        smallest, needs = budget.fitted.rebuild(choose(1)), []
        if goal.max_bytes is not None:
            needs.append(f"{budget.bytes_of(smallest):,} bytes (max_bytes is {goal.max_bytes:,})")
        if goal.max_latency is not None:
            limit = wording.duration(goal.max_latency)
            needs.append(
                f"{wording.duration(budget.seconds_of(smallest))} (max_latency is {limit})"
            )
        raise InputError(
            f"The budget is too small: the smallest model that {study.method.name} can choose "
            f"needs {' and '.join(needs)}. Raise the budget."
        )
    if study.basis != "training":
        candidates = [*(smaller for smaller in study.grid if smaller < size), size]
        best = sizes.best_up_to_last(study.curves(candidates)[study.metrics[0].name])
        size = best if best == size or fits(best) else size  # choices need not be nested
    return SearchResult(goal, size, choose(size))
