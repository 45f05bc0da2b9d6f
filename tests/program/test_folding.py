"""Whole pipelines, folded into their splits, answer as they do with their steps."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

import thinwood
from support.strangers import RUNNERS, assert_agrees, plain
from thinwood._models.registry import parse
from thinwood._program.folding import fold

NUMBERS, WORDS = ["age", "pay", "debt"], ["job", "town"]
pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")


def make_rows(seed, n_rows=400):
    """Whole numbers, so that new rows fall on thresholds; and all are float32 numbers."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(0, 200, n_rows),
            "pay": np.where(rng.random(n_rows) < 0.15, np.nan, rng.integers(-40, 40, n_rows) / 4),
            "debt": rng.choice([-1.0, 0, 0, 2, 3, 5, 8], n_rows),
            "job": rng.choice(np.array(["baker", "cook", "?", "vet", np.nan], object), n_rows),
            "town": [f"t{at}" for at in rng.geometric(0.2, n_rows).clip(0, 14 + 9 * seed)],
            "floor": rng.choice([1, 2, 30, 7 + seed], n_rows),
            "owns": rng.random(n_rows) < 0.5,
            "id": [f"row {at}" for at in range(n_rows)],
        }
    )
    score = X.age / 60 + X.pay.fillna(9) / 5 + 2 * (X.debt <= 0) - 3 * (X.debt == 0) + X.owns
    score += X.job.isna() + 2 * (X.job == "vet") + X.town.isin(["t1", "t4"]) + (X.floor == 2)
    return X, (score + rng.normal(size=n_rows) / 2).to_numpy()


X, VALUES = make_rows(0)
NEW, _ = make_rows(1)
TWO, THREE = (VALUES > 3).astype(int), np.array(["b", "a", "c"])[np.digitize(VALUES, [2, 4])]


def forest():
    return ensemble.RandomForestClassifier(6, random_state=0)


def xgboost(**options):
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=12, n_jobs=1, **options)


def lightgbm(**options):
    kind = pytest.importorskip("lightgbm").LGBMClassifier
    return kind(n_estimators=12, n_jobs=1, verbose=-1, min_child_samples=3, **options)


def hot(**options):
    return pre.OneHotEncoder(**{"handle_unknown": "ignore", **options})


def ordinal(**options):
    return pre.OrdinalEncoder(
        handle_unknown="use_encoded_value", **{"unknown_value": -1, **options}
    )


def branches(*parts, **options):
    return make_column_transformer(*parts, **options)


def usual(scaler=None, encoder=None, **options):
    numbers = make_pipeline(SimpleImputer(strategy="median"), scaler or pre.StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder or hot())
    return branches((numbers, NUMBERS), (words, WORDS), **options)


def sampler():
    return pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)


PIPELINES = {
    "usual": lambda: [usual(), forest()],
    "min-max, clipped": lambda: [usual(pre.MinMaxScaler((-1, 3), clip=True), ordinal()), forest()],
    "robust, infrequent": lambda: [
        usual(pre.RobustScaler(), hot(min_frequency=20, handle_unknown="infrequent_if_exist")),
        ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0),
    ],
    "dropped first": lambda: [
        branches(
            (hot(drop="first"), [*WORDS, "floor", "owns"]), ("passthrough", ["pay"])
        ).set_params(sparse_threshold=0),
        forest(),
    ],
    "ordinal, infrequent": lambda: [
        branches((ordinal(max_categories=4, encoded_missing_value=9), [*WORDS, "floor"])),
        forest(),
    ],
    "target": lambda: [
        branches((pre.TargetEncoder(), WORDS), (pre.MaxAbsScaler(), NUMBERS)),
        ensemble.HistGradientBoostingClassifier(max_iter=6),
    ],
    "indicators and markers": lambda: [
        branches(
            (SimpleImputer(add_indicator=True), ["pay"]),
            (SimpleImputer(missing_values=0, add_indicator=True), ["debt"]),
            (make_pipeline(SimpleImputer(strategy="constant"), hot()), ["job"]),
        ),
        forest(),
    ],
    "a marker in text": lambda: [
        branches(
            (
                make_pipeline(SimpleImputer(missing_values="t2", strategy="most_frequent"), hot()),
                ["town"],
            ),
            ("passthrough", ["age", "owns"]),
        ),
        forest(),
    ],
    "sparse, then scaled and selected": lambda: [
        usual(sparse_threshold=1),
        pre.StandardScaler(with_mean=False),
        SelectKBest(k=9),
        forest(),
    ],
    "sparse xgboost": lambda: [
        branches((SimpleImputer(), NUMBERS), (hot(), WORDS), sparse_threshold=1),
        xgboost(),
    ],
    "xgboost with a marker": lambda: [
        branches(("passthrough", NUMBERS), (ordinal(), WORDS)),
        xgboost(missing=-1),
    ],
    "lightgbm with zeros missing": lambda: [
        branches((pre.MaxAbsScaler(), NUMBERS), (hot(), WORDS)),
        lightgbm(zero_as_missing=True),
    ],
    "codes as a booster's categories": lambda: [
        branches((ordinal(unknown_value=np.nan), WORDS), ("passthrough", ["floor", *NUMBERS])),
        pre.FunctionTransformer(),
        ensemble.HistGradientBoostingClassifier(max_iter=6, categorical_features=[0, 1, 2]),
    ],
    "a number that is also a category": lambda: [
        branches(
            (hot(), ["floor"]),
            (pre.TargetEncoder(), ["floor", "debt"]),
            (pre.StandardScaler(), ["floor", "debt"]),
        ),
        forest(),
    ],
    "frames between steps": lambda: [
        branches(
            (SimpleImputer(), NUMBERS),
            ("drop", ["id"]),
            remainder="passthrough",
            verbose_feature_names_out=False,
        ).set_output(transform="pandas"),
        ColumnTransformer(
            [
                ("a", make_union(hot(sparse_output=False), ordinal()), ["town"]),
                ("b", "passthrough", NUMBERS),
            ],
            transformer_weights={"a": 0.1},
        ),
        "passthrough",
        VarianceThreshold(),
        forest(),
    ],
    "a sampler and a vote": lambda: [
        usual(sparse_threshold=0),
        sampler(),
        ensemble.VotingClassifier([("a", forest()), ("b", lightgbm())], voting="soft"),
    ],
}


