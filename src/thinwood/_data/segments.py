"""The parts of the rows that a user wants an account of, such as regions or age bands."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._utils.errors import InputError, listing
from thinwood._utils.rows import Partitions, computed_beside, count_rows, is_dask

_MOST_VALUES, _MOST_UNMERGED = 20, 1000
_MISSING, _OTHERS = "(missing)", "(others)"


def check_segments(
    segments: Any, X: Any, name_of_X: str, may_merge: bool = True
) -> dict[str, pd.Categorical]:
    """Return each row's segment, by name. `segments` names columns of `X`, or holds the values."""
    segments = computed_beside(X, segments) if is_dask(segments) else segments
    n_rows = count_rows(X)
    if isinstance(segments, Mapping | pd.DataFrame):
        columns = dict(segments.items())
    elif hasattr(segments, "columns"):
        columns = {name: segments[name] for name in segments.columns}
    elif np.ndim(segments) == 1 and len(segments) and not _are_keys(segments, X):
        columns = {getattr(segments, "name", None) or "segment": segments}
    else:
        keys = np.ravel(np.array(segments, object))
        columns = {key: _column(X, _position(key, X, name_of_X)) for key in keys}
    for name, values in columns.items():
        if _is_reordered(values, X):
            raise InputError(
                f"The segment {name!r} has the index of {name_of_X} in another order. Rows are "
                "paired by position, so put it in the same order."
            )
        if np.shape(values) != (n_rows,):
            raise InputError(
                f"The segment {name!r} has shape {np.shape(values)}, but {name_of_X} has "
                f"{n_rows:,} rows. Pass names of its columns, or one value for each of its rows."
            )
    series = {_name_of(name): pd.Series(values).infer_objects() for name, values in columns.items()}
    for name, values in () if may_merge else series.items():
        is_number = pd.api.types.is_numeric_dtype(values)
        if (count := values.nunique()) > (_MOST_VALUES if is_number else _MOST_UNMERGED):
            codes = " If they are codes, pass them as text." * is_number
            raise InputError(
                f"The segment {name!r} has {count:,} values, and a limit would have to hold for "
                f"each one. Put them into a few bands first.{codes}"
            )
    most = _MOST_VALUES if may_merge else _MOST_UNMERGED
    return {name: _grouped(values, most) for name, values in series.items()}


def _is_reordered(values: Any, X: Any) -> bool:
    if not (isinstance(values, pd.Series) and isinstance(X, pd.DataFrame)):
        return False
    index = values.index
    return not index.equals(X.index) and len(index) == len(X) and bool(index.isin(X.index).all())


def _name_of(key: Any) -> str:
    return f"column {key}" if isinstance(key, int) else str(key)


def _are_keys(segments: Any, X: Any) -> bool:
    return isinstance(segments, list | tuple | pd.Index) and len(segments) < count_rows(X) / 2


def _position(key: Any, X: Any, name_of_X: str) -> int:
    names = list(getattr(X, "columns", ()))
    if key in names:
        return names.index(key)
    if isinstance(key, int) and getattr(X, "ndim", 2 * bool(names)) == 2 and 0 <= key < X.shape[1]:
        return key
    has = f"Its columns are {listing(names)}. " if names else ""
    raise InputError(
        f"segments names {key!r}, which is no column of {name_of_X}. {has}For values that the "
        f"model does not take, pass segments={{{key!r}: values}}."
    )


def _column(X: Any, position: int) -> Any:
    if isinstance(X, Partitions):
        parts = X.map(_column_there, position, lambda _: ())
        return pd.concat(map(pd.Series, parts), ignore_index=True)
    if sparse.issparse(X):
        return X.tocsr()[:, [position]].toarray().ravel()
    return X.iloc[:, position] if hasattr(X, "iloc") else np.asarray(X[:, position])


def _column_there(position: int, part: Any) -> Any:
    return _column(part, position)


def _short(number: float) -> str:
    return f"{number:.4g}" if abs(number) < 1000 else f"{number:.0f}"


def _grouped(values: pd.Series, most: int) -> pd.Categorical:
    """Return few segments: quarters of many numbers, or the commonest of many other values."""
    if values.nunique() > most and pd.api.types.is_numeric_dtype(values):
        numbers = values.astype(float)
        edges = np.unique(numbers.quantile([0.25, 0.5, 0.75], "lower"))
        quarter = np.where(numbers.isna(), np.nan, np.searchsorted(edges, numbers))
        spans = numbers.groupby(quarter).agg(["min", "max"]).itertuples()
        names = {at: " to ".join(dict.fromkeys(map(_short, ends))) for at, *ends in spans}
        values, order = pd.Series(quarter).map(names), list(names.values())
    else:
        order = list(pd.Categorical(values).remove_unused_categories().categories)
    common = set(values.value_counts().index[:most])
    labels = {value: str(value) for value in order if value in common}
    named = values.astype(object).map(labels).astype(object)
    named = named.fillna(_OTHERS).mask(values.isna(), _MISSING)
    categories = dict.fromkeys([*labels.values(), _OTHERS, _MISSING])
    return pd.Categorical(named, list(categories)).remove_unused_categories()
