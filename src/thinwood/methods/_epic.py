"""Ensemble pruning via individual contribution (Lu et al. 2010, doi:10.1145/1835804.1835914)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from thinwood._utils.arrays import Codes, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, descending

_MOST_CLASSES_COMPARED = 8  # up to here, a vector pass for each class beats counting one by one


@dataclass(kw_only=True)
class EPIC(Ordering):
    """Rank members by their individual contribution, for any number of classes.

    A member earns most for being right where the pool is wrong, and loses most for being wrong
    along with the pool.

    Its name is "epic".

    See Also
    --------
    thinwood.methods.OrientationOrdering : Its competitor in the paper.
    thinwood.analysis.vote_cases : The four cases that it weighs.

    References
    ----------
    Lu, Wu, Zhu and Bongard (2010), "Ensemble pruning via individual contribution ordering",
    doi:10.1145/1835804.1835914.
    """

    name = "epic"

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
