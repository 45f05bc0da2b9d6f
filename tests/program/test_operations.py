"""A program's operations, run by the plainest language there can be: NumPy, with no loops."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support import make_rows
from support.strangers import RUNNERS, assert_agrees
from thinwood import _export
from thinwood._export.python import Python
from thinwood._models.registry import parse
from thinwood._program.folding import fold
from thinwood._program.operations import EXPANSIONS, PRIMITIVES, Operation

X, THREE, NEW, _ = make_rows(3)
TWO, VALUES = THREE == 0, np.exp(X[:, 0] / 2)
SMALL = {"n_estimators": 4, "random_state": 0}

FUNCTIONS = {kind: getattr(np, kind) for kind in PRIMITIVES} | {
    "item": lambda vector, at: vector[at],
    "stack": lambda *numbers: np.broadcast_arrays(*numbers),
    "where": np.where,
    "choose": np.where,
    "interp": lambda x, knots: np.interp(x, *knots),
}


def forest():
    """Four fully grown trees often tie, and often give exactly a quarter of their votes."""
    return ensemble.RandomForestClassifier(**SMALL)


def booster():
    return ensemble.GradientBoostingClassifier(**SMALL)


def vote(voting):
    members = [("a", forest()), ("b", booster()), ("c", DecisionTreeClassifier(random_state=0))]
    return ensemble.VotingClassifier(members, voting=voting, weights=[2, 1, 1])


MODELS = {
    "forest": lambda: forest().fit(X, TWO),
    "forest of three": lambda: forest().fit(X, THREE),
    "one class": lambda: forest().fit(X, THREE * 0),
    "logistic": lambda: booster().fit(X, TWO),
    "logistic tie": lambda: booster().fit(X[:8] * 0, np.arange(8) % 2),
    "softmax": lambda: booster().fit(X, THREE),
    "exp": lambda: ensemble.HistGradientBoostingRegressor("poisson", max_iter=3).fit(X, VALUES),
    "median": lambda: ensemble.AdaBoostRegressor(**SMALL).fit(X, VALUES),
    "hard vote": lambda: vote("hard").fit(X, THREE),
    "soft vote": lambda: vote("soft").fit(X, THREE),
    "threshold": lambda: FixedThresholdClassifier(forest(), threshold=0.25).fit(X, TWO),
    "calibrated": lambda: CalibratedClassifierCV(booster(), cv=2).fit(X, THREE),
    "outliers": lambda: ensemble.IsolationForest(**SMALL).fit(X),
    "quantiles": lambda: TransformedTargetRegressor(
        ensemble.RandomForestRegressor(**SMALL),
        transformer=QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    ).fit(X, VALUES),
}


def raw_prediction(trees, rows):
    nodes, sums = trees.nodes, np.zeros((len(rows), len(trees.intercept)))
    for root, column in zip(nodes.start, nodes.column, strict=False):
        for row, total in zip(rows, sums, strict=True):
            node = root
            while nodes.left[node] >= 0:
                node = nodes.left[node] + (row[nodes.feature[node]] > nodes.threshold[node])
            total[column : column + nodes.value.shape[1]] += nodes.value[node]
    return ((trees.intercept + sums) / trees.divisor).T


def run(program, operations, rows):
    """Returns the outputs, and the positions of the classes."""
    functions = FUNCTIONS | {
        "raw_prediction": lambda at: raw_prediction(program.ensembles[at], rows)
    }
    values = {}
    for step in operations.steps:
        inputs = (values[x] if isinstance(x, Operation) else x for x in step.arguments)
        values[step] = functions[step.kind](*inputs)
    return np.column_stack(values[operations.outputs]), values.get(operations.label)


@pytest.mark.sampled
@pytest.mark.parametrize("is_compact", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_expanded_operations_give_the_answers_of_the_model(name, is_compact):
    model, rows = MODELS[name](), NEW[:150]
    program = fold(parse(model).lower())
    program = program.with_compact_votes(rounds_leaves=True) if is_compact else program
    operations = program.operations(lambda kind, width: False, is_exact=not is_compact)
    outputs, positions = run(program, operations, rows)
    if name == "outliers":
        np.testing.assert_allclose(outputs[:, 0], model.decision_function(rows), atol=1e-12)
    elif hasattr(model, "predict_proba"):
        np.testing.assert_allclose(outputs, model.predict_proba(rows), atol=1e-12)
    if positions is None:
        np.testing.assert_allclose(outputs[:, 0], model.predict(rows), rtol=1e-9)
    else:
        assert program.source.task.classes[positions].tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize(("is_exact", "winner"), [(True, 2), (False, 0)])
def test_votes_within_rounding_are_level_unless_the_arithmetic_is_exact(is_exact, winner):
    tree = DecisionTreeClassifier().fit(X * 0, THREE)
    tree.tree_.value[0, 0] = [0.4, 0.2 - 1e-7, 0.4 + 1e-7]
    program = fold(parse(tree).lower())
    operations = program.operations(lambda kind, width: False, is_exact)
    assert run(program, operations, X[:1])[1].tolist() == [winner]


@pytest.mark.parametrize("name", ["softmax", "median", "hard vote"])
def test_a_language_needs_no_loop(export, monkeypatch, name):
    forms = {kind: form for kind, form in Python.forms.items() if kind not in EXPANSIONS}
    monkeypatch.setattr(Python, "forms", forms)
    runner = export(model := MODELS[name](), None, ".py")
    assert not {"_softmax", "_argmax", "_median", "_one_hot"} & runner.module.keys()
    assert_agrees(runner, model, NEW)


def test_the_expansion_of_the_error_function_has_13_digits():
    x = np.linspace(-9, 9, 20_001)
    np.testing.assert_allclose(EXPANSIONS["erf"](x), erf(x), rtol=0, atol=1e-13)


def test_loops_keep_the_program_of_many_classes_short():
    rows = np.arange(600.0)[:, None]
    model = ensemble.AdaBoostClassifier(n_estimators=1).fit(rows, rows[:, 0] // 2)
    steps = fold(parse(model).lower()).operations().steps
    assert [step.kind for step in steps] == ["raw_prediction", "softmax", "argmax"]


def test_no_language_holds_a_link_or_a_rule_for_ties_or_thresholds():
    rules = re.compile(
        r"\blink\b|second_wins_ties|votes_hard|median_weights|\.head\b|\bTIE\b|\de-\d\b"
        r"|\.source\.threshold"
    )
    folder = Path(_export.__file__).parent
    files = [*folder.glob("*/*.jinja"), *folder.glob("*/*.py"), folder / "source.py"]
    assert {"c", "python", "javascript", "onnx"} <= {file.parent.name for file in files}
    for file in [*files, folder.parent / "_program" / "tables.py"]:
        assert not rules.findall(text := file.read_text()), file
        assert file.suffix == ".py" or not re.search(r"\.(decision|threshold)\b", text), file


@pytest.mark.parametrize("make", [forest, booster])
def test_a_program_keeps_the_covers_of_its_trees(make):
    # Folding an encoder swaps children, whose covers must move with them.
    model = make_pipeline(OneHotEncoder(), make()).fit(X.round(), TWO)
    nodes = fold(parse(model).lower()).ensembles[0].nodes
    splits = np.flatnonzero(nodes.left >= 0)
    children = nodes.cover[nodes.left[splits]] + nodes.cover[nodes.left[splits] + 1]
    np.testing.assert_allclose(children, nodes.cover[splits])
    np.testing.assert_allclose(nodes.cover[nodes.start[:-1]], len(X))


def test_a_transform_that_gives_a_constant_is_refused(tmp_path):
    model = TransformedTargetRegressor(
        ensemble.RandomForestRegressor(**SMALL),
        func=np.negative,
        inverse_func=lambda y: np.ones_like(y) if isinstance(y, np.ndarray) else 1.0,
        check_inverse=False,
    )
    with pytest.raises(TypeError, match="target transform cannot be exported"):
        thinwood.export(model.fit(X, VALUES), tmp_path / "m.py")


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_a_transform_may_compare(export, ending):
    model = TransformedTargetRegressor(
        ensemble.RandomForestRegressor(max_depth=3, **SMALL),
        func=lambda y: np.where(y > 1, (y + 1) / 2, y),
        inverse_func=lambda y: np.where(y > 1, 2 * y - 1, y),
    ).fit(X, VALUES)
    assert 0.1 < np.mean(model.predict(NEW) > 1) < 0.9
    assert_agrees(export(model, X, ending), model, NEW)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
def test_the_members_of_a_hard_vote_share_one_array_of_sums_in_c(tmp_path, y):
    thinwood.export(model := vote("hard").fit(X, y), path := tmp_path / "m.c", X)
    assert re.findall(r"raw_prediction_\d\(row, (\w+)\)", path.read_text()) == ["raw"] * 3
    assert_agrees(RUNNERS[".c"](path), model, NEW)
