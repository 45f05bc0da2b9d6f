"""Results go to standard output; notes and progress go to standard error."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from thinwood._files.output import NO_ROOM
from thinwood._utils.errors import OutputError

if TYPE_CHECKING:
    from thinwood._experiments.folder import Outcome

_results = ContextVar[TextIO]("results")


def notify(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def warning_once() -> Iterator[None]:
    """A model is called many times over, and would repeat each of its warnings."""
    once = cache(notify)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: once(f"warning: {message}")
        yield


def only_results(command: Callable[..., None]) -> Callable[..., None]:
    """Whatever a library or a verbose model prints during the command goes to standard error."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        token = _results.set(sys.stdout)
        try:
            with redirect_stdout(sys.stderr):
                command(**arguments)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            # Outputs and standard output name themselves, so this was a temporary file.
            output = arguments.get("output") or arguments.get("out")
            raise OutputError(
                f"Cannot write {output or error.filename or 'a temporary file'}: {error.strerror}. "
                "Free some space for temporary files, or set TMPDIR to a folder on another disk."
            ) from error
        finally:
            _results.reset(token)

    return run


@contextmanager
def results() -> Iterator[TextIO]:
    """Standard output itself."""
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


def print_outcome(outcome: "Outcome", out: Path, as_json: bool) -> None:
    table = outcome.table.reset_index()
    for remark in outcome.remarks:
        notify(remark)
    if as_json:
        rows = json.loads(table.to_json(orient="records", double_precision=15))
        files = [str(out / name) for name in outcome.files]
        print_json({"table": rows, "findings": outcome.findings, "files": files})
        return
    show(str(outcome))
    notify(f"Wrote {', '.join(outcome.files)} to {out}.")


def _finite(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
