"""Building a dataset from a fitted model and its rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._data.dataset import (
    CheckedRows,
    Dataset,
    Original,
    RawRows,
    assemble,
    with_callers_decision,
)
from thinwood._data.segments import check_segments
from thinwood._data.settings import Settings
from thinwood._data.synthetic import can_be_mixed, near
from thinwood._leakage.dependence import (
    Duplicates,
    are_in_time_order,
    lie_among,
    near_copies,
    with_copies,
)
from thinwood._leakage.evidence import out_of_bag
from thinwood._leakage.overlap import JUST_FITTED, identify_rows
from thinwood._metrics.task import MOST_PROBABLE, Decision, Task
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.model import Model, outputs_on
from thinwood._models.registry import parse
from thinwood._models.training import leaky_step, why_not_fitted_to_labels
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.sample import Block, Sample, target_outputs
from thinwood._utils.arrays import Array, Floats, Ints, code_type
from thinwood._utils.checks import require_variety
from thinwood._utils.errors import Finding, InputError
from thinwood._utils.rows import ROWS_FETCHED, is_dask, refuse_to_gather, spread, take_rows
from thinwood._utils.splits import hold_out

_STANDARD_ERRORS = 4
_LEVEL_GAP = 0.05  # of the targets' spread
_LATER = 1 / 3  # of rows in time order: these score a copy of the model that the others fitted


def dataset_from_model(model: Model, X: Any, y: Any, settings: Settings) -> Dataset:
    """Return the rows, checked against the model, with all that is known of how the two relate."""
    adapter = model.adapter
    if adapter.has_final_estimator and is_dask(X):
        refuse_to_gather("Fitting a stack's final estimator")
    rows = RawRows.for_fitting(X, y, settings)
    rows, sample, findings = _read(model, rows, MOST_PROBABLE, settings)
    y_true, sample.target = sample.target, model.transform_target(sample.target)
    if sample.is_labelled:
        require_variety(y_true, model.task.classes, "y")
    # The trees are evidence about the rows only if we read the model correctly.
    verifier = PredictionVerifier(model, rows.X)
    if not adapter.is_black_box:
        verifier.check(model.estimator, verifier.whole, "the model")
    overlap = identify_rows(model, rows.X, sample.target, settings.rows, sample.is_labelled)
    task = with_callers_decision(model.task, settings, sample.target)
    if not sample.is_labelled and task.decision.threshold is not None:
        sample.target = y_true = _answers(model, sample, task.decision)
    has_groups = sample.groups is not None
    fitting, validation = _with_copies_together(task, rows, sample, y_true), None
    if overlap.kind == "training" and isinstance(adapter, BaggedAdapter):
        codes = np.arange(sample.n_rows) if fitting.copies is None else fitting.copies
        masks = out_of_bag(adapter, codes)
        sample.out_of_bag = masks if masks.any() else None
    if settings.validation is not None:
        validation, more = _validation(model, task, settings, fitting)
        findings += more
    if not (validation or fitting).sample.is_labelled:
        _refuse_limits_on_labels(model, settings)
    seen, stacks_cv = overlap.kind != "unseen", getattr(adapter.estimator, "cv", None)
    if settings.cv is None and seen and hasattr(stacks_cv, "split") and not adapter.is_black_box:
        settings = replace(settings, cv=stacks_cv)
    data = assemble(
        fitting,
        validation,
        settings,
        task,
        adapter.noun,
        findings,
        combiner=adapter.combiner,
        original=Original(model, verifier),
        names=adapter.names,
        overlap=overlap,
        seen=seen,
        has_groups=has_groups,
        why_imitate=why_not_fitted_to_labels(model) or _off_level(model, verifier, sample),
        leaky_step=leaky_step(model),
    )
    data = data.updated(findings=[*data.findings, *adapter.findings])
    if settings.segments is not None:
        name = "X" if validation is None else "the validation X"
        data = data.updated(segments=check_segments(settings.segments, data.X_scored, name))
    _refuse_dependent_validation(data)
    if adapter.has_final_estimator:
        return _for_final_estimator(data)
    return _for_calibrators(data) if adapter.n_calibration_rows else data


def _read(
    model: Model, rows: RawRows, decision: Decision, settings: Settings
) -> tuple[RawRows, Sample, list[Finding]]:
    """Return the rows in the model's form, their sample, and any finding on their labels."""
    rows.check_paired(are_predictions=False)
    rows = rows._replace(X=model.check_rows(rows.X, f"{rows.prefix}X"))
    is_ranker, why_unscored = model.task.is_ranker, model.adapter.why_unscored
    findings = []
    if is_ranker and rows.groups is None:
        why_unscored = why_unscored or Finding("ranker_without_groups")
    if rows.y is not None and why_unscored:
        findings.append(Finding("labels_unused", prefix=rows.prefix, why=why_unscored))
    is_labelled = rows.y is not None and not why_unscored
    sample = rows.as_sample(outputs_on(model, rows.X), is_labelled, settings.n_jobs)
    if is_labelled and is_ranker and sample.groups is None:
        raise InputError(
            f"{rows.prefix}groups gives each row a query of its own. Pass each row's query."
        )
    if not is_labelled:
        sample.target = _answers(model, sample, decision)
        rows.check_scale(sample.target)
    return rows, sample, findings


