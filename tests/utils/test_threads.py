import threading

import pytest

from thinwood._utils.execution import in_order, in_parts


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


def test_a_long_step_ends_once_its_map_is_abandoned():
    has_begun, may_go_on, has_ended, parts = (*(threading.Event() for _ in range(3)), [])

    def work(item):
        if item == 0:
            has_begun.wait(60)
            raise KeyboardInterrupt
        has_begun.set()
        may_go_on.wait(60)
        try:
            in_parts(lambda *span: parts.append(span), 1, 1, 0)
        finally:
            has_ended.set()

    with pytest.raises(KeyboardInterrupt):
        list(in_order(work, range(2), 2))
    assert not has_ended.is_set()
    may_go_on.set()
    assert has_ended.wait(60)
    assert not parts
