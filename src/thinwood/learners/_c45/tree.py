"""A fitted tree and its predictions. Pickles name ``Tree`` and its fields, so neither may move."""

from dataclasses import dataclass

import numpy as np

from thinwood._utils.arrays import Array, Floats
from thinwood._utils.jit import kernel


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree is flat arrays with one entry a node, in breadth-first order from the root.

    Attributes
    ----------
    feature : int32
        The column that the node tests, or -1 at a leaf.
    threshold : float64
        Values up to this go to the first child, others to the second. NaN unless the test is
        numeric.
    first_child : int32, with one entry more
        The children of node ``i`` are ``range(first_child[i], first_child[i + 1])``.
    category : float64
        The code that leads here from a nominal test, rising among siblings. Otherwise NaN.
    weight : float64
        The training weight that reached the node.
    value : float64 of shape (node_count, n_classes)
        The share of each class in that weight. A node with none has its parent's shares.
    """

    feature: Array
    threshold: Floats
    first_child: Array
    category: Floats
    weight: Floats
    value: Floats

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.feature < 0))

    @property
    def max_depth(self) -> int:
        # The children of a level's first node start the next level.
        depth, start = 0, self.first_child[0]
        while start < self.node_count:
            depth, start = depth + 1, self.first_child[start]
        return depth

    def predict_proba(self, X: Floats) -> Floats:
        tests = self.feature, self.threshold, self.first_child, self.category
        return _descend(np.require(X, requirements=["C", "W"]), tests, self.weight, self.value)


@kernel
def _descend(X: Floats, tests: tuple[Array, ...], weight: Floats, value: Floats) -> Floats:
    feature, threshold, first_child, category = tests
    shares = np.zeros((len(X), value.shape[1]))
    waiting, parts = np.empty(len(feature), np.int64), np.empty(len(feature), np.float64)
    for row in range(len(X)):
        waiting[0], parts[0], n_waiting = 0, 1.0, 1
        while n_waiting:
            n_waiting -= 1
            node, part = waiting[n_waiting], parts[n_waiting]
            while feature[node] >= 0:
                x, child = X[row, feature[node]], first_child[node]
                if np.isnan(threshold[node]):
                    span = first_child[node + 1] - child
                    while span > 1:
                        half = span >> 1
                        child += half * (category[child + half] <= x)
                        span -= half
                    if category[child] != x:
                        break
                elif np.isnan(x):
                    break
                node = child + (x > threshold[node])

            if feature[node] < 0:
                for code in range(value.shape[1]):
                    shares[row, code] += part * value[node, code]
                continue
            # The value is missing or new, so the row divides as the training weight did.
            for child in range(first_child[node], first_child[node + 1]):
                if weight[child] > 0:
                    waiting[n_waiting] = child
                    parts[n_waiting] = part * (weight[child] / weight[node])
                    n_waiting += 1
    return shares
