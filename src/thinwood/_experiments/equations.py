"""How well eqs. 9 to 12 of Windeatt & Zor (2013) hold on real rows, which it leaves open.

Take an area to be the rows of the Bayes class in a region, less those of the other class. Then eqs.
9 to 11 are identities, whatever the data. What can fail is reading A2 and A3 as added errors.
Eq. 12 needs only their difference, and is exact if one member of a pair says +1 wherever the other
does. In one dimension that is always so, but in more their boundaries can cross.
"""

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Array, Floats
from thinwood.analysis import added_error_difference

COLUMNS = ["nested", "crossing", "gap", "eq12_error", "eq12_correlation", "added_error", "a2_error"]


def areas(labels: Array, y: Array, bayes: Array, negative: int) -> dict[str, Floats]:
    """By pair, as shares of rows. In A2 and A3 the two disagree, and in A1 and A8 they agree."""
    votes, net = (labels != negative).astype(float), np.where(y == bayes, 1, -1) / len(y)
    found = {}
    for agreeing, differing, region in (
        ("A1", "A2", bayes == negative),
        ("A8", "A3", bayes != negative),
    ):
        one_way = (votes.T * net * region) @ (1 - votes)
        found[differing] = one_way + one_way.T
        found[agreeing] = net @ region - found[differing]
    return found


def measure(labels: Array, y: Array, bayes: Array, negative: int) -> dict[str, float]:
    """Means over the pairs that ever disagree. Of each, i is the one that more often says +1."""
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
    return {name: float(np.mean(own)) for name, own in zip(COLUMNS, figures, strict=True)}


def table(results: pd.DataFrame) -> pd.DataFrame:
    """By data set, in percent but for the correlation, beside what W2P gains on W1P at 80."""
    means = results.reindex(columns=COLUMNS).groupby(results["dataset"], sort=False).mean()
    errors = 100 * results.query("size == 80").pivot_table("error", "dataset", "method")
    return (100 * means).assign(
        eq12_correlation=means["eq12_correlation"], w2p_gain=errors["w1p"] - errors["w2p"]
    )
