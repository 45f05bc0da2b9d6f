"""The constant tables of the C export, by their names in its source."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from thinwood._export.c.syntax import encoded
from thinwood._export.fixed_point import AT_MOST_UNLESS_MISSING, OUTSIDE_SET, FixedPoint
from thinwood._export.source import joined
from thinwood._program.operations import Operations
from thinwood._program.program import Column, Program, hashes_of
from thinwood._program.tables import NetworkTables, Part, SplitTables, narrowest
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import VerificationError

Arrays = dict[str, Array]


def for_floats(
    program: Program, tables: SplitTables, operations: Operations, has_branches: bool
) -> Arrays:
    arrays = {}
    if has_branches and len(tables.feature):
        arrays["features_read"] = narrowest(np.unique(tables.feature))
    if tables.parts and not has_branches:
        arrays["splits"] = _packed(tables.test_of_split, tables.n_left)
        arrays["tests"] = _packed(tables.missing_left, tables.feature)
        if len(tables.thresholds):
            arrays["thresholds"] = ranks(tables.thresholds)
        if len(tables.list_starts) > 1:
            arrays["list_starts"] = narrowest(tables.list_starts)
            arrays["listed"] = np.resize(tables.listed, max(len(tables.listed), 1))
    for at, part in enumerate(tables.parts):
        arrays |= _of_part(part, at, has_branches)
        arrays[f"intercept_{at}"] = part.intercept.astype(program.dtype)
        if part.value_of_leaf is not None and not has_branches:
            arrays[f"leaves_{at}"] = _packed(part.value_of_leaf)
    for at, network in enumerate(tables.networks):
        arrays |= {
            f"{name}_{at}": array for name, array in _of_network(network, program.dtype).items()
        }
    if (weights := joined(operations, "median")) is not None:
        arrays["weights"] = weights
    if (knots := joined(operations, "interp")) is not None:
        arrays["knots"] = knots.astype(program.dtype).ravel("F")
    return arrays | _of_columns(program) | _of_hashes(program, range(len(program.columns)))


def for_integers(program: Program, model: FixedPoint, has_branches: bool) -> Arrays:
    arrays, lines = Arrays(), [] if model.outputs.knots is None else [model.outputs.knots]
    if (network := model.network) is not None:
        numbers = network.inputs._asdict()
        arrays = {name: _whole(cells) for name, cells in numbers.items() if len(set(cells)) > 1}
        if (numbers["read"] == np.arange(len(numbers["read"]))).all():
            arrays.pop("read", None)
        lines += network.lines
        by_name = {
            "indicated": network.indicated,
            "codes": network.code,
            "widths": network.widths,
            "biases": network.biases,
            "shifts": network.shifts,
            "line_starts": np.cumsum([0, *map(len, lines)])[-len(network.lines) - 1 :],
        }
        arrays |= {name: _whole(cells) for name, cells in by_name.items() if len(cells)}
        arrays["weights"] = np.resize(network.weights, max(len(network.weights), 1))
        if not network.lines:
            del arrays["line_starts"]
    else:
        part = model.tables.parts[0]
        arrays = ({} if has_branches else _splits(model)) | _of_part(part, 0, has_branches)
        if part.value_of_leaf is not None and not has_branches:
            arrays["leaves"] = _whole(part.value_of_leaf)
    if len(model.intercept) > 1:  # a loop that copied it would become a call of memcpy
        arrays["negated_intercept"] = _whole(-model.intercept)
    if lines:
        arrays["knots_x"], arrays["knots_y"] = map(_whole, np.vstack(lines).T)
    if model.refused:
        sets = ([at, len(bounds), *bounds] for at, bounds in model.refused.items())
        arrays["refused"] = _whole(np.concatenate([*sets]))
    texts = (at for at, column in enumerate(program.columns) if not column.is_number)
    return arrays | _of_hashes(program, texts)


def _splits(model: FixedPoint) -> Arrays:
    (column, kind, bound, sets), tables = model.tests, model.tables
    starts = np.cumsum([0, *(1 + len(bounds) for bounds in sets)])
    bound = bound - (kind == AT_MOST_UNLESS_MISSING)
    bound[kind == OUTSIDE_SET] = starts[bound[kind == OUTSIDE_SET]]
    test = column << int(kind.max(initial=0)) | kind
    fields = {"bound": bound[tables.test_of_split], "test": test[tables.test_of_split]}
    fields = {name: _whole(cells) for name, cells in (fields | {"n_left": tables.n_left}).items()}
    widest_first = sorted(fields, key=lambda name: -fields[name].itemsize)
    dtype = np.dtype([(name, fields[name].dtype) for name in widest_first], align=True)
    arrays = {"splits": np.zeros(max(len(tables.n_left), 1), dtype)}
    for name, cells in fields.items():
        arrays["splits"][name][: len(cells)] = cells
    if sets:
        arrays["sets"] = _whole(np.concatenate([[len(bounds), *bounds] for bounds in sets]))
    return arrays


def _of_part(part: Part, at: int, has_branches: bool) -> Arrays:
    arrays = {} if has_branches else {f"sizes_{at}": narrowest(part.sizes)}
    if not has_branches or part.values.shape[1] > 1:
        arrays[f"values_{at}"] = part.values.ravel()
    if part.columns.any() and not has_branches:
        arrays[f"columns_{at}"] = narrowest(part.columns)
    return arrays


def _whole(values: Ints) -> Array:
    """Return integers in the narrowest type that C compares as it would a signed one."""
    ends = values.min(initial=0), values.max(initial=0)
    types: list[Any] = [np.uint8, np.int8, np.int16, np.int32]
    return values.astype(
        next(t for t in types if np.iinfo(t).min <= ends[0] and ends[1] <= np.iinfo(t).max)
    )


def _of_hashes(program: Program, places: Iterable[int]) -> Arrays:
    arrays, hashes = {}, []
    for at, column in ((at, program.columns[at]) for at in places):
        if column.known_by_hash:
            hashes.append(_hashes(program, column))
        if column.hashed and not column.is_number:
            names = b"".join(encoded(name) + b"\0" for name in column.categories or [""])
            arrays[f"names_{at}"] = np.frombuffer(names, np.uint8)
    if hashes:
        arrays["hash_starts"] = narrowest(np.cumsum([0, *map(len, hashes)]))
        arrays["hashes"] = np.concatenate(hashes)
    return arrays


def ranks(values: Array) -> Array:
    """Return integers in the order of these numbers, as the source's `rank_of` gives them."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}")
    signed = np.where(values < 0, -magnitudes, magnitudes)
    return np.where(np.isnan(values), np.iinfo(signed.dtype).max, signed)


