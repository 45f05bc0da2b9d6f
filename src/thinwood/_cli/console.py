"""What every command runs inside: its options, its output streams, threads, Dask and help.

Results go to standard output. Notes and progress go to standard error.
"""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cache, wraps
from itertools import pairwise
from typing import Any, TextIO

from typer import BadParameter
from typer.core import TyperCommand

from thinwood._cli.flags import with_flags
from thinwood._cli.options import parse_dialect
from thinwood._files.output import NO_ROOM
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, OutputError, ThinwoodError, optional, reason

_SECONDS_TO_CONNECT = 10
# Outputs and standard output report a full disk themselves, which leaves only temporary files.
_TMPDIR_ADVICE = "Free some space for temporary files, or set TMPDIR to a folder on another disk"
_HELP_SECTIONS = {
    "Input and output": "output top target out model truth id fold apply ids probabilities "
    "categories report figures force as_json help",
    "How small": "sizes size tolerance confidence max_changed max_nodes max_bytes max_latency "
    "batch_size max_comparisons max_features",
    "How it is made": "method methods bags leaf_bits learn_from container",
    "For a microcontroller": "cpu input_type layout",
    "How it is judged": "metric threshold pos_label segments each_segment rows validation "
    "weights groups repeats",
    "Training a model first": "pool pool_size task",
    "Reading tables": "kind ignore keep text missing allow_unknown separator decimal encoding "
    "header drop_rows sheet first_index absent_is_zero",
    "Running": "seed jobs scheduler",
}
_SECTION_OF = {name: title for title, names in _HELP_SECTIONS.items() for name in names.split()}
_results = ContextVar[TextIO]("results")
_parameters = ContextVar[Collection[str]]("parameters", default=())  # of the running command


def notify(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def warning_once() -> Iterator[None]:
    """Print each warning once, since a model is called many times over."""
    once = cache(notify)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: once(f"warning: {message}")
        yield


@contextmanager
def _explaining_no_room(place: object, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        place = place or error.filename or "a temporary file"
        raise OutputError(f"Cannot write {place}: {error.strerror}. {advice}.") from error


@contextmanager
def results() -> Iterator[TextIO]:
    """Yield the real standard output, even within a command."""
    with _explaining_no_room("to standard output", "Free some space"):
        yield _results.get(sys.stdout)


def show(*parts: object, sep: str = " ") -> None:
    with results() as stream:
        print(*parts, sep=sep, file=stream)


def show_summary(result: object) -> None:
    show(with_flags(str(result), _parameters.get()))


@contextmanager
def _naming_flags(parameters: Collection[str]) -> Iterator[None]:
    token = _parameters.set(parameters)
    try:
        yield
    except ThinwoodError as error:
        error.args = tuple(
            with_flags(x, parameters) if isinstance(x, str) else x for x in error.args
        )
        raise
    finally:
        _parameters.reset(token)


def print_json(figures: dict[str, Any]) -> None:
    """Print strict JSON, which has null in place of NaN and infinity."""
    show(json.dumps(json.loads(json.dumps(figures), parse_constant=lambda _: None), indent=2))


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function as Typer calls it, with --jobs and --scheduler in force.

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
        with ExitStack() as stack:
            stack.callback(_results.reset, _results.set(sys.stdout))
            stack.enter_context(_naming_flags(set(flags) - {"model", "data", "output", "table"}))
            stack.enter_context(_explaining_no_room(output, _TMPDIR_ADVICE))
            stack.enter_context(redirect_stdout(sys.stderr))  # for whatever a library prints
            if (jobs := flags.get("jobs", -1)) != -1:
                from thinwood._tables.columns import limited_threads

                stack.enter_context(limited_threads(jobs))
            for name, (make, fields) in groups.items():
                flags[name] = make(**{field: flags.pop(field) for field in fields})
            if scheduler is not None:
                stack.enter_context(_connected(scheduler))
            function(**flags)

    options = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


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

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        words = [word for arg in args for word in arg.split("=", arg.startswith("--"))]
        try:
            return super().parse_args(ctx, args)
        except BadParameter as error:
            names = error.param.opts if error.param else []
            given = [value for flag, value in pairwise(words) if flag in names]
            if not given or (
                "unable to parse" not in error.message and "is not a valid" not in error.message
            ):
                raise
            needed = (
                "a whole number, such as 10"
                if "integer" in error.message
                else "a plain number, such as 0.9"
            )
            raise InputError(f"{names[0]} is {given[-1]!r}. Pass {needed}.") from error

    def format_options(self, ctx: Any, formatter: Any) -> None:
        section_of = _SECTION_OF | ({"confidence": "Running"} if self.name == "predict" else {})
        if self.name == "diff":
            section_of |= dict.fromkeys(
                ["max_changed", "tolerance", "confidence"], "How it is judged"
            )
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
