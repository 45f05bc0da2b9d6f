"""`thinwood.diff`, against figures that are worked out by hand from each model's own answers."""

import json
import pickle
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support.booster_zoo import cat, lgb, make_rows, xgb
from thinwood._diff import overlap

(X, Y), (NEW, NEW_Y) = make_rows(0, 600), make_rows(1, 3000)
NUMBERS = ["first one", "c"]
PLAIN, NEW_PLAIN = X[NUMBERS].to_numpy(), NEW[NUMBERS].to_numpy()


def piped(model, target="two", columns=tuple(X)):
    steps = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["kind"]), remainder="passthrough"
    )
    return make_pipeline(steps, model).fit(X[list(columns)], Y[target])


def forest(seed=0, n_trees=20):
    return ensemble.RandomForestClassifier(n_trees, random_state=seed)


def booster(kind=lgb.LGBMClassifier, rounds=10):
    return kind(n_estimators=rounds, verbose=-1, n_jobs=1)


OLD, OTHER = piped(forest()), piped(booster(), columns=["kind", "c", "first one"])
VALUES = [piped(booster(lgb.LGBMRegressor, rounds), "value") for rounds in (30, 10)]


def answers(model, method="predict", rows=NEW):
    return getattr(model, method)(rows[list(model.feature_names_in_)])


CHANGED = answers(OLD) != answers(OTHER)


def test_the_figures_are_those_of_the_models_own_answers():
    y, weight = NEW_Y["two"], np.arange(3000) % 3
    rows = NEW.assign(id=range(3000), target=y).iloc[:, ::-1]
    result = thinwood.diff(OLD, OTHER, rows, y, segments=["kind"], sample_weight=weight)
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert result.passed is None
    assert figures["changes"]["share"] == pytest.approx(np.average(CHANGED, weights=weight))
    for key, model in ("whole", OLD), ("kept", OTHER):
        accuracy = metrics.accuracy_score(y, answers(model), sample_weight=weight)
        loss = metrics.log_loss(y, answers(model, "predict_proba"), sample_weight=weight)
        assert figures["scores"]["accuracy"][key] == pytest.approx(accuracy)
        assert figures["scores"]["log_loss"][key] == pytest.approx(loss)
    table, is_u = result.changes.set_index("value"), NEW["kind"] == "u"
    assert table.loc["u", "share"] == pytest.approx(np.average(CHANGED[is_u], weights=weight[is_u]))
    assert table.loc["", "low"] < table.loc["", "share"] < table.loc["", "high"]
    assert "Pipeline" in str(result)
    assert "changes" in result._repr_html_()


def test_values():
    before, after = map(answers, VALUES)
    result = thinwood.diff(*VALUES, NEW, NEW_Y["value"])
    assert result.changes["share"][0] == pytest.approx(
        np.sqrt(np.mean((after - before) ** 2)) / before.std()
    )
    errors = [metrics.root_mean_squared_error(NEW_Y["value"], y_pred) for y_pred in (before, after)]
    lost = 100 * (errors[1] / errors[0] - 1)
    for limit, passed in (f"{lost + 0.1:.2f}%", True), (f"{lost - 0.1:.2f}%", False), (10, True):
        assert thinwood.diff(*VALUES, NEW, NEW_Y["value"], tolerance=limit).passed is passed
    assert list(result.most_changed(5)["row"]) == list(
        np.argsort(-np.abs(after - before), kind="stable")[:5]
    )


@pytest.mark.slow
def test_limits():
    share, y = CHANGED.mean(), NEW_Y["two"]

    def passed(**limits):
        return thinwood.diff(OLD, OTHER, NEW, y, **limits).passed

    assert passed(max_changed=share + 0.001) is True
    assert passed(max_changed=f"{100 * share - 0.1:.2f}%") is False
    assert passed(max_changed=share + 0.001, confidence=0.95) is False
    assert passed(max_changed=share + 0.02, confidence=0.95) is True
    assert passed(max_changed=share + 0.001, segments=["kind"], each_segment=True) is False
    lost = np.mean(answers(OLD) == y) - np.mean(answers(OTHER) == y)
    assert lost > 0.01
    assert passed(tolerance=f"{100 * lost + 0.1:.2f}%") is True
    assert passed(tolerance=lost - 0.001, max_changed=0.9) is False
    assert passed(confidence=0.95) is False
    result = thinwood.diff(
        OLD, OTHER, NEW, max_changed=share + 0.001, segments=["kind"], each_segment=True
    )
    worst = pd.Series(CHANGED).groupby(NEW["kind"], observed=True).mean().idxmax()
    assert f"in kind: {worst}" in " ".join(result.to_dict()["failures"])


