"""The priors that pool the columns. Each has its mean and spread maximised out in closed form."""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .parameters import Parameters

# One imaginary column, this far from the others on the log scale, keeps the learnt spread positive.
_SPREAD_FLOOR = 0.1
_COEF_FLOOR = 0.5  # wider, as these are published with their errors
# A fixed prior beside the learnt one. Without it, loadings on a table of mostly zeros grow without
# end, to switch cells between nothing and the ceiling. Intercepts are left free.
_SPREAD_CAP = 1.5
# Weak priors on the columns' averages, for covariates of unit variance.
_AVERAGE_SD = 2.5
_FIRST_AVERAGE_SD = 10.0  # the first coefficient is the intercept
_CELL_COEF_SD = 10.0


class Pooling(NamedTuple):
    """A prior under which columns scatter by ``sd`` about an average that is itself normal."""

    sd: float
    average: float
    average_sd: float


_LOG_DISPERSION = Pooling(sd=0.7, average=0.0, average_sd=2.5)
LOG_CEILING = Pooling(sd=1.5, average=1.0, average_sd=1.5)  # above the column's top rate
_PRESENCE = Pooling(sd=1.5, average=0.0, average_sd=_AVERAGE_SD)


class ThetaPrior(NamedTuple):
    """The expected log prior of theta, up to a constant, with its derivatives."""

    value: float
    precision: Array  # (k, k): minus twice the derivative in the scatter
    average_gradient: Array  # (k,)


def theta_summary(parameters: Parameters) -> tuple[Array, Array]:
    """The average of theta over columns, and its expected scatter about that average."""
    average = parameters.theta.mean(axis=0)
    deviations = parameters.theta - average
    return average, deviations.T @ deviations + parameters.covariance.sum(axis=0)


def average_precision(k: int) -> Array:
    return 1 / np.r_[_FIRST_AVERAGE_SD, np.full(k - 1, _AVERAGE_SD)] ** 2


def theta_prior(average: Array, scatter: Array, parameters: Parameters) -> ThetaPrior:
    """With ``alpha="auto"`` all of theta has a learnt prior; else the loadings are N(0, 1/α)."""
    (p, k), alpha = parameters.theta.shape, parameters.model.alpha
    precision = np.zeros((k, k))
    if not parameters.model.bayesian:
        return ThetaPrior(0.0, precision, np.zeros(k))

    learnt = k if alpha == "auto" else parameters.d
    floor = np.r_[np.full(parameters.d, _COEF_FLOOR), np.full(parameters.q, _SPREAD_FLOOR)]
    spread = (scatter[:learnt, :learnt] + np.diag(floor[:learnt] ** 2)) / p
    variances, axes = np.linalg.eigh(spread)
    variances = np.maximum(variances, _SPREAD_FLOOR**2 / p)  # as they are, but for rounding
    precision[:learnt, :learnt] = axes / variances @ axes.T
    value = -p * (np.log(variances).sum() + learnt) / 2
    on_average = average_precision(k)
    if alpha != "auto":
        precision[learnt:, learnt:] = alpha * np.eye(parameters.q)
        on_average[learnt:] = alpha * p
        value += (
            p * parameters.q * np.log(alpha) - alpha * np.trace(scatter[learnt:, learnt:])
        ) / 2
    precision[1:, 1:] += np.eye(k - 1) / _SPREAD_CAP**2
    value -= np.trace(scatter[1:, 1:]) / _SPREAD_CAP**2 / 2
    return ThetaPrior(value - on_average @ average**2 / 2, precision, -on_average * average)


def extra_pooling(parameters: Parameters) -> tuple[Array, Array, Array]:
    """The three fields of ``Pooling``, with an entry for each column of ``extra``."""
    model = parameters.model
    priors = [_LOG_DISPERSION] * model.dispersion + [LOG_CEILING] * model.ceiling
    priors += [_PRESENCE] * (parameters.d * model.zero_inflation)
    sd, average, average_sd = np.reshape(priors, (-1, 3)).T
    return sd, average, average_sd


def shared_precision(parameters: Parameters) -> Array:
    on_counts = np.full(len(parameters.cell_coef), parameters.model.bayesian / _CELL_COEF_SD**2)
    return np.r_[on_counts, np.full(len(parameters.cell_presence_coef), 1 / _AVERAGE_SD**2)]


def column_precision(parameters: Parameters) -> Array:
    """The prior precision of one column's (theta, extra), given the averages."""
    k = parameters.theta.shape[1]
    precision = np.diag(np.r_[np.zeros(k), 1 / extra_pooling(parameters)[0] ** 2])
    precision[:k, :k] = theta_prior(*theta_summary(parameters), parameters).precision
    return precision


def log_prior(parameters: Parameters) -> tuple[float, Array, Array, Array]:
    """The expected log prior, and its gradients in theta, extra and shared."""
    p = len(parameters.theta)
    average, scatter = theta_summary(parameters)
    prior = theta_prior(average, scatter, parameters)
    theta_gradient = prior.average_gradient / p - (parameters.theta - average) @ prior.precision

    sd, centre, centre_sd = extra_pooling(parameters)
    average = parameters.extra.mean(axis=0)
    deviations, drift = (parameters.extra - average) / sd, (average - centre) / centre_sd
    extra_gradient = -deviations / sd - drift / centre_sd / p

    shared_gradient = -shared_precision(parameters) * parameters.shared
    penalty = (deviations**2).sum() + drift @ drift - shared_gradient @ parameters.shared
    return prior.value - penalty / 2, theta_gradient, extra_gradient, shared_gradient


def variance_terms(parameters: Parameters) -> float:
    """The ELBO's terms in the columns' variances alone, which no gradient step changes."""
    total = 0.0
    if parameters.model.bayesian:
        total += np.linalg.slogdet(parameters.covariance)[1].sum() + parameters.theta.size
    if parameters.model.ceiling:
        ratios = parameters.ceiling_variance / LOG_CEILING.sd**2
        total += (np.log(ratios) - ratios + 1).sum()
    return float(total) / 2
