"""Linear stacking: a generalised linear model with one weight a member, and its tuning.

Near a good fit the loss is nearly quadratic. So each fold is summed once, as a matrix of products,
and any penalty or subset of members is then solved from those. Only the scoring reads the rows.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, product, starmap
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram

from thinwood._pool.combiner import BlendCombiner, Choice, LinearBlend, features_of
from thinwood._pool.pool import Pool
from thinwood._pool.sample import target_outputs
from thinwood._pool.saved import SavedLabels, SavedScores
from thinwood._trees.heads import Link, inverse_link
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.checks import check_pairs
from thinwood._utils.errors import InputError
from thinwood._utils.splits import N_FOLDS, assign_folds
from thinwood.methods._base import Method, named

# Clipping limits the harm of a member that is sure and wrong, but weakens one that is right.
_CLIPS = 1e-6, 1e-4, 1e-3, 1e-2
_LINKS: dict[int, Link] = {1: "identity", 2: "logistic"}  # by the number of outputs
_RIDGES = np.geomspace(1e-6, 1, 13)  # as shares of each member's variance
_RIDGES_WITH_LASSO = 1e-6, 1e-3, 1e-2
_LASSOS = np.geomspace(1e-4, 0.3, 12)  # as shares of the least that drops every member
_MOST_LASSO_STEPS = 100
_FIRST_RIDGE, _MOST_STEPS, _MOST_SWAPS = 1e-2, 30, 5
_PLAUSIBLE = 1.0  # in standard errors: how much worse a penalty may look, and still have a say
_LEAST_HESSIAN = 1e-6
_CELLS_AT_ONCE = 2**22
_CORRECTION_RIDGES = 1e4 / 4.0 ** np.arange(8)  # in rows' worth of evidence
_MOST_FEATURES, _MOST_CORRECTION_STEPS = 2000, 25


@named("linear")
class Linear(Method):
    """Stack the members with signed weights and an intercept, for `thinwood.select`.

    Values are fitted by least squares. Probabilities become logits, which are fitted by logistic
    regression. The elastic-net penalty, and how near to 0 and 1 a probability may come, are tuned
    by cross-validation. Given a size, the members are found by forward selection and swaps.

    Of many classes, each member has one weight for all. Where cross-validation favours it, a small
    correction is added from each member's logit of each class to each other class.

    See Also
    --------
    thinwood.methods.Greedy : A weighted average, for any metric.
    """

    _reweights = True

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        if not isinstance(pool._objective.combiner, BlendCombiner):
            raise InputError(
                "No ensemble can hold the signed weights of the method 'linear'. Use greedy, or "
                "give the members' predictions to thinwood.select."
            )
        check_pairs(pool.n_members, 4 * N_FOLDS)
        outputs = pool.outputs.transpose(1, 0, 2)
        saved, groups = pool._sample.outputs, pool._sample.groups
        link = _LINKS.get(saved.n_outputs, "softmax")
        clips: Sequence[float | None] = _CLIPS[-1:] if isinstance(saved, SavedLabels) else _CLIPS
        if link == "identity" or isinstance(saved, SavedScores):
            clips = [None]
        line = saved.line if isinstance(saved, SavedScores) else (1, 0)
        if groups is not None:
            groups = np.unique(groups[pool._counted()], return_inverse=True)[1]
        y_true = target_outputs(pool.target, saved.n_outputs)[:, int(link == "logistic") :]
        rows = y_true, pool.sample_weight, assign_folds(pool.target, groups, N_FOLDS, pool.seed)
        stacks = ((Stack(features_of(outputs, clip, line), link, *rows), clip) for clip in clips)
        stack, clip = min(stacks, key=lambda pair: pair[0].ridge_loss)

        choices: list[Choice] = []
        for size in sizes:
            is_sparse = size < pool.n_members
            members = stack.best_members(size) if is_sparse else np.arange(size)
            chosen = Stack(stack.features[members], link, *rows) if is_sparse else stack
            weights, intercept = chosen.fit(may_drop=not is_sparse)
            kept = np.flatnonzero(weights) if weights.any() and not is_sparse else np.arange(size)
            blend = LinearBlend(
                members[kept],
                weights[kept],
                details={"clip": clip} if clip and len(clips) > 1 else {},
                intercept=intercept,
                link=link,
                clip=clip,
                line=line,
            )
            if link == "softmax":
                raw_prediction = np.tensordot(weights, chosen.features, axes=1) + intercept
                if fit := _corrections(chosen.features[kept], raw_prediction, *rows):
                    blend = replace(blend, corrections=fit[0], intercept=intercept + fit[1])
            choices.append(blend)
        return choices

    def own_size(self, pool: Pool) -> int:
        return pool.n_members


class Penalty(NamedTuple):
    ridge: float
    lasso: float = 0.0


class Quadratic(NamedTuple):
    """This loss is least where `products` times the standardised weights gives `targets`."""

    products: Floats
    targets: Floats
    intercepts: Floats  # (columns, 1 + members): at zero weights, then the fall for each weight
    scale: Floats

    @classmethod
    def of(cls, sums: Floats, n_members: int) -> "Quadratic":
        """Build it from sums over the members, the intercepts and the working response."""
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
        """Return the weights, and then the intercept, as (penalties, members + columns)."""
        paths, solved = dict[float, tuple[Floats, Floats]](), []
        for ridge, lasso in penalties:
            products = self.products + ridge * np.eye(len(self.targets))
            if not lasso or not self.targets.any():
                solved.append(linalg.solve(products, self.targets, assume_a="pos"))
                continue
            if ridge not in paths:
                paths[ridge] = _lasso_path(products, self.targets / np.abs(self.targets).max())
            lassos, path = paths[ridge]
            weights = np.array([np.interp(-lasso, -lassos, of_member) for of_member in path])
            solved.append(weights * np.abs(self.targets).max())
        weights = np.array(solved) * self.scale
        return np.hstack([weights, self.intercepts[:, 0] - weights @ self.intercepts[:, 1:].T])


class Stack:
    def __init__(
        self, features: Floats, link: Link, y_true: Floats, weight: Floats, folds: Ints
    ) -> None:
        """Fit `features` of shape (members, rows, columns) to `y_true` of (rows, columns)."""
        self.features, self._link, self._y_true = features, link, y_true
        self._weight = weight / weight.mean()
        self._folds = [folds == fold for fold in np.unique(folds)]
        self._n_members, self._centres = len(features), features.mean(axis=1, keepdims=True)
        start = np.zeros(self._n_members + y_true.shape[1])
        self._first = self._newton(start, [Penalty(_FIRST_RIDGE)])
        self._by_fold = [self._sums(self._first, fold) for fold in self._folds]

    @cached_property
    def ridge_loss(self) -> float:
        return float((self._held_out_losses(list(map(Penalty, _RIDGES[::2]))) @ self._weight).min())

    def fit(self, may_drop: bool) -> tuple[Floats, Floats]:
        """Return the weights and intercept, averaged over penalties that look about as good."""
        penalties = list(map(Penalty, _RIDGES))
        if may_drop and self._n_members > 1:
            penalties += starmap(Penalty, product(_RIDGES_WITH_LASSO, _LASSOS))
        losses = self._held_out_losses(penalties) * self._weight
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        errors = np.sqrt(np.square(gaps - gaps.mean(axis=1, keepdims=True)).sum(axis=1))
        is_plausible = gaps.sum(axis=1) <= _PLAUSIBLE * errors
        solution = self._newton(self._first, list(compress(penalties, is_plausible)))
        weights, intercept = np.split(solution, [self._n_members])
        return weights, intercept - weights @ self._centres[:, 0]

    def best_members(self, size: int) -> Ints:
        """Pick members one by one, and then swap each for a better for as long as there is one."""
        quadratic = Quadratic.of(sum(self._by_fold, np.zeros(1)), self._n_members)
        members: list[int] = []
        products = quadratic.products + _RIDGES[4] * np.eye(self._n_members)
        for _ in range(size):
            members.append(_best_addition(products, quadratic.targets, members))
        for _ in range(_MOST_SWAPS if size <= _MOST_LASSO_STEPS // 2 else 0):
            before = list(members)
            for at in range(size):
                others = members[:at] + members[at + 1 :]
                members[at] = _best_addition(products, quadratic.targets, others)
            if members == before:
                break
        return np.array(members)

    def _raw(self, solutions: Floats, rows: Bools | slice = slice(None)) -> Floats:
        """Return (solutions, rows, columns) raw scores, from intercepts of centred features."""
        weights, intercepts = solutions[:, : self._n_members], solutions[:, None, self._n_members :]
        centred = self.features[:, rows] - self._centres
        return np.asarray(np.tensordot(weights, centred, axes=1) + intercepts)

    def _held_out_losses(self, penalties: list[Penalty]) -> Floats:
        """Return each row's loss when its fold is held out, as (penalties, rows)."""
        losses, total = np.empty((len(penalties), len(self._weight))), sum(self._by_fold)
        for fold, sums in zip(self._folds, self._by_fold, strict=True):
            solutions = Quadratic.of(total - sums, self._n_members).solutions(penalties)
            raw_prediction = self._raw(solutions, fold)
            losses[:, fold] = _row_losses(self._link, raw_prediction, self._y_true[fold])
        return losses

    def _newton(self, solution: Floats, penalties: list[Penalty]) -> Floats:
        """Take the penalties' mean Newton steps, cutting short any that moves a logit far."""
        shares = np.full(len(penalties), 1 / len(penalties))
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
        """Return the sums of a `Quadratic`, as iteratively reweighted least squares has them."""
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