def _answers(model: Model, sample: Sample, decision: Decision) -> Array:
    """Return the model's class codes or values, which take the place of missing labels."""
    answer = partial(_block_answers, model.adapter.combiner, model.transform_output, decision)
    return np.concatenate(sample.sum(answer, "Asking the model"))


def _block_answers(combiner: Any, transform: Any, decision: Decision, block: Block) -> list[Array]:
    y_pred = transform(combiner.predict([combiner.whole()], block.outputs, block.features))[0]
    if (n_outputs := y_pred.shape[1]) == 1:
        return [y_pred[:, 0]]
    return [decision(y_pred).astype(code_type(n_outputs))]


def _with_copies_together(task: Task, rows: RawRows, sample: Sample, y_true: Array) -> CheckedRows:
    if task.is_ranker:  # equal rows must not join two queries
        return CheckedRows(rows, sample, y_true)
    duplicates = Duplicates(rows.X, y_true)
    sample.groups = with_copies(sample.groups, duplicates.copies)
    return CheckedRows(rows, sample, y_true, duplicates)


def _validation(
    model: Model, task: Task, settings: Settings, fitting: CheckedRows
) -> tuple[CheckedRows, list[Finding]]:
    """Return the validation rows and any findings on them, unless they trained the model."""
    rows = RawRows.for_validation(settings.validation, needs_labels=fitting.sample.is_labelled)
    lacks_queries = rows.groups is None and rows.y is not None and fitting.raw.groups is not None
    if task.is_ranker and lacks_queries:
        raise InputError("A ranker needs their queries: validation=(X, y, None, groups).")
    rows, validation, findings = _read(model, rows, task.decision, settings)
    target = model.transform_target(validation.target)
    overlap = identify_rows(model, rows.X, target, "auto", validation.is_labelled)
    if overlap.kind != "unseen":
        if not overlap.assumed:
            raise InputError(Finding("validation_was_seen", why=overlap.reason))
        findings.append(Finding("validation_counts_as_unseen", why=overlap.reason))
    return _with_copies_together(task, rows, validation, validation.target), findings


def _refuse_dependent_validation(data: Dataset) -> None:
    if (rows := data.distinct_validation_rows) is None:
        return
    if how := near_copies(rows, data.distinct_rows):
        raise InputError(Finding("validation_nearly_copies", how=how))
    is_series = data.settings.groups is None and are_in_time_order(data.distinct_rows)
    if is_series and lie_among(rows, data.distinct_rows):
        raise InputError(
            "X is in time order, and the validation rows lie between its rows. Their score "
            "would be no estimate. Pass validation rows that come after those of X."
        )


def _refuse_limits_on_labels(model: Model, settings: Settings) -> None:
    for name in ("metric", "tolerance"):
        if getattr(settings, name) is None:
            continue
        if why := model.adapter.why_unscored:
            raise InputError(Finding("labels_cannot_score", keyword=name, why=why))
        needed = "y and groups" if model.task.is_ranker else "y (--target on the command line)"
        raise InputError(
            f"A {name} needs labels to score by. Pass {needed}, or limit the share of changed "
            "decisions with max_changed."
        )


