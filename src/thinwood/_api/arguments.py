"""Checks of the arguments that the public functions share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._metrics.base import Gathered, Metric
from thinwood._models.inputs import count_rows, spread
from thinwood._pool.outputs import Outputs
from thinwood._pool.sample import Sample
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.dask.partitions import Partitions, partitioned, refuse_to_gather
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood._utils.labels import as_column, as_target
from thinwood._utils.splits import check_groups

_DISTINCT_SHARE = 0.95
_ROWS_FETCHED = 1024


def check_sample(
    outputs: Outputs,
    n_rows: int,
    y: Any,
    weight: Any,
    groups: Any,
    n_jobs: int | None,
    of: str = "",
) -> Sample:
    return Sample(
        outputs,
        as_target(y, outputs.classes, f"{of}y", n_rows),
        check_weights(weight, f"{of}sample_weight", n_rows),
        groups=check_groups(groups, f"{of}groups", n_rows),
        n_jobs=n_jobs,
    )


def is_weighted(*samples: Sample | None) -> bool:
    return any(sample is not None and sample.sample_weight is not None for sample in samples)


def check_summable(metrics: list[Metric], *samples: Sample | None) -> list[Metric]:
    if isinstance(metrics[0], Gathered) and any(
        one is not None and one.is_remote for one in samples
    ):
        refuse_to_gather(
            f"The metric {metrics[0].name} needs all predictions in one place, so it",
            "Use a sum over rows, such as accuracy, log_loss or rmse.",
        )
    return metrics


def check_weights(weights: Any, name: str, count: int) -> Floats | None:
    if weights is None:
        return None
    try:
        values = as_column(weights, name, count).astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"{name} holds values that are not numbers. Pass numbers.") from None
    if not np.isfinite(values).all() or values.min() < 0 or values.max() == 0:
        raise InputError(
            f"{name} runs from {values.min():g} to {values.max():g}, but weights must be finite, "
            "not negative, and not all zero."
        )
    return values


def check_validation(validation: Any) -> tuple[Any, Any, Any, Any]:
    """The rows, their targets, and their weights and groups or None."""
    if not isinstance(validation, tuple | list) or not 2 <= len(validation) <= 4:
        raise InputTypeError(
            f"validation is a {type(validation).__name__}, but rows and their targets are needed. "
            "Pass validation=(X, y), or validation=(X, y, sample_weight, groups)."
        )
    X, y, weight, groups = (*validation, None, None)[:4]
    X, y, weight, groups = partitioned(X, y, weight, groups)
    return X, y, weight, groups


def some_rows(X: Any) -> Any:
    """All of a table that is here; and of partitions, a few rows from all over them."""
    return X.take(spread(len(X), _ROWS_FETCHED)) if isinstance(X, Partitions) else X


def check_overlap(given: Any, validation: Any, groups: Any, validation_groups: Any) -> list[str]:
    """Validation rows that also chose the members would flatter the choice. Returns cautions."""
    ours, theirs = _row_hashes(some_rows(given)), _row_hashes(some_rows(validation))
    if count_rows(given) == count_rows(validation) and np.array_equal(
        np.sort(ours), np.sort(theirs)
    ):
        shared = 1.0
    elif len(np.unique(ours)) > _DISTINCT_SHARE * len(ours):
        theirs = (
            theirs[spread(len(theirs), _ROWS_FETCHED)] if isinstance(given, Partitions) else theirs
        )
        found = (
            given.sum(_among, theirs, lambda _: ())
            if isinstance(given, Partitions)
            else np.isin(theirs, ours)
        )
        shared = float(found.mean())
    else:  # rows repeat by nature, so meeting one again proves nothing
        shared = 0.0
    if shared > 0.5:
        raise InputError(
            f"{shared:.0%} of the validation rows are rows that members are chosen on. Pass other "
            "rows, or leave validation out to have these cross-fitted."
        )
    notes = [f"Caution: {shared:.0%} of the validation rows also chose the members."] * (
        shared > 0.05
    )
    if groups is not None and validation_groups is None:
        notes.append(
            "The validation rows have no groups, so their interval treats them as unrelated."
        )
    elif groups is not None and (common := {*np.ravel(groups)} & {*np.ravel(validation_groups)}):
        raise InputError(
            f"The groups {listing(sorted(common))} are also in the validation rows, which would "
            "flatter the scores. Keep each group on one side."
        )
    return notes


def _among(hashes: Array, rows: Any) -> Array:
    return np.isin(hashes, _row_hashes(rows))


def _row_hashes(X: Any) -> Array:
    if sparse.issparse(X):
        return np.asarray(X @ np.random.default_rng(0).random(X.shape[1]))
    if isinstance(X, list | tuple):
        X = pd.Series([repr(row) for row in X])
    elif not isinstance(X, pd.DataFrame | pd.Series):
        X = pd.DataFrame(np.asarray(X).reshape(len(X), -1))
    try:
        return np.asarray(pd.util.hash_pandas_object(X, index=False))
    except TypeError:  # cells that hold lists or dicts
        return np.asarray(pd.util.hash_pandas_object(X.astype(str), index=False))
