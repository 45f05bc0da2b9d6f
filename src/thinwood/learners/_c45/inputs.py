"""Check what the user passed and turn it into numbers.

A pool fits hundreds of small trees, and scikit-learn's checks take longer than growing one, so
plain numeric arrays go around them.
"""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError, listing, reason

# For each nominal column that had to be coded, its labels in the order of their codes.
Labels: TypeAlias = dict[int, list[Any]]

_LARGEST_EXACT = 2**53


def is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def as_table(X: Any) -> Any:
    """Return a DataFrame or a two-dimensional array of any type, with at least one cell."""
    if is_plain(X) or (isinstance(X, pd.DataFrame) and X.size):
        return X
    table = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    # NumPy turns every cell of a mixed list into text, NaN included.
    return np.array(X, dtype=object) if table.dtype.kind in "US" else table


def nominal_mask(X: Any, chosen: Any, names: Array | None) -> Bools:
    n_columns = X.shape[1]
    if chosen is None and isinstance(X, pd.DataFrame):
        return np.array([dtype.kind in "OSUb" for dtype in X.dtypes])
    mask = np.zeros(n_columns, np.bool_)
    listed = np.asarray([] if chosen is None else chosen)
    if listed.dtype.kind == "O" and listed.ndim == 1:
        listed = np.asarray(listed.tolist())
    if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "biuU"):
        raise InputError(
            f"categorical_features is {listing([chosen])}. Pass a list of column indices, a list "
            "of column names, a boolean mask or None."
        )
    if not listed.size:
        return mask
    if listed.dtype.kind == "b":
        if len(listed) != n_columns:
            raise InputError(
                f"categorical_features is a mask of length {len(listed)}, but X has {n_columns} "
                "columns. Pass one entry for each."
            )
        return listed.copy()
    if listed.dtype.kind == "U":
        return _named(listed, names)
    outside = listed[(listed < 0) | (listed >= n_columns)]
    if len(outside):
        raise InputError(
            f"categorical_features holds {listing(outside)}, but the columns of X are numbered "
            f"0 to {n_columns - 1}."
        )
    mask[listed] = True
    return mask


def _named(listed: Array, names: Array | None) -> Bools:
    if names is None:
        raise InputError(
            f"categorical_features names {listing(listed)}, but X has no column names. Pass "
            "indices, or a DataFrame. BaggingClassifier gives its members arrays."
        )
    unknown = listed[~np.isin(listed, names)]
    if len(unknown):
        raise InputError(
            f"categorical_features names {listing(unknown)}, but the columns of X are "
            f"{listing(names)}."
        )
    return np.isin(names, listed)


def find_labels(X: Any, nominal: Bools, used: Ints) -> Labels:
    """Find the labels in the rows ``used``, unless floats can stand for the categories."""
    if is_plain(X) and (X.dtype.kind == "f" or _fit_in_floats(X[:, nominal])):
        return {}
    labels = {}
    for index in np.flatnonzero(nominal).tolist():
        cells = np.asarray(_column(X, index), dtype=object)[used]
        try:
            labels[index] = sorted(set(cells[~pd.isna(cells)]), key=_label_order)
        except TypeError as error:
            raise _not_labels(X, index, error) from error
    return labels


def _fit_in_floats(codes: Array) -> bool:
    return max(-int(codes.min(initial=0)), int(codes.max(initial=0))) <= _LARGEST_EXACT


def _label_order(label: Any) -> tuple[bool, Any]:
    return (False, label) if isinstance(label, Real) else (True, str(label))


def as_numbers(X: Any, nominal: Bools, labels: Labels) -> Floats:
    """Return the table as numbers, with NaN for missing values and labels that have no code."""
    if is_plain(X) and not labels:
        numbers = np.asarray(X, dtype=np.float64)
    else:
        numbers = np.empty(X.shape)
        for index in range(X.shape[1]):
            if index in labels:
                numbers[:, index] = _codes(X, index, labels[index])
            else:
                numbers[:, index] = _floats(X, index, nominal[index])
    if np.isinf(numbers).any():
        names = [_name(X, index) for index in np.flatnonzero(np.isinf(numbers).any(axis=0))]
        raise InputError(
            f"X holds infinity in column {listing(names)}. Use a finite value, or NaN for missing."
        )
    return numbers


def _codes(X: Any, index: int, labels: list[Any]) -> list[float]:
    code_of = {label: float(code) for code, label in enumerate(labels)}
    try:
        return [code_of.get(cell, np.nan) for cell in np.asarray(_column(X, index), dtype=object)]
    except TypeError as error:
        raise _not_labels(X, index, error) from error


def _floats(X: Any, index: int, nominal: bool) -> Floats:
    cells = np.asarray(_column(X, index))
    if cells.dtype.kind in "cmM":
        raise InputError(
            f"Column {listing([_name(X, index)])} has type {cells.dtype}. Convert it to real "
            "numbers."
        )
    try:
        if cells.dtype.kind == "O":
            cells = np.where(pd.isna(cells), np.nan, cells)
        return cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = (
            "It held numeric codes in training, so pass those."
            if nominal
            else "If it is nominal, list it in categorical_features."
        )
        kind = InputTypeError if isinstance(error, TypeError) else InputError
        raise kind(
            f"Column {listing([_name(X, index)])} must hold numbers: {reason(error)}. {advice}"
        ) from error


def _not_labels(X: Any, index: int, error: TypeError) -> InputTypeError:
    return InputTypeError(
        f"Column {listing([_name(X, index)])} is nominal, so it must hold text or numbers: "
        f"{reason(error)}."
    )


def _column(X: Any, index: int) -> Any:
    return X.iloc[:, index] if isinstance(X, pd.DataFrame) else X[:, index]


def _name(X: Any, index: Any) -> Any:
    return X.columns[index] if isinstance(X, pd.DataFrame) else index


def classes_and_codes(y: Any, n_rows: int) -> tuple[Array, Ints]:
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iub"):
        if y is None:
            raise InputError("C45Classifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
            raise InputError("y holds NaN, None or infinity. Drop the rows that have no class.")
        check_classification_targets(y)
    if len(y) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(y):,}. Pass one class a row.")
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def row_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {reason(error)}.") from error
    if not weights.ndim:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows:,} rows. Pass one weight "
            "a row."
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise InputError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least one must be above zero.")
    return weights
