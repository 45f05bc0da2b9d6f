"""Any model or function can teach, and its student stands alone."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

import thinwood
from support import make_rows, predictions_of
from thinwood._models.registry import count_nodes
from thinwood.learners import LevenbergMarquardtMLP

pytestmark = pytest.mark.usefixtures("hasty")

X, Y, NEW, NEW_Y = make_rows(n_rows=500, n_new=600)
TREES, NETWORK = {"max_nodes": 400}, {"student": "network", "max_bytes": "9kB"}
STUDENTS = pytest.mark.parametrize("budget", [TREES, NETWORK], ids=["trees", "network"])


def compress(*arguments, **keywords):
    return thinwood.compress(*arguments, **keywords).model


def shares(rows):
    share = expit(2 * rows[:, 0] - rows[:, 1])
    return np.column_stack([1 - share, share])


def customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Lima", "None", 'a "b"'], n_rows),
            "plan": pd.Categorical(rng.choice(["free", "paid"], n_rows), ["paid", "free", "old"]),
            "visits": rng.integers(0, 20, n_rows),
            "is_new": rng.random(n_rows) < 0.4,
            "spend": rng.normal(50, 20, n_rows),
        }
    )
    return table.assign(
        town=table.town.mask(rng.random(n_rows) < 0.1),
        spend=table.spend.mask(rng.random(n_rows) < 0.15),
    )


def churn(table):
    logit = 3 * (table.town == "Lima") - 3 * table.spend.isna() + 2 * (table.plan == "free")
    share = expit((logit + table.visits / 3 - 2 * table.is_new - 3.6).astype(float))
    return pd.DataFrame({"stays": 1 - share, "leaves": share})


class Recorder:
    def __init__(self, function):
        self.function, self.batches = function, []

    def __call__(self, rows):
        self.batches.append(rows.copy())
        return self.function(rows)


class Subclass(RandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


def small_forest(kind=RandomForestClassifier):
    return kind(10, max_depth=3, random_state=0)


CLASSIFIERS = {
    "stack": lambda: StackingClassifier([("a", small_forest()), ("b", GaussianNB())], cv=2),
    "AdaBoost": lambda: AdaBoostClassifier(n_estimators=10),
    "bagged networks": lambda: BaggingClassifier(LevenbergMarquardtMLP(2, epochs=3), 3),
    "one against the rest": lambda: OneVsRestClassifier(small_forest()),
    "subclass": lambda: small_forest(Subclass),
    "custom step": lambda: make_pipeline(FunctionTransformer(lambda X: X**3), GaussianNB()),
    "calibrated": lambda: CalibratedClassifierCV(GaussianNB(), cv=2),
    "no probabilities": LinearSVC,
}


@pytest.mark.sampled
@STUDENTS
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_student_makes_its_teachers_decisions(name, budget):
    teacher = CLASSIFIERS[name]().fit(X, labels := np.array(["no", "yes"])[Y])
    student = compress(teacher, X, labels, **budget)
    assert (student.predict(NEW) == teacher.predict(NEW)).mean() > 0.88
    assert (count_nodes(student) or 0) <= budget.get("max_nodes", 0)


@STUDENTS
def test_a_list_of_models_teaches_as_its_vote(budget):
    members = [LogisticRegression().fit(X, Y), GaussianNB().fit(X, Y)]
    mean = np.mean([member.predict_proba(NEW) for member in members], axis=0)
    assert np.abs(compress(members, X, **budget).predict_proba(NEW) - mean).mean() < 0.07


@STUDENTS
def test_a_regressor_keeps_the_scale_of_its_answers(budget):
    y = 1e6 * np.exp(X[:, 0] / 4)
    teacher = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp).fit(X, y)
    assert compress(teacher, X, y, **budget).score(NEW, teacher.predict(NEW)) > 0.9


@pytest.mark.sampled
@STUDENTS
@pytest.mark.parametrize(
    ("function", "classes"),
    [
        (shares, [0, 1]),
        (lambda rows: pd.DataFrame(shares(rows), columns=["z", "a"]), ["z", "a"]),
        (lambda rows: np.where(shares(rows)[:, 1] > 0.5, "b", "c"), ["c", "b"]),
        (lambda rows: 7 * shares(rows).argmax(axis=1), [0, 7]),
    ],
    ids=["matrix", "frame", "labels", "integers"],
)
def test_a_function_names_its_classes_by_what_it_returns(function, classes, budget):
    student, expected = compress(function, X, **budget), np.array(classes)[shares(NEW).argmax(1)]
    assert list(student.classes_) == sorted(classes)
    assert (student.predict(NEW) == expected).mean() > 0.94


@pytest.mark.slow
@STUDENTS
def test_text_and_gaps_reach_the_student_and_every_export(budget, export, tmp_path):
    table, new = customers(800, 0), customers(300, 1)
    student = compress(churn, table, **budget)
    assert (student.predict(new) == churn(new).idxmax(axis=1)).mean() > 0.94
    new.loc[0, "town"] = "a town that is new"
    expected = student.predict_proba(new)
    for other in (
        thinwood.compile(student),
        *(export(student, table, end) for end in (".py", ".onnx")),
    ):
        np.testing.assert_allclose(other.predict_proba(new), expected, atol=1e-4)

    joblib.dump((student, new), tmp_path / "student.joblib")
    script = """if True:
        import sys, joblib
        sys.modules["thinwood"] = None
        student, rows = joblib.load("student.joblib")
        joblib.dump(student.predict_proba(rows), "answers.joblib")
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(joblib.load(tmp_path / "answers.joblib"), expected)


