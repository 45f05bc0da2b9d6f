"""Whether the order of rows ties them together, as it does in a time series.

A model that saw some of such rows has nearly seen their neighbours, so random folds and out-of-bag
votes flatter it. `target` holds class codes as unsigned integers, or regression values as floats.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import fft
from sklearn.metrics import pairwise_distances_argmin_min

from thinwood._leakage.copies import as_frame, row_hashes
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.dask.partitions import is_dask
from thinwood._utils.rows import spread, take_rows

MANY_VALUES = 20  # a column of more is a measurement

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS, _STRETCHES = 32_768, 1024, 2**23, 8
_MOST_COLUMNS = 256
_CORRELATION, _STANDARD_ERRORS = 0.4, 6  # windows that overlap by half have a correlation of 0.5
_FARTHER = 1.25
_OUT_OF_ORDER = 0.01  # of the steps in a column by which rows are sorted
_UNEXPLAINED = 0.2  # of its variance, below which a column only follows the sorted ones


class DistinctRows(NamedTuple):
    """Rows as finite numbers, in their order. Exact copies are kept together by other means."""

    values: Floats
    target: Array

    @classmethod
    def of(
        cls, X: Any, target: Array, transform: Callable[[Any], Any] = lambda rows: rows
    ) -> "DistinctRows":
        """Of a large table, a few unbroken stretches. `transform` gives the columns to test."""
        if is_dask(X):
            rows = _stretches(len(target), _FEWEST_ROWS)
        else:
            n_columns = as_frame(transform(take_rows(X, slice(1)))).shape[1]
            rows = _stretches(
                len(target), min(max(_MOST_CELLS // n_columns, _FEWEST_ROWS), _MOST_ROWS)
            )
        frame = as_frame(transform(take_rows(X, rows))).iloc[:, :_MOST_COLUMNS].infer_objects()
        columns = [
            column.to_numpy(np.float64, na_value=np.nan)
            if pd.api.types.is_numeric_dtype(column)
            else row_hashes(column) % MANY_VALUES
            for _, column in frame.items()
        ]
        values = np.nan_to_num(np.column_stack(columns).astype(np.float64), posinf=0, neginf=0)
        is_first = ~pd.Series(row_hashes(values)).duplicated().to_numpy()
        return cls(values[is_first], target[rows][is_first])

    @property
    def strata(self) -> Ints:
        """The class of each row. In regression all rows are of one."""
        return np.asarray(self.target * (self.target.dtype.kind != "f"), np.int64)


def _stretches(n_rows: int, most: int) -> Ints:
    length = most // _STRETCHES
    if n_rows <= length * _STRETCHES:
        return np.arange(n_rows)
    return np.asarray(spread(n_rows - length + 1, _STRETCHES)[:, None] + np.arange(length)).ravel()


def are_in_time_order(rows: DistinctRows) -> bool:
    """Whether rows resemble those that come shortly before them, beyond what sorting explains."""
    classes, is_regression = rows.strata, rows.target.dtype.kind == "f"
    ranks = ranks_of(np.column_stack(rows) if is_regression else rows.values)
    steps = np.nan_to_num(pd.DataFrame(ranks).groupby(classes).diff().to_numpy())
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    is_sorted = np.minimum(rises, falls) < _OUT_OF_ORDER * (rises + falls)
    # The codes of a sorted category need not rise. Rows are compared within it, as within a class.
    is_category = ~is_sorted & _sorted_category(ranks, classes)
    runs = pd.Series(steps[:, is_category].any(axis=1)).groupby(classes).cumsum().to_numpy()
    strata = classes * len(classes) + runs
    residuals = np.empty_like(ranks)
    for stratum in np.unique(strata):
        within = ranks[strata == stratum]
        residuals[strata == stratum] = _unexplained(within, within[:, is_sorted])
    # Unless rows are sorted by class, a model can tell a run of one class by its timestamps alone.
    if is_sorted.any() and np.count_nonzero(np.diff(classes)) > 3 * len(np.unique(classes)):
        is_commonest = np.array(classes[:, None] == np.bincount(classes).argmax(), np.float64)
        residuals = np.hstack([residuals, _unexplained(is_commonest, ranks[:, is_sorted])])
    return _is_autocorrelated(residuals[:, residuals.any(axis=0)])


def _sorted_category(ranks: Floats, classes: Ints) -> Bools:
    """The one column, or the one-hot columns, of few values that each come in one run in a class.

    Several such columns, such as a day and a month, rather tell the time.
    """
    counts = [np.unique(column, return_counts=True)[1] for column in ranks.T]
    n_values = np.array([len(of_column) for of_column in counts])
    n_changes = np.count_nonzero(np.diff(ranks[classes.argsort(kind="stable")], axis=0), axis=0)
    is_found = (n_values <= MANY_VALUES) & (n_changes <= (n_values + 1) * len(np.unique(classes)))
    is_found &= [len(ranks) - of_column.max() >= _STANDARD_ERRORS**2 for of_column in counts]
    return np.asarray(is_found & (is_found.sum() == 1 or (n_values[is_found] == 2).all()))


def lie_among(rows: DistinctRows, series: DistinctRows) -> bool:
    """Whether rows were picked from between those of a series, and not from another time.

    They are then as near to it as its own scattered rows are. A whole stretch would be farther.
    """
    n_rows = len(series.values)
    points, others = np.split(ranks_of(np.vstack([series.values, rows.values])), [n_rows])
    is_scattered = np.random.default_rng(0).random(n_rows) < 1 / 4
    is_stretch = np.arange(n_rows) * _STRETCHES // n_rows % 4 == 1

    def distance(probed: Floats, is_left_out: Bools) -> float:
        probed = probed[spread(len(probed), _FEWEST_ROWS // 2)]
        return float(np.median(pairwise_distances_argmin_min(probed, points[~is_left_out])[1]))

    near, far = (distance(points[held], held) for held in (is_scattered, is_stretch))
    return far > _FARTHER * near and distance(others, is_scattered) < near + (far - near) / 4


def ranks_of(values: Floats) -> Floats:
    return np.asarray(pd.DataFrame(values).rank(pct=True))


def _unexplained(columns: Floats, sorted_columns: Floats) -> Floats:
    """The residuals of a regression on the sorted columns, or zeros where they are very small."""
    columns, keys = (table - table.mean(axis=0) for table in (columns, sorted_columns))
    residuals = columns - keys @ np.linalg.lstsq(keys, columns)[0]
    return np.asarray(residuals * (residuals.var(0) > _UNEXPLAINED * columns.var(0) + 1e-12))


def _is_autocorrelated(series: Floats) -> bool:
    """Whether any column is, at any lag: several series may take turns, one row for each sensor."""
    n_lags = len(series) // 20 + 1
    length = fft.next_fast_len(len(series) + n_lags, real=True)
    products, squares = (
        fft.irfft(np.abs(fft.rfft(terms, length, axis=0)) ** 2, length, axis=0)[: n_lags + 1]
        for terms in (series, series**2)
    )
    # The error comes from the products themselves, so that one pair in a sparse column is no proof.
    is_clear = products[1:] > _STANDARD_ERRORS * np.sqrt(np.abs(squares[1:]))
    return bool((is_clear & (products[1:] > _CORRELATION * products[0])).any())
