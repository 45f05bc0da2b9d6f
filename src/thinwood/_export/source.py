"""What the exports as source code share: tables, a template, and a listing of the operations."""

import base64
import json
import re
import shutil
import subprocess
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, as_answers
from thinwood._metrics.task import Task
from thinwood._program.agreement import Answers
from thinwood._program.explanation import BASE_VALUE, Explanation, explanation_of
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import FNV_BASIS, FNV_PRIME, Column, Program, hashes_of
from thinwood._program.tables import SplitTables, narrowest, tables_of
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, VerificationError, reason

_MOST_CELLS = 1_000_000
_LINE, _LONGEST_INLINED, _MOST_COLUMNS_SHOWN = 96, 60, 60
_LETTERS = dict.fromkeys(["greater", "greater_equal"], "c")
_LETTERS |= dict.fromkeys(["choose", "argmax", "argmax_except"], "k")
# These overwrite their vector, which nothing else in the same function reads.
_IN_PLACE = "logistic", "two_shares", "softmax", "normalize"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("thinwood._export", ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def usual_forms(function: str, helper: str = "{}", lacks: Collection[str] = ()) -> dict[str, str]:
    """Return the operations as C's family spells them, given how it spells a function's name."""
    signs = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
    signs |= {"greater": ">", "greater_equal": ">="}
    unary = "exp", "expm1", "log", "log1p", "sqrt", "erf"
    binary = {"power": "pow", "maximum": "max", "minimum": "min"}
    return {
        **{kind: f"({{}} {sign} {{}})" for kind, sign in signs.items()},
        **{kind: f"{function.format(kind)}({{}})" for kind in unary if kind not in lacks},
        **{kind: f"{function.format(name)}({{}}, {{}})" for kind, name in binary.items()},
        **dict.fromkeys(["where", "choose"], "({} ? {} : {})"),
        "item": "{}[{}]",
        **{kind: helper.format(kind) + "({})" for kind in ("softmax", "normalize", "argmax")},
        **{kind: helper.format(kind) + "({}, {})" for kind in ("median", "one_hot")},
        "interp": helper.format("interpolate") + "({}, {})",
        "raw_prediction": helper.format("raw") + "(features, {})",
        "network": helper.format("network") + "(features, {})",
    }


class Listing(NamedTuple):
    lines: list[str]
    label: str  # the expression of the class's position, if it is among the operations
    variables: list[str]  # of one number: "c" begins a condition, "k" a position and "t" a float


class SourceLanguage(Language):
    """A subclass lives in a folder named after it, beside its templates."""

    executables: ClassVar[tuple[str, ...]]  # of which one must be installed to run it
    longest_inlined: ClassVar[int] = _LONGEST_INLINED
    # By kind of operation, a format string that takes its arguments, its `name`, the `width` of the
    # vector that it gives or reads, and `f` in float32. An array is its start and end in `joined`.
    forms: ClassVar[dict[str, str]]
    # A pattern for the line that begins a helper function, with its name as the group. A template
    # holds every helper, each in a paragraph, and those that nothing calls are left out.
    helper: ClassVar[str]

    options: ClassVar[tuple[str, ...]] = ("explain",)

    @property
    def can_run(self) -> bool:
        return bool(self._executable)

    def run(self, program: Program, files: Files, table: pd.DataFrame) -> Answers:
        with self._folder_of(files) as folder:
            return as_answers(program, *self._run_in(folder, program, table))

    def explained(self, program: Program, files: Files, table: pd.DataFrame) -> Floats:
        """A driver that finds the file "explain" gives the contributions as its outputs."""
        with self._folder_of(files) as folder:
            (folder / "explain").touch()
            return self._run_in(folder, program, table)[0]

    def seconds(self, program: Program, table: pd.DataFrame, patience: float) -> float | None:
        """Return the mean time that the export takes for the table's one row, if it can run here.

        A driver that finds the file "seconds" predicts for so long, and writes the mean there.
        """
        if not self._executable:
            return None
        with self._folder_of(self.write(program)) as folder:
            (folder / "seconds").write_text(str(patience))
            self._run_in(folder, program, table)
            return float((folder / "seconds").read_text())

    @contextmanager
    def _folder_of(self, files: Files) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            for ending, content in files.items():
                Path(folder, self.stem + ending).write_bytes(content)
            yield Path(folder)

    @abstractmethod
    def _run_in(self, folder: Path, program: Program, table: pd.DataFrame) -> tuple[Floats, Ints]:
        """Return the outputs, and the position of each row's class."""

    @abstractmethod
    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        """Return the lines that give `name` its expression, or for a stack its numbers."""

    @property
    def _executable(self) -> str:
        return next(filter(None, map(shutil.which, self.executables)), "")

    def _number(self, value: float, dtype: Any) -> str:
        return repr(value)

    def _lowered(self, program: Program) -> tuple[SplitTables, Operations]:
        def has_loop(kind: str, width: int) -> bool:
            return kind in self.forms and not (kind == "argmax" and width == 2)

        program = program.with_compact_votes(bool(self.leaf_bits))
        return tables_of(program, self.leaf_bits), program.operations(has_loop, self.is_exact)

    def _explanation(self, program: Program, tables: SplitTables) -> Explanation | None:
        compact = program.with_compact_votes(bool(self.leaf_bits))
        return explanation_of(compact, tables) if self.explain else None

    def _listing(
        self, operations: Operations, steps: list[Operation], names: dict[Any, str], dtype: Any
    ) -> Listing:
        """Return the source of the steps. One with no name is inlined if short and used once."""
        n_uses = Counter(operand for step in steps for operand in step.operands)
        texts: dict[Operation | None, str] = dict(names)
        lines, n_named = list[str](), Counter[str]()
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
                form, width = self.forms[step.kind], step.width or step.operands[0].width
                parts = [form.format(*parts, name=names.get(step), width=width, f=f)]
            texts[step] = f"[{', '.join(parts)}]" if step.kind == "stack" else parts[0]
            is_long = len(texts[step]) > self.longest_inlined and step is not operations.label
            is_long &= step.kind != "item"
            if step in names or n_uses[step] > 1 or is_long:
                letter = "x" if step.width else _LETTERS.get(step.kind, "t")
                texts[step] = names.get(step, f"{letter}{n_named[letter]}")
                n_named[letter] += step not in names
                lines += self._statements(step, texts[step], list(map(_bare, parts)), dtype)
        variables = [f"{letter}{at}" for letter in "tck" for at in range(n_named[letter])]
        return Listing(lines, _bare(texts.get(operations.label, "")), variables)

    def _rendered(self, template: str, program: Program, **names: Any) -> bytes:
        source, task = program.source, program.source.task
        names |= {
            "title": title_of(program, self.rounding_bits),
            "n_columns": len(program.columns),
            "n_outputs": source.n_outputs,
            "classes": None if task.classes is None else task.classes.tolist(),
            "about_label": about_label(task),
            "offset": source.offset,
            "output": "probability" if task.has_probabilities else "raw score",
            "fnv": (FNV_BASIS, FNV_PRIME),
        }
        file = _TEMPLATES.get_template(f"{self.key()}/{template}.jinja")
        paragraphs = file.render(names, program=program).split("\n\n")
        return _without_unused(self.helper, paragraphs).encode("ascii")

    def _call(self, command: list[str], folder: Path, stdin: bytes = b"") -> bytes:
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder)
        if done.returncode:
            complaint = reason(Exception(done.stderr.decode(errors="replace")[-240:]))
            raise VerificationError(
                f"{command[0]} failed on the {self.name} export: {complaint}. Nothing was written."
            )
        return done.stdout


