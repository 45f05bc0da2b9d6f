"""`thinwood.prune`."""

from dataclasses import replace
from typing import Any

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import PruneResult
from thinwood._data.from_model import dataset_from_model
from thinwood._data.plan import make_plan
from thinwood._data.settings import Settings, check_selection_goal
from thinwood._models.registry import parse
from thinwood._report.findings import worded_errors
from thinwood._search.search import search
from thinwood._search.selection import selection_for
from thinwood._utils.arrays import usual_errors
from thinwood.methods import Method


@with_shared_parameters
def prune(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    method: str | Method = "auto",
    size: int | float | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    max_changed: float | None = None,
    max_bytes: int | str | None = None,
    max_latency: float | str | None = None,
    batch_size: int = 1,
    format: str = "joblib",
    threshold: float | None = None,
    pos_label: Any = None,
    segments: Any = None,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> PruneResult:
    """Keep only some of a fitted model's trees, and say what that loses.

    With no size or budget, the result is the smallest within `tolerance` of the original. It must
    also keep the original's ranking of rows and each class's recall, whatever limits are named.
    If no smaller model passes, the original comes back, and the verdict says so.

    Parameters
    ----------
    model : fitted ensemble, or list of fitted estimators
        A forest, an isolation forest, bagging, AdaBoost, voting, stacking or a gradient booster.
        It may be inside pipelines, searches, a calibrator, a threshold, a transformed target or a
        ``FrozenEstimator``. It is not changed.
    X : array, DataFrame or sparse matrix
        Rows in any form that the model predicts from. For a random forest, or another model that
        bootstraps, the training rows will do, in their order. A Dask table stays in its partitions.
    y : array of shape (rows,), optional
        The targets. Without them, the result is chosen to follow the original.
    {method, size, metric, tolerance, confidence, max_changed, max_bytes, max_latency, batch_size}
    {format, threshold, pos_label, segments, rows, validation, sample_weight, groups, cv}
    {random_state, n_jobs}

    Returns
    -------
    PruneResult
        Print it for a summary. Its ``model`` has the class of the one given, and loads without
        thinwood. A list of estimators becomes a voting ensemble.

    Raises
    ------
    NoEstimateError
        If the size depends on a loss that these rows cannot measure. Pass `validation`.
    InputError
        If an argument has a wrong value, or nothing fits the budget.
    InputTypeError
        If the model is of a kind that this call does not take.
    VerificationError
        If the result does not predict as it should. Nothing is returned then.

    See Also
    --------
    thinwood.compress : Go far smaller, by replacing the trees.
    thinwood.select : Choose among models from their saved predictions.
    thinwood.subset : Keep the trees that you name.
    thinwood.export : Write the result as C, Python, JavaScript or ONNX.

    References
    ----------
    Windeatt and Zor (2013), "Ensemble pruning using spectral coefficients", for ``method="w2p"``.

    Lu, Wu, Zhu and Bongard (2010), "Ensemble pruning via individual contribution ordering", for
    ``method="epic"``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier(100, random_state=0).fit(X, y)
    >>> prune(forest, X, y, size=10).model
    RandomForestClassifier(n_estimators=10, random_state=0)
    """
    return prune_with(model, X, y, Settings.of(locals()))


@usual_errors()
@worded_errors()
def prune_with(
    estimator: Any, X: Any, y: Any, settings: Settings, or_original: bool = False
) -> PruneResult:
    """`or_original` gives the original back where the rows cannot judge the default size."""
    model = parse(settings.file_format.ready(estimator, X))
    adapter = model.adapter
    goal = check_selection_goal(settings, len(adapter.members), adapter.noun, adapter.n_planned)
    data = dataset_from_model(model, X, y, settings)
    data.file_format.check_supported(model.snapshot())
    plan = make_plan(data, replace(goal, or_original=or_original))
    return PruneResult(search(selection_for(plan)))
