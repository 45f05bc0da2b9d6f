"""Which member each step picks."""

from collections.abc import Iterator

import numpy as np

from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood.methods._greedy.losses import Average, AverageLoss

_RELATIVE_TOLERANCE = 1e-10


def climb(loss: AverageLoss, part: Ints, costs: Floats | None, sorted_start: bool) -> Iterator[int]:
    """Picks among the members in `part`, without end."""
    average, current = Average(loss), np.inf
    if sorted_start:
        for member in _ranking(average, _affordable(part, costs, average.counts)):
            if member not in _affordable(part, costs, average.counts):
                break
            loss = average.losses_with(np.array([member]))[0]
            if average.size and near_least(np.array([current, loss]))[0]:
                break
            current = loss
            average.add(member)
            yield member
    while True:
        candidates = _affordable(part, costs, average.counts)
        merits = losses = average.losses_with(candidates)
        if costs is not None and average.size and losses.min() < current:
            # Picking a member again is free, and a small floor keeps that from being all we do.
            cost = np.where(average.counts > 0, 0, costs.max(axis=0))[candidates] + 0.1
            merits = (losses - current) / cost
        leaders = near_least(merits).nonzero()[0]
        if len(leaders) > 1:
            leaders = leaders[near_least(average.squares_with(candidates[leaders]))]
        current, member = losses[leaders[0]], int(candidates[leaders[0]])
        average.add(member)
        yield member


def near_least(losses: Floats) -> Bools:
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
