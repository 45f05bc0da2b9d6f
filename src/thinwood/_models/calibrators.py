"""scikit-learn's three kinds of calibrator as heads, which can be fitted to probabilities.

They are fitted to the original's answers and not to labels. That keeps whatever it was calibrated
for, and works on rows that have none. Scores have a column for each class, or one for two.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression, minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.isotonic import IsotonicRegression

from thinwood._models import editing
from thinwood._trees.heads import Columns, normalised, with_complement
from thinwood._utils.arrays import Floats

_KNOTS = 16  # by the count of rows, and as many again by their probabilities
_ISOTONIC_STEPS, _SIGMOID_STEPS = 8, 60
_TINY, _LEAST_PROBABILITY = 1e-30, 1e-12


class Calibrator(ABC):
    @abstractmethod
    def __call__(self, scores: Columns) -> Columns: ...

    @classmethod
    @abstractmethod
    def read(cls, fitted: list[Any], is_raw: bool) -> "Calibrator":
        """Read scikit-learn's calibrators, which take logits if `is_raw`, or else probabilities."""

    @classmethod
    @abstractmethod
    def fit(cls, scores: Floats, y_true: Floats, weight: Floats, is_raw: bool) -> "Calibrator":
        """Fit to `y_true`, which has a probability for every class. The weights sum to 1."""

    @abstractmethod
    def write(self, like: Any) -> list[Any]:
        """Return the same as scikit-learn's calibrators, given one of their kind."""


@dataclass(frozen=True)
class Sigmoid(Calibrator):
    slopes: Floats
    intercepts: Floats

    def __call__(self, scores: Columns) -> Columns:
        terms = zip(self.slopes.tolist(), self.intercepts.tolist(), scores, strict=True)
        return normalised([expit(slope * score + intercept) for slope, intercept, score in terms])

    @classmethod
    def read(cls, fitted: list[Any], is_raw: bool) -> "Sigmoid":
        return cls(*-np.array([(sigmoid.a_, sigmoid.b_) for sigmoid in fitted], np.float64).T)

    @classmethod
    def fit(cls, scores: Floats, y_true: Floats, weight: Floats, is_raw: bool) -> "Sigmoid":
        """Fit all classes together, since their shares are what counts."""
        mean, scale = weight @ scores, scores.std(axis=0) + 1e-9
        standard, n_columns = (scores - mean) / scale, scores.shape[1]

        def loss(parameters: Floats) -> tuple[float, Floats]:
            logits = standard * parameters[:n_columns] + parameters[n_columns:]
            if n_columns == 1:
                logs = log_expit(np.hstack([-logits, logits]))
                gradient = expit(logits) - y_true[:, 1:]
            else:
                logs = log_softmax(log_expit(logits), axis=1)
                gradient = expit(-logits) * (np.exp(logs) - y_true)
            total = -float(weight @ (y_true * logs).sum(axis=1))
            return total, np.append(weight @ (gradient * standard), weight @ gradient)

        prior = np.log(weight @ y_true + _LEAST_PROBABILITY)[-n_columns:]
        bounds = [(0, None)] * n_columns + [(None, None)] * n_columns
        start, options = np.append(np.ones(n_columns), prior - 1), {"maxiter": _SIGMOID_STEPS}
        best = minimize(loss, start, jac=True, bounds=bounds, tol=1e-8, options=options).x
        slopes = best[:n_columns] / scale
        return cls(slopes, best[n_columns:] - slopes * mean)

    def write(self, like: Any) -> list[Any]:
        pairs = zip(self.slopes, self.intercepts, strict=True)
        return [editing.replaced(like, a_=-slope, b_=-intercept) for slope, intercept in pairs]


