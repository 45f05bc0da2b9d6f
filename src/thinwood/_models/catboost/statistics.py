"""CatBoost's target statistics, which it looks up by a hash of some of a row's cells.

A split compares a statistic only with a few borders, so its rank among those is all that matters.
Given the names of the categories, each table becomes a tree whose leaves hold the ranks.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._models.catboost.document import Document, splits_in
from thinwood._trees.tree import CategorySet, Splits, Tree
from thinwood._utils.arrays import Array, Ints

MIXER = 0x4906BA494954CB65  # each part of a key is added to it, and both are multiplied by this
EMPTY_SLOT = 2**64 - 1
_MOST_COMBINATIONS = 4_000_000  # that are tried for one table, where no row shows them
_BLOCK_ROWS = 8192


class Element(NamedTuple):
    """One part of a key: a category's hash, or else whether a test of a cell holds."""

    column: int
    border: float | None = None  # that a number exceeds
    category: int | None = None  # the hash that a category has
    nan_exceeds: bool = False

    @property
    def is_test(self) -> bool:
        return self.border is not None or self.category is not None

    def of(self, cells: Array) -> Ints:
        """Return it for a column's float32 numbers, or for the hashes of its categories."""
        if self.border is not None:
            cells = (cells > np.float32(self.border)) | (np.isnan(cells) & self.nan_exceeds)
        return np.asarray(cells if self.category is None else cells == self.category, np.int64)


class Table(NamedTuple):
    """All the statistics of one combination of cells."""

    elements: tuple[Element, ...]
    statistics: list[int]  # their positions among the model's
    keys: Array  # only those whose ranks differ from an unknown one's
    ranks: Ints  # (keys + 1, statistics), with an unknown key last

    @property
    def name(self) -> str:
        return json.dumps(self.elements)

    @property
    def multipliers(self) -> Array:
        powers = range(len(self.elements) + 1, 1, -1)
        return np.array([pow(MIXER, power, 2**64) for power in powers], np.uint64)

    def places(self, combinations: Any) -> Ints:
        """Return the position among the keys of each row of elements, or -1."""
        cells = np.asarray(combinations, np.int64).reshape(-1, len(self.elements))
        return np.asarray(pd.Index(self.keys).get_indexer(cells.view(np.uint64) @ self.multipliers))

    def is_explained_by(self, combinations: Any) -> bool:
        return len(set(self.places(combinations).tolist()) - {-1}) == len(self.keys)


def tables_in(document: Document) -> list[Table]:
    statistics, by_elements = document["features_info"].get("ctrs", []), defaultdict(list)
    for at, statistic in enumerate(statistics):
        by_elements[_elements(document, statistic)].append(at)
    tables = []
    for elements, places in by_elements.items():
        by_key = [_ranks(statistics[at], document["ctr_data"]) for at in places]
        keys = np.unique(np.concatenate([keys for keys, _ in by_key]))
        ranks = np.column_stack(
            [ranks[np.append(pd.Index(known).get_indexer(keys), -1)] for known, ranks in by_key]
        )
        differs = (ranks != ranks[-1]).any(axis=1)[:-1]
        tables.append(Table(elements, places, keys[differs], ranks[[*differs, True]]))
    return tables


def _elements(document: Document, statistic: Document) -> tuple[Element, ...]:
    features, elements = document["features_info"], []
    for part in statistic["elements"]:
        if "border" in part:
            entry = features["float_features"][part["float_feature_index"]]
            test = float(np.float32(part["border"])), None, entry["nan_value_treatment"] == "AsTrue"
        else:
            entry = features["categorical_features"][part["cat_feature_index"]]
            test = None, part.get("value"), False  # type: ignore[assignment]
        elements.append(Element(entry["flat_feature_index"], *test))
    return tuple(elements)


