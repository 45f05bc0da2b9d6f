"""The model and rows that compressors are made from, for each family of models."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import clone

from thinwood._api.problem import Problem
from thinwood._arrays import Bools, Floats, Ints
from thinwood._compression import favour, forest
from thinwood._compression.base import Compressor
from thinwood._compression.boosters import BoosterCompressor
from thinwood._errors import InputTypeError
from thinwood._models.base import BaggedEnsemble, Ensemble
from thinwood._models.boosters.base import Booster
from thinwood._models.boosters.constraints import is_monotone
from thinwood._models.inputs import check_features, take_rows

_STAND_IN_TREES = 16
_PASS_WEIGHTS = "Caution: the model was fitted with sample weights. Pass them here too."


class Sources(ABC):
    span: tuple[float, float]  # the least and the greatest share of the nodes worth trying

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._reading, self.seed = problem, problem.reading, seed
        self._weight = _fitting_weights(problem)

    @abstractmethod
    def member_nodes(self) -> Ints: ...

    @abstractmethod
    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor: ...

    def scored_features(self, rows: Ints) -> Any:
        problem = self._problem
        X = problem.X if problem.validation is None else problem.X_validation
        return self._reading.prepare(take_rows(X, rows))

    def compressor_on(self, known: Bools | None) -> Compressor:
        X, rows = (
            self._problem.X,
            np.flatnonzero((self._weight > 0) & (True if known is None else known)),
        )
        return self._compressor(
            X if len(rows) == len(self._weight) else take_rows(X, rows), rows, known is not None
        )


class _BoosterSources(Sources):
    span = (1 / 300, 0.7)

    @property
    def _booster(self) -> Booster:
        assert isinstance(self._reading.ensemble, Booster)
        return self._reading.ensemble

    def member_nodes(self) -> Ints:
        trees = self._booster.trees
        return np.array([sum(len(trees[at].left) for at in one) for one in self._booster.members])

    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor:
        target, prepared = self._problem.sample.target[rows], self._reading.prepare(X)
        return BoosterCompressor(
            self._booster, prepared, target, self._weight[rows], self._problem.seen, self.seed
        )


class _ForestSources(Sources):
    span = (1 / 3000, 1 / 5)

    def member_nodes(self) -> Ints:
        return np.array([tree.tree_.node_count for tree in self._reading.ensemble.members])

    def _compressor(self, X: Any, rows: Ints, others_vouch: bool) -> Compressor:
        sample, seen, ensemble = self._problem.sample, self._problem.seen, self._reading.ensemble
        assert isinstance(ensemble, BaggedEnsemble)
        target, weight = sample.target[rows], self._weight[rows]
        groups = (
            None
            if sample.groups is None
            else np.unique(sample.groups[rows], return_inverse=True)[1]
        )
        splitter = ensemble
        if seen and others_vouch:
            # The forest's splits have seen the rows that are to vouch, so a new one stands in.
            stand_in = clone(ensemble.model).set_params(
                n_estimators=_STAND_IN_TREES, oob_score=False, random_state=self.seed
            )
            stand_in.fit(
                check_features(None, self._reading.transform(X)),
                target if ensemble.classes is None else ensemble.classes[target],
                sample_weight=weight if np.ptp(weight) else None,
            )
            splitter = type(ensemble)(stand_in)
        return forest.ForestCompressor(
            ensemble,
            splitter,
            self._reading.prepare(X),
            target,
            weight,
            groups,
            seen,
            self.seed,
            lambda: favour.forest_labels(sample)[rows],
            most_folds=2 if others_vouch else 5,
        )


def sources_for(ensemble: Ensemble) -> type[Sources]:
    """Refuses a model that `compress` would change in a way that its owner ruled out."""
    if not isinstance(ensemble, Booster):
        forest.refuse_unsupported(ensemble)
        return _ForestSources
    if is_monotone(ensemble.model):
        raise InputTypeError(
            f"This {ensemble.name} has monotone constraints, which compress would lose. "
            "Use thinwood.prune."
        )
    return _BoosterSources


def _fitting_weights(problem: Problem) -> Floats:
    """The weights given, or else those that a forest remembers from these very rows."""
    sample, ensemble = problem.sample, problem.reading.ensemble
    if (
        sample.sample_weight is not None
        or not problem.seen
        or not isinstance(ensemble, BaggedEnsemble)
    ):
        return sample.weight
    remembered = getattr(ensemble.model, "_sample_weight", None)
    weighs_classes = getattr(ensemble.model, "class_weight", None) is not None
    if remembered is None and not weighs_classes and _shows_weights(ensemble):
        problem.notes.append(_PASS_WEIGHTS)
    if ensemble.draws_evenly:
        return sample.weight
    assert remembered is not None
    if (
        problem.provenance.kind == "training"
        and sample.out_of_bag is not None
        and not weighs_classes
    ):
        problem.notes.append("The leaves are fitted with the sample weights that the model was.")
        return np.asarray(remembered, np.float64)
    if not weighs_classes or len(np.unique(remembered)) > ensemble.width:
        problem.notes.append(_PASS_WEIGHTS)
    return sample.weight


def _shows_weights(ensemble: BaggedEnsemble) -> bool:
    """Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them."""
    if ensemble.members[0].class_weight is not None:
        return False
    totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in ensemble.members])
    return bool(np.ptp(totals) or (totals % 1).any())
