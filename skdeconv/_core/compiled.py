"""How the few compiled kernels are made."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

from .kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    # Inlined, a kernel rounds alike whether it was just compiled or read from the cache.
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_INLINED_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile ``function`` at its first call, and keep the result for later processes.

    Write it as a leaf, which allocates nothing and returns no array. That compiles several times
    sooner, and a Ctrl-C that arrives while Numba wraps a result would become a SystemError.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Numba found no folder to write to, not even the user's cache
        compiled._cache = KernelCache(function)
    return compiled


def inlined(function: Function) -> Function:
    """Compile a scalar function into the kernels that call it, so that their loops vectorise."""
    return numba.njit(**_INLINED_OPTIONS)(function)
