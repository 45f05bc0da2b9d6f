"""ONNX files, of which only our own can be loaded, and only to predict."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from thinwood._io.formats.base import Format, Verify
from thinwood._io.formats.compression import pieces
from thinwood._io.output import replacing
from thinwood._serving.onnx import export
from thinwood._serving.onnx.runtime import OnnxModel


class Onnx(Format):
    name, suffixes, writer = "onnx", (".onnx",), "thinwood.to_onnx"
    start = rb"\x08[\x03-\x20]\x12"  # the version of the format, and then the producer's name

    def load(self, path: Path) -> Any:
        return OnnxModel(b"".join(pieces(path)))

    def dump(self, model: Any) -> bytes:
        return export.onnx_bytes(model)

    def check_supported(self, model: Any) -> None:
        export.check_exportable(model)

    def timed_call(self, model: Any, rows: Any) -> Callable[[], object]:
        return export.in_onnxruntime(model, rows)

    def save(self, model: Any, path: Path, verify: Verify | None, rows: Any) -> list[str]:
        """The export has a check of its own, which allows for float32."""
        content, cautions = export.checked_onnx(model, rows)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        return cautions
