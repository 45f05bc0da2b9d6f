"""What each of a pipeline's own columns holds, as its steps and its trees read it."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from thinwood._serving.pipelines.folded import Column
from thinwood._serving.pipelines.operations import (
    UNKNOWN,
    Cast,
    Feature,
    Fill,
    IsMissing,
    Position,
    ToMissing,
    apply,
    is_nan,
)
from thinwood._serving.pipelines.steps import CannotFold
from thinwood._utils.arrays import Array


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
    takes_missing = takes_unknown = True
    for own in checked:
        if column.categories is not None and not isinstance(own.first_reading, Cast):
            unknown, missing = is_nan(apply(own.operations, every_category(column)[-2:]))
            takes_unknown &= not unknown
        else:
            (missing,) = is_nan(apply(own.operations, np.array([np.nan])))
        takes_missing &= not missing
    return column._replace(takes_missing=takes_missing, takes_unknown=takes_unknown)


def _with_categories(column: Column, encoded: list[Feature]) -> Column:
    """The first encoder's, in its order; then any others, and what an imputer takes for a gap."""
    known, markers, dtype, knows_nan = list[Any](), list[Any](), None, False
    for feature in encoded:
        first = feature.first_reading
        assert isinstance(first, Position)
        before = feature.operations[: feature.operations.index(first)]
        markers += (own.low for own in before if isinstance(own, ToMissing))
        known, dtype = [*known, *first.categories], dtype or first.dtype
        knows_nan |= first.knows_nan or (bool(before) and not markers)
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
