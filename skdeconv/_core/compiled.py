"""How the few compiled kernels are made."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    # Inlined, a kernel rounds alike whether it was just compiled or read from the cache.
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_INLINED_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile ``function`` at its first call, and keep the result for later processes."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no folder to write to, not even the user's cache
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Compile a scalar function into the kernels that call it, so that their loops vectorise."""
    return numba.njit(**_INLINED_OPTIONS)(function)
