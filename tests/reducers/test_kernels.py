"""The compiled steps of regrowing a forest, against plain versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax
from thinwood._reducers.forest.growing import MISSING, find_leaves, grow
from thinwood._reducers.forest.joint import JointFit


def made_up(seed, n_rows=40, n_columns=2):
    rng = np.random.default_rng(seed)
    bins = rng.choice([0, 3, 4, 9, 200, MISSING], (3, n_rows)).astype(np.uint8)
    bins[0] %= 250  # one feature has no missing values
    derivatives = np.hstack(
        [rng.normal(size=(n_rows, n_columns)), 0.1 + rng.random((n_rows, n_columns))]
    )
    return bins, derivatives.astype(np.float32), rng


def plain_partition(bins, derivatives, n_splits, penalty):
    """Best first, trying every threshold and both ways for NaN."""
    gradients, hessians = np.hsplit(derivatives.astype(float), 2)

    def splits(rows):
        for values in bins[:, rows]:
            for last, missing_left in np.ndindex(MISSING, 2):
                left = np.where(values == MISSING, missing_left, values <= last).astype(bool)
                if last in values and left.any() and not left.all():
                    value = gradients[rows].sum(0) / hessians[rows].sum(0)
                    sides = rows[left], rows[~left]
                    sums = [
                        (gradients[s].sum(0) - value * hessians[s].sum(0), hessians[s].sum(0))
                        for s in sides
                    ]
                    yield (
                        sum(
                            (gradient**2 / (hessian + penalty)).sum() for gradient, hessian in sums
                        ),
                        sides,
                    )

    leaves = [np.arange(len(derivatives))]
    for _ in range(n_splits):
        options = [
            (gain, at, sides) for at, rows in enumerate(leaves) for gain, sides in splits(rows)
        ]
        _, at, sides = max(options, key=lambda option: option[0])
        leaves[at : at + 1] = sides
    return {frozenset(rows) for rows in leaves}


@pytest.mark.parametrize("seed", range(12))
def test_growing(seed):
    bins, derivatives, _ = made_up(seed, n_columns=1 + seed % 3)
    shape, leaves = grow(bins, derivatives, np.tile(np.arange(3), (9, 1)), 2.0)
    found = {frozenset(np.flatnonzero(leaves == leaf)) for leaf in set(leaves)}
    assert found == plain_partition(bins, derivatives, 4, 2.0)
    assert (find_leaves(shape, bins) == leaves).all()


def paths(parent, leaves):
    """(rows, nodes): 1 where a row passes through a node."""
    passes = np.zeros((len(leaves), len(parent)))
    for row, node in enumerate(leaves):
        passes[row, 0] = 1
        while node:
            passes[row, node], node = 1, parent[node]
    return passes


@given(st.integers(0, 1000))
def test_one_trees_step_is_a_ridge_regression_on_its_paths(seed):
    bins, derivatives, rng = made_up(seed)
    shape, leaves = grow(bins, derivatives, np.tile(np.arange(3), (7, 1)), 1.0)
    wanted, weight = rng.normal(size=(40, 1)), rng.random(40)
    fit = JointFit(wanted, weight, classifies=False, penalty=3.0)
    fit.add(shape.parent, leaves, fit.derivatives(), rate=1)
    design = paths(shape.parent, leaves)
    curvature = design.T * weight @ design + 3 * np.eye(design.shape[1])
    expected = np.linalg.solve(curvature, design.T * weight @ (wanted - fit.intercept))
    assert fit.terms[0].increments == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_joint_refit_reaches_the_penalised_optimum(n_classes):
    bins, derivatives, rng = made_up(0)
    one_hot, weight = np.eye(n_classes)[rng.integers(n_classes, size=40)], rng.random(40)
    fit = JointFit(one_hot[:, 1:] if n_classes == 2 else one_hot, weight, True, penalty=0.5)
    for feature in range(3):
        shape, leaves = grow(bins, derivatives, np.full((5, 1), feature), 1.0)
        fit.add(shape.parent, leaves, fit.derivatives(), rate=0.3)
    fit.refit(60)
    design = np.hstack([paths(term.parent, term.leaf_of_row) for term in fit.terms])
    found = np.vstack([term.increments for term in fit.terms])

    def loss(flat):
        raw = fit.intercept + design @ flat.reshape(found.shape)
        raw = np.c_[np.zeros(40), raw] if n_classes == 2 else raw
        return -weight @ (one_hot * log_softmax(raw, axis=1)).sum(axis=1) + 0.25 * flat @ flat

    assert found.ravel() == pytest.approx(minimize(loss, np.zeros(found.size)).x, abs=1e-3)
