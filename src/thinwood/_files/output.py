"""Output files appear whole or not at all, and never in place of an input."""

import errno
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from thinwood._utils.errors import InputError, OutputError, reason

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Find out before the long work that its results can be written."""
    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        try:
            _check_replaceable(path, taken)
            _probe(_real(path))
        except OSError as error:
            raise InputError(_cannot_write(path, error)) from error
        taken.append(path)


def check_folder(folder: Path) -> None:
    """The same for a folder of outputs, which need not exist yet and is not made here."""
    try:
        real = _real(folder)
        _probe(next(place for place in (real, *real.parents) if place.exists()) / "probe")
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose a writable folder with room."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once the block has ended without an error."""
    try:
        _check_replaceable(path, [])
        real = _real(path)
        with scratch_beside(real) as scratch:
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
    with scratch_beside(path) as scratch:
        scratch.write_bytes(b"\0")  # a full disk may still have room for an empty file


def _real(path: Path) -> Path:
    """Behind any links. `Path.resolve` raises a RuntimeError on a loop of them."""
    return Path(os.path.realpath(path))


def _cannot_write(path: Path, error: OSError) -> str:
    advice = "Choose an existing, writable folder"
    if error.errno in NO_ROOM:
        advice = "Free some space, or write to another disk"
    return f"Cannot write {path}: {error.strerror or reason(error)}. {advice}."


if sys.platform != "win32":
    import fcntl

_PATTERN = f".partial-{'[0-9a-f]' * 8}-*"


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new, empty file that is gone after the block."""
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
    for scratch in folder.glob(_PATTERN):
        with suppress(OSError), ExitStack() as held:
            file = os.open(scratch, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            held.callback(os.close, file)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            scratch.unlink()
