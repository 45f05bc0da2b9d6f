"""What a skops file may hold, and what it may not."""

import copy
import gzip
import io
import json
import pickle
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import thinwood
from support import booster_zoo as zoo
from support import native_bytes, save
from thinwood._files.registry import load_model
from thinwood._files.safe_formats import ALLOWED, Skops
from thinwood._models.registry import as_predictor
from thinwood._utils.errors import InputError
from thinwood.learners import C45Classifier, LevenbergMarquardtMLP

skops = pytest.importorskip("skops.io")

X, y = zoo.rows("old", zoo.X), zoo.Y["two"]


def small_forest():
    return ensemble.RandomForestClassifier(2, max_depth=2, random_state=0)


def balanced():
    return pytest.importorskip("imblearn.ensemble").BalancedRandomForestClassifier(2, max_depth=2)


def pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2))
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include=np.number)), (OneHotEncoder(), ["c"])
    )
    return make_pipeline(columns, FunctionTransformer(np.abs), SelectKBest(k=3), small_forest())


MEMBERS = [("near", KNeighborsClassifier()), ("line", LogisticRegression())]
FAMILIES = {
    "extra trees": lambda: ensemble.ExtraTreesRegressor(2, max_depth=2),
    "AdaBoost": lambda: ensemble.AdaBoostClassifier(n_estimators=2),
    "bagged C4.5": lambda: ensemble.BaggingClassifier(C45Classifier(), 2),
    "bagged networks": lambda: ensemble.BaggingClassifier(LevenbergMarquardtMLP(epochs=1), 2),
    "voting": lambda: ensemble.VotingClassifier(MEMBERS),
    "stacking": lambda: ensemble.StackingClassifier(MEMBERS, cv=2),
    "search": lambda: GridSearchCV(small_forest(), {"max_depth": [2]}, cv=KFold(2), scoring="f1"),
    "estimator": lambda: thinwood.PrunedClassifier(
        small_forest(), method=thinwood.methods.EPIC(), size=1
    ),
    "balanced": balanced,
    "pipeline": pipeline,
}


def load(name):
    return load_model(Path(name), pytest.fail)


def assert_survives(model, rows):
    save(model, Path("m.skops"))
    y_pred = as_predictor(load("m.skops")).predict(rows)
    np.testing.assert_array_equal(y_pred, as_predictor(model).predict(rows))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_allowed(run, name):
    assert_survives(FAMILIES[name]().fit(X, y), X)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "kind",
    [
        "xgb dart",
        "xgb forest",
        "bare xgb two",
        "lgb words",
        "bare lgb value",
        "old two",
        "hist two",
    ],
)
def test_every_booster_is_allowed(run, kind):
    assert_survives(thinwood.subset(zoo.fitted(kind), [0, 3]), zoo.rows(kind, zoo.NEW))


def test_what_thinwood_builds_is_allowed(run):
    forest = ensemble.RandomForestClassifier(4, max_depth=4, random_state=0).fit(X, y)
    assert_survives(thinwood.compress(forest, X, y, max_nodes=15).model, X)
    assert_survives(thinwood.subset([forest, forest], [0, 1], [1, 2]), X)


def test_a_pool_with_text_columns_is_allowed(run):
    zoo.X.assign(y=y).to_csv("data.csv", index=False)
    command = "prune data.csv --target y --pool forest --pool-size 3 --size 2 --force -o m.skops"
    assert run(command)[0] == 0
    assert len(run("predict data.csv --model m.skops")[1].split()) == 1 + len(y)


def test_every_method_is_allowed():
    methods = [getattr(thinwood.methods, name) for name in thinwood.methods.__all__]
    concrete = [
        f"{kind.__module__}.{kind.__name__}"
        for kind in methods
        if isinstance(kind, type) and issubclass(kind, thinwood.methods.Method)
        if not kind.__abstractmethods__
    ]
    assert len(concrete) > 10
    assert set(concrete) <= ALLOWED


