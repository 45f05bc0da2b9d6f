"""`thinwood reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from thinwood._cli import options
from thinwood._cli.console import notify, only_results, print_outcome
from thinwood._cli.scheduler import on_a_cluster
from thinwood._cli.table_options import limits_threads

reproduce = Typer(help="Regenerate a paper's tables and figures.", no_args_is_help=True)

DataDir = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="A folder of NAME.csv files, or of walsh/, uci/ and manifest.csv; else OpenML.",
    ),
]
Datasets = Annotated[str | None, Option(metavar="A,B", help="Only these data sets.")]


@reproduce.command()
@only_results
@limits_threads
@on_a_cluster
def walsh(
    out: options.Out,
    data_dir: DataDir = None,
    datasets: Datasets = None,
    repeats: options.Repeats = 50,
    nodes: Annotated[str, Option(metavar="3,4", help="Add networks of so many hidden nodes.")] = "",
    splits: Annotated[
        str,
        Option(metavar="20,30,40", help="Add runs that train on these percentages of the rows."),
    ] = "",
    small_pool: Annotated[bool, Option("--small-pool", help="Add the pool of 100.")] = False,
    fresh_bayes: Annotated[
        bool, Option("--fresh-bayes", help="Estimate Bayes errors in place of using the paper's.")
    ] = False,
    everything: Annotated[bool, Option("--all", help="Add everything in the paper.")] = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Windeatt & Zor (2013): Tables I and II, and Figures 1 to 4."""
    from thinwood._experiments.walsh import Setting, reproduce_walsh
    from thinwood._utils.checks import check_jobs

    if everything:
        nodes, splits, small_pool, fresh_bayes = f"3,4,{nodes}", f"20,30,40,{splits}", True, True
    settings = [
        *(Setting(nodes=n) for n in options.parse_counts(nodes, "--nodes", 1, 50)),
        *(Setting(train_percent=p) for p in options.parse_counts(splits, "--splits", 10, 90)),
        *([Setting(pool_size=100)] if small_pool else []),
    ]
    names = options.parse_list(datasets)
    outcome = reproduce_walsh(
        out, data_dir, names, repeats, settings, fresh_bayes, seed, check_jobs(jobs), notify
    )
    print_outcome(outcome, out, as_json)


@reproduce.command()
@only_results
@limits_threads
@on_a_cluster
def epic(
    out: options.Out,
    data_dir: DataDir = None,
    datasets: Datasets = None,
    repeats: options.Repeats = 50,
    unpruned: Annotated[bool, Option("--unpruned", help="Bag unpruned C4.5 trees.")] = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Lu and others (2010): error curves and the table."""
    from thinwood._experiments.epic import reproduce_epic
    from thinwood._utils.checks import check_jobs

    names = options.parse_list(datasets)
    outcome = reproduce_epic(
        out, data_dir, names, repeats, not unpruned, seed, check_jobs(jobs), notify
    )
    print_outcome(outcome, out, as_json)
