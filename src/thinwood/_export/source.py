"""What the exports as source code share: tables, a template, and a listing of the operations."""

import base64
import json
import re
import shutil
import subprocess
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, read
from thinwood._export.tables import SplitTables, narrowest, raw_prediction, tables_of
from thinwood._metrics.task import Task
from thinwood._program.agreement import Answers
from thinwood._program.operations import Operation, Operations, answers
from thinwood._program.program import FNV_BASIS, FNV_PRIME, Column, Deriver, Program, hashes_of
from thinwood._utils.arrays import Array, Floats, Ints, usual_errors
from thinwood._utils.errors import VerificationError, reason

_MOST_CELLS = 1_000_000
_LINE, _LONGEST_INLINED = 96, 60


def usual_forms(function: str) -> dict[str, str]:
    """Return the operations as C and its relatives spell them. `function` spells a math name."""
    signs = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
    signs |= {"greater": ">", "greater_equal": ">="}
    unary = "exp", "expm1", "log", "log1p", "sqrt", "erf"
    binary = {"power": "pow", "maximum": "max", "minimum": "min"}
    return {
        **{kind: f"({{}} {sign} {{}})" for kind, sign in signs.items()},
        **{kind: f"{function.format(kind)}({{}})" for kind in unary},
        **{kind: f"{function.format(name)}({{}}, {{}})" for kind, name in binary.items()},
        **dict.fromkeys(["where", "choose"], "({} ? {} : {})"),
        "item": "{}[{}]",
        "interp": "interpolate({}, {})",
    }


class Listing(NamedTuple):
    lines: list[str]
    label: str  # the expression of the class's position, if it is among the operations
    kinds: set[str]  # of the operations in it


