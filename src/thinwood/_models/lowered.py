"""A model as plain data: steps, tables of trees, and the arithmetic after them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.task import Task
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import Head
from thinwood._utils.arrays import Floats, Ints


class Threshold(NamedTuple):
    """Of two classes, `winner` is given where the output in `column` is at least `value`."""

    column: int
    value: float
    winner: int

    @property
    def slack(self) -> float:
        """By which an output that is on the threshold can miss it in single precision."""
        return 1e-6 * (abs(self.value) or 0.25)

    def __call__(self, y_pred: Floats) -> Ints:
        return np.where(y_pred[:, self.column] >= self.value, self.winner, 1 - self.winner)


@dataclass(frozen=True)
class Lowered:
    """`steps`, and then `core`: ensembles, of which there is usually one, and any `head`.

    The head takes the outputs of all the ensembles, or in a hard vote their one-hot winners.
    """

    name: str
    steps: list[Any]
    core: Any
    ensembles: list[TreeEnsemble]
    task: Task
    n_features: int
    names: list[str] | None
    head: Head | None = None
    votes_hard: bool = False
    amplifies_rounding: bool = False  # whether the head can magnify a rounding error very much
    offset: float | None = None  # of a detector of outliers, whose output is its score less this
    branches: Sequence["Lowered"] = ()  # where the last step gives each a table of its own

    @property
    def sums_in_float32(self) -> bool:
        return any(ensemble.rules.sum_precision is np.float32 for ensemble in self.ensembles)

    @property
    def space_in_names(self) -> str:
        """What a library wrote for one in the names of the columns."""
        is_as_written = self.steps or " " in "".join(self.names or ())
        return " " if is_as_written else self.ensembles[0].rules.space_in_names or " "

    @property
    def n_outputs(self) -> int:
        """The number of columns that it gives. A detector of outliers gives only its score."""
        return 1 if self.task.kind == "outliers" else self.task.n_outputs

    @property
    def threshold(self) -> Threshold | None:
        """The task's decision, in terms of those columns."""
        decision = self.task.decision
        if decision.threshold is None:
            return None
        column = 0 if self.task.kind == "outliers" else decision.thresholded
        return Threshold(column, decision.threshold, decision.thresholded)

    @property
    def n_columns(self) -> int:
        """That the head takes."""
        return sum(ensemble.n_outputs for ensemble in self.ensembles)
