"""One of our ONNX files, run by onnxruntime and made to answer as an estimator does."""

import json
from typing import Any

import numpy as np

from thinwood._arrays import Array, Floats
from thinwood._errors import optional
from thinwood._serving.onnx_graph import INPUT


class OnnxModel:
    def __init__(self, content: bytes) -> None:
        runtime = optional("onnxruntime", "onnx", "Running an ONNX file")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        self._session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        about = self._session.get_modelmeta()
        if about.producer_name != "thinwood":
            raise ValueError("thinwood did not write it, so its inputs and outputs are unknown")
        metadata = {key: json.loads(text) for key, text in about.custom_metadata_map.items()}
        self.has_categories = "categories" in metadata
        self.n_features_in_ = self._session.get_inputs()[0].shape[1]
        if "feature_names" in metadata:
            self.feature_names_in_ = np.array(metadata["feature_names"], object)
        if "classes" in metadata:
            self.classes_ = np.array(metadata["classes"])
            self.predict_proba = lambda X: self.run(X)[0]

    def predict(self, X: Any) -> Array:
        said, labels = self.run(X)
        return said[:, 0] if labels is None else labels

    def run(self, X: Any) -> tuple[Floats, Array | None]:
        """(rows, width) probabilities or values, and any labels."""
        *labels, said = self._session.run(None, {INPUT: np.asarray(X, np.float32)})
        return said.reshape(len(said), -1).astype(np.float64), labels[0] if labels else None
