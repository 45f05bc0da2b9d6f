"""A table reaches the model as pandas would have given it, and the model's own spelling wins."""

import io
import runpy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import thinwood
from support.booster_zoo import cat, lgb, xgb
from thinwood._tables.cells import positions_among

CAT = {"iterations": 12, "depth": 3, "learning_rate": 0.5, "thread_count": 1, "verbose": 0}
CAT |= {"allow_writing_files": False}


def encoding(*steps, column="kind"):
    encode = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((encode, [column]), remainder="passthrough")
    return make_pipeline(columns, RandomForestRegressor(3, random_state=0))


def lightgbm():
    return lgb.LGBMRegressor(n_estimators=9, min_child_samples=2, verbose=-1, n_jobs=1)


def one_hot_hashes(column="kind"):
    return cat.CatBoostRegressor(**CAT, cat_features=[column], one_hot_max_size=20)


MODELS = {
    "encoder": encoding,
    "imputer": lambda: encoding(SimpleImputer(strategy="most_frequent")),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2),
    "lightgbm": lightgbm,
    "vote": lambda: VotingRegressor([("one", lightgbm()), ("other", lightgbm())]),
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1),
    "hashes": one_hot_hashes,
    "statistics": lambda: cat.CatBoostRegressor(**CAT, cat_features=["kind"]),
}
AWKWARD = [" up", "up", "up ", "NA", " NA", "None", "?", "007", "7", "7.0", "a, ", ' "q"', " ", ""]


def make_table(labels, dtype="category", n_rows=140):
    codes = np.arange(n_rows) % len(labels)
    size = np.random.default_rng(0).normal(size=n_rows)
    kinds = pd.Series([labels[code] for code in codes], dtype=dtype)
    return pd.DataFrame({"size": size, "kind": kinds}), 3.0 * codes + size


def predict(run, model, rows, flags=""):
    joblib.dump(model, "model.joblib")
    rows.to_csv("rows.csv", index=False)
    return run(f"predict rows.csv --model model.joblib {flags}")


def assert_predicts(outcome, expected):
    assert outcome.status == 0, outcome.err
    np.testing.assert_allclose(pd.read_csv(io.StringIO(outcome.out)).prediction, expected, 0, 1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_each_spelling_is_a_category_of_its_own(run, name):
    X, y = make_table(AWKWARD)
    model = MODELS[name]().fit(X, y)
    assert_predicts(predict(run, model, X), model.predict(X))


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("known", "written"),
    [
        (["ash", "elm", "oak"], [" ash", " elm", " oak"]),
        ([" ash", " elm", " oak"], ["ash", "elm", "oak"]),
        (["007", "012", "130"], [7, 12, 130]),
        ([7, 12, 130], ["007", "012", "130.0"]),
    ],
)
def test_a_cell_is_tidied_to_the_one_category_that_it_then_matches(run, name, known, written):
    X, y = make_table(known)
    model = MODELS[name]().fit(X, y)
    assert_predicts(predict(run, model, make_table(written)[0]), model.predict(X))


def test_a_twin_that_no_split_tests_is_not_tidied(run):
    X, _ = make_table(["up", " up", "down"], object)
    model = one_hot_hashes().set_params(depth=1, iterations=1).fit(X, X.kind == "up")
    assert model.predict(X)[0] != model.predict(X)[1] == model.predict(X)[2]
    assert_predicts(predict(run, model, X), model.predict(X))


@pytest.mark.parametrize("model", [encoding(column=1), one_hot_hashes(1)])
def test_a_model_without_names_has_its_categories_too(run, model):
    X, y = make_table(["01", "1", "NA"], object)
    model.fit(X.to_numpy(), y)
    assert_predicts(predict(run, model, X), model.predict(X.to_numpy()))


