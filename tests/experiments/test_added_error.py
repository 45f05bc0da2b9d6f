import numpy as np
import pytest
from matplotlib.image import imread
from scipy.integrate import quad
from scipy.special import expit, logit

from thinwood import analysis
from thinwood._experiments import added_error as model
from thinwood._experiments.added_error import simulate_added_error

# About three standard errors of a share of the simulated rows that lie between two boundaries.
SAMPLING = 0.005


def test_true_added_error_is_the_area_between_the_curves():
    def gap(x):
        return model.density(1, x) - model.density(-1, x)

    assert gap(model.BAYES_BOUNDARY) == pytest.approx(0)
    for boundary in (model.BOUNDARY_I, model.BOUNDARY_J):
        area = quad(gap, model.BAYES_BOUNDARY, boundary)[0]
        assert model.true_added_error(boundary) == pytest.approx(area)


@pytest.mark.parametrize(
    ("displacements", "reading"),
    [
        ((-0.8, 0.55), lambda gap: gap),
        ((-0.3, 0.9), lambda gap: gap),
        ((0.9, -0.3), lambda gap: -gap),
        ((-0.2, -0.9), abs),
        ((0.9, 0.2), lambda gap: -abs(gap)),
    ],
    ids=["i worse", "j worse", "sides swapped", "both in class -1", "both in class +1"],
)
def test_equation_12_and_its_limits(displacements, reading):
    x, y, _ = model.simulate(0)
    boundaries = model.BAYES_BOUNDARY + np.array(displacements)
    e_i, e_j = model.true_added_error(boundaries)
    assert abs(e_i - e_j) > 5 * SAMPLING
    estimate = analysis.added_error_difference(model.classify(x, boundaries), y)
    assert estimate[0, 1] == pytest.approx(reading(e_i - e_j), abs=SAMPLING)


@pytest.mark.parametrize(("correlation", "n_members"), [(0, 10), (0.4, 10), (1, 5), (-0.2, 3)])
def test_equation_13(correlation, n_members):
    covariance = 0.03**2 * np.where(np.eye(n_members), 1, correlation)
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(n_members), covariance, 40_000)

    def added_error(error):
        # The true posterior of class +1 is expit(2 * (x - Bayes boundary)), and a classifier's
        # boundary is where that plus its error is a half.
        return model.true_added_error(model.BAYES_BOUNDARY + logit(0.5 - error) / 2).mean()

    posterior = model.density(1, 0.3) / (model.density(1, 0.3) + model.density(-1, 0.3))
    assert posterior == pytest.approx(expit(2 * (0.3 - model.BAYES_BOUNDARY)))
    estimate = analysis.ensemble_added_error(added_error(errors), correlation, n_members)
    assert estimate == pytest.approx(added_error(errors.mean(axis=1)), rel=0.03)


def test_table_1_has_the_papers_cells():
    table = model.table_1(0)
    cells = {label: " ".join(part.area + ":" + part.term) for label, part in table.groupby("class")}
    assert cells == {
        -1: "A1:n_b A2:n_a A4:n_b A5:n_a A6:n_a A7:n_b",
        1: "A3:n_c A4:n_d A5:n_c A6:n_c A7:n_d A8:n_d",
    }
    assert table.equals(model.table_1(0))
    assert not table.equals(model.table_1(1))


def test_table_1_gives_the_pair_counts_and_the_added_errors():
    table, (x, y, _) = model.table_1(0), model.simulate(0)
    counts = analysis.pair_counts(model.classify(x), y)
    assert table.groupby("term")["count"].sum().tolist() == [count[0, 1] for count in counts]

    net = (table["count"] * table["class"]).groupby(table.area).sum().abs() / model.N_ROWS
    added = model.true_added_error(np.array([model.BOUNDARY_I, model.BOUNDARY_J]))
    assert net[["A2", "A3"]].tolist() == pytest.approx(added, abs=SAMPLING)
    assert net[["A4", "A5", "A6", "A7"]].max() < SAMPLING


def test_figure_1_is_written(tmp_path):
    path = tmp_path / "figure.png"
    model.figure_1(0).savefig(path)
    assert imread(path)[..., :3].std() > 0.05


def test_added_error_goes_with_bias_squared_plus_variance_while_those_are_small():
    table = simulate_added_error(0).query("predicted > 0")
    ratio, is_small = (
        table.added_error / table.predicted,
        table.eval("bias**2 + deviation**2 < 0.1"),
    )
    assert ratio[is_small].to_numpy() == pytest.approx(1, abs=0.07)
    assert ratio.iloc[-1] < 0.9


def test_eqs_9_to_11_are_identities():
    rng = np.random.default_rng(0)
    labels, (y, bayes) = rng.integers(2, size=(200, 2)), rng.integers(2, size=(2, 200))
    area = {name: by_pair[0, 1] for name, by_pair in model.areas(labels, y, bayes, 0).items()}
    s_ij = np.mean((2 * (labels[:, 0] == labels[:, 1]) - 1) * (2 * y - 1))
    assert s_ij == pytest.approx(area["A2"] + area["A8"] - area["A1"] - area["A3"])
    assert s_ij == pytest.approx(2 * (area["A2"] - area["A3"]) + 1 - 2 * np.mean(y == 0))


def test_eq_12_is_exact_until_boundaries_cross():
    x, y, _ = model.simulate(0, 2000)
    labels, bayes = model.classify(x, [-1, -0.5, 0.3, 1]), model.classify(x, [model.BAYES_BOUNDARY])
    measures = model.measure_equations(labels, y, bayes[:, 0], -1)
    assert (measures["nested"], measures["eq12_error"]) == (1, pytest.approx(0, abs=1e-12))
    assert model.measure_equations(labels[:, 1:3], y, bayes[:, 0], -1)["a2_error"] == pytest.approx(
        0
    )
    # Row 0 is of class -1 and row 3 of class +1. The members cross there, and i errs on both.
    labels, y = np.array([[1, -1], [-1, -1], [1, 1], [-1, 1]]), np.array([-1, -1, 1, 1])
    measures = model.measure_equations(labels, y, y, -1)
    assert (measures["crossing"], measures["gap"], measures["eq12_error"]) == (0.5, 0.5, 0.5)
