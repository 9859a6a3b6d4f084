"""Keeps results the same in any thread or worker."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# Looking for the loaded libraries takes milliseconds, longer than a small fit.
_controller = cache(ThreadpoolController)
# The limit is the whole process's, so the first caller in sets it and the last one out lifts it.
_lock, _limit, _n_callers = Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, which also keeps it from competing with ours."""
    global _n_callers
    with _lock:
        if not _n_callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_callers += 1
    try:
        yield
    finally:
        with _lock:
            _n_callers -= 1
            if not _n_callers:
                _limit.close()
