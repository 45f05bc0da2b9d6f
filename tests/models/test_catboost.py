"""What is particular to CatBoost. The laws of all boosters are in test_boosters.py."""

import pickle

import numpy as np
import pandas as pd
import pytest

import thinwood
from support import native_bytes, predictions_of, strangers
from support.booster_zoo import cat
from thinwood._files.base import JOBLIB
from thinwood._models.registry import count_nodes

pytestmark = pytest.mark.usefixtures("hasty")

QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
QUIET |= {"iterations": 30, "depth": 4, "learning_rate": 0.3}


def make_rows(seed, n=800):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"unused": "same", "a": rng.normal(size=n), "zip": rng.integers(40, size=n)})
    X["job"], X["b"] = rng.choice(["baker", "café", "NA"], n), rng.normal(size=n)
    score = X.a + np.sin(X.b) + (X.job == "café") + X.zip % 3 + rng.normal(size=n) / 2
    return X.astype({"a": "f4", "b": "f4"}), np.where(score > 1.5, "high", "low")


(X, y), (NEW, new_y) = make_rows(0), make_rows(1)
CATEGORIES = ["unused", "zip", "job"]


@pytest.mark.sampled
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_target_statistics_prune_and_compress_but_are_not_served(policy, tmp_path):
    model = cat.CatBoostClassifier(**QUIET, cat_features=CATEGORIES, grow_policy=policy).fit(X, y)
    expected = predictions_of(model, NEW)
    for result in (
        thinwood.prune(model, X, y, size=8, validation=(NEW, new_y)),
        thinwood.compress(model, X, y, max_nodes=120, validation=(NEW, new_y)),
    ):
        small = pickle.loads(pickle.dumps(result.model))
        assert result.row_kind != "unseen"
        assert result.to_dict()["scores"]["accuracy"]["kept"] == np.mean(
            small.predict(NEW) == new_y
        )
        assert np.square(predictions_of(small, NEW) - expected).mean() < 0.06 * expected.var()
        assert JOBLIB.size(small) < JOBLIB.size(model)
        assert small.get_params()["iterations"] == small.tree_count_
        assert small.get_feature_importance().sum() == pytest.approx(100)
        exported = strangers.Python(thinwood.export(small, tmp_path / "model.py", X).paths[0])
        for served in thinwood.compile(small), exported:
            np.testing.assert_allclose(served.predict_proba(NEW), small.predict_proba(NEW))


@pytest.fixture(scope="module")
def one_hot():
    return cat.CatBoostClassifier(**QUIET, cat_features=CATEGORIES, one_hot_max_size=50).fit(X, y)


def test_categories_are_compiled_without_their_names(one_hot):
    fast, rows = thinwood.compile(one_hot), NEW.copy()
    rows.loc[::3, "job"], rows.loc[::5, "zip"] = "new", 99
    for table in (
        rows,
        rows.astype({"zip": str}),
        rows.astype({"job": "category"}),
        rows.to_numpy(),
    ):
        strangers.assert_agrees(fast, one_hot, table, 1e-12)
    np.testing.assert_array_equal(
        fast.predict(rows[:3].to_dict("records")), one_hot.predict(rows[:3])
    )
    with pytest.raises(ValueError, match="'job' must be text or integers"):
        fast.predict(rows.assign(job=None))


@pytest.mark.slow
def test_an_export_learns_the_names_from_rows(one_hot, tmp_path):
    rows = NEW.copy()
    rows.loc[::3, "job"], rows.loc[::5, "zip"] = "new", 99
    for lacking in (None, X[X.job != "café"]):
        with pytest.raises(TypeError, match=r"only hashes of the categories of .*'job'.*as X"):
            thinwood.export(one_hot, tmp_path / "model.py", lacking)
    before = pickle.dumps(one_hot)
    for ending, runner in strangers.RUNNERS.items():
        path = thinwood.export(one_hot, tmp_path / f"model{ending}", X).paths[0]
        strangers.assert_agrees(runner(path), one_hot, rows)
    assert pickle.dumps(one_hot) == before
    small = thinwood.compress(one_hot, X, max_bytes=1800, format="c").model
    assert thinwood.export(small, tmp_path / "small.c").bytes <= 1800


def test_its_own_threshold_and_order_of_classes():
    numbers = ["a", "b"]
    model = cat.CatBoostClassifier(**QUIET, class_names=["low", "high"]).fit(X[numbers], y)
    model.set_probability_threshold(0.2)
    result = thinwood.prune(model, X[numbers], y, size=6, validation=(NEW[numbers], new_y))
    for side, ensemble in (("whole", model), ("kept", result.model)):
        y_pred = ensemble.predict(NEW[numbers])
        assert result.to_dict()["scores"]["accuracy"][side] == np.mean(y_pred == new_y)
        np.testing.assert_array_equal(thinwood.compile(ensemble).predict(NEW[numbers]), y_pred)
    assert result.model.get_probability_threshold() == 0.2


def test_monotone_constraints_survive():
    model = cat.CatBoostRegressor(**QUIET, cat_features=CATEGORIES, monotone_constraints={"b": 1})
    model.fit(X, np.sin(3 * X.b) + X.b + X.a)
    small = thinwood.compress(thinwood.prune(model, X, size=20).model, X, max_nodes=100).model
    along = np.array([small.predict(NEW[:50].assign(b=b)) for b in np.linspace(-3, 3, 60)])
    assert np.diff(along, axis=0).min() > -1e-9 < np.ptp(along, axis=0).min() - 1


