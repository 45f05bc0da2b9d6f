"""`thinwood.select`."""

from typing import Any

from thinwood._api.results import SelectResult
from thinwood._reducers.selection import MemberSelection
from thinwood._search.goal import check_goal
from thinwood._search.saved_dataset import SavedDataset
from thinwood._search.search import search
from thinwood._search.settings import Settings
from thinwood._utils.arrays import usual_errors
from thinwood.methods import Method


@usual_errors()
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
    """Choose members from their saved predictions alone.

    With no size, this is the smallest blend within `tolerance` of the plain average. For the best
    blend, use ``method="linear"``, or ``method="greedy"`` where it must be an average.

    Parameters
    ----------
    predictions : array or DataFrame
        (rows, members) labels, values or probabilities of the second class, or (rows, members,
        classes) probabilities. A DataFrame's columns name the members, or (member, class) pairs.
        It may be Dask's, and then stays in its partitions.
    y : array of shape (rows,)
    kind : {"auto", "labels", "probabilities", "scores", "values"}
        "auto" reads predictions that take only the values of `y` as labels, and a metric for
        regression as a sign of values. Scores are any numbers that rank rows, such as logits, and
        need a ranking metric. Under one, numbers that are no probabilities are read so.
    classes : array, optional
        All classes, in the order of the probabilities. By default those of `y`, sorted.
    rows : {"auto", "training", "unseen"}
        Whether these rows trained the members. "auto" assumes that they did not.
    validation : (predictions, y), optional
        Unseen rows that score the result and choose no member.
    method, size, metric, tolerance, confidence, threshold, pos_label
        As in `thinwood.prune`.
    sample_weight, groups, cv, random_state, n_jobs
        As in `thinwood.prune`. A column of `predictions` with a name such as "fold" is no member,
        and sets the folds.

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
    settings = Settings.of(locals())
    data = SavedDataset(predictions, y, settings)
    goal = check_goal(settings, data.sample.n_members)
    return SelectResult(search(MemberSelection(data), goal), data)
