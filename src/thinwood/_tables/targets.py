"""A target column, as labels or as numbers."""

import re
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import cells
from thinwood._tables.columns import NUMBERS_IN_A_MEASUREMENT
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing

_MOST_NUMBERED_CLASSES = 30
_WHOLE_NUMBER = re.compile(
    r"[+-]?(0|[1-9][0-9]{0,14})(\.0+)?|[+-]?[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,3}"
)


def labels_of(column: pd.Series, classes: Array | None) -> Array:
    """Returns a file's labels typed as the model's `classes`, or as numbers if all are."""
    inverse, distinct = pd.factorize(column)
    written = [str(label) for label in distinct]
    absent = [at for at, label in enumerate(written) if label in cells.MISSING]
    # Among numbers, NA is no label.
    if (inverse < 0).any() or (
        absent
        and not any(map(cells.is_word, written))
        and _are_whole(set(written) - set(cells.MISSING))
    ):
        row = int(np.argmax((inverse < 0) | np.isin(inverse, absent) & (inverse >= 0).all())) + 1
        raise InputError(
            f"The target {column.name!r} is empty in data row {row:,}. Drop or fill such rows."
        )
    if classes is None:
        return np.asarray(_typed_labels(written)[inverse])
    positions = cells.positions_among(written, classes.tolist())
    unknown = [label for label, at in zip(written, positions, strict=True) if at is None]
    if unknown:
        remedy = "drop those rows"
        if len(unknown) == len(written):  # as a booster's own file has only numbers for classes
            remedy = "write each label as the class that stood for it in training"
        raise InputError(
            f"The target {column.name!r} has the labels {listing(unknown)}, but the model's "
            f"classes are {listing(classes)}. Check --target, or {remedy}."
        )
    return np.asarray(classes[np.array(positions)][inverse])


def as_label(written: str | None, classes: Array | None) -> Any:
    """Returns the class that some text spells, or else the text, for its user to refuse."""
    if written is None or classes is None:
        return written
    (position,) = cells.positions_among([written], classes.tolist())
    return written if position is None else classes.tolist()[position]


def is_measurement(column: pd.Series) -> bool:
    """Says whether a written target is numbers with too many values to be classes."""
    values = pd.to_numeric(pd.Series(column.dropna().unique()), errors="coerce").astype(np.float64)
    most = _MOST_NUMBERED_CLASSES if not (values % 1 > 0).any() else NUMBERS_IN_A_MEASUREMENT
    return bool(values.notna().mean() > 0.5 and values.nunique() > most)


def numbers_of(column: pd.Series) -> Array:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        came = "empty" if pd.isna(column.iloc[row]) else listing(column.iloc[row : row + 1])
        raise InputError(
            f"The column {column.name!r} must hold numbers, but is {came} in data row "
            f"{row + 1:,}. Correct or drop such rows."
        )
    return np.asarray(numbers)


def _typed_labels(written: list[str]) -> Array:
    if _are_whole(set(written)):
        return np.array([int(float(label)) for label in written])
    if all(label.lower() in cells.BOOLEANS for label in written):
        first = {label.lower(): label for label in reversed(written)}
        written = [first[label.lower()] for label in written]
    # Labels such as 007 or 1.10 stay text, so that they are written back as they came.
    return np.array(written, object)


def _are_whole(labels: set[str]) -> bool:
    return bool(labels) and all(
        _WHOLE_NUMBER.fullmatch(label) and abs(float(label)) < 1e15 and float(label).is_integer()
        for label in labels
    )
