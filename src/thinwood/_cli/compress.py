"""`thinwood compress`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from thinwood._cli import options
from thinwood._cli.console import notify
from thinwood._cli.table_options import reads_tables
from thinwood._io.dialect import Dialect


@reads_tables
def compress(
    dialect: Dialect,
    data: options.Data,
    target: options.Target,
    model: Annotated[Path, Option(metavar="FILE", help=options.MODEL_HELP)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=options.OUTPUT_HELP)],
    max_nodes: Annotated[
        int | None, Option(metavar="N", help="A limit on the splits and leaves of all trees.")
    ] = None,
    max_bytes: Annotated[
        str | None, Option(metavar="SIZE", help="A limit on the saved file, such as 500kB.")
    ] = None,
    metric: options.Metric = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    rows: options.Rows = "auto",
    validation: options.Validation = None,
    weights: options.Weights = None,
    groups: options.Groups = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    as_json: options.Json = False,
) -> None:
    """Make a forest or booster far smaller inside its trees, save it, and say what was lost.

    With no budget, it finds the smallest model that is within the tolerance.
    """
    import thinwood
    from thinwood._cli.delivery import deliver
    from thinwood._io.formats import check_model_name, load_model, shipping_of
    from thinwood._io.output import check_outputs
    from thinwood._io.tables.labelled import Tables
    from thinwood._models.costs import shipped_as
    from thinwood._models.model import FittedModel
    from thinwood._serving.onnx.export import check_exportable

    check_outputs([output, report], [data, model, validation])
    tables = Tables(dialect, target, weights, groups)
    ensemble = load_model(model, notify)
    kind = check_model_name(output, model)
    FittedModel(ensemble)
    given = tables.for_model(ensemble, data)
    if kind == "onnx":
        check_exportable(ensemble)
    with shipped_as(shipping_of(kind)):
        result = thinwood.compress(
            ensemble,
            given.X,
            given.y,
            max_nodes=max_nodes,
            max_bytes=max_bytes,
            metric=metric,
            tolerance=tolerance,
            confidence=confidence,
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
