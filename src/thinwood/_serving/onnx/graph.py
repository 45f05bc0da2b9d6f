"""Trees as an ONNX graph: one float32 matrix in; labels and probabilities, or values, out."""

import json
from typing import Any

import numpy as np

from thinwood._models.tree_model import TreeModel
from thinwood._serving.onnx.trees import tree_attributes
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.input_rules import NEARLY_ZERO
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputTypeError, optional

INPUT = "X"
# Old enough for the runtimes that people have. The newer tree operator is not in most of them.
_OPSETS = {"": 15, "ai.onnx.ml": 3}
_IR_VERSION = 8
_MOST_BYTES = 2**31  # of a protobuf message
_BYTES_A_NODE = 50
_TIE = 1e-6  # float32 sums of votes that are level can differ by this much


def require_exportable(tree_model: TreeModel) -> None:
    def refusal(what: str, remedy: str = "Save it with joblib.") -> InputTypeError:
        return InputTypeError(f"{what}, which cannot be written exactly in ONNX. {remedy}")

    if tree_model.steps:
        raise refusal(
            f"The pipeline has a {type(tree_model.steps[0]).__name__} before its trees",
            "Save it with joblib, or export model[-1] in Python and transform the rows yourself.",
        )
    if tree_model.classes is not None and _labels(tree_model.classes) is None:
        raise refusal(f"This {tree_model.name} has labels of the type {tree_model.classes.dtype}")
    if len({json.dumps(_categories(one), default=str) for one in tree_model.ensembles}) > 1:
        raise refusal(f"The members of this {tree_model.name} each number their categories")
    for ensemble in tree_model.ensembles:
        plain = (str, int, float)
        if not all(isinstance(one, plain) for own in _categories(ensemble).values() for one in own):
            raise refusal(
                f"This {tree_model.name} has categories that are neither text nor numbers"
            )
        if any((own != own.astype(np.float32)).any() for own in ensemble.nodes.goes_left.values()):
            raise refusal(f"This {tree_model.name} has categories that are not float32 numbers")


def build_graph(tree_model: TreeModel) -> Any:
    require_exportable(tree_model)
    n_nodes = sum(len(ensemble.nodes.left) for ensemble in tree_model.ensembles)
    if n_nodes * _BYTES_A_NODE > _MOST_BYTES:
        raise InputTypeError(f"{n_nodes:,} nodes do not fit in ONNX's 2 GB. Prune the model first.")
    graph = _Graph()
    parts = [_prediction(graph, one, tree_model.n_features) for one in tree_model.ensembles]
    y_pred = parts[0] if len(parts) == 1 else _vote(graph, parts, tree_model)
    if tree_model.classes is None:
        graph.op("Reshape", y_pred, graph.ints(-1), output="value")
        outputs = [graph.matrix("value", np.float32)]
    else:
        labels = _labels(tree_model.classes)
        assert labels is not None
        winner = _winner(graph, y_pred, tree_model.ensembles[0] if len(parts) == 1 else None)
        graph.op("Gather", graph.constant(labels), winner, output="label")
        graph.op("Identity", y_pred, output="probabilities")
        probabilities = graph.matrix("probabilities", np.float32, len(labels))
        outputs = [graph.matrix("label", labels.dtype), probabilities]
    metadata = {
        "feature_names": tree_model.names,
        "classes": None if tree_model.classes is None else tree_model.classes.tolist(),
        "categories": _categories(tree_model.ensembles[0]) or None,
    }
    known = {key: value for key, value in metadata.items() if value is not None}
    return graph.model(tree_model, outputs, known)