def _ranks(statistic: Document, stored: Document) -> tuple[Array, Ints]:
    """Return the keys, and how many borders lie below each one's value and an unknown one's."""
    table, kind = stored[statistic["identifier"]], statistic["ctr_type"]
    cells = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
    keys = np.array(list(map(int, cells[:, 0])), np.uint64)
    counts = np.vstack([cells[keys != EMPTY_SLOT, 1:], [0] * (cells.shape[1] - 1)]).astype(float)
    at, total = statistic["target_border_idx"], counts.sum(axis=1)
    if kind in ("Counter", "FeatureFreq"):
        part, total = counts[:, 0], np.full(len(counts), table["counter_denominator"])
    elif kind.endswith("TargetMeanValue"):
        part, total = counts.T
    elif kind == "Buckets":
        part = counts[:, at]
    else:  # a model that is fitted again may keep the tables of two classes
        part = counts[:, 1 if counts.shape[1] == 2 else at + 1 :].sum(axis=1)
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    prior, weight, shift, scale = (np.float32(statistic[name]) for name in names)
    values = (
        (part.astype(np.float32) + prior) / (total.astype(np.float32) + weight) + shift
    ) * scale
    return keys[keys != EMPTY_SLOT], np.array(statistic["borders"], np.float32).searchsorted(values)


def borders_of(document: Document) -> dict[int, tuple[int, int]]:
    """Return by the number of a split its statistic, and which of that one's borders it has."""
    features = document["features_info"]
    first = sum(len(entry.get("borders") or ()) for entry in features.get("float_features", ()))
    first += sum(len(entry.get("values", ())) for entry in features.get("categorical_features", ()))
    statistics = enumerate(features.get("ctrs", ()))
    pairs = ((at, border) for at, entry in statistics for border in range(len(entry["borders"])))
    return dict(enumerate(pairs, first))


def combinations_for(
    table: Table, cells: Mapping[int, Array], hashes: Mapping[int, Sequence[int]]
) -> list[list[int]]:
    """Return the elements behind as many keys as these rows, or else these categories, explain."""
    found = np.zeros((0, len(table.elements)), np.int64)
    choices = [[0, 1] if part.is_test else hashes.get(part.column, []) for part in table.elements]
    # The categories come from the rows, beside each outcome of the tests.
    tests: list[Any] = [
        [0, 1] if part.is_test else [cells.get(part.column)] for part in table.elements
    ]
    if cells:
        found = np.vstack([np.column_stack(np.broadcast_arrays(*row)) for row in product(*tests)])
    if not table.is_explained_by(found) and prod(map(len, choices)) <= _MOST_COMBINATIONS:
        found = np.stack(np.meshgrid(*choices), axis=-1).reshape(-1, len(choices))
    places, first = np.unique(table.places(found), return_index=True)
    return list(found[first[places >= 0]].tolist())


def as_trees(
    tables: Sequence[Table], combinations: Mapping[str, Any], positions: Mapping[int, Any]
) -> list[Tree]:
    """Return a tree for each table. All are equally wide, and add to their own columns."""
    widths = [len(table.statistics) for table in tables]
    trees = (_as_tree(table, combinations.get(table.name, []), positions) for table in tables)
    return [
        tree._replace(
            value=np.pad(tree.value, ((0, 0), (0, max(widths) - width))), column=end - width
        )
        for tree, width, end in zip(trees, widths, accumulate(widths), strict=True)
    ]


