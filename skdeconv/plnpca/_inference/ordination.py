"""The principal axes of the fitted factors, and how much of the table's variance they hold."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import svd_flip

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.parameters import Parameters
from .._model.process import Timeline
from .._model.rows import Rows


@dataclass(frozen=True)
class Ordination:
    """All on the log scale. A factor that was switched off has no loadings and no variance."""

    loadings: Array  # (p, q), of standard normal factors
    components: Array  # (q, p), orthonormal
    variances: Array  # (q,), of the training rows' scores, decreasing
    projection: Array  # (live factors, q): from a posterior mean to its scores
    noise: Array  # (p,): the variance of a log count about its predictor
    log_process: Array
    timeline: Timeline | None

    @classmethod
    def of(cls, table: CountTable, parameters: Parameters, rows: Rows, q: int) -> "Ordination":
        live, padding = parameters.loadings, ((0, 0), (0, q - parameters.q))
        covariance = np.atleast_2d(np.cov(rows.mean.T, aweights=table.weights, ddof=0))
        span, triangle = np.linalg.qr(np.pad(live, padding))
        triangle = triangle[:, : parameters.q]
        variances, rotation = np.linalg.eigh(triangle @ covariance @ triangle.T)
        components = svd_flip(None, (span @ rotation[:, ::-1]).T, u_based_decision=False)[1]

        # The factors vary with the rows' attendance too, which the standard normal ones absorb.
        term = parameters.attendance
        spread = np.average(term.excess(table.attendance) ** 2, weights=table.weights)
        prior = np.eye(parameters.q) + spread * np.outer(term.effect, term.effect)
        totals = table.total(lambda block: block.weights @ block.counts)
        mean_count = (totals + 0.5) / (table.observed_weight + 1)
        return cls(
            np.pad(live @ np.linalg.cholesky(prior), padding),
            components,
            np.maximum(variances[::-1], 0),
            (components @ live).T,
            # That of a log-normal with the negative binomial's mean and variance.
            np.log1p(1 / mean_count + np.exp(-parameters.log_dispersions)),
            parameters.log_process,
            parameters.model.timeline,
        )

    @property
    def total_variance(self) -> float:
        """The trace of ``covariance``, or more where the rows' scores vary more than the prior."""
        of_factors = max(np.vdot(self.loadings, self.loadings), self.variances.sum())
        of_paths = len(self.noise) * np.exp(2 * self.log_process[0]) if self.timeline else 0
        return float(of_factors + of_paths + self.noise.sum())

    def covariance(self) -> Array:
        """Of a row's log counts given its covariates, (p, p)."""
        covariance = self.loadings @ self.loadings.T + np.diag(self.noise)
        if self.timeline:
            covariance += self.timeline.covariance(*self.log_process)
        return covariance
