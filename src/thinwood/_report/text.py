"""A summary as sentences and tables. This imports no algorithm, so that commands start quickly."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thinwood._report.findings import BY_ITS_PROBABILITIES
from thinwood._report.summary import Alternative, Changes, ClassChange, Reasons, Score, Summary
from thinwood._utils.errors import byte_size, duration, listing

_MOST_CLASSES = 12
_WIDTH = 88
_IN_POINTS = ("accuracy", "balanced_accuracy")
_ROW_KINDS = {
    "training": ("are", "the training rows"),
    "shuffled": ("look like", "training rows that were shuffled, cut or added to"),
    "unseen": ("count as", "unseen"),
}
_SCORES_ON = {
    "validation": "Scores are measured on the {count:,} validation rows.",
    "cross-fitted": (
        "Scores are cross-validated: each row scores {member}s that were chosen without it."
    ),
    "refitted": (
        "Each row resembles those before it, as in a time series. So the scores are those of a "
        "copy of the model, fitted and shrunk without the last {count:,} rows."
    ),
    "held-out": "Scores are measured on {count:,} rows that were held out.",
    "out-of-bag": (
        "Scores are out-of-bag estimates: each row is scored by {member}s that were neither "
        "trained on it nor chosen with it."
    ),
    "training": (
        "These are training scores, not estimates. Validation rows would show what was lost."
    ),
}
_CHANGES_ON = {
    "made-up": "Changes are measured on synthetic rows, each a mix of a few similar real ones.",
    "refitted": "Changes are those of the refitted copy, on the later rows.",
    "out-of-bag": "Changes are estimated from the {member}s that never saw each row.",
    "training": "Changes are counted on the rows that the result was built on.",
}
_CHANGES_ON_NEW = "Changes are measured on {count:,} rows that were not used to build the result."

Cells = list[list[str]]  # the rows of a table, under a row of headings
Times = Mapping[str, tuple[float | None, float | None]]  # the seconds before and after, by form


def render_text(summary: Summary, times: Times) -> str:
    return laid_out(verdict(summary), tables(summary, times), footer(summary))


def laid_out(verdict: str, tables: list[Cells], footer: list[str]) -> str:
    return "\n\n".join([paragraph(verdict), *map(table, tables), "\n".join(footer)])


def footer(summary: Summary) -> list[str]:
    """Return the most pressing notes, and then what the figures rest on."""
    notes = [f"Kept: {listing(summary.names, 8)}."] if summary.names else []
    notes += [f"It reads the columns {listing(summary.features, 30)}."] if summary.features else []
    is_in_doubt = summary.rows.assumed and summary.model and not summary.is_estimate
    notes += [_rows_sentence(summary)] if is_in_doubt else []
    notes += summary.notes
    if summary.bound_by is not None and len(notes) < 2:
        notes += size_sentences(summary)[:1]
    return three_lines(notes, _resampling_sentence(summary))


def three_lines(notes: list[str], last: str) -> list[str]:
    """Cautions come first, and share one line, so that none is left out."""
    cautions = [note for note in notes if note.startswith("Caution")]
    lines = [" ".join(cautions)] * bool(cautions) + [note for note in notes if note not in cautions]
    more = len(lines[2:])
    rest = f" The report and the JSON have {more} more note{'s' * (more > 1)}." * bool(more)
    return [*lines[:2], last + rest]


def about(summary: Summary) -> list[str]:
    """Return how the result was made and measured."""
    return [method_sentence(summary), *size_sentences(summary), *source_sentences(summary)]


def tables(summary: Summary, times: Times) -> list[Cells]:
    sizes_and_scores, changes = _sizes_and_scores(summary, times), summary.changes
    if changes is None or changes.high == 0:
        return [sizes_and_scores]
    classes = [by_class(changes.by_class)] if changes.by_class else []
    return [sizes_and_scores, *classes, by_segment(changes)]


def by_class(classes: Sequence[ClassChange]) -> Cells:
    """Return a row for each class, or for those of many that lose the most of their rows."""
    lost = {c.label: sum(c.turns_into.values()) / (c.rate_before or 1) for c in classes}
    shown = sorted(lost, key=lost.__getitem__, reverse=True)[:_MOST_CLASSES]
    heading = "class" if len(classes) <= _MOST_CLASSES else f"{len(shown)} of {len(lost):,} classes"
    has_recalls = any(change.recall_before is not None for change in classes)
    of_recalls = ["recall before", "after"] if has_recalls else []
    rows = [[heading, "predicted before", "after", *of_recalls, "changed to (% of all rows)"]]
    for change in (change for change in classes if change.label in shown):
        recalls = (change.recall_before, change.recall_after) if has_recalls else ()
        cells = ["" if recall is None else f"{recall:.3f}" for recall in recalls]
        rows.append([change.label, *_rates(change), *cells, _turns(change)])
    return rows


def by_segment(changes: Changes) -> Cells:
    """Return a row for all rows, and one for each segment."""
    # Of two classes the rarer says it all. The result's `changes` has every class.
    has_rates = len(changes.by_class) == 2 and changes.by_segment
    has_interval = np.isfinite(changes.high)
    rarer = int(np.argmin([c.rate_before for c in changes.by_class])) if has_rates else 0
    headings = ["", "rows", "changed" if changes.by_class else "of spread"]
    headings += ["95% interval"] if has_interval else []
    headings += [f"{changes.by_class[rarer].label!r} before", "after"] if has_rates else []
    rows = [[*headings, f"mean {output_of(changes)} change", "99% under"]]
    for part in (changes, *changes.by_segment):
        name = part.segment if part is changes else f"{part.segment}: {part.value}"
        cells = [name, f"{part.rows:,}", percent(part.share)]
        interval = f"{percent(part.low)} to {percent(part.high)}"
        if has_interval:
            cells.append(interval if np.isfinite(part.high) else "n/a")
        cells += _rates(part.by_class[rarer]) if has_rates else []
        rows.append([*cells, _rough(part.mean_shift), _rough(part.shift_99)])
    return rows


def by_reasons(reasons: Reasons) -> Cells:
    rows = [["reasons", "rows", "same first", "same top three", "shared of three"]]
    for part in reasons.agreement:
        name = "all rows" if part.label is None else f"given {part.label!r}"
        shares = percent(part.same_first), percent(part.same_three)
        rows.append([name, f"{part.rows:,}", *shares, f"{part.shared:.1f}"])
    return rows


def by_importance(reasons: Reasons, sides: Sequence[str], most: int) -> Cells:
    """Return the columns that matter most to either model, with their shares and ranks."""
    shares = pd.DataFrame(reasons.importances, ["before", "after"]).T
    ranks = shares.rank(method="min", ascending=False).astype(int)
    shown = ranks.min(axis=1).nsmallest(most).index
    rows = [["importance", sides[0], "rank", sides[1], "rank"]]
    for name in shares.loc[shown].sort_values("before", ascending=False, kind="stable").index:
        pairs = zip(map(percent, shares.loc[name]), map(str, ranks.loc[name]), strict=True)
        rows.append([name, *(cell for pair in pairs for cell in pair)])
    return rows


def _rates(change: ClassChange) -> list[str]:
    return [percent(change.rate_before), percent(change.rate_after)]


def _rough(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e12 else f"{value:.2g}"


def _turns(change: ClassChange) -> str:
    others = sorted(change.turns_into.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{label} ({percent(share)})" for label, share in others[:2])
    return f"{shown}, ..." if len(others) > 2 else shown


def _sizes_and_scores(summary: Summary, times: Times) -> Cells:
    """Return rows of a label, the original, the result, any other model, and the baseline."""
    (member, size_of, _, is_black_box), others = summary.words, summary.alternatives
    original, result, baseline = sides(summary)
    sizes = [summary.before, summary.after, *(other.size for other in others)]
    headings = ["", original, result, *(other.kind for other in others)]
    rows = [[*headings, baseline] if summary.shows_baseline else headings]

    def add(label: str, values: Sequence[float | None], show: Callable[[Any], str]) -> None:
        cells = ["" if value is None else show(value) for value in values]
        if any(cells):
            rows.append([label, *cells, *[""] * len(rows[0])][: len(rows[0])])

    counts = [size.members or None for size in sizes]
    counts += [summary.after.members] if summary.unit == "members" else []
    n_unknown = (2 if summary.why_original else 1) if is_black_box else 0
    add(f"{member}s", [*[None] * n_unknown, *counts[n_unknown:]], "{:,}".format)
    add("nodes", [size.nodes for size in sizes], "{:,}".format)
    add("weights", [size.weights for size in sizes], "{:,}".format)
    add("comparisons a row", [size.comparisons for size in sizes], "{:,}".format)
    add("columns read", [size.columns for size in sizes], "{:,}".format)
    add(f"size as {size_of}", [size.bytes for size in sizes], byte_size)
    for form, seconds in times.items():
        add(form, seconds, duration)
    for metric, scores in summary.scores.items():
        figures = [scores.whole, scores.kept, *(other.scores[metric] for other in others)]
        add(
            score_names(summary)[metric],
            [*figures, scores.arbitrary],
            score if summary.is_labelled else percent,
        )
    if others and summary.is_labelled and summary.changes:
        add("changed", [None, summary.changes.share, *(other.changed for other in others)], percent)
    singles = [scores.best_member for scores in summary.scores.values()]
    if None in singles:
        return rows
    blanks = [""] * (len(rows) - 2 - len(singles))
    column = [f"best {member}", "1", *blanks, *(score(value or 0) for value in singles)]
    return [[*row, cell] for row, cell in zip(rows, column, strict=True)]


def paragraph(sentences: str) -> str:
    return textwrap.fill(sentences, _WIDTH)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return the rows with their labels to the left and their figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"  {label.ljust(widths[0])}{''.join(figures)}".rstrip())
    return "\n".join(lines)


def frame(figures: pd.DataFrame, digits: int = 2) -> str:
    """Return a DataFrame as a table, with the labels from its first column."""

    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    return table([list(figures.columns), *([*map(cell, row)] for row in figures.to_numpy(object))])


def verdict(summary: Summary) -> str:
    if summary.why_original:
        return f"The original comes back unchanged, because {summary.why_original}."
    changes = [] if summary.changes is None else [_changes_sentence(summary, summary.changes)]
    changes += relative_sentences(summary.changes)
    if summary.measured_on == "refitted":
        changes.append("These figures are from later rows, under a refitted copy of the model.")
    changes += _closeness_sentences(summary)
    return " ".join([_size_and_loss(summary), *_best_member(summary), *changes, *summary.failures])


def _closeness_sentences(summary: Summary) -> list[str]:
    closeness, changes = summary.closeness, summary.changes
    if closeness is None or changes is None or summary.tolerance is None:
        return []
    what = "changes {} of the decisions" if changes.by_class else "differs by {} of the spread"
    shown = f"On synthetic rows it {what.format(percent(closeness.changed))}"
    shown += f", within a limit of {percent(closeness.limit)}"
    if closeness.reseeded is not None:
        shown += f" (the original with another seed: about {percent(closeness.reseeded)})"
    scores, tolerance = summary.scores[summary.metric], amount(summary.metric, summary.tolerance)
    rows = f"{summary.rows_measured:,} rows are" if summary.rows_measured > 1 else "one row is"
    unshown = f"The {rows} too few to show that it passes all the default checks"
    if not scores.loss_high <= summary.tolerance:
        unshown = f"The {rows} too few to show that it loses at most {tolerance}"
        unshown += ", and the estimate is more than that" * (scores.loss > summary.tolerance)
    kept = "decisions stay" if changes.by_class else "values stay"
    return [
        f"{unshown}. What is shown is that its {kept} close to the original's.",
        f"{shown}{', and it passes the checks on each class' if changes.by_class else ''}.",
    ]


def _size_and_loss(summary: Summary) -> str:
    before, after = summary.before, summary.after
    kept = f"Kept {after.members:,} of {before.members:,} {summary.words.member}s"
    if summary.student == "network":
        kept = f"Made a network of {after.weights:,} weights"
    elif summary.words.is_black_box:
        kept = f"Made trees of {after.nodes:,} nodes"
    elif summary.student:
        kept = f"Went from {before.nodes:,} nodes to {after.nodes:,}"
    is_all = (before.members, before.nodes) == (after.members, after.nodes)
    if before.bytes and after.bytes and before.bytes >= 1.05 * after.bytes and not is_all:
        is_plain = summary.unit == "members" and summary.words.size_of == "joblib"
        unit = "" if is_plain else f" as {summary.words.size_of}"
        kept += f" ({before.bytes / after.bytes:.1f}x smaller{unit})"
    metric, score = summary.metric, summary.scores[summary.metric]
    if score.loss_low == score.loss_high == 0:
        return f"{kept}, so nothing is lost."
    if not summary.is_labelled:
        return f"{kept}."
    if not summary.is_estimate:
        return f"{kept}; these rows cannot tell what that loses."
    if summary.confidence is not None and summary.tolerance is not None:
        return (
            f"{kept}, losing at most {amount(metric, summary.tolerance)} with "
            f"{100 * summary.confidence:g}% confidence (estimate {difference(metric, score.loss)})."
        )
    against = "" if summary.model else " against the plain average"
    gaining = "doing better by" if score.loss_high < 0 else "with no clear loss: it gains"
    change = f"{gaining if score.loss < 0 else 'losing'} an estimated"
    ends = _interval_of_loss_or_gain(metric, score)
    interval = f"95% interval {ends}" if ends else "too few rows for an interval"
    return f"{kept}, {change} {amount(metric, abs(score.loss))}{against} ({interval})."


def _best_member(summary: Summary) -> list[str]:
    """Return a comparison for saved predictions, whose plain average may be easy to beat."""
    scores = summary.scores[summary.metric]
    if summary.model or scores.best_member is None or not summary.is_estimate:
        return []
    lead = (scores.kept - scores.best_member) * (1 if scores.higher_is_better else -1)
    if lead > 0 and float(difference(summary.metric, lead).replace(",", "")):
        return [f"It beats the best member alone by {amount(summary.metric, lead)}."]
    both = f"{score(scores.best_member)}, against {score(scores.kept)}"
    return [f"It does not beat the best member alone ({both})."]


def _changes_sentence(summary: Summary, changes: Changes) -> str:
    share, limit = percent(changes.share), summary.max_changed
    if changes.low == changes.high == 0:
        return "No decision changes." if changes.by_class else "No prediction changes."
    detail = f"95% interval {percent(changes.low)} to {percent(changes.high)}"
    detail = detail if math.isfinite(changes.high) else "too few rows for an interval"
    if limit is not None and summary.confidence is not None:
        share = f"at most {100 * limit:g}%"
        detail = f"with {100 * summary.confidence:g}% confidence; estimate {percent(changes.share)}"
    sentence = f"Its predictions differ from the original's by {share} of their spread"
    if changes.by_class:
        sentence = f"It changes {share} of the original's decisions"
        if changes.threshold is not None:
            sentence += f" at the threshold {changes.threshold:g} for {changes.pos_label!r}"
    if changes.measured_on == "training":
        return f"{sentence} on the rows given, and maybe more on new ones."
    if changes.measured_on == "made-up":
        return f"{sentence} on synthetic rows, and real ones may differ."
    return f"{sentence} ({detail})."


def relative_sentences(changes: Changes | None) -> list[str]:
    """A share of the spread can hide a small value that moves far."""
    if changes is None or changes.relative is None or not changes.relative.most:
        return []
    median, high, most = map(percent, vars(changes.relative).values())
    return [
        f"A row's value moves by a median of {median}, by under {high} in 99% of rows, and by "
        f"at most {most}."
    ]


def size_of(other: Alternative) -> str:
    size = other.size
    return f"{size.weights:,} weights" if size.weights else f"{size.nodes or 0:,} nodes"


def loss_or_gain(metric: str, scores: Score) -> str:
    verb, ends = "gains" if scores.loss < 0 else "loses", _interval_of_loss_or_gain(metric, scores)
    return f"{verb} {amount(metric, abs(scores.loss))} ({ends or 'too few rows'})"


def _interval_of_loss_or_gain(metric: str, scores: Score) -> str | None:
    """Return the interval, if there is one. It is mirrored for a loss that is told as a gain."""
    sign = -1 if scores.loss < 0 else 1
    low, high = sorted([sign * scores.loss_low, sign * scores.loss_high])
    ends = f"{difference(metric, low)} to {difference(metric, high)}"
    return ends if math.isfinite(low) else None


def output_of(changes: Changes) -> str:
    return "probability" if changes.has_probabilities else "score" if changes.by_class else "value"


def score_names(summary: Summary) -> dict[str, str]:
    """Return what to call each metric's score, which may be no estimate."""
    form = "{} on these rows" if summary.rows.kind == "unseen" else "training {}"
    return {name: name if summary.is_estimate else form.format(name) for name in summary.scores}


