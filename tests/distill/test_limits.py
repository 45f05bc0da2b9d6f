"""Limits on comparisons and on columns, and budgets for a processor."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import thinwood
from support import chips, strangers, targets
from support.booster_zoo import cat, lgb, xgb
from thinwood._models.editing import estimators_within

pytestmark = pytest.mark.usefixtures("hasty")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(1400, 6)), columns=list("abcdef"))
TABLE["town"] = pd.Categorical(RNG.choice(list("uvwxy"), 1400))
SCORE = 2 * TABLE.b + 2 * np.abs(TABLE.e) + 3 * TABLE.town.isin(["u", "x"]) + TABLE.a / 3 - 2.8
ALL, NEW = TABLE[:800], TABLE[800:]
X, X_NEW = ALL.drop(columns="town"), NEW.drop(columns="town")
y, y_new = (SCORE[:800] > 0).to_numpy(int), (SCORE[800:] > 0).to_numpy(int)
three = np.digitize(SCORE[:800], [-1, 1])


def forest():
    return ensemble.RandomForestClassifier(24, random_state=0)


def encoded(*steps):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["town"]), remainder=StandardScaler()
    )
    return make_pipeline(columns, *steps)


FOREST = forest().fit(X, y)
CAT = {"iterations": 30, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
TEACHERS = {
    "forest": lambda: encoded(forest()),
    "calibrated": lambda: CalibratedClassifierCV(encoded(forest()), cv=2),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=20),
    "stumps": lambda: encoded(ensemble.GradientBoostingClassifier(n_estimators=40, max_depth=1)),
    "lightgbm": lambda: lgb.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    "xgboost": lambda: xgb.XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1),
    "catboost": lambda: cat.CatBoostClassifier(cat_features=["town"], **CAT),
    "unfoldable": lambda: encoded(PCA(), forest()),
    "neighbours": lambda: encoded(KNeighborsClassifier(15)),
}


def longest_paths(model):
    """The comparisons of scikit-learn's trees, read from the library itself."""
    if hasattr(model, "_predictors"):
        return sum(tree.get_max_depth() for trees in model._predictors for tree in trees)
    return sum(part.get_depth() for part in estimators_within(model) if hasattr(part, "tree_"))


@pytest.mark.sampled
@pytest.mark.parametrize("limit", [1, 7, 30])
@pytest.mark.parametrize("labels", [y, three])
def test_trees_keep_within_the_comparisons(limit, labels):
    result = thinwood.compress(forest().fit(X, labels), X, labels, max_comparisons=limit)
    assert 0.6 * limit <= longest_paths(result.model) <= limit
    assert result.to_dict()["after"]["comparisons"] == longest_paths(result.model)


def test_comparisons_are_spent_better_than_on_the_forests_trees():
    small = thinwood.compress(FOREST, X, y, max_comparisons=20, max_nodes=200).model
    pruned = thinwood.prune(FOREST, X, y, max_comparisons=50).model
    assert 20 < longest_paths(pruned) <= 50
    assert small.score(X_NEW, y_new) > pruned.score(X_NEW, y_new)


@pytest.mark.sampled
@pytest.mark.parametrize("name", TEACHERS)
def test_any_teacher_keeps_within_both_limits(tmp_path, name):
    model = TEACHERS[name]().fit(ALL, y)
    result = thinwood.compress(model, ALL, y, max_features=3, max_comparisons=24, student="trees")
    assert result.features == ["b", "e", "town"]
    noisy = NEW.assign(**{column: RNG.normal(size=600) for column in "acdf"})
    np.testing.assert_array_equal(
        result.model.predict_proba(noisy), result.model.predict_proba(NEW)
    )
    assert np.mean(result.model.predict(NEW) == y_new) > 0.86
    export = thinwood.export(result.model, tmp_path / "m.py", ALL)
    assert export.comparisons <= 24
    assert list(runpy.run_path(export.paths[0])["COLUMNS"]) == result.features


