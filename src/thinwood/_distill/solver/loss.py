"""What a sum of trees minimises. Arrays are (outputs, rows), with one output for two classes.

The solver works on a quadratic that touches the loss. It keeps `derivatives` of the shape (trees in
a round, rows, 2, width): gradients, then curvatures. A tree moves only the gradients, and the raw
prediction is always the working response plus the gradient over the curvature.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from thinwood._distill.solver.tree import SumOfTrees
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.jit import subroutine
from thinwood._utils.lanes import (
    N_LANES,
    Lanes,
    if_greater,
    load,
    load_spaced,
    repeated,
    store,
    store_spaced,
)

_LEAST_CURVATURE = 1e-5
_LEAST_WEIGHT = 1e-12  # which the rows that fill the last lanes have
_SOFTMAX_DAMPING = 1.5  # classes take their steps together, though each assumes that it is alone
_LARGEST_EXPONENT = 30
_IDENTITY, _EXP, _SIGMOID, _SOFTMAX = range(4)
_CODES = {"identity": _IDENTITY, "exp": _EXP, "softmax": _SOFTMAX}


class Term(NamedTuple):
    """A term is the link's deviance from `y_true`, at `(raw_prediction - offset) / temperature`."""

    y_true: Array
    weight: Array
    temperature: float = 1.0
    offset: Array | float = 0.0


class Loss(NamedTuple):
    """A loss is a sum of terms, of which the first is on the model's scale."""

    link: int
    y_true: Array  # (tiles, terms, outputs, lanes)
    weight: Array  # (tiles, terms, lanes)
    temperature: Floats  # by term
    offset: Floats  # (terms, outputs)
    best_constant: Floats

    @classmethod
    def of(cls, link: Link, terms: Sequence[Term]) -> "Loss":
        y_true, weight, temperature, offsets = zip(*terms, strict=True)
        mean = np.average(y_true[0], axis=1, weights=weight[0])
        if link != "identity":
            odds = np.maximum(1 - mean, 1e-6) if link in ("logistic", "sigmoid") else 1
            mean = np.log(np.maximum(mean, 1e-6) / odds)
        by_row = tiled(np.array(y_true)), np.maximum(tiled(np.array(weight)), _LEAST_WEIGHT)
        offset = np.array([np.zeros(len(mean)) + np.ravel(offset) for offset in offsets])
        by_term = np.array(temperature, np.float64), offset
        return cls(_CODES.get(link, _SIGMOID), *by_row, *by_term, mean.astype(np.float64))

    def at(self, raw_prediction: Floats) -> float:
        """Return the loss of (outputs, rows), up to a constant."""
        by_term = self.temperature[:, None, None]
        raw = (tiled(raw_prediction)[:, None] - self.offset[..., None]) / by_term
        if self.link == _SOFTMAX:
            cumulant = logsumexp(raw, axis=2)
        else:
            by_link: dict[int, Any] = {_IDENTITY: lambda x: x * x / 2, _EXP: np.exp}
            cumulant = by_link.get(self.link, partial(np.logaddexp, 0))(raw).sum(axis=2)
        losses = cumulant - (self.y_true * raw).sum(axis=2)
        return float(np.sum(losses * self.weight * by_term[..., 0] ** 2))


def padded(by_row: Array) -> Array:
    """Return an array whose last axis is filled with zeros to a whole number of lanes."""
    filling = np.zeros((*by_row.shape[:-1], -by_row.shape[-1] % N_LANES), by_row.dtype)
    return np.ascontiguousarray(np.concatenate([by_row, filling], axis=-1))


def tiled(by_row: Array) -> Array:
    """Return (tiles, ..., lanes) from (..., rows), so that a few rows' numbers lie together."""
    tiles = padded(by_row).reshape(*by_row.shape[:-1], -1, N_LANES)
    return np.ascontiguousarray(np.moveaxis(tiles, -2, 0), np.float32)