def sides(summary: Summary) -> tuple[str, str, str]:
    """Return what to call the original, the result and the trivial baseline."""
    if summary.unit != "members":
        return (
            "original",
            summary.student if summary.runner_up and summary.student else "compressed",
            f"first {summary.words.member}s",
        )
    original, result = ("original", "pruned") if summary.model else ("plain average", "selected")
    return original, result, "a random choice"


def method_sentence(summary: Summary) -> str:
    parts = [f"Model: {summary.model}" if summary.model else f"Method {summary.method}"]
    if summary.model and summary.method not in ("auto", "compress"):
        parts.append(f"method {summary.method}")
    parts += [f"{name} {value:g}" for name, value in summary.details.items()]
    if summary.method == "greedy" and summary.size != summary.after.members:
        parts.append(f"{summary.size:,} steps")
    if summary.tolerance is not None:
        parts.append(f"tolerance {amount(summary.metric, summary.tolerance)}")
    if summary.max_changed is not None:
        parts.append(f"at most {100 * summary.max_changed:g}% changed")
    if summary.max_nodes is not None:
        parts.append(f"at most {summary.max_nodes:,} nodes")
    if summary.max_bytes is not None:
        parts.append(f"at most {byte_size(summary.max_bytes)}")
    if summary.max_comparisons is not None:
        parts.append(f"at most {summary.max_comparisons:,} comparisons")
    if summary.max_features is not None:
        parts.append(f"at most {summary.max_features:,} columns")
    if summary.max_latency is not None:
        parts.append(f"at most {duration(summary.max_latency)} a call")
    return f"{', '.join(parts)}."


