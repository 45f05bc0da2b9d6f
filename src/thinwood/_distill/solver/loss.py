"""What a sum of trees minimises. Arrays are (outputs, rows), with one output for two classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.tree import SumOfTrees
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Floats

_LEAST_HESSIAN = 1e-5
_SOFTMAX_DAMPING = 1.5  # classes take their steps together, though each assumes that it is alone
_LARGEST_EXPONENT = 30


class Term(NamedTuple):
    """A term is the link's deviance from `y_true`, at `(raw_prediction - offset) / temperature`."""

    y_true: Array
    weight: Array
    temperature: float = 1.0
    offset: Array | float = 0.0


class Loss:
    """A loss is a sum of terms, of which the first is on the model's scale."""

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
        """Return gradients, and curvatures that are safe for a step of any length."""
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


def as_targets(link: Link, y_true: Floats) -> Floats:
    """Return (rows, outputs) targets in the layout of a `Loss`."""
    return y_true.T[1:] if link == "logistic" else y_true.T


def predictions(link: Link, raw_prediction: Array) -> Array:
    """Return what `inverse_link` does, in this layout and far quicker in single precision."""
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


class Units(NamedTuple):
    """Numbers are fitted in standard units, so that one penalty and one precision suit any target.

    The true raw prediction is `centre` plus `scale` times the one that is fitted.
    """

    link: Link
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, link: Link, y_true: Floats, weight: Floats) -> "Units":
        if link in ("logistic", "sigmoid", "softmax"):
            return cls(link)
        mean = float(np.average(y_true[:, 0], weights=weight))
        if link == "exp":
            return cls(link, float(np.log(mean or 1)))
        spread = float(np.average(np.square(y_true[:, 0] - mean), weights=weight) ** 0.5)
        # What is only rounding must not be blown up and fitted.
        return cls(link, mean, max(spread, 1e-9 * abs(mean)) or 1.0)

    def targets(self, y_true: Floats) -> Floats:
        if self.link == "exp":
            return np.asarray(y_true / np.exp(self.centre))
        return (y_true - self.centre) / self.scale

    def to_true(self, model: SumOfTrees) -> SumOfTrees:
        trees = [tree._replace(value=self.scale * tree.value) for tree in model.trees]
        return SumOfTrees(trees, self.centre + self.scale * model.intercept)

    def to_standard(self, model: SumOfTrees) -> SumOfTrees:
        return Units(self.link, -self.centre / self.scale, 1 / self.scale).to_true(model)
