"""What the search needs of a way to make an ensemble smaller."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan, make_plan
from thinwood._models.model import PreparedRows
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Objective, Pool
from thinwood._search.comparison import CHANGED, Comparison
from thinwood._search.evaluator import Evaluator, Measured, resampling_for
from thinwood._search.resampling import Resampling
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import Finding

_SPLIT_ROWS = "held-out", "out-of-bag"


class Candidate(ABC):
    """One smaller model, which can be scored without being built."""

    n_members: int
    n_weights: int | None = None  # of a network
    is_whole = False  # whether it is the original
    findings: Sequence[Finding] = ()  # what the summary must say of it, such as a change of class

    @abstractmethod
    def predict(self, rows: PreparedRows) -> Floats:
        """Return (rows, outputs) probabilities or values."""

    @abstractmethod
    def build(self) -> Any:
        """Return the ensemble in its library's classes. It may share parts with the original."""


class Subset(Candidate):
    """A candidate that keeps some of the original's members."""

    def __init__(self, data: Dataset, choice: Choice) -> None:
        self._data, self.choice = data, choice
        self.n_members, self.is_whole = len(choice.members), data.combiner.is_whole(choice)

    def predict(self, rows: PreparedRows) -> Floats:
        y_pred = self._data.combiner.predict([self.choice], rows.outputs, rows.features)
        return np.asarray(y_pred[0])

    def build(self) -> Any:
        return self._data.model.adapter.rebuild(self.choice)


class Reducer(ABC):
    """A reducer makes candidates of any size, measures them as the plan says, and keeps both."""

    name: str
    unit = "members"  # in which sizes are counted
    size_of_original: int  # at which the original is scored, if it comes back
    findings_on_original: Sequence[Finding] = ()  # what the summary must then say
    member_costs: Floats | None = None  # see `Objective`

    def __init__(self, plan: Plan) -> None:
        self.plan, self.data = plan, plan.data
        self._candidates: dict[int, Candidate] = {}
        self._measured: Measured | None = None

    @abstractmethod
    def sizes(self) -> list[int]:
        """Return the rising sizes that a search tries."""

    @abstractmethod
    def size_for_budget(self) -> int | None:
        """Return the best size within the goal's budget, or None to keep the original."""

    def stopping_size(self) -> int | None:
        """Return the size at which the method stops by itself, if it has such a rule."""
        return None

    def imitator(self) -> "Reducer | None":
        """Return a reducer of the same rows whose candidates follow the original, if any can."""
        return None

    @abstractmethod
    def _fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        """Return a candidate of each size, which has learnt only from the pool's rows."""

    @abstractmethod
    def _measure(self, evaluator: Evaluator, sizes: Sequence[int]) -> Measured:
        """Fit each size in each of the evaluator's folds, and score it beside a baseline."""

    @abstractmethod
    def _answers(self, size: int) -> Floats:
        """Return the (rows, outputs) answers of the candidate itself, on the rows compared."""

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.data, resampling_for(self.plan))

    @cached_property
    def synthetic_evaluator(self) -> Evaluator:
        data = self.data.updated(validation=None)
        return Evaluator(data, Resampling(data, "training"))

    @cached_property
    def pool(self) -> Pool:
        """The rows that fit the model returned. Those that certify a promise are not among them."""
        data, rows = self.data, None
        if self.plan.goal.confidence is not None and self.plan.scoring.name in _SPLIT_ROWS:
            rows = self.evaluator.resampling.splits[0].train
        is_rescaled = data.original and data.model.transforms_output
        metric = None if is_rescaled else data.metrics[0]  # which is on the model's scale
        imitates = self.plan.learn_from == "model"
        objective = Objective(metric, data.combiner, self.member_costs, data.seed, imitates)
        return Pool(data.sample, objective, rows)

    def candidate(self, size: int) -> Candidate:
        if size not in self._candidates:
            (self._candidates[size],) = self._fit(self.pool, [size])
        return self._candidates[size]

    def measure(self, sizes: Sequence[int]) -> Measured:
        """Return the scores and the changes at each of the rising `sizes`."""
        if (copy := self.plan.scoring.copy) is not None:
            curves, comparison = self._judged.measure(sizes)
            rows = comparison.rows._replace(source=copy.later[comparison.rows.source])
            return Measured(curves, replace(comparison, rows=rows, measured_on="refitted"))
        if self._measured is None or not np.isin(sizes, self._measured.leading.sizes).all():
            curves, comparison = self._measure(self.evaluator, sizes)
            self._measured = Measured(curves or {CHANGED: comparison.changed()}, comparison)
        return self._measured.at(sizes)

    def answers(self, size: int) -> Floats:
        """Return the candidate's answers on the rows compared. Those of the folds may differ."""
        return self._judged._answers(size)

    def on_synthetic_rows(self, sizes: Sequence[int]) -> Comparison:
        """Compare the same candidates with the original on rows made from the fitting rows."""
        return self._measure(self.synthetic_evaluator, sizes).comparison.at(sizes)

    def release(self) -> None:
        """Free what can be computed again."""
        for reducer in {self, vars(self).get("_judged", self)}:
            vars(reducer).pop("pool", None)
            reducer.data.release()

    @cached_property
    def _judged(self) -> "Reducer":
        """The reducer whose candidates are scored: this one, or that of a refitted copy."""
        if (copy := self.plan.scoring.copy) is None:
            return self
        return type(self)(make_plan(copy.data, self.plan.goal))
