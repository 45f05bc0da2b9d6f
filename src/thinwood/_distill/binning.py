"""Rows as bins: the splits that a student may use, in the form that the solver reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._data.synthetic import can_be_mixed
from thinwood._distill.encoding import Encoding
from thinwood._distill.monotone import monotone_directions
from thinwood._distill.solver.tree import COLUMN, MOST_BINS, BinnedTree, Columns, SumOfTrees
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._trees.tree import Splits, Tree
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.rows import spread, take_rows

_MOST_FEATURES = 512  # of a forest
_TREES_READ = 64  # of a forest; more add nothing that survives binning
_MOST_EDGES = MOST_BINS - 2  # the last bin is for NaN
_BLOCK_CELLS = 4_000_000


class BinMapper(ABC):
    """A mapper turns rows into bins, and splits of bins back into splits of the model's rows."""

    n_bins: Ints  # by column
    features: Ints  # of the trees, or for a raw table its columns, that the columns come from
    monotonic_cst: Ints

    @abstractmethod
    def bins(self, prepared: Any) -> Array:
        """Return (columns, rows). A row goes left exactly if its bin is at most the split's."""

    @abstractmethod
    def unbinned(self, tree: BinnedTree, bins: Array) -> Tree:
        """Return the tree as a container takes it, with covers that count the rows of `bins`."""

    def columns(self, bins: Array) -> Columns:
        return Columns(bins, self.n_bins, self.monotonic_cst)


class SyntheticRows(NamedTuple):
    prepared: Any
    weight: Floats
    source: Ints  # the real row that each one was made from
    partner: Ints  # and the other one


class BinnedRows(NamedTuple):
    """The real rows that one fold may learn from."""

    mapper: BinMapper
    prepared: Any
    bins: Array
    target: Array  # class codes or values; without labels, the model's answers
    weight: Floats
    seen: bool  # whether they trained the teacher
    synthetic: SyntheticRows | None = None  # if the teacher has answered on some already

    @property
    def has_classes(self) -> bool:
        return self.target.dtype.kind != "f"


class WrappedBins(BinMapper):
    """This mapper passes rows through some steps before another mapper reads them."""

    def __init__(self, mapper: BinMapper, prepare: Callable[[Any], Any]) -> None:
        self._mapper, self._prepare = mapper, prepare
        self.n_bins, self.monotonic_cst = mapper.n_bins, mapper.monotonic_cst
        self.features = mapper.features

    def bins(self, prepared: Any) -> Array:
        return self._mapper.bins(self._prepare(prepared))

    def unbinned(self, tree: BinnedTree, bins: Array) -> Tree:
        return self._mapper.unbinned(tree, bins)


class SomeBins(BinMapper):
    """This mapper gives only some of another's columns."""

    def __init__(self, mapper: BinMapper, kept: Ints) -> None:
        self.whole, self._kept, self.features = mapper, kept, mapper.features[kept]
        self.n_bins, self.monotonic_cst = mapper.n_bins[kept], mapper.monotonic_cst[kept]

    def bins(self, prepared: Any) -> Array:
        return self.whole.bins(prepared)[self._kept]

    def unbinned(self, tree: BinnedTree, bins: Array) -> Tree:
        splits, every = (
            tree.splits.copy(),
            np.zeros((len(self.whole.n_bins), bins.shape[1]), np.uint8),
        )
        splits[:, COLUMN], every[self._kept] = self._kept[splits[:, COLUMN]], bins
        return self.whole.unbinned(tree._replace(splits=splits), every)


class ThresholdBins(BinMapper):
    """Each feature of `thresholds` is a column, which is cut at those thresholds.

    A feature that is missing in some of the rows has two: NaN is last in one, and first in the
    other. Otherwise NaN goes with the median.
    """

    def __init__(
        self,
        thresholds: Mapping[int, Floats],
        prepared: Any,
        constraints: Ints,
        avoids_values: bool = False,
    ) -> None:
        columns, used = [], np.array(list(thresholds))
        for feature, values in zip(used, _values(prepared, used), strict=True):
            edges = _edges(thresholds[feature])
            edges = _clear_of(values, edges) if avoids_values else edges
            if np.isnan(values).any():
                columns += [(feature, edges, len(edges) + 1), (feature, edges, 0)]
            else:
                columns.append((feature, edges, int(edges.searchsorted(np.median(values)))))
        features, self._edges, missing_bins = zip(*columns, strict=True)
        self.features, self._missing_bin = np.array(features), np.array(missing_bins)
        self.n_bins = np.array([len(edges) + 2 for edges in self._edges])
        self.monotonic_cst = constraints[self.features]

    def bins(self, prepared: Any) -> Array:
        bins = np.empty((len(self.features), prepared.shape[0]), np.uint8)
        for column, values in enumerate(_values(prepared, self.features)):
            by_value = self._edges[column].searchsorted(values)
            bins[column] = np.where(np.isnan(values), self._missing_bin[column], by_value)
        return bins

    def unbinned(self, tree: BinnedTree, bins: Array) -> Tree:
        is_split, (_, column, last) = tree.left >= 0, tree.splits.T
        threshold = np.zeros(len(column))
        for node in np.flatnonzero(is_split):
            edges = self._edges[column[node]]
            threshold[node] = edges[last[node]] if last[node] < len(edges) else np.inf
        missing_left = is_split & (self._missing_bin[column] <= last)
        splits = Splits(is_split * self.features[column], threshold, missing_left)
        return tree.as_tree(bins)._replace(splits=splits)


