"""The predictive law of a block's gaps, with the error of the parameters in it."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ..._core.compiled import inlined, kernel
from ..._core.elementary import exp, log1p
from ..._core.types import Array
from .._model.families import KNEE, dispersion_at, finite_dispersions, log_rate, mean_rates
from .._model.linalg import multiplicity, pack, packed_outer, ridged, row_dots
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS
from .drift import net_waves
from .fills import Forecast
from .uncertainty import Uncertainty

_CEILING_NODES = np.array([-1, 0, 1]) * np.sqrt(3)  # Gauss-Hermite
_CEILING_WEIGHTS = np.array([1, 4, 1]) / 6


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
        loadings = gaps.parameters.loadings
        of_rows = _quadratic_forms(loadings, belief.covariance).T
        if belief.paths:
            of_rows = of_rows + belief.paths.added_variance(belief.covariance)
        return np.maximum(of_rows[gaps.rows, gaps.columns] + self._error_variance(), 0)

    def _error_variance(self) -> Array:
        """The part of it that the coefficients' and the loadings' errors cause."""
        cells, regressors, theta = (
            self.gaps.cells,
            self.gaps.belief.regressors,
            self._slots["theta"],
        )
        variance = _quadratic_forms(regressors, self._uncertainty.covariance(theta)).take(cells)
        common = self._uncertainty.common_loadings[:, theta]
        of_cells = self._uncertainty.shared_loadings[self._slots["cell_coef"]]
        for x, loadings in zip(self._cell_design.T, of_cells, strict=True):
            cross = (regressors @ (common @ loadings).T).take(cells)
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
        errors = _ceiling_errors(_CEILING_NODES[:, None] * self.ceiling_sd)[:, gaps.columns]
        rates = [mean_rates(gaps.mean, self.variance, gaps.log_ceiling + e) for e in errors]
        return gaps.if_present / (_CEILING_WEIGHTS @ rates)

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
        gaps = self.gaps
        # A mean count comes mostly from the side of the row's posterior that its loadings favour.
        regressors = gaps.belief.regressors[gaps.rows]
        for factor, loadings in enumerate(self._loadings.T):
            regressors[:, gaps.parameters.d :] += (
                loadings[:, None] * gaps.belief.covariance[gaps.rows, factor]
            )
        return _gather(regressors, gaps.columns, len(gaps.parameters.theta))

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
        weights = np.zeros_like(self._loadings)
        for factor, loadings in enumerate(self._loadings.T):
            weights += loadings[:, None] * roots[gaps.rows, factor]
        return _gather(weights, gaps.rows, len(roots))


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


def _quadratic_forms(vectors: Array, matrices: Array) -> Array:
    """``vᵀ M v`` for every vector and every matrix."""
    return packed_outer(vectors) @ (pack(matrices) * multiplicity(vectors.shape[1])).T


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
