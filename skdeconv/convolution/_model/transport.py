"""Keeps arrays fit for the compiled kernels when they travel to a worker."""

import numpy as np


class Aligned:
    """Makes its arrays aligned and writable on arrival.

    Dask may deliver them otherwise. NumPy then rounds products differently, and Numba compiles
    every kernel anew.
    """

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            is_array = isinstance(value, np.ndarray)
            vars(self)[name] = np.require(value, requirements=["A", "W"]) if is_array else value
