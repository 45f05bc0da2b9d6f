import threading

import pytest

from thinwood._utils.threads import in_order


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_lazy_map_keeps_its_order_and_runs_only_a_little_ahead(n_threads):
    workers, done = set(), []

    def work(item):
        workers.add(threading.get_ident())
        done.append(item)
        return -item

    results = in_order(work, range(100), n_threads)
    assert next(results) == 0
    assert len(done) <= 2 * n_threads + 1
    assert list(results) == [-item for item in range(1, 100)]
    assert len(workers) <= n_threads


def test_a_lazy_map_raises_what_its_work_does():
    with pytest.raises(ZeroDivisionError):
        list(in_order(lambda item: 1 / item, [2, 1, 0, 3], 2))
