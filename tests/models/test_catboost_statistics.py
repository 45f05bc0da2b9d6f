"""CatBoost's target statistics are served, combinations included."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import predictions_of, targets
from support.booster_zoo import cat
from support.strangers import assert_agrees
from thinwood._models.catboost import statistics
from thinwood._models.catboost.document import read_document
from thinwood._models.registry import as_predictor


def table(n_rows, seed, n_shops):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "a": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "shop": rng.choice(list("pqrstuv")[:n_shops], n_rows),
            "kind": rng.choice(["u", "v"], n_rows),
            "zip": rng.integers(-3, n_shops + 4, n_rows),
        }
    )


X, NEW = table(600, 0, 5), table(200, 1, 7)  # the second has new categories
Y = ((X.a > 0) ^ (X.shop == "p") ^ (X.kind == "u") ^ (X.zip > 4)).astype(int)
SETTINGS = {"iterations": 30, "depth": 4, "learning_rate": 0.3, "max_ctr_complexity": 4}
SETTINGS |= {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
SETTINGS |= {"cat_features": ["shop", "kind", "zip"]}
KINDS = ["BinarizedTargetMeanValue", "Buckets:TargetBorderCount=3", "Borders:TargetBorderCount=3"]


def scaler():
    step = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    return step.set_params(verbose_feature_names_out=False).set_output(transform="pandas")


MODELS = {
    "two classes": lambda: cat.CatBoostClassifier(**SETTINGS | {"depth": 6, "iterations": 60}).fit(
        X, Y
    ),
    "gaps go right": lambda: cat.CatBoostClassifier(**SETTINGS, nan_mode="Max").fit(
        X, Y + (X.zip > 1)
    ),
    "every statistic": lambda: cat.CatBoostRegressor(
        **SETTINGS, simple_ctr=KINDS, combinations_ctr=["Counter", KINDS[0]]
    ).fit(X, Y + X.zip / 3),
    "Poisson": lambda: cat.CatBoostRegressor(**SETTINGS, loss_function="Poisson").fit(X, Y),
    "nested trees": lambda: cat.CatBoostClassifier(**SETTINGS, grow_policy="Depthwise").fit(X, Y),
    "behind a scaler": lambda: make_pipeline(scaler(), cat.CatBoostClassifier(**SETTINGS)).fit(
        X, Y
    ),
}


@cache
def fitted(name):
    return MODELS[name]()


def test_the_models_combine_categories_with_each_other_and_with_tests():
    tables = statistics.tables_in(read_document(fitted("two classes")))
    assert any(sum(not part.is_test for part in table.elements) > 1 for table in tables)
    parts = {part for table in tables for part in table.elements}
    assert any(part.border is not None for part in parts)
    assert any(part.category is not None for part in parts)


@pytest.mark.sampled
@pytest.mark.parametrize("rows", [None, X], ids=["by hashes", "by names"])
@pytest.mark.parametrize("name", MODELS)
def test_it_is_compiled(name, rows):
    fast = pickle.loads(pickle.dumps(thinwood.compile(fitted(name), X=rows)))
    expected = predictions_of(fitted(name), NEW)
    np.testing.assert_allclose(predictions_of(fast, NEW), expected, rtol=0, atol=1e-12)
    assert fast.predict(NEW[:5].to_dict("records")) == pytest.approx(fast.predict(NEW[:5]))


@pytest.mark.sampled
@pytest.mark.parametrize(("at", "target"), [*enumerate(t for t in targets.EVERY if t != "spark")])
def test_it_is_exported(export, at, target):
    model = fitted(list(MODELS)[at % len(MODELS)])
    assert_agrees(export(model, X, target), as_predictor(model), NEW)


@pytest.mark.slow
def test_two_models_in_a_vote_keep_their_own_statistics(export):
    members = [fitted("two classes"), fitted("nested trees")]
    expected = np.mean([member.predict_proba(NEW) for member in members], axis=0)
    for served in thinwood.compile(members, X=X), export(members, X, ".c"):
        np.testing.assert_allclose(served.predict_proba(NEW), expected, atol=1e-6)


@pytest.mark.slow
def test_rows_need_hold_every_category_but_not_every_combination(export, tmp_path):
    model = fitted("two classes")
    few = pd.concat([X.drop_duplicates(name) for name in SETTINGS["cat_features"]])
    assert_agrees(export(model, few, ".py"), model, NEW)
    for rows in None, X[X.shop != "q"]:
        with pytest.raises(thinwood.InputTypeError, match=r"only hashes .* 'shop'.*training rows"):
            thinwood.export(model, tmp_path / "model.py", rows)


@pytest.mark.slow
def test_with_too_many_combinations_to_try_the_training_rows_show_them(export, monkeypatch):
    monkeypatch.setattr(statistics, "_MOST_COMBINATIONS", 0)
    assert_agrees(export(fitted("two classes"), X, ".py"), fitted("two classes"), NEW)


def test_keys_that_are_computed_wrongly_are_caught_without_any_rows(monkeypatch):
    monkeypatch.setattr(statistics, "MIXER", statistics.MIXER + 2)
    with pytest.raises(thinwood.VerificationError, match="target statistics"):
        thinwood.compile(fitted("two classes"))