def size_sentences(summary: Summary) -> list[str]:
    name, limit, sentences = summary.bound_by, summary.bound_at, []
    if name is not None and limit is not None:
        exceeds = f"lose more than {amount(name, limit)}"
        if name == "changed":
            exceeds = f"differ by more than {percent(limit)} of the spread"
            if summary.changes is not None and summary.changes.by_class:
                exceeds = f"change more than {percent(limit)} of the decisions"
        drawn = BY_ITS_PROBABILITIES if summary.words.bound_by_drawn_labels else ""
        is_limit = name == summary.metric and summary.tolerance is not None
        is_limit |= name == "changed" and summary.max_changed is not None
        drawn += " on synthetic rows" if summary.closeness and not drawn else ""
        check = "" if is_limit else " That is one of the default checks."
        sentences.append(f"What set the size: a smaller model could {exceeds}{drawn}.{check}")
    added = {summary.metric: summary.optimism}
    added["changed"] = 0.0 if summary.changes is None else summary.changes.optimism
    for metric, optimism in added.items():
        if float(difference(metric, optimism).replace(",", "")):
            figure = "changes" if metric == "changed" else "loss"
            sentences.append(
                "The same rows set the size, which flatters the result, so the verdict counts "
                f"{amount(metric, optimism)} as further {figure}."
            )
    return sentences


