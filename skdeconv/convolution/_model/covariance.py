"""Three ways to hold the cell types' covariances, each with the cheapest algebra it allows.

``mix(weights, extra)`` factorises a sample's covariance ``V = Σ_j weights_j Σ_j + diag(extra)``,
and raises ``LinAlgError`` unless it is positive definite. ``project(matrix)`` gives the covariances
of ``matrix @ x``, where the rows of the sparse ``matrix`` pick or sum disjoint sets of genes.
All but ``Full`` also mix a stack of samples at once.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, lapack
from scipy.sparse import csr_array

from ..._core.resources import require_memory
from ..._core.threads import Aligned
from ..._core.types import Array
from .stacks import column, diagonal, row, total


class Mixed(Protocol):
    """A factorised covariance ``V``."""

    log_det: Array

    def solve(self, rows: Array) -> Array:
        """``rows @ inv(V)``, for one row or several."""

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        """Gradient of ``½ log det V + ½ r' inv(V) r`` in ``weights`` and in ``extra``.

        ``pull`` is ``solve(r)``.
        """


class Diagonal(Aligned):
    """Independent genes: O(GJ) an evaluation."""

    name = "diagonal"

    def __init__(self, variances: Array) -> None:
        self.variances = variances

    def mix(self, weights: Array, extra: Array | float) -> Mixed:
        return _MixedDiagonal(self.variances, weights, extra)

    def project(self, matrix: csr_array) -> "Diagonal":
        return Diagonal(_project_rows(self.variances, matrix))

    def times(self, vector: Array) -> Array:
        """``Σ_j @ vector`` for each type."""
        return self.variances * vector

    def to_array(self) -> Array:
        return self.variances


class LowRank(Aligned):
    """``Σ_j = diag(specific_j) + Σ l l'`` over the rows ``l`` of ``loadings`` that type j owns."""

    name = "low_rank"

    def __init__(self, specific: Array, loadings: Array, owners: Array) -> None:
        self.specific, self.loadings, self.owners = specific, loadings, owners
        self.membership = 1.0 * (np.arange(len(specific))[:, None] == owners)
        self.variances = specific + self.membership @ loadings**2

    def mix(self, weights: Array, extra: Array | float) -> Mixed:
        return _MixedLowRank(self, weights, extra)

    def project(self, matrix: csr_array) -> "LowRank":
        specific, loadings = (_project_rows(a, matrix) for a in (self.specific, self.loadings))
        return LowRank(specific, loadings, self.owners)

    def times(self, vector: Array) -> Array:
        return self.specific * vector + (self.membership * (self.loadings @ vector)) @ self.loadings

    def to_array(self) -> Array:
        n_types, n_genes = self.specific.shape
        require_memory(8 * n_types * n_genes**2, "Dense covariances", "Read variances instead.")
        matrices = (self.membership[:, None] * self.loadings.T) @ self.loadings
        matrices[:, range(n_genes), range(n_genes)] += self.specific
        return matrices


class Full(Aligned):
    """Any covariances, as triangles in LAPACK's rectangular full packed format.

    Mixing them is bound by memory traffic, which the format halves.
    """

    name = "full"

    def __init__(self, matrices: Array | list[Array]) -> None:
        self.n_genes = len(matrices[0])
        self.packed = np.array([_pack(matrix) for matrix in matrices])
        marks = _pack(np.diag(np.arange(1.0, self.n_genes + 1)))
        self.diagonal = np.flatnonzero(marks)[np.argsort(marks[marks > 0])]
        self.variances = self.packed[:, self.diagonal]

    def mix(self, weights: Array, extra: Array | float) -> Mixed:
        return _MixedFull(self, weights, extra)

    def project(self, matrix: csr_array) -> "Full":
        return Full([matrix @ (matrix @ self._unpack(one)).T for one in self.packed])

    def times(self, vector: Array) -> Array:
        return np.array([self._unpack(one) @ vector for one in self.packed])

    def to_array(self) -> Array:
        return np.array([self._unpack(one) for one in self.packed])

    def _unpack(self, packed: Array) -> Array:
        upper = np.triu(lapack.dtfttr(self.n_genes, packed)[0])
        return upper + np.triu(upper, 1).T


