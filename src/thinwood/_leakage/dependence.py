"""How rows depend on each other: as duplicates, as near copies, or by their order in time.

A model that saw some of such rows has nearly seen the others, so random folds and out-of-bag votes
flatter it. `target` holds class codes as unsigned integers, or regression values as floats.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import Finding, InputError, listing
from thinwood._utils.rows import (
    ROWS_FETCHED,
    as_frame,
    is_dask,
    row_hashes,
    spread,
    take_rows,
)

# Duplicates
_PLAUSIBLE = 0.05  # of the repeats seen: low, since related columns make more than are expected
_SHARED_BY_CHANCE = 0.05  # a few rows of most real tables turn up again, as they will in use

# Time order
_MANY_VALUES = 20  # a column of more is a measurement
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS, _STRETCHES = 32_768, 1024, 2**23, 8
_MOST_COLUMNS = 256
_CORRELATION, _STANDARD_ERRORS = 0.4, 6  # windows that overlap by half have a correlation of 0.5
_FARTHER = 1.25
_OUT_OF_ORDER = 0.01  # of the steps in a column by which rows are sorted
_UNEXPLAINED = 0.2  # of its variance, below which a column only follows the sorted ones

# Near copies
_FEWEST_IN_A_CLASS, _MOST_PROBED, _PROBED_IN_ALL = 60, 300, 1200  # rows
_NEIGHBOURS = 24
_MOST_MEASUREMENTS, _ROWS_TO_FIND_THEM = 32, 4096
_RESTATED = 0.95  # of a column's variance
_ON_A_LINE, _TWINNED, _SHIFTED = 0.05, 0.45, 0.2  # shares of rows that independent ones stay below
_FEWEST_STEPS = 16  # of a column's precision
_GAP, _FEWEST_COLUMNS_FOR_TWINS = 2.5, 4
_RUN, _CODES_A_RADIAN = 5, 300  # cells, and how finely their shape is told
_FEWEST_APPENDED = 20


class Duplicates:
    """`Duplicates` finds the equal rows of a table. A model that saw one copy has seen them all.

    Equal rows are no copies if they repeat by nature, as in a few columns of few values. New rows
    will repeat those too, so keeping them apart would make an estimate untrue.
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
    """Return the groups, joined wherever two hold copies of a row."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    n_nodes = 2 * len(groups)
    links = sparse.coo_array((np.ones(len(groups)), (groups, len(groups) + copies)), (n_nodes,) * 2)
    joined = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    # Rows that tie most groups together are common to the population, and no accident of copying.
    largest = np.bincount(joined).max()
    return groups if largest > max(len(groups) / 2, np.bincount(groups).max()) else joined


def _likely_to_repeat(X: Any, codes: Ints) -> Bools:
    """Tell for each code whether parts drawn from other rows could well repeat its row so often.

    The parts are single cells, or half rows, which keep most of a one-hot code together.
    """
    counts, first = np.bincount(codes), np.unique(codes, return_index=True)[1]
    tested = np.argsort(-counts, kind="stable")[: min(np.sum(counts > 1), ROWS_FETCHED)]
    others = spread(len(codes), ROWS_FETCHED)
    among_others = np.bincount(codes[others], minlength=len(counts))[tested]
    frame = as_frame(take_rows(X, np.concatenate([first[tested], others])))

    def chance(n_parts: int) -> Floats:
        product = np.ones(len(tested))
        for columns in np.array_split(np.arange(frame.shape[1]), min(n_parts, frame.shape[1])):
            parts = pd.factorize(row_hashes(frame.iloc[:, columns]))[0]
            alike = np.bincount(parts[len(tested) :], minlength=len(parts))[parts[: len(tested)]]
            product *= (alike - among_others) / np.maximum(len(others) - among_others, 1)
        return product

    expected = len(codes) * np.maximum(chance(2), chance(frame.shape[1]))
    is_plausible = expected >= _PLAUSIBLE * (counts[tested] - 1)
    likely = np.full(len(counts), is_plausible.mean() > 0.5)
    likely[tested] = is_plausible
    return likely


def shared_rows(choosing: Duplicates, validation: Duplicates, target: Array) -> Bools:
    """Mark the validation rows that must not score, being copies of rows that choose members."""
    # Where rows repeat by nature, meeting one again proves nothing.
    shared = np.isin(validation.hashes, choosing.hashes[~choosing.is_natural])
    shared &= choosing.is_natural.mean() < 2 * _SHARED_BY_CHANCE
    if np.array_equal(np.sort(choosing.hashes), np.sort(validation.hashes)):
        shared[:] = True
    if shared.mean() > 0.5:
        raise InputError(
            f"{shared.mean():.0%} of the validation rows are also in X. Pass "
            "other rows, or leave validation out to have X cross-validated."
        )
    # Oversampling before the split shares few of the rows, but most of a rare class.
    strata = np.zeros(len(target)) if target.dtype.kind == "f" else target
    is_many = pd.Series(shared).groupby(strata).mean().max() > _SHARED_BY_CHANCE
    return shared if is_many else np.zeros_like(shared)


def check_groups_apart(groups: Any, validation_groups: Any, certify: bool) -> list[Finding]:
    """Refuse groups that are on both sides, and return any notes for the summary."""
    if groups is not None and validation_groups is None:
        if certify:
            raise InputError(
                "X has groups, so a guarantee needs those of the validation rows too. Pass "
                "validation=(X, y, None, groups)."
            )
        return [Finding("validation_without_groups")]
    if groups is not None and (common := {*np.ravel(groups)} & {*np.ravel(validation_groups)}):
        raise InputError(
            f"The groups {listing(sorted(common))} are also in the validation rows, which would "
            "flatter the scores. Keep each group on one side."
        )
    return []


class DistinctRows(NamedTuple):
    """The distinct rows of a table, as finite numbers and in their order."""

    values: Floats
    target: Array

    @classmethod
    def of(
        cls, X: Any, target: Array, transform: Callable[[Any], Any] = lambda rows: rows
    ) -> "DistinctRows":
        """Read a table, or a few stretches of a large one. `transform` gives the columns."""
        most = _FEWEST_ROWS
        if not is_dask(X):
            n_columns = as_frame(transform(take_rows(X, slice(1)))).shape[1]
            most = min(max(_MOST_CELLS // n_columns, _FEWEST_ROWS), _MOST_ROWS)
        rows = _stretches(len(target), most)
        frame = as_frame(transform(take_rows(X, rows))).iloc[:, :_MOST_COLUMNS].infer_objects()
        columns = [
            column.to_numpy(np.float64, na_value=np.nan)
            if pd.api.types.is_numeric_dtype(column)
            else row_hashes(column) % _MANY_VALUES
            for _, column in frame.items()
        ]
        values = np.nan_to_num(np.column_stack(columns).astype(np.float64), posinf=0, neginf=0)
        is_first = ~pd.Series(row_hashes(values)).duplicated().to_numpy()
        return cls(values[is_first], target[rows][is_first])

    @property
    def strata(self) -> Ints:
        """Return the class of each row. In regression all rows are of one."""
        return np.asarray(self.target * (self.target.dtype.kind != "f"), np.int64)


class Dependence(NamedTuple):
    is_in_time_order: bool
    near_copies: Finding | None  # what makes many rows near copies of others


def how_rows_depend(rows: DistinctRows, target: Array, copies: Ints | None) -> Dependence:
    """Test rows that have no groups. `target` and `copies` are those of the whole table."""
    in_order = are_in_time_order(rows)
    if were_oversampled(target, copies):
        return Dependence(in_order, Finding("oversampled"))
    # Unbroken blocks keep the near copies of a series apart.
    return Dependence(in_order, None if in_order else near_copies(rows))


def _stretches(n_rows: int, most: int) -> Ints:
    length = most // _STRETCHES
    if n_rows <= length * _STRETCHES:
        return np.arange(n_rows)
    return np.asarray(spread(n_rows - length + 1, _STRETCHES)[:, None] + np.arange(length)).ravel()


def are_in_time_order(rows: DistinctRows) -> bool:
    """Return whether rows resemble those shortly before them, beyond what sorting explains."""
    classes, is_regression = rows.strata, rows.target.dtype.kind == "f"
    ranks = _ranks(np.column_stack(rows) if is_regression else rows.values)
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
    """Mark the one column, or the one-hot columns, whose few values each make one run in a class.

    Several such columns, such as a day and a month, rather tell the time.
    """
    counts = [np.unique(column, return_counts=True)[1] for column in ranks.T]
    n_values = np.array([len(of_column) for of_column in counts])
    n_changes = np.count_nonzero(np.diff(ranks[classes.argsort(kind="stable")], axis=0), axis=0)
    is_category = n_changes <= (n_values + 1) * len(np.unique(classes))
    is_category &= n_values <= _MANY_VALUES
    is_category &= [len(ranks) - of_column.max() >= _STANDARD_ERRORS**2 for of_column in counts]
    return np.asarray(is_category & (is_category.sum() == 1 or (n_values[is_category] == 2).all()))


def lie_among(rows: DistinctRows, series: DistinctRows) -> bool:
    """Return whether rows were picked from between those of a series, and not from another time.

    They are then as near to it as its own scattered rows are. A whole stretch would be farther.
    """
    n_rows = len(series.values)
    points, others = np.split(_ranks(np.vstack([series.values, rows.values])), [n_rows])
    is_scattered = np.random.default_rng(0).random(n_rows) < 1 / 4
    is_stretch = np.arange(n_rows) * _STRETCHES // n_rows % 4 == 1

    def distance(probed: Floats, is_left_out: Bools) -> float:
        probed = probed[spread(len(probed), _FEWEST_ROWS // 2)]
        return float(np.median(pairwise_distances_argmin_min(probed, points[~is_left_out])[1]))

    near, far = (distance(points[held], held) for held in (is_scattered, is_stretch))
    return far > _FARTHER * near and distance(others, is_scattered) < near + (far - near) / 4


def _ranks(values: Floats) -> Floats:
    return np.asarray(pd.DataFrame(values).rank(pct=True))


def _unexplained(columns: Floats, sorted_columns: Floats) -> Floats:
    """Return the residuals of a regression on the sorted columns, or zeros if they are tiny."""
    columns, keys = (table - table.mean(axis=0) for table in (columns, sorted_columns))
    residuals = columns - keys @ np.linalg.lstsq(keys, columns)[0]
    return np.asarray(residuals * (residuals.var(0) > _UNEXPLAINED * columns.var(0) + 1e-12))


def _is_autocorrelated(series: Floats) -> bool:
    """Test each column at every lag, since several series may take turns, one row a sensor."""
    n_lags = len(series) // 20 + 1
    length = fft.next_fast_len(len(series) + n_lags, real=True)
    products, squares = (
        fft.irfft(np.abs(fft.rfft(terms, length, axis=0)) ** 2, length, axis=0)[: n_lags + 1]
        for terms in (series, series**2)
    )
    # The error comes from the products themselves, so that one pair in a sparse column is no proof.
    is_clear = products[1:] > _STANDARD_ERRORS * np.sqrt(np.abs(squares[1:]))
    return bool((is_clear & (products[1:] > _CORRELATION * products[0])).any())


def near_copies(rows: DistinctRows, others: DistinctRows | None = None) -> Finding | None:
    """Find what makes many rows near copies of the others, or of one another.

    Each test looks for one way of making them. Merely lying close together is no sign of any,
    since the rows of many ordinary tables do, and new rows will too.
    """
    probed = spread(len(rows.target), min(_MOST_PROBED, len(rows.target) // 5 + 1))
    unprobed = np.delete(rows.values, probed, axis=0) if others is None else others.values
    if _are_shifted(rows.values[probed], unprobed):
        return Finding("overlapping_windows")
    others = others or rows
    measured = _measurements(others.values)
    strata = np.unique(rows.strata)
    n_probed = int(np.clip(_PROBED_IN_ALL / len(strata), _FEWEST_IN_A_CLASS, _MOST_PROBED))
    for stratum in strata if len(measured) > 1 else ():
        tested, sources = (side.values[side.strata == stratum] for side in (rows, others))
        if len(sources) < _FEWEST_IN_A_CLASS:
            continue
        tested = tested[spread(len(tested), n_probed)]
        if _are_interpolated(tested, sources, measured):
            return Finding("interpolated")
        if _have_twins(tested[:, measured], sources[:, measured]):
            return Finding("noisy_copies")
    return None


def were_oversampled(target: Array, copies: Ints | None) -> bool:
    """Return whether new rows of one class were appended until it just equalled the largest.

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
    """Return the columns of many values, less those that mostly restate earlier ones."""
    some, kept = values[spread(len(values), _ROWS_TO_FIND_THEM)], list[int]()
    varied = np.flatnonzero(pd.DataFrame(some).nunique() > _MANY_VALUES)[:_MOST_MEASUREMENTS]
    if len(varied) < 2:
        return []
    some = some[:, varied]
    correlations = [np.asarray(np.corrcoef(scale.T)) for scale in (some, _ranks(some))]
    for column in range(len(varied)):
        explained = (
            table[column, kept] @ np.linalg.solve(table[np.ix_(kept, kept)], table[kept, column])
            for table in correlations
        )
        if max(explained) < _RESTATED:
            kept.append(column)
    return list(varied[kept])


