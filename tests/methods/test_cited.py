"""The methods that the two papers cite or propose, beyond the plain orderings."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import FIVE, cases, make_case, naive
from thinwood._votes import pairs
from thinwood._votes.tally import Tally
from thinwood.methods import W2P, Kappa, MarginDistribution, QuadraticSwapSearch, WalshSwapSearch
from thinwood.methods._margins import fit_weights
from thinwood.methods._stepwise import concurrency_scores


def test_worked_kappa():
    kappas = pairs.kappas(FIVE.votes)
    assert kappas[1, 4] == kappas[3, 4] == kappas.min() == pytest.approx(-1 / 3)
    assert FIVE.order("kappa", 2) == [1, 4]


def test_worked_concurrency():
    assert concurrency_scores(Tally(FIVE.votes, range(5))).tolist() == [8, 1, 0, 1, 9]
    assert FIVE.order("concurrency")[-1] == 2


def test_worked_quadratic():
    result = FIVE.select("quadratic", 3)
    assert (result.members.tolist(), result.details) == ([0, 3, 4], {"objective": 3 / 4})
    matrix = QuadraticSwapSearch()._matrix(FIVE.votes)
    totals = sorted((matrix[np.ix_(s, s)].sum(), s) for s in combinations(range(5), 3))
    assert totals[1] == (pytest.approx(19 / 12), (0, 1, 4))


@given(cases())
def test_kappa_against_the_vote(case):
    assert case.order(Kappa(against_vote=True)) == naive.kappa_against_vote(case)


@given(cases(), st.data())
def test_backfitting(case, data):
    size = data.draw(st.integers(1, case.n_members))
    assert case.order("rep_backfit", size) == naive.rep_backfit(case, size)


@given(cases())
def test_the_matrix_of_shared_errors(case):
    assert QuadraticSwapSearch()._matrix(case.votes) == pytest.approx(
        naive.shared_error_matrix(case)
    )


def test_the_walsh_matrix_is_error_plus_added_error_difference():
    errors = (FIVE.labels != FIVE.y[:, None]).mean(axis=0)
    differences = (np.array(naive.walsh_matrix(FIVE)) / 8 - 1 + 2 * 3 / 8) / 2
    expected = (errors[:, None] + errors) / 2 + differences - 0.5
    assert WalshSwapSearch()._matrix(FIVE.votes) == pytest.approx(expected)


@pytest.mark.parametrize("method", [QuadraticSwapSearch(), WalshSwapSearch()], ids=str)
def test_swap_search_against_trying_every_subset(method):
    optimal = 0
    for seed in range(100):
        case, size = make_case(seed, 60, 12, 2 + seed % 2), 2 + seed % 7
        matrix = method._matrix(case.votes)
        totals = {s: matrix[np.ix_(s, s)].sum() for s in combinations(range(12), size)}
        members = tuple(case.order(method, size))
        neighbours = [total for s, total in totals.items() if len(set(s) - set(members)) == 1]
        assert totals[members] <= min(neighbours) + 1e-9
        optimal += totals[members] <= min(totals.values()) + 1e-9
    assert optimal >= 97


@settings(max_examples=20)
@given(cases(max_members=6), st.sampled_from([0, 0.01, 0.5]))
def test_margin_weights(case, penalty):
    signatures = np.where(case.labels == case.y[:, None], 1, -1)

    def objective(weights):
        return np.mean((1 - signatures @ weights) ** 2) + penalty * weights.sum()

    fitted = fit_weights(case.votes, penalty)[0]
    assert fitted.min() >= 0
    assert objective(fitted) == pytest.approx(
        objective(naive.margin_weights(case, penalty)), abs=1e-4
    )


def test_margin_distribution_keeps_the_largest_weights():
    weights = naive.margin_weights(FIVE, 0.01)
    result = FIVE.select(MarginDistribution(weighted=True), 5)
    assert result.members.tolist() == [j for j in np.argsort(-weights) if weights[j] > 1e-6]
    assert result.weights == pytest.approx(weights[result.members] / weights.sum(), abs=1e-4)
    assert FIVE.order("mad", 2) == result.members[:2].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_clustering(seed):
    case = make_case(seed, 5_000, 7, 2 + seed % 3)  # enough rows that no two distances tie
    order = case.order("cluster")
    for size in range(1, 8):
        assert set(order[:size]) == naive.cluster_leaders(case, size)


def test_w2p_takes_an_output_code():
    case = make_case(2, 150, 20, 4)
    assert case.order(W2P(threshold=4, code=2 * np.eye(4) - 1), 12) == case.order(
        W2P(threshold=4), 12
    )
    halves = case._replace(labels=case.labels // 2, y=case.y // 2, n_classes=2)
    coefficients, first = naive.walsh_matrix(halves), case.order("w1p")
    fourth = min(first[3:], key=lambda j: coefficients[first[:3], j].sum())
    assert case.order(W2P(threshold=4, code=[[1], [1], [-1], [-1]]), 4) == [*first[:3], fourth]
    with pytest.raises(ValueError, match="one row for each of the 4 classes"):
        case.order(W2P(code=[[1], [-1]]), 4)
