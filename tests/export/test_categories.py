"""Categories in exports: how they are passed, which are named, and which are refused."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import thinwood
from support import strangers
from support.strangers import RUNNERS, assert_agrees
from thinwood._files.registry import load_model

rng = np.random.default_rng(0)
WHO = rng.integers(0, 40, 800)
X = pd.DataFrame(
    {
        "mail": [f"pérson{at}@example.org" for at in WHO],
        "account": 7_654_000 + WHO,
        "month": rng.integers(1, 13, 800),
        "a": rng.integers(0, 9, 800) / 4,
    }
)
y = 4.0 * (WHO == 3) + 3 * (X.month == 3) + 2 * (X.month == 12) + X.a
every_format = pytest.mark.parametrize("ending", RUNNERS)


def encoded(encoder, columns, model=None):
    step = make_column_transformer((encoder, columns), ("passthrough", ["a"]), sparse_threshold=0)
    model = model or ensemble.GradientBoostingRegressor(n_estimators=6, random_state=0)
    return make_pipeline(step, model).fit(X, y)


def written(model, path, rows=None):
    """The export, and all that its files hold."""
    if path.suffix == ".onnx":
        pytest.importorskip("onnx")
    files = thinwood.export(model, path, rows).paths
    return RUNNERS[path.suffix](path), b"".join(file.read_bytes() for file in files)


def is_refused(runner, rows):
    if isinstance(runner, strangers.C | strangers.Onnx):
        return np.isnan(runner.predict(rows)).all()
    with pytest.raises(ValueError, match=r"never seen|is missing"):
        runner.predict(rows)
    return True


@pytest.mark.sampled
@every_format
@pytest.mark.parametrize("handle_unknown", ["ignore", "error"])
def test_only_the_categories_that_a_split_needs_are_named(tmp_path, ending, handle_unknown):
    model = encoded(OneHotEncoder(handle_unknown=handle_unknown), ["mail", "account", "month"])
    runner, content = written(model, tmp_path / f"m{ending}")
    names = model[0].get_feature_names_out()
    used = {
        names[at] for tree in model[1].estimators_[:, 0] for at in tree.tree_.feature if at >= 0
    }
    assert {name.rpartition("_")[2] for name in used if "@" in name} == {"pérson3@example.org"}
    for at in set(WHO) - {3}:
        assert f"rson{at}@".encode() not in content
        assert f"{7_654_000 + at}".encode() not in content
        assert np.float64(7_654_000 + at).tobytes() not in content
    assert_agrees(runner, model, X)
    for rows in (X.assign(mail="new"), X.assign(account=7_654_040), X.assign(month=0)):
        if handle_unknown == "error":
            assert is_refused(runner, rows[:9])
        else:
            assert_agrees(runner, model, rows[:9])


@pytest.mark.sampled
@every_format
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_names_no_category_that_it_lumps_with_the_rest(tmp_path, library, ending):
    rows, module = X[["mail", "a"]].replace("é", "e", regex=True), pytest.importorskip(library)
    rows = rows.astype({"mail": "category"})
    rows.loc[::9, "mail"] = np.nan  # for XGBoost, these go the way of the one that matters
    if library == "xgboost":
        model = module.XGBRegressor(n_estimators=2, max_depth=1, enable_categorical=True, n_jobs=1)
    else:
        model = module.LGBMRegressor(n_estimators=2, num_leaves=2, verbose=-1, min_data_per_group=1)
    model.fit(rows, 9.0 * (rows.mail.isna() & (library == "xgboost") | (WHO == 3)))
    runner, content = written(model, tmp_path / f"m{ending}", rows)
    assert content.count(b"@example") <= 3
    assert_agrees(runner, model, rows)


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()], ids=["hot", "ordinal"])
def test_c_takes_a_numbered_category_as_its_number(tmp_path, encoder):
    runner, content = written(model := encoded(encoder, ["month"]), tmp_path / "m.c")
    assert b"CATEGORIES" not in content
    assert_agrees(runner, model, X)
    assert is_refused(runner, X.assign(month=13))


@pytest.mark.sampled
@every_format
@pytest.mark.parametrize("dtype", ["int8", "int32", "int16"])
def test_xgboost_with_numbered_categories_of_any_width(tmp_path, ending, dtype):
    xgboost = pytest.importorskip("xgboost", "3.1")
    rows = X[["month", "a"]].astype({"month": dtype}).astype({"month": "category"})
    model = xgboost.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1).fit(rows, y)
    examples = strangers.plain(rows) if dtype == "int8" else rows
    runner, content = written(model, tmp_path / f"m{ending}", examples)
    assert b"CATEGORIES" not in content
    assert_agrees(runner, model, rows)
    assert_agrees(thinwood.compile(model), model, rows)


@pytest.mark.parametrize(
    ("classes", "no_label"), [([0, 1], -1), (["no", "yes"], ""), ([-1, 1], -2)]
)
def test_onnx_gives_no_answer_for_a_row_that_the_model_refuses(tmp_path, classes, no_label):
    model = encoded(OneHotEncoder(), ["mail"])
    model.steps[-1] = "trees", ensemble.AdaBoostClassifier(n_estimators=3, random_state=0)
    runner, _ = written(model.fit(X, np.take(classes, y > 2)), tmp_path / "m.onnx")
    rows = X[:4].copy()
    rows.loc[1, "mail"], rows.loc[2, "mail"], rows.loc[3, "a"] = "new", np.nan, np.nan
    labels, shares = runner.run(rows)
    assert labels.tolist() == [model.predict(X[:1])[0], *[no_label] * 3]
    assert np.isnan(shares).tolist() == [[False] * 2, *[[True] * 2] * 3]
    with pytest.raises(ValueError, match="refuses 3 rows"):
        load_model(tmp_path / "m.onnx", print).predict(rows)


def test_a_kind_of_gap_that_the_export_cannot_tell_stops_it(tmp_path):
    rows = X.astype({"mail": object})
    rows.loc[WHO == 3, "mail"] = np.nan
    encoder = make_pipeline(
        SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    model = encoded(encoder, ["mail"]).fit(rows, y)
    rows.loc[WHO == 3, "mail"] = None
    with pytest.raises(thinwood.VerificationError, match="'mail' of X holds None"):
        thinwood.export(model, tmp_path / "m.py", rows)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def catboost():
    rows = X[["a"]].assign(member=WHO % 2 == 0)
    model = pytest.importorskip("catboost").CatBoostRegressor(
        5, 0.5, 2, cat_features=["member"], verbose=0, allow_writing_files=False, thread_count=1
    )
    return model.fit(rows, rows.a + 5 * rows.member), rows


@pytest.mark.sampled
@every_format
def test_booleans_are_one_and_zero_for_catboost(tmp_path, catboost, ending):
    model, rows = catboost
    runner, _ = written(model, tmp_path / f"m{ending}", rows)
    assert_agrees(runner, model, rows)
    assert_agrees(runner, model, rows.astype({"member": int}))


def test_catboost_that_was_told_its_categories_is_compiled_for_both_spellings(catboost):
    from thinwood._models.columns import with_categories

    model, rows = catboost
    for told in (rows, rows.astype({"member": int})):
        fast = thinwood.compile(with_categories(model, told))
        assert_agrees(fast, model, rows)
        assert_agrees(fast, model, rows.astype({"member": int}))


def test_the_check_finds_a_category_that_is_spelled_wrongly(catboost, monkeypatch):
    from thinwood._models.catboost import categories

    model, rows = catboost
    step = make_column_transformer(
        (StandardScaler(), ["a"]), remainder="passthrough", verbose_feature_names_out=False
    )
    piped = make_pipeline(step.set_output(transform="pandas").fit(rows), model)
    monkeypatch.setattr(categories, "_as_hashed", str)
    for source in (model, piped):
        with pytest.raises(thinwood.VerificationError, match="compiled predictor differs"):
            thinwood.compile(source)


@every_format
def test_the_check_asks_the_model_itself(tmp_path, ending):
    model = encoded(OneHotEncoder(), ["month"])
    predict = model.predict
    model.predict = lambda rows: predict(rows) + (rows.month == 7).to_numpy()
    with pytest.raises(thinwood.VerificationError, match="export differs"):
        written(model, tmp_path / f"m{ending}")
    assert not list(tmp_path.iterdir())


def test_a_source_that_was_not_run_says_so(tmp_path, monkeypatch):
    model = encoded(OneHotEncoder(), ["mail", "month"])
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "which", lambda _: None)
        with pytest.warns(UserWarning, match="was not run"):
            assert "It was not run." in str(thinwood.export(model, tmp_path / "m.c", X))
    assert_agrees(strangers.C(tmp_path / "m.c"), model, X)


def test_a_category_that_one_member_refuses_is_refused(export):
    rows = X.assign(mail=X.mail.mask(WHO == 5))
    filled = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder())
    members = [("a", encoded(OneHotEncoder(), ["mail"])), ("b", encoded(filled, ["mail"]))]
    model = ensemble.VotingRegressor(members).fit(rows, y)
    runner = export(model, rows, ".py")
    assert_agrees(runner, model, rows)
    with pytest.raises(ValueError, match="never seen"):
        runner.predict(rows.fillna("missing_value"))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("ending", [".py", ".onnx"])
def test_none_passes_an_imputer_that_looks_for_nan(export, ending, output):
    rows = X.assign(mail=X.mail.astype(object).mask(WHO == 3, None))
    filled = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(sparse_output=False))
    model = encoded(filled, ["mail"]).set_output(transform=output).fit(rows, y)
    assert_agrees(export(model, rows, ending), model, rows)


def test_a_record_may_hold_digits_that_the_encoder_was_fitted_on_as_numbers():
    """Beside a nullable column, scikit-learn turns pandas categories of digits into floats."""
    rows = X.astype({"month": str}).astype({"month": "category", "account": "Int64"})
    filled = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    model = encoded(filled, ["month", "account"]).fit(rows, y)
    predicted = thinwood.compile(model).predict(strangers.plain(rows))
    np.testing.assert_allclose(predicted, model.predict(rows))


def test_c_refuses_a_column_with_two_kinds_of_gap(export):
    rows = X.assign(mail=X.mail.astype(object).mask(WHO == 3, None))
    filled = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = encoded(filled, ["mail"]).fit(rows, y)
    assert_agrees(export(model, rows, ".py"), model, rows)
    with pytest.raises(thinwood.ThinwoodError, match="'mail' has None beside NaN"):
        export(model, rows, ".c")