def test_stumps_stay_stumps():
    model = TEACHERS["stumps"]().fit(ALL, y)
    small = thinwood.compress(model, ALL, max_features=3, max_comparisons=10).model
    assert max(tree.get_depth() for tree in small[-1].estimators_.ravel()) == 1


def test_a_network_keeps_within_both_limits():
    model = TEACHERS["forest"]().fit(ALL, y)
    result = thinwood.compress(model, ALL, y, max_features=3, max_comparisons=90, student="network")
    layers = next(
        part for part in estimators_within(result.model) if hasattr(part, "coefs_")
    ).coefs_
    assert 60 < sum(weights.size for weights in layers) <= 90
    assert result.features == ["b", "e", "town"]


@pytest.fixture(scope="module")
def few():
    return thinwood.compress(TEACHERS["forest"]().fit(ALL, y), ALL, y, max_features=3, max_nodes=90)


@pytest.mark.slow
def test_the_compiled_model_asks_only_for_its_columns(few):
    fast, expected = thinwood.compile(pickle.loads(pickle.dumps(few.model))), few.model.predict(NEW)
    rows = NEW[few.features]
    for given in (NEW, rows, rows.to_dict("records"), rows.astype({"b": "Float64"})):
        np.testing.assert_array_equal(fast.predict(given), expected)
    assert fast.predict(rows[:1]) == expected[0]
    with pytest.raises(ValueError, match="'e'"):
        fast.predict(rows.drop(columns="e"))


@pytest.mark.sampled
@pytest.mark.parametrize("target", [".py", ".c", ".onnx", ".mjs", ".go", "sqlite"])
def test_exports_ask_only_for_its_columns(tmp_path, few, target):
    served = targets.exported(few.model, tmp_path, target, ALL)
    shares = served.predict_proba(NEW[few.features])
    np.testing.assert_allclose(shares, few.model.predict_proba(NEW), atol=1e-5)


def test_columns_without_names(tmp_path):
    rows, new = X.to_numpy(), X_NEW.to_numpy()
    result = thinwood.compress(forest().fit(rows, y), rows, y, max_features=2, max_nodes=60)
    assert result.features == [1, 4]
    expected = result.model.predict_proba(new)
    for given in (new, new[:, [1, 4]], new[:, [1, 4]].tolist()):
        np.testing.assert_allclose(thinwood.compile(result.model).predict_proba(given), expected)
    export = thinwood.export(result.model, tmp_path / "m.c", rows[:, [1, 4]])
    np.testing.assert_allclose(
        strangers.C(export.paths[0]).predict_proba(new[:, [1, 4]]), expected, atol=1e-5
    )


def test_a_later_result_takes_whole_rows_again(tmp_path, few):
    smaller = thinwood.compress(few.model, ALL, max_nodes=5).model
    assert "M_N_COLUMNS 7" in thinwood.export(smaller, tmp_path / "m.h", ALL).paths[0].read_text()


@pytest.mark.slow
def test_a_processor_limits_the_bytes_by_itself():
    options = {"format": "c", "cpu": "avr", "input_type": "int16", "max_comparisons": 50}
    assert thinwood.compress(FOREST, X, y, **options).to_dict()["max_bytes"] == 32_000


def test_other_models_keep_their_whole_rows(tmp_path):
    result = thinwood.compress(FOREST, X, y, max_nodes=3)
    assert result.features == ["b"]
    assert (
        "M_N_COLUMNS 6" in thinwood.export(result.model, tmp_path / "m.h", X).paths[0].read_text()
    )


@pytest.mark.slow
def test_the_summary_and_the_report_show_the_columns(few):
    assert "It reads the columns 'b', 'e', 'town'." in str(few)
    assert 'id="by-columns"' in few.report()
    scores = {count: curve.kept[0, 0] for count, curve in few._by_columns.items()}
    assert list(scores) == [1, 2, 3, 6, 7]
    assert scores[1] + 0.1 < scores[3] == few.to_dict()["scores"]["accuracy"]["kept"]


