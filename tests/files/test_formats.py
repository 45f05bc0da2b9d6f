"""Each format in and out, and the files that are no model."""

import gzip
import json
import pickle
import sys
import zipfile
from pathlib import Path
from zipfile import ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest

from support import booster_zoo as zoo
from support import native_bytes, save
from thinwood._files import compression
from thinwood._files.registry import format_to_write, load_model
from thinwood._utils import checks
from thinwood._utils.errors import InputError

skops = pytest.importorskip("skops.io")

PRUNE = "prune data.csv --target y --method unp"


def load(name):
    return load_model(Path(name), pytest.fail)


def thresholds(forest):
    return [tree.tree_.threshold.tolist() for tree in forest.estimators_]


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "xz", "lzma"])
def test_joblib_under_any_compression(forest, compress):
    joblib.dump(forest, "model.sav", compress=compress)
    assert thresholds(load("model.sav")) == thresholds(forest)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_of_any_age(forest, protocol):
    Path("model").write_bytes(pickle.dumps(forest, protocol))
    assert thresholds(load("model")) == thresholds(forest)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("source", "output", "opener"),
    [
        ("forest.joblib", "small.pkl", lambda path: pickle.loads(path.read_bytes())),
        ("forest.pickle", "small", lambda path: pickle.loads(path.read_bytes())),
        ("forest.skops", "s.pkl.gz", lambda path: pickle.loads(gzip.decompress(path.read_bytes()))),
        ("forest.skops", "small", lambda path: skops.load(path, ["sklearn.tree._tree.Tree"])),
        ("forest.pickle", "s.skops", lambda path: skops.load(path, ["sklearn.tree._tree.Tree"])),
        ("forest.skops", "small.joblib", joblib.load),
    ],
)
def test_the_output_opens_with_its_own_library(run, forest, source, output, opener):
    Path("forest.pickle").write_bytes(pickle.dumps(forest))
    skops.dump(forest, "forest.skops")
    status, _, errors = run(f"{PRUNE} --model {source} -o {output} --size 3")
    assert status == 0, errors
    assert thresholds(opener(Path(output))) == thresholds(forest)[:3]


@pytest.mark.parametrize("output", ["small.pkl", "small.skops"])
def test_a_budget_is_that_of_the_real_format(run, forest, output):
    command = f"{PRUNE} --model forest.joblib -o {output} --json"
    run(f"{command} --size 3")
    limit = Path(output).stat().st_size
    figures = json.loads(run(f"{command} --max-bytes {limit + 50}")[1])
    assert figures["after"]["members"] == 3
    assert figures["after"]["bytes"] == Path(output).stat().st_size


@pytest.mark.parametrize("name", ["m.skops.gz", "m.onnx.gz", "m.json", "m.csv.gz", "m.zip"])
def test_a_name_that_would_mislead_is_refused(name):
    with pytest.raises(InputError, match="Give it the ending"):
        format_to_write(Path(name))


def test_a_compressed_booster_keeps_its_format(run):
    model = zoo.fitted("bare lgb value")
    Path("m.gz").write_bytes(gzip.compress(native_bytes(model, "txt")))
    assert format_to_write(Path("small"), Path("m.gz")).name == "txt"
    np.testing.assert_array_equal(load("m.gz").predict(zoo.NEW), model.predict(zoo.NEW))


def test_a_missing_extra_is_named_before_the_work(run, forest, monkeypatch):
    skops.dump(forest, "forest.skops")
    monkeypatch.setitem(sys.modules, "skops.io", None)
    assert "[skops]" in run("predict data.csv --model forest.skops")[2]
    assert "[skops]" in run("prune absent.csv --target y --pool forest -o small.skops")[2]


def _zip(path):
    with ZipFile(path, "w") as archive:
        archive.writestr("sheet.xml", "")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_text("x0,y\n1,2\n"), "starts as no model file does"),
        (lambda path: path.write_bytes(gzip.compress(b"a,b\n")), "starts as no model file does"),
        (lambda path: path.write_text('{"depth": 3}'), "starts as no model file does"),
        (_zip, "a zip archive, but not one of skops's"),
        (lambda path: joblib.dump({"depth": 3}, path), "a dict with the keys 'depth'"),
        (lambda path: joblib.dump([1.5], path), "a list of 'float'"),
        (lambda path: pd.DataFrame({"a": [1]}).to_pickle(path), "holds a DataFrame"),
        (lambda path: path.write_bytes(b"\x80\x02cabsent\nModel\n."), "needs the module absent"),
    ],
)
def test_a_file_that_is_no_model_gets_one_line(run, forest, write, message):
    write(Path("wrong"))
    for command in ("predict data.csv", f"{PRUNE} -o small"):
        status, _, errors = run(f"{command} --model wrong")
        assert (status, errors.count("\n")) == (2, 1)
        assert errors.startswith("error: wrong ")
        assert message in errors


@pytest.mark.parametrize("name", ["m.joblib", "m.joblib.z", "m.joblib.xz", "m.pkl", "m.skops"])
def test_a_file_cut_anywhere_is_refused(forest, name):
    path = Path(name)
    save(forest, path)
    whole = path.read_bytes()
    for length in range(1, len(whole) - 9, len(whole) // 12):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="Pass a whole file"):
            load(path)


@pytest.mark.parametrize(
    ("kind", "ending"), [("xgb three", "ubj"), ("xgb three", "json"), ("lgb words", "txt")]
)
def test_a_booster_cut_anywhere_is_refused_before_its_library_can_crash(run, kind, ending):
    whole = native_bytes(zoo.fitted(kind), ending).rstrip()
    for length in [*range(9, len(whole), 397), *range(len(whole) - 40, len(whole))]:
        Path("model").write_bytes(whole[:length])
        with pytest.raises(InputError, match="Pass a whole file") as caught:
            load("model")
        assert "Stack trace" not in str(caught.value)


@pytest.mark.parametrize("name", ["m.joblib.gz", "m.joblib.xz", "m.skops"])
def test_a_file_that_expands_too_far_is_not_loaded(forest, name, monkeypatch):
    path = Path(name)
    save(forest, path)
    if name == "m.skops":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("padding", b"")
            archive.getinfo("padding").file_size = checks.MAX_MODEL_BYTES
    else:  # a real stream of this length would take minutes
        piece = bytes(2**22)
        stream = [piece] * (checks.MAX_MODEL_BYTES // len(piece) + 1)
        monkeypatch.setattr(compression, "pieces", lambda _: stream)
    for library in (joblib, skops):
        monkeypatch.setattr(library, "load", lambda *_, **__: pytest.fail("it was loaded"))
    with pytest.raises(InputError, match="expands to more than the limit"):
        load(path)
