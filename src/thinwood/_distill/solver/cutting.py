"""Cutting one tree and fitting its leaves, while all other trees stand still.

The loss is quadratic, with a ridge penalty on the step from each node's value to its child's. So a
thinly populated leaf is pulled toward its ancestors, and not toward zero. Sums are (nodes,
outputs), and gains are twice the fall in the loss.
"""

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel

# Neighbouring rows often share a leaf. Separate sums keep each from waiting for the last.
_LANES = 4


@kernel
def cut_and_fit(
    left: Ints,
    direction: Ints,
    gradient_sum: Floats,
    hessian_sum: Floats,
    ridge: float,
    ccp_alpha: float,
    n_splits: tuple[int, int],
) -> tuple[Ints, Floats]:
    """Return `left` and the values of the cut that pays best, within the range of `n_splits`.

    `direction` is each split's monotonic constraint. Nodes below the cut repeat its leaves.
    """
    gains = _descend(left, direction, gradient_sum, hessian_sum, ridge)[1]
    kept = _best_cut(left, gains, ccp_alpha, *n_splits)
    if kept[0] < 0:
        return kept, np.zeros_like(gradient_sum)
    # What a child's own step does not absorb is passed up, which makes the descent exact.
    gradient_sum, hessian_sum = gradient_sum.copy(), hessian_sum.copy()
    for node in range(len(left) - 1, -1, -1):
        if kept[node] >= 0:
            for output in range(gradient_sum.shape[1]):
                gradient_sum[node, output] = hessian_sum[node, output] = 0
                for child in (left[node], left[node] + 1):
                    passed = ridge / (hessian_sum[child, output] + ridge)
                    gradient_sum[node, output] += passed * gradient_sum[child, output]
                    hessian_sum[node, output] += passed * hessian_sum[child, output]
    value = _descend(kept, direction, gradient_sum, hessian_sum, ridge)[0]
    for node in range(len(left)):
        if left[node] >= 0 > kept[node]:
            for output in range(value.shape[1]):
                value[left[node], output] = value[left[node] + 1, output] = value[node, output]
    return kept, value


@kernel
def node_sums(
    left: Ints, value: Floats, leaves: Array, gradient: Array, hessian: Array
) -> tuple[Floats, Floats]:
    """Return each node's negative gradient, as if this tree were taken out, and its curvature."""
    gradient_sum, hessian_sum = np.zeros_like(value), np.zeros_like(value)
    for output in range(value.shape[1]):
        lanes, g, h = np.zeros((len(left), _LANES, 2)), gradient[output], hessian[output]
        for row in range(len(leaves)):
            lanes[leaves[row], row & (_LANES - 1), 0] += g[row]
            lanes[leaves[row], row & (_LANES - 1), 1] += h[row]
        for node in range(len(left) - 1, -1, -1):
            for lane in range(_LANES):
                curvature = lanes[node, lane, 1]
                gradient_sum[node, output] += curvature * value[node, output] - lanes[node, lane, 0]
                hessian_sum[node, output] += curvature
            if left[node] >= 0:
                for child in (left[node], left[node] + 1):
                    gradient_sum[node, output] += gradient_sum[child, output]
                    hessian_sum[node, output] += hessian_sum[child, output]
    return gradient_sum, hessian_sum


@kernel
def add_step(
    leaves: Array, step: Floats, raw_prediction: Array, gradient: Array, hessian: Array
) -> None:
    """Add a value for each leaf to the prediction, and move the gradient as its curvature says."""
    for output in range(step.shape[1]):
        by_leaf = step[:, output].astype(np.float32)
        raw, g, h = raw_prediction[output], gradient[output], hessian[output]
        for row in range(len(leaves)):
            change = by_leaf[leaves[row]]
            raw[row] += change
            g[row] += h[row] * change


@kernel
def _descend(
    left: Ints, direction: Ints, gradient_sum: Floats, hessian_sum: Floats, ridge: float
) -> tuple[Floats, Floats]:
    """Return each node's best value given its parent's, and each split's gain.

    A constrained split sets a bound between its children that holds for all nodes below them. That
    makes the tree monotonic, and so the sum.
    """
    value, gains = np.zeros_like(gradient_sum), np.zeros(len(left))
    for output in range(value.shape[1]):
        g, h, v = gradient_sum[:, output], hessian_sum[:, output], value[:, output]
        low, high = np.full(len(left), -np.inf), np.full(len(left), np.inf)
        v[0] = g[0] / (h[0] + ridge)
        for node in range(len(left)):
            if left[node] < 0:
                continue
            a, b = left[node], left[node] + 1
            for child in (a, b):
                best = (g[child] + ridge * v[node]) / (h[child] + ridge)
                low[child], high[child] = low[node], high[node]
                v[child] = min(max(best, low[node]), high[node])
            if direction[node]:
                lower, upper = (a, b) if direction[node] > 0 else (b, a)
                if v[lower] > v[upper]:
                    best = (g[a] + g[b] + 2 * ridge * v[node]) / (h[a] + h[b] + 2 * ridge)
                    v[a] = v[b] = min(max(best, low[node]), high[node])
                high[lower] = low[upper] = (v[a] + v[b]) / 2
            for child in (a, b):
                step = v[child] - v[node]
                gains[node] += step * (
                    2 * (g[child] - h[child] * v[node]) - (h[child] + ridge) * step
                )
            # Two children that move together need no split.
            rest = g[node] - h[node] * v[node]
            step = min(max(rest / (h[node] + 2 * ridge), low[node] - v[node]), high[node] - v[node])
            gains[node] -= step * (2 * rest - (h[node] + 2 * ridge) * step)
    return value, gains


@kernel
def _best_cut(left: Ints, gains: Floats, ccp_alpha: float, fewest: int, most: int) -> Ints:
    """Prune by cost complexity. If that keeps too few or too many, the best in reach go first."""
    surplus = gains - ccp_alpha
    surplus[0] -= ccp_alpha / 2  # a tree's first split takes three nodes, and the others two
    for node in range(len(left) - 1, -1, -1):
        if left[node] < 0:
            surplus[node] = 0
        else:
            surplus[node] += max(0.0, surplus[left[node]]) + max(0.0, surplus[left[node] + 1])
    kept, in_reach, n_kept = np.full(len(left), -1), np.zeros(len(left), np.bool_), 0
    in_reach[0] = True
    for node in range(len(left)):
        if in_reach[node] and surplus[node] > 0:
            kept[node], n_kept = left[node], n_kept + 1
            in_reach[left[node]] = in_reach[left[node] + 1] = True
    n_wanted = min(max(n_kept, min(fewest, len(left) // 2)), most)
    if n_wanted < n_kept:
        kept[:], in_reach[1:], n_kept = -1, False, 0
    for _ in range(n_wanted - n_kept):
        best = -1
        for node in range(len(left)):
            is_open = in_reach[node] and left[node] >= 0 > kept[node]
            if is_open and (best < 0 or surplus[node] > surplus[best]):
                best = node
        kept[best] = left[best]
        in_reach[left[best]] = in_reach[left[best] + 1] = True
    return kept
