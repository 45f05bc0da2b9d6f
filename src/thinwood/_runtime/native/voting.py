"""A model's ensembles, compiled, and what its head makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinwood._models.lowered import Lowered
from thinwood._runtime.native.predictor import EarlyExitPredictor, Predictor
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import applied
from thinwood._utils.arrays import Array, Floats, Ints


class Vote:
    def __init__(
        self,
        model: Lowered,
        ensembles: Sequence[TreeEnsemble],
        confidence: float | None,
        n_threads: int,
    ) -> None:
        self.predictors = [
            Predictor(own, n_threads)
            if confidence is None
            else EarlyExitPredictor(own, n_threads, confidence)
            for own in ensembles
        ]
        self.first, self.n_predictors = self.predictors[0], len(ensembles)
        self._head, self._threshold = model.head, model.threshold
        self._is_hard, self._classes = model.votes_hard, model.task.classes

    def outputs(self, matrices: Sequence[Any]) -> Floats:
        if self._head is None:
            return self.first.predict(matrices[0])
        return applied(self._head, self.columns(matrices))

    def columns(self, matrices: Sequence[Any]) -> Floats:
        """What the head takes."""
        parts = []
        for predictor, matrix in zip(self.predictors, matrices, strict=True):
            y_pred = predictor.predict(matrix)
            parts.append(
                np.eye(y_pred.shape[1])[predictor.winners(y_pred)] if self._is_hard else y_pred
            )
        return np.concatenate(parts, axis=1)

    def winners(self, y_pred: Floats) -> Ints:
        if self._threshold is not None:
            return self._threshold(y_pred)
        return self.first.winners(y_pred) if self._head is None else y_pred.argmax(axis=1)

    def answers(self, matrices: Sequence[Any]) -> tuple[Floats, Array | None]:
        """The outputs, and any labels."""
        y_pred = self.outputs(matrices)
        return y_pred, None if self._classes is None else self._classes[self.winners(y_pred)]

    def warm_up(self, rows: Sequence[Array]) -> None:
        """Compiles the kernels for rows of this type, so that no request waits for that."""
        for predictor, row in zip(self.predictors, rows, strict=True):
            predictor.predict(row)
            if isinstance(predictor, EarlyExitPredictor):
                predictor.poll(row)
