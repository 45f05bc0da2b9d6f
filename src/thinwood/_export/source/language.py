"""What the exports as source code share."""

import re
import shutil
import subprocess
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import jinja2
import pandas as pd

from thinwood._export.exporting import Files, Language, read
from thinwood._export.source.tables import Tables, tables_of, walk
from thinwood._models.tree_model import TreeModel
from thinwood._program.categories import FNV_BASIS, FNV_PRIME
from thinwood._program.folded import Deriver, FoldedModel
from thinwood._program.tracing import traced
from thinwood._runtime.verify import Answers
from thinwood._utils.arrays import Floats, Ints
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
class Source(Language):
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

    def size(self, model: FoldedModel) -> int:
        return sum(map(len, self.write(model).values()))

    def exact(self) -> "Source":
        return replace(self, leaf_bits=None)

    def walk(self, model: FoldedModel, table: pd.DataFrame) -> Answers:
        features = Deriver(model)(read(model, table).astype(model.dtype).astype(float))
        return _answers(model, *walk(self._as_stored(model), features, model.source))

    def run(self, model: FoldedModel, files: Files, table: pd.DataFrame) -> Answers:
        if self._program is None:
            return self.walk(model, table)
        with TemporaryDirectory() as folder:
            for ending, content in files.items():
                Path(folder, self.stem + ending).write_bytes(content)
            return _answers(model, *self._run_in(Path(folder), self._program, model, table))

    @abstractmethod
    def _run_in(
        self, folder: Path, program: str, model: FoldedModel, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        """The outputs, and the position of each row's class."""

    @property
    def _program(self) -> str | None:
        return next(filter(None, map(shutil.which, self.programs)), None)

    def _constant(self, dtype: Any, value: float) -> str:
        return repr(value)

    def _forms(self, model: FoldedModel) -> dict[str, str]:
        return self.forms

    def _tables(self, model: FoldedModel) -> Tables:
        return tables_of(model, model.dtype, self.leaf_bits)

    def _as_stored(self, model: FoldedModel) -> Tables:
        return self._tables(model)

    def _rendered(self, template: str, model: FoldedModel, **names: Any) -> bytes:
        source, n_trees = model.source, sum(own.n_trees for own in model.ensembles)
        program, winner = traced(source), source.threshold and source.threshold.winner
        leaves = f", with leaves of {self.leaf_bits} bits" if self.leaf_bits else ""
        return (
            _templates()
            .get_template(template)
            .render(
                title=f"{re.sub('[^A-Za-z ]', '', source.name)} of {n_trees:,} trees{leaves}",
                version=version("thinwood"),
                model=model,
                classes=None if source.classes is None else source.classes.tolist(),
                n_outputs=source.n_outputs,
                is_hard=source.votes_hard and program is not None,
                threshold=source.threshold,
                decision=_decision(source),
                others=[at for at in range(max(source.n_outputs, 2)) if at != winner],
                offset=source.offset,
                output="probability" if source.has_probabilities else "raw score",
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


def _answers(model: FoldedModel, y_pred: Floats, winners: Ints) -> Answers:
    classes = model.source.classes
    return Answers(y_pred, None if classes is None else classes[winners])


def _decision(model: TreeModel) -> str:
    """A sentence for the comments. It names classes by position, since a label is a user's text."""
    if model.threshold is None or model.offset is not None:
        return ""
    column, value, winner = model.threshold
    output = "probability" if model.has_probabilities else "score"
    return (
        f" It is class {winner}, counted from 0, wherever the {output} of class {column} is at "
        f"least the threshold, {value:.10g}."
    )


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("thinwood._export.source"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
