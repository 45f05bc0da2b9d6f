"""The model and rows that compressors are made from, for each family of models."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import clone

from thinwood._models.adapter import Adapter, BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.boosters.constraints import is_monotone
from thinwood._models.inputs import check_features, take_rows
from thinwood._reducers.base import Compressor
from thinwood._reducers.booster.pruner import BoosterCompressor
from thinwood._reducers.forest import class_weight_offset
from thinwood._reducers.forest.distiller import ForestCompressor, refuse_unsupported
from thinwood._search.dataset import Dataset
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.errors import InputTypeError

_STAND_IN_TREES = 16
_PASS_WEIGHTS = "Caution: the model was fitted with sample weights. Pass them here too."


class Sources(ABC):
    span: tuple[float, float]  # the least and the greatest share of the nodes worth trying

    def __init__(self, problem: Dataset, seed: int) -> None:
        self._problem, self._fitted, self.seed = problem, problem.fitted, seed
        self._weight = _fitting_weights(problem)

    @abstractmethod
    def member_nodes(self) -> Ints: ...

    @abstractmethod
    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor: ...

    def scored_features(self, rows: Ints) -> Any:
        problem = self._problem
        X = problem.X if problem.validation is None else problem.X_validation
        return self._fitted.prepare(take_rows(X, rows))

    def compressor_on(self, train: Bools | None) -> Compressor:
        X, rows = (
            self._problem.X,
            np.flatnonzero((self._weight > 0) & (True if train is None else train)),
        )
        return self._compressor(
            X if len(rows) == len(self._weight) else take_rows(X, rows), rows, train is not None
        )


class _BoosterSources(Sources):
    span = (1 / 300, 0.7)

    @property
    def _booster(self) -> Booster:
        assert isinstance(self._fitted.adapter, Booster)
        return self._fitted.adapter

    def member_nodes(self) -> Ints:
        trees = self._booster.trees
        return np.array([sum(len(trees[at].left) for at in one) for one in self._booster.members])

    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor:
        target, prepared = self._problem.sample.target[rows], self._fitted.prepare(X)
        return BoosterCompressor(
            self._booster, prepared, target, self._weight[rows], self._problem.seen, self.seed
        )


class _ForestSources(Sources):
    span = (1 / 3000, 1 / 5)

    def member_nodes(self) -> Ints:
        return np.array([tree.tree_.node_count for tree in self._fitted.adapter.members])

    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor:
        sample, seen, adapter = self._problem.sample, self._problem.seen, self._fitted.adapter
        assert isinstance(adapter, BaggedAdapter)
        target, weight = sample.target[rows], self._weight[rows]
        groups = (
            None
            if sample.groups is None
            else np.unique(sample.groups[rows], return_inverse=True)[1]
        )
        splitter = adapter
        if seen and others_vouch:
            # The forest's splits have seen the rows that are to vouch, so a new one stands in.
            stand_in = clone(adapter.model).set_params(
                n_estimators=_STAND_IN_TREES, oob_score=False, random_state=self.seed
            )
            stand_in.fit(
                check_features(None, self._fitted.transform(X)),
                target if adapter.classes is None else adapter.classes[target],
                sample_weight=weight if np.ptp(weight) else None,
            )
            splitter = type(adapter)(stand_in)
        return ForestCompressor(
            adapter,
            splitter,
            self._fitted.prepare(X),
            target,
            weight,
            groups,
            seen,
            self.seed,
            lambda: class_weight_offset.forest_labels(sample)[rows],
            most_folds=2 if others_vouch else 5,
        )


def sources_for(adapter: Adapter) -> type[Sources]:
    """Refuses a model that `compress` would change in a way that its owner ruled out."""
    if not isinstance(adapter, Booster):
        refuse_unsupported(adapter)
        return _ForestSources
    if is_monotone(adapter.model):
        raise InputTypeError(
            f"This {adapter.name} has monotone constraints, which compress would lose. "
            "Use thinwood.prune."
        )
    return _BoosterSources


def _fitting_weights(problem: Dataset) -> Floats:
    """The weights given, or else those that a forest remembers from these very rows."""
    sample, adapter = problem.sample, problem.fitted.adapter
    if (
        sample.sample_weight is not None
        or not problem.seen
        or not isinstance(adapter, BaggedAdapter)
    ):
        return sample.weight
    remembered = getattr(adapter.model, "_sample_weight", None)
    weighs_classes = getattr(adapter.model, "class_weight", None) is not None
    if remembered is None and not weighs_classes and _shows_weights(adapter):
        problem.notes.append(_PASS_WEIGHTS)
    if adapter.draws_evenly:
        return sample.weight
    assert remembered is not None
    if (
        problem.provenance.kind == "training"
        and sample.out_of_bag is not None
        and not weighs_classes
    ):
        problem.notes.append("The leaves are fitted with the sample weights that the model was.")
        return np.asarray(remembered, np.float64)
    if not weighs_classes or len(np.unique(remembered)) > adapter.n_outputs:
        problem.notes.append(_PASS_WEIGHTS)
    return sample.weight


def _shows_weights(adapter: BaggedAdapter) -> bool:
    """Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them."""
    if adapter.members[0].class_weight is not None:
        return False
    totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in adapter.members])
    return bool(np.ptp(totals) or (totals % 1).any())
