"""Everything that a worker needs to analyse samples: which genes, how to fit, what to report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.types import Array
from .._learn.markers import choose_markers, specific_markers
from .._model.atlas import Atlas, Calibration, Sizes
from .._model.signature import Signature
from .._model.transport import Aligned
from .._model.unknown import with_stand_ins
from .._solver.slsqp import Stopping
from .probes import Probes, choose_probes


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

    @cached_property
    def checked(self) -> Array:
        """The positions of the markers and the probes."""
        return np.union1d(self.markers, self.probes.positions)

    @cached_property
    def checked_means(self) -> Array:
        return self.means.take(self.checked, axis=1)


@dataclass(frozen=True)
class Plan(Aligned):
    """How samples are fitted to one reference, and how their amounts become proportions."""

    panel: Panel
    yields: Array  # converts each known type's amount to cells or to RNA
    sizes: Sizes  # their errors are zero where the yields do not rest on them
    learnt: Calibration | None
    members: Array  # (n_reported, n_fitted): the fitted types that each result sums
    fit_scale: bool
    fit_noise: bool
    marker_bias: float | None  # None follows each sample's misfit
    stopping: Stopping

    @cached_property
    def calibration(self) -> Calibration:
        """What was learnt, or else what no samples would teach."""
        ones = np.ones(self.members.shape[1])
        return self.learnt or Calibration(self.yields, ones, 0 * ones, 0 * ones)

    @property
    def unknown(self) -> bool:
        return self.panel.marker_weights is not None

    @property
    def can_choose(self) -> bool:
        """Whether a sample that lacks most of the markers may get its own."""
        return self.unknown or self.panel.is_selected

    @property
    def n_needed(self) -> int:
        """The markers that a sample needs: a fifth of them or ten a type, whichever is fewer."""
        n_types, n_markers = len(self.panel.means), len(self.panel.markers)
        wanted = min(n_markers // 5, 10 * n_types)
        return min(n_markers, max(n_types - 1 + self.fit_scale, wanted))

    @property
    def n_wanted(self) -> float:
        """Under a quarter of the markers, choosing anew among a sample's genes is more accurate."""
        return max(self.n_needed, self.can_choose * len(self.panel.markers) / 4)


def make_plan(
    atlas: Atlas, unknown: bool, cell_sizes: Array | str | None, members: Array, **options: Any
) -> Plan:
    """``cell_sizes`` are the user's, or "reference" for the atlas's own, or None to count RNA."""
    totals, errors, spreads = atlas.sizes
    if isinstance(cell_sizes, str):
        yields = np.ones_like(totals)
    else:  # the reference's sizes cancel out, and their errors with them
        yields, errors = totals / (1 if cell_sizes is None else cell_sizes), 0 * errors
    # Correlated covariances already hold the variation in a row's total, which is no error at all
    # in an RNA fraction.
    spreads = spreads * (atlas.covariances.name == "diagonal" and cell_sizes is not None)
    sizes = Sizes(totals, errors, spreads)
    return Plan(make_panel(atlas, unknown), yields, sizes, atlas.calibration, members, **options)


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
