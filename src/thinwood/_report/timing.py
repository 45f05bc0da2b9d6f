"""The times that a summary shows: in the model's library, compiled, and as it will be shipped."""

from contextlib import suppress
from functools import partial
from typing import Any

from thinwood._data.dataset import Dataset
from thinwood._files.base import JOBLIB
from thinwood._files.exports import Exported
from thinwood._models.registry import count_nodes
from thinwood._report.text import Times
from thinwood._runtime.compiled import unchecked
from thinwood._utils.errors import ThinwoodError
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import take_rows

_PATIENCE = 0.05  # seconds
_MOST_NODES_COMPILED = 2_000_000  # more would take seconds, and much memory


def times_for_one_row(data: Dataset, smaller: Any) -> Times:
    """Return the seconds of the original and of the result, by form."""
    row, format = take_rows(data.verifier.X, slice(1)), data.file_format
    original = data.model.snapshot()
    is_exported = isinstance(format, Exported)
    in_library = partial((JOBLIB if is_exported else format).seconds, rows=row, patience=_PATIENCE)
    times = {"time for one row": (in_library(original), in_library(smaller))}
    if (after := compiled_seconds(smaller, row, _PATIENCE)) is not None:
        times["the same, compiled"] = compiled_seconds(original, row, _PATIENCE), after
    if (
        isinstance(format, Exported)
        and (after := format.seconds(smaller, row, _PATIENCE)) is not None
    ):
        # A large model's source takes long to build.
        before = format.seconds(original, row, _PATIENCE) if format.runs_here else None
        times[f"the same, as {format.language().name}"] = before, after
    return times


def compiled_seconds(model: Any, rows: Any, patience: float = 0.3) -> float | None:
    """Return the time of `thinwood.compile`'s predictor, or None if it cannot be had quickly."""
    if 0 < (count_nodes(model) or 0) <= _MOST_NODES_COMPILED:
        with suppress(ThinwoodError):  # not every model can be compiled
            predict = partial(unchecked(model).predict, rows)
            predict()  # which may compile the kernels
            return median_seconds(predict, patience)
    return None
