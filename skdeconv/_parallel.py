"""Keeps BLAS from competing with our own threads."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

# Looking for the loaded libraries takes milliseconds, longer than a small fit.
_controller = cache(ThreadpoolController)


def single_threaded_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, which also makes results the same for any ``n_jobs``."""
    return _controller().limit(limits=1, user_api="blas")
