"""The covariance K of a site's departures from the common pattern, and its derivatives.

It has a lasting part, of the site's factors and its likings for the seasons, and a path that
forgets.
"""

import numpy as np

from ..._core.types import Array
from .block import Block
from .linalg import row_dots
from .parameters import Parameters
from .smoother import Path, Smoother
from .timeline import Timeline

# In spans of the survey. A path that never forgot would take over the site's level, and leave the
# factor to carry each site's own trend on into its gaps.
_LONGEST_REACH = 2


class Process:
    def __init__(self, parameters: Parameters, timeline: Timeline) -> None:
        self._q, self._typical = parameters.q, np.exp(parameters.log_typical_rate)
        loadings, self._has_seasons = parameters.loadings, timeline.has_seasons
        sd, free_reach, self._steadying, *liking_sd = np.exp(parameters.log_process)
        reach = 1 / (1 / free_reach + 1 / (_LONGEST_REACH * timeline.span))
        self._path = Path(timeline, sd, reach)
        self._factors = np.hstack([loadings, *(sd * timeline.season_root for sd in liking_sd)])
        # The two parts of K. The path's is for a site of the typical size.
        self.lasting_covariance = self._factors @ self._factors.T
        self.path_covariance = sd**2 * np.exp(-timeline.lags / reach)
        self._in_reach = self.path_covariance * timeline.lags / free_reach

    def smoother(self, block: Block, precision: Array) -> Smoother:
        scales = np.exp(2 * self._unrest(block))
        return Smoother(self._path, self._factors, precision, scales)

    def _unrest(self, block: Block) -> Array:
        """(b, 1): the log of each site's path's standard deviation, over the typical site's.

        Large colonies change more slowly than small ones, as far as the survey shows it.
        """
        typical = self._typical
        counts, effort = block.counts.sum(axis=1), block.effort.sum(axis=1)
        rates = np.divide(counts, effort, out=np.full(len(counts), typical), where=effort > 0)
        return self._steadying * ((typical - rates) / (typical + rates + 2))[:, None]

    def departures(self, alpha: Array, smoother: Smoother) -> Array:
        """``K α``, (b, p)."""
        lasting = alpha @ self._factors @ self._factors.T
        return lasting + smoother.scales * (alpha @ self.path_covariance)

    def slopes(self, block: Block, alpha: Array, smoother: Smoother) -> Array:
        """(b, p, m): the derivatives of ``K α`` in ``log_process``."""
        scaled, likings = smoother.scales * alpha, self._factors[:, self._q :]
        in_sd = 2 * scaled @ self.path_covariance
        slopes = [in_sd, scaled @ self._in_reach, self._unrest(block) * in_sd]
        return np.stack(slopes + [2 * alpha @ likings @ likings.T] * self._has_seasons, axis=2)

    def log_det_gradient(self, block: Block, smoother: Smoother) -> tuple[Array, Array]:
        """That of half the sites' ``log_det``, in the loadings and in ``log_process``."""
        weights, q = block.weights, self._q
        by_factor = (smoother.weighed_factors * self._factors).sum(axis=1)
        # tr(W K) is Σ λ_j Σ_jj, and the path has what the factors leave of it.
        in_sd = row_dots(smoother.precision, smoother.variance) - by_factor.sum(axis=1)
        total_weight = smoother.total_weight(weights * smoother.scales[:, 0])
        in_reach = np.vdot(total_weight, self._in_reach) / 2
        in_process = [weights @ in_sd, in_reach, weights @ (in_sd * self._unrest(block)[:, 0])]
        in_process += [weights @ by_factor[:, q:].sum(axis=1)] * self._has_seasons
        return np.tensordot(weights, smoother.weighed_factors[:, :, :q], 1), np.array(in_process)
