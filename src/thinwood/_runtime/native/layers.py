"""The kernel that takes a few rows through a network. NumPy is quicker for many."""

from typing import Any

import numpy as np

from thinwood._runtime.native.predicting import apply_link
from thinwood._runtime.native.walking import DIVISOR, LINK, LINKS
from thinwood._trees.network import Network
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel


def pack_network(network: Network) -> tuple[Any, ...]:
    """Return the kernel's arguments. Each layer's bias comes before its weights."""
    inputs, layers, flags = network.inputs, network.layers, np.zeros(DIVISOR + 1)
    flags[DIVISOR], flags[LINK] = (
        1,
        LINKS.index("identity" if network.link == "raw" else network.link),
    )
    return (
        np.append(inputs.feature, inputs.indicated),
        np.column_stack(inputs[1:6]),
        inputs.code,
        np.array([len(layers[0].weights), *(len(layer.bias) for layer in layers)]),
        np.concatenate([np.append(bias, weights) for weights, bias in layers]),
        network.activation == "relu",
        flags,
    )


@kernel
def through_network(
    X: Array,
    out: Floats,
    feature: Ints,
    numbers: Floats,
    code: Floats,
    widths: Ints,
    weights: Floats,
    is_relu: bool,
    flags: Floats,
) -> None:
    values, sums = np.empty(widths.max()), np.empty(widths.max())
    for row in range(len(X)):
        for at in range(len(numbers)):
            value = (X[row, feature[at]] - numbers[at, 0]) * numbers[at, 1]
            clipped = min(max(value, numbers[at, 2]), numbers[at, 3])
            values[at] = numbers[at, 4] if value != value else clipped
        for at in range(len(code)):
            cell, wanted = X[row, feature[len(numbers) + at]], code[at]
            values[len(numbers) + at] = cell == wanted or (cell != cell and wanted != wanted)
        start = 0
        for depth in range(1, len(widths)):
            width = widths[depth]
            for unit in range(width):
                sums[unit] = weights[start + unit]
            for at in range(widths[depth - 1]):
                start, value = start + width, values[at]
                if value:
                    line = weights[start : start + width]
                    for unit in range(width):
                        sums[unit] += value * line[unit]
            start += width
            for unit in range(width):
                values[unit] = max(sums[unit], 0.0) if is_relu else np.tanh(sums[unit])
        for unit in range(widths[-1]):
            out[row, out.shape[1] - widths[-1] + unit] = sums[unit]
    apply_link(out, flags)