@pytest.mark.parametrize(
    ("labels", "dtype", "steps"),
    [
        (["a", "b", "?"], object, [SimpleImputer(missing_values="?", strategy="constant")]),
        ([0.1, 0.2, 0.7], "float32", []),
        (
            ["A", "B", "C"],
            object,
            [FunctionTransformer(pd.DataFrame.map, kw_args={"func": str.lower})],
        ),
    ],
)
def test_what_reaches_an_encoder(run, labels, dtype, steps):
    X, y = make_table(labels, dtype)
    model = encoding(*steps).fit(X, y)
    assert_predicts(predict(run, model, X), model.predict(X))


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [bool, "category", "boolean", str])
def test_booleans_that_are_hashed(run, dtype):
    X, y = make_table([False, True], dtype)
    model = one_hot_hashes().fit(X, y)
    expected = model.predict(X)
    np.testing.assert_allclose(thinwood.compile(model).predict(X), expected)
    assert_predicts(predict(run, model, X), expected)
    assert run("export model.joblib --data rows.csv -o model.py").status == 0
    answers = runpy.run_path("model.py")["predict"](X.to_dict("records"))
    np.testing.assert_allclose(answers, expected, atol=1e-5)


def test_gaps_are_not_guessed_for_a_model_that_had_a_word_for_them(run):
    X, y = make_table(["a", "b", "filled"], object)
    refused = predict(run, one_hot_hashes().fit(X, y**2), X.replace("filled", np.nan))
    assert (refused.status, "Fill them as in training" in refused.err) == (2, True)


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
def test_a_column_that_is_mostly_new_stops_the_command(run, name):
    X, y = make_table(["ash", "elm", "oak"])
    model = MODELS[name]().fit(X, y)
    X = X.astype({"kind": object})
    refused = predict(run, model, X.assign(kind=X.kind.str.upper()))
    assert (refused.status, "Column 'kind'" in refused.err) == (2, True)
    assert run("predict rows.csv --model model.joblib --allow-unknown kind").status == 0
    assert predict(run, model, X.replace("oak", "yew")).status == 0
    assert predict(run, model, X[:1].assign(kind="yew")).status == 0


@pytest.mark.parametrize("ending", ["joblib", "onnx"])
def test_a_model_that_lists_only_some_categories_notices_another_case(run, ending):
    X, y = make_table(["ash", "elm", "oak", "yew"], object)
    model = one_hot_hashes().fit(X, y)
    joblib.dump(model, "model.joblib")
    thinwood.export(model, "model.onnx", X)
    command = f"predict rows.csv --model model.{ending}"
    X.assign(kind=" " + X.kind).to_csv("rows.csv", index=False)
    assert_predicts(run(command), model.predict(X))
    for rows in (X, X[:2]):
        rows.assign(kind=rows.kind.str.upper()).to_csv("rows.csv", index=False)
        assert "--allow-unknown" in run(command).err


def test_every_command_stops_at_numbered_categories_that_are_new(run):
    X, y = make_table([1, 2, 3])
    joblib.dump(encoding().fit(X, y), "model.joblib")
    X.assign(kind=X.kind.astype(int) * 10, y=y).to_csv("rows.csv", index=False)
    for command in (
        "prune rows.csv --model",
        "compress rows.csv --model",
        "export --data rows.csv",
    ):
        refused = run(f"{command} model.joblib --target y -o small.py")
        assert (refused.status, "--allow-unknown" in refused.err) == (2, True)


@pytest.mark.parametrize("column", ["size", "kind"])
def test_a_needed_column_that_is_wholly_empty_stops_predict(run, column):
    X, y = make_table(["ash", "elm"])
    model = lightgbm().fit(X.assign(unused=np.nan), y * X["size"])
    X = X.assign(unused=np.nan)
    assert_predicts(predict(run, model, X), model.predict(X))
    empty = X.assign(**{column: X[column].mask(X.index >= 0)})
    refused = predict(run, model, empty)
    assert (refused.status, f"columns '{column}'," in refused.err) == (2, True)
    expected = model.predict(empty)
    assert_predicts(predict(run, model, empty, f"--allow-unknown {column}"), expected)
    assert_predicts(predict(run, model, X.assign(**{column: -9}), "--missing -9"), expected)
    assert_predicts(predict(run, model, empty[:2]), expected[:2])


