"""Everything that a worker needs to analyse samples: which genes, how to fit, what to report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._learn.markers import choose_markers, specific_markers
from .._model.atlas import Atlas, Calibration, Sizes
from .._model.signature import Signature
from .._model.transport import Aligned
from .._model.unknown import with_stand_ins
from .._solver.slsqp import Stopping
from .probes import Probes, choose_probes


class Options(NamedTuple):
    """The estimator's parameters, as the fit uses them."""

    fit_scale: bool
    fit_noise: bool
    unknown: bool
    marker_bias: float | None  # None follows each sample's misfit
    stopping: Stopping


class Report(NamedTuple):
    """How amounts become the reported proportions."""

    yields: Array  # converts each known type's amount to cells or to RNA
    sizes: Sizes  # their errors are zero where the yields do not rest on them
    members: Array  # (n_reported, n_fitted): which fitted types each result sums
    factors: Array  # multiply each fitted type's share: the calibration's, or ones
    calibration: Calibration | None


@dataclass(frozen=True)
class Panel(Aligned):
    """The genes that are read from each sample, with the reference's profiles on them."""

    genes: Array  # increasing positions in the atlas
    means: Array  # (n_types, n_genes)
    markers: Array  # positions among ``genes``
    signature: Signature  # on the markers
    marker_weights: Array | None  # beside an unknown type
    probes: Probes
    is_selected: bool  # whether the reference's own rows picked the markers from more genes


class Plan(NamedTuple):
    panel: Panel
    options: Options
    report: Report


def make_panel(
    atlas: Atlas, unknown: bool, among: Array | None = None, extra: Array | None = None
) -> Panel:
    """The atlas's own markers or those ``among`` fewer genes, the probes, and ``extra`` genes."""
    means, markers, n_markers = atlas.profiles.means, atlas.markers, atlas.n_markers
    if among is None:
        among = atlas.usable
    elif not unknown:
        markers, n_markers = choose_markers(atlas.profiles, among, n_markers or "all")
    probes = among[choose_probes(means[:, among], every_gene=unknown)]

    weights = None
    if unknown:
        profiles = means[:, among] / means[:, among].mean(axis=1, keepdims=True)
        are_given = not n_markers and len(markers) < means[:, atlas.usable].any(axis=0).sum()
        weights = 1.0 * np.isin(among, markers) if are_given else specific_markers(profiles)
        markers, signature = among[weights > 0], with_stand_ins(profiles.compress(weights > 0, 1))
        weights = weights[weights > 0]
    else:
        signature = atlas.signature(markers)

    genes = np.unique(np.concatenate([markers, probes, markers if extra is None else extra]))
    means = means.take(genes, axis=1)
    markers, probes = np.searchsorted(genes, markers), np.searchsorted(genes, probes)
    return Panel(genes, means, markers, signature, weights, Probes(means, probes), bool(n_markers))
