"""Orientation ordering (Martínez-Muñoz & Suárez 2006), the competitor in the EPIC paper."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import unknown_name
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, descending

_STOP_RULES = ("mean_angle", "right_angle")


@dataclass(kw_only=True)
class OrientationOrdering(Ordering):
    """Rank members by the angle between their signature and a reference vector.

    The reference is the all-ones vector less its component along the whole pool's margins: it
    points to the rows that the pool finds hard.

    Its name is "oo".

    Parameters
    ----------
    stop : {"mean_angle", "right_angle", None}, default "mean_angle"
        Sets the size when nothing else does. "right_angle" keeps the members within
        90 degrees of the reference, and "mean_angle" those of them within their mean angle.

    References
    ----------
    Martínez-Muñoz and Suárez (2006), "Pruning in ordered bagging ensembles".
    """

    name = "oo"
    stop: Literal["mean_angle", "right_angle"] | None = "mean_angle"

    def __post_init__(self) -> None:
        if self.stop is not None and self.stop not in _STOP_RULES:
            raise unknown_name("stop rule", self.stop, _STOP_RULES)

    def angles(self, votes: Votes) -> Floats:
        """Each member's angle to the reference, in degrees; 90 for all if the reference is zero."""
        scores, squares, total = projections(votes)
        scale = votes._total * squares * (votes._total * squares - total**2)
        cosines = scores.astype(float) / float(scale) ** 0.5 if scale else np.zeros(len(scores))
        return np.asarray(np.degrees(np.arccos(np.clip(cosines, -1, 1))))

    def order(self, votes: Votes, size: int) -> Ints:
        scores = projections(votes)[0]
        return descending(scores if scores.any() else votes.accuracy_scores)[:size]

    def own_size(self, pool: Pool) -> int | None:
        if self.stop is None:
            return None
        acute = self.angles(pool.votes)[projections(pool.votes)[0] > 0]
        if not len(acute):
            return pool.n_members
        return (
            len(acute) if self.stop == "right_angle" else int((acute <= acute.mean() + 1e-9).sum())
        )


def projections(votes: Votes) -> tuple[Array, int, int]:
    """Scaled projections on the reference, the sum of squared margins and the sum of margins.

    These are Python integers, since they outgrow 64 bits on large pools.
    """
    accuracies = votes.accuracy_scores.astype(object)
    along_margins = votes.correlations(2 * votes._right_counts - votes.n_members).astype(object)
    squares, total = along_margins.sum(), accuracies.sum()
    return accuracies * squares - total * along_margins, squares, total
