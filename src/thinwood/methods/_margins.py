"""Methods that choose by the margins of the vote, that is, by how far a class leads on each row."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Literal

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Array, Codes, Floats, Ints
from thinwood._utils.errors import InputError, unknown_name
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, best_outsider, descending, named, prefixes

_STOP_RULES = ("mean_angle", "right_angle")
_RIDGE = 1e-6  # makes the solution unique when members are duplicates
_MOST_CLASSES_COMPARED = 8  # up to here, a vector pass for each class beats counting one by one


@named("epic")
class EPIC(Ordering):
    """Rank members by their individual contribution, for any number of classes.

    A member earns most for being right where the pool is wrong, and loses most for being wrong
    along with the pool.

    See Also
    --------
    thinwood.methods.OrientationOrdering : Its competitor in the paper.
    thinwood.analysis.vote_cases : The four cases that it weighs.

    {Lu 2010}
    """

    def contributions(self, votes: Votes) -> Ints:
        """Return each member's individual contribution, IC."""
        if votes.n_classes > 2:
            work = partial(
                _contributions, votes.labels, votes.target, votes.weights, votes.n_classes
            )
            parts = in_parts(work, votes.n_rows, votes._n_threads, 8 * votes.labels.nbytes)
            return np.asarray(sum(parts))
        # With two classes a row's reward and penalty are equal, so right and wrong bits suffice.
        right, size = votes._right_counts, votes.n_members
        return votes.correlations(np.where(2 * right >= size, size - right, 2 * size - 3 * right))

    def order(self, votes: Votes, size: int) -> Ints:
        return descending(self.contributions(votes))[:size]


@kernel
def _contributions(
    labels: Codes, target: Codes, weights: Ints, n_classes: int, start: int, stop: int
) -> Ints:
    totals = np.zeros(labels.shape[1], np.int64)
    counts, earned = np.empty(n_classes, np.int64), np.empty(n_classes, np.int64)
    for row in range(start, stop):
        voted = labels[row]
        if n_classes <= _MOST_CLASSES_COMPARED:
            for code in range(n_classes):
                code_label, n_votes = labels.dtype.type(code), np.uint32(0)
                for member in range(len(voted)):
                    n_votes = np.uint32(n_votes + np.uint32(voted[member] == code_label))
                counts[code] = n_votes
        else:
            counts[:] = 0
            for member in range(len(voted)):
                counts[voted[member]] += 1
        # The second largest count includes repeats: when two classes tie it equals the largest.
        largest = second = 0
        for code in range(n_classes):
            count = int(counts[code])
            largest, second = max(largest, count), max(second, min(largest, count))
        true = counts[target[row]]
        for code in range(n_classes):
            earned[code] = weights[row] * (true - counts[code] - largest)
        earned[target[row]] = weights[row] * (second if true == largest else 2 * largest - true)
        for member in range(len(voted)):
            totals[member] += earned[voted[member]]
    return totals


@named("oo")
class OrientationOrdering(Ordering):
    """Rank members by the angle between their signature and a reference vector.

    The reference is the all-ones vector less its component along the whole pool's margins: it
    points to the rows that the pool finds hard.

    Parameters
    ----------
    stop : {"mean_angle", "right_angle", None}, default "mean_angle"
        Sets the size when nothing else does. "right_angle" keeps the members within
        90 degrees of the reference, and "mean_angle" those of them within their mean angle.

    References
    ----------
    Martínez-Muñoz and Suárez (2006), "Pruning in ordered bagging ensembles".
    """

    stop: Literal["mean_angle", "right_angle"] | None = "mean_angle"

    def __post_init__(self) -> None:
        if self.stop is not None and self.stop not in _STOP_RULES:
            raise unknown_name("stop rule", self.stop, _STOP_RULES)

    def angles(self, votes: Votes) -> Floats:
        """Return each member's angle to the reference in degrees; 90 if the reference is zero."""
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
        limit = np.inf if self.stop == "right_angle" else acute.mean() + 1e-9
        return int((acute <= limit).sum())


