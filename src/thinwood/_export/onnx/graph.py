"""A program as an ONNX graph, which gives labels and probabilities, or values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thinwood._export.onnx.builder import Graph, tree_attributes
from thinwood._export.onnx.inputs import MATRIX, features_of, input_names
from thinwood._export.single_precision import hides_predictions
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import Column, Program
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats, Ints


def build_graph(program: Program, is_exact: bool) -> Any:
    task, names = program.source.task, input_names(program)
    taken = {MATRIX} if names is None else set(names.values())
    graph = Graph(taken, np.float64 if hides_predictions(program) else np.float32)

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    inputs, features, place, is_refused = features_of(graph, program)
    sums = [
        _sums(graph, ensemble, features, place, program.dtype) for ensemble in program.ensembles
    ]
    operations = program.operations(lambda kind, _: kind in _OPERATORS, is_exact)
    y_pred, winner = _apply(graph, operations, sums)
    if is_refused:
        y_pred = graph.op("Where", is_refused, graph.floats(np.nan), y_pred)
    if task.classes is None:
        graph.op("Reshape", y_pred, graph.ints(-1), output=free("value"))
        outputs = [graph.matrix(free("value"), graph.dtype)]
    else:
        labels = task.classes.tolist()
        labels = np.array(labels, object if isinstance(labels[0], str) else None)
        name = free("probabilities" if task.has_probabilities else "scores")
        if is_refused:
            is_refused = graph.op("Reshape", is_refused, graph.ints(-1))
            winner = graph.op("Where", is_refused, graph.ints(len(labels)), winner)
            labels = np.append(labels, np.array([_no_label(labels)], labels.dtype))
        graph.op("Gather", labels, winner, output=free("label"))
        graph.op("Identity", y_pred, output=name)
        probabilities = graph.matrix(name, np.float32, operations.outputs.width)
        outputs = [graph.matrix(free("label"), labels.dtype), probabilities]
    return graph.model(program.source.name, inputs, outputs, _metadata(program))


def _metadata(program: Program) -> dict[str, Any]:
    source, names, columns = program.source, input_names(program), dict(enumerate(program.columns))
    classes, decision = source.task.classes, source.task.decision
    known = {at: column.categories for at, column in columns.items() if not column.is_number}
    column = min(decision.thresholded, source.n_outputs - 1)
    threshold = {"column": column, "value": decision.threshold, "winner": decision.thresholded}
    metadata = {
        "feature_names": program.names,
        "classes": None if classes is None else classes.tolist(),
        "offset": source.offset,
        "threshold": None if decision.threshold is None else threshold,
        "categories": known or None,
        "booleans": [at for at, column in columns.items() if _is_boolean(column)] or None,
        "inputs": names and [names.get(at) for at in columns],
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _no_label(labels: Array) -> Any:
    """Return the label of a row that the model refuses. Booleans have none to spare."""
    if labels.dtype.kind in "iu":
        return min(labels.min(), 0) - 1
    return {"O": "", "f": np.nan}.get(labels.dtype.kind, False)


def _is_boolean(column: Column) -> bool:
    return column.is_number and bool in map(type, column.categories or ())


def _sums(graph: Graph, ensemble: TreeEnsemble, rows: str, place: Ints, dtype: Any) -> str:
    """Return the raw prediction. ONNX's classifier alters leaves, so its regressor serves all."""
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
    return raw_prediction


