"""New rows made from pairs of real ones, on which a large model can teach a small one."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def can_be_mixed(prepared: Any) -> bool:
    """Any other table that a booster's library reads is used as it is."""
    return isinstance(prepared, np.ndarray | pd.DataFrame) or sparse.issparse(prepared)


def mixed(first: Any, second: Any, rng: np.random.Generator) -> Any:
    """Each cell from one table or the other, so that categories and missing values stay valid."""
    if sparse.issparse(first):
        return _mixed_sparse(first, second, rng)
    from_first = rng.random(first.shape) < 0.5
    if isinstance(first, np.ndarray):
        return np.where(from_first, first, second)
    both, rows = pd.concat([first, second], ignore_index=True), np.arange(len(first))
    columns = [
        both.iloc[np.where(chosen, rows, rows + len(rows)), column].reset_index(drop=True)
        for column, chosen in enumerate(from_first.T)
    ]
    return pd.concat(columns, axis=1).set_axis(first.columns, axis=1)


def _mixed_sparse(first: Any, second: Any, rng: np.random.Generator) -> Any:
    # No arithmetic, which would drop stored zeros: to some boosters they differ from absent cells.
    ours, theirs = first.tocoo(), second.tocoo()
    row, column = np.append(ours.row, theirs.row), np.append(ours.col, theirs.col)
    cells, cell = np.unique(row.astype(np.int64) * first.shape[1] + column, return_inverse=True)
    kept = (rng.random(len(cells)) < 0.5)[cell] == (np.arange(len(cell)) < ours.nnz)
    values = np.append(ours.data, theirs.data)[kept]
    return type(first)((values, (row[kept], column[kept])), shape=first.shape)
