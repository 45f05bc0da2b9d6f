"""Every other kind of pool, with scikit-learn's own predictions as the oracle."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, metrics
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import thinwood
from support import make_rows
from thinwood._models.editing import estimators_within

ROWS = make_rows(3)
X, X_NEW = (pd.DataFrame(rows, columns=list("abcdefgh")) for rows in (ROWS.X, ROWS.X_new))
LABELS = tuple(np.array(["z", "x", "y"])[codes] for codes in (ROWS.y, ROWS.y_new))
VALUES = tuple(1000 + rows[:, 0] * rows[:, 1] + rows[:, 2] for rows in (ROWS.X, ROWS.X_new))

CLASSIFIERS = [
    ("linear", make_pipeline(StandardScaler(), LogisticRegression())),
    ("gone", "drop"),
    ("near", KNeighborsClassifier()),
    ("tree", DecisionTreeClassifier(random_state=0)),
    ("bayes", GaussianNB()),
]
REGRESSORS = [
    ("linear", Ridge()),
    ("gone", "drop"),
    ("near", KNeighborsRegressor()),
    ("tree", DecisionTreeRegressor(random_state=0)),
    ("stump", DecisionTreeRegressor(max_depth=1)),
]
FOREST = ensemble.RandomForestClassifier(12, random_state=0)
MODELS = {
    "regression forest": ensemble.RandomForestRegressor(12, random_state=0),
    "extra regression trees": ensemble.ExtraTreesRegressor(12, random_state=0),
    "bagged regression trees": ensemble.BaggingRegressor(max_features=5, random_state=0),
    "bagged neighbours": ensemble.BaggingRegressor(
        KNeighborsRegressor(2), max_features=7, random_state=0
    ),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=20, random_state=0),
    "adaboost median": ensemble.AdaBoostRegressor(n_estimators=20, random_state=0),
    "soft voting": ensemble.VotingClassifier(CLASSIFIERS, voting="soft", weights=[2, 9, 1, 0, 1]),
    "hard voting": ensemble.VotingClassifier([*CLASSIFIERS, ("ridge", RidgeClassifier())]),
    "voting on values": ensemble.VotingRegressor(REGRESSORS, weights=[1, 5, 2, 3, 1]),
    "stack": ensemble.StackingClassifier(
        [*CLASSIFIERS, ("ridge", RidgeClassifier())],
        LogisticRegression(max_iter=999),
        passthrough=True,
    ),
    "stack of values": ensemble.StackingRegressor(REGRESSORS),
    "search": GridSearchCV(
        make_pipeline(StandardScaler(), FOREST), {"standardscaler__with_std": [True]}, cv=2
    ),
}


@pytest.fixture(scope="module", params=[*MODELS, "frozen", "balanced", "balanced bootstrap"])
def model(request):
    if request.param == "frozen":
        return FrozenEstimator(clone(FOREST).fit(X, LABELS[0]))
    if request.param.startswith("balanced"):
        kind = pytest.importorskip("imblearn.ensemble").BalancedRandomForestClassifier
        return kind(12, bootstrap=request.param != "balanced", random_state=0).fit(X, LABELS[0])
    model = clone(MODELS[request.param])
    return model.fit(X, targets(model)[0])


def targets(model):
    return LABELS if is_classifier(model) else VALUES


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.sampled
@pytest.mark.parametrize("method", ["auto", "greedy"])
def test_the_score_shown_is_that_of_the_model_returned(model, method):
    (y, y_new), before = targets(model), pickle.dumps(outputs(model, X_NEW))
    result = thinwood.prune(model, X, y, method=method, size=3, validation=(X_NEW, y_new))
    small, figures = pickle.loads(pickle.dumps(result.model)), result.to_dict()
    measure = metrics.accuracy_score if is_classifier(model) else metrics.root_mean_squared_error
    score = figures["scores"][figures["metric"]]
    assert score["kept"] == pytest.approx(measure(y_new, small.predict(X_NEW)))
    assert score["whole"] == pytest.approx(measure(y_new, model.predict(X_NEW)))
    assert type(small) is type(model)
    assert b"thinwood" not in pickle.dumps(small)
    assert pickle.dumps(outputs(model, X_NEW)) == before
    assert not set(map(id, estimators_within(result.model))) & set(
        map(id, estimators_within(model))
    )


@pytest.mark.sampled
def test_training_rows_are_told_from_new_ones(model):
    y, y_new = targets(model)
    assert thinwood.prune(model, X, y, size=2).row_kind == "training"
    assert thinwood.prune(model, X_NEW, y_new).row_kind == "unseen"


@pytest.mark.sampled
def test_keeping_everything_changes_nothing(model):
    result = thinwood.prune(model, X_NEW, targets(model)[1], method="unp", size=1.0)
    np.testing.assert_array_equal(outputs(result.model, X), outputs(model, X))


def test_dropped_members_are_gone(model):
    small = thinwood.subset(model, [0], X=X_NEW, y=targets(model)[1])
    assert len(pickle.dumps(small)) < len(pickle.dumps(model)) / 4
    assert not any(hasattr(part, "sample_indices_") for part in estimators_within(small))


def test_a_regression_forest_holds_weights_and_gives_out_of_bag_estimates():
    forest = ensemble.RandomForestRegressor(60, random_state=0).fit(ROWS.X, VALUES[0])
    trees = np.column_stack([tree.predict(ROWS.X_new) for tree in forest.estimators_])
    weighted = thinwood.subset(forest, [4, 1], [0.3, 0.9]).predict(ROWS.X_new)
    assert weighted == pytest.approx(trees[:, [4, 1]] @ [0.25, 0.75], rel=1e-11)
    figures = thinwood.prune(forest, ROWS.X, VALUES[0]).to_dict()
    truth = metrics.root_mean_squared_error(VALUES[1], trees.mean(axis=1))
    assert figures["measured_on"] == "out-of-bag"
    assert figures["scores"]["rmse"]["whole"] == pytest.approx(truth, rel=0.35)
    assert thinwood.prune(forest, ROWS.X[:150], VALUES[0][:150], size=2).row_kind == "shuffled"
    with pytest.raises(ValueError, match="this is a regression"):
        thinwood.prune(forest, ROWS.X, VALUES[0], method="epic", size=3)


def test_voting_positions_skip_dropped_entries():
    voting = clone(MODELS["voting on values"]).fit(X, VALUES[0])
    small = thinwood.subset(voting, [2, 1])
    assert (list(small.named_estimators_), small.weights) == (["tree", "near"], [3, 2])
    expected = np.average(
        [voting.named_estimators_[n].predict(X_NEW) for n in ("tree", "near")], 0, [3, 2]
    )
    assert small.predict(X_NEW) == pytest.approx(expected)


def test_adaboost_that_stopped_early():
    boosted = ensemble.AdaBoostClassifier().fit(X, X.a > 0)
    small = thinwood.prune(boosted, X_NEW, X_NEW.a > 0, size=1).model
    assert len(small.estimator_weights_) == len(boosted.estimators_) == 1


def test_a_stack_on_its_training_rows_does_not_trust_the_member_that_memorised_them():
    stack = ensemble.StackingClassifier(CLASSIFIERS).fit(X, LABELS[0])
    result = thinwood.prune(stack, X, LABELS[0], size=1)
    assert result.names == ["near"]
    estimate = result.to_dict()["scores"]["accuracy"]["kept"]
    assert estimate == pytest.approx(result.model.score(X_NEW, LABELS[1]), abs=0.07)
    assert "cross-validated" in result.to_dict()["notes"][0]
    with pytest.raises(ValueError, match="needs a new final estimator"):
        thinwood.subset(stack, [0, 1])


def test_a_stacks_new_final_estimator_is_the_one_scikit_learn_would_fit():
    rows, new = sparse.csr_matrix(ROWS.X), sparse.csr_matrix(ROWS.X_new)
    stack = ensemble.StackingRegressor(REGRESSORS, Ridge(tol=1e-12), passthrough=True).fit(
        rows, VALUES[0]
    )
    kept = [(name, stack.named_estimators_[name]) for name in ("linear", "tree")]
    expected = clone(stack).set_params(estimators=kept, cv="prefit").fit(new, VALUES[1])
    small = thinwood.subset(stack, [2, 0], X=new, y=VALUES[1])
    assert small.predict(rows) == pytest.approx(expected.predict(rows))


@pytest.mark.parametrize("labels", [["z", "x", "y"], [1, 2, 3], [-1, 0, 1]], ids=str)
def test_a_list_becomes_a_stock_voting_ensemble(labels):
    y, y_new = np.array(labels)[ROWS.y], np.array(labels)[ROWS.y_new]
    members = [clone(member).fit(X, y) for _, member in CLASSIFIERS if member != "drop"]
    result = thinwood.prune(members, X_NEW, y_new, method="greedy", size=7, metric="log_loss")
    blend = np.average([members[m].predict_proba(X) for m in result.members], 0, result.weights)
    assert type(result.model) is ensemble.VotingClassifier
    assert result.model.predict_proba(X) == pytest.approx(blend)
    assert (result.model.predict(X) == np.sort(labels)[blend.argmax(axis=1)]).all()
    assert "kneighborsclassifier-1" in result.names


def test_a_dict_of_regressors_keeps_its_names():
    members = {
        name: clone(member).fit(X, VALUES[0]) for name, member in REGRESSORS if member != "drop"
    }
    result = thinwood.prune(members, X_NEW, VALUES[1], size=2)
    assert result.model.predict(X) == pytest.approx(
        np.mean([members[n].predict(X) for n in result.names], 0)
    )


def test_a_search_loses_the_scores_of_the_old_model():
    search = clone(MODELS["search"]).fit(X, LABELS[0])
    small = thinwood.subset(search, [0, 1])
    assert not {"cv_results_", "best_score_"} & set(vars(small))
    assert small.best_params_ == search.best_params_
    assert "cv_results_" in vars(search)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (make_pipeline(GaussianNB()).fit(X, ROWS.y), TypeError, "GaussianNB"),
        (MODELS["search"], ValueError, "no fitted model"),
        ([], ValueError, "list of estimators is empty"),
        ([GaussianNB()], ValueError, "not fitted"),
        ([GaussianNB().fit(X, ROWS.y), "model"], TypeError, "is a str"),
        ([GaussianNB().fit(X, ROWS.y), Ridge().fit(X, ROWS.y)], TypeError, "mixes"),
        (
            [GaussianNB().fit(X, ROWS.y), GaussianNB().fit(X, ROWS.y > 0)],
            ValueError,
            "same classes",
        ),
        ([RidgeClassifier().fit(X, ROWS.y + 1)] * 2, ValueError, "hard voting is wrong"),
    ],
)
def test_anything_else_is_refused_by_name(model, error, message):
    with pytest.raises(error, match=message):
        thinwood.prune(model, X_NEW, ROWS.y_new, size=1)


def test_a_search_does_not_keep_frozen_members_in_its_template():
    frozen = [
        (name, FrozenEstimator(clone(m).fit(X, VALUES[0]))) for name, m in REGRESSORS if m != "drop"
    ]
    search = GridSearchCV(ensemble.VotingRegressor(frozen), {"n_jobs": [1]}, cv=2).fit(X, VALUES[0])
    assert b"KNeighbors" not in pickle.dumps(thinwood.subset(search, [0]))
