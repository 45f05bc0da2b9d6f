"""What `prune` and `compress` do alike: get a model and its rows, shrink it, save it and say so."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from thinwood._api.results import ModelResult
from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show_summary
from thinwood._cli.resolving import find_metric, find_teacher, open_model
from thinwood._data.settings import Settings, check_selection_goal
from thinwood._experiments.pools import check_pool, train_pool
from thinwood._files.base import Format
from thinwood._files.output import check_outputs
from thinwood._files.registry import format_to_write
from thinwood._leakage.overlap import JUST_FITTED
from thinwood._metrics.registry import task_for
from thinwood._models.registry import parse
from thinwood._report.findings import words
from thinwood._tables.dialect import Dialect
from thinwood._tables.features import as_label
from thinwood._tables.model_schema import ModelSchema
from thinwood._tables.table_reader import TableReader
from thinwood._utils.checks import check_jobs, check_members
from thinwood._utils.errors import Finding, InputError, InputTypeError


def shrink(
    run: Callable[[Any, Any, Any, Settings], ModelResult],
    flags: options.ShrinkOptions,
    dialect: Dialect,
    pool: str | None,
    keywords: dict[str, Any],
    on_a_cluster: bool = False,
    takes_any: bool = False,
) -> None:
    """Run either command. `keywords` are the fields of `Settings` that only it has flags for."""
    data, model, validation, output = flags.data, flags.model, flags.validation, flags.output
    # Mistakes that can be found at once are, before any training.
    if (model is None) == (pool is None):
        raise InputError(
            "One model is needed. Pass either --model FILE, or --pool forest to train one."
        )
    check_outputs([output], [data, model, validation])
    names = {"package": flags.package, "table": flags.table, "dialect": flags.sql_dialect}
    names |= {"cpu": flags.cpu, "input_type": flags.input_type, "layout": flags.layout}
    format = format_to_write(output, model).with_options(**names)
    format.check_replaceable(output)
    check_outputs([*format.paths(output), flags.report], [data, model, validation])
    columns = flags.target, flags.weights, flags.groups, options.parse_list(flags.segments)
    tables = TableReader(dialect, notify, *columns, on_a_cluster)
    settings = Settings(
        format=format,
        metric=find_metric(flags.metric),
        max_changed=flags.max_changed,
        max_bytes=flags.max_bytes,
        max_comparisons=flags.max_comparisons,
        n_jobs=check_jobs(flags.jobs),
        **flags.keywords(),
        **keywords,
    )
    if model is not None:
        ensemble, unscored = (
            (find_teacher if takes_any else open_model)(model, flags.categories),
            None,
        )
        with suppress(*[InputTypeError] * takes_any):  # a black box has no adapter yet
            unscored = parse(ensemble).adapter.why_unscored
        if flags.target is not None and unscored:
            notify(words(Finding("labels_unused", prefix="", why=unscored)))
            tables = replace(tables, reads_labels=False)
        rows = tables.for_model(ensemble, data)
    else:
        assert pool is not None
        if flags.target is None:
            raise InputError("--pool trains on labels. Name their column in --target.")
        check_pool(pool)
        check_members(flags.pool_size)
        # A budget may be a share of a model that does not exist yet.
        budgets = {name: getattr(settings, name) for name in ("max_nodes", "max_bytes")}
        unknown = {name: 1 for name, budget in budgets.items() if str(budget).endswith("%")}
        check_selection_goal(replace(settings, **unknown), flags.pool_size)
        rows = tables.to_train_on(data, task_for(flags.task, settings.metric))
        ensemble = train_pool(
            pool, rows.X, rows.y, rows.weights, flags.pool_size, flags.seed, flags.jobs
        )
        settings = replace(settings, rows=JUST_FITTED) if settings.rows == "auto" else settings
    tables = replace(tables, is_main=False)
    held_out = None if validation is None else tables.for_model(ensemble, validation)
    settings = replace(
        settings,
        validation=held_out and held_out[:4],
        sample_weight=rows.weights,
        groups=rows.groups,
        segments=(held_out or rows).segments,
        pos_label=flags.pos_label and as_label(flags.pos_label, ModelSchema.of(ensemble).classes),
    )
    with redirect_stdout(sys.stderr):  # what a teacher prints is no result
        result = run(ensemble, rows.X, rows.y, settings)
        figures = result.to_dict()  # first, so that an error in it leaves no file
    can_be_saved = not figures["why_original"] or _can_hold(format, result.model)
    is_saved = can_be_saved and (flags.force or not figures["failures"])
    if is_saved:
        _save(result, figures, output)
    if flags.report is not None:
        with redirect_stdout(sys.stderr):
            notify(f"Wrote {result.report(flags.report)}.")
    if flags.as_json:
        print_json({**figures, "output": str(output) if is_saved else None})
    else:
        show_summary(result)
    if not can_be_saved:
        notify(f"{output} was not written: the original came back, and no such file can hold it.")
        raise typer.Exit(1)
    if not is_saved:
        why = " ".join(figures["failures"])
        notify(f"{output} was not written. {why} Loosen a limit, or add --force to write it.")
        raise typer.Exit(1)


def _can_hold(format: Format, original: Any) -> bool:
    try:
        format.check_supported(original)
    except InputTypeError:
        return False
    return hasattr(original, "get_params") or format.library is not None


def _save(result: ModelResult, figures: dict[str, Any], output: Path) -> None:
    data, format = result._data, result._data.file_format
    if figures["why_original"]:  # no figure allows for rounding its leaves
        format = format.with_leaf_bits(None)
    remarks = format.save(result.model, output, result._verify, data.X)
    cautions = [f"Caution: {remark}" for remark in remarks]
    figures["notes"] += cautions
    after = " after loading it again" if format.runs_here else ""
    names = " and ".join(map(str, format.paths(output)))
    notify("\n".join([f"Saved {names}, and checked its predictions{after}.", *cautions]))
