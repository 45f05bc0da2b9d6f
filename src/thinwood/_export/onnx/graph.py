"""A program as an ONNX graph, from its inputs to its labels and probabilities, or values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.utils import murmurhash3_32

from thinwood._export.onnx.builder import Graph, tree_attributes
from thinwood._export.single_precision import hides_predictions
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import LARGEST_CODE, Column, Program
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.network import Network
from thinwood._utils.arrays import Array, Floats, Ints

MATRIX = "X"
MISSING_TEXT = ""  # since ONNX has no null


def input_names(program: Program) -> dict[int, str] | None:
    """Return the name of each needed column by its position, or None if the file takes a matrix."""
    has_categories = any(column.categories is not None for column in program.columns)
    needs_text = any(column.hashed and not column.is_number for column in program.columns)
    if not needs_text and (not program.source.steps or _only_numbers_categories(program)):
        return None
    if program.names is None and not has_categories:
        return None
    names = program.names or [f"x{at}" for at in range(len(program.columns))]
    return {at: str(names[at]) for at, column in enumerate(program.columns) if column.is_needed}


def build_graph(program: Program, is_exact: bool) -> Any:
    task, names = program.source.task, input_names(program)
    taken = {MATRIX} if names is None else set(names.values())
    graph = Graph(taken, np.float64 if hides_predictions(program) else np.float32)

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    inputs, features, place, is_refused = _features(graph, program)
    for at, _ in program.statistics:
        ranks = _sums(graph, program.ensembles[at], features, place, program.dtype)
        features = graph.op("Concat", features, graph.cast(ranks, program.dtype), axis=1)
    predicting = program.ensembles[: len(program.source.ensembles)]
    sums = [_sums(graph, trees, features, place, program.dtype) for trees in predicting]
    layers = [_layers(graph, network, features, place) for network in program.networks]
    operations = program.operations(lambda kind, _: kind in _OPERATORS, is_exact)
    y_pred, winner = _apply(graph, operations, {"raw_prediction": sums, "network": layers})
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
    numbered = {at: column.categories for at, column in columns.items() if column.is_number}
    column = min(decision.thresholded, source.n_outputs - 1)
    threshold = {"column": column, "value": decision.threshold, "winner": decision.thresholded}
    metadata = {
        "feature_names": program.names,
        "classes": None if classes is None else classes.tolist(),
        "offset": source.offset,
        "threshold": None if decision.threshold is None else threshold,
        "categories": known or None,
        "booleans": [at for at, keys in numbered.items() if bool in map(type, keys or ())] or None,
        "inputs": names and [names.get(at) for at in columns],
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _no_label(labels: Array) -> Any:
    """Return the label of a row that the model refuses. Booleans have none to spare."""
    if labels.dtype.kind in "iu":
        return min(labels.min(), 0) - 1
    return {"O": "", "f": np.nan}.get(labels.dtype.kind, False)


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
    nodes = nodes._replace(feature=place[nodes.feature], value=value[:, 1:] if halved else value)
    raw_prediction = graph.trees(rows, 1 if halved else n_columns, tree_attributes(nodes, dtype))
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


def _layers(graph: Graph, network: Network, rows: str, place: Ints) -> str:
    """Return a network's raw prediction, which is computed in doubles."""
    inputs, rows = network.inputs, graph.cast(rows, np.float64)
    cells = graph.op("Gather", rows, place[inputs.feature], axis=1)
    values = graph.op("Mul", graph.op("Sub", cells, inputs.centre), inputs.scale)
    if np.isfinite([inputs.low, inputs.high]).any():
        values = graph.op("Min", graph.op("Max", values, inputs.low), inputs.high)
    values = graph.op("Where", graph.op("Equal", cells, cells), values, inputs.missing)
    if len(inputs.code):
        cells = graph.op("Gather", rows, place[inputs.indicated], axis=1)
        is_gap = graph.op(
            "And", graph.op("Not", graph.op("Equal", cells, cells)), np.isnan(inputs.code)
        )
        flags = graph.cast(
            graph.op("Or", graph.op("Equal", cells, inputs.code), is_gap), np.float64
        )
        values = graph.op("Concat", values, flags, axis=1) if len(inputs.feature) else flags
    for depth, (weights, bias) in enumerate(network.layers):
        values = graph.op(network.activation.title(), values) if depth else values
        is_single = (weights.astype(np.float32) == weights).all()
        stored = (
            graph.cast(graph.constant(weights.astype(np.float32)), np.float64)
            if is_single
            else weights
        )
        values = graph.op("Add", graph.op("MatMul", values, stored), bias)
    return graph.cast(values, graph.dtype)