def _apply(graph: Graph, operations: Operations, sums: list[str]) -> tuple[str, str]:
    """Return the (rows, outputs) tensor, and the (rows,) positions of the classes, if any.

    A number is a (rows, 1) tensor. A head is computed in doubles.
    """
    tensors = dict[Operation | None, str]()

    def tensor(argument: Any, is_in_head: bool) -> Any:
        dtype = np.float64 if is_in_head else graph.dtype
        if not isinstance(argument, Operation):
            return dtype(argument) if isinstance(argument, float) else argument
        changes_type = argument.is_in_head != is_in_head and graph.dtype is np.float32
        return graph.cast(tensors[argument], dtype) if changes_type else tensors[argument]

    for step in operations.needed_for(operations.outputs, operations.label):
        inputs = [tensor(argument, step.is_in_head) for argument in step.arguments]
        if step.kind == "raw_prediction":
            tensors[step] = sums[inputs[0]]
        elif step.kind == "item" and step.operands[0] is operations.outputs:  # for the label
            tensors[step] = graph.op("Gather", inputs[0], np.int64(inputs[1]), axis=1)
        elif step.kind in ("item", "stack") and max(step.width, step.operands[0].width) == 1:
            tensors[step] = inputs[0]
        elif step.kind == "argmax_except":
            handicap = graph.floats(
                np.where(np.arange(step.operands[0].width) == inputs[2], np.inf, 0)
            )
            tensors[step] = _argmax(graph, graph.op("Sub", inputs[0], handicap), inputs[1])
        elif isinstance(operator := _OPERATORS[step.kind], str):
            tensors[step] = graph.op(operator, *inputs)
        else:
            tensors[step] = operator(graph, *inputs)
    return tensor(operations.outputs, False), tensors.get(operations.label, "")


def _stack(graph: Graph, *numbers: Any) -> str:
    if isinstance(numbers[0], str):
        return graph.op("Concat", *numbers, axis=1)
    assert numbers[:-1] == (0,), "only a zero can be stacked beside a tensor"
    return graph.op("Mul", numbers[1], graph.floats([0, 1]))


def _argmax(graph: Graph, values: str, margin: float, last_wins: int = 0) -> str:
    if margin:
        level = graph.op("Sub", graph.op("ReduceMax", values, axes=[1]), margin)
        values = graph.cast(graph.op("GreaterOrEqual", values, level), np.int32)
    return graph.op("ArgMax", values, axis=1, keepdims=0, select_last_index=last_wins)


def _median(graph: Graph, values: str, weights: Floats) -> str:
    rising, order = graph.sorting(values, len(weights))
    passed = graph.op("CumSum", graph.op("Gather", weights, order), np.int64(1))
    total = graph.op("Gather", passed, graph.ints(-1), axis=1)
    reached = graph.op("GreaterOrEqual", graph.op("Add", passed, passed), total)
    middle = graph.op("ArgMax", graph.cast(reached, np.int32), axis=1)
    return graph.op("GatherElements", rising, middle, axis=1)


def _interpolate(graph: Graph, x: str, knots: Floats) -> str:
    knots_x, knots_y = knots
    passed = graph.cast(graph.op("GreaterOrEqual", x, knots_x), np.int32)
    piece, widths = graph.op("ReduceSum", passed, graph.ints(1)), np.diff(knots_x)
    slopes = np.divide(np.diff(knots_y), widths, out=np.zeros_like(widths), where=widths > 0)
    # A level piece comes before the first knot, and another after the last.
    tables = np.pad(slopes, 1), np.pad(knots_x, (1, 0), "edge"), np.pad(knots_y, (1, 0), "edge")
    slope, start, level = (graph.op("Gather", table, piece) for table in tables)
    return graph.op("Add", graph.op("Mul", slope, graph.op("Sub", x, start)), level)


# By kind of operation, its operator, or a function that adds several to the graph.
_OPERATORS: dict[str, str | Callable[..., str]] = {
    **{kind: kind.title() for kind in ("add", "greater", "where", "exp", "log", "sqrt", "softmax")},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "choose": "Where"},
    **{"maximum": "Max", "minimum": "Min", "greater_equal": "GreaterOrEqual"},
    "expm1": lambda graph, x: graph.op("Sub", graph.op("Exp", x), np.float64(1)),
    "log1p": lambda graph, x: graph.op("Log", graph.op("Add", x, np.float64(1))),
    # onnxruntime has this only for float32.
    "erf": lambda graph, x: graph.cast(graph.op("Erf", graph.cast(x, np.float32)), np.float64),
    "item": lambda graph, vector, at: graph.op("Gather", vector, graph.ints(at), axis=1),
    "one_hot": lambda graph, at, width: graph.op("Gather", graph.floats(np.eye(width)), at),
    "last_argmax": lambda graph, values, margin: _argmax(graph, values, margin, last_wins=1),
    "argmax": _argmax,
    "argmax_except": _argmax,
    "stack": _stack,
    "median": _median,
    "interp": _interpolate,
}
