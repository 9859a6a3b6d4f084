"""What one sample's likelihood says: proportions, intervals, tests and profiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logit

from ..._core.threads import single_threaded_blas
from ..._core.types import Array
from .._model.likelihood import NOISE_LOWER, Objective, Signature
from .._model.stacks import total
from .._solver.batch import solve_together
from .._solver.convergence import Settings
from .._solver.slsqp import Optimum, descend, optimum_at, solve
from .._solver.start import with_noise

DIAGNOSTICS = ("converged", "n_markers", "log_likelihood", "misfit", "r2", "noise")
_PLATFORM_EVIDENCE = stats.chi2.isf(0.001, 2)


@dataclass(frozen=True)
class Model:
    """Everything that a worker needs to analyse a sample."""

    signature: Signature
    settings: Settings
    yields: Array  # converts each type's amount to the unit that is reported
    size_errors: Array
    size_spreads: Array
    marker_bias: float
    selected: bool  # whether the markers were picked from more genes, by the same rows

    def proportions(self, amounts: Array) -> Array:
        weighted = amounts * self.yields
        return weighted / total(weighted)


def estimate(model: Model, samples: Array) -> tuple[Array, Array]:
    """The samples' proportions, and whether each converged."""
    converged = np.ones(len(samples), bool)
    with single_threaded_blas():
        optima = solve_together(model.signature, samples, model.settings)
        amounts = optima[:, : len(model.yields)]
        for i in np.flatnonzero(np.isnan(amounts[:, 0])):
            sample = Sample(model, samples[i], optima[i])
            amounts[i], converged[i] = sample.amounts, sample.converged
    return model.proportions(amounts), converged


def analyse(model: Model, samples: Array, task: Callable[["Sample"], Array]) -> tuple[Array, Array]:
    """Each sample's result of ``task``, and whether all the fits behind it converged."""
    results, converged = [], []
    with single_threaded_blas():
        optima = solve_together(model.signature, samples, model.settings)
        for y, x in zip(samples, optima, strict=True):
            sample = Sample(model, y, x)
            results.append(task(sample))
            converged.append(sample.converged)
    return np.array(results), np.array(converged)


