"""Synthetic rows, made from real ones. A model has memorised its training rows, but not these."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import maxabs_scale

from thinwood._utils.arrays import Array, Ints
from thinwood._utils.neighbours import nearest
from thinwood._utils.rows import row_hashes

_NEIGHBOURS = 10
_FEW_VALUES = 50  # a column of no more may hold the codes of categories
_MOST_SEARCHED = 20_000
_MOST_COORDINATES = 64
_COORDINATES_A_CATEGORY = 4


def can_be_mixed(prepared: Any) -> bool:
    """Whether synthetic rows can be made from this kind of table."""
    return isinstance(prepared, np.ndarray | pd.DataFrame) or sparse.issparse(prepared)


def near(table: Any, sources: Ints, rng: np.random.Generator) -> Any:
    """Return a row for each source, with every cell from one of its nearest neighbours.

    These rows measure a model. A row that takes its cells from only two others is too like them.
    """
    neighbours, which = _neighbours(table, sources, _NEIGHBOURS, rng)
    return _mixed(table, neighbours[which], rng)


def near_alike(tables: Sequence[Any], sources: Ints, seed: int) -> list[Any]:
    """Return the same synthetic rows for frames of the same rows, whose columns may differ."""
    neighbours, which = _neighbours(tables[0], sources, _NEIGHBOURS, np.random.default_rng(seed))

    def mixed(table: Any, name: Any) -> Any:
        rng = np.random.default_rng([seed, *str(name).casefold().encode().translate(None, b" _")])
        return _mixed(table[[name]], neighbours[which], rng)

    return [pd.concat([mixed(table, name) for name in table], axis=1) for table in tables]


def between(
    table: Any,
    sources: Ints,
    n_neighbours: int,
    rng: np.random.Generator,
    points: Array | None = None,
    n_threads: int = 1,
    keeps_codes: bool = False,
) -> tuple[Callable[[Ints, np.random.Generator], Any], Ints]:
    """Return a function from places in `sources` to rows between each and a neighbour, and those.

    These rows teach a student. Cells come from one row or the other, so that categories and missing
    values stay valid. In half of the rows, continuous columns are interpolated instead. Distances
    are those of `points`, or else of the cells. With `keeps_codes`, whole numbers may be the codes
    of categories, and so are only ones that occur.
    """
    neighbours, which = _neighbours(table, sources, n_neighbours, rng, points, n_threads)
    partners = neighbours[which, rng.integers(neighbours.shape[1], size=len(which))]
    continuous = {} if sparse.issparse(table) else dict(_continuous(table))

    def make(places: Ints, rng: np.random.Generator) -> Any:
        first, second = sources[places], partners[places]
        rows = _mixed(table, np.column_stack([first, second]), rng)
        share = np.where(rng.random(len(places)) < 0.5, rng.random(len(places)), np.nan)
        for at, (column, is_whole) in continuous.items():
            with np.errstate(invalid="ignore"):
                values = (1 - share) * column[first] + share * column[second]
            moved = np.flatnonzero(np.isfinite(values))
            values = (values.round() if is_whole else values)[moved].astype(column.dtype)
            if is_whole and keeps_codes:
                codes = np.unique(column[np.isfinite(column)])
                values = codes[codes.searchsorted(values).clip(max=len(codes) - 1)]
            (rows if isinstance(rows, np.ndarray) else rows.iloc)[moved, at] = values
        return rows

    return make, partners


def _continuous(table: Any) -> Iterator[tuple[int, tuple[Array, bool]]]:
    """Yield the position of each column of many numbers, its values and whether all are whole."""
    for at, (_, column) in enumerate(pd.DataFrame(table, copy=False).items()):
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        if is_plain and (head := column.iloc[:_MOST_SEARCHED].dropna()).nunique() > _FEW_VALUES:
            yield at, (column.to_numpy(), bool((head == head.round()).all()))


def _neighbours(
    table: Any,
    sources: Ints,
    n_neighbours: int,
    rng: np.random.Generator,
    points: Array | None = None,
    n_threads: int = 1,
) -> tuple[Ints, Ints]:
    """Return (distinct sources, neighbours) positions, and each source's place among those."""
    searched = np.sort(rng.permutation(table.shape[0])[:_MOST_SEARCHED])
    points = _coordinates(table, rng) if points is None else points
    if points.shape[1] > _MOST_COORDINATES:
        points = points @ rng.standard_normal((points.shape[1], _MOST_COORDINATES), np.float32)
    distinct, which = np.unique(sources, return_inverse=True)
    n_neighbours = min(n_neighbours + 1, len(searched))
    found = nearest(points[distinct], points[searched], n_neighbours, n_threads)
    return searched[found[:, int(len(searched) > 1) :]], which  # the nearest is the source itself


def _mixed(table: Any, donors: Ints, rng: np.random.Generator) -> Any:
    """Return a row for each row of `donors`, with each cell from one of them."""
    if sparse.issparse(table):
        return _mixed_sparse(table.tocsr(), donors, rng)
    rows = np.arange(len(donors))
    by_column = (
        donors[rows, rng.integers(donors.shape[1], size=len(rows))] for _ in range(table.shape[1])
    )
    if isinstance(table, np.ndarray):
        return np.column_stack([table[donor, at] for at, donor in enumerate(by_column)])
    columns = [table.iloc[donor, at].reset_index(drop=True) for at, donor in enumerate(by_column)]
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)


def _mixed_sparse(table: Any, neighbours: Ints, rng: np.random.Generator) -> Any:
    # No arithmetic, which would drop stored zeros: to some boosters they differ from absent cells.
    (n_rows, n_neighbours), n_columns = neighbours.shape, table.shape[1]
    stored = table[neighbours.ravel()].tocoo()
    row, neighbour = np.divmod(stored.row, n_neighbours)
    cells, cell = np.unique(row.astype(np.int64) * n_columns + stored.col, return_inverse=True)
    kept = rng.integers(n_neighbours, size=len(cells))[cell] == neighbour
    return type(table)((stored.data[kept], (row[kept], stored.col[kept])), (n_rows, n_columns))


def _coordinates(table: Any, rng: np.random.Generator) -> Any:
    """Return points in which numbers count by rank, and categories are about equally far apart."""
    if sparse.issparse(table) and table.shape[1] > _MOST_COORDINATES:
        finite = table.astype(np.float32).tocsr()
        finite.data = np.nan_to_num(finite.data, posinf=0, neginf=0)
        return maxabs_scale(finite)
    frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else table).infer_objects()
    by_column = [_of_column(frame.iloc[:, at], rng) for at in range(table.shape[1])]
    return np.hstack(by_column, dtype=np.float32)


def _of_column(column: pd.Series, rng: np.random.Generator) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        return np.asarray(column.rank(pct=True, na_option="top"), np.float32)[:, None]
    codes, categories = pd.factorize(row_hashes(column))
    places = rng.random((len(categories), _COORDINATES_A_CATEGORY), np.float32)
    return np.asarray(0.6 * places[codes])
