"""Forests and bagging, with scikit-learn's own predictions as the oracle."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from thinwood._models.editing import estimators_within
from thinwood._models.sklearn.trees import Forest

MODELS = {
    "forest": lambda: RandomForestClassifier(12, min_samples_leaf=3, random_state=0),
    "extra trees": lambda: ExtraTreesClassifier(12, random_state=0),
    "bagged trees": lambda: BaggingClassifier(
        n_estimators=12, max_features=0.6, bootstrap_features=True, random_state=0
    ),
    "bagged neighbours": lambda: BaggingClassifier(
        KNeighborsClassifier(3), 12, max_samples=8, max_features=5, random_state=0
    ),
    "bagged hard voters": lambda: BaggingClassifier(
        RidgeClassifier(), 12, max_features=3, random_state=0
    ),
}
LABELS = {
    "codes": np.array([0, 1, 2]),
    "signed": np.array([5, -1, 1]),
    "text": np.array(["pear", "apple", "=fig"]),
    "floats": np.array([3.0, 1.0, 2.0]),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, three_classes):
    return MODELS[request.param]().fit(three_classes.X, three_classes.y)


def member_probabilities(model, member, X):
    estimator = model.estimators_[member]
    if isinstance(model, BaggingClassifier):
        X = X[:, model.estimators_features_[member]]
    if not hasattr(estimator, "predict_proba"):
        return np.eye(3)[estimator.predict(X)]
    output = np.zeros((len(X), 3))
    output[:, estimator.classes_.astype(int)] = estimator.predict_proba(X)
    return output


def mean_of(model, members, X, weights=None):
    return np.average([member_probabilities(model, m, X) for m in members], 0, weights)


def test_some_bagged_neighbours_lack_a_class(three_classes):
    model = MODELS["bagged neighbours"]().fit(three_classes.X, three_classes.y)
    assert min(len(member.classes_) for member in model.estimators_) < 3


@pytest.mark.parametrize("method", ["auto", "epic"])
def test_the_result_is_the_mean_of_the_members_chosen(model, three_classes, method):
    X, _, X_new, y_new = three_classes
    result = thinwood.prune(model, X_new, y_new, method=method, size=5)
    assert type(result.model) is type(model)
    assert result.model.n_estimators == len(result.model.estimators_) == 5
    assert result.model.predict_proba(X) == pytest.approx(mean_of(model, result.members, X))
    saved = np.stack([member_probabilities(model, m, X_new) for m in range(12)], axis=1)
    assert (thinwood.select(saved, y_new, method=method, size=5).members == result.members).all()


def test_scores_are_those_of_the_model_returned(model, three_classes):
    X, y, X_new, y_new = three_classes
    weight = np.random.default_rng(0).random(len(y_new))
    result = thinwood.prune(model, X, y, method="epic", size=4, validation=(X_new, y_new, weight))
    scores = result.to_dict()["scores"]
    for side, scored in (("kept", result.model), ("whole", model)):
        assert scores["accuracy"][side] == pytest.approx(scored.score(X_new, y_new, weight))
        expected = log_loss(y_new, scored.predict_proba(X_new), sample_weight=weight)
        assert scores["log_loss"][side] == pytest.approx(expected)
    assert result.curve.set_index("size").score[4] == pytest.approx(scores["accuracy"]["kept"])


def test_keeping_everything_changes_nothing(model, three_classes):
    everything = thinwood.subset(model, range(12))
    X = three_classes.X_new
    assert (everything.predict_proba(X) == model.predict_proba(X)).all()


def test_the_result_shares_nothing_and_the_original_is_untouched(model, three_classes):
    before = model.predict_proba(three_classes.X_new)
    small = thinwood.subset(model, [3, 1], weights=[3, 1])
    assert not {id(part) for part in estimators_within(small)} & {
        id(part) for part in estimators_within(model)
    }
    assert not np.shares_memory(small.classes_, model.classes_)
    assert len(model.estimators_) == model.n_estimators == 12
    assert (model.predict_proba(three_classes.X_new) == before).all()


def test_whole_number_weights(model, three_classes):
    X = three_classes.X_new
    small = thinwood.subset(model, [4, 0, 7, 9], weights=[2, 6, 0, 4])
    probabilities = small.predict_proba(X)
    assert probabilities == pytest.approx(mean_of(model, [4, 0, 9], X, [1, 3, 2]), abs=1e-11)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1


@pytest.mark.parametrize("name", ["forest", "extra trees", "bagged trees"])
def test_trees_hold_any_weights_in_leaves_that_sum_to_one(name, three_classes):
    X, y, X_new, _ = three_classes
    model, weights = MODELS[name]().fit(X, y), [0.7, 0.013, 0.2]
    small = thinwood.subset(model, [5, 2, 8], weights)
    probabilities = small.predict_proba(X_new)
    assert probabilities == pytest.approx(mean_of(model, [5, 2, 8], X_new, weights), abs=1e-11)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert small.estimators_[0].tree_.value.sum(axis=-1) == pytest.approx(1)
    with pytest.raises(ValueError, match="holds weights already"):
        thinwood.subset(small, [0])


def test_weighted_ties_stay_ties(three_classes):
    X, y, X_new, _ = three_classes
    model, weights = MODELS["extra trees"]().fit(X, y), np.array([3, 2, 1, 1, 7])
    counts = np.tensordot(weights, [member_probabilities(model, m, X_new) for m in range(5)], 1)
    assert (np.sort(counts)[:, -1] == np.sort(counts)[:, -2]).any()
    assert (thinwood.subset(model, range(5), weights).predict(X_new) == counts.argmax(1)).all()


def test_other_members_refuse_fractional_weights(three_classes):
    model = MODELS["bagged neighbours"]().fit(three_classes.X, three_classes.y)
    with pytest.raises(ValueError, match="whole numbers"):
        thinwood.subset(model, [0, 1], [0.3, 0.7])


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["forest", "bagged trees"])
@pytest.mark.parametrize("labels", LABELS)
def test_labels_change_only_the_names(name, labels, three_classes):
    X, y, X_new, _ = three_classes
    names = LABELS[labels]
    codes = np.argsort(np.argsort(names))[y]
    plain = thinwood.prune(MODELS[name]().fit(X, codes), X, codes, method="epic", size=3)
    named = thinwood.prune(MODELS[name]().fit(X, names[y]), X, names[y], method="epic", size=3)
    assert (named.members == plain.members).all()
    assert named.model.predict(X_new).dtype == names.dtype
    assert (named.model.predict(X_new) == np.sort(names)[plain.model.predict(X_new)]).all()


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


CONTAINERS = {
    "frame": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]).add_prefix("x"),
    "nullable frame": lambda X: pd.DataFrame(with_gaps(X), dtype="Float64").add_prefix("x"),
    "nan": with_gaps,
    "csr": lambda X: sparse.csr_matrix(np.maximum(X, 0)),
    "coo": lambda X: sparse.coo_array(np.maximum(X, 0)),
    "list": np.ndarray.tolist,
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["forest", "bagged trees"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container(name, container, three_classes):
    X, X_new = (CONTAINERS[container](rows) for rows in (three_classes.X, three_classes.X_new))
    y = pd.Series(
        LABELS["text"][three_classes.y], X.index if container == "frame" else None, "category"
    )
    model = MODELS[name]().fit(X, y)
    result = thinwood.prune(model, X, y, size=3)
    assert result.row_kind == "training"
    singles = [thinwood.subset(model, [member]).predict_proba(X_new) for member in result.members]
    assert result.model.predict_proba(X_new) == pytest.approx(np.mean(singles, axis=0))


def test_a_pipeline_keeps_its_steps_and_takes_its_own_input(three_classes):
    records = [{"a": a, "b": b} for a, b in three_classes.X[:, :2]]
    steps = DictVectorizer(sparse=False), "passthrough", StandardScaler(), MODELS["forest"]()
    pipeline = make_pipeline(*steps).fit(records, three_classes.y)
    result = thinwood.prune(pipeline, records, three_classes.y, size=3)
    expected = mean_of(pipeline[-1], result.members, pipeline[:-1].transform(records))
    assert result.model.predict_proba(records) == pytest.approx(expected)
    assert result.row_kind == "training"
    assert result.model[0] is not pipeline[0]
    assert len(pipeline[-1].estimators_) == 12


@pytest.mark.parametrize("kind", [RandomForestClassifier, BaggingClassifier])
def test_nothing_stale_or_per_row_is_kept(kind):
    X = np.random.default_rng(0).random((5000, 1)).round(0)
    model = kind(n_estimators=40, oob_score=True, random_state=0)
    model.fit(X, X[:, 0], sample_weight=np.arange(5000) % 2 + 1)
    small = thinwood.subset(model, [0, 1])
    assert not [name for name in vars(small) if name.startswith("oob_") and name.endswith("_")]
    assert len(pickle.dumps(small)) < 5000


@pytest.mark.parametrize("name", ["forest", "bagged trees"])
def test_members_keep_their_samples_and_can_be_pruned_again(name, three_classes):
    X, y = three_classes[:2]
    model = MODELS[name]().fit(X, y)
    small = thinwood.subset(model, [9, 2, 4])
    assert (small.estimators_samples_[0] == model.estimators_samples_[9]).all()
    assert thinwood.prune(small, X, y, size=2).row_kind == "training"


@pytest.mark.slow
def test_the_result_unpickles_without_thinwood(three_classes, tmp_path):
    X, y = three_classes[:2]
    models = [thinwood.prune(make().fit(X, y), X, y, size=3).model for make in MODELS.values()]
    (tmp_path / "models").write_bytes(pickle.dumps((X, [(m, m.predict(X)) for m in models])))
    program = (
        "import pickle, sys; sys.modules['thinwood'] = None;"
        "X, pairs = pickle.load(open('models', 'rb'));"
        "assert all((model.predict(X) == labels).all() for model, labels in pairs)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_model_that_we_misread_is_refused(three_classes):
    X, y = three_classes[:2]
    model = MODELS["bagged trees"]().fit(X, y)
    model.n_estimators = 6  # bagging now ignores half of its members
    with pytest.raises(ValueError, match="predictions of the model differ"):
        thinwood.prune(model, X, y, size=3)


def test_a_wrongly_rebuilt_model_is_refused(three_classes, monkeypatch):
    X, y = three_classes[:2]
    monkeypatch.setattr(Forest, "rebuild", lambda self, choice: self.estimator)
    with pytest.raises(ValueError, match="predictions of the pruned model differ"):
        thinwood.prune(MODELS["forest"]().fit(X, y), X, y, size=3)


def test_a_repeated_tree_takes_each_of_its_weights_once(three_classes):
    X, y = three_classes[:2]
    model = MODELS["forest"]().fit(X, y)
    model.estimators_[1] = model.estimators_[0]
    small = thinwood.subset(model, [0, 1, 2], [0.5, 0.2, 0.3])
    assert small.predict_proba(X) == pytest.approx(mean_of(model, [0, 2], X, [0.7, 0.3]), abs=1e-11)


def test_fitting_the_model_again_does_not_change_a_result(three_classes):
    X, y, X_new, y_new = three_classes
    pipeline = make_pipeline(StandardScaler(), MODELS["forest"]()).fit(X, y)
    expected = thinwood.prune(pipeline, X, y, size=3).to_dict()
    result = thinwood.prune(pipeline, X, y, size=3)
    pipeline.fit(9 * X_new[:30], y_new[:30])
    assert result.to_dict() == expected
