"""scikit-learn's forests, and reading and writing the decision trees in any of its models."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from thinwood._metrics.task import several_targets
from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter, has_categories
from thinwood._pool.combiner import Choice
from thinwood._trees.ensemble import InputRules, TreeEnsemble, joined
from thinwood._trees.heads import Link
from thinwood._trees.tree import Splits, Tree, are_indexes, damaged
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputTypeError, not_fitted

TREES = (DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor)
_NO_FEATURE = -2  # what scikit-learn writes at a leaf, as its threshold too


class Forest(BaggedAdapter):
    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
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


class BalancedForest(Forest):
    """Each tree has a sampler, and a pipeline that holds a second copy of both."""

    balances_classes = True
    by_member = "estimators_", "samplers_", "pipelines_"

    @cached_property
    def n_training_rows(self) -> int | None:
        """Return a lower bound, since the forest has no record and the last rows may be undrawn."""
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
        is_part = spare.min() >= 0 and len(spare) >= 16
        return bool(is_part if self.estimator.bootstrap else not spare.any())

    def rebuild(self, choice: Choice) -> Any:
        forest = super().rebuild(choice)
        for at, parts in enumerate(zip(forest.samplers_, forest.estimators_, strict=True)):
            pipeline = forest.pipelines_[at]
            steps = [(name, part) for (name, _), part in zip(pipeline.steps, parts, strict=True)]
            forest.pipelines_[at] = editing.replaced(pipeline, steps=steps)
        return forest


def of_tree(estimator: Any) -> TreeEnsemble:
    require_plain_trees(estimator, [estimator] if hasattr(estimator, "tree_") else [])
    tree = tree_of(estimator, _values(estimator, estimator))
    return ensemble_of(estimator, [tree], np.zeros(n_outputs_of(estimator)), estimator)


def of_forest(estimator: Any) -> TreeEnsemble:
    """Read a forest or bagged trees, also once they are compressed or weighted."""
    members = [split_samplers(member)[1] for member in getattr(estimator, "estimators_", [])]
    members = require_plain_trees(estimator, members)
    columns = getattr(estimator, "estimators_features_", [None] * len(members))
    if len(columns) != len(members):
        raise damaged(f"it has {len(members)} trees but {len(columns)} lists of features")
    pairs = zip(members, columns, strict=True)
    trees = [tree_of(member, _values(member, estimator), read) for member, read in pairs]
    intercept = np.zeros(n_outputs_of(estimator))
    ensemble = ensemble_of(estimator, trees, intercept, members[0], divisor=len(trees))
    if not hasattr(estimator, "estimators_features_"):
        return ensemble
    if estimator.n_estimators != len(members):  # by which bagging divides its probabilities
        raise damaged(f"it has {len(members)} trees, but n_estimators is {estimator.n_estimators}")
    unread = frozenset(range(estimator.n_features_in_)).difference(*columns)
    return replace(ensemble, rules=replace(ensemble.rules, unread=unread))


def of_adaboost(estimator: Any) -> TreeEnsemble:
    """Read AdaBoost, which is a weighted median of values or a softmax of weighted votes."""
    members = require_plain_trees(estimator, getattr(estimator, "estimators_", []))
    weights = estimator.estimator_weights_[: len(members)].copy()
    if len(weights) != len(members):
        raise damaged(f"it has {len(members)} trees but {len(weights)} weights")
    if not is_classifier(estimator):
        trees = [tree_of(member, member.tree_.value[:, 0]) for member in members]
        trees = [tree._replace(column=at) for at, tree in enumerate(trees)]
        zeros = np.zeros(len(trees))
        return ensemble_of(estimator, trees, zeros, None, link="median", median_weights=weights)
    n_outputs = n_outputs_of(estimator)
    votes, trees = np.where(np.eye(n_outputs), 1, -1 / (n_outputs - 1)), []
    for member, weight in zip(members, weights, strict=True):
        labels = member.classes_[member.tree_.value[:, 0].argmax(axis=1)]
        trees.append(tree_of(member, weight * votes[estimator.classes_.searchsorted(labels)]))
    divisor = estimator.estimator_weights_.sum() * (n_outputs - 1)
    ensemble = ensemble_of(estimator, trees, np.zeros(n_outputs), None, divisor=divisor)
    return replace(ensemble, link="softmax", decision_scale=n_outputs - 1)


def of_stacked_forest(stack: Any, softmax: Any) -> TreeEnsemble:
    """Read a softmax of a forest's outputs, as `compress` makes of a classifying forest."""
    (forest,), trees = stack.estimators_, []
    members = require_plain_trees(forest, forest.estimators_, softmax.coef_.shape[1])
    for member in members:
        trees.append(
            tree_of(member, member.tree_.value[:, :, 0] @ (softmax.coef_.T / len(members)))
        )
    return _under_softmax(forest, trees, softmax)


def of_embedding(embedding: Any, softmax: Any) -> TreeEnsemble:
    """Read a linear model over one-hot leaves, which stored results of `compress` may be."""
    members = require_plain_trees(embedding, getattr(embedding, "estimators_", []))
    leaves, trees = embedding.one_hot_encoder_.categories_, []
    ends = np.cumsum([len(nodes) for nodes in leaves])
    if len(leaves) != len(members) or ends[-1] != softmax.coef_.shape[1]:
        raise damaged("its coefficients do not match its leaves")
    for member, nodes, end in zip(members, leaves, ends, strict=True):
        if not np.array_equal(nodes, np.flatnonzero(member.tree_.children_left < 0)):
            raise damaged("its encoder does not match its leaves")
        value = np.zeros((member.tree_.node_count, len(softmax.coef_)))
        value[nodes] = softmax.coef_[:, end - len(nodes) : end].T
        trees.append(tree_of(member, value))
    return _under_softmax(embedding, trees, softmax)


