"""What a pipeline's steps do to one column, bit for bit, and what that column may hold."""

import sys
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
    """Arithmetic with a constant, which never reverses the order of two numbers."""

    function: np.ufunc
    constant: np.floating[Any] | Array  # or one for each value

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.function(values, self.constant)).astype(values.dtype)


@dataclass(frozen=True)
class ToMissing:
    """Values from `low` to `high` become missing. For a category, both are that category."""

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
    """This marks where a step refuses what is infinite in this type, and changes nothing."""

    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class Position:
    """A value becomes its position among the categories, then any other, then NaN."""

    categories: list[Any]
    dtype: Any  # that a column needs, if it is to be compared with them
    knows_nan: bool = True

    def __call__(self, values: Array) -> Array:
        position_of = {category: at for at, category in enumerate(self.categories)}
        n_known = len(self.categories)
        positions = [position_of.get(value, n_known) for value in values.tolist()]
        return np.where(is_nan(values), n_known + 1, positions)


@dataclass(frozen=True, eq=False)
class Take:
    """A `Position` becomes its entry in one column of a sparse table."""

    table: Any
    column: int = 0

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.table[:, [self.column]].toarray()[values, 0], np.float64)


Transform = Cast | Arithmetic | ToMissing | Fill | IsMissing | Finite | Position | Take


class Feature(NamedTuple):
    """A feature is what a step takes or gives, in terms of one input column."""

    column: int
    dtype: Any
    transforms: tuple[Transform, ...] = ()

    def then(self, *transforms: Transform) -> "Feature":
        return self._replace(transforms=(*self.transforms, *transforms))

    @property
    def first_reading(self) -> Transform | None:
        """The first transform that reads the column as a number or a category, or sees its gaps."""
        return next(
            (step for step in self.transforms if not isinstance(step, Fill | ToMissing)), None
        )


def apply(transforms: Iterable[Transform], values: Array) -> Array:
    with np.errstate(over="ignore"):
        for transform in transforms:
            values = transform(values)
    return values


def finite(features: Iterable[Feature], dtype: Any = None) -> list[Feature]:
    """Return the features as a step checks them, in this type or else in each one's."""
    return [feature.then(Finite(dtype or feature.dtype)) for feature in features]


def is_nan(values: Array) -> Bools:
    """Return where the values are NaN. None is not, as scikit-learn takes it for a category."""
    return np.asarray(pd.isna(values) & (values != None), bool)  # noqa: E711


_LAST_SINGLE = 2.0**128 - 2.0**103 - 2.0**75  # the last double that is finite as a float32


def describe(
    dtypes: Sequence[Any], features: Sequence[Feature], checked: Sequence[Feature]
) -> list[Column]:
    """Return the input columns, from the trees' `features` and those that may not be NaN."""
    by_column = [(list[Feature](), list[Feature]()) for _ in dtypes]
    for feature in features:
        by_column[feature.column][0].append(feature)
    for feature in checked:
        by_column[feature.column][1].append(feature)
    return [_column(dtype, *lists) for dtype, lists in zip(dtypes, by_column, strict=True)]


def every_category(column: Column) -> Array:
    """Return the column's categories in order, and then an unknown one and a missing one."""
    return np.fromiter([*(column.categories or ()), UNKNOWN, column.missing], object)


def _column(dtype: Any, features: list[Feature], checked: list[Feature]) -> Column:
    largest = min(map(_largest, checked), default=np.inf)
    checked = [feature for feature in checked if Finite not in map(type, feature.transforms)]
    by_reading = {feature.first_reading: feature for feature in (*features, *checked)}
    encoded = [feature for first, feature in by_reading.items() if isinstance(first, Position)]
    readings = {type(feature.first_reading) for feature in features}
    is_number = not encoded or not readings <= {Position, IsMissing}
    steps = (step for feature in features for step in feature.transforms if isinstance(step, Fill))
    fills = {step.value for step in steps if isinstance(step.value, Real)}
    column = Column(
        bool(features), is_number=is_number, dtype=dtype, fills=sorted(map(float, fills))
    )
    if encoded:
        column = _with_categories(column, encoded)
    takes_missing, takes_known = True, np.ones(len(column.categories or ()) + 1, bool)
    for feature in checked:
        if column.categories is not None and not isinstance(feature.first_reading, Cast):
            is_refused = is_nan(apply(feature.transforms, every_category(column)))
            takes_known, missing = takes_known & ~is_refused[:-1], is_refused[-1]
        else:
            (missing,) = is_nan(apply(feature.transforms, np.array([np.nan])))
        takes_missing &= not missing
    column = column._replace(largest=largest) if is_number and features else column
    if not takes_known[:-1].all():  # which one encoder knows, and another refuses
        column = column._replace(categories=list(compress(column.categories or (), takes_known)))
    return column._replace(takes_missing=takes_missing, takes_unknown=bool(takes_known[-1]))


def _largest(feature: Feature) -> float:
    """Return the magnitude beyond which a column overflows, beside which a shift is nothing."""
    gain = 1.0
    for step in feature.transforms:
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
    """Return the column with each encoder's categories in turn, and then the imputers' markers."""
    known, markers, dtype, knows_nan = list[Any](), list[Any](), None, False
    for feature in encoded:
        first = feature.first_reading
        assert isinstance(first, Position)
        before = feature.transforms[: feature.transforms.index(first)]
        markers += (step.low for step in before if isinstance(step, ToMissing))
        known, dtype = [*known, *first.categories], dtype or first.dtype
        fills = (step.value for step in before if isinstance(step, Fill) and not markers)
        knows_nan |= first.knows_nan or any(fill in first.categories for fill in fills)
    plain = (key.item() if isinstance(key, np.generic) else key for key in [*known, *markers])
    categories = list(dict.fromkeys(plain))
    kinds = {_kind(key) for key in categories if key is not None}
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