def _row_losses(link: Link, raw_prediction: Floats, y_true: Floats) -> Floats:
    """Return squared errors, or log-losses, as (..., rows)."""
    if link == "identity":
        return np.asarray(np.square(raw_prediction - y_true)[..., 0])
    if link == "logistic":
        return np.asarray(-log_expit(raw_prediction * (2 * y_true - 1))[..., 0])
    return np.asarray(-(log_softmax(raw_prediction, axis=-1) * y_true).sum(axis=-1))


def _lasso_path(products: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the falling penalties at which a member comes or goes, and the weights at each."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # about members that are nearly copies
        limits = {"max_iter": _MOST_LASSO_STEPS, "alpha_min": _LASSOS[0]}
        lassos, _, path = lars_path_gram(targets, products, n_samples=1, method="lasso", **limits)
    return lassos, path


def _best_addition(products: Floats, targets: Floats, members: list[int]) -> int:
    shared = products[members]
    if members:
        shared = linalg.solve(products[np.ix_(members, members)], shared, assume_a="pos")
    left = products.diagonal() - (shared * products[members]).sum(axis=0)
    gains = np.square(targets - targets[members] @ shared) / np.maximum(left, 1e-12)
    gains[members] = -1
    return int(np.flatnonzero(gains >= gains.max() * (1 - 1e-9))[0])


def _corrections(
    features: Floats, raw_prediction: Floats, y_true: Floats, weight: Floats, folds: Ints
) -> tuple[Floats, Floats] | None:
    """Fit what each member's logit of a class adds to other classes, if that helps new rows.

    It returns (members, classes, classes) and an intercept. The penalty is eased while that helps.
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
        inputs, base = table[rows], raw_prediction[rows]
        target, counts = y_true[rows], weight[rows, None]

        def loss(flat: Floats) -> tuple[float, Floats]:
            slopes = flat.reshape(start.shape) * steps
            logs = log_softmax(base + inputs @ slopes, axis=1)
            gradient = inputs.T @ (counts * (np.exp(logs) - target)) + ridge * slopes
            total = ridge * np.square(slopes).sum() / 2 - (counts * target * logs).sum()
            return float(total), (gradient * steps).ravel()

        options = {"maxiter": _MOST_CORRECTION_STEPS, "ftol": 1e-5}
        first = (start / steps).ravel()
        flat = minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x
        return np.asarray(flat.reshape(start.shape) * steps)

    def held_out_loss(rows: Bools, slopes: Floats) -> float:
        corrected = raw_prediction[rows] + table[rows] @ slopes
        return float(weight[rows] @ _row_losses("softmax", corrected, y_true[rows]))

    held = [folds == fold for fold in np.unique(folds)]
    fits, best = [np.zeros((table.shape[1], n_classes))] * len(held), None
    least = weight @ _row_losses("softmax", raw_prediction, y_true)
    for ridge in _CORRECTION_RIDGES:
        fits = [fit(np.flatnonzero(~rows), ridge, fits[at]) for at, rows in enumerate(held)]
        total = sum(map(held_out_loss, held, fits))
        if total >= least:
            break
        least, best = total, (ridge, np.mean(fits, axis=0))
    if best is None:
        return None
    slopes = axes @ fit(np.arange(n_rows), *best)
    corrections = slopes[:-1] / scale[:, None]
    return corrections.reshape(n_members, n_classes, n_classes), slopes[-1] - centre @ corrections
