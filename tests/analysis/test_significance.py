import itertools
import math

import numpy as np
import pytest

from thinwood import analysis


@pytest.mark.parametrize("seed", range(5))
def test_mcnemar(seed):
    first, second, y = np.random.default_rng(seed).choice(list("abc"), size=(3, 40))
    wins, losses = sum((first == y) & (second != y)), sum((first != y) & (second == y))
    fewer = min(wins, losses)
    tail = sum(math.comb(wins + losses, k) for k in range(fewer + 1)) / 2 ** (wins + losses)
    expected = (fewer, min(2 * tail, 1), wins, losses)
    assert analysis.mcnemar(first, second, y) == pytest.approx(expected)


def test_mcnemar_ignores_rows_that_both_get_wrong():
    assert analysis.mcnemar(["a", "b"], ["a", "c"], ["a", "a"]) == (0, 1, 0, 0)


@pytest.mark.parametrize("n_sets", [1, 2, 6, 9])
def test_wilcoxon(n_sets):
    first, second = np.random.default_rng(n_sets).random((2, n_sets))
    ranks = np.abs(first - second).argsort().argsort() + 1

    def smaller_sum(won):
        return min(ranks[won].sum(), ranks[~won].sum())

    statistic = smaller_sum(first < second)
    every = [smaller_sum(np.array(won)) for won in itertools.product([False, True], repeat=n_sets)]
    p_value = np.mean(np.array(every) <= statistic)
    expected = pytest.approx((statistic, p_value, sum(first < second), sum(first > second)))
    assert analysis.wilcoxon(first, second) == expected
    assert analysis.wilcoxon([*first, 0.5], [*second, 0.5]) == expected
    assert analysis.wilcoxon(first * 1e-20, second * 1e-20) == expected


def test_friedman():
    errors = np.random.default_rng(0).integers(4, size=(8, 3))
    ranks = np.array([[sum(row < e) + (sum(row == e) + 1) / 2 for e in row] for row in errors])
    statistic = 2 * ((ranks - 2).sum(axis=0) ** 2).sum() / ((ranks - 2) ** 2).sum()
    test = analysis.friedman(errors)
    assert test[:2] == pytest.approx((statistic, math.exp(-statistic / 2)))
    assert test.mean_ranks == pytest.approx(ranks.mean(axis=0))


def test_equal_errors_give_a_p_value_of_one_despite_rounding():
    assert analysis.wilcoxon([0.1 + 0.2, 0], [0.3, 0]) == (0, 1, 0, 0)
    assert analysis.wilcoxon([0, 0], [0, 0]) == (0, 1, 0, 0)
    test = analysis.friedman([[0.1 + 0.2, 0.3, 0.3], [0, 0, 0]])
    assert (test.statistic, test.p_value, test.mean_ranks.tolist()) == (0, 1, [2, 2, 2])
