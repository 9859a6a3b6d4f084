"""Three ways to hold the cell types' covariances, each with the cheapest algebra it allows.

``density(weights, extra, residual)`` evaluates a normal density whose covariance is
``V = Σ_j weights_j Σ_j + diag(extra)``. ``take(genes)`` keeps some genes, and ``times(vector)`` is
``Σ_j @ vector`` for each type.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..._core.compiled import kernel
from ..._core.resources import require_memory
from ..._core.types import Array
from .transport import Aligned


class Density(NamedTuple):
    """``½ log det V + ½ r' inv(V) r`` for a residual ``r``, and its slopes.

    The value is not finite unless ``V`` is positive definite.
    """

    value: float
    pull: Array  # inv(V) r, the slope in the residual
    by_weight: Array
    by_extra: Array
    solve: Callable[[Array], Array]  # rows @ inv(V)


class Diagonal(Aligned):
    """Independent genes: O(GJ) an evaluation, for G genes and J types."""

    name = "diagonal"

    def __init__(self, variances: Array) -> None:
        self.variances = variances

    def density(self, weights: Array, extra: Array, residual: Array) -> Density:
        *parts, precision = diagonal_density(self.variances, weights, extra, residual)
        return Density._make([*parts, precision.__mul__])

    def take(self, genes: Array) -> "Diagonal":
        return Diagonal(self.variances.take(genes, axis=1))

    def times(self, vector: Array) -> Array:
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

    def density(self, weights: Array, extra: Array, residual: Array) -> Density:
        factors = self.specific, self.loadings, self.owners
        *parts, precision, correction = _low_rank_density(*factors, weights, extra, residual)
        return Density._make(
            [*parts, lambda rows: rows * precision - rows @ correction.T @ correction]
        )

    def take(self, genes: Array) -> "LowRank":
        specific, loadings = self.specific.take(genes, axis=1), self.loadings.take(genes, axis=1)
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
        self.variances = self.packed.take(self.diagonal, axis=1)

    def density(self, weights: Array, extra: Array, residual: Array) -> Density:
        size, mixed = self.n_genes, weights @ self.packed
        mixed[self.diagonal] += extra
        factor, failed = lapack.dpftrf(size, mixed, overwrite_a=True)
        solve = partial(self._solve, factor)
        if failed:
            return Density(np.inf, residual, weights, extra, solve)
        pull = solve(residual[None])[0]
        value = np.log(factor[self.diagonal]).sum() + residual @ pull / 2
        inverse = lapack.dpftri(size, factor)[0]
        excess = lapack.dsfrk(size, 1, -1.0, pull[:, None], 1.0, inverse, overwrite_c=True)
        # A triangle holds each off-diagonal pair once, so halving the diagonal halves the trace.
        excess[self.diagonal] /= 2
        return Density(value, pull, self.packed @ excess, excess[self.diagonal], solve)

    def take(self, genes: Array) -> "Full":
        return Full([matrix[np.ix_(genes, genes)] for matrix in self.matrices()])

    def times(self, vector: Array) -> Array:
        uppers = (lapack.dtfttr(self.n_genes, one)[0] for one in self.packed)
        return np.array([blas.dsymv(1.0, upper, vector) for upper in uppers])

    def to_array(self) -> Array:
        return np.array(list(self.matrices()))

    def matrices(self) -> Iterator[Array]:
        for packed in self.packed:
            upper = np.triu(lapack.dtfttr(self.n_genes, packed)[0])
            yield upper + np.triu(upper, 1).T

    def _solve(self, factor: Array, rows: Array) -> Array:
        return lapack.dpftrs(self.n_genes, factor, rows.T)[0].T


Covariances = Diagonal | LowRank | Full


def require_room_for_full(n_types: int, n_genes: int, remedy: str) -> None:
    """Building them takes the matrices, two copies of their triangles and some work space."""
    request = f"Full covariances of {n_genes:,} genes for {n_types} cell types"
    require_memory(8 * (2 * n_types + 4) * n_genes**2, request, remedy)


def _pack(matrix: Array) -> Array:
    return lapack.dtrttf(matrix.T)[0]


@kernel
def sum_of_logs(values: Array) -> float:
    """A logarithm costs ten products, so one is taken only before the product would overflow."""
    total, product = 0.0, 1.0
    for value in values:
        product *= value
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@kernel
def diagonal_density(variances: Array, weights: Array, extra: Array, residual: Array) -> tuple:
    """The fields of a ``Density``, and the diagonal of ``inv(V)``."""
    precision = np.dot(weights, variances)
    pull, by_extra, distance = np.empty(len(extra)), np.empty(len(extra)), 0.0
    for g in range(len(extra)):
        precision[g] = 1 / (precision[g] + extra[g])
        pull[g] = residual[g] * precision[g]
        by_extra[g] = (precision[g] - pull[g] ** 2) / 2
        distance += residual[g] * pull[g]
    value = (distance - sum_of_logs(precision)) / 2
    return value, pull, np.dot(variances, by_extra), by_extra, precision


@kernel
def _low_rank_density(
    specific: Array, loadings: Array, owners: Array, weights: Array, extra: Array, residual: Array
) -> tuple:
    """The same by Woodbury's identity: ``inv(V) = diag(precision) - correction' correction``."""
    value, pull, by_weight, by_extra, precision = diagonal_density(
        specific, weights, extra, residual
    )
    scaled = loadings * precision
    if not math.isfinite(value):
        return value, pull, by_weight, by_extra, precision, scaled
    n_factors, n_genes = loadings.shape
    gram, roots = np.dot(scaled, loadings.T), np.sqrt(weights[owners])
    inner = np.eye(n_factors)
    for k in range(n_factors):
        for m in range(n_factors):
            inner[k, m] += roots[k] * gram[k, m] * roots[m]
    factor = np.linalg.cholesky(inner)
    reducer = np.linalg.inv(factor) * roots
    correction, reduced = np.dot(reducer, scaled), np.dot(reducer, gram)

    along, inverse_diagonal = np.dot(correction, residual), precision.copy()
    for k in range(n_factors):
        value += math.log(factor[k, k]) - along[k] ** 2 / 2
        for g in range(n_genes):
            pull[g] -= along[k] * correction[k, g]
            inverse_diagonal[g] -= correction[k, g] ** 2
    for g in range(n_genes):
        by_extra[g] = (inverse_diagonal[g] - pull[g] ** 2) / 2
    by_weight, loaded = np.dot(specific, by_extra), np.dot(loadings, pull)
    for k in range(n_factors):
        trace = gram[k, k]
        for m in range(n_factors):
            trace -= reduced[m, k] ** 2
        by_weight[owners[k]] += (trace - loaded[k] ** 2) / 2
    return value, pull, by_weight, by_extra, precision, correction