@pytest.mark.slow
def test_limits_combine_with_a_tolerance():
    loose = thinwood.compress(FOREST, X, y, max_features=2, max_comparisons=40, tolerance=0.05)
    assert (len(loose.features), loose.to_dict()["failures"]) == (2, [])
    assert longest_paths(loose.model) <= 40
    tight = thinwood.compress(FOREST, X, y, max_features=1, max_comparisons=1, tolerance=0.001)
    assert "not shown to meet the tolerance" in tight.verdict


@pytest.mark.sampled
@pytest.mark.parametrize("cpu", chips.COMPILERS)
@pytest.mark.parametrize(
    ("call", "budget", "input_type", "options"),
    [
        (thinwood.compress, 2000, "int16", {}),
        (thinwood.compress, 2600, "int8", {"student": "network"}),
        (thinwood.compress, 9000, None, {"max_comparisons": 60, "max_features": 5}),
        (thinwood.prune, 7000, "int16", {}),
    ],
)
def test_a_budget_links_within_its_bytes(tmp_path, cpu, call, budget, input_type, options):
    rows, shared = X.astype(np.float32), {"max_bytes": budget, "cpu": cpu, "input_type": input_type}
    result = call(FOREST, rows, y, format="c", **shared, **options)
    export = thinwood.export(result.model, tmp_path / "model.c", rows, **shared)
    assert chips.flash(tmp_path, cpu, chips.sources_for(export))[0] <= export.bytes <= budget
    assert result.to_dict()["export"]["bytes"] == export.bytes
    assert "bytes of flash" in " ".join(result.to_dict()["notes"])


def test_the_rounded_model_is_scored(tmp_path):
    """Eight bits cannot follow stripes this narrow, and the scores must show it."""
    rows = np.random.default_rng(1).random((6000, 1)) ** 6
    labels = (np.log(rows[:, 0]) % 4 > 2).astype(int)
    train, test = (rows[:3000], labels[:3000]), (rows[3000:], labels[3000:])
    options = {"format": "c", "input_type": "int8", "max_nodes": 100, "validation": test}
    result = thinwood.compress(forest().fit(*train), *train, **options)
    with pytest.warns(UserWarning, match="Rounding changes the model much"):
        export = thinwood.export(result.model, tmp_path / "m.c", train[0], input_type="int8")
    shipped = np.mean(strangers.C(export.paths[0]).run(test[0])[:, -1] == test[1])
    assert shipped + 0.05 < result.model.score(*test)
    assert result.to_dict()["scores"]["accuracy"]["kept"] == pytest.approx(shipped, abs=0.001)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (thinwood.compress, {"max_comparisons": 0}, "max_comparisons"),
        (thinwood.compress, {"max_features": 1.5}, "max_features"),
        (thinwood.compress, {"cpu": "avr"}, "format='c'"),
        (thinwood.compress, {"max_comparisons": 3, "student": "network"}, r"needs \d+"),
        (
            thinwood.compress,
            {"max_bytes": 2000, "format": "c", "cpu": "cortex-m0"},
            r"needs [\d,]+ bytes",
        ),
        (thinwood.prune, {"max_comparisons": 3}, r"needs \d+ comparisons"),
        (thinwood.prune, {"max_comparisons": 30, "size": 2}, "both set the size"),
    ],
)
def test_mistakes(call, options, message):
    with pytest.raises(thinwood.ThinwoodError, match=message):
        call(FOREST, X, y, **options)


def test_each_class_of_a_booster_needs_a_comparison():
    model = ensemble.GradientBoostingClassifier(n_estimators=5).fit(X, three)
    with pytest.raises(ValueError, match="needs 3"):
        thinwood.compress(model, X, max_comparisons=2)
    assert (
        longest_paths(thinwood.compress(model, X, max_comparisons=10).model.estimators_.tolist())
        <= 10
    )
