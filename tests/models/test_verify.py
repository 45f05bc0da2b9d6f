"""A result is checked through its own `predict`, so a fault in building it cannot pass."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

import thinwood
from support.booster_zoo import cat, lgb
from thinwood._models.booster import Booster
from thinwood._models.registry import parse
from thinwood._models.verify import PredictionVerifier

pytestmark = pytest.mark.usefixtures("hasty")

X = np.random.default_rng(0).normal(size=(200, 2))


def booster():
    return ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0)


def test_labels_are_checked_besides_probabilities(monkeypatch):
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = cat.CatBoostClassifier(5, 0.5, **options).fit(X, X[:, 0] > 0)
    rebuild = Booster.rebuild

    def with_threshold(adapter, choice):
        (smaller := rebuild(adapter, choice)).set_probability_threshold(0.999)
        return smaller

    monkeypatch.setattr(Booster, "rebuild", with_threshold)
    with pytest.raises(thinwood.VerificationError):
        thinwood.prune(model, X, size=3)
    with pytest.raises(thinwood.VerificationError):
        thinwood.subset(model, [0, 1])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (booster(), 1e7 + X[:, 0]),
        (TransformedTargetRegressor(booster(), transformer=StandardScaler()), 1e-9 * X[:, 0]),
        (ensemble.HistGradientBoostingRegressor("gamma", max_iter=5), 1e-9 * np.exp(X[:, 0])),
    ],
)
def test_neither_an_offset_nor_a_small_scale_hides_a_wrong_model(model, y):
    verifier = PredictionVerifier(parse(model.fit(X, y)), X)
    verifier.check(model, verifier.whole, "the model")
    with pytest.raises(thinwood.VerificationError):
        verifier.check(model, verifier.whole[::-1], "the model")


def test_a_single_gap_and_a_rare_category_are_among_the_rows_checked():
    table = pd.DataFrame({"a": np.arange(5000.0), "shop": "east"})
    table.loc[1, "a"], table.loc[2, "shop"] = np.nan, "west"
    table = table.astype({"shop": "category"})
    model = lgb.LGBMRegressor(n_estimators=2, verbose=-1).fit(table, np.arange(5000))
    assert {1, 2} <= set(PredictionVerifier(parse(model), table).positions)


def test_compress_does_not_check_its_writing_against_its_writing(monkeypatch):
    """The bins are read through a model that is written as the result is."""
    model, rebuild_from = booster().fit(X, X[:, 0]), Booster.rebuild_from

    def with_moved_thresholds(adapter, trees, intercept):
        written = rebuild_from(adapter, trees, intercept)
        for member in written.estimators_.flat:
            member.tree_.threshold[:] += 0.5
        return written

    monkeypatch.setattr(Booster, "rebuild_from", with_moved_thresholds)
    with pytest.raises(thinwood.VerificationError):
        thinwood.compress(model, X, max_nodes=20)
