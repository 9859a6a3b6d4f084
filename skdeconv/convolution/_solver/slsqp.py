"""Descends to a local optimum with NLopt's SLSQP, which reaches exact zeros."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._core.compiled import kernel
from ..._core.optimize import minimize
from ..._core.types import Array
from .._model.likelihood import Likelihood, Point
from .._model.nnls import nonnegative_minimum

# SLSQP's own picture of the curvature goes stale, so it is renewed this often.
_EVALS_PER_ROUND = 20
# Keeps the proportions defined where no mixture resembles the sample.
_LEAST_TOTAL = 1e-4
# In standard errors, the unit of the whitened coordinates: how near a bound counts as on it, and
# the range of the tolerance. Rounding hides a gain much below the finer end.
_TOUCHING, _FINEST, _COARSEST = 1e-7, 2e-6, 0.05
# A run that can gain nothing this near the optimum was stopped by rounding.
_STALLED = 1e-4


class Stopping(NamedTuple):
    """When a fit ends: within ``tol`` of the optimal proportions, or after ``max_evals``."""

    tol: float
    max_evals: int


class Optimum(NamedTuple):
    """A local minimum of the negative log-likelihood."""

    point: Point
    converged: bool


def descend(
    likelihood: Likelihood, start: Array, stopping: Stopping, held: Array | None = None
) -> Optimum:
    """Find the local optimum from ``start``, keeping ``held @ x`` as it is there."""
    point, n_evals, held = likelihood.evaluate(start), 1, _held_rows(likelihood, held)
    while math.isfinite(point.value) and n_evals < stopping.max_evals:
        this_round = _Round(likelihood, point, held)
        converged = this_round.run(stopping.tol, stopping.max_evals - n_evals)
        if converged or this_round.best is point:
            return Optimum(this_round.best, converged or this_round.best_residual < _STALLED)
        point, n_evals = this_round.best, n_evals + this_round.n_evals
    return Optimum(point, False)


def ridged_information(likelihood: Likelihood, point: Point) -> Array:
    """The information at ``point``, plus enough to keep steps finite along flat directions."""
    information = likelihood.information(point)
    dispersion = likelihood.dispersion(point)
    _add_ridge(
        information, point.x, point.gradient, dispersion, likelihood.n_types, likelihood.n_genes
    )
    return information


def variances(likelihood: Likelihood, point: Point) -> Array:
    """Of the parameters' estimates, by the information at ``point`` and without their bounds."""
    return (_Round(likelihood, point, _held_rows(likelihood, None)).basis ** 2).sum(axis=1)


def _held_rows(likelihood: Likelihood, held: Array | None) -> Array | None:
    if likelihood.fit_scale:
        return held
    total = 1.0 * (np.arange(len(likelihood.lower)) < likelihood.n_types)[None]
    return total if held is None else np.vstack([held, total])


class _Round:
    """One NLopt run in coordinates ``u`` where the information is the identity.

    The parameters are ``start.x + basis @ u``. The basis keeps the equalities, and the bounds
    become the linear constraints ``normals @ u <= slack``.
    """

    def __init__(self, likelihood: Likelihood, start: Point, held: Array | None) -> None:
        self.likelihood, self.dispersion = likelihood, likelihood.dispersion(start)
        self.start = self.best = self.latest = start
        self.basis = whitener = _inverse_root(ridged_information(likelihood, start))
        if held is not None:
            free = np.linalg.qr((held @ whitener).T, "complete").Q[:, len(held) :]
            self.basis = whitener @ free
        self.origin = np.zeros(self.basis.shape[1])
        self.latest_key, self.n_evals = self.origin.tobytes(), 0
        self.normals, self.slack, self.snap = _whiten_bounds(
            start.x, likelihood.lower, likelihood.upper, whitener, self.basis, likelihood.n_types
        )

    def run(self, tol: float, max_evals: int) -> bool:
        """Move ``best`` toward the optimum, and say whether it got there."""
        if not self.basis.size:
            return True
        self.tol = tol
        found = minimize(
            self._evaluate,
            self.origin,
            is_converged=self._is_converged,
            max_evals=1 + min(max_evals, _EVALS_PER_ROUND),
            algorithm="slsqp",
            inequalities=(self.normals, self.slack),
        )
        self.n_evals = found.n_evals - 1  # the start was known
        # After a long move, the information at the start no longer gives fair units.
        return found.converged and found.x.dot(found.x) < 4 * self.likelihood.n_genes

    def _evaluate(self, u: Array) -> tuple[float, Array]:
        likelihood, point = self.likelihood, self.latest
        # SLSQP asks again for the start, and for a point that its line search accepted.
        if (key := u.tobytes()) != self.latest_key:
            bounds = likelihood.lower, likelihood.upper
            x = _move(self.start.x, self.basis, u, *bounds, self.snap, likelihood.n_types)
            self.latest_key, self.latest = key, (point := likelihood.evaluate(x))
        gradient, self.residual, self.step = _whiten_gradient(
            point.x,
            point.gradient,
            self.dispersion,
            self.basis,
            self.normals,
            self.slack,
            u,
            likelihood.n_types,
        )
        return point.value / self.dispersion, gradient

    def _is_converged(self, u: Array, gradient: Array) -> bool:
        self.best, self.best_residual = self.latest, self.residual
        return self.residual < _FINEST or (self.residual < _COARSEST and self.step < self.tol)


