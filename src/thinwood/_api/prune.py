"""`thinwood.prune`."""

from typing import Any

from thinwood._api.results import PruneResult
from thinwood._models.model import FittedModel
from thinwood._reducers.calibrated import CalibratedSelection
from thinwood._reducers.selection import MemberSelection
from thinwood._search.cost import Cost
from thinwood._search.goal import check_goal
from thinwood._search.model_dataset import ModelDataset
from thinwood._search.search import search
from thinwood._search.settings import Settings
from thinwood._utils.arrays import usual_errors
from thinwood.methods import Method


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
    """Keep some members of a fitted ensemble, and say what that loses.

    With no size or budget, this is the smallest ensemble within `tolerance` of the whole. Unless a
    `metric` is named, it must also keep the whole's ranking of rows and each class's recall.

    Parameters
    ----------
    model : fitted ensemble, or list of fitted estimators
        A forest, an isolation forest, bagging, AdaBoost, voting, stacking or a gradient booster.
        It may be inside pipelines, searches, a calibrator, a threshold, a transformed target or a
        ``FrozenEstimator``. It is not changed. A booster's members are its rounds.
    X, y : rows and their targets
        In any form that the model predicts from. For a model that bootstraps, the training rows
        will do, in their order. The rows of a Dask array or DataFrame stay in their partitions.
        Without `y`, members are chosen to follow the original.
    method : str or Method, default "auto"
        One of ``thinwood.methods.names()``, or a configured method.
    size : int or float, optional
        A number of members, or a fraction of them.
    metric : str, callable or scorer, optional
        By default "accuracy" or "rmse". Also "balanced_accuracy", "f1", "f1_macro", "recall",
        "precision", "roc_auc", "average_precision", "log_loss", "brier", "mse", "mae", "r2", or any
        scikit-learn scorer. A ranker takes "ndcg", or one such as "ndcg@5".
    tolerance : float, optional
        The loss that you can afford, in the metric's units. By default 0.005 of accuracy or 1%
        of the RMSE.
    confidence : float, optional
        Makes `tolerance` and `max_changed` promises, which hold for at least this share of samples.
    max_changed : float, optional
        The share of the original's decisions that may change; for numbers, the root mean square
        difference over the standard deviation of its predictions. It needs no labels. Alone it
        sets the size, and with a `tolerance` both must hold.
    max_bytes : int or str, optional
        A limit on the size in `format`, such as "500kB".
    format : {"joblib", "pickle", "skops", "onnx", "c", "python", "javascript"}
        What will be shipped. For C, bytes are those of the compiled tables and walker.
    max_latency : float or str, optional
        A limit on one call to ``predict`` on this machine: seconds, or text such as "2ms".
    batch_size : int, default 1
        The rows in that call.
    threshold : float, optional
        The decision is `pos_label` wherever its probability is at least this. Scores and changes
        follow that rule; the model's own ``predict`` does not. By default it is the model's own.
    pos_label : label, optional
        The class of `threshold`, "recall", "precision" and "average_precision". By default it is 1
        if that is one of two classes, and otherwise the rarest.
    segments : list of columns, array, DataFrame or dict of arrays, optional
        Parts of the rows to account for apart: names or positions of columns of `X`, or a value
        for each row. With `validation`, they are parts of those rows.
    rows : {"auto", "training", "unseen"}
        Whether `X` trained the model. "auto" finds out where the model allows.
    validation : (X, y), optional
        Unseen rows that score the result, and choose no member. Their weights, and then their
        groups, may follow.
    sample_weight : array of shape (rows,), optional
        Weighs rows in the choice and in every score.
    groups : array of shape (rows,), optional
        Rows that belong together, and are never split. For a ranker, each row's query.
    cv : int, splitter, array of each row's fold or list of (train, test), default 5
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
    return prune_with(model, X, y, Settings.of(locals()))


@usual_errors()
def prune_with(model: Any, X: Any, y: Any, settings: Settings) -> PruneResult:
    fitted = FittedModel(settings.file_format.ready(model, X))
    goal = check_goal(settings, len(fitted.adapter.members))
    data = ModelDataset(fitted, X, y, settings)
    cost = Cost(data, goal)
    reducer = CalibratedSelection(data) if data.is_calibrated else MemberSelection(data, cost)
    return PruneResult(search(reducer, goal, cost), data)
