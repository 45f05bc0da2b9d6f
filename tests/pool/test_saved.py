"""Telling what saved predictions are, and reading them in any layout."""

import numpy as np
import pytest

from thinwood._pool.saved import read_saved
from thinwood._utils.errors import InputError


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", [[0, 1, 1], [0, 1, 2]])
def test_infinity_is_refused_without_a_warning(y):
    with pytest.raises(InputError):
        read_saved([[0, 1], [np.inf, 1], [1, 0]], y)


def test_fractions_that_are_classes_stay_labels():
    outputs, _ = read_saved([[0.25, 0.75], [0.75, 0.75], [0.25, 0.25]], [0.25, 0.75, 0.75])
    assert outputs.stored_labels.tolist() == [[0, 1], [1, 1], [0, 0]]


def test_a_late_row_that_does_not_sum_to_one_is_found():
    table = np.full((20_000, 4, 2), 0.5)
    table[-1, -1] = 0.4
    with pytest.raises(InputError, match="sum to 1"):
        read_saved(table, np.arange(20_000) % 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_probabilities_are_read_members_first(dtype, order):
    table = np.random.default_rng(0).dirichlet(np.ones(3), (9, 4)).astype(dtype, order=order)
    outputs, _ = read_saved(table, np.arange(9) % 3)
    assert np.array_equal(outputs.read(slice(2, 7)), table[2:7].swapaxes(0, 1))
