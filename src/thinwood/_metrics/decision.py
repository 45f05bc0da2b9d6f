"""From probabilities to the class that is acted on."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, listing


@dataclass(frozen=True)
class Decision:
    """The most probable class; or with a threshold, one class wherever it is that probable."""

    positive: int = 1
    threshold: float | None = None
    is_named: bool = False  # whether the caller chose `positive`
    own_class: int | None = None  # of a model's own threshold, which need not be `positive`

    @property
    def thresholded(self) -> int:
        return self.positive if self.own_class is None else self.own_class

    def __call__(self, probabilities: Floats) -> Ints:
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=-1))
        others = np.array(probabilities)
        others[..., self.thresholded] = -np.inf
        is_reached = probabilities[..., self.thresholded] >= self.threshold
        return np.where(is_reached, self.thresholded, others.argmax(axis=-1))


MOST_PROBABLE = Decision()


def check_decision(
    threshold: Any, pos_label: Any, classes: Array | None, target: Array, own: Decision
) -> Decision:
    """The caller's threshold, or else the model's `own`."""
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
    if threshold is None and own.threshold is not None:
        return Decision(positive, own.threshold, is_named, own.thresholded)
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
