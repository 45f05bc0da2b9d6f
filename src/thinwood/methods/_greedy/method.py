"""The method and its settings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Ints
from thinwood._utils.checks import check_count
from thinwood._utils.errors import InputError
from thinwood.methods._base import Method
from thinwood.methods._greedy.climb import climb, near_least
from thinwood.methods._greedy.losses import Average, AverageLoss

_MOST_STEPS = 100_000


@dataclass(kw_only=True)
class Greedy(Method):
    """Keep adding, with replacement, the member that most improves the metric of the average.

    The size counts steps, and a member's weight is the number of times it was picked. Of members
    that tie on the metric, the one that gives the lower squared error wins.

    Its name is "greedy".

    Parameters
    ----------
    sorted_start : bool, default False
        Begin with the best single members, in rank order, for as long as each one helps.
    bags : int, default 1
        If more, repeat the selection on this many random parts of the pool and add the counts.
    bag_fraction : float, default 0.5
        The share of the pool in each part.
    steps : int, default 100
        When nothing else sets the size, the best number of steps up to this is kept.

    See Also
    --------
    thinwood.methods.Linear : Allows negative weights and an intercept.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004), "Ensemble selection from libraries of models".
    """

    name = "greedy"
    sorted_start: bool = False
    bags: int = 1
    bag_fraction: float = 0.5
    steps: int = 100

    def __post_init__(self) -> None:
        check_count(self.bags, "bags")
        check_count(self.steps, "steps")
        if not 0 < self.bag_fraction <= 1:
            raise InputError(f"bag_fraction is {self.bag_fraction!r}. Pass a share from 0 to 1.")

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        picks = self._picks(AverageLoss(pool), pool, max(sizes))
        counts = [Counter(picks[:size].ravel().tolist()) for size in sizes]
        return [Choice(np.array(list(c)), np.array(list(c.values()), float)) for c in counts]

    def own_size(self, pool: Pool) -> int:
        loss = AverageLoss(pool)
        average, losses = Average(loss), []
        for members in self._picks(loss, pool, self.steps):
            for member in members[:-1]:
                average.add(member)
            losses.append(average.losses_with(members[-1:])[0])
            average.add(members[-1])
        return int(np.argmax(near_least(np.array(losses)))) + 1

    @property
    def _reweights(self) -> bool:
        return True

    def _size_limits(self, n_members: int) -> tuple[int, int]:
        return self.steps, _MOST_STEPS

    def _picks(self, loss: AverageLoss, pool: Pool, n_steps: int) -> Ints:
        """(steps, bags)."""
        everyone, rng = np.arange(pool.n_members), np.random.default_rng(pool.seed)
        in_bag = max(round(self.bag_fraction * pool.n_members), 1)
        parts = [np.sort(rng.choice(everyone, in_bag, replace=False)) for _ in range(self.bags)]
        climbs = (
            climb(loss, part, pool.costs, self.sorted_start)
            for part in (parts if self.bags > 1 else [everyone])
        )
        return np.column_stack([list(islice(steps, n_steps)) for steps in climbs])
