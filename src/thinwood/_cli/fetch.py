"""`thinwood fetch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from thinwood._cli.console import notify, show
from thinwood._cli.options import parse_list, takes
from thinwood._files.output import check_folder
from thinwood._utils.errors import InputError, ThinwoodError

_DATASETS_HELP = "Only these data sets, or these groups: walsh, uci, large, regression."


def fetch(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write GROUP/NAME.csv.gz.")],
    datasets: Annotated[str | None, takes("A,B", _DATASETS_HELP)] = None,
) -> None:
    """Download, prepare and verify the public data sets of the papers and the benchmarks.

    Pass DIR as --data-dir afterwards. A file that is already there and right is kept.

    \b
    Example:
      thinwood fetch data --datasets walsh,adult
    """
    from thinwood._experiments.catalogue import find_sources

    sources, failures = find_sources(parse_list(datasets)), {}
    check_folder(folder)
    for source in sources:
        try:
            done = "Wrote" if source.fetch(folder) else "Kept"
        except (ThinwoodError, OSError) as error:
            failures[source.name] = error
            notify(f"Could not fetch {source.name}.")
        else:
            notify(f"{done} {source.path_in(folder)} ({source.credit}).")
    show(f"Data sets ready in {folder}: {len(sources) - len(failures)} of {len(sources)}.")
    if failures:
        reasons = "".join(f"  {name}: {error}\n" for name, error in failures.items())
        raise InputError(
            f"These data sets could not be fetched.\n{reasons}"
            f"To try them again, pass --datasets {','.join(failures)}"
        )
