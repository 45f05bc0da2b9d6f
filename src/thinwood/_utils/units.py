"""Seconds and bytes: timing a call, and writing both as people do."""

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


def byte_size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    digits = 1 if seconds >= 1e-3 else 3
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.{digits}f} ms"
