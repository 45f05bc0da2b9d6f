"""`thinwood export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show
from thinwood._cli.table_options import reads_tables
from thinwood._tables.dialect import Dialect


@reads_tables
def export(
    dialect: Dialect,
    model: Annotated[Path, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="FILE", help="Its ending says what: .c, .py, .mjs, .onnx."
        ),
    ],
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A table of real rows to check the export on.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COL", help="A column of it to leave out, such as the labels.")
    ] = None,
    categories: options.Categories = None,
    leaf_bits: options.LeafBits = None,
    threshold: options.Threshold = None,
    pos_label: Annotated[
        str | None, Option(metavar="LABEL", help="The class of --threshold. By default 1.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model and its pipeline as C, Python, JavaScript or ONNX, and check the result."""
    from thinwood._api.export import export_to, format_for
    from thinwood._cli.models import open_model
    from thinwood._files.output import check_outputs
    from thinwood._models.tree_model import as_tree_model
    from thinwood._tables.labelled import Tables
    from thinwood._tables.targets import as_label

    check_outputs(format_for(output, leaf_bits).paths(output), [model, data])
    loaded = open_model(model, categories)
    X = None if data is None else Tables(dialect, notify, target).features(loaded, data)
    label = as_label(pos_label, None if pos_label is None else as_tree_model(loaded).classes)
    result = export_to(loaded, output, X, leaf_bits, threshold, label)
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
