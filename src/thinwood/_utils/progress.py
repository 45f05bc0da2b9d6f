"""One bar of progress at a time, on standard error.

The outermost step owns the bar. A step inside another takes a share of what that one has left.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from thinwood._utils.execution import TUNING

Item = TypeVar("Item")

_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LOG_LINES = 0.25, 1.5
_LOG_SPACING = 0.04  # of the time so far, so that long work writes few lines
_WIDTH = 30


class _Wish(NamedTuple):
    is_shown: bool | None
    start: float


class Step:
    """A step is a part of the bar. Several threads may each work on one."""

    def __init__(self, description: str, parent: "Step | None" = None, share: float = 1.0) -> None:
        self.description, self.left, self.start = description, 1.0, time.monotonic()
        self.began, self.children = self.start, list[Step]()
        if parent is not None:
            self.left = share * parent.left
            parent.left -= self.left
            parent.children.append(self)

    def to_do(self, pace: float) -> float:
        """Return the share of the bar that is left. One without children is judged by its time."""
        if children := self.children.copy():
            return self.left + sum(child.to_do(pace) for child in children)
        return self.left**2 / (self.left + pace * (time.monotonic() - self.start) + 1e-30)

    def doing(self) -> str:
        return next((child.doing() for child in self.children[:1]), self.description)


_wish = ContextVar[_Wish | None]("wish_for_progress", default=None)
_step = ContextVar[Step | None]("step", default=None)


@contextmanager
def showing_progress(shown: bool | None = True) -> Iterator[None]:
    """Show progress, or do not. With None, show it in a terminal or a notebook."""
    token = _wish.set(_Wish(shown, time.monotonic()))
    # An error may leave a generator behind, with its step.
    outer = _step.get()
    try:
        yield
    finally:
        _wish.reset(token)
        _step.set(outer)


def wish_for_progress() -> bool | None:
    """Return what was passed to `showing_progress`, or None outside it."""
    wish = _wish.get()
    return None if wish is None else wish.is_shown


@contextmanager
def step(description: str = "", share: float = 1.0) -> Iterator[None]:
    """Count the work inside as this share of what the enclosing step has left."""
    wish, parent = _wish.get(), _step.get()
    if wish is None or wish.is_shown is False:
        yield
        return
    current = Step(description or (parent.description if parent else ""), parent, share)
    finished = threading.Event()
    shower = threading.Thread(target=_show, args=(current, wish, finished), daemon=True)
    if parent is None:
        shower.start()  # a thread, since a single step may take long
    _step.set(current)
    try:
        yield
    finally:
        if _step.get() is current:  # which it is not if an error has left a generator behind
            _step.set(parent)
        if parent is None:
            finished.set()
            shower.join()
        else:
            parent.children.remove(current)
            parent.start = time.monotonic()


def track(
    items: Iterable[Item], description: str, total: int, share: float = 0.1
) -> Iterator[Item]:
    """Yield `items`, which are equal parts of one step. Making each counts as its work too."""
    with step(description, share):
        remaining = iter(items)
        for n_left in range(total, 0, -1):
            with step(share=1 / n_left):
                for item in remaining:
                    yield item
                    break
        yield from remaining


def _show(root: Step, wish: _Wish, finished: threading.Event) -> None:
    if finished.wait(max(wish.start + TUNING.seconds_before_progress - time.monotonic(), 0)):
        return
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter:  # where rich would need widgets
        _write(root, finished, "\r", console.file)
    elif console.is_terminal:
        from rich.live import Live

        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as live:
            for line in _lines(root, finished, is_log=False):
                live.update(console.render_str(line, markup=False, highlight=False), refresh=True)
    elif wish.is_shown:
        _write(root, finished, "\n", console.file)


def _write(root: Step, finished: threading.Event, end: str, file: Any) -> None:
    width = 0
    for line in _lines(root, finished, is_log=end == "\n"):
        print(line.ljust(width * (end == "\r")), end=end, file=file, flush=True)
        width = max(width, len(line))
    if end == "\r":
        print(" " * width, end=end, file=file, flush=True)


def _lines(root: Step, finished: threading.Event, is_log: bool) -> Iterator[str]:
    start, done = root.began, 0.0
    while True:
        seconds = time.monotonic() - start + 1e-9
        pace = max(1 - root.to_do(0), 0.02) / seconds
        done = max(done, min(1 - root.to_do(pace), 0.999), 0.001)
        bar = "" if is_log else f"[{'#' * round(_WIDTH * done):-<{_WIDTH}}] "
        yield f"{bar}{100 * done:.1f}%, about {_rough(seconds * (1 / done - 1))} left. {root.doing()}"
        pause = max(_SECONDS_BETWEEN_LOG_LINES, _LOG_SPACING * seconds)
        if finished.wait(pause if is_log else _SECONDS_BETWEEN_DRAWINGS):
            return


def _rough(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds + 0.5:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
