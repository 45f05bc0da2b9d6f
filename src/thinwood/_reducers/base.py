"""What `compress` needs of a way to make trees smaller."""

from abc import ABC, abstractmethod
from typing import Any

from thinwood._utils.arrays import Floats


class Compressed(ABC):
    """One small model, which can be scored without being built."""

    n_nodes: int
    n_members: int

    @abstractmethod
    def predict(self, prepared: Any) -> Floats:
        """(rows, outputs) probabilities or values, for rows from `Adapter.prepare`."""

    @abstractmethod
    def build(self) -> Any:
        """The model, in the stock classes of its library. It may share parts with the original."""


class Compressor(ABC):
    """Made from an ensemble and the rows to refit on. It may keep work between calls."""

    fewest_nodes: int

    @abstractmethod
    def within(self, max_nodes: int) -> Compressed:
        """The best model of at most so many nodes, from `fewest_nodes` up, whatever came before."""

    def notes(self) -> list[str]:
        """What the summary must say about the models, such as a change of class."""
        return []
