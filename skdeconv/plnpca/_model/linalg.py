"""Linear algebra on tall stacks of small symmetric matrices."""

from functools import cache

import numpy as np

from ..._core.types import Array

_RELATIVE_RIDGE = 1e-11
_ABSOLUTE_RIDGE = 1e-30
_LARGEST_UNSPLIT = 12


def inverse_root(matrices: Array) -> Array:
    """Return lower triangular ``W`` with ``WᵀW`` the inverse of each matrix of a (n, k, k) stack.

    A matrix that is not positive definite gets NaN, where LAPACK would reject the whole stack.
    Running along the stack is also several times faster than one LAPACK call a matrix.
    """
    if matrices.shape[1] > _LARGEST_UNSPLIT:
        return _inverse_root_by_halves(matrices)
    stack = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    root = np.zeros_like(stack)
    with np.errstate(all="ignore"):
        for j in range(len(stack)):
            border = np.einsum("abn,bn->an", root[:j, :j], stack[j, :j])
            root[j, j] = 1 / np.sqrt(stack[j, j] - np.einsum("an,an->n", border, border))
            root[j, :j] = np.einsum("an,abn->bn", border * -root[j, j], root[:j, :j])
    return np.ascontiguousarray(root.transpose(2, 0, 1))


def _inverse_root_by_halves(matrices: Array) -> Array:
    """The same through the Schur complement, which hands most of the work to BLAS."""
    top, bottom = slice(matrices.shape[1] // 2), slice(matrices.shape[1] // 2, None)
    root = np.zeros_like(matrices)
    root[:, top, top] = first = inverse_root(matrices[:, top, top])
    border = first @ matrices[:, top, bottom]
    root[:, bottom, bottom] = second = inverse_root(matrices[:, bottom, bottom] - gram(border))
    root[:, bottom, top] = second @ (border.mT @ -first)
    return root


def ridged(matrices: Array) -> Array:
    """Make positive semi-definite matrices definite, whatever the units of their variables."""
    identity = np.eye(matrices.shape[-1])
    return matrices * (1 + _RELATIVE_RIDGE * identity) + _ABSOLUTE_RIDGE * identity


def ridged_inverse(matrices: Array) -> Array:
    """Invert each of a stack of positive semi-definite matrices, which may be singular."""
    return gram(inverse_root(ridged(matrices)))


def gram(roots: Array) -> Array:
    """Return ``WᵀW`` for each matrix ``W`` of a stack."""
    return np.ascontiguousarray(roots.mT) @ roots


def diagonals(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def apply(matrices: Array, vectors: Array) -> Array:
    """Multiply each matrix of a stack by its own vector."""
    return np.einsum("nab,nb->na", matrices, vectors)


def weighted_grams(weights: Array, vectors: Array) -> Array:
    """Return ``Σ_b weights[a, b] v_b v_bᵀ`` for each ``a``, as one matrix product."""
    return unpack(weights @ packed_outer(vectors))


# A packed matrix is its upper triangle, row by row, so a trailing block is a trailing slice.


def pack(matrices: Array) -> Array:
    size = matrices.shape[-1]
    first, second = _pairs(size)
    return matrices.reshape(len(matrices), size * size).take(first * size + second, axis=1)


def packed_outer(vectors: Array) -> Array:
    first, second = _pairs(vectors.shape[1])
    return vectors.take(first, axis=1) * vectors.take(second, axis=1)


def unpack(packed: Array) -> Array:
    return packed.take(_positions(packed.shape[-1]), axis=-1)


@cache
def multiplicity(size: int) -> Array:
    """How often each packed entry occurs in the full matrix."""
    return np.where(np.equal(*_pairs(size)), 1.0, 2.0)


@cache
def _pairs(size: int) -> tuple[Array, Array]:
    return np.triu_indices(size)


@cache
def _positions(n_pairs: int) -> Array:
    size = int(np.sqrt(2 * n_pairs))
    first, second = _pairs(size)
    positions = np.empty((size, size), int)
    positions[first, second] = positions[second, first] = np.arange(n_pairs)
    return positions
