"""A sample's negative log-likelihood, with or without platform noise.

The parameters are the types' amounts (proportions times a scale), then, where noise is fitted:

- ``platform``, the variance of a gene's log bias;
- ``spread``, the multiple of the reference's covariances that the sample shows;
- ``counting``, the variance for each unit of expression;
- ``tails``, how much heavier than normal the tails are.

At (0, 1, 0, 0) the wide likelihood is the exact one. docs/deconvolution-maths.md derives both.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array

from ..._core.threads import Aligned
from ..._core.types import Array
from .covariance import Covariances, Mixed
from .stacks import as_matrix, column, dot, entries, total

# Platform and tails divide, so they stop just short of zero.
NOISE_LOWER = np.array([1e-8, 0.0, 0.0, 1e-6])
NOISE_UPPER = np.array([4.0, np.inf, np.inf, 2.0])
# A gene that varies much from cell to cell also carries over less well between platforms.
SPREAD_PER_PLATFORM = 0.3
# Keeps the prior on the spread finite at zero, where a mean of very many cells puts it.
SPREAD_OFFSET = 0.01
_UNMEASURED = 1e40  # times the least variance


@dataclass(frozen=True)
class Signature(Aligned):
    """A reference as plain arrays, with types in rows."""

    means: Array
    covariances: Covariances
    mean_errors: Array  # the variances of the means, as estimates

    @cached_property
    def magnitudes(self) -> Array:
        return np.abs(self.means)

    @cached_property
    def variance_sources(self) -> Array:
        """The rows of which a gene's technical variance is a weighted sum."""
        return np.vstack([self.mean_errors, self.covariances.variances, self.magnitudes])

    def noise_parts(self, amounts: Array, mean: Array) -> tuple[Array, Array, Array]:
        """The variance that one unit of platform, of spread and of counting gives each gene."""
        biological = amounts**2 @ self.covariances.variances
        return mean**2 + SPREAD_PER_PLATFORM * biological, biological, amounts @ self.magnitudes

    def check_density_exists(self) -> None:
        """Without fitted noise, the covariances alone must give every gene a variance."""
        try:
            self.covariances.mix(np.ones(len(self.means)), 0.0)
        except np.linalg.LinAlgError:
            raise ValueError(
                "The cell types' covariances sum to a singular matrix, so the exact model has no "
                "density. Add to their diagonals, or set fit_noise=True."
            ) from None

    def project(self, matrix: csr_array) -> "Signature":
        """The signature of ``matrix @ x``, whose rows pick or sum disjoint sets of genes."""
        means, errors = (np.ascontiguousarray(a @ matrix.T) for a in (self.means, self.mean_errors))
        return Signature(means, self.covariances.project(matrix), errors)

    def take(self, genes: Array) -> "Signature":
        """Marginalise out all but the given genes, whose positions increase."""
        n_genes = self.means.shape[1]
        if len(genes) == n_genes:
            return self
        return self.project(eye_array(n_genes, format="csr")[genes])


