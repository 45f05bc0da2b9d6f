"""Checking the indexes in loaded trees, which every library follows without looking."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.tree import BaseDecisionTree

from thinwood._models.boosters.bare import booster_in, is_bare, library_of
from thinwood._models.editing import estimators_within
from thinwood._models.lightgbm.adapter import ModelText
from thinwood._models.xgboost.adapter import forest_of, read_document
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError
from thinwood.learners import C45Classifier


def check_trees(model: Any, name: str) -> None:
    """Unlike `joined`, this takes any model that can predict, whether or not we can read it."""
    for part in [model] if is_bare(model) else estimators_within(model):
        if not all(_verdicts(part)):
            raise _damage(name, type(part).__name__)


def check_lightgbm_text(text: str, name: str) -> None:
    """Before LightGBM has it: merely writing a model out again follows its features' numbers."""
    if not all(_lightgbm(ModelText(text.replace("\r\n", "\n")))):
        raise _damage(name, "Booster")


def _damage(name: str, holder: str) -> InputError:
    return InputError(
        f"{name} is damaged: a tree of its {holder} points to a node or a feature that it does "
        "not have. Get a good copy, or fit the model again."
    )


def _verdicts(part: Any) -> Iterator[bool]:
    """Lazy, since one check is often what makes the next safe."""
    state, booster = vars(part), booster_in(part)
    if booster is not None:
        yield from _xgboost(booster) if library_of(booster) == "xgboost" else ()
    elif "_predictors" in state:
        for row in part._predictors:
            yield from (_histogram_tree(predictor, part.n_features_in_) for predictor in row)
    elif isinstance(part, GradientBoostingClassifier | GradientBoostingRegressor):
        # It walks its trees itself, so they do not check the width of a row.
        for member in np.ravel(state.get("estimators_", ())):
            yield from _scikit_tree(member.tree_, part.n_features_in_)
    elif isinstance(part, C45Classifier) and "tree_" in state:
        yield from _c45_tree(part.tree_, part.n_features_in_)
    elif isinstance(part, BaseDecisionTree) and "tree_" in state:
        yield from _scikit_tree(part.tree_, part.n_features_in_)


def _scikit_tree(tree: Any, n_features: int) -> Iterator[bool]:
    yield 0 < tree.node_count <= tree.capacity
    splits = tree.children_left != -1
    yield _ends(tree.children_left[splits], tree.children_right[splits], tree.node_count)
    yield _within(tree.feature[splits], n_features)


def _histogram_tree(predictor: Any, n_features: int) -> bool:
    splits = predictor.nodes[predictor.nodes["is_leaf"] == 0]
    sets = splits["bitset_idx"][splits["is_categorical"] != 0]
    return (
        _ends(splits["left"], splits["right"], len(predictor.nodes))
        and _within(splits["feature_idx"], n_features)
        and _within(sets, len(predictor.raw_left_cat_bitsets))
    )


def _c45_tree(tree: Any, n_features: int) -> Iterator[bool]:
    n_nodes, at = tree.node_count, np.flatnonzero(tree.feature >= 0)
    by_node = tree.threshold, tree.category, tree.weight, tree.value, tree.first_child[1:]
    yield n_nodes > 0 and all(len(column) == n_nodes for column in by_node)
    first, n_children = tree.first_child, np.diff(tree.first_child)
    fewest = np.where(np.isnan(tree.threshold[at]), 1, 2)
    yield first[-1] <= n_nodes and n_children.min() >= 0 and (n_children[at] >= fewest).all()
    yield (first[at] > at).all() and _within(tree.feature[at], n_features)


def _xgboost(booster: Any) -> Iterator[bool]:
    learner = read_document(booster)["learner"]
    if learner["gradient_booster"]["name"] == "gblinear":
        return
    forest, shape = forest_of(learner), learner["learner_model_param"]
    yield _within(
        np.array(forest["tree_info"]), max(int(shape["num_class"]), int(shape["num_target"]))
    )
    for tree in forest["trees"]:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        # A node that training pruned away is a leaf that nothing points to.
        yield _ends(left[left != -1], right[left != -1], len(left))
        yield _within(np.array(tree["split_indices"])[left != -1], booster.num_features())


def _lightgbm(text: ModelText) -> Iterator[bool]:
    for tree in text.trees:
        if (n_leaves := int(tree["num_leaves"])) > 1:
            left, right, features = (
                np.array(tree[field].split(), int)
                for field in ("left_child", "right_child", "split_feature")
            )
            children = np.concatenate([left, right])  # leaf i is written as ~i
            yield _within(~children[children < 0], n_leaves)
            yield _ends(left[left >= 0], right[right >= 0], n_leaves - 1)
            yield _within(features, int(text.header["max_feature_idx"]) + 1)


def _ends(left: Array, right: Array, n_nodes: int) -> bool:
    """A walk from the root ends if no node has two parents and the root has none."""
    children = np.concatenate([left, right]).astype(np.int64)
    return (
        n_nodes > 0
        and _within(children - 1, n_nodes - 1)
        and len(np.unique(children)) == len(children)
    )


def _within(indexes: Array, count: int) -> bool:
    return bool(((indexes >= 0) & (indexes < count)).all())
