"""Learns one factor for each reported type from samples of measured proportions."""

import numpy as np

from ..._core.optimize import minimize
from ..._core.types import Array

# The standard deviations of a calibrated share's error, and of a log factor before calibration.
# Their ratio keeps a factor near one where the samples say little about it.
_SHARE_ERROR, _LOG_FACTOR = 0.04, 0.5
# Measured shares that sum to this much are shares of the measured types, not of the whole sample.
_WHOLE = 0.98
_TOLERANCE, _MAX_EVALS = 1e-5, 500


def learn_factors(estimates: Array, truth: Array) -> tuple[Array, Array]:
    """The factors that bring ``estimates`` closest to ``truth``, and the errors that remain.

    Both have shape (n_samples, n_types), and ``truth`` is NaN where a type was not measured.
    """
    measured, totals = ~np.isnan(truth), np.nansum(truth, axis=1, keepdims=True)
    is_relative = measured.all(axis=1, keepdims=True) | (totals >= _WHOLE)
    truth = np.nan_to_num(truth) / np.where(is_relative, totals, 1)
    counted = estimates * (measured | ~is_relative)

    def calibrated(log_factors: Array) -> tuple[Array, Array]:
        shares = counted * np.exp(log_factors)
        shares /= shares.sum(axis=1, keepdims=True) + 1e-300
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
        is_converged=lambda _, gradient: np.abs(gradient).max() < _TOLERANCE,
        max_evals=_MAX_EVALS,
        algorithm="slsqp",
    )
    # Each factor has used up one of its type's measurements.
    degrees = np.maximum(measured.sum(axis=0) - 1, 1)
    return np.exp(found.x), np.sqrt((calibrated(found.x)[1] ** 2).sum(axis=0) / degrees)
