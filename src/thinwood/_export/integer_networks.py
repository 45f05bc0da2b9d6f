"""A network in integer arithmetic: activations of 16 bits, and sums of 32 that cannot overflow."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thinwood._export.grids import Grids
from thinwood._export.knots import interpolated, knots_of
from thinwood._program.tables import NetworkTables
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError

_LARGEST_INPUT, _LARGEST_ACTIVATION, _LARGEST_SUM = 2**13, 2**15 - 1, 2**29
_BEYOND_SEEN = 3  # times the largest input that was seen, up to which an unclipped one is taken
_WHERE_TANH_IS_ONE, _TANH_ERROR = 6, 8


class IntegerInputs(NamedTuple):
    """A number is `(cell * factor + base) >> shift`, from `low` to `high`; or else `missing`."""

    read: Ints
    factor: Ints
    base: Ints
    shift: Ints
    low: Ints
    high: Ints
    missing: Ints


class IntegerNetwork(NamedTuple):
    """Each product loses `product_shift` bits. The last layer has no biases."""

    inputs: IntegerInputs
    indicated: Ints
    code: Ints  # the cell at which each indicator is `one`
    one: int
    widths: Ints
    weights: Array
    product_shift: int
    biases: Ints
    shifts: Ints  # by hidden layer, from a sum to the activation of a ReLU
    lines: list[Ints]  # or else the knots of its tanh
    unit: float  # of the last sums
    largest_sum: int
    is_limited: bool  # to inputs near those that were seen

    def sums(self, cells: Ints, missing_cell: int) -> Ints:
        read, factor, base, shift, low, high, missing = self.inputs
        numbers = (cells[:, read] * factor + base >> shift).clip(low, high)
        numbers = np.where(cells[:, read] == missing_cell, missing, numbers)
        values = np.hstack([numbers, self.one * (cells[:, self.indicated] == self.code)])
        biases = np.split(self.biases, self.widths[1:-1].cumsum())
        for layer, weights in enumerate(_by_layer(self.weights, self.widths)):
            sums = np.zeros((len(cells), weights.shape[1]), np.int64)
            for value, row in zip(values.T, weights, strict=True):
                sums += value[:, None] * row >> self.product_shift
            if self.lines[layer:]:
                values = interpolated(self.lines[layer], sums + biases[layer])
            elif len(self.shifts[layer:]):
                values = (sums + biases[layer]).clip(0) >> self.shifts[layer]
        return sums


def integer_network(
    tables: NetworkTables, grids: Grids, seen: Ints, takes_missing: Bools
) -> tuple[IntegerNetwork, dict[int, Bools]]:
    """Return the network, and by column the cells that lie too far beyond those `seen` for it."""
    inputs, unit, is_beyond = _inputs(tables, grids, seen, takes_missing)
    one, layers = round(unit), _by_layer(tables.weights, tables.widths)
    low = np.append(np.minimum(inputs.low, inputs.missing), 0 * tables.inputs.indicated)
    high = np.append(np.maximum(inputs.high, inputs.missing), 0 * tables.inputs.indicated + one)
    widest = max(np.abs(weights).sum(axis=0).max() for weights in layers)
    product_shift = _bits_over(widest * _LARGEST_ACTIVATION, _LARGEST_SUM)
    rounding = 0.5 * (product_shift > 0)  # which each shifted product loses, in the mean
    biases, shifts, lines = [np.zeros(0)], [], []
    every_bias = np.split(tables.biases, tables.widths[1:].cumsum())
    for weights, weight_unit, bias in zip(layers, tables.units, every_bias, strict=False):
        unit *= weight_unit / 2**product_shift
        ends = low[:, None] * weights, high[:, None] * weights
        low = (np.minimum(*ends) >> product_shift).sum(axis=0)
        high = (np.maximum(*ends) >> product_shift).sum(axis=0)
        if weights is layers[-1]:
            break
        bias = bias * unit + rounding * len(weights)
        if np.abs(bias).max() > 2 * _LARGEST_SUM:
            raise InputError("The sums of this network do not fit 32 bits. Set leaf_bits to 8.")
        if tables.activation == "tanh":
            end, tanh = min(int(_WHERE_TANH_IS_ONE * unit) + 1, 2**30 - 1), partial(_tanh, unit)
            lines.append(knots_of(tanh, -end, end, lambda y: _TANH_ERROR + 0 * y))
            biases.append(np.rint(bias))
            low, high = np.outer([-1, 1], np.full(len(bias), _LARGEST_ACTIVATION))
            unit = _LARGEST_ACTIVATION
            continue
        shifts.append(shift := _bits_over((high + bias).max(), _LARGEST_ACTIVATION - 1))
        biases.append(np.rint(bias + (2**shift - 1) / 2))
        low, high = ((end + biases[-1].astype(np.int64)).clip(0) >> shift for end in (low, high))
        unit /= 2**shift
    code = grids.cells(tables.inputs.code, tables.inputs.indicated)
    by_layer = np.concatenate(biases).astype(np.int64), np.array(shifts, np.int64), lines
    arrays = tables.inputs.indicated, code, one, tables.widths, tables.weights, product_shift
    largest = int(max(-low.min(), high.max(), 1))
    return IntegerNetwork(inputs, *arrays, *by_layer, unit, largest, bool(is_beyond)), is_beyond


def _inputs(
    tables: NetworkTables, grids: Grids, seen: Ints, takes_missing: Bools
) -> tuple[IntegerInputs, float, dict[int, Bools]]:
    read, centre, scale, low, high, missing, indicated, _ = tables.inputs
    numbers = ((grids.values(seen[:, read], read) - centre) * scale).clip(low, high)
    known = np.concatenate([low, high, missing[takes_missing[read]], np.ones(len(indicated))])
    largest = np.abs(known[np.isfinite(known)]).max(initial=0)
    if not np.isfinite([low, high]).all():
        largest = max(largest, _BEYOND_SEEN * np.abs(np.nan_to_num(numbers)).max())
    unit = _LARGEST_INPUT / (largest or 1)
    gain = unit * scale / grids.scale[read]
    start = -gain * (grids.offset[read] + centre * grids.scale[read])
    room = np.minimum(2**14 / np.abs(gain), _LARGEST_SUM / np.maximum(np.abs(start), 1))
    shift = np.floor(np.log2(room)).clip(0, 29)
    factor = np.rint(gain * 2**shift).clip(-_LARGEST_ACTIVATION, _LARGEST_ACTIVATION)
    # The factor's rounding counts from the usual cell, and not from zero.
    is_present = seen[:, read] != grids.missing
    usual = (seen[:, read] * is_present).sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    base = (start + gain * usual) * 2**shift - factor * usual + (2**shift - 1) / 2
    ends = unit * np.array([low, high, missing]).clip(-largest, largest)
    is_beyond = dict[int, Bools]()
    for at in np.flatnonzero(~np.isfinite(low) | ~np.isfinite(high)).tolist():
        column = int(read[at])
        values = (grids.values(grids.domain, column) - centre[at]) * scale[at]
        is_far = np.abs(values.clip(low[at], high[at])) > largest
        is_far[[1, -1]] |= ~np.isin(grids.domain[[1, -1]], seen[:, column])  # maybe clipped
        is_beyond[column] = is_beyond.get(column, False) | is_far
    fields = np.rint([read, factor, base, shift, *ends]).astype(np.int64)
    return IntegerInputs._make(fields), unit, is_beyond


def _by_layer(weights: Array, widths: Ints) -> list[Ints]:
    shapes = list(pairwise(widths))
    parts = np.split(weights.astype(np.int64), np.prod(shapes, axis=1).cumsum())
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def _bits_over(value: float, limit: int) -> int:
    """Return the shift that brings the value within the limit."""
    return int(np.ceil(np.log2(max(value / limit, 1))))


def _tanh(unit: float, sums: Ints) -> Floats:
    return np.asarray(_LARGEST_ACTIVATION * np.tanh(sums / unit))
