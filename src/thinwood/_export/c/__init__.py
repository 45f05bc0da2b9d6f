"""C99: a source and a header, with tables packed to the bit."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files
from thinwood._export.single_precision import hides_predictions
from thinwood._export.source import SourceLanguage, calls
from thinwood._export.tables import SplitTables, narrowest
from thinwood._program.operations import traced
from thinwood._program.program import LARGEST_CODE, Column, Program, hashes_of
from thinwood._trees.tree import rounded_down, rounded_up
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_WIDEST_FIELD = 25  # which four bytes hold, wherever it starts
_MOST_TREES_AT_16_BITS = 2**16  # whose sum fits in 32 bits
# The walker's bytes, by what it has to do: at least what gcc -Os makes for x86-64, and so
# more than for a Cortex-M. The first is for every model, and the second for each ensemble in it.
_WALKER, _A_PART = 330, 450
_BY_LINK = {"softmax": 200, "shares": 110, "median": 60}
_BY_TABLE = {
    "listed": 90,
    "adjusted": 210,
    "lookups": 190,
    "keys": 120,
    "refusing": 170,
    "largest": 90,
    "run_ends": 30,
    "knots": 140,
    "hashes": 230,
}
_A_HASHED_COLUMN = 70
_AN_OPERATION = 24  # of a head
_ALIGNMENT = 4


class C(SourceLanguage):
    name, runtime, programs = "C", "C compiler", ("cc", "gcc", "clang")
    sized = "compiled C"
    other_endings = (".h",)

    def prefers_float32(self, model: Program) -> bool:
        return not hides_predictions(model)

    def check_supported(self, model: Program) -> None:
        super().check_supported(model)
        if not re.fullmatch(r"[\w. +-]+", self.stem, re.ASCII):
            raise InputError(
                f"C cannot include a header named {self.stem + '.h'!r}. Name the file with "
                "English letters, digits and underscores."
            )
        for at, column in enumerate(model.columns):
            if column.is_needed and None in (column.categories or ()):
                name = model.names[at] if model.names else at
                raise self.refusal(f"Column {name!r} has None beside NaN")
        n_nodes, n_trees = model.n_nodes, max(own.n_trees for own in model.ensembles)
        if n_nodes >> _WIDEST_FIELD or (self.leaf_bits == 16 and n_trees > _MOST_TREES_AT_16_BITS):
            raise InputError(f"{n_nodes:,} nodes are too many for the C export. Prune the model.")

    def write(self, model: Program) -> Files:
        tables = self._tables(model)
        names = {
            "tables": tables,
            "widths": _widths(tables),
            "arrays": (arrays := _arrays(model, tables)),
            "refuses": "refusing" in arrays or "largest" in arrays,
            "hashed": _hashed,
        }
        return {
            ".c": self._template("model.c", model, array=_array, **names),
            ".h": self._template(
                "model.h",
                model,
                strings=_strings,
                plain=_plain,
                places=_places(model),
                **names,
            ),
        }

    def size(self, model: Program) -> int:
        """Of the compiled tables and walker, and not of the source."""
        tables = self._tables(model)
        arrays = _arrays(model, tables)
        code = _WALKER + sum(_A_PART + _BY_LINK.get(part.link, 0) for part in tables.parts)
        code += sum(n_bytes for name, n_bytes in _BY_TABLE.items() if name in arrays)
        code += _A_HASHED_COLUMN * sum(bool(_hashed(column)) for column in model.columns)
        code += _AN_OPERATION * len(getattr(traced(model.source), "operations", ()))
        return code + sum(own.nbytes + -own.nbytes % _ALIGNMENT for own in arrays.values())

    def _template(self, name: str, model: Program, **names: Any) -> bytes:
        prefix = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", self.stem))
        is_single = model.dtype is np.float32
        return self._rendered(
            f"{name}.jinja",
            model,
            prefix=prefix,
            stem=self.stem,
            real="float" if is_single else "double",
            f="f" * is_single,
            wide="" if is_single else "_double",
            number=partial(_number, model.dtype),
            rank=lambda value: _ranks(np.array(value, model.dtype)),
            largest_code=LARGEST_CODE,
            **names,
        )

    def _forms(self, model: Program) -> dict[str, str]:
        f = "f" * (model.dtype is np.float32)
        return calls("{}" + f) | {
            "maximum": f"fmax{f}({{}}, {{}})",
            "minimum": f"fmin{f}({{}}, {{}})",
        }

    def _constant(self, dtype: Any, value: float) -> str:
        return _number(dtype, value)

    def _as_stored(self, model: Program) -> SplitTables:
        tables = self._tables(model)
        arrays, widths = _arrays(model, tables), _widths(tables)
        splits = _unpacked(arrays["splits"], len(tables.n_left), widths["test"], widths["left"])
        tests = _unpacked(arrays["tests"], len(tables.feature), 1, widths["feature"])
        parts = list(tables.parts)
        for at, part in enumerate(parts):
            if part.value_of_leaf is not None:
                count, width = len(part.value_of_leaf), widths[f"value_{at}"]
                (value_of_leaf,) = _unpacked(arrays[f"leaves_{at}"], count, width)
                parts[at] = part._replace(value_of_leaf=value_of_leaf)
        stored = dict(zip(SplitTables._fields, [*splits, *tests[::-1]], strict=False))
        return tables._replace(**stored, parts=parts)

    def _run_in(
        self, folder: Path, program: str, model: Program, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        places = [at for at, one in enumerate(model.columns) if one.is_needed and not one.is_number]
        texts = list(map(_encoded, table[places].to_numpy().ravel()))
        driver = self._template("driver.c", model, longest=max(map(len, texts), default=0))
        (folder / "@driver.c").write_bytes(driver)
        sources = [f"./{self.stem}.c", "./@driver.c"]
        self._call([program, "-std=c99", "-O1", *sources, "-lm", "-o", "driver.exe"], folder)
        (folder / "rows.bin").write_bytes(_as_numbers(model, table).tobytes())
        (folder / "texts.bin").write_bytes(b"\0".join([*texts, b""]))
        self._call([str(folder / "driver.exe")], folder)
        found = np.fromfile(folder / "answers.bin", model.dtype).reshape(len(table), -1)
        return found[:, :-1].astype(np.float64), found[:, -1].astype(np.int64)


def _as_numbers(model: Program, table: pd.DataFrame) -> Array:
    """With 0 for each cell that the driver must look up by its text."""
    cells = table.to_numpy(object, copy=True)
    is_missing = pd.isna(cells)
    for at, column in enumerate(model.columns):
        if not column.is_number:
            cells[:, at] = 0
    with np.errstate(over="ignore"):
        return np.where(is_missing, np.nan, cells).astype(np.float64).astype(model.dtype)


def _encoded(value: Any) -> bytes:
    return str(value).encode("utf-8", "backslashreplace")


def _ranks(values: Array) -> Array:
    """Integers in the order of these numbers, as the source's `rank_of` gives them."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}")
    ranks = np.where(values < 0, -magnitudes, magnitudes)
    return np.where(np.isnan(values), np.iinfo(ranks.dtype).max, ranks)


