import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from support import make_rows
from thinwood.learners import LevenbergMarquardtMLP


@parametrize_with_checks([LevenbergMarquardtMLP()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def plain_training(X, targets, hidden, output, epochs):
    """Train by Levenberg-Marquardt from its definition, with a numerical Jacobian."""
    inputs = 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0) - 1

    def network(weights):
        first, second = np.split(weights, [hidden.size])
        values = np.tanh(np.c_[inputs, np.ones(len(X))] @ first.reshape(hidden.shape).T)
        return np.tanh(np.c_[values, np.ones(len(X))] @ second.reshape(output.shape).T).ravel()

    weights, damping = np.r_[hidden.ravel(), output.ravel()], 0.001
    for _ in range(epochs):
        nudges = 1e-20j * np.eye(len(weights))
        jacobian = np.array([network(weights + nudge).imag / 1e-20 for nudge in nudges]).T
        residuals = targets.ravel() - network(weights)
        while True:
            curvature = jacobian.T @ jacobian + damping * np.eye(len(weights))
            moved = weights + np.linalg.solve(curvature, jacobian.T @ residuals)
            if np.sum((targets.ravel() - network(moved)) ** 2) < residuals @ residuals:
                break
            damping *= 10
        weights, damping = moved, damping / 10
    return weights


@pytest.mark.parametrize(
    ("n_classes", "n_rows", "seed"),
    # The last has more rows than one piece of the Jacobian holds.
    [(2, 80, 0), (2, 80, 1), (2, 80, 2), (3, 80, 0), (3, 80, 1), (3, 10_000, 2)],
)
def test_training_follows_the_definition(n_classes, n_rows, seed):
    X, y, _, _ = make_rows(n_classes, n_rows)
    start = LevenbergMarquardtMLP(3, 0, seed).fit(X, y)
    targets = (2 * np.eye(n_classes)[y] - 1)[:, 1 if n_classes == 2 else 0 :]
    expected = plain_training(X, targets, start.hidden_weights_, start.output_weights_, 3)
    model = LevenbergMarquardtMLP(3, 3, seed).fit(X, y)
    weights = np.r_[model.hidden_weights_.ravel(), model.output_weights_.ravel()]
    assert weights == pytest.approx(expected, abs=1e-6)


def test_the_start_is_nguyen_widrow_and_ignores_constant_inputs():
    X, y, _, _ = make_rows()
    X[:, 0] = 5
    model = LevenbergMarquardtMLP(3, 0, 0).fit(X, y)
    hidden, length = model.hidden_weights_, 1.4 * 3 ** (1 / 7)
    assert np.linalg.norm(hidden[:, :-1], axis=1) == pytest.approx(length)
    assert hidden[:, -1] == pytest.approx(length * np.array([-1, 0, 1]) * np.sign(hidden[:, 1]))
    assert not hidden[:, 0].any()
    assert np.linalg.norm(model.output_weights_) == pytest.approx(1.4)
    assert model.output_weights_[0, -1] == 0


@pytest.mark.parametrize("setting", [{"hidden_nodes": 0}, {"epochs": -1}, {"epochs": 1.5}])
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} is"):
        LevenbergMarquardtMLP(**setting).fit(*make_rows()[:2])
