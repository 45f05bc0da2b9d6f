"""Rows as small integers: each column's scale and offset, and sets of its cells.

A cell is `round(value * scale + offset)`, kept within the type. The type's least number stands for
a missing value. A cell means the value at its centre, and goes the way of that value at any split.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._export.single_precision import nearest
from thinwood._utils.arrays import Bools, Floats, Ints

INPUT_TYPES = {"int16": np.int16, "int8": np.int8}

_MOST_DECIMALS = 6
_TAILS = 0, 1e-4, 1e-3, 1e-2  # of the values, that may be clipped so that the rest stay apart
_TOLERATED = 2  # times the least chance that two values share a cell
_LARGEST = 1e30


class Grids(NamedTuple):
    scale: Floats  # by column
    offset: Floats
    is_exact: Bools  # whether each value that was seen has a cell to itself
    is_single: Bools  # whether those values were float32, as a threshold on one of them then is
    dtype: Any

    @classmethod
    def of(cls, columns: Collection[Floats], dtype: Any) -> "Grids":
        """Return the grids that suit these values of each column."""
        scale, offset, is_exact = np.array([_grid(values, dtype) for values in columns]).T
        is_single = np.array([_are_single(values) for values in columns]) & (scale > 1)
        return cls(scale, offset, is_exact > 0, is_single & (is_exact > 0), dtype)

    @property
    def missing(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def domain(self) -> Ints:
        """Every cell, from the missing one up."""
        return np.arange(self.missing, -self.missing)

    def cells(self, values: Floats, at: Any = slice(None)) -> Ints:
        return _cells(values, self.scale[at], self.offset[at], -self.missing - 1)

    def values(self, cells: Ints, at: Any = slice(None)) -> Floats:
        values = np.where(cells == self.missing, np.nan, (cells - self.offset[at]) / self.scale[at])
        return np.where(self.is_single[at], nearest(values), values)

    def set_of(self, is_member: Bools) -> Ints:
        """Return a set of the domain as the cells at which it begins and ends, in turn."""
        return self.domain[np.diff(is_member, prepend=False)]


def is_inside(bounds: Ints, cells: Ints) -> Bools:
    return np.asarray(bounds.searchsorted(cells, "right") % 2 > 0)


class Rounding:
    """This rounds raw rows as their integers will. Columns of `codes` are left as they are."""

    def __init__(self, X: Any, codes: Collection[int], dtype: Any) -> None:
        table = pd.DataFrame(X).infer_objects()
        self._grids = {
            at: grid
            for at, (_, cells) in enumerate(table.items())
            if at not in codes and cells.dtype.kind in "fiu"
            if not (grid := Grids.of([cells.to_numpy(float, na_value=np.nan)], dtype)).is_exact
        }

    def __call__(self, X: Any) -> Any:
        table = pd.DataFrame(X, copy=True)
        for at, grid in self._grids.items():
            cells = table.iloc[:, at]
            values = grid.values(grid.cells(cells.to_numpy(float, na_value=np.nan), 0), 0)
            table.isetitem(at, values.astype(np.float32 if cells.dtype == np.float32 else float))
        return table if isinstance(X, pd.DataFrame) else table.to_numpy()


def _are_single(values: Floats) -> bool:
    return np.array_equal(nearest(values), values, equal_nan=True)


def _cells(values: Floats, scale: Any, offset: Any, most: int) -> Ints:
    with np.errstate(over="ignore"):
        cells = np.floor((values * scale + offset).clip(-most, most) + 32768.5) - 32768
    return np.where(np.isnan(cells), -most - 1, cells).astype(np.int64)


def _grid(values: Floats, dtype: Any) -> tuple[float, float, bool]:
    """Return a scale, an offset, and whether they are exact."""
    values, most = np.sort(values[np.abs(values) < _LARGEST]), int(np.iinfo(dtype).max)
    if not len(values):
        return 1, 0, True
    for scale in 10.0 ** np.arange(_MOST_DECIMALS + 1):
        whole = np.rint(values * scale)
        if whole[-1] - whole[0] > 2 * most:
            break
        centres = whole / scale
        if (centres == values).all() or (scale > 1 and (nearest(centres) == values).all()):
            is_within = -most <= whole[0] and whole[-1] <= most
            return scale, 0 if is_within else -((whole[0] + whole[-1]) // 2), True
    grids = [_spanning(np.quantile(values, [tail, 1 - tail]), most) for tail in _TAILS]
    counts = (np.bincount(_cells(values, *grid, most) + most) for grid in grids)
    shared = np.array([np.square(count, dtype=float).sum() for count in counts])
    return *grids[int(np.argmax(shared <= _TOLERATED * shared.min()))], False


def _spanning(ends: Floats, most: int) -> tuple[float, float]:
    """Return a grid with room for new values beyond these. Of 8 bits, little can be spared."""
    low, high = ends.tolist()
    width = (high - low or abs(high) or 1) * (2 if most > 127 else 1.05)
    scale = float(f"{2 * most / width:.3g}")
    return scale, -float(np.rint(scale * (low + high) / 2))