class Objective:
    """The function that the solver minimises for a bulk profile ``y``, or for a stack of them.

    With ``fit_noise``, ``y`` may be NaN. Such a gene gets a variance so large that it adds only a
    constant to the value.
    """

    def __init__(self, signature: Signature, y: Array, *, fit_scale: bool, fit_noise: bool) -> None:
        self.signature, self.fit_scale, self.fit_noise = signature, fit_scale, fit_noise
        self.n_types = len(signature.means)
        self.prior_shape = self.n_types + 1
        self.lower = np.append(np.zeros(self.n_types), NOISE_LOWER[: 4 * fit_noise])
        self.upper = np.append(np.full(self.n_types, np.inf), NOISE_UPPER[: 4 * fit_noise])

        self.measured = ~np.isnan(y)
        self.n_genes = total(self.measured)
        y = np.where(self.measured, y, 0.0)
        # In the reference's units the amounts sum to about one, whatever the sample's units.
        level = self.average(signature.magnitudes.mean(axis=0))
        size = self.average(np.abs(y))
        self.unit = size / np.where(level > 0, level, 1) if fit_scale else np.ones_like(size)
        self.y = y / self.unit
        self.floor = self._resolution() ** 2 * np.where(self.measured, 1, _UNMEASURED)
        self._latest: tuple[bytes, Evaluation] | None = None

    def average(self, values: Array) -> Array:
        """Over the genes that were measured."""
        return total(values * self.measured) / self.n_genes

    def _resolution(self) -> Array:
        """The least error of any value. A zero stands for anything too small to be recorded."""
        sizes = np.abs(self.y)
        level = self.average(sizes)
        has_zeros = total(sizes > 0) < self.n_genes
        least = np.where(sizes > 0, sizes, np.inf).min(axis=-1, keepdims=True)
        return np.clip(has_zeros * least / 2, 1e-4 * level, 1e-2 * level)

    def take(self, samples: Array) -> "Objective":
        """The objective of some of a stack's samples."""
        part = copy(self)
        for name in ("measured", "n_genes", "unit", "y", "floor"):
            setattr(part, name, getattr(self, name)[samples])
        part._latest = None
        return part

    def evaluate(self, x: Array) -> "Evaluation":
        return _WideEvaluation(self, x) if self.fit_noise else Evaluation(self, x)

    def at(self, x: Array) -> "Evaluation":
        """Evaluate at ``x``, keeping the last factorisation for whoever asks next."""
        if self._latest is None or self._latest[0] != x.tobytes():
            self._latest = x.tobytes(), self.evaluate(x)
        return self._latest[1]

    def value(self, x: Array) -> float:
        try:
            return self.at(x).value.item()
        except np.linalg.LinAlgError:  # singular covariances, on a face of the simplex
            return np.inf

    def __call__(self, x: Array) -> tuple[float, Array]:
        value = self.value(x)
        return value, self.at(x).gradient if np.isfinite(value) else np.full(len(x), np.nan)


class Evaluation:
    """The exact likelihood at one point: a normal density of the residual."""

    def __init__(self, objective: Objective, x: Array) -> None:
        self.signature, self.n_genes, self.amounts = objective.signature, objective.n_genes, x
        self.mean = x @ self.signature.means
        self._set_density(objective.y - self.mean, x * x, 0.0)

    def _set_density(self, residual: Array, weights: Array, extra: Array | float) -> None:
        self.weights = weights
        self.covariance: Mixed = self.signature.covariances.mix(weights, extra)
        self.pull = self.covariance.solve(residual)
        self.distance = dot(residual, self.pull)
        self.value = (self.covariance.log_det + self.distance) / 2

    @cached_property
    def gradient(self) -> Array:
        by_weight, _ = self.covariance.slopes(self.pull)
        return 2 * self.amounts * by_weight - self.pull @ self.signature.means.T

    def mean_information(self) -> Array:
        means = self.signature.means
        return self.covariance.solve(means) @ means.T

    @property
    def dispersion(self) -> Array:
        """How many times larger the residual is than the model expects, in variance."""
        return np.maximum(self.distance / self.n_genes, 1.0)

    def information(self) -> Array:
        """The curvature to expect of ``value / dispersion``: Fisher's information, if it fits.

        The variances' share is taken as if the genes were independent.
        """
        variances = self.signature.covariances.variances
        slopes = 2 * column(self.amounts) * variances / (self.weights @ variances)
        return self.mean_information() / self.dispersion + slopes @ slopes.mT / 2