def _rows_sentence(summary: Summary) -> str:
    rows = summary.rows
    verb, kind = _ROW_KINDS[rows.kind]
    verb = "are assumed to be" if rows.assumed else verb
    is_hidden = rows.kind == "shuffled" and rows.disguised_by is not None
    kind = "training rows" if is_hidden else kind
    sentence = f"The {rows.count:,} rows given {verb} {kind}: {rows.reason}."
    if summary.model is None or summary.measured_on == "validation":
        return sentence
    if rows.assumed:
        if rows.kind == "training":
            sentence += " If they are, set rows to 'training'."
        return f"{sentence} If the model never saw them, set rows to 'unseen' for an estimate."
    if rows.kind == "shuffled" and not is_hidden:
        sentence += " For out-of-bag estimates, pass exactly the training rows in their order."
    return sentence


def source_sentences(summary: Summary) -> list[str]:
    member, sentences = (
        summary.words.member,
        [_rows_sentence(summary), _resampling_sentence(summary)],
    )
    if summary.changes is not None:
        sentence = _CHANGES_ON.get(summary.changes.measured_on, _CHANGES_ON_NEW)
        sentences.append(sentence.format(member=member, count=summary.changes.rows))
    if summary.unit == "nodes" and summary.shows_baseline:
        sentences.append(
            f"The first {member}s are as many of the original's as fit in the same nodes, "
            "and at least one."
        )
    if summary.runner_up:
        sentences.append(
            f"Of the two students, the {summary.student} did better. The figures above made that "
            "choice, which flatters them a little."
        )
    if summary.rival:
        size = "the same nodes"
        if summary.student == "network":
            is_within = (summary.rival.size.bytes or 0) <= (summary.after.bytes or 0)
            size = "the same bytes" if is_within else "a node for each of the network's weights"
        target = "the labels" if summary.is_labelled else "the original's answers"
        size += ", and no other limit" * bool(summary.max_comparisons or summary.max_features)
        sentences.append(
            f"The retrained model is a histogram booster of {target}, tuned within {size}."
        )
    return sentences


