"""Signals as an exception, so that a command removes its scratch files and workers as it ends."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which typer hides and some of scikit-learn's fits carry on after."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """After Ctrl-C, `kill` or a closed terminal, the block ends in `Stopped` and nothing else."""
    came: list[int] = []
    report = sys.unraisablehook

    def stop(number: int, frame: object) -> None:
        came.append(number)
        raise Stopped(number)

    def stop_again(lost: Any) -> None:
        """An exception cannot leave a destructor or a callback from C, as numba has many of."""
        if isinstance(lost.exc_value, Stopped):
            timer = threading.Timer(0.05, os.kill, (os.getpid(), lost.exc_value.number))
            timer.daemon = True
            timer.start()
        else:
            report(lost)

    # One that is ignored already, as under nohup, stays so.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    sys.unraisablehook = stop_again
    try:
        with _handling(heeded, stop):
            yield
    finally:
        sys.unraisablehook = report
        if came:  # an import or a library may have turned it into another error
            for number in heeded:
                signal.signal(number, signal.SIG_DFL)
            raise Stopped(came[0])


@contextmanager
def starting_deaf_workers() -> Iterator[None]:
    """Processes started here ignore Ctrl-C, at which each would print a traceback."""
    with _handling([signal.SIGINT], signal.SIG_IGN):
        yield


@contextmanager
def _handling(numbers: list[Any], handler: Any) -> Iterator[None]:
    may_set = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if may_set}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
