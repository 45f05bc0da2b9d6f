"""Bagging, over any base estimator."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.sklearn.trees import TREES
from thinwood._pool.choice import Choice
from thinwood._utils.arrays import Array, Ints


class Bagging(BaggedAdapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if self.has_trees and self.classes is not None:
            editing.refuse_folded_weights(self.members, self.name)
        # After a warm start, only the last fit's members still have their seeds.
        self._first_seeded = len(self.members) - len(model._seeds)

    @cached_property
    def has_trees(self) -> bool:
        return all(type(member) in TREES for member in self.members)

    def prepare(self, X: Any) -> Any:
        lenient = {"accept_sparse": ["csr", "csc"], "dtype": None, "ensure_all_finite": False}
        return validate_data(self.model, X, reset=False, **lenient)

    def leaves(self, member: int, prepared: Any) -> Ints:
        return np.asarray(self.members[member].apply(self._columns(member, prepared)))

    def member_output(self, member: int, prepared: Any) -> Array:
        estimator, columns = self.members[member], self._columns(member, prepared)
        if self.classes is None or not hasattr(estimator, "predict_proba"):
            return self._predicted(estimator, columns)
        # Members are fitted on class codes, and a bootstrap sample can lack some of them.
        output = np.zeros((prepared.shape[0], self.n_outputs))
        output[:, np.asarray(estimator.classes_, int)] = estimator.predict_proba(columns)
        return output

    def in_bag(self, member: int) -> Ints:
        if member < self._first_seeded:
            return np.arange(self.model._n_samples)  # unknown, so no row counts as left out
        return super().in_bag(member)

    def rebuild(self, choice: Choice) -> Any:
        members, weights = choice.members, self.combiner.weights_of(choice)
        bagging = self._with(members)
        if not np.ptp(weights):
            return bagging
        trees = bagging.estimators_
        if not self.has_trees or any(tree.tree_.value.shape[-1] < self.n_outputs for tree in trees):
            return self._with(editing.repeated(members, weights, self.name))
        bagging.estimators_ = editing.with_weights_in_leaves(trees, weights)
        return bagging

    def _columns(self, member: int, prepared: Any) -> Any:
        return prepared[:, self.model.estimators_features_[member]]

    def _with(self, members: Ints) -> Any:
        seeds = members - self._first_seeded
        return editing.replaced(
            self.model,
            estimators_=[self.members[member] for member in members],
            estimators_features_=[self.model.estimators_features_[member] for member in members],
            _seeds=self.model._seeds[seeds if seeds.min() >= 0 else seeds[:0]],
            n_estimators=len(members),
        )