def projections(votes: Votes) -> tuple[Array, int, int]:
    """Return scaled projections on the reference, and sums of squared margins and of margins.

    These are Python integers, since they outgrow 64 bits on large pools.
    """
    accuracies = votes.accuracy_scores.astype(object)
    along_margins = votes.correlations(2 * votes._right_counts - votes.n_members).astype(object)
    squares, total = along_margins.sum(), accuracies.sum()
    return accuracies * squares - total * along_margins, squares, total


_SCHEDULES: dict[str, Callable[[int, int], float]] = {
    "moving": lambda position, n_members: 2 * sqrt(2 * position),
    "walsh": lambda position, n_members: 0.075 * n_members * sqrt(position),
    "walsh_200": lambda position, n_members: 15 * sqrt(position),
    "fixed": lambda position, n_members: 0.075 * n_members,
}


@named("mdp")
class MarginDistance(Ordering):
    """Add the member that brings every row's margin closest to a small positive reference.

    Parameters
    ----------
    reference : {"moving", "walsh", "walsh_200", "fixed"} or callable
        The margin, in votes, aimed at when filling position u (from 1) from a pool of N.
        "moving" is 2 sqrt(2u). The others are readings of the Walsh paper: "walsh" is
        0.075 N sqrt(u), "walsh_200" is that with N = 200 for any pool, and "fixed" is 0.075 N.
        A callable takes u and N.

    {Martínez-Muñoz 2009}
    """

    reference: str | Callable[[int, int], float] = "moving"

    def __post_init__(self) -> None:
        if not callable(self.reference) and self.reference not in _SCHEDULES:
            raise unknown_name("reference", self.reference, _SCHEDULES)

    def order(self, votes: Votes, size: int) -> Ints:
        schedule = self.reference if callable(self.reference) else _SCHEDULES[self.reference]
        chosen: list[int] = []
        overlap = np.zeros(votes.n_members, np.int64)
        for position in range(1, size + 1):
            scores = schedule(position, votes.n_members) * votes.accuracy_scores - overlap
            chosen.append(best_outsider(scores, chosen))
            overlap += votes.agreements(chosen[-1])
        return np.array(chosen)


@named("mad")
class MarginDistribution(Method):
    """Fit sparse, non-negative weights that bring every margin near 1, and keep the largest.

    Members with no weight come last, those closest to earning some first.

    Parameters
    ----------
    penalty : float, default 0.01
        The price of a unit of weight, against the mean over rows of (1 - margin) squared.
    weighted : bool, default False
        Vote with the weights. Members with none are then left out, even if the size has room.

    References
    ----------
    Xie, Xu, Hu and Zhu (2012), "Margin distribution based bagging pruning",
    doi:10.1016/j.neucom.2011.12.030.
    """

    penalty: float = 0.01
    weighted: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.penalty < 2:
            raise InputError(f"penalty is {self.penalty!r}. Pass a number from 0 to below 2.")

    @property
    def _reweights(self) -> bool:
        return self.weighted

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        weights, slopes = fit_weights(pool.votes, self.penalty)
        order = np.lexsort((slopes.round(8), -weights.round(8)))
        if not self.weighted or not weights.any():
            return prefixes(order, sizes)
        order = order[weights[order] > 0]
        return [Choice(order[:size], weights[order[:size]]) for size in sizes]


def fit_weights(votes: Votes, penalty: float) -> tuple[Floats, Floats]:
    """Return the weights, and half the objective's slope along each."""
    gram = votes.agreements() / votes._total + _RIDGE * np.eye(votes.n_members)
    linear = votes.accuracy_scores / votes._total - penalty / 2
    root = cholesky(gram)
    weights = nnls(root, solve_triangular(root, linear, trans="T"), maxiter=50 * len(linear))[0]
    return weights, gram @ weights - linear
