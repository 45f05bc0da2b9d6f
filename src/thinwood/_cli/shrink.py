"""`thinwood prune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from thinwood._cli import options
from thinwood._cli.wrapping import on_a_cluster, reads_tables
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError


@reads_tables
@on_a_cluster
def prune(
    dialect: Dialect,
    data: options.ModelData,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=options.OUTPUT_HELP)],
    target: options.OptionalTarget = None,
    model: Annotated[Path | None, Option(metavar="FILE", help=options.MODEL_HELP)] = None,
    pool: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="In place of --model, train forest (a random forest), c45 (C4.5 trees) "
            "or mlp (small neural networks).",
        ),
    ] = None,
    pool_size: options.PoolSize = 256,
    method: options.Method = "auto",
    size: options.Size = None,
    metric: options.Metric = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    max_changed: options.MaxChanged = None,
    threshold: options.Threshold = None,
    pos_label: options.PosLabel = None,
    segments: options.Segments = None,
    max_bytes: options.MaxBytes = None,
    max_latency: Annotated[
        str | None, Option(metavar="TIME", help="A limit on one call to predict, such as 2ms.")
    ] = None,
    batch_size: Annotated[int, Option(metavar="N", min=1, help="The rows in that call.")] = 1,
    task: options.Task = "auto",
    rows: options.Rows = "auto",
    validation: options.Validation = None,
    weights: options.Weights = None,
    groups: options.Groups = None,
    categories: options.Categories = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Keep some of the trees, or other members, of a model. Save it, and say what was lost.

    With no size or budget, it keeps the fewest that are within the tolerance. It also
    protects AUC, average precision and each class's recall. A result that fails is not saved,
    and the exit status is 1.
    """
    if pool is not None and scheduler is not None:
        raise InputError(
            "--pool trains on all rows in one process. With --scheduler, pass --model."
        )
    flags = dict(locals())
    from thinwood._api.prune import prune_with
    from thinwood._cli.shrinking import shrink

    shrink(prune_with, **flags)


@reads_tables
def compress(
    dialect: Dialect,
    data: options.ModelData,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=options.OUTPUT_HELP)],
    target: options.OptionalTarget = None,
    model: Annotated[Path | None, Option(metavar="FILE", help=options.MODEL_HELP)] = None,
    pool: Annotated[
        str | None,
        Option(metavar="KIND", help="In place of --model, train forest (a random forest)."),
    ] = None,
    pool_size: options.PoolSize = 256,
    max_nodes: Annotated[
        int | None, Option(metavar="N", help="A limit on the splits and leaves of all trees.")
    ] = None,
    max_bytes: options.MaxBytes = None,
    leaf_bits: options.LeafBits = None,
    metric: options.Metric = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    max_changed: options.MaxChanged = None,
    threshold: options.Threshold = None,
    pos_label: options.PosLabel = None,
    segments: options.Segments = None,
    learn_from: Annotated[
        str,
        Option(
            metavar="KIND",
            help="'model' imitates the original, and 'labels' fits the target. "
            "'auto' fits the target if DATA is a forest's training set.",
        ),
    ] = "auto",
    container: Annotated[
        str,
        Option(metavar="KIND", help="auto, or booster for a class that SHAP and others accept."),
    ] = "auto",
    task: options.Task = "auto",
    rows: options.Rows = "auto",
    validation: options.Validation = None,
    weights: options.Weights = None,
    groups: options.Groups = None,
    categories: options.Categories = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Replace a forest's or booster's trees with a few small ones, and say what was lost.

    With no budget, it finds the smallest model that is within the tolerance. It also
    protects AUC, average precision and each class's recall. A result that fails is not saved,
    and the exit status is 1.
    """
    if pool not in (None, "forest"):
        raise InputError(f"--pool is {pool!r}, but compress takes only --pool forest.")
    flags = dict(locals())
    from thinwood._api.compress import compress_with
    from thinwood._cli.shrinking import shrink

    shrink(compress_with, **flags)
