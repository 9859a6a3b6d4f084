"""Refuses a request that cannot fit in memory."""

import psutil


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
