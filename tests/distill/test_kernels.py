"""The compiled steps of the solver, against plain versions."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from thinwood._distill.solver.backfitting import Backfitting
from thinwood._distill.solver.loss import Loss, Term
from thinwood._distill.solver.tree import BinnedTree, Columns, SumOfTrees

LEFT = np.array([1, 3, 5, 7, -1, -1, 9, -1, -1, -1, -1])
SPLITS, LEAVES = np.flatnonzero(LEFT >= 0), np.flatnonzero(LEFT < 0)
PARENT = {LEFT[node] + side: node for node in SPLITS for side in (0, 1)}
RIDGE, N_ROWS, PRICE_OF_A_TREE = 2.0, 301, 1.25
LINKS = ["identity", "exp", "logistic", "softmax", "sigmoid", "softmax"]
seeds = pytest.mark.parametrize("seed", range(len(LINKS)))


def path_to(node):
    return [*path_to(PARENT[node]), node] if node else [0]


ON_PATH = np.array([np.isin(range(11), path_to(node)) for node in range(11)], float)
CUTS = [
    np.isin(range(11), chosen)
    for size in range(len(SPLITS) + 1)
    for chosen in itertools.combinations(SPLITS, size)
    if all(set(path_to(node)) <= set(chosen) for node in chosen)
]


def random_tree(rng, width, n_columns=4):
    splits = np.column_stack([LEFT, rng.integers(n_columns, size=11), rng.integers(8, 24, 11)])
    return BinnedTree(splits, rng.normal(size=(11, width)) / 3, 0)


class Problem:
    """One tree, and a loss of two terms."""

    def __init__(self, seed, n_columns=4, width=None, n_rows=N_ROWS):
        self.rng = rng = np.random.default_rng(seed)
        self.link = LINKS[seed % len(LINKS)]
        self.width = width = width or [1, 1, 1, 3, 2, 8][seed % len(LINKS)]
        self.bins = rng.integers(32, size=(n_columns, n_rows), dtype=np.uint8)
        waves = np.sin(self.bins[np.arange(width) % n_columns] / 5 + np.arange(width)[:, None])
        y_true = 2 * waves + rng.normal(size=(width, n_rows))
        y_true = softmax(y_true, axis=0) if self.link == "softmax" else expit(y_true)
        self.terms = [Term(y_true, rng.random(n_rows)), Term(y_true, np.ones(n_rows), 2.0, 0.3)]
        self.tree, self.directions = random_tree(rng, width, n_columns), np.zeros(n_columns, int)

    def fit(self, trees=None, n_threads=1):
        start = SumOfTrees.of(trees or [self.tree], np.zeros(self.width))
        return self.fit_from(start, n_threads)

    def fit_from(self, start, n_threads=1, n_blank=0):
        columns = Columns(self.bins, np.full(len(self.bins), 32), self.directions)
        growth = 4, np.ones(len(self.bins)), np.random.default_rng(0), n_threads, n_blank
        return Backfitting(columns, Loss.of(self.link, self.terms), RIDGE, start, *growth)

    def quadratic(self, raw_prediction):
        """The (rows, outputs) working responses and curvatures."""
        gradient = curvature = 0
        for y_true, weight, temperature, offset in self.terms:
            y_pred, variance = (raw_prediction.T - offset) / temperature, np.ones_like(y_true)
            if self.link != "identity":
                inverse = {"exp": np.exp, "softmax": lambda raw: softmax(raw, axis=0)}
                y_pred = inverse.get(self.link, expit)(y_pred)
                variance = y_pred if self.link == "exp" else y_pred * (1 - y_pred)
                variance = variance * (1.5 if self.link == "softmax" else 1)
                variance = np.maximum(variance, np.abs(y_pred - y_true) / 2) + 1e-5
            gradient += weight * temperature * (y_pred - y_true)
            curvature += weight * variance
        return raw_prediction - (gradient / curvature).T, curvature.T


def walk(tree, row, node=0):
    while tree.left[node] >= 0:
        left, column, last_left_bin = tree.splits[node]
        node = left + (row[column] > last_left_bin)
    return node


def parts(tree, bins):
    leaves = tree.leaves(bins)
    return {frozenset(np.flatnonzero(leaves == leaf)) for leaf in set(leaves)}


@pytest.mark.parametrize(("n_splits", "width"), [(5, 1), (5, 3), (127, 1), (128, 2), (511, 1)])
def test_routing_and_sums(n_splits, width):
    rng, n_nodes = np.random.default_rng(n_splits), 2 * n_splits + 1
    left = np.append(2 * np.arange(n_splits) + 1, np.full(n_splits + 1, -1))
    splits = np.column_stack([left, rng.integers(40, size=n_nodes), rng.integers(99, 150, n_nodes)])
    tree = BinnedTree(splits, rng.normal(size=(n_nodes, width)), 0)
    bins = rng.integers(256, size=(40, 4500), dtype=np.uint8)
    leaves = np.array([walk(tree, row) for row in bins.T])
    np.testing.assert_array_equal(tree.leaves(bins), leaves)
    single_leaf = tree.cut(np.zeros(n_nodes, bool))
    model = SumOfTrees.of([tree, single_leaf, tree], np.ones(width))
    for same in (model, model.by_output(), model.by_output().without_single_leaves()):
        expected = 1 + tree.value[0] + 2 * tree.value[leaves]
        np.testing.assert_allclose(same.raw_prediction(bins).T, expected)


def test_a_cut_tree_stops_at_the_first_split_that_goes():
    problem = Problem(0)
    tree = problem.tree
    for is_kept in map(np.array, itertools.product([False, True], repeat=7)):
        is_kept = np.append(is_kept, np.zeros(4, bool))
        ends = [
            next(node for node in path_to(leaf) if node == leaf or not is_kept[node])
            for leaf in tree.leaves(problem.bins[:, :40])
        ]
        small = tree.cut(is_kept)
        np.testing.assert_array_equal(
            small.value[small.leaves(problem.bins[:, :40])], tree.value[ends]
        )


def plain_gains(g, h):
    def value(node):
        if not node:
            return g[0] / h[0]
        above = value(PARENT[node])
        return above + (g[node] - h[node] * above) / (h[node] + RIDGE)

    def gain(node, start, ridge):
        return np.sum((g[node] - h[node] * start) ** 2 / (h[node] + ridge))

    gains = np.zeros(11)
    for node in SPLITS:
        apart = sum(gain(LEFT[node] + side, value(node), RIDGE) for side in (0, 1))
        gains[node] = apart - gain(node, value(node), 2 * RIDGE)
    return gains


def plain_values(cut, g, h):
    steps = ON_PATH[:, [node == 0 or cut[PARENT[node]] for node in range(11)]]
    ridge = RIDGE * np.diag(np.arange(steps.shape[1]) > 0)  # the root stands for the intercept
    system = steps[LEAVES].T * h[LEAVES] @ steps[LEAVES] + ridge
    return steps @ np.linalg.solve(system, steps[LEAVES].T @ g[LEAVES])


@seeds
def test_a_cut_is_the_best_of_all_and_its_values_solve_the_ridge_problem(seed):
    problem = Problem(seed)
    leaves = problem.tree.leaves(problem.bins)
    response, curvature = problem.quadratic(problem.tree.value[leaves])
    g, h = ON_PATH[leaves].T @ (curvature * response), ON_PATH[leaves].T @ curvature
    gains, sizes = plain_gains(g, h), set()
    for price in (1e-3, 0.3, 2.0, 10.0, 1e4):
        best = max(
            CUTS, key=lambda cut: gains[cut].sum() - price * (cut.sum() + PRICE_OF_A_TREE * cut[0])
        )
        (fit := problem.fit()).sweep(price, 0, 99)
        sizes.add(fit.size)
        assert fit.size == fit.model().size == 2 * best.sum() + 1
        plain = np.array([plain_values(best, *sums) for sums in zip(g.T, h.T, strict=True)])
        actual = fit.model().raw_prediction(problem.bins)
        np.testing.assert_allclose(actual, plain[:, leaves], atol=2e-4)
    assert len(sizes) > 1
    for size in range(1, 12, 2):
        (fit := problem.fit()).sweep(1e4, size, size)
        assert fit.size == size


@pytest.mark.parametrize("seed", range(0, 60, 6))
def test_constrained_splits_keep_the_sum_monotonic(seed):
    problem = Problem(seed, n_columns=2)
    problem.directions = problem.rng.choice([-1, 1], 2)
    fit = problem.fit([problem.tree, random_tree(problem.rng, 1, 2)])
    for _ in range(3):
        fit.sweep(0.0, 0, 99, moves=True)
    grid = np.array(list(itertools.product(range(32), repeat=2)), np.uint8).T.copy()
    values = fit.model().raw_prediction(grid).reshape(32, 32)
    steps = [
        direction * np.diff(values, axis=at) for at, direction in enumerate(problem.directions)
    ]
    assert min(step.min() for step in steps) >= 0
    assert np.ptp(values) > 0


def plain_resplit(tree, bins, target, h, n_new):
    """The rows of each leaf. It tries every split, walks every row and adds up the true loss."""

    def fit(rows, errors, axes, start=0.0, ridge=RIDGE):
        """The loss after the best shift along the axes, from which the ridge pulls to -start."""
        pull = (h[rows] * errors).sum(axis=0) @ axes.T - ridge * start
        shift = pull / (h[rows].sum(axis=0) @ np.square(axes.T) + ridge)
        loss = (h[rows] * (errors - shift @ axes) ** 2).sum()
        return loss + ridge * np.sum(np.square(start + shift)), shift @ axes

    def best_split(rows, below, axes, starts=(0.0, 0.0)):
        options = []
        for column in range(len(bins)):
            for last in np.unique(bins[column, rows])[:-1]:
                sides = [rows[(bins[column, rows] > last) == side] for side in (0, 1)]
                fits = [
                    fit(side, target[side] - y_pred[side], axes, start)
                    for side, y_pred, start in zip(sides, below, starts, strict=True)
                ]
                options.append((fits[0][0] + fits[1][0], sides, [shift for _, shift in fits]))
        return min(options, key=lambda option: option[0], default=(np.inf, None, None))

    def visit(node, rows, shift):
        if tree.left[node] < 0:
            return [(rows, tree.value[node] + shift)]
        children = [tree.left[node], tree.left[node] + 1]
        below = [tree.value[[walk(tree, r, c) for r in bins.T]] + shift for c in children]
        line = np.diff(tree.value[children], axis=0)
        line /= np.linalg.norm(line)
        _, sides, shifts = best_split(
            rows, below, line, (tree.value[children] - tree.value[node]) @ line.T
        )
        by_child = zip(children, sides, shifts, strict=True)
        return [leaf for c, side, more in by_child for leaf in visit(c, side, shift + more)]

    leaves, axes = visit(0, np.arange(bins.shape[1]), 0), np.eye(h.shape[1])
    for _ in range(n_new):
        splits = [best_split(rows, [0 * target + value] * 2, axes) for rows, value in leaves]
        before = [fit(rows, target[rows] - value, axes, 0, 2 * RIDGE)[0] for rows, value in leaves]
        at = np.argmax(np.array(before) - [split[0] for split in splits])
        _, sides, shifts = splits[at]
        leaves[at : at + 1] = zip(sides, leaves[at][1] + np.array(shifts), strict=True)
    return {frozenset(rows) for rows, _ in leaves}


@seeds
def test_moving_and_adding_splits(seed):
    problem = Problem(seed, n_columns=2)  # so that every node is offered all of them
    tree, bins = problem.tree, problem.bins
    expected = plain_resplit(tree, bins, *problem.quadratic(tree.value[tree.leaves(bins)]), 3)
    (fit := problem.fit()).sweep(0.0, 99, 99, moves=True)
    assert parts(fit.model().trees[0], bins) == expected


@seeds
def test_growing_a_tree(seed):
    problem = Problem(seed, n_columns=2)
    blank = BinnedTree(np.array([[-1, 0, 0]]), np.zeros((1, problem.width)), 0)
    quadratic = problem.quadratic(np.zeros((N_ROWS, problem.width)))
    fit = problem.fit_from(SumOfTrees.constant(np.zeros(problem.width)), n_blank=1)
    fit.grow(np.arange(1), 1, 5, 0.5)
    assert parts(fit.model().trees[0], problem.bins) == plain_resplit(
        blank, problem.bins, *quadratic, 4
    )


@pytest.mark.parametrize("output", [0, 7, 8, 29])
def test_a_sketch_of_many_outputs_finds_the_split_that_one_needs(output):
    problem = Problem(0, width=30)
    y_true = 0.1 * problem.rng.normal(size=(30, N_ROWS))
    y_true[output] += problem.bins[2] > 11
    problem.terms = [Term(y_true, np.ones(N_ROWS))]
    fit = problem.fit_from(SumOfTrees.constant(np.zeros(30)), n_blank=1)
    fit.grow(np.arange(1), 1, 2, 1.0)
    assert fit.model().splits[0].tolist() == [1, 2, 11]


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("n_threads", [2, 3, 4])
def test_threads_change_no_bit(is_shared, n_threads):
    problem, models = Problem(3, n_rows=9000), []
    start = SumOfTrees.of([random_tree(problem.rng, 3) for _ in range(7)], np.zeros(3))
    for count in (1, n_threads):
        fit = problem.fit_from(start if is_shared else start.by_output(), count)
        for moves in (True, False, True):
            fit.sweep(1.0, 0, 999, moves=moves)
        models.append(fit.model())
    np.testing.assert_equal(*models)


def deviance(link, raw_prediction, y_true):
    if link == "identity":
        return (raw_prediction - y_true)[0] ** 2 / 2
    if link == "exp":
        return (np.exp(raw_prediction) - y_true * raw_prediction)[0]
    if link == "logistic":
        return (np.logaddexp(0, raw_prediction) - y_true * raw_prediction)[0]
    return -(y_true * log_softmax(raw_prediction, axis=0)).sum(axis=0)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("seed", "is_shared"), [(0, True), (1, True), (2, True), (3, True), (3, False)]
)
def test_sweeps_reach_the_minimum_that_a_general_solver_finds(seed, is_shared):
    problem = Problem(seed)
    width, trees = problem.width, [random_tree(problem.rng, problem.width) for _ in range(3)]
    design = np.hstack([ON_PATH[tree.leaves(problem.bins)] for tree in trees])

    def raw_prediction(flat):
        return (design @ flat[width:].reshape(-1, width) + flat[:width]).T

    def objective(flat):
        losses = (
            t**2 * weight @ deviance(problem.link, (raw_prediction(flat) - offset) / t, target)
            for target, weight, t, offset in problem.terms
        )
        return sum(losses) + RIDGE / 2 * flat[width:] @ flat[width:]

    best = raw_prediction(minimize(objective, np.zeros(34 * width)).x)
    start = SumOfTrees.of(trees, np.zeros(width))
    fit = problem.fit_from(start if is_shared else start.by_output())
    for _ in range(300):
        fit.sweep(0.0, fit.size, fit.size)
    gap = fit.model().raw_prediction(problem.bins) - best
    assert fit.size == (33 if is_shared else 99)
    assert np.abs(gap - gap.mean(axis=0) * (width > 1)).max() < 0.01


def test_an_output_without_trees_still_gets_its_intercept():
    problem = Problem(3)
    problem.terms = problem.terms[:1]
    fit = problem.fit_from(SumOfTrees.of([problem.tree], np.zeros(3)).by_output())
    for _ in range(30):
        fit.sweep(1e6, 3, 3)
    y_true, weight, *_ = problem.terms[0]
    assert fit.n_trees == 0
    np.testing.assert_allclose(softmax(fit.model().intercept), y_true @ weight / weight.sum(), 1e-3)
