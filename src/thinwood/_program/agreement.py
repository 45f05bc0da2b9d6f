"""The check that a compiled model or an export gives the answers of the user's model."""

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.task import MOST_PROBABLE, Decision, Task
from thinwood._models.editing import estimators_within
from thinwood._models.lowered import Lowered
from thinwood._models.registry import as_estimator, as_predictor
from thinwood._models.verify import predictions_from
from thinwood._trees.heads import applied
from thinwood._utils.arrays import Array, Bools, Floats
from thinwood._utils.errors import InputError, VerificationError, explaining_refusals, reason

SINGLE_PRECISION = 5e-5  # of a probability or of the values, where sums are taken in float32
_DOUBLE_PRECISION = 1e-9
_LAST_DIGITS = 1e-13
_LEAST_RANGE = 1e-5  # as a share of the values, below which even doubles blur it
_ADVICE = "Use the model as it is."


class Answers(NamedTuple):
    y_pred: Floats  # (rows, outputs)
    labels: Array | None

    def of(self, rows: slice | Bools) -> "Answers":
        return Answers(self.y_pred[rows], None if self.labels is None else self.labels[rows])


@dataclass(frozen=True)
class Reference:
    """The user's model, asked through its public methods. Its `trees` only set the tolerance."""

    model: Any
    trees: Lowered
    head_inputs: Callable[[Lowered, Any], Floats]  # runs those trees on raw rows
    decision: Decision = MOST_PROBABLE  # a threshold that the caller named
    what: str = "The compiled predictor"  # whose answers are checked
    is_single: bool = False  # whether that sums in float32

    def require(
        self,
        rows: Any,
        answers: Answers,
        are_probes: bool = True,
        advise: Callable[[Floats, Bools], str] = lambda gaps, is_wrong: _ADVICE,
    ) -> None:
        """Raise a `VerificationError` unless these are the model's answers for the raw rows."""
        try:
            with explaining_refusals(self.trees.name):
                gaps = self._gaps(rows, answers)
        except InputError as error:
            if not are_probes:
                raise
            raise VerificationError(
                "The model refuses rows that were to check it: "
                f"{reason(error.__cause__ or error)}. Use it as it is."
            ) from error
        # A network that is given float32 rows works in float32, and so may its steps.
        is_single = self.is_single or self.trees.sums_in_float32 or self.trees.networks
        tolerance = SINGLE_PRECISION if is_single else _DOUBLE_PRECISION
        if (is_wrong := ~(gaps <= tolerance)).any():
            raise disagreement(self.what, self.trees, gaps, tolerance, advise(gaps, is_wrong))

    def _gaps(self, rows: Any, answers: Answers) -> Floats:
        """Return for each raw row how far these answers are from the model's."""
        trees, expected = self.trees, self.answers(rows)
        if answers.y_pred.shape != expected.y_pred.shape:
            return np.full(len(answers.y_pred), np.inf)
        gaps = np.abs(answers.y_pred - expected.y_pred).max(axis=1)
        may_be_rounding = trees.amplifies_rounding and np.any(gaps > _DOUBLE_PRECISION)
        allowed = self._rounding(rows) if may_be_rounding else 0
        if trees.task.classes is None:
            return np.asarray((gaps - allowed) / self._scale(expected.y_pred))
        y_pred = expected.y_pred
        if trees.votes_hard:  # the model gives only its winner
            y_pred, gaps = answers.y_pred, 0
        gaps = np.maximum(gaps, leads(trees.task, y_pred, answers.labels, expected.labels))
        return np.asarray((gaps - allowed) / max(np.abs(y_pred).max(), 1))

    def answers(self, rows: Any) -> Answers:
        """Ask the model. Each call gets a copy of the rows, as a step may work in place."""
        # A compiled model that stops early is held to the model that it was made from.
        model = as_predictor(as_estimator(getattr(self.model, "_source", self.model)))
        classes = self.trees.task.classes
        # An encoder that was fitted on numbers held as objects takes them in no other form.
        takes_objects = (known.dtype == object for known in categories_within(self.trees.core))
        if isinstance(rows, np.ndarray) and any(takes_objects):
            rows = rows.astype(object)
        with warnings.catch_warnings(action="ignore"):  # about names, devices and new categories
            predicted = predictions_from(model, copy.deepcopy(rows))
            if self.trees.offset is not None:
                return Answers(model.decision_function(copy.deepcopy(rows))[:, None], predicted)
            if classes is None:
                return Answers(predicted.reshape(-1, 1), None)
            if not (hasattr(model, "predict_proba") or self.trees.votes_hard):
                scores = model.decision_function(copy.deepcopy(rows))
                return Answers(scores if scores.ndim > 1 else np.outer(scores, [-1, 1]), predicted)
            if not hasattr(model, "predict_proba"):
                return Answers((predicted[:, None] == classes).astype(np.float64), predicted)
            shares = model.predict_proba(copy.deepcopy(rows))
        is_named = self.decision.threshold is not None
        return Answers(shares, classes[self.decision(shares)] if is_named else predicted)

    def _scale(self, values: Floats) -> float:
        """Return the size of a regressor's values, of which the tolerance is a share."""
        scale, spread = float(np.abs(values).max() or 1), float(np.ptp(values))
        if self.trees.sums_in_float32 or not spread:  # float32 sums are no more precise than that
            return scale
        # Beside a large offset, a small share of the values could hide all that varies.
        return min(scale, max(100 * spread, scale * _LEAST_RANGE))

    def _rounding(self, rows: Any) -> Floats:
        """Return how far each row's answer moves if the sums of its trees are rounded otherwise."""
        head = self.trees.head
        assert head is not None
        with warnings.catch_warnings(action="ignore"):
            inputs = self.head_inputs(self.trees, copy.deepcopy(rows))
        y_pred, moves = applied(head, inputs), np.zeros(len(inputs))
        for axis in np.eye(inputs.shape[1]):
            nudge = axis * np.maximum(np.abs(inputs), 1) * SINGLE_PRECISION / 10
            both = [np.abs(applied(head, inputs + way * nudge) - y_pred) for way in (1, -1)]
            moves += np.max(both, axis=(0, 2))
        return moves


