"""ONNX's operators, added to a graph one at a time, and the attributes of that for trees."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from thinwood._trees.ensemble import Nodes
from thinwood._trees.tree import rounded_down
from thinwood._utils.arrays import Array
from thinwood._utils.errors import optional

# Old enough for the runtimes that people have. The newer tree operator is not in most of them.
_OPSETS = {"": 15, "ai.onnx.ml": 3, "com.microsoft": 1}
_IR_VERSION = 8


class Graph:
    def __init__(self, reserved: Collection[str], dtype: Any) -> None:
        """`reserved` are the names of inputs and outputs, and `dtype` is that of the outputs."""
        self.dtype = dtype
        self._mark = "~" * (1 + max(len(name) - len(name.lstrip("~")) for name in ["", *reserved]))
        self._onnx = optional("onnx", "onnx", "Writing ONNX")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._names: dict[str | bytes, str] = {}  # by content, so that nothing is written twice

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Return the name of an operator's result. An input is a name, or else a constant."""
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        if (key := repr((kind, names, output, attributes))) not in self._names:
            self._names[key] = output = output or f"{self._mark}{len(self._nodes)}"
            self._nodes.append(self._onnx.helper.make_node(kind, names, [output], **attributes))
        return self._names[key]

    def sorting(self, rows: str, width: int) -> tuple[str, str]:
        """Return each row in rising order, and where each value came from."""
        values = self.op("TopK", rows, self.ints(width), axis=1, largest=0)
        self._nodes[-1].output.append(f"{values}_order")
        return values, f"{values}_order"

    def trees(self, rows: str, n_targets: int, arrays: dict[str, Array]) -> str:
        output = f"{self._mark}{len(self._nodes)}"  # so that two ensembles are never taken for one
        self.op(
            "TreeEnsembleRegressor", rows, output=output, domain="ai.onnx.ml", n_targets=n_targets
        )
        for name, array in arrays.items():  # the helper would test the type of each item
            if array.dtype == np.float64:
                tensor = self._onnx.numpy_helper.from_array(array)
                attribute = self._onnx.helper.make_attribute(f"{name}_as_tensor", tensor)
                self._nodes[-1].attribute.append(attribute)
                continue
            field = {"f": "floats", "S": "strings"}.get(array.dtype.kind, "ints")
            kind = getattr(self._onnx.AttributeProto, field.upper())
            getattr(self._nodes[-1].attribute.add(name=name, type=kind), field).extend(
                array.tolist()
            )
        return output

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.op(
            "Cast", tensor, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )

    def constant(self, values: Any) -> str:
        tensor = self._onnx.numpy_helper.from_array(np.asarray(values))
        if (key := tensor.SerializeToString()) not in self._names:
            self._names[key] = tensor.name = f"{self._mark}c{len(self._constants)}"
            self._constants.append(tensor)
        return self._names[key]

    def floats(self, values: Any) -> str:
        return self.constant(np.array(values, self.dtype))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def matrix(self, name: str, dtype: Any, *width: int) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._onnx.helper.make_tensor_value_info(name, kind, ["rows", *width])

    def model(
        self, name: str, inputs: list[Any], outputs: list[Any], metadata: dict[str, Any]
    ) -> Any:
        helper = self._onnx.helper
        domains = {node.domain for node in self._nodes}
        model = helper.make_model(
            helper.make_graph(self._nodes, name, inputs, outputs, self._constants),
            opset_imports=[
                helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains
            ],
            ir_version=_IR_VERSION,
            producer_name="thinwood",
        )
        as_json = {key: json.dumps(value, default=str) for key, value in metadata.items()}
        helper.set_model_props(model, as_json)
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
        "nodes_nodeids": node_id,
        "nodes_modes": _MODES[mode],
        "nodes_featureids": nodes.feature[node_of],
        "nodes_values": threshold,
        "nodes_truenodeids": np.where(is_split, number[left], 0),
        "nodes_falsenodeids": np.where(
            is_split, np.where(is_last, number[left + 1], node_id + 1), 0
        ),
        "nodes_missing_value_tracks_true": nodes.missing_left[node_of].astype(np.int64),
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": nodes.column[tree[leaf]] + column,
        "target_weights": nodes.value[leaf, column].astype(dtype),
    }