def _inverse_root(information: Array) -> Array:
    """A matrix whose product with its own transpose is the inverse of ``information``."""
    factor = lapack.dpotrf(information.T, lower=True, overwrite_a=True)[0]
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T


@kernel
def _add_ridge(
    information: Array, x: Array, gradient: Array, dispersion: float, n_types: int, n_genes: int
) -> None:
    for i in range(len(x)):
        own = information[i, i]
        if i < n_types:  # no amount is less sure than the size of their sum
            information[i, i] += 1e-12 * own + x[:n_types].sum() ** -2
        else:
            information[i, i] += 1e-3 * own if own > 0 else 1.0
        # A parameter pressed hard against its bound gets a smaller unit, for SLSQP's sake.
        information[i, i] += (gradient[i] / dispersion) ** 2 / (100 * n_genes)


@kernel
def _whiten_bounds(
    x: Array, lower: Array, upper: Array, whitener: Array, basis: Array, n_types: int
) -> tuple:
    """The bounds that ``basis`` can reach, as unit normals and their distances.

    Also how near its bound each parameter is put on it.
    """
    size, n_free = basis.shape
    normals, slack = np.zeros((2 * size + 1, n_free)), np.zeros(2 * size + 1)
    snap, total, largest, n_bounds = np.empty(size), x[:n_types].sum(), 0.0, 0
    for i in range(size):
        error, length = _length(whitener[i]), _length(basis[i])
        snap[i] = 0.01 * _TOUCHING * error
        largest = max(largest, (i < n_types) * length)
        for sign, room in ((-1.0, x[i] - lower[i]), (1.0, upper[i] - x[i])):
            if room < np.inf and length > 1e-9 * error:
                for k in range(n_free):
                    normals[n_bounds, k] = sign * basis[i, k] / length
                slack[n_bounds], n_bounds = max(room, 0.0) / length, n_bounds + 1

    for j in range(n_types):
        for k in range(n_free):
            normals[n_bounds, k] -= basis[j, k]
    length = _length(normals[n_bounds])
    if length > 1e-9 * largest:
        for k in range(n_free):
            normals[n_bounds, k] /= length
        slack[n_bounds], n_bounds = max(total - _LEAST_TOTAL, 0.0) / length, n_bounds + 1
    return normals[:n_bounds], slack[:n_bounds], snap


@kernel
def _move(
    start: Array, basis: Array, u: Array, lower: Array, upper: Array, snap: Array, n_types: int
) -> Array:
    x = np.dot(basis, u)
    for i in range(len(x)):
        x[i] = min(start[i] + x[i], upper[i])
        if x[i] - lower[i] < snap[i]:
            x[i] = lower[i]
    if x[:n_types].sum() == 0:  # SLSQP's rounding overstepped the least total
        x[:n_types] = _LEAST_TOTAL / n_types
    return x


@kernel
def _whiten_gradient(
    x: Array,
    gradient: Array,
    dispersion: float,
    basis: Array,
    normals: Array,
    slack: Array,
    u: Array,
    n_types: int,
) -> tuple[Array, float, float]:
    """The gradient in ``u``, and two measures of the distance to the optimum.

    One is the Karush-Kuhn-Tucker residual: the length of the gradient that the touching bounds do
    not hold back. The other is how far a step along it would move the proportions.
    """
    whitened = residual = np.dot(gradient, basis) / dispersion
    touching = normals[np.flatnonzero(slack - np.dot(normals, u) < _TOUCHING)]
    if len(touching):
        held_back = nonnegative_minimum(np.dot(touching, touching.T), -np.dot(touching, whitened))
        residual = whitened + np.dot(held_back, touching)
    step = _length(np.dot(basis[:n_types], residual)) / x[:n_types].sum()
    return whitened, _length(residual), step


@kernel
def _length(vector: Array) -> float:
    return math.sqrt(np.dot(vector, vector))
