"""The priors of what the rows share, except for the prior over time.

Those that pool the columns have their mean and spread maximised out in closed form.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from ..._core.types import Array
from . import levels
from .families import KNEE
from .linalg import diagonals, inverse_root
from .parameters import (
    ATTENDANCE_SCALE,
    COLUMN_PARTS,
    FAMILY_PARTS,
    LINEAR_PARTS,
    SHARED_PARTS,
    Parameters,
    Parts,
)
from .time_prior import covariance_root
from .timeline import Timeline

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
_NOISE_LOGIT_SD = 1.5  # nearly flat for a slope between 0 and 1
# A path is about a third either way, and forgets over a fifth of the survey. Both may be far off.
_LOG_PATH_SD, _LOG_PROCESS_SD = -1.0, 1.5
_RANGES_IN_SPAN, _SHORTEST_RANGE = 5, 2
_LOG_STEADYING = -2.0  # the largest sites' paths then vary an eighth less than the typical site's
# The sites' levels scatter as if two imaginary sites lay this far from the rest, so that a survey
# of a few sites cannot conclude that all are of one size.
TYPICAL_LEVEL_SD = 1.5


class Pooling(NamedTuple):
    """A prior under which columns scatter by ``sd`` about an average that is itself normal."""

    sd: Array | float
    average: Array | float
    average_sd: Array | float


CEILING_SD = 1.5  # of a log ceiling, between columns and of their average
TYPICAL_LOG_CEILING = 1.0  # above the column's largest rate
_POOLING = {
    "log_dispersion": Pooling(sd=0.4, average=0.0, average_sd=2.5),
    "log_ceiling": Pooling(sd=CEILING_SD, average=TYPICAL_LOG_CEILING, average_sd=CEILING_SD),
    "presence_coef": Pooling(sd=1.5, average=0.0, average_sd=_AVERAGE_SD),
}


class ThetaPrior(NamedTuple):
    """The expected log prior of theta, up to a constant, with its derivatives."""

    value: float
    precision: Array  # (k, k): minus twice the derivative in the scatter
    average_gradient: Array  # (k,)


def theta_summary(parameters: Parameters) -> tuple[Array, Array]:
    """The average of theta over columns, and its expected scatter about that average."""
    average = parameters.theta.sum(axis=0) / len(parameters.theta)
    deviations = parameters.theta - average
    return average, deviations.T @ deviations + parameters.theta_covariance.sum(axis=0)


def average_precision(parameters: Parameters) -> Array:
    learnt = levels.average_prior(parameters.theta.mean(axis=0), parameters)[1]
    return _fixed_average_precision(parameters) + np.maximum(learnt, 0)


def _fixed_average_precision(parameters: Parameters) -> Array:
    precision = levels.restraint(parameters) + _AVERAGE_SD**-2
    precision[0] = _FIRST_AVERAGE_SD**-2
    return precision


def _learnt_spread(scatter: Array, p: int) -> tuple[float, Array]:
    """The log prior and the precision under the covariance that suits this scatter best."""
    root = inverse_root(scatter[None] / p)[0]
    return p * (np.log(root.diagonal()).sum() - len(root) / 2), root.T @ root


def theta_prior(average: Array, scatter: Array, parameters: Parameters) -> ThetaPrior:
    """With ``alpha="auto"`` all of theta has a learnt prior; else the loadings are N(0, 1/α)."""
    (p, k), alpha, d = parameters.theta.shape, parameters.model.alpha, parameters.d
    precision = np.zeros((k, k))
    if not parameters.model.bayesian:
        return ThetaPrior(0.0, precision, np.zeros(k))

    learnt = k if alpha == "auto" else d
    floor = np.where(np.arange(learnt) < d, _COEF_FLOOR**2, _SPREAD_FLOOR**2)
    floored = scatter[:learnt, :learnt] + np.diag(floor)
    value, spread = _learnt_spread(floored, p)
    if share := levels.tied_share(parameters):
        tied_value, tied = _learnt_spread(levels.tie(floored, _COEF_FLOOR**2, parameters), p)
        value, spread = value + share * (tied_value - value), spread + share * (tied - spread)
    precision[:learnt, :learnt] = spread
    fixed = levels.restraint(parameters) + _SPREAD_CAP**-2
    on_average = _fixed_average_precision(parameters)
    fixed[0] = 0
    if alpha != "auto":
        fixed[d:] += alpha
        on_average[d:] = alpha * p
        value += p * parameters.q * np.log(alpha) / 2
    value -= (fixed @ scatter.diagonal() + on_average @ average**2) / 2
    of_average, pull = levels.average_prior(average, parameters)
    return ThetaPrior(
        value + of_average, precision + np.diag(fixed), -(on_average + pull) * average
    )


def column_precision(parameters: Parameters) -> Array:
    """The prior precision of one column's ``COLUMN_PARTS``, given their averages."""
    k = parameters.theta.shape[1]
    precision = np.diag(np.concatenate([np.zeros(k), pooled_field(parameters, "sd") ** -2]))
    precision[:k, :k] = theta_prior(*theta_summary(parameters), parameters).precision
    return precision


