"""What an engineer who can retrain would do: LightGBM, tuned within the same nodes."""

import re
from itertools import product
from typing import Any

import lightgbm
import numpy as np
from sklearn.model_selection import train_test_split

LEAVES = (4, 8, 16, 32, 64)
RATES = (0.05, 0.1, 0.25, 0.6)
MOST_ROUNDS, PATIENCE = 3000, 50


def tuned_lightgbm(X: Any, y: Any, X_test: Any, classes: Any, max_nodes: int, seed: int) -> Any:
    """Its answers on `X_test`. A fifth of the rows choose the shape and rounds, then all train."""
    params = {"num_threads": 1, "verbose": -1, "seed": seed, "lambda_l2": 1, "force_col_wise": True}
    n_columns = 1 if classes is None or len(classes) == 2 else len(classes)
    if classes is not None:
        y = np.searchsorted(classes, y)
        params |= {"objective": "multiclass" if n_columns > 1 else "binary", "num_class": n_columns}
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=seed)
    fit, trials = lightgbm.Dataset(X_fit, y_fit), []
    y_true = y_held if n_columns == 1 else np.eye(n_columns)[y_held]
    # A budget too tight for any of these shapes gets stumps.
    for leaves, rate in product(
        [n for n in LEAVES if n_columns * 2 * n <= max_nodes] or [2], RATES
    ):
        shape = {**params, "num_leaves": leaves, "learning_rate": rate}
        rounds = int(np.clip(max_nodes // (n_columns * (2 * leaves - 1)), 1, MOST_ROUNDS))
        stop = [lightgbm.early_stopping(PATIENCE, verbose=False)]
        model = lightgbm.train(
            shape, fit, rounds, [fit.create_valid(X_held, y_held)], callbacks=stop
        )
        # Unless it stopped early, it may go on: small trees leave room for more rounds.
        stopped = model.best_iteration + PATIENCE <= rounds
        error = np.square(model.predict(X_held) - y_true).mean()
        trials.append((error, shape, round(1.2 * model.best_iteration) if stopped else 2 * rounds))
    _, shape, rounds = min(trials, key=lambda trial: trial[0])
    model = lightgbm.train(shape, lightgbm.Dataset(X, y), rounds)
    n_leaves = np.array(re.findall(r"(?m)^num_leaves=(\d+)", model.model_to_string()), int)
    nodes = (2 * n_leaves - 1).reshape(-1, n_columns).sum(axis=1).cumsum()
    y_pred = model.predict(X_test, num_iteration=max(np.searchsorted(nodes, max_nodes, "right"), 1))
    return (
        np.column_stack([1 - y_pred, y_pred])
        if classes is not None and y_pred.ndim == 1
        else y_pred
    )
