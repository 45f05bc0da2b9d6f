"""The splits that a forest uses, as bins of each feature."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._distill.lessons import BinMapper
from thinwood._distill.solver.tree import MOST_BINS, BinnedTree
from thinwood._models.adapter import BaggedAdapter
from thinwood._trees.tree import Splits, Tree
from thinwood._utils.arrays import Array, Floats, Ints

_MOST_FEATURES = 512
_TREES_READ = 64  # more add nothing that survives binning
_MOST_EDGES = MOST_BINS - 2  # the last bin is for NaN


class ForestBins(BinMapper):
    """A column for each of the features that matter most to the forest.

    A feature that is missing in some of the rows has two: NaN is last in one, and first in the
    other. Otherwise NaN goes with the median.
    """

    def __init__(self, forest: BaggedAdapter, prepared: Any, avoids_values: bool = False) -> None:
        own_features = _features_of_members(forest, prepared.shape[1])
        features, thresholds, usage = [], [], np.zeros(prepared.shape[1])
        for member, own in zip(forest.members[:_TREES_READ], own_features, strict=False):
            tree, splits = member.tree_, member.tree_.children_left >= 0
            features.append(own[tree.feature[splits]])
            thresholds.append(tree.threshold[splits])
            usage += np.bincount(features[-1], tree.n_node_samples[splits], len(usage))
        ranked = np.argsort(-usage, kind="stable")
        used = np.sort(ranked[: np.clip(np.count_nonzero(usage), 1, _MOST_FEATURES)])
        feature, threshold = np.concatenate(features), np.concatenate(thresholds)

        columns = []
        for at, values in zip(used, _values(prepared, used), strict=True):
            edges, is_missing = _edges(threshold[feature == at]), np.isnan(values).any()
            edges = _clear_of(values, edges) if avoids_values else edges
            median = edges.searchsorted(np.median(values))
            columns += [(at, edges, b) for b in ((len(edges) + 1, 0) if is_missing else [median])]
        at, self._edges, missing_bin = zip(*columns, strict=True)
        self._feature, self._missing_bin = np.array(at), np.array(missing_bin)
        self.n_bins = np.array([len(edges) + 2 for edges in self._edges])
        self.monotonic_cst = monotonic_cst(forest, len(usage))[self._feature]

    def bins(self, prepared: Any) -> Array:
        bins = np.empty((len(self._feature), prepared.shape[0]), np.uint8)
        for column, values in enumerate(_values(prepared, self._feature)):
            found = self._edges[column].searchsorted(values)
            bins[column] = np.where(np.isnan(values), self._missing_bin[column], found)
        return bins

    def with_splits(self, tree: Tree, binned: BinnedTree) -> Tree:
        is_split, column, last = tree.left >= 0, binned.column, binned.last_left_bin
        threshold = np.zeros(len(column))
        for node in np.flatnonzero(is_split):
            edges = self._edges[column[node]]
            threshold[node] = edges[last[node]] if last[node] < len(edges) else np.inf
        missing_left = is_split & (self._missing_bin[column] <= last)
        return tree._replace(
            splits=Splits(is_split * self._feature[column], threshold, missing_left)
        )


def monotonic_cst(forest: BaggedAdapter, n_features: int) -> Ints:
    """By feature. Bagging may hand its trees the features in another order, or only some."""
    low, high = np.ones(n_features, np.int64), -np.ones(n_features, np.int64)
    for member, own in zip(forest.members, _features_of_members(forest, n_features), strict=True):
        if member.monotonic_cst is None:
            return np.zeros(n_features, np.int64)
        np.minimum.at(low, own, np.asarray(member.monotonic_cst, np.int64))
        np.maximum.at(high, own, np.asarray(member.monotonic_cst, np.int64))
    return np.where(low == high, low, 0)


def _features_of_members(forest: BaggedAdapter, n_features: int) -> list[Ints]:
    every = [np.arange(n_features)] * len(forest.members)
    return list(getattr(forest.estimator, "estimators_features_", every))


def _values(prepared: Any, features: Ints) -> Iterator[Array]:
    """Of each feature, cast as the trees cast them."""
    table = prepared[:, features].tocsc() if sparse.issparse(prepared) else None
    for at, feature in enumerate(features):
        column = prepared[:, feature] if table is None else table[:, [at]].toarray().ravel()
        yield column.astype(np.float32)


def _clear_of(values: Array, edges: Floats) -> Floats:
    """An edge right beside a value moves halfway to the next, which leaves these rows' bins alone.

    Tools that round a booster's thresholds to float32 would send that value the wrong way.
    """
    known = np.unique(values[np.isfinite(values)]).astype(np.float64)
    if len(known) < 2:
        return edges
    above = known.searchsorted(edges, "right").clip(1, len(known) - 1)
    low, high = known[above - 1], known[above]
    is_beside = np.minimum(edges - low, high - edges) <= 2 * np.spacing(np.abs(np.float32(edges)))
    return np.unique(np.where(is_beside & (low <= edges) & (edges < high), (low + high) / 2, edges))


def _edges(thresholds: Floats) -> Floats:
    finite = thresholds[np.isfinite(thresholds)]
    edges = np.unique(finite)
    if len(edges) <= _MOST_EDGES:
        return edges
    # Half go where the forest splits most often, and half cover the thresholds that it seldom uses.
    shares = np.linspace(0, 1, _MOST_EDGES // 2)
    return np.unique([np.quantile(pool, shares, method="nearest") for pool in (finite, edges)])
