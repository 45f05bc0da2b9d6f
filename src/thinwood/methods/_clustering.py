"""Pruning by clustering."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from thinwood._utils.arrays import Ints
from thinwood._votes.pairs import disagreements
from thinwood._votes.votes import Votes
from thinwood.methods._base import Ordering


@dataclass(kw_only=True)
class Clustering(Ordering):
    """Cluster members by their disagreement, with average linkage, and keep each cluster's best.

    Its name is "cluster".
    """

    name = "cluster"

    def order(self, votes: Votes, size: int) -> Ints:
        if votes.n_members == 1:
            return np.array([0])
        merges = linkage(squareform(disagreements(votes) / votes._total), "average")
        # Each merge retires the weaker of two clusters' best members, so the choices are nested.
        best, retired = list(range(votes.n_members)), []
        for clusters in merges[:, :2].astype(int):
            rivals = [best[cluster] for cluster in clusters]
            winner, loser = sorted(rivals, key=lambda m: (-votes.accuracy_scores[m], m))
            best.append(winner)
            retired.append(loser)
        return np.array([best[-1], *retired[::-1]][:size])
