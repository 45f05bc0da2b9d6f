"""Moving a pipeline's steps into the first layer of a network."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from thinwood._program.program import Column
from thinwood._program.steps import Arithmetic, Cast, Feature, IsMissing, apply
from thinwood._trees.network import Inputs, Layer, Network
from thinwood._utils.arrays import Floats


def folded_network(
    network: Network,
    features: Sequence[Feature],
    columns: Sequence[Column],
    by_category: Callable[[Feature], Floats],
    with_gaps: Callable[[Feature], int],
) -> Network:
    """Return the network that reads a program's features in place of these.

    `by_category` gives a feature's value for `every_category` of its column. `with_gaps` gives the
    program's feature that is the column, with NaN for any number that marks a gap.
    """
    (weights, bias), *later = network.layers
    numbers, rows = [], []
    # However a category is encoded, its effect is one row of weights, beside an unknown one's.
    by_indicator = defaultdict[tuple[int, float | None], Floats](lambda: 0 * bias)
    for at, centre, scale, row in zip(*network.inputs[:3], weights, strict=True):
        steps = Arithmetic(np.subtract, centre), Arithmetic(np.multiply, scale)
        feature, column = features[at].then(Cast(np.float64), *steps), columns[features[at].column]
        if column.categories is not None and not isinstance(feature.first_reading, Cast):
            values = np.nan_to_num(by_category(feature))  # a row that gives NaN is refused
            known = column.categories if column.is_number else range(len(column.categories))
            codes, bias = [*known, None, None], bias + values[-2] * row
            for place in np.flatnonzero(values != values[-2]):
                by_indicator[feature.column, codes[place]] += (values[place] - values[-2]) * row
            continue
        missing = np.nan_to_num(apply(feature.transforms, np.array([np.nan]))[0])
        if (flag := IsMissing()) in feature.transforms:
            present = apply(feature.transforms[feature.transforms.index(flag) + 1 :], np.zeros(1))[
                0
            ]
            by_indicator[with_gaps(feature), None] += (missing - present) * row
            bias = bias + present * row
        else:
            numbers.append((with_gaps(feature), *_as_line(feature), missing))
            rows.append(row)
    indicators = {key: row for key, row in by_indicator.items() if row.any()}
    feature_of, *by_number = np.reshape(numbers, (-1, 6)).T.copy()
    indicated, code = np.array([*indicators], np.float64).reshape(-1, 2).T.copy()
    inputs = Inputs._make(
        [feature_of.astype(np.int64), *by_number, indicated.astype(np.int64), code]
    )
    first = Layer(np.reshape([*rows, *indicators.values()], (-1, len(bias))), bias)
    return replace(network, inputs=inputs, layers=[first, *later])


def _as_line(feature: Feature) -> tuple[float, float, float, float]:
    """Return the centre, the scale and the two ends that do what the feature's arithmetic does."""
    centre, scale, ends = 0.0, 1.0, np.array([-np.inf, np.inf])
    for step in feature.transforms:
        if isinstance(step, Arithmetic):
            function, constant = step.function, float(step.constant)
            ends = function(ends, constant)
            if function in (np.multiply, np.divide):
                scale = function(scale, constant)
            elif function in (np.add, np.subtract):
                centre -= function(0, constant) / scale
    return centre, scale, ends[0], ends[1]
