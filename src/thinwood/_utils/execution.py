"""Running long work: sharing it among threads, showing its progress, and timing it.

The threads are plain ones, because kernels release the GIL. Progress goes to standard error.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

Item = TypeVar("Item")
Part = TypeVar("Part")

_SECONDS_BEFORE_A_BAR, _SECONDS_BETWEEN_LOG_LINES = 0.5, 10.0
_worker = threading.local()  # in a thread of `in_order`, it holds the event `is_abandoned`
_shown = ContextVar("progress_shown", default=False)


@dataclass(slots=True)
class Tuning:
    """These sizes say how work is divided and watched. They move results only by rounding."""

    block_bytes: int = 32 * 2**20  # of members' outputs
    cache_bytes: int = 512 * 2**20  # of the blocks that are kept
    bytes_worth_a_thread: int = 2**21  # reading fewer takes no longer than waking one
    seconds_before_a_log_line: float = 3.0
    most_timings: int = 25


TUNING = Tuning()


def in_parts(
    work: Callable[[int, int], Part], n_items: int, n_threads: int, n_bytes: int
) -> list[Part]:
    """Run ``work(start, stop)``, which reads `n_bytes` in all, on spans that cover the items.

    The spans depend on `n_threads`, so what is made of them must not.
    """
    # Ctrl-C reaches only the main thread, so a long step learns of it here.
    if hasattr(_worker, "is_abandoned") and _worker.is_abandoned.is_set():
        from concurrent.futures import CancelledError

        raise CancelledError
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


def in_order(work: Callable[[Item], Part], items: Sequence[Item], n_threads: int) -> Iterator[Part]:
    """Map long steps lazily among threads. Only a few results wait in memory to be taken."""
    if min(n_threads, len(items)) <= 1:
        yield from map(work, items)
        return
    # These are not the helpers: `work` may call `in_parts`, and `n_threads` is a limit.
    is_abandoned, started = threading.Event(), deque[Any]()
    threads = _executor(n_threads, setattr, (_worker, "is_abandoned", is_abandoned))
    try:
        for item in items:
            started.append(threads.submit(work, item))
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
def showing_progress(shown: bool = True) -> Iterator[None]:
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items`. Slow work draws a bar on a terminal, and writes plain lines to a log."""
    if not _shown.get():
        yield from items
        return

    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total)
    finished = threading.Event()

    def show() -> None:
        """Report from a thread, since a single item may take long."""
        wait = _SECONDS_BEFORE_A_BAR if console.is_terminal else TUNING.seconds_before_a_log_line
        while not finished.wait(wait):
            if console.is_terminal:
                bar.start()
                break
            done, wait = bar.tasks[0].completed, _SECONDS_BETWEEN_LOG_LINES
            console.print(f"{description}: {done:,.0f} of {total:,}", markup=False)

    shower = threading.Thread(target=show, daemon=True)
    shower.start()
    try:
        for item in items:
            yield item
            bar.advance(task)
    finally:
        finished.set()
        shower.join()
        if console.is_terminal:
            bar.stop()


def median_seconds(action: Callable[[], object], patience: float = 0.3) -> float:
    """Return the median time of at least three runs, and of more within `patience` seconds."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < patience and len(times) < TUNING.most_timings):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]
