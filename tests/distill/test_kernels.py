"""The compiled steps of the solver, against plain versions."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.cutting import add_step, cut_and_fit, node_sums
from thinwood._distill.solver.loss import Loss, Term
from thinwood._distill.solver.splitting import Columns, resplit
from thinwood._distill.solver.tree import BinnedTree, SumOfTrees, within_reach

LEFT = np.array([1, 3, 5, 7, -1, -1, 9, -1, -1, -1, -1])
SPLITS, LEAVES = np.flatnonzero(LEFT >= 0), np.flatnonzero(LEFT < 0)
PARENT = {LEFT[node] + side: node for node in SPLITS for side in (0, 1)}
FREE, RIDGE, N_ROWS = np.zeros(11, np.int64), 2.0, 300
seeds = pytest.mark.parametrize("seed", range(6))


def path_to(node):
    return [*path_to(PARENT[node]), node] if node else [0]


ON_PATH = np.array([np.isin(range(11), path_to(node)) for node in range(11)], float)
CUTS = [
    np.isin(range(11), chosen)
    for size in range(len(SPLITS) + 1)
    for chosen in itertools.combinations(SPLITS, size)
    if all(set(path_to(node)) <= set(chosen) for node in chosen)
]


def random_tree(rng, width):
    return BinnedTree(
        LEFT, rng.integers(4, size=11), rng.integers(8, 24, 11), rng.normal(size=(11, width)), 0
    )


def problem(seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 3
    bins = rng.integers(32, size=(4, N_ROWS), dtype=np.uint8)
    gradient = rng.normal(size=(width, N_ROWS)) + np.sin(bins[:width] / 5)
    hessian = rng.uniform(0.1, 1, (width, N_ROWS))
    columns = Columns(bins, np.full(4, 32), np.zeros(4, np.int64))
    return random_tree(rng, width), columns, gradient.astype("f4"), hessian.astype("f4")


def walk(tree, row, node=0):
    while tree.left[node] >= 0:
        node = tree.left[node] + (row[tree.column[node]] > tree.last_left_bin[node])
    return node


@seeds
def test_routing_sums_and_steps(seed):
    tree, (bins, *_), gradient, hessian = problem(seed)
    leaves = np.array([walk(tree, row) for row in bins.T])
    np.testing.assert_array_equal(tree.leaves(bins), leaves)
    y_pred = tree.value[leaves].T
    model = SumOfTrees([tree, tree], np.ones(len(y_pred)))
    for same in (model, model.by_output()):
        np.testing.assert_allclose(same.raw_prediction(bins), 1 + 2 * y_pred)

    sums = node_sums(LEFT, tree.value, tree.leaves(bins), gradient, hessian)
    plain = [(by_row @ ON_PATH[leaves]).T for by_row in (hessian * y_pred - gradient, hessian)]
    np.testing.assert_allclose(sums, plain, atol=1e-9)
    raw_prediction, moved = np.zeros_like(gradient), gradient.copy()
    add_step(tree.leaves(bins), tree.value, raw_prediction, moved, hessian)
    np.testing.assert_allclose(
        [raw_prediction, moved], [y_pred, gradient + hessian * y_pred], atol=1e-5
    )


def plain_gains(g, h):
    def value(node):
        above = value(PARENT[node]) if node else 0
        return above + (g[node] - h[node] * above) / (h[node] + RIDGE)

    def gain(node, start, ridge):
        return np.sum((g[node] - h[node] * start) ** 2 / (h[node] + ridge))

    gains = np.zeros(11)
    for node in SPLITS:
        apart = sum(gain(LEFT[node] + side, value(node), RIDGE) for side in (0, 1))
        gains[node] = apart - gain(node, value(node), 2 * RIDGE)
    return gains


def plain_values(cut, g, h):
    steps = ON_PATH[:, [cut[PARENT.get(node, 0)] for node in range(11)]]
    system = steps[LEAVES].T * h[LEAVES] @ steps[LEAVES] + RIDGE * np.eye(steps.shape[1])
    return steps @ np.linalg.solve(system, steps[LEAVES].T @ g[LEAVES])


@seeds
def test_a_cut_is_the_best_of_all_and_its_values_solve_the_ridge_problem(seed):
    tree, (bins, *_), gradient, hessian = problem(seed)
    g, h = node_sums(LEFT, tree.value, tree.leaves(bins), gradient, hessian)
    gains = plain_gains(g, h)
    for price in (0.1, 4.0, 30.0, 1e4):
        best = max(CUTS, key=lambda cut: gains[cut].sum() - price * (cut.sum() + cut[0] / 2))
        kept, value = cut_and_fit(LEFT, FREE, g, h, RIDGE, price, (0, 9))
        np.testing.assert_array_equal(kept >= 0, best)
        plain = [plain_values(best, *sums) for sums in zip(g.T, h.T, strict=True)]
        np.testing.assert_allclose(value.T, plain, atol=1e-9)
        for size in range(len(SPLITS) + 1):
            kept, value = cut_and_fit(LEFT, FREE, g, h, RIDGE, price, (size, size))
            small = BinnedTree(*within_reach(kept, *tree[1:3], value), 0)
            assert small.n_splits == size
            np.testing.assert_array_equal(small.value[small.leaves(bins)], value[tree.leaves(bins)])


@pytest.mark.parametrize("seed", range(20))
def test_constrained_splits_order_all_the_leaves_below_them(seed):
    rng = np.random.default_rng(seed)
    g, h = (
        ON_PATH[LEAVES].T @ sums for sums in (9 * rng.normal(size=(6, 1)), 5 + rng.random((6, 1)))
    )
    direction = rng.integers(-1, 2, 11)
    value = cut_and_fit(LEFT, direction, g, h, RIDGE, 0.0, (5, 5))[1][LEAVES, 0]
    for node in SPLITS:
        below = ON_PATH[LEAVES].T.astype(bool)
        first, second = (direction[node] * value[below[LEFT[node] + side]] for side in (0, 1))
        assert first.max() <= second.min()


def plain_resplit(tree, bins, gradient, hessian, n_new):
    """The rows of each leaf. It tries every split, walks every row and adds up the true loss."""
    target = tree.value[[walk(tree, row) for row in bins.T]] - (gradient / hessian).T
    h = hessian.T.astype(float)

    def fit(rows, errors, ridge=RIDGE):
        shift = (h[rows] * errors).sum(axis=0) / (h[rows].sum(axis=0) + ridge)
        return (h[rows] * (errors - shift) ** 2).sum() + ridge * shift @ shift, shift

    def best_split(rows, base, below):
        options = []
        for column in range(len(bins)):
            for last in np.unique(bins[column, rows])[:-1]:
                sides = [rows[(bins[column, rows] > last) == side] for side in (0, 1)]
                fits = [
                    fit(side, target[side] - base - rest[side])
                    for side, rest in zip(sides, below, strict=True)
                ]
                children = [
                    (side, base + shift) for side, (_, shift) in zip(sides, fits, strict=True)
                ]
                options.append((fits[0][0] + fits[1][0], children))
        return min(options, key=lambda option: option[0], default=(np.inf, None))

    def visit(node, rows, base):
        if tree.left[node] < 0:
            return [(rows, base)]
        children = tree.left[node], tree.left[node] + 1
        below = [tree.value[[walk(tree, r, c) for r in bins.T]] - tree.value[c] for c in children]
        sides = best_split(rows, base, below)[1]
        return [leaf for c, side in zip(children, sides, strict=True) for leaf in visit(c, *side)]

    step = (gradient.sum(axis=1) + RIDGE * tree.value[0]) / (h.sum(axis=0) + RIDGE)
    leaves = visit(0, np.arange(N_ROWS), tree.value[0] - step)
    for _ in range(n_new):
        splits = [best_split(*leaf, [0 * target] * 2) for leaf in leaves]
        before = [fit(rows, target[rows] - base, 2 * RIDGE)[0] for rows, base in leaves]
        at = np.argmax(np.array(before) - [loss for loss, _ in splits])
        leaves[at : at + 1] = splits[at][1]
    return {frozenset(rows) for rows, _ in leaves}


@seeds
@pytest.mark.parametrize("is_blank", [False, True])
def test_moving_and_adding_splits(seed, is_blank):
    tree, columns, gradient, hessian = problem(seed)
    tree = BinnedTree.blank(len(gradient)) if is_blank else tree._replace(value=tree.value / 3)
    offered = np.tile([0, 1, 2, 3] * 2, (len(tree.left) + 6, 1))
    new = BinnedTree(*resplit(*tree[:4], columns, gradient, hessian, offered, RIDGE, 0.0), 0)
    leaves = new.leaves(columns.bins)
    parts = {frozenset(np.flatnonzero(leaves == leaf)) for leaf in set(leaves)}
    assert parts == plain_resplit(tree, columns.bins, gradient, hessian, 3)


def deviance(link, raw_prediction, y_true):
    if link == "identity":
        return (raw_prediction - y_true)[0] ** 2 / 2
    if link == "exp":
        return (np.exp(raw_prediction) - y_true * raw_prediction)[0]
    if link == "logistic":
        return (np.logaddexp(0, raw_prediction) - y_true * raw_prediction)[0]
    return -(y_true * log_softmax(raw_prediction, axis=0)).sum(axis=0)


@pytest.mark.sampled
@pytest.mark.parametrize("link", ["identity", "exp", "logistic", "softmax"])
def test_sweeps_reach_the_minimum_that_a_general_solver_finds(link):
    rng, width = np.random.default_rng(0), 3 if link == "softmax" else 1
    columns, trees = problem(0)[1], [random_tree(rng, width) for _ in range(3)]
    y_true = rng.dirichlet(np.ones(3), N_ROWS).T[:width]
    terms = [Term(y_true, rng.random(N_ROWS)), Term(y_true, np.ones(N_ROWS), 2.0, 0.3)]
    design = np.hstack([ON_PATH[tree.leaves(columns.bins)] for tree in trees])

    def raw_prediction(flat):
        return (design @ flat[width:].reshape(-1, width) + flat[:width]).T

    def objective(flat):
        losses = (
            t**2 * weight @ deviance(link, (raw_prediction(flat) - offset) / t, target)
            for target, weight, t, offset in terms
        )
        return sum(losses) + RIDGE / 2 * flat[width:] @ flat[width:]

    best = raw_prediction(minimize(objective, np.zeros(34 * width)).x)
    start = SumOfTrees([tree._replace(value=0 * tree.value) for tree in trees], np.zeros(width))
    fit = Backfitting(columns, Loss(link, terms), RIDGE, start, rng)
    for _ in range(300):
        fit.sweep(0.0, 33, 33)
    gap = fit.model.raw_prediction(columns.bins) - best
    assert fit.n_nodes == 33
    assert np.abs(gap - gap.mean(axis=0) * (width > 1)).max() < 0.01
