"""Pipelines as people build them, from one command to the next."""

import warnings
from itertools import cycle
from operator import methodcaller

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

RNG = np.random.default_rng(0)
X = pd.DataFrame({"doors": RNG.choice(["2", "4", "5+"], 200), "age": RNG.normal(size=200).round(3)})
y = ((X.doors == "2") ^ (X.age > 0)).astype(int)


def columns(text=None, numbers="passthrough"):
    return make_column_transformer((text or OrdinalEncoder(), ["doors"]), (numbers, ["age"]))


def nameless():
    return FunctionTransformer(np.asarray)


def filler():
    return SimpleImputer(strategy="most_frequent")


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")  # a misread column would pass in silence


def encoding(column):
    return make_column_transformer((one_hot(), [column]), remainder="passthrough")


def small_forest():
    return RandomForestClassifier(10, random_state=0)


def predicted(run, model, rows, options=""):
    joblib.dump(model, "model")
    rows.to_csv("new.csv", index=False)
    done = run(f"predict new.csv --model model {options}")
    assert done.status == 0, done.err
    return list(map(int, done.out.split()[1:])), done.err


SHAPES = {
    "encoded later": lambda forest: [columns(filler()), encoding(0), forest],
    "encoded later, by name": lambda forest: [
        columns(filler()).set_output(transform="pandas"),
        encoding("simpleimputer__doors"),
        forest,
    ],
    "encoded in a union": lambda forest: [
        columns(make_pipeline(filler(), make_union(one_hot()))),
        forest,
    ],
    "renamed": lambda forest: [
        columns(
            make_pipeline(
                FunctionTransformer(methodcaller("add_prefix", "a_")), filler(), one_hot()
            )
        ),
        forest,
    ],
    "function first": lambda forest: [
        FunctionTransformer(methodcaller("assign", k=1)),
        encoding("doors"),
        forest,
    ],
    "plain": lambda forest: [columns(), forest],
    "one-hot": lambda forest: [columns(OneHotEncoder()), forest],
    "nested model": lambda forest: [columns(), make_pipeline(StandardScaler(), forest)],
    "nested steps": lambda forest: [make_pipeline(columns(), nameless()), "passthrough", forest],
    "nameless numbers": lambda forest: [columns(numbers=nameless()), forest],
    "nameless text": lambda forest: [
        columns(
            make_pipeline(
                nameless(), make_pipeline(SimpleImputer(strategy="constant"), OrdinalEncoder())
            )
        ),
        forest,
    ],
    "union": lambda forest: [columns(), make_union(nameless(), StandardScaler()), forest],
    "search": lambda forest: [columns(), GridSearchCV(forest, {"max_depth": [None]}, cv=2)],
}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("shape", "kind"), list(zip(SHAPES, cycle([RandomForestClassifier, RandomForestRegressor])))
)
def test_what_a_command_saves_predicts_from_the_raw_file(run, shape, kind):
    joblib.dump(make_pipeline(*SHAPES[shape](kind(20, random_state=0))).fit(X, y), "whole")
    X.assign(y=y).to_csv("data.csv", index=False)
    new = X[X.doors != "5+"]  # which look like numbers
    new.to_csv("new.csv", index=False)
    for command in ("prune --size 5", "compress --max-nodes 40"):
        done = run(f"{command} data.csv --target y --model whole -o small")
        assert done.status == 0, done.err
        printed = run("predict new.csv --model small").out.split()[1:]
        assert list(map(float, printed)) == pytest.approx(joblib.load("small").predict(new))


def test_columns_that_a_function_swaps_keep_their_own_spelling(run):
    rows = pd.DataFrame({"a": np.where(y, "1", "2"), "b": np.where(X.age > 0, "01", "02")})
    model = make_pipeline(FunctionTransformer(np.fliplr), one_hot(), small_forest()).fit(rows, y)
    assert predicted(run, model, rows)[0] == y.tolist()


def test_text_that_cannot_be_traced_gets_a_caution_that_the_flag_settles(run):
    model = make_pipeline(nameless(), encoding(0), small_forest()).fit(X, y)
    new = X[X.doors != "5+"]
    assert predicted(run, model, new, "--text doors") == (model.predict(new).tolist(), "")
    assert "Caution: read 'doors' as numbers" in run("predict new.csv --model model").err


