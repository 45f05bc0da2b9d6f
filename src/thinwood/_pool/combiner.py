"""How an ensemble turns its members' outputs into one prediction."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from thinwood._pool.choice import Choice
from thinwood._pool.sample import Block
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel


class RowSource(Protocol):
    """The rows that chose some members: a `Pool`."""

    @property
    def imitates(self) -> bool: ...

    def _mask(self) -> Bools: ...

    def _sum(self, statistic: Callable[[Block], Any]) -> Any: ...

    def _blocks(self) -> Iterable[Block]: ...


class Combiner:
    """A weighted mean. `weights` are the members' own, used where a choice brings none."""

    boosted = False  # whether each member was trained to correct those before it
    has_rounds = False  # whether members are added up, so that none predicts alone

    def __init__(self, weights: Floats) -> None:
        self.weights = weights

    def whole(self) -> Choice:
        return Choice(np.arange(len(self.weights)))

    def shuffled(self, rng: np.random.Generator) -> Ints:
        """The members in an order whose beginnings are the baseline for any choice."""
        return rng.permutation(len(self.weights))

    def raw_prediction(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        """(choices, rows, columns): what goes into the link, where there is one."""
        raise NotImplementedError

    def weights_of(self, choice: Choice) -> Floats:
        return self.weights[choice.members] if choice.weights is None else choice.weights

    def weight_table(self, choices: Sequence[Choice]) -> Floats:
        """(choices, members), with zeros for the members left out."""
        table = np.zeros((len(choices), len(self.weights)))
        for row, choice in zip(table, choices, strict=True):
            row[choice.members] = self.weights_of(choice)
        return table

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        """The choices with whatever must be learnt for them from the rows that chose them."""
        return list(choices)

    def settled(self, choice: Choice) -> Choice:
        """The choice, marked so that `fitted` does not change its members' weights."""
        return choice

    def is_whole(self, choice: Choice) -> bool:
        return len(choice.members) == len(self.weights) and choice.weights is None

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        """(choices, rows, outputs), from outputs of shape (members, rows, outputs)."""
        # Members are added in the model's own order and divided last, so that ties, and even
        # the rounding errors that break them, fall as they do in the model.
        means = np.empty((len(choices), *outputs.shape[1:]))
        weights = [self.weights_of(choice) for choice in choices]
        _means(
            means.reshape(len(choices), -1),
            outputs.reshape(len(outputs), -1),
            np.concatenate([choice.members for choice in choices]),
            np.concatenate(weights),
            np.cumsum([0, *map(len, weights)]),
            np.array([own.sum() for own in weights]),
        )
        return means


@kernel
def _means(
    means: Floats, outputs: Floats, members: Ints, weights: Floats, starts: Ints, totals: Floats
) -> None:
    """The choices lie end to end. One that extends the one before goes on from its sums."""
    sums = np.zeros(outputs.shape[1])
    for choice in range(len(means)):
        first, end, before = starts[choice], starts[choice + 1], starts[max(choice - 1, 0)]
        held = first - before if first - before <= end - first else 0
        for at in range(held):
            if (
                members[before + at] != members[first + at]
                or weights[before + at] != weights[first + at]
            ):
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
