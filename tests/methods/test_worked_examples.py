"""Values worked by hand."""

from math import sqrt

import numpy as np
import pytest

from support import FIVE, TRUTH_TABLE, TRUTH_TABLE_Y, Case
from thinwood import analysis
from thinwood._votes.pairs import second_order
from thinwood._votes.tally import Tally
from thinwood.methods import EPIC, W2P, MarginDistance, OrientationOrdering
from thinwood.methods._margins import projections
from thinwood.methods._stepwise import boosting_steps
from thinwood.methods._walsh import best_threshold, fit_quadratic


def test_the_papers_truth_table():
    coefficients = analysis.walsh_coefficients(TRUTH_TABLE, TRUTH_TABLE_Y, negative_class=-1)
    assert coefficients.tolist() == [[2, 6, -2], [6, 2, -2], [-2, -2, 2]]


def test_the_truth_table_without_its_second_row():
    votes, y = np.delete(TRUTH_TABLE, 1, axis=0), np.delete(TRUTH_TABLE_Y, 1)
    coefficients = analysis.walsh_coefficients(votes, y, negative_class=-1)
    assert coefficients.tolist() == [[1, 5, -3], [5, 3, -1], [-3, -1, 3]]


def test_coding_the_rarer_class_negates_only_the_second_order():
    coefficients = analysis.walsh_coefficients(TRUTH_TABLE, TRUTH_TABLE_Y)
    assert coefficients.tolist() == [[2, -6, 2], [-6, 2, 2], [2, 2, 2]]


def test_sums_of_five_members():
    votes = FIVE.votes
    assert votes.accuracy_scores.tolist() == [4, 2, 0, 2, 6]
    assert (2 * votes._right_counts - 5).tolist() == [-1, 1, -1, 5, 5, 3, 1, 1]
    assert second_order(votes, 0).tolist() == [
        [2, 4, 6, 0, 0],
        [4, 2, 0, -2, 6],
        [6, 0, 2, 0, 4],
        [0, -2, 0, 2, 6],
        [0, 6, 4, 6, 2],
    ]
    assert votes.agreements().tolist() == [
        [8, 2, 0, -2, 2],
        [2, 8, 2, 4, 0],
        [0, 2, 8, 2, 2],
        [-2, 4, 2, 8, 0],
        [2, 0, 2, 0, 8],
    ]


@pytest.mark.parametrize(
    ("method", "order"),
    [
        ("w1p", [4, 0, 1, 3, 2]),
        (W2P(threshold=3), [4, 0, 3, 1, 2]),
        (W2P(threshold=3, negative_class=1), [4, 0, 1, 2, 3]),
        ("mdp", [4, 0, 3, 1, 2]),
        (MarginDistance(reference="walsh"), [4, 1, 0, 3, 2]),
        ("rep", [4, 0, 3, 1, 2]),
        ("obp", [4, 0, 3, 1, 2]),
        ("epic", [4, 0, 3, 1, 2]),
        ("oo", [4, 0, 3, 1, 2]),
        ("complement", [4, 0, 3, 1, 2]),
        ("uwa", [4, 0, 3, 1, 2]),
        ("unp", [0, 1, 2, 3, 4]),
    ],
    ids=str,
)
def test_orders_of_five_members(method, order):
    assert FIVE.order(method) == order


@pytest.mark.parametrize(
    ("method", "rows_lost"), [("w1p", [1, 1.5, 1, 1.5, 2]), ("rep", [1, 1.5, 0, 1.5, 2])]
)
def test_prefix_errors_give_half_credit_for_a_tie(method, rows_lost):
    errors = [Tally(FIVE.votes, FIVE.order(method)[:size]).error() for size in range(1, 6)]
    assert [8 * error for error in errors] == rows_lost


def test_scores_at_the_second_and_third_steps():
    votes = FIVE.votes
    assert second_order(votes, 0)[[4, 0]].sum(axis=0)[1:4].tolist() == [10, 10, 6]
    assert (2 * sqrt(4) * votes.accuracy_scores - votes.agreements(4))[:4].tolist() == [
        14,
        8,
        -2,
        8,
    ]


def test_boosting_errors_include_a_reset():
    errors = [error for _, error in boosting_steps(FIVE.votes)]
    assert errors == pytest.approx([1 / 8, 1 / 7, 1 / 8, 10 / 21, 1 / 2])


def test_epic_with_two_classes():
    assert EPIC().contributions(FIVE.votes).tolist() == [7, -5, -9, -3, 11]
    alone = [Case(FIVE.labels[[row]], FIVE.y[[row]], 2).votes for row in range(8)]
    assert [abs(EPIC().contributions(votes)[0]) for votes in alone] == [4, 2, 4, 0, 0, 1, 2, 2]


def test_epic_with_three_classes():
    labels = np.array([[0, 0, 0, 1, 2], [1, 1, 1, 0, 2], [0, 0, 1, 1, 2], [0, 0, 1, 1, 2]])
    y = np.array([0, 2, 1, 2])
    by_row = [EPIC().contributions(Case(labels[[r]], y[[r]], 3).votes).tolist() for r in range(4)]
    assert by_row == [
        [1, 1, 1, -1, -1],
        [-5, -5, -5, -3, 5],
        [-2, -2, 2, 2, -1],
        [-3, -3, -3, -3, 3],
    ]
    assert EPIC().contributions(Case(labels, y, 3).votes).tolist() == [-9, -9, -5, -5, 6]
    assert Case(labels, y, 3).order("epic") == [4, 2, 3, 0, 1]


def test_orientation_scores_angles_and_stop_rules():
    assert projections(FIVE.votes)[0].tolist() == [116, -96, -196, -40, 216]
    angles = OrientationOrdering().angles(FIVE.votes)
    assert angles.round(1).tolist() == [73.2, 103.8, 119.2, 95.7, 57.5]
    assert FIVE.select(OrientationOrdering(stop="right_angle"), None).members.tolist() == [4, 0]
    assert FIVE.select("oo", None).members.tolist() == [4]


def test_orientation_without_a_reference_keeps_all_by_accuracy():
    case = Case(np.array([[0, 1], [1, 0]]), np.array([1, 0]), 2)
    assert case.select(OrientationOrdering(stop="mean_angle"), None).members.tolist() == [1, 0]


def test_the_threshold_follows_the_fit_not_the_raw_minimum():
    errors = np.array([5.0, 2, 4, 3, 5])
    assert fit_quadratic(errors) == pytest.approx([4.6, 3.2, 2.8, 3.4, 5.0])
    assert 60 + best_threshold(errors, first_order_error=3) == 62
    assert best_threshold(errors, first_order_error=2) is None
