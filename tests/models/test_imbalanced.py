"""imbalanced-learn's bagged and boosted ensembles, in which a sampler comes before each member."""

from functools import cache

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support import save, strangers
from thinwood._files.registry import format_to_write
from thinwood._models.registry import parse

ensemble = pytest.importorskip("imblearn.ensemble")
over = pytest.importorskip("imblearn.over_sampling")
under = pytest.importorskip("imblearn.under_sampling")

pytestmark = pytest.mark.usefixtures("hasty")

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 500, 4)).astype(np.float32)
y, new_y = (
    np.array(["usual", "odd", "rare"])[np.digitize(rows[:, 0] + rng.normal(size=500), [0.7, 1.6])]
    for rows in (X, NEW)
)
SEEDED = {"n_estimators": 10, "random_state": 0}
BOOSTED = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=4)
MODELS = {
    "under": ensemble.BalancedBaggingClassifier(**SEEDED, max_features=3),
    "over": ensemble.BalancedBaggingClassifier(**SEEDED, sampler=over.RandomOverSampler()),
    "smote": ensemble.BalancedBaggingClassifier(**SEEDED, sampler=over.SMOTE()),
    "near miss": ensemble.BalancedBaggingClassifier(**SEEDED, sampler=under.NearMiss()),
    "easy": ensemble.EasyEnsembleClassifier(**SEEDED, estimator=BOOSTED),
    "boosted": ensemble.RUSBoostClassifier(**SEEDED, learning_rate=0.1),
}


@cache
def fitted(kind):
    return MODELS[kind].fit(X, y)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["under", "smote", "near miss", "easy", "boosted"])
def test_the_result_is_what_was_scored_and_is_served(kind, tmp_path):
    model, held = fitted(kind), {"validation": (NEW, new_y)}
    results = [thinwood.prune(model, X, y, size=4, **held)]
    if kind in ("under", "smote"):
        results.append(thinwood.compress(model, X, y, max_nodes=80, **held))
    for result in results:
        assert result.to_dict()["scores"]["accuracy"]["kept"] == result.model.score(NEW, new_y)
    weighted = thinwood.subset(model, [5, 1], [1, 3], X=X)
    assert type(weighted) is type(results[0].model) is type(model)
    save(weighted, tmp_path / "model.skops")
    path = thinwood.export(weighted, tmp_path / "model.py", X).paths[0]
    loaded = format_to_write(tmp_path / "model.skops").load(tmp_path / "model.skops")
    for served in (thinwood.compile(weighted), strangers.RUNNERS[".py"](path), loaded):
        strangers.assert_agrees(served, weighted, NEW)


@pytest.mark.parametrize("kind", ["under", "over", "smote", "near miss"])
def test_training_rows_are_known_in_their_order_only(kind):
    assert thinwood.prune(fitted(kind), X, y, size=4).row_kind == "training"
    assert thinwood.prune(fitted(kind), X[::-1], y[::-1], size=4).row_kind != "training"
    assert thinwood.prune(fitted(kind), NEW, new_y, size=4).row_kind != "training"


@pytest.mark.parametrize("kind", ["under", "smote", "near miss"])
def test_only_a_random_sampler_leaves_rows_out_of_bag(kind):
    model, adapter = fitted(kind), parse(fitted(kind)).adapter
    for at, drawn in enumerate(model.estimators_samples_):
        in_bag, columns = np.unique(adapter.in_bag(at)), model.estimators_features_[at]
        if kind == "under":  # a fully grown tree knows the class of every row that it was given
            tree = model.estimators_[at][-1]
            assert (model.classes_[tree.predict(X[in_bag][:, columns])] == y[in_bag]).all()
            assert len(in_bag) < len(np.unique(drawn)) / 2
        else:
            np.testing.assert_array_equal(in_bag, np.unique(drawn))


def test_a_calibrated_easy_ensemble_is_served():
    model = CalibratedClassifierCV(MODELS["easy"], cv=2).fit(X, y == "rare")
    strangers.assert_agrees(thinwood.compile(model), model, NEW)


def test_a_size_that_boosting_stopped_short_of_keeps_all_that_there_is():
    model = ensemble.RUSBoostClassifier(n_estimators=9, random_state=0).fit(
        X.round(), X.round()[:, 0] > 0
    )
    assert len(model.estimators_) < 9
    assert len(thinwood.prune(model, X, size=9).members) == len(model.estimators_)