@cache
def fitted(name):
    steps = PIPELINES[name]()
    make = make_pipeline
    if "sampler" in name:
        make = pytest.importorskip("imblearn.pipeline").make_pipeline
    np.random.seed(0)  # noqa: NPY002  (the target encoder's folds)
    return make(*steps).fit(X, THREE if name in ("target", "dropped first") else TWO)


@pytest.mark.sampled
@pytest.mark.parametrize("name", PIPELINES)
def test_compile_needs_no_step(name):
    model = fitted(name)
    fast, tolerance = thinwood.compile(model), 1e-6 if "xgboost" in name else 1e-12
    assert_agrees(fast, model, NEW, tolerance)
    wanted = model.predict_proba(NEW)
    np.testing.assert_allclose(fast.predict_proba(plain(NEW)), wanted, atol=tolerance)
    for at in range(20):
        for row in (NEW[at : at + 1], plain(NEW)[at]):
            np.testing.assert_allclose(fast.predict_proba(row), wanted[[at]], atol=tolerance)
    assert not fast.runs_steps
    assert "_stepwise" not in vars(fast)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
@pytest.mark.parametrize("name", PIPELINES)
def test_exports_take_the_pipelines_own_rows(export, name, ending):
    assert_agrees(export(fitted(name), X, ending), fitted(name), NEW)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from([pre.StandardScaler, pre.MinMaxScaler, pre.MaxAbsScaler, pre.RobustScaler]),
    st.sampled_from([ensemble.ExtraTreesRegressor, ensemble.HistGradientBoostingRegressor]),
)
def test_no_double_changes_sides(seed, scaler, kind):
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(80, 2)) + rng.normal() * 100) * 10.0 ** rng.integers(-4, 6)
    y, rows[rng.random(rows.shape) < 0.1] = rows.sum(axis=1), np.nan
    size = {"n_estimators" if kind is ensemble.ExtraTreesRegressor else "max_iter": 3}
    imputer = SimpleImputer() if seed % 2 else "passthrough"
    model = make_pipeline(scaler(), imputer, scaler(), kind(random_state=0, **size)).fit(rows, y)
    on = fold(parse(model).lower()).ensembles[0].nodes.threshold
    on = on[np.abs(on) < 1e30]
    cells = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), [np.nan]])
    hard = np.column_stack([cells, rng.permutation(cells)])
    fast = thinwood.compile(model)
    assert_agrees(fast, model, np.vstack([hard, hard[:, ::-1]]), 1e-12)
    assert "_stepwise" not in vars(fast)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_float32_columns_are_scaled_in_float32(export, ending):
    rows, new = (frame[NUMBERS].astype(np.float32) for frame in (X, NEW))
    model = make_pipeline(SimpleImputer(), pre.StandardScaler(), forest()).fit(rows, TWO)
    assert (model.predict_proba(new) != model.predict_proba(new.astype(float))).any()
    assert_agrees(thinwood.compile(model), model, new, 1e-12)
    assert_agrees(export(model, rows, ending), model, new)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_columns_without_names(export, ending):
    numbers, mixed = (
        [frame[columns].to_numpy() for frame in (X, NEW)] for columns in (NUMBERS, ["job", "age"])
    )
    encode = branches((hot(), [0]), (pre.RobustScaler(), [1]))
    for step, (rows, new) in ((pre.MinMaxScaler(), numbers), (encode, mixed)):
        model = make_pipeline(step, forest()).fit(rows, TWO)
        assert_agrees(export(model, rows, ending), model, new)
        assert_agrees(thinwood.compile(model), model, new, 1e-12)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_a_boosters_own_categories_pass_through(export, ending):
    rows = X.astype({"town": "category"})
    new = NEW.astype({"town": "category"})
    step = branches((pre.StandardScaler(), NUMBERS), ("passthrough", ["town"]))
    model = make_pipeline(
        step.set_output(transform="pandas"), lightgbm(min_data_per_group=3, cat_smooth=1)
    )
    assert_agrees(export(model.fit(rows, TWO), rows, ending), model, new)
    assert_agrees(thinwood.compile(model), model, new, 1e-12)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_none_is_missing_where_training_had_it_so(export, ending):
    rows, new = (
        frame[["job"]].astype(object).where(frame[["job"]].notna(), None) for frame in (X, NEW)
    )
    model = make_pipeline(hot(), forest()).fit(rows, TWO)
    assert_agrees(export(model, rows, ending), model, new)
    assert_agrees(thinwood.compile(model), model, new, 1e-12)


