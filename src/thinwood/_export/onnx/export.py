"""ONNX as a language to export to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, Plan, as_table
from thinwood._export.onnx.graph import build_graph
from thinwood._export.onnx.inputs import MISSING_TEXT, input_names
from thinwood._export.onnx.runtime import OnnxModel
from thinwood._program.folded import FoldedModel
from thinwood._runtime.verify import Answers
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import ThinwoodError, VerificationError, reason

_MOST_BYTES = 2**31  # of a protobuf message
_BYTES_A_NODE = 60


class OnnxLanguage(Language):
    name = "ONNX"

    def prefers_float32(self, model: FoldedModel) -> bool:
        return input_names(model) is None

    def sums_in_float32(self, model: FoldedModel) -> bool:
        return True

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
        return {".onnx": bytes(build_graph(model).SerializeToString())}

    def size(self, model: FoldedModel) -> int:
        return len(self.write(model)[".onnx"])

    def run(self, model: FoldedModel, files: Files, table: pd.DataFrame) -> Answers:
        loaded = _loaded(files[".onnx"])
        return Answers(*loaded.run(loaded.feeds(table)))

    def expressible(self, model: FoldedModel, rows: Floats) -> Floats:
        """Where empty text is a category of its own, no text can stand for a missing one."""
        for at, column in enumerate(model.columns):
            if MISSING_TEXT in (known := column.categories or []):
                rows[np.isnan(rows[:, at]), at] = known.index(MISSING_TEXT)
        return rows

    def timed_call(self, plan: Plan, X: Any) -> Callable[[], object]:
        loaded = _loaded(self.write(plan.shipped)[".onnx"])
        return partial(loaded.run, loaded.feeds(as_table(plan.folded, X)))


def _loaded(content: bytes) -> OnnxModel:
    try:
        return OnnxModel(content)
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error
