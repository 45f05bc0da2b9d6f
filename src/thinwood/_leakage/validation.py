"""Whether validation rows are apart from the rows that choose."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._utils.arrays import Array
from thinwood._utils.dask.partitions import Partitions
from thinwood._utils.errors import InputError, listing
from thinwood._utils.rows import ROWS_FETCHED, count_rows, some_rows, spread

_DISTINCT_SHARE = 0.95


def check_overlap(given: Any, validation: Any, groups: Any, validation_groups: Any) -> list[str]:
    """Validation rows that also chose the members would flatter the choice. Returns cautions."""
    ours, theirs = _row_hashes(some_rows(given)), _row_hashes(some_rows(validation))
    if count_rows(given) == count_rows(validation) and np.array_equal(
        np.sort(ours), np.sort(theirs)
    ):
        shared = 1.0
    elif len(np.unique(ours)) <= _DISTINCT_SHARE * len(ours):
        shared = 0.0  # rows repeat by nature, so meeting one again proves nothing
    elif isinstance(given, Partitions):
        shared = given.sum(_among, theirs[spread(len(theirs), ROWS_FETCHED)], lambda _: ()).mean()
    else:
        shared = np.isin(theirs, ours).mean()
    if shared > 0.5:
        raise InputError(
            f"{shared:.0%} of the validation rows are rows that members are chosen on. Pass other "
            "rows, or leave validation out to have these cross-fitted."
        )
    caution = f"Caution: {shared:.0%} of the validation rows also chose the members."
    notes = [caution] if shared > 0.05 else []
    if groups is not None and validation_groups is None:
        notes.append(
            "The validation rows have no groups, so their interval treats them as unrelated."
        )
    elif groups is not None and (common := {*np.ravel(groups)} & {*np.ravel(validation_groups)}):
        raise InputError(
            f"The groups {listing(sorted(common))} are also in the validation rows, which would "
            "flatter the scores. Keep each group on one side."
        )
    return notes


def _among(hashes: Array, rows: Any) -> Array:
    return np.isin(hashes, _row_hashes(rows))


def _row_hashes(X: Any) -> Array:
    if sparse.issparse(X):
        return np.asarray(X @ np.random.default_rng(0).random(X.shape[1]))
    if isinstance(X, list | tuple):
        X = pd.Series([repr(row) for row in X])
    elif not isinstance(X, pd.DataFrame | pd.Series):
        X = pd.DataFrame(np.asarray(X).reshape(len(X), -1))
    try:
        return np.asarray(pd.util.hash_pandas_object(X, index=False))
    except TypeError:  # cells that hold lists or dicts
        return np.asarray(pd.util.hash_pandas_object(X.astype(str), index=False))
