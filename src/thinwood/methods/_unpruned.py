"""The baseline that chooses nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood.methods._base import Method, prefixes


@dataclass(kw_only=True)
class Unpruned(Method):
    """The first members, in the order they were trained. In a bagged pool they are random.

    Its name is "unp".
    """

    name = "unp"

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        first, combiner = prefixes(range(pool.n_members), sizes), pool._objective.combiner
        return first if combiner is None else [combiner.settled(choice) for choice in first]
