"""Moving a pipeline's steps, and its library's way of reading a row, into the splits.

A step that keeps numbers in order only moves a threshold. The new one is found by bisection over
all doubles, through the step's own arithmetic, so no number at all changes sides.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.lowered import Lowered, ModelPart
from thinwood._program.narrowing import without_unread
from thinwood._program.networks import folded_network
from thinwood._program.program import Adjusted, Column, Lookup, Program, grouped
from thinwood._program.steps import (
    Arithmetic,
    CannotFold,
    Cast,
    Feature,
    Fill,
    Flow,
    Take,
    ToMissing,
    Transform,
    apply,
    as_the_library_reads,
    describe,
    every_category,
    through,
)
from thinwood._trees.ensemble import NEARLY_ZERO, InputRules, Nodes, TreeEnsemble, unlisted_error
from thinwood._trees.network import Network
from thinwood._trees.tree import rounded_down, rounded_up
from thinwood._utils.arrays import Array, Bools, Floats, Ints

_LARGEST = np.finfo(np.float64).max
_TRUNCATED_FROM = {"none": np.inf, "down": 0.0, "to zero": np.nextafter(-1, 0)}
_PLAIN = InputRules(dtype=np.float64, takes_infinity=True)
_STATISTICS = 2**40  # where their features begin, until all others are counted

Transforms = tuple[Transform, ...]


def fold(model: Lowered, dtypes: Mapping[int, Any] = {}, is_sparse: bool = False) -> Program:
    """Return the model's program, exact for doubles or for the `dtypes` given by position."""
    names, n_columns = model.names, model.n_features
    if model.steps:
        first = next((step for step in model.steps if hasattr(step, "n_features_in_")), None)
        n_columns = getattr(first, "n_features_in_", n_columns)
        names = list(getattr(first, "feature_names_in_", ())) or (None if first else names)
    column_dtypes = [dtypes.get(at, np.float64) for at in range(n_columns)]
    shared = Flow([Feature(at, dtype) for at, dtype in enumerate(column_dtypes)], is_sparse)
    shared = through(model.steps[: -1 if model.branches else None], shared)
    flows, computes = list[Flow](), False
    for branch in model.branches or [replace(model, steps=[])]:
        flow = through(branch.steps, shared)
        if (n_features := len(flow.features)) != branch.n_features:
            raise CannotFold(f"steps that give {n_features} features for {branch.n_features}")
        if unlisted := [at for part in branch.parts for at in part.rules.unlisted]:
            raise unlisted_error((branch.names or range(branch.n_features))[at] for at in unlisted)
        flows += (as_the_library_reads(flow, part.rules) for part in branch.parts)
        steps = (step for feature in flow.features for step in feature.transforms)
        # Rounding moves a network's answer only a little, but may send a row down another branch.
        exact = Arithmetic | Fill | ToMissing if branch.ensembles else ToMissing
        computes |= any(isinstance(step, exact) for step in steps)
    features = [feature for flow in flows for feature in flow.features]
    checked = [feature for flow in flows for feature in flow.checked]
    columns = describe(column_dtypes, features, checked)

    folder = _Folder(columns)
    folded = list(map(folder.fold, model.parts, (flow.features for flow in flows)))
    parts = [replace(folder.numbered(part), rules=_PLAIN) for part in [*folded, *folder.statistics]]
    derived = list(folder.adjusted.values()), folder.lookups
    names = None if names is None else list(map(str, names))
    program = Program(model, names, columns, *derived, parts, computes, is_sparse)
    return without_unread(program) if model.asks_for_few_columns else program


def source_columns(steps: Sequence[Any], n_columns: int) -> Ints:
    """Return for each feature that the steps give the input column that it is made from."""
    flow = through(steps, Flow([Feature(at, np.float64) for at in range(n_columns)]))
    return np.array([feature.column for feature in flow.features])


def moved_by_float32(program: Program) -> list[int]:
    """Return the columns in which a value goes another way if the steps are given it as float32."""
    if not program.computes:
        return []
    single = fold(program.source, dict.fromkeys(range(len(program.columns)), np.float32))
    columns = program.column_of.copy()
    columns[np.flatnonzero(columns < 0)[: len(program.lookups)]] = [at for at, _ in program.lookups]
    moved = set[int]()
    for wide, narrow in zip(program.ensembles, single.ensembles, strict=True):
        before, after = _tests_of_float32(program, wide), _tests_of_float32(single, narrow)
        differs = ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(axis=1)
        moved.update(columns[wide.nodes.feature[differs & (wide.nodes.left >= 0)]].tolist())
    return sorted(moved)


