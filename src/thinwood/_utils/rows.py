"""Taking rows from any kind of table, without changing its type."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from thinwood._utils.dask.partitions import Partitions

ROWS_FETCHED = 1024  # of partitions, where a sample of the rows will do


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Any) -> Any:
    return X.take(rows) if isinstance(X, Partitions) else _safe_indexing(X, rows)


def spread(n_items: int, at_most: int) -> Any:
    """Positions from first to last, evenly apart, so that sorted input is covered."""
    return np.unique(np.linspace(0, n_items - 1, min(n_items, at_most)).round().astype(np.int64))


def some_rows(X: Any) -> Any:
    """All of a table that is here; and of partitions, a few rows from all over them."""
    return X.take(spread(len(X), ROWS_FETCHED)) if isinstance(X, Partitions) else X
