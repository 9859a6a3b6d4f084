"""Non-negative least squares, compiled because a fit calls it dozens of times on tiny systems."""

import math

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array

# Relative to a unit diagonal: what keeps a repeated row solvable, and what counts as rounding.
_RIDGE = _ROUNDING = 1e-14
# Changing every wrong entry at once is fast but can cycle. Changing only the first cannot.
_BLOCK_PIVOTS = 5
# An equality enters as one more observation, which outweighs all the others this many times.
EQUALITY_WEIGHT = 1e6


@kernel
def nonnegative_fit(rows: Array, y: Array, variance: Array, sum_to_one: bool) -> Array:
    """The non-negative weights of ``rows`` whose sum is closest to ``y``, given its variance."""
    weighted = rows / variance
    gram, moments = np.dot(weighted, rows.T), np.dot(weighted, y)
    if sum_to_one:
        weight = EQUALITY_WEIGHT * np.trace(gram) + 1
        gram += weight
        moments += weight
    return nonnegative_minimum(gram, moments)


@kernel
def nonnegative_minimum(gram: Array, moments: Array) -> Array:
    """The ``x >= 0`` that minimises ``x @ gram @ x / 2 - moments @ x``, with exact zeros.

    By principal pivoting: hold some entries at zero, solve for the others, and change the state
    of those that come out negative or pull away from zero.
    """
    size = len(moments)
    unit, is_free, rounding = np.ones(size), np.empty(size, np.bool_), 0.0
    for i in range(size):
        if gram[i, i] > 0:
            unit[i] = 1 / math.sqrt(gram[i, i])
        is_free[i] = moments[i] > 0
        rounding += _ROUNDING * abs(moments[i]) * unit[i]

    x = np.zeros(size)
    for pivot in range(_BLOCK_PIVOTS + 10 * size):
        _solve_free(x, gram, moments, unit, is_free)
        pushes, n_changed = np.dot(gram, x), 0
        for i in range(size):
            is_wrong = x[i] < 0 if is_free[i] else (moments[i] - pushes[i]) * unit[i] > rounding
            if is_wrong and (pivot < _BLOCK_PIVOTS or not n_changed):
                is_free[i], n_changed = not is_free[i], n_changed + 1
            x[i] = max(x[i], 0.0)
        if not n_changed:
            break
    return x


@kernel
def _solve_free(x: Array, gram: Array, moments: Array, unit: Array, is_free: Array) -> None:
    """Gaussian elimination on the free entries. LAPACK's overhead would be most of the time."""
    free = np.flatnonzero(is_free)
    size = len(free)
    system = np.empty((size, size + 1))
    for a in range(size):
        for b in range(size):
            system[a, b] = unit[free[a]] * gram[free[a], free[b]] * unit[free[b]]
        system[a, size] = unit[free[a]] * moments[free[a]]
    for a in range(size):
        system[a, a] = max(system[a, a], 0.0) + _RIDGE
        for b in range(a + 1, size):
            ratio = system[a, b] / system[a, a]
            for c in range(b, size + 1):
                system[b, c] -= ratio * system[a, c]
    x[:] = 0
    for a in range(size - 1, -1, -1):
        solved = system[a, size] / system[a, a]
        x[free[a]] = unit[free[a]] * solved
        for b in range(a):
            system[b, size] -= system[b, a] * solved