def _off_level(model: Model, verifier: PredictionVerifier, sample: Sample) -> Finding | None:
    """Return a finding if a model's mean gives away an offset or weights in its training."""
    y_pred, weight = verifier.whole, sample.weight[verifier.positions]
    adapter, task = model.adapter, model.task
    is_calibrated = adapter.combiner.has_rounds or (adapter.is_black_box and task.has_probabilities)
    fits_mean = is_calibrated and task.objective.fits_mean
    if not (fits_mean and sample.is_labelled and weight.any()):
        return None
    if y_pred.shape[1] > 1:  # one against the rest need not sum to 1
        y_pred = y_pred / y_pred.sum(axis=1, keepdims=True)
    y_true = target_outputs(sample.target[verifier.positions], y_pred.shape[1])
    shares = weight / weight.sum()
    gap = shares @ (y_pred - y_true)
    error = np.sqrt(shares**2 @ np.square(y_pred - y_true - gap))
    bound = np.maximum(_STANDARD_ERRORS * error, _LEVEL_GAP * y_true.std(axis=0))
    is_off = (np.abs(gap) > bound)[np.ptp(y_true, axis=0) > 0].any()
    return Finding("off_level") if is_off else None


def _for_calibrators(data: Dataset) -> Dataset:
    """Give the calibrators rows that are new to the members, or else synthetic ones."""
    model, sample = data.model, data.sample
    n_rows, source = model.adapter.n_calibration_rows, np.flatnonzero(sample.weight)
    source = source[spread(len(source), ROWS_FETCHED if sample.is_remote else n_rows)]
    table = model.prepare(take_rows(data.X, source))
    finding = Finding("calibrated_on_training_rows" if data.seen else "calibrated_on_rows_given")
    if data.seen and can_be_mixed(table):
        places = np.resize(np.arange(len(source)), n_rows)
        table, source = near(table, places, np.random.default_rng([data.seed, 2])), source[places]
        finding = Finding("calibrated_on_synthetic_rows")
    model.adapter.calibrate_on(table, sample.weight[source], source)
    return data.updated(findings=[*data.findings, finding])


def _for_final_estimator(data: Dataset) -> Dataset:
    """Give a stack's final estimator the outputs of members that never saw the rows, if it can."""
    model, code = data.model, "stack_refitted_on_rows_given"
    if not data.sample.is_labelled:
        require_variety(data.sample.target, data.task.classes, "The stack's prediction")
        code = "stack_refitted_to_answers"
    elif data.seen and (
        honest := model.adapter.honest_sample(data.sample, model.transform(data.X), data.folds)
    ):
        data, code = data.updated(sample=honest, seen=False), "stack_refitted_out_of_fold"
    return data.updated(findings=[*data.findings, Finding(code)])


class RefittedCopy(NamedTuple):
    """A copy of the model that was fitted on the earlier rows, with the later ones to validate."""

    data: Dataset
    later: Ints  # the positions of its validation rows among the original's rows


def refitted_copy(data: Dataset, weight: Floats) -> RefittedCopy:
    """Return the copy. `weight` holds the sample weights that the model was trained with."""
    sample, classes = data.sample, data.task.classes
    is_later = hold_out(sample.target, sample.groups, _LATER, data.seed, in_order=True)
    earlier, later = np.flatnonzero(~is_later), np.flatnonzero(is_later)
    y = data.y_true if classes is None else classes[data.y_true]
    (X, y, sample_weight), validation = (
        (take_rows(data.X, rows), y[rows], None if sample.sample_weight is None else weight[rows])
        for rows in (earlier, later)
    )
    ensemble = data.model.refitted(
        X, sample.target[earlier], weight[earlier], random_state=data.seed
    )
    settings = replace(
        data.settings,
        rows=JUST_FITTED,
        validation=validation,
        sample_weight=sample_weight,
        groups=None,
        segments=None,
    )
    model = parse(data.model.wrapped(ensemble))
    return RefittedCopy(dataset_from_model(model, X, y, settings), later)
