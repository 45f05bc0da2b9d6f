"""The command line. Commands import the library when they run, so that --help is instant."""

import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import thinwood
from thinwood._cli.console import GroupedCommand, as_command, notify, results, warning_once
from thinwood._cli.demo import demo
from thinwood._cli.diff import diff
from thinwood._cli.experiments import compare, reproduce
from thinwood._cli.fetch import fetch
from thinwood._cli.inspect import inspect
from thinwood._cli.select import select
from thinwood._cli.serving import export, predict
from thinwood._cli.shrink import compress, prune
from thinwood._files.output import Stopped, stopping_on_signals
from thinwood._utils.errors import ThinwoodError
from thinwood._utils.progress import showing_progress

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command, _summary in (
    (demo, "Shrink a real forest, and print its size, speed and score."),
    (prune, "Keep only some of a model's trees."),
    (compress, "Replace a model's trees with a few small ones."),
    (export, "Write a model as source code, SQL or ONNX."),
    (diff, "Compare any two models on the same rows."),
    (select, "Choose and blend models from their saved predictions."),
    (predict, "Predict each row of a table with a saved model."),
    (inspect, "Show how a table is read."),
    (compare, "Compare pruning methods on tables."),
    (fetch, "Download the data sets of the papers and the benchmarks."),
):
    app.command(short_help=_summary, cls=GroupedCommand)(as_command(_command))
app.add_typer(reproduce, name="reproduce")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"thinwood {thinwood.__version__}")
        raise typer.Exit


@app.callback()
def _thinwood(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Make a trained ensemble far smaller and faster, with an honest account of what was lost."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in a line or two on standard error, and status 2."""
    try:
        with stopping_on_signals(), showing_progress(), warning_once(), results():
            try:
                app(arguments, prog_name="thinwood")
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()  # here, since a failure on the way out prints a traceback
    except Stopped as stop:
        _end(f"Stopped by {stop}. No file is left half written.", 128 + stop.number)
    except BrokenPipeError:  # the reader has had enough, as head soon has
        _end(None, 1)
    except (ThinwoodError, OSError) as error:
        _end(f"error: {error}", 2)
    except MemoryError:
        _end("error: Out of memory. Use fewer rows or trees, or a machine with more.", 2)


def _end(message: str | None, status: int) -> NoReturn:
    with suppress(OSError):
        if message is not None:
            notify(message)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # or Python would try again as it exits, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
