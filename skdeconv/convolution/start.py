"""Starting points close enough to the optimum for a few quasi-Newton steps to finish."""

import numpy as np

from .._typing import Array
from .least_squares import nonnegative_fit
from .objective import NOISE_LOWER, NOISE_UPPER, SPREAD_OFFSET, SPREAD_PER_PLATFORM, Objective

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
        amounts = _least_squares(objective, y, (sizes + 0.01 * sizes.mean()) ** 2)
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
    return np.concatenate([amounts, np.clip([*noise, _START_TAILS], NOISE_LOWER, NOISE_UPPER)])


class _Residuals:
    """What given amounts leave unexplained, and the (platform, spread, counting) that suit it."""

    def __init__(self, objective: Objective, amounts: Array) -> None:
        signature, y, squares = objective.signature, objective.y, amounts**2
        self.objective = objective
        self.mean, level = amounts @ signature.means, amounts @ signature.magnitudes
        biological = squares @ signature.covariances.variances
        self.parts = np.array([self.mean**2 + SPREAD_PER_PLATFORM * biological, biological, level])
        self.known = squares @ signature.mean_errors + objective.floor
        # Close to mean * log(y / mean), but finite for any y.
        size, least = np.abs(y), np.sqrt(self.known)
        middle = (level + size + 4 * np.sqrt((level + least) * (size + least))) / 6
        self.residual = (y - self.mean) * (level + least) / (middle + least / 3)

    def variance(self, noise: Array) -> Array:
        return self.known + noise @ self.parts

    def guess(self) -> Array:
        """Put the typical residual down to platform bias, and a fifth as much to spread."""
        squares = np.minimum(self.residual**2 / (self.parts[0] + self.objective.floor), 4)
        platform = np.sqrt(squares).mean() ** 2
        relative_spread = (self.parts[1] / (self.parts[0] + self.objective.floor)).mean()
        return np.array([platform, min(0.2 * platform / (relative_spread + 1e-300), 1), 0])

    def refine(self, noise: Array) -> Array:
        """One scoring step of a gamma regression of the squared residuals, under the prior."""
        variance = self.variance(noise)
        excess = np.minimum(self.residual**2 / variance, _OUTLIER) - self.known / variance
        shifted = noise[1] + SPREAD_OFFSET
        weight = np.sqrt(2 * self.objective.prior_shape) / shifted
        favoured = noise[1] + shifted * (1 - min(shifted / (1 + SPREAD_OFFSET), 1.5))
        rows = np.column_stack([self.parts / variance, [0, weight, 0]])
        return nonnegative_fit(rows, np.append(excess, weight * favoured), 1.0)


def _least_squares(objective: Objective, y: Array, variance: Array) -> Array:
    means = objective.signature.means
    amounts = nonnegative_fit(means, y, np.sqrt(variance), not objective.fit_scale)
    if amounts.sum() < 1e-3:
        return np.full(objective.n_types, 1 / objective.n_types)
    return amounts if objective.fit_scale else amounts / amounts.sum()