Covariances = Diagonal | LowRank | Full


def require_room_for_full(n_types: int, n_genes: int, remedy: str) -> None:
    """Building them takes the matrices, two copies of their triangles and some work space."""
    request = f"Full covariances of {n_genes:,} genes for {n_types} cell types"
    require_memory(8 * (2 * n_types + 4) * n_genes**2, request, remedy)


def _pack(matrix: Array) -> Array:
    return lapack.dtrttf(matrix.T)[0]


def _project_rows(rows: Array, matrix: csr_array) -> Array:
    return np.ascontiguousarray((matrix @ rows.T).T)


class _MixedDiagonal:
    def __init__(self, variances: Array, weights: Array, extra: Array | float) -> None:
        mixed = weights @ variances + extra
        if mixed.min() <= 0:
            raise LinAlgError("A gene has no variance.")
        self.variances = variances
        self.precision = 1 / mixed
        self.log_det = total(np.log(mixed))

    def solve(self, rows: Array) -> Array:
        return rows * self.precision

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        by_gene = (self.precision - pull * pull) / 2
        return by_gene @ self.variances.T, by_gene


class _MixedLowRank:
    """Woodbury's identity: ``inv(V) = diag(precision) - correction' correction``."""

    def __init__(self, parts: LowRank, weights: Array, extra: Array | float) -> None:
        self.parts = parts
        self.base = _MixedDiagonal(parts.specific, weights, extra)
        roots = np.sqrt(weights[..., parts.owners])
        scaled = parts.loadings * self.base.precision
        self.gram = scaled @ parts.loadings.T
        factor = np.linalg.cholesky(np.eye(len(parts.owners)) + column(roots) * self.gram * roots)
        self.reducer = np.linalg.inv(factor) * roots
        self.correction = self.reducer @ scaled
        self.log_det = self.base.log_det + 2 * total(np.log(diagonal(factor)))

    def solve(self, rows: Array) -> Array:
        return self.base.solve(rows) - (rows @ self.correction.mT) @ self.correction

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        parts = self.parts
        by_gene = (self.base.precision - _column_squares(self.correction) - pull * pull) / 2
        traces = diagonal(self.gram) - _column_squares(self.reducer @ self.gram)
        by_factor = (traces - (pull @ parts.loadings.T) ** 2) / 2
        return by_gene @ parts.specific.T + by_factor @ parts.membership.T, by_gene


def _column_squares(matrix: Array) -> Array:
    return row(np.einsum("...ij,...ij->...j", matrix, matrix))


class _MixedFull:
    def __init__(self, parts: Full, weights: Array, extra: Array | float) -> None:
        self.parts = parts
        mixed = weights @ parts.packed
        mixed[parts.diagonal] += extra
        self.factor, failed = lapack.dpftrf(parts.n_genes, mixed, overwrite_a=True)
        if failed:
            raise LinAlgError("The covariance is not positive definite.")
        self.log_det = 2 * total(np.log(self.factor[parts.diagonal]))

    def solve(self, rows: Array) -> Array:
        solved = lapack.dpftrs(self.parts.n_genes, self.factor, np.atleast_2d(rows).T)[0]
        return solved.T.reshape(rows.shape)

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        parts, size = self.parts, self.parts.n_genes
        inverse = lapack.dpftri(size, self.factor)[0]
        excess = lapack.dsfrk(size, 1, -1.0, pull[:, None], 1.0, inverse, overwrite_c=True)
        # A triangle holds each off-diagonal pair once, so halving the diagonal halves the trace.
        excess[parts.diagonal] /= 2
        return parts.packed @ excess, excess[parts.diagonal]
