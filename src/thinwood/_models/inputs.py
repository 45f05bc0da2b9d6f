"""Checking feature rows against a model, and taking blocks of them without changing their type."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from thinwood._cluster.partitions import Partitions, is_dask, refuse_to_gather
from thinwood._errors import InputError, InputTypeError, ThinwoodError, listing, reason
from thinwood._models.boosters.bare import as_predictor
from thinwood._models.boosters.columns import categories_of, spelled
from thinwood._models.editing import estimators_within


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


def text_columns(model: Any) -> dict[str, set[Any]]:
    """By name, the columns that the model encodes as text, and the categories that it knows.

    A batch may hold only digits, or a category such as "None", and must not be read by its looks.
    """
    if hasattr(model, "text_columns_"):  # an ONNX file says so itself
        return dict(model.text_columns_)
    known = categories_of(model).items()
    found = {name: set(values) for name, values in known if values.inferred_type == "string"}
    for part in estimators_within(model):
        if isinstance(part, ColumnTransformer) and hasattr(part, "feature_names_in_"):
            for _, branch, _ in part.transformers_:
                found.update(_encoded_as_text(branch))
        elif isinstance(part, Pipeline) or hasattr(part, "categories_"):
            found.update(_encoded_as_text(part))
    return found


def _encoded_as_text(chain: Any) -> dict[str, set[Any]]:
    """For an encoder, perhaps behind steps such as an imputer, which hide the columns' names."""
    names, steps = getattr(chain, "feature_names_in_", None), list(_steps_of(chain))
    before = list(takewhile(lambda step: not hasattr(step, "categories_"), steps))
    if names is None or len(before) == len(steps):
        return {}
    for step in before:
        # A step that cannot name its columns may still keep them, as a function that tidies does.
        with suppress(AttributeError):
            names = step.get_feature_names_out(names)
    categories = steps[len(before)].categories_
    if len(names) != len(categories):
        return {}
    known = ({c for c in column if isinstance(c, str) or c is None} for column in categories)
    return {str(name): text for name, text in zip(names, known, strict=True) if text - {None}}


def _steps_of(chain: Any) -> Iterator[Any]:
    if isinstance(chain, Pipeline):
        for _, step in chain.steps:
            yield from _steps_of(step)
    else:
        yield chain