def test_a_segment_that_cannot_be_scored_fails():
    y = NEW_Y["two"]
    options = {"metric": "roc_auc", "tolerance": 0.5, "segments": y, "each_segment": True}
    result = thinwood.diff(OLD, OTHER, NEW, y, **options)
    assert result.passed is False
    assert "cannot be measured" in " ".join(result.verdict.split())


@pytest.mark.sampled
@pytest.mark.parametrize("metric", ["f1", "matthews_corrcoef", metrics.f1_score, "roc_auc"])
def test_each_model_decides_by_its_own_rule(metric):
    strict = FixedThresholdClassifier(forest(), threshold=0.3).fit(PLAIN, Y["two"])
    usual, y = forest().fit(PLAIN, Y["two"]), NEW_Y["two"]
    figures = thinwood.diff(usual, strict, NEW_PLAIN, y, metric=metric).to_dict()
    changed = np.mean(usual.predict(NEW_PLAIN) != strict.predict(NEW_PLAIN))
    assert (figures["changes"]["share"], figures["changes"]["max_shift"]) == pytest.approx(
        (changed, 0)
    )
    scorer = metrics.get_scorer(metric if isinstance(metric, str) else "f1")
    score = figures["scores"][figures["metric"]]
    expected = [scorer(model, NEW_PLAIN, y) for model in (usual, strict)]
    assert [score["whole"], score["kept"]] == pytest.approx(expected)
    assert thinwood.diff(usual, strict, NEW_PLAIN, threshold=0.4, max_changed=0).passed


def test_a_rule_that_overrides_the_probabilities_is_seen():
    class Overridden(ensemble.RandomForestClassifier):
        def predict(self, rows):
            return np.where(rows[:, 0] > 2.5, 0, super().predict(rows))

    models = [
        kind(5, random_state=0).fit(PLAIN, Y["two"])
        for kind in (ensemble.RandomForestClassifier, Overridden)
    ]
    changed = np.mean(models[0].predict(NEW_PLAIN) != models[1].predict(NEW_PLAIN))
    assert 0 < changed == pytest.approx(thinwood.diff(*models, NEW_PLAIN).changes["share"][0])


WORDS = piped(forest(), "words")


@pytest.mark.sampled
@pytest.mark.parametrize(
    "same",
    [
        WORDS.predict,
        WORDS.predict_proba,
        lambda rows: WORDS.predict(rows).tolist(),
        lambda rows: WORDS.predict_proba(rows),
        lambda rows: pd.Series(WORDS.predict(rows), rows.index).sort_values(),
        [WORDS, WORDS],
        thinwood.compile(WORDS),
    ],
)
def test_any_form_of_the_same_model_shows_no_change(same):
    for pair in (WORDS, same), (same, WORDS):
        assert thinwood.diff(
            *pair, NEW.set_axis(range(3000, 0, -1)), NEW_Y["words"], max_changed=0
        ).passed


def test_classes_are_matched_by_name():
    model = piped(booster(), "words")

    def reordered(rows):
        return pd.DataFrame(model.predict_proba(rows), columns=model.classes_).iloc[:, [1, 2, 0]]

    for pair in (model, reordered), (reordered, model):
        changes = thinwood.diff(*pair, NEW, NEW_Y["words"]).changes
        assert (changes["share"][0], changes["max_shift"][0]) == (0, 0)


def test_models_without_probabilities():
    first, second = (model.fit(PLAIN, Y["two"]) for model in (LinearSVC(), forest()))
    result = thinwood.diff(first, second, sparse.csr_matrix(NEW_PLAIN), NEW_Y["two"])
    changed = np.mean(first.predict(NEW_PLAIN) != second.predict(NEW_PLAIN))
    assert result.changes["share"][0] == pytest.approx(changed)
    assert list(result.to_dict()["scores"]) == ["accuracy"]
    assert "<h1>" in result.report()
    with pytest.raises(ValueError, match="needs probabilities from both"):
        thinwood.diff(first, second, NEW_PLAIN, NEW_Y["two"], metric="roc_auc")
    detectors = [
        ensemble.IsolationForest(n_estimators=9, random_state=k).fit(PLAIN) for k in (0, 1)
    ]
    changed = np.mean(detectors[0].predict(NEW_PLAIN) != detectors[1].predict(NEW_PLAIN))
    assert thinwood.diff(*detectors, NEW_PLAIN).changes["share"][0] == pytest.approx(changed)


