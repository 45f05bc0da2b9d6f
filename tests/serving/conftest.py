import pytest

import thinwood
from strangers import RUNNERS


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    def export(model, X=None, ending=".onnx", **options):
        if ending == ".onnx":
            pytest.importorskip("onnx")
        path = tmp_path_factory.mktemp("export") / f"model{ending}"
        thinwood.export(model, path, X, **options)
        return RUNNERS[ending](path)

    return export
