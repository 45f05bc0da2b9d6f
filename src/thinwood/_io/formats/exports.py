"""Formats that are only for serving. Of these, only our own ONNX files can be loaded."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from thinwood._io.formats.base import Format, Verify
from thinwood._io.formats.compression import pieces
from thinwood._io.output import replacing
from thinwood._models.categories import with_categories
from thinwood._serving.exporting import Export, Language, checked_export, folded_for
from thinwood._serving.onnx.export import OnnxLanguage
from thinwood._serving.onnx.runtime import OnnxModel
from thinwood._serving.source.language import Source
from thinwood._utils.errors import InputError, optional


class Exported(Format):
    writer = "thinwood.export"

    @abstractmethod
    def language(self, stem: str = "model") -> Language: ...

    @property
    def sized(self) -> str:
        return self.language().sized

    def ready(self, model: Any, X: Any) -> Any:
        return with_categories(model, X)

    def size(self, model: Any) -> int:
        return self.language().size(folded_for(self.language(), model))

    def check_supported(self, model: Any) -> None:
        folded_for(self.language(), model)

    def save(self, model: Any, path: Path, verify: Verify, rows: Any) -> list[str]:
        """An export has a check of its own, which allows for its precision."""
        return self.export(model, path, rows).cautions

    def export(self, model: Any, path: Path, rows: Any) -> Export:
        self.check_installed()
        for own in self.paths(path)[1:]:  # which the caller did not name
            if (
                not path.exists()
                and own.exists()
                and b"written by thinwood" not in own.read_bytes()
            ):
                raise InputError(f"Writing {path} would replace {own}. Choose another name.")
        export = checked_export(self.language(path.stem), self.ready(model, rows), rows)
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
        return self.language().timed_call(folded_for(self.language(), model), rows)


class SourceCode(Exported):
    start, runs_here = rb"(/\*|//|\"\"\") ?[A-Za-z ]+ of [\d,]+ trees", False

    def __init__(self, kind: type[Source], *suffixes: str, leaf_bits: int | None = None) -> None:
        self._kind, self.leaf_bits = kind, leaf_bits
        self.name, self.suffixes = kind.name.lower(), suffixes

    def language(self, stem: str = "model") -> Source:
        return self._kind(stem, self.leaf_bits)

    def with_leaf_bits(self, leaf_bits: int | None) -> "SourceCode":
        return SourceCode(self._kind, *self.suffixes, leaf_bits=leaf_bits)

    def paths(self, path: Path) -> list[Path]:
        return [path, *map(path.with_suffix, self._kind.other_endings)]

    def load(self, path: Path) -> Any:
        raise InputError(
            f"{path} is source code, which runs on its own. Pass the model's own file."
        )
