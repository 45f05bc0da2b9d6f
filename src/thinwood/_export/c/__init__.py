"""C99: a source and a header, with tables packed to the bit."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from thinwood._export.exporting import Files
from thinwood._export.single_precision import hides_predictions
from thinwood._export.source import Listing, SourceLanguage, joined, usual_forms, vector_names
from thinwood._export.tables import NetworkTables, SplitTables, narrowest
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import LARGEST_CODE, Column, Program, hashes_of
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, VerificationError

_WIDEST_FIELD = 25  # which four bytes hold, wherever it starts
_MOST_TREES_AT_16_BITS = 2**16  # whose sum fits in 32 bits
# The walker's bytes, by what it has to do: at least what gcc -Os makes for x86-64, and so
# more than for a Cortex-M. The first is for every program, and the second for each ensemble in it.
_WALKER, _A_PART = 330, 450
_WITHOUT_TREES, _A_NETWORK, _INDICATORS = 200, 480, 90
_BY_LOOP = {"softmax": 200, "normalize": 110, "median": 60}
_TO_READ = {"listed": 90, "adjusted": 210, "lookups": 190, "keys": 120, "knots": 140}  # by table
_TO_REFUSE = {"refusing": 170, "largest": 90, "run_ends": 30, "hashes": 230}
_A_HASHED_COLUMN = 70
_AN_OPERATION = 24  # of a head
_ALIGNMENT = 4


class C(SourceLanguage):
    name, runtime, executables = "C", "C compiler", ("cc", "gcc", "clang")
    sized = "compiled C"
    is_exact = False  # even in doubles, since a compiler may reorder the sums
    helper = r"static \w+ (\w+)\("
    forms = usual_forms("{}{{f}}") | {
        "maximum": "fmax{f}({}, {})",
        "minimum": "fmin{f}({}, {})",
        "raw_prediction": "raw_prediction_{}(row, {name})",
        "network": "network_{}(row, {name})",
        "logistic": "{0}[1] = 1 / (1 + exp{f}(-{0}[0]));\n{0}[0] = 1 / (1 + exp{f}({0}[0]))",
        "two_shares": "{0}[1] = {0}[0] < 0 ? 0 : {0}[0] > 1 ? 1 : {0}[0];\n{0}[0] = 1 - {0}[1]",
        "softmax": "softmax({}, {width})",
        "normalize": "normalize({}, {width})",
        "argmax": "argmax({0}, {width}, {1}, -1)",
        "argmax_except": "argmax({0}, {width}, {1}, {2})",
        "one_hot": "{name}[{}] = 1",
    }

    def endings(self, ending: str) -> list[str]:
        return [ending, ".h"]

    def prefers_float32(self, program: Program) -> bool:
        return not hides_predictions(program)

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if not re.fullmatch(r"[\w. +-]+", self.stem, re.ASCII):
            raise InputError(
                f"C cannot include a header named {self.stem + '.h'!r}. Name the file with "
                "English letters, digits and underscores."
            )
        for at, column in enumerate(program.columns):
            if column.is_needed and None in (column.categories or ()):
                name = program.names[at] if program.names else at
                raise self.refusal(f"Column {name!r} has None beside NaN")
        n_nodes, n_trees = program.n_nodes, max((e.n_trees for e in program.ensembles), default=0)
        if n_nodes >> _WIDEST_FIELD or (self.leaf_bits == 16 and n_trees > _MOST_TREES_AT_16_BITS):
            raise InputError(f"{n_nodes:,} nodes are too many for the C export. Prune the model.")

    def write(self, program: Program) -> Files:
        tables, operations = self._lowered(program)
        arrays = _arrays(program, tables, operations)
        known = [operations.outputs] if operations.label_reads_outputs else []
        names = {
            "tables": tables,
            "arrays": arrays,
            "refuses": "refusing" in arrays or "largest" in arrays,
            "hashed": [at for at, column in enumerate(program.columns) if column.known_by_hash],
            "label_alone": operations.label is not None and not known,
            "predict": self._function(operations, operations.outputs, [], program.dtype),
            "label": self._function(operations, operations.label, known, program.dtype),
            "places": _places(program),
        }
        return {end: self._template(f"model{end}", program, **names) for end in (".c", ".h")}

    def size(self, program: Program) -> int:
        """Return the bytes of the compiled tables and walker, and not those of the source."""
        tables, operations = self._lowered(program)
        arrays = _arrays(program, tables, operations)
        code = _WALKER + _A_PART * len(tables.parts) if tables.parts else _WITHOUT_TREES
        code += sum(_A_NETWORK + _INDICATORS * bool(len(n.inputs.code)) for n in tables.networks)
        code += sum(n_bytes for name, n_bytes in (_TO_READ | _TO_REFUSE).items() if name in arrays)
        code += _A_HASHED_COLUMN * sum(bool(column.known_by_hash) for column in program.columns)
        for step in operations.steps:
            is_arithmetic = step.is_in_head and step.kind not in ("item", "stack")
            code += _AN_OPERATION if is_arithmetic else _BY_LOOP.get(step.kind, 0)
        return code + sum(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays.values())

    def _function(
        self, operations: Operations, result: Operation | None, known: list[Operation], dtype: Any
    ) -> Listing:
        """Return the body of a function. Each vector is an array, and that of the outputs `out`."""
        steps, names = vector_names(operations, result, known, "out")
        arrays = {}
        for step in sorted(names, key=lambda step: step.width):  # an array is for its widest step
            zeros = " = {0}" if step.kind == "one_hot" else ""
            arrays[names[step]] = f"{_real(dtype)} {names[step]}[{step.width}]{zeros};"
        arrays.pop("out", None)
        listing = self._listing(operations, steps, names, dtype)
        return listing._replace(lines=[*arrays.values(), *listing.lines])

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        if step.kind == "stack":
            return [f"{name}[{at}] = {text};" for at, text in enumerate(texts)]
        kind = "int" if step.kind in ("choose", "argmax", "argmax_except") else _real(dtype)
        return f"{texts[0]};".splitlines() if step.width else [f"{kind} {name} = {texts[0]};"]

    def _template(self, name: str, program: Program, **names: Any) -> bytes:
        is_single = program.dtype is np.float32
        prefix = re.sub(r"^(?![A-Za-z])", "model_", _plain(self.stem))
        return self._rendered(
            name,
            program,
            prefix=prefix,
            PREFIX=prefix.upper(),
            stem=self.stem,
            real=_real(program.dtype),
            f="f" if is_single else "",
            wide="" if is_single else "_double",
            number=partial(_number, program.dtype),
            rank=lambda value: _ranks(np.array(value, program.dtype)),
            largest_code=LARGEST_CODE,
            is_finite=np.isfinite,
            bits=_n_bits,
            array=_array,
            strings=_strings,
            plain=_plain,
            **names,
        )

    def _number(self, value: float, dtype: Any) -> str:
        return _number(dtype, value)

    def _run_in(self, folder: Path, program: Program, table: pd.DataFrame) -> tuple[Floats, Ints]:
        is_text = [column.is_needed and not column.is_number for column in program.columns]
        texts = list(map(_encoded, table.loc[:, is_text].to_numpy().ravel()))
        driver = self._template("driver.c", program, longest=max(map(len, texts), default=0))
        (folder / "@driver.c").write_bytes(driver)
        options = ["-std=c99", "-O1", f"./{self.stem}.c", "./@driver.c", "-lm", "-o", "driver.exe"]
        self._call([self._executable, *options], folder)
        (folder / "rows.bin").write_bytes(_as_numbers(program, table).tobytes())
        (folder / "texts.bin").write_bytes(b"\0".join([*texts, b""]))
        self._call([str(folder / "driver.exe")], folder)
        answers = np.fromfile(folder / "answers.bin", program.dtype).reshape(len(table), -1)
        return answers[:, :-1].astype(np.float64), answers[:, -1].astype(np.int64)


def _real(dtype: Any) -> str:
    return "float" if dtype == np.float32 else "double"


def _as_numbers(program: Program, table: pd.DataFrame) -> Array:
    """Return the rows as numbers, with 0 for each cell that the driver must look up by its text."""
    cells = table.to_numpy(object, copy=True)
    is_missing = pd.isna(cells)
    cells[:, [not column.is_number for column in program.columns]] = 0
    with np.errstate(over="ignore"):
        return np.where(is_missing, np.nan, cells).astype(np.float64).astype(program.dtype)


def _encoded(value: Any) -> bytes:
    return str(value).encode("utf-8", "backslashreplace")


def _ranks(values: Array) -> Array:
    """Return integers in the order of these numbers, as the source's `rank_of` gives them."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}")
    ranks = np.where(values < 0, -magnitudes, magnitudes)
    return np.where(np.isnan(values), np.iinfo(ranks.dtype).max, ranks)