def _as_tree(
    table: Table, combinations: list[list[int]], positions: Mapping[int, Mapping[int, int]]
) -> Tree:
    """Return a tree that finds the ranks. It reads a category as its position, or NaN if new."""
    # Tests come first, so that neighbouring categories with equal ranks can share a leaf.
    order = sorted(range(len(table.elements)), key=lambda at: not table.elements[at].is_test)
    elements, ranks = [table.elements[at] for at in order], list(map(tuple, table.ranks.tolist()))
    coders = [{0: 0, 1: 1} if part.is_test else positions[part.column] for part in elements]
    rows = sorted(
        ([coder[row[at]] for at, coder in zip(order, coders, strict=True)], ranks[place])
        for row, place in zip(combinations, table.places(combinations), strict=True)
        if place >= 0
    )
    nodes, sets = list[list[Any]](), dict[int, CategorySet]()  # right child, split, and ranks

    def add(
        column: int = 0, threshold: float = 0, missing_left: bool = True, leaf: Any = None
    ) -> int:
        nodes.append([-1, column, threshold, missing_left, leaf or ranks[-1]])
        return len(nodes) - 1

    def grow(rows: list[Any], depth: int) -> None:
        if not rows or depth == len(elements):
            add(leaf=rows[0][1] if rows else None)
            return
        element, groups = elements[depth], groupby(rows, lambda row: row[0][depth])
        by_code = {code: list(group) for code, group in groups}
        if element.is_test:
            node = add(element.column, element.border or 0, not element.nan_exceeds)
            if element.category is not None:
                sets[node] = CategorySet(
                    np.array([positions[element.column][element.category]]), False
                )
            grow(by_code.get(0, []), depth + 1)
            nodes[node][0] = len(nodes)
            grow(by_code.get(1, []), depth + 1)
            return
        spans: list[tuple[int, list[Any]]] = [(-1, [])]  # each with its first position
        for code in sorted({*by_code, *(code + 1 for code in by_code)} - {len(coders[depth])}):
            group, before = by_code.get(code, []), spans[-1][1]
            if not (
                depth + 1 == len(elements) and group and before and group[0][1] == before[0][1]
            ):
                spans.append((code, group))
        halve(spans, depth)

    def halve(spans: list[tuple[int, list[Any]]], depth: int) -> None:
        if not (middle := len(spans) // 2):
            grow(spans[0][1], depth + 1)
            return
        node = add(elements[depth].column, spans[middle][0] - 0.5)
        halve(spans[:middle], depth)
        nodes[node][0] = len(nodes)
        halve(spans[middle:], depth)

    grow(rows, 0)
    right, feature, threshold, missing_left, value = map(np.array, zip(*nodes, strict=True))
    left = np.where(right < 0, -1, np.arange(len(nodes)) + 1)
    splits = Splits(feature, threshold, missing_left, None, sets)
    return Tree(left, right, value.astype(float), np.ones(len(nodes)), splits)


def rank_finder(tables: Sequence[Table]) -> Callable[[Mapping[int, Array]], Array]:
    """Return a function from columns of numbers or hashes to (rows, statistics) of ranks."""
    elements = list(dict.fromkeys(element for table in tables for element in table.elements))
    multipliers = np.zeros((len(elements), len(tables)), np.uint64)
    n_statistics = sum(len(table.statistics) for table in tables)
    table_of, first_rank, stride = np.zeros((3, n_statistics), np.int64)
    starts, n_ranks = np.cumsum([0, *(len(table.keys) for table in tables)]), 0
    for at, table in enumerate(tables):
        multipliers[list(map(elements.index, table.elements)), at] = table.multipliers
        table_of[table.statistics], stride[table.statistics] = at, len(table.statistics)
        first_rank[table.statistics] = n_ranks + np.arange(len(table.statistics))
        n_ranks += table.ranks.size
    salts = np.random.default_rng(0).integers(2**63, size=len(tables), dtype=np.uint64)
    keys = pd.Index(
        np.concatenate([table.keys + salt for table, salt in zip(tables, salts, strict=True)])
    )
    ranks = np.concatenate([table.ranks.ravel() for table in tables]).astype(np.float32)

    def find(cells: Mapping[int, Array]) -> Array:
        matrix = np.column_stack([element.of(cells[element.column]) for element in elements])
        found = np.empty((len(matrix), n_statistics), np.float32)
        for start in range(0, len(matrix), _BLOCK_ROWS):
            asked = matrix[start : start + _BLOCK_ROWS].view(np.uint64) @ multipliers + salts
            places = keys.get_indexer(asked.ravel()).reshape(asked.shape)
            places = np.where(places < 0, starts[1:], places) - starts[:-1]
            found[start : start + _BLOCK_ROWS] = ranks[first_rank + places[:, table_of] * stride]
        return found

    return find


def with_ranks_as_columns(document: Document, names: Sequence[str]) -> None:
    """Make the model read each statistic's rank from a further column, which has one of `names`."""
    features, borders = document["features_info"], borders_of(document)
    numeric, statistics = features.setdefault("float_features", []), features.pop("ctrs")
    n_numeric, n_columns = len(numeric), len(numeric) + len(features["categorical_features"])
    n_plain = sum(len(entry.get("borders") or ()) for entry in numeric)
    for split in splits_in(document):
        if (number := split["split_index"]) in borders:
            at, border = borders[number]
            split.update(split_type="FloatFeature", float_feature_index=n_numeric + at)
            split.update(border=border + 0.5, split_index=number - min(borders) + n_plain)
        elif number >= n_plain:
            split["split_index"] += len(borders)
    for at, (name, statistic) in enumerate(zip(names, statistics, strict=True)):
        place = {"feature_index": n_numeric + at, "flat_feature_index": n_columns + at}
        numeric.append(
            place | {"feature_id": name, "has_nans": False, "nan_value_treatment": "AsIs"}
        )
        numeric[-1]["borders"] = [border + 0.5 for border in range(len(statistic["borders"]))]
    del document["ctr_data"]
