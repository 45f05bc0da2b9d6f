"""Nodes as the attributes of ONNX's TreeEnsembleRegressor."""

from typing import Any

import numpy as np

from thinwood._trees.ensemble import Nodes, rounded_down
from thinwood._utils.arrays import Array

_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ", b"BRANCH_LT"])


def tree_attributes(nodes: Nodes, dtype: Any) -> dict[str, Array]:
    """The operator has no sets, so a split by category is a chain of tests for equality."""
    n_tests = np.ones(len(nodes.left), np.int64)
    for node, categories in nodes.goes_left.items():
        # onnxruntime joins the chains of two splits wrongly, unless a test of NaN lies between.
        right = int(nodes.left[node]) + 1
        is_followed = right in nodes.goes_left and nodes.feature[right] == nodes.feature[node]
        n_tests[node] = max(len(categories) + is_followed, 1)
    first_test = np.cumsum(n_tests) - n_tests
    tree = np.repeat(np.arange(len(nodes.depth)), np.diff(nodes.start))
    number = first_test - first_test[nodes.start[tree]]  # within its tree

    node_of = np.repeat(np.arange(len(n_tests)), n_tests)
    own = number[node_of] + np.arange(len(node_of)) - first_test[node_of]
    left = nodes.left[node_of]
    is_split, is_last = left >= 0, own == (number + n_tests - 1)[node_of]
    threshold = rounded_down(nodes.threshold) if dtype is np.float32 else nodes.threshold
    mode, threshold = is_split.astype(np.int64), threshold[node_of]
    # A runtime may flush subnormal numbers to zero, so "at most -1e-45" is written "below 0".
    is_subnormal = np.abs(threshold) < np.finfo(dtype).tiny
    mode[is_split & is_subnormal & (threshold < 0)], threshold[is_subnormal] = 3, 0
    for node, categories in nodes.goes_left.items():
        chain = slice(first_test[node], first_test[node] + n_tests[node])
        mode[chain], threshold[chain] = 2, np.append(categories, np.nan)[: n_tests[node]]

    written = nodes.value != 0
    written[:, 0] |= (nodes.left < 0) & ~written.any(axis=1)  # some runtimes want one for each leaf
    leaf, column = np.nonzero(written)
    return {
        "nodes_treeids": tree[node_of],
        "nodes_nodeids": own,
        "nodes_modes": _MODES[mode],
        "nodes_featureids": nodes.feature[node_of],
        "nodes_values": threshold,
        "nodes_truenodeids": np.where(is_split, number[left], 0),
        "nodes_falsenodeids": np.where(is_split, np.where(is_last, number[left + 1], own + 1), 0),
        "nodes_missing_value_tracks_true": nodes.missing_left[node_of].astype(np.int64),
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": nodes.column[tree[leaf]] + column,
        "target_weights": nodes.value[leaf, column].astype(dtype),
    }
