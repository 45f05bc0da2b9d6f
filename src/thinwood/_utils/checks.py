"""Checks of users' input: plain arguments, the size of a problem, and columns such as labels.

Below this boundary, a class is its position in `classes`.
"""

import os
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Array, Codes, Floats, code_type, read_only
from thinwood._utils.errors import InputError, listing, reason
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel

# Most methods hold a number for each pair of members: 20 GB at this limit.
MAX_MEMBERS = 50_000
# A member gives a number for each row and class.
MAX_CLASSES = 10_000
# Of a compressed model file or a skops archive, once expanded.
MAX_MODEL_BYTES = 32 * 10**9
_LABELS_WORTH_COMPILING = 2**18
_MOST_CLASSES_COMPARED = 32  # with more, hashing each label is quicker than trying every class
_CHUNK = 4096  # labels that stay in the nearest cache while each class is tried


def check_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(
        f"random_state is {random_state!r}. Pass a whole number from 0 up, a NumPy generator, "
        "or None."
    )


def check_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is {n_jobs!r}. Pass a number of threads, or -1 for all cores.")
    return None if n_jobs is None else int(n_jobs)


def check_count(count: Any, name: str, least: int = 1) -> int:
    if not isinstance(count, Integral) or int(count) < least:
        raise InputError(f"{name} is {count!r}. Pass a whole number from {least} up.")
    return int(count)


def check_members(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(
            f"Got {count:,} trees or other members, and the limit is {MAX_MEMBERS:,}, because "
            "memory grows with the square of their number. Use fewer."
        )


def check_pairs(n_members: int, n_tables: int) -> None:
    """Refuse work if its tables, with a number for every pair of members, would not fit."""
    needed = 8 * n_tables * n_members**2
    knows_memory = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", {})
    if knows_memory and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        raise InputError(
            f"Comparing every pair of {n_members:,} members would take about {needed / 1e9:.0f} GB "
            "of memory. Use fewer members, or a method that ranks them one by one, such as epic."
        )


def check_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"Got {count:,} classes, and the limit is {MAX_CLASSES:,}. Check that the labels are "
            "not ids or measurements; for a numeric target, use a regression model or metric."
        )


def check_model_bytes(count: int, name: str) -> None:
    if count > MAX_MODEL_BYTES:
        raise InputError(
            f"{name} expands to more than the limit of {MAX_MODEL_BYTES / 10**9:g} GB. If the "
            "model really is so large, save it with joblib and no compression."
        )


def as_column(values: Any, name: str, n_rows: int) -> Array:
    """Return one value for each of `n_rows` rows, none of them missing."""
    column = np.asarray(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        came = f"has shape {column.shape}" if column.ndim else f"is {values!r}"
        raise InputError(f"{name} {came}, but one value a row is needed. Pass a single column.")
    if len(column) != n_rows:
        raise InputError(
            f"{name} has {len(column):,} values for {n_rows:,} rows. Pass one value a row."
        )
    missing = np.flatnonzero(pd.isna(column))
    if len(missing):
        raise InputError(
            f"{name} is missing in {len(missing):,} of {n_rows:,} rows, first at position "
            f"{missing[0]}. Every row needs a value: drop those rows or fill them in."
        )
    return column


def distinct(labels: Array, name: str) -> Array:
    """Return the sorted classes that occur in an array of any shape."""
    if labels.dtype.kind in "iu" and labels.size and labels.max() <= 1 and labels.min() >= 0:
        return np.arange(labels.min(), labels.max() + 1, dtype=labels.dtype)
    classes = pd.unique(labels.ravel(order="K"))
    if pd.isna(classes).any():
        raise InputError(f"{name} has missing values. Drop those rows or fill them in.")
    try:
        return np.sort(np.asarray(classes, dtype=labels.dtype))
    except TypeError:
        raise InputError(
            f"{name} mixes text and numbers ({listing(classes)}). Convert all labels to one type."
        ) from None


def encode(labels: Array, classes: Array, name: str, n_threads: int = 1) -> Codes:
    """Return the position in `classes` of each label, for an array of any shape."""
    if (quick := encode_integers(labels, classes, n_threads)) is not None:
        return quick
    positions = {label: position for position, label in enumerate(classes.tolist())}
    inverse, present = pd.factorize(labels.ravel(), use_na_sentinel=False)
    unknown = [label for label in present.tolist() if label not in positions]
    if unknown:
        raise InputError(
            f"{name} has the labels {listing(unknown)}, which are not among the classes "
            f"{listing(classes)}. Use the same labels, of the same type, or drop those rows."
        )
    table = np.array([positions[label] for label in present.tolist()], code_type(len(classes)))
    return np.asarray(table[inverse].reshape(labels.shape))


def encode_integers(labels: Array, classes: Array, n_threads: int) -> Codes | None:
    """Encode integer labels in one pass, keeping their layout, or return None if that fails."""
    if labels.dtype.kind not in "iu" or not labels.dtype.isnative or not labels.size:
        return None
    if labels.ndim > 1 and labels.flags.f_contiguous and not labels.flags.c_contiguous:
        transposed = encode_integers(labels.T, classes, n_threads)
        return None if transposed is None else transposed.T
    dtype, names, limits = code_type(len(classes)), classes.tolist(), np.iinfo(labels.dtype)
    if not all(isinstance(n, int | float) and limits.min <= n <= limits.max for n in names):
        return None
    unsigned = labels.view(f"u{labels.itemsize}")  # negative labels become too large to be codes
    if names == list(range(len(names))):
        tops = in_parts(lambda a, b: unsigned[a:b].max(), len(labels), n_threads, labels.nbytes)
        return unsigned.astype(dtype, copy=False) if max(tops) < len(names) else None
    if labels.size < _LABELS_WORTH_COMPILING or len(names) > _MOST_CLASSES_COMPARED:
        return None
    wanted, codes = np.array(names, labels.dtype), np.empty(labels.shape, np.uint8)
    work = partial(_match, codes.ravel(), read_only(unsigned.ravel()), wanted.view(unsigned.dtype))
    known = wanted.tolist() == names and all(in_parts(work, codes.size, n_threads, labels.nbytes))
    return codes if known else None


def as_target(y: Any, classes: Array | None, name: str, n_rows: int) -> Array:
    """Return class codes, or finite numbers where there are no classes."""
    column = as_column(y, name, n_rows)
    return as_numbers(column, name) if classes is None else encode(column, classes, name)


def as_numbers(values: Array, name: str) -> Floats:
    try:
        numbers = np.ascontiguousarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {reason(error)}.") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has missing or infinite values. Drop those rows or fill them in.")
    return numbers


