"""`thinwood diff`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show_summary
from thinwood._cli.options import takes, writes
from thinwood._files.output import check_outputs
from thinwood._tables.dialect import Dialect

_MODEL_HELP = (
    f"{options.MODEL_HELP} Also MODULE:NAME, or ONNX, Python, JavaScript or C that thinwood wrote."
)


def diff(
    dialect: Dialect,
    approved: Annotated[Path, typer.Argument(metavar="APPROVED", help=_MODEL_HELP)],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The other model.")],
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help=f"Rows new to both. {options.TABLE_HELP}")
    ],
    target: Annotated[str | None, takes("COL", f"{options.TARGET_HELP} It adds scores.")] = None,
    output: Annotated[Path | None, writes("A CSV file for the rows that changed most.")] = None,
    top: Annotated[int, takes("N", "The most rows in that file.", min=1)] = 1000,
    max_changed: options.MaxChanged = None,
    tolerance: options.Tolerance = None,
    confidence: options.Confidence = None,
    segments: options.Segments = None,
    each_segment: Annotated[
        bool, typer.Option("--each-segment", help="The limits must also hold in each segment.")
    ] = False,
    metric: options.Metric = None,
    threshold: options.Threshold = None,
    pos_label: options.PosLabel = None,
    rows: options.Rows = "auto",
    weights: options.Weights = None,
    groups: options.Groups = None,
    categories: options.Categories = None,
    report: options.Report = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    as_json: options.Json = False,
) -> None:
    """Compare any two models on the same rows, and say whether the candidate is within limits.

    The exit status is 0 if it is or there are none, 1 if it is not, and 2 for a mistake.

    \b
    Example:
      thinwood diff approved.joblib model.c test.csv --target label --max-changed 1%
    """
    from thinwood._api.diff import ROLES, diff_with
    from thinwood._cli.resolving import find_metric
    from thinwood._data.settings import Settings, check_goal
    from thinwood._diff.limits import check_limits
    from thinwood._diff.sides import Side
    from thinwood._tables import writing
    from thinwood._tables.features import as_label
    from thinwood._tables.streaming import streamed
    from thinwood._tables.table_reader import TableReader

    writing.check_table_name(output)
    check_outputs([output, report], [approved, candidate, data])
    limits = {"max_changed": max_changed, "tolerance": tolerance, "confidence": confidence}
    check_limits(check_goal(Settings(**limits)), target is not None, bool(segments), each_segment)
    paths = approved, candidate
    sides = list(map(Side, _models(paths, categories), ROLES, paths))
    readers = [other if side.takes_some_of(other) else side for side, other in (sides, sides[::-1])]
    reader = TableReader(dialect, notify, target, weights, groups, options.parse_list(segments))
    with TemporaryDirectory() as scratch:
        table, sources = streamed(reader, [side.model for side in readers], data, Path(scratch))
        classes = next((side.classes for side in sides if side.classes is not None), None)
        settings = Settings(
            metric=find_metric(metric),
            threshold=threshold,
            pos_label=as_label(pos_label, classes),
            segments=table.segments,
            rows=rows,
            sample_weight=table.weights,
            groups=table.groups,
            random_state=seed,
            **limits,
        )
        result = diff_with(sides, table.X, table.y, settings, each_segment, sources)
        if as_json:
            print_json(result.to_dict())
        else:
            show_summary(result)
        if output is not None:
            writing.write_table(changed := result.most_changed(top), output)
            notify(f"Wrote the {len(changed):,} rows that changed most to {output}.")
        if report is not None:
            notify(f"Wrote {result.report(report)}.")
    if result.passed is False:
        raise typer.Exit(1)


def _models(paths: tuple[Path, Path], categories: list[str] | None) -> list[Any]:
    """Return both models, with the categories of any boosters in either."""
    from thinwood._cli.resolving import find_teacher, name_categories
    from thinwood._diff.sides import open_file

    models = [
        open_file(path, notify) if path.exists() else find_teacher(path, None) for path in paths
    ]
    name_categories(models, categories)
    return models
