"""Arithmetic that serves one sample and a stack of samples alike.

One sample's vector has shape (size,). In a stack each is a matrix of one row, (n_samples, 1, size),
and a sample's number is a vector of size one. So ``vector @ matrix`` and ``matrix * vector`` read
the same for both, and no sample's rounding depends on its neighbours.
"""

import numpy as np

from ..._core.types import Array


def dot(a: Array, b: Array) -> Array:
    return np.vecdot(a, b)[..., None]


def total(vector: Array) -> Array:
    return vector.sum(axis=-1, keepdims=True)


def entries(vector: Array) -> list[Array]:
    return [vector[..., k, None] for k in range(vector.shape[-1])]


def column(vector: Array) -> Array:
    return np.atleast_2d(vector).mT


def row(values: Array) -> Array:
    """The vector of what a reduction left of a matrix, or of a stack of them."""
    return values if values.ndim == 1 else values[:, None]


def diagonal(matrix: Array) -> Array:
    return row(matrix.diagonal(axis1=-2, axis2=-1))


def as_matrix(*parts: Array) -> Array:
    """The matrix whose rows are those of the given vectors and matrices."""
    return np.concatenate([np.atleast_2d(part) for part in parts], axis=-2)
