"""Keeping some of the members, as a method chooses them."""

from collections.abc import Sequence

import numpy as np

from thinwood._data.plan import Plan
from thinwood._models.calibrated import CalibratedCombiner
from thinwood._models.model import outputs_on
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._search.cost import Cost
from thinwood._search.curve import best_up_to_last
from thinwood._search.evaluator import Evaluator, Measured
from thinwood._search.reducer import Candidate, Reducer, Subset
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError
from thinwood.methods._base import checked_choices
from thinwood.methods._registry import resolve

_SIZES_PER_DOUBLING = 4


def selection_for(plan: Plan) -> Reducer:
    """Return the reducer that `prune` and `select` search with."""
    if plan.data.original and plan.data.model.parts:
        return _SelectionByPart(plan)
    selection = MemberSelection(plan)
    if plan.goal.has_budget and not plan.data.combiner.has_rounds:  # which all cost much the same
        selection.weigh_by_cost()
    return selection


class MemberSelection(Reducer):
    """A reducer that keeps some members. It scores all sizes in one pass over their outputs."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._method = resolve(self.data.settings.method)
        self.name, self.size_of_original = self._method.name, self.data.sample.n_members

    def weigh_by_cost(self) -> None:
        """Let the method know what each member takes of the budget."""
        (first,) = self.data.combiner.fitted([Choice(np.array([0]))], Pool(self.data.sample))
        self.member_costs = Cost(self.data, self.plan.goal).shares(Subset(self.data, first))

    def sizes(self) -> list[int]:
        """Return every small size, then steps of about a fifth, up to the whole pool."""
        largest = self._method._size_limits(self.data.sample.n_members)[0]
        steps = np.arange(int(np.log2(largest) * _SIZES_PER_DOUBLING) + 1)
        return sorted({*np.rint(2 ** (steps / _SIZES_PER_DOUBLING)).astype(int).tolist(), largest})

    def size_for_budget(self) -> int:
        cost, grid, noun = Cost(self.data, self.plan.goal), self.sizes(), self.data.noun
        size, too_many = 0, grid[-1] + 1
        while too_many - size > 1:  # a bisection that starts small, where measuring is quickest
            middle = min(2 * size + 1, (size + too_many) // 2)
            fits = cost.fits(self.candidate(middle))
            size, too_many = (middle, too_many) if fits else (size, middle)
        if not size:
            remedy = "Raise the budget, or try compress." if noun == "tree" else "Raise the budget."
            raise InputError(
                f"The budget is too small: the smallest choice of {noun}s needs "
                f"{cost.needs(self.candidate(1))}. {remedy}"
            )
        if self.plan.learn_from == "model" or self.plan.scoring.why_no_estimate:
            return size
        measured = self.measure([*(smaller for smaller in grid if smaller < size), size])
        best = best_up_to_last(measured.leading)  # which may not fit, as choices need not be nested
        return best if best == size or cost.fits(self.candidate(best)) else size

    def stopping_size(self) -> int | None:
        return self._method.own_size(self.pool)

    def _choose(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return checked_choices(self._method, pool, counts)

    def _fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        choices = self.data.combiner.fitted(self._choose(pool, sizes), pool)
        return [Subset(self.data, choice) for choice in choices]

    def _measure(self, evaluator: Evaluator, sizes: Sequence[int]) -> Measured:
        pools, is_labelled = evaluator.fold_pools(self.pool), evaluator.data.scored.is_labelled
        return evaluator.of_subsets(pools, self._choose, sizes, compares_arbitrary=not is_labelled)

    def _answers(self, size: int) -> Floats:
        return np.asarray(self.measure([size]).comparison.y_pred[0])


class _SelectionByPart(MemberSelection):
    """Chooses within each ensemble of a calibrated model, and keeps as few of those as it can.

    A few members do better together than when each has a calibrator to itself.
    """

    def stopping_size(self) -> int | None:
        return self._method.own_size(self._pool_of(self.pool, 0))

    def _choose(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        by_count, chosen = list(map(self._shares, counts)), {}
        for part in range(max(map(len, by_count))):
            sizes = sorted({shares[part] for shares in by_count if part < len(shares)})
            choices = checked_choices(self._method, self._pool_of(pool, part), sizes)
            chosen[part] = dict(zip(sizes, choices, strict=True))
        assert isinstance(self.data.combiner, CalibratedCombiner)
        join = self.data.combiner.joined
        return [join({at: chosen[at][n] for at, n in enumerate(shares)}) for shares in by_count]

    def _shares(self, count: int) -> list[int]:
        """Return the members to keep of the first ensembles, in proportion to what they have."""
        passed = np.cumsum([len(part.adapter.members) for part in self.data.model.parts])
        passed = passed[: passed.searchsorted(count) + 1]
        return list(filter(None, np.diff(-(-count * passed // passed[-1]), prepend=0).tolist()))

    def _pool_of(self, pool: Pool, at: int) -> Pool:
        part = self.data.model.parts[at]
        return pool._with(outputs_on(part, self.data.X), part.adapter.combiner)