class Sample:
    """One fitted bulk profile. Its NaN genes are marginalised out.

    ``x`` is its optimum, or NaN if that is still to be found.
    """

    def __init__(self, model: Model, y: Array, x: Array) -> None:
        self.model, settings = model, model.settings
        self.measured = np.flatnonzero(~np.isnan(y))
        self.objective = Objective(
            model.signature.take(self.measured),
            y[self.measured],
            fit_scale=settings.fit_scale,
            fit_noise=settings.fit_noise,
        )
        self.n_types = self.objective.n_types
        is_solved = not np.isnan(x).any()
        self.best = optimum_at(self.objective, x) if is_solved else solve(self.objective, settings)
        self.converged = self.best.converged
        self.amounts = self.best.x[: self.n_types]
        self.spread = self.best.x[self.n_types + 1] if settings.fit_noise else 1.0

    def proportions(self) -> Array:
        return self.model.proportions(self.amounts)

    def diagnostics(self) -> Array:
        """The values of ``DIAGNOSTICS``."""
        objective, point = self.objective, self.objective.at(self.best.x)
        values = [
            self.converged,
            self._n_genes,
            -self.best.value - self._n_genes * np.log(objective.unit.item()),
            point.distance.item() / self._n_genes,
            _variance_explained(objective.y, point.mean),
            np.sqrt(self.best.x[self.n_types]) if objective.fit_noise else 0.0,
        ]
        return np.array(values)

    def profiles(self, signature: Signature, markers: Array) -> Array:
        """Each type's most probable expression on ``signature``, of which we saw ``markers``."""
        pull = np.zeros(signature.means.shape[1])
        pull[markers[self.measured]] = self.objective.at(self.best.x).pull
        shifts = self.spread * signature.covariances.times(pull)
        shifts += self.objective.fit_noise * signature.mean_errors * pull
        return signature.means + self.amounts[:, None] * shifts

    def absence(self) -> Array:
        """Each type's likelihood-ratio statistic for being absent, and its p-value."""
        null = np.minimum(self._leaks(), self.proportions())
        statistics = np.array([self._deviance(j, share) for j, share in enumerate(null)])
        if self.objective.fit_noise:
            tails = stats.f.sf(
                self._degrees * np.expm1(statistics / self._n_genes), 1, self._degrees
            )
        else:
            tails = stats.chi2.sf(statistics, 1)
        # Under absence, half of all samples estimate exactly zero.
        return np.array([statistics, np.where(statistics > 0, tails / 2, 1.0)])

    def interval(self, level: float) -> Array:
        """Profile-likelihood bounds, widened by the errors that shift a whole type."""
        critical = stats.chi2.ppf(level, 1)
        if self.objective.fit_noise:  # as in a linear model whose variance is estimated
            ratio = stats.f.ppf(level, 1, self._degrees) / self._degrees
            critical = self._n_genes * np.log1p(ratio)
        bounds = [[self._bound(j, end, critical) for j in range(self.n_types)] for end in (0, 1)]
        lower, upper = self._widen(np.array(bounds), stats.norm.isf((1 - level) / 2))
        return np.array([np.clip(bounds[0] - self._leaks(), 0, lower), upper])

    def _leaks(self) -> Array:
        """The share that each type can seem to have when it is absent.

        A marker is picked where the other types happened to be low, so they are really higher,
        and that passes for the marked type. This is the effect of one standard error.
        """
        if not (self.model.selected and self.objective.fit_noise):
            return np.zeros(self.n_types)
        signature, point = self.objective.signature, self.objective.at(self.best.x)
        errors = self.amounts[:, None] ** 2 * signature.mean_errors
        shares = signature.means / signature.magnitudes.sum(axis=1, keepdims=True)
        marks = shares.argmax(axis=0) == np.arange(self.n_types)[:, None]
        shifts = marks * np.sqrt(np.maximum(errors.sum(axis=0) - errors, 0))
        covariance = self.best.covariance[: self.n_types, : self.n_types]
        gains = (point.covariance.solve(shifts) @ signature.means.T @ covariance).diagonal()
        return np.clip(gains * self.model.yields / (self.amounts @ self.model.yields), 0, 1)

    @property
    def _n_genes(self) -> int:
        return len(self.measured)

    @property
    def _degrees(self) -> int:
        return max(self._n_genes - self.n_types + (not self.objective.fit_scale), 1)

    def _bound(self, j: int, end: int, critical: float) -> float:
        """The share of type ``j``, on the way to ``end``, where the deviance is ``critical``."""
        inner = self.proportions()[j]
        known = {inner: -np.sqrt(critical)}

        # The deviance's root is close to linear, which a secant method solves in a few steps.
        def excess(share: float) -> float:
            if share not in known:
                known[share] = np.sqrt(min(self._deviance(j, share), 1e12)) - np.sqrt(critical)
            return known[share]

        step = max(1.1 * np.sqrt(critical) * self._standard_error(j), 1e-9)
        while inner != end:
            outer = float(np.clip(inner + (step if end else -step), 0, 1))
            if excess(outer) > 0:
                tolerance = 3e-3 * step if self.objective.fit_noise else 1e-8
                return brentq(excess, inner, outer, xtol=tolerance)
            inner, step = outer, 2 * step
        return end

    def _contrast(self, j: int, share: float) -> Array:
        """The row whose product with the parameters is zero where type ``j`` has that share."""
        row = np.zeros(len(self.best.x))
        row[: self.n_types] = self.model.yields * ((np.arange(self.n_types) == j) - share)
        return row

    def _standard_error(self, j: int) -> float:
        row = self._contrast(j, self.proportions()[j])
        return np.sqrt(abs(row @ self.best.covariance @ row)) / (self.amounts @ self.model.yields)

    def _deviance(self, j: int, share: float) -> float:
        """Twice the log-likelihood lost by giving type ``j`` that share."""
        if share == self.proportions()[j]:
            return 0.0
        is_j = np.arange(self.n_types) == j
        row = self._contrast(j, share)
        held = np.eye(self.n_types, len(row))[~is_j] if share == 1 else row[None]

        # Start where a quadratic likelihood would go, made feasible.
        direction = self.best.covariance @ row
        guess = self.best.x - direction * (row @ self.best.x) / (row @ direction + 1e-300)
        others = np.maximum(guess[: self.n_types], 1e-3 * self.amounts + 1e-12) * ~is_j
        amounts = (1 - share) * others / (others @ self.model.yields)
        amounts[j] = share / self.model.yields[j]
        amounts *= self.amounts.sum() / amounts.sum()

        starts = [np.concatenate([amounts, self.best.x[self.n_types :]])]
        if self.objective.fit_noise:  # far from the optimum, the noise is larger too
            starts.append(with_noise(self.objective, amounts))
        found = self._refit(min(starts, key=self.objective.value), held)
        return max(2 * (found.value - self.best.value), 0.0)

    def _refit(self, start: Array, held: Array) -> Optimum:
        # The log-likelihood is flat at its maximum, so its value needs only a rough position.
        settings = replace(self.model.settings, tol=np.sqrt(self.model.settings.tol) / 10)
        found = descend(self.objective, start, settings, held)
        # Far beyond every critical value, the exact loss no longer matters.
        self.converged &= found.converged or found.value > self.best.value + 50
        return found

    def _widen(self, bounds: Array, z: float) -> Array:
        """Add, on the logit scale, the error of each type's amount that no gene can reveal."""
        model, shares = self.model, self.proportions()
        variances = model.size_errors + min(self.spread, 1) * model.size_spreads
        variances = variances + model.marker_bias**2 * self._platform_weight
        inside = (shares > 0) & (shares < 1) & variances.any()
        for j in np.flatnonzero(inside):
            rivals = np.delete(shares, j) / (1 - shares[j])
            variance = variances[j] + rivals**2 @ np.delete(variances, j)
            centre = logit(shares[j])
            reach = np.hypot(logit(bounds[:, j]) - centre, z * np.sqrt(variance))
            bounds[:, j] = expit(centre + reach * [-1, 1])
        return bounds

    @cached_property
    def _platform_weight(self) -> float:
        """From 0, where the sample fits without platform bias, toward 1 as it clearly does not."""
        if not (self.objective.fit_noise and self.model.marker_bias):
            return 0.0
        platform, tails = self.n_types, self.n_types + 3
        start = with_noise(self.objective, self.amounts, platform=False)
        start[[platform, tails]] = NOISE_LOWER[[0, 3]]
        unbiased = self._refit(start, np.eye(len(start))[[platform, tails]])
        evidence = 2 * (unbiased.value - self.best.value)
        return 1 - _PLATFORM_EVIDENCE / max(evidence, _PLATFORM_EVIDENCE)


def _variance_explained(y: Array, mean: Array) -> float:
    """R² on a scale that is logarithmic above a tenth of the typical value."""
    knee = 0.1 * np.median(np.abs(y[y != 0]))
    observed, fitted = np.arcsinh(y / knee), np.arcsinh(mean / knee)
    return float(1 - ((observed - fitted) ** 2).mean() / (observed.var() + 1e-300))