@pytest.mark.slow
def test_the_teacher_sees_each_row_once_with_its_types_and_within_the_limit():
    table, teacher = customers(3000, 0), Recorder(churn)
    result = thinwood.compress(teacher, table, max_queries=2500, max_bytes="12kB", rival=True)
    assert "only 1,250 of the rows were used" in " ".join(str(result).split())
    result.report()
    asked = pd.concat(teacher.batches)
    assert 2000 < len(asked) <= 2500
    assert len(teacher.batches) < 12
    assert not asked.duplicated().any()
    assert all(batch.dtypes.equals(table.dtypes) for batch in teacher.batches)
    assert set(asked.town.dropna()) == set(table.town.dropna())


def fails_on_row_7(answer):
    def teacher(rows):
        is_it, values = (rows == X[7]).all(axis=1), rows[:, 0].copy()
        if is_it.any():
            values[is_it] = answer()
        return values

    return teacher


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (
            fails_on_row_7(lambda: 1 / 0),
            r"raised ZeroDivisionError \(division by zero\) on row 7 of X",
        ),
        (fails_on_row_7(lambda: np.nan), "answered with NaN .* on row 7 of X"),
        (fails_on_row_7(lambda: np.inf), "no finite number .* on row 7 of X"),
        (lambda row: 1 if row[0] > 0 else 0, "on every row that was tried.* many rows at once"),
        (lambda rows: rows[1:, 0], r"wrong shape: \(499,\) for 500 rows"),
        (lambda rows: 3 * shares(rows), "no probabilities .* on row"),
        (
            lambda rows: np.where(np.isin(rows[:, 0], X[:, 0]), rows[:, 1], np.nan),
            "NaN .* on a synthetic row",
        ),
    ],
    ids=["raises", "NaN", "infinity", "by row", "shape", "sum", "synthetic"],
)
def test_a_teacher_that_fails_is_told_how_and_on_what_row(teacher, message):
    with pytest.raises(thinwood.InputError, match=message):
        compress(teacher, X, max_nodes=50)


def test_a_teacher_that_changes_or_sorts_its_rows_does_no_harm():
    def teacher(table):
        table["a"] *= 2
        return table.sort_values("a")["a"]

    table = pd.DataFrame(X[:, :2], columns=["a", "b"], index=np.arange(500)[::-1])
    assert compress(teacher, table, max_nodes=200).score(table, 2 * X[:, 0]) > 0.98
    np.testing.assert_array_equal(table, X[:, :2])


