"""Holding a folded model against its whole pipeline, on the rows most likely to differ."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.decision import MOST_PROBABLE, Decision
from thinwood._models.wrappers import through
from thinwood._serving import verify
from thinwood._serving.pipelines.columns import every_category
from thinwood._serving.pipelines.folded import Column, FoldedModel
from thinwood._serving.pipelines.steps import novel
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import VerificationError, reason

_LARGEST = 1e20


def on_thresholds(model: FoldedModel, n_rows: int, dtype: Any = np.float64) -> Floats:
    """(rows, columns): on thresholds and next to them, and every kind of category and gap."""
    rng, width = np.random.default_rng(0), max(len(model.columns), model.source.n_features)
    n_rows = verify.rows_that_fit(n_rows, width)
    rows, (thresholds, marks) = np.zeros((n_rows, len(model.columns))), _landmarks(model)
    for at, column in enumerate(model.columns):
        if column.categories is not None:
            known = [*column.categories, novel(column.categories)]
            values = np.array(known, float) if column.is_number else np.arange(len(known))
            taken = values[: len(known) - (not column.takes_unknown)]
            rows[:, at] = rng.choice(taken, n_rows) if len(taken) else np.nan
        if column.is_number and column.takes_unknown:
            on = rng.choice(np.concatenate(thresholds[at] or [np.zeros(1)]), n_rows)
            own = np.float32 if column.dtype is np.float32 else dtype
            on = np.clip(on, -_LARGEST, _LARGEST).astype(own)
            near = np.nextafter(on, on + rng.choice([-np.inf, 0, np.inf], n_rows).astype(own))
            marked = rng.choice(np.concatenate([[0.0], *marks[at]]), n_rows)
            is_marked = rng.random(n_rows) < (0.6 if marks[at] and not thresholds[at] else 0.1)
            numbers = np.where(is_marked, np.clip(marked, -_LARGEST, _LARGEST).astype(own), near)
            is_category = rng.random(n_rows) < (0 if column.categories is None else 0.5)
            rows[:, at] = np.where(is_category, rows[:, at], numbers)
        if column.is_number and np.dtype(column.dtype).kind in "iub":
            rows[:, at] = rows[:, at].round().clip(*_range_of(np.dtype(column.dtype)))
        elif column.takes_missing and column.is_needed:
            rows[(rng.random(n_rows) < 0.07) & (np.arange(n_rows) % 2 > 0), at] = np.nan
    return rows


def as_input(model: FoldedModel, matrix: Floats) -> Any:
    """What the pipeline must be given for these rows."""
    columns = [_as_input(*own) for own in zip(model.columns, matrix.T, strict=True)]
    frame = pd.concat(columns, axis=1, ignore_index=True)
    if model.names is not None:
        return frame.set_axis(model.names, axis=1)
    return frame if any(own.dtype == "category" for own in model.columns) else frame.to_numpy()


def gaps(
    model: FoldedModel,
    given: Any,
    y_pred: Floats,
    labels: Array | None,
    decision: Decision = MOST_PROBABLE,
) -> Floats:
    """For each row, how far these are from the answer of the whole pipeline."""
    with _asking():
        return verify.gaps(
            model.source, through(model.source.steps, given), y_pred, labels, decision
        )


@contextmanager
def _asking() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about unknown categories
            yield
    except (ValueError, TypeError) as error:
        raise VerificationError(
            f"The model refuses rows that were to check it: {reason(error)}. Use it as it is."
        ) from error


def _as_input(column: Column, values: Floats) -> pd.Series:
    if column.is_number:
        return pd.Series(values, dtype=column.dtype)
    assert column.categories is not None
    known = every_category(column)
    known[-2] = novel(column.categories)
    cells = pd.Series(known[np.fmin(values, len(known) - 1).astype(int)], dtype=object)
    if column.dtype == "category":
        unknown = [known[-2]] * bool((values == len(known) - 2).any())
        return pd.Series(pd.Categorical(cells, [*column.categories, *unknown]))
    return cells if column.dtype is object else cells.infer_objects()


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _landmarks(model: FoldedModel) -> tuple[dict[int, list[Floats]], dict[int, list[Floats]]]:
    """By column: its thresholds; and the codes and markers that splits single out."""
    thresholds, marks = defaultdict(list), defaultdict(list)
    column_of = np.array([*range(len(model.columns)), *(own.column for own in model.adjusted)])
    for own in model.adjusted:
        if own.low <= own.high:
            marks[own.column].append(np.array([own.low, own.high]))
        if own.truncated_from < np.inf:
            marks[own.column].append(np.array([-0.5, 0.5, 1.5, -1]))
    for nodes in (ensemble.nodes for ensemble in model.ensembles):
        by_number = (nodes.left >= 0) & (nodes.feature < len(column_of))
        by_number[list(nodes.goes_left)] = False
        found = pd.Series(nodes.threshold[by_number]).groupby(column_of[nodes.feature[by_number]])
        for column, own_thresholds in found:
            thresholds[column].append(own_thresholds.to_numpy())
        for node, listed in nodes.goes_left.items():
            if model.columns[column := int(column_of[nodes.feature[node]])].is_number:
                marks[column].append(listed)
    return thresholds, marks
