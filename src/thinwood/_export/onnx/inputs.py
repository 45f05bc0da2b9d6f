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


def features_of(graph: Graph, program: Program) -> tuple[list[Any], str, Ints, str | None]:
    """Return the inputs, a matrix of features, each feature's place in it, and refused rows."""
    n_columns, names, dtype = len(program.columns), input_names(program), program.dtype
    place = np.arange(n_columns + len(program.adjusted) + len(program.lookups))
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
        places, *fields = zip(*program.adjusted, strict=True)
        parts.append(_adjusted(graph, cells_of(*places), dtype, *map(np.array, fields)))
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
    is_other = graph.op(
        "LabelEncoder",
        graph.cast(graph.op("MurmurHash3", cells, domain="com.microsoft", positive=1), np.int64),
        domain="ai.onnx.ml",
        keys_int64s=hashes,
        values_int64s=[0] * len(hashes),
        default_int64=1,
    )
    return graph.cast(is_other, bool)


def _positions(graph: Graph, cells: str, column: Column, dtype: Any = np.float64) -> str:
    known = column.categories or []
    if column.holds_text:
        codes = {text: float(at) for at, text in enumerate(known) if text is not None}
        codes = {MISSING_TEXT: np.nan} | codes
        positions = graph.op(
            "LabelEncoder",
            cells,
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_floats=list(codes.values()),
            default_float=float(len(known)),
        )
        return graph.cast(positions, dtype)
    # The first match counts, and all but NaN match themselves.
    keys = np.array([np.nan if key is None else key for key in known], dtype)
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
        above = graph.op("GreaterOrEqual", cells, low)
        return graph.op("And", above, graph.op("LessOrEqual", cells, high))

    cells = graph.op("Where", within(low, high), new.astype(dtype), cells)
    whole = graph.cast(graph.cast(cells, np.int64), dtype)
    return graph.op("Where", within(truncated_from, np.array(LARGEST_CODE)), whole, cells)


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
