"""A sum of trees, written as stock scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from thinwood._models import editing
from thinwood._models.sklearn.trees import with_tree
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Floats

Statistics = dict[str, Array]  # by node, what scikit-learn records of training, under its names


def as_classifier(
    source: Any, trees: Sequence[Tree], statistics: Sequence[Statistics], intercept: Floats
) -> Any:
    """One-hot leaves, then a softmax over their values. `source` gives labels and feature names."""
    embedding = RandomTreesEmbedding(len(trees), max_depth=None, random_state=0)
    with config_context(transform_output="default"):
        embedding.set_params(n_estimators=1).fit(*_two_rows(source.n_features_in_))
    template = embedding.estimators_[0]
    embedding.estimators_ = [
        _filled(template, tree, np.zeros(len(tree.left)), own)
        for tree, own in zip(trees, statistics, strict=True)
    ]
    leaves = [np.flatnonzero(tree.tree_.children_left < 0) for tree in embedding.estimators_]
    embedding.one_hot_encoder_ = OneHotEncoder(categories=leaves).fit([[ids[0] for ids in leaves]])
    embedding.n_estimators, embedding._n_features_out = len(trees), sum(map(len, leaves))
    for step in (embedding, embedding.one_hot_encoder_):  # whatever the user has configured
        step.set_output(transform="default")
    if hasattr(source, "feature_names_in_"):
        embedding.feature_names_in_ = source.feature_names_in_

    softmax = LogisticRegression()
    softmax.coef_ = np.vstack([tree.value[tree.left < 0] for tree in trees]).T.copy()
    softmax.intercept_, softmax.classes_ = intercept, source.classes_
    softmax._trees_are_summed = True
    softmax.n_features_in_ = softmax.coef_.shape[1]
    return Pipeline([("trees", embedding), ("leaves", softmax)])


def as_regressor(
    source: Any, trees: Sequence[Tree], statistics: Sequence[Statistics], intercept: Floats
) -> Any:
    """A forest or bagging of the same class, whose mean is the sum."""
    template = DecisionTreeRegressor().fit(*_two_rows(source.n_features_in_))
    members = [
        _filled(template, tree, len(trees) * tree.value[:, 0] + intercept, own)
        for tree, own in zip(trees, statistics, strict=True)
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


def _filled(stump: Any, tree: Tree, value: Floats, statistics: Statistics) -> Any:
    source = np.where(tree.left < 0, stump.tree_.node_count - 1, 0)
    tree = tree._replace(value=value, source=source)
    return with_tree(stump, tree, weighted_n_node_samples=tree.cover, **statistics)
