"""Models from another scikit-learn, imitated by its stamp and by what is known to differ."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from thinwood._files.registry import load_model
from thinwood._utils.errors import InputError

skops = pytest.importorskip("skops.io")

X = pd.DataFrame({"words": ["aa bb", "bb cc"] * 10, "size": np.arange(20.0)})
y = np.arange(20) % 2


@pytest.fixture(params=["joblib", "compressed", "skops"])
def save_as(request, run, monkeypatch):
    def save_as(version, model):
        with monkeypatch.context() as patch:
            patch.setattr(sklearn.base, "__version__", version)
            if request.param == "skops":
                skops.dump(model, "old")
            else:
                joblib.dump(model, "old", compress=request.param == "compressed")

    return save_as


def both(version):
    return f"old was saved by scikit-learn {version}, and this is {sklearn.__version__}"


def refusal():
    with pytest.raises(InputError) as caught:
        load_model(Path("old"), pytest.fail)
    return str(caught.value)


def test_a_model_that_still_works_gets_a_note_with_both_versions(run, forest, save_as):
    save_as("1.5.2", forest)
    status, printed, notes = run("predict data.csv --model old")
    assert (status, printed) == run("predict data.csv --model forest.joblib")[:2]
    assert both("1.5.2") in notes


def test_counts_in_leaves_are_refused_by_every_command(run, forest, save_as):
    for member in forest.estimators_:
        member.tree_.value[:] *= member.tree_.weighted_n_node_samples[:, None, None]
    save_as("1.3.2", forest)
    for command in ("predict data.csv", "prune data.csv --target y -o small"):
        status, printed, errors = run(f"{command} --model old")
        assert (status, printed, errors.count("\n")) == (2, "", 1)
        assert f"{both('1.3.2')}, where the counts in its leaves" in errors


def test_a_failure_to_load_names_both_versions(forest, save_as):
    class Gone:  # a class that only the other version has, met before any estimator is complete
        pass

    Gone.__module__, Gone.__qualname__ = "sklearn.ensemble", "Gone"
    vars(forest).update({"estimator": Gone()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ensemble, "Gone", Gone, raising=False)
        save_as("1.2.2", forest)
    assert both("1.2.2") in refusal()


def test_a_model_that_would_fail_at_predict_is_refused(save_as):
    boosted = ensemble.HistGradientBoostingRegressor(max_iter=2)
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), ["words"]))
    model = make_pipeline(columns, boosted).fit(X, y)
    del boosted._preprocessor
    save_as("1.3.2", model)
    assert f"{both('1.3.2')}, where its HistGradientBoostingRegressor fails" in refusal()


def test_a_step_that_only_dislikes_the_trial_row_is_not_blamed(save_as):
    columns = make_column_transformer((CountVectorizer(), "words"), remainder="passthrough")
    model = make_pipeline(columns, ensemble.RandomForestRegressor(2)).fit(X, y)
    save_as("1.3.2", model)
    notes = []
    assert (load_model(Path("old"), notes.append).predict(X) == model.predict(X)).all()
    assert len(notes) == 1


def test_the_algorithm_that_adaboost_lost_is_refused(save_as):
    model = ensemble.AdaBoostClassifier(n_estimators=2).fit(X[["size"]], y)
    model.algorithm = "SAMME.R"
    save_as("1.5.2", model)
    assert "SAMME.R" in refusal()


def test_the_old_way_of_passing_columns_through_is_refused(save_as):
    columns = make_column_transformer((OneHotEncoder(), ["words"]), remainder="passthrough")
    model = make_pipeline(columns, ensemble.RandomForestRegressor(2)).fit(X, y)
    columns.transformers_[-1] = "remainder", "passthrough", [1]
    save_as("1.3.2", model)
    assert "cannot pass columns through" in refusal()
