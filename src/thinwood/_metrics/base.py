"""What a metric is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Floats, Ints


class Targets(NamedTuple):
    """The rows that predictions are scored on."""

    target: Array
    weight: Floats
    bucket: Ints
    n_buckets: int
    group: Ints | None = None

    @classmethod
    def whole(cls, target: Array, weight: Floats, group: Ints | None = None) -> "Targets":
        """In a single bucket, for a score with no interval."""
        return cls(target, weight, np.zeros(len(target), np.int64), 1, group)


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric(ABC):
    name: str
    higher_is_better: bool
    perfect: float
    # In the metric's own units if it has a natural scale; otherwise `relative_tolerance` is used,
    # as a share of the whole ensemble's distance from a perfect score.
    tolerance: float | None = None
    relative_tolerance: float = 0.02
    # What one row counts for: as one of "all" rows, as one of its "class", or "unbounded";
    # "rarest" is unbounded too, and may rest on a single class.
    row_weight: str = "unbounded"
    is_ranking: bool = False  # depends only on the order of the rows' scores
    is_squared_error: bool = False  # ranks averages exactly as their squared error does
    quantile: float = 0.5  # of the targets: it or their mean is about the best constant
    note: str | None = None

    @abstractmethod
    def tally(self, targets: Targets, predictions: Floats) -> Any:
        """What the metric needs of some rows. Tallies of different rows add with `+`."""

    @abstractmethod
    def replicates(self, tally: Any) -> Floats:
        """(ensembles, 1 + buckets): the score on all rows, then without each bucket in turn."""

    def score(self, targets: Targets, predictions: Floats) -> Floats:
        return self.replicates(self.tally(targets, predictions))[:, 0]

    def loss(self, whole: Any, kept: Any) -> Any:
        """How much worse `kept` is than `whole`."""
        return whole - kept if self.higher_is_better else kept - whole


@dataclass(frozen=True, kw_only=True, eq=False)
class Summed(Metric):
    """A function of sums over rows, so no predictions are held."""

    sums: Callable[[Targets, Floats], Floats]  # (ensembles, buckets, ...)
    finish: Callable[[Floats], Floats]

    def tally(self, targets: Targets, predictions: Floats) -> Floats:
        return self.sums(targets, predictions)

    def replicates(self, tally: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.finish(leaving_each_bucket_out(tally))


def leaving_each_bucket_out(sums: Floats) -> Floats:
    """(ensembles, 1 + buckets, ...): the total, then the total less each bucket."""
    total = sums.sum(axis=1, keepdims=True)
    return np.concatenate([total, total - sums], axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Gathered(Metric):
    """A function of all the predictions at once, such as a ranking."""

    of_one: Callable[[Targets, Floats], Floats]  # one ensemble's (rows, outputs) to its replicates

    def tally(self, targets: Targets, predictions: Floats) -> list[tuple[Targets, Floats]]:
        return [(targets, predictions)]

    def replicates(self, tally: list[tuple[Targets, Floats]]) -> Floats:
        all_targets, parts = zip(*tally, strict=True)
        target, weight, bucket = (np.concatenate([t[at] for t in all_targets]) for at in range(3))
        groups = [own.group for own in all_targets if own.group is not None]
        group = np.concatenate(groups) if groups else None
        targets = Targets(target, weight, bucket, all_targets[0].n_buckets, group)
        by_ensemble = map(np.concatenate, zip(*parts, strict=True))
        return np.array([self.of_one(targets, y_pred) for y_pred in by_ensemble])
