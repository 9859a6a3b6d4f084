from threadpoolctl import threadpool_info, threadpool_limits

from skdeconv._core.threads import single_threaded_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_callers_that_overlap_leave_blas_as_they_found_it():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)  # as two threads would: not in the reverse order
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
