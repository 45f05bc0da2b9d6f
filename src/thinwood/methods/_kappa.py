"""Kappa pruning (Margineantu & Dietterich 1997)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Ints
from thinwood._votes import bits, pairs
from thinwood._votes.tally import Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering, best_outsider


@dataclass(kw_only=True)
class Kappa(Ordering):
    """Keep the members that agree least, by Cohen's kappa. The true labels play no part.

    Its name is "kappa".

    Parameters
    ----------
    against_vote : bool, default False
        By default, pairs are taken by rising kappa. If True, only the first pair is; each later
        member is the one with the lowest kappa against the vote of those before it.

    See Also
    --------
    thinwood.analysis.diversity : Kappa for every pair.

    References
    ----------
    Margineantu and Dietterich (1997), "Pruning adaptive boosting".
    """

    name = "kappa"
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
