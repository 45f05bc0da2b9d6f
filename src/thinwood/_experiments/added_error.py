"""The model of added error, simulated: Figure 1 and Table I of Windeatt & Zor (2013).

Two normal classes lie along one axis. Classifier i's boundary is displaced from the Bayes boundary
into the region of class -1, and classifier j's into that of class +1.

The paper draws posteriors, but counts rows by area. Here each curve is the posterior times the
density of x, so that an area is a share of the rows.
"""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood.analysis import added_error_difference

# The classes have unit variance, and their labels as their means. As in all of the paper's
# problems, -1 is the rarer.
PRIORS = {-1: 0.45, 1: 0.55}
BAYES_BOUNDARY = float(np.log(PRIORS[-1] / PRIORS[1]) / 2)
BOUNDARY_I, BOUNDARY_J = BAYES_BOUNDARY - 0.8, BAYES_BOUNDARY + 0.55
N_ROWS = 100_000
# The density where the curves meet. The slope of their gap is twice this, as the means are 2 apart.
FACTOR = PRIORS[1] * float(norm.pdf(BAYES_BOUNDARY - 1))

# The three boundaries cut four strips. Each has an area between the curves, and one under both.
_CUTS = (BOUNDARY_I, BAYES_BOUNDARY, BOUNDARY_J)
_BETWEEN, _UNDER = ("A1", "A2", "A3", "A8"), ("A4", "A5", "A6", "A7")
_COLOURS = {-1: "#1f5fa8", 1: "#b8500f"}
_SPAN = (-3.8, 3.8)

_STEPS = 0, 0.15, 0.3, 0.45, 0.6
_N_COUNTED_ROWS, _N_BOUNDARIES = 1_000_000, 2000
COLUMNS = "nested", "crossing", "gap", "eq12_error", "eq12_correlation", "added_error", "a2_error"


def density(label: Any, x: Any) -> Floats:
    """Return a class's prior times its density."""
    return np.asarray(np.where(label == -1, PRIORS[-1], PRIORS[1]) * norm.pdf(x - label))


def true_added_error(boundary: Any) -> Floats:
    """Return the error of saying +1 beyond `boundary`, less the Bayes error."""
    return np.asarray(_true_error(boundary) - _true_error(BAYES_BOUNDARY))


def simulate(seed: int, n_rows: int = N_ROWS) -> tuple[Floats, Ints, Floats]:
    """Return each row's x, its label, and a height that spreads the rows under their curve."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n_rows) < PRIORS[-1], -1, 1)
    x = rng.normal(y)
    return x, y, rng.random(n_rows) * density(y, x)


def classify(x: Floats, boundaries: Any = (BOUNDARY_I, BOUNDARY_J)) -> Ints:
    """Return the (rows, boundaries) votes of classifiers that say +1 beyond their boundary."""
    return np.where(x[:, None] > np.asarray(boundaries), 1, -1)


def table_1(seed: int) -> pd.DataFrame:
    """Count Table I. A `term` says which of n_a to n_d in eq. 6 an area's rows fall in."""
    x, y, height = simulate(seed)
    strip, votes = np.searchsorted(_CUTS, x), classify(x)
    area = np.where(height < density(-y, x), np.take(_UNDER, strip), np.take(_BETWEEN, strip))
    term = np.take(["n_a", "n_b", "n_c", "n_d"], 2 * (y == 1) + (votes[:, 0] == votes[:, 1]))
    rows = pd.DataFrame({"area": area, "class": y, "term": term})
    return rows.groupby(["area", "class", "term"]).size().reset_index(name="count")


def figure_1(seed: int) -> Figure:
    """Draw Figure 1, with eq. 12 on simulated rows beside the true added errors."""
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    axes = figure.subplots()
    _draw_areas(axes)
    _draw_curves(axes)
    _draw_boundaries(axes)
    axes.set(xlim=_SPAN, ylim=(0, 0.29), xlabel="$x$", ylabel=r"$P(\omega \mid x)\,p(x)$")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False, fontsize=9)

    x, y, _ = simulate(seed)
    estimate = added_error_difference(classify(x), y, negative_class=-1)[0, 1]
    truth = true_added_error(BOUNDARY_I) - true_added_error(BOUNDARY_J)
    axes.set_title(
        f"Added error: $E_i - E_j$ is {truth:.2%}, and eq. 12 gives {estimate:.2%} "
        f"on {N_ROWS:,} simulated rows",
        fontsize=11,
        pad=12,
    )
    return figure