@pytest.mark.parametrize("n_rows", [20, 2000])
@pytest.mark.parametrize("columns", [["size"], ["size", "kind"]])
def test_a_row_of_nothing_but_gaps_gets_its_prediction(run, columns, n_rows):
    X, y = make_table(["ash", "elm", np.nan], n_rows=n_rows)
    X = X.assign(size=X["size"].mask(X.index % 4 == 0)).iloc[8:][columns]
    model = lightgbm().fit(X, y[8:])
    assert_predicts(predict(run, model, X), model.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("separator", [",", ", "])
def test_a_pool_takes_its_training_file_as_pandas_reads_it(run, separator):
    X, y = make_table([" ash", "ash", "elm ", "?"], object)
    text = X.assign(flag=y > 4, y=y).to_csv(index=False).replace(",", separator)
    Path("rows.csv").write_text(text)
    assert run("prune rows.csv --target y --pool forest --pool-size 6 --size 3 -o m").status == 0
    expected = joblib.load("m").predict(pd.read_csv("rows.csv").iloc[:, :-1])
    assert np.abs(expected - y).mean() < 0.3
    assert_predicts(run("predict rows.csv --model m"), expected)


def test_a_vote_of_catboost_models_takes_its_columns_by_name(run):
    X, y = make_table(["NA", "elm", "oak"], object)
    X["age"] = X["size"].to_numpy()[::-1]
    member = cat.CatBoostRegressor(**CAT, cat_features=("kind",), one_hot_max_size=5)
    model = VotingRegressor([("one", member), ("other", member)]).fit(X, y)
    assert_predicts(predict(run, model, X[["age", "kind", "size"]]), model.predict(X))


@pytest.mark.parametrize("cells", [[1, 2, 5], [True, False, True]])
def test_an_imputer_that_was_fitted_on_gaps_takes_a_file_without_any(run, cells):
    X = pd.DataFrame({"count": [*map(float, cells), np.nan] * 9})
    imputer = SimpleImputer(strategy="constant", fill_value=0.5)
    model = make_pipeline(imputer, RandomForestRegressor(3)).fit(X, X["count"].fillna(9))
    assert_predicts(predict(run, model, pd.DataFrame({"count": cells})), model.predict(X[:3]))


def test_the_word_none_is_not_the_gap_none():
    for known in (["None", None], [None, "None"]):
        assert positions_among(["None"], known) == [known.index("None")]


def test_a_short_file_does_not_show_whether_a_padded_cell_is_a_twin(run):
    X, _ = make_table(["up", " up", "down"], object)
    model = one_hot_hashes().set_params(depth=1, iterations=1).fit(X, X.kind == "up")
    assert "has ' up', and the model knows 'up'" in predict(run, model, X[1:3]).err
    assert_predicts(predict(run, model, X[1:3], "--allow-unknown kind"), model.predict(X[1:3]))


def test_a_spelling_that_would_merge_two_cells_is_not_taken(run):
    X, _ = make_table(["up", " up", "up "], object)
    model = one_hot_hashes().set_params(depth=1, iterations=1).fit(X, X.kind == "up ")
    rows = X[X.kind != "up "]
    assert_predicts(predict(run, model, rows, "--allow-unknown kind"), model.predict(rows))


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["encoder", "lightgbm", "hashes"])
def test_a_gap_in_arff_is_the_question_mark_that_the_model_knows(run, name):
    pytest.importorskip("arff")
    X, y = make_table(["?", "n", "y"])
    joblib.dump(model := MODELS[name]().fit(X, y), "model.joblib")
    head = "@relation votes\n@attribute size numeric\n@attribute kind {n,y}\n@data\n"
    Path("rows.arff").write_text(head + X.to_csv(index=False, header=False))
    assert_predicts(run("predict rows.arff --model model.joblib"), model.predict(X))
    thinwood.export(model, "model.onnx", X)
    assert_predicts(run("predict rows.arff --model model.onnx"), model.predict(X))
