"""Holding a predictor or an export against the user's own model, on rows likely to differ."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.branches import BranchInputs
from thinwood._models.editing import estimators_within
from thinwood._models.lowered import Lowered
from thinwood._models.model import as_estimator
from thinwood._models.registry import as_predictor
from thinwood._models.verify import predictions_from
from thinwood._models.wrappers import through
from thinwood._runtime.native.voting import Vote
from thinwood._runtime.rows import Matrices, as_given
from thinwood._trees.heads import applied
from thinwood._trees.tree import rounded_down
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, VerificationError, explaining_refusals, reason

SINGLE_PRECISION = 5e-5  # of a probability or of the values, where sums are taken in float32
_DOUBLE_PRECISION = 1e-9
_LAST_DIGITS = 1e-13
_LEAST_RANGE = 1e-5  # as a share of the values, below which even doubles blur it
_MOST_CELLS = 4_000_000
_FEWEST_ROWS = 16
_LARGEST = 1e30


class Answers(NamedTuple):
    y_pred: Floats  # (rows, outputs)
    labels: Array | None

    def of(self, rows: slice) -> "Answers":
        return Answers(self.y_pred[rows], None if self.labels is None else self.labels[rows])


def next_to(thresholds: Floats, rng: np.random.Generator) -> Floats:
    """For each, the last float64 or float32 number that goes left, or the first that goes right."""
    on = np.clip(thresholds, -_LARGEST, _LARGEST)
    below = rounded_down(on)
    near = [on, np.nextafter(on, np.inf), below, np.nextafter(below, np.float32(np.inf))]
    return np.asarray(np.choose(rng.integers(len(near), size=on.shape), near))


def in_float32(frame: pd.DataFrame, columns: Iterable[Any]) -> pd.DataFrame:
    """The first of these rows, with those of the columns that hold doubles made narrow."""
    dtypes = frame.dtypes
    narrow = {name: np.float32 for name in columns if dtypes[name] == np.float64}
    part = frame[: max(len(frame) // 4, _FEWEST_ROWS)]
    return part.astype(np.float32 if len(narrow) == frame.shape[1] else narrow)


def hard_rows(model: Lowered, n_rows: int) -> Floats:
    """Values on thresholds and next to them, every kind of category, zeros and missing values."""
    rng = np.random.default_rng(0)
    n_rows = rows_that_fit(n_rows, model.n_features)
    rows = np.zeros((n_rows, model.n_features))
    for ensemble in model.ensembles:
        nodes = ensemble.nodes
        at = np.flatnonzero(nodes.left >= 0)
        at = at[np.argsort(nodes.feature[at], kind="stable")]
        features, first, counts = np.unique(
            nodes.feature[at], return_index=True, return_counts=True
        )
        drawn = at[first + rng.integers(counts, size=(n_rows, len(features)))]
        values = next_to(nodes.threshold[drawn], rng)
        for row, column in np.argwhere(np.isin(drawn, list(nodes.goes_left))):
            values[row, column] = rng.choice(np.append(nodes.goes_left[drawn[row, column]], 0))
        # Where several ensembles vote, each one shapes a share of the cells.
        own = (rng.random(values.shape) < 1 / len(model.ensembles)) | (rows[:, features] == 0)
        rows[:, features] = np.where(own, values, rows[:, features])
    odd = rng.random(rows.shape) * (1 + 9 * (np.arange(n_rows) % 2))[:, None]
    rows[odd < 0.1] = 0
    for rules in (ensemble.rules for ensemble in model.ensembles):
        n_known = {**rules.unlisted, **{at: len(own) for at, own in rules.labels.items()}}
        for column, count in n_known.items():
            rows[:, column] = rng.integers(count, size=n_rows)
            odd[:, column] += not rules.takes_missing_category
        if np.isfinite(rules.marker):
            rows[(odd < 0.1) & ~np.isin(np.arange(model.n_features), list(n_known))] = rules.marker
    if all(ensemble.rules.takes_missing for ensemble in model.ensembles):
        rows[odd < 0.07] = np.nan
    return rows


def hard_input(model: Lowered, n_rows: int) -> Any:
    """Such rows, as its `core` takes them."""
    if not model.branches:
        return as_given(hard_rows(model, n_rows), model)
    n_rows = rows_that_fit(n_rows, max(branch.n_features for branch in model.branches))
    return BranchInputs(hard_input(branch, n_rows) for branch in model.branches)


def rows_that_fit(n_rows: int, n_columns: int) -> int:
    return max(min(n_rows, _MOST_CELLS // n_columns), _FEWEST_ROWS)


@dataclass(frozen=True)
class Reference:
    """The user's model, which is asked through its own methods. `trees` only sets the tolerance."""

    model: Any
    trees: Lowered
    decision: Decision = MOST_PROBABLE  # a threshold that the caller named

    def gaps(self, rows: Any, answers: Answers) -> Floats:
        """For each raw row, how far these answers are from the model's."""
        trees, (y_pred, labels), (theirs, predicted) = self.trees, answers, self._answers(rows)
        if y_pred.shape != theirs.shape:
            return np.full(len(y_pred), np.inf)
        found, allowed = np.abs(y_pred - theirs).max(axis=1), np.zeros(len(y_pred))
        if trees.amplifies_rounding and np.any(found > _DOUBLE_PRECISION):
            with warnings.catch_warnings(action="ignore"):
                allowed = _rounding(trees, through(trees.steps, copy.deepcopy(rows)))
        if trees.task.classes is None:
            # Beside a large offset, a small share of the values could hide all that varies.
            # A library that sums in float32 is itself no more precise than that.
            scale = np.abs(theirs).max() or 1
            if not trees.sums_in_float32:
                scale = min(
                    scale,
                    max(100 * np.ptp(theirs), scale * _LEAST_RANGE) if np.ptp(theirs) else scale,
                )
            return np.asarray((found - allowed) / scale)
        if trees.votes_hard:
            theirs, found = y_pred, 0
        # Between classes that tie, and on a threshold, rounding may choose either.
        chosen, wanted = (
            np.asarray(one)[:, None] == trees.task.classes for one in (labels, predicted)
        )
        lead = np.abs((theirs * chosen).sum(axis=1) - (theirs * wanted).sum(axis=1)) / 2
        if trees.threshold is not None:
            column, value, winner = trees.threshold
            crosses = chosen[:, winner] != wanted[:, winner]
            lead = np.where(crosses, np.abs(theirs[:, column] - value), lead)
        return np.asarray((np.maximum(found, lead) - allowed) / max(np.abs(theirs).max(), 1))

    def require(self, probes: Any, answers: Answers) -> None:
        """Of a compiled predictor."""
        with probing(self.trees):
            gaps = self.gaps(probes, answers)
        require_agreement(self.trees, gaps, tolerance_of(self.trees), "The compiled predictor")

    def _answers(self, rows: Any) -> Answers:
        """A hard vote has only its winner. Each call gets a copy, as a step may work in place."""
        # A compiled model that stops early is held to the model that it was made from.
        model = as_predictor(as_estimator(getattr(self.model, "_source", self.model)))
        classes, rows = self.trees.task.classes, _as_trained(self.trees, rows)
        with warnings.catch_warnings(action="ignore"):  # about names, devices and new categories
            predicted = predictions_from(model, copy.deepcopy(rows))
            if self.trees.offset is not None:
                return Answers(model.decision_function(copy.deepcopy(rows))[:, None], predicted)
            if classes is None:
                return Answers(predicted.reshape(-1, 1), None)
            if not hasattr(model, "predict_proba"):
                return Answers((predicted[:, None] == classes).astype(np.float64), predicted)
            shares = model.predict_proba(copy.deepcopy(rows))
        is_named = self.decision.threshold is not None
        return Answers(shares, classes[self.decision(shares)] if is_named else predicted)


