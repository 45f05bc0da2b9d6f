"""Methods against one another over data sets. A table has losses, with a column a method."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from thinwood import analysis
from thinwood._experiments.figures import plain_text
from thinwood._utils.arrays import Floats

LEVEL = 0.05


def mean_ranks(losses: pd.DataFrame) -> pd.Series:
    """Best first. As in the tests, losses that are equal to 12 digits tie."""
    scaled = losses.div(losses.abs().max(axis=1).replace(0, 1), axis=0)
    return scaled.round(12).rank(axis=1).mean().sort_values(kind="stable")


def pairwise_tests(losses: pd.DataFrame) -> pd.DataFrame:
    records = []
    for first, second in combinations(mean_ranks(losses).index, 2):
        test = analysis.wilcoxon(losses[first], losses[second])
        ties = len(losses) - test.wins - test.losses
        records.append((first, second, test.wins, test.losses, ties, test.p_value))
    table = pd.DataFrame(records, columns=["method", "against", "wins", "losses", "ties", "p"])
    return table.assign(holm_p=holm(table["p"].to_numpy(float)))


def holm(p_values: Floats) -> Floats:
    order = p_values.argsort()
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1)[order.argsort()])


def not_separated(ranks: pd.Series, tests: pd.DataFrame) -> list[tuple[int, int]]:
    """The first and last places of the longest runs of ranks in which no pair differs."""
    different = tests[tests["holm_p"] < LEVEL]
    better, worse = (ranks.index.get_indexer(different[side]) for side in ("method", "against"))
    ends = [int(worse[better >= at].min(initial=len(ranks))) - 1 for at in range(len(ranks))]
    return [(at, end) for at, end in enumerate(ends) if end > max([at, *ends[:at]])]


def critical_difference(losses: pd.DataFrame, title: str) -> Figure:
    ranks, (n_datasets, n_methods) = mean_ranks(losses), losses.shape
    groups, half = not_separated(ranks, pairwise_tests(losses)), (n_methods + 1) // 2
    quantile = stats.studentized_range.ppf(1 - LEVEL, n_methods, np.inf) / np.sqrt(2)
    nemenyi = quantile * np.sqrt(n_methods * (n_methods + 1) / (6 * n_datasets))
    first_name, margin = 0.5 * len(groups) + 1, 0.04 * (n_methods - 1)
    with plain_text():
        figure = Figure(figsize=(9, 1.9 + 0.28 * (first_name + half)), layout="constrained")
        axes = figure.subplots()
        for place, (name, rank) in enumerate(ranks.items()):
            is_left = place < half
            y = first_name + (place if is_left else n_methods - 1 - place)
            x = 1 - margin if is_left else n_methods + margin
            axes.plot([rank, rank, x], [0, y, y], "0.25", lw=1, clip_on=False)
            side = "right" if is_left else "left"
            axes.text(x, y, f" {name} ({rank:.2f}) ", ha=side, va="center")
        for line, (start, end) in enumerate(groups, start=1):
            span = ranks.iloc[start] - margin / 4, ranks.iloc[end] + margin / 4
            axes.plot(span, [0.5 * line] * 2, "C0", lw=4, solid_capstyle="butt", clip_on=False)
        axes.set(xlim=(1, n_methods), ylim=(first_name + half - 0.5, 0), yticks=[])
        axes.set_xticks(range(1, n_methods + 1))
        axes.xaxis.tick_top()
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
        figure.suptitle(title)
        figure.supxlabel(
            f"Bars join methods that Wilcoxon's tests with Holm's correction do not separate at "
            f"{LEVEL}.\nNemenyi's critical difference is {nemenyi:.2f} ranks.",
            size="small",
        )
    return figure
