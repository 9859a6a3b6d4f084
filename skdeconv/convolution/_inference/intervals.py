"""Intervals and tests: the likelihood's own uncertainty, and the errors that it cannot see."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri, expit, fdtrc, fdtri, logit, ndtri

from ..._core.types import Array
from .deviance import ProfileDeviance, QuadraticDeviance
from .sample import Sample

# For each unit of a sample's misfit, √(1 - r2): the standard deviation of the log bias that a
# type's markers share, and the standard error that any share has, in units of the average share.
_SHARED_BIAS, _ABSOLUTE_ERROR = 0.6, 0.3
# The part of those variances that is the same in every sample, and that calibration can remove.
_CONSTANT_PART = 2 / 3
# A bound is placed to this share of its first step, or absolutely in the exact model.
_ROUGH, _FINE = 1e-3, 1e-8


class _Allowances(NamedTuple):
    """Errors that leave no residual. Each has one entry for each reported type."""

    logit_errors: Array  # standard errors that rescale a type, so cannot make an absent one appear
    absolute_errors: Array
    leaks: Array  # see Sample.leaks
    kept: Array  # the share of the likelihood's own variance that calibration leaves
    least_errors: Array  # those that the calibration's own samples still showed


def interval(sample: Sample, level: float) -> Array:
    """The lower and the upper bound of each reported type."""
    critical, z = chdtri(1, 1 - level), ndtri((1 + level) / 2)
    if sample.options.fit_noise:  # as in a linear model whose variance is estimated
        degrees = _degrees(sample)
        critical = sample.likelihood.n_genes * np.log1p(fdtri(1, degrees, level) / degrees)
    deviance, shares, allowances = _deviance(sample), sample.proportions(), _allowances(sample)
    groups = list(zip(sample.report.members, shares.tolist(), strict=True))
    bounds = np.array([[_bound(deviance, *one, end, critical) for one in groups] for end in (0, 1)])

    sides = np.array([[-1], [1]])
    reach = np.hypot((bounds - shares) * np.sqrt(allowances.kept), z * allowances.absolute_errors)
    bounds = np.clip(shares + sides * reach, 0, 1)
    lower_with_leak = bounds[0] - allowances.leaks
    inside = (shares > 0) & (shares < 1) & (allowances.logit_errors > 0)
    centre = logit(shares[inside])
    reach = np.hypot(logit(bounds[:, inside]) - centre, z * allowances.logit_errors[inside])
    bounds[:, inside] = expit(centre + sides * reach)
    least = z * allowances.least_errors
    lower = np.minimum.reduce([bounds[0], lower_with_leak, shares - least])
    return np.clip([lower, np.maximum(bounds[1], shares + least)], 0, 1)


def absence(sample: Sample) -> Array:
    """Each reported type's likelihood-ratio statistic for being absent, and its p-value."""
    deviance, shares, allowances = _deviance(sample), sample.proportions(), _allowances(sample)
    statistics = np.zeros(len(shares))
    for k in np.flatnonzero(shares > allowances.leaks):
        members, leak = sample.report.members[k], allowances.leaks[k]
        error = allowances.absolute_errors[k]
        statistic = np.inf if members.all() else deviance(members, leak)
        # The statistic is a squared distance over a variance, to which the allowance adds.
        variance = allowances.kept[k] / statistic if statistic else np.inf
        variance += (error / (shares[k] - leak)) ** 2
        variance = max(variance, (allowances.least_errors[k] / shares[k]) ** 2)
        statistics[k] = 1 / variance if variance else np.inf
    if sample.options.fit_noise:
        degrees, per_gene = _degrees(sample), statistics / sample.likelihood.n_genes
        # Past this the p-value is zero anyway, and the exponential would overflow.
        tails = fdtrc(1, degrees, degrees * np.expm1(np.minimum(per_gene, 500)))
    else:
        tails = chdtrc(1, statistics)
    # Under absence, half of all samples estimate exactly zero.
    return np.array([statistics, np.where(statistics > 0, tails / 2, 1.0)])


def _deviance(sample: Sample) -> QuadraticDeviance:
    return (QuadraticDeviance if sample.options.fit_noise else ProfileDeviance)(sample)


def _degrees(sample: Sample) -> int:
    likelihood = sample.likelihood
    return max(likelihood.n_genes - likelihood.n_types + (not likelihood.fit_scale), 1)


def _bound(
    deviance: QuadraticDeviance, members: Array, inner: float, end: int, critical: float
) -> float:
    """The share, on the way from the estimate to ``end``, where the deviance is ``critical``."""
    if members.all():
        return 1.0
    root = critical**0.5
    known = {inner: -root}

    # The deviance's root is close to linear, which a secant method solves in a few steps.
    def excess(share: float) -> float:
        if share not in known:
            known[share] = min(deviance(members, share), 1e12) ** 0.5 - root
        return known[share]

    step = max(1.1 * root * deviance.standard_error(members), _FINE)
    tolerance = _ROUGH * min(step, 1) if deviance.sample.options.fit_noise else _FINE
    while inner != end:
        outer = min(inner + step, 1.0) if end else max(inner - step, 0.0)
        if excess(outer) > 0:
            return brentq(excess, inner, outer, xtol=tolerance)
        inner, step = outer, 2 * step
    return end


def _allowances(sample: Sample) -> _Allowances:
    members, calibration = sample.report.members, sample.report.calibration
    n_types, marker_bias = len(sample.shares), sample.options.marker_bias
    weight = 0.0 if marker_bias == 0 else sample.platform_weight()
    misfit = weight * np.clip(1 - sample.r2, 0, 1)
    if marker_bias is None:
        bias, absolute = _SHARED_BIAS**2 * misfit, (_ABSOLUTE_ERROR / n_types) ** 2 * misfit
    else:
        bias, absolute = weight * marker_bias**2, 0.0

    # What varies between samples remains, and so does the error of the constant part's estimate.
    n_members, varying = members.sum(axis=1), 1 - _CONSTANT_PART
    n_measured = calibration.n_samples if calibration else np.zeros(n_types)
    left = varying + 1 / (1 / _CONSTANT_PART + n_measured / varying)
    left_in_group = members @ left / n_members

    # A group has the error of one type, as its members mostly pick up each other's signal.
    variances = absolute * left_in_group * (n_members < n_types)
    least = members @ calibration.errors / n_members if calibration else np.zeros(len(members))

    # The slope of a group's logit in a type's log amount is that type's part of its own side.
    shares = sample.proportions()[:, None]
    sides = np.where(members, shares, 1 - shares)
    slopes = np.divide(sample.shares, sides, out=np.zeros_like(members), where=sides > 0)
    logit_variances = np.minimum(slopes, 1) ** 2 @ ((sample.size_variances() + bias) * left)
    leaks = members @ sample.leaks() * (n_members < n_types)
    kept = 1 - weight * (1 - left_in_group)
    return _Allowances(np.sqrt(logit_variances), np.sqrt(variances), leaks, kept, least)
