"""Checking feature rows against a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV

from thinwood._models.registry import as_predictor, library_for
from thinwood._models.wrappers import nested
from thinwood._trees.ensemble import InputRules
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood._utils.rows import Partitions, count_rows, is_dask, refuse_to_gather


def check_features(model: Any, X: Any, name: str = "X") -> Any:
    """`X` in a form that can be sliced by row."""
    if is_dask(X) and not isinstance(X, Partitions):
        refuse_to_gather("This work", "Only prune and select take Dask's tables.")
    if sparse.issparse(X):
        X = X.tocsr()
    if isinstance(X, str | dict) or not (hasattr(X, "__len__") or sparse.issparse(X)):
        raise InputTypeError(
            f"{name} is a {type(X).__name__}, but rows of features are needed. "
            "Pass an array, a DataFrame or a sparse matrix."
        )
    if getattr(X, "shape", None) == () or not count_rows(X):
        raise InputError(f"{name} has no rows. Pass some rows to judge the model on.")
    needed, width = columns_of(model)
    if needed is not None and hasattr(X, "columns") and list(X.columns) != needed:
        rules = library_for(_given_the_rows(model)[-1]).rules
        check_columns(rules.spelled(X.columns), needed, name)
    # Others are read wrongly by some libraries.
    if isinstance(X, np.ndarray) and (not X.dtype.isnative or X.dtype == np.longdouble):
        X = X.astype(np.float64 if X.dtype == np.longdouble else X.dtype.newbyteorder("="))
    if width is not None and getattr(X, "ndim", 0) == 2 and X.shape[1] != width:
        raise InputError(
            f"{name} has {X.shape[1]} columns, but the model was fitted on {width}. "
            "Pass the same columns, in the same order, without the target."
        )
    return X


def columns_of(model: Any) -> tuple[list[str] | None, int | None]:
    """The names and the count of its columns. Not every wrapper shows those of what it holds."""
    parts = list(map(as_predictor, _given_the_rows(model)))
    names = (list(own.feature_names_in_) for own in parts if hasattr(own, "feature_names_in_"))
    widths = (getattr(own, "n_features_in_", None) for own in parts)
    return as_written(names), next(filter(None, widths), None)


def as_written(spellings: Iterable[list[str]]) -> list[str] | None:
    """Of several lists of the same names, one in which no library has replaced the spaces."""
    return max(spellings, key=lambda names: "".join(names).count(" "), default=None)


def members_of(model: Any) -> list[Any]:
    """The estimators of a vote, a stack or a calibrated model, which are all given its rows."""
    members = [pair.estimator for pair in getattr(model, "calibrated_classifiers_", ())]
    named = getattr(model, "named_estimators_", {})
    return members or [member for member in named.values() if member != "drop"]


def _given_the_rows(model: Any) -> list[Any]:
    """The model, and every part of it that gets its rows just as they come."""
    parts = nested(model, 0)
    return parts + [part for member in members_of(parts[-1]) for part in _given_the_rows(member)]


def gives_raw_scores(model: Any) -> bool:
    """Whether what its `predict_proba` gives is not known to be probabilities."""
    *outer, inner = nested(model)
    return not any(map(_is_calibrated, outer)) and library_for(inner).gives_raw_scores(inner)


def check_thresholds(model: Any) -> None:
    *outer, inner = nested(model)
    reading = [own for own in outer if hasattr(own, "response_method") or _is_calibrated(own)]
    if reading and (why := library_for(inner).why_no_threshold(inner)):
        outside, inside = type(reading[0]).__name__, type(inner).__name__
        raise InputTypeError(f"The {inside} in this {outside} {why}.")


def _is_calibrated(model: Any) -> bool:
    return isinstance(model, CalibratedClassifierCV)


def rules_for(model: Any) -> InputRules:
    """Those of the part that is given the model's rows just as they come."""
    return library_for(nested(model, 0)[-1]).rules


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
