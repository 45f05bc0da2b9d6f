"""IsolationForest: a mean length of path, and an offset that sets the share of rows flagged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from thinwood._metrics.task import OUTLIERS
from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._models.sklearn.trees import ensemble_of, tree_of
from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Block
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import Columns
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import Finding

_MOST_ROWS = 50_000  # on which an offset is set
_TIE = 1e-12  # a row on the offset is an inlier
_CACHES = "_decision_path_lengths", "_average_path_length_per_tree"


@dataclass(frozen=True, eq=False)
class _WithOffset(Choice):
    offset: float = field(kw_only=True)


def decision_function(offset: float, mean_lengths: Columns) -> Columns:
    """Return the decision function, from lengths of paths in units of the usual length."""
    return [-(2 ** -mean_lengths[0]) - offset]


def _as_outputs(inlying: Floats) -> Floats:
    """Return outputs for the classes -1 and 1, of which the larger wins."""
    return np.stack([0.5 - inlying, 0.5 + inlying], axis=-1)


class _PathLengths(Combiner):
    """A member's outputs rise in line with its length, and are level where the offset lies."""

    def __init__(self, n_members: int, offset: float, longest: float) -> None:
        super().__init__(np.ones(n_members))
        self._offset, self._level = offset, -np.log2(-offset)
        self._span = 2 * max(longest, self._level)

    def of_lengths(self, lengths: Floats) -> Floats:
        return _as_outputs((lengths - self._level) / self._span)

    def offset_of(self, choice: Choice) -> float:
        return choice.offset if isinstance(choice, _WithOffset) else self._offset

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        offsets = np.array([self.offset_of(choice) for choice in choices])
        return _as_outputs(self._scores(choices, outputs) - offsets[:, None] + _TIE)

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        """Set each choice's offset, since the scattered scores of fewer trees flag more rows."""
        step = int(rows._mask().sum()) // _MOST_ROWS + 1
        parts = rows._sum(partial(self._some_scores, [self.whole(), *choices], step))
        weight, whole, *scores = np.hstack(parts)
        flagged = weight[whole + _TIE < self._offset].sum()
        fitted = list(choices)
        for at, choice in enumerate(choices):
            if not self.is_whole(choice):
                offset = _offset_that_flags(flagged, scores[at], weight, self._offset)
                members, weights = choice.members, choice.weights
                fitted[at] = _WithOffset(members, weights, choice.details, offset=offset)
        return fitted

    def _scores(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        lengths = (super().predict(choices, outputs)[..., 1] - 0.5) * self._span + self._level
        return np.asarray(decision_function(0, [lengths])[0])

    def _some_scores(self, choices: Sequence[Choice], step: int, block: Block) -> list[Floats]:
        block = block.where(np.arange(len(block.rows)) % step == 0)
        return [np.vstack([block.weight, self._scores(choices, block.outputs)])]


def _offset_that_flags(flagged: float, scores: Floats, weight: Floats, old: float) -> float:
    """Return an offset halfway between two scores, so that rounding moves no row across it."""
    distinct, place = np.unique(scores.round(10), return_inverse=True)
    below = np.cumsum([0, *np.bincount(place, weight)])
    at = int(np.abs(below - flagged).argmin())
    if 0 < at < len(distinct):
        return float(distinct[at - 1] + distinct[at]) / 2
    return float(max(old, distinct[-1] + 1e-6) if at else min(old, distinct[0] - 1e-6))


class Isolation(Adapter):
    combiner: _PathLengths
    by_member = "estimators_", "estimators_features_", *_CACHES
    must_see_rows = "its offset"
    why_unscored = Finding("finds_outliers")

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.task = OUTLIERS
        n_rows = estimator._max_samples  # in each tree, which sets the usual length of a path
        harmonic = np.log(max(n_rows - 1, 1)) + np.euler_gamma
        self.usual_length = 2.0 * harmonic - 2.0 * (n_rows - 1.0) / n_rows if n_rows > 2 else 1.0
        caches = zip(*(getattr(estimator, name) for name in _CACHES), strict=True)
        self.path_lengths = [depths + beyond - 1.0 for depths, beyond in caches]  # by node
        takes_all = estimator._max_features == estimator.n_features_in_
        self.columns = [None if takes_all else read for read in estimator.estimators_features_]
        longest = max(lengths.max() for lengths in self.path_lengths) / self.usual_length
        self.combiner = _PathLengths(len(self.members), float(estimator.offset_), longest)

    def prepare(self, X: Any) -> Any:
        lenient = {"accept_sparse": "csr", "dtype": np.float32, "ensure_all_finite": False}
        return validate_data(self.estimator, X, reset=False, **lenient)

    def member_output(self, member: int, prepared: Any) -> Array:
        columns = self.columns[member]
        X = prepared if columns is None else prepared[:, columns]
        leaves = self.members[member].tree_.apply(X)
        return self.combiner.of_lengths(self.path_lengths[member][leaves] / self.usual_length)

    def answers(self, predictor: Any, X: Any) -> Floats:
        return _as_outputs(predictor.decision_function(X))

    def rebuild(self, choice: Choice) -> Any:
        members = editing.repeated(choice.members, self.combiner.weights_of(choice), self.name)
        seeds = self.estimator._seeds  # after a warm start, only the last fit's members have theirs
        seeds = seeds[members] if len(seeds) == len(self.members) else seeds[:0]
        return self._with(members, _seeds=seeds, offset_=self.combiner.offset_of(choice))


def of_isolation_forest(estimator: Any) -> TreeEnsemble:
    """Read an isolation forest, whose one output is its decision function."""
    forest = Isolation(estimator)
    parts = zip(forest.members, forest.path_lengths, forest.columns, strict=True)
    trees = [tree_of(member, lengths[:, None], columns) for member, lengths, columns in parts]
    divisor = len(trees) * forest.usual_length
    ensemble = ensemble_of(estimator, trees, np.zeros(1), forest.members[0], divisor=divisor)
    head = partial(decision_function, float(estimator.offset_))
    return replace(ensemble, link="raw", head=head, threshold=0.0)
