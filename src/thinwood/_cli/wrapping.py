"""The options that say how tables are read. Every command that reads one takes them all."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from thinwood._cli.options import parse_list
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, optional, reason

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MOST_DROPPED = 100_000


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def _dialect(
    ignore: Annotated[str | None, _option("A,B", "Columns to leave out, such as an id.")] = None,
    keep: Annotated[str | None, _option("A,B", "Columns to use though they look like ids.")] = None,
    text: Annotated[str | None, _option("A,B", "Columns of categories, however they look.")] = None,
    missing: Annotated[
        str | None, _option("A,B", "More marks for a missing cell, such as -.")
    ] = None,
    allow_unknown: Annotated[
        str | None, _option("A,B", "Columns that may be empty, or mostly new to the model.")
    ] = None,
    separator: Annotated[
        str | None, _option("CHAR", "Between cells: a character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, _option("MARK", "The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, _option("NAME", "Of the text, such as cp1251.")] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether a row names the columns.", show_default=False),
    ] = None,
    drop_rows: Annotated[
        str | None, _option("2,5-7,last", "Rows that are no data, as a spreadsheet numbers them.")
    ] = None,
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None,
    first_index: Annotated[
        int | None, Option(metavar="0|1", min=0, max=1, help="Of a libsvm file's features.")
    ] = None,
    absent_is_zero: Annotated[
        bool, Option("--absent-is-zero", help="In libsvm, for a booster trained on dense rows.")
    ] = False,
) -> Dialect:
    separator = _SEPARATORS.get(separator or "", separator)
    if separator is not None and (
        len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'
    ):
        raise InputError(f"--separator is {separator!r}. Pass one character, tab or space.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}. Pass a point or a comma.")
    return Dialect(
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        drop_rows=_rows(drop_rows),
        sheet=sheet,
        first_index=first_index,
        absent_is_zero=absent_is_zero,
        missing=tuple(parse_list(missing)),
        text=tuple(parse_list(text)),
        ignore=tuple(parse_list(ignore)),
        keep=tuple(parse_list(keep)),
        allow_unknown=tuple(parse_list(allow_unknown)),
    )


def limits_threads(command: Callable[..., None]) -> Callable[..., None]:
    """The command's tables are read on no more threads than its argument `jobs` allows."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        if (jobs := arguments.get("jobs", -1)) == -1:
            return command(**arguments)
        from joblib import effective_n_jobs

        from thinwood._tables.columns import limited_threads
        from thinwood._utils.checks import check_jobs

        with limited_threads(effective_n_jobs(check_jobs(jobs))):
            return command(**arguments)

    return run


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """The command's parameter `dialect` becomes the options that make one."""
    own, shared = inspect.signature(command), inspect.signature(_dialect).parameters

    @limits_threads
    @wraps(command)
    def run(**arguments: Any) -> None:
        command(dialect=_dialect(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [one for one in own.parameters.values() if one.name != "dialect"] + list(
        shared.values()
    )
    run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _rows(text: str | None) -> frozenset[int]:
    rows = set[int]()
    for item in parse_list(text):
        span = re.fullmatch(r"([1-9][0-9]{0,11})(?:-([0-9]{1,12}))?", item)
        numbers = (
            range(int(span[1]), int(span[2] or span[1]) + 1) if span else [-1] * (item == "last")
        )
        if not 0 < len(numbers) <= _MOST_DROPPED:
            raise InputError(f"--drop-rows has {item!r}. Pass rows from 1 up, such as 2,5-7,last.")
        rows.update(numbers)
    return frozenset(rows)


_SECONDS_TO_CONNECT = 10


def on_a_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """The command runs with a client of its argument `scheduler`, if that is given."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with _connected(arguments["scheduler"]):
            command(**arguments)

    return run


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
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


GROUPS = {
    "Input and output": "output out target model categories truth id fold apply ids report figures "
    "force as_json help",
    "How small": "size sizes tolerance max_changed confidence max_nodes max_bytes max_latency "
    "batch_size",
    "How it is made": "method methods bags learn_from container leaf_bits",
    "How it is judged": "metric validation rows threshold pos_label segments weights groups "
    "repeats",
    "Training a model first": "pool pool_size task",
    "Reading tables": "kind ignore keep text missing allow_unknown separator decimal encoding "
    "header drop_rows sheet first_index absent_is_zero",
    "Running": "seed jobs scheduler",
}
_GROUP_OF = {name: title for title, names in GROUPS.items() for name in names.split()}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        first = next(iter(GROUPS))
        group_of = _GROUP_OF | ({"confidence": "Running"} if self.name == "predict" else {})
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *GROUPS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                title = group_of.get(parameter.name or "", first) if is_option else "Arguments"
                sections[title].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
