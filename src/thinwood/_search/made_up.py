"""New rows made from real ones. A model has memorised its training rows, but not these."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import maxabs_scale

from thinwood._leakage.copies import row_hashes
from thinwood._utils.arrays import Array, Ints

_NEIGHBOURS = 10
_MOST_SEARCHED = 20_000
_MOST_COORDINATES = 64
_COORDINATES_A_CATEGORY = 4


def can_be_mixed(prepared: Any) -> bool:
    """Any other table that a booster's library reads is used as it is."""
    return isinstance(prepared, np.ndarray | pd.DataFrame) or sparse.issparse(prepared)


def near(table: Any, sources: Ints, rng: np.random.Generator) -> Any:
    """For each source, a row whose every cell is that of one of the source's nearest neighbours.

    A row that takes its cells from only two others is too like them to be new to a model.
    """
    n_rows, n_columns = table.shape
    searched = np.sort(rng.permutation(n_rows)[:_MOST_SEARCHED])
    points, (distinct, which) = _coordinates(table, rng), np.unique(sources, return_inverse=True)
    finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS + 1, len(searched)), algorithm="brute")
    found = finder.fit(points[searched]).kneighbors(points[distinct], return_distance=False)
    neighbours = searched[found[:, 1:]][which]  # the nearest is the source itself, as a rule
    if sparse.issparse(table):
        return _near_sparse(table.tocsr(), neighbours, rng)
    rows = np.arange(len(sources))
    donors = (
        neighbours[rows, rng.integers(found.shape[1] - 1, size=len(rows))] for _ in range(n_columns)
    )
    if isinstance(table, np.ndarray):
        return np.column_stack([table[own, column] for column, own in enumerate(donors)])
    columns = [table.iloc[own, at].reset_index(drop=True) for at, own in enumerate(donors)]
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)


def _near_sparse(table: Any, neighbours: Ints, rng: np.random.Generator) -> Any:
    # No arithmetic, which would drop stored zeros: to some boosters they differ from absent cells.
    (n_made, n_neighbours), n_columns = neighbours.shape, table.shape[1]
    stored = table[neighbours.ravel()].tocoo()
    row, neighbour = np.divmod(stored.row, n_neighbours)
    cells, cell = np.unique(row.astype(np.int64) * n_columns + stored.col, return_inverse=True)
    kept = rng.integers(n_neighbours, size=len(cells))[cell] == neighbour
    return type(table)((stored.data[kept], (row[kept], stored.col[kept])), (n_made, n_columns))


def _coordinates(table: Any, rng: np.random.Generator) -> Array:
    """Numbers count by rank, so that no unit matters. Categories are about equally far apart."""
    n_rows, n_columns = table.shape
    if sparse.issparse(table) and n_columns > _MOST_COORDINATES:
        finite = table.astype(np.float32).tocsr()
        finite.data = np.nan_to_num(finite.data, posinf=0, neginf=0)
        points = maxabs_scale(finite)
    else:
        frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else table).infer_objects()
        points = np.hstack([_of_column(frame.iloc[:, at], rng) for at in range(n_columns)])
    if points.shape[1] > _MOST_COORDINATES:
        points = points @ rng.standard_normal((points.shape[1], _MOST_COORDINATES), np.float32)
    return np.asarray(points, np.float32).reshape(n_rows, -1)


def _of_column(column: pd.Series, rng: np.random.Generator) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        return np.asarray(column.rank(pct=True, na_option="top"), np.float32)[:, None]
    codes, found = pd.factorize(row_hashes(column))
    places = rng.random((len(found), _COORDINATES_A_CATEGORY), np.float32)
    return np.asarray(0.6 * places[codes])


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
