"""A model's head as ONNX operators, in double precision."""

import numpy as np

from thinwood._export.onnx.builder import Graph
from thinwood._program.tracing import Program
from thinwood._utils.arrays import Floats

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


def apply_head(graph: Graph, program: Program, columns: str) -> str:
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
