"""The predictive law of a block's gaps, with the error of the parameters in it."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ..._core.compiled import inlined, kernel
from ..._core.elementary import exp, log1p
from ..._core.types import Array
from .._model.families import (
    KNEE,
    THREE_NODES,
    dispersion_at,
    finite_dispersions,
    log_rate,
    mean_rates,
)
from .._model.linalg import ridged, row_dots
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS
from .drift import net_waves
from .fills import Forecast
from .uncertainty import Uncertainty

_SIDES, _WEIGHTS = np.transpose(THREE_NODES)


class GapLaw:
    """Each gap's predictor is Gaussian: a linear map of its column's errors and its row's.

    The product of the two errors is left out. It is small for a factor that the data support, and
    for any other it only throws up absurd counts.
    """

    def __init__(self, gaps: Forecast, uncertainty: Uncertainty) -> None:
        self.gaps, self._uncertainty = gaps, uncertainty
        self._slots = gaps.parameters.slots(COLUMN_PARTS) | gaps.parameters.slots(SHARED_PARTS)
        self._cell_design = gaps.block.cell_design[gaps.rows, gaps.columns]
        self._loadings = gaps.parameters.loadings[gaps.columns]
        if paths := gaps.belief.paths:
            self._loadings = paths.net_loadings[gaps.rows, gaps.columns]

    @cached_property
    def variance(self) -> Array:
        """Of each gap's predictor."""
        gaps, belief = self.gaps, self.gaps.belief
        variance = row_dots(_times(self._loadings, belief.covariance, gaps.rows), self._loadings)
        if belief.paths:
            variance += belief.paths.variance.take(gaps.cells)
        return np.maximum(variance + self._error_variance(), 0)

    @cached_property
    def _regressors(self) -> Array:
        """How each gap's mean count answers to an error of its column's theta, (gaps, k).

        That mean comes mostly from the side of the row's posterior that the loadings favour.
        """
        gaps = self.gaps
        regressors = gaps.belief.regressors[gaps.rows]
        regressors[:, gaps.parameters.d :] += _times(
            self._loadings, gaps.belief.covariance, gaps.rows
        )
        return regressors

    def _error_variance(self) -> Array:
        """The part of each predictor's variance that the parameters' errors cause."""
        columns, regressors, theta = self.gaps.columns, self._regressors, self._slots["theta"]
        variance = row_dots(
            _times(regressors, self._uncertainty.covariance(theta), columns), regressors
        )
        common = self._uncertainty.common_loadings[:, theta]
        of_cells = self._uncertainty.shared_loadings[self._slots["cell_coef"]]
        for x, loadings in zip(self._cell_design.T, of_cells, strict=True):
            cross = row_dots(regressors, (common @ loadings)[columns])
            variance += x * (2 * cross + self._cell_design @ (of_cells @ loadings))
        return variance + row_dots(self.from_drift, self.from_drift)

    @cached_property
    def ceiling_sd(self) -> Array:
        """Of each column's log ceiling, (p,)."""
        return np.sqrt(self._uncertainty.covariance(self._slots["log_ceiling"]).sum(axis=(1, 2)))

    @cached_property
    def scale(self) -> Array:
        """What each drawn rate is multiplied by, so that the draws average to the fill."""
        gaps = self.gaps
        errors = _ceiling_errors(np.sqrt(3) * _SIDES[:, None] * self.ceiling_sd)[:, gaps.columns]
        rates = [mean_rates(gaps.mean, self.variance, gaps.log_ceiling + e) for e in errors]
        return gaps.if_present / (_WEIGHTS @ rates)

    def expected_counts(self, deviations: Array, errors: Array) -> tuple[Array, Array]:
        """The expected counts and dispersions, each (gaps, draws).

        ``deviations`` are those of the predictors, and ``errors`` those of the columns' parts.
        """
        gaps, parameters = self.gaps, self.gaps.parameters
        of_dispersions = errors[:, self._slots["log_dispersion"]].sum(axis=1)
        return _expected_counts(
            deviations,
            gaps.mean,
            self.scale,
            gaps.columns,
            gaps.log_ceiling,
            _ceiling_errors(errors[:, self._slots["log_ceiling"]].sum(axis=1)),
            finite_dispersions(parameters.log_dispersions[:, None] + of_dispersions),
            parameters.noise_slope,
            parameters.log_typical_rate,
        )

    @cached_property
    def from_columns(self) -> sparse.csr_array:
        """Maps errors of theta, flattened to (p k, draws), to the gaps' predictors."""
        return _gather(self._regressors, self.gaps.columns, len(self.gaps.parameters.theta))

    @cached_property
    def from_drift(self) -> Array:
        """Maps white noise through the error that near times share to the gaps' predictors."""
        gaps, root = self.gaps, self._uncertainty.drift_root
        if not gaps.belief.paths:
            return np.empty((len(gaps.cells), 0))
        waves = net_waves(gaps.belief.paths)[gaps.rows, gaps.columns]
        terms = waves[:, :, None] * gaps.belief.regressors[gaps.rows, None]
        return np.tensordot(terms, root)

    @cached_property
    def from_rows(self) -> sparse.csr_array:
        """Maps white noise, flattened to (b q, draws), through the rows' factors to the same."""
        gaps, roots = self.gaps, np.linalg.cholesky(ridged(self.gaps.belief.covariance))
        return _gather(_times(self._loadings, roots, gaps.rows), gaps.rows, len(roots))


@inlined
def ceiling_error(normal: float) -> float:
    """Data bound a ceiling sharply from below, where they are linear in ``ceiling ** -KNEE``."""
    return max(normal, 0.0) - log1p(KNEE * max(-normal, 0.0)) / KNEE


@kernel
def _ceiling_errors(normal: Array) -> Array:
    errors = np.empty_like(normal)
    for index in range(normal.size):
        errors.flat[index] = ceiling_error(normal.flat[index])
    return errors


def _times(vectors: Array, matrices: Array, groups: Array) -> Array:
    """Each vector times the matrix of its group, without a copy of a matrix for each."""
    return _gather(vectors, groups, len(matrices)) @ matrices.reshape(-1, matrices.shape[2])


def _gather(weights: Array, groups: Array, n_groups: int) -> sparse.csr_array:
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
    ceiling_errors: Array,
    dispersions: Array,
    noise_slope: float,
    typical: float,
) -> tuple[Array, Array]:
    expected, dispersion = np.empty_like(deviations), np.empty_like(deviations)
    for gap, j in enumerate(columns):
        for t in range(deviations.shape[1]):
            predictor = mean[gap] + deviations[gap, t]
            level = log_rate(predictor, log_ceiling[gap] + ceiling_errors[j, t])[0]
            expected[gap, t] = scale[gap] * exp(level)
            dispersion[gap, t] = dispersion_at(level, dispersions[j, t], noise_slope, typical)
    return expected, dispersion