def leads(task: Task, y_pred: Floats, *labels: Array | None) -> Floats:
    """Return how far outputs must move to swap two labels. At a tie, rounding may choose."""
    chosen, wanted = (np.asarray(side)[:, None] == task.classes for side in labels)
    between = np.abs((y_pred * chosen).sum(axis=1) - (y_pred * wanted).sum(axis=1)) / 2
    if (decision := task.decision).threshold is None:
        return np.asarray(between)
    crosses = (chosen != wanted)[:, decision.thresholded]
    column = min(decision.thresholded, y_pred.shape[1] - 1)  # a detector has only its score
    return np.where(crosses, np.abs(y_pred[:, column] - decision.threshold), between)


def categories_within(model: Any) -> Iterator[Array]:
    """Yield the categories of each column of each encoder in a model."""
    for part in estimators_within(model):
        yield from getattr(part, "categories_", ())


def require_steady(model: Lowered) -> None:
    """Refuse an isotonic step between scores that differ only by rounding. New rows hit it too."""
    parts = estimators_within(model.core) if model.amplifies_rounding else ()
    pairs = (pair for part in parts for pair in getattr(part, "calibrated_classifiers_", ()))
    for calibrator in (calibrator for pair in pairs for calibrator in pair.calibrators):
        run, rise = (np.diff(getattr(calibrator, f"{axis}_thresholds_", [])) for axis in "Xy")
        if ((run < _LAST_DIGITS) & (rise > SINGLE_PRECISION)).any():
            raise VerificationError(
                f"The isotonic calibrator of this {model.name} has a step between two scores that "
                "differ only by rounding, so its answers depend on the order in which the trees "
                "are added. Calibrate by a sigmoid, or use the model as it is."
            )


def disagreement(
    what: str, model: Lowered, gaps: Floats, tolerance: float, advice: str = _ADVICE
) -> VerificationError:
    return VerificationError(
        f"{what} differs from this {model.name} by up to {gaps.max():.3g}, on "
        f"{np.sum(~(gaps <= tolerance)):,} of {len(gaps):,} rows, so it cannot be trusted. {advice}"
    )
