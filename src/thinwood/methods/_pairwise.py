"""Methods that choose from a table with a number for each pair of members."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.jit import kernel
from thinwood._votes import bits, pairs
from thinwood._votes.tally import Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, best_outsider, named

_STARTS = 10
_TOLERANCE = 1e-10


@named("kappa")
class Kappa(Ordering):
    """Keep the members that agree least, by Cohen's kappa. The true labels play no part.

    Parameters
    ----------
    against_vote : bool, default False
        By default, pairs are taken by rising kappa. If True, only the first pair is; each later
        member is the one with the lowest kappa against the vote of those before it.

    See Also
    --------
    thinwood.analysis.diversity : Kappa for every pair.

    {Margineantu 1997}
    """

    against_vote: bool = False

    def order(self, votes: Votes, size: int) -> Ints:
        if votes.n_members == 1:
            return np.array([0])
        couples = np.column_stack(np.triu_indices(votes.n_members, 1))
        ranked = couples[np.argsort(pairs.kappas(votes)[*couples.T], kind="stable")]
        if not self.against_vote:
            return np.asarray(pd.unique(ranked.ravel())[:size])

        chosen, totals = ranked[0].tolist(), pairs.class_totals(votes).astype(float)
        tally = Tally(votes, chosen)
        while len(chosen) < size:
            vote = tally.counts.argmax(axis=1)
            agreeing = votes._total - bits.weigh(votes._differing_from(vote), votes._planes)
            chance = totals @ np.bincount(vote, votes.weights, votes.n_classes)
            chosen.append(best_outsider(-pairs.kappa(agreeing, chance, votes._total), chosen))
            tally.add(chosen[-1:])
        return np.array(chosen[:size])


@named("cluster")
class Clustering(Ordering):
    """Cluster members by their disagreement, with average linkage, and keep each cluster's best."""

    def order(self, votes: Votes, size: int) -> Ints:
        if votes.n_members == 1:
            return np.array([0])
        merges = linkage(squareform(pairs.disagreements(votes) / votes._total), "average")
        # Each merge retires the weaker of two clusters' best members, so the choices are nested.
        best, retired = list(range(votes.n_members)), []
        for clusters in merges[:, :2].astype(int):
            rivals = [best[cluster] for cluster in clusters]
            winner, loser = sorted(rivals, key=lambda m: (-votes.accuracy_scores[m], m))
            best.append(winner)
            retired.append(loser)
        return np.array([best[-1], *retired[::-1]][:size])


@named("quadratic")
class QuadraticSwapSearch(Method):
    """Minimise the sum of a matrix of shared errors over the kept members, by swap search.

    Each of the ten best members seeds a greedy choice, which is improved by the best single swap
    until none helps. The result is a local minimum, and is not nested across sizes.

    References
    ----------
    Zhang, Burer and Street (2006), "Ensemble pruning via semi-definite programming". They round a
    semidefinite relaxation, where this is a local search.
    """

    def _matrix(self, votes: Votes) -> Floats:
        """Return each pair's mean share of errors in common, with error rates on the diagonal."""
        shared = pairs.both_wrong(votes).astype(float)
        errors = np.diag(shared)
        shares = np.divide(shared, errors, out=np.zeros_like(shared), where=errors > 0)
        matrix = (shares + shares.T) / 2
        np.fill_diagonal(matrix, errors / votes._total)
        return np.asarray(matrix)

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        matrix = self._matrix(pool.votes)
        starts = np.argsort(np.diag(matrix), kind="stable")[:_STARTS]
        choices = []
        for size in sizes:
            minima = [np.sort(_swap_search(matrix, first, size)) for first in starts]
            totals = np.array([matrix[np.ix_(members, members)].sum() for members in minima])
            best = int(np.argmax(totals <= totals.min() + _TOLERANCE))
            choices.append(Choice(minima[best], None, {"objective": float(totals[best])}))
        return choices


@named("quadratic_walsh")
class WalshSwapSearch(QuadraticSwapSearch):
    """Run the swap search on Walsh coefficients, as the Walsh paper proposes for further work.

    It minimises the kept members' mean error plus the mean, over their pairs, of the added-error
    difference of eq. 12. Many classes are summed over one-against-the-rest columns.

    See Also
    --------
    thinwood.methods.QuadraticSwapSearch : The search.

    {Windeatt 2013}
    """

    def _matrix(self, votes: Votes) -> Floats:
        """Return (s_ij - s_0 - (s_i + s_j) / 2) / 2n for each pair."""
        matrix = np.zeros((votes.n_members, votes.n_members))
        for negative in pairs.coded_columns(votes):
            first, second = pairs.first_order(votes, negative), pairs.second_order(votes, negative)
            matrix += second - second[0, 0] - (first[:, None] + first) / 2
        return matrix / (2 * votes._total)


@kernel
def _swap_search(matrix: Floats, first: int, size: int) -> Ints:
    members, free = np.empty(size, np.int64), np.ones(len(matrix), np.bool_)
    added = np.diag(matrix).copy()  # what each member would add to the sum, were it outside
    for position in range(size):
        pick = -1 if position else first
        for member in range(len(matrix) if position else 0):
            if free[member] and (pick < 0 or added[member] < added[pick] - _TOLERANCE):
                pick = member
        members[position], free[pick] = pick, False
        added += 2 * matrix[pick]
    while True:
        best, leaving, joining = 0.0, -1, -1
        for position, old in enumerate(members):
            saved = added[old] - 2 * matrix[old, old]
            for new in range(len(matrix)):
                change = added[new] - 2 * matrix[old, new] - saved
                if free[new] and change < best - _TOLERANCE:
                    best, leaving, joining = change, position, new
        if leaving < 0:
            return members
        added += 2 * (matrix[joining] - matrix[members[leaving]])
        free[members[leaving]], free[joining] = True, False
        members[leaving] = joining
