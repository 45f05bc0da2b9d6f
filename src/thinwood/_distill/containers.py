"""What a student is written as: the class of its booster, or stock scikit-learn estimators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context, ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.sklearn.boosting import HistGradientBoosting
from thinwood._models.sklearn.trees import nodes_of, with_tree
from thinwood._trees.heads import Link
from thinwood._trees.tree import Tree, rounded_down
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import Finding, InputTypeError


class Container(NamedTuple):
    """A container writes a sum of trees as a model that loads without thinwood."""

    link: Link
    build: Callable[[Sequence[Tree], Floats], Any]  # from trees and an intercept
    shares_trees: bool  # among the classes
    fewest_nodes: int = 3
    findings: Sequence[Finding] = ()
    changes_class: bool = False  # as the caller asked, so that the original will not do


def forest_container(forest: BaggedAdapter, prepared: Any, as_booster: bool) -> Container:
    """Return the container for a forest's students, which must take rows like `prepared`."""
    name, link = forest.name, _link(forest)
    if as_booster or link == "exp":
        if sparse.issparse(prepared):
            other = "use thinwood.prune" if link == "exp" else "leave container out"
            raise InputTypeError(
                "The result would be a HistGradientBoosting model, which takes no sparse rows. "
                f"Make the forest's dense (in an encoder, with sparse_output=False), or {other}."
            )
        kind = "Classifier" if forest.task.has_classes else "Regressor"
        findings = [Finding("became_booster", kind=kind)]
        if link == "exp":
            findings = [Finding("became_poisson_booster", model=name)]
        # One split is needed, and a leaf for the tree of every other class.
        fewest_nodes = forest.task.n_outputs + 2 if link == "softmax" else 3
        build = partial(_as_booster, forest)
        return Container(link, build, False, fewest_nodes, findings, changes_class=as_booster)
    if not forest.task.has_classes:
        finding = Finding("trees_are_summed")
        return Container(link, partial(_as_forest, forest.estimator), True, findings=[finding])
    finding = Finding("became_pipeline", model=name)
    return Container(link, partial(as_pipeline, forest.estimator), True, findings=[finding])


def _link(forest: BaggedAdapter) -> Link:
    if not forest.task.has_classes:
        return "exp" if forest.criterion == "poisson" else "identity"
    return "logistic" if forest.task.n_outputs == 2 else "softmax"


def _as_booster(forest: BaggedAdapter, trees: Sequence[Tree], intercept: Floats) -> Any:
    """Return a histogram booster. One round on a few rows makes the parts that are refilled."""
    source, classes = forest.estimator, forest.task.classes
    constraints = forest.monotonic_cst().tolist()
    model: Any = ensemble.HistGradientBoostingClassifier()
    if classes is None:
        loss = "poisson" if _link(forest) == "exp" else "squared_error"
        model = ensemble.HistGradientBoostingRegressor(loss=loss)
    model.set_params(max_iter=1, categorical_features=None, early_stopping=False, random_state=0)
    model.set_params(monotonic_cst=constraints if any(constraints) else None)
    y = np.repeat([1.0] if classes is None else classes, 2)
    model.fit(np.zeros((len(y), source.n_features_in_)), y)
    if hasattr(source, "feature_names_in_"):
        model.feature_names_in_ = source.feature_names_in_
    return HistGradientBoosting(model).compressed_from(list(map(_for_doubles, trees)), intercept)


def _for_doubles(tree: Tree) -> Tree:
    """Return the tree for a booster, which unlike a forest does not round rows to float32.

    A threshold becomes the largest double that still rounds to a number at or below it.
    """
    assert tree.splits is not None
    below = rounded_down(tree.splits.threshold)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    rounds_up = halfway.astype(np.float32) > below
    threshold = np.where(rounds_up, np.nextafter(halfway, -np.inf), halfway)
    splits, source = tree.splits._replace(threshold=threshold), np.zeros(len(below), np.int64)
    return tree._replace(value=tree.value[:, 0], splits=splits, source=source)


def as_pipeline(source: Any, trees: Sequence[Tree], intercept: Floats) -> Any:
    """Return a softmax over one-hot leaves, with the labels and feature names of `source`."""
    trees = trees or [_single_leaf(len(intercept))]
    embedding = ensemble.RandomTreesEmbedding(len(trees), max_depth=None, random_state=0)
    with config_context(transform_output="default"):
        embedding.set_params(n_estimators=1).fit(*_two_rows(source.n_features_in_))
    embedding.estimators_ = [_filled(embedding.estimators_[0], tree) for tree in trees]
    leaves = [np.flatnonzero(tree.tree_.children_left < 0) for tree in embedding.estimators_]
    embedding.one_hot_encoder_ = OneHotEncoder(categories=leaves).fit([[ids[0] for ids in leaves]])
    embedding.n_estimators, embedding._n_features_out = len(trees), sum(map(len, leaves))
    embedding.warm_start = editing.NO_REFIT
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


def _as_forest(source: Any, trees: Sequence[Tree], intercept: Floats) -> Any:
    """Return a forest or bagging of the class of `source`, whose mean is the trees' sum."""
    template = DecisionTreeRegressor().fit(*_two_rows(source.n_features_in_))
    trees = trees or [_single_leaf(1)]
    scaled = (tree._replace(value=len(trees) * tree.value + intercept) for tree in trees)
    members = [_filled(template, tree) for tree in scaled]
    model = editing.replaced(source, estimators_=members, n_estimators=len(members))
    model._trees_are_summed = True
    model.warm_start = editing.NO_REFIT
    # The trees have no bootstrap samples, so estimators_samples_ must not make any up.
    vars(model).pop("_n_samples", None)
    if hasattr(model, "estimators_features_"):
        model.estimators_features_ = [np.arange(source.n_features_in_)] * len(members)
        model._seeds = model._seeds[:0]
    return model


def _two_rows(n_features: int) -> tuple[Floats, Floats]:
    return np.repeat([[0.0], [1.0]], n_features, axis=1), np.array([0.0, 1.0])


def _single_leaf(n_outputs: int) -> Tree:
    return Tree(np.array([-1]), np.array([-1]), np.zeros((1, n_outputs)), np.ones(1))


def _filled(stump: Any, tree: Tree) -> Any:
    return with_tree(stump, nodes_of(stump)[np.where(tree.left < 0, -1, 0)], tree.with_means())
