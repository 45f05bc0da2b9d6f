"""Fitting the values of many trees together.

Each node holds an increment over its parent, and a leaf's value is the sum along its path. A ridge
penalty on the increments pulls thinly populated leaves toward their ancestors, not toward zero.
"""

from dataclasses import dataclass

import numpy as np

from thinwood._trees.links import Link, inverse_link
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel


@dataclass
class Term:
    parent: Ints
    leaf_of_row: Array
    increments: Floats  # (nodes, columns)


class JointFit:
    """`y_true` is (rows, columns): values, or probabilities with one column for two classes."""

    def __init__(self, y_true: Floats, weight: Floats, classifies: bool, penalty: float) -> None:
        self._y_true, self._weight, self._penalty = y_true, weight[:, None], penalty
        self._classifies, self.terms = classifies, list[Term]()
        mean = weight @ y_true / weight.sum()
        if classifies:
            mean = np.clip(mean, 1e-6, 1 - 1e-6)
            mean = np.log(mean / (1 - mean) if len(mean) == 1 else mean)
        self.intercept = mean
        self._raw_prediction = np.tile(mean, (len(y_true), 1))

    def derivatives(self) -> Array:
        """(rows, 2 * columns): gradients, then curvatures."""
        y_pred = self._y_pred()
        hessian = y_pred * (1 - y_pred) if self._classifies else np.ones_like(y_pred)
        return np.hstack(
            [self._weight * (y_pred - self._y_true), self._weight * hessian], dtype=np.float32
        )

    def add(self, parent: Ints, leaf_of_row: Array, derivatives: Array, rate: float) -> None:
        """Add a tree, with a part of its own Newton step."""
        increments = rate * _newton_step(parent, leaf_of_row, derivatives, self._penalty)
        self.terms.append(Term(parent, leaf_of_row, increments))
        add_paths(parent, leaf_of_row, increments, self._raw_prediction)

    def refit(self, n_steps: int) -> None:
        """Preconditioned conjugate gradients on all increments at once."""
        if not self.terms or not n_steps:
            return
        ends = np.cumsum([len(term.parent) for term in self.terms])[:-1]
        increments = np.vstack([term.increments for term in self.terms])
        hessian = np.ascontiguousarray(self.derivatives()[:, increments.shape[1] :], np.float64)
        scale = 1 / (self._by_node(hessian) + self._penalty)
        direction, last, last_size = np.zeros_like(increments), np.zeros_like(increments), np.inf
        for _ in range(n_steps):
            y_pred = self._y_pred()
            gradient = (
                self._by_node(self._weight * (y_pred - self._y_true)) + self._penalty * increments
            )
            size = float(np.vdot(gradient, scale * gradient))
            if size < 1e-14:
                break
            turn = max(float(np.vdot(gradient - last, scale * gradient)) / last_size, 0)
            direction, last, last_size = turn * direction - scale * gradient, gradient, size
            change = np.zeros_like(self._raw_prediction)
            for term, part in zip(self.terms, np.split(direction, ends), strict=True):
                add_paths(term.parent, term.leaf_of_row, part, change)
            ridge = self._penalty * np.vdot(direction, direction)
            curvature = self._curvature(y_pred, change) + ridge
            length = -np.vdot(gradient, direction) / curvature
            if self._classifies:  # the curvature holds only nearby
                length /= max(abs(length) * np.abs(change).max() / 4, 1)
            increments += length * direction
            self._raw_prediction += length * change
        for term, part in zip(self.terms, np.split(increments, ends), strict=True):
            term.increments = part

    def _y_pred(self) -> Floats:
        return predictions(self._raw_prediction, self._classifies)

    def _by_node(self, values: Floats) -> Floats:
        return np.vstack([sum_by_node(t.parent, t.leaf_of_row, values) for t in self.terms])

    def _curvature(self, y_pred: Floats, change: Floats) -> float:
        if not self._classifies:
            return float(np.vdot(self._weight * change, change))
        moved = y_pred * change
        spread = (moved * change).sum(axis=1) - moved.sum(axis=1) ** 2
        return float(self._weight[:, 0] @ spread)


def predictions(raw_prediction: Floats, classifies: bool) -> Floats:
    link: Link = "logistic" if raw_prediction.shape[1] == 1 else "softmax"
    return inverse_link(link if classifies else "identity", raw_prediction)


@kernel
def sum_by_node(parent: Ints, leaf_of_row: Array, values: Array) -> Floats:
    """(nodes, columns): the sum of `values` over the rows that pass through each node."""
    n_outputs = values.shape[1]
    sums = np.zeros((len(parent), n_outputs))
    for row in range(len(leaf_of_row)):
        sums[leaf_of_row[row], 0] += values[row, 0]
        for column in range(1, n_outputs):
            sums[leaf_of_row[row], column] += values[row, column]
    for node in range(len(parent) - 1, 0, -1):
        for column in range(n_outputs):
            sums[parent[node], column] += sums[node, column]
    return sums


@kernel
def path_sums(parent: Ints, increments: Floats) -> Floats:
    values = increments.copy()
    for node in range(1, len(parent)):
        for column in range(values.shape[1]):
            values[node, column] += values[parent[node], column]
    return values


@kernel
def add_paths(parent: Ints, leaf_of_row: Array, increments: Floats, raw_prediction: Floats) -> None:
    values = path_sums(parent, increments)
    for row in range(len(leaf_of_row)):
        raw_prediction[row, 0] += values[leaf_of_row[row], 0]
        for column in range(1, raw_prediction.shape[1]):
            raw_prediction[row, column] += values[leaf_of_row[row], column]


@kernel
def _newton_step(parent: Ints, leaf_of_row: Array, derivatives: Array, penalty: float) -> Floats:
    """The increments that minimise one tree's quadratic loss: a pass up the tree, and one down."""
    n_columns = derivatives.shape[1] // 2
    sums = np.zeros((len(parent), 2 * n_columns))
    for row in range(len(leaf_of_row)):
        for cell in range(2 * n_columns):
            sums[leaf_of_row[row], cell] += derivatives[row, cell]
    for node in range(len(parent) - 1, 0, -1):
        for column in range(n_columns):
            # What a node's own increment does not absorb is passed on to its parent.
            passed = penalty / (sums[node, n_columns + column] + penalty)
            sums[parent[node], column] += passed * sums[node, column]
            sums[parent[node], n_columns + column] += passed * sums[node, n_columns + column]
    increments, values = np.zeros((len(parent), n_columns)), np.zeros((len(parent), n_columns))
    for node in range(len(parent)):
        for column in range(n_columns):
            above, hessian = values[parent[node], column], sums[node, n_columns + column]
            increments[node, column] = -(sums[node, column] + hessian * above) / (hessian + penalty)
            values[node, column] = above + increments[node, column]
    return increments
