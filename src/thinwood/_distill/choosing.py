"""Which way a model teaches, which kinds of student are tried, and which of them is returned."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neural_network import MLPRegressor

from thinwood._data.plan import Plan, make_plan
from thinwood._data.settings import Settings
from thinwood._distill.distiller import Distiller, NetworkDistiller, TreeDistiller
from thinwood._distill.folds import Folds
from thinwood._distill.teachers import has_teacher
from thinwood._files.exports import Exported
from thinwood._models.editing import estimators_within
from thinwood._models.model import Model
from thinwood._program.folding import fold
from thinwood._search.cost import Cost
from thinwood._search.curve import Curve
from thinwood._search.search import SearchResult, search
from thinwood._utils.checks import check_count
from thinwood._utils.errors import (
    Finding,
    InputError,
    InputTypeError,
    NoEstimateError,
    unknown_name,
)
from thinwood._utils.progress import step, track
from thinwood._utils.rows import is_dask, refuse_to_gather

_NAMES = {
    "learn_from": ("auto", "model", "labels"),
    "student": ("auto", "trees", "network", "best"),
    "container": ("auto", "booster", "pipeline"),
}
_FEWEST_QUERIES = 100


def check_compressible(X: Any, settings: Settings) -> None:
    """Refuse what `compress` cannot do, before any pass over the rows."""
    for keyword, names in _NAMES.items():
        if (value := getattr(settings, keyword)) not in names:
            raise unknown_name(
                "value of learn_from" if keyword == "learn_from" else keyword, value, names
            )
    if settings.student == "network" and (
        settings.max_nodes is not None or settings.container != "auto"
    ):
        keyword = "container" if settings.max_nodes is None else "max_nodes"
        raise InputError(
            f"{keyword} is for trees, and student is 'network'. Leave it out, or set max_bytes."
        )
    if settings.max_queries is not None:
        check_count(settings.max_queries, "max_queries", least=_FEWEST_QUERIES)
    validation = settings.validation if isinstance(settings.validation, tuple | list) else ()
    if any(map(is_dask, [X, *validation[:1]])):
        refuse_to_gather("Refitting leaves", "Use prune.")


def is_tree_model(model: Model, settings: Settings) -> bool:
    """Return whether a student can take its trees' place. Any other model is a black box."""
    file_format = settings.file_format
    with suppress(InputTypeError):
        if has_teacher(model.adapter):
            if isinstance(file_format, Exported):  # which takes a black box's student in any case
                file_format.check_supported(model.snapshot())
            # Only steps that can be folded show which input column each feature comes from.
            if settings.max_features is not None and fold(model.lower()).statistics:
                return False
            # Histogram boosting reorders such a table, so a network could not be given the same.
            parts = estimators_within(model.adapter.estimator)
            is_reordered = any(getattr(part, "_preprocessor", None) for part in parts)
            return not (is_reordered and _wants_network(settings, is_black_box=False))
    return False


def distil(plan: Plan) -> SearchResult:
    """Return the result with the kind of student that was asked for, or the better of the two."""
    result = _distilled(plan)
    Cost(plan.data, plan.goal).require_counts(result.candidate)
    if plan.facts.is_black_box:  # of which there is no copy, and its owner may fit it again
        with step(share=0.5):
            result.measure()
    return result


def by_columns(result: SearchResult) -> dict[int, Curve]:
    """Return the leading score of students of the result's size, by a limit on their columns."""
    reducer, plan, n_columns = result.reducer, result.plan, result.data.X.shape[1]
    if plan.goal.max_features is None or result.candidate.is_whole:
        return {}
    assert isinstance(reducer, Distiller)
    most = min(plan.goal.max_features, n_columns)
    counts = {min(max(int(most * factor), 1), n_columns) for factor in (0.5, 0.75, 2, n_columns)}
    curves = {most: result.measure().leading}
    for count in track(
        sorted(counts - {most}), "Scoring other counts of columns", len(counts), 0.5
    ):
        other = make_plan(plan.data, replace(plan.goal, max_features=count))
        curves[count] = type(reducer)(other, reducer.folds).measure([result.size]).leading
    return dict(sorted(curves.items()))