def _offsets_of_nearest(rows: Floats, others: Floats) -> Floats:
    """Return offsets of shape (rows, neighbours, columns), nearest first, skipping the row."""
    centre, finder = np.median(others, axis=0), NearestNeighbors(algorithm="brute")
    nearest = finder.fit(others - centre).kneighbors(rows - centre, _NEIGHBOURS + 1, False)
    offsets = others[nearest] - rows[:, None]
    is_another = offsets[:, :1].any(axis=2, keepdims=True)
    return np.asarray(np.where(is_another, offsets[:, :-1], offsets[:, 1:]))


def _have_twins(rows: Floats, others: Floats) -> bool:
    """Return whether a few rows lie far nearer than any of the rest, yet differ in many columns."""
    deviation = np.where(np.ptp(others, axis=0) > 0, others.std(axis=0), 1)
    offsets = _offsets_of_nearest(rows / deviation, others / deviation)
    distances = np.linalg.norm(offsets, axis=2)
    has_gap = (distances[:, 1:] > _GAP * distances[:, :-1]).any(axis=1)
    differs = np.count_nonzero(offsets[:, 0], axis=1) >= _FEWEST_COLUMNS_FOR_TWINS
    return _clearly_above(has_gap & differs, _TWINNED)


def _are_interpolated(rows: Floats, others: Floats, measured: list[int]) -> bool:
    """Return whether rows lie between two others far more often than chance would have it.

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
    """Return whether the origin is on the segment between two of the points, to within one unit."""
    first, second = np.nonzero(np.triu(offsets @ offsets.T < 0))
    start, end = offsets[first], offsets[second]
    share = -(start * (end - start)).sum(axis=1) / np.square(end - start).sum(axis=1)
    fits = (np.abs(start + share[:, None] * (end - start)) <= 1).all(axis=1)
    # One column only fixes the place on the segment. The others must leave room to miss it.
    room = np.maximum(np.minimum(np.abs(start[fits]), np.abs(end[fits])), 1)
    return bool((np.log(room).sum(1) - np.log(room.max(1)) > np.log(_FEWEST_STEPS)).any())


def _are_shifted(rows: Floats, others: Floats) -> bool:
    """Return whether a run of cells recurs in other rows, far more often shifted than in place."""
    if rows.shape[1] <= _RUN or not len(others):
        return False
    runs, other_runs = _shapes_of_runs(rows), _shapes_of_runs(others)
    for place in spread(runs.shape[1], 4):
        codes, distinct = pd.factorize(runs[:, place])
        matches = pd.Index(distinct).get_indexer(other_runs.ravel()).reshape(other_runs.shape)
        is_matched = np.zeros((len(distinct) + 1, runs.shape[1]), bool)  # the last is for no match
        is_matched[matches, np.arange(runs.shape[1])] = True
        shares = is_matched[codes].mean(axis=0)
        if _clearly_above(is_matched[codes, shares.argmax()], _SHIFTED + 5 * shares[place]):
            return True
    return False


def _shapes_of_runs(values: Floats) -> Ints:
    """Give each run of cells a code, which stays the same if its window is centred and scaled."""
    steps = np.diff(values, axis=1)
    turns = np.rint(_CODES_A_RADIAN * np.arctan2(steps[:, 1:], steps[:, :-1])).astype(np.int64)
    places = (7 * _CODES_A_RADIAN) ** np.arange(_RUN - 2)
    return np.asarray(sliding_window_view(turns, _RUN - 2, axis=1) @ places)


def _clearly_above(is_so: Bools, share: float) -> bool:
    error = np.sqrt((is_so.var() + 1 / len(is_so)) / len(is_so))
    return bool(is_so.mean() - 2 * error > share)
