"""Trees as an ONNX graph, which gives labels and probabilities, or values."""

from typing import Any

import numpy as np

from thinwood._export.onnx.builder import Graph, tree_attributes
from thinwood._export.onnx.inputs import MATRIX, features_of, input_names
from thinwood._export.single_precision import hides_predictions
from thinwood._models.lowered import Lowered
from thinwood._program.operations import Operations, traced
from thinwood._program.program import Column, Program
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats, Ints

_TIE = 1e-6  # float32 sums of votes that are level can differ by this much


def build_graph(model: Program) -> Any:
    source, names = model.source, input_names(model)
    taken = {MATRIX} if names is None else set(names.values())
    graph = Graph(taken, np.float64 if hides_predictions(model) else np.float32)

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    inputs, features, place, is_refused = features_of(graph, model)
    parts = [_prediction(graph, own, features, place, model.dtype) for own in model.ensembles]
    y_pred = _combined(graph, parts, source)
    answered = y_pred
    if is_refused:
        answered = graph.op("Where", is_refused, graph.floats(np.nan), y_pred)
    if source.task.classes is None:
        graph.op("Reshape", answered, graph.ints(-1), output=free("value"))
        outputs = [graph.matrix(free("value"), graph.dtype)]
    else:
        labels = source.task.classes.tolist()
        labels = np.array(labels, object if isinstance(labels[0], str) else None)
        winner, name = (
            _decided(graph, y_pred, source),
            "probabilities" if source.task.has_probabilities else "scores",
        )
        if is_refused:
            is_refused = graph.op("Reshape", is_refused, graph.ints(-1))
            winner = graph.op("Where", is_refused, graph.ints(len(labels)), winner)
            labels = np.append(labels, np.array([_no_label(labels)], labels.dtype))
        graph.op("Gather", graph.constant(labels), winner, output=free("label"))
        graph.op("Identity", answered, output=free(name))
        probabilities = graph.matrix(free(name), np.float32, source.n_outputs)
        outputs = [graph.matrix(free("label"), labels.dtype), probabilities]
    known = {at: own.categories for at, own in enumerate(model.columns) if not own.is_number}
    metadata = {
        "feature_names": model.names,
        "classes": None if source.task.classes is None else source.task.classes.tolist(),
        "offset": source.offset,
        "threshold": source.threshold and source.threshold._asdict(),
        "categories": known or None,
        "booleans": [at for at, column in enumerate(model.columns) if _is_boolean(column)] or None,
        "inputs": names and [names.get(at) for at in range(len(model.columns))],
    }
    present = {key: value for key, value in metadata.items() if value is not None}
    return graph.model(source.name, inputs, outputs, present)


def _no_label(labels: Array) -> Any:
    """For a row that the model refuses. Booleans have none to spare."""
    if labels.dtype.kind in "iu":
        return min(labels.min(), 0) - 1
    return {"O": "", "f": np.nan}.get(labels.dtype.kind, False)


def _is_boolean(column: Column) -> bool:
    return column.is_number and any(isinstance(one, bool) for one in column.categories or ())


def _prediction(graph: Graph, ensemble: TreeEnsemble, rows: str, place: Ints, dtype: Any) -> str:
    """(rows, outputs). The regressor serves classifiers too: the classifier alters leaves."""
    nodes, n_columns = ensemble.nodes, len(ensemble.intercept)
    value, intercept = nodes.value, ensemble.intercept
    if graph.dtype is np.float64:  # the operator gives float32, so it is kept from any large offset
        leaves = np.flatnonzero(nodes.left < 0)
        offsets = value[leaves[leaves.searchsorted(nodes.start[:-1])]]
        value = value - np.repeat(offsets, np.diff(nodes.start), axis=0) * (nodes.left < 0)[:, None]
        intercept = intercept + np.bincount(nodes.column, offsets[:, 0], n_columns)
    # Of two shares of a vote, one says it all.
    halved = n_columns == 2 and ensemble.casts_equal_votes
    attributes = tree_attributes(
        nodes._replace(feature=place[nodes.feature], value=value[:, 1:] if halved else value), dtype
    )
    raw_prediction = graph.trees(rows, 1 if halved else n_columns, attributes)
    if graph.dtype is np.float64:
        raw_prediction = graph.cast(raw_prediction, np.float64)
    if halved:
        rest = graph.op("Sub", graph.floats(ensemble.n_trees), raw_prediction)
        raw_prediction = graph.op("Concat", rest, raw_prediction, axis=1)
    if intercept.any():
        raw_prediction = graph.op("Add", raw_prediction, graph.floats(intercept))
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


