"""Formats that are only for serving. Of these, only thinwood's own ONNX files can be loaded."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from thinwood._export.exporting import (
    Language,
    Prepared,
    checked_export,
    in_integers,
    prepare,
)
from thinwood._export.onnx import OnnxLanguage, OnnxModel
from thinwood._export.result import ExportResult
from thinwood._files.base import Format, Verify
from thinwood._files.compression import pieces
from thinwood._files.output import replacing
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.columns import with_categories
from thinwood._program.narrowing import taken_by
from thinwood._runtime.rows import UnusualRows
from thinwood._runtime.tables import as_table
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError, optional
from thinwood._utils.rows import Partitions

_SIGNATURE = rb".*, written by thinwood "
_LONGEST_TITLE = 512


@dataclass(eq=False, kw_only=True)
class Exported(Format):
    writer = "thinwood.export"
    decision: Decision = MOST_PROBABLE  # without a threshold, the label is the model's own
    rows: Any = None  # their precision can change the export's size
    max_bytes: int | None = None

    @abstractmethod
    def language(self, stem: str = "model") -> Language: ...

    @property
    def sized(self) -> str:
        return self.language().sized

    def ready(self, model: Any, X: Any) -> Any:
        return with_categories(model, X)

    def for_task(self, decision: Decision, rows: Any = None) -> Self:
        decision = decision if decision.threshold_class is None else MOST_PROBABLE
        return replace(self, decision=decision, rows=None if isinstance(rows, Partitions) else rows)

    def with_budget(self, max_bytes: int | None) -> Self:
        replace(self.language(), max_bytes=max_bytes)  # which checks it
        return replace(self, max_bytes=max_bytes)

    @property
    def most_bytes(self) -> int | None:
        return self.language().most_bytes

    def in_integers(self, model: Any) -> Callable[[Any], Floats]:
        """Return the function that gives what its export in integers does for raw rows."""
        folded, shipped, _ = self._prepared(model, self.rows)
        return in_integers(self.language(), shipped, folded)

    def trial(self, model: Any) -> ExportResult:
        """Return the account of an export, and write nothing."""
        language = replace(self.language(), max_bytes=self.max_bytes)
        return checked_export(language, model, self.rows, self.decision, [])[1]

    def size(self, model: Any) -> int:
        try:
            prepared = self._prepared(model, self.rows)
        except UnusualRows:  # one member of a pipeline's ensemble takes other columns
            prepared = self._prepared(model, None)
        variants = replace(self.language(), max_bytes=self.max_bytes).variants()
        sizes = (variant.size(prepared.shipped) for variant in variants)
        return max(sizes) + self.language().name_allowance

    def _prepared(self, model: Any, rows: Any) -> Prepared:
        return prepare(self.language(), model, rows, self.decision)

    def check_supported(self, model: Any) -> None:
        self._prepared(model, None)

    def save(self, model: Any, path: Path, verify: Verify, rows: Any) -> list[str]:
        """Write the export after its own check, which allows for its precision."""
        return self.export(model, path, rows).cautions

    def export(self, model: Any, path: Path, rows: Any) -> ExportResult:
        self.check_installed()
        self.check_replaceable(path)
        language = replace(self.language(path.stem), max_bytes=self.max_bytes)
        paths = self.paths(path)
        files, result = checked_export(language, model, rows, self.decision, paths)
        with ExitStack() as written:  # so that no file gets its name before all are whole
            for file, content in zip(paths, files.values(), strict=True):
                written.enter_context(replacing(file)).write_bytes(content)
        return result


class Onnx(Exported):
    name, suffixes, writer = "onnx", (".onnx",), "thinwood.to_onnx"
    start = rb"\x08[\x03-\x20]\x12"  # the version of the format, and then the producer's name

    def language(self, stem: str = "model") -> OnnxLanguage:
        return OnnxLanguage()

    def load(self, path: Path) -> Any:
        return OnnxModel(b"".join(pieces(path)))

    def check_installed(self) -> None:
        for module in ("onnx", "onnxruntime"):
            optional(module, "onnx", "Writing ONNX")

    def timed_call(self, model: Any, rows: Any) -> Callable[[], object]:
        return self.language().timed_call(self._prepared(model, self.rows), rows)


@dataclass(eq=False)
class SourceCode(Exported):
    kind: type[Language]
    suffixes: tuple[str, ...]
    leaf_bits: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    start = rb"[^\w\s]{1,3} ?[A-Za-z ]+ of [\d,]+ (?:trees|weights)"  # in any language's comment
    runs_here = False

    def __post_init__(self) -> None:
        self.name = self.kind.key()

    def language(self, stem: str = "model") -> Language:
        return self.kind(stem, self.leaf_bits, **self.options)

    def with_options(self, **options: Any) -> Self:
        taken = {name: options.pop(name, None) for name in self.kind.options}
        super().with_options(**options)
        given = {
            key: text is True or str(text) for key, text in taken.items() if text not in (None, "")
        }
        format = replace(self, options={**self.options, **given})
        format.language()  # which checks them
        return format

    def for_rough_sizes(self) -> Self:
        return replace(self, options={**self.options, "cpu": None, "input_type": None})

    def with_leaf_bits(self, leaf_bits: int | None) -> Self:
        return replace(self, leaf_bits=leaf_bits)

    def seconds(self, model: Any, rows: Any, patience: float) -> float | None:
        folded, shipped, _ = self._prepared(model, self.rows)
        return self.language().seconds(shipped, taken_by(shipped, as_table(folded, rows)), patience)

    def check_replaceable(self, path: Path) -> None:
        for file in filter(Path.is_file, self.paths(path)):
            with file.open("rb") as content:
                first_line = content.readline(_LONGEST_TITLE)
            if first_line and not re.match(self.start + _SIGNATURE, first_line):
                raise InputError(
                    f"Writing {path} would replace {file}, which thinwood did not write. Choose "
                    "another name, or move that file away."
                )

    def paths(self, path: Path) -> list[Path]:
        return [path, *map(path.with_suffix, self.language().endings(path.suffix)[1:])]

    def load(self, path: Path) -> Any:
        raise InputError(
            f"{path} is source code, which runs on its own. Pass the model's own file."
        )