@contextmanager
def probing(model: Lowered) -> Iterator[None]:
    try:
        with explaining_refusals(model.name):
            yield
    except InputError as error:
        raise VerificationError(
            f"The model refuses rows that were to check it: {reason(error.__cause__ or error)}. "
            "Use it as it is."
        ) from error


def _rounding(model: Lowered, given: Any) -> Floats:
    """How far each row's answer moves if the sums of its trees are rounded otherwise."""
    assert model.head is not None
    columns = Vote(model, model.ensembles, None, 1).columns(Matrices(model)(given))
    y_pred, moves = applied(model.head, columns), np.zeros(len(columns))
    for own in np.eye(columns.shape[1]):
        nudge = own * np.maximum(np.abs(columns), 1) * SINGLE_PRECISION / 10
        both = [np.abs(applied(model.head, columns + way * nudge) - y_pred) for way in (1, -1)]
        moves += np.max(both, axis=(0, 2))
    return moves


def _as_trained(model: Lowered, given: Any) -> Any:
    """An encoder that was fitted on numbers held as objects takes them in no other form."""
    known = (
        own for part in estimators_within(model.core) for own in getattr(part, "categories_", ())
    )
    if isinstance(given, np.ndarray) and any(own.dtype == object for own in known):
        return given.astype(object)
    return given


def require_steady(model: Lowered) -> None:
    """An isotonic step between scores that differ only by rounding is hit again by new rows."""
    parts = estimators_within(model.core)
    pairs = (pair for part in parts for pair in getattr(part, "calibrated_classifiers_", ()))
    for one in (one for pair in pairs for one in pair.calibrators if hasattr(one, "X_thresholds_")):
        run, rise = np.diff(one.X_thresholds_), np.diff(one.y_thresholds_)
        if ((run < _LAST_DIGITS) & (rise > SINGLE_PRECISION)).any():
            raise VerificationError(
                f"The isotonic calibrator of this {model.name} has a step between two scores that "
                "differ only by rounding, so its answers depend on the order in which the trees "
                "are added. Calibrate by a sigmoid, or use the model as it is."
            )


def tolerance_of(model: Lowered) -> float:
    """For a copy of it that sums in float64."""
    return SINGLE_PRECISION if model.sums_in_float32 else _DOUBLE_PRECISION


def require_agreement(
    model: Lowered,
    found: Floats,
    tolerance: float,
    what: str,
    cause: str = "Use the model as it is.",
) -> None:
    if not (found <= tolerance).all():
        raise VerificationError(
            f"{what} differs from this {model.name} by up to {found.max():.3g}, on "
            f"{np.sum(~(found <= tolerance)):,} of {len(found):,} rows, so it cannot be "
            f"trusted. {cause}"
        )