def _under_softmax(forest: Any, trees: list[Tree], softmax: Any) -> TreeEnsemble:
    link: Link = "logistic" if len(softmax.coef_) == 1 else "softmax"
    intercept = np.zeros(len(softmax.coef_)) + softmax.intercept_
    return ensemble_of(forest, trees, intercept, forest.estimators_[0], link=link)


def split_samplers(member: Any) -> tuple[list[Any], Any]:
    """Return a pipeline's samplers, which act only in fitting, and the estimator after them."""
    if editing.package_of(member) == "imblearn" and type(member).__name__ == "Pipeline":
        *samplers, last = (step for _, step in member.steps)
        if samplers and all(hasattr(step, "fit_resample") for step in samplers):
            return samplers, last
    return [], member


def splits_of(tree: Any) -> Splits:
    if tree.children_left.min() < -1:  # scikit-learn would follow it
        raise damaged("a node has a child that does not exist")
    return Splits(tree.feature, tree.threshold, tree.missing_go_to_left)


def with_tree(estimator: Any, nodes: Array, tree: Tree) -> Any:
    """Return a copy of a fitted regression tree that holds `tree`.

    The layout of a node differs between versions, so each starts as its copy in `nodes`.
    """
    fields = {"left_child": tree.left, "right_child": tree.right}
    if tree.splits is not None:
        fields["feature"], fields["threshold"], fields["missing_go_to_left"] = tree.splits[:3]
    if tree.is_new:
        fields.update(n_node_samples=tree.cover, weighted_n_node_samples=tree.cover)
        fields.update(impurity=tree.variances)
    nodes = nodes.copy()
    for name, column in fields.items():
        nodes[name] = column
    nodes["feature"][tree.left < 0] = nodes["threshold"][tree.left < 0] = _NO_FEATURE
    kind, arguments, state = estimator.tree_.__reduce__()
    state.update(nodes=nodes, node_count=len(nodes), max_depth=int(tree.depths.max()))
    values = tree.value.reshape(len(nodes), -1)[:, : estimator.n_outputs_]
    written = kind(*arguments)  # a new one, since one that has nodes does not make room for more
    written.__setstate__({**state, "values": values[:, :, None].copy()})
    return editing.replaced(estimator, tree_=written)


def nodes_of(estimator: Any) -> Array:
    return np.asarray(estimator.tree_.__getstate__()["nodes"])


def ensemble_of(
    estimator: Any, trees: list[Tree], intercept: Floats, member: Any, **fields: Any
) -> TreeEnsemble:
    """Join the trees. They take NaN only if there is a `member`, and it does."""
    takes_missing = member is not None and member._support_missing_values(np.zeros((1, 1)))
    nodes = joined(trees, estimator.n_features_in_, len(intercept))
    return TreeEnsemble(nodes, InputRules(takes_missing=bool(takes_missing)), intercept, **fields)


def tree_of(member: Any, value: Floats, columns: Array | None = None) -> Tree:
    tree, splits = member.tree_, splits_of(member.tree_)
    n_features = member.n_features_in_ if columns is None else len(columns)
    used = splits.feature[tree.children_left >= 0]
    if ((used < 0) | (used >= n_features)).any():
        raise damaged(f"a tree splits on a feature that is not among its {n_features}")
    if columns is not None:
        splits = splits._replace(feature=np.take(columns, splits.feature, mode="clip"))
    cover = tree.weighted_n_node_samples
    return Tree(tree.children_left, tree.children_right, value, cover, splits)


def _values(member: Any, estimator: Any) -> Floats:
    """Return a tree's values for all of the model's classes, some of which its sample may lack."""
    value, n_outputs = member.tree_.value[:, 0], n_outputs_of(estimator)
    if not is_classifier(estimator) or value.shape[1] == n_outputs:
        return np.asarray(value)
    codes = np.asarray(member.classes_, int)
    if len(codes) != value.shape[1] or not are_indexes(codes, n_outputs):
        raise damaged("a tree has other classes than the model")
    spread = np.zeros((len(value), n_outputs))
    spread[:, codes] = value
    return spread


def n_outputs_of(estimator: Any) -> int:
    return len(estimator.classes_) if is_classifier(estimator) else 1


def require_plain_trees(estimator: Any, members: list[Any], n_outputs: int = 1) -> list[Any]:
    name = type(estimator).__name__
    if not len(members):
        raise not_fitted(name)
    for member in members:
        if type(member) not in TREES:
            what = f"members of the class {type(member).__name__}"
        elif member.n_outputs_ != n_outputs:
            raise several_targets(f"This {name}", f"{member.n_outputs_} targets at once")
        elif has_categories(estimator, member):
            what = "categorical features"
        else:
            continue
        raise InputTypeError(
            f"This {name} has {what}, which cannot be written exactly as a table of trees. "
            "Use the model as it is."
        )
    return members