def test_what_is_unusual_is_left_to_the_steps():
    model, fast = fitted("usual"), thinwood.compile(fitted("usual"))
    with_none = NEW.assign(job=NEW.job.astype(object).where(NEW.job.notna(), None))
    assert (model.predict_proba(with_none) != model.predict_proba(NEW)).any()
    for rows in (with_none, NEW.astype({"pay": "Float64"}), NEW.astype({"age": str})):
        assert_agrees(fast, model, rows, 1e-12)
        for at in range(12):
            assert_agrees(fast, model, rows[at : at + 1], 1e-12)
    for rows, message in ((NEW.assign(pay=np.inf), "infinity"), (NEW.drop(columns="age"), "age")):
        with pytest.raises(ValueError, match=message):
            fast.predict(rows)


@pytest.mark.slow
def test_what_the_pipeline_refuses_is_refused(export):
    step = branches((pre.OneHotEncoder(), ["town"]), ("passthrough", ["age"]))
    model = make_pipeline(step, ensemble.AdaBoostClassifier(n_estimators=4)).fit(X, TWO)
    in_c = export(model, None, ".c")
    for rows in (X[:2].assign(town="new"), X[:2].assign(town=np.nan), X[:2].assign(age=np.nan)):
        for served in (
            thinwood.compile(model),
            export(model, None, ".py"),
            export(model, None, ".mjs"),
        ):
            with pytest.raises(ValueError, match=r"never seen|missing|unknown|NaN|isnan"):
                served.predict(rows)
        assert np.isnan(in_c.run(rows)[:, :2]).all()
        assert (in_c.run(rows)[:, 2] == -1).all()


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (PCA(2), "a PCA"),
        (pre.FunctionTransformer(np.square), "FunctionTransformer of square"),
        (branches((pre.Normalizer(), ["age", "debt"])), "a Normalizer"),
        (type("Mine", (pre.StandardScaler,), {})(), "a Mine"),
        (make_pipeline(pre.MinMaxScaler(), hot()), "scaler before its OneHotEncoder"),
    ],
)
def test_any_other_step_runs_in_compile_and_is_refused_by_name(tmp_path, step, name):
    rows = X[["age", "debt"]]
    model = make_pipeline(step, forest()).fit(rows, TWO)
    fast = thinwood.compile(model)
    assert_agrees(fast, model, NEW[["age", "debt"]], 1e-12)
    assert (fast.predict(plain(rows[["debt", "age"]])) == model.predict(rows)).all()
    for ending in RUNNERS:
        with pytest.raises(TypeError, match=name):
            thinwood.export(model, tmp_path / f"model{ending}")
    assert not list(tmp_path.iterdir())


