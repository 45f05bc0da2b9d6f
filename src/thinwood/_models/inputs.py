"""Checking feature rows against a model, and taking blocks of them without changing their type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from thinwood._models.boosters.bare import as_predictor
from thinwood._models.boosters.columns import spelled
from thinwood._utils.dask.partitions import Partitions, is_dask, refuse_to_gather
from thinwood._utils.errors import InputError, InputTypeError, ThinwoodError, listing, reason


def check_features(model: Any, X: Any, name: str = "X") -> Any:
    """`X` in a form that can be sliced by row."""
    if is_dask(X) and not isinstance(X, Partitions):
        refuse_to_gather("This work", "Only prune and select take Dask's tables.")
    if sparse.issparse(X):
        X = X.tocsr()
    if isinstance(X, str | dict) or not (hasattr(X, "__len__") or hasattr(X, "shape")):
        raise InputTypeError(
            f"{name} is a {type(X).__name__}, but rows of features are needed. "
            "Pass an array, a DataFrame or a sparse matrix."
        )
    if getattr(X, "shape", None) == () or not count_rows(X):
        raise InputError(f"{name} has no rows. Pass labelled rows for the members to be judged on.")
    model = as_predictor(model)
    needed = getattr(model, "feature_names_in_", None)
    if needed is not None and hasattr(X, "columns"):
        check_columns(spelled(model, X.columns), list(needed), name)
    width = getattr(model, "n_features_in_", None)
    if width is not None and getattr(X, "ndim", 0) == 2 and X.shape[1] != width:
        raise InputError(
            f"{name} has {X.shape[1]} columns, but the model was fitted on {width}. "
            "Pass the same columns, in the same order, without the target."
        )
    return X


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Any) -> Any:
    return X.take(rows) if isinstance(X, Partitions) else _safe_indexing(X, rows)


def spread(n_items: int, at_most: int) -> Any:
    """Positions from first to last, evenly apart, so that sorted input is covered."""
    return np.unique(np.linspace(0, n_items - 1, min(n_items, at_most)).round().astype(np.int64))


@contextmanager
def explaining_refusals(model_name: str) -> Iterator[None]:
    """Turn a model's own complaint about its input into an error of ours."""
    try:
        yield
    except ThinwoodError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"The {model_name} cannot take these rows: {reason(error)}. "
            "Correct those values, or pass the rows in the form that it takes."
        ) from error


def check_columns(came: list[Any], needed: list[str], name: str) -> None:
    if came == needed:
        return
    came_set, needed_set = set(came), set(needed)
    missing = [column for column in needed if column not in came_set]
    extra = [column for column in came if column not in needed_set]
    fix = "Pass the columns of model.feature_names_in_, in that order."
    if missing:
        also = f" It has {listing(extra)} instead." if extra else ""
        raise InputError(
            f"{name} lacks the columns {listing(missing)}, which the model was fitted on.{also} "
            "Add or rename them."
        )
    if extra:
        raise InputError(f"{name} has columns that the model never saw: {listing(extra)}. {fix}")
    raise InputError(f"{name} has the model's columns, but repeated or in another order. {fix}")
