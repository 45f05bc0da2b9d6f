"""What `prune` and `compress` do alike: get a model and its rows, shrink it, save it and say so."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from thinwood._api.result_base import ModelResult
from thinwood._cli import options
from thinwood._cli.console import notify, print_json, show
from thinwood._cli.resolving import find_method, find_metric, open_model
from thinwood._data.goal import check_goal
from thinwood._data.settings import Settings
from thinwood._experiments.pools import check_pool, train_pool
from thinwood._files.output import check_outputs
from thinwood._files.registry import format_to_write
from thinwood._leakage.overlap import JUST_FITTED
from thinwood._metrics.registry import task_for
from thinwood._models.model import parse
from thinwood._tables.dialect import Dialect
from thinwood._tables.table_reader import TableReader
from thinwood._tables.targets import as_label
from thinwood._utils.checks import check_jobs, check_members
from thinwood._utils.errors import InputError


def shrink(
    run: Callable[[Any, Any, Any, Settings], ModelResult],
    *,
    dialect: Dialect,
    data: Path,
    target: str | None,
    pos_label: str | None,
    segments: str | None,
    output: Path,
    model: Path | None,
    categories: list[str] | None,
    pool: str | None,
    pool_size: int,
    task: str,
    validation: Path | None,
    weights: str | None,
    groups: str | None,
    report: Path | None,
    seed: int,
    jobs: int,
    as_json: bool,
    force: bool,
    method: str = "auto",
    size: str | None = None,
    metric: str | None = None,
    scheduler: str | None = None,
    **keywords: Any,
) -> None:
    """Takes a command's flags. `keywords` are those that `Settings` has by the same name."""
    # Mistakes that can be found at once are, before any training.
    if (model is None) == (pool is None):
        raise InputError(
            "One model is needed. Pass either --model FILE, or --pool forest to train one."
        )
    check_outputs([output], [data, model, validation])
    format = format_to_write(output, model)
    format.check_replaceable(output)
    check_outputs([*format.paths(output), report], [data, model, validation])
    named = options.parse_list(segments)
    tables = TableReader(dialect, notify, target, weights, groups, scheduler is not None, named)
    settings = Settings(
        format=format,
        method=find_method(method),
        size=options.parse_size(size),
        metric=find_metric(metric),
        random_state=seed,
        n_jobs=check_jobs(jobs),
        **keywords,
    )
    if pool is None:
        assert model is not None
        parsed = parse(ensemble := open_model(model, categories))
        if target is not None and (why := parsed.adapter.why_unscored):
            notify(f"The labels are not used, as {why}.")
            tables = replace(tables, reads_labels=False)
        given = tables.for_model(ensemble, data)
    else:
        if target is None:
            raise InputError("--pool trains on labels. Name their column in --target.")
        check_pool(pool)
        check_members(pool_size)
        check_goal(settings, pool_size)
        given = tables.to_train_on(data, task_for(task, settings.metric))
        ensemble = train_pool(pool, given.X, given.y, given.weights, pool_size, seed, jobs)
        settings = replace(settings, rows=JUST_FITTED) if settings.rows == "auto" else settings
    held_out = None if validation is None else tables.for_model(ensemble, validation, main=False)
    settings = replace(
        settings,
        validation=held_out and held_out[:4],
        sample_weight=given.weights,
        groups=given.groups,
        segments=(held_out or given).segments,
        pos_label=as_label(pos_label, parse(ensemble).adapter.task.classes if pos_label else None),
    )
    result = run(ensemble, given.X, given.y, settings)
    figures = result.to_dict()  # first, so that an error in it leaves no file
    is_saved = force or not figures["failures"]
    if is_saved:
        _save(result, figures, output)
    if report is not None:
        notify(f"Wrote {result.report(report)}.")
    if as_json:
        print_json({**figures, "output": str(output) if is_saved else None})
    else:
        show(result)
    if not is_saved:
        why = " ".join(figures["failures"])
        notify(f"{output} was not written. {why} Allow a larger model, or add --force to write it.")
        raise typer.Exit(1)


def _save(result: ModelResult, figures: dict[str, Any], output: Path) -> None:
    data, format = result._data, result._data.file_format
    if figures["why_original"]:  # no figure allows for rounding its leaves
        format = format.with_leaf_bits(None)
    cautions = [
        f"Caution: {text}" for text in format.save(result.model, output, result._verify, data.X)
    ]
    figures["notes"] += cautions
    after = " after loading it again" if format.runs_here else ""
    names = " and ".join(map(str, format.paths(output)))
    notify("\n".join([f"Saved {names}, and checked its predictions{after}.", *cautions]))
