"""Reading monotone constraints from a booster's trees, for a file that does not record them."""

import numpy as np

from thinwood._distill.solver.tree import MOST_BINS, SumOfTrees
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel

_ROUNDING = 1e-9  # of a tree's largest value


def monotone_directions(model: SumOfTrees, feature_of_column: Ints) -> Ints:
    """Return by column 1 if no tree ever falls along its feature, -1 if none rises, or else 0."""
    feature = np.unique(feature_of_column, return_inverse=True)[1]
    moves = np.zeros((feature.max() + 1, 2), bool)  # by feature: whether some tree falls, or rises
    for tree in model.trees:
        left, column, last_left_bin = tree.splits.T.copy()
        used = np.unique(column[left >= 0])
        if not moves[feature[used]].all():
            _mark_moves(
                left, used.searchsorted(column), last_left_bin, tree.value, feature[used], moves
            )
    return np.asarray(np.diff(moves.astype(np.int64))[feature, 0])


@kernel
def _mark_moves(
    left: Ints, column: Ints, last_left_bin: Ints, value: Floats, feature: Ints, moves: Bools
) -> None:
    """Mark the features along which a tree falls or rises, between leaves that only they part."""
    low, high = np.zeros((len(left), len(feature))), np.full((len(left), len(feature)), MOST_BINS)
    leaves, slack = [0][:0], _ROUNDING * np.abs(value).max()
    for node in range(len(left)):
        child, at = left[node], column[node]
        if child >= 0:
            low[child : child + 2], high[child : child + 2] = low[node], high[node]
            high[child, at] = min(high[node, at], last_left_bin[node])
            low[child + 1, at] = max(low[node, at], last_left_bin[node] + 1)
        elif (low[node] <= high[node]).all():  # a symmetric tree has leaves that no row reaches
            leaves.append(node)
    for first in leaves:
        for second in leaves:
            n_parting, along = 0, -1
            for at in range(len(feature)):
                if high[first, at] < low[second, at]:
                    n_parting, along = n_parting + 1, at
                if n_parting > 1 or high[second, at] < low[first, at]:
                    along = -1
                    break
            for output in range(value.shape[1] if along >= 0 else 0):
                step = value[second, output] - value[first, output]
                moves[feature[along], int(step > 0)] |= abs(step) > slack
