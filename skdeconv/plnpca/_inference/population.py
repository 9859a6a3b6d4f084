"""Each time's total as an estimate of the population, and its error.

The fit is linearised, so a count reaches the totals in three ways: directly, through the fills of
its own site, and through the coefficients that all sites share. Two estimates of the error follow.
The jackknife over sites trusts no model, but needs many sites that matter. The model's own error
serves where a few sites hold most of the animals. They are blended by the number that matter.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, cg

from ..._core.resources import require_memory
from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.families import local_law
from .._model.linalg import over_columns
from .._model.sites import SiteBelief
from .._model.time_prior import TimePrior, covariance_root
from .fills import Forecaster, nearby

_VALUES_AT_ONCE = 2**18  # sites times columns times totals
_WIDE_PRIOR_SD = 0.5  # of a year's effect, in the check of what the learnt prior may have hidden
_JACKKNIFE_STEPS = 30  # of conjugate gradients; a few do, unless one site decides a year


class Population(NamedTuple):
    """The totals of m strata at T times."""

    times: Array  # (T,), increasing
    estimate: Array  # (m, T)
    covariance: Array  # (m T, m T)
    n_sites: Array  # (m, T): how many were visited
    counted: Array  # (m, T): the part of the estimate that comes from counts
    individuals: Array  # (m, T): the sum of the raw counts, at sites with a weight


class Weighting(NamedTuple):
    """What ``sample_weight`` did to the fit. A site is one site, however many it stands for."""

    mean: float
    design_effect: float  # Kish's: how many times uneven weights raise an estimate's variance

    @classmethod
    def of(cls, weights: Array) -> "Weighting":
        return cls(weights.mean(), np.mean(weights**2) / weights.mean() ** 2)


def population(
    table: CountTable,
    forecaster: Forecaster,
    weighting: Weighting,
    times: Array,
    weights: Array,
    strata: Array,
) -> Population:
    """``weights`` are (n, p), ``strata`` are (n,) codes, and ``times`` are those of the columns."""
    parameters, times, (_, p) = forecaster.parameters, np.unique(times), table.shape
    shape, prior = (strata.max() + 1, len(times)), parameters.times
    size = shape[0] * shape[1]
    request = f"The covariance of {size:,} totals"
    require_memory(80 * size * (size + len(prior.root)), request, "Use fewer times or strata.")
    table = replace(table, block_rows=max(_VALUES_AT_ONCE // (p * size), 1))
    members = np.eye(shape[0])[strata]
    linearise = table.memoised(
        lambda block: _Linearised(block, forecaster, weights[block.rows], members[block.rows])
    )

    def sums(block: Block) -> tuple[Array, ...]:
        part = linearise(block)
        included = weights[block.rows] > 0
        visits = part.by_total(included * block.effort) > 0
        cells = map(part.by_total, [part.values, part.counted, included * block.counts])
        tallies = np.sum([visits, *cells], axis=1)
        return tallies, part.belief.information(block.weights), part.sensitivity()

    tallies, information, sensitivity = table.total(sums)
    n_sites, estimate, counted, individuals = tallies.reshape(-1, *shape)
    of_others = _told_by_other_sites(prior, prior.information / weighting.mean - information)
    elsewhere, information = prior.precision + of_others, information + of_others
    elsewhere += (weighting.design_effect - 1) * information
    root = covariance_root(information + prior.precision)
    gain = root @ (root.T @ sensitivity)  # of the totals, for each coefficient's score

    modelled = table.total(lambda block: linearise(block).modelled_error(gain))
    covariance = _blend(table, linearise, estimate, modelled, root, sensitivity)
    covariance += gain.T @ elsewhere @ gain
    # The prior was learnt from these same counts. This is how far a wide one would move the totals.
    wide = information + np.eye(len(root)) / _WIDE_PRIOR_SD**2
    moved = np.linalg.solve(wide, prior.precision @ parameters.coefficients) @ sensitivity
    covariance = (covariance + covariance.T) / 2 + np.outer(moved, moved)
    return Population(times, estimate, covariance, n_sites.astype(int), counted, individuals)


class _Linearised:
    """Some sites' cells at a standard effort, and how the totals answer to each of them."""

    def __init__(
        self, block: Block, forecaster: Forecaster, weights: Array, members: Array
    ) -> None:
        cells, shape, usual = forecaster.of_all(block), block.counts.shape, _usual_visits(block)
        self.belief: SiteBelief = cells.belief
        self._sites, self._members = self.belief.sites, members
        self._oddity = block.cell_design - usual.cell_design
        expected, standard = cells.expected.reshape(shape), cells.at(usual).expected.reshape(shape)

        # A long visit is scaled down to the standard, and a short one is topped up with its fill.
        length = np.divide(expected, standard, out=np.ones(shape), where=standard > 0)
        length[block.effort == 0] = 0
        kept, lacking = weights / np.maximum(length, 1), weights * np.maximum(1 - length, 0)
        self.counted = kept * block.counts
        self.values = self.counted + lacking * standard

        elasticity, dispersion = local_law(self.belief.mean, block.headroom, cells.parameters)
        inflation = 1 + cells.if_present.reshape(shape) * (1 + 1 / dispersion) - expected
        self._kept, self._count_sd = kept, (length > 0) * np.sqrt(expected * inflation)
        # The slopes in the predictor of a cell's whole value, and of the part that is filled.
        self._slope = weights * standard * elasticity
        self._fill_slope = lacking * standard * elasticity
        # A fill rises with the counts near it, and falls with their fits.
        fitted, self._near = (length > 0) * expected / cells.scales, self._sites.timeline.nearness
        self._fit_slope = fitted * elasticity
        self._leaning = lacking * standard / nearby(block, fitted, self._near)

    def by_total(self, cells: Array) -> Array:
        """Sum (b, p) values into each site's part of the totals, (b, m T)."""
        by_time = cells @ self._sites.timeline.membership
        return (self._members[:, :, None] * by_time[:, None]).reshape(len(cells), -1)

    def _spread(self, cells: Array) -> Array:
        """The same before the sum, (b, p, m T)."""
        timeline, (b, p) = self._sites.timeline, cells.shape
        spread = np.zeros((b, p, self._members.shape[1], len(timeline.times)))
        spread[np.arange(b)[:, None], np.arange(p), self._strata, timeline.steps] = cells
        return spread.reshape(b, p, -1)

    @cached_property
    def _strata(self) -> Array:
        return self._members.argmax(axis=1)[:, None]

    def _fills_slopes(self) -> tuple[Array, Array]:
        """Those of the filled parts in each predictor and in each count, (b, p, m T)."""
        in_counts = self._near @ self._spread(self._leaning)
        return self._spread(self._fill_slope) - self._fit_slope[:, :, None] * in_counts, in_counts

    def sensitivity(self) -> Array:
        """The slopes of these sites' totals in the coefficients, once they have adjusted."""
        slopes = self.belief.scores(self.belief.smoother.unexplained(self._fills_slopes()[0]))
        # A cell covariate's coefficient also says how a visit is brought to the standard.
        for term, oddity in enumerate(np.moveaxis(self._oddity, 2, 0), -self._oddity.shape[2] - 2):
            slopes[term] -= self.by_total(self._slope * oddity).sum(axis=0)
        return slopes

    def modelled_error(self, gain: Array) -> Array:
        """The totals' covariance if the sites keep their levels, while paths and counts vary."""
        smoother, (fills, in_counts) = self.belief.smoother, self._fills_slopes()
        precision, path = smoother.precision[:, :, None], self._sites.process.path_covariance
        per_score = smoother.solve(fills) + smoother.unabsorbed(self.belief.shifts(gain))
        in_counts += self._spread(self._kept)
        of_counts = per_score * np.sqrt(precision) + self._count_sd[:, :, None] * in_counts
        # Fills lean towards the average site, so they miss a part of each site's level.
        of_level = per_score * precision - fills
        of_path = of_level + self._spread(self._slope)
        averages = path.mean(axis=0)
        passing = path - averages - averages[:, None] + averages.mean()
        scales = smoother.scales[:, :, None]
        lasting = self._sites.process.lasting_covariance @ of_level
        lasting += scales * averages.mean() * of_level.sum(axis=1, keepdims=True)
        parts = (of_counts, of_counts), (of_path, scales * (passing @ of_path)), (of_level, lasting)
        return np.sum([np.tensordot(*pair, ([0, 1], [0, 1])) for pair in parts], axis=0)

    def influence(self, root: Array, sensitivity: Array) -> Array:
        """How far the other sites' totals would fall without each site's data, (b, m T)."""
        belief, smoother = self.belief, self.belief.smoother
        score = belief.own_scores(belief.rows.mean) @ root

        def without_itself(flat: Array) -> Array:
            """``V⁻¹ - Zᵀ W Z`` for each site, in the coordinates where V is the identity."""
            shifts = belief.own_shifts(flat.reshape(score.shape) @ root.T)
            return flat - (belief.own_scores(smoother.weigh(shifts)) @ root).ravel()

        system = LinearOperator((score.size, score.size), without_itself, dtype=float)
        solved = cg(system, score.ravel(), rtol=1e-3, maxiter=_JACKKNIFE_STEPS)[0]
        changes = solved.reshape(score.shape) @ root.T
        shifts = smoother.unabsorbed(belief.own_shifts(changes))
        own = self._fill_slope * shifts - self._leaning * ((self._fit_slope * shifts) @ self._near)
        return changes @ sensitivity - self.by_total(own)