def _apply(graph: Graph, operations: Operations, raw: dict[str, list[str]]) -> tuple[str, str]:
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
        if step.kind in raw:
            tensors[step] = raw[step.kind][inputs[0]]
        elif step.kind == "item" and step.operands[0] is operations.outputs:  # for the label
            tensors[step] = graph.op("Gather", inputs[0], np.int64(inputs[1]), axis=1)
        elif step.kind in ("item", "stack") and max(step.width, step.operands[0].width) == 1:
            tensors[step] = inputs[0]
        elif step.kind == "argmax_except":
            is_skipped = np.arange(step.operands[0].width) == inputs[2]
            handicap = graph.floats(np.where(is_skipped, np.inf, 0))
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


def _features(graph: Graph, program: Program) -> tuple[list[Any], str, Ints, str | None]:
    """Return the inputs, a matrix of features, each feature's place in it, and refused rows."""
    n_columns, names, dtype = len(program.columns), input_names(program), program.dtype
    place = np.arange(len(program.column_of))
    if names is None:
        inputs, columns = [graph.matrix(MATRIX, dtype, n_columns)], MATRIX
    else:
        inputs, cells = [], []
        for at, name in names.items():
            column = program.columns[at]
            inputs.append(graph.matrix(name, object if column.holds_text else dtype, 1))
            cells.append(name if column.is_number else _positions(graph, name, column))
        columns = graph.op("Concat", *cells, axis=1)
        place[list(names)] = np.arange(len(names))
        place[n_columns:] -= n_columns - len(names)

    def cells_of(*at: int) -> str:
        if list(at) == list(names or range(n_columns)):
            return columns
        return graph.op("Gather", columns, graph.ints(*place[list(at)]), axis=1)

    parts = [columns]
    if program.adjusted:
        spans = np.array([span[1:] for span in program.adjusted], dtype)
        parts.append(_adjusted(graph, cells_of(*(span.column for span in program.adjusted)), spans))
    for at, values in program.lookups:
        cell, n_known = cells_of(at), len(values) - 2
        if program.columns[at].is_number:
            cell = _positions(graph, cell, program.columns[at], dtype)
        last, unknown = dtype(n_known + 1), dtype(n_known)
        is_position = graph.op("GreaterOrEqual", cell, dtype(0))
        is_known = graph.op("And", is_position, graph.op("Less", cell, unknown))
        other = graph.op("Where", graph.op("Equal", cell, cell), unknown, last)
        position = graph.cast(graph.op("Where", is_known, cell, other), np.int64)
        parts.append(graph.op("Gather", values.astype(dtype), position))
    features = columns if len(parts) == 1 else graph.op("Concat", *parts, axis=1)
    return inputs, features, place, _refused(graph, program, cells_of)


def _refused(graph: Graph, program: Program, cells_of: Callable[..., str]) -> str | None:
    """Return (rows, 1): whether the model raises, for a gap, a new category or a huge number."""
    names, dtype, faults, required = input_names(program), program.dtype, [], []
    for at, column in enumerate(program.columns):
        # In a matrix of positions, NaN also stands for any category that is not listed.
        is_ambiguous = names is None and not column.is_number and column.takes_unknown
        if column.is_needed and not column.takes_missing and not is_ambiguous:
            required.append(at)
        if column.is_needed and not column.takes_unknown:
            positions = cells = cells_of(at)
            if column.is_number:
                positions = _positions(graph, cells, column, dtype)
            is_beyond = graph.op("GreaterOrEqual", positions, dtype(len(column.categories or ())))
            is_new = graph.op("Or", graph.op("Less", positions, dtype(0)), is_beyond)
            if column.hashed:
                raw = names[at] if names and column.holds_text else cells
                is_new = graph.op("And", is_new, _has_other_hash(graph, raw, column, dtype))
            faults.append(is_new)
    if required:
        cells = cells_of(*required)
        faults.append(graph.op("Not", graph.op("Equal", cells, cells)))
    if len(limited := np.flatnonzero(np.isfinite(program.largest))):
        largest = program.largest[limited]
        limit = largest if np.ptp(largest) else largest[:1]
        faults.append(graph.op("Greater", graph.op("Abs", cells_of(*limited)), limit))
    if not faults:
        return None
    flags = graph.cast(graph.op("Concat", *faults, axis=1), np.int32)
    return graph.cast(graph.op("ReduceMax", flags, axes=[1]), bool)