def _arrays(program: Program, tables: SplitTables, operations: Operations) -> dict[str, Array]:
    """Return every constant table of the source, by its name there."""
    arrays = {}
    if tables.parts:
        arrays["splits"] = _packed(tables.test_of_split, tables.n_left)
        arrays["tests"] = _packed(tables.missing_left, tables.feature)
    if len(tables.thresholds):
        arrays["thresholds"] = _ranks(tables.thresholds)
    if len(tables.list_starts) > 1:
        arrays["list_starts"] = narrowest(tables.list_starts)
        arrays["listed"] = np.resize(tables.listed, max(len(tables.listed), 1))
    for at, part in enumerate(tables.parts):
        arrays[f"sizes_{at}"], arrays[f"values_{at}"] = narrowest(part.sizes), part.values.ravel()
        arrays[f"intercept_{at}"] = part.intercept.astype(program.dtype)
        if part.columns.any():
            arrays[f"columns_{at}"] = narrowest(part.columns)
        if part.value_of_leaf is not None:
            arrays[f"leaves_{at}"] = _packed(part.value_of_leaf)
    for at, network in enumerate(tables.networks):
        arrays |= {
            f"{name}_{at}": array for name, array in _of_network(network, program.dtype).items()
        }
    if (weights := joined(operations, "median")) is not None:
        arrays["weights"] = weights
    if (knots := joined(operations, "interp")) is not None:
        arrays["knots"] = knots.astype(program.dtype).ravel("F")
    return arrays | _of_columns(program)


