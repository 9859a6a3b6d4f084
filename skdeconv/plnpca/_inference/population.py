"""The error of each time's total as an estimate of the population, not of one survey's counts.

The sites keep their levels, while their paths and their counts are noise. The fit is linearised:
each count becomes a Gaussian observation of its predictor, which passes its noise to the totals
directly, through its own site's fills, and through the times' coefficients.
"""

from dataclasses import replace

import numpy as np

from ..._core.resources import require_memory
from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.families import local_law
from .._model.linalg import ridged
from .._model.parameters import Parameters
from .._model.priors import average_precision, column_precision
from .fills import Forecaster

_MATRIX_ENTRIES_AT_ONCE = 2**18  # sites times p²


def population_totals(table: CountTable, forecaster: Forecaster) -> tuple[Array, Array]:
    """The totals under the table's weights, (p,), and their covariance, (p, p)."""
    parameters = forecaster.parameters
    p, k = parameters.theta.shape
    request = f"The covariance of the totals at {p:,} times"
    require_memory(8 * (4 * k * k + 12) * p * p, request, "Use fewer times or covariates.")
    table = replace(table, block_rows=max(_MATRIX_ENTRIES_AT_ONCE // p**2, 1))
    variation = _Variation(parameters)
    linearised = table.memoised(lambda block: _Linearised(block, forecaster, variation))

    def first_pass(block: Block) -> tuple[Array, Array, Array]:
        sites = linearised(block)
        return sites.totals, *sites.coefficient_terms()

    totals, information, sensitivity = table.total(first_pass)
    prior = _theta_prior(parameters)
    # How the totals move with the score of each coefficient.
    gain = np.linalg.solve(ridged(information + prior), sensitivity.T).T
    covariance = table.total(lambda block: linearised(block).covariance(gain.reshape(p, p, k)))
    covariance += gain @ prior @ gain.T  # what pooling the times may have hidden
    return totals, (covariance + covariance.T) / 2


class _Variation:
    """The covariance of a site's predictors, split into its lasting level and its path's noise."""

    def __init__(self, parameters: Parameters) -> None:
        assert parameters.model.timeline
        of_path = parameters.model.timeline.covariance(*parameters.log_process)
        of_factors, averages = parameters.loadings @ parameters.loadings.T, of_path.mean(axis=0)
        self.whole = of_factors + of_path
        self.level = of_factors + averages.mean()
        self.noise = of_path - averages - averages[:, None] + averages.mean()


class _Linearised:
    """Some sites, with every cell as a Gaussian observation. Matrices are (sites, p, p)."""

    def __init__(self, block: Block, forecaster: Forecaster, variation: _Variation) -> None:
        parameters, cells = forecaster.parameters, forecaster.of_all(block)
        shape, weights = block.counts.shape, block.weights[:, None]
        expected, if_present = cells.expected.reshape(shape), cells.if_present.reshape(shape)
        self.totals = block.weights @ np.where(block.gaps, expected, block.counts)
        self._variation, self._regressors = variation, cells.belief.regressors

        elasticity, dispersion = local_law(cells.belief.mean, block.headroom, parameters)
        inflation = 1 + if_present * (1 + 1 / dispersion) - expected  # variance over mean
        self._precision = ~block.gaps * expected * elasticity**2 / inflation
        self._by_count = weights * ~block.gaps * inflation / elasticity  # total per unit of score
        self._by_fill = weights * block.gaps * expected * elasticity  # and per unit of predictor

    def _residual_maker(self) -> Array:
        """From the cells' scores to what is left of them once their site has adjusted."""
        spread = self._precision[:, :, None] * self._variation.whole
        return np.linalg.inv(np.eye(spread.shape[1]) + spread)

    def coefficient_terms(self) -> tuple[Array, Array]:
        """The information on theta, (p k, p k), and the totals' slopes in it, (p, p k)."""
        left, t = self._residual_maker(), self._regressors
        (n, k), p = t.shape, left.shape[1]
        pairs = (t[:, :, None] * t[:, None]).reshape(n, k * k)
        information = np.tensordot(left * self._precision[:, None], pairs, axes=(0, 0))
        information = information.reshape(p, p, k, k).swapaxes(1, 2).reshape(p * k, p * k)
        slopes = np.tensordot(self._by_fill[:, :, None] * left.mT, t, axes=(0, 0))
        return information, slopes.reshape(p, p * k)

    def covariance(self, gain: Array) -> Array:
        left, variation, precision = (
            self._residual_maker(),
            self._variation,
            self._precision[:, None],
        )
        through_theta = np.tensordot(self._regressors, gain, axes=(1, 2)) @ left
        of_scores = through_theta + self._by_fill[:, :, None] * (variation.whole @ left)
        np.einsum("njj->nj", of_scores)[:] += self._by_count
        of_path = of_scores * precision
        # Fills lean towards the average site, so they miss a part of each site's level.
        of_level = through_theta * precision - self._by_fill[:, :, None] * left.mT
        terms = (of_path @ variation.noise + of_scores) @ of_path.mT
        return (terms + of_level @ variation.level @ of_level.mT).sum(axis=0)


def _theta_prior(parameters: Parameters) -> Array:
    """The prior precision of all of theta, (p k, p k).

    Pooling leaves the times' average free, and leaning on neighbours leaves their trend free too.
    """
    assert parameters.model.timeline
    (p, k), leaning = parameters.theta.shape, 1 / parameters.prior_scale - 1
    line = np.column_stack([np.ones(p), parameters.model.timeline.times])
    weighted = leaning[:, None] * line
    about_line = np.diag(leaning) - weighted @ np.linalg.pinv(line.T @ weighted) @ weighted.T
    pooled = np.kron(np.eye(p) - 1 / p + about_line, column_precision(parameters)[:k, :k])
    return pooled + np.kron(np.eye(p), np.diag(average_precision(k))) / p
