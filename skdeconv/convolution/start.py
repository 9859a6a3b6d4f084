"""Starting points close enough to the optimum for a few quasi-Newton steps to finish."""

import numpy as np
from scipy.optimize import nnls

from .._typing import Array
from .objective import NOISE_LOWER, NOISE_UPPER, SPREAD_PER_PLATFORM, Objective

_START_TAILS = 0.1


def first_start(objective: Objective) -> Array:
    """Reweighted least squares, with the noise that its residuals show."""
    signature, y = objective.signature, objective.y
    amounts = np.full(objective.n_types, 1 / objective.n_types)
    for _ in range(3):
        if objective.fit_noise:
            # Counting y in the size keeps a gene far above its mean from taking over.
            sizes = amounts @ signature.magnitudes + np.abs(y)
            sd = sizes + 0.01 * sizes.mean()
        else:
            sd = np.sqrt((amounts**2 + 1e-6) @ signature.covariances.variances)
        amounts = _least_squares(objective, (signature.means / sd).T, y / sd)
    return with_noise(objective, amounts)


def other_starts(objective: Objective) -> list[Array]:
    """The centre of the simplex, and a point near each vertex."""
    centre = np.full(objective.n_types, 1 / objective.n_types)
    points = [centre, *(0.98 * np.eye(objective.n_types) + 0.02 * centre)]
    return [with_noise(objective, amounts) for amounts in points]


def with_noise(objective: Objective, amounts: Array, platform: bool = True) -> Array:
    """Complete amounts to a parameter vector, by a gamma regression of the squared residuals."""
    if not objective.fit_noise:
        return amounts
    signature, y, squares = objective.signature, objective.y, amounts**2
    mean, level = amounts @ signature.means, amounts @ signature.magnitudes
    biological = squares @ signature.covariances.variances
    parts = np.array([mean**2 + SPREAD_PER_PLATFORM * biological, biological, level])
    known = squares @ signature.mean_errors + objective.floor
    # Close to mean * log(y / mean), but bounded.
    residual = (y - mean) * 2 * level / (level + np.abs(y) + objective.floor**0.5)
    variance = known + parts[0] * np.median(residual**2 / (parts[0] + objective.floor))
    parts[0] *= platform
    for _ in range(3):
        excess = np.minimum(residual**2 / variance, 16) - known / variance
        components = _nonnegative((parts / variance).T, excess)
        variance = known + components @ parts
    noise = np.clip([*components, _START_TAILS], NOISE_LOWER, NOISE_UPPER)
    return np.concatenate([amounts, noise])


def _least_squares(objective: Objective, design: Array, target: Array) -> Array:
    if not objective.fit_scale:
        weight = 1e3 * np.linalg.norm(design) + 1
        design = np.vstack([design, np.full(objective.n_types, weight)])
        target = np.append(target, weight)
    amounts = _nonnegative(design, target)
    if amounts.sum() < 1e-3:
        return np.full(objective.n_types, 1 / objective.n_types)
    return amounts if objective.fit_scale else amounts / amounts.sum()


def _nonnegative(design: Array, target: Array) -> Array:
    norms = np.linalg.norm(design, axis=0) + 1e-300
    return nnls(design / norms, target, maxiter=100 * len(norms))[0] / norms
