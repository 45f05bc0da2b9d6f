"""A network as the student, the choice between the two kinds, and the retrained rival."""

from functools import cache

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import make_rows, predictions_of
from thinwood._distill import perceptron
from thinwood._distill.perceptron import Examples, Perceptron
from thinwood._files.registry import format_named
from thinwood._metrics.task import MOST_PROBABLE
from thinwood._models.registry import count_nodes

pytestmark = pytest.mark.usefixtures("hasty")

X, Y, NEW, NEW_Y = make_rows(n_rows=600, n_new=600)
IN_C = {"max_bytes": "2kB", "format": "c", "leaf_bits": 8}


@cache
def forest():
    return RandomForestClassifier(30, random_state=0).fit(X, Y)


def network_of(model, X=X, y=Y, **keywords):
    return thinwood.compress(model, X, y, student="network", **{"max_bytes": "9kB"} | keywords)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(30, random_state=0),
        make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=30)),
        CalibratedClassifierCV(RandomForestClassifier(15, random_state=0), cv=2),
    ],
    ids=["forest", "booster in a pipeline", "calibrated"],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_tree_model_teaches_a_stock_network(model, n_classes):
    X, y, X_new, y_new = make_rows(n_classes, 600, 600)
    student = network_of(model.fit(X, y), X, y, max_bytes="12kB").model
    core = student[-1] if isinstance(student[-1], MLPClassifier) else student[-1][-1]
    assert type(core) is MLPClassifier
    assert format_named("joblib").size(student) <= 12_000
    assert student.score(X_new, y_new) > model.score(X_new, y_new) - 0.05


def test_an_extreme_row_gets_the_answer_of_the_edge():
    model = RandomForestRegressor(10, random_state=0).fit(X, y := X[:, 0] - X[:, 1])
    student = network_of(model, X, y).model
    assert type(student[-1]) is MLPRegressor
    far = np.sign(NEW) * 1e12
    np.testing.assert_array_equal(student.predict(far), student.predict(np.sign(NEW) * 100))
    assert np.abs(student.predict(far)).max() < 3 * np.abs(y).max()


@pytest.mark.slow
def test_a_wide_table_has_its_inputs_selected():
    wide, new = np.random.default_rng(0).normal(size=(2, 700, 300))

    def teacher(rows):
        return rows[:, 17] - rows[:, 280]

    student = network_of(teacher, wide, None, **IN_C).model
    assert student[-1].n_features_in_ < 40
    assert student.score(new, teacher(new)) > 0.9


def test_the_budget_holds_in_c_and_rounding_again_changes_nothing(export):
    student = network_of(forest(), **IN_C).model
    in_c = format_named("c").with_leaf_bits(8).for_task(MOST_PROBABLE, X)
    assert 1700 < in_c.size(student) <= 2000
    exported = export(student, X, ".c", leaf_bits=8)
    np.testing.assert_allclose(exported.predict_proba(NEW), student.predict_proba(NEW), atol=1e-4)


def chessboard(rows):
    return np.floor(2 * rows[:, 0]) % 2 + np.floor(2 * rows[:, 1]) % 2


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("teacher", "winner"), [(chessboard, "trees"), (lambda rows: rows.sum(axis=1), "network")]
)
def test_the_better_student_is_chosen_and_both_are_shown(teacher, winner):
    result = thinwood.compress(teacher, X, **IN_C)
    figures, lines = result.to_dict(), str(result).splitlines()
    assert figures["student"] == winner
    assert figures["runner_up"]["changed"] > figures["changes"]["share"]
    assert any({"original", "trees", "network"} <= set(line.split()) for line in lines)
    alone = thinwood.compress(teacher, X, student=winner, **IN_C).model
    np.testing.assert_array_equal(predictions_of(alone, NEW), predictions_of(result.model, NEW))


def test_a_forest_gives_trees_unless_more_is_asked():
    figures = thinwood.compress(forest(), X, Y, **IN_C).to_dict()
    assert (figures["student"], figures["runner_up"], figures["rival"]) == ("trees", None, None)


def test_best_keeps_a_monotone_constraint():
    model = RandomForestClassifier(10, monotonic_cst=[1, *[0] * 7]).fit(X, Y)
    figures = thinwood.compress(model, X, Y, student="best", **IN_C).to_dict()
    assert (figures["student"], figures["runner_up"]) == ("trees", None)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"student": "net"}, "network"),
        ({"student": "network", "max_nodes": 50}, "max_nodes is for trees"),
        ({"student": "network", "max_bytes": 300}, "smallest model needs"),
        ({"max_queries": 5}, "max_queries"),
    ],
)
def test_a_wrong_setting_is_named(keywords, message):
    with pytest.raises(thinwood.InputError, match=message):
        thinwood.compress(forest(), X, Y, **keywords)


def test_the_rival_has_no_more_nodes_and_takes_the_place_of_the_first_trees():
    result = thinwood.compress(forest(), X, Y, max_nodes=150, validation=(NEW, NEW_Y), rival=True)
    rival, booster = result.to_dict()["rival"], result._rival.candidate.build()
    assert 0 < rival["size"]["nodes"] == count_nodes(booster) <= count_nodes(result.model)
    assert rival["scores"]["accuracy"] == pytest.approx(booster.score(NEW, NEW_Y))
    assert "retrained" in str(result)
    assert "first trees" not in str(result)


@pytest.mark.slow
def test_a_network_has_a_rival_though_no_booster_fits_its_bytes():
    figures = network_of(forest(), max_bytes="6kB", rival=True).to_dict()
    assert 0 < figures["rival"]["size"]["nodes"] <= figures["after"]["weights"]


@pytest.mark.slow
def test_the_report_shows_the_rival_unasked():
    result = thinwood.compress(forest(), X, Y, max_nodes=150)
    assert "retrained" not in str(result)
    assert "retrained" in result.report()


def examples(link, n_outputs=1):
    inputs = np.random.default_rng(0).normal(size=(2000, 6)).astype(np.float32)
    raw_prediction = np.abs(inputs[:, :n_outputs]) - inputs[:, 5:] / 2 * np.arange(1, n_outputs + 1)
    y_true = perceptron._outputs(link, raw_prediction)
    return Examples(inputs, y_true, np.ones((2000, 1), np.float32), link)


def error_of(network, examples):
    y_pred = perceptron._outputs(examples.link, network.raw_prediction(examples.inputs))
    return np.square(y_pred - examples.y_true).mean() / examples.y_true.var(axis=0).mean()


@pytest.mark.parametrize(
    ("link", "n_outputs"), [("identity", 1), ("exp", 1), ("logistic", 1), ("softmax", 3)]
)
def test_training_finds_a_function_that_the_network_can_hold(link, n_outputs):
    rows, rng = examples(link, n_outputs), np.random.default_rng(0)
    start = Perceptron.drawn((6, 16, 16, n_outputs), rng)
    assert error_of(perceptron.trained(start, rows, 400, 0.007, 0.1, rng), rows) < 0.01


def test_pruning_removes_the_inputs_and_units_that_do_least():
    rows, rng = examples("identity"), np.random.default_rng(0)
    large = perceptron.trained(Perceptron.drawn((6, 24, 24, 1), rng), rows, 400, 0.007, 0.1, rng)
    small = perceptron.pruned(large, rows, 60, np.full(6, -1), rng)
    assert small.size <= 60 < large.size / 10
    assert small.read.tolist() == [0, 5]
    assert error_of(small, rows) < 0.05