@dataclass(frozen=True)
class SourceLanguage(Language):
    """A subclass lives in a folder named after it, beside its templates."""

    stem: str = "model"  # of the file's name
    leaf_bits: int | None = None

    runtime: ClassVar[str]
    executables: ClassVar[tuple[str, ...]]  # of which one must be installed to run it
    other_endings: ClassVar[tuple[str, ...]] = ()
    # By kind of operation, a format string that takes its arguments, its `name`, the `width` of the
    # vector that it gives or reads, and `f` in float32. An array is its start and end in `joined`.
    forms: ClassVar[dict[str, str]]

    @property
    def why_not_run(self) -> str | None:  # type: ignore[override]
        if self._executable is not None:
            return None
        return (
            f"No {self.runtime} was found, so the {self.name} source itself was not run. "
            "Its tables were checked in Python."
        )

    def size(self, program: Program) -> int:
        return sum(map(len, self.write(program).values()))

    def exact(self) -> "SourceLanguage":
        return replace(self, leaf_bits=None)

    @usual_errors()
    def walk(self, program: Program, table: pd.DataFrame) -> Answers:
        features = Deriver(program)(read(program, table).astype(program.dtype).astype(float))
        program = program.with_compact_votes(bool(self.leaf_bits))
        tables = self._as_stored(tables_of(program, self.leaf_bits))
        sums = [list(raw_prediction(tables, part, features).T) for part in tables.parts]
        outputs, positions = answers(program.source, program.ensembles, sums, is_exact=True)
        return _answers(program, np.column_stack(outputs), positions)

    def run(self, program: Program, files: Files, table: pd.DataFrame) -> Answers:
        if (executable := self._executable) is None:
            return self.walk(program, table)
        with TemporaryDirectory() as folder:
            for ending, content in files.items():
                Path(folder, self.stem + ending).write_bytes(content)
            return _answers(program, *self._run_in(Path(folder), executable, program, table))

    @abstractmethod
    def _run_in(
        self, folder: Path, executable: str, program: Program, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        """Return the outputs, and the position of each row's class."""

    @abstractmethod
    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        """Return the lines that give `name` its expression, or for a stack its numbers."""

    @property
    def _executable(self) -> str | None:
        return next(filter(None, map(shutil.which, self.executables)), None)

    def _number(self, value: float, dtype: Any) -> str:
        return repr(value)

    def _as_stored(self, tables: SplitTables) -> SplitTables:
        """Return the tables as they come back from the form in which the source holds them."""
        return tables

    def _lowered(self, program: Program) -> tuple[SplitTables, Operations]:
        def has_loop(kind: str, width: int) -> bool:
            return kind in self.forms and not (kind == "argmax" and width == 2)

        program = program.with_compact_votes(bool(self.leaf_bits))
        return tables_of(program, self.leaf_bits), program.operations(has_loop, self.is_exact)

    def _listing(
        self,
        operations: Operations,
        steps: list[Operation],
        names: Mapping[Operation, str],
        dtype: Any,
    ) -> Listing:
        """Return the source of the steps. One with no name is inlined if short and used once."""
        n_uses = Counter(operand for step in steps for operand in step.operands)
        texts, lines, n_named = dict[Any, str](names), list[str](), Counter[str]()
        spans, n_constants, f = {}, Counter[str](), "f" if dtype is np.float32 else ""
        for step in operations.steps:
            if isinstance(constants := step.arguments[-1], np.ndarray):
                start = n_constants[step.kind]
                n_constants[step.kind] += constants.shape[-1]
                spans[step] = f"{start}, {n_constants[step.kind]}"

        def spelled(step: Operation, argument: Any) -> str:
            if isinstance(argument, Operation):
                return texts[argument]
            if isinstance(argument, np.ndarray):
                return spans[step]
            return self._number(argument, dtype) if isinstance(argument, float) else str(argument)

        for step in steps:
            parts = [spelled(step, argument) for argument in step.arguments]
            if step.kind != "stack":
                width = step.width or step.operands[0].width
                parts = [
                    self.forms[step.kind].format(*parts, name=names.get(step), width=width, f=f)
                ]
            texts[step] = f"[{', '.join(parts)}]" if step.kind == "stack" else parts[0]
            is_long = len(texts[step]) > _LONGEST_INLINED and step is not operations.label
            if step in names or n_uses[step] > 1 or is_long:
                letter = "x" if step.width else "t"
                texts[step] = names.get(step, f"{letter}{n_named[letter]}")
                n_named[letter] += step not in names
                lines += self._statements(step, texts[step], list(map(_bare, parts)), dtype)
        return Listing(lines, _bare(texts.get(operations.label, "")), {step.kind for step in steps})

    def _rendered(self, template: str, program: Program, **names: Any) -> bytes:
        source, task = program.source, program.source.task
        n_trees = sum(ensemble.n_trees for ensemble in program.ensembles)
        leaves = f", with leaves of {self.leaf_bits} bits" if self.leaf_bits else ""
        text = (
            _templates()
            .get_template(f"{self.name.lower()}/{template}.jinja")
            .render(
                title=f"{re.sub('[^A-Za-z ]', '', source.name)} of {n_trees:,} trees{leaves}",
                version=version("thinwood"),
                program=program,
                classes=None if task.classes is None else task.classes.tolist(),
                n_outputs=source.n_outputs,
                about_label=_about_label(task),
                offset=source.offset,
                output="probability" if task.has_probabilities else "raw score",
                fnv=(FNV_BASIS, FNV_PRIME),
                **names,
            )
        )
        return text.encode("ascii")

    def _call(self, command: list[str], folder: Path, stdin: bytes = b"") -> bytes:
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder)
        if done.returncode:
            complaint = reason(Exception(done.stderr.decode(errors="replace")[-240:]))
            raise VerificationError(
                f"{command[0]} failed on the {self.name} export: {complaint}. Nothing was written."
            )
        return done.stdout


def joined(operations: Operations, kind: str) -> Floats | None:
    """Return the arrays of all the operations of this kind, end to end, if there are any."""
    arrays = [step.arguments[-1] for step in operations.steps if step.kind == kind]
    return np.hstack(arrays, dtype=np.float64) if arrays else None


