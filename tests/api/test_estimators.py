import pickle
import warnings

import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import thinwood
from support import make_rows
from thinwood import PrunedClassifier, PrunedRegressor


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:The original comes back unchanged")
@parametrize_with_checks(
    [
        PrunedClassifier(RandomForestClassifier(12)),
        PrunedClassifier(ExtraTreesClassifier(6), method="epic", size=0.5),
        PrunedRegressor(RandomForestRegressor(12)),
        PrunedRegressor(ExtraTreesRegressor(6), size=3),
    ],
    # As for scikit-learn's own forests: weighted and repeated rows give other random draws.
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "draws differ"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_is_fit_then_prune(two_classes):
    X, y, X_new, _ = two_classes
    forest, weight = RandomForestClassifier(30, random_state=0), np.arange(400) % 2 + 1.0
    pruned = PrunedClassifier(forest, tolerance=0.02).fit(X, y, sample_weight=weight)
    expected = thinwood.prune(forest.fit(X, y, weight), X, y, tolerance=0.02, sample_weight=weight)
    assert (pruned.predict_proba(X_new) == expected.model.predict_proba(X_new)).all()
    assert pruned.summary_["scores"] == expected.to_dict()["scores"]
    frozen = PrunedClassifier(FrozenEstimator(forest), size=3).fit(X, y)
    assert (frozen.members_ == thinwood.prune(forest, X, y, size=3).members).all()


def test_in_a_pipeline_and_a_search_over_the_methods_own_settings(two_classes):
    X, y, X_new, y_new = two_classes
    pruned = PrunedClassifier(RandomForestClassifier(20), method=thinwood.methods.W2P())
    grid = {"prunedclassifier__size": [1, 9], "prunedclassifier__method__threshold": [8, 9]}
    search = GridSearchCV(make_pipeline(StandardScaler(), pruned), grid, cv=2).fit(X, y)
    assert search.best_estimator_[-1].estimator_.n_estimators == 9
    assert search.score(X_new, y_new) > 0.7


@pytest.mark.slow
def test_the_pickle_keeps_no_rows_and_no_dropped_members():
    X, y, _, _ = make_rows(n_rows=5000)
    pruned = PrunedClassifier(RandomForestClassifier(60, max_depth=2), tolerance=0.2)
    assert len(pickle.dumps(pruned.fit(X, y, sample_weight=np.arange(5000) % 2 + 1))) < 6000


@pytest.mark.slow
def test_groups_are_held_out_whole():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 6)
    X, y = rng.normal(size=(150, 5))[groups], rng.integers(2, size=150)[groups]
    leaky, grouped = (
        PrunedClassifier(RandomForestClassifier(20)).fit(X, y, groups=g) for g in (None, groups)
    )
    assert leaky.summary_["scores"]["accuracy"]["whole"] > 0.95
    assert grouped.summary_["scores"]["accuracy"]["whole"] < 0.7


def test_a_class_with_one_row_stays_with_the_ensemble(two_classes):
    y = np.where(np.arange(400) < 8, np.arange(400) + 2, two_classes.y)
    assert (
        len(PrunedClassifier(ExtraTreesClassifier(4), size=2).fit(two_classes.X, y).classes_) == 10
    )


def test_a_splitter_sets_the_held_out_rows(two_classes):
    X, y = two_classes[:2]
    forest = RandomForestClassifier(10, random_state=0)
    pruned = PrunedClassifier(forest, size=3, cv=TimeSeriesSplit(3)).fit(X, y)
    assert (
        pruned.members_
        == thinwood.prune(forest.fit(X[:300], y[:300]), X[300:], y[300:], size=3).members
    ).all()


def test_weights_are_routed(two_classes):
    X, y = two_classes[:2]
    pruned, weight = PrunedClassifier(RandomForestClassifier(10), size=3), y + 1.0
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(pruned)).fit(X, y, sample_weight=weight)
    assert (
        routed.predict_proba(X) == pruned.fit(X, y, sample_weight=weight).predict_proba(X)
    ).all()


def test_a_calibrator_passes_its_weights_on(two_classes):
    X, y = two_classes[:2]
    pruned = PrunedClassifier(RandomForestClassifier(8, bootstrap=False, max_depth=1), size=2)
    model = CalibratedClassifierCV(pruned, cv=2).fit(X, y, sample_weight=1 + 19 * y)
    root = model.calibrated_classifiers_[0].estimator.estimator_[0].tree_.value[0, 0]
    assert root[1] == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("searched", [False, True])
def test_weights_reach_the_forest_in_a_pipeline(two_classes, routing, searched):
    X, y = two_classes[:2]
    model = make_pipeline(StandardScaler(), RandomForestClassifier(8, bootstrap=False, max_depth=1))
    if searched:
        model = GridSearchCV(model, {"standardscaler__with_std": [True]}, cv=2)
    with config_context(enable_metadata_routing=routing), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The scoring .* does not support sample_weight")
        pruned = PrunedClassifier(model, size=2).fit(X, y, sample_weight=1 + 19 * y).estimator_
    forest = getattr(pruned, "best_estimator_", pruned)[-1]
    assert forest[0].tree_.value[0, 0, 1] == pytest.approx(0.95, abs=0.02)


def test_a_search_over_a_forest_trains_on_all_rows_and_keeps_nothing_stale(two_classes):
    X, y = two_classes[:2]
    search = GridSearchCV(RandomForestClassifier(), {"n_estimators": [12], "max_depth": [5]}, cv=2)
    pruned = PrunedClassifier(search, size=3).fit(X, y).estimator_
    assert pruned.best_estimator_[0].tree_.weighted_n_node_samples[0] == len(y)
    assert pruned.best_params_ == {"n_estimators": 3, "max_depth": 5}


def test_it_compiles_at_the_end_of_a_pipeline(two_classes):
    X, y, X_new, _ = two_classes
    model = make_pipeline(StandardScaler(), PrunedClassifier(RandomForestClassifier(8), size=3))
    fast = thinwood.compile(model.fit(X, y))
    np.testing.assert_allclose(fast.predict_proba(X_new), model.predict_proba(X_new))
