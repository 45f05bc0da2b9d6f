"""What earlier releases stored must still open. Never regenerate these files; add a format."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sklearn
from sklearn.utils.fixes import parse_version

import thinwood
from thinwood._cli import main

FORMATS = sorted((Path(__file__).parents[1] / "stored").iterdir())
every_format = pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)


@every_format
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_estimators_predict_as_they_did(stored):
    X = pd.read_csv(stored / "rows.csv").drop(columns="target").to_numpy()
    estimators = pickle.loads((stored / "estimators.pickle").read_bytes())
    for name, expected in pd.read_csv(stored / "predictions.csv").items():
        model = estimators[name]
        found = model.predict(X) if name == "regressor" else model.predict_proba(X)[:, 1]
        assert found == pytest.approx(expected.to_numpy(), abs=1e-8)
        assert model.get_params()


@every_format
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.skipif(
    parse_version(sklearn.__version__) < parse_version("1.8"),
    reason="an older scikit-learn cannot run the LogisticRegression of a later one",
)
def test_pickled_compiled_models_predict_as_they_did(stored):
    X = pd.read_csv(stored / "rows.csv").drop(columns="target").to_numpy()
    compiled = pickle.loads((stored / "compiled.pickle").read_bytes())
    for name, expected in pd.read_csv(stored / "compiled.csv").items():
        model = compiled[name]
        found = model.predict(X) if name == "regressor" else model.predict_proba(X)[:, 1]
        assert found == pytest.approx(expected.to_numpy(), abs=1e-8)
        assert isinstance(model, thinwood.CompiledModel)
    assert compiled["early_stopping"].polling(X).mean_polled < 5


@every_format
def test_an_experiment_resumes_without_running_anything_again(stored, tmp_path, monkeypatch):
    out = shutil.copytree(stored / "experiment", tmp_path / "experiment")
    (out / "results.csv").unlink()
    monkeypatch.delattr("thinwood._experiments.thirds.TrainedPool")
    options = "--target target --pool c45 --pool-size 5 --methods epic --sizes 3 --repeats 1"
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(stored / "rows.csv"), *options.split(), "--jobs=1", f"--out={out}"])
    found, expected = (pd.read_csv(at / "results.csv") for at in (out, stored / "experiment"))
    pd.testing.assert_frame_equal(found, expected)
