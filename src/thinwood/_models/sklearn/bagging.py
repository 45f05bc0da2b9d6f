"""Bagging, over any base estimator. In imbalanced-learn's, a sampler comes before each."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from thinwood._metrics.task import Task
from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.lowered import Lowered, TakeColumns, side_by_side
from thinwood._models.model import Node
from thinwood._models.sklearn.heterogeneous import as_voting
from thinwood._models.sklearn.trees import TREES, split_samplers
from thinwood._pool.combiner import Choice
from thinwood._trees import heads
from thinwood._trees.tree import are_indexes, damaged
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputTypeError

# These many leaves, and this share of them, prove the rows where a sampler added synthetic ones.
_FEWEST_LEAVES, _SHARE_MATCHED = 16, 0.25


class Bag(Node):
    """Bagging is served as a forest, or as a vote if its members are no single trees."""

    def lower(self, steps: list[Any]) -> Lowered:
        estimator = self.estimator
        members = [split_samplers(member)[1] for member in vars(estimator).get("estimators_", [])]
        first = self.read(members[0] if members else None)
        if not members or type(first.estimator) in TREES:
            return super().lower(steps)
        task = Bagging(estimator).task
        if not (all(first.family) and first.library.name in ("sklearn", "imblearn")):
            return self._as_vote(members, task, steps)
        pairs = zip(members, estimator.estimators_features_, strict=True)
        parts = [self._lower_member(member, columns, task.n_outputs) for member, columns in pairs]
        joined, _ = side_by_side(self.name, steps, parts, partial(heads.voted, np.ones(len(parts))))
        names, width = list(getattr(estimator, "feature_names_in_", [])), estimator.n_features_in_
        return replace(joined, core=estimator, task=task, n_features=width, names=names or None)

    def _as_vote(self, members: list[Any], task: Task, steps: list[Any]) -> Lowered:
        """Return the vote of members that each take their columns in a step of their own."""
        bag, names = self.estimator, getattr(self.estimator, "feature_names_in_", None)
        if any(len(getattr(member, "classes_", "1")) != task.n_outputs for member in members):
            raise self._refusal()
        pipelines = []
        for member, columns in zip(members, bag.estimators_features_, strict=True):
            if not are_indexes(columns, bag.n_features_in_):
                raise damaged("a member's list of features does not fit it")
            take = TakeColumns(columns, bag.n_features_in_, names)
            pipelines.append(Pipeline([("columns", take), ("member", member)]))
        vote = as_voting(pipelines)
        if task.classes is not None:
            vote.le_.classes_ = vote.classes_ = task.classes
        lowered = self.read(vote).lower(steps)
        if hasattr(bag, "decision_function"):  # which a calibrator around it reads
            lowered.core.__class__ = _VoteWithScores
        return replace(lowered, name=self.name)

    def _refusal(self) -> InputTypeError:
        return InputTypeError(
            f"A member of this {self.name} lacked some of the classes, or reads text, so it "
            "cannot be written. Use thinwood.compress, whose result can be."
        )

    def _lower_member(self, member: Any, columns: Ints, n_outputs: int) -> Lowered:
        """Return one ensemble of trees, which reads its columns from the whole table."""
        part, width = Node.lower(self.read(member), []), self.estimator.n_features_in_
        (ensemble,) = part.ensembles
        if part.n_outputs != n_outputs or ensemble.rules.labels:
            raise self._refusal()
        if not are_indexes(columns, width) or len(columns) != part.n_features:
            raise damaged("a member's list of features does not fit it")
        nodes = ensemble.nodes._replace(feature=np.take(columns, ensemble.nodes.feature))
        read = np.delete(columns, list(ensemble.rules.unread))
        rules = replace(ensemble.rules, unread=frozenset(range(width)) - set(read))
        return replace(part, parts=[replace(ensemble, nodes=nodes, rules=rules)])


class _VoteWithScores(VotingClassifier):  # type: ignore[misc]
    def decision_function(self, X: Any) -> Any:
        return np.mean([member.decision_function(X) for member in self.estimators_], axis=0)


class Bagging(BaggedAdapter):
    by_member = "estimators_", "estimators_features_"

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self._samplers, members = zip(*map(split_samplers, self.members), strict=True)
        self.members = list(members)
        self.has_trees = all(type(member) in TREES for member in members)
        self.balances_classes, self.sums_in_float32 = any(self._samplers), not self.has_trees
        if self.has_trees and self.task.classes is not None:
            editing.refuse_folded_weights(self.members, self.name)
        # After a warm start, only the last fit's members still have their seeds.
        self._first_seeded = len(self.members) - len(estimator._seeds)

    def prepare(self, X: Any) -> Any:
        lenient = {"accept_sparse": ["csr", "csc"], "dtype": None, "ensure_all_finite": False}
        return validate_data(self.estimator, X, reset=False, **lenient)

    def leaves(self, member: int, prepared: Any) -> Ints:
        return np.asarray(self.members[member].apply(prepared[:, self.member_columns(member)]))

    def member_output(self, member: int, prepared: Any) -> Array:
        estimator, columns = self.members[member], prepared[:, self.member_columns(member)]
        if self.task.classes is None or not hasattr(estimator, "predict_proba"):
            return self._predicted(estimator, columns)
        # Members are fitted on class codes, and a bootstrap sample can lack some of them.
        output = np.zeros((prepared.shape[0], self.task.n_outputs))
        output[:, np.asarray(estimator.classes_, int)] = estimator.predict_proba(columns)
        return output

    def in_bag(self, member: int) -> Ints:
        if member < self._first_seeded:
            return np.arange(self.estimator._n_samples)  # unknown, so no row counts as left out
        # Other samplers drop a row for its label and its place, so the member has learnt from it.
        kinds = {type(sampler).__name__ for sampler in self._samplers[member]}
        is_random = kinds <= {"RandomUnderSampler"}
        return self._given_rows(member) if is_random else super().in_bag(member)

    def counted_draws(self, member: int, n_rows: int) -> Array:
        if not self._samplers[member] or member < self._first_seeded:
            return super().counted_draws(member, n_rows)
        return np.bincount(self._given_rows(member), minlength=n_rows).astype(np.uint32)

    def explains_leaves(self, member: int, drawn_by_node: Ints) -> bool:
        if super().explains_leaves(member, drawn_by_node):
            return True
        tree = self.members[member].tree_
        added = (tree.n_node_samples - drawn_by_node)[tree.children_left < 0]
        is_telling = len(added) >= _FEWEST_LEAVES and np.mean(added == 0) >= _SHARE_MATCHED
        return bool(self._samplers[member] and is_telling and added.min() >= 0)

    def _given_rows(self, member: int) -> Ints:
        """Return the rows that its samplers passed on, with repeats, as far as they record it."""
        rows = super().in_bag(member)
        for sampler in self._samplers[member]:
            if not hasattr(sampler, "sample_indices_"):
                break
            rows = rows[sampler.sample_indices_]
        return rows

    def rebuild(self, choice: Choice) -> Any:
        members, weights = choice.members, self.combiner.weights_of(choice)
        bagging = self._with(members)
        if not np.ptp(weights):
            return bagging
        trees = [self.members[member] for member in members]
        n_outputs = self.task.n_outputs
        if not self.has_trees or any(tree.tree_.value.shape[-1] < n_outputs for tree in trees):
            return self._with(editing.repeated(members, weights, self.name))
        for at, tree in enumerate(editing.with_weights_in_leaves(trees, weights)):
            if hasattr(old := bagging.estimators_[at], "steps"):
                tree = editing.replaced(old, steps=[*old.steps[:-1], (old.steps[-1][0], tree)])
            bagging.estimators_[at] = tree
        return bagging

    def member_columns(self, member: int) -> Ints:
        return np.asarray(self.estimator.estimators_features_[member])

    def _with(self, members: Ints, **attributes: Any) -> Any:
        places = members - self._first_seeded
        seeds = self.estimator._seeds[places if places.min() >= 0 else places[:0]]
        return super()._with(members, _seeds=seeds, **attributes)
