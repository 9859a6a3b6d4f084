"""The predictive law of a block's gaps, with the error of the parameters in it."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._core.compiled import kernel
from ..._core.elementary import exp
from ..._core.types import Array
from .._model.families import (
    THREE_NODES,
    cushioned,
    dispersion_at,
    log_rate,
    mean_rates,
)
from .._model.linalg import ridged, row_dots
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS
from .fills import Forecast
from .uncertainty import Uncertainty

_SIDES, _WEIGHTS = np.transpose(THREE_NODES)


def gap_law(gaps: Forecast, uncertainty: Uncertainty) -> "GapLaw":
    return (_SiteLaw if gaps.parameters.model.timeline else _FactorLaw)(gaps, uncertainty)


class GapLaw(ABC):
    """Each gap's predictor is Gaussian: a linear map of the columns' errors and its row's.

    The product of the two errors is left out. It is small for a factor that the data support, and
    for any other it only throws up absurd counts.
    """

    def __init__(self, gaps: Forecast, uncertainty: Uncertainty) -> None:
        self.gaps, self._uncertainty = gaps, uncertainty
        self._slots = gaps.parameters.slots(COLUMN_PARTS) | gaps.parameters.slots(SHARED_PARTS)

    @property
    @abstractmethod
    def variance(self) -> Array:
        """Of each gap's predictor."""

    @property
    def _variance_in_fill(self) -> Array:
        return self.variance

    @abstractmethod
    def deviations(self, errors: Array, shared: Array, rng: np.random.Generator) -> Array:
        """Draw the predictors less their means, (gaps, draws), given ``Uncertainty.draw``."""

    @cached_property
    def ceiling_sd(self) -> Array:
        """Of each column's log ceiling, (p,)."""
        return np.sqrt(self._uncertainty.covariance(self._slots["log_ceiling"]).sum(axis=(1, 2)))

    @cached_property
    def scale(self) -> Array:
        """What each drawn rate is multiplied by, so that the draws average to the fill."""
        gaps = self.gaps
        errors = cushioned(np.sqrt(3) * _SIDES[:, None] * self.ceiling_sd)[:, gaps.columns]
        rates = [
            mean_rates(gaps.mean, self._variance_in_fill, gaps.log_ceiling + e) for e in errors
        ]
        return gaps.if_present / (_WEIGHTS @ rates)

    def expected_counts(self, deviations: Array, errors: Array) -> tuple[Array, Array]:
        """The expected counts and dispersions, each (gaps, draws).

        ``deviations`` are those of the predictors, and ``errors`` those of the columns' parts.
        """
        gaps, parameters = self.gaps, self.gaps.parameters
        of_dispersions = errors[:, self._slots["log_dispersion"]].sum(axis=1)
        expected, dispersion = np.empty((2, *deviations.shape))
        _expected_counts(
            deviations,
            gaps.mean,
            self.scale,
            gaps.columns,
            gaps.log_ceiling,
            cushioned(errors[:, self._slots["log_ceiling"]].sum(axis=1)),
            parameters.unit_dispersions[:, None] * np.exp(of_dispersions),
            parameters.noise_slope,
            expected,
            dispersion,
        )
        return expected, dispersion


class _SiteLaw(GapLaw):
    @cached_property
    def variance(self) -> Array:
        return self._variance_in_fill + self.gaps.belief.error_variance[self.gaps.chosen]

    @property
    def _variance_in_fill(self) -> Array:
        """A fill is at the columns' median, as their mean would inflate the log of a thin year."""
        return self.gaps.belief.variance[self.gaps.chosen]

    def deviations(self, errors: Array, shared: Array, rng: np.random.Generator) -> Array:
        belief, slots, n_draws = self.gaps.belief, self._slots, errors.shape[2]
        series = errors[:, slots["theta"]].swapaxes(0, 1).reshape(-1, n_draws)
        changes = np.vstack([series, shared[slots["cell_coef"]], shared[slots["mark_coef"]]])
        of_columns = belief.smoother.unabsorbed(belief.shifts(changes))
        return (of_columns + belief.smoother.draw(rng, n_draws))[self.gaps.chosen]


