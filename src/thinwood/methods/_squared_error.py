"""Greedy squared error, of members or of a booster's rounds, and the default method."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from thinwood._pool.additive import AdditiveCombiner
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._utils.arrays import Floats
from thinwood.methods._base import Method, best_outsider, named, prefixes

_RELATIVE_TOLERANCE = 1e-10  # so that the order of summation cannot decide a tie
_THRIFTS = (0, 0.5, 1)  # powers of the cost that a gain is divided by
_NOTHING_NEW = 1e-6  # the share of a round's variance below which it adds nothing to the others


@named("squared_error")
class SquaredError(Method):
    """Add the member that gives the average of those chosen the lowest squared error.

    It reads probabilities rather than hard votes, and on training rows it judges each pair of
    members only where both were out of bag. Under a budget it weighs gain against cost.

    Of a gradient booster it picks the rounds that, with new weights and an intercept, come
    closest to the raw scores of the original.
    """

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        combiner, costs = pool._objective.combiner, pool.costs
        if isinstance(combiner, AdditiveCombiner):
            return _reweighted_rounds(pool, combiner, sizes)
        weights = np.ones(pool.n_members) if combiner is None else combiner.weights
        residuals = pool._residuals()
        products = pool.residual_products if residuals is None else _Products(residuals)
        average = _Average(products, weights)
        if costs is not None:
            average = _best_within_budget(average, costs)
        while len(average.members) < max(sizes):
            errors = average.errors_with_each()
            tolerance = _RELATIVE_TOLERANCE * abs(errors.min())
            # A member with no say in the vote never does harm, and is still of no use.
            scores = np.where(average.weights > 1e-9 * average.weights.max(), -errors, -np.inf)
            average.add(best_outsider(scores, average.members, tolerance))
        return prefixes(average.members, sizes)


@named("auto")
class Auto(SquaredError):
    """Use whatever measures best, which may change between releases. Name a method to pin it.

    It is `SquaredError`. Of a boosted model it keeps the first rounds instead, where those score
    better.
    """

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        chosen = super().choose(pool, sizes)
        combiner = pool._objective.combiner
        if combiner is None or not combiner.boosted:
            return chosen
        # A boosted member corrects those before it, so the first members are a strong rival.
        rivals = [*map(combiner.settled, prefixes(range(pool.n_members), sizes)), *chosen]
        if pool.imitates:
            first, picked = pool._sum(partial(_distances, combiner, rivals)).reshape(2, -1)
            lead = picked - first
        else:
            scores = pool._scores(lambda block: combiner.predict(rivals, block.outputs))
            lead = pool._metric.loss(*scores.reshape(2, -1))
        # Reweighted rounds are closer to the whole booster, so they take a tie.
        first_wins = lead > 0 if isinstance(combiner, AdditiveCombiner) else lead >= 0
        return [rivals[at] if wins else chosen[at] for at, wins in enumerate(first_wins)]


def _distances(combiner: Combiner, choices: list[Choice], block: Block) -> Floats:
    """Sum the squared distances of each choice from the whole ensemble."""
    y_pred = combiner.predict([combiner.whole(), *choices], block.outputs)
    return np.asarray(np.square(y_pred[1:] - y_pred[0]).sum(axis=-1) @ block.weight)


class _Products:
    """The residual products of very many members, computed only when asked for."""

    def __init__(self, residuals: Floats) -> None:
        self._residuals, self._squares = residuals, np.square(residuals).sum(axis=1)

    def __getitem__(self, member: int) -> Floats:
        return np.asarray(self._residuals @ self._residuals[member])

    def diagonal(self) -> Floats:
        return np.asarray(self._squares)


class _Average:
    """This tracks the squared error of a growing weighted average, from products of residuals."""

    def __init__(
        self, products: Floats | _Products, weights: Floats, members: Sequence[int] = ()
    ) -> None:
        self.products, self.weights, self.members = products, weights, list[int]()
        self._overlap, self._total, self._weight = np.zeros(len(weights)), 0.0, 0.0
        for member in members:
            self.add(member)

    @property
    def error(self) -> float:
        return self._total / self._weight**2

    def errors_with_each(self) -> Floats:
        return np.asarray((self._total + self._added()) / (self._weight + self.weights) ** 2)

    def add(self, member: int) -> None:
        self._total += self._added()[member]
        self._weight += self.weights[member]
        self._overlap += self.weights[member] * self.products[member]
        self.members.append(member)

    def _added(self) -> Floats:
        squares = self.products.diagonal()
        return np.asarray(self.weights * (2 * self._overlap + self.weights * squares))


def _best_within_budget(empty: _Average, costs: Floats) -> _Average:
    """Try several starts, as gain per cost can miss a dear member that beats all cheap ones."""
    cost, alone = np.maximum(costs.max(axis=0), 1e-9), empty.products.diagonal()
    affordable = np.flatnonzero(cost <= max(cost.min(), 1))
    # The best first member for at most all, half, a quarter... of the budget.
    within = (affordable[cost[affordable] <= 0.5**halvings] for halvings in range(8))
    starts = {int(some[alone[some].argmin()]) for some in within if len(some)}

    best: tuple[float, list[int]] = (np.inf, [])
    for first in sorted(starts) or [int(cost.argmin())]:
        for thrift in _THRIFTS:
            average, spent = _Average(empty.products, empty.weights, [first]), costs[:, [first]]
            while True:
                if average.error < best[0]:
                    best = average.error, list(average.members)
                fits = np.asarray((spent + costs <= 1).all(axis=0))
                fits[average.members] = False
                if not fits.any():
                    break
                gains = np.where(fits, average.error - average.errors_with_each(), -np.inf)
                average.add(int((gains / cost**thrift if gains.max() > 0 else gains).argmax()))
                spent = spent + costs[:, average.members[-1:]]
    return _Average(empty.products, empty.weights, best[1])


def _reweighted_rounds(
    pool: Pool, combiner: AdditiveCombiner, sizes: Sequence[int]
) -> list[Choice]:
    """Pick rounds one by one or keep the first, whichever imitates the booster better."""
    moments = combiner.moments(pool)
    picked = prefixes(_forward(moments.products, max(sizes)), sizes)
    first = prefixes(range(pool.n_members), sizes)
    rivals = zip(first, picked, strict=True)
    best = (min(pair, key=lambda choice: moments.error(choice.members)) for pair in rivals)
    # In the booster's own order, which is also the order of the model that is returned.
    return [combiner.reweighted(Choice(np.sort(choice.members)), moments) for choice in best]


def _forward(products: Floats, size: int) -> list[int]:
    """Select forward for least squares, by a Cholesky factor that grows a row at a time."""
    variance = np.diag(products)
    left, overlap = variance.copy(), products.sum(axis=1)
    factor, order = np.zeros((size, len(products))), list[int]()
    for step in range(size):
        is_new = left > _NOTHING_NEW * variance
        # The sign is kept: a round that would need a negative weight comes last.
        gains = np.where(is_new, overlap / np.sqrt(np.where(is_new, left, 1)), 0)
        best = best_outsider(gains, order, _RELATIVE_TOLERANCE * np.abs(gains).max())
        order.append(best)
        if is_new[best]:
            row = (products[best] - factor[:step, best] @ factor[:step]) / np.sqrt(left[best])
            factor[step], left, overlap = row, left - row**2, overlap - gains[best] * row
    return order
