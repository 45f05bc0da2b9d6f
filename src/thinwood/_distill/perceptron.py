"""Training a small perceptron on soft targets, and removing the units that it needs least.

Steps are preconditioned as in Shampoo (Gupta et al., 2018), which at this size does in one step
what Adam does in three. Inputs are standardised, and everything is float32.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thinwood._trees.heads import Link, inverse_link
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.progress import track
from thinwood._utils.rows import spread

_BATCH, _MOMENTUM, _WARM_STEPS = 256, 0.9, 20
_STEPS_A_PRECONDITIONER = 25
_ROWS_TO_JUDGE_UNITS = 4000
_LARGEST_EXPONENT = 20


class Examples(NamedTuple):
    """Rows to train on. Two classes have one output."""

    inputs: Array  # (rows, inputs)
    y_true: Array  # (rows, outputs)
    weight: Array  # (rows, 1), with a mean of about 1
    link: Link


class Perceptron(NamedTuple):
    """Each layer is (inputs + 1, outputs), with its bias last. Hidden units are rectified."""

    read: Ints  # the columns of the examples that it takes
    layers: Sequence[Array]

    @classmethod
    def drawn(cls, widths: Sequence[int], rng: np.random.Generator) -> "Perceptron":
        layers = [rng.standard_normal((n + 1, m), np.float32) / n**0.5 for n, m in pairwise(widths)]
        for layer in layers:
            layer[-1] = 0
        return cls(np.arange(widths[0]), layers)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def raw_prediction(self, inputs: Array) -> Array:
        return _activations(self.layers, inputs[:, self.read])[-1]


def n_weights(widths: Sequence[int]) -> int:
    return sum((n_inputs + 1) * n_outputs for n_inputs, n_outputs in pairwise(widths))


def trained(
    start: Perceptron,
    examples: Examples,
    n_steps: int,
    rate: float,
    decay: float,
    rng: np.random.Generator,
) -> Perceptron:
    """Return the perceptron after so many steps. Their length holds, and then falls to zero."""
    inputs, (_, y_true, weight, link) = examples.inputs.take(start.read, axis=1), examples
    layers, ones = [layer.copy() for layer in start.layers], np.ones(_BATCH, np.float32)
    optimisers = [_Shampoo(layer) for layer in layers]
    for first in track(starts := range(0, n_steps, 100), "", len(starts), share=1):
        batches = rng.integers(len(inputs), size=(min(100, n_steps - first), _BATCH))
        for number, batch in enumerate(batches, first):
            *activations, raw_prediction = _activations(layers, inputs.take(batch, axis=0))
            error = (_outputs(link, raw_prediction) - y_true.take(batch, axis=0)) * weight[batch]
            length = rate * min((number + 1) / _WARM_STEPS, 1, (1 - number / n_steps) / 0.7)
            for depth in reversed(range(len(layers))):
                layer, gradient = layers[depth], np.empty_like(layers[depth])
                np.matmul(activations[depth].T, error, out=gradient[:-1])
                np.matmul(ones, error, out=gradient[-1])
                if depth:
                    error = (error @ layer[:-1].T) * (activations[depth] > 0)
                layer *= 1 - length * decay
                layer -= optimisers[depth].step(gradient, number, length)
    return start._replace(layers=layers)


class _Shampoo:
    def __init__(self, layer: Array) -> None:
        self._momentum = np.zeros_like(layer)
        self._by_input, self._by_output = (np.zeros((n, n), np.float32) for n in layer.shape)

    def step(self, gradient: Array, number: int, length: float) -> Array:
        self._momentum *= _MOMENTUM
        self._momentum += gradient
        if number % 2 == 0 or number < _WARM_STEPS:
            self._by_input += gradient @ gradient.T
            self._by_output += gradient.T @ gradient
        if number % _STEPS_A_PRECONDITIONER == 0 or number in (3, 9):
            self._left, self._right = _power(self._by_input, -0.5), _power(self._by_output, -0.25)
            self._by_input *= 0.5
            self._by_output *= 0.5
        step = self._left @ self._momentum @ self._right
        flat = step.ravel()
        return np.asarray(step * (length * (step.size / (float(flat @ flat) + 1e-30)) ** 0.5))


def _power(products: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(products / (products.trace() / len(products) + 1e-30))
    return np.asarray((vectors * (np.maximum(values, 0) + 1e-4) ** exponent) @ vectors.T)


def pruned(
    large: Perceptron, examples: Examples, size: int, needs: Ints, rng: np.random.Generator
) -> Perceptron:
    """Return it without the inputs and units that cost the least loss for each weight saved.

    The other units of a layer take over as much of one as a linear regression can, as in Optimal
    Brain Surgeon. By column, `needs` is another column that must stay as long as it does.
    """
    rows = spread(len(examples.inputs), _ROWS_TO_JUDGE_UNITS)
    *activations, raw_prediction = _activations(large.layers, examples.inputs[rows][:, large.read])
    error = _root_of_curvature(examples.link, raw_prediction, rng) * examples.weight[rows] ** 0.5
    share = np.square(error).sum(axis=1, dtype=np.float64) + 1e-12
    share /= share.sum()
    layers, curvatures = [layer.astype(np.float64) for layer in large.layers], list[Floats]()
    for layer, values in zip(large.layers[::-1], activations[::-1], strict=True):
        error = error @ layer[:-1].T
        curvatures.insert(0, np.square(error).mean(axis=0, dtype=np.float64) + 1e-30)
        error = error * (values > 0)
    means = [share @ values for values in activations]
    precisions = [
        _precision(values - mean, share) for values, mean in zip(activations, means, strict=True)
    ]
    alive = [np.ones(len(mean), bool) for mean in means]

    def widths() -> list[int]:
        return [*(int(is_alive.sum()) for is_alive in alive), layers[-1].shape[1]]

    while n_weights(counts := widths()) > size and max(counts[:-1]) > 1:
        costs = []
        for depth, (is_alive, curvature, precision) in enumerate(
            zip(alive, curvatures, precisions, strict=True)
        ):
            # An input has its scale and ends stored, and a hidden unit its bias.
            saved = counts[depth + 1] + (counts[depth - 1] + 4 if depth else 8)
            may_go = is_alive & (counts[depth] > 1)
            if not depth:
                may_go &= ~np.isin(large.read, needs[large.read[is_alive]])
            costs.append(
                np.where(may_go, curvature / np.maximum(precision.diagonal(), 1e-30), np.inf)
                / saved
            )
        depth = int(np.argmin([cost.min() for cost in costs]))
        unit, precision, layer = int(costs[depth].argmin()), precisions[depth], layers[depth]
        moved = np.outer(precision[unit] / precision[unit, unit], layer[unit])
        layer[:-1] -= moved
        layer[-1] += means[depth] @ moved
        precision -= np.outer(precision[unit], precision[unit] / precision[unit, unit])
        alive[depth][unit] = False
    kept = [*alive, np.ones(layers[-1].shape[1], bool)]
    cut = (
        layer[np.append(ins, True)][:, outs]
        for layer, (ins, outs) in zip(layers, pairwise(kept), strict=True)
    )
    return Perceptron(
        large.read[alive[0]], [np.ascontiguousarray(layer, np.float32) for layer in cut]
    )


def rounded(
    layers: Sequence[Floats], inputs: Array, round_layer: Callable[[Floats], Floats]
) -> list[Floats]:
    """Return the layers with rounded weights, and biases that make up for the mean of that."""
    layers = [layer.copy() for layer in layers]
    for _ in range(3):  # a rectified unit's scale is free, so each is made to use the whole range
        for first, second in pairwise(layers):
            into, out_of = np.abs(first[:-1]).max(axis=0), np.abs(second[:-1]).max(axis=1)
            factor = np.sqrt((out_of + 1e-12) / (into + 1e-12))
            first *= factor
            second[:-1] /= factor[:, None]
    for depth, layer in enumerate(layers):
        mean, weights = _activations(layers, inputs)[depth].mean(axis=0), round_layer(layer[:-1])
        layer[-1] += mean @ (layer[:-1] - weights)
        layer[:-1] = weights
    return layers


def _activations(layers: Sequence[Array], inputs: Array) -> list[Array]:
    """Return what each layer is given, and last the raw prediction."""
    values = [inputs]
    for layer in layers:
        if len(values) > 1:
            np.maximum(values[-1], 0, out=values[-1])
        values.append(values[-1] @ layer[:-1])
        values[-1] += layer[-1]
    return values


def _outputs(link: Link, raw_prediction: Array) -> Array:
    if link == "softmax":  # SciPy's takes longer than a layer does
        powers = np.exp(raw_prediction - raw_prediction.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
    return inverse_link(
        link, raw_prediction.clip(max=_LARGEST_EXPONENT) if link == "exp" else raw_prediction
    )


def _root_of_curvature(link: Link, raw_prediction: Array, rng: np.random.Generator) -> Array:
    """Return a random error for each row, whose covariance is the curvature of the loss."""
    y_pred = _outputs(link, raw_prediction)
    if link != "softmax":
        variance = y_pred * (1 - y_pred) if link == "logistic" else y_pred if link == "exp" else 1
        return np.asarray(np.ones_like(y_pred) * np.sqrt(variance))
    noise = np.sqrt(y_pred) * rng.standard_normal(y_pred.shape, np.float32)
    return np.asarray(noise - y_pred * noise.sum(axis=1, keepdims=True))


def _precision(centred: Floats, share: Floats) -> Array:
    covariance = (centred.T * share) @ centred
    return np.linalg.inv(covariance + np.diag(1e-3 * covariance.diagonal() + 1e-9))
