"""`thinwood select`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import thinwood
from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show
from thinwood._cli.options import takes, writes
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError

_PREDICTIONS_HELP = (
    "A table with a column for each member, or MEMBER:CLASS for each member and class. With "
    "--truth, a folder or several files: a table or a .npy for each member."
)


def select(
    flags: options.GoalOptions,
    dialect: Dialect,
    predictions: Annotated[list[Path], Argument(metavar="PREDICTIONS", help=_PREDICTIONS_HELP)],
    target: options.Target,
    truth: Annotated[
        Path | None, takes("FILE", "A table that holds --target, and any weights.")
    ] = None,
    id: Annotated[str | None, takes("COL", "The column on which files are joined.")] = None,
    fold: Annotated[
        str | None, takes("COL", "A column of folds; by default fold or kfold.")
    ] = None,
    method: Annotated[
        str, takes("NAME", f"One of linear, {options.METHODS}. {options.SETTINGS}")
    ] = "auto",
    size: options.Size = None,
    bags: Annotated[
        int | None, takes("N", "With greedy: select in N random halves of the pool.", min=1)
    ] = None,
    kind: Annotated[
        str,
        Option(
            "--kind", metavar="KIND", help="auto, labels, probabilities, logits, scores or values."
        ),
    ] = "auto",
    apply: Annotated[
        Path | None, takes("PATH", "The members' predictions for new rows: a table or a folder.")
    ] = None,
    ids: Annotated[
        Path | None, takes("FILE", "A table with the new rows' ids, in the order to write them.")
    ] = None,
    output: Annotated[Path | None, writes("Where --apply writes its CSV.")] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Choose and weigh members from their saved predictions.

    \b
    Example:
      thinwood select oof.csv --target y --size 5 --apply new.csv -o blend.csv
    """
    validation, report = flags.validation, flags.report
    if (apply is None) != (output is None):
        raise InputError("--apply and -o go together: the predictions to blend, and the result.")
    if bags is not None and method != "greedy":
        raise InputError(f"--bags is a setting of greedy, not {method}. Add --method greedy.")
    is_members = predictions[0].is_dir() and not any(predictions[0].rglob("*.par*q*"))
    if truth is None and (is_members or len(predictions) > 1 or ids is not None):
        raise InputError("A file for each member needs the labels in a file of their own: --truth.")
    if truth is not None and (validation is not None or scheduler is not None):
        raise InputError(
            "--validation and --scheduler take one table of all members, without --truth."
        )
    if ids is not None and id is None:
        raise InputError("--ids needs the name of their column in --id.")
    import pandas as pd

    from thinwood._cli.resolving import find_method, find_metric
    from thinwood._files.output import check_outputs
    from thinwood._report import text
    from thinwood._tables.features import as_label
    from thinwood._tables.predictions import MemberFiles, WideTable
    from thinwood._tables.table_reader import TableReader
    from thinwood._tables.writing import check_table_name, write_table

    check_table_name(output)
    check_outputs([output, report], [*predictions, truth, validation, apply, ids])
    chosen = find_method(method)
    columns = target, flags.weights, flags.groups
    tables = TableReader(dialect, notify, *columns, on_a_cluster=scheduler is not None)
    shared = tables, kind, id, fold
    reader = WideTable(*shared) if truth is None else MemberFiles(*shared, truth, ids, output)
    rows = reader.labelled(predictions)
    result = thinwood.select(
        rows.X,
        rows.y,
        method=chosen if bags is None else chosen.set_params(bags=bags),
        size=options.parse_size(size),
        metric=find_metric(flags.metric),
        pos_label=as_label(flags.pos_label, pd.unique(rows.y)),
        kind=kind,
        validation=None if validation is None else reader.labelled([validation])[:4],
        cv=reader.folds,
        sample_weight=rows.weights,
        groups=rows.groups,
        n_jobs=flags.jobs,
        **flags.keywords(),
    )
    figures = result.to_dict()
    if apply is not None and output is not None:
        new, new_ids = reader.unlabelled(apply, result.names or [])
        table, of = _blend_table(result, new, flags.pos_label)
        if new_ids is not None:
            table = table.rename(columns={"prediction": reader.target})
            table.insert(0, new_ids.name, new_ids.to_numpy())
        write_table(table, output)
        notify(f"Wrote the blend{of} to {output}.")
    if report is not None:
        notify(f"Wrote {result.report(report)}.")
    if flags.as_json:
        print_json(figures)
    else:
        falling = result.named_weights.sort_values(ascending=False, kind="stable")
        cells = [[str(name), f"{weight:.4f}"] for name, weight in falling.items()]
        if result.intercept is not None and len(result.intercept) == 1:
            cells.append(["(intercept)", f"{result.intercept[0]:.4f}"])
        show(result, text.table([["member", "weight"], *cells]), sep="\n\n")


def _blend_table(
    result: "thinwood.SelectResult", new: Any, pos_label: str | None
) -> tuple[Any, str]:
    """Return the table of the blend, and a clause that names its class, if it has one."""
    from thinwood._tables.features import as_label
    from thinwood._tables.writing import prediction_table

    blend, classes, kind = result.combine(new), result._saved.classes, result._saved.kind
    if classes is None or kind == "labels":
        return prediction_table(blend), ""
    if blend.ndim > 1:
        return prediction_table(classes[blend.argmax(axis=1)], classes, blend), ""
    are_scores, label = kind == "scores" and result.intercept is None, classes.tolist()[1]
    if as_label(pos_label, classes) == classes[0]:
        blend, label = -blend if are_scores else 1 - blend, classes.tolist()[0]
    what = "score" if are_scores else "probability"
    return prediction_table(blend), f", which is the {what} of {label!r},"
