"""A summary as plain text."""

from collections.abc import Sequence

import numpy as np

from thinwood._report import wording
from thinwood._report.layout import paragraph, table
from thinwood._report.summary import Changes, ClassChange, SegmentChange, Summary
from thinwood._utils.errors import byte_size, duration, listing

_MOST_CLASSES = 12


def render_text(summary: Summary, latency: tuple[float, float] | None = None) -> str:
    sentences = "\n".join(map(paragraph, footer(summary)))
    verdict = paragraph(wording.verdict(summary))
    return "\n\n".join([verdict, *map(table, tables(summary, latency)), sentences])


def footer(summary: Summary) -> list[str]:
    names = [f"Kept: {listing(summary.names, 8)}."] if summary.names else []
    method = [wording.method_sentence(summary), *wording.size_sentences(summary)]
    return [*names, *method, *wording.source_sentences(summary), *summary.notes]


def tables(summary: Summary, latency: tuple[float, float] | None) -> list[list[list[str]]]:
    """Each is rows of cells, under a row of headings."""
    found, changes = [comparison(summary, latency)], summary.changes
    if changes is None or changes.high == 0:
        return found
    if changes.by_class:
        found.append(by_class(changes.by_class, _MOST_CLASSES))
    return [*found, by_segment(changes)]


def by_class(classes: Sequence[ClassChange], most: int) -> list[list[str]]:
    """Where there are many, those that lose the most of their rows."""
    lost = {own.label: sum(own.turns_into.values()) / (own.rate_before or 1) for own in classes}
    shown = sorted(lost, key=lost.__getitem__, reverse=True)[:most]
    heading = "class" if len(classes) <= most else f"{most} of {len(classes):,} classes"
    has_recalls = any(own.recall_before is not None for own in classes)
    rows = [
        [
            heading,
            "predicted before",
            "after",
            *["recall before", "after"] * has_recalls,
            "changed to (% of all rows)",
        ]
    ]
    for own in (own for own in classes if own.label in shown):
        recalls = (own.recall_before, own.recall_after)[: 2 * has_recalls]
        rates = map(wording.percent, (own.rate_before, own.rate_after))
        cells = [*rates, *("" if recall is None else f"{recall:.3f}" for recall in recalls)]
        rows.append([own.label, *cells, _turns(own)])
    return rows


def by_segment(changes: Changes) -> list[list[str]]:
    # Of two classes the rarer says it all. The result's `changes` has every class.
    shown = (
        [int(np.argmin([own.rate_before for own in changes.by_class]))]
        if len(changes.by_class) == 2
        else []
    )
    shown *= bool(changes.by_segment)
    rates = [
        heading for at in shown for heading in (f"{changes.by_class[at].label!r} before", "after")
    ]
    intervals = ["95% interval"] if np.isfinite(changes.high) else []
    shifts = f"mean {wording.output_of(changes)} change", "99% under"
    rows = [
        [
            "",
            "rows",
            "changed" if changes.by_class else "of spread",
            *intervals,
            *rates,
            *shifts,
        ]
    ]
    for part in (changes, *changes.by_segment):
        own = [part.by_class[at] for at in shown]
        rows.append(
            [
                f"{part.segment}: {part.value}" if part is not changes else part.segment,
                f"{part.rows:,}",
                wording.percent(part.share),
                *(_interval(part) for _ in intervals),
                *(wording.percent(rate) for c in own for rate in (c.rate_before, c.rate_after)),
                *map(_rough, (part.mean_shift, part.shift_99)),
            ]
        )
    return rows


def _interval(change: SegmentChange) -> str:
    ends = map(wording.percent, (change.low, change.high))
    return " to ".join(ends) if np.isfinite(change.high) else "n/a"


def _rough(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e12 else f"{value:.2g}"


def _turns(change: ClassChange) -> str:
    others = sorted(change.turns_into.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{label} ({wording.percent(share)})" for label, share in others[:2])
    return shown + ", ..." * (len(others) > 2)


def comparison(summary: Summary, latency: tuple[float, float] | None = None) -> list[list[str]]:
    """Rows of cells: a label, the original, the result, and the trivial baseline."""
    before, after = summary.before, summary.after
    rows = [["", *wording.sides(summary)]]
    n_kept = f"{after.members:,}"
    rows.append(
        [
            f"{summary.words.member}s",
            f"{before.members:,}",
            n_kept,
            n_kept * (summary.unit == "members"),
        ]
    )
    if before.nodes and after.nodes:
        rows.append(["nodes", f"{before.nodes:,}", f"{after.nodes:,}", ""])
    if before.bytes and after.bytes:
        rows.append(
            [
                f"size as {summary.words.size_of}",
                byte_size(before.bytes),
                byte_size(after.bytes),
                "",
            ]
        )
    if latency is not None:
        rows.append(["time for one row", *map(duration, latency), ""])
    for metric, score in summary.scores.items():
        label = wording.score_name(summary, metric)
        show = wording.score if summary.is_labelled else wording.percent
        rows.append([label, *map(show, (score.whole, score.kept, score.arbitrary))])
    singles = [score.best_member for score in summary.scores.values()]
    if None not in singles:
        blanks = [""] * (len(rows) - 2 - len(singles))
        column = [
            f"best {summary.words.member}",
            "1",
            *blanks,
            *(wording.score(value or 0) for value in singles),
        ]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=True)]
    return rows