def test_the_same_model_gives_the_same_bytes():
    forest, write = small_forest().fit(X, y), Skops().dump
    first, second = copy.deepcopy(forest), copy.deepcopy(forest)
    assert write(first) == write(second)


def test_any_other_type_is_refused_by_name_both_ways(run):
    model = make_pipeline(FunctionTransformer(copy.copy), small_forest()).fit(X, y)
    skops.dump(model, "theirs")
    with pytest.raises(InputError, match=r"holds 'copy\.copy'"):
        load("theirs")
    with pytest.raises(InputError, match=r"holds 'copy\.copy'.*\.joblib"):
        save(model, Path("ours.skops"))
    assert not Path("ours.skops").exists()


class MakesAFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("unpickled"),)


@pytest.mark.parametrize(
    "name",
    ["m.skops", "m.SKOPS", "m.skops.gz", "m.json", "m.txt.xz", "m.onnx", "m.bin", "m.pkl.cbm"],
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_pickle_under_the_name_of_another_format_is_not_run(run, name, compress):
    Path(name).write_bytes(compress(pickle.dumps(MakesAFolder())))
    with pytest.raises(InputError, match="is a pickle"):
        load(name)
    assert not Path("unpickled").exists()


def edit_tree(tree, field, value):
    state = tree.__getstate__()
    state["nodes"] = state["nodes"].copy()
    state["nodes"][field][0] = value
    tree.__setstate__(state)


@pytest.mark.parametrize("fault", ["far child", "loop", "far feature"])
@pytest.mark.parametrize("kind", ["forest", "old two", "hist two", "C4.5"])
def test_a_tree_that_would_crash_predict_is_refused(run, kind, fault):
    value, is_feature = 0 if fault == "loop" else 10**6, fault == "far feature"
    if kind == "C4.5":
        model = C45Classifier().fit(X, y)
        (model.tree_.feature if is_feature else model.tree_.first_child)[0] = value
    elif kind == "hist two":
        model = copy.deepcopy(zoo.fitted(kind))
        model._predictors[-1][0].nodes["feature_idx" if is_feature else "right"][0] = value
    else:
        model = small_forest().fit(X, y) if kind == "forest" else copy.deepcopy(zoo.fitted(kind))
        tree = np.ravel(np.array(list(model.estimators_)[-1:], object))[0].tree_
        edit_tree(tree, "feature" if is_feature else "right_child", value)
    skops.dump(make_pipeline("passthrough", model), "m.skops")
    with pytest.raises(InputError, match=r"m\.skops is damaged"):
        load("m.skops")


@pytest.mark.parametrize(
    ("field", "value"), [("right_children", 10**6), ("left_children", 0), ("split_indices", 99)]
)
def test_so_is_one_in_xgboosts_own_file(run, field, value):
    document = json.loads(native_bytes(zoo.fitted("xgb two"), "json"))
    document["learner"]["gradient_booster"]["model"]["trees"][1][field][0] = value
    Path("m.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"m\.json is damaged"):
        load("m.json")


@pytest.mark.parametrize("field", ["left_child", "split_feature"])
def test_so_is_one_of_lightgbms_before_the_library_has_it(run, field, monkeypatch):
    def damaged(text):
        return re.sub(rf"{field}=-?\d+", f"{field}=999999", text, count=1)

    Path("m.txt").write_text(damaged(native_bytes(zoo.fitted("lgb two"), "txt").decode()))
    with (
        ZipFile(io.BytesIO(skops.dumps(zoo.fitted("lgb two")))) as old,
        ZipFile("m.skops", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(
                name, damaged(old.read(name).decode()) if name == "schema.json" else old.read(name)
            )
    monkeypatch.delattr(zoo.lgb, "Booster")
    monkeypatch.delattr(skops, "load")
    for name in ("m.txt", "m.skops"):
        with pytest.raises(InputError, match=f"{name} is damaged"):
            load(name)
