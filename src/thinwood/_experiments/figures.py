"""The experiments' line charts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thinwood._utils.errors import unknown_name

_FORMATS = "png", "pdf", "svg"
_MARKERS = "osD^v<>p"
_BASELINES = {"unp": ("0.45", "--"), "fair": ("0.1", ":")}
_COLOURS = [f"C{index}" for index in (0, 1, 2, 3, 4, 5, 6, 8, 9)]  # all but the baselines' grey


class Panel(NamedTuple):
    title: str
    label: str
    lines: pd.DataFrame  # a column a line, indexed by ensemble size
    zero_line: bool = False
    limits: tuple[float, float] | None = None
    bands: pd.DataFrame | None = None  # how far to shade on each side of the lines


def plain_text() -> AbstractContextManager[None]:
    """Return a style in which a name with dollar signs is no formula."""
    return rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    )


def check_formats(figures: Sequence[str]) -> list[str]:
    endings = [str(name).lower() for name in ([figures] if isinstance(figures, str) else figures)]
    for ending in set(endings) - set(_FORMATS):
        raise unknown_name("format of figures", ending, _FORMATS)
    return [ending for ending in _FORMATS[1:] if ending in endings]


def draw(title: str, panels: Sequence[Panel], n_columns: int, members: str) -> Figure:
    n_columns, xlabel = min(n_columns, len(panels)), f"{members} kept"
    n_rows = -(-len(panels) // n_columns)
    alone = 8, 5 + len(panels[0].lines.columns) / 16
    size = alone if len(panels) == 1 else (4 * n_columns, 2.9 * n_rows + 0.9)
    with plain_text():
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(title)
        for position, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(n_rows, n_columns, position)
            for index, (name, line) in enumerate(panel.lines.items()):
                style = _COLOURS[index % 9], ("-", "-.", "--")[index // 9 % 3]
                colour, dashes = _BASELINES.get(str(name), style)
                marker = _MARKERS[index % len(_MARKERS)]
                axes.plot(line.dropna(), dashes, color=colour, marker=marker, markersize=3)
                if panel.bands is not None:
                    low, high = line - panel.bands[name], line + panel.bands[name]
                    axes.fill_between(line.index, low, high, color=colour, alpha=0.12, lw=0)
            if panel.zero_line:
                axes.axhline(0, color="0.3", linewidth=0.8)
            axes.set(title=panel.title, xlabel=xlabel, ylabel=panel.label, ylim=panel.limits)
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes.grid(alpha=0.25)
        names = list(map(str, panels[0].lines))
        handles = figure.axes[0].lines[: len(names)]
        per_line = min(len(names), 5 if len(names) < 11 else 4)
        bands = None if panels[0].bands is None else "Bands are one standard error"
        figure.legend(
            handles, names, title=bands, loc="outside lower center", ncols=per_line, frameon=False
        )
    return figure


def by_size(results: pd.DataFrame, lines: str, values: str = "error") -> pd.DataFrame:
    """Return means over data sets, each counting once, with a column for each of `lines`."""
    by_dataset = results.groupby([lines, "size", "dataset"], sort=False)[values].mean()
    means = by_dataset.groupby([lines, "size"]).mean().unstack(lines)
    return means[results[lines].unique()]


def score_panel(title: str, results: pd.DataFrame, column: str = "error") -> Panel:
    """Return scores by size, cropped so that the smallest ensembles do not flatten the rest."""
    scale, label = (100, "test error, %") if column == "error" else (1, f"test {column}")
    lines = scale * by_size(results, "method", column)
    variances = results.groupby(["size", "method", "dataset"])[column].sem() ** 2
    by_dataset = variances.groupby(["size", "method"])
    bands = scale * (by_dataset.sum() ** 0.5 / by_dataset.size()).unstack("method")
    shown = lines.index >= lines.index.max() / 25
    low, high = (lines - bands)[shown].min(axis=None), (lines + bands)[shown].max(axis=None)
    room = 0.1 * (high - low)
    limits = (low - room, high + room) if room > 0 and not shown.all() else None
    label = f"{label} (cropped)" if limits else label
    return Panel(title, label, lines, limits=limits, bands=bands)