def _tests_of_float32(program: Program, ensemble: TreeEnsemble) -> Floats:
    """Return (nodes, fields), which are equal for splits that send every float32 value alike."""
    spans = [*(Adjusted(at) for at in range(len(program.columns))), *program.adjusted]
    ranks = (zlib.crc32(lookup.ranks.tobytes()) for lookup in program.lookups)
    spans += map(Adjusted, ranks)
    spans += [Adjusted(-1)] * (len(program.column_of) - len(spans))
    which, low, high, replacement, _ = np.array(spans).T
    features = np.column_stack([which, rounded_up(low), rounded_down(high), replacement])
    nodes, lists = ensemble.nodes, np.zeros(len(ensemble.nodes.left))
    lists[list(nodes.goes_left)] = [zlib.crc32(keys.tobytes()) for keys in nodes.goes_left.values()]
    fields = features[nodes.feature], rounded_down(nodes.threshold), nodes.missing_left, lists
    return np.column_stack(fields)


class _Folder:
    """This folds features into splits. Until they are `numbered`, lookups are features below 0."""

    def __init__(self, columns: list[Column]) -> None:
        self._columns, self._of_categories = columns, cache(self._on_every_category)
        self.adjusted: dict[str, Adjusted] = {}  # by their text, as NaN equals nothing
        self.lookups: list[Lookup] = []
        self.statistics: list[TreeEnsemble] = []

    def fold(self, part: ModelPart, features: Sequence[Feature]) -> ModelPart:
        if isinstance(part, Network):
            return folded_network(part, features, self._columns, self._values, self._with_gaps)
        nodes = self._nodes(part, features)
        if part.statistics:
            self.statistics.append(
                replace(part.statistics, nodes=self._nodes(part.statistics, features))
            )
        return replace(part, nodes=nodes, statistics=None)

    def _nodes(self, ensemble: TreeEnsemble, features: Sequence[Feature]) -> Nodes:
        old = ensemble.nodes
        self._old, self._rounding = old, ensemble.rules.rounding
        self._new = new = old._replace(
            feature=np.zeros_like(old.feature),
            threshold=old.threshold.copy(),
            missing_left=old.missing_left.copy(),
            zero_is_missing=np.zeros_like(old.zero_is_missing),
            goes_left={},
        )
        self._is_swapped = np.zeros(len(old.left), bool)
        splits = np.flatnonzero((old.left >= 0) & (old.feature < len(features)))
        first = _STATISTICS + sum(len(earlier.intercept) for earlier in self.statistics)
        new.feature[:] = np.where(
            old.feature < len(features), 0, first + old.feature - len(features)
        )
        by_set, numeric = np.isin(splits, list(old.goes_left)), dict[Transforms, list[Any]]()
        kinds = 4 * old.feature[splits] + 2 * by_set + old.zero_is_missing[splits]
        for kind, at in grouped(kinds, splits):
            feature = features[kind // 4]
            if kind & 1:
                feature = feature.then(ToMissing(-NEARLY_ZERO, NEARLY_ZERO))
            new.feature[at], column = feature.column, self._columns[feature.column]
            if column.categories is not None and not isinstance(feature.first_reading, Cast):
                self._by_category(feature, at, bool(kind & 2))
            elif kind & 2:
                self._by_code(feature, at)
            else:
                numeric.setdefault(feature.transforms, []).append(at)
        by_transforms = {transforms: np.concatenate(parts) for transforms, parts in numeric.items()}
        self._move_thresholds(by_transforms)
        for transforms, at in by_transforms.items():
            self._by_number(transforms, at)
        return _with_children_swapped(new, self._is_swapped)

    def numbered(self, part: ModelPart) -> ModelPart:
        if isinstance(part, Network):
            return part
        first, nodes = len(self._columns) + len(self.adjusted), part.nodes
        feature = np.where(nodes.feature < 0, first - 1 - nodes.feature, nodes.feature)
        feature[feature >= _STATISTICS] += first + len(self.lookups) - _STATISTICS
        return replace(part, nodes=nodes._replace(feature=feature))

    def _move_thresholds(self, splits: dict[Transforms, Ints]) -> None:
        """Move the thresholds. Columns that differ only in their constants share one bisection."""
        alike = defaultdict(list)
        for transforms, at in splits.items():
            moving = [step for step in transforms if not isinstance(step, Fill | ToMissing)]
            form = (
                (step.function, step.constant.dtype) if isinstance(step, Arithmetic) else step
                for step in moving
            )
            thresholds, place = np.unique(self._old.threshold[at], return_inverse=True)
            alike[tuple(form)].append((moving, at, thresholds, place))
        for group in alike.values():
            chains, nodes, distinct, places = zip(*group, strict=True)
            counts = list(map(len, distinct))
            transforms = tuple(
                Arithmetic(steps[0].function, np.repeat([step.constant for step in steps], counts))
                if isinstance(steps[0], Arithmetic)
                else steps[0]
                for steps in zip(*chains, strict=True)
            )
            moved = np.split(_last_at_most(transforms, np.concatenate(distinct)), np.cumsum(counts))
            for at, thresholds, place in zip(nodes, moved, places, strict=False):
                self._new.threshold[at] = thresholds[place]

    def _by_number(self, transforms: Transforms, at: Ints) -> None:
        """Set the ways of missing values, and of the numbers that stand for them."""
        threshold = self._new.threshold[at]
        missing_left = self._goes_left(apply(transforms, np.array([np.nan]))[0], at)
        self._new.missing_left[at], is_adjusted = missing_left, np.zeros(len(at), bool)
        for low, high in _gaps(transforms):
            goes_left = self._goes_left(apply(transforms, np.array([low]))[0], at)
            is_out_of_order = np.where(goes_left, threshold < high, threshold >= low)
            if (is_out_of_order & is_adjusted).any():
                raise CannotFold("two ways of marking a missing number in one column")
            is_adjusted |= is_out_of_order
            as_missing = is_out_of_order & (goes_left == missing_left)
            as_largest = is_out_of_order & ~as_missing & ~goes_left
            threshold[as_largest] = np.minimum(threshold[as_largest], _LARGEST)
            as_least = is_out_of_order & ~as_missing & goes_left
            replacements = (as_missing, np.nan), (as_largest, np.inf), (as_least, -np.inf)
            for is_moved, value in replacements:
                for column, nodes in grouped(self._new.feature[at[is_moved]], at[is_moved]):
                    self._new.feature[nodes] = self._feature(Adjusted(column, low, high, value))
        self._new.threshold[at] = threshold

    def _by_code(self, feature: Feature, at: Ints) -> None:
        """Fold a booster's splits by category, where the categories are the column's numbers."""
        gaps = _gaps(feature.transforms)
        if len(gaps) > 1 or any(isinstance(step, Arithmetic) for step in feature.transforms):
            raise CannotFold("a step that changes the codes of its booster's categories")
        adjusted = Adjusted(feature.column, truncated_from=float(_TRUNCATED_FROM[self._rounding]))
        for low, high in gaps:
            value = float(apply(feature.transforms, np.array([low]))[0])
            adjusted = adjusted._replace(low=low, high=high, replacement=value)
        if gaps or self._rounding != "none":
            self._new.feature[at] = self._feature(adjusted)
        missing = apply(feature.transforms, np.array([np.nan]))
        for node in at.tolist():
            self._new.goes_left[node] = self._old.goes_left[node]
            self._new.missing_left[node] = self._is_listed(missing, node)[0]

    def _with_gaps(self, feature: Feature) -> int:
        """Return the feature that is this one's column, with NaN for a number that marks a gap."""
        if len(gaps := _gaps(feature.transforms)) > 1:
            raise CannotFold("two ways of marking a missing number in one column")
        return self._feature(Adjusted(feature.column, *gaps[0])) if gaps else feature.column

    def _values(self, feature: Feature) -> Floats:
        """Return the feature's value for `every_category` of its column."""
        # Thousands of one-hot features may share what comes before their `Take`.
        transforms = feature.transforms
        shared = next((n for n, step in enumerate(transforms) if isinstance(step, Take)), 0)
        values = self._of_categories(feature.column, transforms[:shared])
        return apply(transforms[shared:], values).astype(np.float64)

    def _by_category(self, feature: Feature, at: Ints, by_set: bool) -> None:
        values = self._values(feature)
        if by_set:
            for node in at.tolist():
                self._list(feature.column, self._is_listed(values, node), np.array([node]))
        elif len(pd.unique(values[~np.isnan(values)])) <= 2:
            n_left = np.unique(values).searchsorted(self._old.threshold[at], "right")
            for _, alike in grouped(2 * n_left + self._old.missing_left[at], at):
                self._list(feature.column, self._goes_left(values, alike[:1]), alike)
        else:
            distinct, place = np.unique(self._old.threshold[at], return_inverse=True)
            ranks = np.where(np.isnan(values), np.nan, distinct.searchsorted(values) + 1)
            self.lookups.append(Lookup(feature.column, ranks))
            self._new.feature[at], self._new.threshold[at] = -len(self.lookups), place + 1

    def _list(self, column: int, goes_left: Bools, at: Ints) -> None:
        """List the categories that go the other way than an unknown one, and make that way left."""
        is_swapped = bool(goes_left[-2])
        if not self._columns[column].takes_unknown:  # so the shorter list will do
            is_swapped = bool(2 * goes_left[:-2].sum() + is_swapped > len(goes_left) - 2)
        listed = np.flatnonzero(goes_left[:-2] != is_swapped).astype(np.float64)
        if self._columns[column].is_number:
            listed = np.array(self._columns[column].categories, float)[listed.astype(int)]
        self._is_swapped[at], self._new.threshold[at] = is_swapped, 0
        self._new.missing_left[at] = goes_left[-1] != is_swapped
        self._new.goes_left.update(dict.fromkeys(at.tolist(), listed))

    def _goes_left(self, values: Any, at: Ints) -> Bools:
        is_at_most = values <= self._old.threshold[at]
        return np.where(np.isnan(values), self._old.missing_left[at], is_at_most)

    def _is_listed(self, values: Floats, node: int) -> Bools:
        whole = np.where(values >= _TRUNCATED_FROM[self._rounding], np.trunc(values), values)
        listed = np.isin(whole, self._old.goes_left[node])
        return np.where(np.isnan(values), self._old.missing_left[node], listed)

    def _feature(self, adjusted: Adjusted) -> int:
        self.adjusted.setdefault(repr(adjusted), adjusted)
        return len(self._columns) + list(self.adjusted).index(repr(adjusted))

    def _on_every_category(self, column: int, transforms: Transforms) -> Array:
        return apply(transforms, every_category(self._columns[column]))


def _gaps(transforms: Transforms) -> list[tuple[float, float]]:
    """Return the spans of a column's numbers that some transform takes for missing."""
    spans = []
    for at, step in enumerate(transforms):
        if isinstance(step, ToMissing) and isinstance(step.low, int | float | np.number):
            bounds = np.array([np.nextafter(float(step.low), -np.inf), step.high], np.float64)
            below, high = _last_at_most(transforms[:at], bounds).tolist()
            low = float(np.nextafter(below, np.inf)) if below > -np.inf else below
            if below < high:
                spans.append((low, high))
    return list(dict.fromkeys(spans))


def _last_at_most(transforms: Transforms, thresholds: Floats) -> Floats:
    """Return the largest numbers that come out at or below these, or else minus infinity."""
    transforms = tuple(step for step in transforms if not isinstance(step, ToMissing))
    # Doubles are in the order of their bits, once those of negative ones are counted downward.
    infinity = np.array(np.inf).view(np.int64)
    low, high = np.full(len(thresholds), -infinity), np.full(len(thresholds), infinity + 1)

    def as_doubles(ranks: Ints) -> Floats:
        return np.copysign(np.abs(ranks).view(np.float64), ranks)

    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        goes_left = apply(transforms, as_doubles(middle)) <= thresholds
        low, high = np.where(goes_left, middle, low), np.where(goes_left, high, middle)
    return as_doubles(low)


def _with_children_swapped(nodes: Nodes, is_swapped: Bools) -> Nodes:
    if not is_swapped.any():
        return nodes
    order, first = np.arange(len(nodes.left)), nodes.left[is_swapped]
    order[first], order[first + 1] = first + 1, first
    moved = order[list(nodes.goes_left)].tolist()
    by_node = (
        "left",
        "feature",
        "threshold",
        "missing_left",
        "value",
        "cover",
        "share",
        "source_feature",
    )
    return nodes._replace(
        **{name: getattr(nodes, name)[order] for name in by_node},
        goes_left=dict(zip(moved, nodes.goes_left.values(), strict=True)),
    )
