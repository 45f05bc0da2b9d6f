"""Linear models and perceptrons are compiled and exported, alone and among other members."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

import thinwood
from support import make_rows
from support.strangers import RUNNERS, STRICT, assert_agrees, call, in_turn, program
from thinwood._models.sklearn.networks import LINEAR
from thinwood.learners import LevenbergMarquardtMLP

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y, X_new, _ = make_rows(n_classes=3, n_rows=200, n_new=100)
TARGETS = {"two": np.where(y > 0, "yes", "no"), "three": y * 5, "values": np.exp(X[:, 0] / 4) + y}


def perceptron(kind=MLPClassifier, activation="relu"):
    options = {"activation": activation, "solver": "lbfgs", "max_iter": 25, "random_state": 0}
    return kind(hidden_layer_sizes=(6, 4), **options)


def logistic():
    return linear_model.LogisticRegression()


def members():
    trees = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)
    scaled = make_pipeline(StandardScaler(), perceptron())
    return [("trees", trees), ("network", scaled), ("linear", logistic())]


def regressors():
    trees = ensemble.ExtraTreesRegressor(3, max_depth=3, random_state=0)
    return [("trees", trees), ("network", perceptron(MLPRegressor))]


CLASSIFIERS = {
    "logistic": logistic,
    "discriminant": LinearDiscriminantAnalysis,
    "one against the rest": lambda: linear_model.SGDClassifier("log_loss", alpha=0.1),
    **{
        name: lambda name=name: perceptron(activation=name)
        for name in ("relu", "tanh", "logistic", "identity")
    },
    "levenberg-marquardt": lambda: LevenbergMarquardtMLP(3, 4, random_state=0),
    "bag": lambda: ensemble.BaggingClassifier(LevenbergMarquardtMLP(2, 2), 3, max_features=0.6),
    "bag of pipelines": lambda: ensemble.BaggingClassifier(members()[1][1], 2, max_features=5),
    "bag of labels": lambda: ensemble.BaggingClassifier(linear_model.RidgeClassifier(), 3),
    "soft vote": lambda: ensemble.VotingClassifier(members(), voting="soft", weights=[1, 2, 3]),
    "hard vote": lambda: ensemble.VotingClassifier([*members(), ("svm", LinearSVC())]),
    "stack": lambda: ensemble.StackingClassifier([*members(), ("svm", LinearSVC())], cv=2),
    "deep stack": lambda: ensemble.StackingClassifier(
        members(), perceptron(), cv=2, passthrough=True
    ),
    "calibrated scores": lambda: CalibratedClassifierCV(LinearSVC(), cv=2),
    "calibrated stack": lambda: CalibratedClassifierCV(
        ensemble.StackingClassifier(members(), logistic(), cv=2), cv=2
    ),
}
REGRESSORS = {
    "ridge": linear_model.Ridge,
    "poisson": linear_model.PoissonRegressor,
    "perceptron": lambda: perceptron(MLPRegressor),
    "bag": lambda: ensemble.BaggingRegressor(linear_model.Lasso(0.01), 3, bootstrap_features=True),
    "stack": lambda: ensemble.StackingRegressor(regressors(), cv=2, passthrough=True),
}
CASES = [(name, target) for name in CLASSIFIERS for target in ("two", "three")]
CASES += [(name, "values") for name in REGRESSORS]


@pytest.mark.sampled
@pytest.mark.parametrize(("name", "target"), CASES)
def test_every_back_end_gives_the_models_answers(name, target, export):
    model = (REGRESSORS if target == "values" else CLASSIFIERS)[name]().fit(X, TARGETS[target])
    fast = thinwood.compile(model)
    assert not fast.runs_steps
    for rows in (X_new, X_new[:3]):  # a few rows take the kernel, and many take NumPy
        assert_agrees(fast, model, rows, 1e-11)
    for ending in in_turn((name, target)):
        tolerance = 5e-5 if ending in (".c", ".onnx") else 1e-11
        assert_agrees(export(model, X, ending), model, X_new, tolerance)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_each_linear_class_that_is_listed_is_linear():
    classes = {**vars(linear_model), "LinearSVC": LinearSVC, "LinearSVR": LinearSVR}
    classes["LinearDiscriminantAnalysis"] = LinearDiscriminantAnalysis
    for stem in LINEAR:
        names = [
            name for ending in ("", "Classifier", "Regressor") if (name := stem + ending) in classes
        ]
        assert names
        for name in names:
            model = classes[name]()
            is_classifier = model.__sklearn_tags__().estimator_type == "classifier"
            model.fit(X[:40, :3], TARGETS["two" if is_classifier else "values"][:40])
            assert_agrees(thinwood.compile(model), model, X_new[:, :3], 1e-11)


def test_a_classifier_without_probabilities_gives_its_scores(tmp_path):
    model = LinearSVC().fit(X, TARGETS["two"])
    thinwood.export(model, path := tmp_path / "m.py")
    scores = RUNNERS[".py"](path).predict_proba(X_new)
    np.testing.assert_allclose(scores[:, 1], model.decision_function(X_new), atol=1e-12)
    assert "raw score" in path.read_text()
    with pytest.raises(thinwood.InputTypeError, match="no probabilities"):
        thinwood.export(model, path, threshold=0.3, pos_label="yes")


def table_with_text_and_gaps():
    table = pd.DataFrame(X[:, :3], columns=["a", "b", "c"]).mask(X[:, 3:6] > 2)
    table["c"] = table["c"].fillna(-999)
    table["job"] = pd.Series(np.array(["cook", "nurse", "pilot"])[(y + (X[:, 6] > 1)) % 3]).mask(
        X[:, 7] > 2
    )
    table["floor"] = 10 * y
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler(clip=True)), ["a", "b"]),
        (make_pipeline(SimpleImputer(missing_values=-999), StandardScaler()), ["c"]),
        (OneHotEncoder(handle_unknown="ignore"), ["job", "floor"]),
    )
    return table, steps


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_steps_fold_into_the_first_layer(ending, export):
    table, steps = table_with_text_and_gaps()
    model = make_pipeline(steps, perceptron()).fit(table, y)
    new = pd.concat([table, table[:9].assign(job="smith", floor=7, a=1e6)], ignore_index=True)
    assert_agrees(
        export(model, table, ending), model, new, 5e-5 if ending in (".c", ".onnx") else 1e-11
    )


@pytest.mark.sampled
@pytest.mark.parametrize("leaf_bits", [None, 8, 16])
@pytest.mark.parametrize("name", ["logistic", "relu", "bag", "stack", "steps"])
def test_the_size_of_c_is_that_of_the_compiled_code(tmp_path, name, leaf_bits):
    rows, steps = table_with_text_and_gaps() if name == "steps" else (X, None)
    model = make_pipeline(steps, CLASSIFIERS.get(name, perceptron)()).fit(rows, y)
    result = thinwood.export(model, path := tmp_path / "m.c", rows, leaf_bits)
    call(program("gcc"), "-std=c99", "-Os", *STRICT, "-c", path, "-o", tmp_path / "m.o")
    n_bytes = int(call("size", tmp_path / "m.o").split()[6])
    assert min(result.bytes - 600, 0.6 * result.bytes) < n_bytes <= result.bytes


@pytest.mark.sampled
@pytest.mark.parametrize("ending", [".c", ".py", ".mjs"])
def test_rounded_weights_report_what_they_changed_whatever_the_units(tmp_path, ending):
    rows = X * 10.0 ** np.arange(-4, 4)
    model = LinearDiscriminantAnalysis().fit(rows, y)
    result = thinwood.export(model, path := tmp_path / f"m{ending}", rows, leaf_bits=8)
    shifts = np.abs(RUNNERS[ending](path).predict_proba(rows) - model.predict_proba(rows))
    assert result.largest_shift == pytest.approx(shifts.max(), abs=1e-5)
    assert 0 < shifts.max() < 0.01
    assert (result.nodes, result.weights) == (0, 27)
    assert "Rounding the weights to 8 bits" in str(result)


def test_c_takes_doubles_where_float32_would_move_the_answer(tmp_path):
    for offset, dtype in (0, "float32"), (1e6, "float64"):
        model = make_pipeline(StandardScaler(), perceptron()).fit(X + offset, y)
        assert thinwood.export(model, tmp_path / "m.c", X + offset).dtype == dtype


def test_other_steps_run_as_they_are_and_may_give_sparse_rows():
    rows = sparse.csr_matrix(X * (X > 0))
    model = make_pipeline(Normalizer(), ensemble.BaggingClassifier(perceptron(), 2)).fit(rows, y)
    fast = thinwood.compile(model)
    assert fast.runs_steps
    np.testing.assert_allclose(fast.predict_proba(rows), model.predict_proba(rows), atol=1e-12)


def test_what_the_model_refuses_is_refused():
    fast, rows = thinwood.compile(logistic().fit(X, y)), X_new[:3].copy()
    rows[2, 1] = np.nan
    with pytest.raises(thinwood.InputError, match="Row 2 of X holds NaN"):
        fast.predict(rows)
    with pytest.raises(thinwood.InputError, match="no vote of trees"):
        thinwood.compile(logistic().fit(X, y), confidence=1)


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (linear_model.Ridge(), X[:, :2], "2 targets at once"),
        (perceptron(), np.c_[y > 0, y > 1], "2 targets at once"),
        (linear_model.SGDClassifier("modified_huber"), y, "modified_huber"),
        (ensemble.StackingClassifier(members(), members()[0][1], cv=2), y, "final estimator"),
        (ensemble.StackingClassifier(members(), cv=2, stack_method="predict"), y, "its labels"),
    ],
)
def test_what_cannot_be_written_is_refused_by_its_cause(model, target, message):
    with pytest.raises(thinwood.InputTypeError, match=message):
        thinwood.compile(model.fit(X, target))


def test_a_damaged_network_never_reaches_the_kernel():
    model = perceptron().fit(X, y)
    model.coefs_[1] = model.coefs_[1][:3]
    with pytest.raises(thinwood.InputError, match="damaged"):
        thinwood.compile(model)


def test_what_prune_keeps_of_a_pool_of_networks_can_be_shipped(export):
    pool = ensemble.BaggingClassifier(LevenbergMarquardtMLP(2, 2), 12, random_state=0).fit(X, y > 0)
    small = thinwood.prune(pool, X, y > 0, max_bytes="4kB", format="c").model
    assert 1 < len(small.estimators_) < 12
    assert_agrees(export(small, X, ".c"), small, X_new, 5e-5)
