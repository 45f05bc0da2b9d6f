"""The experiments' line charts."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thinwood._io.output import replacing

_MARKERS = "osD^v<>p"
_BASELINES = {"unp": ("0.45", "--"), "fair": ("0.1", ":")}
_COLOURS = [f"C{index}" for index in (0, 1, 2, 3, 4, 5, 6, 8, 9)]  # all but the baselines' grey


class Panel(NamedTuple):
    title: str
    label: str
    lines: pd.DataFrame  # a column a line, indexed by ensemble size
    zero_line: bool = False
    limits: tuple[float, float] | None = None


def draw(path: Path, title: str, panels: Sequence[Panel], n_columns: int) -> None:
    n_columns = min(n_columns, len(panels))
    n_rows = -(-len(panels) // n_columns)
    alone = 8, 5 + len(panels[0].lines.columns) / 16
    size = alone if len(panels) == 1 else (4 * n_columns, 2.9 * n_rows + 0.9)
    with rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(title)
        for position, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(n_rows, n_columns, position)
            for index, (name, line) in enumerate(panel.lines.items()):
                colour, dashes = _BASELINES.get(
                    str(name), (_COLOURS[index % 9], ("-", "-.", "--")[index // 9 % 3])
                )
                marker = _MARKERS[index % len(_MARKERS)]
                axes.plot(
                    line.dropna(), dashes, color=colour, marker=marker, markersize=3, label=name
                )
            if panel.zero_line:
                axes.axhline(0, color="0.3", linewidth=0.8)
            axes.set(
                title=panel.title, xlabel="members kept", ylabel=panel.label, ylim=panel.limits
            )
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes.grid(alpha=0.25)
        handles, names = figure.axes[0].get_legend_handles_labels()
        per_line = min(len(names), 5 if len(names) < 11 else 4)
        figure.legend(handles, names, loc="outside lower center", ncols=per_line, frameon=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)


def by_size(results: pd.DataFrame, lines: str, values: str = "error") -> pd.DataFrame:
    """Means over data sets, each counting once: a column for each value of `lines`."""
    by_dataset = results.groupby([lines, "size", "dataset"], sort=False)[values].mean()
    means = by_dataset.groupby([lines, "size"]).mean().unstack(lines)
    return means[results[lines].unique()]


def error_panel(title: str, results: pd.DataFrame) -> Panel:
    """Error curves, cropped so that the smallest ensembles do not flatten the rest."""
    lines = 100 * by_size(results, "method")
    low, high = lines.min(axis=None), lines[lines.index >= lines.index.max() / 25].max(axis=None)
    room = max(0.1 * (high - low), 0.05)
    limits = max(low - room, -0.01), high + 2 * room
    return Panel(title, "test error, % (top cut off)", lines, limits=limits)
