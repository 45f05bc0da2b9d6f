"""The program that every back end starts from: input columns, trees or layers, and then operations.

A row is first read into one float a column: a number, a category's position, or NaN. Splits
compare those, or one of the few features that are derived from them. No library's rules are left.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._models.lowered import HasParts, Lowered, ModelPart
from thinwood._program.operations import HasLoop, Operations, traced
from thinwood._trees.ensemble import Nodes, TreeEnsemble
from thinwood._trees.network import Network
from thinwood._utils.arrays import Array, Bools, Floats, Ints

LARGEST_CODE = 2.0**31
FNV_BASIS, FNV_PRIME = 2166136261, 16777619
_LIKE_GAPS = ("", "?", "none", "null", "na", "n/a", "nan")
_LARGEST_WHOLE = 2**53  # that a double holds


class Column(NamedTuple):
    is_needed: bool = True  # or else the pipeline drops it
    categories: list[Any] | None = None  # an unknown one has the position after the last
    is_number: bool = True  # which it is read as, even if it also has categories
    takes_missing: bool = True
    takes_unknown: bool = True
    missing: Any = np.nan  # or None, if that is what the pipeline knows
    dtype: Any = None  # that the pipeline must be given, where it matters
    fills: Sequence[float] = ()  # that imputers put in its gaps
    unused: Sequence[Any] = ()  # known categories that go the way of an unknown one, in an export
    largest: float = np.inf  # the magnitude beyond which some step or library refuses a number
    is_boolean: bool = False  # in the caller's table, where an export must know that

    @property
    def holds_text(self) -> bool:
        return any(isinstance(key, str) for key in (*(self.categories or ()), *self.unused))

    @property
    def hashed(self) -> Sequence[Any]:
        """The categories that an export must tell from unknown ones, but need not name."""
        return self.unused if self.is_needed and not self.takes_unknown else ()

    @property
    def known_by_hash(self) -> list[Any]:
        """The hashed categories, and in a column of numbers that refuses others all the rest."""
        is_refusing = self.is_needed and self.is_number and not self.takes_unknown
        return [*self.hashed, *(self.categories or ())] if is_refusing else [*self.hashed]

    def typed(self, cells: pd.Series) -> pd.Series:
        """Return a column of objects in the type that the model takes."""
        if not isinstance(self.dtype, pd.CategoricalDtype):
            return cells if self.dtype is object else cells.infer_objects()
        known = self.dtype.categories  # a booster may take integers only in their training width
        if new := [cell for cell in cells.dropna().unique() if cell not in known]:
            known = pd.Index([*known, *new])
        return cells.astype(pd.CategoricalDtype(known))


class Adjusted(NamedTuple):
    """This feature is a column's number, replaced from `low` to `high`, with codes truncated."""

    column: int
    low: float = np.inf
    high: float = -np.inf
    replacement: float = np.nan
    truncated_from: float = np.inf  # up to LARGEST_CODE


class Lookup(NamedTuple):
    """This feature ranks each category from 1 or as NaN, then any other, then a missing one."""

    column: int
    values: Floats

    @property
    def ranks(self) -> Ints:
        """The values as integers, with 0 for NaN."""
        return np.nan_to_num(self.values).astype(np.int64)