def _of_network(network: NetworkTables, dtype: Any) -> Arrays:
    """Return a network's tables. One whose entries are all alike is a constant in the source."""
    inputs = network.inputs
    by_number = {
        name: getattr(inputs, name) for name in ("centre", "scale", "low", "high", "missing")
    }
    arrays = {
        name: table.astype(dtype) for name, table in by_number.items() if (table != table[:1]).any()
    }
    if (inputs.feature != np.arange(len(inputs.feature))).any():
        arrays["read"] = narrowest(inputs.feature)
    if len(inputs.code):
        arrays["indicated"], arrays["codes"] = (
            narrowest(inputs.indicated),
            narrowest(inputs.code, dtype),
        )
    if network.weights.dtype.kind == "i":
        arrays["units"] = network.units.astype(dtype)
    weights = np.resize(network.weights, max(len(network.weights), 1))
    return arrays | {
        "widths": narrowest(network.widths),
        "weights": weights,
        "biases": network.biases.astype(dtype),
    }


def _of_columns(program: Program) -> Arrays:
    arrays = {}
    if program.adjusted:
        spans = np.array(program.adjusted)
        arrays["adjusted_columns"] = narrowest(spans[:, 0])
        arrays["adjusted"] = ranks(spans[:, 1:].astype(program.dtype).ravel())
    if program.lookups:
        places = [lookup.column for lookup in program.lookups]
        orders = [lookup.ranks for lookup in program.lookups]
        arrays["lookup_columns"] = narrowest(np.array(places))
        arrays["lookup_starts"] = narrowest(np.cumsum([0, *map(len, orders)]))
        arrays["lookups"] = narrowest(np.concatenate(orders))
        if any(program.columns[at].is_number for at in places):
            keys = [_keys(program.columns[at]) for at in places]
            arrays["keys"] = ranks(np.concatenate(keys).astype(program.dtype))
    refusing = []
    for at, column in enumerate(program.columns):
        if column.is_needed and not (column.takes_unknown and column.takes_missing):
            n_known = len(column.categories or ()) + bool(column.hashed)
            takes_any = column.takes_unknown or column.is_number
            refusing += [at, column.takes_missing, 0 if takes_any else n_known]
    largest = program.largest
    if np.isfinite(largest).any():
        ends = np.append(np.flatnonzero(largest[1:] != largest[:-1]) + 1, len(largest))
        arrays["largest"] = ranks(largest[ends - 1])
        arrays |= {"run_ends": narrowest(ends)} if len(ends) > 1 else {}
    if refusing:
        arrays["refusing"] = narrowest(np.array(refusing))
    return arrays


def _hashes(program: Program, column: Column) -> Array:
    if not column.is_number:
        return hashes_of(map(encoded, column.known_by_hash))
    known = ranks(np.array(column.known_by_hash, program.dtype)).tolist()
    return hashes_of((rank % 2**32, rank >> 32 & 2**32 - 1) for rank in known)


def _keys(column: Column) -> list[float]:
    """Return what a row holds for each category, and two more, to line up with the lookup."""
    known = column.categories or []
    return [*(known if column.is_number else range(len(known))), 0, 0]


def n_bits(field: Ints) -> int:
    return int(field.max(initial=1)).bit_length()


def _packed(*fields: Ints) -> Array:
    """Return records of these fields, lowest bit first, and room for a last read of four bytes."""
    places = [1 << np.arange(n_bits(field)) for field in fields]
    bits = np.hstack([field[:, None] & at > 0 for field, at in zip(fields, places, strict=True)])
    packed = np.packbits(bits, bitorder="little")
    # They are read back here, as there may be no compiler to run them.
    stored = np.unpackbits(packed, count=bits.size, bitorder="little").reshape(bits.shape)
    if (stored @ block_diag(*places).T != np.column_stack(fields)).any():
        raise VerificationError("The C export's tables are packed wrongly. Nothing was written.")
    return np.append(packed, np.zeros(3 if len(bits) else 4, np.uint8))
