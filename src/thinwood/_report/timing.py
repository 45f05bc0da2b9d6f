"""The times that a summary shows: in the model's library, compiled, and as it will be shipped."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.synthetic import near
from thinwood._files.base import JOBLIB
from thinwood._files.exports import Exported
from thinwood._models.black_box import BlackBox
from thinwood._models.registry import count_nodes
from thinwood._report.text import Times
from thinwood._runtime.compiled import unchecked
from thinwood._utils.errors import ThinwoodError
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import spread, take_rows

IN_LIBRARY = "time for one row"
_PATIENCE = 0.05  # seconds
_ROWS_DRAWN = 30  # of which a few are new to a black box
_MOST_NODES_COMPILED = 2_000_000  # more would take seconds, and much memory


def times_for_one_row(data: Dataset, smaller: Any) -> Times:
    """Return the seconds of the original and of the result, by form."""
    row, format, adapter = (
        take_rows(data.verifier.X, slice(1)),
        data.file_format,
        data.model.adapter,
    )
    forms: dict[str, Callable[[Any], float | None]] = {
        IN_LIBRARY: partial(format.seconds, rows=row, patience=_PATIENCE),
        "the same, compiled": partial(compiled_seconds, rows=row, patience=_PATIENCE),
    }
    slow_to_build = None  # as a large model's source is
    if isinstance(format, Exported):
        forms[shipped := f"the same, as {format.language().name}"] = forms[IN_LIBRARY]
        forms[IN_LIBRARY] = partial(JOBLIB.seconds, rows=row, patience=_PATIENCE)
        slow_to_build = None if format.runs_here else shipped

    def of_original(form: str) -> float | None:
        if not isinstance(adapter, BlackBox):
            return None if form == slow_to_build else forms[form](data.model.snapshot())
        if form != IN_LIBRARY:
            return None
        table, rng = data.verifier.rows.prepared, np.random.default_rng([data.seed, 3])
        return adapter.seconds_for_one_row(near(table, spread(table.shape[0], _ROWS_DRAWN), rng))

    after = {form: measure(smaller) for form, measure in forms.items()}
    return {form: (of_original(form), time) for form, time in after.items() if time is not None}


def compiled_seconds(model: Any, rows: Any, patience: float = 0.3) -> float | None:
    """Return the time of `thinwood.compile`'s predictor, or None if it cannot be had quickly."""
    if (count_nodes(model) or 0) <= _MOST_NODES_COMPILED:
        with suppress(ThinwoodError):  # not every model can be compiled
            predict = partial(unchecked(model).predict, rows)
            predict()  # which may compile the kernels
            return median_seconds(predict, patience)
    return None
