"""What each of a pipeline's own columns holds, as its steps and its trees read it."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from thinwood._program.folded import Column
from thinwood._program.operations import (
    UNKNOWN,
    Arithmetic,
    Cast,
    Feature,
    Fill,
    Finite,
    IsMissing,
    Position,
    ToMissing,
    apply,
    is_nan,
)
from thinwood._program.steps import CannotFold
from thinwood._utils.arrays import Array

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