def test_a_scale_and_a_plain_catboost():
    model = cat.CatBoost(QUIET | {"loss_function": "Logloss"}).fit(X[["a", "b"]], y)
    model.set_scale_and_bias(0.5, 2.0)
    result = thinwood.prune(model, X[["a", "b"]], y, size=5)
    assert (type(result.model), count_nodes(result.model)) == (cat.CatBoost, 5 * 31)
    assert "it predicts raw scores" in str(result)
    np.testing.assert_allclose(
        thinwood.compile(model).predict(NEW[["a", "b"]]), model.predict(NEW[["a", "b"]])
    )


def test_what_it_cannot_take_is_named(one_hot):
    with pytest.raises(ValueError, match="not fitted"):
        thinwood.subset(cat.CatBoostClassifier(), [0])
    with pytest.raises(ValueError, match="cannot take these rows"):
        thinwood.prune(one_hot, X.assign(job=np.nan), y, size=2)
    with pytest.raises(TypeError, match="Pass an array, a DataFrame"):
        thinwood.prune(one_hot, cat.Pool(X, cat_features=CATEGORIES), y, size=2)
    several = cat.CatBoostRegressor(**QUIET, loss_function="RMSEWithUncertainty").fit(X[["a"]], X.b)
    with pytest.raises(TypeError, match="2 outputs"):
        thinwood.subset(several, [0])


@pytest.mark.sampled
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_statistics_of_the_mean_target_stay_exact(policy, tmp_path):
    kind = "BinarizedTargetMeanValue:TargetBorderCount=11:Prior=0.3:Prior=-1"
    options = {"simple_ctr": kind, "combinations_ctr": kind, "grow_policy": policy}
    model = cat.CatBoostRegressor(**QUIET, **options, cat_features=CATEGORIES)
    expected = model.fit(X, X.a + np.cos(X.zip) * (1 + (X.job == "NA"))).predict(rows := NEW.copy())
    rows.loc[::7, "zip"] = 99
    whole = thinwood.subset(thinwood.subset(model, range(30)), range(30))
    np.testing.assert_allclose(whole.predict(rows), model.predict(rows), atol=1e-12)
    for result in (thinwood.prune(model, X, size=15), thinwood.compress(model, X, max_nodes=300)):
        assert np.square(result.model.predict(NEW) - expected).mean() < 0.05 * expected.var()
    (tmp_path / "model.json").write_bytes(native_bytes(model, "json"))
    loaded = cat.CatBoostRegressor().load_model(tmp_path / "model.json", "json")
    np.testing.assert_allclose(loaded.predict(rows), model.predict(rows), atol=1e-12)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "options",
    [
        {"loss_function": "MultiClass", "class_names": [4, 3, 1, 0], "grow_policy": "Depthwise"},
        {"loss_function": "MultiClassOneVsAll", "classes_count": 6},
    ],
)
def test_a_class_that_training_lacked_keeps_its_column(options, tmp_path):
    rows, labels = X[["a", "b"]], np.array([0, 1, 4])[np.digitize(X.a + X.b, [-1, 1])]
    model, new = cat.CatBoostClassifier(**QUIET, **options).fit(rows, labels), NEW[["a", "b"]]
    whole = thinwood.subset(model, range(30))
    np.testing.assert_allclose(whole.predict_proba(new), model.predict_proba(new), atol=1e-12)
    for result in (
        thinwood.prune(model, rows, labels, size=10),
        thinwood.compress(model, rows, labels, max_nodes=150),
    ):
        assert np.mean(result.model.predict(new) == model.predict(new)) > 0.93
        assert result.model.predict_proba(new)[:, model.classes_ == 3].max() < 1e-300
    path = thinwood.export(model, tmp_path / "model.py", rows).paths[0]
    for served in (thinwood.compile(model), strangers.RUNNERS[".py"](path)):
        np.testing.assert_allclose(served.predict_proba(new), model.predict_proba(new), atol=1e-6)
        np.testing.assert_array_equal(served.predict(new), model.predict(new).ravel())


def test_a_model_that_lost_its_link_in_loading_still_predicts_logarithms():
    rows = X[["a", "b"]]
    model = cat.CatBoostRegressor(**QUIET, loss_function="Tweedie:variance_power=1.5")
    loaded = cat.CatBoostRegressor().load_model(blob=native_bytes(model.fit(rows, X.zip), "cbm"))
    logarithms, result = np.log(model.predict(rows)), thinwood.prune(loaded, rows, X.zip, size=25)
    np.testing.assert_allclose(result.model.predict(rows), logarithms, atol=0.2)
    np.testing.assert_allclose(thinwood.compile(loaded).predict(rows), logarithms)
    assert "loads from a blob" in " ".join(result.to_dict()["notes"])


def test_summed_models_are_served_once_they_are_a_classifier():
    rows, labels = X[["a", "b"]], np.digitize(X.a, [-1, 1])
    folds = [cat.CatBoostClassifier(**QUIET).fit(rows[at::2], labels[at::2]) for at in (0, 1)]
    summed = cat.sum_models(folds, [0.5, 0.5])
    with pytest.raises(TypeError, match=r"3 raw scores.*catboost\.to_classifier"):
        thinwood.compile(summed)
    model = cat.to_classifier(summed)
    np.testing.assert_allclose(
        thinwood.compile(model).predict_proba(rows), model.predict_proba(rows)
    )
    assert thinwood.prune(model, rows, labels, size=9).model.score(rows, labels) > 0.95


def test_a_polars_frame_keeps_its_names_and_types(one_hot):
    frame = pytest.importorskip("polars").DataFrame(NEW.to_dict("list"))
    served = thinwood.compile(one_hot).predict_proba(frame)
    np.testing.assert_allclose(served, one_hot.predict_proba(NEW), atol=1e-12)
