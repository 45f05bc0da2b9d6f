"""Output files appear whole or not at all, even after a signal, and never replace an input."""

import errno
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from thinwood._utils.errors import InputError, OutputError, reason

if sys.platform != "win32":
    import fcntl

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SCRATCH_NAMES = f".partial-{'[0-9a-f]' * 8}-*"
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Checks, before any long work, that the outputs can be written."""
    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        try:
            _check_replaceable(path, taken)
            _probe(_real(path))
        except OSError as error:
            raise InputError(_cannot_write(path, error)) from error
        taken.append(path)


def check_folder(folder: Path) -> None:
    """Check that a folder of outputs can be written. It need not exist, and is not made."""
    try:
        real = _real(folder)
        _probe(next(place for place in (real, *real.parents) if place.exists()) / "probe")
    except OSError as error:
        advice = "Choose a writable folder with room"
        raise InputError(f"Cannot write in {folder}: {error.strerror}. {advice}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which replaces `path` if the block ends without an error."""
    try:
        _check_replaceable(path, [])
        real = _real(path)
        with _scratch_beside(real) as scratch:
            if real.exists():  # before any content, which may be private
                scratch.chmod(real.stat().st_mode | 0o600)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(real)
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(_cannot_write(path, error)) from error


def _check_replaceable(path: Path, taken: list[Path]) -> None:
    exists = path.exists()
    for other in taken:
        both_exist = exists and os.path.exists(other)  # noqa: PTH110 (this one never raises)
        if path.samefile(other) if both_exist else _real(path) == _real(other):
            raise InputError(
                f"The output {path} would replace {other}, which this command also uses. "
                "Choose another name."
            )
    if exists and not path.is_file():
        raise InputError(f"The output {path} is a folder or a device. Name a file.")
    # Renaming over a file ignores its permissions, and so does root.
    if exists and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"The output {path} is read-only. Make it writable, or name another file.")


def _probe(path: Path) -> None:
    with _scratch_beside(path) as scratch:
        scratch.write_bytes(b"\0")  # a full disk may still have room for an empty file


def _real(path: Path) -> Path:
    """Return the path behind any links. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(path))


def _cannot_write(path: Path, error: OSError) -> str:
    advice = "Choose an existing, writable folder"
    if error.errno in NO_ROOM:
        advice = "Free some space, or write to another disk"
    return f"Cannot write {path}: {error.strerror or reason(error)}. {advice}."


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden, empty file that is gone after the block.

    Its writer holds a lock, which the system drops however the process ends. So the next writer
    can remove what a killed one left, even from another container that shares the folder.
    """
    _clear_abandoned(path.parent)
    # The name keeps its ending, from which writers take the format and the compression.
    scratch = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-50:]}")
    with ExitStack() as held:
        try:
            scratch.touch(exist_ok=False)
            if sys.platform != "win32":  # where an open file cannot be renamed
                file = held.enter_context(scratch.open("ab"))
                with suppress(OSError):  # without locks, nobody can take it for abandoned either
                    fcntl.flock(file, fcntl.LOCK_EX)
            yield scratch
        finally:
            with suppress(OSError):
                scratch.unlink()


def _clear_abandoned(folder: Path) -> None:
    if sys.platform == "win32":
        return
    for scratch in folder.glob(_SCRATCH_NAMES):
        with suppress(OSError), ExitStack() as held:
            file = os.open(scratch, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            held.callback(os.close, file)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            scratch.unlink()


class Stopped(BaseException):
    """A signal came. Typer would hide a KeyboardInterrupt, and some fits carry on after one."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """End the block in `Stopped` after Ctrl-C, `kill` or a closed terminal."""
    came: list[int] = []
    report = sys.unraisablehook

    def stop(number: int, frame: object) -> None:
        came.append(number)
        raise Stopped(number)

    def stop_again(lost: Any) -> None:
        """Send the signal again if `Stopped` was lost in a destructor or a callback from C."""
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


def starting_deaf_workers() -> AbstractContextManager[None]:
    """Processes started here ignore Ctrl-C, at which each would print a traceback."""
    return _handling([signal.SIGINT], signal.SIG_IGN)


@contextmanager
def _handling(numbers: list[Any], handler: Any) -> Iterator[None]:
    may_set = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if may_set}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