def _true_error(boundary: Any) -> Floats:
    return np.asarray(PRIORS[-1] * norm.sf(boundary + 1) + PRIORS[1] * norm.cdf(boundary - 1))


def _draw_areas(axes: Axes) -> None:
    edges = (_SPAN[0], *_CUTS, _SPAN[1])
    added = {"A2": ("i", BOUNDARY_I), "A3": ("j", BOUNDARY_J)}
    label_places = (-1.55, BOUNDARY_I + 0.25, BOUNDARY_J - 0.22, 1.3)
    for strip, (between, under) in enumerate(zip(_BETWEEN, _UNDER, strict=True)):
        x = np.linspace(edges[strip], edges[strip + 1], 200)
        low, high = np.sort([density(-1, x), density(1, x)], axis=0)
        colour, legend = _COLOURS[-1 if strip < 2 else 1], None
        if between in added:
            name, boundary = added[between]
            legend = f"$E_{name} = A_{between[1]}$ = {true_added_error(boundary):.2%}"
        axes.fill_between(x, low, color="0.88", lw=0)
        alpha = 0.5 if legend else 0.08
        axes.fill_between(x, low, high, color=colour, alpha=alpha, lw=0, label=legend)

        at, style = label_places[strip], {"ha": "center", "va": "center", "size": 12}
        axes.text(at, float(density(-1, at) + density(1, at)) / 2, f"$A_{between[1]}$", style)
        at = (BOUNDARY_I - 0.2, x.mean(), x.mean(), BOUNDARY_J + 0.3)[strip]
        axes.text(at, 0.01 if strip in (0, 3) else 0.03, f"$A_{under[1]}$", style)


def _draw_curves(axes: Axes) -> None:
    x = np.linspace(*_SPAN, 400)
    near = np.linspace(BOUNDARY_J - 0.4, BOUNDARY_J + 0.55, 100)
    # Classifier j's posteriors are the true ones, moved along by its displacement.
    moved = near - (BOUNDARY_J - BAYES_BOUNDARY)
    scale = (density(-1, near) + density(1, near)) / (density(-1, moved) + density(1, moved))
    for number, (label, colour) in enumerate(_COLOURS.items(), start=1):
        axes.plot(x, density(label, x), color=colour, label=rf"class $\omega_{number} = {label}$")
        axes.plot(near, density(label, moved) * scale, color=colour, ls="--", lw=1.2)
    axes.plot([], [], color="0.3", ls="--", lw=1.2, label="as estimated by $j$")


