"""Learns one factor for each reported type from samples of measured proportions."""

import numpy as np
from scipy.special import logit

from ..._core.messages import warn
from ..._core.optimize import minimize
from ..._core.types import Array
from .._model.atlas import Calibration

# The standard deviations of a calibrated share's error, and of a log factor before calibration.
# Their ratio keeps a factor near one where the samples say little about it.
_SHARE_ERROR, _LOG_FACTOR = 0.04, 0.5
# Measured shares are of the whole sample up to the first sum, and among themselves from the second.
_PART, _WHOLE = 0.9, 0.98


def shares_of_whole(truth: Array, estimates: Array, may_be_percent: bool) -> Array:
    """Measured shares, which are NaN for the other types, as fractions of the whole sample.

    Those that sum to the whole are shares of each other, and leave their total as estimated.
    """
    measured, totals = ~np.isnan(truth), np.nansum(truth, axis=1)
    estimated = (estimates * measured).sum(axis=1)
    among_themselves = np.clip((totals - _PART) / (_WHOLE - _PART), 0, 1) * (measured.sum(1) > 1)
    among_themselves[measured.all(axis=1)] = 1
    if may_be_percent and among_themselves.min() < 1 and _are_percent(totals, estimated):
        return truth / 100
    factors = 1 + among_themselves * (estimated / np.maximum(totals, 1e-300) - 1)
    return truth * factors[:, None]


def _are_percent(totals: Array, estimated: Array) -> bool:
    """Small numbers for a few types may be fractions or percentages: take the nearer reading."""
    total, estimate = totals.mean(), estimated.mean()
    # No estimate is precise enough to choose between readings that are both near zero.
    fraction, percent, seen = logit(np.clip([total, total / 100, estimate], 0.005, _WHOLE))
    if abs(seen - fraction) <= abs(seen - percent):
        return False
    warn(
        f"The measured proportions sum to about {total:.2g} a sample, and the estimates of those "
        f"types to {estimate:.2g}, so they are taken as percentages. Divide them by 100 to confirm "
        "that, or multiply them by 100 if they are fractions."
    )
    return True


def learn_calibration(
    yields: Array, members: Array, shares: Array, known: Array, truth: Array
) -> Calibration:
    """What brings one reference's fitted ``shares`` close to ``truth``. A group shares a factor.

    ``truth`` is NaN where a reported type was not measured.
    ``known`` is the share that the known types seemed to have, before it was capped at one.
    """
    n_samples, estimates = np.isfinite(truth).sum(axis=0), shares @ members.T
    is_control = (truth[:, -1] == 0) & (shares.shape[1] > len(yields))
    if not is_control.any():
        factors, errors = _learn_factors(estimates, truth)
        return Calibration(yields, factors @ members, errors @ members, n_samples @ members)

    # Any unknown share that controls show is the platforms' mismatch, which a factor would remove
    # only together with the true signal. A share counts from one standard error of their mean.
    logs = np.log(known[is_control])
    scatter = logs.std() * np.sqrt(len(logs) / max(len(logs) - 1, 1))
    baseline = float(np.exp(logs.mean() - scatter / np.sqrt(len(logs))))
    among_known = estimates[:, :-1] / estimates[:, :-1].sum(axis=1, keepdims=True)
    left = np.where(is_control, 1, np.minimum(known / baseline, 1))[:, None]
    factors, errors = _learn_factors(np.hstack([left * among_known, 1 - left]), truth)
    if is_control.all():  # the other types' factors then leave the unknown share as it is
        factors[-1] = np.mean(among_known @ factors[:-1])
    errors[-1] = max(errors[-1], scatter)
    return Calibration(yields, factors @ members, errors @ members, n_samples @ members, baseline)


def _learn_factors(estimates: Array, truth: Array) -> tuple[Array, Array]:
    """The factors that bring ``estimates`` closest to ``truth``, and the errors that remain."""
    measured, truth = ~np.isnan(truth), np.nan_to_num(truth)

    def calibrated(log_factors: Array) -> tuple[Array, Array]:
        shares = estimates * np.exp(log_factors)
        shares /= shares.sum(axis=1, keepdims=True)
        return shares, (shares - truth) * measured

    def loss(log_factors: Array) -> tuple[float, Array]:
        shares, errors = calibrated(log_factors)
        slopes = shares * (errors - (errors * shares).sum(axis=1, keepdims=True))
        value = np.sum((errors / _SHARE_ERROR) ** 2) + np.sum((log_factors / _LOG_FACTOR) ** 2)
        gradient = slopes.sum(axis=0) / _SHARE_ERROR**2 + log_factors / _LOG_FACTOR**2
        return value / (2 * len(truth)), gradient / len(truth)

    found = minimize(
        loss,
        np.zeros(truth.shape[1]),
        is_converged=lambda _, gradient: np.abs(gradient).max() < 1e-5,
        max_evals=500,
        algorithm="slsqp",
    )
    # Each factor has used up one of its type's measurements.
    degrees = np.maximum(measured.sum(axis=0) - 1, 1)
    return np.exp(found.x), np.sqrt((calibrated(found.x)[1] ** 2).sum(axis=0) / degrees)