def _usual_visits(block: Block) -> Block:
    """The block with each site's average effort and cell covariates in all of its cells."""
    counted = np.where(block.attendance[:, None] > 0, block.effort > 0, True)
    shares = counted / counted.sum(axis=1, keepdims=True)
    usual = np.broadcast_to(
        over_columns(shares, block.cell_design)[:, None], block.cell_design.shape
    )
    return block._replace(
        exposure=(shares * block.exposure).sum(1, keepdims=True), cell_design=usual
    )


def _told_by_other_sites(prior: TimePrior, difference: Array) -> Array:
    """The information that the fit had beyond that of the sites being summed, if any."""
    excess, axes = np.linalg.eigh(prior.root.T @ difference @ prior.root)
    axes = (prior.information + prior.precision) @ prior.root @ axes
    return axes * np.maximum(excess, 0) @ axes.T


def _blend(
    table: CountTable,
    linearise: Callable[[Block], _Linearised],
    estimate: Array,
    modelled: Array,
    root: Array,
    sensitivity: Array,
) -> Array:
    """Mix the jackknife's covariance with the model's, in each stratum by its effective sites."""
    n_times, tiny = estimate.shape[1], np.finfo(float).tiny
    wholes = np.maximum(estimate.sum(axis=1), tiny)

    def left_out(block: Block) -> tuple[Array, Array, Array, Array]:
        part = linearise(block)
        own = part.by_total(part.values).reshape(-1, *estimate.shape)
        shares = own.sum(axis=2, keepdims=True) / wholes[:, None]
        # Leaving a site out keeps the overall level, so that only its course in time matters.
        changes = own - shares * estimate + part.influence(root, sensitivity).reshape(own.shape)
        changes = np.divide(changes, 1 - shares, out=np.zeros_like(own), where=shares < 1 - 1e-9)
        changes = changes.reshape(len(own), -1)
        return changes.sum(0), changes.T @ changes, (shares**2).sum(0), (shares > 0).sum(0)

    total, squares, concentration, n_sites = table.total(left_out)
    n_effective = 1 / np.clip(concentration, tiny, 1)
    trust = np.repeat((n_effective - 1) / (n_effective + 2), n_times)
    scale = np.sqrt(trust * np.repeat(1 - 1 / np.maximum(n_sites, 1), n_times))
    jackknife = np.outer(scale, scale) * (squares - np.outer(total, total) / table.shape[0])
    # The jackknife has no error of the overall level, so that comes from the model in full.
    level = block_diag(*(estimate / wholes[:, None])[:, :, None] * np.ones(n_times))
    level *= np.sqrt(trust)
    rest = np.sqrt(1 - trust)
    return jackknife + level @ modelled @ level.T + np.outer(rest, rest) * modelled
