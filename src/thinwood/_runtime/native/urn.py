"""When a vote is settled: statistical instance-based pruning.

Hernández-Lobato, Martínez-Muñoz and Suárez (2009). Under a uniform prior on a row's class shares,
the votes to come are draws from a Pólya urn, with a ball for each class and one for each vote.
"""

import numpy as np

from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats

_MOST_VOTES_TABULATED = 1024  # of the leader; past that, only a lead that cannot be caught stops


def risks(n_members: int, n_classes: int) -> Array:
    """[a, b]: the chance that a class with b votes is not beaten by one with a > b.

    For two classes that is exact, with a final tie as a loss. With more, it is not known how many
    of the other votes these two will share, so it is the chance that the rival ever draws level:
    an upper bound. So is the sum over rivals, for the chance that the leader loses.
    """
    size = min(n_members, _MOST_VOTES_TABULATED) + 1
    table = np.ones((size, size))
    behind = np.arange(n_members + 1)
    risk = (2 * behind >= n_members).astype(np.float64)
    for n_votes in range(n_members, -1, -1):
        behind = np.arange(n_votes + 1)
        if n_votes < n_members:
            to_rival = (behind + 1) / (n_votes + 2)
            risk = to_rival * risk[1:] + (1 - to_rival) * risk[:-1]
        if n_classes > 2:
            risk[2 * behind >= n_votes] = 1
        kept = behind[max(n_votes - size + 1, 0) : size]
        table[n_votes - kept, kept] = risk[kept]
    return table


def swings(ensemble: TreeEnsemble) -> Floats:
    """For each tree, the most by which it can change the gap between two classes."""
    nodes = ensemble.nodes
    gaps = np.ptp(nodes.value, axis=1) if nodes.value.shape[1] > 1 else np.abs(nodes.value[:, 0])
    return np.maximum.reduceat(gaps, nodes.start[:-1])
