"""Telling training rows from others."""

import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import thinwood
from support import make_rows

X, y, X_NEW, Y_NEW = make_rows(n_rows=600, n_new=600)
SHUFFLE = np.random.default_rng(0).permutation(600)
MODELS = {
    "forest": RandomForestClassifier(80),
    "shallow forest": RandomForestClassifier(40, max_depth=4),
    "half samples": RandomForestClassifier(40, max_samples=0.5),
    "class weights": RandomForestClassifier(40, class_weight={0: 1, 1: 1.5}),
    "extra trees": ExtraTreesClassifier(40),
    "bagged trees": BaggingClassifier(n_estimators=40, max_features=5),
}


def fitted(name):
    return MODELS[name].set_params(random_state=0).fit(X, y)


def account(model, X, y, **options):
    return thinwood.prune(model, X, y, size=5, **options).to_dict()


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
def test_tree_models(name):
    model = fitted(name)
    tables_by_kind = {
        "training": [(X, y)],
        "unseen": [(X_NEW, Y_NEW), (X_NEW[:150], Y_NEW[:150])],
        "shuffled": [
            (X[SHUFFLE], y[SHUFFLE]),
            (X[:-5], y[:-5]),
            (np.vstack([X, X_NEW[:200]]), np.hstack([y, Y_NEW[:200]])),
        ],
    }
    if name == "extra trees":  # every tree saw every row, so their order tells nothing
        tables_by_kind["training"].append(tables_by_kind["shuffled"].pop(0))
    for kind, tables in tables_by_kind.items():
        assert [thinwood.prune(model, *rows, size=5).row_kind for rows in tables] == [kind] * len(
            tables
        )


@pytest.mark.parametrize("name", ["forest", "extra trees"])
def test_deep_trees_give_away_a_part_of_their_rows(name):
    assert thinwood.prune(fitted(name), X[:200], y[:200], size=5).row_kind == "shuffled"


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["forest", "shallow forest", "half samples", "bagged trees"])
def test_rows_with_nan_are_training_rows_only_in_their_order(name):
    gaps = np.random.default_rng(0).random(X.shape) < 0.1
    rows, new = np.where(gaps, np.nan, X), np.where(gaps, np.nan, X_NEW)
    model = MODELS[name].set_params(random_state=0).fit(rows, y)
    figures = account(model, rows, y)
    assert figures["rows"]["kind"] == "training"
    if sklearn.__version__.startswith(("1.6.", "1.7.")):  # which miscount, so the caller must say
        assert figures["is_estimate"] != figures["rows"]["assumed"]
        figures = account(model, rows, y, rows="training")
    assert figures["measured_on"] == "out-of-bag"
    tenth_reversed = np.r_[:540, 599:539:-1]
    for order in (SHUFFLE, tenth_reversed):
        assert not account(model, rows[order], y[order])["is_estimate"]
    assert account(model, new, Y_NEW)["rows"]["kind"] == "unseen"


def test_sample_weights_change_the_draw_but_not_the_answer():
    weight = np.random.default_rng(0).uniform(0.5, 1.5, 600)
    model = RandomForestClassifier(40, random_state=0).fit(X, y, weight)
    assert account(model, X, y)["measured_on"] == "out-of-bag"


@pytest.mark.parametrize("kind", [RandomForestClassifier, BaggingClassifier])
def test_a_warm_start_on_other_rows_leaves_no_unseen_rows(kind):
    rows = make_rows(n_rows=2000, n_new=2000)
    model = kind(n_estimators=10, warm_start=True, random_state=0).fit(rows.X, rows.y)
    model.set_params(n_estimators=20).fit(rows.X_new, rows.y_new)
    assert not account(model, rows.X, rows.y)["is_estimate"]
    assert not account(model, rows.X_new, rows.y_new)["is_estimate"]


