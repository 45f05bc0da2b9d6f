"""A function of an integer as a line through a few knots, in the integer arithmetic of the C."""

from collections.abc import Callable

import numpy as np

from thinwood._utils.arrays import Floats, Ints

ONE = 2**15  # as a fixed-point share
_LENGTHS, _POINTS = 24, np.linspace(0, 1, 33)  # that are tried for a segment, and checked on each


def knots_of(
    function: Callable[[Ints], Floats], low: int, high: int, allowed: Callable[[Floats], Floats]
) -> Ints:
    """Return (knots, 2) points of a monotone function. Each segment is as long as it may be."""
    places = [low]
    while (start := places[-1]) < high:
        shortest, longest = 1, high - start
        for _ in range(2):  # roughly, and then closely
            lengths = np.unique(np.rint(np.geomspace(shortest, longest, _LENGTHS)))
            steps = np.rint(lengths[:, None] * _POINTS)
            y = function(start + steps.ravel().astype(np.int64)).reshape(steps.shape)
            line = y[:, :1] + (y[:, -1:] - y[:, :1]) * steps / lengths[:, None]
            n_close = np.append((np.abs(line - y) <= allowed(y)).all(axis=1), False).argmin().item()
            shortest, longest = lengths[max(n_close - 1, 0)], lengths[min(n_close, len(y) - 1)]
        places.append(start + int(shortest))
    x = np.array(places if low < high else [low, low + 1])
    return np.column_stack([x, np.rint(function(x))]).astype(np.int64)


def share(part: Ints, whole: Ints) -> Ints:
    return np.asarray(part * ONE // np.maximum(whole, 1))


def interpolated(knots: Ints, x: Ints) -> Ints:
    """Return the line through the knots, which is level beyond them."""
    x = x.clip(knots[0, 0], knots[-1, 0])
    at = knots[:-1, 0].searchsorted(x, "right") - 1
    (x0, y0), (x1, y1) = (np.moveaxis(knots[at + step], -1, 0) for step in (0, 1))
    return np.asarray(y0 + (y1 - y0) * share(x - x0, x1 - x0) // ONE)
