"""One sample's negative log-likelihood, with or without platform noise.

The parameters are the types' amounts (proportions times a scale), then, where noise is fitted:

- ``platform``, the variance of a gene's log bias;
- ``spread``, the multiple of the reference's covariances that the sample shows;
- ``counting``, the variance for each unit of expression;
- ``tails``, how much heavier than normal the tails are.

At (0, 1, 0, 0) the wide likelihood is the exact one. docs/deconvolution-maths.md derives both.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array

from .._typing import Array
from .covariance import Covariances, Mixed

# Platform and tails divide, so they stop just short of zero.
NOISE_LOWER = np.array([1e-8, 0.0, 0.0, 1e-6])
NOISE_UPPER = np.array([4.0, np.inf, np.inf, 2.0])
# A gene that varies much from cell to cell also carries over less well between platforms.
SPREAD_PER_PLATFORM = 0.3
# Keeps the prior on the spread finite at zero, where a mean of very many cells puts it.
SPREAD_OFFSET = 0.01


@dataclass(frozen=True)
class Signature:
    """A reference as plain arrays, with types in rows."""

    means: Array
    covariances: Covariances
    mean_errors: Array  # the variances of the means, as estimates

    @cached_property
    def magnitudes(self) -> Array:
        return np.abs(self.means)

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
    """The function that the solver minimises for one bulk profile ``y``."""

    def __init__(self, signature: Signature, y: Array, *, fit_scale: bool, fit_noise: bool) -> None:
        self.signature, self.fit_scale, self.fit_noise = signature, fit_scale, fit_noise
        self.n_types, self.n_genes = signature.means.shape
        self.prior_shape = self.n_types + 1
        # In the reference's units the amounts sum to about one, whatever the sample's units.
        level = signature.magnitudes.mean() or 1.0
        self.unit = np.abs(y).mean() / level if fit_scale else 1.0
        self.y = y / self.unit
        self.floor = _resolution(self.y) ** 2
        self._latest: tuple[bytes, _Evaluation] | None = None

    def at(self, x: Array) -> "_Evaluation":
        """Evaluate at ``x``, keeping the last factorisation for whoever asks next."""
        if self._latest is None or self._latest[0] != x.tobytes():
            kind = _WideEvaluation if self.fit_noise else _Evaluation
            self._latest = x.tobytes(), kind(self, x)
        return self._latest[1]

    def value(self, x: Array) -> float:
        try:
            return self.at(x).value
        except np.linalg.LinAlgError:  # singular covariances, on a face of the simplex
            return np.inf

    def __call__(self, x: Array) -> tuple[float, Array]:
        value = self.value(x)
        return value, self.at(x).gradient if np.isfinite(value) else np.full(len(x), np.nan)


def _resolution(y: Array) -> float:
    """The least error of any value. A zero stands for anything too small to be recorded."""
    sizes = np.abs(y)
    level = sizes.mean()
    if sizes.all():
        return 1e-4 * level
    return float(np.clip(sizes[sizes > 0].min() / 2, 1e-4 * level, 1e-2 * level))


class _Evaluation:
    """The exact likelihood at one point: a normal density of the residual."""

    def __init__(self, objective: Objective, x: Array) -> None:
        self.signature, self.amounts = objective.signature, x
        self.mean = x @ self.signature.means
        self._set_density(objective.y - self.mean, x * x, 0.0)

    def _set_density(self, residual: Array, weights: Array, extra: Array | float) -> None:
        self.weights = weights
        self.covariance: Mixed = self.signature.covariances.mix(weights, extra)
        self.pull = self.covariance.solve(residual)
        self.distance = float(residual @ self.pull)
        self.value = (self.covariance.log_det + self.distance) / 2

    @cached_property
    def gradient(self) -> Array:
        by_weight, _ = self.covariance.slopes(self.pull)
        return 2 * self.amounts * by_weight - self.signature.means @ self.pull

    def mean_information(self) -> Array:
        means = self.signature.means
        return self.covariance.solve(means) @ means.T

    @property
    def dispersion(self) -> float:
        """How many times larger the residual is than the model expects, in variance."""
        return max(self.distance / len(self.mean), 1.0)

    def information(self) -> Array:
        """The curvature to expect of ``value / dispersion``: Fisher's information, if it fits.

        The variances' share is taken as if the genes were independent.
        """
        variances = self.signature.covariances.variances
        slopes = 2 * self.amounts[:, None] * variances / (self.weights @ variances)
        return self.mean_information() / self.dispersion + slopes @ slopes.T / 2


class _WideEvaluation(_Evaluation):
    """The same density, of a residual warped for multiplicative bias and for heavy tails."""

    def __init__(self, objective: Objective, x: Array) -> None:
        signature = self.signature = objective.signature
        y = self.y = objective.y
        amounts = self.amounts = x[: objective.n_types]
        platform, spread, counting, tails = self.noise = x[objective.n_types :].tolist()
        squares = amounts * amounts

        mean = self.mean = amounts @ signature.means
        self.level = amounts @ signature.magnitudes
        self.biological = squares @ signature.covariances.variances
        self.type_bias = SPREAD_PER_PLATFORM * self.biological
        technical = squares @ signature.mean_errors + objective.floor
        technical += platform * self.type_bias + counting * self.level
        self.additive = technical + spread * self.biological
        multiplicative = platform * mean * mean
        self.sd_at_mean = np.sqrt(self.additive + multiplicative)
        self.sd_at_y = np.sqrt(self.additive + platform * y * y)

        # asinh is linear where the additive noise dominates, and logarithmic where the bias does.
        slope = np.sqrt(platform / self.additive)
        self.z = (np.arcsinh(slope * y) - np.arcsinh(slope * mean)) / platform**0.5
        self.stretch = np.sqrt(1 + tails * self.z * self.z)
        self.score = np.arcsinh(tails**0.5 * self.z) / tails**0.5

        residual = self.sd_at_mean * self.score
        self._set_density(residual, spread * squares, technical + multiplicative)
        self.value += np.log(self.sd_at_y * self.stretch / self.sd_at_mean).sum()

        # Variation along the types' means leaves no residual, so the likelihood alone would trade
        # the spread for platform noise. A weak gamma prior holds it near one where both fit.
        self.prior_shape = objective.prior_shape
        self.relative_spread = (spread + SPREAD_OFFSET) / (1 + SPREAD_OFFSET)
        self.value += self.prior_shape * (self.relative_spread - 1 - np.log(self.relative_spread))

    @cached_property
    def gradient(self) -> Array:
        """The chain rule through ``__init__``, last line first. ``by_a`` is the slope in ``a``."""
        signature, amounts, mean, z = self.signature, self.amounts, self.mean, self.z
        platform, spread, counting, tails = self.noise
        by_weight, by_extra = self.covariance.slopes(self.pull)

        by_score = self.pull * self.sd_at_mean
        damped = z / self.stretch
        by_tails = (by_score @ (damped - self.score) / tails + damped @ damped) / 2
        by_z = (by_score + tails * damped) / self.stretch

        y_ratio = self.y / self.sd_at_y
        gap = y_ratio - mean / self.sd_at_mean
        by_variance = (by_score * self.score - 1) / (2 * self.sd_at_mean**2)
        by_additive = by_variance + (self.sd_at_y**-2 - by_z * gap / self.additive) / 2
        by_technical = by_additive + by_extra
        by_bias = (by_variance + by_extra) * mean
        by_weight = by_weight + signature.covariances.variances @ by_additive

        by_platform = by_bias @ mean + by_technical @ self.type_bias
        by_platform += (y_ratio @ y_ratio + by_z @ (gap - z) / platform) / 2
        by_square = spread * by_weight + signature.mean_errors @ by_technical
        by_square += (
            platform * SPREAD_PER_PLATFORM * (signature.covariances.variances @ by_technical)
        )
        by_amount = signature.means @ (2 * platform * by_bias - by_z / self.sd_at_mean)
        by_amount += counting * (signature.magnitudes @ by_technical) + 2 * amounts * by_square
        by_prior = self.prior_shape * (1 - 1 / self.relative_spread) / (1 + SPREAD_OFFSET)
        by_spread = amounts**2 @ by_weight + by_prior
        by_noise = by_platform, by_spread, by_technical @ self.level, by_tails
        return np.concatenate([by_amount, by_noise])

    def information(self) -> Array:
        signature, n_types = self.signature, len(self.amounts)
        platform, spread, counting, tails = self.noise
        multiple = spread + platform * SPREAD_PER_PLATFORM
        own = signature.mean_errors + multiple * signature.covariances.variances
        # The logarithm has already absorbed the way that the bias grows with the mean.
        by_amount = 2 * self.amounts[:, None] * own + counting * signature.magnitudes
        parts = self.mean**2 + self.type_bias, self.biological, self.level
        variance = self.sd_at_mean**2
        # To first order, heavier tails are a wider normal plus a fourth Hermite polynomial.
        by_tails = 1 / (1 + 3 * tails)
        slopes = np.vstack([by_amount, *parts, by_tails * variance]) / variance
        information = slopes @ slopes.T / (2 + 2 * tails)
        information[:n_types, :n_types] += self.mean_information() / self.dispersion
        information[-1, -1] += len(variance) * by_tails**2 / (1.5 + 10 * tails)
        information[-3, -3] += self.prior_shape / (spread + SPREAD_OFFSET) ** 2
        return information
