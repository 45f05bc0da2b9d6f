"""What a sum of trees minimises. Arrays are (outputs, rows), with one output for two classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Floats

_LEAST_HESSIAN = 1e-5
_SOFTMAX_DAMPING = 1.5  # classes take their steps together, though each assumes that it is alone
_LARGEST_EXPONENT = 30


class Term(NamedTuple):
    """The link's own deviance from `y_true`, at `(raw_prediction - offset) / temperature`."""

    y_true: Array
    weight: Array
    temperature: float = 1.0
    offset: Array | float = 0.0


class Loss:
    """A sum of terms, of which the first is on the model's own scale."""

    def __init__(self, link: Link, terms: Sequence[Term]) -> None:
        self.link = link
        self._terms = [
            Term(_single(y_true), _single(weight), temperature, _single(offset))
            for y_true, weight, temperature, offset in terms
        ]
        self.total_weight = float(sum(term.weight.sum() for term in terms))
        mean = np.average(terms[0].y_true, axis=1, weights=terms[0].weight)
        if link != "identity":
            odds = np.maximum(1 - mean, 1e-6) if link in ("logistic", "sigmoid") else 1
            mean = np.log(np.maximum(mean, 1e-6) / odds)
        self.best_constant: Floats = mean.astype(np.float64)

    def derivatives(self, raw_prediction: Array) -> tuple[Array, Array]:
        """Gradients, and curvatures that are safe for a step of any length."""
        gradient, hessian = np.zeros_like(raw_prediction), np.zeros_like(raw_prediction)
        for y_true, weight, temperature, offset in self._terms:
            y_pred = predictions(self.link, (raw_prediction - offset) / temperature)
            miss = y_pred - y_true
            # Times the temperature squared, so that a term's curvature does not depend on it.
            gradient += (temperature * weight) * miss
            hessian += weight * self._curvature(y_pred, miss)
        return gradient, hessian

    def _curvature(self, y_pred: Array, miss: Array) -> Array | float:
        if self.link == "identity":
            return 1.0
        variance = y_pred if self.link == "exp" else y_pred * (1 - y_pred)
        if self.link == "softmax":
            variance *= _SOFTMAX_DAMPING
        # Where the model is sure and wrong, the true curvature would send a step far too far.
        return np.asarray(np.maximum(variance, np.abs(miss) / 2) + _LEAST_HESSIAN)


def predictions(link: Link, raw_prediction: Array) -> Array:
    """`inverse_link` for this layout, and several times as quick in single precision."""
    if link == "identity":
        return raw_prediction
    if link in ("logistic", "sigmoid"):
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * raw_prediction))
    if link == "softmax":
        raw_prediction = raw_prediction - raw_prediction.max(axis=0)
    powers = np.exp(np.clip(raw_prediction, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return np.asarray(powers / powers.sum(axis=0) if link == "softmax" else powers)


def _single(values: Array | float) -> Array:
    return np.asarray(values, np.float32, order="C")
