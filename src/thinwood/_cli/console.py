"""What every command runs inside: its options, its output streams, threads, Dask and help.

Results go to standard output. Notes and progress go to standard error.
"""

import inspect
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, TextIO

from typer.core import TyperCommand

from thinwood._cli.options import parse_dialect
from thinwood._files.output import NO_ROOM
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, OutputError, optional, reason

_SECONDS_TO_CONNECT = 10


_HELP_SECTIONS = {
    "Input and output": "output target out model truth id fold apply ids probabilities categories "
    "report figures force as_json help",
    "How small": "sizes size tolerance confidence max_changed max_nodes max_bytes max_latency "
    "batch_size",
    "How it is made": "method methods bags leaf_bits learn_from container",
    "How it is judged": "metric threshold pos_label segments rows validation weights groups "
    "repeats",
    "Training a model first": "pool pool_size task",
    "Reading tables": "kind ignore keep text missing allow_unknown separator decimal encoding "
    "header drop_rows sheet first_index absent_is_zero",
    "Running": "seed jobs scheduler",
}
_SECTION_OF = {name: title for title, names in _HELP_SECTIONS.items() for name in names.split()}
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
def _only_results(output: Path | None) -> Iterator[None]:
    """Sends whatever a library or a verbose model prints to standard error."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        # Outputs and standard output name themselves, so this was a temporary file.
        raise OutputError(
            f"Cannot write {output or error.filename or 'a temporary file'}: {error.strerror}. "
            "Free some space for temporary files, or set TMPDIR to a folder on another disk."
        ) from error
    finally:
        _results.reset(token)


@contextmanager
def results() -> Iterator[TextIO]:
    """Yields the real standard output, even within `_only_results`."""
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


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Returns the function as Typer calls it, with --jobs and --scheduler in force.

    A parameter whose type is a dataclass stands for a group of options, one for each field.
    """
    groups, options = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(function).parameters.items():
        if is_dataclass(parameter.annotation):
            make: Any = parse_dialect if parameter.annotation is Dialect else parameter.annotation
            fields = inspect.signature(make).parameters
            groups[name] = make, list(fields)
            options += fields.values()
        else:
            options.append(parameter)

    @wraps(function)
    def run(**flags: Any) -> None:
        output, scheduler = flags.get("output") or flags.get("out"), flags.get("scheduler")
        with _only_results(output), _limited_threads(flags.get("jobs", -1)):
            for name, (make, fields) in groups.items():
                flags[name] = make(**{field: flags.pop(field) for field in fields})
            with nullcontext() if scheduler is None else _connected(scheduler):
                function(**flags)

    options = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _limited_threads(jobs: int) -> AbstractContextManager[None]:
    if jobs == -1:
        return nullcontext()
    from thinwood._tables.columns import limited_threads

    return limited_threads(jobs)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    distributed = optional("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {reason(error)}. Check --scheduler."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers. Start some first.")
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(
                "Workers died again and again on one task. They may lack memory: write smaller "
                "Parquet files, or give them more."
            ) from error


class GroupedCommand(TyperCommand):
    """A command whose help has sections. Typer's panels need Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        section_of = _SECTION_OF | ({"confidence": "Running"} if self.name == "predict" else {})
        records = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *_HELP_SECTIONS)}
        for argument in self.params:
            if argument.param_type_name == "argument":
                sections["Arguments"].append(records.pop(argument.name))
        for name in dict.fromkeys([*section_of, *records]):
            if name in records:
                sections[section_of.get(name or "", "Input and output")].append(records[name])
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)
