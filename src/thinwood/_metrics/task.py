"""What a model predicts, and how its probabilities become the class that is acted on."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from thinwood._metrics.losses import SQUARED_ERROR, TrainingLoss
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError, listing


@dataclass(frozen=True)
class Decision:
    """A decision picks the most probable class, or one class wherever that reaches a threshold."""

    positive: int = 1
    threshold: float | None = None
    is_named: bool = False  # whether the caller chose `positive`
    threshold_class: int | None = None  # to which a model's threshold applies, if not to `positive`

    @property
    def thresholded(self) -> int:
        return self.positive if self.threshold_class is None else self.threshold_class

    def __call__(self, probabilities: Floats) -> Ints:
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=-1))
        if (width := probabilities.shape[-1]) <= 2:  # a detector of outliers has only one column
            is_reached = probabilities[..., min(self.thresholded, width - 1)] >= self.threshold
            return np.where(is_reached, self.thresholded, 1 - self.thresholded)
        others = np.array(probabilities)
        others[..., self.thresholded] = -np.inf
        is_reached = probabilities[..., self.thresholded] >= self.threshold
        return np.where(is_reached, self.thresholded, others.argmax(axis=-1))


MOST_PROBABLE = Decision()


def check_decision(
    threshold: Any, pos_label: Any, classes: Array | None, target: Array, default: Decision
) -> Decision:
    """Return the decision that the user asks for. If they name no threshold, `default` does."""
    if classes is None:
        for name, value in (("threshold", threshold), ("pos_label", pos_label)):
            if value is not None:
                raise InputError(f"{name} is for classes, and these are numbers. Leave it out.")
        return MOST_PROBABLE
    if threshold is not None:
        if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
            raise InputError(f"threshold is {threshold!r}. Pass a probability between 0 and 1.")
        if pos_label is None and len(classes) > 2:
            raise InputError(
                f"There are {len(classes)} classes, so a threshold needs pos_label (--pos-label on "
                f"the command line): one of {listing(classes)}."
            )
        threshold = float(threshold)
    positive, is_named = _positive(pos_label, classes, target), pos_label is not None
    if threshold is None and default.threshold is not None:
        return Decision(positive, default.threshold, is_named, default.thresholded)
    return Decision(positive, threshold, is_named)


def _positive(pos_label: Any, classes: Array, target: Array) -> int:
    labels = classes.tolist()
    if pos_label is None:
        if len(labels) == 2 and 1 in labels:  # as scikit-learn's metrics have it
            return int(labels.index(1))
        counts = np.bincount(target, minlength=len(labels))
        return len(labels) - 1 - int(counts[::-1].argmin())
    if np.ndim(pos_label) or pos_label not in labels:
        raise InputError(f"pos_label is {pos_label!r}, but the classes are {listing(classes)}.")
    return int(labels.index(pos_label))


Kind = Literal["classification", "regression", "ranking", "outliers"]


@dataclass(frozen=True, eq=False)
class Task:
    """A task has one target. Its outputs are a number for each class, or else one value."""

    kind: Kind
    classes: Array | None = None  # None for regression and ranking; -1 and 1 for outliers
    has_probabilities: bool = True  # or else, with classes, the outputs are only scores
    decision: Decision = MOST_PROBABLE  # that of the model's `predict`
    objective: TrainingLoss = SQUARED_ERROR  # that a regressor minimised

    @classmethod
    def of(cls, classes: Array | None, **fields: Any) -> "Task":
        """Return a classification among these classes, or without any a regression."""
        return cls("regression" if classes is None else "classification", classes, **fields)

    @property
    def has_classes(self) -> bool:
        return self.classes is not None

    @property
    def is_ranker(self) -> bool:
        return self.kind == "ranking"

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def with_threshold(self, threshold: float | None, code: int = 1) -> "Task":
        """Return the task that gives the class `code` wherever its output reaches the threshold."""
        return replace(self, decision=Decision(code, threshold))


OUTLIERS = Task("outliers", np.array([-1, 1]), has_probabilities=False)


def several_targets(subject: str, what: str, other_remedy: str = "") -> InputTypeError:
    """Return the refusal of a model that predicts more than the one target of a `Task`."""
    return InputTypeError(
        f"{subject} predicts {what}, and thinwood handles one. "
        f"Fit one model for each{other_remedy}."
    )
