"""Puts the samples and the references on one scale, on which each gene averages one."""

from typing import NamedTuple

import numpy as np

from .._core.types import Array
from ..convolution._engine import Mixture

# A reference's zero means little, so every type gets this share of a gene's average on top.
_BACKGROUND = 0.1


class Cohort(NamedTuple):
    genes: Array  # all that the samples share with any reference
    testable: Array  # a mask of those that are expressed, and measured often enough
    values: Array  # (n_samples, n_testable), NaN where not measured
    profiles: Array  # (n_types, n_testable)


def relative_cohort(references: list[Mixture], rows: Array, shares: Array, least: int) -> Cohort:
    """The samples ``rows``, with these ``shares``. A gene needs values in ``least`` of them."""
    genes, values, profiles = _pooled(references, rows)
    np.maximum(values, 0, out=values)
    values /= np.nansum(values, axis=1, keepdims=True)
    n_measured, totals = (~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0)
    testable = (n_measured >= least) & (totals > 0)
    values, averages = values[:, testable], totals[testable] / n_measured[testable]
    values /= averages
    profiles = profiles[:, testable] / (shares.mean(axis=0) @ profiles[:, testable])

    strong = averages >= np.median(averages)  # these are seldom zero
    values /= _scales(values[:, strong] / (shares @ profiles[:, strong]))
    return Cohort(genes, testable, values, profiles)


def _scales(ratios: Array) -> Array:
    """Each sample's median ratio to its own mixture, on the steadier half of the genes.

    Genes that change, mostly in one direction, would otherwise shift all the others.
    """
    logs = np.ma.log(np.ma.masked_invalid(ratios))
    spreads = (logs - np.ma.median(logs, axis=1, keepdims=True)).std(axis=0).filled(np.inf)
    steady = logs[:, spreads <= np.median(spreads)]
    return np.exp(np.ma.median(steady - steady.mean(axis=0), axis=1, keepdims=True).filled(0))


def _pooled(references: list[Mixture], rows: Array) -> tuple[Array, Array, Array]:
    """All genes with their values, and their profiles summed over the references that have them."""
    # References may spell a gene differently, so it is known by its column of X.
    position: dict[int, int] = {}
    places = [
        np.array([position.setdefault(column, len(position)) for column in one.columns.tolist()])
        for one in references
    ]
    genes = np.concatenate([one.genes for one in references])
    genes = genes[np.unique(np.concatenate(places), return_index=True)[1]]

    values = np.empty((rows.sum(), len(genes)))
    sums = np.zeros((len(references[0].members), len(genes)))
    for one, own in zip(references, places, strict=True):
        values[:, own] = one.values[rows]
        sums[:, own] += _relative_profiles(one, rows)
    return genes, values, sums


def _relative_profiles(mixture: Mixture, rows: Array) -> Array:
    """Each reported type's expression over the cohort's average."""
    usual, means = mixture.shares[rows].mean(axis=0) + 1e-6, np.maximum(mixture.means, 0)
    means = means + _BACKGROUND * means.mean(axis=0) + 1e-300
    parts = mixture.members * usual
    by_type = parts @ means / parts.sum(axis=1, keepdims=True)
    return by_type / (usual @ means / usual.sum())
