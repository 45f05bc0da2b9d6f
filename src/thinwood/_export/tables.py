"""The tables that every language's walker reads, and a walker of them in NumPy.

A tree's splits lie in preorder, and each knows only its test and how many splits its left branch
has. That finds both children and the leaf's number, so leaves take no room but their values'.
"""

from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.task import Decision
from thinwood._models.lowered import Lowered
from thinwood._program.program import Program
from thinwood._trees.ensemble import Nodes, TreeEnsemble
from thinwood._trees.heads import applied, to_outputs, weighted_medians
from thinwood._trees.tree import round_leaves, rounded_down
from thinwood._utils.arrays import Array, Floats, Ints


class Part(NamedTuple):
    """One ensemble. Its raw prediction is `(intercept + sum of leaves / unit) / divisor`.

    Beside the usual links, "share" is the second of two shares of a vote, and "shares" are brought
    back to a sum of one after rounding.
    """

    first_split: int
    sizes: Ints  # by tree: its splits
    columns: Ints  # by tree: the first of the raw prediction that it adds to
    value_of_leaf: Ints | None  # where values repeat enough to be worth sharing
    values: Array  # (values, width)
    unit: float
    intercept: Floats
    divisor: float
    link: str
    median_weights: Floats | None
    second_wins_ties: bool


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


def tables_of(model: Program, dtype: Any, leaf_bits: int | None) -> SplitTables:
    splits, parts, lists = list[Array](), list[Part](), dict[bytes, int]()
    for ensemble in model.ensembles:
        nodes = ensemble.nodes
        in_order, n_below, leaves = _preorder(nodes)
        threshold = rounded_down(nodes.threshold) if dtype is np.float32 else nodes.threshold
        number = np.zeros(len(threshold))
        number[list(nodes.goes_left)] = [
            lists.setdefault(own.tobytes(), len(lists)) + 1 for own in nodes.goes_left.values()
        ]
        fields = number, nodes.feature, threshold + 0.0, nodes.missing_left, n_below[nodes.left]
        sizes, first = n_below[nodes.start[:-1]], sum(map(len, splits))
        splits.append(np.column_stack(fields)[in_order])
        parts.append(_part(model, ensemble, first, sizes, leaves, dtype, leaf_bits))
    table = np.vstack(splits)
    tests, test_of_split = np.unique(table[:, :4], axis=0, return_inverse=True)
    known = [np.frombuffer(own) for own in lists]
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
    )


def narrowest(values: Array, dtype: Any = np.float64) -> Array:
    """In the least unsigned type that holds them all, or else in `dtype`."""
    if ((values >= 0) & (values < 2**24 if values.dtype.kind == "f" else True)).all() and not (
        values % 1
    ).any():
        return values.astype(np.min_scalar_type(int(values.max(initial=0))))
    return values.astype(dtype)


def walk(tables: SplitTables, features: Floats, model: Lowered) -> tuple[Floats, Ints]:
    """The outputs, and the position of each row's class."""
    answers = [_answer(part, _raw_prediction(tables, part, features)) for part in tables.parts]
    y_pred, winners = answers[0]
    if model.head is not None:
        votes = [np.eye(own.shape[1])[won] if model.votes_hard else own for own, won in answers]
        y_pred = applied(model.head, np.hstack(votes))
        winners = y_pred.argmax(axis=1)
    if (threshold := model.threshold) is None:
        return y_pred, winners
    decide = threshold if model.n_outputs <= 2 else Decision(threshold.column, threshold.value)
    return y_pred, decide(y_pred)


