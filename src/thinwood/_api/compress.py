"""`thinwood.compress`."""

from dataclasses import replace
from typing import Any

import numpy as np

from thinwood._api.compression import decide_nodes
from thinwood._api.results import CompressResult
from thinwood._api.sources import sources_for
from thinwood._models.model import FittedModel
from thinwood._search.dataset import Dataset
from thinwood._search.goal import check_goal
from thinwood._search.ladder import Ladder
from thinwood._utils.checks import check_count, check_seed
from thinwood._utils.dask.partitions import is_dask, refuse_to_gather
from thinwood._utils.errors import InputError, listing
from thinwood._utils.splits import check_cv
from thinwood.methods import Unpruned


def compress(
    model: Any,
    X: Any,
    y: Any,
    *,
    max_nodes: int | None = None,
    max_bytes: int | str | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> CompressResult:
    """Make a tree ensemble far smaller than dropping whole trees can, and say what that loses.

    With no budget, this is the smallest model within `tolerance` of the whole.

    Parameters
    ----------
    model : fitted forest, bagged trees or gradient booster
        Alone or inside a pipeline, a search or a ``FrozenEstimator``. It is not changed.
    X, y : rows and their targets
        The leaves are fitted on them, so pass all the training rows if you have them.
    max_nodes : int, optional
        A limit on the splits and leaves of all trees.
    max_bytes : int or str, optional
        A limit on the uncompressed joblib file, such as "500kB".
    metric, tolerance, confidence, rows, validation, sample_weight, groups, cv, random_state, n_jobs
        As in `thinwood.prune`.

    Returns
    -------
    CompressResult
        Its ``model`` loads without thinwood. A forest of classifiers becomes a ``Pipeline`` of a
        ``RandomTreesEmbedding`` and a ``LogisticRegression``; other models keep their class.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = RandomForestRegressor(50, random_state=0).fit(X, y)
    >>> small = compress(forest, X, y, max_nodes=250).model
    >>> sum(tree.tree_.node_count for tree in small.estimators_) <= 250
    True
    """
    fitted = FittedModel(model)
    adapter = fitted.adapter
    goal = check_goal(Unpruned(), 1, None, tolerance, confidence, max_bytes)
    if max_nodes is not None:
        goal = replace(goal, max_nodes=check_count(max_nodes, "max_nodes"))
    if goal.limits_loss and goal.has_budget:
        raise InputError("A budget and a tolerance or confidence both set the size. Pass only one.")
    family = sources_for(adapter)
    if is_dask(X) or (isinstance(validation, tuple | list) and any(map(is_dask, validation[:1]))):
        refuse_to_gather("Refitting leaves", "Use prune.")
    problem = Dataset(model, fitted, X, y, sample_weight, groups, rows, n_jobs)
    if validation is not None:
        problem.add_validation(validation)
    _require_every_class(problem)
    _require_the_models_scale(problem)

    sources = family(problem, check_seed(random_state))
    ladder = Ladder(
        problem.sample,
        adapter.combiner,
        Unpruned(),
        problem.metrics(metric),
        seen=problem.seen,
        validation=problem.validation,
        cv=check_cv(cv, problem.X, y, groups, problem.sample.n_rows),
        promising=goal.confidence is not None,
        seed=sources.seed,
        compressor_on=sources.compressor_on,
        scored_features=sources.scored_features,
        member_nodes=sources.member_nodes(),
        span=sources.span,
    )
    return CompressResult(ladder, decide_nodes(ladder, goal, fitted), problem)


def _require_every_class(problem: Dataset) -> None:
    """Leaves fitted without a class would never predict it, unless the model teaches them to."""
    classes = problem.fitted.adapter.classes
    if classes is None or not len(absent := np.delete(classes, np.unique(problem.sample.target))):
        return
    lacking = f"y has no row of the classes {listing(absent)}"
    if problem.seen:
        raise InputError(f"{lacking}. Pass rows of every class.")
    problem.notes.append(f"Caution: {lacking}, so they may be lost.")


def _require_the_models_scale(problem: Dataset) -> None:
    """Leaves are fitted to y, so a raw target would quietly replace a model of its logarithm."""
    if problem.fitted.adapter.classes is not None:
        return
    y_pred, target = problem.guard.whole_predictions()[:, 0], problem.sample.target
    low, high = np.quantile(target, [0.1, 0.9])
    gap = abs(np.median(y_pred) - np.median(target))
    # A model of a quantile or of a rare event may lie outside most targets, but not far outside.
    far = (y_pred.max() < low or y_pred.min() > high) and gap > 1.75 * target.std()
    if far or y_pred.min() > target.max() or y_pred.max() < target.min():
        raise InputError(
            f"y runs from {target.min():.4g} to {target.max():.4g}, but the model predicts from "
            f"{y_pred.min():.4g} to {y_pred.max():.4g}. Pass y on the scale that it was fitted on."
        )
