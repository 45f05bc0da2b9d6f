"""The two kinds of method: those that rank members, and those that choose afresh for each size."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from thinwood._pool.combiner import Choice, LinearBlend
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.docstrings import sharing
from thinwood._utils.errors import InputError, listing
from thinwood._votes.votes import Votes

Named = TypeVar("Named", bound="Method")

_END_OF_DESCRIPTION = re.compile(r"(?=\n\n.+\n-+\n)|\Z")  # before a docstring's first section


class Method(ABC):
    """A method chooses members. Subclass `Ordering` if smaller choices are prefixes of larger."""

    name: ClassVar[str] = "custom"

    @abstractmethod
    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        """Choose members, once for each size.

        Parameters
        ----------
        pool : Pool
            The members' outputs on some rows, with the metric, costs and seed.
        sizes : sequence of int
            The counts of members to keep, rising.

        Returns
        -------
        list of Choice
            One for each size: that many distinct members, or any number with positive weights.
        """

    def own_size(self, pool: Pool) -> int | None:
        """Return the size at which the method stops by itself, if it has such a rule."""
        return None

    @property
    def _reweights(self) -> bool:
        """Return whether the method's choices bring weights."""
        return False

    def _size_limits(self, n_members: int) -> tuple[int, int]:
        """Return the largest size that a search tries, and the largest that may be asked for."""
        return n_members, n_members

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the method's settings, so that scikit-learn can clone it and search over them."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: Any) -> Self:
        """Change settings, checking them as the constructor does."""
        vars(self).update(vars(type(self)(**{**self.get_params(), **settings})))
        return self


class Ordering(Method):
    """An ordering is a method that ranks members by their hard votes.

    Examples
    --------
    >>> import thinwood
    >>> class WorstFirst(Ordering):
    ...     def order(self, votes, size):
    ...         return votes.accuracy_scores.argsort()[:size]
    >>> thinwood.select([[0, 1], [1, 1]], [0, 1], method=WorstFirst(), size=1).members
    array([1])
    """

    @abstractmethod
    def order(self, votes: Votes, size: int) -> Ints:
        """Rank the members.

        Parameters
        ----------
        votes : Votes
            The members' predicted classes on some rows, and the true ones.
        size : int
            How many are wanted.

        Returns
        -------
        array of shape (size,)
            Their positions, best first.
        """

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        return prefixes(self.order(pool.votes, max(sizes)), sizes)


@dataclass_transform(kw_only_default=True)
def named(name: str) -> Callable[[type[Named]], type[Named]]:
    """Declare a built-in method: a dataclass of its settings, whose docstring gives its name."""

    def declare(method: type[Named]) -> type[Named]:
        method = sharing()(dataclass(kw_only=True)(method))
        text = inspect.cleandoc(method.__doc__ or "")
        method.__doc__ = _END_OF_DESCRIPTION.sub(f'\n\nIts name is "{name}".', text, count=1)
        method.name = name
        # Pickled estimators hold methods, and name this public home so that files are free to move.
        method.__module__ = "thinwood.methods"
        return method

    return declare


def checked_choices(method: Method, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
    """Return a method's choices if they are members of the pool. A user may have written it."""
    choices = method.choose(pool, sizes)
    for size, choice in zip(sizes, choices, strict=True):
        members, weights = choice.members, choice.weights
        valid = len(set(members.tolist()) & set(range(pool.n_members))) == len(members)
        if weights is None:
            valid &= len(members) == size
        elif not isinstance(choice, LinearBlend):
            valid &= 0 < len(members) == len(weights) and bool((weights > 0).all())
        if not valid:
            raise InputError(
                f"The method {method.name!r} chose {listing(members)} for size {size}. It must "
                f"return that many distinct members from 0 to {pool.n_members - 1}, or any "
                "number with positive weights."
            )
    return choices


def prefixes(order: Array | Sequence[int], sizes: Sequence[int]) -> list[Choice]:
    return [Choice(np.array(order[:size], np.int64)) for size in sizes]


def descending(scores: Array) -> Ints:
    """Order members by falling score. The lowest index wins a tie."""
    return np.argsort(-scores, kind="stable")


def best_outsider(
    scores: Array, chosen: Sequence[int], tolerance: float = 0, tie_scores: Array | None = None
) -> int:
    """Find the member outside `chosen` with the best score, then tie score, then lowest index."""
    outside = np.ones(len(scores), bool)
    outside[list(chosen)] = False
    best = scores[outside].max()
    leaders = np.flatnonzero(outside & (scores >= (best - tolerance if tolerance else best)))
    return int(leaders[0 if tie_scores is None else tie_scores[leaders].argmax()])


@named("unp")
class Unpruned(Method):
    """Keep the members that were trained first, which in a bagged pool are a random choice."""

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        first, combiner = prefixes(range(pool.n_members), sizes), pool._objective.combiner
        return first if combiner is None else [combiner.settled(choice) for choice in first]
