"""One bulk sample, fitted: its shares, what blurs them, and whether to believe them."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dasum

from ..._core.types import Array
from .._model.counting import CountingLikelihood, pseudocount, shallowness, without_crumbs
from .._model.exact import ExactLikelihood
from .._model.likelihood import Likelihood
from .._model.platform import PlatformLikelihood
from .._model.signature import Signature
from .._model.unknown import OpenLikelihood
from .._solver.search import solve
from .._solver.slsqp import ridged_information
from .plan import Plan
from .resemblance import r2_and_correlation

DIAGNOSTICS = ("n_markers", "log_likelihood", "misfit", "r2", "noise")
# The correlation with its fit that a sample should have if all its genes were detected.
_RESEMBLANCE = 0.55
# Fewer detected genes than this cannot show that it has less.
_LEAST_DETECTED = 30


class Sample:
    """One row of values on the plan's genes, fitted. Its NaN genes are marginalised out."""

    def __init__(self, plan: Plan, values: Array, measured: Array, likelihood: Likelihood) -> None:
        self.plan, self.values, self.measured, self.likelihood = plan, values, measured, likelihood
        self.point, self.converged = solve(likelihood, plan.stopping)
        self.composition = likelihood.composition(self.point)
        self.amounts, self.unit = self.composition.amounts, self.composition.unit
        self.shares = self.shares_if(self.composition.known)

    def shares_if(self, known: float) -> Array:
        """Each fitted type's share, if the known ones seemed to make up this much."""
        calibration = self.plan.calibration
        weights = self.amounts * calibration.yields
        if self.plan.unknown:
            known = min(known / calibration.baseline, 1)
            weights = np.append(known / dasum(weights) * weights, 1 - known)
        weights *= calibration.factors
        return weights / dasum(weights)

    def proportions(self) -> Array:
        """The shares of the reported types."""
        return np.minimum(self.plan.members.dot(self.shares), 1.0)

    def known(self) -> Array:
        """The share that the known types seem to have, which can exceed one."""
        return np.array([self.composition.known])

    def diagnostics(self) -> Array:
        """The values of ``DIAGNOSTICS``."""
        likelihood, point = self.likelihood, self.point
        fit = likelihood.log_likelihood(point), point.misfit, self.r2, likelihood.bias(point)
        return np.array([likelihood.n_genes, *fit])

    @cached_property
    def r2(self) -> float:
        return r2_and_correlation(self.likelihood.y, self.point.mean)[0]

    def is_unexplained(self) -> bool:
        """Whether no mixture of the types resembles the sample, on markers and probes together."""
        if self.plan.unknown:  # its unknown share says so
            return False
        values = self.values.take(self.plan.panel.checked)
        fitted = (self.unit * self.amounts).dot(self.plan.panel.checked_means)
        if math.isnan(dasum(values)):
            values, fitted = values[~np.isnan(values)], fitted[~np.isnan(values)]
        if (n_detected := np.count_nonzero(values)) < _LEAST_DETECTED:
            return False
        least = _RESEMBLANCE * math.sqrt(n_detected / len(values))
        return r2_and_correlation(values, fitted)[1] < least

    @cached_property
    def amount_covariance(self) -> Array:
        """Of the known types' amounts, with all else refitted that is not noise at a bound."""
        likelihood, x, n_known = self.likelihood, self.point.x, len(self.amounts)
        information = ridged_information(likelihood, self.point)
        if not likelihood.fit_scale:  # the amounts cannot change their sum
            amounts = information[:n_known, :n_known]
            amounts += amounts.trace()
        is_free = (likelihood.lower < x) & (x < likelihood.upper)
        is_free[: likelihood.n_types] = True
        covariance = np.linalg.inv(information[is_free][:, is_free])[:n_known, :n_known]
        slopes = self.composition.per_parameter
        return (covariance * slopes).T * slopes

    @cached_property
    def per_amount(self) -> Array:
        """What converts each known type's amount to its share."""
        calibration, n_known = self.plan.calibration, len(self.amounts)
        yields = calibration.yields * calibration.factors[:n_known]
        return yields * self.shares[:n_known].sum() / self.amounts.dot(yields)

    def errors(self, members: Array) -> Array:
        """The standard error of each sum of shares, by the likelihood and without its bounds."""
        members, shares = members[:, : len(self.amounts)], self.shares[: len(self.amounts)]
        slopes = (members - (members @ shares / shares.sum())[:, None]) * self.per_amount
        return np.sqrt(np.abs(np.vecdot(slopes @ self.amount_covariance, slopes)))


def fits(
    plan: Plan, values: Array, signature_on: Callable[[bytes], Signature], weight: float
) -> Iterator[tuple[float, Sample]]:
    """A row's fit, or two that share ``weight`` if it lies between deep data and shallow counts.

    ``signature_on`` gives the panel's signature on the markers that a mask keeps.
    """
    panel, y = plan.panel, values.take(plan.panel.markers)
    measured = ~np.isnan(y)
    y, signature = y[measured], signature_on(measured.tobytes())
    if not plan.fit_noise:
        yield weight, Sample(plan, values, measured, ExactLikelihood(signature, y, plan.fit_scale))
        return

    added = pseudocount(y) if plan.fit_scale else 0.0
    counts = y - added if added else y
    shallow, step = (0.0, 0.0) if plan.unknown or signature.has_negatives else shallowness(counts)
    likelihood: Likelihood
    if shallow > 0:
        likelihood = CountingLikelihood(
            signature, without_crumbs(counts, step), plan.fit_scale, step
        )
        yield (
            weight * shallow,
            Sample(plan, without_crumbs(values - added, step), measured, likelihood),
        )
    if shallow < 1:
        floor = panel.probes.background(values) if plan.fit_scale else 0.0
        if floor and (y > floor).any():
            values, y = values - floor, y - floor
        if panel.marker_weights is None:
            likelihood = PlatformLikelihood(signature, y, plan.fit_scale)
        else:
            every = panel.checked_means, values.take(panel.checked)
            likelihood = OpenLikelihood(signature, y, panel.marker_weights[measured], *every)
        yield weight * (1 - shallow), Sample(plan, values, measured, likelihood)