class Script(SourceLanguage):
    """One file that takes raw records. Its tables are base64, which loads faster than literals."""

    ending: ClassVar[str]
    driver: ClassVar[list[str]]  # the arguments that make the executable run the file "checked"
    assignment: ClassVar[str]
    indent: ClassVar[str]

    def write(self, program: Program) -> Files:
        tables, operations = self._lowered(program)
        names: Sequence[str | None] = program.names or [None for _ in program.columns]
        rules, columns = dict[tuple[Any, ...], int](), []  # most columns share their rules
        for at, (name, column) in enumerate(zip(names, program.columns, strict=True)):
            if column.is_needed:
                takes = column.takes_missing, column.takes_unknown, column.largest
                rule = rules.setdefault((column.is_number, column.holds_text, *takes), len(rules))
                hashes = self._table(_hashes(column)) if column.hashed else None
                columns.append((at, name, column.categories, rule, hashes))
        steps = operations.needed_for(operations.outputs, operations.label)
        listing = self._listing(operations, steps, {operations.outputs: "outputs"}, np.float64)
        content = self._rendered(
            f"model{self.ending}",
            program,
            columns=columns,
            rules=rules,
            tables=tables,
            listing=listing,
            knots=joined(operations, "interp"),
            weights=joined(operations, "median"),
            literal=self._literal,
            table=self._table,
        )
        return {self.ending: content}

    def most_rows(self, program: Program) -> int:
        return min(super().most_rows(program), _MOST_CELLS // len(program.columns) + 1)

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        text = f"[{', '.join(texts)}]" if step.kind == "stack" else texts[0]
        if step.kind == "stack" and len(text) > _LONGEST_INLINED:
            text = "\n".join(["[", *(f"{self.indent}{number}," for number in texts), "]"])
        return self.assignment.format(name, text).splitlines()

    def _run_in(
        self, folder: Path, executable: str, program: Program, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        # Half of the rows go as records, and some have None for NaN where the two are alike.
        cells = table.to_numpy(object, copy=True)
        is_alike = [None not in (column.categories or ()) for column in program.columns]
        cells[::3][pd.isna(cells[::3]) & is_alike] = None
        (folder / f"{self.stem}{self.ending}").rename(folder / f"checked{self.ending}")
        rows = json.dumps(cells.tolist(), default=_plain).encode()
        predicted, outputs = json.loads(self._call([executable, *self.driver], folder, rows))
        if (classes := program.source.task.classes) is None:
            return np.array(predicted, float)[:, None], np.zeros(0, np.int64)
        position_of = {label: at for at, label in enumerate(classes.tolist())}
        positions = np.array([position_of[label] for label in predicted])
        return np.array(outputs, float).reshape(len(table), -1), positions

    def _table(self, values: Array) -> str:
        values = narrowest(values.ravel())
        text = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
        lines = [text[at : at + _LINE] for at in range(0, len(text), _LINE)]
        return self._decoding(values.dtype, lines)

    @abstractmethod
    def _literal(self, value: Any) -> str:
        """Return the value as source, in ASCII and on one line."""

    @abstractmethod
    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        """Return the expression that turns these lines of base64 into a table."""


def _bare(expression: str) -> str:
    return expression[1:-1] if expression.startswith("(") else expression


def _answers(program: Program, y_pred: Floats, positions: Ints) -> Answers:
    classes = program.source.task.classes
    return Answers(y_pred, None if classes is None else classes[positions])


def _about_label(task: Task) -> str:
    """Return a sentence for a comment. It names a class by position, as a label is users' text."""
    if task.decision.threshold is None or task.kind == "outliers":
        return ""
    code, output = task.decision.thresholded, "probability" if task.has_probabilities else "score"
    return (
        f" It is class {code}, counted from 0, wherever the {output} of class {code} is at "
        f"least the threshold, {task.decision.threshold:.10g}."
    )


def _hashes(column: Column) -> Array:
    """Return the hashes of a column's unused categories, by characters or halves of a double."""
    if column.holds_text:
        return hashes_of(map(ord, text) for text in column.hashed)
    return hashes_of((np.array(column.hashed, "<f8") + 0.0).view("<u4").reshape(-1, 2).tolist())


def _plain(cell: Any) -> Any:
    """Return a NumPy scalar as Python's, and any gap of pandas as None."""
    return cell.item() if isinstance(cell, np.generic) else None if pd.isna(cell) else float(cell)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("thinwood._export", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
