"""A booster's own splits, as bins.

Splits of one feature that treat missing values alike are nested, and so make a column. A split by
category is a column of its own. The library itself sorts rows into the bins, through a model that
has a search tree for each column. So no rule of how it reads a table is repeated here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from thinwood._data.synthetic import can_be_mixed
from thinwood._distill.lessons import BinMapper
from thinwood._distill.solver.directions import monotone_directions
from thinwood._distill.solver.tree import (
    MOST_BINS,
    MOST_SPLITS,
    BinnedTree,
    SumOfTrees,
    within_reach,
)
from thinwood._models.booster import Booster
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.rows import take_rows

_MOST_COLUMNS = 2048
_BLOCK_CELLS = 4_000_000


class BoosterBins(BinMapper):
    def __init__(self, booster: Booster) -> None:
        self._booster, splits = booster, _all_splits(booster)
        by_kind = splits.groupby(["feature", "missing", "categories"], sort=False)
        rank = by_kind["threshold"].rank(method="dense").astype(int) - 1
        # A feature with more thresholds than a column holds deals them out to several.
        n_parts = rank.groupby(by_kind.ngroup()).transform("max") // (MOST_BINS - 1) + 1
        column = splits.groupby([by_kind.ngroup(), rank % n_parts]).ngroup()
        usage = splits["cover"].groupby(column).transform("sum")
        place = column.map(
            {own: at for at, own in enumerate(column[(-usage).argsort(kind="stable")].unique())}
        )
        splits = splits.assign(column=place, bin=rank // n_parts)[place < _MOST_COLUMNS]
        self._places = splits.set_index("source")[["column", "bin"]]

        distinct = splits.drop_duplicates(["column", "bin"]).sort_values(["column", "bin"])
        self._sources = distinct["source"].to_numpy()
        self.n_bins = np.bincount(distinct["column"], minlength=1) + 1
        self._firsts = np.cumsum([0, *(self.n_bins - 1)])[:-1]
        self.monotonic_cst = self._constraints(distinct.drop_duplicates("column"))
        self._probe, self._bin_of_node = self._search_trees()

    def bins(self, prepared: Any) -> Array:
        blocks = in_blocks(prepared, len(self.n_bins))
        return np.hstack([self._bins(block) for _, block in blocks])

    def with_splits(self, tree: Tree, binned: BinnedTree) -> Tree:
        source, at = np.zeros(len(tree.left), np.int64), tree.left >= 0
        source[at] = self._sources[self._firsts[binned.column[at]] + binned.last_left_bin[at]]
        value = tree.value if self._booster.shares_trees else tree.value[:, 0]
        return tree._replace(value=value, source=source)

    def _constraints(self, columns: pd.DataFrame) -> Ints:
        """Those that the booster records, and those that its trees obey without a record."""
        if columns.empty:
            return np.zeros(1, np.int64)
        recorded = columns["feature"].map(dict(enumerate(self._booster.monotonic_cst()))).fillna(0)
        obeyed = monotone_directions(self.as_binned(whole=True), columns["feature"].to_numpy())
        obeyed *= columns["categories"].to_numpy() == 0
        return np.asarray(np.where(recorded, recorded, obeyed), np.int64)

    def as_binned(self, whole: bool = False) -> SumOfTrees:
        """The booster, less any branches under the rarest columns.

        Unless they are to stay `whole`, the very largest trees lose their rarest splits too.
        """
        booster, trees = self._booster, []
        sources = np.concatenate([booster.sources_of(tree) for tree in booster.trees])
        ends = np.cumsum([len(tree.left) for tree in booster.trees])[:-1]
        places = self._places.reindex(sources, fill_value=-1).to_numpy(np.int64)
        for tree, own in zip(booster.trees, np.split(places, ends), strict=True):
            is_kept = own[:, 0] >= 0
            is_kept[np.argsort(-tree.cover * is_kept, kind="stable")[MOST_SPLITS:]] &= whole
            left, (column, last_left_bin) = np.where(is_kept, tree.left, -1), own.T.clip(0).copy()
            value = tree.with_means().value.reshape(len(left), -1).copy()
            trees.append(BinnedTree(*within_reach(left, column, last_left_bin, value), tree.column))
        return SumOfTrees(trees, booster.intercept)

    def _bins(self, prepared: Any) -> Array:
        leaves = self._probe.leaves(prepared)
        return np.array([bin_of[leaves[tree]] for tree, bin_of in self._bin_of_node], np.uint8)

    def _search_trees(self) -> tuple[Booster, list[tuple[int, Ints]]]:
        """That model; and for each column, its tree and the bin of each of its leaves."""
        n_outputs = 1 if self._booster.shares_trees else len(self._booster.intercept)
        trees, bins = [], []
        for at, (first, n_bins) in enumerate(zip(self._firsts, self.n_bins, strict=True)):
            spans, left, source = [(0, n_bins - 1)], [], []
            for low, high in spans:  # breadth first, as an adapter numbers nodes
                middle = (low + high) // 2
                left.append(len(spans) if low < high else -1)
                source.append(self._sources[first + middle] if low < high else 0)
                spans += [(low, middle), (middle + 1, high)] * int(low < high)
            children, ones = np.array(left), np.ones(len(left))
            by_node = children, children + (children >= 0), 0 * ones, ones
            trees.append(Tree(*by_node, column=at % n_outputs, source=np.array(source)))
            bins.append(np.array([low for low, _ in spans]))
        probe = type(self._booster)(self._booster.rebuild_from(trees, self._booster.intercept))  # type: ignore[call-arg]
        by_output = np.argsort([tree.column for tree in probe.trees], kind="stable")
        numbers = by_output.reshape(n_outputs, -1).T.ravel().tolist()
        return probe, list(zip(numbers, bins, strict=False))


def in_blocks(prepared: Any, n_trees: int) -> Iterator[tuple[slice, Any]]:
    """Few enough rows at a time that their leaves in so many trees fit in memory."""
    if not can_be_mixed(prepared):
        yield slice(None), prepared
        return
    step = _BLOCK_CELLS // n_trees + 1
    for start in range(0, prepared.shape[0], step):
        yield (rows := slice(start, start + step)), take_rows(prepared, rows)


def _all_splits(booster: Booster) -> pd.DataFrame:
    """A row for each. Those by category are numbered by their sets, and have no threshold."""
    parts, sets = [], dict[Any, int]()
    for tree in booster.trees_with_splits():
        assert tree.splits is not None
        feature, threshold, missing_left, zero_is_missing, listed = tree.splits
        categories = np.zeros(len(feature))
        for node, own in listed.items():
            categories[node] = sets.setdefault((own.values.tobytes(), own.go_left), len(sets) + 1)
        missing = missing_left + 2 * (0 if zero_is_missing is None else zero_is_missing)
        threshold = np.where(categories > 0, 0, threshold)
        fields = booster.sources_of(tree), feature, missing, categories, threshold, tree.cover
        parts.append(np.column_stack(fields).astype(np.float64)[tree.left >= 0])
    names = ["source", "feature", "missing", "categories", "threshold", "cover"]
    return pd.DataFrame(np.vstack(parts), columns=names).astype(dict.fromkeys(names[:4], np.int64))
