"""What the search needs of a way to make an ensemble smaller."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._models.model import PreparedRows
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Floats


class Candidate(ABC):
    """One smaller model, which can be scored without being built."""

    n_members: int
    is_whole = False  # whether it is the original
    notes: Sequence[str] = ()  # what the summary must say of it, such as a change of class

    @abstractmethod
    def predict(self, rows: PreparedRows) -> Floats:
        """(rows, outputs) probabilities or values."""

    @abstractmethod
    def build(self) -> Any:
        """The ensemble, in its library's stock classes. It may share parts with the original."""


class Subset(Candidate):
    """Some of the original's members."""

    def __init__(self, data: Dataset, choice: Choice) -> None:
        self._data, self.choice = data, choice
        self.n_members, self.is_whole = len(choice.members), data.combiner.is_whole(choice)

    def predict(self, rows: PreparedRows) -> Floats:
        y_pred = self._data.combiner.predict([self.choice], rows.outputs, rows.features)
        return np.asarray(y_pred[0])

    def build(self) -> Any:
        return self._data.rebuild(self.choice)


class Reducer(ABC):
    """Makes candidates of any size from a pool, which names the rows that they may learn from."""

    name: str
    unit: Literal["members", "nodes"]
    bounds: tuple[int, int]  # the smallest size that it can make, and that of the whole
    holdout_share: float  # of the rows, which certify a promise and fit nothing
    # Subsets of members are all scored in one pass, from the members' outputs. New trees are
    # costly, so there are fewer sizes and folds.
    makes_new_trees = False
    changes_class = False  # as the caller asked, so that the original will not do
    reweights = False  # whether `subsets` bring weights of their own
    learn_from: str | None = None  # where there is a choice: "labels" or "model"
    why_imitates: str | None = None  # from the model, if the caller left that open
    why_no_stand_in: str | None = None  # if folds of training rows would leak without one
    member_costs: Floats | None = None  # see `Objective`

    def __init__(self, data: Dataset) -> None:
        self.data, self.notes = data, list[str]()

    @abstractmethod
    def sizes(self) -> list[int]:
        """The rising sizes that a search tries."""

    @abstractmethod
    def fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]: ...

    @abstractmethod
    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        """For each count of members: those kept, or the baseline that new trees must beat."""

    def fold_teacher(self, pool: Pool) -> Callable[[Any], Floats] | None:
        """Return the `predict`, on prepared rows, of a model that a fold imitated instead."""
        return None

    def member_counts(self, sizes: Sequence[int]) -> list[int]:
        return list(sizes)

    def own_size(self, pool: Pool) -> int | None:
        """The size at which it stops by itself, if it has such a rule."""
        return None