def common_pull(total_covariance: Array, prior: Array, parameters: Parameters) -> Array:
    """How the error of the priors' averages pulls at a column, which gives way by its covariance.

    ``total_covariance`` sums the columns' given those averages. ``prior`` is ``column_precision``.
    """
    hyperprior = np.concatenate(
        [average_precision(parameters), pooled_field(parameters, "average_sd") ** -2]
    )
    # Covariances that still lag behind their prior can leave this indefinite.
    values, axes = np.linalg.eigh(len(parameters.theta) * prior - prior @ total_covariance @ prior)
    precision = axes * np.abs(values) @ axes.T
    return prior @ inverse_root((precision + np.diag(hyperprior))[None])[0].T


def _pooling(parameters: Parameters, name: str) -> Pooling:
    """With a value for each entry of a column's part. Crowded levels get narrower priors."""
    (p, width), (sd, average, average_sd) = getattr(parameters, name).shape, _POOLING[name]
    narrowing = 1 + levels.crowding(parameters.model, parameters.n_rows, p, width)
    return Pooling(sd / narrowing, np.full(width, average), average_sd / narrowing)


def pooled_field(parameters: Parameters, field: str) -> Array:
    """One field of ``Pooling``, for each entry of ``COLUMN_PARTS`` after theta."""
    return np.hstack([getattr(_pooling(parameters, name), field) for name in COLUMN_PARTS[1:]])


def typical_log_process(timeline: Timeline) -> Array:
    reach = max(timeline.span / _RANGES_IN_SPAN, _SHORTEST_RANGE)
    return np.array(
        [_LOG_PATH_SD, np.log(reach), _LOG_STEADYING] + [_LOG_PATH_SD] * timeline.has_seasons
    )


def _shared_priors(parameters: Parameters) -> dict[str, tuple[Array | float, float]]:
    """The mean and the precision of each of ``SHARED_PARTS``, where ``TimePrior`` has none."""
    model = parameters.model
    process = typical_log_process(model.timeline) if model.timeline else 0.0
    return {
        "cell_coef": (0.0, model.bayesian * _CELL_COEF_SD**-2),
        "cell_presence_coef": (0.0, _AVERAGE_SD**-2),
        "mark_coef": (0.0, 0.0),
        "noise_logit": (0.0, _NOISE_LOGIT_SD**-2),
        "log_process": (process, _LOG_PROCESS_SD**-2),
    }


def shared_precision(parameters: Parameters, names: tuple[str, ...] = SHARED_PARTS) -> Array:
    """The prior precision of some of ``SHARED_PARTS``, side by side."""
    priors = _shared_priors(parameters)
    return np.repeat([priors[n][1] for n in names], [getattr(parameters, n).size for n in names])


