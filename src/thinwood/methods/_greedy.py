"""Ensemble selection with replacement (Caruana et al. 2004, doi:10.1145/1015330.1015432)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np
from joblib import effective_n_jobs

from thinwood._metrics.base import Targets
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block, target_outputs
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.checks import check_count, check_pairs
from thinwood._utils.errors import InputError
from thinwood._utils.execution import in_parts
from thinwood.methods._base import Method, named
from thinwood.methods._scorers import IncrementalScorer, scorer_for

_MOST_STEPS = 100_000
_RELATIVE_TOLERANCE = 1e-10
_CELLS_AT_ONCE = 2**20  # residuals multiplied in one call


class AverageLoss:
    """This holds what it takes to score averages. For a squared error that is nothing by row."""

    def __init__(self, pool: Pool) -> None:
        pool._require_voters("averages members")
        self.pool = pool
        self.scorer = None if pool._metric.is_squared_error else _scorer(pool)

    @cached_property
    def products(self) -> Floats:
        """Return the mean products of residuals. Most metrics need them only for a tie."""
        check_pairs(self.pool.n_members, 4)
        sums = self.pool._sum(_residual_sums)
        return np.asarray(sums[:-1].reshape(self.pool.n_members, -1) / sums[-1])


class Average:
    """The average of the members picked so far."""

    def __init__(self, loss: AverageLoss) -> None:
        self._loss, self.size, self.counts = loss, 0, np.zeros(loss.pool.n_members)
        self._sums = np.zeros(0 if loss.scorer is None else loss.scorer.held.shape[1:])

    def add(self, member: int) -> None:
        self.size += 1
        self.counts[member] += 1
        if self._loss.scorer is not None:
            self._sums += self._loss.scorer.held[member]

    def losses_with(self, candidates: Ints) -> Floats:
        if (scorer := self._loss.scorer) is None:
            return self.squares_with(candidates)
        n_threads = effective_n_jobs(self._loss.pool._sample.n_jobs)
        scores = scorer.scores(self._sums, self.size + 1, candidates, n_threads)
        losses = scorer.metric.loss(0, scores)
        return np.where(np.isnan(losses), np.inf, losses)

    def squares_with(self, candidates: Ints) -> Floats:
        products = self._loss.products
        overlap = products @ self.counts
        totals = self.counts @ overlap + 2 * overlap + products.diagonal()
        return np.asarray(totals[candidates] / (self.size + 1) ** 2)


def _scorer(pool: Pool) -> IncrementalScorer:
    kind, sample, counted = scorer_for(pool._metric), pool._sample, pool._counted()
    targets = Targets.whole(sample.target[counted], sample.weight[counted])
    held, at = np.empty(0), 0
    for block in pool._blocks():
        part = kind.needed(block.outputs, block.target)
        if part.shape[1] == len(targets.target):
            held = np.asarray(part, order=kind.layout)
            continue
        if not at:  # filled in place, since joining the parts would hold everything twice
            held = np.empty((len(part), len(targets.target), part.shape[2]), order=kind.layout)
        copy = partial(_copy_rows, part, held[:, at:])
        in_parts(copy, part.shape[1], effective_n_jobs(sample.n_jobs), part.nbytes)
        at += part.shape[1]
    return kind(pool._metric, targets, held)


def _copy_rows(source: Floats, destination: Floats, start: int, stop: int) -> None:
    destination[:, start:stop] = source[:, start:stop]


def _residual_sums(block: Block) -> Floats:
    """Sum the weighted products of members' residuals, flattened, and then the rows' weight."""
    n_members, _, width = block.outputs.shape
    flat, y_true = block.outputs.reshape(n_members, -1), target_outputs(block.target, width).ravel()
    roots = None if (block.weight == 1).all() else np.sqrt(block.weight).repeat(width)
    products = np.zeros((n_members, n_members))
    step = max(_CELLS_AT_ONCE // n_members, 2 * n_members)
    for at in range(0, len(y_true), step):
        residuals = flat[:, at : at + step] - y_true[at : at + step]
        if roots is not None:
            residuals *= roots[at : at + step]
        products += residuals @ residuals.T
    return np.append(products, block.weight.sum())


@named("greedy")
class Greedy(Method):
    """Keep adding, with replacement, the member that most improves the metric of the average.

    The size counts steps, and a member's weight is the number of times it was picked. Of members
    that tie on the metric, the one that gives the lower squared error wins.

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

    sorted_start: bool = False
    bags: int = 1
    bag_fraction: float = 0.5
    steps: int = 100
    _reweights = True

    def __post_init__(self) -> None:
        check_count(self.bags, "bags")
        check_count(self.steps, "steps")
        if not 0 < self.bag_fraction <= 1:
            raise InputError(f"bag_fraction is {self.bag_fraction!r}. Pass a share from 0 to 1.")

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        picks = self._picks(AverageLoss(pool), max(sizes))
        counts = [Counter(picks[:size].ravel().tolist()) for size in sizes]
        return [Choice(np.array(list(c)), np.array(list(c.values()), float)) for c in counts]

    def own_size(self, pool: Pool) -> int:
        loss = AverageLoss(pool)
        average, losses = Average(loss), []
        for members in self._picks(loss, self.steps):
            for member in members[:-1]:
                average.add(member)
            losses.append(average.losses_with(members[-1:])[0])
            average.add(members[-1])
        return int(np.argmax(_near_least(np.array(losses)))) + 1

    def _size_limits(self, n_members: int) -> tuple[int, int]:
        return self.steps, _MOST_STEPS

    def _picks(self, loss: AverageLoss, n_steps: int) -> Ints:
        """Return the member that each step picks in each bag, as (steps, bags)."""
        everyone, rng = np.arange(loss.pool.n_members), np.random.default_rng(loss.pool.seed)
        in_bag = max(round(self.bag_fraction * len(everyone)), 1)
        bags = [np.sort(rng.choice(everyone, in_bag, replace=False)) for _ in range(self.bags)]
        parts = bags if self.bags > 1 else [everyone]
        climbs = (_climb(loss, part, self.sorted_start) for part in parts)
        return np.column_stack([list(islice(steps, n_steps)) for steps in climbs])


