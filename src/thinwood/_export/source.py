"""What the exports as source code share."""

import base64
import json
import re
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import jinja2
import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, read
from thinwood._export.tables import SplitTables, narrowest, tables_of, walk
from thinwood._models.lowered import Lowered
from thinwood._program.agreement import Answers
from thinwood._program.operations import traced
from thinwood._program.program import FNV_BASIS, FNV_PRIME, Column, Deriver, Program, hashes_of
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import VerificationError, reason

_FORMS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "greater_equal": "({} >= {})",
    "where": "({} ? {} : {})",
    "interp": "interpolate({}, {knots.start}, {knots.stop})",
}


def calls(form: str) -> dict[str, str]:
    """The functions that every language has, where `form` spells a name."""
    ones = {
        name: f"{form.format(name)}({{}})"
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "erf")
    }
    twos = {"power": "pow", "maximum": "max", "minimum": "min"}
    return ones | {kind: f"{form.format(name)}({{}}, {{}})" for kind, name in twos.items()}


@dataclass(frozen=True)
class SourceLanguage(Language):
    stem: str = "model"  # of the file's name
    leaf_bits: int | None = None

    programs: ClassVar[tuple[str, ...]]  # of which one must be installed to run it
    runtime: ClassVar[str]
    other_endings: ClassVar[tuple[str, ...]] = ()
    forms: ClassVar[dict[str, str]]  # of the operations of a `Program`, where they are not usual

    @property
    def why_not_run(self) -> str | None:  # type: ignore[override]
        if self._program is not None:
            return None
        return (
            f"No {self.runtime} was found, so the {self.name} source itself was not run. "
            "Its tables were checked in Python."
        )

    def size(self, model: Program) -> int:
        return sum(map(len, self.write(model).values()))

    def exact(self) -> "SourceLanguage":
        return replace(self, leaf_bits=None)

    def walk(self, model: Program, table: pd.DataFrame) -> Answers:
        features = Deriver(model)(read(model, table).astype(model.dtype).astype(float))
        return _answers(model, *walk(self._as_stored(model), features, model.source))

    def run(self, model: Program, files: Files, table: pd.DataFrame) -> Answers:
        if self._program is None:
            return self.walk(model, table)
        with TemporaryDirectory() as folder:
            for ending, content in files.items():
                Path(folder, self.stem + ending).write_bytes(content)
            return _answers(model, *self._run_in(Path(folder), self._program, model, table))

    @abstractmethod
    def _run_in(
        self, folder: Path, program: str, model: Program, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        """The outputs, and the position of each row's class."""

    @property
    def _program(self) -> str | None:
        return next(filter(None, map(shutil.which, self.programs)), None)

    def _constant(self, dtype: Any, value: float) -> str:
        return repr(value)

    def _forms(self, model: Program) -> dict[str, str]:
        return self.forms

    def _tables(self, model: Program) -> SplitTables:
        return tables_of(model, model.dtype, self.leaf_bits)

    def _as_stored(self, model: Program) -> SplitTables:
        return self._tables(model)

    def _rendered(self, template: str, model: Program, **names: Any) -> bytes:
        source, n_trees = model.source, sum(own.n_trees for own in model.ensembles)
        program, winner = traced(source), source.threshold and source.threshold.winner
        leaves = f", with leaves of {self.leaf_bits} bits" if self.leaf_bits else ""
        return (
            _templates()
            .get_template(f"{self.name.lower()}/{template}")
            .render(
                title=f"{re.sub('[^A-Za-z ]', '', source.name)} of {n_trees:,} trees{leaves}",
                version=version("thinwood"),
                model=model,
                classes=None if source.task.classes is None else source.task.classes.tolist(),
                n_outputs=source.n_outputs,
                is_hard=source.votes_hard and program is not None,
                threshold=source.threshold,
                decision=_decision(source),
                others=[at for at in range(max(source.n_outputs, 2)) if at != winner],
                offset=source.offset,
                output="probability" if source.task.has_probabilities else "raw score",
                program=program,
                head=program
                and program.as_text(
                    _FORMS | self._forms(model), partial(self._constant, model.dtype)
                ),
                fnv=(FNV_BASIS, FNV_PRIME),
                **names,
            )
            .encode("ascii")
        )

    def _call(self, command: list[str], folder: Path, given: bytes = b"") -> bytes:
        done = subprocess.run(command, input=given, capture_output=True, cwd=folder)
        if done.returncode:
            complaint = reason(Exception(done.stderr.decode(errors="replace")[-240:]))
            raise VerificationError(
                f"{command[0]} failed on the {self.name} export: {complaint}. Nothing was written."
            )
        return done.stdout


def _answers(model: Program, y_pred: Floats, winners: Ints) -> Answers:
    classes = model.source.task.classes
    return Answers(y_pred, None if classes is None else classes[winners])


def _decision(model: Lowered) -> str:
    """A sentence for the comments. It names classes by position, since a label is a user's text."""
    if model.threshold is None or model.offset is not None:
        return ""
    column, value, winner = model.threshold
    output = "probability" if model.task.has_probabilities else "score"
    return (
        f" It is class {winner}, counted from 0, wherever the {output} of class {column} is at "
        f"least the threshold, {value:.10g}."
    )


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("thinwood._export", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


_MOST_CELLS = 1_000_000
_LINE = 96


class Script(SourceLanguage):
    """Tables are stored as base64, which loads many times as fast as a literal does."""

    ending: ClassVar[str]

    def write(self, model: Program) -> Files:
        tables = self._tables(model)
        names: Sequence[str | None] = model.names or [None for _ in model.columns]
        rules, columns = dict[tuple[Any, ...], int](), []  # most columns share their rules
        for at, (name, column) in enumerate(zip(names, model.columns, strict=True)):
            if column.is_needed:
                takes = column.takes_missing, column.takes_unknown, column.largest
                rule = rules.setdefault((column.is_number, column.holds_text, *takes), len(rules))
                hashes = self._table(_hashes(column)) if column.hashed else None
                columns.append((at, name, column.categories, rule, hashes))
        filters = {"literal": self._literal, "table": self._table}
        content = self._rendered(
            f"model{self.ending}.jinja",
            model,
            columns=columns,
            rules=rules,
            **filters,
            tables=tables,
        )
        return {self.ending: content}

    def _run_in(
        self, folder: Path, program: str, model: Program, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        """Half of the rows go as records, and some have None for NaN where the two are alike."""
        cells = table.to_numpy(object, copy=True)
        is_alike = [None not in (column.categories or ()) for column in model.columns]
        cells[::3][pd.isna(cells[::3]) & is_alike] = None
        (folder / f"{self.stem}{self.ending}").rename(folder / f"checked{self.ending}")
        printed = self._call(
            [program, *self._driver], folder, json.dumps(cells.tolist(), default=_plain).encode()
        )
        predicted, shares = json.loads(printed)
        if model.source.task.classes is None:
            return np.array(predicted, float)[:, None], np.zeros(0, np.int64)
        positions = {label: at for at, label in enumerate(model.source.task.classes.tolist())}
        return np.array(shares, float).reshape(len(table), -1), np.array(
            [positions[label] for label in predicted]
        )

    def most_rows(self, model: Program) -> int:
        return min(super().most_rows(model), _MOST_CELLS // len(model.columns) + 1)

    def _table(self, values: Array) -> str:
        values = narrowest(values.ravel())
        text = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
        return self._decoding(
            values.dtype, [text[at : at + _LINE] for at in range(0, len(text), _LINE)]
        )

    @property
    @abstractmethod
    def _driver(self) -> list[str]: ...

    @abstractmethod
    def _literal(self, value: Any) -> str:
        """In ASCII, and on one line."""

    @abstractmethod
    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str: ...


def _hashes(column: Column) -> Array:
    """Of the characters of text, or of the two halves of a double."""
    if column.holds_text:
        return hashes_of(map(ord, text) for text in column.hashed)
    return hashes_of((np.array(column.hashed, "<f8") + 0.0).view("<u4").reshape(-1, 2).tolist())


def _plain(cell: Any) -> Any:
    """A NumPy scalar as Python's, and any gap of pandas as None."""
    return cell.item() if isinstance(cell, np.generic) else None if pd.isna(cell) else float(cell)
