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

from ..._core.compiled import inlined, kernel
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
        return _independent(self.variances, weights, extra, residual)[0]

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
        self._identity = np.eye(len(owners))
        self.variances = specific + self.membership @ loadings**2

    def density(self, weights: Array, extra: Array, residual: Array) -> Density:
        """By Woodbury's identity: ``inv(V) = diag(precision) - correction' correction``."""
        plain, precision = _independent(self.specific, weights, extra, residual)
        if not (math.isfinite(plain.value) and len(self.owners)):
            return plain
        scaled, roots = self.loadings * precision, np.sqrt(weights).take(self.owners)
        gram = scaled.dot(self.loadings.T)
        inner = roots * gram * roots[:, None] + self._identity
        factor = lapack.dpotrf(inner, lower=True)[0]
        reducer = lapack.dtrtri(factor, lower=True)[0] * roots
        correction, reduced = reducer.dot(scaled), reducer.dot(gram)

        along = correction.dot(residual)
        value = plain.value + math.fsum(map(math.log, factor.diagonal())) - along.dot(along) / 2
        pull = plain.pull - along.dot(correction)
        by_extra = (precision - np.vecdot(correction.T, correction.T) - pull * pull) / 2
        traces = gram.diagonal() - np.vecdot(reduced.T, reduced.T)
        by_factor = (traces - self.loadings.dot(pull) ** 2) / 2
        by_weight = self.specific.dot(by_extra) + self.membership.dot(by_factor)

        def solve(rows: Array) -> Array:
            return rows * precision - rows @ correction.T @ correction

        return Density(value, pull, by_weight, by_extra, solve)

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


def _independent(
    variances: Array, weights: Array, extra: Array, residual: Array
) -> tuple[Density, Array]:
    """The density of independent genes, and the diagonal of ``inv(V)``."""
    precision, pull, by_extra = weights.dot(variances), np.empty(len(extra)), np.empty(len(extra))
    value = _invert(precision, extra, residual, pull, by_extra)
    return Density(value, pull, variances.dot(by_extra), by_extra, precision.__mul__), precision


@kernel
def _invert(variance: Array, extra: Array, residual: Array, pull: Array, by_extra: Array) -> float:
    """Turn ``variance`` into the precision, fill in the slopes, and return the value."""
    distance = 0.0
    for g in range(len(extra)):
        variance[g] = precision = 1 / (variance[g] + extra[g])
        pull[g] = own = residual[g] * precision
        by_extra[g] = (precision - own * own) / 2
        distance += residual[g] * own
    return (distance - sum_of_logs(variance)) / 2


@inlined
def sum_of_logs(values: Array) -> float:
    """A logarithm costs ten products, so one is taken only before the product would overflow."""
    total, product = 0.0, 1.0
    for g in range(len(values)):
        product *= values[g]
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)
