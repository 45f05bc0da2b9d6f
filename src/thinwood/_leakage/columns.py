"""Columns of saved predictions that were made from the target, such as a residual.

A column is told by an identity that holds to the last written digit, or by following the other
members' errors far more closely than the target. It is never told by its accuracy.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import xlogy
from scipy.stats import rankdata

from thinwood._utils.arrays import Floats
from thinwood._utils.errors import Finding, InputError, listing

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 30, 2000, 2**21
_MOST_CLASSES = 20
_FEWEST_UNLIKE = 8  # rows that differ from a column's usual value; fewer may agree by chance
_LOOSEST = 0.02  # of a column's spread, however coarsely it was rounded
_FINEST = 1e-6  # of a float32's step, for the arithmetic that made a column of float64
_NEARLY = 0.85  # a correlation
_OTHER_LEVEL = 0.25  # of the target's spread
_OUT_OF_REACH = 0.05, 20  # the share and count of rows that the best other member gets wrong
_NAMED_AS_ERROR = re.compile(
    r"(?i)resid|err|diff|delta|loss|correct|wrong|(\b|_)(res|hit|miss|ok)(\b|_)"
)

_SCALES: tuple[Callable[[Floats], Floats], ...] = (np.asarray, np.log, np.log1p, np.sqrt, rankdata)
_ERRORS: dict[str, Callable[[Floats, Floats], Any]] = {
    "residual": lambda y, p: y - p,
    "absolute error": lambda y, p: np.abs(y - p),
    "squared error": lambda y, p: (y - p) ** 2,
    "relative error": lambda y, p: p / y,
    "absolute relative error": lambda y, p: np.abs(p / y - 1),
    "log-loss": lambda y, p: xlogy(y, p) + xlogy(1 - y, 1 - p),
    "correctness": lambda y, p: 1.0 * (np.abs(y - p) < 0.5),
}


def n_rows_tested(n_rows: int, n_columns: int) -> int:
    return min(n_rows, _MOST_ROWS, max(_MOST_CELLS // n_columns, 2 * _FEWEST_ROWS))


def leaking_columns(table: pd.DataFrame, y: Any, may_be_perfect: bool) -> dict[int, Finding]:
    """Say what each leaking column is, by position. Members are perfect on training rows."""
    if len(table) < _FEWEST_ROWS or table.shape[1] < 2:
        return {}
    with np.errstate(all="ignore"):
        columns, target = _as_numbers(table, pd.Series(y))
        copies = _copies(columns, target)
        are_leaks = not may_be_perfect and _are_beyond_members(copies, columns, target)
        leaks = dict.fromkeys(copies if are_leaks else (), Finding("copy_of_target"))
        rest = np.setdiff1d(np.flatnonzero(columns.std(axis=0) > 0), copies)
        errors = _errors(columns[:, rest], target, list(table.columns[rest]))
    return dict(sorted((leaks | {int(rest[at]): leak for at, leak in errors.items()}).items()))


def _as_numbers(table: pd.DataFrame, y: pd.Series) -> tuple[Floats, Floats]:
    """Convert both to numbers. Labels become class codes, unless they are several numbers."""
    cells, target = table.to_numpy(), y.to_numpy()
    if cells.dtype.kind not in "fiub":
        cells = cells.astype(object)
    if y.dtype.kind not in "fiu" or y.nunique() == 2:
        target, classes = pd.factorize(y, sort=True)
        codes = pd.Index(classes, object).get_indexer(cells.ravel().astype(object))
        codes = codes.reshape(cells.shape)
        cells = np.where((codes >= 0).all(axis=0), codes, cells)
    numbers = pd.to_numeric(cells.ravel(), errors="coerce").reshape(cells.shape)
    return np.asarray(numbers, np.float64), np.asarray(target, np.float64)


def _copies(columns: Floats, target: Floats) -> list[int]:
    copies = set()
    for scale in _SCALES:
        slack = np.abs(scale(target + _rounding(target)) - scale(target))
        for at in np.flatnonzero(np.abs(_correlations(columns, scale(target))) > 1 - _LOOSEST**2):
            if _is_rescaled(columns[:, at], scale(target), slack):
                copies.add(int(at))
    return sorted(copies)


def _are_beyond_members(copies: list[int], columns: Floats, target: Floats) -> bool:
    """Return whether no member could be so exact. On easy rows, some may get every class right."""
    if len(copies) in (0, columns.shape[1]):
        return False
    if len(np.unique(target)) > _MOST_CLASSES and (columns % 1 > 0).any():
        return True
    n_wrong = (~(np.abs(np.delete(columns, copies, 1) - target[:, None]) < 0.5)).sum(axis=0)
    share, count = _OUT_OF_REACH
    return len(copies) == 1 and bool(n_wrong.min() >= max(share * len(target), count))


def _errors(columns: Floats, target: Floats, names: list[Any]) -> dict[int, Finding]:
    if len(names) < 2:
        return {}
    pairs = _exact_errors(columns, target)
    error_of = {
        (at, of): Finding("error_of_column", error=what, column=names[of])
        for (at, of), what in pairs.items()
    }
    leaks = {at: error_of[at, of] for at, of in pairs if (of, at) not in pairs}
    others = np.delete(columns, list({at for pair in pairs for at in pair}), axis=1)
    is_named = [bool(_NAMED_AS_ERROR.search(str(name))) for name in names]
    offsets = np.abs(columns.mean(axis=0) - target.mean()) / target.std()
    for (at, of), what in pairs.items():
        if (of, at) not in pairs or at in leaks or of in leaks:
            continue
        # Each is the other's residual, so something else must show which one is the member.
        signs = [is_named[at] - is_named[of], int((offsets[at] - offsets[of]) / _OTHER_LEVEL)]
        if others.size:
            agreement = np.abs(_correlations(columns[:, [at, of]], np.median(others, axis=1)))
            signs.append(int((agreement[1] - agreement[0]) / _OTHER_LEVEL))
        if not any(signs):
            raise InputError(
                f"Of the columns {listing([names[at], names[of]])}, one is the {what} of the "
                "other, so it was made from the target. Leave that one out (--ignore on the "
                "command line)."
            )
        if next(filter(None, signs)) > 0:
            leaks[at] = error_of[at, of]
    # The model that an error belongs to may be absent, but its predictions resemble the others.
    rest = np.setdiff1d(np.arange(len(names)), list(leaks))
    is_suspect = (np.array(is_named) | (offsets > _OTHER_LEVEL))[rest]
    unexplained = 1 - np.abs(_correlations(columns[:, rest], target))
    for error in _ERRORS.values() if not is_suspect.all() else ():
        usual = error(target, np.median(columns[:, rest[~is_suspect]], axis=1))
        alike = np.abs(_correlations(columns[:, rest], usual))
        for at in rest[is_suspect & (alike > _NEARLY) & (1 - alike < unexplained / 2)]:
            leaks.setdefault(int(at), Finding("error_of_some_model"))
    return leaks


def _exact_errors(columns: Floats, target: Floats) -> dict[tuple[int, int], str]:
    """Name the error for each column and member that have one. Projections find pairs to test."""
    projection = np.random.default_rng(0).normal(size=(8, len(target))) / np.sqrt(len(target))
    points, pairs = (projection @ _standardised(columns)).T, dict[tuple[int, int], str]()
    tree = KDTree(np.vstack([points, -points]))
    for what, error in _ERRORS.items():
        errors = error(target[:, None], columns)
        usable = np.flatnonzero(errors.std(axis=0) > 0)
        projected = (projection @ _standardised(errors[:, usable])).T
        near = tree.query_ball_point(projected, 10 * _LOOSEST)
        for of, candidates in zip(usable.tolist(), near, strict=True):
            for at in {at % len(points) for at in candidates} - {of}:
                step = _rounding(columns[:, of]) + _rounding(target)
                moved = (error(target, columns[:, of] + sign * step) for sign in (-1, 1))
                slack = np.fmax(*(np.abs(end - errors[:, of]) for end in moved))
                if _is_rescaled(columns[:, at], errors[:, of], slack):
                    pairs.setdefault((at, of), what)
    return pairs


def _is_rescaled(column: Floats, source: Floats, slack: Floats) -> bool:
    """Say whether a column is linear in `source`, whose cells may each be off by their `slack`."""
    if np.count_nonzero(column != np.median(column)) < _FEWEST_UNLIKE:
        return False
    slope, level = np.polyfit(source - source.mean(), column, 1)
    gaps = np.abs(column - slope * (source - source.mean()) - level)
    allowed = _rounding(column) + np.abs(slope) * (slack + np.median(slack))
    return bool((gaps <= allowed).all() and gaps.std() <= _LOOSEST * column.std())


def _rounding(column: Floats) -> float:
    """Return the step of a column's last written digit. Whole numbers are exact."""
    least = float(np.abs(column).max() * np.finfo(np.float32).eps)
    narrow, some = column[:_FEWEST_ROWS].astype(np.float32), column[:_FEWEST_ROWS]
    is_narrow = (narrow == some).all() or (narrow.astype(str).astype(np.float64) == some).all()
    least *= 1 if is_narrow else _FINEST
    digits = next((n for n in range(13) if np.array_equal(column.round(n), column)), 0)
    return max(10.0**-digits if digits else 0.0, least)


def _standardised(columns: Floats) -> Floats:
    return np.asarray((columns - columns.mean(axis=0)) / columns.std(axis=0))


def _correlations(columns: Floats, other: Floats) -> Floats:
    return np.nan_to_num(_standardised(other) @ _standardised(columns) / len(other))
