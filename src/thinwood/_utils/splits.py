"""Dividing rows: into folds for cross-fitting, and into buckets for the jackknife.

`target` holds class codes as unsigned integers, or regression values as floats.
"""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.checks import as_column
from thinwood._utils.errors import InputError, InputTypeError, reason
from thinwood._utils.rows import is_dask

N_FOLDS = 5
MOST_FOLDS = 100


class Split(NamedTuple):
    train: Bools
    test: Bools


def check_groups(groups: Any, name: str, n_rows: int) -> Ints | None:
    """Return group codes from 0, or None if no two rows share a group."""
    if groups is None:
        return None
    codes, names = pd.factorize(as_column(groups, name, n_rows))
    if len(names) < 2:
        raise InputError(f"{name} puts every row in one group, so none can be held out.")
    return None if len(names) == n_rows else np.asarray(codes, np.int64)


def assign_folds(target: Array, groups: Ints | None, n_folds: int, seed: int) -> Ints:
    """Give each row a number below `n_folds`, the same throughout a group.

    Rows are sorted by their target and dealt in turn, so even the rarest class is spread evenly.
    """
    strata = target
    if groups is not None:
        by_class = target.dtype.kind == "u"
        if by_class:  # a group counts as its rarest class
            strata = np.bincount(target).argsort(kind="stable").argsort()[target]
        strata = pd.Series(strata).groupby(groups).agg("min" if by_class else "mean").to_numpy()
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(strata))
    turns = np.tile(np.arange(n_folds), (-(-len(strata) // n_folds), 1))
    turns[:-1] = rng.permuted(turns[:-1], axis=1) if target.dtype.kind == "f" else turns[:-1]
    folds = np.empty(len(strata), np.int64)
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = turns.ravel()[: len(strata)]
    return folds if groups is None else folds[groups]


def share_of_the_way(target: Array, groups: Ints | None) -> Floats:
    """Return how far through the rows each one is, from 0 to below 1, by its group's start.

    Where a class is absent from the first or the last third, each class is gone through by itself.
    """
    shares = np.arange(len(target)) / len(target)
    if target.dtype.kind != "f":
        by_class = pd.Series(shares).groupby(target)
        if by_class.min().max() >= 1 / 3 or by_class.max().min() < 2 / 3:
            shares = np.asarray(by_class.cumcount() / by_class.transform("size"))
    if groups is None:
        return shares
    return np.asarray(pd.Series(shares).groupby(groups).transform("min"))


def k_fold(
    target: Array, groups: Ints | None, n_folds: int, seed: int, in_order: bool = False
) -> list[Split]:
    """Split the rows into folds. `in_order` makes each fold an unbroken block."""
    if in_order:
        fold = (n_folds * share_of_the_way(target, groups)).astype(np.int64)
    else:
        fold = assign_folds(target, groups, n_folds, seed)
    return [Split(fold != index, fold == index) for index in np.unique(fold)]


def check_cv(cv: Any, X: Any, y: Any, groups: Any, n_rows: int) -> int | list[Split]:
    """Return a number of folds, or the splits of a user's splitter or list."""
    if cv is None or (isinstance(cv, Integral) and int(cv) >= 2):
        return N_FOLDS if cv is None else int(cv)
    needed = (
        "Pass a number of folds from 2 up, a splitter, each row's fold, or (train, test) positions."
    )
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        refusal = InputError if isinstance(cv, Integral) else InputTypeError
        raise refusal(f"cv is {cv!r}. {needed}")
    if isinstance(cv, list | np.ndarray | pd.Series) and len(cv) and np.isscalar(next(iter(cv))):
        cv = _of_fold_numbers(as_column(cv, "cv", n_rows))
    splits, X = [], np.empty((n_rows, 0)) if is_dask(X) else X
    try:
        for train, test in cv.split(X, y, groups) if hasattr(cv, "split") else cv:
            splits.append(Split(np.zeros(n_rows, bool), np.zeros(n_rows, bool)))
            splits[-1].train[train], splits[-1].test[test] = True, True
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"cv cannot split these rows: {reason(error)}. {needed}") from error
    if not splits or not all(rows.any() for split in splits for rows in split):
        raise InputError(f"cv gave no split, or one with an empty side. {needed}")
    codes = check_groups(groups, "groups", n_rows)
    units = np.arange(n_rows) if codes is None else codes
    if any(np.isin(units[split.test], units[split.train]).any() for split in splits):
        raise InputError(
            f"cv puts a {'row' if codes is None else 'group'} on both sides of a split, which "
            "would flatter the scores. Use a splitter that keeps them apart, such as GroupKFold."
        )
    return splits


def _of_fold_numbers(folds: Array) -> list[tuple[Ints, Ints]]:
    """Split by each row's fold. As in PredefinedSplit, the fold -1 is never held out."""
    numbers = pd.Series(folds).drop_duplicates().sort_values()
    held = [folds == number for number in numbers if number != -1]
    if len(held) > MOST_FOLDS:
        raise InputError(f"cv has {len(held):,} different folds. Pass at most {MOST_FOLDS}.")
    return [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held]


def hold_out(
    target: Array, groups: Ints | None, share: float, seed: int, in_order: bool = False
) -> Bools:
    """Mark about `share` of the rows, in whole groups. `in_order` takes the last ones."""
    if in_order:
        return share_of_the_way(target, groups) >= 1 - share
    folds = assign_folds(target, groups, 60, seed)
    # Every so many folds rather than the first so many, which keeps rare classes on both sides.
    return np.asarray(np.floor((folds + 1) * share + 1e-9) > np.floor(folds * share + 1e-9))


def without_copies(splits: list[Split], copies: Ints) -> list[Split]:
    """Return a user's splits, less the test rows that have a copy on the other side."""
    apart = [Split(train, test & ~np.isin(copies, copies[train])) for train, test in splits]
    if not all(split.test.any() for split in apart):
        raise InputError(
            "cv has a split whose every test row has a copy among the training rows. Pass a "
            "number of folds, which keeps copies together."
        )
    return apart


def thinned(target: Array, most: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return at most so many rows, sparing rare classes, and how many each one stands for."""
    strata = np.zeros(len(target), np.int64) if target.dtype.kind == "f" else target
    counts = np.bincount(strata)
    caps = np.arange(1, min(counts.max(), most) + 1)
    totals = sum(np.minimum(count, caps) for count in counts)
    kept = np.minimum(counts, max(int(np.searchsorted(totals, most, "right")), 1))
    drawn = [
        rng.choice(np.flatnonzero(strata == code), count, replace=False)
        for code, count in enumerate(kept)
    ]
    chosen = np.sort(np.concatenate(drawn))
    return chosen, (counts / np.maximum(kept, 1))[strata[chosen]]
