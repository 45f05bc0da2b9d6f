"""Checking the indexes in loaded trees, which every library follows without looking."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thinwood._models.library import unsound
from thinwood._models.registry import every_part, library_for
from thinwood._trees.tree import are_indexes
from thinwood.learners import C45Classifier


def check_trees(model: Any, name: str) -> None:
    """This takes any model that can predict, whether or not we can read it."""
    for part in every_part(model):
        is_ours = isinstance(part, C45Classifier) and "tree_" in vars(part)
        if not all(
            _c45_tree(part.tree_, part.n_features_in_)
            if is_ours
            else library_for(part).soundness(part)
        ):
            raise unsound(name, type(part).__name__)


def _c45_tree(tree: Any, n_features: int) -> Iterator[bool]:
    n_nodes, at = tree.node_count, np.flatnonzero(tree.feature >= 0)
    by_node = tree.threshold, tree.category, tree.weight, tree.value, tree.first_child[1:]
    yield n_nodes > 0 and all(len(column) == n_nodes for column in by_node)
    first, n_children = tree.first_child, np.diff(tree.first_child)
    fewest = np.where(np.isnan(tree.threshold[at]), 1, 2)
    yield first[-1] <= n_nodes and n_children.min() >= 0 and (n_children[at] >= fewest).all()
    yield (first[at] > at).all() and are_indexes(tree.feature[at], n_features)