EXPORTED = {
    "text": lambda: WORDS,
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=30, enable_categorical=True).fit(
        X, Y["value"]
    ),
    "catboost": lambda: cat.CatBoostClassifier(
        9, cat_features=["kind"], verbose=0, allow_writing_files=False
    ).fit(X, Y["two"] > 0),
    "array": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(
        PLAIN, Y["two"]
    ),
    "outliers": lambda: ensemble.IsolationForest(n_estimators=9).fit(PLAIN),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.parametrize("file", ["m.py", "m.mjs", "m.cjs", "m.c", "m.h", "m.onnx"])
def test_an_exact_export_shows_no_change(tmp_path, name, file):
    model, is_plain = EXPORTED[name](), name in ("array", "outliers")
    export = thinwood.export(model, tmp_path / file, PLAIN if is_plain else X)
    if not export.was_run:
        pytest.skip("nothing here can run it")
    result = thinwood.diff(model, export, NEW_PLAIN if is_plain else NEW[:500], max_changed=0)
    assert result.passed
    assert "No " in str(result)
    assert result.most_changed().empty
    assert pickle.loads(pickle.dumps(result._paired.sides[1].model)).n_features_in_


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_it_is_the_file_that_is_run(tmp_path):
    options = {"input_type": "int8", "leaf_bits": 8}
    export = thinwood.export(VALUES[0], tmp_path / "m.c", NEW, **options)
    for path in export.paths:
        share = thinwood.diff(VALUES[0], path, NEW).changes["share"][0]
        assert 0 < share == pytest.approx(export.changed, rel=0.01)
    export.paths[1].unlink()
    with pytest.raises(ValueError, match=r"needs m\.h beside it"):
        thinwood.diff(VALUES[0], export, NEW)
    path = thinwood.export(OLD, tmp_path / "m.py", X).paths[0]
    path.write_text(path.read_text().replace("CLASSES[_answer(row)[1]]", "CLASSES[0]"))
    assert thinwood.diff(OLD, path, NEW).changes["share"][0] == pytest.approx(answers(OLD).mean())
    with pytest.raises(ValueError, match=r"The candidate raised ValueError .* on the row"):
        thinwood.diff(lambda rows: rows["c"] > 0, path, NEW.astype({"kind": str}).replace("u", "t"))


@pytest.mark.parametrize("is_named", [True, False])
def test_an_export_of_few_columns(tmp_path, hasty, is_named):
    rows, new = (table.drop(columns="kind").fillna(0).iloc[:, ::-1] for table in (X, NEW))
    rows, new = (table if is_named else table.to_numpy() for table in (rows, new))
    small = thinwood.compress(forest().fit(rows, Y["two"]), rows, Y["two"], max_features=1).model
    export = thinwood.export(small, tmp_path / "m.py", rows)
    assert thinwood.diff(small, export, new, max_changed=0).passed


def test_training_rows_prove_nothing():
    first, second, y = OLD, piped(forest(1)), Y["two"]
    result = thinwood.diff(first, second, X, y, max_changed=0.03)
    figures = result.to_dict()
    assert figures["changes"]["share"] < 0.03 < figures["changed_on_synthetic_rows"]
    assert (result.passed, result.row_kind, figures["changes"]["high"]) == (False, "training", None)
    assert "training accuracy" in str(result)
    for limits in {"tolerance": 0.5}, {"max_changed": 0.5, "confidence": 0.9}:
        with pytest.raises(thinwood.NoEstimateError, match="trained the candidate"):
            thinwood.diff(first.predict_proba, second, X, y, **limits)
    with pytest.raises(ValueError, match="rows is set to 'unseen'"):
        thinwood.diff(first, second, X, y, rows="unseen")
    assert thinwood.diff(first, first, X, y, tolerance=0).passed
    assert thinwood.diff(first.predict, second.predict, X, rows="training").row_kind == "training"


