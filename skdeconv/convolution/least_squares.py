"""Weighted non-negative least squares, for starting points and quick checks."""

import numpy as np
from scipy.optimize import nnls

from .._typing import Array

_RIDGE = 1e-7


def nonnegative_fit(rows: Array, y: Array, sd: Array | float, sum_to_one: bool = False) -> Array:
    """The non-negative weights of ``rows`` whose sum is closest to ``y``, in units of ``sd``."""
    design, target = (rows / sd).T, y / sd
    if sum_to_one:  # as one more observation, which outweighs all the others
        weight = 1e3 * np.linalg.norm(design) + 1
        design = np.vstack([design, np.full(len(rows), weight)])
        target = np.append(target, weight)
    # SciPy 1.14 solves the normal equations with an absolute tolerance, so they must be
    # well scaled and regular.
    norms = np.sqrt(np.einsum("ij,ij->j", design, design)) + 1e-300
    length = np.sqrt(target @ target) + 1e-300
    design = np.concatenate([design / norms, _RIDGE * np.eye(len(rows))])
    target = np.concatenate([target / length, np.zeros(len(rows))])
    return nnls(design, target, maxiter=100 * len(rows))[0] * length / norms