@dataclass(frozen=True)
class Isotonic(Calibrator):
    knots: list[tuple[Floats, Floats]]

    def __call__(self, scores: Columns) -> Columns:
        pairs = zip(scores, self.knots, strict=True)
        return normalised([np.interp(score, *knots) for score, knots in pairs])

    @classmethod
    def read(cls, fitted: list[Any], is_raw: bool) -> "Isotonic":
        knots = ((curve.X_thresholds_, curve.y_thresholds_) for curve in fitted)
        return cls([(x.astype(float), y.astype(float)) for x, y in knots])

    @classmethod
    def fit(cls, scores: Floats, y_true: Floats, weight: Floats, is_raw: bool) -> "Isotonic":
        """Fit on bins of the scores, since a knot for each row could outweigh the trees.

        Many classes are divided by their sum, so each step fits them given the last one's sums.
        """
        y_true = y_true[:, -scores.shape[1] :]
        bins = [_bins(column, y, weight) for column, y in zip(scores.T, y_true.T, strict=True)]
        totals: Any = np.ones(len(scores))
        for _ in range(1 if len(bins) == 1 else _ISOTONIC_STEPS):
            levels = []
            for codes, y in zip(bins, y_true.T, strict=True):
                sums, counts = np.bincount(codes, weight * y), np.bincount(codes, weight / totals)
                levels.append(isotonic_regression(sums / counts, weights=counts).x)
            totals = sum(level[codes] for level, codes in zip(levels, bins, strict=True)) + _TINY
        top = max(1.0, *(level.max() for level in levels))
        columns = zip(bins, scores.T, strict=True)
        centres = (np.bincount(at, weight * x) / np.bincount(at, weight) for at, x in columns)
        return cls([(x, y / top) for x, y in zip(centres, levels, strict=True)])

    def write(self, like: Any) -> list[Any]:
        return [IsotonicRegression(out_of_bounds="clip").fit(*knots) for knots in self.knots]


@dataclass(frozen=True)
class Temperature(Calibrator):
    beta: float
    is_raw: bool

    def __call__(self, scores: Columns) -> Columns:
        # In scikit-learn's order of operations, so that a tie is rounded to the same class.
        logits = [self.beta * logit for logit in self._logits(scores, self.is_raw)]
        top = reduce(np.maximum, logits)
        powers = [np.exp(logit - top) for logit in logits]
        is_traced = not isinstance(top, np.ndarray)  # by an export, which can only add in turn
        total = sum(powers[1:], powers[0]) if is_traced else np.stack(powers, -1).sum(axis=-1)
        return [power / total for power in powers]

    @classmethod
    def read(cls, fitted: list[Any], is_raw: bool) -> "Temperature":
        return cls(float(fitted[0].beta_), is_raw)

    @classmethod
    def fit(cls, scores: Floats, y_true: Floats, weight: Floats, is_raw: bool) -> "Temperature":
        """Fit by squared error. Under log-loss, a few trees' zeros would flatten every row."""
        logits = np.column_stack(cls._logits(list(scores.T), is_raw))

        def loss(log_beta: float) -> float:
            y_pred = softmax(np.exp(log_beta) * logits, axis=1)
            return float(weight @ np.square(y_pred - y_true).sum(axis=1))

        best = min(range(-8, 9, 2), key=loss)  # it is level at both ends
        return cls(float(np.exp(minimize_scalar(loss, bounds=(best - 2, best + 2)).x)), is_raw)

    def write(self, like: Any) -> list[Any]:
        return [editing.replaced(like, beta_=np.float64(self.beta))]

    @staticmethod
    def _logits(scores: Columns, is_raw: bool) -> Columns:
        if is_raw:
            return [-scores[0], scores[0]] if len(scores) == 1 else scores
        shares = with_complement(scores) if len(scores) == 1 else scores
        return [np.log(np.maximum(share, 0) + _LEAST_PROBABILITY) for share in shares]


KINDS: dict[str, type[Calibrator]] = {
    "sigmoid": Sigmoid,
    "isotonic": Isotonic,
    "temperature": Temperature,
}


def _bins(scores: Floats, y_true: Floats, weight: Floats) -> Any:
    """Return each row's bin. A bin ends where enough rows, or enough probability, have passed."""
    _, place = np.unique(scores.round(6), return_inverse=True)
    counts = np.bincount(place, weight)
    rising = isotonic_regression(np.bincount(place, weight * y_true) / counts, weights=counts).x
    by_rows = ((counts.cumsum() - counts) * _KNOTS).astype(int)
    by_level = (np.arcsin(np.sqrt(rising.clip(0, 1))) * 2 / np.pi * _KNOTS).astype(int)
    return np.unique(by_rows + by_level, return_inverse=True)[1][place]
