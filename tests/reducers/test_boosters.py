"""Compression of boosters: kernels against plain twins, and models against their libraries."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble

import thinwood
from support import make_rows
from thinwood._models.model import FittedModel, PreparedRows
from thinwood._models.registry import library_for
from thinwood._reducers.booster import sweep as kernels
from thinwood._reducers.booster.pruner import BoosterCompressor
from thinwood._search.made_up import mixed
from thinwood._trees.tree import Tree

LEFT = np.array([1, 3, 5, 7, -1, -1, 9, -1, -1, -1, -1])
RIGHT = np.where(LEFT < 0, -1, LEFT + 1)
SPLITS, LEAVES = np.flatnonzero(LEFT >= 0), np.flatnonzero(LEFT < 0)
PARENT = {child: node for node in SPLITS for child in (LEFT[node], RIGHT[node])}
NODES = kernels.Nodes.of([Tree(LEFT, RIGHT, np.zeros(11), np.ones(11)) for _ in range(3)])
RIDGE = 2.0


def path_to(node):
    return [*path_to(PARENT[node]), node] if node else [0]


ON_PATH = np.array([np.isin(range(11), path_to(node)) for node in range(11)], float)
CUTS = [
    np.isin(range(11), chosen)
    for size in range(len(SPLITS) + 1)
    for chosen in itertools.combinations(SPLITS, size)
    if all(set(path_to(node)) <= set(chosen) for node in chosen)
]


def random_rows(seed, n_rows=61):
    rng = np.random.default_rng(seed)
    leaves = rng.choice(LEAVES, (3, n_rows)).astype(np.uint8)
    gradient = rng.normal(size=n_rows) + rng.normal(size=11)[leaves].sum(axis=0)
    return leaves, gradient.astype(np.float32), rng.uniform(0.1, 1, n_rows).astype(np.float32)


def plain_sums(leaf, value, gradient, curvature):
    return (curvature * value[leaf] - gradient) @ ON_PATH[leaf], curvature @ ON_PATH[leaf]


def plain_gains(pull, mass):
    def value(node):
        above = value(PARENT[node]) if node else 0
        return above + (pull[node] - mass[node] * above) / (mass[node] + RIDGE)

    def gain(node, start, ridge):
        return (pull[node] - mass[node] * start) ** 2 / (mass[node] + ridge)

    gains = np.zeros(11)
    for node in SPLITS:
        apart = sum(gain(child, value(node), RIDGE) for child in (LEFT[node], RIGHT[node]))
        gains[node] = apart - gain(node, value(node), 2 * RIDGE)
    return gains


def plain_cut(pull, mass, price):
    gains = plain_gains(pull, mass)
    return max(CUTS, key=lambda cut: gains[cut].sum() - price * (cut.sum() + cut[0] / 2))


def plain_values(cut, pull, mass):
    steps = ON_PATH[:, [cut[PARENT.get(node, 0)] for node in range(11)]]
    system = steps[LEAVES].T * mass[LEAVES] @ steps[LEAVES] + RIDGE * np.eye(steps.shape[1])
    return steps @ np.linalg.solve(system, steps[LEAVES].T @ pull[LEAVES])


@pytest.mark.parametrize("seed", range(6))
def test_one_tree_matches_its_plain_twins(seed):
    (leaf, *_), gradient, curvature = random_rows(seed)
    value = np.random.default_rng(seed).normal(size=11)
    pull, mass = kernels.node_sums(LEFT, RIGHT, leaf, value, gradient, curvature)
    np.testing.assert_allclose((pull, mass), plain_sums(leaf, value, gradient, curvature))
    for price in (0.1, 2.0, 8.0, 1000.0):
        surplus = kernels.surpluses(LEFT, RIGHT, pull, mass, RIDGE, price)
        cut = kernels.best_cut(LEFT, RIGHT, surplus, -1)
        np.testing.assert_array_equal(cut, plain_cut(pull, mass, price))
        chosen = []
        for size in range(1, len(SPLITS) + 1):
            in_reach = [n for n in SPLITS if set(path_to(n)) - set(chosen) == {n}]
            chosen.append(max(in_reach, key=surplus.__getitem__))
            assert set(np.flatnonzero(kernels.best_cut(LEFT, RIGHT, surplus, size))) == set(chosen)
    for cut in CUTS:
        fitted = kernels.ridge_values(LEFT, RIGHT, cut, pull, mass, RIDGE)
        np.testing.assert_allclose(fitted, plain_values(cut, pull, mass), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_sweeps_match_their_plain_twin(seed):
    leaves, gradient, curvature = random_rows(seed)
    is_split, value, raw = np.zeros(33, bool), np.zeros(33), np.zeros(61, np.float32)
    trees, start, n_splits = np.array([2, 0, 1]), gradient.copy(), 0
    state = (NODES, trees, leaves, is_split, value, raw, gradient, curvature)
    plain = np.zeros((3, 11))
    for price in (0.5, 3.0):
        n_splits = kernels.sweep(*state, kernels.SweepParams(RIDGE, price, 0, 99), n_splits)
        for tree in trees:
            total = np.take_along_axis(plain, leaves, axis=1).sum(axis=0)
            sums = plain_sums(leaves[tree], plain[tree], start + curvature * total, curvature)
            plain[tree] = plain_values(plain_cut(*sums, price), *sums)
        np.testing.assert_allclose(value, plain.ravel(), atol=1e-5)
        assert n_splits == is_split.sum()
    added = np.zeros((1, 61))
    kernels.add_trees(NODES, trees, leaves, value, added)
    np.testing.assert_allclose(added[0], np.take_along_axis(plain, leaves, 1).sum(0), atol=1e-5)
    np.testing.assert_allclose(added[0], raw, atol=1e-5)
    assert (
        kernels.sweep(*state, kernels.SweepParams(RIDGE, 1e9, 1, 1), n_splits)
        == is_split.sum()
        == 1
    )


def new_booster(library, task, **options):
    kind = "Regressor" if task == "values" else "Classifier"
    if library == "xgboost":
        make = getattr(pytest.importorskip("xgboost"), f"XGB{kind}")
        return make(n_estimators=30, max_depth=4, n_jobs=1, **options)
    if library == "lightgbm":
        make = getattr(pytest.importorskip("lightgbm"), f"LGBM{kind}")
        return make(n_estimators=30, num_leaves=12, n_jobs=1, verbose=-1, **options)
    if library == "histogram":
        make = getattr(ensemble, f"HistGradientBoosting{kind}")
        return make(max_iter=30, max_leaf_nodes=12, **options)
    return getattr(ensemble, f"GradientBoosting{kind}")(n_estimators=30, random_state=0, **options)


@cache
def rows_for(task):
    rows = make_rows(3 if task == "three" else 2)
    if task != "values":
        return rows
    y, y_new = (1000 + 50 * X[:, 0] * np.tanh(X[:, 1]) + 20 * X[:, 2] for X in (rows.X, rows.X_new))
    return rows._replace(y=y, y_new=y_new)


@cache
def fitted(library, task):
    rows = rows_for(task)
    return new_booster(library, task).fit(rows.X, rows.y)


def compressor_of(model, X, weight=None):
    original = FittedModel(model)
    weight = np.ones(np.shape(X)[0]) if weight is None else weight
    return BoosterCompressor(original.adapter, original.prepare(X), weight, seed=0)


def prepared_rows(model, X):
    original = FittedModel(model)
    return PreparedRows(original.adapter, original.prepare(X))


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)[:, None]


def count_nodes(model):
    if hasattr(model, "estimators_"):
        return sum(member.tree_.node_count for member in model.estimators_.flat)
    return library_for(model).n_nodes(model)


def assert_built_as_promised(model, small, X):
    built = small.build()
    assert type(built) is type(model)
    assert count_nodes(built) == small.n_nodes
    promised = small.predict(prepared_rows(model, X))
    np.testing.assert_allclose(answers(built, X), promised, rtol=1e-5, atol=1e-5)


def distance(small, model, X):
    return np.square(small.predict(prepared_rows(model, X)) - answers(model, X)).mean()


@pytest.mark.parametrize("task", ["two", "three", "values"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "histogram", "exact"])
def test_models_fit_the_budget_and_predict_as_promised(library, task):
    model, rows = fitted(library, task), rows_for(task)
    compressor, whole = compressor_of(model, rows.X), count_nodes(model)
    for budget in (FittedModel(model).adapter.nodes_after([]), 8, whole // 8, whole - 1, whole):
        small = compressor.within(budget)
        assert small.n_nodes <= budget
        assert_built_as_promised(model, small, rows.X_new)
    assert distance(small, model, rows.X_new) < 1e-6
    refitted, first = compressor.within(whole // 8), compressor._first_rounds(whole // 8)
    assert distance(refitted, model, rows.X_new) < 0.8 * distance(first, model, rows.X_new)


def test_every_budget_is_kept_whatever_came_before():
    model, rows = fitted("exact", "three"), rows_for("three")
    rising, falling = (compressor_of(model, rows.X) for _ in range(2))
    budgets = [*range(3, 30), 100, 300]
    earlier = {budget: rising.within(budget) for budget in budgets}
    prepared = prepared_rows(model, rows.X_new)
    for budget in reversed(budgets):
        small = falling.within(budget)
        assert budget * 0.9 - 6 <= small.n_nodes <= budget
        np.testing.assert_array_equal(small.predict(prepared), earlier[budget].predict(prepared))
    with pytest.raises(ValueError, match="smallest model has 3 nodes"):
        thinwood.compress(model, rows.X, rows.y, max_nodes=2)


def test_the_scale_of_the_weights_does_not_matter():
    model, rows = fitted("exact", "two"), rows_for("two")
    weight, prepared = np.arange(len(rows.y)) % 3.0, prepared_rows(model, rows.X_new)
    light, heavy = (compressor_of(model, rows.X, weight * by) for by in (2**-20, 2**20))
    np.testing.assert_allclose(*(c.within(60).predict(prepared) for c in (light, heavy)))


@pytest.mark.parametrize(
    "options", [{"loss": "poisson"}, {"loss": "quantile", "quantile": 0.9}], ids=str
)
def test_other_losses_keep_their_meaning(options):
    rows = rows_for("values")
    model = new_booster("histogram", "values", **options).fit(rows.X, rows.y)
    small = compressor_of(model, rows.X).within(120)
    assert_built_as_promised(model, small, rows.X_new)
    assert distance(small, model, rows.X_new) < 0.2 * model.predict(rows.X_new).var()


def test_a_forest_in_the_format_of_a_booster():
    rows = rows_for("values")
    options = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}
    model = new_booster("lightgbm", "values", **options).fit(rows.X, rows.y)
    compressor = compressor_of(model, rows.X)
    for small in (compressor._first_rounds(100), compressor._refitted(100)):
        assert_built_as_promised(model, small, rows.X_new)
        assert distance(small, model, rows.X_new) < 0.2 * model.predict(rows.X_new).var()


def test_a_booster_without_splits_and_a_single_row():
    rows = rows_for("values")
    flat = new_booster("exact", "values").fit(rows.X, np.full(len(rows.y), 7.0))
    np.testing.assert_allclose(compressor_of(flat, rows.X).within(5).build().predict(rows.X), 7)
    model = fitted("exact", "values")
    assert_built_as_promised(model, compressor_of(model, rows.X[:1]).within(50), rows.X)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "histogram"])
def test_frames_with_categories_and_missing_cells(library):
    rows = rows_for("two")
    X = pd.DataFrame(np.where(rows.X > 2, np.nan, rows.X), index=rows.y).add_prefix("x")
    X["x0"] = pd.Categorical.from_codes(np.digitize(rows.X[:, 0], [-1, 0, 1]), list("dacb"))
    options = {"enable_categorical": True} if library == "xgboost" else {}
    model = new_booster(library, "two", **options).fit(X, rows.y)
    assert_built_as_promised(model, compressor_of(model, X).within(80), X)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "exact"])
def test_sparse_rows(library):
    rows = rows_for("two")
    X = sparse.csr_matrix(np.maximum(rows.X, 0))
    model = new_booster(library, "two").fit(X, rows.y)
    assert_built_as_promised(model, compressor_of(model, X).within(80), X)


def test_a_table_that_cannot_be_mixed():
    model, rows = fitted("xgboost", "two"), rows_for("two")
    small = compressor_of(model, rows.X.tolist()).within(80)
    assert_built_as_promised(model, small, rows.X_new)


@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_each_mixed_cell_comes_from_one_parent(table):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 50, 6)).clip(0)
    made = mixed(table(first), table(second), rng)
    made = made.toarray() if sparse.issparse(made) else np.asarray(made)
    assert ((made == first) | (made == second)).all()
    assert 0.4 < (made == first)[first != second].mean() < 0.6