def require_variety(target: Array, classes: Array | None, name: str) -> None:
    if len(target) == 1:
        raise InputError(f"{name} has 1 sample, on which nothing can be compared. Add rows.")
    if target.min() == target.max() and classes is None:
        raise InputError(f"{name} is {target[0]:g} in every row. Add rows with other values.")
    if target.min() == target.max() and classes is not None:
        raise InputError(
            f"{name} holds one class, {listing(classes[target[:1]])}, but models can be "
            "compared only on rows of at least two classes. Add rows of another class."
        )


@kernel
def _match(codes: Codes, labels: Array, classes: Array, start: int, stop: int) -> bool:
    """Fill a span of `codes`, unless a label is none of the classes."""
    for first in range(start, stop, _CHUNK):
        chunk, matched = labels[first : min(first + _CHUNK, stop)], codes[first:]
        for at in range(len(chunk)):
            matched[at] = 255
        for code in range(len(classes)):
            label, value = classes[code], np.uint8(code)
            for at in range(len(chunk)):
                matched[at] &= value if chunk[at] == label else np.uint8(255)
        unknown = False
        for at in range(len(chunk)):
            unknown |= matched[at] == 255
        if unknown:
            return False
    return True


def check_weights(weights: Any, name: str, count: int) -> Floats | None:
    if weights is None:
        return None
    try:
        values = as_column(weights, name, count).astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"{name} holds values that are not numbers. Pass numbers.") from None
    if not np.isfinite(values).all() or values.min() < 0 or values.max() == 0:
        raise InputError(
            f"{name} runs from {values.min():g} to {values.max():g}, but weights must be finite, "
            "not negative, and not all zero."
        )
    return values


def as_integers(texts: pd.Series) -> pd.Series:
    """Convert texts to integers if all are written as Python writes integers."""
    are_integers = texts.astype(str).str.fullmatch(r"0|-?[1-9][0-9]{0,6}", na=False).all()
    return texts.astype(np.int64) if are_integers else texts


def check_paired(
    X: Any, column: Any, name_of_X: str, name: str = "y", is_strict: bool = False
) -> None:
    """Refuse indexes that contradict the pairing of rows by position.

    Unless `is_strict`, a table that counts its rows from 0 is taken to be made from arrays.
    """
    if not all(isinstance(table, pd.DataFrame | pd.Series) for table in (X, column)):
        return
    first, second = X.index, column.index
    is_plain = not is_strict and first.name is None and first.equals(pd.RangeIndex(len(first)))
    if len(first) != len(second) or first.equals(second) or is_plain:
        return
    if (first.name is not None and first.name == second.name) or first.isin(second).all():
        at = int(np.argmax(first != second))
        raise InputError(
            f"The indexes of {name_of_X} and {name} differ: row {at:,} is {listing([first[at]])} "
            f"in one and {listing([second[at]])} in the other. Pass {name}.loc[{name_of_X}.index], "
            f"or {name}.to_numpy() if the rows are paired by position."
        )