def vector_names(
    operations: Operations, result: Operation | None, known: list[Operation], out: str
) -> tuple[list[Operation], dict[Operation, str]]:
    """Return a function's steps, and the array that holds each vector. The outputs' is `out`."""
    steps, owners = operations.needed_for(result, known=known), dict[Operation, Operation]()
    for step in [*known, *steps]:
        if step.width:
            is_in_place = step.kind in _IN_PLACE and step not in known
            owners[step] = owners[step.operands[0]] if is_in_place else step
    names = {owner: f"x{at}" for at, owner in enumerate(dict.fromkeys(owners.values()))}
    if any(step.kind == "one_hot" for step in steps):  # each member votes before the next sums
        names |= {step: "raw" for step in steps if step.kind in ("raw_prediction", "network")}
    names |= {owners[step]: out for step in (result, *known) if step in owners}
    return steps, {step: names[owner] for step, owner in owners.items()}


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
    is_module: ClassVar[bool] = True

    def write(self, program: Program) -> Files:
        tables, operations = self._lowered(program)
        names: Sequence[str | None] = program.names or [None for _ in program.columns]
        rules, columns = dict[tuple[Any, ...], int](), []  # most columns share their rules
        for at, (name, column) in enumerate(zip(names, program.columns, strict=True)):
            if column.is_needed:
                takes = column.takes_missing, column.takes_unknown, column.largest
                rule = rules.setdefault((column.is_number, column.holds_text, *takes), len(rules))
                hashes = [category_hashes(column, column.hashed)] if column.hashed else []
                columns.append((at, name, column.categories, rule, *hashes))
        steps = operations.needed_for(operations.outputs, operations.label)
        explanation = self._explanation(program, tables)
        if explanation and BASE_VALUE in program.column_names:
            raise InputError(f"A column is called {BASE_VALUE!r}, as a key of contributions is.")
        content = self._rendered(
            f"model{self.ending}",
            program,
            is_module=self.is_module,
            rules=list(rules),
            columns=columns,
            lookups=[(row.column, program.keys_of(row), row.ranks) for row in program.lookups],
            constants=_constants(program, tables, operations)
            | ({"explanation": tuple(explanation)} if explanation else {}),
            explanation=explanation,
            listing=self._listing(operations, steps, {operations.outputs: "outputs"}, np.float64),
            n_thresholds=len(tables.thresholds),
            kinds={step.kind for step in steps},
            is_hashed=any(column.hashed for column in program.columns),
            literal=self._constant,
        )
        return {self.ending: content}

    def most_rows(self, program: Program) -> int:
        return min(super().most_rows(program), _MOST_CELLS // len(program.columns) + 1)

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        text = f"[{', '.join(texts)}]" if step.kind == "stack" else texts[0]
        if step.kind == "stack" and len(text) > _LONGEST_INLINED:
            text = "\n".join(["[", *(f"{self.indent}{number}," for number in texts), "]"])
        return self.assignment.format(name, text).splitlines()

    def _run_in(self, folder: Path, program: Program, table: pd.DataFrame) -> tuple[Floats, Ints]:
        # Half of the rows go as records, and some have None for NaN where the two are alike.
        cells = table.to_numpy(object, copy=True)
        is_alike = [None not in (column.categories or ()) for column in program.columns]
        cells[::3][pd.isna(cells[::3]) & is_alike] = None
        (folder / f"{self.stem}{self.ending}").rename(
            folder / f"checked{self.ending if self.is_module else '.cjs'}"
        )
        rows = json.dumps(cells.tolist(), default=_plain).encode()
        printed = self._call([self._executable, *self.driver], folder, rows)
        predicted, outputs = json.loads(printed)
        if (folder / "explain").exists():
            keys = [*program.column_names, BASE_VALUE]
            by_class = (row if isinstance(row, list) else [row] for row in outputs)
            values = [[of[key] for of in row for key in keys] for row in by_class]
            return np.array(values, float), np.zeros(0, np.int64)
        if (classes := program.source.task.classes) is None:
            return np.array(predicted, float)[:, None], np.zeros(0, np.int64)
        position_of = {label: at for at, label in enumerate(classes.tolist())}
        positions = np.array([position_of[label] for label in predicted])
        return np.array(outputs, float).reshape(len(table), -1), positions

    def _constant(self, value: Any, indent: str = "") -> str:
        """Return a value as source. A sequence of tuples or arrays has a line for each item."""
        if isinstance(value, np.ndarray):
            array = narrowest(value.ravel())
            text = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
            lines = [text[at : at + _LINE] for at in range(0, len(text), _LINE)]
            return self._decoding(array.dtype, lines)
        items, inner = value if isinstance(value, list | tuple) else (), indent + self.indent
        if not any(isinstance(item, tuple | np.ndarray) for item in items):
            return self._literal(value)
        lines = [f"{inner}{self._constant(item, inner)}," for item in items]
        return "\n".join(["[", *lines, f"{indent}]"])

    @abstractmethod
    def _literal(self, value: Any) -> str:
        """Return the value as source, in ASCII and on one line."""

    @abstractmethod
    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        """Return the expression that turns these lines of base64 into a table."""


def _without_unused(helper: str, paragraphs: list[str]) -> str:
    """Return the source without the paragraph of each helper function that nothing else calls."""
    for at, paragraph in enumerate(paragraphs):
        others = paragraphs[:at] + paragraphs[at + 1 :]
        match = re.search(f"\n{helper}", f"\n{paragraph}")
        if match and not any(f"{match[1]}(" in other for other in others):
            return _without_unused(helper, others)
    return "\n\n".join(paragraphs)


def _bare(expression: str) -> str:
    return expression[1:-1] if expression.startswith("(") else expression


def title_of(program: Program, leaf_bits: int | None) -> str:
    """Return how a file's first comment begins, by which thinwood knows its own files."""
    rounded = "leaves" if program.ensembles else "weights"
    leaves = f", with {rounded} of {leaf_bits} bits" if leaf_bits else ""
    name = re.sub("[^A-Za-z ]", "", program.source.name)
    return f"{name} of {program.source.size}{leaves}, written by thinwood {version('thinwood')}"


def columns_shown(program: Program) -> list[str]:
    """Return lines for a comment. A name is users' text, so only its plainest characters stay."""
    lines = []
    for at, (name, column) in enumerate(zip(program.column_names, program.columns, strict=True)):
        kind = "a number" if column.is_number else "text" if column.holds_text else "a category"
        kind = "a boolean" if column.is_boolean else kind
        plain = re.sub(r"[^\w ()-]", "_", name, flags=re.ASCII)[:60]
        lines.append(f"{at}: {plain}, {kind if column.is_needed else 'not read'}")
    return lines[:_MOST_COLUMNS_SHOWN] + ["and more"] * (len(lines) > _MOST_COLUMNS_SHOWN)


def about_label(task: Task) -> str:
    """Return a sentence for a comment. It names a class by position, as a label is users' text."""
    if task.decision.threshold is None or task.kind == "outliers":
        return ""
    code, output = task.decision.thresholded, "probability" if task.has_probabilities else "score"
    return (
        f" It is class {code}, counted from 0, wherever the {output} of class {code} is at "
        f"least the threshold, {task.decision.threshold:.10g}."
    )


def _constants(program: Program, tables: SplitTables, operations: Operations) -> dict[str, Any]:
    """Return by name the constants that every script declares as they are."""
    parts = [
        (*part[:5], part.values.shape[1], part.unit, part.intercept.tolist(), part.divisor)
        for part in tables.parts
    ]
    constants = tables._asdict() | {"parts": parts} if parts else {}
    constants.pop("networks", None)
    if tables.networks:
        constants["networks"] = [
            (*layers.inputs, *layers[1:-1], int(layers.activation == "relu"))
            for layers in tables.networks
        ]
    if program.adjusted:
        constants["adjusted"] = list(map(tuple, program.adjusted))
    if (knots := joined(operations, "interp")) is not None:
        constants["knots_x"], constants["knots_y"] = knots
    if (weights := joined(operations, "median")) is not None:
        constants["weights"] = weights
    return constants


def category_hashes(column: Column, categories: Sequence[Any]) -> Array:
    """Return the hashes of a column's categories, by characters or by halves of a double."""
    if column.holds_text:
        return hashes_of(map(ord, text) for text in categories)
    return hashes_of((np.array(categories, "<f8") + 0.0).view("<u4").reshape(-1, 2).tolist())


def _plain(cell: Any) -> Any:
    """Return a NumPy scalar as Python's, and any gap of pandas as None."""
    return cell.item() if isinstance(cell, np.generic) else None if pd.isna(cell) else float(cell)