def family_root(parameters: Parameters, information: Parts) -> Array:
    """A root of the covariance of ``FAMILY_PARTS``, end to end, from each entry's information."""
    p, roots = len(parameters.theta), [np.empty((0, 0))]
    for name in filter(information.__contains__, FAMILY_PARTS):
        if name in _POOLING:
            priors = np.column_stack(_pooling(parameters, name))
            for series, (sd, _, average_sd) in zip(information[name].T, priors, strict=True):
                prior = (np.eye(p) - 1 / p) / sd**2 + (p * average_sd) ** -2
                roots.append(covariance_root(prior + np.diag(series)))
        else:
            roots.append(
                np.diag((information[name] + shared_precision(parameters, (name,))) ** -0.5)
            )
    return block_diag(*roots)


def log_prior(parameters: Parameters) -> tuple[float, Parts]:
    """The expected log prior, and its gradient in each part that the model has."""
    p, of_theta = len(parameters.theta), _over_time if parameters.time_prior else _pooled
    value, gradient = of_theta(parameters)
    for name in _POOLING:
        if (part := getattr(parameters, name)).size:
            sd, centre, centre_sd = _pooling(parameters, name)
            average = part.sum(axis=0) / p
            spread, drift = (part - average) / sd, (average - centre) / centre_sd
            value -= (np.vdot(spread, spread) + drift @ drift) / 2
            gradient[name] = -spread / sd - drift / (centre_sd * p)
    if parameters.model.fits_ceiling:
        of_headroom, slopes = _headroom_prior(parameters)
        value, gradient["log_ceiling"] = value + of_headroom, gradient["log_ceiling"] + slopes
    for name, (mean, precision) in _shared_priors(parameters).items():
        if (part := getattr(parameters, name)).size and name not in gradient:
            gradient[name] = precision * (mean - part)
            value += gradient[name] @ (part - mean) / 2
    return value, gradient


def _headroom_prior(parameters: Parameters) -> tuple[float, Array]:
    """Keeps each ceiling above its column's usual rate, and gives the gradient of that, (p, 1).

    A ceiling below it would flatten the whole column. Coefficients many times too large would then
    fit as well, and their prior would gain about a nat each from seeming narrower.
    """
    excess = KNEE * (parameters.log_usual_rates - parameters.log_ceilings)
    weight = 2 * max(parameters.d - 1, 0)
    return -weight * np.logaddexp(0, excess).sum(), weight * KNEE * expit(excess)[:, None]


def _pooled(parameters: Parameters) -> tuple[float, Parts]:
    average, scatter = theta_summary(parameters)
    prior = theta_prior(average, scatter, parameters)
    pull = (average - parameters.theta) @ prior.precision
    return prior.value, {"theta": prior.average_gradient / len(parameters.theta) + pull}


def _over_time(parameters: Parameters) -> tuple[float, Parts]:
    pull, level = -parameters.times.precision @ parameters.coefficients, parameters.loadings[:, 0]
    gradient, ratio = parameters.split(pull, LINEAR_PARTS), TYPICAL_LEVEL_SD / level.mean()
    value = pull @ parameters.coefficients / 2 + 2 * np.log(ratio) - ratio**2 + 1
    gradient["theta"][:, parameters.d] += 2 * (ratio**2 - 1) / level.sum()
    return value, gradient


def unmoved_terms(parameters: Parameters) -> float:
    """The ELBO's terms that no gradient step changes, such as the columns' entropies."""
    if parameters.time_prior:
        return parameters.time_prior.constant
    total = -2 * np.log1p(np.square(parameters.attendance.effect / ATTENDANCE_SCALE).sum())
    if parameters.model.bayesian:
        total -= 2 * np.log(diagonals(parameters.precision_roots)).sum()
        total += parameters.theta.size
    if parameters.model.fits_ceiling:
        ratios = parameters.ceiling_variance / CEILING_SD**2
        total += (np.log(ratios) - ratios + 1).sum()
    return float(total) / 2
