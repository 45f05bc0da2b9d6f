"""Where member outputs come from: a model that predicts on demand, or saved predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from thinwood._utils.arrays import Array, Codes, Floats, Ints, code_type
from thinwood._utils.dask.partitions import Partitions, refuse_to_gather


class Outputs(ABC):
    n_members: int
    classes: Array | None  # None for regression

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def class_labels(self) -> Array:
        """The classes, where the caller knows that there are some."""
        assert self.classes is not None
        return self.classes

    @abstractmethod
    def read(self, rows: slice | Ints) -> Floats:
        """(members, rows, outputs): probabilities, one-hot votes, or values."""

    def features(self, rows: slice | Ints) -> Any:
        """What a stack's final estimator reads, for the combiner that needs it."""
        return None

    def as_given(self, blended: Floats) -> Array:
        """A (rows, outputs) blend in the form that the members' outputs came in."""
        return blended

    def stored_labels(self) -> Codes | None:
        """(rows, members) class codes, where those are all there is and need no reading."""
        return None


class SavedLabels(Outputs):
    def __init__(self, labels: Codes, classes: Array) -> None:
        self._labels, self.classes, self.n_members = labels, classes, labels.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        return np.eye(self.n_outputs).take(self._labels[rows].T, axis=0)

    def as_given(self, blended: Floats) -> Array:
        return np.asarray(self.class_labels[blended.argmax(axis=1)])

    def stored_labels(self) -> Codes:
        return self._labels


class SavedProbabilities(Outputs):
    """(rows, members, classes), or (rows, members) for the second of two classes."""

    def __init__(self, probabilities: Array, classes: Array) -> None:
        self._probabilities, self.classes = probabilities, classes
        self.n_members = probabilities.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        given = self._probabilities[rows]
        block = np.empty((self.n_members, len(given), self.n_outputs))
        if given.ndim == 2:
            block[..., 1] = given.T
            np.subtract(1, block[..., 1], out=block[..., 0])
        else:
            # A row's classes move as one item, which is much faster than a loop over a few.
            item = np.dtype((np.void, block.strides[1]))
            cells = np.ascontiguousarray(given, np.float64).view(item)
            block.view(item)[..., 0] = cells[..., 0].T
        return block

    def as_given(self, blended: Floats) -> Array:
        return blended if self._probabilities.ndim == 3 else blended[:, 1]


class SavedScores(SavedProbabilities):
    """Any numbers that rank the rows. One rising line makes them roughly like probabilities."""

    def __init__(self, scores: Array, classes: Array, line: tuple[float, float]) -> None:
        self.line = line
        super().__init__(line[0] * scores + line[1], classes)

    def as_given(self, blended: Floats) -> Array:
        return np.asarray((super().as_given(blended) - self.line[1]) / self.line[0])


class SavedValues(Outputs):
    """(rows, members) predictions of a number."""

    classes = None

    def __init__(self, values: Floats) -> None:
        self._values, self.n_members = values, values.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        return np.ascontiguousarray(self._values[rows].T)[..., None]

    def as_given(self, blended: Floats) -> Array:
        return blended[:, 0]


def target_outputs(target: Array, n_outputs: int) -> Floats:
    """(rows, outputs): what a perfect member would output."""
    return np.asarray(target[:, None] if n_outputs == 1 else np.eye(n_outputs)[target])


def hard_votes(outputs: Floats) -> Codes:
    """(rows, members): each member's most probable class, the lowest of equals."""
    n_outputs = outputs.shape[-1]
    leaders = outputs[..., 1] > outputs[..., 0] if n_outputs == 2 else outputs.argmax(axis=-1)
    return np.ascontiguousarray(leaders.T, code_type(n_outputs))


class RemoteOutputs(Outputs):
    """`outputs_of(shared, part)` runs on a worker. `like` is what it gives for any few rows."""

    def __init__(
        self,
        rows: Partitions,
        outputs_of: Callable[[Any, Any], Outputs],
        shared: Any,
        like: Outputs,
    ) -> None:
        self.rows, self.outputs_of, self.shared = rows, outputs_of, shared
        self.n_members, self.classes = like.n_members, like.classes

    def read(self, rows: slice | Ints) -> Floats:
        refuse_to_gather("This method needs every member's output at once, which", "Use auto.")