def _widths(tables: SplitTables) -> dict[str, int]:
    fields = {"test": tables.test_of_split, "left": tables.n_left, "feature": tables.feature}
    for at, part in enumerate(tables.parts):
        if part.value_of_leaf is not None:
            fields[f"value_{at}"] = part.value_of_leaf
    return {name: max(int(own.max(initial=0)).bit_length(), 1) for name, own in fields.items()}


def _arrays(model: Program, tables: SplitTables) -> dict[str, Array]:
    """Every constant table of the source, by its name there."""
    widths = _widths(tables)
    arrays = {
        "splits": _packed((tables.test_of_split, widths["test"]), (tables.n_left, widths["left"])),
        "tests": _packed((tables.missing_left, 1), (tables.feature, widths["feature"])),
    }
    if len(tables.thresholds):
        arrays["thresholds"] = _ranks(tables.thresholds)
    if len(tables.list_starts) > 1:
        arrays["list_starts"] = narrowest(tables.list_starts)
        arrays["listed"] = np.resize(tables.listed, max(len(tables.listed), 1))
    for at, part in enumerate(tables.parts):
        arrays[f"sizes_{at}"], arrays[f"values_{at}"] = narrowest(part.sizes), part.values.ravel()
        arrays[f"intercept_{at}"] = part.intercept.astype(model.dtype)
        if part.columns.any():
            arrays[f"columns_{at}"] = narrowest(part.columns)
        if part.value_of_leaf is not None:
            arrays[f"leaves_{at}"] = _packed((part.value_of_leaf, widths[f"value_{at}"]))
        if part.median_weights is not None:
            arrays[f"weights_{at}"] = part.median_weights.astype(np.float64)
    if (program := traced(model.source)) and program.knots:
        arrays["knots"] = program.all_knots.astype(model.dtype).ravel("F")
    return arrays | _of_columns(model)


