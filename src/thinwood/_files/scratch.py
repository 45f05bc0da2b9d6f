"""Hidden files beside an output. One that a killed process left is removed by the next to write.

A writer holds a lock on its file, which the system drops however the process ends. Unlike a process
number in the name, that also works between containers that share a folder.
"""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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
