"""Three ways to hold the cell types' covariances, each with the cheapest algebra it allows.

``mix(weights, extra)`` factorises a sample's covariance ``V = Σ_j weights_j Σ_j + diag(extra)``,
and raises ``LinAlgError`` unless it is positive definite. ``project(matrix)`` gives the covariances
of ``matrix @ x``, where the rows of the sparse ``matrix`` pick or sum disjoint sets of genes.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, lapack
from scipy.sparse import csr_array

from .._memory import require_memory
from .._typing import Array


class Mixed(Protocol):
    """A factorised covariance ``V``."""

    log_det: float

    def solve(self, rows: Array) -> Array:
        """``rows @ inv(V)``, for one row or several."""

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        """Gradient of ``½ log det V + ½ r' inv(V) r`` in ``weights`` and in ``extra``.

        ``pull`` is ``solve(r)``.
        """


class Diagonal:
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


class LowRank:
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


class Full:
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
        return Full([matrix @ (matrix @ self._unpack(row)).T for row in self.packed])

    def times(self, vector: Array) -> Array:
        return np.array([self._unpack(row) @ vector for row in self.packed])

    def to_array(self) -> Array:
        return np.array([self._unpack(row) for row in self.packed])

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
        total = weights @ variances + extra
        if not total.min() > 0:
            raise LinAlgError("A gene has no variance.")
        self.variances = variances
        self.precision = 1 / total
        self.log_det = np.log(total).sum()

    def solve(self, rows: Array) -> Array:
        return rows * self.precision

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        by_gene = (self.precision - pull * pull) / 2
        return self.variances @ by_gene, by_gene


class _MixedLowRank:
    """Woodbury's identity: ``inv(V) = diag(precision) - correction' correction``."""

    def __init__(self, parts: LowRank, weights: Array, extra: Array | float) -> None:
        self.parts = parts
        self.base = _MixedDiagonal(parts.specific, weights, extra)
        roots = np.sqrt(weights[parts.owners])
        scaled = parts.loadings * self.base.precision
        self.gram = scaled @ parts.loadings.T
        factor = np.linalg.cholesky(np.eye(len(roots)) + roots[:, None] * self.gram * roots)
        self.reducer = lapack.dtrtri(factor, lower=True)[0] * roots
        self.correction = self.reducer @ scaled
        self.log_det = self.base.log_det + 2 * np.log(factor.diagonal()).sum()

    def solve(self, rows: Array) -> Array:
        return self.base.solve(rows) - (rows @ self.correction.T) @ self.correction

    def slopes(self, pull: Array) -> tuple[Array, Array]:
        parts = self.parts
        by_gene = (self.base.precision - _column_squares(self.correction) - pull * pull) / 2
        traces = self.gram.diagonal() - _column_squares(self.reducer @ self.gram)
        by_factor = (traces - (parts.loadings @ pull) ** 2) / 2
        return parts.specific @ by_gene + parts.membership @ by_factor, by_gene


def _column_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->j", matrix, matrix)


class _MixedFull:
    def __init__(self, parts: Full, weights: Array, extra: Array | float) -> None:
        self.parts = parts
        total = weights @ parts.packed
        total[parts.diagonal] += extra
        self.factor, failed = lapack.dpftrf(parts.n_genes, total, overwrite_a=True)
        if failed:
            raise LinAlgError("The covariance is not positive definite.")
        self.log_det = 2 * np.log(self.factor[parts.diagonal]).sum()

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
