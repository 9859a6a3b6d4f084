"""Keeps results the same in any thread or worker."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

# Looking for the loaded libraries takes milliseconds, longer than a small fit.
_controller = cache(ThreadpoolController)


def single_threaded_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, which also keeps it from competing with ours."""
    return _controller().limit(limits=1, user_api="blas")


class Aligned:
    """Aligns its arrays on arrival. Dask may not, and NumPy then rounds products differently."""

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            is_array = isinstance(value, np.ndarray)
            vars(self)[name] = np.require(value, requirements="A") if is_array else value
