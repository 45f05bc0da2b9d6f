"""A comparison of two models as sentences and tables."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from thinwood._diff.limits import Check
from thinwood._diff.regions import Region
from thinwood._diff.summary import Described, Difference
from thinwood._report import text
from thinwood._report.text import Cells, amount, percent
from thinwood._search.comparison import CHANGED, SYNTHETIC
from thinwood._utils.errors import byte_size, duration

SIDES = "approved", "candidate"
_MOST_FAILURES = 3  # in the verdict


def verdict(summary: Difference) -> str:
    outcome = {True: ["Passed."], False: ["Failed."], None: []}[summary.passed]
    told = failures(summary)
    more = len(told) - _MOST_FAILURES
    told = [*told[:_MOST_FAILURES], *[f"{more:,} more checks fail."] * (more > 0)]
    return " ".join(
        [
            *outcome,
            _changes(summary),
            *text.relative_sentences(summary.changes),
            *_loss(summary),
            *told,
        ]
    )


def failures(summary: Difference) -> list[str]:
    return [_failure(summary, check) for check in summary.checks if not check.passed]


def _changes(summary: Difference) -> str:
    changes = summary.changes
    if summary.is_rounding or not changes.max_shift + changes.share:
        what = "decision" if changes.by_class else "prediction"
        return f"No {what} changes on these {changes.rows:,} rows."
    share = percent(changes.share)
    sentence = (
        f"The candidate's predictions differ from the approved model's by {share} of their spread"
    )
    if changes.by_class:
        sentence = f"The candidate changes {share} of the approved model's decisions"
        if changes.threshold is not None:
            sentence += f" at the threshold {changes.threshold:g} for {changes.pos_label!r}"
    if summary.is_estimate:
        interval = f"95% interval {percent(changes.low)} to {percent(changes.high)}"
        interval = interval if math.isfinite(changes.high) else "too few rows for an interval"
        return f"{sentence} ({interval})."
    sentence += f" on {'what seem to be' if summary.rows.assumed else 'these'} training rows"
    if (synthetic := summary.changed_on_synthetic_rows) is None:
        return f"{sentence}, and maybe more on new ones."
    return f"{sentence}, and {percent(synthetic)} on synthetic rows near them."


def _loss(summary: Difference) -> list[str]:
    if summary.metric is None or summary.is_rounding:
        return []
    if not summary.is_estimate:
        return ["Training rows cannot tell which model is better."]
    said = text.loss_or_gain(summary.metric, summary.scores[summary.metric])
    return [f"It {said.replace(' (', ' (95% interval ') if 'too few' not in said else said}."]


def _place(check: Check) -> str:
    if check.segment == SYNTHETIC and check.value is None:
        return "synthetic rows"
    return "all rows" if check.segment is None else f"{check.segment}: {check.value}"


def _failure(summary: Difference, check: Check) -> str:
    what, limit = "change" if check.name == CHANGED else "loss", _exactly(check.name, check.limit)
    where = (
        ""
        if check.segment is None
        else f" on {_place(check)}"
        if check.value is None
        else f" in {_place(check)}"
    )
    if not math.isfinite(check.measured):
        return f"The {what}{where} cannot be measured on these rows."
    if check.measured > check.limit:
        measured = f", {_exactly(check.name, check.measured)}," * bool(where)
        return f"The {what}{where}{measured} is over the limit of {limit}."
    level = f" with {100 * summary.confidence:g}% confidence" if summary.confidence else ""
    return f"The rows are too few to show{level} that the {what}{where} is within {limit}."


def _exactly(name: str, value: float) -> str:
    return f"{100 * value:.3g}%" if name == CHANGED else amount(name, value)


def of_checks(summary: Difference) -> Cells:
    has_bounds = summary.confidence is not None
    bound = [f"{100 * (summary.confidence or 0):g}% bound"] * has_bounds
    rows = [["check", "measured", *bound, "limit", ""]]
    for check in summary.checks:
        figures = [check.measured, *[check.bound] * has_bounds, check.limit]
        unit = "%" if check.name == CHANGED else ""
        cells = [
            text.difference(check.name, x) + unit if math.isfinite(x) else "n/a" for x in figures
        ]
        name = (
            "changed"
            if unit
            else f"{check.name} lost{' (points)' * ('points' in amount(check.name, 0))}"
        )
        rows.append([f"{name}, {_place(check)}", *cells, "passed" if check.passed else "FAILED"])
    return rows


def of_models(summary: Difference, models: Sequence[Described], errors: Sequence[float]) -> Cells:
    """`errors` are those of calibration, if there are any."""
    rows = [["", *SIDES]]

    def add(label: str, values: Sequence[Any], show: Callable[[Any], str]) -> None:
        if any(value is not None for value in values):
            rows.append([label, *("" if value is None else show(value) for value in values)])

    add("model", [one.model for one in models], str)
    add("file", [one.file and Path(one.file).name for one in models], str)
    add("nodes", [one.nodes for one in models], "{:,}".format)
    add("size of the file", [one.bytes for one in models], byte_size)
    add("time for one row", [one.seconds_for_one_row for one in models], duration)
    add("time a row, in batches", [one.seconds_a_row for one in models], duration)
    prefix = "" if summary.is_estimate else "training "
    for name, score in summary.scores.items():
        add(prefix + name, [score.whole, score.kept], text.score)
    add(f"{prefix}calibration error", errors, text.score)
    return rows


def of_regions(summary: Difference, regions: Sequence[Region]) -> Cells:
    heading = "changed" if summary.changes.by_class else "of spread"
    rows = [["where changes concentrate", "of rows", heading, "of changes"]]
    for region in regions:
        *above, last = region.where.replace(" and ", "\n  and ").splitlines()
        shares = region.share_of_rows, region.share, region.share_of_changes
        rows += [*([line, "", "", ""] for line in above), [last, *map(percent, shares)]]
    return rows


def footer(summary: Difference, has_regions: bool) -> list[str]:
    rows, whose = summary.rows, "a model" if summary.trained is None else f"the {summary.trained}"
    if summary.is_estimate:
        kind = "are assumed to be new to both models" if rows.assumed else "are new to both models"
    else:
        verb = "are assumed to be" if rows.assumed else "are"
        kind = f"{verb if rows.kind == 'training' else 'seem to include'} training rows of {whose}"
    sentences = [f"The {rows.count:,} rows {kind}: {rows.reason}."]
    if rows.assumed and not summary.is_estimate:
        sentences[0] += " If neither model saw them, set rows to 'unseen' for an estimate."
    if summary.is_in_time_order and summary.is_estimate:
        sentences.append("Each row resembles those before it, so the intervals are wider.")
    if has_regions:
        sentences.append("Regions were found on half of the rows, and measured on the other half.")
    return [*sentences, *summary.notes]