def _distilled(plan: Plan) -> SearchResult:
    settings, folds = plan.data.settings, Folds(plan, Distiller.effort)
    if not isinstance(settings.file_format, Exported):
        settings.file_format.check_supported(plan.data.model.snapshot())
    wants_network = _wants_network(settings, plan.facts.is_black_box)
    why_not = _why_no_network(folds, settings.student == "network") if wants_network else None
    if settings.student == "network":
        if why_not:
            raise InputError(Finding("no_network", why=why_not))
        return search(NetworkDistiller(plan, folds))
    if wants_network and not why_not:
        return _better_of_both(plan, folds)
    result = search(TreeDistiller(plan, folds))
    return (
        replace(result, findings=[*result.findings, Finding("only_trees", why=why_not)])
        if why_not
        else result
    )


def _wants_network(settings: Settings, is_black_box: bool) -> bool:
    is_open = settings.max_nodes is None and settings.container == "auto"
    return is_open and (
        settings.student in ("network", "best") or (settings.student == "auto" and is_black_box)
    )


def _why_no_network(folds: Folds, is_asked_for: bool) -> Finding | None:
    data, teacher = folds.plan.data, folds.teacher
    if teacher.is_monotone or (teacher.seems_monotone and not is_asked_for):
        return Finding("has_constraints")
    if data.task.is_ranker or (
        not data.task.has_probabilities and not folds.plan.facts.is_black_box
    ):
        return Finding("ranks_rows" if data.task.is_ranker else "predicts_raw_scores")
    if any(
        vars(node.estimator).get("response_method") == "decision_function"
        for node in data.model.wrappers
    ):
        return Finding("threshold_on_scores")
    if teacher.container.link == "exp" and "loss" not in MLPRegressor().get_params():
        return Finding("no_positive_network")
    table = data.model.prepared_rows(data.X).table
    cells = pd.DataFrame(table.data if sparse.issparse(table) else table, copy=False)
    return Finding("holds_infinity") if cells.isin([np.inf, -np.inf]).any(axis=None) else None


def _better_of_both(plan: Plan, folds: Folds) -> SearchResult:
    """Return the better student. A promise must hold for either, so each may take half the risk."""
    goal, results, errors = plan.goal, list[SearchResult](), list[InputError]()
    if goal.confidence is not None:
        plan = make_plan(plan.data, replace(goal, confidence=(1 + goal.confidence) / 2))
    for kind, share in (TreeDistiller, 0.55), (NetworkDistiller, 1.0):
        try:
            with step(share=share):
                with step(share=1 if goal.is_open else 0.55):
                    result = search(kind(plan, folds))
                if result.why_whole.code == "within_budget":
                    return result
                result.measure()
            results.append(replace(result, goal=replace(result.goal, confidence=goal.confidence)))
        except NoEstimateError:
            raise
        except InputError as error:  # the other kind may fit the budget
            errors.append(error)
    if not results:
        raise errors[0]
    best, *others = sorted(results, key=_rank)
    findings = [Finding("other_student_failed", error=error) for error in errors]
    return replace(best, runner_up=next(iter(others), None), findings=[*best.findings, *findings])


def _rank(result: SearchResult) -> tuple[bool, bool, float]:
    """Return a key that is least for the smallest within the limits, or else for the least loss."""
    if result.candidate.is_whole:
        return False, True, 0
    is_failing = bool(result.unmet or result.failures())
    if result.goal.is_open and not result.unmet:
        return is_failing, False, Cost(result.data, result.goal).bytes_of(result.candidate)
    measured = result.measure()
    curve = (
        measured.comparison.changed() if result.plan.scoring.why_no_estimate else measured.leading
    )
    return is_failing, False, float(curve.loss[0])
