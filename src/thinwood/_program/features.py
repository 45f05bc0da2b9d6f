"""What a step does to one column. Each repeats the step's own arithmetic, bit for bit."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._program.program import Column
from thinwood._utils.arrays import Array, Bools
from thinwood._utils.errors import InputTypeError

UNKNOWN = object()  # any category that no encoder has seen


class CannotFold(InputTypeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The pipeline has {what}, which cannot be folded into its trees exactly. Do that part "
            "before the pipeline, or use thinwood.compile, which runs any step."
        )


@dataclass(frozen=True)
class Cast:
    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values.astype(self.dtype)


@dataclass(frozen=True)
class Arithmetic:
    """It never reverses the order of two numbers."""

    function: np.ufunc
    constant: np.floating[Any] | Array  # or one for each value

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.function(values, self.constant)).astype(values.dtype)


@dataclass(frozen=True)
class ToMissing:
    """From `low` to `high`, values stand for a missing one. A category is both."""

    low: Any
    high: Any

    def __call__(self, values: Array) -> Array:
        if self.low is self.high:
            return np.where(values == self.low, np.nan, values)
        return np.where((values >= self.low) & (values <= self.high), np.nan, values)


@dataclass(frozen=True)
class Fill:
    value: Any

    def __call__(self, values: Array) -> Array:
        filled = values.astype(object if isinstance(self.value, str) else values.dtype)
        filled[is_nan(values)] = self.value
        return filled


@dataclass(frozen=True)
class IsMissing:
    def __call__(self, values: Array) -> Array:
        return is_nan(values).astype(np.float64)


@dataclass(frozen=True)
class Finite:
    """It changes nothing, and marks where a step refuses what is infinite in this type."""

    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class Position:
    """Among the categories, which are followed by any other and by NaN."""

    categories: list[Any]
    dtype: Any  # that a column needs, if it is to be compared with them
    knows_nan: bool = True

    def __call__(self, values: Array) -> Array:
        known, n_known = {own: at for at, own in enumerate(self.categories)}, len(self.categories)
        found = [known.get(value, n_known) for value in values.tolist()]
        return np.where(is_nan(values), n_known + 1, found)


@dataclass(frozen=True, eq=False)
class Take:
    """From a `Position` to one column of a sparse table."""

    table: Any
    column: int = 0

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.table[:, [self.column]].toarray()[values, 0], np.float64)


Operation = Cast | Arithmetic | ToMissing | Fill | IsMissing | Finite | Position | Take


class Feature(NamedTuple):
    """What a step is given or gives, in terms of one of the pipeline's own columns."""

    column: int
    dtype: Any
    operations: tuple[Operation, ...] = ()

    def then(self, *operations: Operation) -> "Feature":
        return self._replace(operations=(*self.operations, *operations))

    @property
    def first_reading(self) -> Operation | None:
        """The operation that takes the column for a number or a category, or only sees its gaps."""
        return next((own for own in self.operations if not isinstance(own, Fill | ToMissing)), None)


def apply(operations: Iterable[Operation], values: Array) -> Array:
    with np.errstate(over="ignore"):
        for operation in operations:
            values = operation(values)
    return values


def finite(features: Iterable[Feature], dtype: Any = None) -> list[Feature]:
    """To be checked, by a step that reads them in this type or else in their own."""
    return [feature.then(Finite(dtype or feature.dtype)) for feature in features]


def is_nan(values: Array) -> Bools:
    """None is not, as scikit-learn takes it for a category."""
    return np.asarray(pd.isna(values) & (values != None), bool)  # noqa: E711


_LAST_SINGLE = 2.0**128 - 2.0**103 - 2.0**75  # the last double that is finite as a float32


def describe(
    dtypes: Sequence[Any], features: Sequence[Feature], checked: Sequence[Feature]
) -> list[Column]:
    """From the `features` that the trees are given, and those that may not be NaN."""
    of_column = defaultdict[int, tuple[list[Feature], list[Feature]]](lambda: ([], []))
    for kind, own in enumerate((features, checked)):
        for feature in own:
            of_column[feature.column][kind].append(feature)
    return [_column(dtype, *of_column[at]) for at, dtype in enumerate(dtypes)]


