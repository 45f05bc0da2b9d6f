"""Added error against the bias and variance of a boundary, on the simulation of Figure 1.

Tumer and Ghosh show it to be proportional to bias squared plus variance, for small displacements.
The factor is half the slope of the gap between the two curves, where they meet.
"""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import norm

from thinwood._experiments.added_error import BAYES_BOUNDARY, density, simulate

FACTOR = float(density(1, BAYES_BOUNDARY))  # the slope is twice this, as the means are 2 apart
_STEPS = 0, 0.15, 0.3, 0.45, 0.6
_N_ROWS, _N_BOUNDARIES = 1_000_000, 2000


def simulate_added_error(seed: int) -> pd.DataFrame:
    """For normal displacements of each bias and deviation: the mean counted, and that predicted."""
    x, y, _ = simulate(seed, _N_ROWS)
    order = x.argsort()
    # Moving the boundary past a row of class +1 adds an error, and past any other removes one.
    x, errors = x[order], np.append(0, y[order].cumsum()) / _N_ROWS
    least = errors[x.searchsorted(BAYES_BOUNDARY)]
    draws, records = norm.ppf((np.arange(_N_BOUNDARIES) + 0.5) / _N_BOUNDARIES), []
    for bias, deviation in product(_STEPS, _STEPS):
        counted = errors[x.searchsorted(BAYES_BOUNDARY + bias + deviation * draws)].mean() - least
        records.append((bias, deviation, counted, FACTOR * (bias**2 + deviation**2)))
    return pd.DataFrame(records, columns=["bias", "deviation", "added_error", "predicted"]).round(6)


def figure(table: pd.DataFrame) -> Figure:
    drawn = Figure(figsize=(6.5, 4.4), layout="constrained")
    axes, spread = drawn.subplots(), table["bias"] ** 2 + table["deviation"] ** 2
    label = rf"${FACTOR:.3f}\,(\beta^2 + \sigma_b^2)$"
    axes.plot([0, spread.max()], [0, 100 * FACTOR * spread.max()], "0.3", lw=1, label=label)
    for (bias, rows), marker in zip(table.groupby("bias"), "osD^v", strict=True):
        y = 100 * rows["added_error"]
        axes.plot(spread[rows.index], y, marker, fillstyle="none", label=rf"$\beta$ = {bias:g}")
    axes.set(
        title=f"Added error, counted on {_N_ROWS:,} simulated rows",
        xlabel=r"bias squared plus variance of the boundary, $\beta^2 + \sigma_b^2$",
        ylabel="added error, points",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return drawn
