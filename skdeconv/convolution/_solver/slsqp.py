"""Maximises one sample's likelihood with NLopt's SLSQP, which reaches exact zeros."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import nnls

from ..._core.optimize import minimize
from ..._core.types import Array
from .._model.likelihood import Objective
from .convergence import (
    EVALS_PER_ROUND,
    LEAST_TOTAL,
    Settings,
    has_many_genes,
    is_local,
    kkt_tolerance,
    largest_error,
    ridged_information,
)
from .start import first_start, other_starts

# In standard errors, the unit of the whitened coordinates.
_TOUCHING = 1e-7


@dataclass(frozen=True)
class Optimum:
    """A local minimum of the objective, with the approximate covariance of its parameters."""

    x: Array
    value: float
    covariance: Array
    n_evals: int
    converged: bool


def solve(objective: Objective, settings: Settings) -> Optimum:
    """Find the best optimum, from several starts where the likelihood may have several."""
    best = descend(objective, first_start(objective), settings)
    if best.converged and _is_sharp(objective, best):
        return best
    for start in other_starts(objective):
        found = descend(objective, start, settings)
        # Between two that tie up to rounding, prefer one that converged, and then the earlier.
        margin = 1e-6 if found.converged and not best.converged else -1e-6
        if found.value < best.value + margin:
            best = found
    return best


def optimum_at(objective: Objective, x: Array) -> Optimum:
    """Describe a point that is known to have converged."""
    covariance = _Round(objective, x, np.empty((0, len(x)))).covariance
    return Optimum(x, objective.value(x), covariance, 0, True)


def _is_sharp(objective: Objective, optimum: Optimum) -> bool:
    """Whether the means fit and pin the amounts down.

    Rival optima come from the covariance's dependence on the amounts, and need either slack in
    the means or a misfit that a larger variance could excuse.
    """
    if not has_many_genes(objective.n_genes, objective.n_types):
        return False
    if objective.fit_noise:  # the fitted noise absorbs misfit, and the start is a robust fit
        return True
    fits = objective.at(optimum.x).distance < objective.n_genes + 4 * np.sqrt(2 * objective.n_genes)
    return bool(fits & (largest_error(optimum.x, optimum.covariance) < 0.03))


def descend(
    objective: Objective, start: Array, settings: Settings, held: Array | None = None
) -> Optimum:
    """Find the local optimum from ``start``, keeping ``held @ x`` as it is there."""
    held = np.empty((0, len(start))) if held is None else held
    if not objective.fit_scale:
        held = np.vstack([held, np.arange(len(start)) < objective.n_types])
    x, n_evals = start, 0
    while True:
        try:
            this_round = _Round(objective, x, held)
        except np.linalg.LinAlgError:  # singular covariances, on a face of the simplex
            return Optimum(x, np.inf, np.eye(len(x)), n_evals, False)
        limit = min(EVALS_PER_ROUND, settings.max_evals - n_evals)
        found = this_round.run(settings.tol, limit)
        n_evals += found.n_evals
        stayed_near = is_local(objective, found.x - x, this_round.information).item()
        converged = found.converged and stayed_near
        stuck = np.array_equal(found.x, x)
        if converged or stuck or n_evals >= settings.max_evals:
            return Optimum(found.x, found.value, found.covariance, n_evals, converged)
        x = found.x


class _Round:
    """One NLopt run in coordinates ``u`` where the information is the identity.

    The parameters are ``x + basis @ u``. The basis keeps the equalities, and the bounds become
    the linear constraints ``normals @ u <= slack``.
    """

    def __init__(self, objective: Objective, x: Array, held: Array) -> None:
        self.objective, self.x = objective, x
        n_types, self.lower, self.upper = objective.n_types, objective.lower, objective.upper

        # A gross misfit would otherwise give gradients too large for SLSQP's arithmetic.
        self.dispersion = objective.at(x).dispersion.item()
        self.information = ridged_information(objective.at(x))
        whitener = np.linalg.inv(np.linalg.cholesky(self.information).T)
        self.errors = np.linalg.norm(whitener, axis=1)
        self.basis = whitener
        if len(held):
            rows = held @ whitener
            self.basis = whitener @ null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        self.covariance = self.basis @ self.basis.T

        normals = np.vstack([-self.basis, self.basis, -self.basis[:n_types].sum(axis=0)])
        slack = np.concatenate([x - self.lower, self.upper - x, [x[:n_types].sum() - LEAST_TOTAL]])
        lengths = np.linalg.norm(normals, axis=1)
        unheld_lengths = np.concatenate([self.errors, self.errors, [self.errors[:n_types].sum()]])
        reachable = np.isfinite(slack) & (lengths > 1e-9 * unheld_lengths)
        self.normals = normals[reachable] / lengths[reachable, None]
        self.slack = np.maximum(slack[reachable], 0) / lengths[reachable]

    def run(self, tol: float, max_evals: int) -> Optimum:
        if not self.basis.size:
            return Optimum(self.x, self.objective.value(self.x), self.covariance, 1, True)
        tolerance = kkt_tolerance(tol, self.x[: self.objective.n_types], self.covariance).item()
        found = minimize(
            self._evaluate,
            np.zeros(self.basis.shape[1]),
            is_converged=lambda u, gradient: self._kkt_residual(u, gradient) < tolerance,
            max_evals=max_evals,
            algorithm="slsqp",
            inequalities=(self.normals, self.slack),
        )
        x = self._parameters(found.x)
        return Optimum(
            x, found.value * self.dispersion, self.covariance, found.n_evals, found.converged
        )

    def _parameters(self, u: Array) -> Array:
        if not u.any():
            return self.x
        x = np.minimum(self.x + self.basis @ u, self.upper)
        return np.where(x - self.lower < 1e-2 * _TOUCHING * self.errors, self.lower, x)

    def _evaluate(self, u: Array) -> tuple[float, Array]:
        value, gradient = self.objective(self._parameters(u))
        return value / self.dispersion, gradient @ self.basis / self.dispersion

    def _kkt_residual(self, u: Array, gradient: Array) -> float:
        """The length of the gradient that the touching constraints do not hold back."""
        touching = self.normals[self.slack - self.normals @ u < _TOUCHING]
        if not len(touching):
            return float(np.linalg.norm(gradient))
        return nnls(touching.T, -gradient, maxiter=100 * len(touching))[1]
