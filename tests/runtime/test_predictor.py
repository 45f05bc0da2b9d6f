"""What `compile` takes, what it refuses, and where it can run."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import booster_zoo as zoo
from support import make_rows
from thinwood._runtime.native import packing

X, y, NEW, _ = make_rows(3)
FRAME = pd.DataFrame(X).add_prefix("x")
FOREST = ensemble.RandomForestClassifier(20, random_state=0).fit(X, y)
NAMED = ensemble.RandomForestClassifier(3, random_state=0).fit(FRAME, y)


@pytest.fixture(scope="module")
def fast():
    return thinwood.compile(FOREST)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(np.int8),
        lambda rows: rows.astype(object),
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        sparse.coo_array,
    ],
)
def test_rows_in_any_form(fast, form):
    rows = NEW.round()
    np.testing.assert_array_equal(fast.predict_proba(form(rows)), FOREST.predict_proba(rows))


def test_no_rows_give_no_predictions(fast):
    assert fast.predict_proba(NEW[:0]).shape == (0, 3)
    assert thinwood.compile(FOREST, 0.9).predict(NEW[:0]).shape == (0,)


def with_cell(value):
    rows = NEW.copy()
    rows[7, 2] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW[:, :3], r"shape \(300, 3\)"),
        (np.hstack([NEW, NEW]), "takes .rows, 8."),
        (NEW[0], "single row"),
        (NEW[None], "shape"),
        (None, "shape"),
        (sparse.csr_array(NEW[:, :3]), "shape"),
        (NEW.astype(str), "numbers are needed"),
        (NEW * 1j, "numbers are needed"),
        ([[1] * 8, [1]], "not a table"),
        (np.ma.masked_less(NEW, 0), "masked"),
        (with_cell(np.inf), "Row 7 .* infinity"),
        (with_cell(1e300), "too large for float32"),
    ],
)
def test_bad_rows_are_refused(fast, rows, message):
    with pytest.raises(ValueError, match=message):
        fast.predict(rows)


def test_missing_values_are_refused_where_the_source_refuses_them():
    model = ensemble.GradientBoostingClassifier(n_estimators=2).fit(X, y)
    with pytest.raises(ValueError, match=r"Row 7 .* NaN"):
        thinwood.compile(model).predict(with_cell(np.nan))


def test_column_names_are_checked():
    fast = thinwood.compile(NAMED)
    with pytest.raises(ValueError, match="another order"):
        fast.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match="lacks the columns 'x3'"):
        fast.predict(FRAME.rename(columns={"x3": "z"}))
    # LightGBM itself would take these without a word.
    with pytest.raises(ValueError, match="another order"):
        thinwood.compile(zoo.fitted("bare lgb value")).predict(zoo.NEW.iloc[:, [1, 0, 2, 3]])


def test_categories_are_matched_by_label_or_refused():
    odd = zoo.NEW.assign(kind=zoo.NEW.kind.cat.rename_categories({"u": "new"}))
    for kind in ("lgb value", "hist value"):
        model = zoo.fitted(kind)
        np.testing.assert_allclose(thinwood.compile(model).predict(odd), model.predict(odd))
    fast = thinwood.compile(zoo.fitted("xgb value"))
    with pytest.raises(ValueError, match="never saw: 'new'"):
        fast.predict(odd)
    with pytest.raises(ValueError, match="holds int64"):
        fast.predict(zoo.NEW.assign(kind=1))
    with pytest.raises(ValueError, match="'b' has the type category"):
        fast.predict(zoo.NEW.astype({"b": "category"}))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (KNeighborsClassifier().fit(X, y), "KNeighborsClassifier"),
        (ensemble.BaggingClassifier(KNeighborsClassifier(), 2).fit(X, y), "KNeighborsClassifier"),
        (
            ensemble.StackingClassifier([("a", NAMED)], FOREST, cv="prefit").fit(FRAME, y),
            "Stacking",
        ),
        ([FOREST, KNeighborsClassifier().fit(X, y)], "KNeighborsClassifier"),
        (ensemble.RandomForestRegressor(2).fit(X, X[:, :2]), "2 targets"),
        (ensemble.RandomForestRegressor(), "not fitted"),
        (zoo.xgb.XGBRegressor(**zoo.XGB, missing=0).fit(zoo.X, zoo.Y["two"]), "missing=0"),
        (
            ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(
                np.array([["a"], [None]] * 9), range(18)
            ),
            "None as a category",
        ),
        (zoo.lgb.LGBMRegressor(**zoo.LGB, linear_tree=True).fit(X, y), "linear trees"),
        (type("Mine", (ensemble.RandomForestClassifier,), {})(2).fit(X, y), "Mine"),
    ],
)
def test_other_models_are_refused_by_name(model, name):
    with pytest.raises((TypeError, ValueError), match=name):
        thinwood.compile(model)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("children_left", 10**6),
        ("children_left", 0),
        ("children_right", -5),
        ("children_right", 1),
        ("feature", 8),
        ("feature", -1),
    ],
)
def test_a_damaged_forest_is_refused_before_anything_walks_it(field, value):
    forest = copy.deepcopy(FOREST)
    getattr(forest.estimators_[4].tree_, field)[0] = value
    with pytest.raises(ValueError, match="damaged"):
        thinwood.compile(forest)


def test_a_leaf_that_scikit_learn_would_follow_is_refused():
    forest = copy.deepcopy(FOREST)
    forest.estimators_[0].tree_.children_left[-1] = -(10**12)
    with pytest.raises(ValueError, match="damaged"):
        thinwood.compile(forest)


@pytest.mark.parametrize("kind", [zoo.lgb.LGBMRegressor, ensemble.HistGradientBoostingRegressor])
def test_numbered_categories_that_come_as_text_are_refused(kind):
    rows = pd.DataFrame({"z": pd.Categorical([10, 20, 30] * 30)})
    with pytest.raises(ValueError, match="Column 'z'"):
        thinwood.compile(kind().fit(rows, rows.z == 20)).predict(rows.astype(str))


@pytest.mark.parametrize(("field", "value"), [("left", 0), ("right", 10**6), ("feature_idx", 99)])
def test_a_damaged_booster_is_refused(field, value):
    model = copy.deepcopy(zoo.fitted("hist value"))
    model._predictors[1][0].nodes[field][0] = value
    with pytest.raises(ValueError, match="damaged"):
        thinwood.compile(model)


def test_a_wrong_reading_is_caught(monkeypatch):
    monkeypatch.setattr(packing, "rounded_down", lambda thresholds: thresholds.astype(np.float32))
    with pytest.raises(ValueError, match="differs from this RandomForestClassifier"):
        thinwood.compile(FOREST)


def test_threads_change_nothing():
    rows = np.tile(NEW, (50, 1))  # enough to be shared out
    wanted = FOREST.predict_proba(rows)
    alone, shared = (thinwood.compile(FOREST, 0.9, n_jobs) for n_jobs in (1, 3))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(shared.predict_proba, (rows[start:] for start in range(12))))
    for start, answer in enumerate(answers):
        np.testing.assert_array_equal(answer, wanted[start:])
    np.testing.assert_array_equal(shared.polling(rows).polled, alone.polling(rows).polled)
    rows[11_500, 0] = np.inf
    with pytest.raises(ValueError, match="Row 11,500"):
        shared.predict(rows)


def test_it_outlives_its_source_and_can_be_pickled():
    forest = copy.deepcopy(FOREST)
    fast = thinwood.compile(forest, confidence=1)
    forest.fit(X[:50], y[:50] == 0)
    for compiled in (fast, pickle.loads(pickle.dumps(fast))):
        np.testing.assert_array_equal(compiled.predict(NEW), FOREST.predict(NEW))
        assert compiled.polling(NEW).mean_polled < 20


@pytest.mark.parametrize("step", [PCA(3), StandardScaler()])
def test_fitting_its_pipeline_again_changes_nothing(step):
    model = make_pipeline(step, ensemble.RandomForestClassifier(5, random_state=0)).fit(X, y)
    rows = NEW.astype(np.float32)  # which go through the scaler too
    fast, wanted = thinwood.compile(model), model.predict_proba(rows)
    model.fit(X[:, ::-1] * 3 + 1, y)
    np.testing.assert_array_equal(fast.predict_proba(rows), wanted)


_WITHOUT_A_DISK = """
import errno, os, sys
import thinwood
assert not {"numba", "numpy"} & set(sys.modules)

def read_only(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes and arguments[0] != os.devnull) or event in ("os.mkdir", "os.rename"):
        raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(read_only)
from sklearn.tree import DecisionTreeRegressor
tree = DecisionTreeRegressor().fit([[0], [1]], [5, 7])
print(thinwood.compile(tree).predict([[1]]))
"""


@pytest.mark.slow
def test_it_runs_where_nothing_can_be_written():
    """Permissions do not bind root, so every write is made to fail as it would there."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "NUMBA_OPT": "0"}
    done = subprocess.run(
        [sys.executable, "-c", _WITHOUT_A_DISK], capture_output=True, text=True, env=environment
    )
    assert done.stdout == "[7.]\n", done.stderr
