"""Rows that are copies of one another. A model that saw one has seen them all."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.dask.partitions import Partitions
from thinwood._utils.rows import ROWS_FETCHED, spread, take_rows

_PLAUSIBLE = 0.05  # of the repeats seen: low, since related columns make more than are expected
_MOST_SPARSE_COLUMNS = 500


class Repeats:
    """Equal rows are copies unless they repeat by nature, as in a few columns of few values.

    New rows will repeat those too, so keeping them apart would make an estimate untrue.
    """

    def __init__(self, X: Any, target: Array, can_be_copies: bool = True) -> None:
        self.hashes = row_hashes(X)
        codes, distinct = pd.factorize(self.hashes)
        self.is_natural: Bools = np.bincount(codes)[codes] > 1
        self.copies: Ints | None = None  # a code for each row, which only its copies share
        if len(distinct) == len(codes) or not can_be_copies:
            return
        by_code = pd.Series(target).groupby(codes)
        natural = (by_code.min() != by_code.max()).to_numpy() | _likely_to_repeat(X, codes)
        self.is_natural &= natural[codes]
        codes, distinct = pd.factorize(np.where(self.is_natural, -1 - np.arange(len(codes)), codes))
        self.copies = None if len(distinct) == len(codes) else np.asarray(codes, np.int64)


def with_copies(groups: Ints | None, copies: Ints | None) -> Ints | None:
    """Groups that are joined wherever two hold copies of a row."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    n_nodes = 2 * len(groups)
    links = sparse.coo_array((np.ones(len(groups)), (groups, len(groups) + copies)), (n_nodes,) * 2)
    joined = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    # Rows that tie most groups together are common to the population, and no accident of copying.
    largest = np.bincount(joined).max()
    return groups if largest > max(len(groups) / 2, np.bincount(groups).max()) else joined


def row_hashes(X: Any) -> Array:
    if isinstance(X, Partitions):
        return np.concatenate(X.map(_hashes_there, None, lambda _: ()))
    if sparse.issparse(X):
        known = type(X)((np.nan_to_num(X.data, nan=np.pi), X.indices, X.indptr), X.shape)
        return np.asarray(known @ np.random.default_rng(0).random(X.shape[1]))
    frame = as_frame(X)
    try:
        return np.asarray(pd.util.hash_pandas_object(frame, index=False))
    except TypeError:  # cells that hold lists or dicts
        return np.asarray(pd.util.hash_pandas_object(frame.astype(str), index=False))


def _hashes_there(_: None, part: Any) -> Array:
    return row_hashes(part.tocsr() if sparse.issparse(part) else part)


def _likely_to_repeat(X: Any, codes: Ints) -> Bools:
    """For each code: whether parts drawn from the other rows could well repeat that row so often.

    The parts are single cells, or half rows, which keep most of a one-hot code together.
    """
    counts, first = np.bincount(codes), np.unique(codes, return_index=True)[1]
    tested = np.argsort(-counts, kind="stable")[: min(np.sum(counts > 1), ROWS_FETCHED)]
    others = spread(len(codes), ROWS_FETCHED)
    own = np.bincount(codes[others], minlength=len(counts))[tested]
    frame = as_frame(take_rows(X, np.concatenate([first[tested], others])))

    def chance(n_parts: int) -> Floats:
        product = np.ones(len(tested))
        for columns in np.array_split(np.arange(frame.shape[1]), min(n_parts, frame.shape[1])):
            parts = pd.factorize(row_hashes(frame.iloc[:, columns]))[0]
            alike = np.bincount(parts[len(tested) :], minlength=len(parts))[parts[: len(tested)]]
            product *= (alike - own) / np.maximum(len(others) - own, 1)
        return product

    expected = len(codes) * np.maximum(chance(2), chance(frame.shape[1]))
    is_plausible = expected >= _PLAUSIBLE * (counts[tested] - 1)
    likely = np.full(len(counts), is_plausible.mean() > 0.5)
    likely[tested] = is_plausible
    return likely


def as_frame(X: Any) -> pd.DataFrame:
    if sparse.issparse(X):
        X = X.toarray() if X.shape[1] <= _MOST_SPARSE_COLUMNS else row_hashes(X)
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X)
    if isinstance(X, list | tuple) and not isinstance(X[0], list | tuple | np.ndarray):
        return pd.DataFrame([repr(row) for row in X])
    cells = np.asarray(X, object if isinstance(X, list | tuple) else None).reshape(len(X), -1)
    return pd.DataFrame(cells.astype(cells.dtype.newbyteorder("="), copy=False))
