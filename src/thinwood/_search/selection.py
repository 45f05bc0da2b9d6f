"""Keeping some of the members, as a method chooses them."""

from collections.abc import Sequence

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._search.cost import Cost
from thinwood._search.curve import size_grid
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood.methods._base import checked_choices
from thinwood.methods._registry import resolve


class MemberSelection(Reducer):
    unit = "members"
    holdout_share = 2 / 3

    def __init__(self, data: Dataset, cost: Cost | None = None) -> None:
        super().__init__(data)
        self._method = method = resolve(data.settings.method)
        self.name, self.reweights = method.name, method._reweights
        self.bounds = 1, data.sample.n_members
        # Rounds all cost much the same.
        if cost is not None and cost.goal.has_budget and not data.combiner.has_rounds:
            (first,) = data.combiner.fitted([Choice(np.array([0]))], Pool(data.sample))
            self.member_costs = cost.shares(Subset(data, first))

    def sizes(self) -> list[int]:
        return size_grid(self._method._size_limits(self.data.sample.n_members)[0])

    def fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        choices = self.data.combiner.fitted(self.subsets(pool, sizes), pool)
        return [Subset(self.data, choice) for choice in choices]

    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return checked_choices(self._method, pool, counts)

    def own_size(self, pool: Pool) -> int | None:
        return self._method.own_size(pool)
