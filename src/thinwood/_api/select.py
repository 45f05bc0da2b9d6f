"""`thinwood.select`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import SelectResult
from thinwood._data.goal import check_goal
from thinwood._data.saved_dataset import SavedDataset
from thinwood._data.settings import Settings
from thinwood._leakage.columns import leaking_columns, n_rows_tested
from thinwood._pool.saved import as_table
from thinwood._search.search import search
from thinwood._search.selection import MemberSelection
from thinwood._utils.arrays import usual_errors
from thinwood._utils.checks import as_column, check_members
from thinwood._utils.errors import InputError
from thinwood._utils.rows import is_dask, spread, take_rows
from thinwood.methods import Method


@with_shared_parameters
@usual_errors()
def select(
    predictions: Any,
    y: Any,
    *,
    method: str | Method = "auto",
    size: int | float | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    threshold: float | None = None,
    pos_label: Any = None,
    kind: str = "auto",
    classes: Any = None,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> SelectResult:
    """Choose and blend models from their saved predictions alone.

    With no size, this is the smallest blend within `tolerance` of the plain average. For the best
    blend, use ``method="linear"``, or ``method="greedy"`` where it must be an average.

    Parameters
    ----------
    predictions : array or DataFrame
        (rows, members) labels, values or probabilities of the second class, or (rows, members,
        classes) probabilities. A DataFrame's columns name the members, or (member, class) pairs.
        It may be Dask's, and then stays in its partitions.
        A column with a name such as "fold" is no member, and sets the folds. One that was made
        from `y`, such as a residual, is named in the summary and left out.
    y : array of shape (rows,)
        The targets.
    method : str or Method, default "auto"
        "linear", one of `thinwood.methods.names`, or a configured `thinwood.methods.Method`.
    {size, metric, tolerance, confidence, threshold, pos_label}
    kind : {"auto", "labels", "probabilities", "scores", "values"}, default "auto"
        "auto" reads predictions that take only the values of `y` as labels, and a metric for
        regression as a sign of values. Scores are any numbers that rank rows, such as logits, and
        need a ranking metric. Under one, numbers that are no probabilities are read so.
    classes : array, optional
        All classes, in the order of the probabilities. By default those of `y`, sorted.
    rows : {"auto", "training", "unseen"}, default "auto"
        Whether these rows trained the members. "auto" takes them for out-of-fold predictions,
        but a `confidence` needs you to say "unseen".
    validation : tuple, optional
        ``(predictions, y)`` of other rows. They score the result and may set its size, but choose
        no member.
    {sample_weight, groups, cv, random_state, n_jobs}

    Returns
    -------
    SelectResult
        Print it for a summary. Its ``combine`` blends predictions for new rows.

    Raises
    ------
    InputError
        If the predictions cannot be read as `kind`, or do not match `y`.
    NoEstimateError
        If the size is to come from a tolerance, but the rows trained the members.

    See Also
    --------
    thinwood.prune : Choose among the members of a fitted ensemble.
    thinwood.methods.Linear : Signed weights and an intercept.
    thinwood.methods.Greedy : The best weighted average.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004), "Ensemble selection from libraries of
    models", for ``method="greedy"``.

    Examples
    --------
    >>> votes = [["a", "b", "a"], ["b", "b", "a"], ["b", "a", "b"]]
    >>> result = select(votes, ["a", "b", "b"], method="epic", size=1)
    >>> result.members
    array([0])
    >>> result.combine([["b", "a", "a"]]).tolist()
    ['b']
    """
    settings = Settings.of(locals())
    data = _without_leaks(predictions, y, settings)
    goal = check_goal(settings, data.sample.n_members)
    return SelectResult(search(MemberSelection(data), goal), data)


def _without_leaks(predictions: Any, y: Any, settings: Settings) -> SavedDataset:
    """Columns that were made from the target are named, and left out."""
    if is_dask(predictions):  # whose rows meet their targets only in the data set
        data = SavedDataset(predictions, y, settings)
        target, classes = data.sample.target, data.sample.outputs.classes
        if leaks := _leaks(data.X, target if classes is None else classes[target], settings):
            raise InputError(f"{' '.join(leaks.values())} Leave out what is no member.")
        return data
    is_table = isinstance(predictions, pd.DataFrame | dict) or is_dask(y)
    table = predictions if is_table else as_table(predictions)
    if not (leaks := _leaks(table, y, settings)):
        return SavedDataset(predictions, y, settings)
    width = table.shape[1]
    kept = np.setdiff1d(np.arange(width), list(leaks))

    def members(rows: Any) -> Any:
        if isinstance(rows, pd.DataFrame):
            return rows.iloc[:, kept] if rows is table or not is_table else rows
        return np.asarray(rows)[:, kept] if np.shape(rows)[1:] == (width,) else rows

    if isinstance(held_out := settings.validation, tuple | list) and held_out:
        settings = replace(settings, validation=(members(held_out[0]), *held_out[1:]))
    data = SavedDataset(members(table), y, settings)
    data.positions = kept if data.positions is None else kept[data.positions]
    data.saved = replace(data.saved, given=(width, tuple(data.positions.tolist())))
    data.notes += [f"{leak} It was left out." for leak in leaks.values()]
    return data


def _leaks(table: Any, y: Any, settings: Settings) -> dict[int, str]:
    """By position, a sentence on each. Input of a wrong shape is left to the data set to refuse."""
    is_flat = (
        getattr(table, "ndim", 0) == 2 and getattr(getattr(table, "columns", 0), "nlevels", 1) == 1
    )
    if not is_flat or is_dask(y) or not table.shape[1] or np.shape(y)[:1] != table.shape[:1]:
        return {}
    check_members(table.shape[1])
    rows = spread(len(table), n_rows_tested(*table.shape))
    some = pd.DataFrame(cells := take_rows(table, rows))
    # A bare array of labels is a matrix of votes, in which one member may well be perfect.
    if isinstance(cells, np.ndarray) and (cells.dtype.kind != "f" or not (cells % 1).any()):
        return {}
    found = leaking_columns(some, as_column(y, "y", len(table))[rows], settings.rows == "training")
    names = some.columns.tolist()
    return {
        at: f"The column {names[at]!r} is {what}, and so no prediction."
        for at, what in found.items()
    }
