"""Lets a time that was barely surveyed, or never, lean on its neighbours and not on all times.

This follows the fit and leaves the straight trend alone. Inside the fit, a smooth prior would
flatten the trend over a scheme's thinly counted first years.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._model.linalg import ridged_inverse
from .._model.parameters import COLUMN_PARTS, Parameters
from .._model.priors import column_precision
from .._model.process import Process, Smoother, Timeline

# The times' levels are a process plus a nugget. These are the forms that are tried.
_RANGES = (1.0, 2.0, 6.0)  # in median steps; the survey's span is tried too
_NUGGETS = (0.003, 0.03, 0.25, 0.6)  # shares of the variance
_VARIANCES = np.geomspace(1e-3, 100, 16)[:, None]
_NO_DATA = 1e-6  # the share of a time's precision that stands for none


class _Series(NamedTuple):
    """One form of the levels' law, with a variance of one."""

    log_evidence: float
    process: Process
    nugget: float
    weights: Array  # (p,): the precision with which each level shows the process
    variance: float  # the unit


def lean_on_neighbours(parameters: Parameters, timeline: Timeline) -> Parameters:
    """Replace each time's prior by what the other times predict for it."""
    of_columns, k = column_precision(parameters), parameters.theta.shape[1]
    prior, spread = of_columns[0, 0], np.linalg.inv(of_columns)[0, 0]
    posterior = ridged_inverse(parameters.theta_covariance)[:, 0, 0]
    own = np.maximum(posterior - prior, _NO_DATA * prior)
    columns = np.hstack([getattr(parameters, name) for name in COLUMN_PARTS])
    deviations = columns - np.average(columns, axis=0, weights=own / posterior)

    line = np.zeros_like(deviations)
    line[:, :k] = _trend(deviations[:, :k], timeline.times, own / posterior)
    residuals = deviations - line

    forms = product((*_RANGES, max(timeline.span, 1)), _NUGGETS)
    tried = [_fit_series(residuals[:, 0], own, timeline, *form) for form in forms]
    series = max(tried, key=lambda series: series.log_evidence)
    predicted, variance = _leave_one_out(series, residuals)

    scale = np.minimum(variance / spread, 1)
    kept = (own + prior) / (own + prior / scale)
    lent = prior / scale / (own + prior / scale)
    step = (kept[:, None] - 1) * deviations + lent[:, None] * (line + predicted)
    covariance = kept[:, None, None] * parameters.theta_covariance
    # Poor years go further down than good years go up, so a log-normal mean would overshoot.
    doubt = np.trace(covariance, axis1=1, axis2=2)
    covariance *= (np.log1p(doubt) / doubt)[:, None, None]
    # The series was learnt from these same levels, so errors rely on it only where data are thin.
    # Nor can it rule out swings as small as a surveyed time's own error.
    unseen = 1 / np.average(own, weights=own / posterior)
    reliance = 1 + np.maximum(spread / (variance + unseen) - 1, 0) * prior / (own + prior)
    return replace(parameters.moved(step), theta_covariance=covariance, prior_scale=1 / reliance)


def _trend(values: Array, times: Array, weights: Array) -> Array:
    """The weighted least-squares line of each centred column. One time alone gives a flat one."""
    centred = times - np.average(times, weights=weights)
    return np.outer(centred, (weights * centred) @ values / (weights @ centred**2 + 1))


def _fit_series(
    levels: Array, precision: Array, timeline: Timeline, reach: float, nugget: float
) -> _Series:
    """Take the best of ``_VARIANCES`` by the restricted likelihood of the levels."""
    process = Process(timeline, np.log1p(-nugget) / 2, np.log(reach))
    weights = 1 / (nugget + 1 / (precision * _VARIANCES))
    smoother = Smoother(process, weights)
    both = np.broadcast_to(np.column_stack([levels, np.ones(len(levels))]), (*weights.shape, 2))
    grams = both.mT @ ((weights / _VARIANCES)[:, :, None] * smoother.unabsorbed(both))
    deviance = grams[:, 0, 0] - grams[:, 0, 1] ** 2 / grams[:, 1, 1] + np.log(grams[:, 1, 1])
    deviance += smoother.log_det - np.log(weights / _VARIANCES).sum(axis=1)
    best = np.argmin(deviance)
    return _Series(-deviance[best] / 2, process, nugget, weights[best], _VARIANCES[best, 0])


def _leave_one_out(series: _Series, values: Array) -> tuple[Array, Array]:
    """What the other times predict for each time's (p, m) values, and that level's variance."""
    smoother, weighted = Smoother(series.process, series.weights[None]), series.weights[:, None]
    mean, variance = smoother.solve((weighted * values)[None])[0], smoother.variance[0]
    from_others = 1 - series.weights * variance
    predicted = (mean - variance[:, None] * weighted * values) / from_others[:, None]
    return predicted, series.variance * (variance / from_others + series.nugget)
