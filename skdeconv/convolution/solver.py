"""Maximises one sample's likelihood with NLopt's SLSQP, which reaches exact zeros."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import nnls

from .._optimize import minimize
from .._typing import Array
from .objective import NOISE_LOWER, NOISE_UPPER, Objective
from .start import first_start, other_starts

# Distances below are in standard errors, the unit of the whitened coordinates.
_TOUCHING = 1e-7
_EVALS_PER_ROUND = 20
# Keeps the proportions defined where no mixture resembles the sample.
_LEAST_TOTAL = 1e-4


@dataclass(frozen=True)
class Settings:
    """What to fit, and how hard to try."""

    fit_scale: bool
    fit_noise: bool
    tol: float
    max_evals: int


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


def _is_sharp(objective: Objective, optimum: Optimum) -> bool:
    """Whether the means fit and pin the amounts down.

    Rival optima come from the covariance's dependence on the amounts, and need either slack in
    the means or a misfit that a larger variance could excuse.
    """
    n_genes = objective.n_genes
    if n_genes <= 5 * objective.n_types:
        return False
    if objective.fit_noise:  # the fitted noise absorbs misfit, and the start is a robust fit
        return True
    fits = objective.at(optimum.x).distance < n_genes + 4 * np.sqrt(2 * n_genes)
    return fits and _largest_error(objective, optimum) < 0.03


def _largest_error(objective: Objective, optimum: "Optimum | _Round") -> float:
    amounts = slice(objective.n_types)
    return np.sqrt(optimum.covariance.diagonal()[amounts].max()) / optimum.x[amounts].sum()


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
        limit = min(_EVALS_PER_ROUND, settings.max_evals - n_evals)
        found = this_round.run(settings.tol, limit)
        n_evals += found.n_evals
        # A round that travelled far was judged in the stale units of its start.
        converged = found.converged and this_round.is_local(found.x)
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
        n_types, size = objective.n_types, len(x)
        self.lower = np.concatenate([np.zeros(n_types), NOISE_LOWER])[:size]
        self.upper = np.concatenate([np.full(n_types, np.inf), NOISE_UPPER])[:size]

        # A gross misfit would otherwise give gradients too large for SLSQP's arithmetic.
        self.dispersion = objective.at(x).dispersion
        self.root = np.linalg.cholesky(self._information()).T
        whitener = np.linalg.inv(self.root)
        self.errors = np.linalg.norm(whitener, axis=1)
        self.basis = whitener
        if len(held):
            rows = held @ whitener
            self.basis = whitener @ null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        self.covariance = self.basis @ self.basis.T

        normals = np.vstack([-self.basis, self.basis, -self.basis[:n_types].sum(axis=0)])
        slack = np.concatenate([x - self.lower, self.upper - x, [x[:n_types].sum() - _LEAST_TOTAL]])
        lengths = np.linalg.norm(normals, axis=1)
        unheld_lengths = np.concatenate([self.errors, self.errors, [self.errors[:n_types].sum()]])
        reachable = np.isfinite(slack) & (lengths > 1e-9 * unheld_lengths)
        self.normals = normals[reachable] / lengths[reachable, None]
        self.slack = np.maximum(slack[reachable], 0) / lengths[reachable]

    def _information(self) -> Array:
        """Fisher's information, plus enough to keep steps finite along flat directions."""
        n_types = self.objective.n_types
        point = self.objective.at(self.x)
        information = point.information()
        diagonal = information.diagonal()
        ridge = np.where(diagonal > 0, 1e-3 * diagonal, 1.0)
        ridge[:n_types] = 1e-12 * diagonal[:n_types] + self.x[:n_types].sum() ** -2
        # A parameter pressed hard against its bound gets a smaller unit, for SLSQP's sake.
        ridge += (point.gradient / self.dispersion) ** 2 / (100 * self.objective.n_genes)
        return information + np.diag(ridge)

    def run(self, tol: float, max_evals: int) -> Optimum:
        if not self.basis.size:
            return Optimum(self.x, self.objective.at(self.x).value, self.covariance, 1, True)
        # Rounding hides a gain much below 1e-6 standard errors.
        tolerance = np.clip(tol / (_largest_error(self.objective, self) + 1e-300), 2e-6, 0.02)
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

    def is_local(self, x: Array) -> bool:
        return bool(np.linalg.norm(self.root @ (x - self.x)) < 2 * np.sqrt(self.objective.n_genes))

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
