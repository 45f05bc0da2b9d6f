"""Pruning a calibrated model. The smaller it is, the fewer of its ensembles remain."""

from collections.abc import Sequence

import numpy as np

from thinwood._data.model_dataset import ModelDataset
from thinwood._models.calibrated import Calibrated
from thinwood._models.model import outputs_on
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._search.selection import MemberSelection
from thinwood.methods._base import checked_choices


class CalibratedSelection(MemberSelection):
    """The method chooses within each ensemble, of which there are as few as can hold the size.

    A few members do better together than when each has a calibrator to itself.
    """

    data: ModelDataset

    def __init__(self, data: ModelDataset) -> None:
        super().__init__(data)
        assert isinstance(data.model.adapter, Calibrated)
        self._adapter = data.model.adapter
        self._n_members = np.array([len(part.adapter.members) for part in self._adapter.parts])

    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        shares, chosen = list(map(self._shares, counts)), {}
        for at in range(max(map(len, shares))):
            sizes = sorted({own[at] for own in shares if at < len(own)})
            choices = checked_choices(self._method, self._pool_of(pool, at), sizes)
            chosen[at] = dict(zip(sizes, choices, strict=True))
        join = self._adapter.combiner.joined
        return [join({at: chosen[at][n] for at, n in enumerate(own)}) for own in shares]

    def own_size(self, pool: Pool) -> int | None:
        return self._method.own_size(self._pool_of(pool, 0))

    def _shares(self, count: int) -> list[int]:
        """Of the first ensembles, in proportion to their members."""
        passed = self._n_members.cumsum()
        passed = passed[: passed.searchsorted(count) + 1]
        return list(filter(None, np.diff(-(-count * passed // passed[-1]), prepend=0).tolist()))

    def _pool_of(self, pool: Pool, at: int) -> Pool:
        part = self.data.model.parts[at]
        return pool._with(outputs_on(part, self.data.X), part.adapter.combiner)
