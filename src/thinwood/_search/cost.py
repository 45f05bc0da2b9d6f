"""Limits in bytes and seconds, checked on real models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from thinwood._models.costs import median_seconds, saved_bytes, seconds_to_predict
from thinwood._models.inputs import count_rows, take_rows
from thinwood._models.model import FittedModel
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError

_LATENCY_HEADROOM = 1.1  # timings vary from one run to the next
_SECONDS_A_MEMBER = 0.001


@dataclass(frozen=True)
class Budget:
    fitted: FittedModel
    max_bytes: int | None
    max_latency: float | None
    batch: Any  # the rows of one timed call

    @classmethod
    def of(
        cls,
        fitted: FittedModel,
        max_bytes: int | None,
        max_latency: float | None,
        X: Any,
        batch_size: int,
    ) -> "Budget":
        return cls(
            fitted, max_bytes, max_latency, take_rows(X, np.arange(batch_size) % count_rows(X))
        )

    def bytes_of(self, model: Any) -> int:
        size = saved_bytes(model)
        if size is None:
            raise InputError("max_bytes needs a model that can be pickled, and this one cannot be.")
        return size

    def seconds_of(self, model: Any) -> float:
        return _LATENCY_HEADROOM * seconds_to_predict(model, self.batch)

    def fits(self, model: Any) -> bool:
        return (self.max_bytes is None or self.bytes_of(model) <= self.max_bytes) and (
            self.max_latency is None or self.seconds_of(model) <= self.max_latency
        )

    def shares(self, with_first_only: Any) -> Floats:
        """(limits, members): about how much each member takes of what is left for members.

        This only steers the choice. Whether a model fits is always measured.
        """
        adapter, whole, shares = self.fitted.adapter, self.fitted.snapshot(), []
        if self.max_bytes is not None:
            own = np.array([self.bytes_of(member) for member in adapter.members], float)
            shares.append(_shares(own, self.bytes_of(with_first_only), self.max_bytes))
        if self.max_latency is not None:
            prepared, members = self.fitted.prepare(self.batch), range(len(adapter.members))
            asks = (partial(adapter.member_output, member, prepared) for member in members)
            own = np.array([median_seconds(ask, _SECONDS_A_MEMBER) for ask in asks])
            # Dispatching to a tree can cost more than the tree does.
            own, alone = _LATENCY_HEADROOM * own, self.seconds_of(with_first_only)
            own += max(self.seconds_of(whole) - alone - own[1:].sum(), 0) / max(len(own) - 1, 1)
            shares.append(_shares(own, alone, self.max_latency))
        return np.array(shares)


def _shares(own: Floats, with_first_only: float, limit: float) -> Floats:
    room = limit - max(with_first_only - own[0], 0)
    return np.asarray(own / max(room, 1e-6 * limit))