@dataclass(frozen=True)
class Program(HasParts):
    """The features are the columns, the `adjusted`, the `lookups`, and then any `statistics`."""

    source: Lowered
    names: list[str] | None
    columns: list[Column]
    adjusted: list[Adjusted]
    lookups: list[Lookup]
    parts: list[ModelPart]
    computes: bool  # whether some step scales or imputes, which it does in its columns' precision
    is_sparse: bool = False  # whether it is for steps that are given sparse rows
    is_folded: bool = True  # or else see `unfolded`
    dtype: Any = np.float64  # in which an export takes numbers
    # For each column whose splits see more than float32, how its thresholds were brought to that.
    roundings: Mapping[int, Callable[[Floats], Array]] = field(default_factory=dict)
    sample: Floats | None = None  # some real rows, which set the scales of an export in integers
    places: list[int] | None = None  # of its columns among the model's, if it takes only some

    def operations(self, has_loop: HasLoop = lambda *_: True, is_exact: bool = True) -> Operations:
        """Return the operations from the raw predictions to the outputs and the label."""
        return traced(self.source, self.predicting, has_loop, is_exact)

    @property
    def predicting(self) -> list[ModelPart]:
        """The model's own parts. Those that follow them compute features."""
        return self.parts[: len(self.source.parts)]

    @property
    def statistics(self) -> list[tuple[int, int]]:
        """The position of each ensemble that computes features, and the first feature it gives."""
        first, pairs = len(self.columns) + len(self.adjusted) + len(self.lookups), []
        for at, ensemble in [*enumerate(self.ensembles)][len(self.source.ensembles) :]:
            pairs.append((at, first))
            first += len(ensemble.intercept)
        return pairs

    @property
    def column_names(self) -> list[str]:
        return [str(name) for name in self.names or (f"x{at}" for at in range(len(self.columns)))]

    def with_compact_votes(self, rounds_leaves: bool) -> "Program":
        """Return the program whose forests keep one of two shares, or allow for rounded ones."""

        def compact(ensemble: TreeEnsemble) -> TreeEnsemble:
            nodes, intercept = ensemble.nodes, ensemble.intercept
            if ensemble.link != "identity" or not self.source.task.has_classes:
                return ensemble
            # In float64 both shares are kept, so that even a tie falls as it does in the model.
            is_exact = self.dtype is np.float64 and not rounds_leaves
            if len(intercept) == nodes.value.shape[1] == 2 and not is_exact:
                nodes = nodes._replace(value=nodes.value[:, 1:])
                return replace(ensemble, nodes=nodes, intercept=intercept[1:], link="second share")
            return replace(ensemble, link="rounded shares") if rounds_leaves else ensemble

        return self.with_ensembles(map(compact, self.ensembles))

    def with_ensembles(self, ensembles: Iterable[TreeEnsemble]) -> "Program":
        new = iter(ensembles)
        parts = [part if isinstance(part, Network) else next(new) for part in self.parts]
        return replace(self, parts=parts)

    @cached_property
    def column_of(self) -> Ints:
        """By feature, the column whose number it is, or -1 for a lookup or a statistic."""
        numbers = [*range(len(self.columns)), *(span.column for span in self.adjusted)]
        nested = (trees.statistics for trees in self.source.ensembles if trees.statistics)
        n_derived = len(self.lookups) + sum(len(trees.intercept) for trees in nested)
        return np.array([*numbers, *[-1] * n_derived])

    @property
    def input_columns(self) -> Ints:
        """By feature, the column that it is derived from. Statistics are left out."""
        derived = [*(span.column for span in self.adjusted), *(at for at, _ in self.lookups)]
        return np.array([*range(len(self.columns)), *derived])

    def keys_of(self, lookup: Lookup) -> list[Any] | None:
        """Return a lookup's categories, or None if its column already holds their positions."""
        column = self.columns[lookup.column]
        return column.categories if column.is_number else None

    def compared_columns(self, nodes: Nodes) -> Ints:
        """Return by node the column whose number it compares with a threshold, or else -1."""
        columns = np.where(nodes.left >= 0, self.column_of[nodes.feature], -1)
        columns[list(nodes.goes_left)] = -1
        return columns

    @cached_property
    def thresholds(self) -> dict[int, Floats]:
        """By column, each number that is treated otherwise than the next one up."""
        spans = [span for span in self.adjusted if span.low <= span.high]
        ends = [end for span in spans for end in (np.nextafter(span.low, -np.inf), span.high)]
        every_nodes = [ensemble.nodes for ensemble in self.ensembles]
        columns = np.repeat([span.column for span in spans], 2).astype(int)
        columns = np.concatenate([columns, *map(self.compared_columns, every_nodes)])
        values = np.concatenate([ends, *(nodes.threshold for nodes in every_nodes)])
        by_column = grouped(columns[columns >= 0], values[columns >= 0])
        return {at: np.unique(thresholds) for at, thresholds in by_column}

    @cached_property
    def codes(self) -> dict[int, Floats]:
        """By column of numbers, the numbers that it is compared with for equality."""
        lists = defaultdict[int, dict[int, Any]](dict)
        for at, column in enumerate(self.columns):
            if column.is_needed and column.categories is not None and column.is_number:
                lists[at][0] = [*column.categories, *column.unused]
        for nodes in (ensemble.nodes for ensemble in self.ensembles):
            for node, listed in nodes.goes_left.items():  # many share one list
                if self.columns[at := int(self.column_of[nodes.feature[node]])].is_number:
                    lists[at][id(listed)] = listed
        for network in self.networks:
            for at, codes in _indicated(network):
                if self.columns[at].is_number:
                    lists[at][id(network)] = codes
        return {at: np.concatenate([[], *by_id.values()]) for at, by_id in lists.items()}

    @property
    def largest(self) -> Array:
        """By column, the greatest magnitude that the model takes, in the export's type."""
        limits = np.array([column.largest for column in self.columns])
        ends = np.where(np.isinf(limits), limits, limits.clip(max=np.finfo(self.dtype).max))
        return ends.astype(self.dtype)

    @property
    def n_nodes(self) -> int:
        return sum(len(ensemble.nodes.left) for ensemble in self.ensembles)


