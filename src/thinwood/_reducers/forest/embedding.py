"""A sum of trees, written as stock scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from thinwood._models import editing
from thinwood._utils.arrays import Bools, Floats, Ints


class PlainTree(NamedTuple):
    """Split s makes the nodes 2s + 1, to which rows at most its threshold go, and 2s + 2."""

    parent: Ints  # by node
    feature: Ints  # by split
    threshold: Floats
    missing_goes_left: Bools
    values: Floats  # (nodes, columns)
    n_rows: Floats  # by node
    weight: Floats
    variance: Floats  # of the tree's own output, from which feature importances follow


def as_classifier(source: Any, trees: Sequence[PlainTree], intercept: Floats) -> Any:
    """One-hot leaves, then a softmax over their values. `source` gives labels and feature names."""
    embedding = RandomTreesEmbedding(len(trees), max_depth=None, random_state=0)
    with config_context(transform_output="default"):
        embedding.set_params(n_estimators=1).fit(*_two_rows(source.n_features_in_))
    template = embedding.estimators_[0]
    embedding.estimators_ = [_filled(template, tree, np.zeros(len(tree.parent))) for tree in trees]
    leaves = [np.flatnonzero(tree.tree_.children_left < 0) for tree in embedding.estimators_]
    embedding.one_hot_encoder_ = OneHotEncoder(categories=leaves).fit([[ids[0] for ids in leaves]])
    embedding.n_estimators, embedding._n_features_out = len(trees), sum(map(len, leaves))
    for step in (embedding, embedding.one_hot_encoder_):  # whatever the user has configured
        step.set_output(transform="default")
    if hasattr(source, "feature_names_in_"):
        embedding.feature_names_in_ = source.feature_names_in_

    softmax = LogisticRegression()
    softmax.coef_ = np.vstack(
        [tree.values[ids] for tree, ids in zip(trees, leaves, strict=True)]
    ).T.copy()
    softmax.intercept_, softmax.classes_ = intercept, source.classes_
    softmax._trees_are_summed = True
    softmax.n_features_in_ = softmax.coef_.shape[1]
    return Pipeline([("trees", embedding), ("leaves", softmax)])


def as_regressor(source: Any, trees: Sequence[PlainTree], intercept: Floats) -> Any:
    """A forest or bagging of the same class, whose mean is the sum."""
    template = DecisionTreeRegressor().fit(*_two_rows(source.n_features_in_))
    members = [
        _filled(template, tree, len(trees) * tree.values[:, 0] + intercept) for tree in trees
    ]
    model = editing.replaced(
        source, estimators_=members, n_estimators=len(members), _trees_are_summed=True
    )
    # The trees have no bootstrap samples, so estimators_samples_ must not make any up.
    vars(model).pop("_n_samples", None)
    if hasattr(model, "estimators_features_"):
        model.estimators_features_ = [np.arange(source.n_features_in_)] * len(members)
        model._seeds = model._seeds[:0]
    return model


def _two_rows(n_features: int) -> tuple[Floats, Floats]:
    return np.repeat([[0.0], [1.0]], n_features, axis=1), np.array([0.0, 1.0])


def _filled(template: Any, tree: PlainTree, values: Floats) -> Any:
    """Records are copied from a fitted stump, since their layout differs between versions."""
    kind, arguments, state = template.tree_.__reduce__()
    # A new tree, since one that has nodes already does not make room for more.
    estimator, split_nodes = editing.replaced(template, tree_=kind(*arguments)), tree.parent[1::2]
    nodes = np.repeat(state["nodes"][-1:], len(tree.parent))
    nodes[split_nodes] = state["nodes"][0]
    left = 2 * np.arange(len(split_nodes)) + 1
    splits = {
        "left_child": left,
        "right_child": left + 1,
        "feature": tree.feature,
        "threshold": tree.threshold,
        "missing_go_to_left": tree.missing_goes_left,
    }
    for field, column in splits.items():
        nodes[field][split_nodes] = column
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.n_rows, tree.weight
    nodes["impurity"], depth = tree.variance, np.zeros(len(nodes), int)
    for node in range(1, len(nodes)):
        depth[node] = depth[tree.parent[node]] + 1
    state.update(nodes=nodes, node_count=len(nodes), max_depth=int(depth.max()))
    estimator.tree_.__setstate__({**state, "values": values.reshape(-1, 1, 1).copy()})
    return estimator
