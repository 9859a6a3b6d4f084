"""Non-negative least squares, compiled because a fit calls it a dozen times on tiny systems."""

import math

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array

# Relative to a unit diagonal: what keeps a repeated row solvable, and what counts as rounding.
_ROUNDING = 1e-14
# Changing every wrong entry at once is fast but can cycle. Changing only the first cannot.
_BLOCK_PIVOTS = 5
# An equality enters as one more observation, which outweighs all the others this many times.
_EQUALITY_WEIGHT = 1e6


def nonnegative_fit(rows: Array, y: Array, variance: Array, sum_to_one: bool) -> Array:
    """The non-negative weights of ``rows`` whose sum is closest to ``y``, given its variance."""
    weighted = rows * (1 / variance)
    gram, moments = weighted.dot(rows.T), weighted.dot(y)
    if sum_to_one:
        weight = _EQUALITY_WEIGHT * gram.trace() + 1
        gram += weight
        moments += weight
    return nonnegative_minimum(gram, moments)


def nonnegative_minimum(gram: Array, moments: Array) -> Array:
    """The ``x >= 0`` that minimises ``x @ gram @ x / 2 - moments @ x``, with exact zeros.

    A moment of minus infinity holds its entry at zero.
    """
    size = len(moments)
    x = np.empty(size)
    _pivot(gram, moments, x, np.empty((size + 2, size)))
    return x


@kernel
def _pivot(gram: Array, moments: Array, x: Array, work: Array) -> None:
    """Hold some entries at zero, solve for the others, and change the state of those that come
    out negative or pull away from zero. LAPACK's overhead would be most of the time.
    """
    size, rounding = len(x), 0.0
    # ``unit`` scales the system to a unit diagonal. ``free`` is the same, but zero where held.
    unit, free = work[size], work[size + 1]
    for i in range(size):
        unit[i] = 1 / math.sqrt(gram[i, i]) if gram[i, i] > 0 else 1.0
        free[i] = unit[i] if moments[i] > 0 else 0.0
        rounding += _ROUNDING * max(moments[i], 0.0) * unit[i]

    for pivot in range(_BLOCK_PIVOTS + 10 * size):
        for i in range(size):  # Gaussian elimination, a row at a time
            x[i] = 0.0
            if free[i] > 0:
                x[i] = free[i] * moments[i]
                for k in range(size):
                    work[i, k] = free[i] * gram[i, k] * free[k]
                for j in range(i):
                    if free[j] > 0:
                        ratio = work[j, i] / work[j, j]
                        x[i] -= ratio * x[j]
                        for k in range(size):
                            work[i, k] -= ratio * work[j, k]
                work[i, i] = max(work[i, i], 0.0) + _ROUNDING
        for i in range(size - 1, -1, -1):
            if free[i] > 0:
                left = x[i]
                for k in range(i + 1, size):
                    left -= work[i, k] * x[k]
                x[i] = left / work[i, i]

        n_changed = 0
        for i in range(size):
            pull = moments[i]
            for k in range(size):
                pull -= gram[i, k] * x[k] * unit[k]
            is_wrong = x[i] < 0 if free[i] > 0 else pull * unit[i] > rounding
            if is_wrong and (pivot < _BLOCK_PIVOTS or n_changed == 0):
                free[i], n_changed = unit[i] - free[i], n_changed + 1
        if n_changed == 0:
            break
    for i in range(size):
        x[i] = max(x[i], 0.0) * unit[i]
