import numpy as np
import pytest

from thinwood._utils.execution import TUNING
from thinwood._utils.neighbours import nearest


@pytest.mark.parametrize(("n_points", "n_axes", "count"), [(1, 1, 1), (33, 3, 33), (700, 70, 9)])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_they_are_the_nearest_and_ties_go_to_the_first(
    n_points, n_axes, count, n_threads, monkeypatch
):
    monkeypatch.setattr(TUNING, "bytes_worth_a_thread", 1)
    queries, points = (
        np.random.default_rng(n).integers(4, size=(n, n_axes)) for n in (50, n_points)
    )
    distances = np.square(queries[:, None] - points).sum(axis=2)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(nearest(queries, points, count, n_threads), expected)
