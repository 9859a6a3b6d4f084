"""Starting points close enough to the optimum for a few quasi-Newton steps to finish."""

import math
from functools import singledispatch

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array
from .._model.counting import CountingLikelihood
from .._model.likelihood import Likelihood
from .._model.nnls import nonnegative_fit, nonnegative_minimum
from .._model.platform import (
    LEAST_NOISE,
    MOST_NOISE,
    SPREAD_PER_PLATFORM,
    PlatformLikelihood,
    spread_prior,
)
from .._model.signature import MEAN, SIZE, mix_layers
from .._model.unknown import KNEE, OpenLikelihood

# Typical of real samples. The fit moves them.
_START_TAILS, _START_PLATFORM = 0.1, 0.3
# Squared residuals are capped at this many variances, so that outliers do not set the noise.
_OUTLIER = 9


@singledispatch
def start_from(likelihood: Likelihood, amounts: Array, n_steps: int) -> Array:
    """Improve ``amounts`` by reweighted least squares, and add the noise that suits them."""
    means, variances = likelihood.signature.means, likelihood.signature.covariances.variances
    for _ in range(n_steps):
        # A little of each type, so that every gene has a variance.
        variance = (amounts**2 + 1e-6) @ variances
        amounts = _least_squares(means, likelihood.y, variance, likelihood.fit_scale)
    return amounts


@start_from.register
def _(likelihood: PlatformLikelihood, amounts: Array, n_steps: int) -> Array:
    data = likelihood.signature.layers, likelihood.y, likelihood.least_variance
    return _platform_start(*data, likelihood.fit_scale, amounts, n_steps, True)


@start_from.register
def _(likelihood: CountingLikelihood, amounts: Array, n_steps: int) -> Array:
    magnitudes = np.abs(likelihood.signature.means)
    for _ in range(n_steps):
        mean = amounts @ magnitudes + likelihood.stray
        variance = mean * (likelihood.step + _START_PLATFORM * mean)
        amounts = _least_squares(magnitudes, likelihood.y, variance, likelihood.fit_scale)
    return np.append(amounts, _START_PLATFORM)


@start_from.register
def _(likelihood: OpenLikelihood, amounts: Array, n_steps: int) -> Array:
    profiles, y = likelihood.signature.means, likelihood.y
    for _ in range(n_steps):
        mean = amounts @ profiles
        variance = (mean + KNEE) * (y + KNEE) / likelihood.weights
        amounts = _least_squares(profiles, y, variance, True)
    ratios = np.log((y + KNEE) / (amounts @ profiles + KNEE))
    return np.append(amounts, max(np.abs(ratios).mean(), likelihood.lower[-1]))


def start_without_bias(likelihood: Likelihood, amounts: Array) -> Array:
    """``amounts``, with the noise that suits them if no gene has a bias and tails are normal."""
    if not isinstance(likelihood, PlatformLikelihood):
        return np.append(amounts, likelihood.noise_lower)
    data = likelihood.signature.layers, likelihood.y, likelihood.least_variance
    return _platform_start(*data, likelihood.fit_scale, amounts, 0, False)


@kernel
def _least_squares(means: Array, y: Array, variance: Array, fit_scale: bool) -> Array:
    amounts = nonnegative_fit(means, y, variance, not fit_scale)
    if amounts.sum() < 1e-3:  # no mixture resembles the sample
        amounts[:] = 1 / len(amounts)
    if not fit_scale:
        amounts /= amounts.sum()
    return amounts


@kernel
def _platform_start(
    layers: Array,
    y: Array,
    least_variance: float,
    fit_scale: bool,
    amounts: Array,
    n_steps: int,
    has_bias: bool,
) -> Array:
    """Alternate between the amounts and the (platform, spread, counting) of their residuals."""
    means, magnitudes = layers[MEAN], layers[SIZE]
    n_types, n_genes = means.shape
    target, variance = np.empty(n_genes), np.empty(n_genes)
    for _ in range(min(n_steps, 2)):
        # Counting y in the size keeps a gene far above its mean from taking over.
        sizes = np.dot(amounts, magnitudes) + np.abs(y)
        variance = (sizes + 0.01 * sizes.sum() / n_genes) ** 2
        amounts = _least_squares(means, y, variance, fit_scale)

    mean, residual, known, parts = _residuals(layers, y, least_variance, amounts)
    noise = _guess_noise(residual, parts, least_variance)
    if not has_bias:
        parts[0] = 0
        noise[1] += 1
    for step in range(max(n_steps + 1, 3)):
        if 0 < step <= n_steps:
            modelled = np.dot(noise, parts)
            for g in range(n_genes):
                target[g] = mean[g] + residual[g]
                variance[g] = known[g] + modelled[g] + residual[g] ** 2 / _OUTLIER
            amounts = _least_squares(means, target, variance, fit_scale)
            mean, residual, known, parts = _residuals(layers, y, least_variance, amounts)
        noise = _refine_noise(noise, residual, known, parts, n_types)
    platform, spread, counting = noise
    platform = min(max(platform, LEAST_NOISE.platform), MOST_NOISE.platform)
    tails = _START_TAILS if has_bias else LEAST_NOISE.tails
    return np.concatenate((amounts, np.array([platform, spread, counting, tails])))


@kernel
def _residuals(layers: Array, y: Array, least_variance: float, amounts: Array) -> tuple:
    """The mean, the residual, its known variance, and that from one unit of each kind of noise."""
    mixed = mix_layers(layers, amounts)
    residual, known, parts = np.empty(len(y)), np.empty(len(y)), np.empty((3, len(y)))
    for g in range(len(y)):
        mean, size, variance, error = mixed[:, g]
        known[g] = error + least_variance
        parts[0, g] = mean**2 + SPREAD_PER_PLATFORM * variance
        parts[1, g], parts[2, g] = variance, size
        # Close to mean * log(y / mean), by Carlson's formula, but finite for any y.
        seen, least = abs(y[g]), math.sqrt(known[g])
        middle = (size + seen + 4 * math.sqrt((size + least) * (seen + least))) / 6
        residual[g] = (y[g] - mean) * (size + least) / (middle + least / 3)
    return mixed[MEAN], residual, known, parts


@kernel
def _guess_noise(residual: Array, parts: Array, least_variance: float) -> Array:
    """Put the typical residual down to platform bias, and a fifth as much to spread."""
    typical, spread_per_bias = 0.0, 1e-300
    for g in range(len(residual)):
        biased = parts[0, g] + least_variance
        typical += min(abs(residual[g]) / math.sqrt(biased), 2.0) / len(residual)
        spread_per_bias += parts[1, g] / biased / len(residual)
    return np.array([typical**2, min(0.2 * typical**2 / spread_per_bias, 1.0), 0.0])


@kernel
def _refine_noise(noise: Array, residual: Array, known: Array, parts: Array, n_types: int) -> Array:
    """One scoring step of a gamma regression of the squared residuals, under the prior."""
    variance, excess = known + np.dot(noise, parts), np.empty(len(known))
    for g in range(len(known)):
        excess[g] = min(residual[g] ** 2 / variance[g], _OUTLIER) - known[g] / variance[g]
    design = parts / variance
    gram, moments = np.dot(design, design.T), np.dot(design, excess)

    _, spread, _ = noise
    _, slope, curvature = spread_prior(spread, n_types)
    # Far above its mode the prior is nearly linear, and a full Newton step would overshoot.
    favoured = max(spread - slope / curvature, spread / 2)
    gram[1, 1] += 2 * curvature
    moments[1] += 2 * curvature * favoured
    return nonnegative_minimum(gram, moments)
