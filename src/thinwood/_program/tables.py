"""The tables that every language's walker reads, and a walker of them in NumPy.

A tree's splits lie in preorder, and each knows only its test and how many splits its left branch
has. That finds both children and the leaf's number, so leaves take no room but their values'.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from thinwood._program.program import Program
from thinwood._trees.ensemble import Nodes, TreeEnsemble
from thinwood._trees.network import Activation, Inputs, Layer, Network, round_weights
from thinwood._trees.tree import round_leaves
from thinwood._utils.arrays import Array, Floats, Ints


class Part(NamedTuple):
    """One ensemble. Its raw prediction is `(intercept + sum of leaves / unit) / divisor`."""

    first_split: int
    sizes: Ints  # by tree: its splits
    columns: Ints  # by tree: the first of the raw prediction that it adds to
    value_of_leaf: Ints | None  # where values repeat enough to be worth sharing
    values: Array  # (values, width)
    unit: float
    intercept: Floats
    divisor: float


class NetworkTables(NamedTuple):
    """One network. A layer gives `bias + inputs @ weights / unit`, and all lie end to end."""

    inputs: Inputs
    widths: Ints  # of the inputs, and then of each layer
    weights: Array  # input by input
    units: Floats
    biases: Floats
    activation: Activation

    def network(self) -> Network:
        """Return the network that a reader of these tables computes, up to its last layer."""
        shapes = list(pairwise(self.widths))
        weights = np.split(self.weights, np.prod(shapes, axis=1).cumsum())
        biases = np.split(self.biases, self.widths[1:].cumsum())
        by_layer = zip(weights, shapes, self.units, biases, strict=False)
        layers = [Layer(flat.reshape(shape) / unit, bias) for flat, shape, unit, bias in by_layer]
        return Network(self.inputs, layers, self.activation)


class SplitTables(NamedTuple):
    """Tests are shared by splits. Those with a threshold come first, and then those with a list."""

    test_of_split: Ints
    n_left: Ints  # by split: the splits in its left branch
    feature: Ints  # by test
    missing_left: Ints  # by test
    thresholds: Array
    list_starts: Ints  # (lists + 1,)
    listed: Array  # the values that go left
    parts: list[Part]
    networks: list[NetworkTables]


def tables_of(program: Program, leaf_bits: int | None) -> SplitTables:
    dtype = program.dtype
    splits, parts, lists = [np.zeros((0, 5))], list[Part](), dict[bytes, int]()
    for at, ensemble in enumerate(program.ensembles):
        bits = leaf_bits if at < len(program.source.ensembles) else None  # ranks stay exact
        nodes = ensemble.nodes
        in_order, n_below, leaves = preorder(nodes)
        number = np.zeros(len(nodes.left))
        number[list(nodes.goes_left)] = [
            lists.setdefault(codes.tobytes(), len(lists)) + 1 for codes in nodes.goes_left.values()
        ]
        test = number, nodes.feature, nodes.threshold + 0.0, nodes.missing_left
        sizes, first = n_below[nodes.start[:-1]], sum(map(len, splits))
        splits.append(np.column_stack([*test, n_below[nodes.left]])[in_order])
        parts.append(_part(ensemble, first, sizes, leaves, dtype, bits))
    table = np.vstack(splits)
    tests, test_of_split = np.unique(table[:, :4], axis=0, return_inverse=True)
    known = list(map(np.frombuffer, lists))
    listed = [known[int(number) - 1] for number in tests[:, 0] if number]
    return SplitTables(
        test_of_split.ravel(),
        table[:, 4].astype(np.int64),
        tests[:, 1].astype(np.int64),
        tests[:, 3].astype(np.int64),
        tests[tests[:, 0] == 0, 2].astype(dtype),
        np.cumsum([0, *map(len, listed)]),
        narrowest(np.concatenate([[], *listed]), dtype),
        parts,
        [_network_tables(network, dtype, leaf_bits) for network in program.networks],
    )


def _network_tables(network: Network, dtype: Any, bits: int | None) -> NetworkTables:
    network = network.with_even_inputs() if bits else network
    weights, biases = zip(*network.layers, strict=True)
    stored = [round_weights(layer, bits) if bits else (layer.astype(dtype), 1) for layer in weights]
    return NetworkTables(
        network.inputs,
        np.array([len(weights[0]), *map(len, biases)]),
        np.concatenate([steps.ravel() for steps, _ in stored]),
        np.array([unit for _, unit in stored], np.float64),
        np.concatenate(biases),
        network.activation,
    )


def narrowest(values: Array, dtype: Any = np.float64) -> Array:
    """Return the values in the least unsigned type that holds them all, or else in `dtype`."""
    if values.dtype in (np.int8, np.int16):  # as rounded weights are
        return values
    is_small = values.dtype.kind != "f" or (values < 2**24).all()
    if is_small and (values >= 0).all() and not (values % 1).any():
        return values.astype(np.min_scalar_type(int(values.max(initial=0))))
    return values.astype(dtype)


def preorder(nodes: Nodes) -> tuple[Ints, Ints, Ints]:
    """Return the splits in preorder, the count of splits from each node down, and the leaves."""
    levels = list(nodes.levels())
    n_below, place = np.zeros(len(nodes.left), np.int64), np.arange(len(nodes.left))
    for level in reversed(levels):
        n_below[level] = 1 + n_below[nodes.left[level]] + n_below[nodes.left[level] + 1]
    for level in levels:
        left = nodes.left[level]
        place[left], place[left + 1] = place[level] + 1, place[level] + 2 + 2 * n_below[left]
    order = np.argsort(place)
    return order[nodes.left[order] >= 0], n_below, order[nodes.left[order] < 0]


def _part(
    ensemble: TreeEnsemble, first: int, sizes: Ints, leaves: Ints, dtype: Any, bits: int | None
) -> Part:
    values: Array = ensemble.nodes.value[leaves]
    columns, intercept, unit = ensemble.nodes.column, ensemble.intercept.astype(np.float64), 1.0
    if bits:
        steps, offsets, unit = round_leaves(np.split(values, (sizes + 1).cumsum()[:-1]), bits)
        np.add.at(intercept, columns[:, None] + np.arange(values.shape[1]), offsets)
        values = np.vstack(steps)
    values = narrowest(values, dtype)
    distinct, value_of_leaf = np.unique(values, axis=0, return_inverse=True)
    n_shared_bytes = distinct.nbytes + len(values) * len(distinct).bit_length() / 8
    part = Part(first, sizes, columns, None, values, unit, intercept, float(ensemble.divisor))
    if n_shared_bytes < 0.9 * values.nbytes:
        return part._replace(value_of_leaf=value_of_leaf.ravel(), values=distinct)
    return part


def raw_prediction(tables: SplitTables, part: Part, features: Floats) -> Floats:
    """Return the (rows, columns) that a walker of these tables must give."""
    totals = sum_of_leaves(tables, part, partial(_goes_left, tables, features), len(features))
    return (part.intercept + totals / part.unit) / part.divisor


def sum_of_leaves(
    tables: SplitTables, part: Part, goes_left: Callable[[Ints, Ints], Array], n_rows: int
) -> Floats:
    """Return (rows, columns) sums of stored values. `goes_left` takes tests, and a row for each."""
    totals, first_split, first_leaf = np.zeros((n_rows, len(part.intercept))), part.first_split, 0
    for size, column in zip(part.sizes.tolist(), part.columns.tolist(), strict=True):
        at, leaf, n_below = (np.full(n_rows, start) for start in (first_split, first_leaf, size))
        while len(rows := np.flatnonzero(n_below)):
            n_left = tables.n_left[at[rows]]
            is_left = goes_left(tables.test_of_split[at[rows]], rows)
            skipped = np.where(is_left, 0, n_left + 1)
            at[rows] += np.maximum(skipped, 1)
            leaf[rows] += skipped
            n_below[rows] = np.where(is_left, n_left, n_below[rows] - skipped)
        leaf = leaf if part.value_of_leaf is None else part.value_of_leaf[leaf]
        totals[:, column : column + part.values.shape[1]] += part.values[leaf]
        first_split, first_leaf = first_split + size, first_leaf + size + 1
    return totals


def _goes_left(tables: SplitTables, features: Floats, test: Ints, rows: Ints) -> Array:
    n_thresholds, values = len(tables.thresholds), features[rows, tables.feature[test]]
    goes_left = np.zeros(len(test), bool)
    by_number = test < n_thresholds
    goes_left[by_number] = values[by_number] <= tables.thresholds[test[by_number]]
    for by_list in np.unique(test[~by_number]):
        listed = tables.listed[slice(*tables.list_starts[by_list - n_thresholds :][:2])]
        goes_left[test == by_list] = np.isin(values[test == by_list], listed)
    return np.where(np.isnan(values), tables.missing_left[test], goes_left)