class Cautious:
    """It hides a threshold in `predict`."""

    classes_ = np.array([0, 1])

    def predict_proba(self, rows):
        return shares(rows)

    def predict(self, rows):
        return (self.predict_proba(rows)[:, 1] >= 0.9).astype(int)


@pytest.mark.sampled
@STUDENTS
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_threshold_carries_over(is_hidden, budget):
    stated = FixedThresholdClassifier(GaussianNB(), threshold=0.85, response_method="predict_proba")
    teacher = Cautious() if is_hidden else stated.fit(X, Y)
    student, decided = compress(teacher, X, **budget), teacher.predict(NEW)
    assert student.threshold == (0.9 if is_hidden else 0.85)
    assert (teacher.predict_proba(NEW).argmax(axis=1) != decided).mean() > 0.15
    assert (student.predict(NEW) != decided).mean() < 0.08


class Memorising(Cautious):
    def __init__(self):
        self.predict_proba = ExtraTreesClassifier(30, random_state=0).fit(X, Y).predict_proba


class Stubborn(Cautious):
    def predict(self, rows):
        return (rows[:, 2] > 0).astype(int)


def stack_with_a_threshold():
    final = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    return StackingClassifier([("a", small_forest()), ("b", GaussianNB())], final, cv=2).fit(X, Y)


@pytest.mark.sampled
@pytest.mark.parametrize("make", [Memorising, Stubborn, stack_with_a_threshold])
def test_changes_are_those_from_the_teachers_own_labels(make):
    teacher = make()
    result = thinwood.compress(teacher, X, Y, validation=(NEW, NEW_Y), max_queries=4000, **TREES)
    changed = (result.model.predict(NEW) != teacher.predict(NEW)).mean()
    assert result.to_dict()["changes"]["share"] == pytest.approx(changed, abs=0.01)
    assert changed < 0.15


@STUDENTS
def test_a_column_that_the_teacher_ignores_is_neither_read_nor_stored(budget):
    def table(rows, labels):
        people = [f"person{at // 6}@example.com" for at in labels.argsort().argsort()]
        return pd.DataFrame(rows).add_prefix("x").assign(email=people, outcome=1 - labels)

    rows, new = table(X, Y), table(NEW, NEW_Y)
    kept = make_column_transformer(("passthrough", ["x0", "x1", "x2"]))
    teacher = make_pipeline(kept, GaussianNB()).fit(rows, Y)
    student = compress(teacher, rows, Y, validation=(new, NEW_Y), **budget)
    assert b"@example" not in pickle.dumps(student)
    blank = new.assign(outcome=0, x5=0.0)
    np.testing.assert_array_equal(student.predict_proba(blank), student.predict_proba(new))


@pytest.mark.sampled
@STUDENTS
@pytest.mark.parametrize("gap", [np.nan, None])
def test_a_new_category_is_not_taken_for_a_gap(gap, budget, export):
    towns = np.random.default_rng(0).choice(np.array(["Oslo", "Lima", "Kyiv", gap], object), len(X))
    table = pd.DataFrame({"a": X[:, 0], "town": pd.Series(towns, dtype=object)})
    student = compress(lambda rows: rows.a + 100 * rows.town.isna(), table, **budget)
    new = pd.DataFrame({"a": 0.0, "town": pd.Series(["Oslo", "Rome", gap], dtype=object)})
    for model in student, export(student, table, ".py"), export(student, table, ".c"):
        np.testing.assert_allclose(model.predict(new), [0, 0, 100], atol=25)


@STUDENTS
def test_the_student_of_a_poisson_regression_stays_positive(budget):
    teacher = PoissonRegressor(alpha=0).fit(X, np.exp(X[:, 0]))
    if "max_bytes" not in budget or "loss" in MLPRegressor().get_params():
        assert compress(teacher, X, **budget).predict(3 * NEW).min() > 0