class _FactorLaw(GapLaw):
    def __init__(self, gaps: Forecast, uncertainty: Uncertainty) -> None:
        super().__init__(gaps, uncertainty)
        self._cell_design = gaps.block.cell_design[gaps.chosen]
        self._loadings = gaps.parameters.loadings[gaps.columns]
        self._tilt = _times(self._loadings, gaps.belief.covariance, gaps.rows)
        # How each gap's mean count answers to an error of its column's theta. That mean comes
        # mostly from the side of the row's posterior that the loadings favour.
        self._regressors = gaps.belief.regressors[gaps.rows]
        self._regressors[:, gaps.parameters.d :] += self._tilt

    @cached_property
    def variance(self) -> Array:
        columns, regressors, theta = self.gaps.columns, self._regressors, self._slots["theta"]
        of_theta = _times(regressors, self._uncertainty.covariance(theta), columns)
        variance = row_dots(self._tilt, self._loadings) + row_dots(of_theta, regressors)
        common = self._uncertainty.common_loadings[:, theta]
        of_cells = self._uncertainty.shared_loadings[self._slots["cell_coef"]]
        for x, loadings in zip(self._cell_design.T, of_cells, strict=True):
            cross = row_dots(regressors, (common @ loadings)[columns])
            variance += x * (2 * cross + self._cell_design @ (of_cells @ loadings))
        return np.maximum(variance, 0)

    def deviations(self, errors: Array, shared: Array, rng: np.random.Generator) -> Array:
        of_theta = errors[:, self._slots["theta"]].reshape(-1, errors.shape[2])
        white = rng.standard_normal((errors.shape[2], self._map.shape[1] - len(of_theta)))
        deviations = self._map @ np.vstack([of_theta, white.T])
        if self._cell_design.size:
            deviations += self._cell_design @ shared[self._slots["cell_coef"]]
        return deviations

    @cached_property
    def _map(self) -> sparse.csr_array:
        """From the errors of theta, and white noise for the rows' factors, to the predictors."""
        gaps, roots = self.gaps, np.linalg.cholesky(ridged(self.gaps.belief.covariance))
        of_columns = gather(self._regressors, gaps.columns, len(gaps.parameters.theta))
        of_rows = gather(_times(self._loadings, roots, gaps.rows), gaps.rows, len(roots))
        return sparse.hstack([of_columns, of_rows], "csr")


def _times(vectors: Array, matrices: Array, groups: Array) -> Array:
    """Each vector times the matrix of its group, without a copy of a matrix for each."""
    return gather(vectors, groups, len(matrices)) @ matrices.reshape(-1, matrices.shape[2])


def gather(weights: Array, groups: Array, n_groups: int) -> sparse.csr_array:
    """The matrix whose row g holds ``weights[g]`` in the columns of group ``groups[g]``."""
    n, width = weights.shape
    columns = groups[:, None] * width + np.arange(width)
    entries = weights.ravel(), columns.ravel(), np.arange(n + 1) * width
    return sparse.csr_array(entries, shape=(n, n_groups * width))


@kernel
def _expected_counts(
    deviations: Array,
    mean: Array,
    scale: Array,
    columns: Array,
    log_ceiling: Array,
    of_ceilings: Array,
    dispersions: Array,
    noise_slope: float,
    expected: Array,
    dispersion: Array,
) -> None:
    for gap in range(len(columns)):
        j, centre, ceiling, factor = columns[gap], mean[gap], log_ceiling[gap], scale[gap]
        for t in range(deviations.shape[1]):
            expected[gap, t] = log_rate(centre + deviations[gap, t], ceiling + of_ceilings[j, t])[0]
        for t in range(deviations.shape[1]):
            level = expected[gap, t]
            expected[gap, t] = factor * exp(level)
            dispersion[gap, t] = dispersion_at(level, dispersions[j, t], noise_slope)