def test_a_compressed_booster_does_not_make_new_rows_look_old(hasty):
    model = xgb.XGBClassifier(n_estimators=20, enable_categorical=True).fit(X, Y["two"])
    small = thinwood.compress(model, X, Y["two"], max_nodes=100).model
    assert thinwood.diff(model, small, NEW, NEW_Y["two"], tolerance=0.2).passed
    assert thinwood.diff(model, small, X, Y["two"]).row_kind == "training"


def test_regions_are_found_and_noise_is_not():
    def flipped(where):
        return lambda rows: np.where(where(rows), 1 - OLD.predict(rows), OLD.predict(rows))

    planted = flipped(lambda rows: ((rows["c"] > 1) & (rows["kind"] == "v")) | rows["b"].isna())
    regions = thinwood.diff(OLD, planted, NEW.assign(id=range(3000))).regions
    assert regions["where"][0] == "b is missing"
    assert {"c > 1", "kind is 'v'"} <= set(regions["where"][1].split(" and "))
    assert list(regions["share"]) == [1, 1]
    assert regions["share_of_changes"].sum() == pytest.approx(1)
    n_found = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        models = [lambda rows, p=p, rng=rng: rng.random(len(rows)) < p for p in (0.02, 0.03)]
        n_found += len(thinwood.diff(*models, NEW).regions)
    assert n_found <= 1


def test_the_rows_that_changed_most():
    rows = NEW.set_axis([f"customer {at}" for at in range(3000)]).assign(shift=0)
    table = thinwood.diff(OLD, OTHER, rows, NEW_Y["two"]).most_changed(3000)
    top = table[: CHANGED.sum()]
    assert set(top["row"]) == set(np.flatnonzero(CHANGED))
    assert top["shift"].is_monotonic_decreasing
    assert list(top["candidate"]) == list(answers(OTHER)[top["row"]])
    assert np.allclose(top["shift"], top["probability_before"] - top["probability_after"])
    pd.testing.assert_frame_equal(table[list(NEW)], rows.iloc[table["row"], :-1])


def test_reasons_and_importances():
    first, second = (piped(booster(rounds=n), columns=c) for n, c in ((20, X), (3, list(X)[::-1])))
    rows = NEW[:900]
    reasons = thinwood.diff(first, second, rows).to_dict()["reasons"]
    decided = answers(first, rows=rows)
    is_alike = decided == answers(second, rows=rows)
    frames = []
    for model in first, second:
        values = thinwood.compile(model).contributions(rows)[:, :-1] * (2 * decided[:, None] - 1)
        frames.append(pd.DataFrame(values, columns=model.feature_names_in_)[is_alike])
    firsts = [frame.idxmax(axis=1).where(frame.max(axis=1) > 0, "") for frame in frames]
    assert reasons["agreement"][0]["same_first"] == pytest.approx(np.mean(firsts[0] == firsts[1]))
    for at, frame in enumerate(frames):
        means = frame.abs().mean()
        assert reasons["importances"]["kind"][at] == pytest.approx(means["kind"] / means.sum())
    assert thinwood.diff(first, first, rows).to_dict()["reasons"]["agreement"][1]["same_three"] == 1
    assert thinwood.diff(first, first.predict, rows).to_dict()["reasons"] is None


def test_text_stays_text_in_the_report():
    name = "<script>alert(1)</script>"
    rows = pd.DataFrame(NEW_PLAIN, columns=[name, "c"])
    labels = np.where(NEW_Y["two"], name, "no")
    models = [booster(rounds=n).fit(rows[:500], labels[:500]) for n in (2, 40)]
    page = thinwood.diff(
        *models, rows[500:], labels[500:], segments={name: labels[500:]}, max_changed=0
    ).report()
    assert "<script" not in page
    assert all(
        f'id="{part}"' in page for part in ("checks", "reasons", "importances", "calibration")
    )


def test_the_intervals_cover_the_truth():
    rng, n_covered = np.random.default_rng(0), 0
    for _ in range(100):
        changes = thinwood.diff(
            lambda x: x[:, 0] < 0.5, lambda x: x[:, 0] < 0.51, rng.random((300, 1))
        ).changes
        n_covered += changes["low"][0] <= 0.01 <= changes["high"][0]
    assert n_covered >= 93