def _draw_boundaries(axes: Axes) -> None:
    names = ("classifier $i$", r"Bayes, $\tilde{x}$", "classifier $j$, $x_b$")
    for x, name, side in zip(_CUTS, names, ("right", "center", "left"), strict=True):
        axes.vlines(x, 0, 0.26, color="black", lw=1.4 if x == BAYES_BOUNDARY else 0.8)
        axes.text(x, 0.264, name, ha=side, va="bottom", size=10)
    arrow = {"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (BAYES_BOUNDARY, 0.235), (BOUNDARY_J, 0.235), arrowprops=arrow)
    axes.text((BAYES_BOUNDARY + BOUNDARY_J) / 2, 0.239, "$b$", ha="center")


def simulate_added_error(seed: int) -> pd.DataFrame:
    """Count the mean added error of normally displaced boundaries, beside the predicted one.

    Tumer and Ghosh show it to be proportional to bias squared plus variance, while those are
    small. The factor is half the slope of the gap between the two curves, where they meet.
    """
    x, y, _ = simulate(seed, _N_COUNTED_ROWS)
    order = x.argsort()
    # Moving the boundary past a row of class +1 adds an error, and past any other removes one.
    x, errors = x[order], np.append(0, y[order].cumsum()) / _N_COUNTED_ROWS
    least = errors[x.searchsorted(BAYES_BOUNDARY)]
    draws, records = norm.ppf((np.arange(_N_BOUNDARIES) + 0.5) / _N_BOUNDARIES), []
    for bias, deviation in product(_STEPS, _STEPS):
        counted = errors[x.searchsorted(BAYES_BOUNDARY + bias + deviation * draws)].mean() - least
        records.append((bias, deviation, counted, FACTOR * (bias**2 + deviation**2)))
    return pd.DataFrame(records, columns=["bias", "deviation", "added_error", "predicted"]).round(6)


def boundary_figure(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 4.4), layout="constrained")
    axes, spread = figure.subplots(), table["bias"] ** 2 + table["deviation"] ** 2
    label = rf"${FACTOR:.3f}\,(\beta^2 + \sigma_b^2)$"
    axes.plot([0, spread.max()], [0, 100 * FACTOR * spread.max()], "0.3", lw=1, label=label)
    for (bias, rows), marker in zip(table.groupby("bias"), "osD^v", strict=True):
        y = 100 * rows["added_error"]
        axes.plot(spread[rows.index], y, marker, fillstyle="none", label=rf"$\beta$ = {bias:g}")
    axes.set(
        title=f"Added error, counted on {_N_COUNTED_ROWS:,} simulated rows",
        xlabel=r"bias squared plus variance of the boundary, $\beta^2 + \sigma_b^2$",
        ylabel="added error, points",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def areas(labels: Array, y: Array, bayes: Array, negative: int) -> dict[str, Floats]:
    """Return each pair's areas as shares of rows. It disagrees in A2 and A3, and else agrees.

    An area is the rows of the Bayes class in a region, less those of the other class. So eqs. 9
    to 11 are identities, whatever the data. What can fail is reading A2 and A3 as added errors.
    """
    votes, net = (labels != negative).astype(float), np.where(y == bayes, 1, -1) / len(y)
    by_name, is_negative = {}, bayes == negative
    for agreeing, differing, region in (("A1", "A2", is_negative), ("A8", "A3", ~is_negative)):
        one_way = (votes.T * net * region) @ (1 - votes)
        by_name[differing] = one_way + one_way.T
        by_name[agreeing] = net @ region - by_name[differing]
    return by_name


def measure_equations(labels: Array, y: Array, bayes: Array, negative: int) -> dict[str, float]:
    """Measure how well eqs. 9 to 12 hold on real rows, over the pairs that ever disagree.

    Eq. 12 is exact if member i says +1 wherever j does. In one dimension that is always so, but
    in more their boundaries can cross. Of each pair, i is the member that says +1 more often.
    """
    votes = (labels != negative).astype(float)
    one_way = votes.T @ (1 - votes)
    i, j = np.nonzero((one_way > one_way.T) | np.triu((one_way == one_way.T) & (one_way > 0)))
    if not len(i):
        return dict.fromkeys(COLUMNS, np.nan)
    added = (labels != y[:, None]).mean(axis=0) - np.mean(bayes != y)
    gap, estimate = added[i] - added[j], added_error_difference(labels, y, negative)[i, j]
    figures = (
        one_way[j, i] == 0,
        one_way[j, i] / (one_way[i, j] + one_way[j, i]),
        np.abs(gap),
        np.abs(estimate - gap),
        np.corrcoef(estimate, gap)[0, 1] if np.ptp(gap) and np.ptp(estimate) else np.nan,
        added[i],
        np.abs(areas(labels, y, bayes, negative)["A2"][i, j] - added[i]),
    )
    return {name: float(np.mean(by_pair)) for name, by_pair in zip(COLUMNS, figures, strict=True)}


def equation_table(results: pd.DataFrame) -> pd.DataFrame:
    """Return the measures by data set, mostly in percent, with W2P's gain on W1P at 80."""
    means = results.reindex(columns=COLUMNS).groupby(results["dataset"], sort=False).mean()
    errors = 100 * results.query("size == 80").pivot_table("error", "dataset", "method")
    gain = errors["w1p"] - errors["w2p"]
    return (100 * means).assign(eq12_correlation=means["eq12_correlation"], w2p_gain=gain)
