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


def resolve_units(truth: Array, estimates: Array) -> Array:
    """Small numbers for a few types may be fractions or percentages: take the nearer reading."""
    totals = np.nansum(truth, axis=1)
    estimated = np.where(np.isnan(truth), 0, estimates).sum(axis=1)
    # No estimate is precise enough to choose between readings that are both near zero.
    fraction, percent, seen = logit(
        np.clip([totals.mean(), totals.mean() / 100, estimated.mean()], 0.005, _WHOLE)
    )
    if not _of_whole(truth).all() or abs(seen - fraction) <= abs(seen - percent):
        return truth
    warn(
        f"The measured proportions sum to about {totals.mean():.2g} a sample, and the estimates "
        f"of those types to {estimated.mean():.2g}, so they are taken as percentages. Divide them "
        "by 100 to confirm that, or multiply them by 100 if they are fractions."
    )
    return truth / 100


def learn_calibration(
    yields: Array, members: Array, shares: Array, known: Array, truth: Array, guess: Array
) -> Calibration:
    """What brings one reference's fitted ``shares`` close to ``truth``. A group shares a factor.

    ``truth`` is NaN where a reported type was not measured, and ``guess`` estimates all of them.
    ``known`` is the share that the known types seemed to have, before it was capped at one.
    """
    has = members.any(axis=1)
    if not has.all():  # the other types split what is left by those that this reference lacks
        lacking = np.where(np.isnan(truth), _of_whole(truth) * guess, truth)[:, ~has].sum(axis=1)
        members, truth = members[has], truth[:, has] / np.maximum(1 - lacking, 1e-9)[:, None]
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


def _of_whole(truth: Array) -> Array:
    """Shape (n_samples, 1): from 1 for shares of the whole sample to 0 for shares of each other."""
    measured, totals = ~np.isnan(truth), np.nansum(truth, axis=1)
    room = np.clip((_WHOLE - totals) / (_WHOLE - _PART), 0, 1)
    weights = np.where(measured.sum(axis=1) > 1, room**2 * (3 - 2 * room), 1)
    return (weights * ~measured.all(axis=1))[:, None]


def _learn_factors(estimates: Array, truth: Array) -> tuple[Array, Array]:
    """The factors that bring ``estimates`` closest to ``truth``, and the errors that remain."""
    measured, of_whole, truth = ~np.isnan(truth), _of_whole(truth), np.nan_to_num(truth)
    # Each sample enters in both readings, with their weights.
    weights = np.vstack([of_whole * measured, (1 - of_whole) * measured])
    counted = np.vstack([estimates, estimates * measured])
    truth = np.vstack([truth, truth / (truth.sum(axis=1, keepdims=True) + 1e-300)])

    def calibrated(log_factors: Array) -> Array:
        shares = counted * np.exp(log_factors)
        return shares / (shares.sum(axis=1, keepdims=True) + 1e-300)

    def loss(log_factors: Array) -> tuple[float, Array]:
        shares = calibrated(log_factors)
        pulls = weights * (shares - truth) / _SHARE_ERROR**2
        slopes = shares * (pulls - (pulls * shares).sum(axis=1, keepdims=True))
        value = np.sum(pulls * (shares - truth)) + log_factors @ log_factors / _LOG_FACTOR**2
        gradient = slopes.sum(axis=0) + log_factors / _LOG_FACTOR**2
        return value / (2 * len(estimates)), gradient / len(estimates)

    found = minimize(
        loss,
        np.zeros(truth.shape[1]),
        is_converged=lambda _, gradient: np.abs(gradient).max() < 1e-5,
        max_evals=500,
        algorithm="slsqp",
    )
    # Each factor has used up one of its type's measurements.
    degrees = np.maximum(measured.sum(axis=0) - 1, 1)
    squares = weights * (calibrated(found.x) - truth) ** 2
    return np.exp(found.x), np.sqrt(squares.sum(axis=0) / degrees)
