import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import FIVE, cases
from thinwood import analysis


def readable_cases(*arguments, **options):
    """Leave out votes that name no class of y, which are refused as another coding."""
    return cases(*arguments, **options).filter(lambda case: np.isin(case.labels, case.y).any())


def ratio(top, bottom):
    return top / bottom if bottom else math.nan


def pearson(first, second):
    constant = len(set(first)) == 1 or len(set(second)) == 1
    return math.nan if constant else statistics.correlation(first, second)


def plain_diversity(measure, first, second, y):
    n_rows, agreeing = len(y), sum(first == second)
    right_1, right_2 = first == y, second == y
    if measure == "correlation":
        return pearson((1.0 * right_1).tolist(), (1.0 * right_2).tolist())
    if measure == "vote_correlation":
        return pearson((2 * first - 1).tolist(), (2 * second - 1).tolist())
    if measure == "disagreement":
        return 1 - agreeing / n_rows
    if measure == "kappa":
        chance = sum(sum(first == label) * sum(second == label) for label in set(first)) / n_rows**2
        return ratio(agreeing / n_rows - chance, 1 - chance)
    alike = sum(right_1 & right_2) * sum(~right_1 & ~right_2)
    unlike = sum(right_1 & ~right_2) * sum(~right_1 & right_2)
    return ratio(alike - unlike, alike + unlike)


def leaders(row):
    return statistics.multimode(row.tolist())


@pytest.mark.sampled
@pytest.mark.parametrize(
    "measure", ["correlation", "vote_correlation", "disagreement", "kappa", "q"]
)
@given(data=st.data())
def test_diversity(measure, data):
    case = data.draw(readable_cases(2 if measure == "vote_correlation" else 5, max_members=5))
    members = case.labels.T
    expected = [[plain_diversity(measure, i, j, case.y) for j in members] for i in members]
    table = analysis.diversity(case.labels, case.y, measure)
    np.testing.assert_allclose(table, expected, atol=1e-12)


def test_kappa_is_undefined_only_between_members_that_always_give_the_same_class():
    kappas = analysis.diversity([[0, 0, 1], [0, 0, 1]], [0, 1], "kappa")
    np.testing.assert_equal(kappas[0], [np.nan, np.nan, 0])


def test_kappa_of_the_five_members():
    kappas = analysis.diversity(FIVE.labels, FIVE.y, "kappa")
    assert [kappas.min(), kappas[1, 4], kappas[3, 4]] == pytest.approx([-1 / 3] * 3)


@given(readable_cases())
def test_diversity_contribution(case):
    expected = [
        statistics.fmean(sum(row != row[member]) for row in case.labels)
        for member in range(case.n_members)
    ]
    contributions = analysis.diversity_contribution(case.labels, case.y)
    assert contributions == pytest.approx(expected)
    assert contributions == pytest.approx(
        analysis.diversity(case.labels, case.y, "disagreement").sum(1)
    )


@given(readable_cases())
def test_vote_cases(case):
    expected = np.zeros((4, case.n_members), int)
    for row, label in zip(case.labels, case.y, strict=True):
        for member, vote in enumerate(row):
            expected[(0 if vote == label else 2) + (vote in leaders(row)), member] += 1
    assert np.array_equal(analysis.vote_cases(case.labels, case.y), expected)


def equally_accurate_pairs(labels, y):
    """Return the gaps in minority votes and in diversity contribution between two members."""
    a, b, u, _ = analysis.vote_cases(labels, y)
    contribution = analysis.diversity_contribution(labels, y)
    i, j = np.nonzero(np.triu((a + b)[:, None] == a + b, 1))
    assert len(i) > 10
    return (a + u)[i] - (a + u)[j], contribution[i] - contribution[j]


def test_theorem_1_is_exact_when_every_majority_has_the_average_size():
    rng = np.random.default_rng(0)
    majority, minority, n_rows = 13, 8, 30
    dissent = rng.permuted(np.tile([0] * majority + [1] * minority, (n_rows, 1)), axis=1)
    labels = dissent ^ rng.integers(2, size=(n_rows, 1))
    in_minority, gain = equally_accurate_pairs(labels, rng.integers(2, size=n_rows))
    assert in_minority.any()
    assert gain == pytest.approx(in_minority * (majority - minority) / n_rows)


def test_theorem_1_holds_on_average_but_not_for_every_pair_when_majorities_vary():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    wrong = rng.random((200, 101)) < rng.beta(1, 2, size=(200, 1))
    in_minority, gain = equally_accurate_pairs(y[:, None] ^ wrong, y)
    assert 0.75 < np.mean((in_minority * gain)[in_minority != 0] > 0) < 1


@given(readable_cases(), st.integers(0, 100))
def test_bias_variance(case, seed):
    rng = np.random.default_rng(seed)
    guesses = rng.integers(-1, case.n_classes, size=len(case.y))  # -1 occurs nowhere else
    bayes = np.where(rng.random(len(case.y)) < 0.3, guesses, case.y)
    bayes[0] = case.y[0]
    bias = variance = 0
    for row, label, best in zip(case.labels, case.y, bayes, strict=True):
        share = (int(best == label) - np.mean(row == label)) / len(case.y) / len(leaders(row))
        for vote in leaders(row):
            bias += share * (vote != best)
            variance += share * (vote == best)
    errors = analysis.bias_variance(case.labels, case.y, bayes)
    member_error = np.mean(case.labels != case.y[:, None])
    assert errors == pytest.approx((np.mean(bayes != case.y), bias, variance, member_error))
    assert errors.bayes_error + errors.bias + errors.variance == pytest.approx(errors.member_error)


def plain_auc(scores, y):
    return statistics.fmean(
        statistics.fmean(
            (positive > other) + (positive == other) / 2
            for positive in scores[y == label, label].tolist()
            for other in scores[y != label, label].tolist()
        )
        for label in set(y)
    )


@given(readable_cases())
def test_auc_of_votes(case):
    counts = np.array([np.bincount(row, minlength=case.n_classes) for row in case.labels])
    assert analysis.auc(case.labels, case.y) == pytest.approx(plain_auc(counts, case.y))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auc_of_probabilities(n_classes):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(n_classes), size=(40, 5))
    y = np.arange(40) % n_classes
    expected = pytest.approx(plain_auc(probabilities.mean(axis=1), y))
    assert analysis.auc(probabilities, y) == expected
    if n_classes == 2:
        assert analysis.auc(probabilities[..., 1], y) == expected
