"""Of many classes: what each member's logit of one class says about the others."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from thinwood._utils.arrays import Floats, Ints
from thinwood.methods._linear.stack import row_losses

_RIDGES = 1e4 / 4.0 ** np.arange(8)  # in rows' worth of evidence
_MOST_FEATURES, _MOST_STEPS = 2000, 25


def corrections_for(
    features: Floats, raw_prediction: Floats, y_true: Floats, weight: Floats, folds: Ints
) -> tuple[Floats, Floats] | None:
    """(members, classes, classes) and an intercept, or None if none does better on held-out rows.

    The penalty is eased for as long as that helps.
    """
    n_members, n_rows, n_classes = features.shape
    if n_members * n_classes > _MOST_FEATURES or len(np.unique(folds)) < 2:
        return None
    table, weight = features.transpose(1, 0, 2).reshape(n_rows, -1), weight / weight.mean()
    centre, scale = table.mean(axis=0), table.std(axis=0) + 1e-9
    table = np.column_stack([(table - centre) / scale, np.ones(n_rows)])
    y_pred = softmax(raw_prediction, axis=1)
    hessian = weight * (y_pred * (1 - y_pred)).mean(axis=1)
    curvatures, axes = np.linalg.eigh(table.T @ (table * hessian[:, None]))
    table = table @ axes  # along which the loss curves independently, so that few steps will do

    def fit(rows: Ints, ridge: float, start: Floats) -> Floats:
        steps = (np.maximum(curvatures, 0) + ridge)[:, None] ** -0.5
        own, base, target, counts = (
            table[rows],
            raw_prediction[rows],
            y_true[rows],
            weight[rows, None],
        )

        def loss(flat: Floats) -> tuple[float, Floats]:
            found = flat.reshape(start.shape) * steps
            logs = log_softmax(base + own @ found, axis=1)
            gradient = own.T @ (counts * (np.exp(logs) - target)) + ridge * found
            total = ridge * np.square(found).sum() / 2 - (counts * target * logs).sum()
            return float(total), (gradient * steps).ravel()

        options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
        flat = minimize(
            loss, (start / steps).ravel(), jac=True, method="L-BFGS-B", options=options
        ).x
        return np.asarray(flat.reshape(start.shape) * steps)

    held = [folds == own for own in np.unique(folds)]
    fits, best = [np.zeros((table.shape[1], n_classes))] * len(held), None
    least = weight @ row_losses("softmax", raw_prediction, y_true)
    for ridge in _RIDGES:
        fits = [
            fit(np.flatnonzero(~rows), ridge, own) for rows, own in zip(held, fits, strict=True)
        ]
        total = sum(
            weight[rows]
            @ row_losses("softmax", raw_prediction[rows] + table[rows] @ own, y_true[rows])
            for rows, own in zip(held, fits, strict=True)
        )
        if total >= least:
            break
        least, best = total, (ridge, np.mean(fits, axis=0))
    if best is None:
        return None
    found = axes @ fit(np.arange(n_rows), *best)
    corrections = found[:-1] / scale[:, None]
    return corrections.reshape(n_members, n_classes, n_classes), found[-1] - centre @ corrections
