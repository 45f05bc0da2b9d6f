"""ONNX as a language to export to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thinwood._serving.exporting import Answers, Files, Language, as_columns
from thinwood._serving.onnx.graph import build_graph
from thinwood._serving.onnx.inputs import MATRIX, MISSING_TEXT, input_names
from thinwood._serving.onnx.runtime import OnnxModel
from thinwood._serving.pipelines import checking
from thinwood._serving.pipelines.folded import FoldedModel
from thinwood._serving.single_precision import nearest
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import ThinwoodError, VerificationError, reason

_MOST_BYTES = 2**31  # of a protobuf message
_BYTES_A_NODE = 60


class OnnxLanguage(Language):
    name = "ONNX"

    def dtype(self, model: FoldedModel) -> Any:
        return np.float32 if input_names(model) is None else np.float64

    def check_supported(self, model: FoldedModel) -> None:
        super().check_supported(model)
        if (n_nodes := model.n_nodes) * _BYTES_A_NODE > _MOST_BYTES:
            raise self.refusal(f"This {model.source.name} has {n_nodes:,} nodes, or over 2 GB")
        names = input_names(model) or {}
        if "" in names.values():
            raise self.refusal("The pipeline has a column with no name")
        for at, name in names.items():
            known = model.columns[at].categories or ()
            if None in known or any(isinstance(own, int) and abs(own) > 2**53 for own in known):
                raise self.refusal(f"Column {name!r} has None beside NaN, or integers beyond 2**53")

    def write(self, model: FoldedModel) -> Files:
        return {".onnx": bytes(build_graph(model, self.dtype(model)).SerializeToString())}

    def size(self, model: FoldedModel) -> int:
        return len(self.write(model)[".onnx"])

    def run(self, model: FoldedModel, files: Files, rows: Floats) -> Answers:
        loaded = _loaded(files[".onnx"])
        return Answers(*loaded.run(_feeds(model, loaded, rows)))

    def expressible(self, model: FoldedModel, rows: Floats) -> Floats:
        """Where empty text is a category of its own, no text can stand for a missing one."""
        for at in input_names(model) or ():
            if MISSING_TEXT in (known := model.columns[at].categories or []):
                rows[np.isnan(rows[:, at]), at] = known.index(MISSING_TEXT)
        return super().expressible(model, rows)

    def timed_call(self, model: FoldedModel, X: Any) -> Callable[[], object]:
        loaded = _loaded(self.write(model)[".onnx"])
        return partial(loaded.run, _feeds(model, loaded, as_columns(model, X)))


def _feeds(model: FoldedModel, loaded: OnnxModel, rows: Floats) -> dict[str, Array]:
    if input_names(model) is None:
        return {MATRIX: nearest(rows)}
    return loaded.feeds(checking.as_input(model, rows))


def _loaded(content: bytes) -> OnnxModel:
    try:
        return OnnxModel(content)
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error
