"""A caller's rows as a matrix of numbers, by the rules of the library that made the model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._models.inputs import check_columns
from thinwood._models.lowered import Lowered
from thinwood._trees.ensemble import InputRules, check_unlisted, unlisted_error
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, listing, reason
from thinwood._utils.rows import is_dask, refuse_to_gather

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Matrices:
    """From what a model's steps give, to a matrix for each of its ensembles. It holds no trees."""

    def __init__(self, model: Lowered) -> None:
        self._has_branches = bool(model.branches)
        self._takers = [
            (at, replace(branch, core=None, ensembles=[]), ensemble.rules)
            for at, branch in enumerate(model.branches or [model])
            for ensemble in branch.ensembles
        ]
        self.widths = [branch.n_features for _, branch, _ in self._takers]

    def __call__(self, X: Any) -> list[Any]:
        tables = X if self._has_branches else [X]
        return [as_matrix(tables[at], branch, rules) for at, branch, rules in self._takers]


def as_matrix(X: Any, model: Lowered, rules: InputRules) -> Any:
    """C-ordered floats or a CSR matrix, as wide as the model. Labels become their positions."""
    came = type(X).__name__
    if is_dask(X):
        refuse_to_gather("The compiled predictor", "Map it over the partitions.")
    if rules.unlisted and not (isinstance(X, pd.DataFrame | np.ndarray) or sparse.issparse(X)):
        raise unlisted_error((model.names or range(model.n_features))[at] for at in rules.unlisted)
    if hasattr(X, "columns"):
        _check_names(list(X.columns), model, rules)
        if rules.labels and not isinstance(X, pd.DataFrame):
            raise InputError(f"This {model.name} has categories, which need pandas. Convert X.")
    if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
        X = _converted(np.asanyarray, X)
    if X.ndim != 2 or X.shape[1] != model.n_features:
        raise InputError(
            f"X is a {came} of shape {X.shape}, but the model takes (rows, {model.n_features}). "
            "Pass its columns without the target, and a single row as a matrix of one row."
        )
    if sparse.issparse(X):
        return _checked_sparse(X)
    if np.ma.is_masked(X):
        raise InputError("X has masked cells. Pass NaN in their place, with X.filled(np.nan).")
    if rules.labels and rules.takes_labels and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        X = _converted(_numbers_of_frame, X, rules)
    if X.dtype.kind not in "fiubO":
        raise InputError(f"X holds {X.dtype}, but numbers are needed. Encode it as in training.")
    single = rules.dtype is np.float32 or X.dtype.kind in rules.through_float32
    dtype = X.dtype if X.dtype in FLOATS else np.float32 if single else np.float64
    with np.errstate(over="ignore"):  # writable too, or numba would compile again
        return _converted(np.require, X, dtype, "CAWE")


def dense_columns(X: Any, columns: Ints, rules: InputRules) -> Array:
    part = X[:, columns].tocoo()
    dense = np.full(part.shape, rules.absent)
    dense[part.row, part.col] = part.data
    return dense


def as_given(matrix: Array, model: Lowered) -> Any:
    """The reverse of `as_matrix`: what the source model must be given for these numbers."""
    labels = {at: known for one in model.ensembles for at, known in one.rules.labels.items()}
    for at in (at for one in model.ensembles for at in one.rules.unlisted):
        labels[at] = pd.RangeIndex(max(own.rules.unlisted.get(at, 0) for own in model.ensembles))
    if model.names is None and not labels:
        return matrix
    frame = pd.DataFrame(matrix)
    for at, known in labels.items():
        frame[at] = pd.Categorical.from_codes(
            np.nan_to_num(matrix[:, at], nan=-1).astype(int), known
        )
    return frame if model.names is None else frame.set_axis(model.names, axis=1)


def _check_names(came: list[Any], model: Lowered, rules: InputRules) -> None:
    if model.names is not None and came != model.names:
        check_columns(rules.spelled(came), model.names, "X")


def _checked_sparse(X: Any) -> Any:
    X = X.tocsr(copy=True)
    _converted(X.check_format, True)
    X.sum_duplicates()
    return X


def _numbers_of_frame(frame: pd.DataFrame, rules: InputRules) -> Array:
    if not rules.labels and rules.takes_labels and (plain := frame.to_numpy()).dtype.kind in "fiub":
        return np.asarray(plain)
    matrix = np.empty(frame.shape)
    for at, (name, column) in enumerate(frame.items()):
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        if at in rules.labels:
            matrix[:, at] = _positions(name, column, rules.labels[at], rules)
        elif at in rules.unlisted:
            check_unlisted(column, rules.unlisted[at])
            matrix[:, at] = column.cat.codes.where(column.notna())
        elif (
            column.dtype.kind in "mMc"
            or _holds_text(column)
            or (is_category and not rules.takes_labels)
        ):
            raise InputError(
                f"Column {name!r} has the type {column.dtype}, and the model takes numbers there. "
                "Convert it as in training."
            )
        else:
            plain = column.astype(object) if is_category else column
            matrix[:, at] = plain.to_numpy(np.float64, na_value=np.nan)
    return matrix


def _positions(name: Any, column: pd.Series, known: pd.Index, rules: InputRules) -> Array:
    plain_numbers = column.dtype.kind in "fiu" and not rules.takes_labels
    if column.notna().any() and (plain_numbers or _holds_text(column) != _holds_text(known)):
        raise InputError(
            f"Column {name!r} holds {column.dtype} such as {listing(column.dropna()[:1])}, but the "
            f"model knows the categories {listing(known)}. Pass those, in a DataFrame."
        )
    if not rules.takes_missing_category and column.isna().any():
        raise InputError(
            f"Column {name!r} has gaps, and {rules.library} takes no missing category. Fill them "
            "as in training."
        )
    positions = known.get_indexer(column.astype(object))
    if rules.takes_labels and "boolean" in (
        known.inferred_type,
        pd.api.types.infer_dtype(column.astype(object)),
    ):
        as_numbers = column.astype(object).to_numpy(np.float64, na_value=np.nan)  # True is 1 there
        positions = known.astype(np.float64).get_indexer(as_numbers)
    new = column[(positions < 0) & column.notna().to_numpy()]
    if len(new) and rules.unknown_category == "refused":
        raise InputError(
            f"Column {name!r} has categories that {rules.library} never saw: "
            f"{listing(new.unique())}. Make them missing, or drop those rows."
        )
    return np.where(positions < 0, np.nan, positions)


def _holds_text(values: Any) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.dtype.categories
    return bool(values.dtype.kind == "O" and pd.api.types.infer_dtype(values) == "string")


def _converted(convert: Any, *arguments: Any) -> Any:
    try:
        return convert(*arguments)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"X is not a table of numbers: {reason(error)}. Pass rows as in training."
        ) from error