def _of_network(network: NetworkTables, dtype: Any) -> dict[str, Array]:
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


def _of_columns(program: Program) -> dict[str, Array]:
    arrays = {}
    if program.adjusted:
        spans = np.array(program.adjusted)
        arrays["adjusted_columns"] = narrowest(spans[:, 0])
        arrays["adjusted"] = _ranks(spans[:, 1:].astype(program.dtype).ravel())
    if program.lookups:
        places = [lookup.column for lookup in program.lookups]
        ranks = [lookup.ranks for lookup in program.lookups]
        arrays["lookup_columns"] = narrowest(np.array(places))
        arrays["lookup_starts"] = narrowest(np.cumsum([0, *map(len, ranks)]))
        arrays["lookups"] = narrowest(np.concatenate(ranks))
        if any(program.columns[at].is_number for at in places):
            keys = [_keys(program.columns[at]) for at in places]
            arrays["keys"] = _ranks(np.concatenate(keys).astype(program.dtype))
    refusing = []
    for at, column in enumerate(program.columns):
        if column.is_needed and not (column.takes_unknown and column.takes_missing):
            n_known = len(column.categories or ()) + bool(column.hashed)
            takes_any = column.takes_unknown or column.is_number
            refusing += [at, column.takes_missing, 0 if takes_any else n_known]
        if column.hashed and not column.is_number:
            names = b"".join(_encoded(name) + b"\0" for name in column.categories or [""])
            arrays[f"names_{at}"] = np.frombuffer(names, np.uint8)
    hashes = [_hashes(program, column) for column in program.columns if column.known_by_hash]
    if hashes:
        arrays["hash_starts"] = narrowest(np.cumsum([0, *map(len, hashes)]))
        arrays["hashes"] = np.concatenate(hashes)
    largest = program.largest
    if np.isfinite(largest).any():
        ends = np.append(np.flatnonzero(largest[1:] != largest[:-1]) + 1, len(largest))
        arrays["largest"] = _ranks(largest[ends - 1])
        arrays |= {"run_ends": narrowest(ends)} if len(ends) > 1 else {}
    if refusing:
        arrays["refusing"] = narrowest(np.array(refusing))
    return arrays


