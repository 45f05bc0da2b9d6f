"""`thinwood compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinwood._cli import options
from thinwood._cli.console import notify, print_outcome
from thinwood._cli.scheduler import on_a_cluster
from thinwood._cli.table_options import reads_tables
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError


@reads_tables
@on_a_cluster
def compare(
    dialect: Dialect,
    data: Annotated[list[Path], Argument(metavar="DATA", help="Tables, one for each data set.")],
    target: options.Target,
    out: options.Out,
    pool: Annotated[
        str, Option(metavar="KIND", help="forest, c45, or mlp: the Walsh paper's weak networks.")
    ] = "forest",
    pool_size: options.PoolSize = 200,
    methods: Annotated[
        str, Option(metavar="A,B", help=f"Any of {options.METHODS}; or all. {options.SETTINGS}")
    ] = "auto,epic,w2p,w1p,oo,mdp,rep,obp",
    sizes: Annotated[
        str | None, Option(metavar="10,0.15", help="Counts or fractions; by default 2.5% to 50%.")
    ] = None,
    size: Annotated[
        str | None,
        Option(metavar="K", help="The size at which methods are ranked; by default near 15%."),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Any that prune takes; by default the error of the majority vote, or rmse.",
        ),
    ] = None,
    task: Annotated[
        str, Option(metavar="KIND", help="classification, regression, or auto: that of the metric.")
    ] = "auto",
    groups: options.Groups = None,
    repeats: options.Repeats = 3,
    figures: options.Figures = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Compare methods on tables, with training, selection and test rows kept apart."""
    from thinwood._cli.methods import find_methods, find_metric
    from thinwood._experiments.compare import compare as experiment
    from thinwood._experiments.pools import check_pool
    from thinwood._metrics.registry import task_for
    from thinwood._tables.labelled import Tables

    check_pool(pool)
    wanted = {
        **find_methods(methods),
        **dict.fromkeys({"fair"} & {*options.parse_list(methods)}, "fair"),
    }
    scorer, datasets = find_metric(metric), {}
    task = task_for(task, scorer, "classification")
    for path in data:
        if (name := path.name.lstrip(".").partition(".")[0]) in datasets:
            raise InputError(f"Two of the tables would be called {name!r}. Rename {path}.")
        X, y, _, units, _ = Tables(dialect, notify, target, groups=groups).to_train_on(path, task)
        datasets[name] = X, y, units
    result = experiment(
        datasets,
        wanted,
        metric=scorer,
        task=task,
        pool=pool,
        pool_size=pool_size,
        sizes=[
            own for own in map(options.parse_size, options.parse_list(sizes)) if own is not None
        ],
        size=options.parse_size(size),
        repeats=repeats,
        out=out,
        figures=options.parse_list(figures),
        random_state=seed,
        n_jobs=jobs,
    )
    print_outcome(result._outcome, out, as_json)
