"""Choosing a booster's rounds, which are added up and not averaged."""

from collections.abc import Sequence

import numpy as np

from thinwood._pool.additive import AdditiveCombiner
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Floats
from thinwood.methods._base import best_outsider, prefixes

_NOTHING_NEW = 1e-6  # the share of a round's variance below which others already say it all


def reweighted_rounds(pool: Pool, combiner: AdditiveCombiner, sizes: Sequence[int]) -> list[Choice]:
    """Rounds picked one by one, or the first rounds, whichever imitates the booster better."""
    moments = combiner.moments(pool)
    picked = prefixes(_forward(moments.products, max(sizes)), sizes)
    first = prefixes(range(pool.n_members), sizes)
    rivals = zip(first, picked, strict=True)
    best = (min(pair, key=lambda choice: moments.error(choice.members)) for pair in rivals)
    # In the booster's own order, which is also the order of the model that is returned.
    return [combiner.reweighted(Choice(np.sort(choice.members)), moments) for choice in best]


def _forward(products: Floats, size: int) -> list[int]:
    """Forward selection for least squares, by a Cholesky factor that grows a row at a time."""
    variance = np.diag(products)
    left, overlap = variance.copy(), products.sum(axis=1)
    factor, order = np.zeros((size, len(products))), list[int]()
    for step in range(size):
        is_new = left > _NOTHING_NEW * variance
        # The sign is kept: a round that would need a negative weight comes last.
        gains = np.where(is_new, overlap / np.sqrt(np.where(is_new, left, 1)), 0)
        best = best_outsider(gains, order, 1e-10 * np.abs(gains).max())
        order.append(best)
        if is_new[best]:
            row = (products[best] - factor[:step, best] @ factor[:step]) / np.sqrt(left[best])
            factor[step], left, overlap = row, left - row**2, overlap - gains[best] * row
    return order
