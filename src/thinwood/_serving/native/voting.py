"""A model's ensembles, compiled, and their weighted vote."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinwood._models.tree_model import TreeModel
from thinwood._serving.native.predictor import EarlyExitPredictor, Predictor
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats, Ints


class Vote:
    def __init__(
        self,
        model: TreeModel,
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
        self._weights, self._is_hard, self._classes = model.weights, model.votes_hard, model.classes

    def outputs(self, matrices: Sequence[Any]) -> Floats:
        if self.n_predictors == 1:
            return self.first.predict(matrices[0])
        total = np.zeros((1, 1))
        for predictor, weight, matrix in zip(self.predictors, self._weights, matrices, strict=True):
            y_pred = predictor.predict(matrix)
            total = total + weight * (
                np.eye(y_pred.shape[1])[predictor.winners(y_pred)] if self._is_hard else y_pred
            )
        return np.asarray(total / self._weights.sum())

    def winners(self, y_pred: Floats) -> Ints:
        return self.first.winners(y_pred) if self.n_predictors == 1 else y_pred.argmax(axis=1)

    def answers(self, matrices: Sequence[Any]) -> tuple[Floats, Array | None]:
        """The outputs, and any labels."""
        y_pred = self.outputs(matrices)
        return y_pred, None if self._classes is None else self._classes[self.winners(y_pred)]

    def warm_up(self, row: Array) -> None:
        """Compiles the kernels for rows of this type, so that no request waits for that."""
        for predictor in self.predictors:
            predictor.predict(row)
            if isinstance(predictor, EarlyExitPredictor):
                predictor.poll(row)
