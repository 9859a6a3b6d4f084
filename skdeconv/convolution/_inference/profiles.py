"""Each type's own expression in one sample."""

import numpy as np

from ..._core.types import Array
from .sample import Sample

# Added to a gene and to its fit before their ratio is taken, as a share of the average gene.
_FAINT = 1e-4


def profiles(sample: Sample, genes: Array) -> Array:
    """Shape (n_reported, n_genes), in the reference's units, on some genes of the atlas."""
    panel, amounts = sample.plan.panel, sample.amounts
    columns = np.searchsorted(panel.genes, genes)
    fitted = _most_probable(sample).take(columns, axis=1)
    if sample.plan.fit_noise:
        y = np.maximum(sample.values[columns] / sample.unit, 0)
        fitted, faint = np.maximum(fitted, 0), _FAINT * panel.probes.average
        mean = amounts @ fitted
        y = np.where(np.isnan(y), mean, y)
        if sample.plan.unknown:  # the excess is the unknown type's, as far as there is one
            share = max(1 - amounts.sum(), 0)
            excess = np.maximum(y - mean, 0) * (share > 1e-9)
            fitted = _share_out(fitted, amounts, (y - excess + faint) / (mean + faint))
            fitted = np.vstack([fitted, excess / max(share, 1e-9)])
            amounts = np.append(amounts, share)
        else:
            fitted = _share_out(fitted, amounts, (y + faint) / (mean + faint))

    # A group's profile is the average of its members', by their amounts if it has any.
    members = sample.plan.members
    if members.sum(axis=1).max() == 1:
        return fitted[members.argmax(axis=1)]
    weights = np.where((members @ amounts > 0)[:, None], members * amounts, members)
    return weights / weights.sum(axis=1, keepdims=True) @ fitted


def average_profiles(each: list[Array], has_gene: Array) -> Array:
    """The references' average, in the units and on the genes of the first.

    ``each`` one's profiles have shape (n_samples, n_types, n_genes) on the genes that it has.
    """
    total = np.zeros_like(each[0])
    for own, genes in zip(each, has_gene, strict=True):
        units = each[0][..., genes].sum(axis=(1, 2)) / (own.sum(axis=(1, 2)) + 1e-300)
        total[..., genes] += units[:, None, None] * own
    return total / has_gene.sum(axis=0)


def _most_probable(sample: Sample) -> Array:
    """The means, moved on the markers by the part of the residual that the covariances explain."""
    panel = sample.plan.panel
    if sample.point.pull is None:
        return panel.means
    pull = np.zeros(len(panel.markers))
    pull[sample.measured] = sample.point.pull
    shifts = sample.likelihood.spread(sample.point) * panel.signature.covariances.times(pull)
    moved = panel.means.copy()
    moved[:, panel.markers] += sample.amounts[:, None] * shifts
    return moved


def _share_out(fitted: Array, amounts: Array, ratios: Array) -> Array:
    """Rescale the types' values so that each gene's mixture changes by its ratio.

    If each type's log expression varies alike, a type's likeliest log change is in proportion to
    its part of the gene. So the type that dominates a gene takes its change, and the rest stay put.
    """
    parts = amounts[:, None] * fitted
    parts /= parts.sum(axis=0) + 1e-300
    changes = np.exp(parts * (np.log(ratios) / (np.einsum("jg,jg->g", parts, parts) + 1e-300)))
    # That is exact only for small changes, so a last common factor makes the sum right.
    reached = np.einsum("jg,jg->g", parts, changes)
    changes *= np.divide(ratios, reached, out=np.ones_like(ratios), where=reached > 0)
    return fitted * changes