class _WideEvaluation(Evaluation):
    """The same density, of a residual warped for multiplicative bias and for heavy tails."""

    def __init__(self, objective: Objective, x: Array) -> None:
        signature = self.signature = objective.signature
        y = self.y = objective.y
        self.n_genes, self.measured = objective.n_genes, objective.measured
        amounts = self.amounts = x[..., : objective.n_types]
        platform, spread, counting, tails = self.noise = entries(x[..., objective.n_types :])
        squares = amounts * amounts

        mean = self.mean = amounts @ signature.means
        weights = [squares, SPREAD_PER_PLATFORM * platform * squares, counting * amounts]
        technical = np.concatenate(weights, axis=-1) @ signature.variance_sources
        technical += objective.floor
        self.additive = spread * squares @ signature.covariances.variances
        self.additive += technical
        multiplicative = platform * mean * mean
        self.sd_at_mean = np.sqrt(self.additive + multiplicative)
        self.sd_at_y = np.sqrt(platform * y * y + self.additive)

        # asinh is linear where the additive noise dominates, and logarithmic where the bias does.
        slope = np.sqrt(platform / self.additive)
        self.z = (np.arcsinh(slope * y) - np.arcsinh(slope * mean)) / platform**0.5
        self.stretch = np.sqrt(tails * self.z * self.z + 1)
        self.score = np.arcsinh(tails**0.5 * self.z) / tails**0.5

        technical += multiplicative
        self._set_density(self.sd_at_mean * self.score, spread * squares, technical)
        self.value += total(np.log(self.sd_at_y * self.stretch / self.sd_at_mean))

        # Variation along the types' means leaves no residual, so the likelihood alone would trade
        # the spread for platform noise. A weak gamma prior holds it near one where both fit.
        self.prior_shape = objective.prior_shape
        self.relative_spread = (spread + SPREAD_OFFSET) / (1 + SPREAD_OFFSET)
        self.value += self.prior_shape * (self.relative_spread - 1 - np.log(self.relative_spread))

    @cached_property
    def gradient(self) -> Array:
        """The chain rule through ``__init__``, last line first. ``by_a`` is the slope in ``a``."""
        signature, amounts, mean, z = self.signature, self.amounts, self.mean, self.z
        variances = signature.covariances.variances
        platform, spread, counting, tails = self.noise
        by_weight, by_extra = self.covariance.slopes(self.pull)

        by_score = self.pull * self.sd_at_mean
        damped = z / self.stretch
        by_tails = (dot(by_score, damped - self.score) / tails + dot(damped, damped)) / 2
        by_z = (by_score + tails * damped) / self.stretch

        y_ratio = self.y / self.sd_at_y
        gap = y_ratio - mean / self.sd_at_mean
        by_variance = (by_score * self.score - 1) / (2 * self.sd_at_mean**2)
        by_additive = by_variance + (1 / self.sd_at_y**2 - by_z * gap / self.additive) / 2
        by_technical = by_additive + by_extra
        by_bias = (by_variance + by_extra) * mean
        by_weight = by_weight + by_additive @ variances.T

        by_sources = by_technical @ signature.variance_sources.T
        n_types = len(variances)
        by_error, by_level = by_sources[..., :n_types], by_sources[..., -n_types:]
        by_type_bias = SPREAD_PER_PLATFORM * by_sources[..., n_types:-n_types]
        by_platform = dot(by_bias, mean) + dot(by_type_bias, amounts**2)
        by_platform += (dot(y_ratio, y_ratio) + dot(by_z, gap - z) / platform) / 2
        by_square = spread * by_weight + by_error + platform * by_type_bias
        by_amount = (2 * platform * by_bias - by_z / self.sd_at_mean) @ signature.means.T
        by_amount += counting * by_level + 2 * amounts * by_square
        by_prior = self.prior_shape * (1 - 1 / self.relative_spread) / (1 + SPREAD_OFFSET)
        by_spread = dot(amounts**2, by_weight) + by_prior
        by_counting = dot(by_level, amounts)
        return np.concatenate([by_amount, by_platform, by_spread, by_counting, by_tails], axis=-1)

    def information(self) -> Array:
        signature, n_types = self.signature, len(self.signature.means)
        platform, spread, counting, tails = self.noise
        multiple = spread + platform * SPREAD_PER_PLATFORM
        own = signature.mean_errors + multiple * signature.covariances.variances
        # The logarithm has already absorbed the way that the bias grows with the mean.
        by_amount = 2 * column(self.amounts) * own + counting * signature.magnitudes
        parts = signature.noise_parts(self.amounts, self.mean)
        variance = self.sd_at_mean**2
        # To first order, heavier tails are a wider normal plus a fourth Hermite polynomial.
        by_tails = 1 / (1 + 3 * tails)
        slopes = as_matrix(by_amount, *parts, by_tails * variance * self.measured) / variance
        information = slopes @ slopes.mT / (2 + 2 * tails)
        information[..., :n_types, :n_types] += self.mean_information() / self.dispersion
        information[..., -1:, -1:] += self.n_genes * by_tails**2 / (1.5 + 10 * tails)
        information[..., -3:-2, -3:-2] += self.prior_shape / (spread + SPREAD_OFFSET) ** 2
        return information
