"""Intervals and tests: the likelihood's own uncertainty, and the errors that it cannot see."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from ..._core.types import Array
from .deviance import bound, deviance
from .sample import Sample

# The standard deviation of the log bias that a type's markers share: that of a perfect fit, and
# what each unit of a sample's misfit, √(1 - r2), adds.
_LEAST_BIAS, _BIAS_PER_MISFIT = 0.15, 0.85
# For each such unit, the length of an absolute error that is spread over all the shares.
_ABSOLUTE_ERROR = 0.15
# The part of those variances that is the same in every sample, and that calibration can remove.
_CONSTANT_PART = 2 / 3
# The known types' share errs mostly by the platforms' mismatch. Controls leave this much of that.
_LEFT_BY_CONTROLS = 0.25
_SIDES = np.array([[-1], [1]])


class _Allowances(NamedTuple):
    """Errors that leave no residual. Each has one entry for each reported type."""

    logit_errors: Array  # standard errors that rescale a type, so cannot make an absent one appear
    absolute_errors: Array
    leaks: Array  # see _leaks
    kept: Array  # the share of the likelihood's own standard error that calibration leaves
    least_errors: Array  # those that the calibration's own samples still showed


def interval(sample: Sample, level: float) -> Array:
    """The lower and the upper bound of each reported type."""
    plan, shares, allowances = sample.plan, sample.proportions(), _allowances(sample)
    z = ndtri((1 + level) / 2)
    if plan.fit_noise:  # as in a linear model whose variance is estimated
        reach = stdtrit(_degrees(sample), (1 + level) / 2) * sample.errors(plan.members)
    else:
        reach = [[bound(sample, one, end, z) for one in plan.members] for end in (0, 1)] - shares
    reach = np.hypot(reach * allowances.kept, z * allowances.absolute_errors)
    if plan.unknown:
        known = sample.composition.known * np.exp(_SIDES * z * _known_error(sample, allowances))
        moves = np.array([plan.members @ sample.shares_if(k) for k in known.flat]) - shares
        reach = np.hypot(reach, np.sort(moves, axis=0))
    bounds = np.clip(shares + _SIDES * reach, 0, 1)
    lower_with_leak = bounds[0] - allowances.leaks

    inside = (shares > 0) & (shares < 1) & (allowances.logit_errors > 0)
    centre = logit(shares[inside])
    reach = np.hypot(logit(bounds[:, inside]) - centre, z * allowances.logit_errors[inside])
    bounds[:, inside] = expit(centre + _SIDES * reach)
    least = z * allowances.least_errors
    lower = np.minimum(np.minimum(bounds[0], lower_with_leak), shares - least)
    return np.clip([lower, np.maximum(bounds[1], shares + least)], 0, 1)


def absence(sample: Sample) -> Array:
    """Each reported type's statistic for being absent, a squared z, and its p-value."""
    plan, shares, allowances = sample.plan, sample.proportions(), _allowances(sample)
    excess = np.maximum(shares - allowances.leaks, 0)
    # The standard errors that put zero as far from the estimates as the likelihood does.
    errors = sample.errors(plan.members)
    if not plan.fit_noise:
        for k in np.flatnonzero((shares > 0) & ~plan.members.all(axis=1)):
            errors[k] = shares[k] / (deviance(sample, plan.members[k], 0) ** 0.5 + 1e-100)
    errors = np.hypot(errors * allowances.kept, allowances.absolute_errors)
    if plan.unknown and shares[-1] > 0:
        distance = np.log(plan.calibration.baseline / sample.composition.known)
        errors[-1] = np.hypot(errors[-1], shares[-1] * _known_error(sample, allowances) / distance)
    errors = np.maximum(errors, allowances.least_errors)
    z = np.divide(excess, errors, out=np.where(excess > 0, np.inf, 0), where=errors > 0)
    tails = stdtr(_degrees(sample), -z) if plan.fit_noise else ndtr(-z)
    # Under absence, half of all samples estimate exactly zero.
    return np.array([z * z, np.where(z > 0, tails, 1.0)])


def _known_error(sample: Sample, allowances: _Allowances) -> float:
    """The standard error of the known types' log share."""
    has_controls = sample.plan.calibration.baseline != 1
    left = _LEFT_BY_CONTROLS if has_controls else allowances.kept[-1]
    return left * sample.composition.known_error


def _degrees(sample: Sample) -> int:
    likelihood = sample.likelihood
    return max(likelihood.n_genes - likelihood.n_types + (not likelihood.fit_scale), 1)


def _allowances(sample: Sample) -> _Allowances:
    plan, likelihood, n_types = sample.plan, sample.likelihood, len(sample.shares)
    members, calibration = plan.members, plan.calibration
    is_selected = plan.panel.is_selected and plan.fit_noise and not plan.unknown
    bias, absolute = plan.fit_noise * (plan.marker_bias or 0) ** 2, 0.0
    if is_auto := plan.fit_noise and plan.marker_bias is None:
        misfit = likelihood.systematic(sample.point, min(max(1 - sample.r2, 0), 1))
        bias = _LEAST_BIAS**2 + _BIAS_PER_MISFIT**2 * misfit
        absolute = _ABSOLUTE_ERROR**2 / n_types * misfit

    # What varies between samples remains, and so does the error of the constant part's estimate.
    n_members, varying = members.sum(axis=1), 1 - _CONSTANT_PART
    left = varying + 1 / (1 / _CONSTANT_PART + calibration.n_samples / varying)
    averages = members / n_members[:, None]
    left_in_group, is_part = averages @ left, n_members < n_types
    # A group has the error of one type, as its members mostly pick up each other's signal.
    absolute_errors = np.sqrt(absolute * left_in_group * is_part)

    variances, spread = np.zeros(n_types), min(likelihood.spread(sample.point), 1)
    variances[: len(sample.amounts)] = plan.sizes.errors + spread * plan.sizes.spreads
    if is_auto and is_selected:
        variances += likelihood.signature.overstatement
    # The slope of a group's logit in a type's log amount is that type's part of its own side.
    shares = sample.proportions()[:, None]
    sides = np.where(members, shares, 1 - shares)
    slopes = np.divide(sample.shares, sides, out=np.zeros_like(members), where=sides > 0)
    logit_errors = np.sqrt(np.minimum(slopes, 1) ** 2 @ ((variances + bias) * left))

    kept = np.sqrt(left_in_group) if bias else np.ones(len(members))
    leaks = members @ _leaks(sample) * is_part if is_selected else np.zeros(len(members))
    return _Allowances(logit_errors, absolute_errors, leaks, kept, averages @ calibration.errors)


def _leaks(sample: Sample) -> Array:
    """The share that each type can seem to have when it is absent.

    A marker is picked where the other types happened to be low, so they are really higher, and
    that passes for the marked type. This is the effect of one standard error.
    """
    signature = sample.likelihood.signature
    errors = sample.amounts[:, None] ** 2 * signature.mean_errors
    shifts = signature.marks * np.sqrt(np.maximum(errors.sum(axis=0) - errors, 0))
    pulls = sample.likelihood.weigh(sample.point, shifts) @ signature.means.T
    return np.clip(np.vecdot(sample.amount_covariance, pulls) * sample.per_amount, 0, 1)
