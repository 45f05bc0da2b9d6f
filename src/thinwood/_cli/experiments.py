"""`thinwood compare` and `thinwood reproduce`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from thinwood._cli import options
from thinwood._cli.console import GroupedCommand, as_command, notify, print_json, show
from thinwood._cli.options import takes
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError

if TYPE_CHECKING:
    from thinwood._experiments.folder import Outcome, Reproduction

_DATA_DIR_HELP = "A folder from thinwood fetch, or of NAME.csv files; by default, sets are fetched."
_METRIC_HELP = "Any that prune takes; by default the error of the majority vote, or rmse."

reproduce = Typer(help="Regenerate a paper's tables and figures.", no_args_is_help=True)


@dataclass(frozen=True)
class PaperOptions:
    """The options that the reproductions of both papers share."""

    out: options.Out
    data_dir: Annotated[Path | None, takes("DIR", _DATA_DIR_HELP)] = None
    datasets: Annotated[str | None, takes("A,B", "Only these data sets.")] = None
    repeats: options.Repeats = 50
    methods: Annotated[
        str | None, takes("A,B", "Set these beside the paper's: names, or your own MODULE:CLASS.")
    ] = None
    figures: options.Figures = None
    seed: options.Seed = 0
    jobs: options.Jobs = -1
    scheduler: options.Scheduler = None
    as_json: options.Json = False

    def request(self) -> "Reproduction":
        from thinwood._cli.resolving import find_methods
        from thinwood._experiments.figures import check_formats
        from thinwood._experiments.folder import Reproduction

        names, methods = options.parse_list(self.datasets), find_methods(self.methods)
        formats = check_formats(options.parse_list(self.figures))
        study = self.data_dir, names, self.repeats, methods
        return Reproduction(self.out, *study, formats, self.seed, self.jobs, notify)


@reproduce.command(cls=GroupedCommand)
@as_command
def walsh(
    flags: PaperOptions,
    nodes: Annotated[str, takes("3,4", "Add networks of so many hidden nodes.")] = "",
    splits: Annotated[
        str, takes("20,30,40", "Add runs that train on these percentages of the rows.")
    ] = "",
    small_pool: Annotated[bool, Option("--small-pool", help="Add the pool of 100.")] = False,
    fresh_bayes: Annotated[
        bool, Option("--fresh-bayes", help="Estimate Bayes errors in place of using the paper's.")
    ] = False,
    readings: Annotated[
        bool,
        Option(
            "--readings", help="Add other readings of REP and MDP, and pruning on validation rows."
        ),
    ] = False,
    everything: Annotated[bool, Option("--all", help="Add everything in the paper.")] = False,
) -> None:
    """Windeatt & Zor (2013): Tables I and II, and Figures 1 to 4.

    \b
    Example:
      thinwood reproduce walsh --repeats 5 --out walsh
    """
    from thinwood._experiments.walsh import reproduce_walsh
    from thinwood._experiments.walsh_protocol import Setting

    if everything:
        nodes, splits, small_pool, fresh_bayes = f"3,4,{nodes}", f"20,30,40,{splits}", True, True
    settings = [
        *(Setting(nodes=n) for n in _parse_counts(nodes, "--nodes", 1, 50)),
        *(Setting(train_percent=p) for p in _parse_counts(splits, "--splits", 10, 90)),
        *([Setting(pool_size=100)] if small_pool else []),
    ]
    outcome = reproduce_walsh(flags.request(), settings, fresh_bayes, readings)
    _print_outcome(outcome, flags.out, flags.as_json)


@reproduce.command(cls=GroupedCommand)
@as_command
def epic(
    flags: PaperOptions,
    unpruned: Annotated[bool, Option("--unpruned", help="Bag unpruned C4.5 trees.")] = False,
) -> None:
    """Lu and others (2010): error curves and the table.

    \b
    Example:
      thinwood reproduce epic --datasets glass,car --repeats 5 --out epic
    """
    from thinwood._experiments.epic import reproduce_epic

    _print_outcome(reproduce_epic(flags.request(), not unpruned), flags.out, flags.as_json)


def compare(
    dialect: Dialect,
    data: Annotated[list[Path], Argument(metavar="DATA", help="Tables, one for each data set.")],
    target: options.Target,
    out: options.Out,
    pool: Annotated[
        str, takes("KIND", "forest, c45, or mlp: the Walsh paper's weak networks.")
    ] = "forest",
    pool_size: options.PoolSize = 200,
    methods: Annotated[
        str, takes("A,B", f"Any of {options.METHODS}; or all. {options.SETTINGS}")
    ] = "auto,epic,w2p,w1p,oo,mdp,rep,obp",
    sizes: Annotated[
        str | None, takes("10,0.15", "Counts or fractions; by default 2.5% to 50%.")
    ] = None,
    size: Annotated[
        str | None, takes("K", "The size at which methods are ranked; by default near 15%.")
    ] = None,
    metric: Annotated[str | None, takes("NAME", _METRIC_HELP)] = None,
    task: Annotated[
        str, takes("KIND", "classification, regression, or auto: that of the metric.")
    ] = "auto",
    groups: options.Groups = None,
    repeats: options.Repeats = 3,
    figures: options.Figures = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Compare methods on tables, with training, selection and test rows kept apart.

    \b
    Example:
      thinwood compare a.csv b.csv --target label --methods epic,w2p --out study
    """
    from thinwood._cli.resolving import find_methods, find_metric
    from thinwood._experiments.compare import compare as experiment
    from thinwood._experiments.pools import check_pool
    from thinwood._metrics.registry import task_for
    from thinwood._tables.table_reader import TableReader

    check_pool(pool)
    wanted: dict[str, Any] = find_methods(methods)
    if "fair" in options.parse_list(methods):
        wanted["fair"] = "fair"
    scorer, datasets = find_metric(metric), {}
    task = task_for(task, scorer, "classification")
    for path in data:
        if (name := path.name.lstrip(".").partition(".")[0]) in datasets:
            raise InputError(f"Two of the tables would be called {name!r}. Rename {path}.")
        rows = TableReader(dialect, notify, target, groups=groups).to_train_on(path, task)
        datasets[name] = rows.X, rows.y, rows.groups
    result = experiment(
        datasets,
        wanted,
        metric=scorer,
        task=task,
        pool=pool,
        pool_size=pool_size,
        sizes=list(map(options.parse_size, options.parse_list(sizes))),
        size=options.parse_size(size),
        repeats=repeats,
        out=out,
        figures=options.parse_list(figures),
        random_state=seed,
        n_jobs=jobs,
    )
    _print_outcome(result._outcome, out, as_json)


def _parse_counts(text: str, flag: str, low: int, high: int) -> list[int]:
    items = options.parse_list(text)
    if not all(item.isdecimal() and low <= int(item) <= high for item in items):
        raise InputError(
            f"{flag} is {text!r}. Pass whole numbers from {low} to {high}, with commas."
        )
    return [int(item) for item in items]


def _print_outcome(outcome: "Outcome", out: Path, as_json: bool) -> None:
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