class EncodedBins(WrappedBins):
    """The bins lie at the quantiles of a raw table's inputs."""

    def __init__(self, table: Any, answers: Floats, constraints: Ints, ignored: list[int]) -> None:
        self.encoding = encoding = Encoding(
            table, answers, _MOST_FEATURES, with_ranks=True, ignored=ignored
        )
        matrix = encoding.matrix(
            take_rows(table, spread(len(answers), _BLOCK_CELLS * 8 // len(encoding.inputs)))
        )
        by_input = map(_between_values, _values(matrix, np.arange(matrix.shape[1])))
        signs = [constraints[at] * (kind == "number") for kind, at, _ in encoding.inputs]
        self.constraints = np.array(signs)
        super().__init__(
            ThresholdBins(dict(enumerate(by_input)), matrix, self.constraints), encoding.matrix
        )
        self.features = np.array([feature.column for feature in encoding.inputs])[self.features]


def _between_values(values: Array) -> Floats:
    """Return for each row the point halfway to the next larger value."""
    distinct, counts = np.unique(values[np.isfinite(values)].astype(np.float64), return_counts=True)
    return np.repeat((distinct[:-1] + distinct[1:]) / 2, counts[:-1])


def forest_bins(forest: BaggedAdapter, prepared: Any, avoids_values: bool) -> ThresholdBins:
    """Return bins at the forest's thresholds, for the features that it uses most."""
    splits = map(forest.member_splits, range(min(len(forest.members), _TREES_READ)))
    feature, threshold, n_rows = map(np.concatenate, zip(*splits, strict=True))
    usage = np.bincount(feature, n_rows, prepared.shape[1])
    ranked = np.argsort(-usage, kind="stable")
    used = np.sort(ranked[: np.clip(np.count_nonzero(usage), 1, _MOST_FEATURES)])
    by_feature = {at: threshold[feature == at] for at in used}
    return ThresholdBins(by_feature, prepared, forest.monotonic_cst(), avoids_values)


def _values(prepared: Any, features: Ints) -> Iterator[Array]:
    """Yield the values of each feature, cast as scikit-learn's trees cast them."""
    table = prepared[:, features].tocsc() if sparse.issparse(prepared) else None
    for at, feature in enumerate(features):
        column = prepared[:, feature] if table is None else table[:, [at]].toarray().ravel()
        yield column.astype(np.float32)


def _clear_of(values: Array, edges: Floats) -> Floats:
    """Move each edge that is right beside a value halfway to the next. No row changes its bin.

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


class BoosterBins(BinMapper):
    """The bins are a booster's splits, less those of the rarest columns beyond `most_columns`.

    Splits of one feature that treat missing values alike are nested, and so make a column. A split
    by category is a column by itself. The library sorts rows into the bins, through a model that
    has a search tree for each column. So no rule of how it reads a table is repeated here.
    """

    def __init__(self, booster: Booster, most_columns: int) -> None:
        self._booster, splits = booster, _all_splits(booster)
        by_kind = splits.groupby(["feature", "missing", "categories"], sort=False)
        rank = by_kind["threshold"].rank(method="dense").astype(int) - 1
        # A feature with more thresholds than a column holds deals them out to several.
        n_parts = rank.groupby(by_kind.ngroup()).transform("max") // (MOST_BINS - 1) + 1
        column = splits.groupby([by_kind.ngroup(), rank % n_parts]).ngroup()
        usage = splits["cover"].groupby(column).transform("sum")
        by_usage = column[(-usage).argsort(kind="stable")].unique()
        place = column.map({number: at for at, number in enumerate(by_usage)})
        splits = splits.assign(column=place, bin=rank // n_parts)[place < most_columns]
        self._places = splits.set_index("source")[["column", "bin"]]

        distinct = splits.drop_duplicates(["column", "bin"]).sort_values(["column", "bin"])
        self._sources = distinct["source"].to_numpy()
        self.n_bins = np.bincount(distinct["column"], minlength=1) + 1
        self._firsts = np.cumsum([0, *(self.n_bins - 1)])[:-1]
        self.monotonic_cst = self._constraints(columns := distinct.drop_duplicates("column"))
        self.features = np.resize(columns["feature"], len(self.n_bins)).astype(np.int64)
        self._probe, self._bin_of_node = self._search_trees()

    def bins(self, prepared: Any) -> Array:
        blocks = in_blocks(prepared, len(self.n_bins))
        return np.hstack([self._bins(block) for _, block in blocks])

    def unbinned(self, tree: BinnedTree, bins: Array) -> Tree:
        source, at = np.zeros(len(tree.left), np.int64), tree.left >= 0
        _, column, last_left_bin = tree.splits[at].T
        source[at] = self._sources[self._firsts[column] + last_left_bin]
        value = tree.value if self._booster.shares_trees else tree.value[:, 0]
        return tree.as_tree(bins)._replace(value=value, source=source)

    def _constraints(self, columns: pd.DataFrame) -> Ints:
        """Return the constraints that the booster records, or that its trees obey unrecorded."""
        if columns.empty:
            return np.zeros(1, np.int64)
        recorded = columns["feature"].map(dict(enumerate(self._booster.monotonic_cst()))).fillna(0)
        obeyed = monotone_directions(self.binned_trees(), columns["feature"].to_numpy())
        obeyed *= columns["categories"].to_numpy() == 0
        return np.asarray(np.where(recorded, recorded, obeyed), np.int64)

    def binned_trees(self, most_splits: int | None = None) -> SumOfTrees:
        """Return the booster, less any branches that have no bins, or that pass `most_splits`."""
        booster, trees = self._booster, []
        sources = np.concatenate([booster.sources_of(tree) for tree in booster.trees])
        ends = np.cumsum([len(tree.left) for tree in booster.trees])[:-1]
        places = self._places.reindex(sources, fill_value=-1).to_numpy(np.int64)
        for tree, place in zip(booster.trees, np.split(places, ends), strict=True):
            is_kept = place[:, 0] >= 0
            if most_splits is not None:
                is_kept[np.argsort(-tree.cover * is_kept, kind="stable")[most_splits:]] = False
            splits = np.column_stack([tree.left, place.clip(0)])
            value = tree.with_means().value.reshape(len(splits), -1).astype(np.float64)
            trees.append(BinnedTree(splits, value, tree.column).cut(is_kept))
        return SumOfTrees.of(trees, booster.intercept)

    def _bins(self, prepared: Any) -> Array:
        leaves = self._probe.leaves(prepared)
        return np.array([bin_of[leaves[tree]] for tree, bin_of in self._bin_of_node], np.uint8)

    def _search_trees(self) -> tuple[Booster, list[tuple[int, Ints]]]:
        """Return the model that finds bins, and for each column its tree and its leaves' bins."""
        n_outputs = 1 if self._booster.shares_trees else len(self._booster.intercept)
        trees, bins = [], []
        for at, (first, n_bins) in enumerate(zip(self._firsts, self.n_bins, strict=True)):
            spans, left, source = [(0, n_bins - 1)], [], []
            for low, high in spans:  # breadth first, as an adapter numbers nodes
                middle = (low + high) // 2
                left.append(len(spans) if low < high else -1)
                source.append(self._sources[first + middle] if low < high else 0)
                if low < high:
                    spans += [(low, middle), (middle + 1, high)]
            children, ones = np.array(left), np.ones(len(left))
            by_node = children, children + (children >= 0), 0 * ones, ones
            trees.append(Tree(*by_node, column=at % n_outputs, source=np.array(source)))
            bins.append(np.array([low for low, _ in spans]))
        probe = type(self._booster)(self._booster.rebuild_from(trees, self._booster.intercept))  # type: ignore[call-arg]
        by_output = np.argsort([tree.column for tree in probe.trees], kind="stable")
        numbers = by_output.reshape(n_outputs, -1).T.ravel().tolist()
        return probe, list(zip(numbers, bins, strict=False))


def in_blocks(prepared: Any, n_trees: int) -> Iterator[tuple[slice, Any]]:
    """Yield few enough rows at a time that their leaves in so many trees fit in memory."""
    if not can_be_mixed(prepared):
        yield slice(None), prepared
        return
    step = _BLOCK_CELLS // n_trees + 1
    for start in range(0, prepared.shape[0], step):
        yield (rows := slice(start, start + step)), take_rows(prepared, rows)


def _all_splits(booster: Booster) -> pd.DataFrame:
    """Return a row for each split. One by category has its set's number, and no threshold."""
    parts, sets = [], dict[Any, int]()
    for tree in booster.trees_with_splits():
        assert tree.splits is not None
        feature, threshold, missing_left, zero_is_missing, listed = tree.splits
        categories = np.zeros(len(feature))
        for node, (values, go_left) in listed.items():
            categories[node] = sets.setdefault((values.tobytes(), go_left), len(sets) + 1)
        missing = missing_left + 2 * (0 if zero_is_missing is None else zero_is_missing)
        threshold = np.where(categories > 0, 0, threshold)
        fields = booster.sources_of(tree), feature, missing, categories, threshold, tree.cover
        parts.append(np.column_stack(fields).astype(np.float64)[tree.left >= 0])
    names = ["source", "feature", "missing", "categories", "threshold", "cover"]
    return pd.DataFrame(np.vstack(parts), columns=names).astype(dict.fromkeys(names[:4], np.int64))