def _has_other_hash(graph: Graph, cells: str, column: Column, dtype: Any) -> str:
    """Return whether each cell's hash is unknown. The hash is onnxruntime's, as ONNX has none."""
    keys = list(column.hashed)
    if not column.holds_text:
        keys = [np.array(key, dtype).tobytes() for key in ([*keys, -0.0] if 0 in keys else keys)]
    hashes = sorted({murmurhash3_32(key, positive=True) for key in keys})
    hashed = graph.cast(graph.op("MurmurHash3", cells, positive=1), np.int64)
    table: dict[str, Any] = {"keys_int64s": hashes, "values_int64s": [0] * len(hashes)}
    return graph.cast(graph.op("LabelEncoder", hashed, **table, default_int64=1), bool)


def _positions(graph: Graph, cells: str, column: Column, dtype: Any = np.float64) -> str:
    known = column.categories or []
    if column.holds_text:
        codes = {text: float(at) for at, text in enumerate(known) if text is not None}
        codes = {MISSING_TEXT: np.nan} | codes
        table: dict[str, Any] = {"keys_strings": list(codes), "values_floats": list(codes.values())}
        positions = graph.op("LabelEncoder", cells, **table, default_float=float(len(known)))
        return graph.cast(positions, dtype)
    # The first match counts, and all but NaN match themselves.
    keys = np.array([np.nan if key is None else key for key in known], dtype)
    is_there = graph.op("Equal", cells, cells)
    matches = graph.op("Concat", graph.op("Equal", cells, keys), is_there, axis=1)
    first = graph.cast(graph.op("ArgMax", graph.cast(matches, np.int32), axis=1), dtype)
    return graph.op("Where", is_there, first, cells)


def _adjusted(graph: Graph, cells: str, spans: Array) -> str:
    """Return the adjusted features. `spans` has a row for each, with its fields but the column."""
    low, high, replacement, truncated_from = spans.T

    def within(*ends: Array) -> str:
        if spans.dtype == np.float32:  # a runtime may flush subnormal numbers to zero
            ends = tuple(np.where(np.abs(end) < np.finfo(np.float32).tiny, 0, end) for end in ends)
        above = graph.op("GreaterOrEqual", cells, ends[0])
        return graph.op("And", above, graph.op("LessOrEqual", cells, ends[1]))

    cells = graph.op("Where", within(low, high), replacement, cells)
    whole = graph.cast(graph.cast(cells, np.int64), spans.dtype)
    is_code = within(truncated_from, np.array(LARGEST_CODE, spans.dtype))
    return graph.op("Where", is_code, whole, cells)


def _only_numbers_categories(program: Program) -> bool:
    """Return whether the pipeline only numbers categories, as one that --pool makes does."""
    encoder, *others = program.source.steps
    if others or type(encoder) is not ColumnTransformer or program.names is None:
        return False
    has_labels = any(ensemble.rules.labels for ensemble in program.source.ensembles)
    if encoder.transformer_weights or has_labels:
        return False
    taken = encoder._transformer_to_input_indices
    parts = [part for name, part, _ in encoder.transformers_ if len(taken[name])]
    return all(map(_passes_or_numbers, parts))


def _passes_or_numbers(part: Any) -> bool:
    """Return whether a part passes its columns on, or numbers them with NaN for the unknown."""
    if type(part) is not OrdinalEncoder:
        return isinstance(part, str | FunctionTransformer)
    return (
        bool(pd.isna([part.unknown_value or 0, part.encoded_missing_value]).all())
        and part.min_frequency is part.max_categories is None
        and not any(label is None for known in part.categories_ for label in known)
    )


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
