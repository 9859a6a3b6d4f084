"""Least squares within bounds, for one sample or a stack."""

import numpy as np

from ..._core.types import Array
from .stacks import column, diagonal, total

_RIDGE = 1e-14
_BLOCK_PIVOTS = 5


def nonnegative_fit(rows: Array, y: Array, variance: Array, sum_to_one: bool = False) -> Array:
    """The non-negative weights of ``rows`` whose sum is closest to ``y``, given its variance."""
    weighted = rows / variance
    gram, moments = weighted @ rows.mT, y @ weighted.mT
    if sum_to_one:  # as one more observation, which outweighs all the others
        weight = 1e6 * total(diagonal(gram)) + 1
        gram, moments = gram + weight, moments + weight
    return bounded_minimum(gram, -moments, 0.0, np.inf)


def bounded_minimum(
    hessian: Array, gradient: Array, lower: Array | float, upper: Array | float
) -> Array:
    """Minimise ``x @ gradient + x @ hessian @ x / 2`` between bounds, which it meets exactly.

    By principal pivoting: hold some entries at their bounds, solve for the others, and change the
    state of those that break a bound or pull away from one.
    """
    size = gradient.shape[-1]
    identity = np.eye(size)
    curvature = diagonal(hessian)
    unit = 1 / np.sqrt(np.where(curvature > 0, curvature, 1))
    hessian, gradient = column(unit) * hessian * unit + _RIDGE * identity, gradient * unit
    rounding = 1e-14 * total(np.abs(gradient))

    at_lower, at_upper = (lower == 0) & (gradient > 0), (upper == 0) & (gradient < 0)
    for pivot in range(_BLOCK_PIVOTS + 10 * size):
        held = at_lower | at_upper
        bounds = np.where(at_lower, lower, upper)
        system = np.where(column(held), identity, hessian)
        scaled = np.linalg.solve(system, column(np.where(held, bounds / unit, -gradient)))
        scaled = scaled.reshape(gradient.shape)
        x, slope = np.where(held, bounds, scaled * unit), scaled @ hessian + gradient
        below, above = x < lower, x > upper
        wrong = below | above | (at_lower & (slope < -rounding)) | (at_upper & (slope > rounding))
        if not wrong.any():
            break
        if pivot >= _BLOCK_PIVOTS:  # changing all at once can cycle, but changing the first cannot
            wrong &= wrong.cumsum(axis=-1) == 1
        at_lower, at_upper = np.where(wrong, below, at_lower), np.where(wrong, above, at_upper)
    return np.clip(x, lower, upper)
