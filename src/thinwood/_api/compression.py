"""From a goal to the compressed model that meets it."""

from dataclasses import replace
from typing import Any

import numpy as np

from thinwood._models.model import FittedModel
from thinwood._pool.choice import Choice
from thinwood._search.cost import Budget
from thinwood._search.goal import Goal
from thinwood._search.ladder import Ladder
from thinwood._search.search import SearchResult, keep_everything, require_estimate, size_within
from thinwood._utils.errors import InputError

_FULL_ENOUGH = 0.95  # of a budget in bytes
_MOST_ATTEMPTS = 6


def built(fitted: FittedModel, choice: Choice) -> Any:
    return (
        fitted.rebuild(choice)
        if choice._combiner is None
        else fitted.with_ensemble(choice._combiner.build())
    )


def decide_nodes(ladder: Ladder, goal: Goal, fitted: FittedModel) -> SearchResult:
    if not goal.has_budget:
        return _within_tolerance(ladder, goal)
    fewest, total = ladder.compressor.fewest_nodes, int(ladder.member_nodes.sum())
    if goal.max_nodes is not None and goal.max_nodes < fewest:
        raise InputError(
            f"max_nodes is {goal.max_nodes}, but the smallest model has {fewest} nodes. Raise it."
        )
    size = max(min(goal.max_nodes or total, total), fewest)
    budget = Budget(fitted, goal.max_bytes, None, None)
    if size >= total and budget.fits(fitted.snapshot()):
        return SearchResult(
            goal,
            ladder.grid[0],
            ladder.combiner.whole(),
            ["The model is within the budget as it is."],
        )
    if goal.max_bytes is not None:
        size = _nodes_within_bytes(ladder, budget, goal.max_bytes, size)
    return SearchResult(goal, size, ladder.choose(size), ladder.compressor.notes())


def _nodes_within_bytes(ladder: Ladder, budget: Budget, limit: int, most: int) -> int:
    """Each try is a whole compression, so the next budget is read off a line through the last."""

    def bytes_at(size: int) -> int:
        return budget.bytes_of(built(budget.fitted, ladder.choose(size)))

    best = ladder.compressor.fewest_nodes
    if (floor := bytes_at(best)) > limit:
        raise InputError(
            f"max_bytes is {limit:,}, but the smallest model needs {floor:,} bytes. Raise it."
        )
    per_node = budget.bytes_of(budget.fitted.snapshot()) / ladder.member_nodes.sum()
    size, too_many = 0.8 * (limit - floor) / per_node, most + 1
    for attempt in range(4 * _MOST_ATTEMPTS):
        size = int(np.clip(size, best + 1, too_many - 1))
        if not best < size < too_many:
            break
        found = bytes_at(size)
        best, too_many = (size, too_many) if found <= limit else (best, size)
        if found <= limit and (found >= _FULL_ENOUGH * limit or attempt >= _MOST_ATTEMPTS):
            break
        size *= min(0.98 * (limit - floor) / max(found - floor, 1), 4)
    return best


def _within_tolerance(ladder: Ladder, goal: Goal) -> SearchResult:
    require_estimate(ladder)
    grid, metric = ladder.grid, ladder.metrics[0].name
    # Larger models take longer to make, so unless promising, stop a step past the first good one.
    for n_tried in range(1, len(grid) + 1) if goal.confidence is None else [len(grid)]:
        curve = ladder.curves(grid[:n_tried])[metric]
        tolerance, size = size_within(curve, goal)
        if size is not None and size < curve.sizes[-1]:
            break
    goal = replace(goal, tolerance=tolerance)
    if size is None:
        return replace(keep_everything(ladder, goal, curve, tolerance), size=grid[-1])
    return SearchResult(goal, size, ladder.choose(size), ladder.compressor.notes())
