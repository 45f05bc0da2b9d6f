"""`thinwood.select`."""

from typing import Any

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import SelectResult
from thinwood._data.from_predictions import dataset_from_predictions
from thinwood._data.plan import make_plan
from thinwood._data.settings import Settings, check_selection_goal
from thinwood._report.findings import worded_errors
from thinwood._search.search import search
from thinwood._search.selection import selection_for
from thinwood._utils.arrays import usual_errors
from thinwood.methods import Method


@with_shared_parameters
@usual_errors()
@worded_errors()
def select(
    predictions: Any,
    y: Any,
    *,
    method: str | Method = "auto",
    size: int | float | None = None,
    metric: Any = None,
    tolerance: float | None = None,
    confidence: float | None = None,
    threshold: float | None = None,
    pos_label: Any = None,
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
    """Choose and blend models from their saved predictions alone.

    With no size, this is the smallest blend within `tolerance` of the plain average. For the best
    blend, use ``method="linear"``, or ``method="greedy"`` where it must be an average.

    Parameters
    ----------
    predictions : array or DataFrame
        (rows, members) labels, values or probabilities of the second class, or (rows, members,
        classes) probabilities. A DataFrame's columns name the members, or (member, class) pairs.
        It may be Dask's, and then stays in its partitions.
        A column with a name such as "fold" is no member, and sets the folds. One that was made
        from `y`, such as a residual, is named in the summary and left out.
    y : array of shape (rows,)
        The targets.
    method : str or Method, default "auto"
        "linear", one of `thinwood.methods.names`, or a configured `thinwood.methods.Method`.
    {size, metric, tolerance, confidence, threshold, pos_label}
    kind : {"auto", "labels", "probabilities", "scores", "values"}, default "auto"
        "auto" reads predictions that take only the values of `y` as labels, and a metric for
        regression as a sign of values. Scores are any numbers that rank rows, such as logits, and
        need a ranking metric. Under one, numbers that are no probabilities are read so.
    classes : array, optional
        All classes, in the order of the probabilities. By default those of `y`, sorted.
    rows : {"auto", "training", "unseen"}, default "auto"
        Whether these rows trained the members. "auto" takes them for out-of-fold predictions,
        but a `confidence` needs you to say "unseen".
    validation : tuple, optional
        ``(predictions, y)`` of other rows. They score the result and may set its size, but choose
        no member.
    {sample_weight, groups, cv, random_state, n_jobs}

    Returns
    -------
    SelectResult
        Print it for a summary. Its ``combine`` blends predictions for new rows.

    Raises
    ------
    InputError
        If the predictions cannot be read as `kind`, or do not match `y`.
    NoEstimateError
        If the size is to come from a tolerance, but the rows trained the members.

    See Also
    --------
    thinwood.prune : Choose among the members of a fitted ensemble.
    thinwood.methods.Linear : Signed weights and an intercept.
    thinwood.methods.Greedy : The best weighted average.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004), "Ensemble selection from libraries of
    models", for ``method="greedy"``.

    Examples
    --------
    >>> votes = [["a", "b", "a"], ["b", "b", "a"], ["b", "a", "b"]]
    >>> result = select(votes, ["a", "b", "b"], method="epic", size=1)
    >>> result.members
    array([0])
    >>> result.combine([["b", "a", "a"]]).tolist()
    ['b']
    """
    settings = Settings.of(locals())
    data, saved = dataset_from_predictions(predictions, y, settings)
    plan = make_plan(data, check_selection_goal(settings, data.sample.n_members))
    return SelectResult(search(selection_for(plan)), saved)