def _of_columns(model: Program) -> dict[str, Array]:
    arrays = {}
    if model.adjusted:
        column, low, high, replacement, truncated_from = np.array(model.adjusted).T
        if model.dtype is np.float32:
            low, high, truncated_from = (
                rounded_up(low),
                rounded_down(high),
                rounded_up(truncated_from),
            )
        fields = _ranks(np.array([low, high, replacement, truncated_from], model.dtype))
        arrays["adjusted_columns"], arrays["adjusted"] = narrowest(column), np.ravel(fields, "F")
    if model.lookups:
        places, ranks = [own.column for own in model.lookups], [own.ranks for own in model.lookups]
        arrays["lookup_columns"] = narrowest(np.array(places))
        arrays["lookup_starts"] = narrowest(np.cumsum([0, *map(len, ranks)]))
        arrays["lookups"] = narrowest(np.concatenate(ranks))
        if any(model.columns[at].is_number for at in places):
            keys = [_keys(model.columns[at]) for at in places]
            arrays["keys"] = _ranks(np.concatenate(keys).astype(model.dtype))
    refusing = []
    for at, own in enumerate(model.columns):
        n_known = len(own.categories or ()) + bool(own.hashed)
        n_known *= not (own.takes_unknown or own.is_number)
        if own.is_needed and not (own.takes_unknown and own.takes_missing):
            refusing += [at, own.takes_missing, n_known]
        if own.hashed and not own.is_number:
            names = b"".join(_encoded(name) + b"\0" for name in own.categories or [""])
            arrays[f"names_{at}"] = np.frombuffer(names, np.uint8)
    hashes = [_hashes(model, column) for column in model.columns if _hashed(column)]
    if hashes:
        arrays["hash_starts"] = narrowest(np.cumsum([0, *map(len, hashes)]))
        arrays["hashes"] = np.concatenate(hashes)
    largest = model.largest
    if np.isfinite(largest).any():
        ends = np.append(np.flatnonzero(largest[1:] != largest[:-1]) + 1, len(largest))
        arrays["largest"] = _ranks(largest[ends - 1])
        arrays |= {"run_ends": narrowest(ends)} if len(ends) > 1 else {}
    if refusing:
        arrays["refusing"] = narrowest(np.array(refusing))
    return arrays


def _hashed(column: Column) -> list[Any]:
    """The categories that the source knows by their hashes, in order to refuse all others."""
    is_refusing = column.is_needed and column.is_number and not column.takes_unknown
    return [*column.hashed, *(column.categories or ())] if is_refusing else [*column.hashed]


def _hashes(model: Program, column: Column) -> Array:
    if not column.is_number:
        return hashes_of(map(_encoded, _hashed(column)))
    ranks = _ranks(np.array(_hashed(column), model.dtype)).tolist()
    return hashes_of((rank % 2**32, rank >> 32 & 2**32 - 1) for rank in ranks)


def _keys(column: Column) -> list[float]:
    """What a row holds for each category; and two more, to line up with the lookup."""
    known = column.categories or []
    return [*(known if column.is_number else range(len(known))), 0, 0]


def _packed(*fields: tuple[Ints, int]) -> Array:
    """Records of these fields, lowest bit first; and room for the last read of four bytes."""
    bits = [(values[:, None] >> np.arange(width) & 1).astype(np.uint8) for values, width in fields]
    return np.append(
        np.packbits(np.hstack(bits), bitorder="little"), np.zeros(3 + (not len(bits[0])), np.uint8)
    )


def _unpacked(packed: Array, count: int, *widths: int) -> list[Ints]:
    bits = np.unpackbits(packed, count=count * sum(widths), bitorder="little")
    fields = np.split(bits.reshape(count, sum(widths)), np.cumsum(widths)[:-1], axis=1)
    return [own @ (1 << np.arange(own.shape[1])) for own in fields]


def _array(name: str, values: Array) -> str:
    kind = {"float32": "float", "float64": "double"}.get(
        values.dtype.name, f"{values.dtype.name}_t"
    )
    cells = [
        _number(values.dtype, one) if values.dtype.kind == "f" else repr(one)
        for one in values.tolist()
    ]
    step = max(96 // (max(map(len, cells)) + 2), 1)
    lines = (f"    {', '.join(cells[at : at + step])}," for at in range(0, len(cells), step))
    return "\n".join([f"static const {kind} {name}[{len(cells)}] = {{", *lines, "};"])


def _number(dtype: Any, value: float) -> str:
    with np.errstate(over="ignore"):
        text = str(np.array(value).astype(dtype)[()])
    plain = text + "f" * (dtype == np.float32)
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, plain)


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _places(model: Program) -> dict[str, int]:
    """By name, of the columns whose names stay apart."""
    names = [_plain(name).upper() for name in model.names or ()]
    counts = Counter(names)
    return {name: at for at, name in enumerate(names) if counts[name] == 1}


def _strings(values: Iterable[Any]) -> str:
    """An initialiser, for a macro. All but the plainest bytes are escaped, trigraphs' included."""
    texts = map(_encoded, values)
    escaped = (re.sub(rb"[^\w !#%&'()+,.:;<=>@\[\]^{|}~$-]", _octal, text) for text in texts)
    lines = "".join(f'"{text.decode()}", \\\n' for text in escaped)
    return "{ \\\n" + textwrap.indent(lines, "    ") + "}"


def _octal(found: re.Match[bytes]) -> bytes:
    return b"\\%03o" % found[0][0]
