"""C99: a source and a header, with tables packed to the bit."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from thinwood._serving.exporting import Files
from thinwood._serving.pipelines.folded import Column, FoldedModel
from thinwood._serving.single_precision import nearest
from thinwood._serving.source.language import Source, calls
from thinwood._serving.source.tables import Tables, narrowest
from thinwood._serving.tracing import traced
from thinwood._trees.ensemble import rounded_down, rounded_up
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
    "knots": 140,
}
_AN_OPERATION = 24  # of a head
_ALIGNMENT = 4


class C(Source):
    name, runtime, programs = "C", "C compiler", ("cc", "gcc", "clang")
    sized = "compiled C"
    other_endings = (".h",)
    forms = calls("{}f") | {"maximum": "fmaxf({}, {})", "minimum": "fminf({}, {})"}

    def dtype(self, model: FoldedModel) -> Any:
        return np.float32

    def check_supported(self, model: FoldedModel) -> None:
        super().check_supported(model)
        if not re.fullmatch(r"[\w. +-]+", self.stem, re.ASCII):
            raise InputError(
                f"C cannot include a header named {self.stem + '.h'!r}. Name the file with "
                "English letters, digits and underscores."
            )
        n_nodes, n_trees = model.n_nodes, max(own.n_trees for own in model.ensembles)
        if n_nodes >> _WIDEST_FIELD or (self.leaf_bits == 16 and n_trees > _MOST_TREES_AT_16_BITS):
            raise InputError(f"{n_nodes:,} nodes are too many for the C export. Prune the model.")

    def write(self, model: FoldedModel) -> Files:
        tables = self._tables(model)
        names = {"tables": tables, "widths": _widths(tables), "arrays": _arrays(model, tables)}
        return {
            ".c": self._template("model.c", model, array=_array, number=_number, **names),
            ".h": self._template(
                "model.h",
                model,
                strings=_strings,
                number=_number,
                plain=_plain,
                places=_places(model),
                **names,
            ),
        }

    def size(self, model: FoldedModel) -> int:
        """Of the compiled tables and walker, and not of the source."""
        tables = self._tables(model)
        arrays = _arrays(model, tables)
        code = _WALKER + sum(_A_PART + _BY_LINK.get(part.link, 0) for part in tables.parts)
        code += sum(n_bytes for name, n_bytes in _BY_TABLE.items() if name in arrays)
        code += _AN_OPERATION * len(getattr(traced(model.source), "operations", ()))
        return code + sum(own.nbytes + -own.nbytes % _ALIGNMENT for own in arrays.values())

    def _template(self, name: str, model: FoldedModel, **names: Any) -> bytes:
        prefix = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", self.stem))
        return self._rendered(f"{name}.jinja", model, prefix=prefix, stem=self.stem, **names)

    def _constant(self, value: float) -> str:
        return _number(value)

    def _as_stored(self, model: FoldedModel) -> Tables:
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
        stored = dict(zip(Tables._fields, [*splits, *tests[::-1]], strict=False))
        return tables._replace(**stored, parts=parts)

    def _run_in(
        self, folder: Path, program: str, model: FoldedModel, rows: Floats
    ) -> tuple[Floats, Ints]:
        (folder / "@driver.c").write_bytes(self._template("driver.c", model))
        sources = [f"./{self.stem}.c", "./@driver.c"]
        self._call([program, "-std=c99", "-O1", *sources, "-lm", "-o", "driver.exe"], folder)
        (folder / "rows.bin").write_bytes(nearest(rows).tobytes())
        self._call([str(folder / "driver.exe")], folder)
        found = np.fromfile(folder / "answers.bin", np.float32).reshape(len(rows), -1)
        return found[:, :-1].astype(np.float64), found[:, -1].astype(np.int64)


def _widths(tables: Tables) -> dict[str, int]:
    fields = {"test": tables.test_of_split, "left": tables.n_left, "feature": tables.feature}
    for at, part in enumerate(tables.parts):
        if part.value_of_leaf is not None:
            fields[f"value_{at}"] = part.value_of_leaf
    return {name: max(int(own.max(initial=0)).bit_length(), 1) for name, own in fields.items()}


def _arrays(model: FoldedModel, tables: Tables) -> dict[str, Array]:
    """Every constant table of the source, by its name there."""
    widths = _widths(tables)
    arrays = {
        "splits": _packed((tables.test_of_split, widths["test"]), (tables.n_left, widths["left"])),
        "tests": _packed((tables.missing_left, 1), (tables.feature, widths["feature"])),
    }
    if len(tables.thresholds):
        arrays["thresholds"] = tables.thresholds
    if len(tables.list_starts) > 1:
        arrays["list_starts"] = narrowest(tables.list_starts)
        arrays["listed"] = np.resize(tables.listed, max(len(tables.listed), 1))
    for at, part in enumerate(tables.parts):
        arrays[f"sizes_{at}"], arrays[f"values_{at}"] = narrowest(part.sizes), part.values.ravel()
        arrays[f"intercept_{at}"] = nearest(part.intercept)
        if part.columns.any():
            arrays[f"columns_{at}"] = narrowest(part.columns)
        if part.value_of_leaf is not None:
            arrays[f"leaves_{at}"] = _packed((part.value_of_leaf, widths[f"value_{at}"]))
        if part.median_weights is not None:
            arrays[f"weights_{at}"] = part.median_weights.astype(np.float64)
    if (program := traced(model.source)) and program.knots:
        arrays["knots"] = nearest(program.all_knots).ravel("F")
    return arrays | _of_columns(model)


def _of_columns(model: FoldedModel) -> dict[str, Array]:
    arrays = {}
    if model.adjusted:
        column, low, high, replacement, truncated_from = np.array(model.adjusted).T
        low, truncated_from = rounded_up(low), rounded_up(truncated_from)
        fields = [low, rounded_down(high), nearest(replacement), truncated_from]
        arrays["adjusted_columns"], arrays["adjusted"] = narrowest(column), np.ravel(fields, "F")
    if model.lookups:
        places, ranks = [own.column for own in model.lookups], [own.ranks for own in model.lookups]
        arrays["lookup_columns"] = narrowest(np.array(places))
        arrays["lookup_starts"] = narrowest(np.cumsum([0, *map(len, ranks)]))
        arrays["lookups"] = narrowest(np.concatenate(ranks))
        if any(model.columns[at].is_number for at in places):
            keys = [_keys(model.columns[at]) for at in places]
            arrays["keys"] = np.concatenate(keys).astype(np.float32)
    refusing = []
    for at, own in enumerate(model.columns):
        n_known = 0 if own.takes_unknown or own.is_number else len(own.categories or ())
        if own.is_needed and (n_known or not own.takes_missing):
            refusing += [at, own.takes_missing, n_known]
    if refusing:
        arrays["refusing"] = narrowest(np.array(refusing))
    return arrays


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
    cells = list(map(_number if kind == "float" else repr, values.tolist()))
    step = max(96 // (max(map(len, cells)) + 2), 1)
    lines = (f"    {', '.join(cells[at : at + step])}," for at in range(0, len(cells), step))
    return "\n".join([f"static const {kind} {name}[{len(cells)}] = {{", *lines, "};"])


def _number(value: float) -> str:
    text = str(nearest(np.array(value))[()])
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, f"{text}f")


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _places(model: FoldedModel) -> dict[str, int]:
    """By name, of the columns whose names stay apart."""
    names = [_plain(name).upper() for name in model.names or ()]
    counts = Counter(names)
    return {name: at for at, name in enumerate(names) if counts[name] == 1}


def _strings(values: Iterable[Any]) -> str:
    """An initialiser, for a macro. All but the plainest bytes are escaped, trigraphs' included."""
    texts = (str(value).encode("utf-8", "backslashreplace") for value in values)
    escaped = (re.sub(rb"[^\w !#%&'()+,.:;<=>@\[\]^{|}~$-]", _octal, text) for text in texts)
    lines = "".join(f'"{text.decode()}", \\\n' for text in escaped)
    return "{ \\\n" + textwrap.indent(lines, "    ") + "}"


def _octal(found: re.Match[bytes]) -> bytes:
    return b"\\%03o" % found[0][0]