def test_groups_widen_the_intervals():
    rows, groups = NEW.iloc[np.arange(3000) % 100], np.arange(3000) % 100
    alone, grouped = (
        thinwood.diff(OLD, OTHER, rows, groups=g).changes.iloc[0] for g in (None, groups)
    )
    assert grouped["high"] - grouped["low"] > 3 * (alone["high"] - alone["low"])


@pytest.mark.slow
def test_dask_and_polars_give_the_same():
    frames, polars = pytest.importorskip("dask.dataframe"), pytest.importorskip("polars")
    whole = NEW.assign(y=NEW_Y["two"]).astype({"kind": str})
    table, options = frames.from_pandas(whole, npartitions=3), {"segments": ["kind"]}
    expected = thinwood.diff(OLD, OTHER, whole, whole["y"], **options)
    for rows in table, polars.DataFrame(whole.to_dict("list")):
        result = thinwood.diff(OLD, OTHER, rows, rows["y"], **options)
        pd.testing.assert_frame_equal(result.changes, expected.changes)
        pd.testing.assert_frame_equal(result.regions, expected.regions)
        assert list(result.most_changed()["c"]) == list(expected.most_changed()["c"])
        assert "same first" in str(result)
    assert (
        thinwood.diff(OTHER, OLD, frames.from_pandas(X, npartitions=2), Y["two"]).row_kind
        == "training"
    )


@pytest.mark.parametrize(
    ("candidate", "rows", "options", "message"),
    [
        (VALUES[0], NEW, {}, "candidate predicts numbers, and the approved model predicts classes"),
        (WORDS, NEW, {}, "different classes"),
        (lambda rows: np.full(len(rows), "yes"), NEW, {}, "has the labels 'yes'"),
        (lambda rows: np.full(len(rows), np.nan), NEW, {}, "NaN on row 0"),
        (lambda rows: [1], NEW, {}, "one answer for each row"),
        (lambda rows: 1 / 0, NEW, {}, "ZeroDivisionError"),
        (OTHER, NEW.drop(columns="b"), {}, "lacks the columns 'b'"),
        (piped(booster(), columns=list(X)[::-1]), NEW.to_numpy(), {}, "Pass a DataFrame"),
        (forest().fit(PLAIN, Y["two"]), NEW, {}, "takes 2 columns"),
        (forest(), NEW, {}, "not fitted"),
        (None, NEW, {}, "cannot predict"),
        ("nowhere.joblib", NEW, {}, "no model file"),
        (OTHER, NEW[:0], {}, "no rows"),
        (OTHER, NEW, {"tolerance": 0.1}, "needs labels"),
        (OTHER, NEW, {"max_changed": "much"}, "max_changed is"),
        (OTHER, NEW, {"each_segment": True, "max_changed": 0.1}, "needs segments"),
        (OTHER, NEW, {"rows": "new"}, "Unknown value of rows"),
        (OTHER, NEW, {"y": NEW_Y["words"]}, "y has the labels"),
    ],
)
def test_mistakes(candidate, rows, options, message):
    with pytest.raises(thinwood.ThinwoodError, match=message):
        thinwood.diff(OLD, candidate, rows, **options)


def test_paths_are_loaded(tmp_path):
    joblib.dump(OLD, path := tmp_path / "old.joblib")
    figures = thinwood.diff(str(path), OTHER, NEW).to_dict()
    assert figures["before"]["bytes"] == path.stat().st_size
    assert figures["changes"]["share"] == pytest.approx(CHANGED.mean())


def test_rounding_that_changes_decisions_counts():
    def single(rows):
        return OLD.predict_proba(rows).astype(np.float32)

    on_the_threshold = np.mean(OLD.predict_proba(NEW)[:, 1] == 0.7)
    result = thinwood.diff(OLD, single, NEW, threshold=0.7)
    assert 0 < on_the_threshold == pytest.approx(result.changes["share"][0])
    assert thinwood.diff(OLD, single, NEW).changes["max_shift"][0] == 0


def test_large_values_hide_no_change_in_small_ones():
    models = [lambda rows, by=by: np.exp(5 * rows[:, 0]) + by for by in (0, 0.5)]
    assert thinwood.diff(*models, NEW_PLAIN).changes["mean_shift"][0] == pytest.approx(0.5)


