"""`thinwood prune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from thinwood._cli import options
from thinwood._cli.console import notify
from thinwood._cli.scheduler import on_a_cluster
from thinwood._cli.table_options import reads_tables
from thinwood._io.dialect import Dialect
from thinwood._utils.errors import InputError


@reads_tables
@on_a_cluster
def prune(
    dialect: Dialect,
    data: options.Data,
    target: options.Target,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=options.OUTPUT_HELP)],
    model: Annotated[Path | None, Option(metavar="FILE", help=options.MODEL_HELP)] = None,
    pool: Annotated[
        str | None,
        Option(
            metavar="KIND", help="Train a pool in place of --model: forest, c45, or the weak mlp."
        ),
    ] = None,
    pool_size: options.PoolSize = 256,
    method: options.Method = "auto",
    size: options.Size = None,
    metric: options.Metric = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    max_bytes: Annotated[
        str | None, Option(metavar="SIZE", help="A limit on the saved file, such as 500kB.")
    ] = None,
    max_latency: Annotated[
        str | None, Option(metavar="TIME", help="A limit on one call to predict, such as 2ms.")
    ] = None,
    batch_size: Annotated[int, Option(metavar="N", min=1, help="The rows in that call.")] = 1,
    task: Annotated[
        str, Option(metavar="KIND", help="What --pool learns: auto, classification or regression.")
    ] = "auto",
    rows: options.Rows = "auto",
    validation: options.Validation = None,
    weights: options.Weights = None,
    groups: options.Groups = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Keep some members of an ensemble, save it, and say what was lost.

    With no size or budget, it keeps the fewest that are within the tolerance.
    """
    if (model is None) == (pool is None):
        raise InputError(
            "One model is needed. Pass either --model FILE, or --pool forest to train one."
        )
    if pool is not None and scheduler is not None:
        raise InputError(
            "--pool trains on all rows in one process. With --scheduler, pass --model."
        )
    import thinwood
    from thinwood._cli.delivery import deliver
    from thinwood._cli.methods import find_method
    from thinwood._experiments.pools import check_pool, train_pool
    from thinwood._io.formats import check_model_name, load_model, shipping_of
    from thinwood._io.output import check_outputs
    from thinwood._io.tables.labelled import Tables
    from thinwood._leakage.overlap import JUST_FITTED
    from thinwood._metrics.registry import is_for_regression
    from thinwood._models.costs import shipped_as
    from thinwood._models.model import FittedModel, as_estimator
    from thinwood._search.goal import check_goal
    from thinwood._serving.onnx.export import check_exportable
    from thinwood._utils.checks import check_jobs
    from thinwood._utils.limits import check_members

    # Mistakes that can be found at once are, before any training.
    check_outputs([output, report], [data, model, validation])
    tables = Tables(dialect, target, weights, groups, scheduler is not None)
    kind = check_model_name(output, model)
    chosen_method, count = find_method(method), options.parse_size(size)
    check_jobs(jobs)
    if model is not None:
        ensemble = as_estimator(load_model(model, notify))
        FittedModel(ensemble)
        given = tables.for_model(ensemble, data)
    else:
        check_pool(str(pool))
        check_members(pool_size)
        check_goal(chosen_method, pool_size, count, tolerance, confidence, max_bytes, max_latency)
        task = "regression" if task == "auto" and is_for_regression(metric) else task
        given = tables.to_train_on(data, task)
        ensemble = train_pool(str(pool), given.X, given.y, given.weights, pool_size, seed, jobs)
        rows = JUST_FITTED if rows == "auto" else rows

    if kind == "onnx":
        check_exportable(ensemble)
    with shipped_as(shipping_of(kind)):
        result = thinwood.prune(
            ensemble,
            given.X,
            given.y,
            method=chosen_method,
            size=count,
            metric=metric,
            tolerance=tolerance,
            confidence=confidence,
            max_bytes=max_bytes,
            max_latency=max_latency,
            batch_size=batch_size,
            rows=rows,
            validation=None
            if validation is None
            else tables.for_model(ensemble, validation, main=False),
            sample_weight=given.weights,
            groups=given.groups,
            random_state=seed,
            n_jobs=jobs,
        )
        deliver(result, output, kind, report, as_json)
