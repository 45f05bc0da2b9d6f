"""What an ONNX file takes, and the way from that to the features of its trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.utils import murmurhash3_32

from thinwood._export.onnx.builder import Graph
from thinwood._program.program import LARGEST_CODE, Column, Program
from thinwood._trees.tree import rounded_down, rounded_up
from thinwood._utils.arrays import Array, Ints

MATRIX = "X"
MISSING_TEXT = ""  # since ONNX has no null


def input_names(model: Program) -> dict[int, str] | None:
    """By the position of each column that is needed; or None, if the file takes one matrix."""
    has_categories = any(column.categories is not None for column in model.columns)
    needs_text = any(column.hashed and not column.is_number for column in model.columns)
    if not needs_text and (not model.source.steps or _only_numbers_categories(model)):
        return None
    if model.names is None and not has_categories:
        return None
    names = model.names or [f"x{at}" for at in range(len(model.columns))]
    return {at: str(names[at]) for at, own in enumerate(model.columns) if own.is_needed}


def features_of(graph: Graph, model: Program) -> tuple[list[Any], str, Ints, str | None]:
    """The inputs; a matrix of features; the place there of each of the model's; refused rows."""
    n_columns, names, dtype = len(model.columns), input_names(model), model.dtype
    place = np.arange(n_columns + len(model.adjusted) + len(model.lookups))
    if names is None:
        inputs, columns = [graph.matrix(MATRIX, dtype, n_columns)], MATRIX
    else:
        own = {name: model.columns[at] for at, name in names.items()}
        inputs = [
            graph.matrix(name, object if c.holds_text else dtype, 1) for name, c in own.items()
        ]
        cells = (name if c.is_number else _positions(graph, name, c) for name, c in own.items())
        columns = graph.op("Concat", *cells, axis=1)
        place[list(names)] = np.arange(len(names))
        place[n_columns:] -= n_columns - len(names)

    def column(*at: int) -> str:
        if list(at) == list(names or range(n_columns)):
            return columns
        return graph.op("Gather", columns, graph.ints(*place[list(at)]), axis=1)

    parts = [columns]
    if model.adjusted:
        places, *fields = zip(*model.adjusted, strict=True)
        parts.append(_adjusted(graph, column(*places), dtype, *map(np.array, fields)))
    for at, values in model.lookups:
        cell, n_known = column(at), len(values) - 2
        if model.columns[at].is_number:
            cell = _positions(graph, cell, model.columns[at], dtype)
        last, unknown, zero = (
            graph.constant(np.array(n, dtype)) for n in (n_known + 1, n_known, 0)
        )
        is_known = graph.op(
            "And", graph.op("GreaterOrEqual", cell, zero), graph.op("Less", cell, unknown)
        )
        other = graph.op("Where", graph.op("Equal", cell, cell), unknown, last)
        position = graph.cast(graph.op("Where", is_known, cell, other), np.int64)
        parts.append(graph.op("Gather", graph.constant(values.astype(dtype)), position))
    features = columns if len(parts) == 1 else graph.op("Concat", *parts, axis=1)
    return inputs, features, place, _refused(graph, model, column)


def _refused(graph: Graph, model: Program, cells_of: Callable[..., str]) -> str | None:
    """(rows, 1): whether the model would raise, for a gap, a new category or a huge number."""
    names, faults, required = input_names(model), [], []
    for at, column in enumerate(model.columns):
        # In a matrix of positions, NaN also stands for any category that is not listed.
        is_ambiguous = names is None and not column.is_number and column.takes_unknown
        if column.is_needed and not column.takes_missing and not is_ambiguous:
            required.append(at)
        if column.is_needed and not column.takes_unknown:
            positions = cells = cells_of(at)
            if column.is_number:
                positions = _positions(graph, cells, column, model.dtype)
            zero, end = (
                graph.constant(np.array(n, model.dtype)) for n in (0, len(column.categories or ()))
            )
            is_new = graph.op(
                "Or", graph.op("Less", positions, zero), graph.op("GreaterOrEqual", positions, end)
            )
            if column.hashed:
                raw = names[at] if names and column.holds_text else cells
                is_new = graph.op("And", is_new, _has_other_hash(graph, raw, column, model.dtype))
            faults.append(is_new)
    if required:
        cells = cells_of(*required)
        faults.append(graph.op("Not", graph.op("Equal", cells, cells)))
    if len(limited := np.flatnonzero(np.isfinite(model.largest))):
        largest = model.largest[limited]
        limit = graph.constant(largest if np.ptp(largest) else largest[:1])
        faults.append(graph.op("Greater", graph.op("Abs", cells_of(*limited)), limit))
    if not faults:
        return None
    found = graph.cast(graph.op("Concat", *faults, axis=1), np.int32)
    return graph.cast(graph.op("ReduceMax", found, axes=[1]), bool)


