"""`thinwood.select`."""

from typing import Any

import numpy as np
from joblib import effective_n_jobs

from thinwood._api import arguments
from thinwood._api.results import SelectResult
from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.registry import is_for_regression, metrics_for
from thinwood._pool.combiner import Combiner
from thinwood._pool.outputs import Outputs
from thinwood._pool.remote import RemoteOutputs
from thinwood._pool.saved import SavedFormat, read_saved
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import check_goal
from thinwood._search.search import decide
from thinwood._utils.checks import check_jobs, check_seed
from thinwood._utils.dask.partitions import is_dask, partitioned
from thinwood._utils.errors import InputError, InputTypeError, unknown_name
from thinwood._utils.labels import require_variety
from thinwood._utils.splits import check_cv
from thinwood.methods import Method
from thinwood.methods._registry import resolve

_PROVENANCE = {
    "auto": TrainOverlap("unseen", "saved predictions keep no trace of training", assumed=True),
    "unseen": TrainOverlap("unseen", "you said so"),
    "training": TrainOverlap("training", "you said so"),
}


def select(
    predictions: Any,
    y: Any,
    *,
    method: str | Method = "auto",
    size: int | float | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    kind: str = "auto",
    classes: Any = None,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> SelectResult:
    """Choose members from their saved predictions alone.

    With no size, this is the smallest blend within `tolerance` of the plain average. For the best
    weighted blend, use ``method="greedy"``.

    Parameters
    ----------
    predictions : array or DataFrame
        (rows, members) labels, values or probabilities of the second class, or (rows, members,
        classes) probabilities. A DataFrame's columns name the members, or (member, class) pairs.
        It may be Dask's, and then stays in its partitions.
    y : array of shape (rows,)
    kind : {"auto", "labels", "probabilities", "values"}
        "auto" reads predictions that take only the values of `y` as labels, and a metric for
        regression as a sign of values.
    classes : array, optional
        All classes, in the order of the probabilities. By default those of `y`, sorted.
    rows : {"auto", "training", "unseen"}
        Whether these rows trained the members. "auto" assumes that they did not.
    validation : (predictions, y), optional
        Unseen rows that score the result and choose no member.
    method, size, metric, tolerance, confidence, sample_weight, groups, cv, random_state, n_jobs
        As in `thinwood.prune`.

    Returns
    -------
    SelectResult

    Examples
    --------
    >>> votes = [["a", "b", "a"], ["b", "b", "a"], ["b", "a", "b"]]
    >>> result = select(votes, ["a", "b", "b"], method="epic", size=1)
    >>> result.members
    array([0])
    >>> result.combine([["b", "a", "a"]]).tolist()
    ['b']
    """
    if rows not in _PROVENANCE:
        raise unknown_name("value of rows", rows, _PROVENANCE)
    method, n_jobs = resolve(method), check_jobs(n_jobs)
    if isinstance(predictions, dict):
        raise InputTypeError("predictions is a dict. Pass pandas.DataFrame(predictions).")
    predictions, y, sample_weight, groups = partitioned(predictions, y, sample_weight, groups)
    here = arguments.some_rows(predictions)
    if kind == "auto" and is_for_regression(metric) and np.ndim(here) == 2:
        kind = "values"
    outputs, target = read_saved(
        here,
        y,
        kind,
        classes,
        len(predictions) if is_dask(predictions) else None,
        effective_n_jobs(n_jobs),
    )
    require_variety(target, outputs.classes, "y")
    saved = SavedFormat.of(here, outputs)
    outputs = _wherever(predictions, saved, outputs)
    goal = check_goal(method, outputs.n_members, size, tolerance, confidence)
    sample = arguments.check_sample(outputs, len(target), y, sample_weight, groups, n_jobs)
    held_out, notes = None, list[str]()
    if validation is not None:
        new, y_new, weight, new_groups = arguments.check_validation(validation)
        source = _wherever(new, saved, _read_all(saved, arguments.some_rows(new)))
        held_out = arguments.check_sample(
            source, len(new), y_new, weight, new_groups, n_jobs, "validation "
        )
        notes = arguments.check_overlap(predictions, new, groups, new_groups)
    metrics = metrics_for(metric, outputs.classes, target, arguments.is_weighted(sample, held_out))
    study = Evaluator(
        sample,
        Combiner(np.ones(outputs.n_members)),
        method,
        arguments.check_summable(metrics, sample, held_out),
        seen=rows == "training",
        validation=held_out,
        cv=check_cv(cv, predictions, y, groups, len(target)),
        promising=goal.confidence is not None,
        mixed=True,
        seed=check_seed(random_state),
    )
    return SelectResult(study, decide(study, goal).noting(notes), _PROVENANCE[rows], saved)


def _wherever(predictions: Any, saved: SavedFormat, here: Outputs) -> Outputs:
    """Each partition is checked against what some rows showed the predictions to be."""
    return RemoteOutputs(predictions, _read_part, saved, here) if is_dask(predictions) else here


def _read_all(saved: SavedFormat, predictions: Any) -> Outputs:
    return saved.read(predictions, np.arange(saved.n_members))


def _read_part(saved: SavedFormat, predictions: Any) -> Outputs:
    try:
        return _read_all(saved, predictions)
    except InputError as error:
        raise InputError(
            f"{error} A sample of the rows showed {saved.kind}; see kind= and classes=."
        ) from error