def booster(library):
    module = pytest.importorskip(library)
    if library == "lightgbm":
        return module.LGBMClassifier(n_estimators=9, verbose=-1)
    return module.XGBClassifier(n_estimators=9, enable_categorical=True)


FLAG_TAKERS = {
    "lightgbm": lambda: booster("lightgbm"),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=9),
    "one-hot": lambda: make_pipeline(encoding("flag"), small_forest()),
}


@pytest.mark.sampled
@pytest.mark.parametrize("gaps_in_training", [False, True])
@pytest.mark.parametrize("taker", FLAG_TAKERS)
def test_true_and_false_stay_categories_beside_gaps(run, taker, gaps_in_training):
    whole = pd.DataFrame({"flag": y == 1, "age": X.age})
    gappy = whole.assign(flag=whole.flag.astype(object).mask(X.index % 9 == 0))
    typed = {"flag": object if taker == "one-hot" else pd.CategoricalDtype([False, True])}
    model = FLAG_TAKERS[taker]().fit((gappy if gaps_in_training else whole).astype(typed), y)
    for rows in (whole, gappy):
        assert predicted(run, model, rows)[0] == model.predict(rows.astype(typed)).tolist()


@pytest.mark.sampled
@pytest.mark.parametrize("codes", [["2", "4", "7"], [20, 40, 70]])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_pandas_categories_that_pass_through_a_pipeline(run, library, codes):
    rows = X.assign(doors=pd.Categorical(X.doors).rename_categories(codes))
    scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    model = make_pipeline(scale.set_output(transform="pandas"), booster(library)).fit(rows, y)
    new = rows[rows.doors != codes[1]]
    assert predicted(run, model, new)[0] == model.predict(new).tolist()


def test_a_booster_fitted_on_numbers_held_as_objects_is_compiled(run):
    rows = X.assign(flag=X.age > 0)
    encode = make_column_transformer((OrdinalEncoder(), ["doors"]), remainder="passthrough")
    boosted = HistGradientBoostingClassifier(max_iter=9, categorical_features=[0])
    model = make_pipeline(encode, boosted).fit(rows, y)
    assert predicted(run, model, rows, "--confidence 1")[0] == model.predict(rows).tolist()


@pytest.mark.parametrize("taker", FLAG_TAKERS)
def test_text_is_refused_where_the_categories_are_numbers(run, taker):
    rows = pd.DataFrame({"flag": pd.Categorical(y * 20), "age": X.age})
    model = FLAG_TAKERS[taker]().fit(rows, y)
    assert predicted(run, model, rows)[0] == y.tolist()
    rows.assign(flag=["other"] * 5 + list(y * 20)[5:]).to_csv("odd.csv", index=False)
    for command in ("predict odd.csv --model model", "predict new.csv --model model --text flag"):
        assert "the model's categories are numbers" in run(command).err
    assert run("predict odd.csv --model model --missing other").status == 0


def test_a_models_warning_is_shown_once(run):
    rows = X.assign(age=np.nan)
    with warnings.catch_warnings(action="ignore"):
        joblib.dump(make_pipeline(columns(), SimpleImputer(), small_forest()).fit(rows, y), "whole")
    rows.assign(y=y).to_csv("data.csv", index=False)
    with warnings.catch_warnings(action="always"):
        done = run("prune data.csv --target y --model whole --size 3 -o small")
    assert (done.status, done.err.count("warning: Skipping features")) == (0, 1)


@pytest.mark.parametrize("command", ["predict", "prune --target y --size 3 -o small"])
def test_an_unfitted_model_is_not_blamed_on_the_rows(run, command):
    joblib.dump(make_pipeline(columns(), small_forest()), "whole")
    X.assign(y=y).to_csv("data.csv", index=False)
    assert run(f"{command} data.csv --model whole").err.endswith("Call its fit method first.\n")


@pytest.mark.parametrize(
    ("target", "labels", "message"),
    [
        ("age", y, "'age' is one of the model's inputs"),
        ("y", np.where(y, "yes", "no"), "as the class that stood for it in training"),
        ("y", y + 1, "drop those rows"),
    ],
)
def test_a_wrong_target_is_told_apart_from_wrong_labels(run, target, labels, message):
    joblib.dump(make_pipeline(columns(), small_forest()).fit(X, y), "whole")
    X.assign(y=labels).to_csv("data.csv", index=False)
    assert message in run(f"prune data.csv --target {target} --model whole -o small").err
