"""`thinwood.subset`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinwood._api.results import PruneResult
from thinwood._data.from_model import dataset_from_model
from thinwood._data.plan import make_plan
from thinwood._data.settings import Goal, Settings
from thinwood._models.booster import Booster
from thinwood._models.registry import innermost, parse
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._program import probes
from thinwood._report.findings import worded_errors
from thinwood._search.search import search
from thinwood._search.selection import MemberSelection
from thinwood._utils.arrays import Ints, usual_errors
from thinwood._utils.checks import check_weights
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood.methods import Method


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
    InputTypeError
        If the model is of a kind that this call does not take.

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
    """Checks a booster on rows made from its splits, unless its categories cannot be spelled."""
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
