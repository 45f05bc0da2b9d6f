"""Progress. It goes to standard error, from the command line and while a result is printed."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BEFORE_A_LOG_LINE, _SECONDS_BETWEEN_LOG_LINES = 3.0, 10.0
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
    finished = threading.Event()

    def show() -> None:
        """From a thread, since a single item may take long."""
        wait = _SECONDS_BEFORE_A_BAR if console.is_terminal else _SECONDS_BEFORE_A_LOG_LINE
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
