"""Refuses a request that cannot fit in memory, and spares a loop from asking for it anew."""

import numpy as np
import psutil

_LARGEST_LEARNT = 31 * 2**20


def require_memory(n_bytes: float, request: str, remedy: str) -> None:
    """Raise if ``request`` needs more than the machine's physical memory.

    A container's or a job's own limit may be lower, and psutil does not report it.
    """
    total = psutil.virtual_memory().total
    if n_bytes > total:
        raise MemoryError(
            f"{request} would need about {n_bytes / 1e9:,.0f} GB of memory, and this machine has "
            f"{total / 1e9:,.0f} GB. {remedy}"
        )


def keep_freed_pages() -> None:
    """Stop glibc from returning a loop's work space to the system after every turn.

    It keeps twice the largest array that it has seen freed, up to 32 MiB. This one is never
    touched, so it costs nothing.
    """
    np.empty(_LARGEST_LEARNT, np.uint8)
