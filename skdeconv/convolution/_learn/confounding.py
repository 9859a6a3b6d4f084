"""Finds the cell types that a reference cannot tell apart. Each result lists sets of types."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..._core.types import Array
from .._model.atlas import Atlas
from .._model.nnls import nonnegative_fit
from .markers import choose_markers

# Swapping one type for another must move their estimates by this share of the swap. Two random
# halves of one type reach about 0, and types that are recovered with r above 0.9 mostly exceed it.
_LEAST_RESPONSE = 0.15
# The relative error that the trial fits allow each gene, as a platform's bias would.
_BIAS = 0.5
# Even in a reference without errors, a relative difference this small tells nothing apart.
_NEGLIGIBLE = 0.005
# A type is named with those that make up this share of the mixture that mimics it.
_PART = 0.1


def unstable_types(atlas: Atlas, halves: Array, fit_scale: bool) -> list[Array]:
    """Pairs that each half of the rows, as a reference, fails to tell apart in the other half.

    ``halves`` holds the two halves' means, in shape (2, n_types, n_genes).
    """
    n_types, errors = len(atlas.cell_types), 2 * atlas.profiles.mean_errors
    among = atlas.usable if atlas.n_markers else atlas.markers
    among = among[np.isfinite(halves[..., among]).all(axis=(0, 1))]
    if len(among) < n_types or not halves[..., among].any(axis=2).all():
        return []
    found = np.zeros((n_types, n_types))  # by true type, the shares of the estimate
    for known, held_out in (halves, halves[::-1]):
        profiles = atlas.profiles._replace(means=known, marker_errors=errors)
        markers = choose_markers(profiles, among, "auto")[0]
        means = known.take(markers, axis=1)
        variance = errors[:, markers].mean(axis=0) + (_BIAS * means.mean(axis=0)) ** 2 + 1e-300
        for j, y in enumerate(held_out.take(markers, axis=1)):
            shares = nonnegative_fit(means, y, variance, not fit_scale) * atlas.sizes.totals
            found[j] += shares / (2 * shares.sum() + 1e-300)
    responses = found.diagonal() - found
    return _linked_sets((responses + responses.T) / 2 < _LEAST_RESPONSE)


def redundant_types(means: Array, fit_scale: bool) -> list[Array]:
    """Sets in which a mixture of the others matches one type on every gene."""
    n_types, levels = len(means), np.abs(means)
    linked = np.zeros((n_types, n_types), bool)
    for j in range(n_types):
        others, scale = np.flatnonzero(np.arange(n_types) != j), levels[j] + levels.mean() + 1e-100
        rivals = np.ascontiguousarray(means[others])
        mix = nonnegative_fit(rivals, means[j].copy(), scale**2, not fit_scale)
        if (np.abs(means[j] - mix @ rivals) < _NEGLIGIBLE * scale).all():
            shares = mix * levels[others].sum(axis=1)
            linked[j, others[shares >= _PART * shares.sum()]] = True
    return _linked_sets(linked)


def _linked_sets(linked: Array) -> list[Array]:
    labels = connected_components(linked, directed=False)[1]
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]
