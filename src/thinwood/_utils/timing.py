"""Timing a call."""

import time
from collections.abc import Callable

_MOST_TIMINGS = 25


def median_seconds(action: Callable[[], object], patience: float = 0.3) -> float:
    """The median time of at least three runs, and of more within `patience` seconds."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < patience and len(times) < _MOST_TIMINGS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]