def test_records_need_only_the_columns_that_are_read():
    model, fast = fitted("usual"), thinwood.compile(fitted("usual"))
    wanted, records = model.predict(NEW), plain(NEW[[*WORDS, *NUMBERS]].assign(note="extra"))
    assert (fast.predict(records) == wanted).all()
    assert (fast.predict(NEW.to_dict("list")) == wanted).all()
    assert fast.predict({**records[0], "age": str(records[0]["age"])}) == wanted[0]
    with pytest.raises(ValueError, match="lacks 'job'"):
        fast.predict(plain(NEW.drop(columns="job")))


@pytest.mark.parametrize("name", ["usual", "bare", "bare with categories"])
def test_polars_frames_and_records(name):
    polars, rows, new = pytest.importorskip("polars"), X, NEW
    if name != "usual":
        kept = NUMBERS if name == "bare" else [*NUMBERS, "job"]
        rows, new = (frame.astype({"job": "category"})[kept].add_prefix("a ") for frame in (X, NEW))
    model = fitted(name) if name == "usual" else lightgbm(min_data_per_group=3).fit(rows, TWO)
    fast, wanted = thinwood.compile(model), model.predict_proba(new)
    frame = polars.DataFrame(plain(new))
    for count in (1, 400):
        for rows in (frame[:count], plain(new)[:count], new[:count], new[:count]):
            np.testing.assert_allclose(fast.predict_proba(rows), wanted[:count], atol=1e-12)


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_a_marker_that_float32_cannot_hold(export, ending):
    rows = X[["pay"]].fillna(-999.9)
    imputer = SimpleImputer(missing_values=-999.9, add_indicator=True)
    model, single = make_pipeline(imputer, forest()).fit(rows, TWO), rows.astype(np.float32)
    assert_agrees(thinwood.compile(model), model, single, 1e-12)
    assert_agrees(export(model, single, ending), model, single)
    assert_agrees(export(model, rows, ending), model, rows)


def test_small_integers_beside_float32_are_scaled_in_float32(export):
    rows, new = (frame[["age", "debt"]].astype({"age": "u1", "debt": "f4"}) for frame in (X, NEW))
    model = make_pipeline(pre.StandardScaler(), forest()).fit(rows, TWO)
    assert_agrees(export(model, rows, ".py"), model, new)
    assert_agrees(thinwood.compile(model), model, new, 1e-12)
    by_column = {name: cells.to_numpy() for name, cells in new.items()}
    assert (thinwood.compile(model).predict_proba(by_column) == model.predict_proba(new)).all()


def test_training_rows_of_decimals_give_thresholds_that_suit_new_ones(export):
    rows = pd.DataFrame({"a": (np.arange(400) // 8 / 5).round(1)})
    model = lightgbm().fit(rows, np.arange(400) // 8 % 2)
    assert_agrees(export(model, rows, ".c"), model, (rows + 0.1).round(1))
    assert_agrees(export(model, rows, ".py"), model, rows)


@pytest.mark.sampled
@pytest.mark.parametrize("handle_unknown", ["error", "ignore"])
def test_a_column_that_was_empty_in_training(export, handle_unknown):
    rows = X[["floor"]].assign(empty=np.nan)
    model = make_pipeline(hot(handle_unknown=handle_unknown), forest()).fit(rows, TWO)
    assert not thinwood.compile(model).runs_steps
    for ending in RUNNERS:
        assert_agrees(export(model, rows, ending), model, rows)


def test_records_and_nulls_reach_steps_that_run():
    polars, rows = pytest.importorskip("polars"), X[["age", "job"]]
    model = make_pipeline(
        branches((pre.FunctionTransformer(np.log1p), ["age"]), (hot(), ["job"])), forest()
    )
    fast, records = thinwood.compile(model.fit(rows, TWO)), plain(rows)
    assert fast.runs_steps
    for given_rows in (records, polars.DataFrame(records)):
        assert (fast.predict_proba(given_rows) == model.predict_proba(rows)).all()
    assert (
        fast.predict({"age": 3, "job": None})
        == fast.predict([records[0], {"age": 3, "job": None}])[1]
    )
    with pytest.raises(ValueError, match="lacks 'job'"):
        fast.predict([records[0], {"age": 3}])
    records = plain(X[["age", "town"]])
    model = make_pipeline(DictVectorizer(), forest()).fit(records, TWO)
    assert (thinwood.compile(model).predict(records) == model.predict(records)).all()


def test_numbered_categories_of_a_bare_booster_are_checked_on_its_own_frame(export):
    rows = X[["age", "floor"]].astype({"floor": "category"})
    model = ensemble.HistGradientBoostingClassifier(max_iter=4).fit(rows, TWO)
    assert_agrees(export(model, rows, ".py"), model, rows)
