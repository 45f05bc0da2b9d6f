"""A small network trained by Levenberg-Marquardt, the base learner of Windeatt & Zor (2013)."""

from typing import Any, Self

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from thinwood._utils.arrays import Array, Floats
from thinwood._utils.checks import check_count
from thinwood._utils.jit import kernel
from thinwood.learners._c45.inputs import row_weights

_FIRST_DAMPING, _LARGEST_DAMPING = 1e-3, 1e10
_JACOBIAN_CELLS = 2**20  # held at once


class LevenbergMarquardtMLP(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a perceptron with one hidden layer of tanh units to targets of +1 and -1.

    Inputs are mapped to [-1, 1], and both layers start from Nguyen-Widrow weights. Two classes
    share one output; more have one each. A step costs the cube of the number of weights, so this
    is for small networks. The paper uses ``hidden_nodes=2, epochs=2``.

    Parameters
    ----------
    hidden_nodes : int, default 4
        The width of the hidden layer.
    epochs : int, default 10
        Accepted steps. A step that raises the error is retried with more damping, and not counted.
    random_state : int, RandomState or None
        Seeds the starting weights.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    hidden_weights_, output_weights_ : array of shape (units, inputs + 1)
        The last column is the bias. Hidden units see ``(X - centre_) * scale_``.
    n_epochs_ : int
        Fewer than `epochs` if no step could lower the error.

    See Also
    --------
    sklearn.ensemble.BaggingClassifier : Makes a pool of these, as in that paper.

    References
    ----------
    Windeatt and Zor (2013), "Ensemble pruning using spectral coefficients", section IV.
    """

    def __init__(self, hidden_nodes: int = 4, epochs: int = 10, random_state: Any = None) -> None:
        self.hidden_nodes = hidden_nodes
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network. A whole-number weight acts as that many copies of the row.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The training rows.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array of shape (rows,), optional
            By default 1 for each row.

        Returns
        -------
        self
        """
        check_count(self.hidden_nodes, "hidden_nodes")
        check_count(self.epochs, "epochs", least=0)
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        weight = row_weights(sample_weight, len(X))
        self.classes_, codes = np.unique(y, return_inverse=True)
        X, codes, weight = X[weight > 0], codes[weight > 0], weight[weight > 0]

        low, high = X.min(axis=0), X.max(axis=0)
        varies = high > low
        self.centre_ = (low + high) / 2
        self.scale_ = np.divide(2, high - low, out=np.zeros_like(low), where=varies)
        outputs = [1] if len(self.classes_) == 2 else np.arange(len(self.classes_))
        targets = np.where(codes[:, None] == outputs, 1.0, -1.0)

        rng = check_random_state(self.random_state)
        hidden = _nguyen_widrow(self.hidden_nodes, varies, rng)
        output = _nguyen_widrow(len(outputs), np.ones(self.hidden_nodes, bool), rng)
        self.hidden_weights_, self.output_weights_, self.n_epochs_ = _train(
            self._inputs(X), targets, weight, hidden, output, self.epochs
        )
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Map the outputs from [-1, 1] to shares that sum to 1. They are not calibrated.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The rows.

        Returns
        -------
        array of shape (rows, classes)
        """
        check_is_fitted(self)
        inputs = self._inputs(validate_data(self, X, dtype=np.float64, reset=False))
        logits = 2 * _activations(inputs, self.hidden_weights_, self.output_weights_)[1]
        if len(self.classes_) == 2:
            return np.asarray(expit(np.hstack([-logits, logits])))
        return np.asarray(softmax(log_expit(logits), axis=1))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest output.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The rows.

        Returns
        -------
        array of shape (rows,)
        """
        leaders = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[leaders])

    def _inputs(self, X: Floats) -> Floats:
        return np.ascontiguousarray((X - self.centre_) * self.scale_)


