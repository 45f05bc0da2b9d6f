"""Building a dataset from members' saved predictions, in place of a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy.special import expit

from thinwood._data.dataset import CheckedRows, Dataset, RawRows, assemble, with_callers_decision
from thinwood._data.settings import Settings
from thinwood._leakage.columns import leaking_columns, n_rows_tested
from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.registry import is_for_ranking, is_for_regression, metrics_for
from thinwood._metrics.task import Task
from thinwood._pool.combiner import BlendCombiner
from thinwood._pool.sample import Outputs, RemoteOutputs
from thinwood._pool.saved import (
    IF_LOGITS,
    SavedFormat,
    are_scores,
    as_table,
    fold_column,
    read_saved,
)
from thinwood._utils.arrays import Array
from thinwood._utils.checks import as_column, check_jobs, check_members, require_variety
from thinwood._utils.errors import Finding, InputError, InputTypeError, unknown_name
from thinwood._utils.rows import is_dask, some_rows, spread, take_rows

_OVERLAPS = {
    "auto": TrainOverlap("unseen", Finding("out_of_fold")),
    "unseen": TrainOverlap("unseen", Finding("declared"), is_settled=True),
    "training": TrainOverlap("training", Finding("declared")),
}


def dataset_from_predictions(X: Any, y: Any, settings: Settings) -> tuple[Dataset, SavedFormat]:
    """Return the dataset, and the form in which later predictions must come.

    Columns that were made from the target are named, and left out.
    """
    if is_dask(X):  # whose rows meet their targets only in the dataset
        data, saved = _without_fold_column(X, y, settings)
        target, classes = data.sample.target, data.task.classes
        if leaks := _leaks(data.X, target if classes is None else classes[target], settings):
            raise InputError(Finding("leaks_in_partitions", leaks=list(leaks.values())))
        return data, saved
    is_table = isinstance(X, pd.DataFrame | dict) or is_dask(y)
    table = X if is_table else as_table(X)
    if not (leaks := _leaks(table, y, settings)):
        return _without_fold_column(X, y, settings)
    width = table.shape[1]
    kept = np.setdiff1d(np.arange(width), list(leaks))

    def members(rows: Any) -> Any:
        if isinstance(rows, pd.DataFrame):
            return rows.iloc[:, kept] if rows is table or not is_table else rows
        return np.asarray(rows)[:, kept] if np.shape(rows)[1:] == (width,) else rows

    if isinstance(held_out := settings.validation, tuple | list) and held_out:
        settings = replace(settings, validation=(members(held_out[0]), *held_out[1:]))
    data, saved = _without_fold_column(members(table), y, settings)
    positions = kept if data.positions is None else kept[data.positions]
    findings = [*data.findings, *(Finding("leak_left_out", leak=leak) for leak in leaks.values())]
    saved = replace(saved, layout=(width, tuple(positions.tolist())))
    return data.updated(positions=positions, findings=findings), saved


def _leaks(table: Any, y: Any, settings: Settings) -> dict[int, Finding]:
    """Return the columns that leak the target, by position. A wrong shape is refused later."""
    n_levels = getattr(getattr(table, "columns", None), "nlevels", 1)
    is_flat = getattr(table, "ndim", 0) == 2 and n_levels == 1
    if not is_flat or is_dask(y) or not table.shape[1] or np.shape(y)[:1] != table.shape[:1]:
        return {}
    check_members(table.shape[1])
    rows = spread(len(table), n_rows_tested(*table.shape))
    frame = pd.DataFrame(cells := take_rows(table, rows))
    # A bare array of labels is a matrix of votes, in which one member may well be perfect.
    if isinstance(cells, np.ndarray) and (cells.dtype.kind != "f" or not (cells % 1).any()):
        return {}
    if settings.kind == "logits":  # errors are made from probabilities, and are never below -1
        frame = frame.apply(lambda z: expit(z) if z.dtype.kind == "f" and z.min() < -1 else z)
    leaks = leaking_columns(frame, as_column(y, "y", len(table))[rows], settings.rows == "training")
    names = frame.columns.tolist()
    return {at: Finding("leak", column=names[at], what=what) for at, what in leaks.items()}


def _without_fold_column(X: Any, y: Any, settings: Settings) -> tuple[Dataset, SavedFormat]:
    name = fold_column(X) if isinstance(X, pd.DataFrame) and X.shape[1] > 1 else None
    if name is None:
        return _dataset(X, y, settings)
    sets_folds = settings.cv is None and X[name].nunique() > 1
    settings = replace(settings, cv=X[name]) if sets_folds else settings
    data, saved = _dataset(X.drop(columns=name), y, settings)
    finding = Finding("fold_column" if sets_folds else "unused_fold_column", column=name)
    positions = np.flatnonzero(X.columns != name)
    return data.updated(positions=positions, findings=[*data.findings, finding]), saved


def _dataset(X: Any, y: Any, settings: Settings) -> tuple[Dataset, SavedFormat]:
    rows = RawRows.for_fitting(X, y, settings)
    rows.check_paired(are_predictions=True)
    saved, outputs = _read(rows, settings)
    sample = rows.as_sample(outputs, is_labelled=True, n_jobs=settings.n_jobs)
    require_variety(sample.target, outputs.classes, "y")
    if settings.rows not in _OVERLAPS:
        raise unknown_name("value of rows", settings.rows, _OVERLAPS)
    task = Task.of(outputs.classes, has_probabilities=saved.kind != "scores")
    if not task.has_probabilities:
        settings = replace(settings, metric=_ranking_metric(task, sample.target, settings))
    data = assemble(
        CheckedRows(rows, sample, sample.target),
        None if settings.validation is None else _validation(saved, settings),
        settings,
        with_callers_decision(task, settings, sample.target),
        combiner=BlendCombiner(np.ones(sample.n_members)),
        names=saved.names,
        overlap=_OVERLAPS[settings.rows],
        seen=settings.rows == "training",
    )
    if task.has_probabilities:
        return data, saved
    metric = data.metrics[0]
    note = f"The predictions are read as scores, so accuracy is not checked. {IF_LOGITS}"
    metric = replace(metric, note=f"{metric.note} {note}" if metric.note else note)
    return data.updated(metrics=[metric]), saved


def _ranking_metric(task: Task, target: Array, settings: Settings) -> Any:
    """Return the metric for scores, unless the call suggests that they are logits."""
    if settings.threshold is not None:
        raise InputError(f"The predictions are scores, which take no threshold. {IF_LOGITS}")
    if settings.metric is None and task.n_outputs > 2:
        raise InputError(
            "Scores are judged only by how they rank the rows, which can hide a loss of "
            f"accuracy. {IF_LOGITS} Otherwise, set metric to 'roc_auc'."
        )
    asked, is_weighted = settings.metric or "roc_auc", settings.sample_weight is not None
    decision = with_callers_decision(task, settings, target).decision
    metric = metrics_for(asked, task.classes, target, is_weighted, decision)[0]
    if not metric.is_ranking:
        raise InputError(
            f"The predictions are scores, and {metric.name} needs probabilities. {IF_LOGITS} "
            "Otherwise, use roc_auc or average_precision, or leave out any column that is not a "
            "member."
        )
    return asked


def _validation(saved: SavedFormat, settings: Settings) -> CheckedRows:
    rows = RawRows.for_validation(settings.validation, needs_labels=True)
    rows.check_paired(are_predictions=True)
    outputs = _wherever(rows.X, saved, _read_all(saved, some_rows(rows.X)))
    sample = rows.as_sample(outputs, is_labelled=True, n_jobs=settings.n_jobs)
    return CheckedRows(rows, sample, sample.target)


def _read(rows: RawRows, settings: Settings) -> tuple[SavedFormat, Outputs]:
    if isinstance(rows.X, dict):
        raise InputTypeError("predictions is a dict. Pass pandas.DataFrame(predictions).")
    local, n_threads = some_rows(rows.X), effective_n_jobs(check_jobs(settings.n_jobs))
    kind, n_rows = _kind(local, rows.y, settings), len(rows.X) if is_dask(rows.X) else None
    outputs, _ = read_saved(local, rows.y, kind, settings.classes, n_rows, n_threads)
    saved = SavedFormat.of(local, outputs)
    return saved, _wherever(rows.X, saved, outputs)


def _kind(predictions: Any, y: Any, settings: Settings) -> Any:
    kind, metric = settings.kind, settings.metric
    if is_for_regression(metric):
        return "values" if kind == "auto" and np.ndim(predictions) == 2 else kind
    if kind == "values":
        return "scores" if is_for_ranking(metric) else kind
    return "scores" if kind == "auto" and metric and are_scores(predictions, y) else kind


def _wherever(X: Any, saved: SavedFormat, local: Outputs) -> Outputs:
    """Each Dask partition is checked against what some local rows showed the predictions to be."""
    return RemoteOutputs(X, _read_partition, saved, local) if is_dask(X) else local


def _read_all(saved: SavedFormat, predictions: Any) -> Outputs:
    return saved.read(predictions, np.arange(saved.n_members))


def _read_partition(saved: SavedFormat, predictions: Any) -> Outputs:
    try:
        return _read_all(saved, predictions)
    except InputError as error:
        raise InputError(
            f"{error} A sample of the rows showed {saved.kind}; see kind= and classes=."
        ) from error
