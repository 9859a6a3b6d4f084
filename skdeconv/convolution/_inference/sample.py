"""One bulk sample, fitted: its shares, what blurs them, and whether to believe them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from ..._core.types import Array
from .._model.counting import CountingLikelihood, is_shallow
from .._model.likelihood import ExactLikelihood, Likelihood
from .._model.platform import PlatformLikelihood
from .._model.signature import Signature
from .._solver.search import solve
from .._solver.slsqp import Optimum, descend, ridged_information
from .._solver.start import start_without_bias
from .plan import Plan
from .resemblance import explained_share, r2_and_correlation

DIAGNOSTICS = ("converged", "n_markers", "log_likelihood", "misfit", "r2", "noise")
# The likelihood ratio that a sample without platform bias passes once in a thousand times.
_PLATFORM_EVIDENCE = chdtri(2, 0.001)
# Far beyond every critical value, a refit's exact loss of log-likelihood no longer matters.
_HOPELESS = 50
# A sample is doubted from this variance of its genes' log bias, or this misfit in the exact model.
_NOISY, _MISFIT = 0.25, 2
# It is then unexplained below this correlation with its fit, or this explained share of its RNA.
_UNEXPLAINED = 0.25
# Fewer detected markers than this cannot show it.
_LEAST_DETECTED = 30


class Sample:
    """One row of values on the plan's genes, fitted. Its NaN genes are marginalised out.

    ``signature_on`` gives the panel's signature on the markers that a mask keeps.
    """

    def __init__(self, plan: Plan, values: Array, signature_on: Callable[[bytes], Signature]):
        self.panel, self.options, self.report = plan
        self.has_false_zeros = False
        if self.options.fit_noise and self.options.fit_scale:
            values = self._cleaned(values)
        self.values, y = values, values[self.panel.markers]
        self.measured = ~np.isnan(y)
        self.likelihood = self._likelihood(signature_on(self.measured.tobytes()), y[self.measured])
        self.point, self.converged = solve(self.likelihood, self.options.stopping)
        self.noise = self.likelihood.noise(self.point.x)
        # In the units of the reference, into which ``unit`` converts the sample.
        self.amounts, self.unit = self._amounts()
        weights = self._weights() * self.report.factors
        self.total = sum(weights.tolist())
        self.shares = weights / self.total

    def _cleaned(self, values: Array) -> Array:
        if self.panel.probes.has_false_zeros(values):
            values, self.has_false_zeros = np.where(values == 0, np.nan, values), True
        background = self.panel.probes.background(values)
        has_signal = background and (values[self.panel.markers] > background).any()
        return values - background if has_signal else values

    def _likelihood(self, signature: Signature, y: Array) -> Likelihood:
        if not self.options.fit_noise:
            return ExactLikelihood(signature, y, self.options.fit_scale)
        kind = CountingLikelihood if is_shallow(y) else PlatformLikelihood
        return kind(signature, y, self.options.fit_scale)

    def _amounts(self) -> tuple[Array, float]:
        return self.point.x[: self.likelihood.n_types], self.likelihood.unit

    def _weights(self) -> Array:
        """Each fitted type's cells or RNA, before calibration."""
        return self.amounts * self.report.yields

    def proportions(self) -> Array:
        """The shares of the reported types."""
        return np.minimum(self.report.members.dot(self.shares), 1.0)

    def diagnostics(self) -> Array:
        """The values of ``DIAGNOSTICS``."""
        likelihood = self.likelihood
        is_density = not isinstance(likelihood, CountingLikelihood)
        value = self.point.value + is_density * likelihood.n_genes * np.log(likelihood.unit)
        noise = self.noise.get("scale", np.sqrt(self.noise.get("platform", 0.0)))
        misfit = self.point.misfit
        return np.array([self.converged, likelihood.n_genes, -value, misfit, self.r2, noise])

    @cached_property
    def r2(self) -> float:
        return r2_and_correlation(self.likelihood.y, self.point.mean)[0]

    def is_unexplained(self) -> bool:
        """Whether no mixture of the types resembles the sample."""
        likelihood = self.likelihood
        is_noisy = self.noise["platform"] > _NOISY if self.noise else self.point.misfit > _MISFIT
        if not is_noisy or np.count_nonzero(likelihood.y) < _LEAST_DETECTED:
            return False
        # What fitting the types to pure noise would reach, and two standard errors more.
        chance = (likelihood.n_types**0.5 + 2) / likelihood.n_genes**0.5
        if r2_and_correlation(likelihood.y, self.point.mean)[1] <= max(_UNEXPLAINED, chance):
            return True
        if isinstance(likelihood, CountingLikelihood):  # zeros would distort the square roots
            return False
        mixture = (self.unit * self.amounts).dot(self.panel.means)
        return explained_share(self.values, mixture, self.panel.probes.positions) < _UNEXPLAINED

    def refit(self, start: Array, held: Array) -> Optimum:
        """The optimum that keeps ``held @ x`` as it is at ``start``."""
        stopping = self.options.stopping
        # The log-likelihood is flat at its maximum, so its value needs only a rough position.
        rough = stopping._replace(tol=np.sqrt(stopping.tol) / 10)
        found = descend(self.likelihood, start, rough, held)
        self.converged &= found.converged or found.point.value > self.point.value + _HOPELESS
        return found

    @cached_property
    def _amount_information(self) -> Array:
        """The information in the amounts, with the noise that is not at a bound refitted."""
        likelihood, x = self.likelihood, self.point.x
        information, n_types = ridged_information(likelihood, self.point), likelihood.n_types
        free = n_types + np.flatnonzero(((likelihood.lower < x) & (x < likelihood.upper))[n_types:])
        return marginal_information(information, n_types, free)

    def quadratic(self) -> tuple[Array, Array]:
        """The negative log-likelihood's gradient and curvature in ``shares``, at its minimum."""
        per_share = self.total / (self.report.yields * self.report.factors)
        gradient = self.point.gradient[: len(per_share)] * (self.shares == 0)
        information = self._amount_information
        if not self.options.fit_scale:  # the amounts cannot change their sum
            information = information + np.trace(information)
            gradient = 0 * gradient
        return np.maximum(gradient, 0) * per_share, information * np.outer(per_share, per_share)

    def size_variances(self) -> Array:
        """The variance of each log share that comes from the sizes of its cells."""
        sizes = self.report.sizes
        return sizes.errors + min(self.noise.get("spread", 1.0), 1) * sizes.spreads

    def platform_weight(self) -> float:
        """From 0, where the sample fits without platform bias, toward 1 as it clearly does not."""
        if not self.options.fit_noise:
            return 0.0
        names = [None] * self.likelihood.n_types + list(self.noise)
        held = np.eye(len(names))[[name in ("platform", "tails") for name in names]]
        unbiased = self.refit(start_without_bias(self.likelihood, self.amounts), held)
        evidence = 2 * (unbiased.point.value - self.point.value)
        return 1 - _PLATFORM_EVIDENCE / max(evidence, _PLATFORM_EVIDENCE)

    def leaks(self) -> Array:
        """The share that each type can seem to have when it is absent.

        A marker is picked where the other types happened to be low, so they are really higher,
        and that passes for the marked type. This is the effect of one standard error.
        """
        if not (self.panel.is_selected and self.options.fit_noise):
            return 0 * self.shares
        signature = self.likelihood.signature
        errors = self.amounts[:, None] ** 2 * signature.mean_errors
        profiles = signature.means / (np.abs(signature.means).sum(axis=1, keepdims=True) + 1e-300)
        marks = profiles.argmax(axis=0) == np.arange(len(profiles))[:, None]
        shifts = marks * np.sqrt(np.maximum(errors.sum(axis=0) - errors, 0))
        pulls = signature.means @ self.likelihood.weigh(self.point, shifts).T
        gains = np.linalg.solve(self._amount_information, pulls).diagonal()
        return np.clip(gains * self.report.yields * self.report.factors / self.total, 0, 1)


def marginal_information(information: Array, n_kept: int, refitted: Array) -> Array:
    """The information in the first parameters, if some of the others are unknown too."""
    cross = information[refitted, :n_kept]
    shift = np.linalg.solve(information[np.ix_(refitted, refitted)], cross)
    return information[:n_kept, :n_kept] - cross.T @ shift