class _Graph:
    def __init__(self) -> None:
        self._onnx = optional("onnx", "onnx", "Writing ONNX")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def sorting(self, rows: str, width: int) -> tuple[str, str]:
        """Each row in rising order, and where each value came from."""
        values = self.op("TopK", rows, self.ints(width), axis=1, largest=0)
        self._nodes[-1].output.append(f"{values}_order")
        return values, f"{values}_order"

    def trees(self, rows: str, n_targets: int, arrays: dict[str, Array]) -> str:
        output = self.op("TreeEnsembleRegressor", rows, domain="ai.onnx.ml", n_targets=n_targets)
        for name, array in arrays.items():  # the helper would test the type of each item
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

    def constant(self, array: Array) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def floats(self, values: Any) -> str:
        return self.constant(np.array(values, np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def matrix(self, name: str, dtype: Any, *width: int) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._onnx.helper.make_tensor_value_info(name, kind, ["rows", *width])

    def model(self, tree_model: TreeModel, outputs: list[Any], metadata: dict[str, Any]) -> Any:
        helper, rows = self._onnx.helper, self.matrix(INPUT, np.float32, tree_model.n_features)
        model = helper.make_model(
            helper.make_graph(self._nodes, tree_model.name, [rows], outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="thinwood",
        )
        as_json = {key: json.dumps(value, default=str) for key, value in metadata.items()}
        helper.set_model_props(model, as_json)
        return model


def _prediction(graph: _Graph, ensemble: TreeEnsemble, n_features: int) -> str:
    """(rows, outputs). The regressor serves classifiers too: the classifier alters leaves."""
    nodes, n_columns = ensemble.nodes, len(ensemble.intercept)
    value = nodes.value
    # Of two shares of a vote, one says it all.
    halved = n_columns == 2 and ensemble.casts_equal_votes
    rows, feature = _rows(graph, ensemble, n_features)
    attributes = tree_attributes(
        nodes._replace(feature=feature, value=value[:, 1:] if halved else value)
    )
    raw_prediction = graph.trees(rows, 1 if halved else n_columns, attributes)
    if halved:
        rest = graph.op("Sub", graph.floats(ensemble.n_trees), raw_prediction)
        raw_prediction = graph.op("Concat", rest, raw_prediction, axis=1)
    if ensemble.intercept.any():
        raw_prediction = graph.op("Add", raw_prediction, graph.floats(ensemble.intercept))
    # Dividing last keeps sums of whole votes exact, and so their ties.
    if ensemble.divisor != 1:
        raw_prediction = graph.op("Div", raw_prediction, graph.floats(ensemble.divisor))
    if ensemble.link == "logistic":  # onnxruntime's Sigmoid loses small probabilities
        raw_prediction = graph.op("Mul", raw_prediction, graph.floats([0, 1]))
    if ensemble.link in ("logistic", "softmax"):
        return graph.op("Softmax", raw_prediction, axis=1)
    if ensemble.median_weights is not None:
        return _median(graph, raw_prediction, ensemble.median_weights)
    return graph.op("Exp", raw_prediction) if ensemble.link == "exp" else raw_prediction


def _rows(graph: _Graph, ensemble: TreeEnsemble, n_features: int) -> tuple[str, Array]:
    """The input as each kind of split must see it, side by side; and each node's column."""
    nodes, rules, rows = ensemble.nodes, ensemble.rules, INPUT

    def missing_where(condition: str) -> str:
        return graph.op("Where", condition, graph.floats(np.nan), rows)

    if not np.isnan(rules.marker):
        rows = missing_where(graph.op("Equal", rows, graph.floats(rules.marker)))
    copies, feature = [rows], nodes.feature.copy()
    if nodes.zero_is_missing.any():
        feature[nodes.zero_is_missing] += len(copies) * n_features
        copies.append(
            missing_where(graph.op("LessOrEqual", graph.op("Abs", rows), graph.floats(NEARLY_ZERO)))
        )
    if nodes.goes_left and rules.rounding != "none":
        feature[list(nodes.goes_left)] += len(copies) * n_features
        whole = graph.op("Floor", rows)
        if rules.rounding == "to zero":
            whole = graph.op(
                "Where", graph.op("Less", rows, graph.floats(0)), graph.op("Ceil", rows), whole
            )
        copies.append(whole)
    return (rows if len(copies) == 1 else graph.op("Concat", *copies, axis=1)), feature


def _median(graph: _Graph, values: str, weights: Array) -> str:
    rising, order = graph.sorting(values, len(weights))
    passed = graph.op(
        "CumSum", graph.op("Gather", graph.constant(weights), order), graph.constant(np.array(1))
    )
    total = graph.op("Gather", passed, graph.ints(-1), axis=1)
    reached = graph.op("GreaterOrEqual", graph.op("Add", passed, passed), total)
    middle = graph.op("ArgMax", graph.cast(reached, np.int32), axis=1)
    return graph.op("GatherElements", rising, middle, axis=1)


def _vote(graph: _Graph, parts: list[str], tree_model: TreeModel) -> str:
    if tree_model.votes_hard:
        one_hot = graph.floats(np.eye(tree_model.ensembles[0].n_outputs))
        parts = [
            graph.op("Gather", one_hot, _winner(graph, part, ensemble))
            for part, ensemble in zip(parts, tree_model.ensembles, strict=True)
        ]
    pairs = zip(parts, tree_model.weights, strict=True)
    weighted = (graph.op("Mul", part, graph.floats(weight)) for part, weight in pairs)
    return graph.op("Div", graph.op("Sum", *weighted), graph.floats(tree_model.weights.sum()))


def _winner(graph: _Graph, y_pred: str, ensemble: TreeEnsemble | None) -> str:
    """(rows,): the class that leads, in one ensemble's prediction or else in a vote of several."""
    if ensemble is None or ensemble.link == "identity":
        level = graph.op("Sub", graph.op("ReduceMax", y_pred, axes=[1]), graph.floats(_TIE))
        y_pred = graph.cast(graph.op("GreaterOrEqual", y_pred, level), np.int32)
    last_wins = int(ensemble is not None and ensemble.second_wins_ties)
    return graph.op("ArgMax", y_pred, axis=1, keepdims=0, select_last_index=last_wins)


def _labels(classes: Array) -> Array | None:
    """In a type that ONNX has, or None."""
    if all(isinstance(label, str) for label in classes.tolist()):
        return classes.astype(object)
    plain = np.array(classes.tolist())
    return plain if classes.dtype.kind not in "mM" and plain.dtype.kind in "iufb" else None


def _categories(ensemble: TreeEnsemble) -> dict[int, list[Any]]:
    return {column: labels.tolist() for column, labels in ensemble.rules.labels.items()}
