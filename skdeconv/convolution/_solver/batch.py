"""Takes many samples to their optima at once, where one at a time would be mostly overhead.

The steps are those of SLSQP on a problem with only bounds, and the test of convergence is the
solver's. A sample that does not pass it in a few rounds is left to NLopt.
"""

from dataclasses import dataclass

import numpy as np

from ..._core.resources import keep_freed_pages
from ..._core.types import Array
from .._model.covariance import Full, LowRank
from .._model.likelihood import NOISE_LOWER, Objective, Signature
from .._model.nnls import bounded_minimum
from .._model.stacks import column, dot, total
from .convergence import (
    EVALS_PER_ROUND,
    LEAST_TOTAL,
    Settings,
    has_many_genes,
    is_local,
    kkt_tolerance,
    ridged_information,
)
from .start import first_start

_ROUNDS = 3
# Samples times genes. Fewer are slowed by Python, and more by the cache.
_STACK_VALUES = 2**15
# The same times parameters and factors, which sets the memory.
_MOST_VALUES = 2**21


def stack_size(signature: Signature, settings: Settings) -> int:
    """The most samples to solve together, or 0 where each is better left to NLopt."""
    n_types, n_genes = signature.means.shape
    covariances = signature.covariances
    if not (settings.fit_noise and settings.fit_scale) or isinstance(covariances, Full):
        return 0
    if not has_many_genes(n_genes, n_types):
        return 0
    n_factors = len(covariances.loadings) if isinstance(covariances, LowRank) else 0
    depth = n_types + len(NOISE_LOWER) + n_factors
    return max(min(_STACK_VALUES, _MOST_VALUES // depth) // n_genes, 1)


def solve_together(signature: Signature, samples: Array, settings: Settings) -> Array:
    """Each sample's optimal parameters, in rows that are NaN where none were reached."""
    n_types = len(signature.means)
    optima = np.full((len(samples), n_types + len(NOISE_LOWER)), np.nan)
    if not (size := stack_size(signature, settings)):
        return optima
    keep_freed_pages()
    eligible = np.flatnonzero(has_many_genes(np.isfinite(samples).sum(axis=1), n_types))
    for first in range(0, len(eligible), size):
        pending = eligible[first : first + size]
        objective = Objective(signature, samples[pending, None], fit_scale=True, fit_noise=True)
        x = first_start(objective)
        for budget in range(settings.max_evals, 0, -EVALS_PER_ROUND)[:_ROUNDS]:
            x, done = _round(objective, x, settings.tol, min(EVALS_PER_ROUND, budget))
            optima[pending[done]] = x[done, 0]
            if done.all():
                break
            pending, objective, x = pending[~done], objective.take(~done), x[~done]
    return optima


def _round(objective: Objective, start: Array, tol: float, max_evals: int) -> tuple[Array, Array]:
    """Where each sample gets to with the information at ``start``, and whether it converged."""
    point = objective.evaluate(start)
    information = ridged_information(point)
    covariance = np.linalg.inv(information)
    tolerance = kkt_tolerance(tol, point.amounts, covariance)
    search = _Search(start, point.value, point.gradient, information, np.ones_like(tolerance))

    ends, converged = start.copy(), np.zeros(len(start), bool)
    active, part = np.arange(len(start)), objective
    for n_evals in range(1, max_evals + 1):
        target, residual = search.aim(objective)
        done = (dot(residual @ covariance[active], residual) < tolerance[active] ** 2).ravel()
        ends[active], converged[active] = search.x, done
        if done.all() or n_evals == max_evals:
            break
        if done.any():
            active, part = active[~done], part.take(~done)
            search, target = search.take(~done), target[~done]
        search.step_toward(target, part)
    return ends, converged & is_local(objective, ends - start, information).ravel()


@dataclass
class _Search:
    """The state of a quasi-Newton search, for each sample of a stack."""

    x: Array
    value: Array
    gradient: Array
    hessian: Array
    reach: Array  # the share of its next step that a sample takes

    def take(self, samples: Array) -> "_Search":
        return _Search(*(array[samples] for array in vars(self).values()))

    def aim(self, objective: Objective) -> tuple[Array, Array]:
        """The quadratic model's minimum within the bounds, and the gradient that drives to it.

        That is the gradient less what the touching bounds hold back.
        """
        lower, upper = objective.lower, objective.upper
        down, up = lower - self.x, upper - self.x
        step = bounded_minimum(self.hessian, self.gradient, down, up)
        target = np.where(step == down, lower, np.where(step == up, upper, self.x + step))
        touching = (down == 0) | (up == 0)
        return target, np.where(touching, -step @ self.hessian, self.gradient)

    def step_toward(self, target: Array, objective: Objective) -> None:
        """Evaluate one point. Move there if it is better, and else try a shorter step next."""
        x = np.where(self.reach == 1, target, self.x + self.reach * (target - self.x))
        with np.errstate(all="ignore"):
            point = objective.evaluate(x)
            gradient = point.gradient
            step, gain = x - self.x, point.value - self.value
            slope = dot(step, self.gradient)
            better = (gain <= 0.1 * slope) & (total(point.amounts) > LEAST_TOTAL)
            better &= np.isfinite(total(gradient))
            updated = _bfgs_update(self.hessian, step, gradient - self.gradient)
            shrink = np.fmin(np.fmax(slope / (2 * (slope - gain)), 0.1), 0.5)
        self.reach = np.where(better, 1.0, self.reach * shrink)
        self.hessian = np.where(better, updated, self.hessian)
        self.x, self.value = np.where(better, x, self.x), np.where(better, point.value, self.value)
        self.gradient = np.where(better, gradient, self.gradient)


def _bfgs_update(hessian: Array, step: Array, change: Array) -> Array:
    """With Powell's damping, which keeps it positive definite."""
    expected = step @ hessian
    modelled, found = dot(step, expected), dot(step, change)
    trust = np.where(found < 0.2 * modelled, 0.8 * modelled / (modelled - found), 1)
    change = trust * change + (1 - trust) * expected
    gained = column(change) * (change / dot(step, change))
    lost = column(expected) * (expected / modelled)
    return np.where(modelled > 0, hessian + gained - lost, hessian)
