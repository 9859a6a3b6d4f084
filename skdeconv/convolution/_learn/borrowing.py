"""Gives each of several references the cell types that only others have.

Fitted without a type, a reference would pass its RNA off as that of its relatives.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._core.messages import listing, warn
from ..._core.types import Array
from .._inputs.choices import Types
from .._inputs.expression import type_names
from .._inputs.genes import GeneIndex
from .._model.atlas import Atlas, Profiles, Sizes
from .._model.covariance import Diagonal
from .markers import choose_markers


def with_every_type(
    atlases: list[Atlas], indexes: list[GeneIndex | None], types: Types, unknown: bool
) -> list[Atlas]:
    """A lacking type comes from the atlas with the most genes. ``indexes`` find each's genes."""
    members = [types.members_among(atlas.cell_types.tolist()) for atlas in atlases]
    has = np.array([one.any(axis=1) for one in members])
    _check_types(has, types.reported, unknown)
    n_genes = np.array([len(atlas.usable) for atlas in atlases])
    lenders = (has * n_genes[:, None]).argmax(axis=0)
    # The weights that average an atlas's rows over the types that all have.
    common = [one[has.all(axis=0)] for one in members]
    weights = [(one / one.sum(axis=1, keepdims=True)).mean(axis=0) for one in common]

    completed = []
    for atlas, index, own, ours in zip(atlases, indexes, has, weights, strict=True):
        for r in np.unique(lenders[~own]):
            rows = members[r][~own & (lenders == r)].any(axis=0)
            atlas = _borrow(atlas, index, ours, atlases[r], weights[r], rows)
        completed.append(atlas)
    return completed


def _check_types(has: Array, names: Array, unknown: bool) -> None:
    if not has.all(axis=0).any():
        raise ValueError(
            "The references have no cell type in common, so their results cannot be averaged. "
            "Give the same type the same name in each, or join its names with type_groups."
        )
    if unknown and not has.all():
        raise ValueError(
            "With unknown=True the references need the same cell types, but only some have "
            f"{listing(names[~has.all(axis=0)])}."
        )
    for one, other in combinations(has, 2):
        if (one > other).any() and (other > one).any():
            warn(
                f"One reference has {listing(names[one > other], 10)} and another has "
                f"{listing(names[other > one], 10)}, which are all reported as different types. "
                "If some are the same cells, join their names with type_groups."
            )


def _borrow(
    atlas: Atlas, index: GeneIndex | None, ours: Array, lender: Atlas, theirs: Array, rows: Array
) -> Atlas:
    """Add the lender's ``rows``. ``ours`` and ``theirs`` weight the types that set the units."""
    names = lender.cell_types[rows]
    if atlas.calibration:
        raise ValueError(
            f"A calibrated reference lacks {listing(names)}. Pass the references from before "
            "calibrate, and calibrate them together."
        )
    lent = _on_genes_of(atlas, index, lender)
    here = ours @ np.abs(atlas.profiles.means[: len(ours)])
    there = theirs @ np.abs(lent[0])
    shared = np.intersect1d(atlas.usable, np.flatnonzero(np.isfinite(there)))
    # Square roots keep a few strong genes from setting the units.
    units = (np.sqrt(here[shared]).sum() / (np.sqrt(there[shared]).sum() + 1e-300)) ** 2
    # As far as the common types express a gene, they show how the platforms differ on it.
    lent = lent[:, rows]
    levels = np.abs(lent[0])
    factors = (here + units * levels) / (there + levels + 1e-300)
    lent *= [factors, factors**2, factors**2, factors**2]
    profiles = Profiles(*np.concatenate([atlas.profiles, lent], axis=1))

    sizes = np.array(lender.sizes)[:, rows]
    sizes[0] *= (ours @ atlas.sizes.totals[: len(ours)]) / (theirs @ lender.sizes.totals)
    markers, n_markers = np.intersect1d(atlas.markers, shared), atlas.n_markers
    if len(shared if n_markers else markers) < len(profiles.means):
        raise ValueError(
            f"A reference lacks {listing(names)}, and shares too few genes with the one that has "
            "it to take its profile. Check their names, or pass gene_aliases."
        )
    if n_markers:
        markers, n_markers = choose_markers(profiles, shared, n_markers)
    return replace(
        atlas,
        cell_types=type_names([*atlas.cell_types, *names]),
        profiles=profiles,
        sizes=Sizes(*np.hstack([atlas.sizes, sizes])),
        markers=markers,
        covariances=Diagonal(profiles.variances.take(markers, axis=1)),
        n_markers=n_markers,
    )


def _on_genes_of(atlas: Atlas, index: GeneIndex | None, lender: Atlas) -> Array:
    """The lender's profiles as one array, summed where genes repeat and NaN where it has none."""
    given, n_genes = np.array(lender.profiles), atlas.profiles.means.shape[1]
    moved = np.full((*given.shape[:2], n_genes), np.nan)
    if index is None or lender.genes is None:
        return given if given.shape == moved.shape else moved
    targets = index.find(lender.genes)
    moved[..., targets[targets >= 0]] = 0
    np.add.at(moved.T, targets[targets >= 0], given.T[targets >= 0])
    return moved
