"""A generalised linear model with one weight a member, and its tuning.

Near a good fit the loss is nearly quadratic. So each fold is summed once, as a matrix of products,
and any penalty or subset of members is then solved from those. Only the scoring reads the rows.
"""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram

from thinwood._trees.heads import Link, inverse_link
from thinwood._utils.arrays import Bools, Floats, Ints

_RIDGES = np.geomspace(1e-6, 1, 13)  # as shares of a member's own variance
_RIDGES_WITH_LASSO = 1e-6, 1e-3, 1e-2
_LASSOS = np.geomspace(1e-4, 0.3, 12)  # as shares of the least that drops every member
_MOST_LASSO_STEPS = 100
_FIRST_RIDGE, _MOST_STEPS, _MOST_SWAPS = 1e-2, 30, 5
_PLAUSIBLE = 1.0  # in standard errors: how much worse a penalty may look, and still have a say
_LEAST_HESSIAN = 1e-6
_CELLS_AT_ONCE = 2**22


class Penalty(NamedTuple):
    ridge: float
    lasso: float = 0.0


class Quadratic(NamedTuple):
    """Of standardised weights, with the intercept solved for. It is least where
    `products` times them gives `targets`.
    """

    products: Floats
    targets: Floats
    intercepts: Floats  # (columns, 1 + members): with no weights, and less so much for each
    scale: Floats

    @classmethod
    def of(cls, sums: Floats, n_members: int) -> "Quadratic":
        """`sums` is (terms, terms + 1): of the members, the intercepts and the working response."""
        members, others = slice(n_members), slice(n_members, -1)
        rest = np.column_stack([sums[n_members:, -1], sums[n_members:, members]])
        intercepts = np.linalg.pinv(sums[n_members:, others], 1e-12, hermitian=True) @ rest
        products = sums[members, members] - sums[members, others] @ intercepts[:, 1:]
        targets = sums[members, -1] - sums[members, others] @ intercepts[:, 0]
        varies = products.diagonal() > 1e-12 * sums.diagonal()[members]
        scale = varies / np.sqrt(np.where(varies, products.diagonal(), 1))
        products *= np.outer(scale, scale)
        try:
            linalg.cholesky(products + _RIDGES[0] / 2 * np.eye(n_members))
        except linalg.LinAlgError:  # by rounding, where nearly all rows are fitted beyond doubt
            values, vectors = linalg.eigh(products)
            products = (vectors * values.clip(0)) @ vectors.T
        return cls(products, targets * scale, intercepts, scale)

    def solutions(self, penalties: list[Penalty]) -> Floats:
        """(penalties, members + columns): the weights, and then the intercept."""
        paths, found = dict[float, tuple[Floats, Floats]](), []
        for ridge, lasso in penalties:
            products = self.products + ridge * np.eye(len(self.targets))
            if not lasso or not self.targets.any():
                found.append(linalg.solve(products, self.targets, assume_a="pos"))
                continue
            if ridge not in paths:
                paths[ridge] = _lasso_path(products, self.targets / np.abs(self.targets).max())
            lassos, path = paths[ridge]
            weights = np.array([np.interp(-lasso, -lassos, own) for own in path])
            found.append(weights * np.abs(self.targets).max())
        weights = np.array(found) * self.scale
        return np.hstack([weights, self.intercepts[:, 0] - weights @ self.intercepts[:, 1:].T])


