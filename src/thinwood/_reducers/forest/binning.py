"""The splits that a forest uses, as bins of each feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._reducers.forest.growing import MISSING
from thinwood._utils.arrays import Array, Floats, Ints

_MOST_FEATURES = 512
_TREES_READ = 64  # more add nothing that survives binning


class BinMapper:
    """`features` are the columns that matter most to the forest; `edges` are their thresholds."""

    def __init__(
        self, trees: Sequence[Any], columns: Sequence[Ints] | None, n_features: int
    ) -> None:
        """`columns` maps each tree's features to the table's, if it was given only some."""
        features, thresholds, usage = [], [], np.zeros(n_features)
        for index, tree in enumerate(trees[:_TREES_READ]):
            splits = tree.children_left >= 0
            own = tree.feature[splits]
            features.append(own if columns is None else columns[index][own])
            thresholds.append(tree.threshold[splits])
            usage += np.bincount(features[-1], tree.n_node_samples[splits], n_features)
        ranked = np.argsort(-usage, kind="stable")
        self.features = np.sort(ranked[: np.clip(np.count_nonzero(usage), 1, _MOST_FEATURES)])
        feature, threshold = np.concatenate(features), np.concatenate(thresholds)
        self.edges = [_edges(threshold[feature == column]) for column in self.features]

    def bins(self, X: Any) -> Array:
        """(features, rows). A row is at most a feature's edge b exactly if its bin is at most b."""
        bins = np.empty((len(self.features), X.shape[0]), np.uint8)
        table = X[:, self.features].tocsc() if sparse.issparse(X) else None
        for index, (feature, edges) in enumerate(zip(self.features, self.edges, strict=True)):
            column = X[:, feature] if table is None else table[:, [index]].toarray().ravel()
            values = column.astype(np.float32)  # as the trees cast it
            bins[index] = np.where(np.isnan(values), MISSING, np.searchsorted(edges, values))
        return bins

    def thresholds(self, features: Ints, last_left_bins: Ints) -> Floats:
        pairs = zip((self.edges[feature] for feature in features), last_left_bins, strict=True)
        return np.array([edges[at] if at < len(edges) else np.inf for edges, at in pairs])


def _edges(thresholds: Floats) -> Floats:
    finite = thresholds[np.isfinite(thresholds)]
    edges = np.unique(finite)
    if len(edges) < MISSING:
        return edges
    # Half go where the forest splits most often, and half cover the thresholds that it seldom uses.
    shares = np.linspace(0, 1, MISSING // 2)
    return np.unique([np.quantile(pool, shares, method="nearest") for pool in (finite, edges)])
