"""One pass over a table's rows, prepared for an ensemble, wherever they lie."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from thinwood._arrays import Array
from thinwood._cluster.partitions import Partitions, add
from thinwood._models.inputs import count_rows, take_rows
from thinwood._models.reading import ModelOutputs, Reading
from thinwood._pool.outputs import Outputs
from thinwood._pool.remote import RemoteOutputs

Statistic = Callable[[Any, Any, Array], Any]  # of the ensemble, prepared rows, and their marks


def outputs_on(reading: Reading, X: Any) -> Outputs:
    outputs = ModelOutputs(reading, X)
    return (
        RemoteOutputs(X, ModelOutputs, reading, outputs) if isinstance(X, Partitions) else outputs
    )


def sum_over_rows(reading: Reading, X: Any, statistic: Statistic, marks: Array, step: int) -> Any:
    """`marks` is (..., rows), and `step` the most rows that are prepared at once."""
    if isinstance(X, Partitions):
        return X.sum(partial(_sum, statistic, step), reading, lambda span: (marks[..., span],))
    return _sum(statistic, step, reading, X, marks)


def _sum(statistic: Statistic, step: int, reading: Reading, X: Any, marks: Array) -> Any:
    spans = (slice(start, start + step) for start in range(0, count_rows(X), step))
    return reduce(
        add,
        (
            statistic(reading.ensemble, reading.prepare(take_rows(X, span)), marks[..., span])
            for span in spans
        ),
    )
