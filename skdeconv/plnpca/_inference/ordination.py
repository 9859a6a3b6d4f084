"""The principal axes of the fitted factors, and how much of the table's variance they hold."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import svd_flip

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.elbo import row_prior
from .._model.parameters import Parameters
from .._model.sites import Sites


@dataclass(frozen=True)
class Ordination:
    """All on the log scale. A factor that was switched off has no loadings and no variance."""

    loadings: Array  # (p, q), of standard normal factors
    components: Array  # (q, p), orthonormal
    variances: Array  # (q,), of the training rows' scores, decreasing
    projection: Array  # (live factors, q): from a posterior mean to its scores
    noise: Array  # (p,): the variance of a log count about its predictor
    of_sites: Array | None  # (p, p): the covariance of a typical site's path and likings

    @classmethod
    def of(cls, table: CountTable, parameters: Parameters, means: Array, q: int) -> "Ordination":
        """``means`` are those of the rows' factors."""
        live, padding = parameters.loadings, ((0, 0), (0, q - parameters.q))
        covariance = np.atleast_2d(np.cov(means.T, aweights=table.weights, ddof=0))
        span, triangle = np.linalg.qr(np.pad(live, padding))
        triangle = triangle[:, : parameters.q]
        variances, rotation = np.linalg.eigh(triangle @ covariance @ triangle.T)
        components = svd_flip(None, (span @ rotation[:, ::-1]).T, u_based_decision=False)[1]

        # The factors vary with the rows' attendance too, which the standard normal ones absorb.
        predictor = row_prior(parameters)
        expected = np.vstack(list(table.map(predictor.prior_factors)))
        prior = np.eye(parameters.q) + np.cov(expected.T, aweights=table.weights, ddof=0)
        totals = table.total(lambda block: block.weights @ block.counts)
        mean_count = (totals + 0.5) / (table.observed_weight + 1)
        of_sites = None
        if isinstance(predictor, Sites):
            process = predictor.process
            of_sites = process.lasting_covariance + process.path_covariance - live @ live.T
        return cls(
            np.pad(live @ np.linalg.cholesky(prior), padding),
            components,
            np.maximum(variances[::-1], 0),
            (components @ live).T,
            # That of a log-normal with the negative binomial's mean and variance.
            np.log1p(1 / mean_count + np.exp(-parameters.log_dispersions)),
            of_sites,
        )

    @property
    def total_variance(self) -> float:
        """The trace of ``covariance``, or more where the rows' scores vary more than the prior."""
        of_factors = max(np.vdot(self.loadings, self.loadings), self.variances.sum())
        of_sites = 0 if self.of_sites is None else self.of_sites.trace()
        return float(of_factors + of_sites + self.noise.sum())

    def covariance(self) -> Array:
        """Of a row's log counts given its covariates, (p, p)."""
        covariance = self.loadings @ self.loadings.T + np.diag(self.noise)
        return covariance if self.of_sites is None else covariance + self.of_sites
