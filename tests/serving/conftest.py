import numpy as np
import pytest

import thinwood


class Exported:
    """An ONNX file as a stranger would run it."""

    def __init__(self, path):
        onnxruntime = pytest.importorskip("onnxruntime")
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def predict(self, X):
        return self.session.run(None, {"X": np.asarray(X, np.float32)})[0]

    def predict_proba(self, X):
        return self.session.run(["probabilities"], {"X": np.asarray(X, np.float32)})[0]


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    pytest.importorskip("onnx")
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    return lambda model, X=None: Exported(thinwood.to_onnx(model, path, X))
