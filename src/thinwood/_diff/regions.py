"""The few simple parts of the input where changes concentrate.

A small tree finds them on half of the rows, and the other half must confirm each one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from thinwood._search.comparison import Comparison
from thinwood._utils.arrays import Bools, Floats

_MOST_REGIONS, _DEPTH, _MOST_CATEGORIES = 3, 3, 20
_FEWEST_ROWS, _LEAST_SHARE = 10, 0.005  # of the rows that find a region
_LIFT = 1.5  # times the changes of all rows, or their squares
_FOR_A_CONDITION = 1.15  # times the evidence, that one more condition must bring
_LEVEL = 1 - 0.05 / _MOST_REGIONS  # one-sided
_ROWS_MOVED = 0.01  # of a split's smaller side, by rounding its threshold


@dataclass(frozen=True)
class Region:
    """The figures are from the rows that confirmed it."""

    where: str
    rows: int
    share_of_rows: float
    share: float  # as in the account of changes
    low: float
    high: float
    share_of_changes: float


class _Feature(NamedTuple):
    column: str
    category: str | None  # that it marks, or None for a number
    values: Floats


class _Condition(NamedTuple):
    feature: _Feature
    threshold: float
    is_left: bool
    takes_missing: bool

    @property
    def holds(self) -> Bools:
        values = self.feature.values
        return np.where(
            np.isnan(values), self.takes_missing, (values <= self.threshold) == self.is_left
        )

    def __str__(self) -> str:
        column, category, values = self.feature
        if category is not None:
            return f"{column} is {'not ' * self.is_left}{category}"
        if np.isinf(self.threshold):
            return f"{column} is {'not ' * self.is_left}missing"
        comparison = f"{column} {'<=' if self.is_left else '>'} {self.threshold:.10g}"
        has_gaps = self.takes_missing and np.isnan(values).any()
        return f"({comparison} or missing)" if has_gaps else comparison


def regions_in(frame: pd.DataFrame, comparison: Comparison, changes: Floats) -> list[Region]:
    """`changes` is 1 where a decision differs, or a value's squared difference."""
    finds, weight = comparison.rows.bucket % 2 == 0, comparison.rows.weight
    features = [feature for name, cells in frame.items() for feature in _features(name, cells)]
    if (
        not features
        or np.count_nonzero((changes * weight)[finds]) < _FEWEST_ROWS / 2
        or not (changes * weight)[~finds].any()
    ):
        return []
    spread = comparison.spread if comparison.is_regression else None
    overall, power = comparison.where(~finds).changed(spread).loss[0], 1 + comparison.is_regression
    regions = []
    for conditions in _candidates(features, changes, weight, finds):
        rows = np.logical_and.reduce([one.holds for one in conditions]) & ~finds
        if np.count_nonzero(weight[rows]) < _FEWEST_ROWS:
            continue
        curve = comparison.where(rows).changed(spread)
        share, (low, high) = curve.loss[0], curve.interval()
        if share - curve.margin(_LEVEL)[0] > overall and share**power >= _LIFT * overall**power:
            of_rows, of_changes = (
                one[rows].sum() / one[~finds].sum() for one in (weight, weight * changes)
            )
            figures = map(float, (of_rows, share, low[0], high[0], of_changes))
            regions.append(Region(" and ".join(map(str, conditions)), int(rows.sum()), *figures))
    return sorted(regions, key=lambda region: -region.share_of_changes)


def _features(name: Any, cells: pd.Series) -> Iterator[_Feature]:
    column, cells = f"column {name}" if isinstance(name, int) else str(name), cells.infer_objects()
    if cells.dtype.kind in "fiu":
        yield _Feature(column, None, cells.to_numpy(float, na_value=np.nan).clip(-1e38, 1e38))
        return
    is_missing = cells.isna().to_numpy()
    codes, categories = pd.factorize(cells.astype(str).mask(is_missing))
    counts = np.bincount(codes + 1)
    for code in np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]:
        if _FEWEST_ROWS <= counts[code] < len(codes):
            category = repr(categories[code - 1]) if code else "missing"
            yield _Feature(column, category, (codes + 1 == code).astype(float))


def _candidates(
    features: list[_Feature], changes: Floats, weight: Floats, finds: Bools
) -> list[list[_Condition]]:
    """Return the nodes with the most evidence of more changes, of which none holds another."""
    matrix = np.column_stack([feature.values[finds] for feature in features])
    target = changes[finds].clip(max=np.quantile(changes[finds & (changes > 0)], 0.995))
    limits = {
        "max_depth": _DEPTH,
        "min_samples_leaf": _FEWEST_ROWS,
        "min_weight_fraction_leaf": _LEAST_SHARE,
    }
    model = DecisionTreeRegressor(**limits, random_state=0)
    tree = model.fit(matrix, target / target.max(), weight[finds]).tree_
    paths: dict[int, tuple[set[int], dict[Any, _Condition]]] = {0: ({0}, {})}
    for node in np.flatnonzero(tree.children_left >= 0).tolist():
        (nodes, conditions), feature = paths[node], features[tree.feature[node]]
        threshold = _rounded(tree.threshold[node], feature.values[finds])
        for child, is_left in (tree.children_left[node], True), (tree.children_right[node], False):
            condition = _Condition(
                feature, threshold, is_left, bool(tree.missing_go_to_left[node]) == is_left
            )
            earlier = conditions.get(key := (tree.feature[node], is_left), condition)
            condition = condition._replace(
                takes_missing=condition.takes_missing and earlier.takes_missing
            )
            paths[child] = nodes | {child}, conditions | {key: condition}
    lift = (tree.value[:, 0, 0] / tree.value[0, 0, 0]).clip(1)
    evidence = tree.weighted_n_node_samples * (lift * np.log(lift) - lift + 1)
    chosen = list[int]()
    for node in sorted(
        paths, key=lambda node: -evidence[node] / _FOR_A_CONDITION ** len(paths[node][1])
    ):
        is_apart = not any(other in paths[node][0] or node in paths[other][0] for other in chosen)
        chosen += [node] * bool(is_apart and lift[node] >= _LIFT)
    return [list(paths[node][1].values()) for node in chosen[:_MOST_REGIONS]]


def _rounded(threshold: float, values: Floats) -> float:
    """Return the shortest number that splits the values nearly as the threshold does."""
    if np.isinf(threshold) or not (np.nan_to_num(values) % 1).any():
        return float(np.floor(threshold))
    n_left, n_right = np.sum(values <= threshold), np.sum(values > threshold)
    shorter = (float(f"{threshold:.{digits}g}") for digits in range(1, 11))
    slack = _ROWS_MOVED * min(n_left, n_right)
    return next(
        (x for x in shorter if abs(np.count_nonzero(values <= x) - int(n_left)) <= slack), threshold
    )