def every_category(column: Column) -> Array:
    """In the order of their positions, with an unknown one and a missing one at the end."""
    return np.fromiter([*(column.categories or ()), UNKNOWN, column.missing], object)


def _column(dtype: Any, features: list[Feature], checked: list[Feature]) -> Column:
    largest = min(map(_largest, checked), default=np.inf)
    checked = [one for one in checked if Finite not in map(type, one.operations)]
    readings = [own.first_reading for own in features]
    encoded = {own.first_reading: own for own in (*features, *checked)}
    encoded = {first: own for first, own in encoded.items() if isinstance(first, Position)}
    is_number = not encoded or not all(isinstance(own, Position | IsMissing) for own in readings)
    steps = (step for feature in features for step in feature.operations)
    fills = {
        step.value for step in steps if isinstance(step, Fill) and isinstance(step.value, Real)
    }
    column = Column(
        bool(features), is_number=is_number, dtype=dtype, fills=sorted(map(float, fills))
    )
    if encoded:
        column = _with_categories(column, list(encoded.values()))
    takes_missing, takes_known = True, np.ones(len(column.categories or ()) + 1, bool)
    for own in checked:
        if column.categories is not None and not isinstance(own.first_reading, Cast):
            is_refused = is_nan(apply(own.operations, every_category(column)))
            takes_known, missing = takes_known & ~is_refused[:-1], is_refused[-1]
        else:
            (missing,) = is_nan(apply(own.operations, np.array([np.nan])))
        takes_missing &= not missing
    column = column._replace(largest=largest) if is_number and features else column
    if not takes_known[:-1].all():  # which one encoder knows, and another refuses
        column = column._replace(categories=list(compress(column.categories or (), takes_known)))
    return column._replace(takes_missing=takes_missing, takes_unknown=bool(takes_known[-1]))


def _largest(feature: Feature) -> float:
    """The magnitude beyond which its column overflows. Beside it, a scaler's shift is nothing."""
    gain = 1.0
    for step in feature.operations:
        function = step.function if isinstance(step, Arithmetic) else None
        if isinstance(step, Position | IsMissing) or function is np.maximum:
            break
        if isinstance(step, Arithmetic) and function in (np.multiply, np.divide):
            gain = float(step.function(gain, float(step.constant)))
        elif isinstance(step, Finite):
            end = _LAST_SINGLE if step.dtype == np.float32 else sys.float_info.max
            return min(end / gain, sys.float_info.max)
    return np.inf


def _with_categories(column: Column, encoded: list[Feature]) -> Column:
    """The first encoder's, in its order; then any others, and what an imputer takes for a gap."""
    known, markers, dtype, knows_nan = list[Any](), list[Any](), None, False
    for feature in encoded:
        first = feature.first_reading
        assert isinstance(first, Position)
        before = feature.operations[: feature.operations.index(first)]
        markers += (own.low for own in before if isinstance(own, ToMissing))
        known, dtype = [*known, *first.categories], dtype or first.dtype
        fills = (step.value for step in before if isinstance(step, Fill) and not markers)
        knows_nan |= first.knows_nan or any(fill in first.categories for fill in fills)
    plain = (own.item() if isinstance(own, np.generic) else own for own in [*known, *markers])
    categories = list(dict.fromkeys(plain))
    kinds = {_kind(own) for own in categories if own is not None}
    if len(kinds) > 1 or (column.is_number and (str in kinds or None in categories)):
        raise CannotFold("a column that holds both text and numbers")
    if None in categories and not knows_nan:
        categories.remove(None)
        column = column._replace(missing=None)
    return column._replace(
        categories=categories, dtype=column.dtype if column.is_number and not dtype else dtype
    )


def _kind(category: Any) -> type:
    if not isinstance(category, str | int | float):
        raise CannotFold(f"categories of the type {type(category).__name__}, such as {category}")
    return str if isinstance(category, str) else float
