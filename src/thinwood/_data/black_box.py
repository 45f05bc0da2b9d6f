"""The rows of a teacher that can only be asked, within the most that it may be asked about."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._data.dataset import Dataset, RawRows
from thinwood._data.from_model import dataset_from_model
from thinwood._data.segments import check_segments
from thinwood._data.settings import Settings
from thinwood._data.synthetic import can_be_mixed, near
from thinwood._models.black_box import BlackBoxModel
from thinwood._models.model import Model
from thinwood._utils.arrays import Ints
from thinwood._utils.checks import as_column, check_seed
from thinwood._utils.errors import Finding, InputError, listing
from thinwood._utils.rows import check_table, count_rows, take_rows
from thinwood._utils.splits import Split, check_cv

_REAL_SHARE, _VALIDATION_SHARE = 0.5, 0.2  # of the queries; the first includes the second


def dataset_from_black_box(model: Model, X: Any, y: Any, settings: Settings) -> Dataset:
    """Return the dataset of any estimator or function, on as many rows as `max_queries` allows."""
    most, rng = (
        settings.max_queries or np.inf,
        np.random.default_rng(check_seed(settings.random_state)),
    )
    fitting, tables, findings = RawRows.for_fitting(check_table(X), y, settings), {"X": X}, []
    if model.root.columns()[0] is None:
        _refuse_the_target(X, y)
    scored, room, positions = fitting, _REAL_SHARE * most, None
    if settings.validation is not None:
        scored = RawRows.for_validation(settings.validation, needs_labels=y is not None)
        tables["the validation X"] = check_table(scored.X, "the validation X")
        left = max(_VALIDATION_SHARE * most, room - count_rows(X))
        if (positions := _drawn(scored, left, rng)) is not None:
            settings = replace(settings, validation=_taken(scored, positions)[:4])
            findings.append(Finding("rows_left_out", count=len(positions), prefix=scored.prefix))
        room -= min(count_rows(scored.X), int(min(left, count_rows(scored.X))))
    if (kept := _drawn(fitting, room, rng)) is not None:
        cv = check_cv(settings.cv, fitting.X, y, fitting.groups, count_rows(X))
        cv = [Split(train[kept], test[kept]) for train, test in cv] if isinstance(cv, list) else cv
        X, y, weight, groups, _ = _taken(fitting, kept)
        settings = replace(settings, sample_weight=weight, groups=groups, cv=cv)
        findings.append(Finding("rows_left_out", count=len(kept), prefix=""))
    positions = kept if scored is fitting else positions
    if settings.segments is not None and positions is not None:
        segments = check_segments(settings.segments, scored.X, f"{scored.prefix}X")
        settings = replace(
            settings, segments={key: cells[positions] for key, cells in segments.items()}
        )
    teacher = BlackBoxModel(model, X, most, tables, _with_near_rows)
    _require_named_classes(teacher, y)
    data = dataset_from_model(teacher, X, y, settings)
    return data.updated(findings=[*data.findings, *findings])


def _require_named_classes(teacher: BlackBoxModel, y: Any) -> None:
    classes, has_text = teacher.task.classes, pd.api.types.infer_dtype(np.ravel(y)) == "string"
    if (
        has_text
        and not hasattr(teacher.estimator, "fit")
        and (classes is None or classes.dtype.kind == "i")
    ):
        raise InputError(
            f"y has the labels {listing(pd.unique(np.ravel(y)))}, but the teacher answers with "
            "numbers alone. Make it return labels, or a DataFrame with a column for each class."
        )


def _with_near_rows(table: Any, n_rows: int) -> Any:
    """Return the first rows of a table, and then as many synthetic ones."""
    first = take_rows(table, slice(n_rows))
    if not can_be_mixed(table) or count_rows(table) < 2:
        return first
    parts = [first, near(table, np.arange(n_rows) % count_rows(table), np.random.default_rng(0))]
    if isinstance(table, pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    return sparse.vstack(parts, "csr") if sparse.issparse(table) else np.vstack(parts)


def _drawn(rows: RawRows, most: float, rng: np.random.Generator) -> Ints | None:
    n_rows = count_rows(rows.X)
    return None if n_rows <= most else np.sort(rng.choice(n_rows, int(most), replace=False))


def _taken(rows: RawRows, positions: Ints) -> RawRows:
    rows.check_paired(are_predictions=False)
    names, n_rows = ("y", "sample_weight", "groups"), count_rows(rows.X)
    columns = [
        None if column is None else as_column(column, rows.prefix + name, n_rows)[positions]
        for name, column in zip(names, rows[1:4], strict=True)
    ]
    return RawRows._make([take_rows(check_table(rows.X), positions), *columns, rows.prefix])


def _refuse_the_target(X: Any, y: Any) -> None:
    """Too few queries may not show that a function ignores it, and its student would read it."""
    if isinstance(X, pd.DataFrame) and np.shape(y) == (len(X),):
        for name, cells in X.items():
            if cells.astype(object).tolist()[:1] == list(y[:1]) and cells.tolist() == list(y):
                raise InputError(f"Column {name!r} of X is the target. Pass X without it.")