class Stack:
    def __init__(
        self, features: Floats, link: Link, y_true: Floats, weight: Floats, folds: Ints
    ) -> None:
        """`features` is (members, rows, columns), and `y_true` (rows, columns)."""
        self._rows = link, y_true, weight, folds
        self.features, self._link, self._y_true = features, link, y_true
        self._weight, self._folds = (
            weight / weight.mean(),
            [folds == own for own in np.unique(folds)],
        )
        self._n_members, self._centres = len(features), features.mean(axis=1, keepdims=True)
        start = np.zeros(self._n_members + y_true.shape[1])
        self._first = self._newton(start, [Penalty(_FIRST_RIDGE)], np.ones(1))
        self._by_fold = [self._sums(self._first, fold) for fold in self._folds]

    def of_members(self, members: Ints) -> "Stack":
        return Stack(self.features[members], *self._rows)

    @cached_property
    def ridge_loss(self) -> float:
        return float((self._held_out_losses(list(map(Penalty, _RIDGES[::2]))) @ self._weight).min())

    def fit(self, may_drop: bool) -> tuple[Floats, Floats]:
        """The weights and the intercept: a mean over the penalties that look about as good."""
        penalties = list(map(Penalty, _RIDGES))
        if may_drop and self._n_members > 1:
            penalties += (
                Penalty(ridge, lasso) for ridge in _RIDGES_WITH_LASSO for lasso in _LASSOS
            )
        losses = self._held_out_losses(penalties) * self._weight
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        errors = np.sqrt(np.square(gaps - gaps.mean(axis=1, keepdims=True)).sum(axis=1))
        is_plausible = gaps.sum(axis=1) <= _PLAUSIBLE * errors
        penalties = [own for own, keeps in zip(penalties, is_plausible, strict=True) if keeps]
        solution = self._newton(self._first, penalties, np.full(len(penalties), 1 / len(penalties)))
        weights, intercept = np.split(solution, [self._n_members])
        return weights, intercept - weights @ self._centres[:, 0]

    def best_members(self, size: int) -> Ints:
        """One by one, and then each is swapped for a better for as long as there is one."""
        quadratic = Quadratic.of(sum(self._by_fold, np.zeros(1)), self._n_members)
        members: list[int] = []
        products = quadratic.products + _RIDGES[4] * np.eye(self._n_members)
        for _ in range(size):
            members.append(_best_addition(products, quadratic.targets, members))
        for _ in range(_MOST_SWAPS if size <= _MOST_LASSO_STEPS // 2 else 0):
            before = list(members)
            for at in range(size):
                members[at] = _best_addition(
                    products, quadratic.targets, members[:at] + members[at + 1 :]
                )
            if members == before:
                break
        return np.array(members)

    def raw_prediction(self, weights: Floats, intercept: Floats) -> Floats:
        return np.asarray(np.tensordot(weights, self.features, axes=1) + intercept)

    def _raw(self, solutions: Floats, rows: Bools | slice = slice(None)) -> Floats:
        """(solutions, rows, columns). Intercepts here are those of centred features."""
        weights, intercepts = solutions[:, : self._n_members], solutions[:, None, self._n_members :]
        centred = self.features[:, rows] - self._centres
        return np.asarray(np.tensordot(weights, centred, axes=1) + intercepts)

    def _held_out_losses(self, penalties: list[Penalty]) -> Floats:
        """(penalties, rows)."""
        losses, total = np.empty((len(penalties), len(self._weight))), sum(self._by_fold)
        for fold, sums in zip(self._folds, self._by_fold, strict=True):
            solutions = Quadratic.of(total - sums, self._n_members).solutions(penalties)
            losses[:, fold] = row_losses(self._link, self._raw(solutions, fold), self._y_true[fold])
        return losses

    def _newton(self, solution: Floats, penalties: list[Penalty], shares: Floats) -> Floats:
        """A step is cut short if it would move any row's logits far."""
        everything = np.ones(len(self._weight), bool)
        for _ in range(1 if self._link == "identity" else _MOST_STEPS):
            quadratic = Quadratic.of(self._sums(solution, everything), self._n_members)
            step = shares @ quadratic.solutions(penalties) - solution
            moved = np.abs(self._raw(step[None])).max() * (self._link != "identity")
            solution = solution + step / max(moved / 8, 1)
            if moved < 1e-2:
                break
        return solution

    def _sums(self, solution: Floats, rows: Bools) -> Floats:
        """Those of a `Quadratic`, as iteratively reweighted least squares has them."""
        n_columns, places = self._y_true.shape[1], np.flatnonzero(rows)
        n_terms = self._n_members + n_columns
        sums = np.zeros((n_terms, n_terms + 1))
        for part in np.array_split(places, 1 + len(places) * n_terms * n_columns // _CELLS_AT_ONCE):
            ones = np.broadcast_to(np.eye(n_columns)[:, None], (n_columns, len(part), n_columns))
            terms = np.concatenate([self.features[:, part] - self._centres, ones])
            y_pred = inverse_link(self._link, np.tensordot(solution, terms, axes=1))
            weight = self._weight[part, None]
            sums[:, -1] += np.tensordot(terms, weight * (self._y_true[part] - y_pred), axes=2)
            if self._link == "softmax":  # adding the same to every class changes nothing
                terms -= np.einsum("mrc,rc->mr", terms, y_pred)[..., None]
            if self._link != "identity":
                hessian = y_pred * (1 - y_pred) if self._link == "logistic" else y_pred
                weight = weight * np.maximum(hessian, _LEAST_HESSIAN * (self._link == "logistic"))
            flat = (terms * np.sqrt(weight)).reshape(n_terms, -1)
            sums[:, :-1] += flat @ flat.T
        sums[:, -1] += sums[:, :-1] @ solution
        return sums


def row_losses(link: Link, raw_prediction: Floats, y_true: Floats) -> Floats:
    """(..., rows): squared errors, or log-losses."""
    if link == "identity":
        return np.asarray(np.square(raw_prediction - y_true)[..., 0])
    if link == "logistic":
        return np.asarray(-log_expit(raw_prediction * (2 * y_true - 1))[..., 0])
    return np.asarray(-(log_softmax(raw_prediction, axis=-1) * y_true).sum(axis=-1))


def _lasso_path(products: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The falling penalties at which a member comes or goes, and (members, those) weights."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # about members that are nearly copies
        lassos, _, path = lars_path_gram(
            targets,
            products,
            n_samples=1,
            max_iter=_MOST_LASSO_STEPS,
            alpha_min=_LASSOS[0],
            method="lasso",
        )
    return lassos, path


def _best_addition(products: Floats, targets: Floats, members: list[int]) -> int:
    shared = (
        linalg.solve(products[np.ix_(members, members)], products[members], assume_a="pos")
        if members
        else products[:0]
    )
    left = products.diagonal() - (shared * products[members]).sum(axis=0)
    gains = np.square(targets - targets[members] @ shared) / np.maximum(left, 1e-12)
    gains[members] = -1
    return int(np.flatnonzero(gains >= gains.max() * (1 - 1e-9))[0])
