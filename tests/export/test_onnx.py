"""The ONNX file itself, and the check that guards it."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import thinwood
from support import booster_zoo as zoo
from support import make_rows
from thinwood._export import single_precision

onnx = pytest.importorskip("onnx")

X, y, NEW, _ = make_rows(2)
FOREST = RandomForestClassifier(6, random_state=0).fit(X, y)


def test_the_file_is_valid_and_describes_itself(tmp_path):
    path = thinwood.to_onnx(zoo.fitted("lgb words"), str(tmp_path / "m.onnx"))
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [tensor.name for tensor in (*model.graph.input, *model.graph.output)] == [
        "X",
        "label",
        "probabilities",
    ]
    assert {entry.key: json.loads(entry.value) for entry in model.metadata_props} == {
        "feature_names": ["first_one", "b", "c", "kind"],
        "classes": ["high", "low", "mid"],
        "categories": {"3": list("uvwxyz")},
    }


@pytest.mark.parametrize("labels", [[-1, 1], [2.0, 7.0], [False, True], ["1", "01"], [2**40, 5]])
def test_labels_come_back_as_they_are(export, labels):
    model = RandomForestClassifier(4, random_state=0).fit(X, np.array(labels)[y])
    y_pred, wanted = export(model).predict(NEW).tolist(), model.predict(NEW).tolist()
    assert (y_pred, type(y_pred[0])) == (wanted, type(wanted[0]))


def test_a_wrong_export_never_replaces_the_file(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(single_precision, "rounded_down", lambda on: np.float32(on * 1.000001))
    with pytest.raises(ValueError, match="ONNX export differs"):
        thinwood.to_onnx(FOREST, path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [
        ("m.onnx", b"earlier")
    ]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (make_pipeline(Normalizer(), RandomForestClassifier(2)).fit(X, y), "Normalizer"),
        (RandomForestClassifier(2).fit(X, pd.to_datetime(y, unit="D").to_numpy()), "datetime64"),
    ],
)
def test_what_cannot_be_written_exactly_is_refused_by_name(tmp_path, model, name):
    with pytest.raises(TypeError, match=name):
        thinwood.to_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        thinwood.to_onnx(FOREST, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("digits", [1, 15])
def test_real_rows_settle_how_float64_thresholds_are_rounded(export, digits):
    rows = np.random.default_rng(0).normal(size=(3001, 2)).round(digits) * [1, 30]
    rows[:, 1] = rows[:, 1].round(digits) + (np.arange(3001) % 300 / 10).round(1)
    rows = rows.round(digits)
    model = HistGradientBoostingRegressor(max_iter=20).fit(rows, np.sin(rows).sum(axis=1))
    np.testing.assert_allclose(export(model, rows).predict(rows), model.predict(rows), atol=1e-5)
