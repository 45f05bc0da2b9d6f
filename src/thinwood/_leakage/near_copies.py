"""Rows that were made from other rows: by interpolation, by adding noise, or as sliding windows.

Each test looks for one way of making them. Merely lying close together is no sign of any, since the
rows of many ordinary tables do, and new rows will too.
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.neighbors import NearestNeighbors

from thinwood._leakage.time_order import MANY_VALUES, DistinctRows, ranks_of
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.rows import spread

_FEWEST_IN_A_CLASS, _MOST_PROBED, _PROBED_IN_ALL = 60, 300, 1200  # rows
_NEIGHBOURS = 24
_MOST_MEASUREMENTS, _ROWS_TO_FIND_THEM = 32, 4096
_RESTATED = 0.95  # of a column's variance
_ON_A_LINE, _TWINNED, _SHIFTED = 0.05, 0.45, 0.2  # shares of rows that independent ones stay below
_FEWEST_STEPS = 16  # of a column's precision
_GAP, _FEWEST_COLUMNS_FOR_TWINS = 2.5, 4
_RUN, _CODES_A_RADIAN = 5, 300  # cells, and how finely their shape is told
_FEWEST_APPENDED = 20


def near_copies(rows: DistinctRows, others: DistinctRows | None = None) -> str | None:
    """What makes many rows near copies of the others, or of one another, as a predicate."""
    probed = spread(len(rows.target), min(_MOST_PROBED, len(rows.target) // 5 + 1))
    unprobed = np.delete(rows.values, probed, axis=0) if others is None else others.values
    if _are_shifted(rows.values[probed], unprobed):
        return "are overlapping windows of one signal"
    others = others or rows
    measured = _measurements(others.values)
    strata = np.unique(rows.strata)
    n_probed = int(np.clip(_PROBED_IN_ALL / len(strata), _FEWEST_IN_A_CLASS, _MOST_PROBED))
    for stratum in strata if len(measured) > 1 else ():
        ours, theirs = (side.values[side.strata == stratum] for side in (rows, others))
        if len(theirs) < _FEWEST_IN_A_CLASS:
            continue
        ours = ours[spread(len(ours), n_probed)]
        if _are_interpolated(ours, theirs, measured):
            return "lie on straight lines between other rows, as those that SMOTE makes do"
        if _have_twins(ours[:, measured], theirs[:, measured]):
            return "are other rows with a little noise added"
    return None


def were_oversampled(target: Array, copies: Ints | None) -> bool:
    """Whether new rows of one class were appended until it was exactly as large as the largest.

    Unlike `near_copies`, this holds in a table of any size, and of columns with few values.
    """
    if target.dtype.kind == "f":
        return False
    starts = np.flatnonzero(np.diff(target.astype(np.int64), prepend=-1))
    lengths, counts = np.diff(starts, append=len(target)), np.bincount(target)
    longest = pd.Series(lengths).groupby(target[starts]).max()
    is_largest, appended = counts == counts.max(), lengths[-1]
    are_copies = copies is not None and (np.bincount(copies)[copies[-appended:]] > 1).all()
    return bool(
        is_largest[target[-1]]
        and max(2 * longest[np.flatnonzero(is_largest)].min(), _FEWEST_APPENDED) < appended
        and appended < counts.max()
        and not are_copies
    )


def _measurements(values: Floats) -> list[int]:
    """The columns of many values, less those that mostly restate earlier ones."""
    some, kept = values[spread(len(values), _ROWS_TO_FIND_THEM)], list[int]()
    found = np.flatnonzero(pd.DataFrame(some).nunique() > MANY_VALUES)[:_MOST_MEASUREMENTS]
    if len(found) < 2:
        return []
    correlations = [
        np.asarray(np.corrcoef(scale.T)) for scale in (some[:, found], ranks_of(some[:, found]))
    ]
    for column in range(len(found)):
        explained = (
            table[column, kept] @ np.linalg.solve(table[np.ix_(kept, kept)], table[kept, column])
            for table in correlations
        )
        if max(explained) < _RESTATED:
            kept.append(column)
    return list(found[kept])


def _offsets_of_nearest(rows: Floats, others: Floats) -> Floats:
    """(rows, neighbours, columns), nearest first. A row is not its own neighbour."""
    centre, finder = np.median(others, axis=0), NearestNeighbors(algorithm="brute")
    found = finder.fit(others - centre).kneighbors(rows - centre, _NEIGHBOURS + 1, False)
    offsets = others[found] - rows[:, None]
    is_another = offsets[:, :1].any(axis=2, keepdims=True)
    return np.asarray(np.where(is_another, offsets[:, :-1], offsets[:, 1:]))


def _have_twins(rows: Floats, others: Floats) -> bool:
    """Whether a few rows lie far nearer than any of the rest, yet differ in many columns."""
    deviation = np.where(np.ptp(others, axis=0) > 0, others.std(axis=0), 1)
    offsets = _offsets_of_nearest(rows / deviation, others / deviation)
    distances = np.linalg.norm(offsets, axis=2)
    has_gap = (distances[:, 1:] > _GAP * distances[:, :-1]).any(axis=1)
    differs = np.count_nonzero(offsets[:, 0], axis=1) >= _FEWEST_COLUMNS_FOR_TWINS
    return _clearly_above(has_gap & differs, _TWINNED)


def _are_interpolated(rows: Floats, others: Floats, measured: list[int]) -> bool:
    """Whether rows lie between two others far more often than chance would have it.

    Chance is measured on rows that keep one cell, and take the others from a neighbour.
    """
    offsets = _offsets_of_nearest(rows, others)[..., measured]  # SMOTE does not scale columns
    steps = np.diff(np.sort(others[:, measured], axis=0), axis=0)
    precision = np.where(steps > 0, steps, np.inf).min(axis=0)  # it rounds whole numbers
    offsets /= np.maximum(precision, 1e-6 * np.abs(rows[:, measured]).max(axis=0))
    widths, donor = np.ptp(offsets, axis=1, keepdims=True), offsets[:, [_NEIGHBOURS // 3]]
    mixed = offsets - donor * (widths < widths.max(axis=2, keepdims=True))
    on_a_line, by_chance = (np.array([*map(_lies_between, around)]) for around in (offsets, mixed))
    return _clearly_above(on_a_line, _ON_A_LINE + 3 * by_chance.mean())


def _lies_between(offsets: Floats) -> bool:
    """Whether the origin is on the segment between two of the points, to within one unit."""
    first, second = np.nonzero(np.triu(offsets @ offsets.T < 0))
    start, end = offsets[first], offsets[second]
    share = -(start * (end - start)).sum(axis=1) / np.square(end - start).sum(axis=1)
    fits = (np.abs(start + share[:, None] * (end - start)) <= 1).all(axis=1)
    # One column only fixes the place on the segment. The others must leave room to miss it.
    room = np.maximum(np.minimum(np.abs(start[fits]), np.abs(end[fits])), 1)
    return bool((np.log(room).sum(1) - np.log(room.max(1)) > np.log(_FEWEST_STEPS)).any())


def _are_shifted(rows: Floats, others: Floats) -> bool:
    """Whether a run of cells turns up in other rows, far more often elsewhere than in its place."""
    if rows.shape[1] <= _RUN or not len(others):
        return False
    runs, other_runs = _shapes_of_runs(rows), _shapes_of_runs(others)
    for place in spread(runs.shape[1], 4):
        codes, distinct = pd.factorize(runs[:, place])
        matches = pd.Index(distinct).get_indexer(other_runs.ravel()).reshape(other_runs.shape)
        is_found = np.zeros((len(distinct) + 1, runs.shape[1]), bool)  # the last is for no match
        is_found[matches, np.arange(runs.shape[1])] = True
        shares = is_found[codes].mean(axis=0)
        if _clearly_above(is_found[codes, shares.argmax()], _SHIFTED + 5 * shares[place]):
            return True
    return False


def _shapes_of_runs(values: Floats) -> Ints:
    """A code for each run of cells, which stays the same if its window is centred and scaled."""
    steps = np.diff(values, axis=1)
    turns = np.rint(_CODES_A_RADIAN * np.arctan2(steps[:, 1:], steps[:, :-1])).astype(np.int64)
    places = (7 * _CODES_A_RADIAN) ** np.arange(_RUN - 2)
    return np.asarray(sliding_window_view(turns, _RUN - 2, axis=1) @ places)


def _clearly_above(is_so: Bools, share: float) -> bool:
    error = np.sqrt((is_so.var() + 1 / len(is_so)) / len(is_so))
    return bool(is_so.mean() - 2 * error > share)
