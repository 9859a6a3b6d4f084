"""The default likelihood: the exact model's density, of a residual warped for platform noise.

docs/deconvolution-maths.md derives it. In the kernels, ``by_a`` is the value's slope in ``a``.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.compiled import kernel
from ..._core.elementary import log1p
from ..._core.types import Array
from .covariance import Diagonal, diagonal_density, sum_of_logs
from .likelihood import Likelihood, Point
from .signature import ERROR, MEAN, SIZE, VARIANCE, Signature, add_amount_slopes, mix_layers


class Noise(NamedTuple):
    """The parameters after the amounts. At (0, 1, 0, 0) the likelihood is the exact one."""

    platform: float  # the variance of a gene's log bias
    spread: float  # the multiple of the reference's covariances that the sample shows
    counting: float  # the variance for each unit of expression
    tails: float  # how much heavier than normal the tails are


# Platform and tails divide, so they stop just short of zero.
LEAST_NOISE = Noise(platform=1e-8, spread=0.0, counting=0.0, tails=1e-6)
MOST_NOISE = Noise(platform=4.0, spread=np.inf, counting=np.inf, tails=2.0)
# A gene that varies much from cell to cell also carries over less well between platforms.
SPREAD_PER_PLATFORM = 0.3
# Keeps the prior on the spread finite at zero, where a mean of very many cells puts it.
SPREAD_OFFSET = 0.01
# The least error of any value lies between these shares of the sample's average.
_FINEST, _COARSEST = 1e-4, 1e-2


class PlatformLikelihood(Likelihood):
    """For samples from another platform than the reference: each gene has its own bias."""

    noise_names, noise_lower, noise_upper = Noise._fields, LEAST_NOISE, MOST_NOISE

    def __init__(self, signature: Signature, y: Array, fit_scale: bool) -> None:
        super().__init__(signature, y, fit_scale)
        self.least_variance = _resolution(self.y) ** 2

    def evaluate(self, x: Array) -> Point:
        layers, covariances, y = self.signature.layers, self.signature.covariances, self.y
        if isinstance(covariances, Diagonal):  # the same three steps, in one compiled call
            *fields, precision = _evaluate_diagonal(x, layers, y, self.least_variance)
            return Point._make((x, *fields, precision.__mul__))
        value, mixed, steps, weights, extra, residual = _warp(x, layers, y, self.least_variance)
        density, pull, by_weight, by_extra, solve = covariances.density(weights, extra, residual)
        gradient, misfit = _gradient(x, layers, y, mixed, steps, pull, by_weight, by_extra)
        return Point(x, value + density, gradient, mixed[MEAN], misfit, pull, solve)

    def information(self, point: Point) -> Array:
        weighted, layers = self.weigh(point, self.signature.means), self.signature.layers
        in_means = weighted.dot(self.signature.means.T)
        return _information(point.x, layers, self.least_variance, in_means, self.dispersion(point))


@kernel
def _evaluate_diagonal(x: Array, layers: Array, y: Array, least_variance: float) -> tuple:
    value, mixed, steps, weights, extra, residual = _warp(x, layers, y, least_variance)
    density, pull, by_weight, by_extra, precision = diagonal_density(
        layers[VARIANCE], weights, extra, residual
    )
    gradient, misfit = _gradient(x, layers, y, mixed, steps, pull, by_weight, by_extra)
    return value + density, gradient, mixed[MEAN], misfit, pull, precision


@kernel
def spread_prior(spread: float, n_types: int) -> tuple[float, float, float]:
    """A weak gamma prior with its mode at one: its negative logarithm and two derivatives.

    Variation along the types' means leaves no residual, so the likelihood alone would trade the
    spread for platform noise.
    """
    shape, shifted, mode = n_types + 1, spread + SPREAD_OFFSET, 1 + SPREAD_OFFSET
    value = shape * (shifted / mode - 1 - math.log(shifted / mode))
    return value, shape * (1 / mode - 1 / shifted), shape / shifted**2


@kernel
def _resolution(y: Array) -> float:
    """The least error of any value. A zero stands for anything too small to be recorded."""
    average, least, has_zeros = 0.0, np.inf, False
    for value in y:
        average += abs(value) / len(y)
        has_zeros |= value == 0
        least = min(least, abs(value) or np.inf)
    return min(max(has_zeros * least / 2, _FINEST * average), _COARSEST * average)


@kernel
def _warp(x: Array, layers: Array, y: Array, least_variance: float) -> tuple:
    """The log-Jacobian and the prior, what the gradient reuses, and the density's arguments."""
    _, n_types, n_genes = layers.shape
    platform, spread, counting, tails = x[n_types:]
    bias, heaviness = math.sqrt(platform), math.sqrt(tails)
    mixed, steps = mix_layers(layers, x), np.empty((6, n_genes))
    means, sizes, variances, errors = mixed[MEAN], mixed[SIZE], mixed[VARIANCE], mixed[ERROR]
    extra, residual, jacobian = np.empty(n_genes), np.empty(n_genes), np.empty(n_genes)
    # Each loop writes to few arrays, or the compiler would not vectorise it.
    additive, sd_at_mean, sd_at_y = steps[0], steps[1], steps[2]
    z, stretch, score = steps[3], steps[4], steps[5]
    for g in range(n_genes):
        technical = errors[g] + SPREAD_PER_PLATFORM * platform * variances[g] + counting * sizes[g]
        extra[g] = technical + least_variance + platform * means[g] ** 2
        additive[g] = technical + least_variance + spread * variances[g]
    for g in range(n_genes):
        sd_at_mean[g] = math.sqrt(additive[g] + platform * means[g] ** 2)
        sd_at_y[g] = math.sqrt(additive[g] + platform * y[g] ** 2)
    for g in range(n_genes):
        # A difference of two asinh, in one logarithm. It is linear where the additive noise
        # dominates, and logarithmic where the bias does.
        above, below = sd_at_y[g] + bias * abs(y[g]), sd_at_mean[g] + bias * abs(means[g])
        above = above if y[g] >= 0 else additive[g] / above
        below = below if means[g] >= 0 else additive[g] / below
        z[g] = math.copysign(log1p(abs(above - below) / min(above, below)), above - below) / bias
    for g in range(n_genes):
        stretch[g] = math.sqrt(1 + tails * z[g] ** 2)
        score[g] = math.copysign(log1p(stretch[g] - 1 + heaviness * abs(z[g])), z[g]) / heaviness
    for g in range(n_genes):
        residual[g] = sd_at_mean[g] * score[g]
        jacobian[g] = sd_at_y[g] * stretch[g] / sd_at_mean[g]
    value = sum_of_logs(jacobian) + spread_prior(spread, n_types)[0]
    return value, mixed, steps, spread * x[:n_types] ** 2, extra, residual


