"""AdaBoost: a weighted vote under a softmax, or a weighted median."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._pool.combiner import Choice, Combiner
from thinwood._trees.heads import weighted_medians
from thinwood._utils.arrays import Array, Floats

_OF_RUSBOOST = {"samplers_", "pipelines_"}


class _SoftmaxVote(Combiner):
    boosted = True

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        return np.asarray(softmax(self.raw_prediction(choices, outputs), axis=-1))

    def raw_prediction(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        shares, others = super().predict(choices, outputs), outputs.shape[-1] - 1
        return np.asarray((shares - (1 - shares) / others) / others)


class _Median(Combiner):
    boosted = True

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        return weighted_medians(outputs[..., 0].T, self.weight_table(choices))


class AdaBoost(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # After an early stop there are more weights than members, and the last may be zero.
        weights = model.estimator_weights_[: len(self.members)]
        weights = np.maximum(weights, 1e-14 * (weights.max() or 1))
        self.combiner = _Median(weights) if self.task.classes is None else _SoftmaxVote(weights)
        self.decision_scale = self.task.n_outputs - 1
        # imbalanced-learn's RUSBoost keeps a sampler and a pipeline for each member.
        self._by_member = {
            name: list(vars(model)[name]) for name in _OF_RUSBOOST & set(vars(model))
        }
        self.resamples_rows = self.task.classes is None or bool(self._by_member)

    def prepare(self, X: Any) -> Any:
        return self.estimator._check_X(X)

    def member_output(self, member: int, prepared: Any) -> Array:
        # Unlike those of a forest, these members predict the original labels.
        codes_of = np.asarray if self.task.classes is None else self.task.classes.searchsorted
        return self._predicted(self.members[member], prepared, codes_of)

    def rebuild(self, choice: Choice) -> Any:
        return editing.replaced(
            self.estimator,
            estimators_=[self.members[member] for member in choice.members],
            estimator_weights_=self.combiner.weights_of(choice),
            estimator_errors_=self.estimator.estimator_errors_[choice.members],
            n_estimators=len(choice.members),
            **{
                name: [parts[at] for at in choice.members]
                for name, parts in self._by_member.items()
            },
        )
