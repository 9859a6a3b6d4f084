"""Starting points close enough to the optimum for a few quasi-Newton steps to finish."""

import numpy as np

from ..._core.types import Array
from .._model.likelihood import NOISE_LOWER, NOISE_UPPER, SPREAD_OFFSET, Objective
from .._model.nnls import bounded_minimum, nonnegative_fit
from .._model.stacks import as_matrix, entries, total

_START_TAILS = 0.1
# Squared residuals are capped at this many variances, so that outliers do not set the noise.
_OUTLIER = 9


def first_start(objective: Objective) -> Array:
    """Reweighted least squares, with the noise that its residuals show."""
    signature, y = objective.signature, objective.y
    amounts = np.full(objective.n_types, 1 / objective.n_types)
    if not objective.fit_noise:
        for _ in range(3):
            variance = (amounts**2 + 1e-6) @ signature.covariances.variances
            amounts = _least_squares(objective, y, variance)
        return amounts

    for _ in range(2):
        # Counting y in the size keeps a gene far above its mean from taking over.
        sizes = amounts @ signature.magnitudes + np.abs(y)
        variance = (sizes + 0.01 * objective.average(sizes)) ** 2
        amounts = _least_squares(objective, y, np.where(objective.measured, variance, np.inf))
    fit = _Residuals(objective, amounts)
    noise = fit.refine(fit.guess())
    for _ in range(3):
        variance = fit.variance(noise) + fit.residual**2 / _OUTLIER
        amounts = _least_squares(objective, fit.mean + fit.residual, variance)
        fit = _Residuals(objective, amounts)
        noise = fit.refine(noise)
    return _join(amounts, noise)


def other_starts(objective: Objective) -> list[Array]:
    """The centre of the simplex, and a point near each vertex."""
    centre = np.full(objective.n_types, 1 / objective.n_types)
    points = [centre, *(0.98 * np.eye(objective.n_types) + 0.02 * centre)]
    return [with_noise(objective, amounts) for amounts in points]


def with_noise(objective: Objective, amounts: Array, platform: bool = True) -> Array:
    """Complete amounts to a parameter vector, with or without platform bias."""
    if not objective.fit_noise:
        return amounts
    fit = _Residuals(objective, amounts)
    noise = fit.guess()
    if not platform:
        fit.parts[0] = 0
        noise = fit.refine(noise + np.array([0, 1, 0]))
    return _join(amounts, fit.refine(fit.refine(noise)))


def _join(amounts: Array, noise: Array) -> Array:
    noise = np.concatenate([noise, np.full_like(noise[..., :1], _START_TAILS)], axis=-1)
    return np.concatenate([amounts, np.clip(noise, NOISE_LOWER, NOISE_UPPER)], axis=-1)


class _Residuals:
    """What given amounts leave unexplained, and the (platform, spread, counting) that suit it."""

    def __init__(self, objective: Objective, amounts: Array) -> None:
        signature, y = objective.signature, objective.y
        self.objective = objective
        self.mean = amounts @ signature.means
        self.biased, self.biological, level = signature.noise_parts(amounts, self.mean)
        self.parts = as_matrix(self.biased, self.biological, level)
        self.known = amounts**2 @ signature.mean_errors + objective.floor
        # Close to mean * log(y / mean), but finite for any y.
        size, least = np.abs(y), np.sqrt(self.known)
        middle = (level + size + 4 * np.sqrt((level + least) * (size + least))) / 6
        self.residual = (y - self.mean) * (level + least) / (middle + least / 3)

    def variance(self, noise: Array) -> Array:
        return self.known + noise @ self.parts

    def guess(self) -> Array:
        """Put the typical residual down to platform bias, and a fifth as much to spread."""
        objective, biological = self.objective, self.biological
        biased = self.biased + objective.floor
        platform = objective.average(np.sqrt(np.minimum(self.residual**2 / biased, 4))) ** 2
        spread = np.minimum(0.2 * platform / (objective.average(biological / biased) + 1e-300), 1)
        return np.concatenate([platform, spread, 0 * spread], axis=-1)

    def refine(self, noise: Array) -> Array:
        """One scoring step of a gamma regression of the squared residuals, under the prior."""
        variance = self.variance(noise)
        excess = np.minimum(self.residual**2 / variance, _OUTLIER) - self.known / variance
        design = self.parts / variance
        gram, moments = design @ design.mT, excess @ design.mT

        _, spread, _ = entries(noise)
        shifted = spread + SPREAD_OFFSET
        weight = 2 * self.objective.prior_shape / shifted**2
        favoured = spread + shifted * (1 - np.minimum(shifted / (1 + SPREAD_OFFSET), 1.5))
        gram[..., 1:2, 1:2] += weight
        moments[..., 1:2] += weight * favoured
        return bounded_minimum(gram, -moments, 0.0, np.inf)


def _least_squares(objective: Objective, y: Array, variance: Array) -> Array:
    amounts = nonnegative_fit(objective.signature.means, y, variance, not objective.fit_scale)
    amounts = np.where(total(amounts) < 1e-3, 1 / objective.n_types, amounts)
    return amounts if objective.fit_scale else amounts / total(amounts)