def as_targets(link: Link, y_true: Floats) -> Floats:
    """Return (rows, outputs) targets in the layout of a `Term`."""
    return y_true.T[1:] if link == "logistic" else y_true.T


@subroutine
def linearise(
    loss: Loss, response: Array, derivatives: Array, start: int, stop: int, room: Array
) -> None:
    """Take the quadratic at the present prediction, on these tiles. `room` is (3, outputs, lanes).

    Its curvatures are safe for a step of any length.
    """
    link, (_, n_terms, n_outputs, _) = loss.link, loss.y_true.shape
    n_groups, n_rows, _, width = derivatives.shape
    between_outputs = 1 if n_groups == 1 else 2 * n_rows
    powers, gradients, curvatures, zero = room[0], room[1], room[2], repeated(0.0)
    for tile in range(start, stop):
        raw, first = response[tile], tile * N_LANES * 2 * width
        for output in range(n_outputs):
            at, place = output * N_LANES, first + output * between_outputs
            gradient = load_spaced(derivatives, place, 2 * width)
            curvature = load_spaced(derivatives, place + width, 2 * width)
            store(raw, at, load(raw, at) + gradient / curvature)
            store(gradients, at, zero)
            store(curvatures, at, zero)
        for term in range(n_terms):
            y_true, weight = loss.y_true[tile, term], load(loss.weight[tile, term], 0)
            temperature, offset = loss.temperature[term], loss.offset[term]
            largest, total = repeated(-np.inf if link == _SOFTMAX else 0.0), zero
            for output in range(n_outputs if link == _SOFTMAX else 0):
                value = load(raw, output * N_LANES) - offset[output]
                largest = if_greater(value, largest, value, largest)
            for output in range(n_outputs):
                value = (load(raw, output * N_LANES) - offset[output] - largest) / temperature
                value = value if link == _IDENTITY else _exp(value)
                store(powers, output * N_LANES, value)
                total += value
            for at in range(0, n_outputs * N_LANES, N_LANES):
                y_pred, variance = load(powers, at), repeated(1.0)
                if link >= _SIGMOID:
                    y_pred = y_pred / (total if link == _SOFTMAX else 1.0 + y_pred)
                    variance = (1.0 - y_pred) * (_SOFTMAX_DAMPING if link == _SOFTMAX else 1.0)
                miss = y_pred - load(y_true, at)
                if link != _IDENTITY:
                    # Where it is sure and wrong, the true curvature would send a step far too far.
                    variance, least = variance * y_pred, miss * if_greater(miss, 0.0, 0.5, -0.5)
                    variance = if_greater(variance, least, variance, least) + _LEAST_CURVATURE
                # Times the temperature squared, so that a term's curvature does not depend on it.
                store(gradients, at, load(gradients, at) + weight * temperature * miss)
                store(curvatures, at, load(curvatures, at) + weight * variance)
        for output in range(n_outputs):
            at, place = output * N_LANES, first + output * between_outputs
            gradient, curvature = load(gradients, at), load(curvatures, at)
            store_spaced(derivatives, place, 2 * width, gradient)
            store_spaced(derivatives, place + width, 2 * width, curvature)
            store(raw, at, load(raw, at) - gradient / curvature)


@subroutine
def _exp(x: Lanes) -> Lanes:
    """Return the 64th power of a series, which is right to about five digits."""
    x = if_greater(x, _LARGEST_EXPONENT, _LARGEST_EXPONENT, x)
    x = if_greater(x, -_LARGEST_EXPONENT, x, -_LARGEST_EXPONENT) * (1 / 64)
    square = x * x
    power = (1.0 + x) + square * ((1 / 2 + x * (1 / 6)) + square * (1 / 24 + x * (1 / 120)))
    for _ in range(6):
        power = power * power
    return power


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
        intercept = self.centre + self.scale * model.intercept
        return model._replace(value=self.scale * model.value, intercept=intercept)

    def to_standard(self, model: SumOfTrees) -> SumOfTrees:
        return Units(self.link, -self.centre / self.scale, 1 / self.scale).to_true(model)
