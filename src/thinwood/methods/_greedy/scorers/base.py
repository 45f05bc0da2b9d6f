"""The way that serves any metric. Subclasses take short cuts to the same scores."""

from typing import ClassVar, Literal

import numpy as np

from thinwood._metrics.base import Metric, Summed, Targets
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_parts

SKIMMING = 4  # scorers skip or skim most of what is held, so it takes more to repay a thread
_CELLS_AT_ONCE = 2**17  # candidates' predictions that stay in the cache while they are scored


class IncrementalScorer:
    """`held` is (members, rows, columns): what `needed` keeps of the members' outputs."""

    layout: ClassVar[Literal["C", "F"]] = "C"  # of `held` in memory

    def __init__(self, metric: Metric, targets: Targets, held: Floats) -> None:
        self.metric, self.targets, self.held = metric, targets, held
        self._evenly_weighted = bool((targets.weight == targets.weight[0]).all())

    @staticmethod
    def needed(outputs: Floats, target: Array) -> Floats:
        return outputs

    def scores(self, sums: Floats, size: int, candidates: Ints, n_threads: int = 1) -> Floats:
        """The metric of `(sums + held[c]) / size` for each candidate, whatever the others are."""
        parts = in_parts(
            lambda start, stop: self._scores(sums, size, candidates[start:stop]),
            len(candidates),
            n_threads if self._is_thread_safe else 1,
            len(candidates) * sums.nbytes // SKIMMING,
        )
        return np.concatenate(parts)

    @property
    def _is_thread_safe(self) -> bool:
        """A user's own function may not be."""
        return isinstance(self.metric, Summed)

    def _scores(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        means = ((sums + self.held[chunk]) / size for chunk in self._chunks(candidates))
        return np.concatenate([self.metric.score(self.targets, some) for some in means])

    def _chunks(self, candidates: Ints) -> list[Ints]:
        step = max(_CELLS_AT_ONCE // self.held[0].size, 1)
        return [candidates[at : at + step] for at in range(0, len(candidates), step)]
