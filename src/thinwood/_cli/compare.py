"""`thinwood compare`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from thinwood._cli import options
from thinwood._cli.console import notify, print_outcome
from thinwood._cli.scheduler import on_a_cluster
from thinwood._cli.table_options import reads_tables
from thinwood._io.dialect import Dialect


@reads_tables
@on_a_cluster
def compare(
    dialect: Dialect,
    data: options.Data,
    target: options.Target,
    out: options.Out,
    pool: Annotated[
        str, Option(metavar="KIND", help="forest, c45, or mlp: the Walsh paper's weak networks.")
    ] = "forest",
    pool_size: options.PoolSize = 200,
    methods: Annotated[
        str, Option(metavar="A,B", help=f"Any of {options.METHODS}; or all.")
    ] = "auto,epic,w2p,w1p,oo,mdp,rep,obp",
    sizes: Annotated[
        str | None, Option(metavar="10,0.15", help="Counts or fractions; by default 2.5% to 50%.")
    ] = None,
    groups: options.Groups = None,
    repeats: options.Repeats = 3,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Compare methods on a table of classes, with training, selection and test rows kept apart."""
    from thinwood._cli.methods import find_method
    from thinwood._experiments import compare as experiment
    from thinwood._experiments.datasets import ExperimentData
    from thinwood._experiments.pools import check_pool, check_table
    from thinwood._io.tables.labelled import Tables
    from thinwood._search.goal import check_size
    from thinwood._utils.checks import check_jobs
    from thinwood._utils.limits import check_members
    from thinwood._utils.splits import check_groups
    from thinwood.methods import names

    check_pool(pool)
    check_members(pool_size)
    listed = options.parse_list(methods)
    wanted = [one for name in listed for one in (names() if name == "all" else [name])]
    chosen = {name: find_method(name) for name in wanted if name != "fair"}
    counts = [check_size(options.parse_size(size), pool_size) for size in options.parse_list(sizes)]
    tables = Tables(dialect, notify, target, groups=groups)
    X, y, _, units, _ = tables.to_train_on(data, "classification")
    check_table(X, y)
    dataset = ExperimentData.of(data.name.lstrip(".").partition(".")[0], X, y)
    dataset = replace(dataset, groups=check_groups(units, "--groups", len(y)))
    outcome = experiment.compare(
        out, dataset, pool, pool_size, chosen, counts, repeats, seed, check_jobs(jobs)
    )
    print_outcome(outcome, out, as_json)
