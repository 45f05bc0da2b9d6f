"""How an ensemble turns its members' outputs into one prediction."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from thinwood._arrays import Floats, Ints
from thinwood._jit import kernel
from thinwood._pool.choice import Choice
from thinwood._pool.sample import Block


class Rows(Protocol):
    """The rows that chose some members: a `Pool`."""

    def _sum(self, statistic: Callable[[Block], Any]) -> Any: ...

    def _blocks(self) -> Iterable[Block]: ...


class Blend:
    """A weighted mean. `weights` are the members' own, used where a choice brings none."""

    boosted = False  # whether each member was trained to correct those before it

    def __init__(self, weights: Floats) -> None:
        self.weights = weights

    def whole(self) -> Choice:
        return Choice(np.arange(len(self.weights)))

    def weights_of(self, choice: Choice) -> Floats:
        return self.weights[choice.members] if choice.weights is None else choice.weights

    def weight_table(self, choices: Sequence[Choice]) -> Floats:
        """(choices, members), with zeros for the members left out."""
        table = np.zeros((len(choices), len(self.weights)))
        for row, choice in zip(table, choices, strict=True):
            row[choice.members] = self.weights_of(choice)
        return table

    def fitted(self, choices: Sequence[Choice], rows: Rows) -> list[Choice]:
        """The choices with whatever the blend must learn for them from the rows that chose them."""
        return list(choices)

    def settled(self, choice: Choice) -> Choice:
        """The choice, marked so that `fitted` does not change its members' weights."""
        return choice

    def is_whole(self, choice: Choice) -> bool:
        return len(choice.members) == len(self.weights) and choice.weights is None

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        """(choices, rows, width), from outputs of shape (members, rows, width)."""
        # Members are added in the model's own order and divided last, so that ties, and even
        # the rounding errors that break them, fall as they do in the model.
        means = np.empty((len(choices), *outputs.shape[1:]))
        flat = outputs.reshape(len(outputs), -1)
        sums, held = np.zeros(flat.shape[1]), np.empty((2, 0))
        for mean, choice in zip(means, choices, strict=True):
            weights = self.weights_of(choice)
            terms = np.stack([choice.members, weights])
            start = held.shape[1] if np.array_equal(held, terms[:, : held.shape[1]]) else 0
            if not start:
                sums[:] = 0
            _accumulate(sums, flat, choice.members[start:], weights[start:])
            np.divide(sums, weights.sum(), out=mean.reshape(-1))
            held = terms
        return means


@kernel
def _accumulate(sums: Floats, outputs: Floats, members: Ints, weights: Floats) -> None:
    for index in range(len(members)):
        output, weight = outputs[members[index]], weights[index]
        for cell in range(len(sums)):
            sums[cell] += weight * output[cell]
