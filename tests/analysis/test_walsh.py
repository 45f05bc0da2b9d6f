import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import TRUTH_TABLE, TRUTH_TABLE_Y, cases
from thinwood import analysis

WITHOUT_ROW_2 = np.delete(TRUTH_TABLE, 1, axis=0), np.delete(TRUTH_TABLE_Y, 1)


@pytest.mark.parametrize(
    ("rows", "spectrum", "counts"),
    [
        ((TRUTH_TABLE, TRUTH_TABLE_Y), [-2, 2, 2, 6, 2, -2, -2, 2], [4, 1, 0, 3]),
        (WITHOUT_ROW_2, [-1, 1, 3, 5, 3, -3, -1, 1], [3, 1, 0, 3]),
    ],
)
def test_the_papers_truth_table(rows, spectrum, counts):
    assert analysis.walsh_spectrum(*rows, negative_class=-1).tolist() == spectrum
    assert [count[0, 1] for count in analysis.pair_counts(*rows, negative_class=-1)] == counts


def test_the_default_coding_negates_the_truth_tables_even_orders():
    spectrum = analysis.walsh_spectrum(TRUTH_TABLE, TRUTH_TABLE_Y)
    assert spectrum.tolist() == [2, 2, 2, -6, 2, 2, 2, 2]


@given(cases(max_classes=2, max_members=6), st.integers(0, 1))
def test_spectrum(case, negative):
    x, y = (np.where(codes == negative, -1, 1).tolist() for codes in (case.labels, case.y))
    expected = [
        sum(
            label * math.prod(vote for member, vote in enumerate(row) if subset >> member & 1)
            for row, label in zip(x, y, strict=True)
        )
        for subset in range(2**case.n_members)
    ]
    assert analysis.walsh_spectrum(case.labels, case.y, negative).tolist() == expected


@given(cases(max_classes=2), st.integers(0, 1))
def test_pair_counts_and_equations_6_and_12(case, negative):
    expected = np.zeros((4, case.n_members, case.n_members), int)
    for row, label in zip(case.labels, case.y, strict=True):
        for i, j in np.ndindex(expected.shape[1:]):
            expected[(0 if label == negative else 2) + (row[i] == row[j]), i, j] += 1
    n_a, n_b, n_c, n_d = counts = analysis.pair_counts(case.labels, case.y, negative)
    assert np.array_equal(counts, expected)

    s = (n_a + n_d) - (n_b + n_c)
    coefficients = analysis.walsh_coefficients(case.labels, case.y, negative)
    assert np.array_equal(np.triu(coefficients, 1), np.triu(s, 1))
    difference = analysis.added_error_difference(case.labels, case.y, negative)
    assert difference == pytest.approx((s / len(case.y) - 1 + 2 * np.mean(case.y == negative)) / 2)
