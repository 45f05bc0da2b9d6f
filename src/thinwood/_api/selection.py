"""The calls that keep some of an ensemble's members: `prune`, `select` and `subset`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import PruneResult, SelectResult
from thinwood._data.from_model import dataset_from_model
from thinwood._data.from_predictions import dataset_from_predictions
from thinwood._data.plan import make_plan
from thinwood._data.settings import Goal, Settings, check_selection_goal
from thinwood._models.booster import Booster
from thinwood._models.registry import innermost, parse
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._program import probes
from thinwood._report.findings import worded_errors
from thinwood._search.search import search
from thinwood._search.selection import MemberSelection, selection_for
from thinwood._utils.arrays import Ints, usual_errors
from thinwood._utils.checks import check_weights
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood.methods import Method


@with_shared_parameters
def prune(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    method: str | Method = "auto",
    size: int | float | str | None = None,
    metric: Any = None,
    tolerance: float | str | None = None,
    confidence: float | None = None,
    max_changed: float | str | None = None,
    max_bytes: int | str | None = None,
    max_latency: float | str | None = None,
    batch_size: int = 1,
    format: str = "joblib",
    cpu: str | None = None,
    input_type: str | None = None,
    layout: str | None = None,
    max_comparisons: int | None = None,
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
    {format, cpu, input_type, layout, max_comparisons}
    {threshold, pos_label, segments, rows, validation, sample_weight, groups, cv}
    {random_state, n_jobs}

    Returns
    -------
    PruneResult
        Print it for a summary. Its ``model`` has the class of the one given, and loads without
        thinwood. A list of estimators becomes a voting ensemble.

    Raises
    ------
    {NoEstimateError, InputError, InputTypeError, VerificationError}

    See Also
    --------
    thinwood.compress : Go far smaller, by replacing the trees.
    thinwood.select : Choose among models from their saved predictions.
    thinwood.subset : Keep the trees that you name.
    thinwood.export : Write the result as source code, SQL or ONNX.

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
    """Run `prune`. With `or_original`, rows that can judge no size give the original back."""
    settings = settings.with_budgets_for(estimator, X)
    model = parse(settings.file_format.ready(estimator, X))
    adapter = model.adapter
    goal = check_selection_goal(settings, len(adapter.members), adapter.noun, adapter.n_planned)
    data = dataset_from_model(model, X, y, settings)
    data.file_format.check_supported(model.snapshot())
    plan = make_plan(data, replace(goal, or_original=or_original))
    return PruneResult(search(selection_for(plan)))


@with_shared_parameters
@usual_errors()
@worded_errors()
def select(
    predictions: Any,
    y: Any,
    *,
    method: str | Method = "auto",
    size: int | float | str | None = None,
    metric: Any = None,
    tolerance: float | str | None = None,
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
        classes) probabilities. Logits and scores have the same shapes as probabilities.
        A DataFrame's columns name the members, or (member, class) pairs.
        It may be Dask's, and then stays in its partitions.
        A column with a name such as "fold" is no member, and sets the folds. One that was made
        from `y`, such as a residual, is named in the summary and left out.
    y : array of shape (rows,)
        The targets.
    method : str or Method, default "auto"
        "linear", one of `thinwood.methods.names`, or a configured `thinwood.methods.Method`.
    {size, metric, tolerance, confidence, threshold, pos_label}
    kind : {"auto", "labels", "probabilities", "logits", "scores", "values"}, default "auto"
        "auto" reads predictions that take only the values of `y` as labels, and a metric for
        regression as a sign of values. It never assumes logits. "logits" applies a softmax, or a
        sigmoid to one column a member, and then judges and blends the probabilities. Scores only
        rank the rows, and need a ranking metric. Under one, "auto" reads one column a member as
        scores if the numbers are neither labels nor probabilities.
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


@with_shared_parameters
@usual_errors()
@worded_errors()
def subset(model: Any, members: Any, weights: Any = None, *, X: Any = None, y: Any = None) -> Any:
    """A copy of a fitted ensemble with only the trees, or other members, that you name.

    Parameters
    ----------
    model : fitted ensemble
        Any that `thinwood.prune` takes. It is not changed.
    members : array of int
        Distinct positions from 0, or a mask with one entry a member. In a calibrated model they
        run through all of its ensembles in turn.
    weights : array of float, optional
        One for each of `members`; only their proportions matter, and a zero drops the member.
        Trees hold them in their leaves. Other members are repeated, which takes whole numbers.
        A booster's members are its rounds. Weights multiply them, and its starting score stays.
    X : array, DataFrame or sparse matrix, optional
        Rows on which to verify the result. Without them, a booster is verified on rows that are
        made from its splits. A stack needs them, to fit a new final estimator. A calibrated model
        needs `X` for its calibrators, and an isolation forest for its offset.
    y : array of shape (rows,), optional
        Their targets, to which a stack's final estimator is fitted.

    Returns
    -------
    estimator
        A model of the same class.

    Raises
    ------
    InputError
        If `members` or `weights` do not suit the model, or it needs `X`.
    {InputTypeError}

    See Also
    --------
    thinwood.prune : Have the trees chosen for you, and learn what is lost.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> forest = RandomForestClassifier(10, random_state=0).fit([[0], [1]], ["a", "b"])
    >>> subset(forest, [7, 2, 5])
    RandomForestClassifier(n_estimators=3, random_state=0)
    """
    parsed = parse(model)
    adapter = parsed.adapter
    positions = _check_members(members, len(adapter.members))
    choice = Choice(positions)
    if weights is not None:
        if np.shape(weights) != positions.shape:
            raise InputError(
                f"weights has shape {np.shape(weights)} for {len(positions)} "
                f"{adapter.noun}s. Pass one weight for each that is kept."
            )
        if adapter.has_final_estimator:
            raise InputError("A stack's final estimator weighs its members. Leave weights out.")
        weights = check_weights(weights, "weights", len(positions))
        choice = Choice(positions[weights > 0], weights[weights > 0])
    choice = adapter.combiner.settled(choice)
    if X is None and y is None:
        if (stale := adapter.must_see_rows) and not adapter.combiner.is_whole(choice):
            raise InputError(
                f"A part of this {adapter.name} needs {stale} fitted again. Pass some rows "
                "as X; they need no labels."
            )
        smaller = parsed.rebuild(choice)
        if isinstance(adapter, Booster):  # other ensembles keep their members as they are
            _verify_on_thresholds(adapter, choice, innermost(smaller))
        return smaller
    data = dataset_from_model(parsed, X, y, Settings(method=_Named(choice)))
    return PruneResult(search(MemberSelection(make_plan(data, Goal(len(choice.members)))))).model


def _verify_on_thresholds(booster: Booster, choice: Choice, rebuilt: Any) -> None:
    """Check a booster on rows made from its splits, unless its categories cannot be spelled."""
    try:
        trees = parse(booster.estimator).lower()
    except InputTypeError:
        return
    if not trees.steps:
        verifier = PredictionVerifier(parse(booster.estimator), probes.for_the_trees(trees))
        expected = booster.combiner.predict([choice], verifier.rows.outputs)[0]
        verifier.check(rebuilt, expected, "the subset")


@dataclass
class _Named(Method):
    """A method that chooses the members that the caller named."""

    choice: Choice

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        return [self.choice]


def _check_members(members: Any, n_members: int) -> Ints:
    positions = np.asarray(sorted(members) if isinstance(members, set) else members)
    if positions.dtype == bool and positions.shape == (n_members,):
        positions = np.flatnonzero(positions)
    needed = f"Pass a list of distinct positions from 0 to {n_members - 1}"
    if positions.ndim != 1 or not len(positions) or positions.dtype.kind not in "iu":
        raise InputError(f"members is {listing([members])}. {needed}.")
    outside = positions[(positions < 0) | (positions >= n_members)]
    if len(outside):
        raise InputError(f"members holds {listing(outside)}, outside the ensemble. {needed}.")
    values, counts = np.unique(positions, return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"members repeats {listing(values[counts > 1])}. {needed}, and counts in weights=."
        )
    return positions.astype(np.int64)
