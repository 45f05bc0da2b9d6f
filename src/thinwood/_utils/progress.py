"""Progress bars. The library is silent; the command line turns them on, on standard error."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_LOG_LINES = 10.0
_shown = ContextVar("progress_shown", default=False)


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
    last_shown = time.monotonic()
    try:
        for done, item in enumerate(items, start=1):
            yield item
            bar.advance(task)
            waited = time.monotonic() - last_shown
            if console.is_terminal and waited > _SECONDS_BEFORE_A_BAR:
                bar.start()
            elif waited > _SECONDS_BETWEEN_LOG_LINES:
                console.print(f"{description}: {done:,} of {total:,}", markup=False)
                last_shown = time.monotonic()
    finally:
        if console.is_terminal:
            bar.stop()
