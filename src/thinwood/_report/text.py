"""Summaries and tables as plain text. This imports no algorithm, so that it loads at once."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from thinwood._report import wording
from thinwood._report.summary import Changes, ClassChange, SegmentChange, Summary
from thinwood._utils.errors import byte_size, duration, listing

_MOST_CLASSES = 12
_WIDTH = 88

Cells = list[list[str]]  # the rows of a table, under a row of headings


def render_text(summary: Summary, latency: tuple[float, float] | None = None) -> str:
    sentences = "\n".join(map(paragraph, footer(summary)))
    verdict = paragraph(wording.verdict(summary))
    return "\n\n".join([verdict, *map(table, tables(summary, latency)), sentences])


def footer(summary: Summary) -> list[str]:
    names = [f"Kept: {listing(summary.names, 8)}."] if summary.names else []
    method = [wording.method_sentence(summary), *wording.size_sentences(summary)]
    return [*names, *method, *wording.source_sentences(summary), *summary.notes]


def tables(summary: Summary, latency: tuple[float, float] | None) -> list[Cells]:
    sizes_and_scores, changes = comparison(summary, latency), summary.changes
    if changes is None or changes.high == 0:
        return [sizes_and_scores]
    classes = [by_class(changes.by_class, _MOST_CLASSES)] if changes.by_class else []
    return [sizes_and_scores, *classes, by_segment(changes)]


def by_class(classes: Sequence[ClassChange], most: int) -> Cells:
    """Returns a row for each class, or for those of many that lose the most of their rows."""
    lost = {c.label: sum(c.turns_into.values()) / (c.rate_before or 1) for c in classes}
    shown = sorted(lost, key=lost.__getitem__, reverse=True)[:most]
    heading = "class" if len(classes) <= most else f"{most} of {len(classes):,} classes"
    has_recalls = any(change.recall_before is not None for change in classes)
    of_recalls = ["recall before", "after"] if has_recalls else []
    rows = [[heading, "predicted before", "after", *of_recalls, "changed to (% of all rows)"]]
    for change in (change for change in classes if change.label in shown):
        recalls = (change.recall_before, change.recall_after) if has_recalls else ()
        cells = ["" if recall is None else f"{recall:.3f}" for recall in recalls]
        rows.append([change.label, *_rates(change), *cells, _turns(change)])
    return rows


def by_segment(changes: Changes) -> Cells:
    """Returns a row for all rows, and one for each segment."""
    # Of two classes the rarer says it all. The result's `changes` has every class.
    has_rates, has_interval = (
        len(changes.by_class) == 2 and changes.by_segment,
        np.isfinite(changes.high),
    )
    rarer = int(np.argmin([c.rate_before for c in changes.by_class])) if has_rates else 0
    headings = ["", "rows", "changed" if changes.by_class else "of spread"]
    headings += ["95% interval"] if has_interval else []
    headings += [f"{changes.by_class[rarer].label!r} before", "after"] if has_rates else []
    rows = [[*headings, f"mean {wording.output_of(changes)} change", "99% under"]]
    for part in (changes, *changes.by_segment):
        name = part.segment if part is changes else f"{part.segment}: {part.value}"
        cells = [name, f"{part.rows:,}", wording.percent(part.share)]
        cells += [_interval(part)] if has_interval else []
        cells += _rates(part.by_class[rarer]) if has_rates else []
        rows.append([*cells, _rough(part.mean_shift), _rough(part.shift_99)])
    return rows


def _rates(change: ClassChange) -> list[str]:
    return [wording.percent(change.rate_before), wording.percent(change.rate_after)]


def _interval(change: SegmentChange) -> str:
    ends = map(wording.percent, (change.low, change.high))
    return " to ".join(ends) if np.isfinite(change.high) else "n/a"


def _rough(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e12 else f"{value:.2g}"


def _turns(change: ClassChange) -> str:
    others = sorted(change.turns_into.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{label} ({wording.percent(share)})" for label, share in others[:2])
    return f"{shown}, ..." if len(others) > 2 else shown


def comparison(summary: Summary, latency: tuple[float, float] | None = None) -> Cells:
    """Returns rows of a label, the original, the result, and the trivial baseline."""
    before, after, (member, size_of, _) = summary.before, summary.after, summary.words
    n_baseline = f"{after.members:,}" if summary.unit == "members" else ""
    rows = [["", *wording.sides(summary)]]
    rows.append([f"{member}s", f"{before.members:,}", f"{after.members:,}", n_baseline])
    if before.nodes and after.nodes:
        rows.append(["nodes", f"{before.nodes:,}", f"{after.nodes:,}", ""])
    if before.bytes and after.bytes:
        rows.append([f"size as {size_of}", byte_size(before.bytes), byte_size(after.bytes), ""])
    if latency is not None:
        rows.append(["time for one row", *map(duration, latency), ""])
    for metric, score in summary.scores.items():
        label = wording.score_name(summary, metric)
        show = wording.score if summary.is_labelled else wording.percent
        rows.append([label, *map(show, (score.whole, score.kept, score.arbitrary))])
    singles = [score.best_member for score in summary.scores.values()]
    if None in singles:
        return rows
    blanks = [""] * (len(rows) - 2 - len(singles))
    column = [f"best {member}", "1", *blanks, *(wording.score(value or 0) for value in singles)]
    return [[*row, cell] for row, cell in zip(rows, column, strict=True)]


def paragraph(sentences: str) -> str:
    return textwrap.fill(sentences, _WIDTH)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Returns the rows with their labels to the left and their figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"  {label.ljust(widths[0])}{''.join(figures)}".rstrip())
    return "\n".join(lines)


def frame(figures: pd.DataFrame, digits: int = 2) -> str:
    """Returns a DataFrame as a table, with the labels from its first column."""

    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    return table([list(figures.columns), *([*map(cell, row)] for row in figures.to_numpy(object))])
