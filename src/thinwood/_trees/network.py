"""A linear model or a perceptron as plain arrays. A linear model is a network of one layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from thinwood._trees.ensemble import InputRules
from thinwood._trees.heads import Columns, Head, Link
from thinwood._utils.arrays import Array, Floats, Ints

Activation = Literal["relu", "tanh"]
_FINITE_DOUBLES = InputRules(dtype=np.float64, takes_missing=False)


class Layer(NamedTuple):
    weights: Floats  # (inputs, outputs)
    bias: Floats


class Inputs(NamedTuple):
    """What the first layer reads of a row's features: some numbers, and then some indicators.

    A number is `(x - centre) * scale`, kept from `low` to `high`; or else it is `missing`.
    An indicator is 1 where its feature is its `code`. The code NaN marks a missing feature.
    """

    feature: Ints
    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    missing: Floats
    indicated: Ints
    code: Floats

    @classmethod
    def plain(cls, n_features: int) -> "Inputs":
        """Return inputs that are the features as they come."""
        by_number = np.outer([0, 1, -np.inf, np.inf, 0], np.ones(n_features))
        return cls._make([np.arange(n_features), *by_number, np.zeros(0, np.int64), np.zeros(0)])

    def of(self, features: Array) -> Array:
        """Return (rows, inputs), computed in the type of the features."""
        centre, scale, low, high, missing = np.array(self[1:6], features.dtype)
        numbers, cells = (features[:, self.feature] - centre) * scale, features[:, self.indicated]
        numbers = np.where(np.isnan(numbers), missing, numbers.clip(low, high))
        is_set = (cells == self.code) | (np.isnan(cells) & np.isnan(self.code))
        return np.hstack([numbers, is_set]) if len(self.code) else numbers


@dataclass(frozen=True)
class Network:
    """The output is the `link` of the last layer, then any `head`. It stands in for trees."""

    inputs: Inputs
    layers: Sequence[Layer]
    activation: Activation = "relu"  # between layers
    link: Link = "identity"
    head: Head | None = None
    decision_scale: float = 1  # from what goes into the link to the model's `decision_function`
    second_wins_ties: bool = False
    rules: InputRules = _FINITE_DOUBLES

    @property
    def intercept(self) -> Floats:
        return self.layers[-1].bias

    @property
    def n_outputs(self) -> int:
        return 2 if self.link == "logistic" else len(self.intercept)

    @property
    def n_weights(self) -> int:
        return sum(weights.size + bias.size for weights, bias in self.layers)

    def raw_prediction(self, features: Any) -> Array:
        """Return (rows, columns). Sparse features must be the inputs, but for their scale."""
        if not sparse.issparse(features):
            return forward(self.layers, self.activation, self.inputs.of(features))
        (weights, bias), *later = self.layers
        weights = self.inputs.scale[:, None] * weights
        first = Layer(weights, bias - self.inputs.centre @ weights)
        return forward([first, *later], self.activation, features)

    def usual_values(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Return (rows, numbers) of a size that the inputs expect, and a few beyond their ends."""
        inputs = self.inputs
        low, high = np.maximum(inputs.low, -2), np.minimum(inputs.high, 2)
        shares = rng.normal(0.5, 0.25, (n_rows, len(low)))
        return np.asarray(inputs.centre + (low + shares * (high - low)) / inputs.scale)

    def centred_on(self, features: Floats) -> "Network":
        """Return the same function, whose unclipped numbers lie about zero on these rows."""
        inputs, ((weights, bias), *later) = self.inputs, self.layers
        is_unclipped = np.isinf(inputs.low) & np.isinf(inputs.high)
        middle = is_unclipped * np.median(inputs.of(features)[:, : len(is_unclipped)], axis=0)
        centre, missing = inputs.centre + middle / inputs.scale, inputs.missing - middle
        first = Layer(weights, bias + middle @ weights[: len(middle)])
        inputs = inputs._replace(centre=centre, missing=missing)
        return replace(self, inputs=inputs, layers=[first, *later])

    def with_even_inputs(self) -> "Network":
        """Return the same function, with equally large weights from each unclipped number.

        One scale a layer can then round them all, whatever the units of the columns.
        """
        (weights, bias), *later = self.layers
        inputs, factor = self.inputs, np.ones(len(weights))
        largest = np.abs(weights).max(axis=1, initial=0)
        unclipped = np.flatnonzero(np.isinf(inputs.high) & (largest[: len(inputs.high)] > 0))
        factor[unclipped] = largest[unclipped] / (np.delete(largest, unclipped).max(initial=0) or 1)
        of_numbers = factor[: len(inputs.high)]
        even = inputs._replace(scale=inputs.scale * of_numbers, missing=inputs.missing * of_numbers)
        return replace(self, inputs=even, layers=[Layer(weights / factor[:, None], bias), *later])


def forward(layers: Sequence[Layer], activation: Activation, values: Any) -> Array:
    """Return the last layer's (rows, outputs), computed in the type of the values."""
    dtype = np.result_type(values.dtype, np.float32)
    for depth, (weights, bias) in enumerate(layers):
        values = _activated(activation, values) if depth else values
        values = values @ weights.astype(dtype, copy=False) + bias.astype(dtype, copy=False)
    return np.asarray(values)


def through_layers(layers: Sequence[Layer], activation: Activation, columns: Columns) -> Columns:
    """Apply layers as a head. Symbols are multiplied one by one, so that an export can trace it."""
    if isinstance(columns[0], np.ndarray):
        return list(np.moveaxis(forward(layers, activation, np.stack(columns, axis=-1)), -1, 0))
    for depth, (weights, bias) in enumerate(layers):
        inputs = [_activated(activation, column) for column in columns] if depth else columns
        columns = [
            sum((w * x for w, x in zip(row[1:], inputs[1:], strict=True) if w), row[0] * inputs[0])
            + start
            for row, start in zip(weights.T.tolist(), bias.tolist(), strict=True)
        ]
    return columns


def round_weights(weights: Array, n_bits: int) -> tuple[Array, float]:
    """Return weights as `steps / unit`: the steps and the unit. Rounding again changes nothing."""
    unit = (2 ** (n_bits - 1) - 1) / (float(np.abs(weights).max(initial=0)) or 1)
    return np.rint(weights * unit).astype(f"int{n_bits}"), unit


def _activated(activation: Activation, values: Any) -> Any:
    return np.maximum(values, 0) if activation == "relu" else np.tanh(values)
