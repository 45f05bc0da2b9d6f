"""`thinwood predict` and `thinwood export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import thinwood
from thinwood._cli import options
from thinwood._cli.console import notify, print_json, results, show_summary
from thinwood._cli.options import takes, writes
from thinwood._files.output import check_outputs
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, explaining_refusals, listing

_ROWS_AT_ONCE = 50_000
_ROWS_WORTH_COMPILING = 20_000
_ROWS_TO_MEASURE_ON = 10_000
_REASONS_HELP = (
    "Add the N columns whose SHAP values add most to each row's class, or move its value most."
)
_PosLabel = Annotated[str | None, takes("LABEL", "The class of --threshold. By default 1.")]


def predict(
    dialect: Dialect,
    data: options.Data,
    model: Annotated[Path, takes("FILE", f"{options.MODEL_HELP} Also ONNX that thinwood wrote.")],
    output: Annotated[Path | None, writes("A CSV file; by default standard output.")] = None,
    target: Annotated[
        str | None, takes("COL", "A column to leave out, such as the labels.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column of probabilities for each class.")
    ] = False,
    confidence: Annotated[
        float | None,
        takes("C", "Stop asking a forest's trees once a row's vote is this sure, such as 0.99."),
    ] = None,
    reasons: Annotated[int | None, takes("N", _REASONS_HELP, min=1)] = None,
    threshold: options.Threshold = None,
    pos_label: _PosLabel = None,
    categories: options.Categories = None,
    jobs: options.Jobs = -1,
    as_json: options.Json = False,
) -> None:
    """Predict each row of a table with a saved model.

    \b
    Example:
      thinwood predict new.csv --model small.joblib --reasons 3 -o predictions.csv
    """
    if as_json and output is None:
        raise InputError("--json and the predictions cannot share standard output. Add -o FILE.")
    needs_shares = probabilities or threshold is not None
    if needs_shares and confidence is not None:
        raise InputError(
            "Probabilities need every tree. Drop --confidence or --probabilities."
            if probabilities
            else "A threshold needs every tree. Drop --confidence."
        )
    import pandas as pd

    from thinwood._cli.resolving import open_model
    from thinwood._models.registry import as_predictor, read
    from thinwood._models.verify import predictions_from
    from thinwood._runtime.reasons import reasons_table
    from thinwood._tables import writing
    from thinwood._tables.table_reader import TableReader
    from thinwood._utils.progress import track
    from thinwood._utils.rows import spread, take_rows

    writing.check_table_name(output)
    check_outputs([output], [data, model])
    loaded = open_model(model, categories)
    estimator, name = as_predictor(loaded), type(loaded).__name__
    name = "model in ONNX" if name == "OnnxModel" else name
    if needs_shares and read(loaded).gives_raw_scores():
        raise InputError(
            f"The objective of this {name} gives raw scores, and nothing says how they become "
            "probabilities. Leave --probabilities and --threshold out."
        )
    if not hasattr(estimator, "predict_proba" if needs_shares else "predict"):
        wanted = "gives probabilities" if needs_shares else "predicts"
        raise InputError(f"A fitted model that {wanted} is needed. The {name} in {model} is none.")
    decision = None if threshold is None else _decision(estimator.classes_, threshold, pos_label)
    X = TableReader(dialect, notify, target).features(estimator, data)

    fast = _compiled(loaded, X, confidence, jobs, is_needed=reasons is not None)
    estimator, engine = (estimator, "model") if fast is None else (fast, "compiled")
    blocks, starts = [], range(0, len(X), _ROWS_AT_ONCE)
    with explaining_refusals(name):
        for start in track(starts, "Predicting", len(starts)):
            rows = take_rows(X, slice(start, start + _ROWS_AT_ONCE))
            shares = (estimator.classes_, estimator.predict_proba(rows)) if needs_shares else ()
            y_pred = (
                shares[0][decision(shares[1])]
                if decision and shares
                else predictions_from(estimator, rows)
            )
            blocks.append(writing.prediction_table(y_pred, *shares * probabilities))
            if reasons is not None:
                blocks[-1] = blocks[-1].join(reasons_table(estimator, rows, y_pred, reasons))
    predictions = pd.concat(blocks, ignore_index=True)
    labels = predictions[["prediction"]].drop_duplicates()
    if writing.as_cells(labels).to_numpy().tolist() != labels.to_numpy().tolist():
        notify("Labels that a spreadsheet would run as formulas are written after an apostrophe.")

    figures = {"rows": len(predictions), "output": str(output), "engine": engine}
    if confidence is not None:
        polling = estimator.polling(take_rows(X, spread(len(X), _ROWS_TO_MEASURE_ON)))
        notify(str(polling))
        figures["polling"] = {
            "rows": len(polling.polled),
            "members": polling.members,
            "mean_polled": polling.mean_polled,
            "disagreement": polling.disagreement,
        }

    if output is None:
        with results() as stream:
            writing.write_csv(writing.as_cells(predictions), stream)
        return
    writing.write_table(predictions, output)
    if as_json:
        print_json(figures)
    else:
        notify(f"Wrote {len(predictions):,} predictions to {output}.")


def _decision(classes: Any, threshold: float, pos_label: str | None) -> Any:
    from thinwood._metrics.task import MOST_PROBABLE, check_decision
    from thinwood._tables.features import as_label

    if pos_label is None and classes is not None and 1 not in classes.tolist():
        raise InputError(f"--threshold needs --pos-label. Pass one of {listing(classes)}.")
    return check_decision(threshold, as_label(pos_label, classes), classes, classes, MOST_PROBABLE)


def _compiled(model: Any, X: Any, confidence: float | None, jobs: int, is_needed: bool) -> Any:
    """Return the compiled model, or None if there is none or compiling would not pay."""
    if confidence is not None or is_needed:
        return thinwood.compile(model, confidence, jobs, X=X if is_needed else None)
    try:
        return thinwood.compile(model, n_jobs=jobs) if len(X) >= _ROWS_WORTH_COMPILING else None
    except thinwood.VerificationError as error:
        notify(f"Using the model's own predict. {error}")
    except thinwood.InputTypeError:
        pass
    return None


def export(
    dialect: Dialect,
    model: Annotated[Path, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    output: Annotated[Path, writes(f"Its ending says what: {options.EXPORT_ENDINGS}.")],
    data: Annotated[
        Path | None, takes("FILE", "A table of real rows to check the export on.")
    ] = None,
    target: Annotated[
        str | None, takes("COL", "A column of --data to leave out, such as the labels.")
    ] = None,
    categories: options.Categories = None,
    leaf_bits: options.LeafBits = None,
    threshold: options.Threshold = None,
    pos_label: _PosLabel = None,
    package: options.Package = None,
    table: options.SqlTable = None,
    sql_dialect: options.SqlDialect = None,
    cpu: options.Cpu = None,
    input_type: options.InputType = None,
    layout: options.Layout = None,
    max_bytes: Annotated[
        str | None, takes("SIZE", "A limit such as 16kB, on the file or on compiled C.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add each column's contribution to a prediction.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a model and its pipeline as source code, SQL or ONNX, and check the result.

    \b
    Example:
      thinwood export small.joblib --data train.csv --target label -o model.sql
    """
    from thinwood._api.export import export_to, format_for
    from thinwood._cli.resolving import open_model
    from thinwood._models.registry import parse
    from thinwood._tables.features import as_label
    from thinwood._tables.table_reader import TableReader

    names = {"package": package, "table": table, "dialect": sql_dialect, "explain": explain or None}
    for_c = {"cpu": cpu, "input_type": input_type, "layout": layout}
    format = format_for(output, leaf_bits, max_bytes, **names, **for_c)
    check_outputs(format.paths(output), [model, data])
    loaded = open_model(model, categories)
    X = None if data is None else TableReader(dialect, notify, target).features(loaded, data)
    label = as_label(pos_label, None if pos_label is None else parse(loaded).lower().task.classes)
    result = export_to(loaded, output, format, X, threshold, label)
    if as_json:
        print_json(result.to_dict())
    else:
        show_summary(result)