def _has_other_hash(graph: Graph, cells: str, column: Column, dtype: Any) -> str:
    """Standard ONNX has no hash, so this takes one of onnxruntime's."""
    keys = list(column.hashed)
    if not column.holds_text:
        keys = [np.array(key, dtype).tobytes() for key in [*keys, *[-0.0] * (0 in keys)]]
    hashes = sorted({murmurhash3_32(key, positive=True) for key in keys})
    found = graph.op(
        "LabelEncoder",
        graph.cast(graph.op("MurmurHash3", cells, domain="com.microsoft", positive=1), np.int64),
        domain="ai.onnx.ml",
        keys_int64s=hashes,
        values_int64s=[0] * len(hashes),
        default_int64=1,
    )
    return graph.cast(found, bool)


def _positions(graph: Graph, cells: str, column: Column, dtype: Any = np.float64) -> str:
    known = column.categories or []
    if column.holds_text:
        codes = {MISSING_TEXT: np.nan} | {
            own: at for at, own in enumerate(known) if own is not None
        }
        found = graph.op(
            "LabelEncoder",
            cells,
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_floats=[float(code) for code in codes.values()],
            default_float=float(len(known)),
        )
        return graph.cast(found, dtype)
    # The first match counts, and all but NaN match themselves.
    keys = graph.constant(np.array([np.nan if own is None else own for own in known], dtype))
    is_there = graph.op("Equal", cells, cells)
    matches = graph.op("Concat", graph.op("Equal", cells, keys), is_there, axis=1)
    first = graph.cast(graph.op("ArgMax", graph.cast(matches, np.int32), axis=1), dtype)
    return graph.op("Where", is_there, first, cells)


def _adjusted(
    graph: Graph, cells: str, dtype: Any, low: Array, high: Array, new: Array, truncated_from: Array
) -> str:
    def within(low: Array, high: Array) -> str:
        if dtype is np.float32:
            low, high = (
                np.where(np.abs(end) < np.finfo(dtype).tiny, dtype(0), end)
                for end in (rounded_up(low), rounded_down(high))
            )
        above = graph.op("GreaterOrEqual", cells, graph.constant(low))
        return graph.op("And", above, graph.op("LessOrEqual", cells, graph.constant(high)))

    cells = graph.op("Where", within(low, high), graph.constant(new.astype(dtype)), cells)
    whole = graph.cast(graph.cast(cells, np.int64), dtype)
    return graph.op("Where", within(truncated_from, np.array(LARGEST_CODE)), whole, cells)


def _only_numbers_categories(model: Program) -> bool:
    """Such a pipeline, as --pool makes, takes one matrix with the categories' positions."""
    encoder, *others = model.source.steps
    if others or type(encoder) is not ColumnTransformer or model.names is None:
        return False
    if encoder.transformer_weights or any(own.rules.labels for own in model.source.ensembles):
        return False
    taken = encoder._transformer_to_input_indices
    parts = [part for name, part, _ in encoder.transformers_ if len(taken[name])]
    return all(map(_passes_or_numbers, parts))


def _passes_or_numbers(part: Any) -> bool:
    """An encoder must give NaN for whatever it does not know, as the file has it."""
    if type(part) is not OrdinalEncoder:
        return isinstance(part, str | FunctionTransformer)
    return (
        bool(pd.isna([part.unknown_value or 0, part.encoded_missing_value]).all())
        and part.min_frequency is part.max_categories is None
        and not any(label is None for own in part.categories_ for label in own)
    )