def _median(graph: Graph, values: str, weights: Array) -> str:
    rising, order = graph.sorting(values, len(weights))
    passed = graph.op(
        "CumSum", graph.op("Gather", graph.constant(weights), order), graph.constant(np.array(1))
    )
    total = graph.op("Gather", passed, graph.ints(-1), axis=1)
    reached = graph.op("GreaterOrEqual", graph.op("Add", passed, passed), total)
    middle = graph.op("ArgMax", graph.cast(reached, np.int32), axis=1)
    return graph.op("GatherElements", rising, middle, axis=1)


def _decided(graph: Graph, y_pred: str, model: Lowered) -> str:
    """(rows,): the position of the class."""
    if (threshold := model.threshold) is None:
        return _winner(graph, y_pred, None if model.head else model.ensembles[0])
    column = graph.op("Gather", y_pred, graph.constant(np.array(threshold.column)), axis=1)
    is_reached = graph.op("GreaterOrEqual", column, graph.floats(threshold.value - threshold.slack))
    if model.n_outputs <= 2:
        other = graph.ints(1 - threshold.winner)
    else:
        handicap = graph.floats(2 * (np.arange(model.n_outputs) == threshold.winner))
        other = _winner(graph, graph.op("Sub", y_pred, handicap), None)
    return graph.op("Where", is_reached, graph.ints(threshold.winner), other)


def _combined(graph: Graph, parts: list[str], model: Lowered) -> str:
    if (program := traced(model)) is None:
        return parts[0]
    if model.votes_hard:
        one_hot = graph.floats(np.eye(model.n_outputs))
        parts = [
            graph.op("Gather", one_hot, _winner(graph, part, ensemble))
            for part, ensemble in zip(parts, model.ensembles, strict=True)
        ]
    return apply_head(graph, program, graph.op("Concat", *parts, axis=1))


def _winner(graph: Graph, y_pred: str, ensemble: TreeEnsemble | None) -> str:
    """(rows,): the class that leads, in one ensemble's prediction or else in a vote of several."""
    if ensemble is None or ensemble.link == "identity":
        level = graph.op("Sub", graph.op("ReduceMax", y_pred, axes=[1]), graph.floats(_TIE))
        y_pred = graph.cast(graph.op("GreaterOrEqual", y_pred, level), np.int32)
    last_wins = int(ensemble is not None and ensemble.second_wins_ties)
    return graph.op("ArgMax", y_pred, axis=1, keepdims=0, select_last_index=last_wins)


_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "greater_equal": "GreaterOrEqual",
    "where": "Where",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
}


def apply_head(graph: Graph, program: Operations, columns: str) -> str:
    """From (rows, columns) to (rows, outputs), both of the graph's type."""

    def number(value: float) -> str:
        return graph.constant(np.array(value, np.float64))

    columns, knots = graph.cast(columns, np.float64), program.all_knots
    values = [graph.op("Gather", columns, graph.ints(at), axis=1) for at in range(program.n_inputs)]
    for kind, arguments, span in program.operations:
        inputs = [values[own] if isinstance(own, int) else number(own) for own in arguments]
        if kind == "interp":
            value = _interpolated(graph, inputs[0], *knots[:, span])
        elif kind == "expm1":
            value = graph.op("Sub", graph.op("Exp", *inputs), number(1))
        elif kind == "log1p":
            value = graph.op("Log", graph.op("Add", *inputs, number(1)))
        elif kind == "erf":  # which onnxruntime has only for float32
            value = graph.cast(graph.op("Erf", graph.cast(inputs[0], np.float32)), np.float64)
        else:
            value = graph.op(_OPERATORS[kind], *inputs)
        values.append(value)
    outputs = graph.op("Concat", *(values[at] for at in program.outputs), axis=1)
    return graph.cast(outputs, graph.dtype)


def _interpolated(graph: Graph, x: str, knots_x: Floats, knots_y: Floats) -> str:
    """A level piece comes before the first knot, and another after the last."""
    passed = graph.cast(graph.op("GreaterOrEqual", x, graph.constant(knots_x)), np.int32)
    piece = graph.op("ReduceSum", passed, graph.ints(1))
    widths = np.diff(knots_x)
    slopes = np.divide(np.diff(knots_y), widths, out=np.zeros_like(widths), where=widths > 0)
    tables = np.pad(slopes, 1), np.pad(knots_x, (1, 0), "edge"), np.pad(knots_y, (1, 0), "edge")
    slope, start, level = (graph.op("Gather", graph.constant(own), piece) for own in tables)
    return graph.op("Add", graph.op("Mul", slope, graph.op("Sub", x, start)), level)
