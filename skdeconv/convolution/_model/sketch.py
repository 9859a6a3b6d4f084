"""Approximates full covariances by their strong factors, on which a fit is quick to rehearse."""

import numpy as np

from ..._core.types import Array
from .covariance import Full, LowRank

# With fewer genes than this for each factor, or in all, the approximation saves no time.
_GENES_PER_FACTOR, _LEAST_GENES = 5, 150
_MOST_FACTORS, _ROUNDS = 10, 20
# A factor counts if it has this many times the variance that is specific to a gene.
_STRONG = 10
_LEAST_SPECIFIC = 1e-3


def sketch(covariances: Full) -> LowRank | None:
    """The types' strong factors and the variances that they leave, or None if nothing is gained."""
    n_types, n_genes = covariances.variances.shape
    rank = min(n_genes // (_GENES_PER_FACTOR * n_types), _MOST_FACTORS)
    if not rank or n_genes < _LEAST_GENES:
        return None
    loadings, specific = zip(*(_factors(one, rank) for one in covariances.matrices()), strict=True)
    owners = np.repeat(np.arange(n_types), list(map(len, loadings)))
    # A type that uses up the rank has more factors, without which a rehearsal would mislead.
    if not 0 < max(map(len, loadings)) < rank:
        return None
    return LowRank(np.array(specific), np.vstack(loadings), owners)


def _factors(matrix: Array, rank: int) -> tuple[Array, Array]:
    """Maximum-likelihood factor analysis, with one step of subspace iteration in each round."""
    specific = variances = matrix.diagonal()
    axes = np.random.default_rng(0).normal(size=(len(matrix), rank))
    for _ in range(_ROUNDS):
        scale = np.where(specific > 0, specific, np.inf)[:, None] ** -0.5
        axes = scale * np.linalg.qr(scale * axes).Q
        image = matrix @ axes
        strengths, rotation = np.linalg.eigh(axes.T @ image)
        axes, is_strong = image @ rotation, strengths > _STRONG
        loadings = axes[:, is_strong] * np.sqrt(strengths[is_strong] - 1) / strengths[is_strong]
        specific = np.maximum(variances - (loadings**2).sum(axis=1), _LEAST_SPECIFIC * variances)
    return np.ascontiguousarray(loadings.T), specific
