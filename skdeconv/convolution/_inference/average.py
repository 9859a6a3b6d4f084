"""Averages the results of several references, some of which may lack a type."""

import numpy as np

from ..._core.types import Array


def known_shares(proportions: Array, has: Array) -> Array:
    """Shape (n_references, n_samples): how much of each sample a reference's types make up.

    ``proportions`` has shape (n_references, n_samples, n_types), and ``has`` marks each reference's
    types. A reference takes the types that it lacks from the average of those that have them, and
    splits the rest. As they may all lack some, that is a linear system.
    """
    if has.all():
        return np.ones(proportions.shape[:2])
    weights = has / has.sum(axis=0)
    taken = np.einsum("rk,sk,sik->irs", 1.0 * ~has, weights, np.nan_to_num(proportions))
    return np.clip(np.linalg.pinv(np.eye(len(has)) + taken).sum(axis=2).T, 0, 1)


def average(results: Array, has: Array) -> Array:
    """The mean over the references, on the first axis, that have each type, on the last."""
    has = has.reshape(len(has), *[1] * (results.ndim - 2), -1)
    return np.where(has, results, 0).sum(axis=0) / has.sum(axis=0)


def average_profiles(profiles: list[Array], has_gene: Array, has: Array) -> Array:
    """In the first reference's units, and NaN where no reference has both the type and the gene.

    Each reference's profiles have shape (n_samples, n_types, n_genes) on the genes that it has.
    """
    total, common = np.zeros_like(profiles[0]), has.all(axis=0)
    for own, genes, types in zip(profiles, has_gene, has, strict=True):
        first = profiles[0][:, common][..., genes].sum(axis=(1, 2))
        units = first / (own[:, common].sum(axis=(1, 2)) + 1e-300)
        total[..., genes] += units[:, None, None] * types[:, None] * own
    counts = 1.0 * has.T @ has_gene
    return total / np.where(counts > 0, counts, np.nan)
