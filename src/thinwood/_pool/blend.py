"""Blends of saved predictions, which need not be averages as no ensemble has to hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logit

from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._trees.links import Link, to_outputs
from thinwood._utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class LinearBlend(Choice):
    """Its weights are signed, and multiply the members' `features_of`."""

    weights: Floats
    intercept: Floats = field(kw_only=True)  # (columns,)
    link: Link = field(kw_only=True)
    clip: float | None = field(kw_only=True)
    line: tuple[float, float] = field(kw_only=True)  # that was applied to scores, and is undone
    # Of many classes, (members, classes, classes): what a member's logit of one adds to another.
    corrections: Floats | None = field(kw_only=True, default=None)

    def predict(self, outputs: Floats) -> Floats:
        """(rows, outputs), from the outputs of its own members."""
        features = features_of(outputs, self.clip, self.line)
        raw_prediction = np.tensordot(self.weights, features, axes=1) + self.intercept
        if self.corrections is not None:
            raw_prediction += np.tensordot(features, self.corrections, axes=([0, 2], [0, 1]))
        return to_outputs(self.link, raw_prediction)


def features_of(outputs: Floats, clip: float | None, line: tuple[float, float]) -> Floats:
    """(members, rows, columns): logits of probabilities that are at least `clip`, if that is given.

    Two classes have one column.
    """
    outputs = outputs if line == (1, 0) else (outputs - line[1]) / line[0]
    if outputs.shape[-1] <= 2:
        return outputs[..., -1:] if clip is None else logit(outputs[..., 1:].clip(clip, 1 - clip))
    logits = outputs if clip is None else np.log(np.maximum(outputs, clip))
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))


class BlendCombiner(Combiner):
    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        is_linear = np.array([isinstance(choice, LinearBlend) for choice in choices])
        if not is_linear.any():
            return super().predict(choices, outputs)
        y_pred = np.empty((len(choices), *outputs.shape[1:]))
        if means := [choice for choice in choices if not isinstance(choice, LinearBlend)]:
            y_pred[~is_linear] = super().predict(means, outputs)
        blends = (choice for choice in choices if isinstance(choice, LinearBlend))
        y_pred[is_linear] = [blend.predict(outputs[blend.members]) for blend in blends]
        return y_pred
