from threadpoolctl import threadpool_info, threadpool_limits

from thinwood._utils.execution import one_blas_thread


def test_overlapping_calls_keep_one_thread_until_the_last_one_ends():
    def n_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = n_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert n_threads() <= {1}
        second.__exit__(None, None, None)
        assert n_threads() == before
