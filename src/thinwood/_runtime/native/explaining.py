"""Tree SHAP for a block of rows at once. `_program/explanation.py` has the method.

Rows are the last axis of every array, so that the inner loops become vector instructions.
"""

from typing import NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel

_BLOCK = 64
_MOST_TESTS_TABULATED = 10  # a tree with so few has few cases, as a symmetric one does


class Trees(NamedTuple):
    """Splits lie in preorder. A tree's tests and players are numbered within it."""

    sizes: Ints
    columns: Ints
    n_left: Ints
    left_share: Floats
    values: Floats  # (leaves, width)
    test: Ints
    tests: Ints  # of all the trees, end to end
    test_starts: Ints
    player: Ints
    players: Ints
    player_starts: Ints


class Tests(NamedTuple):
    feature: Ints
    missing_left: Ints
    thresholds: Floats
    list_starts: Ints
    listed: Floats


@kernel
def add_contributions(
    features: Floats,
    trees: Trees,
    tests: Tests,
    points: Floats,
    point_weights: Floats,
    output_of: Ints,
    factor: Floats,
    depth: int,
    out: Floats,
) -> None:
    """Add to (outputs, players, rows) the values of (features, rows)."""
    n_rows, first_split = features.shape[1], 0
    products, sums = np.empty((2, depth + 1, len(points), _BLOCK))
    passes = np.empty((depth + 1, _BLOCK))
    for tree in range(len(trees.sizes)):
        its_tests = trees.tests[trees.test_starts[tree] : trees.test_starts[tree + 1]]
        players = trees.players[trees.player_starts[tree] : trees.player_starts[tree + 1]]
        n_tests = len(its_tests)
        is_tabulated = n_tests <= _MOST_TESTS_TABULATED and 2 << n_tests < n_rows
        n_cases = 1 << n_tests if is_tabulated else n_rows
        goes_left, case = np.empty((n_tests, _BLOCK)), np.zeros(n_rows * is_tabulated, np.uint16)
        for start in range(0, len(case), _BLOCK):
            _decide(features, start, its_tests, tests, goes_left)
            for test in range(n_tests):
                for row in range(min(_BLOCK, n_rows - start)):
                    case[start + row] += np.uint16(goes_left[test, row]) << test
        for k in range(trees.values.shape[1] * (n_tests > 0)):
            column = trees.columns[tree] + k
            if factor[column] == 0:
                continue
            found = np.zeros((len(players), n_cases))
            for start in range(0, n_cases, _BLOCK):
                n = min(_BLOCK, n_cases - start)
                if not is_tabulated:
                    _decide(features, start, its_tests, tests, goes_left)
                for test in range(n_tests * is_tabulated):
                    for row in range(n):
                        goes_left[test, row] = (start + row) >> test & 1
                walked = trees, first_split, tree, k, goes_left, n, points, point_weights
                _walk(*walked, products, sums, passes, found, start)
            for at in range(len(players)):
                totals, values = out[output_of[column], players[at]], found[at]
                for row in range(n_rows):
                    totals[row] += factor[column] * values[case[row] if is_tabulated else row]
        first_split += trees.sizes[tree]


@kernel
def _decide(features: Floats, start: int, its_tests: Ints, tests: Tests, goes_left: Array) -> None:
    for at, test in enumerate(its_tests):
        values, row_of = features[tests.feature[test], start : start + _BLOCK], goes_left[at]
        is_listed, missing_left = test >= len(tests.thresholds), tests.missing_left[test] > 0
        threshold = np.nan if is_listed else tests.thresholds[test]
        for row in range(len(values)):
            row_of[row] = (values[row] <= threshold) | (missing_left & (values[row] != values[row]))
        if is_listed:
            first = test - len(tests.thresholds)
            for code in tests.listed[tests.list_starts[first] : tests.list_starts[first + 1]]:
                for row in range(len(values)):
                    row_of[row] += values[row] == code


@kernel
def _walk(
    trees: Trees,
    root: int,
    tree: int,
    output: int,
    goes_left: Array,
    n: int,
    points: Floats,
    point_weights: Floats,
    products: Floats,
    sums: Floats,
    passes: Floats,
    found: Floats,
    start: int,
) -> None:
    """Walk one tree depth first. Level d + 1 of each array is for the branch taken at level d."""
    split, n_below, side, earlier = np.zeros((4, len(passes)), np.int64)
    covered = np.ones(len(passes))
    split[0], n_below[0], depth, leaf, next_split = (
        root,
        trees.sizes[tree],
        0,
        root + tree,
        root + 1,
    )
    products[0], sums[0], passes[0] = 1, 0, 1
    while depth >= 0:
        at = split[depth]
        if n_below[depth] and side[depth] < 2:  # down a branch
            before = depth  # the level of the same player's last branch, or else 0
            while before and trees.player[split[before - 1]] != trees.player[at]:
                before -= 1
            is_left, n_left = side[depth] == 0, trees.n_left[at]
            share = trees.left_share[at] if is_left else 1 - trees.left_share[at]
            side[depth], depth = side[depth] + 1, depth + 1
            n_below[depth] = n_left if is_left else n_below[depth - 1] - n_left - 1
            split[depth], side[depth], earlier[depth] = next_split, 0, before
            next_split += n_below[depth] > 0
            z = covered[depth] = covered[before] * share
            was, now, decided = passes[before], passes[depth], goes_left[trees.test[at]]
            for row in range(n):
                now[row] = was[row] * (decided[row] if is_left else 1 - decided[row])
            value = 0.0 if n_below[depth] else trees.values[leaf, output]
            leaf += n_below[depth] == 0
            for q, t in enumerate(points):
                old = covered[before] * (1 - t) + t
                if_it_passed, if_it_passes = z * (1 - t) / old - share, t / old
                above, below, total = products[depth - 1, q], products[depth, q], sums[depth, q]
                for row in range(n):
                    below[row] = above[row] * (
                        share + was[row] * if_it_passed + now[row] * if_it_passes
                    )
                    total[row] = value * below[row]
            continue
        if depth:  # and back up
            z, z_before = covered[depth], covered[earlier[depth]]
            was, now = passes[earlier[depth]], passes[depth]
            values = found[trees.player[split[depth - 1]], start:]
            for q, t in enumerate(points):
                if_it_passed = -point_weights[q] * (
                    1 / (1 - t) + (1 - z_before) / (z_before * (1 - t) + t)
                )
                if_it_passes = point_weights[q] * (1 / (1 - t) + (1 - z) / (z * (1 - t) + t))
                above, below = sums[depth - 1, q], sums[depth, q]
                for row in range(n):
                    values[row] += below[row] * (was[row] * if_it_passed + now[row] * if_it_passes)
                    above[row] += below[row]
        depth -= 1
