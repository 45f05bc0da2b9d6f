"""ONNX as a language to export to, and our ONNX files run by onnxruntime."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, Prepared
from thinwood._export.onnx.graph import MATRIX, MISSING_TEXT, build_graph, input_names
from thinwood._models.columns import are_words
from thinwood._program.agreement import Answers
from thinwood._program.narrowing import taken_by
from thinwood._program.program import Program, exceeds_doubles
from thinwood._runtime.tables import as_table
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, VerificationError, listing, optional, reason

_MOST_BYTES = 2**31  # of a protobuf message
_BYTES_A_NODE = 60


class OnnxLanguage(Language):
    name, runtime, is_exact, sums_in_float32 = "ONNX", "onnxruntime", False, True

    def prefers_float32(self, program: Program) -> bool:
        return input_names(program) is None

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if (n_nodes := program.n_nodes) * _BYTES_A_NODE > _MOST_BYTES:
            raise self.refusal(f"This {program.source.name} has {n_nodes:,} nodes, or over 2 GB")
        names = input_names(program) or {}
        if "" in names.values():
            raise self.refusal("The pipeline has a column with no name")
        for at, name in names.items():
            known = program.columns[at].categories or ()
            if None in known or exceeds_doubles(known):
                raise self.refusal(f"Column {name!r} has None beside NaN, or integers beyond 2**53")

    def write(self, program: Program) -> Files:
        return {".onnx": bytes(build_graph(program, self.is_exact).SerializeToString())}

    def run(self, program: Program, files: Files, table: pd.DataFrame) -> Answers:
        loaded = _loaded(files[".onnx"])
        return Answers(*loaded.run(loaded.feeds(table)))

    def expressible(self, program: Program, rows: Floats) -> Floats:
        """Return the rows with no gap where empty text, which stands for one, is a category."""
        for at, column in enumerate(program.columns):
            if MISSING_TEXT in (known := column.categories or []):
                rows[np.isnan(rows[:, at]), at] = known.index(MISSING_TEXT)
        return rows

    def timed_call(self, prepared: Prepared, X: Any) -> Callable[[], object]:
        loaded = _loaded(self.write(prepared.shipped)[".onnx"])
        return partial(
            loaded.run, loaded.feeds(taken_by(prepared.shipped, as_table(prepared.folded, X)))
        )


def _loaded(content: bytes) -> "OnnxModel":
    try:
        return OnnxModel(content)
    except ImportError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error


class OnnxModel:
    """One of our ONNX files, which answers as an estimator does."""

    def __init__(self, content: bytes) -> None:
        runtime = optional("onnxruntime", "onnx", "Running an ONNX file")
        self._content = content
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        self._session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        about = self._session.get_modelmeta()
        if about.producer_name != "thinwood":
            raise ValueError("thinwood did not write it, so its inputs and outputs are unknown")
        metadata = {key: json.loads(text) for key, text in about.custom_metadata_map.items()}
        categories = metadata.get("categories", {})
        self._known = {int(at): pd.Index(known) for at, known in categories.items()}
        self._inputs: list[str | None] = metadata.get("inputs", [])
        self.n_features_in_ = len(self._inputs) or self._session.get_inputs()[0].shape[1]
        if "feature_names" in metadata:
            self.feature_names_in_ = np.array(metadata["feature_names"], object)
            self.text_columns_ = {
                self.feature_names_in_[at]: set(known)
                for at, known in self._known.items()
                if known.empty or are_words(known)
            } | {self.feature_names_in_[at]: {False, True} for at in metadata.get("booleans", ())}
        if "classes" in metadata and "offset" not in metadata:
            self.classes_ = np.array(metadata["classes"])
        if self._session.get_outputs()[-1].name.startswith("probabilities"):
            self.predict_proba = lambda X: self.answers(X)[0]

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return OnnxModel, (self._content,)

    def predict(self, X: Any) -> Array:
        y_pred, labels = self.answers(X)
        return y_pred[:, 0] if labels is None else labels

    def answers(self, X: Any) -> tuple[Floats, Array | None]:
        y_pred, labels = self.run(self.feeds(X))
        if len(refused := np.flatnonzero(np.isnan(y_pred[:, 0]))):
            first = listing(pd.DataFrame(X).iloc[refused[0]], 20)
            raise InputError(
                f"The model in this ONNX file refuses {len(refused):,} rows, for a missing value, "
                f"an unknown category or too large a number. The first is {first}. "
                "Correct those values, or drop their rows."
            )
        return y_pred, labels

    def run(self, feeds: dict[str, Array]) -> tuple[Floats, Array | None]:
        """Return (rows, outputs) probabilities or values, and any labels."""
        *labels, y_pred = self._session.run(None, feeds)
        y_pred = y_pred.astype(np.float64)
        return (y_pred, labels[0]) if labels else (y_pred[:, None], None)

    def feeds(self, X: Any) -> dict[str, Array]:
        table = pd.DataFrame(X).set_axis(range(self.n_features_in_), axis=1)
        kinds = {tensor.name: tensor.type for tensor in self._session.get_inputs()}
        if self._inputs:
            ambiguous = [at for at, known in self._known.items() if MISSING_TEXT in known]
            if table[ambiguous].isna().to_numpy().any():
                raise InputError(
                    "A column has gaps, but empty text is one of its categories, so this ONNX file "
                    "cannot be given them. Fill them in, or use the model that it was made from."
                )
            return {
                name: table[[at]].astype(object).to_numpy(object, na_value=MISSING_TEXT)
                if kinds[name] == "tensor(string)"
                else _numbers(table[[at]])
                for at, name in enumerate(self._inputs)
                if name is not None
            }
        for at, known in self._known.items():
            positions = known.get_indexer(table[at].astype(object))
            table[at] = np.where(positions < 0, np.nan, positions)
        matrix = _numbers(table)
        with np.errstate(over="ignore"):
            return {MATRIX: matrix.astype(np.float32 if "float" in kinds[MATRIX] else np.float64)}


def _numbers(table: pd.DataFrame) -> Floats:
    cells = table.to_numpy()
    return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)
