"""Rows as small integers: each column's scale and offset, and sets of its cells.

A cell is `round(value * scale + offset)`, kept within the type. The type's least number stands for
a missing value. A cell means the value at its centre, and goes the way of that value at any split.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from thinwood._export.single_precision import nearest
from thinwood._utils.arrays import Bools, Floats, Ints

INPUT_TYPES = {"int16": np.int16, "int8": np.int8}

_MOST_DECIMALS = 6
_TAILS = 0, 0.01, 0.03, 0.1, 0.25  # of the thresholds, that may be given up for the others' sake
_LARGEST = 1e30


class Needs(NamedTuple):
    """What one column's cells must tell apart."""

    values: Floats  # that were seen
    thresholds: Floats  # beyond the first and the last, all values are alike
    keeps_all: bool = False  # of the thresholds within its range


class Grids(NamedTuple):
    scale: Floats  # by column
    offset: Floats
    is_exact: Bools  # whether each value that was seen has a cell to itself, where that matters
    is_single: Bools  # whether those values were float32, as a threshold on one of them then is
    dtype: Any

    @classmethod
    def of(cls, columns: Sequence[Needs], dtype: Any) -> "Grids":
        most = int(np.iinfo(dtype).max)
        scale, offset, is_exact = np.array([_grid(needs, most) for needs in columns]).T
        is_single = np.array([_are_single(needs.values) for needs in columns]) & (scale > 1)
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


def _are_single(values: Floats) -> bool:
    return np.array_equal(nearest(values), values, equal_nan=True)


def _cells(values: Floats, scale: Any, offset: Any, most: int) -> Ints:
    with np.errstate(over="ignore"):
        cells = np.floor((values * scale + offset).clip(-most, most) + 32768.5) - 32768
    return np.where(np.isnan(cells), -most - 1, cells).astype(np.int64)


def _grid(needs: Needs, most: int) -> tuple[float, float, bool]:
    """Return a scale, an offset, and whether they are exact."""
    values, thresholds = (np.sort(x[np.abs(x) < _LARGEST]) for x in needs[:2])
    if not len(thresholds):
        return 1, 0, True
    if not len(values) or values[0] == values[-1]:  # which says nothing of the other values
        is_whole = np.allclose(2 * thresholds, np.rint(2 * thresholds), rtol=0, atol=1e-3)
        values = np.append(values, np.rint(thresholds) if is_whole else thresholds)
    for scale in 10.0 ** np.arange(_MOST_DECIMALS + 1):
        centres = np.rint(values * scale) / scale
        if (centres == values).all() or (scale > 1 and (nearest(centres) == values).all()):
            low, high = np.floor(scale * thresholds[[0, -1]]) + np.array([0, 1])
            is_as_it_is = scale == 1 and np.abs(values).max() <= most
            if is_as_it_is or max(-low, high) <= most:
                return scale, 0, True
            if high - low <= 2 * most:
                return scale, -((low + high) // 2), True
            break
    tails, values = _TAILS[: 1 if needs.keeps_all else None], np.sort(values)
    ends = (np.quantile(thresholds, [low, 1 - high]) for low, high in product(tails, tails))
    grids = [_spanning(pair, values, most) for pair in ends]
    return *min(grids, key=lambda grid: _misled(values, thresholds, grid, most)), False


def _spanning(ends: Floats, values: Floats, most: int) -> tuple[float, float]:
    """Return a grid with a few cells to spare beyond these ends."""
    low, high = ends.tolist()
    width = (
        max(high - low, 1e-3 * float(np.ptp(np.quantile(values, [0.05, 0.95])))) or abs(high) or 1
    )
    scale = float(f"{1.95 * most / width:.3g}")
    return scale, -float(np.rint(scale * (low + high) / 2))


def _misled(values: Floats, thresholds: Floats, grid: tuple[float, float], most: int) -> float:
    """Sum the rows that change sides at each threshold, as a share of those on its smaller side."""
    scale, offset = grid
    last_left = np.floor(thresholds * scale + offset)
    rounded = np.where(last_left >= most, np.inf, (last_left + 0.5 - offset) / scale)
    before = values.searchsorted(thresholds, "right")
    after = values.searchsorted(np.where(last_left < -most, -np.inf, rounded))
    return float(np.sum(np.abs(after - before) / (np.minimum(before, len(values) - before) + 1)))
