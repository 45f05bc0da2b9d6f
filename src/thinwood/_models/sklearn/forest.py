"""Random forests, extra trees, and imbalanced-learn's balanced forest."""

from functools import cached_property
from typing import Any

import numpy as np

from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter
from thinwood._pool.combiner import Choice
from thinwood._utils.arrays import Array, Ints


class Forest(BaggedAdapter):
    has_trees = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if self.task.classes is not None:
            editing.refuse_folded_weights(self.members, self.name)

    def prepare(self, X: Any) -> Any:
        # The forest's own casts and category codes: its trees cannot be given raw rows.
        return self.estimator._validate_X_predict(X)

    def leaves(self, member: int, prepared: Any) -> Ints:
        return np.asarray(self.members[member].tree_.apply(prepared))

    def member_output(self, member: int, prepared: Any) -> Array:
        values: Array = self.members[member].tree_.value[:, 0]
        return values.take(self.leaves(member, prepared), axis=0)

    def rebuild(self, choice: Choice) -> Any:
        forest, weights = self._with(choice.members), self.combiner.weights_of(choice)
        if np.ptp(weights):
            forest.estimators_ = editing.with_weights_in_leaves(forest.estimators_, weights)
        return forest

    def _with(self, members: Ints) -> Any:
        trees = [self.members[member] for member in members]
        return editing.replaced(self.estimator, estimators_=trees, n_estimators=len(trees))


class BalancedForest(Forest):
    """Each tree has a sampler, and a pipeline that holds a second copy of both."""

    balances_classes = True

    @cached_property
    def n_training_rows(self) -> int | None:
        """At least this many: the forest does not record it, and the last rows may be undrawn."""
        drawn: list[Any] = [getattr(s, "sample_indices_", None) for s in self.estimator.samplers_]
        return None if any(rows is None for rows in drawn) else int(max(map(np.max, drawn))) + 1

    def in_bag(self, member: int) -> Ints:
        return np.asarray(self.estimator.samplers_[member].sample_indices_)

    def counted_draws(self, member: int, n_rows: int) -> Array:
        return np.bincount(self.in_bag(member), minlength=n_rows).astype(np.uint32)

    def explains_leaves(self, member: int, drawn_by_node: Ints) -> bool:
        tree = self.members[member].tree_
        spare = (drawn_by_node - tree.n_node_samples)[tree.children_left < 0]
        # With bootstrapping the tree saw only a part of its sampler's rows.
        return bool(
            spare.min() >= 0 and len(spare) >= 16 if self.estimator.bootstrap else not spare.any()
        )

    def rebuild(self, choice: Choice) -> Any:
        forest = super().rebuild(choice)
        forest.samplers_ = [self.estimator.samplers_[member] for member in choice.members]
        forest.pipelines_ = []
        for member, *parts in zip(
            choice.members, forest.samplers_, forest.estimators_, strict=True
        ):
            pipeline = self.estimator.pipelines_[member]
            steps = [(name, part) for (name, _), part in zip(pipeline.steps, parts, strict=True)]
            forest.pipelines_.append(editing.replaced(pipeline, steps=steps))
        return forest
