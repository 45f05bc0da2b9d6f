"""What a step does to one column. Each repeats the step's own arithmetic, bit for bit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Array, Bools

UNKNOWN = object()  # any category that no encoder has seen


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
