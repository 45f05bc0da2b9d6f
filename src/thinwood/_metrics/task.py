"""What a model predicts, which everything that scores or serves it must know."""

from dataclasses import dataclass
from typing import Literal

from thinwood._metrics.decision import MOST_PROBABLE, Decision
from thinwood._metrics.losses import SQUARED_ERROR, TrainingLoss
from thinwood._utils.arrays import Array

Kind = Literal["classification", "regression", "ranking", "outliers"]


@dataclass(frozen=True, eq=False)
class Task:
    """A task has one target. Its outputs are a number for each class, or else one value."""

    kind: Kind
    classes: Array | None = None  # None for regression and ranking
    has_probabilities: bool = True  # or else, with classes, the outputs are only scores
    decision: Decision = MOST_PROBABLE  # that of the model's `predict`
    objective: TrainingLoss = SQUARED_ERROR  # that a regressor minimised

    @property
    def has_classes(self) -> bool:
        return self.classes is not None

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)
