"""What Java, Go and C# share: one block of packed tables, and the way that they are run.

Compilers limit a method's size, so even the columns' names and categories are in that block.
"""

import base64
import re
import struct
import subprocess
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files
from thinwood._export.source import (
    SourceLanguage,
    category_hashes,
    columns_shown,
    joined,
    vector_names,
)
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import Column, Lookup, Program
from thinwood._program.tables import SplitTables, narrowest
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_TYPES = "u1", "u2", "u4", "i1", "i2", "f4", "f8"  # a table begins with its type's position here
_MOST_CELLS = 1_000_000
_LINE = 96
_NOT_CODE = r'//.*|(?s:/\*.*?\*/)|"(?:\\.|[^"\\])*"|`[^`]*`'
_ANY_NAME = "AnyName"


class PackedSource(SourceLanguage):
    """One file whose functions take a record, or else an array of doubles."""

    ending: ClassVar[str]
    label_types: ClassVar[dict[str, str]]  # by "text", "boolean", "int", "long" and "double"
    version: ClassVar[tuple[str, str]]  # a flag, and what a compiler that will do prints for it
    options, name_allowance = ("package", "explain"), 200

    @property
    def can_run(self) -> bool:
        return super().can_run and _prints(self._executable, *self.version)

    @property
    @abstractmethod
    def identifier(self) -> str:
        """The name that callers know the model by."""

    @abstractmethod
    def _text(self, text: str) -> str:
        """Return a literal of text, in ASCII."""

    @abstractmethod
    def _block(self, content: bytes) -> str:
        """Return the source that holds these bytes."""

    @abstractmethod
    def _commands(self, folder: Path, driver: bytes) -> list[list[str]]:
        """Put the driver beside the model's file. Return the commands that build and run them."""

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if self.package and not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", self.package, re.A):
            raise InputError(f"package is {self.package!r}. Pass a name of English letters.")
        classes = program.source.task.classes
        is_long = classes is not None and _kind_of(classes) == "long"
        if is_long and max(map(abs, np.asarray(classes).tolist())) >= 2**63:
            raise self.refusal(f"This {program.source.name} has labels beyond 2**63")

    def write(self, program: Program) -> Files:
        tables, operations = self._lowered(program)
        if self._is_taken(program, tables, operations):
            raise InputError(
                f"The name {self.identifier!r} is taken in the {self.name} source. Choose another."
            )
        every = *_tables(program, tables, operations), *(self._explanation(program, tables) or ())
        block = self._block(b"".join(map(_packed, every)))
        return {self.ending: self._source(program, tables, operations, block)}

    def most_rows(self, program: Program) -> int:
        return min(super().most_rows(program), _MOST_CELLS // len(program.columns) + 1)

    def seconds(self, program: Program, table: pd.DataFrame, patience: float) -> float | None:
        return None  # building it would take far longer than the summary that asks

    def _is_taken(self, program: Program, tables: SplitTables, operations: Operations) -> bool:
        other = replace(self, stem=_ANY_NAME, package=None)._source(program, tables, operations, "")
        words = set(re.findall(r"\w+", re.sub(_NOT_CODE, "", other.decode())))
        return self.identifier in words - {_ANY_NAME, _ANY_NAME.lower()}

    def _source(
        self, program: Program, tables: SplitTables, operations: Operations, block: str
    ) -> bytes:
        known = [operations.outputs] if operations.label_reads_outputs else []
        names, widths = dict[str, Any](), {"outputs": program.source.n_outputs}
        for function, result, at_hand in (
            ("predict", operations.outputs, []),
            ("label", operations.label, known),
        ):
            steps, vectors = vector_names(operations, result, at_hand, "outputs")
            names[function] = self._listing(operations, steps, vectors, np.float64)
            names[f"{function}_widths"] = of_function = dict[str, int]()
            for step, name in vectors.items():
                of_function[name] = max(of_function.get(name, 0), step.width)
                widths[name] = max(widths.get(name, 0), step.width)
        classes = program.source.task.classes
        return self._rendered(
            f"model{self.ending}",
            program,
            **names,
            widths=widths,
            label_reads_outputs=bool(known),
            tables=tables,
            explanation=self._explanation(program, tables),
            n_features=len(program.column_of),
            widest_layer=max((network.widths.max() for network in tables.networks), default=0),
            kinds={step.kind for step in operations.steps},
            has_lists=len(tables.list_starts) > 1,
            columns_shown=columns_shown(program),
            labels=[] if classes is None else [self._label(label) for label in classes.tolist()],
            block=block,
            **self._names_for(program),
        )

    def _names_for(self, program: Program) -> dict[str, Any]:
        classes = program.source.task.classes
        return {
            "name": self.identifier,
            "package": self.package,
            "number": lambda value: self._number(value, np.float64),
            "label_type": self.label_types["double" if classes is None else _kind_of(classes)],
        }

    def _label(self, label: Any) -> str:
        return self._text(label) if isinstance(label, str) else repr(label).lower()

    def _run_in(self, folder: Path, program: Program, table: pd.DataFrame) -> tuple[Floats, Ints]:
        """Give the driver a line for each cell. It prints the outputs' bits, and the class."""
        cells = table.to_numpy(object, copy=True)
        is_alike = [None not in (column.categories or ()) for column in program.columns]
        cells[::3][pd.isna(cells[::3]) & is_alike] = None
        rows = "".join(map(_as_line, cells.ravel())).encode()
        names = self._names_for(program) | {"explains": (folder / "explain").exists()}
        driver = self._rendered(f"driver{self.ending}", program, **names)
        *building, running = self._commands(folder, driver)
        for command in building:
            self._call(command, folder)
        printed = np.array(self._call(running, folder, rows).split(), np.int64)
        answers = printed.reshape(len(table), -1)
        return answers[:, :-1].copy().view(np.float64), answers[:, -1]

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        if step.kind == "stack":
            return [f"{name}[{at}] = {text}" for at, text in enumerate(texts)]
        return texts if step.width else [f"{name} = {texts[0]}"]


def base64_lines(content: bytes) -> list[str]:
    text = base64.b64encode(content).decode()
    return [text[at : at + _LINE] for at in range(0, len(text), _LINE)]


@cache
def _prints(executable: str, flag: str, pattern: str) -> bool:
    done = subprocess.run([executable, flag], capture_output=True)
    return not done.returncode and bool(re.search(pattern.encode(), done.stdout + done.stderr))


def _kind_of(classes: Array) -> str:
    labels = classes.tolist()
    if all(type(label) is int for label in labels):
        return "int" if max(map(abs, labels)) < 2**31 else "long"
    return {str: "text", bool: "boolean"}.get(type(labels[0]), "double")


def _as_line(cell: Any) -> str:
    if isinstance(cell, str):
        return f"t{base64.b64encode(_encoded(cell)).decode()}\n"
    if isinstance(cell, bool | np.bool_):
        return f"b{int(cell)}\n"
    if isinstance(cell, int | np.integer) and abs(int(cell)) < 2**63:
        return f"i{cell}\n"
    return "-\n" if cell is None or cell is pd.NA else f"d{_bits(cell)}\n"


def _bits(number: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", number))[0])


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _key(category: Any) -> str:
    """Return what a category is looked up by, which for a number must be alike in each language."""
    if isinstance(category, str) or category is None:
        return category or ""
    is_whole = isinstance(category, int) or (category.is_integer() and abs(category) < 2**63)
    return str(int(category)) if is_whole else f"#{_bits(category)}"


def _packed(table: Any) -> bytes:
    values = narrowest(np.ravel(table))
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    if values.dtype.kind == "f" and np.array_equal(single, values, equal_nan=True):
        values = single
    kind = values.dtype.str[1:]
    return struct.pack("<BI", _TYPES.index(kind), len(values)) + values.astype(f"<{kind}").tobytes()


def _texts(texts: Iterable[str]) -> Iterator[Array]:
    encoded = list(map(_encoded, texts))
    yield np.array(list(map(len, encoded)))
    yield np.frombuffer(b"".join(encoded), np.uint8)


def _tables(program: Program, tables: SplitTables, operations: Operations) -> Iterator[Any]:
    """Yield every table, in the order in which the templates read them."""
    yield from _texts(program.column_names)
    yield (needed := [at for at, column in enumerate(program.columns) if column.is_needed])
    yield [_flags(program.columns[at]) for at in needed]
    yield program.largest[needed]
    for column in (program.columns[at] for at in needed):
        if not column.is_number:
            known = column.categories or []
            yield from _texts(map(_key, known))
            yield [at for at, category in enumerate(known) if category is None]
        if not column.takes_unknown:
            yield category_hashes(column, column.known_by_hash)
    if program.adjusted:
        yield program.adjusted
    for lookup in program.lookups:
        yield from _of_lookup(program, lookup)
    if tables.parts:
        yield from tables[:5]
    if len(starts := tables.list_starts) > 1:
        yield starts
        yield np.concatenate([np.sort(part) + 0.0 for part in np.split(tables.listed, starts[1:])])
    for part in tables.parts:
        yield [part.first_split, part.values.shape[1], part.unit, part.divisor]
        yield from (
            part.sizes,
            part.columns,
            [] if part.value_of_leaf is None else part.value_of_leaf,
        )
        yield from (part.values, part.intercept)
    for network in tables.networks:
        yield from (*network.inputs, *network[1:-1], [network.activation == "relu"])
    if (knots := joined(operations, "interp")) is not None:
        yield from knots
    if (weights := joined(operations, "median")) is not None:
        yield weights


def _flags(column: Column) -> int:
    flags = column.is_number, column.holds_text, column.takes_missing, column.takes_unknown
    return sum(flag << at for at, flag in enumerate(flags))


def _of_lookup(program: Program, lookup: Lookup) -> Iterator[Sequence[Any] | Array]:
    """Yield its column, its keys in order, and their ranks with those of any other and of a gap."""
    keys = np.array(program.keys_of(lookup) or range(len(lookup.values) - 2), float) + 0.0
    differing = np.flatnonzero(lookup.ranks[:-2] != lookup.ranks[-2])
    order = differing[keys[differing].argsort()]
    yield from ([lookup.column], keys[order], lookup.ranks[[*order, -2, -1]])