@kernel
def _gradient(
    x: Array,
    layers: Array,
    y: Array,
    mixed: Array,
    steps: Array,
    pull: Array,
    by_weight: Array,
    by_extra: Array,
) -> tuple[Array, float]:
    """The chain rule through :func:`_warp`, last line first, and the misfit."""
    _, n_types, n_genes = layers.shape
    platform, spread, counting, tails = x[n_types:]
    by_mixed, by_spread = np.empty_like(mixed), spread_prior(spread, n_types)[1]
    by_platform = by_counting = by_tails = distance = 0.0
    for g in range(n_genes):
        mean, size, variance, _ = mixed[:, g]
        additive, sd_at_mean, sd_at_y, z, stretch, score = steps[:, g]
        at_mean, at_y, shrink = 1 / sd_at_mean, 1 / sd_at_y, 1 / stretch

        by_score = pull[g] * sd_at_mean
        distance += by_score * score
        by_tails += (by_score * (z * shrink - score) / tails + (z * shrink) ** 2) / 2
        by_z = (by_score + tails * z * shrink) * shrink
        gap = y[g] * at_y - mean * at_mean
        by_total = (by_score * score - 1) * at_mean**2 / 2
        by_additive = by_total + (at_y**2 - by_z * gap / additive) / 2
        by_technical, by_bias = by_additive + by_extra[g], (by_total + by_extra[g]) * mean

        by_platform += by_bias * mean + SPREAD_PER_PLATFORM * by_technical * variance
        by_platform += ((y[g] * at_y) ** 2 + by_z * (gap - z) / platform) / 2
        by_spread += by_additive * variance
        by_counting += by_technical * size
        by_mixed[MEAN, g] = 2 * platform * by_bias - by_z * at_mean
        by_mixed[SIZE, g] = counting * by_technical
        by_mixed[VARIANCE, g] = spread * by_additive + SPREAD_PER_PLATFORM * platform * by_technical
        by_mixed[ERROR, g] = by_technical

    gradient = np.empty(len(x))
    for j in range(n_types):
        gradient[j] = 2 * spread * x[j] * by_weight[j]
        by_spread += x[j] ** 2 * by_weight[j]
    add_amount_slopes(gradient, layers, x, by_mixed)
    for k, slope in enumerate((by_platform, by_spread, by_counting, by_tails)):
        gradient[n_types + k] = slope
    return gradient, distance / n_genes


@kernel
def _information(
    x: Array, layers: Array, least_variance: float, in_means: Array, dispersion: float
) -> Array:
    """The information in the means, plus what the variances, the tails and the prior add."""
    _, n_types, n_genes = layers.shape
    platform, spread, counting, tails = x[n_types:]
    platform_at, spread_at, counting_at, tails_at = range(n_types, len(x))
    mixed, slopes = mix_layers(layers, x), np.empty((len(x), n_genes))
    multiple = spread + SPREAD_PER_PLATFORM * platform
    # To first order, heavier tails are a wider normal plus a fourth Hermite polynomial.
    by_tails = 1 / (1 + 3 * tails)
    for g in range(n_genes):
        mean, size, variance, error = mixed[:, g]
        total = error + multiple * variance + counting * size + platform * mean**2 + least_variance
        # The logarithm has already absorbed the way that the bias grows with the mean.
        for j in range(n_types):
            own = layers[ERROR, j, g] + multiple * layers[VARIANCE, j, g]
            slopes[j, g] = (2 * x[j] * own + counting * layers[SIZE, j, g]) / total
        slopes[platform_at, g] = (mean**2 + SPREAD_PER_PLATFORM * variance) / total
        slopes[spread_at, g], slopes[counting_at, g] = variance / total, size / total
        slopes[tails_at, g] = by_tails
    information = np.dot(slopes, slopes.T)
    information /= 2 + 2 * tails
    for j in range(n_types):
        for k in range(n_types):
            information[j, k] += in_means[j, k] / dispersion
    information[tails_at, tails_at] += n_genes * by_tails**2 / (1.5 + 10 * tails)
    information[spread_at, spread_at] += spread_prior(spread, n_types)[2]
    return information