def _nguyen_widrow(n_units: int, varies: Array, rng: np.random.RandomState) -> Floats:
    """Draw weights of equal length, and biases that spread the active regions over [-1, 1]."""
    layer, n_inputs = np.zeros((n_units, len(varies) + 1)), int(varies.sum())
    if n_inputs:
        length = 2 * 0.7 * n_units ** (1 / n_inputs)  # tanh is active from -2 to 2
        directions = rng.uniform(-1, 1, (n_units, n_inputs))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        layer[:, np.flatnonzero(varies)] = length * directions
        if n_units > 1:
            layer[:, -1] = length * np.linspace(-1, 1, n_units) * np.sign(directions[:, 0])
    return layer


def _activations(inputs: Floats, hidden: Floats, output: Floats) -> tuple[Floats, Floats]:
    """Return the hidden units' values, and the output units' before their tanh."""
    values = np.tanh(inputs @ hidden[:, :-1].T + hidden[:, -1])
    return values, values @ output[:, :-1].T + output[:, -1]


def _train(
    inputs: Floats, targets: Floats, weight: Floats, hidden: Floats, output: Floats, epochs: int
) -> tuple[Floats, Floats, int]:
    def squared_error(hidden: Floats, output: Floats) -> float:
        residuals = targets - np.tanh(_activations(inputs, hidden, output)[1])
        return float(weight @ np.square(residuals).sum(axis=1))

    damping, error = _FIRST_DAMPING, squared_error(hidden, output)
    for epoch in range(epochs):
        curvature, gradient = _normal_equations(inputs, targets, weight, hidden, output)
        while True:
            _, step, failed = dposv(curvature + damping * np.eye(len(gradient)), gradient)
            hidden_step = step[: hidden.size].reshape(hidden.shape)
            output_step = step[hidden.size :].reshape(output.shape)
            moved = hidden + hidden_step, output + output_step
            if not failed and (lower := squared_error(*moved)) < error:
                break
            damping *= 10
            if damping > _LARGEST_DAMPING:
                return hidden, output, epoch
        (hidden, output), error, damping = moved, lower, max(damping / 10, 1e-20)
    return hidden, output, epochs


def _normal_equations(
    inputs: Floats, targets: Floats, weight: Floats, hidden: Floats, output: Floats
) -> tuple[Floats, Floats]:
    """Return J'J and J'r, summed over the rows and not divided by their number."""
    n_weights = hidden.size + output.size
    curvature, gradient = np.zeros((n_weights, n_weights)), np.zeros(n_weights)
    step = max(_JACOBIAN_CELLS // (n_weights * len(output)), 1)
    for start in range(0, len(inputs), step):
        rows = slice(start, start + step)
        values, sums = _activations(inputs[rows], hidden, output)
        root, predicted = np.sqrt(weight[rows, None]), np.tanh(sums)
        jacobian = _jacobian(inputs[rows], values, root * (1 - predicted**2), output)
        curvature += jacobian.T @ jacobian
        gradient += (root * (targets[rows] - predicted)).ravel() @ jacobian
    return curvature, gradient


@kernel
def _jacobian(inputs: Floats, values: Floats, slopes: Floats, output: Floats) -> Floats:
    """Return a line for each row and output, and a column for each hidden, then output, weight."""
    n_rows, n_inputs = inputs.shape
    n_hidden, n_outputs = values.shape[1], len(output)
    jacobian = np.zeros((n_rows * n_outputs, n_hidden * (n_inputs + 1) + output.size))
    for row in range(n_rows):
        for unit in range(n_outputs):
            line, slope = jacobian[row * n_outputs + unit], slopes[row, unit]
            of_unit = n_hidden * (n_inputs + 1) + unit * (n_hidden + 1)
            for node in range(n_hidden):
                back = slope * output[unit, node] * (1 - values[row, node] ** 2)
                first = node * (n_inputs + 1)
                for column in range(n_inputs):
                    line[first + column] = back * inputs[row, column]
                line[first + n_inputs] = back
                line[of_unit + node] = slope * values[row, node]
            line[of_unit + n_hidden] = slope
    return jacobian


# Pickles name the public home, so that this file is free to move.
LevenbergMarquardtMLP.__module__ = "thinwood.learners"