def unfolded(model: Lowered) -> Program:
    """Return a program whose trees keep their library's rules, for the rows that any steps give.

    It has no columns if the model has branches, since each of those is given a table.
    """
    every_rules = [] if model.branches else [part.rules for part in model.parts]
    takes_missing = all(rules.takes_missing for rules in every_rules)
    markers = [rules.marker for rules in every_rules if np.isfinite(rules.marker)]
    plain = Column(takes_missing=takes_missing, dtype=np.float64, fills=markers)
    columns = [plain] * model.n_features if every_rules else []
    labels = {at: known for rules in every_rules for at, known in rules.labels.items()}
    for at in (at for rules in every_rules for at in rules.unlisted):
        labels[at] = pd.RangeIndex(max(rules.unlisted.get(at, 0) for rules in every_rules))
    takes_missing &= all(rules.takes_missing_category for rules in every_rules if rules.labels)
    for at, known in labels.items():
        dtype = pd.CategoricalDtype(known.dropna())
        columns[at] = Column(True, known.tolist(), False, takes_missing, False, dtype=dtype)
    return Program(model, model.names, columns, [], [], model.parts, False, is_folded=False)


class Deriver:
    """A deriver turns (rows, columns) into (rows, features), in few enough calls for one row."""

    def __init__(self, program: Program) -> None:
        self._adjusted = [np.array(field) for field in zip(*program.adjusted, strict=True)]
        self._looked_up = np.array([lookup.column for lookup in program.lookups], np.int64)
        sizes = np.array([len(lookup.values) for lookup in program.lookups], np.int64)
        self._starts, self._of_missing = sizes.cumsum() - sizes, sizes - 1
        self._values = np.concatenate([[], *(lookup.values for lookup in program.lookups)])
        self._keys = {
            at: np.array(keys, float)
            for at, keys in enumerate(map(program.keys_of, program.lookups))
            if keys is not None
        }
        is_plain = not (self._adjusted or self._keys)
        self._by_position = (
            [(at, row.tolist()) for at, row in program.lookups] if is_plain else None
        )

    def of_lists(self, rows: list[list[float]]) -> Floats:
        """Do the same for a few rows, which are extended. Python is quicker than NumPy here."""
        if self._by_position is None:
            return self(np.array(rows))
        for row in rows:
            for at, values in self._by_position:
                row.append(values[int(row[at]) if row[at] < len(values) else -1])  # also for NaN
        return np.array(rows)

    def __call__(self, matrix: Floats) -> Floats:
        parts = [matrix]
        if self._adjusted:
            columns, low, high, replacement, truncated_from = self._adjusted
            cells = matrix[:, columns]
            cells = np.where((cells >= low) & (cells <= high), replacement, cells)
            is_code = (cells >= truncated_from) & (cells < LARGEST_CODE)
            parts.append(np.where(is_code, np.trunc(cells), cells))
        if len(self._looked_up):
            cells = matrix[:, self._looked_up]
            for at, known in self._keys.items():
                matches = cells[:, [at]] == known
                unknown = np.where(np.isnan(cells[:, at]), np.nan, len(known))
                cells[:, at] = np.where(matches.any(axis=1), matches.argmax(axis=1), unknown)
            positions = np.fmin(cells, self._of_missing).astype(np.int64)
            parts.append(self._values[self._starts + positions])
        return matrix if len(parts) == 1 else np.ascontiguousarray(np.concatenate(parts, axis=1))


