"""The fast methods and kernels against their plain definitions."""

from math import sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import cases, make_case, naive
from thinwood import analysis
from thinwood._pool.pool import Pool, residual_products
from thinwood._pool.sample import Sample
from thinwood._pool.saved import SavedProbabilities
from thinwood._votes import bits
from thinwood._votes.tally import Tally
from thinwood.methods import EPIC, W2P, MarginDistance, ReduceError, Votes
from thinwood.methods._margins import projections


@pytest.mark.sampled
@pytest.mark.parametrize("name", naive.ORDERINGS)
@given(case=cases())
def test_ordering(name, case):
    assert case.order(name) == naive.ORDERINGS[name](case)


@pytest.mark.slow
@given(cases())
def test_margin_distance_under_each_reading_of_the_walsh_paper(case):
    for name, reference in {
        "walsh": lambda position: 0.075 * case.n_members * sqrt(position),
        "walsh_200": lambda position: 15 * sqrt(position),
        "fixed": lambda position: 0.075 * case.n_members,
    }.items():
        assert case.order(MarginDistance(reference=name)) == naive.mdp(case, reference)


@given(cases())
def test_reduce_error_with_ties_to_the_first_member(case):
    expected = naive.greedy(case, lambda chosen, j: naive.vote_error(case, [*chosen, j]))
    assert case.order(ReduceError(ties="index")) == expected


@given(cases())
def test_epic_contributions(case):
    assert EPIC().contributions(case.votes).tolist() == naive.epic_contributions(case)


@given(cases())
def test_orientation_scores_sum_to_zero(case):
    assert projections(case.votes)[0].sum() == 0


@given(cases(max_classes=2, max_members=40), st.integers(0, 1))
def test_walsh_coefficients(case, negative):
    expected = np.array(naive.second_order(case, negative))
    np.fill_diagonal(expected, [naive.accuracy_score(case, j) for j in range(case.n_members)])
    assert (analysis.walsh_coefficients(case.labels, case.y, negative) == expected).all()


@given(cases(), st.data())
def test_w2p_at_a_fixed_threshold(case, data):
    size = data.draw(st.integers(1, case.n_members))
    threshold = data.draw(st.integers(2, case.n_members + 2))
    assert case.order(W2P(threshold=threshold), size) == naive.w2p_at(case, size, threshold)


@pytest.mark.slow
@given(cases(max_classes=3, max_members=12), st.sampled_from([None, 2, 4]))
def test_w2p_search_at_all_sizes_together(case, start):
    sizes = range(1, case.n_members + 1)
    pool = Pool(case.select("unp", 1)._data.sample)
    for size, choice in zip(sizes, W2P(min_threshold=start).choose(pool, sizes), strict=True):
        members, threshold = naive.w2p(case, size, start or max(int(0.75 * size), 2))
        assert (choice.members.tolist(), choice.details["threshold"]) == (members, threshold)


@given(cases(), st.data())
def test_tally(case, data):
    members = data.draw(st.lists(st.integers(0, case.n_members - 1), max_size=6))
    tally = Tally(case.votes, [0, *members])
    tally.remove([0])
    assert tally.error() == pytest.approx(naive.vote_error(case, members))
    errors = [float(naive.vote_error(case, [*members, j])) for j in range(case.n_members)]
    assert np.ptp(tally.gains() + errors) < 1e-12
    counts = [(naive.class_counts(case, row, members), true) for row, true in naive.rows_of(case)]
    alone = [count[true] == max(count) and count.count(max(count)) == 1 for count, true in counts]
    assert tally.is_right().tolist() == alone


@given(cases(), st.integers(0, 100))
def test_weighted_sums_of_signatures(case, seed):
    rng = np.random.default_rng(seed)
    weights, values = rng.integers(0, 900, len(case.y)), rng.integers(-50, 50, len(case.y))
    weights[0] = 1
    votes = Votes(case.labels, case.y, case.n_classes, weights.astype(float))
    signatures = np.where(case.labels == case.y[:, None], 1, -1)
    assert (votes.correlations(values) == (weights * values) @ signatures).all()
    assert (votes.agreements() == signatures.T * weights @ signatures).all()
    assert (votes.agreements(0) == votes.agreements()[0]).all()
    wrong = signatures < 0
    assert (bits.count_by_row(votes._errors, len(case.y)) == wrong.sum(axis=1)).all()
    assert bits.sum_over_bits(votes._errors, values / 7) == pytest.approx(values / 7 @ wrong)


@pytest.mark.parametrize("name", ["epic", "rep", "w1p"])
def test_more_classes_than_a_byte_holds(name):
    case = make_case(0, 40, 5, 300)
    assert case.order(name) == naive.ORDERINGS[name](case)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_out_of_bag_residual_products(n_classes):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(n_classes), (90, 4))
    y, weight = rng.integers(n_classes, size=90), rng.random(90)
    left_out, row_sets = rng.random((4, 90)) < 0.6, rng.random((3, 90)) < 0.7
    outputs = SavedProbabilities(probabilities, np.arange(n_classes))
    computed = residual_products(Sample(outputs, y, weight, bits.pack(left_out)), row_sets)

    residuals = probabilities - np.eye(n_classes)[y][:, None]
    for index, i, j in np.ndindex(computed.shape):
        rows = np.flatnonzero(row_sets[index] & left_out[i] & left_out[j])
        chance = left_out[:, rows].mean(axis=0) ** (1 if i == j else 2)
        products = [residuals[row, i] @ residuals[row, j] for row in rows]
        expected = np.average(products, weights=weight[rows] / chance)
        assert computed[index, i, j] == pytest.approx(expected / (2 if n_classes == 2 else 1))
