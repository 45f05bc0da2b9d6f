"""Limits on size, work and time, checked on real models in the format that will be shipped."""

from functools import partial
from typing import Any

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.settings import Goal
from thinwood._files.base import Format
from thinwood._models.registry import count_nodes, parse
from thinwood._program.folding import fold
from thinwood._program.narrowing import columns_read
from thinwood._search.reducer import Candidate
from thinwood._utils.arrays import Floats
from thinwood._utils.checks import check_count
from thinwood._utils.errors import InputError, InputTypeError, VerificationError, duration
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import take_rows

_LATENCY_HEADROOM = 1.1  # timings vary from one run to the next
_SECONDS_A_MEMBER = 0.001


class Cost:
    """Measures candidates against the goal's budget. A candidate of None is the original."""

    def __init__(self, data: Dataset, goal: Goal) -> None:
        self._original, self._format, self._goal = data.model, data.file_format, goal
        n_rows = check_count(data.settings.batch_size, "batch_size")
        self._batch = None  # the rows of one timed call
        if goal.max_latency is not None:
            if not self._format.runs_here:
                raise InputError(
                    f"max_latency cannot be measured for {self._format.name} source, which runs "
                    "elsewhere. Limit max_bytes instead."
                )
            self._batch = take_rows(data.X, np.arange(n_rows) % data.sample.n_rows)

    def bytes_of(self, candidate: Candidate | None) -> int:
        if candidate is None:  # whose leaves are not rounded, since no score allows for that
            return self._bytes(self._model(None), self._format.with_leaf_bits(None))
        return self._bytes(self._model(candidate), self._format)

    def comparisons_of(self, candidate: Candidate) -> int:
        return _comparisons(self._model(candidate))

    def require_counts(self, candidate: Candidate) -> None:
        """Raise unless a student keeps the limits that it was made within."""
        if not (candidate.is_whole or self._has_counts_within(self._model(candidate))):
            raise VerificationError(
                "The student exceeds max_comparisons or max_features, so it is not returned. Set "
                "student to 'trees', or raise the limit."
            )

    def fits(self, candidate: Candidate | None) -> bool:
        if self._original.adapter.is_black_box and (candidate is None or candidate.is_whole):
            return False  # a function's file, for one, says nothing of what it calls
        goal, model = self._goal, self._model(candidate)
        return (
            (goal.max_nodes is None or (count_nodes(model) or 0) <= goal.max_nodes)
            and self._has_counts_within(model)
            and (goal.max_bytes is None or self.bytes_of(candidate) <= goal.max_bytes)
            and (goal.max_latency is None or self._seconds(model) <= goal.max_latency)
        )

    def needs(self, candidate: Candidate) -> str:
        """Return what the candidate takes of each limit, for a message."""
        goal, model, needs = self._goal, self._model(candidate), []
        if goal.max_bytes is not None:
            needs.append(f"{self.bytes_of(candidate):,} bytes (max_bytes is {goal.max_bytes:,})")
        if (most := goal.max_comparisons) is not None:
            needs.append(f"{_comparisons(model):,} comparisons (max_comparisons is {most:,})")
        if goal.max_latency is not None:
            limit = duration(goal.max_latency)
            needs.append(f"{duration(self._seconds(model))} (max_latency is {limit})")
        return " and ".join(needs)

    def shares(self, first_member: Candidate) -> Floats:
        """Return (limits, members): about how much of the room for members each one takes.

        This only steers the choice. Whether a model fits is always measured.
        """
        goal, adapter, shares = self._goal, self._original.adapter, []
        smallest = self._model(first_member)
        if goal.max_bytes is not None:
            format = self._format.for_rough_sizes()
            sizes = np.array([self._bytes(member, format) for member in adapter.members], float)
            shares.append(_shares(sizes, self.bytes_of(first_member), goal.max_bytes))
        if goal.max_comparisons is not None:
            counts = np.array([max(_comparisons(member), 1) for member in adapter.members], float)
            shares.append(_shares(counts, counts[0], goal.max_comparisons))
        if goal.max_latency is not None:
            prepared, members = self._original.prepare(self._batch), range(len(adapter.members))
            asks = (partial(adapter.member_output, member, prepared) for member in members)
            seconds = np.array([median_seconds(ask, _SECONDS_A_MEMBER) for ask in asks])
            # Dispatching to a tree can cost more than the tree does.
            seconds, alone = _LATENCY_HEADROOM * seconds, self._seconds(smallest)
            overhead = self._seconds(self._model(None)) - alone - seconds[1:].sum()
            seconds += max(overhead, 0) / max(len(seconds) - 1, 1)
            shares.append(_shares(seconds, alone, goal.max_latency))
        return np.array(shares)

    def _model(self, candidate: Candidate | None) -> Any:
        model = self._original
        return model.snapshot() if candidate is None else model.with_ensemble(candidate.build())

    def _has_counts_within(self, model: Any) -> bool:
        comparisons, features = self._goal.max_comparisons, self._goal.max_features
        return (comparisons is None or _comparisons(model) <= comparisons) and (
            features is None or len(columns_read(fold(parse(model).lower()))) <= features
        )

    def _bytes(self, model: Any, format: Format) -> int:
        size = format.size(model)
        if size is None:
            raise InputError("max_bytes needs a model that can be pickled, and this one cannot be.")
        return size

    def _seconds(self, model: Any) -> float:
        return _LATENCY_HEADROOM * median_seconds(self._format.timed_call(model, self._batch))


def _comparisons(model: Any) -> int:
    try:
        return parse(model).lower().n_comparisons
    except InputTypeError as error:
        raise InputTypeError(f"max_comparisons cannot be counted. {error}") from error


def _shares(costs: Floats, with_first_only: float, limit: float) -> Floats:
    room = limit - max(with_first_only - costs[0], 0)
    return np.asarray(costs / max(room, 1e-6 * limit))
