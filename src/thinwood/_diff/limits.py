"""The limits that a candidate must keep, on all rows and perhaps in each segment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thinwood._data.settings import Goal
from thinwood._diff.paired import Paired
from thinwood._report.changes import rows_by_segment
from thinwood._report.findings import words
from thinwood._search.comparison import CHANGED, SYNTHETIC
from thinwood._search.criteria import usual_changes
from thinwood._search.curve import Curve, allowed_loss
from thinwood._utils.errors import InputError, NoEstimateError

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Check:
    """One limit on some rows."""

    name: str  # "changed", or that of a metric
    segment: str | None  # or `SYNTHETIC`, with no value
    value: str | None
    limit: float
    measured: float
    bound: float  # which is held to the limit: with a confidence, an upper bound
    passed: bool


def check_limits(goal: Goal, is_labelled: bool, has_segments: bool, each_segment: bool) -> None:
    if goal.tolerance is not None and not is_labelled:
        raise InputError(
            "tolerance needs labels. Pass y (--target on the command line), or use max_changed."
        )
    if each_segment and not (has_segments and goal.limits_loss):
        raise InputError("each_segment needs segments, and a limit such as max_changed. Add them.")


def checks_of(paired: Paired, goal: Goal, each_segment: bool) -> list[Check]:
    """Return every check. A confidence alone applies to the usual limit."""
    if not goal.limits_loss:
        return []
    if goal.max_changed is None and not paired.metrics:
        goal = replace(goal, max_changed=usual_changes(paired.decided))
    checks = list(_checks(paired, goal, each_segment))
    if paired.is_estimate or paired.is_rounding:
        return checks
    # On training rows, only a failure to agree can be trusted.
    checks = [check for check in checks if check.name == CHANGED]
    if (changed := paired.on_synthetic_rows) is not None and (
        limit := goal.max_changed
    ) is not None:
        checks.append(Check(CHANGED, SYNTHETIC, None, limit, changed, changed, changed <= limit))
    is_judged = goal.limits_only_changes and goal.confidence is None and changed is not None
    if (each_segment or not is_judged) and all(check.passed for check in checks):
        whose = "a model" if paired.trained is None else f"the {paired.trained.role}"
        assumed = " If neither saw them, set rows to 'unseen'." * paired.overlap.assumed
        raise NoEstimateError(
            f"These rows {'seem to have ' * paired.overlap.assumed}trained {whose} "
            f"({words(paired.overlap.reason)}), so they cannot show that the limits hold. Pass "
            f"rows that neither model has seen.{assumed}"
        )
    return checks


def _checks(paired: Paired, goal: Goal, each_segment: bool) -> Iterator[Check]:
    decided, confidence = paired.decided, goal.confidence if paired.is_estimate else None
    spread = decided.spread if decided.is_regression else None
    parts = rows_by_segment(paired.segments if each_segment else {}, decided.rows.source)

    def check(curve: Curve, limit: float, segment: str | None, value: str | None) -> Check:
        loss = float(curve.loss[0])
        bound = loss if confidence is None else loss + float(curve.margin(confidence)[0])
        is_share = curve.metric.row_weight == "all" and segment is None and not paired.is_rounding
        if is_share and limit > 0:  # a few rows agree by luck
            bound = max(bound, 0.5 / decided.rows.effective_count)
        passed = bool(np.isfinite(bound) and bound <= limit + _ROUNDING)
        return Check(curve.metric.name, segment, value, limit, loss, bound, passed)

    for segment, value, rows in [(None, None, None), *parts]:
        place = segment, value
        if goal.max_changed is not None:
            part = decided if rows is None else decided.where(rows)
            yield check(part.changed(spread), goal.max_changed, *place)
        if paired.metrics and not goal.limits_only_changes:
            curve = paired.scored(paired.metrics[0], rows)
            yield check(curve, allowed_loss(curve, goal.tolerance, goal.is_percentage), *place)