def test_a_function_of_numbers_is_told_how_to_name_the_classes():
    with pytest.raises(thinwood.InputError, match="a DataFrame with a column for each class"):
        compress(shares, X, np.array(["no", "yes"])[Y], **TREES)


def test_a_rare_category_that_matters_is_not_taken_for_ignored():
    table = pd.DataFrame({"a": X[:, 0], "flag": np.arange(len(X)) % 125 == 0})
    student = compress(lambda rows: rows.a + 50 * rows.flag, table, **TREES)
    assert student.predict(table[table.flag]).min() > 40


def test_synthetic_rows_hold_only_whole_numbers_that_occur():
    table = pd.DataFrame({"store": np.random.default_rng(0).choice(np.arange(60) * 10, len(X))})
    teacher = Recorder(lambda rows: rows.store / 7 + rows.a)
    compress(teacher, table.assign(a=X[:, 0]), **TREES)
    assert set(pd.concat(teacher.batches).store) == set(table.store)


def test_a_teacher_never_counts_as_within_the_budget():
    teacher = small_forest().fit(X, Y).predict_proba
    student = compress(lambda rows: teacher(rows), X, max_changed=0.001, max_nodes=30)
    assert 0 < count_nodes(student) <= 30


def test_fitting_the_teacher_again_changes_no_figure():
    result = thinwood.compress(teacher := GaussianNB().fit(X, Y), X, Y, **TREES)
    teacher.fit(X, 1 - Y)
    assert result.to_dict()["changes"]["share"] < 0.1


def test_sparse_rows_that_differ_beside_a_huge_cell_get_their_own_answers():
    rows = sparse.csr_array(np.column_stack([np.full(len(X), 1.7e18), X[:, :2].round()]))
    student = compress(lambda rows: rows.toarray()[:, 1], rows, **TREES)
    assert student.score(rows, X[:, 0].round()) > 0.98


def test_labels_undo_no_class_weights():
    teacher = LogisticRegression(class_weight={0: 1, 1: 8}).fit(X, Y)
    result = thinwood.compress(teacher, X, Y, **TREES)
    assert result.to_dict()["learn_from"] == "model"
    assert result.model.predict(NEW).mean() == pytest.approx(teacher.predict(NEW).mean(), abs=0.05)


@pytest.mark.slow
def test_labels_that_the_teacher_never_saw_mend_a_weak_one():
    X, y, X_new, y_new = make_rows(n_rows=2500, n_new=1500)
    weak = GaussianNB().fit(X[:500], y[:500])
    taught, imitating = (
        compress(weak, X[500:], y[500:], rows="unseen", learn_from=source, **TREES)
        for source in ("auto", "model")
    )
    assert taught.score(X_new, y_new) > imitating.score(X_new, y_new) + 0.01


@pytest.mark.sampled
@STUDENTS
def test_sparse_rows_and_documents_are_read(budget):
    rng = np.random.default_rng(0)
    words = rng.choice([f"word{at}" for at in range(40)], (900, 6))
    texts, y = [" ".join(row) for row in words], np.isin(words, ["word1", "word2"]).any(axis=1)
    teacher = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts[:600], y[:600])
    student = compress(teacher, texts[:600], **budget)
    assert (student.predict(texts[600:]) == teacher.predict(texts[600:])).mean() > 0.95
    counts = sparse.csr_array(teacher[0].transform(texts))
    student = compress(teacher[1], counts[:600], **budget)
    assert (student.predict(counts[600:]) == teacher[1].predict(counts[600:])).mean() > 0.95


def test_a_polars_frame_reaches_the_teacher_as_one():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"a": X[:, 0], "kind": np.array(["x", "y"])[Y]})

    def teacher(rows):
        return rows.select(polars.col("a") + 5 * (polars.col("kind") == "y")).to_series()

    assert compress(teacher, table, **TREES).score(table, teacher(table)) > 0.98