def _resampling_sentence(summary: Summary) -> str:
    member, count = summary.words.member, summary.rows_measured
    has_folds = summary.measured_on in ("cross-fitted", "out-of-bag")
    if not summary.is_labelled:
        return "Without labels, only the agreement with the original is measured."
    if summary.measured_on == "training" and summary.rows.kind == "unseen":
        return "The scores are those of the rows given, and are no estimates for new ones."
    if summary.unit != "members" and has_folds:
        is_out_of_bag = summary.measured_on == "out-of-bag"
        original = " The original is scored out of bag." if is_out_of_bag else ""
        return (
            f"Scores are cross-validated: {count:,} rows each score a model that was compressed "
            f"without them.{original}"
        )
    sentence = _SCORES_ON[summary.measured_on].format(member=member, count=count)
    if has_folds and count < summary.rows.count:
        return f"Of those rows, {count:,} are scored. {sentence}"
    return sentence


def percent(share: float) -> str:
    decimals = 1 if share >= 0.01 or not share else 2
    return f"{100 * share:.{decimals}f}%" if math.isfinite(share) else "n/a"


def amount(metric: str, value: float) -> str:
    if metric == "changed":
        return percent(value)
    return f"{difference(metric, value)} {'points of' if metric in _IN_POINTS else 'in'} {metric}"


def difference(metric: str, value: float) -> str:
    if metric in (*_IN_POINTS, "changed"):
        return f"{100 * value:z.2f}"
    return f"{value:z,.0f}" if 100 <= abs(value) < 1e12 else f"{value:z.3g}"


def score(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    if 100 <= abs(value) < 1e12:
        return f"{value:,.1f}"
    return f"{value:z.4f}" if 0.001 <= abs(value) < 100 or value == 0 else f"{value:.3g}"
