"""Refuses a request that cannot fit in memory, before anything is allocated."""

import psutil


def require_memory(n_bytes: float, request: str, remedy: str) -> None:
    """Raise if ``request`` needs more than this machine's memory."""
    total = psutil.virtual_memory().total
    if n_bytes > total:
        raise MemoryError(
            f"{request} would need about {n_bytes / 1e9:,.0f} GB of memory, and this machine has "
            f"{total / 1e9:,.0f} GB. {remedy}"
        )