def _preorder(nodes: Nodes) -> tuple[Ints, Ints, Ints]:
    """The splits in that order; the splits at and below each node; and the leaves in that order."""
    levels, level = [], nodes.start[:-1]
    while len(level := level[nodes.left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([nodes.left[level], nodes.left[level] + 1])
    n_below, place = np.zeros(len(nodes.left), np.int64), np.arange(len(nodes.left))
    for level in reversed(levels):
        n_below[level] = 1 + n_below[nodes.left[level]] + n_below[nodes.left[level] + 1]
    for level in levels:
        left = nodes.left[level]
        place[left], place[left + 1] = place[level] + 1, place[level] + 2 + 2 * n_below[left]
    order = np.argsort(place)
    return order[nodes.left[order] >= 0], n_below, order[nodes.left[order] < 0]


def _part(
    model: Program,
    ensemble: TreeEnsemble,
    first_split: int,
    sizes: Ints,
    leaves: Ints,
    dtype: Any,
    leaf_bits: int | None,
) -> Part:
    values: Array = ensemble.nodes.value[leaves]
    columns, intercept, unit = ensemble.nodes.column, ensemble.intercept.astype(np.float64), 1.0
    link: str = ensemble.link
    is_vote = link == "identity" and model.source.task.classes is not None
    # In float64 both shares are kept, so that even a tie falls as it does in the source.
    if is_vote and len(intercept) == values.shape[1] == 2 and (leaf_bits or dtype is np.float32):
        values, intercept, link = values[:, 1:], intercept[1:], "share"
    if leaf_bits:
        steps, offsets, unit = round_leaves(np.split(values, (sizes + 1).cumsum()[:-1]), leaf_bits)
        np.add.at(intercept, columns[:, None] + np.arange(values.shape[1]), offsets)
        values, link = np.vstack(steps), "shares" if is_vote and link != "share" else link
    values = narrowest(values, dtype)
    distinct, value_of_leaf = np.unique(values, axis=0, return_inverse=True)
    is_worth_sharing = (
        distinct.nbytes + len(values) * len(distinct).bit_length() / 8 < 0.9 * values.nbytes
    )
    return Part(
        first_split,
        sizes,
        columns,
        value_of_leaf.ravel() if is_worth_sharing else None,
        distinct if is_worth_sharing else values,
        unit,
        intercept,
        float(ensemble.divisor),
        link,
        ensemble.median_weights,
        ensemble.second_wins_ties,
    )


def _raw_prediction(tables: SplitTables, part: Part, features: Floats) -> Floats:
    n_rows, width = len(features), part.values.shape[1]
    totals, first_split, first_leaf = np.zeros((n_rows, len(part.intercept))), part.first_split, 0
    for size, column in zip(part.sizes.tolist(), part.columns.tolist(), strict=True):
        at, leaf, n_below = (np.full(n_rows, own) for own in (first_split, first_leaf, size))
        while len(rows := np.flatnonzero(n_below)):
            test, n_left = tables.test_of_split[at[rows]], tables.n_left[at[rows]]
            goes_left = _goes_left(tables, test, features[rows, tables.feature[test]])
            skipped = np.where(goes_left, 0, n_left + 1)
            at[rows] += np.maximum(skipped, 1)
            leaf[rows] += skipped
            n_below[rows] = np.where(goes_left, n_left, n_below[rows] - skipped)
        leaf = leaf if part.value_of_leaf is None else part.value_of_leaf[leaf]
        totals[:, column : column + width] += part.values[leaf]
        first_split, first_leaf = first_split + size, first_leaf + size + 1
    return (part.intercept + totals / part.unit) / part.divisor


def _goes_left(tables: SplitTables, test: Ints, values: Floats) -> Array:
    n_thresholds = len(tables.thresholds)
    goes_left = np.zeros(len(test), bool)
    by_number = test < n_thresholds
    goes_left[by_number] = values[by_number] <= tables.thresholds[test[by_number]]
    for own in np.unique(test[~by_number]):
        listed = tables.listed[slice(*tables.list_starts[own - n_thresholds :][:2])]
        goes_left[test == own] = np.isin(values[test == own], listed)
    return np.where(np.isnan(values), tables.missing_left[test], goes_left)


def _answer(part: Part, raw_prediction: Floats) -> tuple[Floats, Ints]:
    if part.median_weights is not None:
        y_pred = weighted_medians(raw_prediction, part.median_weights[None])[0]
    elif part.link == "share":
        y_pred = np.hstack([1 - raw_prediction, raw_prediction]).clip(0, 1)
    elif part.link == "shares":
        y_pred = raw_prediction / raw_prediction.sum(axis=1, keepdims=True)
    else:
        y_pred = to_outputs(part.link, raw_prediction)  # type: ignore[arg-type]
    if part.second_wins_ties:
        return y_pred, (y_pred[:, 1] >= y_pred[:, 0]).astype(np.int64)
    return y_pred, y_pred.argmax(axis=1)
