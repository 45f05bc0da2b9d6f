"""`thinwood select`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show
from thinwood._cli.scheduler import on_a_cluster
from thinwood._cli.table_options import reads_tables
from thinwood._io.dialect import Dialect
from thinwood._utils.errors import InputError

_PREDICTIONS_HELP = (
    "A table with a column for each member, or MEMBER:CLASS for each member and class."
)


@reads_tables
@on_a_cluster
def select(
    dialect: Dialect,
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help=_PREDICTIONS_HELP)],
    target: options.Target,
    method: options.Method = "auto",
    size: options.Size = None,
    metric: options.Metric = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    threshold: options.Threshold = None,
    pos_label: options.PosLabel = None,
    bags: Annotated[
        int | None,
        Option(metavar="N", min=1, help="With greedy: select in N random halves of the pool."),
    ] = None,
    kind: Annotated[
        str, Option("--kind", metavar="KIND", help="auto, labels, probabilities or values.")
    ] = "auto",
    rows: options.Rows = "auto",
    validation: options.Validation = None,
    weights: options.Weights = None,
    groups: options.Groups = None,
    apply: Annotated[
        Path | None, Option(metavar="FILE", help="The members' predictions for new rows, to blend.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Where --apply writes its CSV.")
    ] = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Choose and weigh members from their saved predictions."""
    if (apply is None) != (output is None):
        raise InputError("--apply and -o go together: the predictions to blend, and the result.")
    if bags is not None and method != "greedy":
        raise InputError(f"--bags is a setting of greedy, not {method}. Add --method greedy.")
    import pandas as pd

    import thinwood
    from thinwood._cli.methods import find_method
    from thinwood._io.output import check_outputs
    from thinwood._io.tables import write_table
    from thinwood._io.tables.labelled import Tables
    from thinwood._io.tables.predictions import PredictionFiles, prediction_table
    from thinwood._io.tables.targets import as_label
    from thinwood._io.tables.writing import check_table_name
    from thinwood._report import text

    check_table_name(output)
    check_outputs([output, report], [predictions, validation, apply])
    chosen = find_method(method)
    tables = Tables(dialect, notify, target, weights, groups, scheduler is not None)
    files = PredictionFiles(tables, kind)
    given = files.labelled(predictions)
    result = thinwood.select(
        given.X,
        given.y,
        method=chosen if bags is None else chosen.set_params(bags=bags),
        size=options.parse_size(size),
        metric=metric,
        tolerance=tolerance,
        confidence=confidence,
        threshold=threshold,
        pos_label=as_label(pos_label, pd.unique(given.y)),
        kind=kind,
        rows=rows,
        validation=None if validation is None else files.labelled(validation)[:4],
        sample_weight=given.weights,
        groups=given.groups,
        random_state=seed,
        n_jobs=jobs,
    )
    figures = result.to_dict()
    if apply is not None and output is not None:
        blend, classes = result.combine(files.unlabelled(apply)), result._saved.classes
        if classes is None or blend.ndim == 1:
            write_table(prediction_table(blend), output)
        else:
            write_table(prediction_table(classes[blend.argmax(axis=1)], classes, blend), output)
        notify(f"Wrote the blend to {output}.")
    if report is not None:
        notify(f"Wrote {result.report(report)}.")
    if as_json:
        print_json(figures)
    else:
        falling = result.named_weights.sort_values(ascending=False, kind="stable")
        cells = [[str(name), f"{weight:.4f}"] for name, weight in falling.items()]
        show(result, text.table([["member", "weight"], *cells]), sep="\n\n")
