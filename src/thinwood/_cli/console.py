"""Results go to standard output; notes and progress go to standard error."""

import json
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from thinwood._files.output import NO_ROOM
from thinwood._utils.errors import OutputError

_results = ContextVar[TextIO]("results")


def notify(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def warning_once() -> Iterator[None]:
    """Prints each warning once, since a model is called many times over."""
    once = cache(notify)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: once(f"warning: {message}")
        yield


@contextmanager
def only_results(output: Path | None) -> Iterator[None]:
    """Sends whatever a library or a verbose model prints to standard error."""
    token = _results.set(sys.stdout)
    # Outputs and standard output name themselves, so any other full file is a temporary one.
    advice = "Free some space for temporary files, or set TMPDIR to a folder on another disk."
    try:
        with redirect_stdout(sys.stderr):
            yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        name = output or error.filename or "a temporary file"
        raise OutputError(f"Cannot write {name}: {error.strerror}. {advice}") from error
    finally:
        _results.reset(token)


@contextmanager
def results() -> Iterator[TextIO]:
    """Yields the real standard output, even within `only_results`."""
    try:
        yield _results.get(sys.stdout)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OutputError(
            f"Cannot write to standard output: {error.strerror}. Free some space."
        ) from error


def show(*parts: object, sep: str = " ") -> None:
    with results() as stream:
        print(*parts, sep=sep, file=stream)


def print_json(figures: dict[str, Any]) -> None:
    show(json.dumps(_finite(figures), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    """Returns the value with None for NaN and infinity, which strict JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
