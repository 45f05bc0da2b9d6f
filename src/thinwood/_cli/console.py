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

if TYPE_CHECKING:
    from thinwood._experiments.outcome import Outcome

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
        finally:
            _results.reset(token)

    return run


def results() -> TextIO:
    """Standard output itself."""
    return _results.get(sys.stdout)


def show(*parts: object, sep: str = " ") -> None:
    print(*parts, sep=sep, file=results())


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
