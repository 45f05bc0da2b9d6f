"""CatBoost's JSON model, which it reads and writes only as a file."""

import copy
import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Ints

Document = dict[str, Any]
StoredTree = tuple[Tree, Ints]  # with each node's number among the model's splits; -1 at a leaf

_OF_SUMS = "TargetMeanValue"  # ends the names of the statistics that hold sums, and not counts
_BITS_OF_A_SUM = 48  # CatBoost writes 16 digits


def saved(estimator: Any, format: str, **options: Any) -> bytes:
    with TemporaryDirectory() as folder:
        estimator.save_model(path := str(Path(folder, "model")), format, **options)
        content = Path(path).read_bytes()
    return _with_whole_sums(content) if format == "json" else content


def loaded(kind: type, content: bytes, format: str) -> Any:
    content = _with_whole_sums(content) if format == "json" else content
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        return kind().load_model(str(path), format)


def _with_whole_sums(content: bytes) -> bytes:
    """Return the JSON with whole sums of targets, since CatBoost reads any other sum as zero.

    Its statistic is `((sum + prior) / count + shift) * scale`. So a table's sums are multiplied by
    a power of two, which rounds nothing, and its scales are divided by the same.
    """
    if _OF_SUMS.encode() not in content:
        return content
    document = json.loads(content)
    for identifier, table in document.get("ctr_data", {}).items():
        cells = table["hash_map"]  # a hash, a sum and a count for each category
        sums = np.array(cells[1::3] if _OF_SUMS in identifier else [], np.float32)
        if not (sums % 1).any():
            continue
        factor = 2.0 ** int(_BITS_OF_A_SUM - np.frexp(np.abs(sums).max())[1])
        cells[1::3] = np.rint(sums * factor).astype(np.int64).tolist()
        factors = {"prior_numerator": factor, "shift": factor, "scale": 1 / factor}
        for statistic in document["features_info"]["ctrs"]:
            if statistic["identifier"] == identifier:
                for name, by in factors.items():
                    statistic[name] = float(np.float32(statistic[name])) * by
    return json.dumps(document).encode()


def read_document(estimator: Any, **options: Any) -> Document:
    return dict(json.loads(saved(estimator, "json", **options)))


def from_document(kind: type, document: Document) -> Any:
    return loaded(kind, json.dumps(document).encode(), "json")


def splits_in(document: Document) -> Iterator[Document]:
    for tree in document.get("oblivious_trees", ()):
        yield from tree.get("splits") or ()
    pending = list(document.get("trees", ()))
    for node in pending:
        if "split" in node:
            yield node["split"]
            pending += node["left"], node["right"]


def stored_trees(document: Document) -> list[StoredTree]:
    if "trees" in document:
        return list(map(_nested, document["trees"]))
    return list(map(_symmetric, document["oblivious_trees"]))


def without_unused(kind: type, document: Document) -> Document:
    """Return the document less the unread borders and tables, which can be most of a model.

    CatBoost drops them only from symmetric trees, so it is given a stump for each split.
    """
    splits = {split["split_index"]: split for split in splits_in(document)}
    rest = {key: part for key, part in document.items() if key != "ctr_data"}
    if not splits:
        info = copy.deepcopy(document["features_info"])
        for feature in info.get("categorical_features", ()):
            feature.pop("values", None)
        for feature in info.get("float_features", ()):
            feature["borders"] = []
        return rest | {"features_info": {key: part for key, part in info.items() if key != "ctrs"}}
    leaves = {"leaf_values": [0, 0] * len(document["scale_and_bias"][1]), "leaf_weights": [1, 1]}
    stumps = {key: part for key, part in document.items() if key != "trees"}
    stumps["oblivious_trees"] = [{"splits": [split], **leaves} for split in splits.values()]
    model = from_document(kind, stumps)
    model.shrink(len(splits))
    lean = read_document(model)
    number = dict(zip(splits, (split["split_index"] for split in splits_in(lean)), strict=True))
    for split in splits_in(document):
        split["split_index"] = number[split["split_index"]]
    return rest | {key: lean[key] for key in ("features_info", "ctr_data") if key in lean}


def _symmetric(tree: Document) -> StoredTree:
    """Read a symmetric tree. The last split is the root's, as it sets a leaf's highest bit."""
    by_level = [split["split_index"] for split in reversed(tree.get("splits") or [])]
    n_leaves = 2 ** len(by_level)
    nodes, values = np.arange(2 * n_leaves - 1), np.reshape(tree["leaf_values"], (n_leaves, -1))
    left = np.where(nodes < n_leaves - 1, 2 * nodes + 1, -1)
    split = np.repeat([*by_level, -1], 2 ** np.arange(len(by_level) + 1))
    weights = np.array(tree.get("leaf_weights") or np.ones(n_leaves), float)
    cover = [weights.reshape(2**depth, -1).sum(axis=1) for depth in range(len(by_level) + 1)]
    value = np.vstack([np.zeros((n_leaves - 1, values.shape[1])), values])
    return Tree(left, left + (left >= 0), value, np.concatenate(cover)), split


def _nested(root: Document) -> StoredTree:
    """Read a nested tree, and number its nodes in preorder."""
    nodes, right, pending = list[Document](), list[int](), [(root, -1)]
    while pending:
        node, parent = pending.pop()
        if parent >= 0:
            right[parent] = len(nodes)
        if "split" in node:
            pending += (node["right"], len(nodes)), (node["left"], -1)
        nodes.append(node)
        right.append(-1)
    split = np.array([node["split"]["split_index"] if "split" in node else -1 for node in nodes])
    leaves, left = np.flatnonzero(split < 0), np.where(split < 0, -1, np.arange(len(nodes)) + 1)
    values = np.array([nodes[leaf]["value"] for leaf in leaves], float).reshape(len(leaves), -1)
    value, cover = np.zeros((len(nodes), values.shape[1])), np.zeros(len(nodes))
    value[leaves], cover[leaves] = values, [nodes[leaf].get("weight", 1) for leaf in leaves]
    for node in np.flatnonzero(split >= 0)[::-1]:
        cover[node] = cover[left[node]] + cover[right[node]]
    return Tree(left, np.array(right), value, cover), split


def numbered_twin(kind: type, document: Document) -> Any:
    """Return a model with these nested trees, whose leaves hold their places from the left."""
    n_columns = len(document["scale_and_bias"][1])

    def numbered(node: Document, places: Iterator[int]) -> Document:
        if "split" in node:
            return node | {side: numbered(node[side], places) for side in ("left", "right")}
        place = float(next(places))
        return node | {"value": [place] * n_columns if n_columns > 1 else place}

    trees = [numbered(tree, count()) for tree in document["trees"]]
    return from_document(kind, document | {"trees": trees})
