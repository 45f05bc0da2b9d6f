"""Pipelines as people build them, from one command to the next."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from thinwood._models.inputs import text_columns

RNG = np.random.default_rng(0)
X = pd.DataFrame({"doors": RNG.choice(["2", "4", "5+"], 200), "age": RNG.normal(size=200).round(3)})
y = ((X.doors == "2") ^ (X.age > 0)).astype(int)


def columns(text=None, numbers="passthrough"):
    return make_column_transformer((text or OrdinalEncoder(), ["doors"]), (numbers, ["age"]))


def nameless():
    return FunctionTransformer(np.asarray)


SHAPES = {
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


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize("shape", SHAPES)
def test_what_a_command_saves_predicts_from_the_raw_file(run, shape, kind):
    joblib.dump(make_pipeline(*SHAPES[shape](kind(20, random_state=0))).fit(X, y), "whole")
    X.assign(y=y).to_csv("data.csv", index=False)
    new = X[X.doors != "5+"]  # which look like numbers
    new.to_csv("new.csv", index=False)
    for command in ("prune --size 5", "compress --max-nodes 40"):
        done = run(f"{command} data.csv --target y --model whole -o small")
        assert done.status == 0, done.err
        said = run("predict new.csv --model small").out.split()[1:]
        assert list(map(float, said)) == pytest.approx(joblib.load("small").predict(new))


def all_but_first(table):
    return table.to_numpy()[:, 1:]


def test_categories_are_not_credited_to_a_column_that_was_dropped():
    chain = make_pipeline(FunctionTransformer(all_but_first), OrdinalEncoder())
    assert text_columns(chain.fit(X[["age", "doors"]])) == {}
