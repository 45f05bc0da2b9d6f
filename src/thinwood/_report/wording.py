"""The sentences and number formats that every view of a summary shares."""

import math

from thinwood._report.findings import BY_ITS_PROBABILITIES
from thinwood._report.summary import Changes, Score, Summary
from thinwood._utils.errors import byte_size, duration

_IN_POINTS = ("accuracy", "balanced_accuracy")
_ROW_KINDS = {
    "training": "the training rows",
    "shuffled": "training rows that were shuffled, cut or added to",
    "unseen": "unseen",
}


def verdict(summary: Summary) -> str:
    if summary.why_original:
        return f"The original comes back unchanged, because {summary.why_original}."
    changes = [] if summary.changes is None else [_changes_sentence(summary, summary.changes)]
    if summary.measured_on == "refitted":
        changes.append("These figures are from later rows, under a refitted copy of the model.")
    return " ".join([_size_and_loss(summary), *_best_member(summary), *changes, *summary.failures])


def _size_and_loss(summary: Summary) -> str:
    before, after = summary.before, summary.after
    kept = f"Kept {after.members:,} of {before.members:,} {summary.words.member}s"
    if summary.unit == "nodes":
        kept = f"Went from {before.nodes:,} nodes to {after.nodes:,}"
    is_all = (before.members, before.nodes) == (after.members, after.nodes)
    if before.bytes and after.bytes and before.bytes >= 1.05 * after.bytes and not is_all:
        is_plain = summary.unit != "nodes" and summary.words.size_of == "joblib"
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
    is_gain, low, high = _interval_of_loss_or_gain(score)
    interval = f"95% interval {difference(metric, low)} to {difference(metric, high)}"
    gaining = (
        "doing better by an estimated" if low > 0 else "with no clear loss: it gains an estimated"
    )
    return (
        f"{kept}, {gaining if is_gain else 'losing an estimated'} "
        f"{amount(metric, abs(score.loss))}{against} "
        f"({interval if math.isfinite(low) else 'too few rows for an interval'})."
    )


def _best_member(summary: Summary) -> list[str]:
    """Returns a comparison for saved predictions, whose plain average may be easy to beat."""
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
    if not changes.is_estimate:
        return f"{sentence} on the rows given, and maybe more on new ones."
    if changes.is_synthetic:
        return f"{sentence} on synthetic rows, and real ones may differ."
    return f"{sentence} ({detail})."


def loss_or_gain(metric: str, scores: Score) -> str:
    is_gain, low, high = _interval_of_loss_or_gain(scores)
    interval = f"{difference(metric, low)} to {difference(metric, high)}"
    interval = interval if math.isfinite(low) else "too few rows"
    return f"{'gains' if is_gain else 'loses'} {amount(metric, abs(scores.loss))} ({interval})"


def _interval_of_loss_or_gain(scores: Score) -> tuple[bool, float, float]:
    """A negative loss is told as a gain, so its interval is mirrored too."""
    sign = -1 if scores.loss < 0 else 1
    low, high = sorted([sign * scores.loss_low, sign * scores.loss_high])
    return sign < 0, low, high


def output_of(changes: Changes) -> str:
    return "probability" if changes.has_probabilities else "score" if changes.by_class else "value"


def score_name(summary: Summary, metric: str) -> str:
    if summary.is_estimate:
        return metric
    return f"{metric} on these rows" if summary.rows.kind == "unseen" else f"training {metric}"


def sides(summary: Summary) -> tuple[str, str, str]:
    """Returns what to call the original, the result and the trivial baseline."""
    if summary.unit == "nodes":
        return "original", "compressed", f"first {summary.words.member}s"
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


def rows_sentence(summary: Summary) -> str:
    rows = summary.rows
    verb = (
        "look like" if rows.kind == "shuffled" else "count as" if rows.kind == "unseen" else "are"
    )
    verb = "are assumed to be" if rows.assumed else verb
    is_hidden = rows.kind == "shuffled" and rows.disguised_by is not None
    kind = "training rows" if is_hidden else _ROW_KINDS[rows.kind]
    sentence = f"The {rows.count:,} rows given {verb} {kind}: {rows.reason}."
    if summary.model is None or summary.measured_on == "validation":
        return sentence
    if rows.assumed:
        if rows.kind == "training":
            sentence += " If they are, set rows to 'training'."
        return f"{sentence} If the model never saw them, set rows to 'unseen' for an estimate."
    if rows.kind == "shuffled" and not is_hidden:
        return (
            f"{sentence} For out-of-bag estimates, pass exactly the training rows in their order."
        )
    return sentence


def changes_rows_sentence(changes: Changes, member: str) -> str:
    return {
        "made-up": "Changes are measured on synthetic rows, each a mix of a few similar real ones.",
        "refitted": "Changes are those of the refitted copy, on the later rows.",
        "out-of-bag": f"Changes are estimated from the {member}s that never saw each row.",
        "training": "Changes are counted on the rows that the result was built on.",
    }.get(
        changes.measured_on,
        f"Changes are measured on {changes.rows:,} rows that were not used to build the result.",
    )


def source_sentences(summary: Summary) -> list[str]:
    member, sentences = summary.words.member, [rows_sentence(summary), resampling_sentence(summary)]
    if summary.changes is not None:
        sentences.append(changes_rows_sentence(summary.changes, member))
    if summary.unit == "nodes":
        sentences.append(
            f"The first {member}s are as many of the original's as fit in the same nodes, "
            "and at least one."
        )
    return sentences


def resampling_sentence(summary: Summary) -> str:
    member = summary.words.member
    if not summary.is_labelled:
        return "Without labels, only the agreement with the original is measured."
    if summary.measured_on == "training" and summary.rows.kind == "unseen":
        return "The scores are those of the rows given, and are no estimates for new ones."
    if summary.unit == "nodes" and summary.measured_on in ("out-of-bag", "cross-fitted"):
        is_out_of_bag = summary.measured_on == "out-of-bag"
        original = " The original is scored out of bag." if is_out_of_bag else ""
        return (
            f"Scores are cross-validated: {summary.rows_measured:,} rows each score a model that "
            f"was compressed without them.{original}"
        )
    has_folds = summary.measured_on in ("cross-fitted", "out-of-bag")
    part = has_folds and summary.rows_measured < summary.rows.count
    return (f"Of those rows, {summary.rows_measured:,} are scored. " if part else "") + {
        "validation": f"Scores are measured on the {summary.rows_measured:,} validation rows.",
        "cross-fitted": (
            f"Scores are cross-validated: each row scores {member}s that were chosen without it."
        ),
        "refitted": (
            "Each row resembles those before it, as in a time series. So the scores are those of a "
            f"copy of the model, fitted and shrunk without the last {summary.rows_measured:,} rows."
        ),
        "held-out": f"Scores are measured on {summary.rows_measured:,} rows that were held out.",
        "out-of-bag": (
            f"Scores are out-of-bag estimates: each row is scored by {member}s that were neither "
            "trained on it nor chosen with it."
        ),
        "training": (
            "These are training scores, not estimates. Validation rows would show what was lost."
        ),
    }[summary.measured_on]


def percent(share: float) -> str:
    return (
        f"{100 * share:.{1 if share >= 0.01 or not share else 2}f}%"
        if math.isfinite(share)
        else "n/a"
    )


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
