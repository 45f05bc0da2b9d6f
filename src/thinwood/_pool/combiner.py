"""A choice of members, and how their outputs are combined into one prediction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.special import logit

from thinwood._pool.sample import Block
from thinwood._trees.heads import Link, to_outputs
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel


@dataclass(frozen=True, eq=False)
class Choice:
    """A choice names the members to keep.

    Parameters
    ----------
    members : array of int
        Distinct positions in the pool, in the order chosen.
    weights : array of float or None
        One for each kept member. None leaves the members' own weights as they are.
    details : mapping
        Figures that the method wants reported, such as W2P's ``threshold``.
    """

    members: Ints
    weights: Floats | None = None
    details: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", np.asarray(self.members, np.int64))
        if self.weights is not None:
            object.__setattr__(self, "weights", np.asarray(self.weights, np.float64))


class RowSource(Protocol):
    """What a combiner needs of the `Pool` whose rows chose some members."""

    @property
    def imitates(self) -> bool: ...

    def _mask(self) -> Bools: ...

    def _sum(self, statistic: Callable[[Block], Any]) -> Any: ...

    def _blocks(self) -> Iterable[Block]: ...


class Combiner:
    """`Combiner` takes a weighted mean. Its `weights` apply where a choice brings none."""

    boosted = False  # whether each member was trained to correct those before it
    has_rounds = False  # whether members are added up, so that none predicts alone

    def __init__(self, weights: Floats) -> None:
        self.weights = weights

    def whole(self) -> Choice:
        return Choice(np.arange(len(self.weights)))

    def shuffled(self, rng: np.random.Generator) -> Ints:
        """Return the members in a random order, whose prefixes are the baseline for any choice."""
        return rng.permutation(len(self.weights))

    def raw_prediction(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        """Return what goes into the link, where there is one, as (choices, rows, columns)."""
        raise NotImplementedError

    def weights_of(self, choice: Choice) -> Floats:
        return self.weights[choice.members] if choice.weights is None else choice.weights

    def weight_table(self, choices: Sequence[Choice]) -> Floats:
        """Return weights of shape (choices, members), with zeros for the members left out."""
        table = np.zeros((len(choices), len(self.weights)))
        for row, choice in zip(table, choices, strict=True):
            row[choice.members] = self.weights_of(choice)
        return table

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        """Return the choices with whatever they must learn from the rows that chose them."""
        return list(choices)

    def settled(self, choice: Choice) -> Choice:
        """Return the choice, marked so that `fitted` does not change its members' weights."""
        return choice

    def is_whole(self, choice: Choice) -> bool:
        return len(choice.members) == len(self.weights) and choice.weights is None

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        """Combine outputs of shape (members, rows, outputs) into (choices, rows, outputs)."""
        # Members are added in the model's own order and divided last, so that ties, and even
        # the rounding errors that break them, fall as they do in the model.
        means = np.empty((len(choices), outputs[0].size))
        members = np.concatenate([choice.members for choice in choices])
        weights = [self.weights_of(choice) for choice in choices]
        starts, flat = np.cumsum([0, *map(len, weights)]), outputs.reshape(len(outputs), -1)
        totals = np.array([of_choice.sum() for of_choice in weights])
        _means(means, flat, members, np.concatenate(weights), starts, totals)
        return means.reshape(len(choices), *outputs.shape[1:])


@kernel
def _means(
    means: Floats, outputs: Floats, members: Ints, weights: Floats, starts: Ints, totals: Floats
) -> None:
    """Fill in each choice's mean. A choice that extends the one before continues its sums."""
    sums = np.zeros(outputs.shape[1])
    for choice in range(len(means)):
        first, end, before = starts[choice], starts[choice + 1], starts[max(choice - 1, 0)]
        held = first - before if first - before <= end - first else 0
        for at in range(before, before + held):
            if members[at] != members[at + held] or weights[at] != weights[at + held]:
                held = 0
                break
        if not held:
            sums[:] = 0
        for at in range(first + held, end):
            output, weight = outputs[members[at]], weights[at]
            for cell in range(len(sums)):
                sums[cell] += weight * output[cell]
        for cell in range(len(sums)):
            means[choice, cell] = sums[cell] / totals[choice]


@dataclass(frozen=True, eq=False)
class LinearBlend(Choice):
    """This choice has signed weights, which multiply the members' `features_of`."""

    weights: Floats
    intercept: Floats = field(kw_only=True)  # (columns,)
    link: Link = field(kw_only=True)
    clip: float | None = field(kw_only=True)
    line: tuple[float, float] = field(kw_only=True)  # that was applied to scores, and is undone
    # Of many classes, (members, classes, classes): what a member's logit of one adds to another.
    corrections: Floats | None = field(kw_only=True, default=None)

    def predict(self, outputs: Floats) -> Floats:
        """Blend the outputs of the chosen members into (rows, outputs)."""
        features = features_of(outputs, self.clip, self.line)
        raw_prediction = np.tensordot(self.weights, features, axes=1) + self.intercept
        if self.corrections is not None:
            raw_prediction += np.tensordot(features, self.corrections, axes=([0, 2], [0, 1]))
        return to_outputs(self.link, raw_prediction)


def features_of(outputs: Floats, clip: float | None, line: tuple[float, float]) -> Floats:
    """Turn outputs into features, which are the logits of clipped probabilities if `clip` is set.

    Two classes have one column.
    """
    outputs = outputs if line == (1, 0) else (outputs - line[1]) / line[0]
    if outputs.shape[-1] <= 2:
        return outputs[..., -1:] if clip is None else logit(outputs[..., 1:].clip(clip, 1 - clip))
    logits = outputs if clip is None else np.log(np.maximum(outputs, clip))
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))


class BlendCombiner(Combiner):
    """`BlendCombiner` combines saved predictions, by a weighted mean or by a `LinearBlend`."""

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