def test_a_scorer_of_probabilities_gets_them():
    def sure_recall(y, shares):
        return np.mean(shares[y == 1] > 0.9) - 0.1 * np.mean(shares[y == 0] > 0.5)

    scorer, y = metrics.make_scorer(sure_recall, response_method="predict_proba"), NEW_Y["two"]
    score = thinwood.diff(OLD, OTHER, NEW, y, metric=scorer).to_dict()["scores"]["sure_recall"]
    assert score["whole"] == pytest.approx(scorer(OLD, NEW, y))


@pytest.mark.parametrize(
    ("model", "weight"),
    [
        (DecisionTreeClassifier(), None),
        (ensemble.AdaBoostClassifier(n_estimators=9), None),
        (ensemble.VotingClassifier([("a", forest()), ("b", forest(1))], voting="soft"), None),
        (xgb.XGBClassifier(n_estimators=30), 0.1),
    ],
)
def test_many_training_rows_are_noticed(monkeypatch, model, weight):
    monkeypatch.setattr(overlap, "_MANY_ROWS", 100)
    model.fit(NEW_PLAIN, NEW_Y["two"], sample_weight=weight and np.full(3000, weight))
    assert thinwood.diff(model, model.predict, NEW_PLAIN, NEW_Y["two"]).row_kind != "unseen"
    assert thinwood.diff(model, model.predict, PLAIN, Y["two"]).row_kind == "unseen"


def test_no_segment_is_merged_under_a_limit():
    shop = np.minimum(np.arange(3000) // 49, 61)
    models = [lambda rows, flips=flips: (rows[:, 0] > 0) ^ flips for flips in (False, shop == 61)]
    options = {"max_changed": 0.1, "each_segment": True}
    result = thinwood.diff(*models, NEW_PLAIN, segments={"shop": shop.astype(str)}, **options)
    assert result.to_dict()["failures"] == [
        "The change in shop: 61, 100%, is over the limit of 10%."
    ]
    with pytest.raises(ValueError, match="has 62 values"):
        thinwood.diff(*models, NEW_PLAIN, segments={"shop": shop}, **options)
    with pytest.raises(thinwood.NoEstimateError):
        thinwood.diff(
            OLD, piped(forest(1)), X, segments=["kind"], max_changed=0.9, each_segment=True
        )


def test_a_model_without_names_takes_no_doubtful_order():
    named, nameless = (forest().fit(rows, Y["two"]) for rows in (X[NUMBERS], PLAIN))
    assert thinwood.diff(named, nameless, NEW[NUMBERS], max_changed=0).passed
    with pytest.raises(ValueError, match="in another order"):
        thinwood.diff(named, nameless, NEW[NUMBERS[::-1]])


def test_the_relative_change_of_values():
    before, after = map(answers, VALUES)
    relative, result = np.abs(after / before - 1), thinwood.diff(*VALUES, NEW)
    expected = [*np.quantile(relative, [0.5, 0.99]), relative.max()]
    assert list(result.to_dict()["changes"]["relative"].values()) == pytest.approx(
        expected, rel=0.01
    )
    assert f"by at most {relative.max():.1%}" in " ".join(result.verdict.split())


def test_an_export_keeps_the_threshold_that_it_was_written_with(tmp_path):
    export = thinwood.export(OTHER, tmp_path / "m.py", X[OTHER.feature_names_in_], threshold=0.3)
    for threshold, passed in (0.3, True), (0.2, False):
        assert (
            thinwood.diff(OTHER, export, NEW[:300], threshold=threshold, max_changed=0).passed
            is passed
        )


def test_text_as_pandas_reads_it():
    model, rows = booster().fit(X, Y["two"]), NEW.astype({"kind": str})
    changed = np.mean(model.predict(NEW) != answers(OLD))
    assert thinwood.diff(model, OLD, rows).changes["share"][0] == pytest.approx(changed)
    result = thinwood.diff(model, model, rows.assign(kind=rows["kind"].str.upper()))
    assert "Caution: most cells of 'kind' are new to the candidate" in str(result)


def test_a_few_rows_pass_no_tight_limit():
    result = thinwood.diff(OLD, OTHER, NEW[~CHANGED][:9], max_changed="1%", rows="unseen")
    assert result.to_dict()["failures"] == [
        "The rows are too few to show that the change is within 1%."
    ]
