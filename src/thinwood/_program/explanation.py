"""What tree SHAP needs beside a program's tables: covers, players, and the columns they stand for.

A player is a feature of the user's trees, so each one-hot feature is one. Its value goes to its
input column. A statistic of several columns is one player too, and they share its value equally.

For a leaf, let z be the share of the cover that a player's splits let through, and o be 1 if the
row passes them all. The Shapley value of player i is then the leaf's value times the integral over
t from 0 to 1 of `(o[i] - z[i]) * prod(z[j] * (1 - t) + o[j] * t for j != i)`. That is a polynomial,
so a few Gauss-Legendre points give it exactly, in one walk over each tree (after Yu, Xu, Bifet and
Read, 2022, "Linear TreeShap"). The values are those of Lundberg, Erion and Lee (2018).
"""

from typing import NamedTuple

import numpy as np

from thinwood._models.lowered import Lowered
from thinwood._program.program import Program
from thinwood._program.tables import SplitTables, preorder
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputTypeError

BASE_VALUE = "base_value"


class Explanation(NamedTuple):
    player: Ints  # by split
    left_share: Floats  # by split, of its cover
    points: Floats  # from 0 to 1
    point_weights: Floats
    pair_player: Ints  # a player gives `pair_share` of its value to `pair_column`
    pair_column: Ints
    pair_share: Floats
    output_of: Ints  # by column of the raw prediction: the output that it adds to,
    factor: Floats  # times this for each step of a stored leaf
    base: Floats  # by output

    @property
    def n_players(self) -> int:
        return int(self.pair_player.max()) + 1


def require_sum_of_trees(model: Lowered) -> None:
    what = (
        "weights in place of trees"
        if model.networks
        else "several models"
        if model.parts[1:]
        else None
    )
    if what := what or ("a median of trees" if model.parts[0].link == "median" else None):
        raise InputTypeError(
            f"This {model.name} has {what}, and contributions need one sum of trees. Use "
            "thinwood.compress with student='trees', and explain its result."
        )


def mixing(program: Program) -> Floats:
    """Return the (outputs, columns) matrix that makes the explained scores of a raw prediction.

    Two classes have one score: the second's share of the vote, or its lead over the first.
    """
    trees = program.ensembles[0]
    if len(trees.intercept) != 2:
        return np.eye(len(trees.intercept))
    return np.array([[0.0 if trees.link in ("identity", "rounded shares") else -1.0, 1.0]])


def explanation_of(program: Program, tables: SplitTables) -> Explanation:
    trees, part, mix = program.ensembles[0], tables.parts[0], mixing(program)
    nodes = trees.nodes
    splits, _, leaves = preorder(nodes)
    covers = nodes.cover[nodes.left[splits] + np.array([[0], [1]])]
    share = np.ones(len(nodes.left))
    with np.errstate(invalid="ignore"):
        share[nodes.left[splits]] = left_share = np.nan_to_num(covers[0] / covers.sum(0), nan=0.5)
    share[nodes.left[splits] + 1] = 1 - left_share
    for level in nodes.levels():
        share[nodes.left[level] + np.array([[0], [1]])] *= share[level]
    values = part.values if part.value_of_leaf is None else part.values[part.value_of_leaf]
    mean, first = np.zeros(len(part.intercept)), np.repeat(part.columns, part.sizes + 1)
    np.add.at(mean, first[:, None] + np.arange(values.shape[1]), share[leaves, None] * values)

    player, columns = _players(program, trees, splits)
    points, weights = np.polynomial.legendre.leggauss(
        (min(nodes.depth.max(), len(columns)) + 1) // 2 or 1
    )
    pairs = [(at, column, 1 / len(some)) for at, some in enumerate(columns) for column in some]
    pair_player, pair_column, pair_share = map(np.array, zip(*pairs, strict=True))
    return Explanation(
        player,
        left_share,
        (points + 1) / 2,
        weights / 2,
        pair_player,
        pair_column,
        pair_share,
        np.abs(mix).argmax(axis=0),
        mix.sum(axis=0) / (part.unit * part.divisor),
        mix @ (part.intercept + mean / part.unit) / part.divisor,
    )


def _players(program: Program, trees: TreeEnsemble, splits: Ints) -> tuple[Ints, list[list[int]]]:
    """Return each split's player, and each player's columns."""
    column_of, nodes = program.input_columns, trees.nodes
    by_statistic = dict[int, list[int]]()
    for at, first in program.statistics:
        finders = program.ensembles[at].nodes
        for start, end, output in zip(
            finders.start, finders.start[1:], finders.column, strict=False
        ):
            read = finders.feature[start:end][finders.left[start:end] >= 0]
            features = range(first + output, first + output + finders.value.shape[1])
            by_statistic |= dict.fromkeys(features, sorted(set(column_of[read].tolist())) or [0])
    _, firsts, kind = np.unique(
        nodes.source_feature[splits], return_index=True, return_inverse=True
    )
    numbers, columns = dict[object, int](), list[list[int]]()
    player = np.zeros(len(firsts), np.int64)
    for at, feature in enumerate(nodes.feature[splits[firsts]].tolist()):
        some = by_statistic.get(feature) or [int(column_of[feature])]
        player[at] = numbers.setdefault(tuple(some) if by_statistic else at, len(numbers))
        columns += [some] * (len(numbers) > len(columns))
    return player[kind], columns or [[0]]
