"""In which columns trees only rise or only fall. A model file may not record its constraints."""

import numpy as np

from thinwood._distill.solver.tree import MOST_BINS, SumOfTrees
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel

_ROUNDING = 1e-9  # of a tree's largest value


def monotone_directions(model: SumOfTrees, feature_of_column: Ints) -> Ints:
    """By column: 1 if no tree ever falls along its feature, -1 if none ever rises, or else 0."""
    feature = np.unique(feature_of_column, return_inverse=True)[1]
    moves = np.zeros((feature.max() + 1, 2), bool)  # by feature: whether some tree falls, or rises
    for tree in model.trees:
        used = np.unique(tree.column[tree.left >= 0])
        if not moves[feature[used]].all():
            column = used.searchsorted(tree.column)
            _mark_moves(tree.left, column, tree.last_left_bin, tree.value, feature[used], moves)
    return np.asarray(np.diff(moves.astype(np.int64))[feature, 0])


@kernel
def _mark_moves(
    left: Ints, column: Ints, last_left_bin: Ints, value: Floats, feature: Ints, moves: Bools
) -> None:
    """A row can pass from one leaf to another along a column if only that column parts them."""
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
