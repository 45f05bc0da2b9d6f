"""ONNX's operators, added to a graph one at a time, and the attributes of that for trees."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from thinwood._trees.ensemble import Nodes
from thinwood._utils.arrays import Array
from thinwood._utils.errors import optional

# Old enough for the runtimes that people have. The newer tree operator is not in most of them.
_OPSETS = {"": 15, "ai.onnx.ml": 3, "com.microsoft": 1}
_IR_VERSION = 8
_DOMAINS = dict.fromkeys(["TreeEnsembleRegressor", "LabelEncoder"], "ai.onnx.ml")
_DOMAINS["MurmurHash3"] = "com.microsoft"


class Graph:
    def __init__(self, reserved: Collection[str], dtype: Any) -> None:
        """`reserved` are the names of inputs and outputs, and `dtype` is that of the outputs."""
        self.dtype = dtype
        self._mark = "~" * (1 + max(len(name) - len(name.lstrip("~")) for name in ["", *reserved]))
        onnx = optional("onnx", "onnx", "Writing ONNX")
        self._helper, self._tensor = onnx.helper, onnx.numpy_helper.from_array
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._names: dict[str | bytes, str] = {}  # by content, so that nothing is written twice

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Return the name of an operator's result. An input is a name, or else a constant."""
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        if (key := repr((kind, names, output, attributes))) not in self._names:
            self._names[key] = output = output or f"{self._mark}{len(self._nodes)}"
            attributes["domain"] = _DOMAINS.get(kind)
            # onnxruntime 1.19 fuses these, and two fusions clash if they have no names to go by.
            attributes["name"] = output if kind == "Gather" else None
            self._nodes.append(self._helper.make_node(kind, names, [output], **attributes))
        return self._names[key]

    def sorting(self, rows: str, width: int) -> tuple[str, str]:
        """Return each row in rising order, and where each value came from."""
        values = self.op("TopK", rows, self.ints(width), axis=1, largest=0)
        self._nodes[-1].output.append(f"{values}_order")
        return values, f"{values}_order"

    def trees(self, rows: str, n_targets: int, arrays: dict[str, Array]) -> str:
        output = f"{self._mark}{len(self._nodes)}"  # so that two ensembles are never taken for one
        self.op("TreeEnsembleRegressor", rows, output=output, n_targets=n_targets)
        attributes = self._nodes[-1].attribute
        for name, array in arrays.items():
            if array.dtype == np.float64:
                attributes.add(name=f"{name}_as_tensor", type="TENSOR", t=self._tensor(array))
            else:  # the helper would test the type of each item
                field = {"f": "floats", "S": "strings"}.get(array.dtype.kind, "ints")
                getattr(attributes.add(name=name, type=field.upper()), field).extend(array.tolist())
        return output

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.op("Cast", tensor, to=self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, values: Any) -> str:
        tensor = self._tensor(np.asarray(values))
        if (key := tensor.SerializeToString()) not in self._names:
            self._names[key] = tensor.name = f"{self._mark}c{len(self._constants)}"
            self._constants.append(tensor)
        return self._names[key]

    def floats(self, values: Any) -> str:
        return self.constant(np.array(values, self.dtype))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def matrix(self, name: str, dtype: Any, *width: int) -> Any:
        kind = self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._helper.make_tensor_value_info(name, kind, ["rows", *width])

    def model(self, name: str, inputs: list[Any], outputs: list[Any], about: dict[str, Any]) -> Any:
        helper, domains = self._helper, {node.domain for node in self._nodes}
        graph = helper.make_graph(self._nodes, name, inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains]
        model = helper.make_model(graph, opset_imports=opsets)
        model.ir_version, model.producer_name = _IR_VERSION, "thinwood"
        helper.set_model_props(model, {key: json.dumps(about[key], default=str) for key in about})
        return model


_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ", b"BRANCH_LT"])


def tree_attributes(nodes: Nodes, dtype: Any) -> dict[str, Array]:
    """Return the operator's attributes. It has no sets, so a split by category is a chain."""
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
    node_id = number[node_of] + np.arange(len(node_of)) - first_test[node_of]
    left = nodes.left[node_of]
    is_split, is_last = left >= 0, node_id == (number + n_tests - 1)[node_of]
    next_test = np.where(is_last, number[left + 1], node_id + 1)
    mode, threshold = is_split.astype(np.int64), nodes.threshold[node_of].astype(dtype)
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
        "nodes_nodeids": node_id,
        "nodes_modes": _MODES[mode],
        "nodes_featureids": nodes.feature[node_of],
        "nodes_values": threshold,
        "nodes_truenodeids": np.where(is_split, number[left], 0),
        "nodes_falsenodeids": np.where(is_split, next_test, 0),
        "nodes_missing_value_tracks_true": nodes.missing_left[node_of].astype(np.int64),
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": nodes.column[tree[leaf]] + column,
        "target_weights": nodes.value[leaf, column].astype(dtype),
    }