def test_a_constraint_of_every_member_holds_in_the_student():
    y = X[:, 0] + 2 * np.sin(3 * X[:, 0]) + X[:, 1]
    rising = HistGradientBoostingRegressor(max_iter=20, monotonic_cst=[1, *[0] * 7])
    teacher = VotingRegressor([("a", rising), ("b", rising)]).fit(X, y)
    result = thinwood.compress(teacher, X, y, max_bytes="20kB")
    assert "Only trees were tried" in " ".join(result.to_dict()["notes"])
    rows = np.repeat(NEW[:30], 50, axis=0)
    rows[:, 0] = np.tile(np.linspace(-5, 5, 50), 30)
    assert np.diff(result.model.predict(rows).reshape(30, 50)).min() >= 0
    with pytest.raises(thinwood.InputError, match="monotone constraints"):
        compress(teacher, X, y, student="network")


@pytest.mark.slow
def test_the_account_is_that_of_the_model_which_is_returned():
    # A validation row that repeats a training row would not count.
    table, new = (
        customers(800, seed).assign(noise=np.arange(800) % 7 + seed / 2) for seed in (0, 1)
    )
    y, y_new = (churn(rows).idxmax(axis=1) for rows in (table, new))
    columns = make_column_transformer(
        (OneHotEncoder(), ["town", "plan"]), remainder=SimpleImputer()
    )
    teacher = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(table, y)
    result = thinwood.compress(
        teacher, table, y, validation=(new, y_new), max_changed=0.06, segments=["plan"]
    )
    differs, figures = result.model.predict(new) != teacher.predict(new), result.to_dict()
    assert 0 < differs.mean() <= 0.06
    by_segment = [differs.mean(), *(differs[new.plan == plan].mean() for plan in ("paid", "free"))]
    assert sorted(result.changes["share"]) == pytest.approx(sorted(by_segment))
    assert figures["scores"]["accuracy"]["kept"] == pytest.approx(result.model.score(new, y_new))
    assert figures["scores"]["accuracy"]["whole"] == pytest.approx(teacher.score(new, y_new))


def test_a_ruined_student_fails_the_gate():
    teacher = GaussianNB().fit(X, Y)
    assert thinwood.compress(teacher, X, Y, validation=(NEW, NEW_Y), max_nodes=3).to_dict()[
        "failures"
    ]


def test_rows_that_may_have_trained_the_teacher_give_no_estimate():
    result = thinwood.compress(GaussianNB().fit(X, Y), X, Y, **TREES)
    assert not result.to_dict()["is_estimate"]
    with pytest.raises(thinwood.NoEstimateError):
        compress(GaussianNB().fit(X, Y), X, Y, tolerance=0.01)


def test_a_function_is_not_given_the_target():
    table = pd.DataFrame({"a": X[:, 0], "label": Y})
    with pytest.raises(thinwood.InputError, match="Column 'label' of X is the target"):
        compress(lambda rows: rows.a > 0, table, table.label, **TREES)


@pytest.mark.parametrize(
    ("model", "message"),
    [(GaussianNB(), "not fitted"), (GaussianNB, "the class GaussianNB"), (3, "cannot predict")],
)
def test_what_cannot_answer_is_refused(model, message):
    with pytest.raises(thinwood.ThinwoodError, match=message):
        compress(model, X, Y)


def test_a_forest_of_medians_is_imitated():
    y = X[:, 0] + 30 * (np.arange(len(X)) % 5 == 0)  # whose mean lies far above its median
    teacher = RandomForestRegressor(5, criterion="absolute_error", min_samples_leaf=25).fit(X, y)
    assert compress(teacher, X, y, **TREES).predict(NEW).mean() < NEW[:, 0].mean() + 1.5


@pytest.mark.slow
def test_threads_change_nothing():
    one, two = (compress(shares, X, max_bytes="9kB", n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(predictions_of(one, NEW), predictions_of(two, NEW))
