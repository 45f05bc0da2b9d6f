"""Running long work: sharing it among threads, and timing it.

The threads are plain ones, because kernels release the GIL.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

Item = TypeVar("Item")
Part = TypeVar("Part")

_worker = threading.local()  # in a thread of `in_order`, it holds the event `is_abandoned`
_blas_lock, _blas_limit, _blas_callers = threading.Lock(), ExitStack(), list[None]()


@dataclass(slots=True)
class Tuning:
    """These sizes say how work is divided and watched. They move results only by rounding."""

    block_bytes: int = 32 * 2**20  # of members' outputs
    cache_bytes: int = 512 * 2**20  # of the blocks that are kept
    bytes_worth_a_thread: int = 2**21  # reading fewer takes no longer than waking one
    seconds_before_progress: float = 3.0
    most_timings: int = 25


TUNING = Tuning()


def in_parts(
    work: Callable[[int, int], Part], n_items: int, n_threads: int, n_bytes: int
) -> list[Part]:
    """Run ``work(start, stop)``, which reads `n_bytes` in all, on spans that cover the items.

    The spans depend on `n_threads`, so what is made of them must not.
    """
    _stop_if_abandoned()
    n_parts = min(n_threads, n_items, n_bytes // TUNING.bytes_worth_a_thread)
    if n_parts <= 1:
        return [work(0, n_items)]
    first, *spans = pairwise(n_items * part // n_parts for part in range(n_parts + 1))
    others = [_helpers(os.getpid()).submit(work, *span) for span in spans]
    parts = [work(*first)]
    for other, span in zip(others, spans, strict=True):
        # On a busy machine a helper may not have begun, and waiting for it would be slower.
        parts.append(work(*span) if other.cancel() else other.result())
    return parts


def together(work: Callable[[int], bool], n_threads: int) -> None:
    """Call ``work(thread)`` in so many threads, again and again until it returns True.

    The threads share out the work by themselves, and this one must be able to do it all.
    """

    def keep_on(thread: int) -> None:
        while not work(thread):
            _stop_if_abandoned()
            time.sleep(0)  # it may be waiting for a thread that has no core

    others = [_helpers(os.getpid()).submit(keep_on, thread) for thread in range(1, n_threads)]
    keep_on(0)
    for other in others:
        if not other.cancel():
            other.result()


def _stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, so a long step learns of it here."""
    if hasattr(_worker, "is_abandoned") and _worker.is_abandoned.is_set():
        from concurrent.futures import CancelledError

        raise CancelledError


def in_order(work: Callable[[Item], Part], items: Sequence[Item], n_threads: int) -> Iterator[Part]:
    """Map long steps lazily among threads. Only a few results wait in memory to be taken."""
    if min(n_threads, len(items)) <= 1:
        yield from map(work, items)
        return
    from sklearn import config_context, get_config

    config = get_config()

    def as_here(item: Item) -> Part:
        """A new thread inherits neither scikit-learn's settings nor the bar of progress."""
        with config_context(**config):
            return work(item)

    # These are not the helpers: `work` may call `in_parts`, and `n_threads` is a limit.
    is_abandoned, started = threading.Event(), deque[Any]()
    threads = _executor(n_threads, setattr, (_worker, "is_abandoned", is_abandoned))
    try:
        for item in items:
            started.append(threads.submit(copy_context().run, as_here, item))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        is_abandoned.set()
        threads.shutdown(wait=False, cancel_futures=True)


@cache
def _helpers(process: int) -> Any:
    """Return this process's threads, which are kept as a step may be shorter than their start."""
    return _executor(os.cpu_count())


def _executor(n_threads: int | None, *initializer: Any) -> Any:
    from concurrent.futures import ThreadPoolExecutor  # here, so that `--help` starts without it

    return ThreadPoolExecutor(n_threads, "thinwood", *initializer)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, since how it shares out a sum changes the last bits."""
    with _blas_lock:
        # The limit is the whole process's, so the first call sets it and the last one lifts it.
        if not _blas_callers:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_callers.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_callers.pop()
            if not _blas_callers:
                _blas_limit.close()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # which is slow to make


def median_seconds(action: Callable[[], object], patience: float = 0.3) -> float:
    """Return the median time of at least three runs, and of more within `patience` seconds."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < patience and len(times) < TUNING.most_timings):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]