def _climb(loss: AverageLoss, part: Ints, sorted_start: bool) -> Iterator[int]:
    """Yield picks among the members in `part`, without end."""
    average, current = Average(loss), np.inf
    costs = loss.pool.costs
    if sorted_start:
        for member in _ranking(average, _affordable(part, costs, average.counts)):
            if member not in _affordable(part, costs, average.counts):
                break
            with_member = average.losses_with(np.array([member]))[0]
            if average.size and _near_least(np.array([current, with_member]))[0]:
                break
            current = with_member
            average.add(member)
            yield member
    while True:
        candidates = _affordable(part, costs, average.counts)
        merits = losses = average.losses_with(candidates)
        if costs is not None and average.size and losses.min() < current:
            # Picking a member again is free, and a small floor keeps that from being all we do.
            cost = np.where(average.counts > 0, 0, costs.max(axis=0))[candidates] + 0.1
            merits = (losses - current) / cost
        leaders = _near_least(merits).nonzero()[0]
        if len(leaders) > 1:
            leaders = leaders[_near_least(average.squares_with(candidates[leaders]))]
        current, member = losses[leaders[0]], int(candidates[leaders[0]])
        average.add(member)
        yield member


def _near_least(losses: Floats) -> Bools:
    least = float(losses.min())
    return losses <= least + (_RELATIVE_TOLERANCE * abs(least) if abs(least) < np.inf else 0)


def _ranking(empty: Average, candidates: Ints) -> list[int]:
    keys = [empty.losses_with(candidates).round(12)]
    if len(np.unique(keys[0])) < len(candidates):
        keys.insert(0, empty.squares_with(candidates).round(12))
    return [int(member) for member in candidates[np.lexsort(keys)]]


def _affordable(part: Ints, costs: Floats | None, counts: Floats) -> Ints:
    if costs is None:
        return part
    spent = costs[:, counts > 0].sum(axis=1, keepdims=True)
    fits = ((spent + costs <= 1).all(axis=0) | (counts > 0))[part]
    return part[fits] if fits.any() else part[[costs[:, part].max(axis=0).argmin()]]
