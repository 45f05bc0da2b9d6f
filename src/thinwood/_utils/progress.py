"""One bar of progress at a time, on standard error.

The outermost step owns the bar. A step inside another takes a share of what that one has left.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from thinwood._utils.execution import TUNING

Item = TypeVar("Item")

_SECONDS_IF_ASKED = 0.5  # before a bar appears on a terminal
_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LOG_LINES = 0.25, 1.5
_LOG_SPACING = 0.04  # of the time so far, so that long work writes few lines
_SECONDS_TO_COMPILE = 15
_WIDTH = 20


class _Step:
    """A step is a part of the bar. Several threads may each work on one."""

    def __init__(self, description: str, parent: "_Step | None", share: float) -> None:
        self.description, self.children, self.left = description, list[_Step](), 1.0
        self.root: _Step = self if parent is None else parent.root
        self.compiling = list[None]()  # an item for each thread that is
        if parent is not None:
            self.description, self.left = description or parent.description, share * parent.left
            parent.left -= self.left
            parent.children.append(self)

    def to_do(self) -> float:
        return self.left + sum(child.to_do() for child in self.children.copy())

    def doing(self) -> str:
        return next((child.doing() for child in self.children[:1]), self.description)


_is_shown = ContextVar[bool | None]("progress_is_shown")
_step = ContextVar[_Step | None]("step", default=None)


@contextmanager
def showing_progress(is_shown: bool | None = True) -> Iterator[None]:
    """Show progress, or do not. With None, show it only in a terminal or a notebook."""
    token, outer = _is_shown.set(None if is_shown is None else bool(is_shown)), _step.get()
    try:
        yield
    finally:
        _is_shown.reset(token)
        _step.set(outer)  # an error may have left a generator behind, with its step


def wish_for_progress() -> bool | None:
    """Return what was passed to `showing_progress`, or None outside it."""
    return _is_shown.get(None)


@contextmanager
def step(description: str = "", share: float = 1.0) -> Iterator[None]:
    """Count the work inside as this share of what the enclosing step has left."""
    if (is_shown := _is_shown.get(False)) is False:
        yield
        return
    parent, finished = _step.get(), threading.Event()
    _step.set(current := _Step(description, parent, share))
    if parent is None:  # a thread draws, since a single step may take long
        painter = threading.Thread(target=_show, args=(current, is_shown, finished), daemon=True)
        painter.start()
    try:
        yield
    finally:
        if _step.get() is current:
            _step.set(parent)
        if parent is None:
            finished.set()
            painter.join()
        else:
            parent.children.remove(current)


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


@contextmanager
def compiling() -> Iterator[None]:
    """Say that a kernel is being compiled, which tells nothing of the pace of the work."""
    root = (_step.get() or _Step("", None, 1)).root
    root.compiling.append(None)
    try:
        yield
    finally:
        root.compiling.pop()


def _show(root: _Step, is_asked: bool | None, finished: threading.Event) -> None:
    start, wait = time.monotonic(), TUNING.seconds_before_progress
    if finished.wait(min(_SECONDS_IF_ASKED, wait)):
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    is_watched = console.is_jupyter or console.is_terminal
    first_line = start + (0 if is_asked and is_watched else wait)
    lines = _lines(root, finished, start, first_line, is_log=not is_watched)
    if console.is_jupyter:  # where rich would need widgets
        _overwrite(lines, console.file)
    elif console.is_terminal and (line := next(lines, None)):
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as live:
            while line:
                live.update(console.render_str(line, markup=False, highlight=False), refresh=True)
                line = next(lines, None)
    elif is_asked:
        for line in lines:
            print(line, file=console.file, flush=True)


def _overwrite(lines: Iterator[str], file: Any) -> None:
    width = 0
    for line in lines:
        width = max(width, len(line))
        print(line.ljust(width), end="\r", file=file, flush=True)
    if width:
        print(" " * width, end="\r", file=file, flush=True)


def _lines(
    root: _Step, finished: threading.Event, start: float, next_line: float, is_log: bool
) -> Iterator[str]:
    """Yield the bar whenever it is due. Between steps it moves at the pace of the time left."""
    shown, last, compiled, logged = 0.0, start, 0.0, ""
    while not finished.is_set():
        now, done = time.monotonic(), max(1 - root.to_do(), 0.02)
        is_compiling = bool(root.compiling)
        compiled += (now - last) * is_compiling
        working = now - start - compiled
        left = working * (1 / done - 1) + 0.5
        left += is_compiling * max(_SECONDS_TO_COMPILE - compiled, 2)
        pace = (0.1 if is_compiling else 1) / (now - last + left)
        shown = min(max(shown + (1 - shown) * (now - last) * pace, done), 0.999)
        if (last := now) >= next_line:
            bar = "" if is_log else f"[{'#' * round(_WIDTH * shown):-<{_WIDTH}}] "
            doing = "Compiling, for the first run only" if is_compiling else root.doing()
            if (news := f"{int(5 * shown)} {doing}") != logged:
                yield f"{bar}{shown:.1%}, about {left // 60:.0f}:{int(left % 60):02} left. {doing}"
            logged = news * is_log
            next_line = now + is_log * max(_SECONDS_BETWEEN_LOG_LINES, _LOG_SPACING * (now - start))
        finished.wait(_SECONDS_BETWEEN_DRAWINGS)
