"""Score against size, and calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator, StrMethodFormatter

from thinwood._report import text
from thinwood._report.diagnostics import Calibration, curve_table
from thinwood._report.summary import Summary
from thinwood._search.curve import Curve

_RESULT, _ARBITRARY, _INK = "#1b6b4a", "#b45309", "#374151"


def draw_curves(figure: Figure, summary: Summary, curves: Mapping[str, Curve]) -> Figure:
    """Draw a panel for the metric that was asked for, and one for each that goes beside it."""
    figure.set_size_inches(9.6, 3.7)
    figure.set_layout_engine("constrained")
    for position, (metric, curve) in enumerate(curves.items(), start=1):
        _draw_panel(figure.add_subplot(1, len(curves), position), summary, metric, curve)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    style = {"ncols": len(labels), "frameon": False, "fontsize": 9}
    legend = figure.legend(handles, labels, loc="outside lower center", **style)
    for label in legend.get_texts():
        label.set_parse_math(False)
    return figure


def draw_calibration(calibration: Calibration, sides: Sequence[str], has_labels: bool) -> Figure:
    figure = Figure(figsize=(4.6, 3.7), layout="constrained")
    axes = figure.add_subplot()
    lines = zip(calibration.lines, sides, ("#9ca3af", _RESULT), strict=False)
    for line, name, colour in list(lines)[not has_labels :]:
        axes.plot(*line, "o-", color=colour, ms=4, lw=1.4, label=name)
    diagonal = "perfect calibration" if has_labels else "equal"
    axes.plot([0, 1], [0, 1], ":", color=_INK, lw=1, label=diagonal)
    axes.set_xlabel(f"predicted probability of {calibration.subject}", parse_math=False)
    axes.set_ylabel("share observed" if has_labels else f"the {sides[0]}'s probability")
    axes.legend(frameon=False, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure


def draw_columns(summary: Summary, curves: Mapping[int, Curve]) -> Figure:
    """Draw the leading score against the limit on columns. Each curve has one size."""
    figure, table = (
        Figure((9.6, 3.2), layout="constrained"),
        pd.concat(map(curve_table, curves.values())),
    )
    axes, counts, scores = figure.add_subplot(), list(curves), summary.scores[summary.metric]
    (original, result, _), sign = text.sides(summary), -1 if scores.higher_is_better else 1
    low, high = (
        table["score"] + sign * (table[end] - table["loss"]) for end in ("loss_low", "loss_high")
    )
    if np.isfinite(low).any():
        axes.fill_between(counts, low, high, color=_RESULT, alpha=0.15, lw=0, label="95% interval")
    axes.plot(counts, table["score"], "o-", color=_RESULT, lw=1.8, ms=4, label=result)
    axes.axhline(scores.whole, color=_INK, lw=1, label=original)
    chosen = min(summary.max_features or 0, counts[-1])
    style: dict[str, Any] = {"color": _RESULT, "ms": 9, "mec": "white", "label": "your limit"}
    axes.plot(chosen, curves[chosen].kept[0, 0], "o", **style)
    axes.set_xscale("log")
    axes.set_xticks(counts, map(str, counts))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("most columns read")
    axes.legend(frameon=False, fontsize=9)
    _finish(axes, summary, summary.metric)
    return figure


def _draw_panel(axes: Axes, summary: Summary, metric: str, curve: Curve) -> None:
    table = curve_table(curve)
    size, score, whole = table["size"], table["score"], table["whole"].iloc[0]
    (original, result, baseline), scores = text.sides(summary), summary.scores[metric]
    sign, margin = -1 if scores.higher_is_better else 1, table["loss_high"] - table["loss_low"]
    low, high = (score + sign * (table[end] - table["loss"]) for end in ("loss_low", "loss_high"))
    if (margin > 0).any():
        axes.fill_between(size, low, high, color=_RESULT, alpha=0.15, lw=0, label="95% interval")
    axes.plot(size, score, color=_RESULT, lw=1.8, label=result)
    if summary.shows_baseline:
        axes.plot(size, table["arbitrary"], "--", color=_ARBITRARY, lw=1.3, label=baseline)
    axes.axhline(whole, color=_INK, lw=1, label=original)
    shown = [whole]
    limit = summary.tolerance if summary.is_labelled else summary.max_changed
    if metric == summary.metric and limit is not None:
        shown.append(whole + sign * limit)
        called = "tolerance" if summary.is_labelled else "limit"
        axes.axhline(shown[-1], color=_INK, lw=1, linestyle=":", label=called)
    is_student, after = summary.unit != "members", summary.after
    returned = min(summary.size, after.weights or after.nodes or 0) if is_student else summary.size
    for other in summary.alternatives:  # at the result's place, as its size may be in another unit
        style: dict[str, Any] = (
            {"color": _ARBITRARY, "marker": "D"}
            if other is summary.rival
            else {"color": _INK, "marker": "s"}
        )
        if other is summary.rival or (summary.max_bytes and limit is None):
            shown.append(other.scores[metric])
            axes.plot(returned, shown[-1], ls="", ms=6, label=f"{other.kind}, same size", **style)
    axes.plot(returned, scores.kept, "o", color=_RESULT, ms=8, mec="white", label="chosen size")

    # The smallest ensembles are far worse than the rest, and would flatten them.
    near = table[size >= min(returned / 4, size.max() / 8)]
    arbitrary = near["arbitrary"][-1:] if is_student else near["arbitrary"]
    arbitrary = arbitrary if summary.shows_baseline else []
    spans = [low[near.index], high[near.index], near["score"], arbitrary, shown]
    values = np.concatenate([np.asarray(span, float) for span in spans])
    values = values[np.isfinite(values)]
    if len(values) and np.ptp(values):
        axes.set_ylim(values.min() - 0.06 * np.ptp(values), values.max() + 0.06 * np.ptp(values))

    axes.set_xscale("log")
    axes.set_xlim(near["size"].min() / 1.1, size.max() * 1.1)
    doublings = 2 ** np.arange(int(np.log2(size.max())) + 1)
    ticks = np.append(doublings[doublings < size.max() / 1.4], size.max())
    locator = LogLocator(subs=(1, 2, 5)) if is_student else FixedLocator(ticks.tolist())
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    unit = summary.unit if is_student else f"{summary.words.member}s"
    axes.set_xlabel("steps" if summary.method == "greedy" else f"{unit} kept")
    _finish(axes, summary, metric)


def _finish(axes: Axes, summary: Summary, metric: str) -> None:
    better = "higher" if summary.scores[metric].higher_is_better else "lower"
    name = text.score_names(summary)[metric]
    axes.set_title(f"{name} ({better} is better)", fontsize=10, loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