def _hashes(program: Program, column: Column) -> Array:
    if not column.is_number:
        return hashes_of(map(_encoded, column.known_by_hash))
    ranks = _ranks(np.array(column.known_by_hash, program.dtype)).tolist()
    return hashes_of((rank % 2**32, rank >> 32 & 2**32 - 1) for rank in ranks)


def _keys(column: Column) -> list[float]:
    """Return what a row holds for each category, and two more, to line up with the lookup."""
    known = column.categories or []
    return [*(known if column.is_number else range(len(known))), 0, 0]


def _n_bits(field: Ints) -> int:
    return int(field.max(initial=1)).bit_length()


def _packed(*fields: Ints) -> Array:
    """Return records of these fields, lowest bit first, and room for a last read of four bytes."""
    places = [1 << np.arange(_n_bits(field)) for field in fields]
    bits = np.hstack([field[:, None] & at > 0 for field, at in zip(fields, places, strict=True)])
    packed = np.packbits(bits, bitorder="little")
    # They are read back here, as there may be no compiler to run them.
    stored = np.unpackbits(packed, count=bits.size, bitorder="little").reshape(bits.shape)
    if (stored @ block_diag(*places).T != np.column_stack(fields)).any():
        raise VerificationError("The C export's tables are packed wrongly. Nothing was written.")
    return np.append(packed, np.zeros(3 if len(bits) else 4, np.uint8))


def _array(name: str, values: Array) -> str:
    is_real = values.dtype.kind == "f"
    kind = _real(values.dtype) if is_real else f"{values.dtype.name}_t"
    cells = list(map(partial(_number, values.dtype) if is_real else repr, values.tolist()))
    step = max(96 // (max(map(len, cells)) + 2), 1)
    lines = (f"    {', '.join(cells[at : at + step])}," for at in range(0, len(cells), step))
    return "\n".join([f"static const {kind} {name}[{len(cells)}] = {{", *lines, "};"])


def _number(dtype: Any, value: float) -> str:
    with np.errstate(over="ignore"):
        text = str(np.array(value).astype(dtype)[()])
    plain = f"{text}f" if dtype == np.float32 else text
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, plain)


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _places(program: Program) -> dict[str, int]:
    """Return by name the place of each column whose name stays apart from the others in C."""
    names = [_plain(name).upper() for name in program.names or ()]
    counts = Counter(names)
    return {name: at for at, name in enumerate(names) if counts[name] == 1}


def _strings(values: Iterable[Any]) -> str:
    """Return an initialiser for a macro. All but the plainest bytes are escaped, trigraphs too."""
    unusual = re.compile(rb"[^\w !#%&'()+,.:;<=>@\[\]^{|}~$-]")
    texts = (unusual.sub(lambda byte: b"\\%03o" % ord(byte[0]), _encoded(text)) for text in values)
    return "{ \\\n" + "".join(f'    "{text.decode()}", \\\n' for text in texts) + "}"
