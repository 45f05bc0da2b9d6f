"""`thinwood.prune`."""

from dataclasses import replace
from typing import Any

import numpy as np

from thinwood._api.results import PruneResult
from thinwood._models.booster import Booster
from thinwood._models.inputs import explaining_refusals
from thinwood._models.model import FittedModel, as_estimator
from thinwood._models.sklearn.stacking import Stacking
from thinwood._pool.choice import Choice
from thinwood._pool.sample import Sample
from thinwood._search.cost import Budget
from thinwood._search.dataset import Dataset
from thinwood._search.evaluator import Evaluator
from thinwood._search.goal import check_goal
from thinwood._search.search import decide
from thinwood._utils.checks import check_count, check_seed
from thinwood._utils.dask.partitions import is_dask, partitioned, refuse_to_gather
from thinwood._utils.errors import InputError
from thinwood._utils.splits import check_cv
from thinwood.methods import Method
from thinwood.methods._registry import resolve


def prune(
    model: Any,
    X: Any,
    y: Any,
    *,
    method: str | Method = "auto",
    size: int | float | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    max_bytes: int | str | None = None,
    max_latency: float | str | None = None,
    batch_size: int = 1,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> PruneResult:
    """Keep some members of a fitted ensemble, and say what that loses.

    With no size or budget, this is the smallest ensemble within `tolerance` of the whole.

    Parameters
    ----------
    model : fitted ensemble, or list of fitted estimators
        A forest, bagging, AdaBoost, voting, stacking or a gradient booster, alone or inside a
        pipeline, a search or a ``FrozenEstimator``. It is not changed. A booster's members are
        its rounds.
    X, y : rows and their targets
        In any form that the model predicts from. For a model that bootstraps, the training rows
        will do, in their order. The rows of a Dask array or DataFrame stay in their partitions.
    method : str or Method, default "auto"
        One of ``thinwood.methods.names()``, or a configured method.
    size : int or float, optional
        A number of members, or a fraction of them.
    metric : str, callable or scorer, optional
        By default "accuracy" or "rmse". Also "balanced_accuracy", "f1", "f1_macro", "roc_auc",
        "log_loss", "brier", "mse", "mae", "r2", or any scikit-learn scorer.
    tolerance : float, optional
        The loss that you can afford, in the metric's units. By default 0.005 of accuracy or 1%
        of the RMSE.
    confidence : float, optional
        Makes the tolerance a promise, which holds for at least this share of samples.
    max_bytes : int or str, optional
        A limit on the uncompressed joblib file, such as "500kB".
    max_latency : float or str, optional
        A limit on one call to ``predict`` on this machine: seconds, or text such as "2ms".
    batch_size : int, default 1
        The rows in that call.
    rows : {"auto", "training", "unseen"}
        Whether `X` trained the model. "auto" finds out where the model allows.
    validation : (X, y), optional
        Unseen rows that score the result, and choose no member. Their weights, and then their
        groups, may follow.
    sample_weight : array of shape (rows,), optional
        Weighs rows in the choice and in every score.
    groups : array of shape (rows,), optional
        Rows that belong together, and are never split.
    cv : int, splitter or list of (train, test), default 5
        How rows are split into those that choose and those that score.
    random_state : int, NumPy generator or None, default 0
        Seeds the folds and the arbitrary subsets that the result is compared with.
    n_jobs : int, optional
        Threads. The result does not depend on it.

    Returns
    -------
    PruneResult
        Its ``model`` has the class of the one given, and loads without thinwood. A list becomes
        a voting ensemble.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier(100, random_state=0).fit(X, y)
    >>> prune(forest, X, y, size=10).model
    RandomForestClassifier(n_estimators=10, random_state=0)
    """
    model = as_estimator(model)
    fitted = FittedModel(model)
    adapter, method = fitted.adapter, resolve(method)
    goal = check_goal(
        method, len(adapter.members), size, tolerance, confidence, max_bytes, max_latency
    )
    if isinstance(adapter, Stacking) and is_dask(X):
        refuse_to_gather("Fitting a stack's final estimator")
    X, y, sample_weight, groups = partitioned(X, y, sample_weight, groups)
    problem = Dataset(model, fitted, X, y, sample_weight, groups, rows, n_jobs)
    if validation is not None:
        problem.add_validation(validation)
    if cv is None and problem.seen and hasattr(getattr(adapter.model, "cv", None), "split"):
        cv = adapter.model.cv  # a stack's own splitter
    study = Evaluator(
        problem.sample,
        adapter.combiner,
        method,
        problem.metrics(metric),
        seen=problem.seen,
        validation=problem.validation,
        cv=check_cv(cv, problem.X, y, groups, problem.sample.n_rows),
        promising=goal.confidence is not None,
        mixed=adapter.names is not None,
        seed=check_seed(random_state),
    )
    if isinstance(adapter, Stacking):
        study = _ready_to_restack(study, fitted, adapter, problem.X, problem.notes)

    budget = None
    if goal.has_budget:
        batch_size = check_count(batch_size, "batch_size")
        budget = Budget.of(fitted, goal.max_bytes, goal.max_latency, problem.X, batch_size)
    if budget is not None and not isinstance(adapter, Booster):  # rounds cost much the same
        first = adapter.combiner.fitted([Choice(np.array([0]))], study.pool)[0]
        study = replace(study, costs=budget.shares(fitted.rebuild(first)))
    return PruneResult(study, decide(study, goal, budget), problem)


def _ready_to_restack(
    study: Evaluator, fitted: FittedModel, stack: Stacking, X: Any, notes: list[str]
) -> Evaluator:
    """A final estimator fitted on rows that the members saw would trust the one that overfits."""
    sample = study.sample
    if not study.seen or not stack.can_refit:
        notes.append("The stack's final estimator is fitted again, on the rows given.")
        return study
    notes.append(
        "The stack's final estimator is fitted again. As when the stack was fitted, its input "
        "comes from copies of the members that were cross-validated on these rows."
    )
    splits = study.folds
    if (np.sum([split.test for split in splits], axis=0) != 1).any():
        raise InputError(
            "On a stack's training rows, cv must test every row exactly once, as in "
            "cross_val_predict. Pass such a splitter, or rows that the stack never saw."
        )
    with explaining_refusals(stack.name):
        outputs = stack.out_of_fold(
            fitted.transform(X), sample.target, sample.sample_weight, splits
        )
    unseen = Sample(outputs, sample.target, sample.sample_weight, groups=sample.groups)
    return replace(study, sample=unseen, seen=False)