def with_needed_categories(program: Program) -> Program:
    """Return the program that names only needed categories, and reads numbered ones as numbers."""
    needed = _needed(program)
    columns = [
        _with_only(column, needed[at]) if at in needed else column
        for at, column in enumerate(program.columns)
    ]
    codes = {
        at: np.array(program.columns[at].categories, float)
        if columns[at].is_number
        else is_needed.cumsum() - 1.0
        for at, is_needed in needed.items()
        if not program.columns[at].is_number
    }

    def recoded(part: ModelPart) -> ModelPart:
        if isinstance(part, Network):
            code = part.inputs.code.copy()
            for at, new in codes.items():
                is_moved = (part.inputs.indicated == at) & ~np.isnan(code)
                code[is_moved] = new[code[is_moved].astype(int)]
            return replace(part, inputs=part.inputs._replace(code=code))
        goes_left = dict(part.nodes.goes_left)
        for node, listed in part.nodes.goes_left.items():
            if (at := int(part.nodes.feature[node])) in codes:
                goes_left[node] = codes[at][listed.astype(int)]
        return replace(part, nodes=part.nodes._replace(goes_left=goes_left))

    lookups = [Lookup(at, ranks[[*needed[at], True, True]]) for at, ranks in program.lookups]
    return replace(
        program, columns=columns, parts=list(map(recoded, program.parts)), lookups=lookups
    )


def grouped(keys: Ints, items: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct key with its items."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(items[order], starts[1:]), strict=False)


def exceeds_doubles(labels: Iterable[Any]) -> bool:
    """Return whether any of these labels is an integer that a double cannot hold."""
    return any(isinstance(label, int) and abs(label) > _LARGEST_WHOLE for label in labels)


def hashes_of(values: Iterable[Iterable[int]]) -> Array:
    """Return the sorted FNV-1a hashes of values that are given as bytes, characters or words."""
    hashes = []
    for units in values:
        state = FNV_BASIS
        for unit in units:
            state = (state ^ unit) * FNV_PRIME % 2**32
        hashes.append(state)
    return np.unique(np.array(hashes, np.uint32))


def _needed(program: Program) -> dict[int, Bools]:
    """Return by column which categories go otherwise than an unknown one, or are no secret."""
    lists: dict[int, dict[int, Floats]] = {}
    for nodes in (ensemble.nodes for ensemble in program.ensembles):
        for node, listed in nodes.goes_left.items():
            lists.setdefault(int(nodes.feature[node]), {})[id(listed)] = listed
    for network in program.networks:
        for at, listed in _indicated(network):
            lists.setdefault(at, {})[id(network)] = listed
    needed = {}
    for at, column in enumerate(program.columns):
        if (known := column.categories) is not None:
            codes = np.array(known, float) if column.is_number else np.arange(len(known))
            needed[at] = np.isin(codes, np.concatenate([[], *lists.get(at, {}).values()]))
            needed[at] |= np.array(list(map(_is_no_secret, known)), bool)
    for lookup in program.lookups:
        needed[lookup.column] |= lookup.ranks[:-2] != lookup.ranks[-2]
    return needed


def _indicated(network: Network) -> Iterator[tuple[int, Floats]]:
    """Yield each column of which the network has indicators of categories, and their codes."""
    is_category = ~np.isnan(network.inputs.code)
    return grouped(network.inputs.indicated[is_category], network.inputs.code[is_category])


def _is_no_secret(category: Any) -> bool:
    """Return whether a category is a boolean, or looks like a gap and must not be taken for one."""
    return isinstance(category, bool) or str(category).lower() in _LIKE_GAPS


def _with_only(column: Column, is_needed: Bools) -> Column:
    known = column.categories or []
    are_numbers = all(isinstance(key, int | float) and abs(key) <= _LARGEST_WHOLE for key in known)
    return column._replace(
        categories=list(compress(known, is_needed)),
        unused=list(compress(known, ~is_needed)),
        is_number=column.is_number or (are_numbers and bool(known)),
    )
