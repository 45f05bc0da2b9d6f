"""One pass over a table's rows, prepared for an ensemble, wherever they lie."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from thinwood._models.model import FittedModel
from thinwood._utils.arrays import Array
from thinwood._utils.dask.partitions import Partitions, add
from thinwood._utils.rows import count_rows, take_rows

Statistic = Callable[[Any, Any, Array], Any]  # of the ensemble, prepared rows, and their marks


def sum_over_rows(
    fitted: FittedModel, X: Any, statistic: Statistic, marks: Array, step: int
) -> Any:
    """`marks` is (..., rows), and `step` the most rows that are prepared at once."""
    if isinstance(X, Partitions):
        return X.sum(partial(_sum, statistic, step), fitted, lambda span: (marks[..., span],))
    return _sum(statistic, step, fitted, X, marks)


def _sum(statistic: Statistic, step: int, fitted: FittedModel, X: Any, marks: Array) -> Any:
    spans = (slice(start, start + step) for start in range(0, count_rows(X), step))
    blocks = ((fitted.prepare(take_rows(X, span)), marks[..., span]) for span in spans)
    return reduce(add, (statistic(fitted.adapter, *block) for block in blocks))
