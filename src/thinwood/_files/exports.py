"""Formats that are only for serving. Of these, only our own ONNX files can be loaded."""

import copy
import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from thinwood._export.exporting import Export, Language, Prepared, checked_export, prepare
from thinwood._export.onnx import OnnxLanguage, OnnxModel
from thinwood._export.source import SourceLanguage
from thinwood._files.base import Format, Verify
from thinwood._files.compression import pieces
from thinwood._files.output import replacing
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.categories import with_categories
from thinwood._runtime.rows import UnusualRows
from thinwood._utils.errors import InputError, optional
from thinwood._utils.rows import Partitions

_SIGNATURE = rb".*, written by thinwood "
_LONGEST_TITLE = 512


class Exported(Format):
    writer = "thinwood.export"
    decision = MOST_PROBABLE  # without a threshold, the label is the model's own
    _rows: Any = None

    @abstractmethod
    def language(self, stem: str = "model") -> Language: ...

    @property
    def sized(self) -> str:
        return self.language().sized

    def ready(self, model: Any, X: Any) -> Any:
        return with_categories(model, X)

    def with_decision(self, decision: Decision) -> "Exported":
        format = copy.copy(self)
        format.decision = decision if decision.threshold_class is None else MOST_PROBABLE
        return format

    def with_rows(self, rows: Any) -> "Exported":
        format = copy.copy(self)
        format._rows = None if isinstance(rows, Partitions) else rows
        return format

    def size(self, model: Any) -> int:
        try:
            plan = self._planned(model, self._rows)
        except UnusualRows:  # one member of a pipeline's ensemble takes other columns
            plan = self._planned(model, None)
        return self.language().size(plan.shipped)

    def _planned(self, model: Any, rows: Any) -> Prepared:
        return prepare(self.language(), model, rows, self.decision)

    def check_supported(self, model: Any) -> None:
        self._planned(model, None)

    def save(self, model: Any, path: Path, verify: Verify, rows: Any) -> list[str]:
        """An export has a check of its own, which allows for its precision."""
        return self.export(model, path, rows).cautions

    def export(self, model: Any, path: Path, rows: Any) -> Export:
        self.check_installed()
        self.check_replaceable(path)
        export = checked_export(self.language(path.stem), model, rows, self.decision)
        with ExitStack() as written:  # so that no file gets its name before all are whole
            for own, content in zip(self.paths(path), export.files.values(), strict=True):
                written.enter_context(replacing(own)).write_bytes(content)
        return export


class Onnx(Exported):
    name, suffixes, writer = "onnx", (".onnx",), "thinwood.to_onnx"
    start = rb"\x08[\x03-\x20]\x12"  # the version of the format, and then the producer's name

    def language(self, stem: str = "model") -> OnnxLanguage:
        return OnnxLanguage()

    def load(self, path: Path) -> Any:
        return OnnxModel(b"".join(pieces(path)))

    def check_supported(self, model: Any) -> None:
        self.check_installed()
        super().check_supported(model)

    def check_installed(self) -> None:
        for module in ("onnx", "onnxruntime"):
            optional(module, "onnx", "Writing ONNX")

    def timed_call(self, model: Any, rows: Any) -> Callable[[], object]:
        return self.language().timed_call(self._planned(model, self._rows), rows)


class SourceCode(Exported):
    start, runs_here = rb"(/\*|//|\"\"\") ?[A-Za-z ]+ of [\d,]+ trees", False

    def __init__(self, kind: type[SourceLanguage], *suffixes: str) -> None:
        self._kind, self.name, self.suffixes = kind, kind.name.lower(), suffixes

    def language(self, stem: str = "model") -> SourceLanguage:
        return self._kind(stem, self.leaf_bits)

    def with_leaf_bits(self, leaf_bits: int | None) -> "SourceCode":
        format = copy.copy(self)
        format.leaf_bits = leaf_bits
        return format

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
        return [path, *map(path.with_suffix, self._kind.other_endings)]

    def load(self, path: Path) -> Any:
        raise InputError(
            f"{path} is source code, which runs on its own. Pass the model's own file."
        )