@pytest.mark.slow
@pytest.mark.parametrize("member", [KNeighborsClassifier(), LogisticRegression()], ids=str)
def test_other_members_are_recognised_by_their_samples(member):
    model = BaggingClassifier(member, 30, random_state=0).fit(X, y)
    assert account(model, X, y)["measured_on"] == "out-of-bag"
    doubtful = account(model, X[SHUFFLE], y[SHUFFLE])
    assert (doubtful["rows"]["assumed"], doubtful["is_estimate"]) == (True, False)
    assert account(model, X_NEW, Y_NEW, rows="unseen")["measured_on"] == "cross-fitted"
    assert "assumed to be unseen" in str(thinwood.prune(model, X_NEW[:99], Y_NEW[:99], size=5))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "order", "rows"),
    [
        ("extra trees", slice(None), "auto"),
        ("forest", SHUFFLE, "auto"),
        ("forest", SHUFFLE, "training"),
    ],
)
def test_a_training_score_is_never_shown_as_an_estimate(name, order, rows):
    result = thinwood.prune(fitted(name), X[order], y[order], size=5, rows=rows)
    summary = " ".join(str(result).split())
    assert "training scores, not estimates" in summary
    assert "an estimated" not in summary
    assert set(result.curve.measured_on) == {"training"}


def test_a_class_that_is_never_out_of_bag_gives_no_estimate():
    rare = np.arange(600) < 20
    model = RandomForestClassifier(30, random_state=0).fit(X, rare, np.where(rare, 30.0, 1.0))
    if all(len(np.intersect1d(rows, range(20))) < 20 for rows in model.estimators_samples_):
        pytest.skip("this scikit-learn draws rows without regard to their weights")
    assert not account(model, X, rare)["is_estimate"]


def test_training_rows_cannot_pass_as_unseen_or_as_validation():
    model = fitted("forest")
    with pytest.raises(ValueError, match="these are the training rows"):
        account(model, X, y, rows="unseen")
    with pytest.raises(ValueError, match="validation rows look like training rows"):
        account(model, X_NEW, Y_NEW, validation=(X[SHUFFLE], y[SHUFFLE]))
    with pytest.raises(ValueError, match="rows are also in X"):
        account(model, X_NEW, Y_NEW, validation=(X_NEW[::-2], Y_NEW[::-2]))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("model", "n_rows"),
    [
        (ExtraTreesClassifier(40, min_samples_leaf=2), 250),
        (RandomForestClassifier(100, max_samples=0.5), 250),
        (RandomForestClassifier(40), 20),
        (RandomForestClassifier(40, max_depth=3), 100),
        (BaggingClassifier(KNeighborsClassifier(1), 30), 599),
    ],
    ids=str,
)
def test_a_part_of_the_training_rows_is_never_declared_unseen(model, n_rows):
    result = thinwood.prune(
        model.set_params(random_state=0).fit(X, y), X[:n_rows], y[:n_rows], size=5
    )
    assert not result.to_dict()["is_estimate"]


def test_a_target_encoder_does_not_disguise_the_training_rows():
    codes = X.round(1)
    model = make_pipeline(TargetEncoder(), RandomForestClassifier(20, random_state=0)).fit(codes, y)
    assert not account(model, codes, y)["is_estimate"]


@pytest.mark.slow
def test_saying_so_does_not_put_shuffled_rows_in_order():
    model = BaggingClassifier(KNeighborsClassifier(1), 30, random_state=0).fit(X, y)
    assert not account(model, X[SHUFFLE], y[SHUFFLE], rows="training")["is_estimate"]
    notes = account(model, X_NEW[:99], Y_NEW[:99], validation=(X[SHUFFLE], y[SHUFFLE]))["notes"]
    assert "count as unseen, although" in notes[0]


def test_labels_that_do_not_belong_to_the_rows_get_a_caution():
    assert "commonest class" in account(fitted("forest"), X_NEW, 1 - Y_NEW)["notes"][-1]


def test_far_more_rows_than_trained_the_forest_are_unseen():
    X, y, new, new_y = make_rows(n_rows=300, n_new=30_000)
    forest = RandomForestClassifier(16, random_state=0).fit(X, y)
    assert thinwood.prune(forest, new, new_y, size=3).row_kind == "unseen"


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(3))
def test_new_rows_that_shallow_trees_never_rule_out_are_still_new(seed):
    rows, labels = make_classification(
        4000, 40, n_informative=6, weights=[0.9], flip_y=0.1, random_state=seed
    )
    rows = rows > 0.8
    forest = RandomForestClassifier(100, max_depth=6, random_state=0)
    forest.fit(rows[:2000], labels[:2000])
    assert thinwood.diff(forest, forest, rows[2000:], labels[2000:]).row_kind == "unseen"
    assert thinwood.diff(forest, forest, rows[:2000], labels[:2000]).row_kind == "training"
