"""Isolation forests, which need no labels and must go on flagging as many rows."""

import pickle
import runpy

import numpy as np
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import strangers

X, NEW = np.random.default_rng(0).standard_t(4, (2, 3000, 5)).astype(np.float32).astype(float)
X[::17, 2] = NEW[::17, 2] = np.nan
SETTINGS = [{"contamination": 0.1}, {"contamination": 0.02, "max_features": 0.6}, {}]


def forest(**settings):
    return IsolationForest(n_estimators=30, random_state=0, **settings).fit(X)


def flagged(model, rows):
    return np.mean(model.predict(rows) == -1)


@pytest.mark.sampled
@pytest.mark.parametrize("settings", SETTINGS)
def test_it_flags_the_same_share(settings):
    model = forest(**settings)
    result = thinwood.prune(model, X, size=5, validation=NEW)
    for small in (result.model, thinwood.subset(model, [3, 9, 4, 20], [1, 1, 2, 1], X=X)):
        small = pickle.loads(pickle.dumps(small))
        assert (type(small), len(small.estimators_)) == (IsolationForest, 5)
        # Five trees give several rows the very score at the threshold, and those move together.
        assert flagged(small, X) == pytest.approx(flagged(model, X), abs=0.003)
        assert flagged(small, NEW) == pytest.approx(flagged(model, NEW), abs=0.015)
    changes = result.to_dict()["changes"]
    assert changes["share"] == pytest.approx(
        np.mean(result.model.predict(NEW) != model.predict(NEW))
    )
    assert changes["share"] < result.to_dict()["scores"]["changed"]["arbitrary"]
    assert "probabilit" not in str(result) + result.report()


def test_the_default_keeps_most_of_the_very_rows_that_are_flagged():
    model = IsolationForest(n_estimators=200, contamination=0.02, random_state=0).fit(X)
    small = thinwood.prune(model, X).model
    assert len(small.estimators_) < 190
    assert np.mean(small.predict(NEW)[model.predict(NEW) == -1] == -1) > 0.75


@pytest.mark.parametrize("method", ["epic", "w2p", "greedy", "unp"])
def test_other_methods(method):
    model = forest(contamination=0.1)
    assert flagged(thinwood.prune(model, X, size=6, method=method).model, X) == pytest.approx(
        0.1, abs=0.002
    )


def test_what_it_cannot_do_is_said():
    model = forest()
    assert "labels are not used" in str(thinwood.prune(model, X, np.arange(len(X)) % 2, size=3))
    with pytest.raises(ValueError, match="needs its offset fitted again"):
        thinwood.subset(model, [0, 1])
    with pytest.raises(ValueError, match=r"learns from no labels.*max_changed"):
        thinwood.prune(model, X, tolerance=0.01)


def test_a_student_flags_the_same_rows(hasty):
    model = forest(contamination=0.1)
    student = thinwood.compress(model, X, max_nodes=600).model
    assert np.mean(student.predict(X) == model.predict(X)) > 0.96


@pytest.mark.sampled
@pytest.mark.parametrize("settings", SETTINGS)
def test_serving(settings, tmp_path):
    model = make_pipeline(
        StandardScaler(), IsolationForest(n_estimators=30, random_state=0, **settings)
    ).fit(X)
    fast, rows = pickle.loads(pickle.dumps(thinwood.compile(model))), NEW[:400]
    for name in ("predict", "score_samples", "decision_function"):
        np.testing.assert_allclose(
            getattr(fast, name)(rows), getattr(model, name)(rows), atol=1e-12
        )
    assert not hasattr(fast, "predict_proba")
    runners = {
        end: kind(thinwood.export(model, tmp_path / f"model{end}", X).paths[0])
        for end, kind in strangers.RUNNERS.items()
    }
    for runner in runners.values():
        np.testing.assert_array_equal(runner.predict(rows).astype(int), model.predict(rows))
    plain, decisions = strangers.plain(rows), model.decision_function(rows)
    for actual in (runners[".c"].run(rows)[:, 0], runners[".onnx"].run(rows)[1][:, 0]):
        np.testing.assert_allclose(actual, decisions, atol=1e-6)
    scores = runpy.run_path(str(tmp_path / "model.py"))["score_samples"](plain)
    for actual in (scores, runners[".mjs"].call("scoreSamples", plain)):
        np.testing.assert_allclose(actual, model.score_samples(rows), atol=1e-12)


@pytest.mark.slow
def test_rows_on_the_offset_are_inliers(tmp_path):
    rows = np.random.default_rng(0).binomial(2, 0.2, (500, 3)).astype(float)
    model = IsolationForest(n_estimators=10, contamination=0.2, random_state=0).fit(rows)
    assert (model.decision_function(rows) == 0).sum() > 5
    served = [
        kind(thinwood.export(model, tmp_path / f"model{end}").paths[0])
        for end, kind in strangers.RUNNERS.items()
    ]
    for runner in (thinwood.compile(model), *served):
        np.testing.assert_array_equal(runner.predict(rows).astype(int), model.predict(rows))
    rates = thinwood.prune(model, rows, size=4).to_dict()["changes"]["by_class"][0]
    assert rates["rate_before"] == pytest.approx(flagged(model, rows))
