"""Descends to a local optimum with NLopt's SLSQP, which reaches exact zeros."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.linalg.blas import dasum, dnrm2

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
# A parameter that would move this far past its bound is pressed against it.
_PRESSED = 0.5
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
    information, sizes = likelihood.information(point), (likelihood.n_types, likelihood.n_genes)
    _add_ridge(information, point.x, point.gradient, likelihood.dispersion(point), *sizes)
    return information


def variances(likelihood: Likelihood, point: Point) -> Array:
    """Of the parameters' estimates, by the information at ``point`` and without their bounds."""
    whitener = _inverse_root(ridged_information(likelihood, point))
    return (_keeping(_held_rows(likelihood, None), whitener) ** 2).sum(axis=1)


def _held_rows(likelihood: Likelihood, held: Array | None) -> Array | None:
    if likelihood.fit_scale:
        return held
    total = 1.0 * (np.arange(len(likelihood.lower)) < likelihood.n_types)[None]
    return total if held is None else np.vstack([held, total])


class _Round:
    """One NLopt run in coordinates ``u`` where the information is the identity.

    The parameters are ``start.x + basis @ u``. The basis keeps the equalities, and the bounds
    become the linear constraints ``normals @ u <= slack``. SLSQP's own work grows with the cube of
    their number, so a parameter that is pressed against its lower bound sits the round out.
    """

    def __init__(self, likelihood: Likelihood, start: Point, held: Array | None) -> None:
        self.likelihood, self.dispersion = likelihood, likelihood.dispersion(start)
        self.start = self.best = self.latest = start
        information, size = ridged_information(likelihood, start), len(start.x)
        self.pinned = np.zeros(size, bool)
        # Beside an equality, the gradient alone does not say which way a parameter would move.
        if held is None:
            _pin(information, start.x, start.gradient, likelihood.lower, self.pinned)
        whitener = _inverse_root(information).compress(~self.pinned, axis=1)
        self.basis = _keeping(held, whitener)
        self.scaled_basis = self.basis / self.dispersion
        self.origin = np.zeros(self.basis.shape[1])
        self.latest_key, self.n_evals = self.origin.tobytes(), 0

        normals, slack = np.zeros((2 * size + 1, len(self.origin))), np.zeros(2 * size + 1)
        self.snap, self.bounds = np.empty(size), (likelihood.lower, likelihood.upper)
        problem = start.x, *self.bounds, whitener, self.basis, likelihood.n_types
        n_bounds = _whiten_bounds(*problem, normals, slack, self.snap)
        self.normals, self.slack = normals[:n_bounds], slack[:n_bounds]
        self.gram, self.pushes = self.normals.dot(self.normals.T), np.empty(n_bounds)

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
        is_freed = min(self.best.gradient[self.pinned].tolist(), default=0) < 0
        # After a long move, the information at the start no longer gives fair units.
        is_near = found.x.dot(found.x) < 4 * self.likelihood.n_genes
        return found.converged and is_near and not is_freed

    def _evaluate(self, u: Array) -> tuple[float, Array]:
        # SLSQP asks again for the start, and for a point that its line search accepted.
        if (key := u.tobytes()) != self.latest_key:
            x = self.basis.dot(u)
            _move(x, self.start.x, *self.bounds, self.snap, self.likelihood.n_types)
            self.latest_key, self.latest = key, self.likelihood.evaluate(x)
        return self.latest.value / self.dispersion, self.latest.gradient.dot(self.scaled_basis)

    def _is_converged(self, u: Array, gradient: Array) -> bool:
        """By the Karush-Kuhn-Tucker residual: the gradient that the bounds do not hold back."""
        if _push_on_bounds(self.normals, self.slack, u, gradient, self.pushes):
            gradient = gradient + nonnegative_minimum(self.gram, self.pushes).dot(self.normals)
        self.best, self.best_residual = self.latest, dnrm2(gradient)
        if not _FINEST <= self.best_residual < _COARSEST:
            return self.best_residual < _FINEST
        # How far a step along it would move the proportions.
        n_types = self.likelihood.n_types
        return dnrm2(self.basis[:n_types].dot(gradient)) < self.tol * dasum(self.best.x[:n_types])


def _inverse_root(information: Array) -> Array:
    """A matrix whose product with its own transpose is the inverse of ``information``."""
    factor = lapack.dpotrf(information.T, lower=True, overwrite_a=True)[0]
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T


def _keeping(held: Array | None, whitener: Array) -> Array:
    """The directions among the whitener's that leave ``held @ x`` as it is."""
    if held is None:
        return whitener
    return whitener @ np.linalg.qr((held @ whitener).T, "complete").Q[:, len(held) :]


@kernel
def _add_ridge(
    information: Array, x: Array, gradient: Array, dispersion: float, n_types: int, n_genes: int
) -> None:
    total = 0.0
    for j in range(n_types):
        total += x[j]
    for i in range(len(x)):
        own, slope = information[i, i], gradient[i] / dispersion
        if i < n_types:  # no amount is less sure than the size of their sum
            information[i, i] += 1e-12 * own + 1 / (total * total)
        else:
            information[i, i] += 1e-3 * own if own > 0 else 1.0
        # A parameter pressed hard against its bound gets a smaller unit, for SLSQP's sake.
        information[i, i] += slope * slope / (100 * n_genes)


@kernel
def _pin(information: Array, x: Array, gradient: Array, lower: Array, pinned: Array) -> None:
    """Mark the parameters that are pressed against their lower bounds, and untie the others."""
    for i in range(len(x)):
        if x[i] <= lower[i] and gradient[i] > _PRESSED * math.sqrt(information[i, i]):
            for k in range(len(x)):
                information[i, k] = information[k, i] = 0.0
            information[i, i], pinned[i] = 1.0, True


@kernel
def _whiten_bounds(
    x: Array,
    lower: Array,
    upper: Array,
    whitener: Array,
    basis: Array,
    n_types: int,
    normals: Array,
    slack: Array,
    snap: Array,
) -> int:
    """Fill in the bounds that ``basis`` can reach, as unit normals and their distances, and count
    them. ``snap`` gets how near its bound each parameter is put on it.
    """
    n_bounds, n_free, largest, total = 0, basis.shape[1], 0.0, -_LEAST_TOTAL
    for i in range(len(x) + 1):
        # The last row of ``normals`` sums the amounts' rows, for the bound on their total.
        if i < len(x):
            row, below, above = basis[i], x[i] - lower[i], upper[i] - x[i]
            error = 0.0
            for k in range(whitener.shape[1]):
                error += whitener[i, k] * whitener[i, k]
            error = math.sqrt(error)
            snap[i] = 0.01 * _TOUCHING * error
        else:
            row, below, above, error = normals[-1], total, math.inf, largest
        length = 0.0
        for k in range(n_free):
            length += row[k] * row[k]
            if i < n_types:
                normals[-1, k] += row[k]
        length = math.sqrt(length)
        if i < n_types:
            largest, total = max(largest, length), total + x[i]
        for side in range(2):
            room = above if side else below
            if room < math.inf and length > 1e-9 * error:
                for k in range(n_free):
                    normals[n_bounds, k] = (2 * side - 1) * row[k] / length
                slack[n_bounds], n_bounds = max(room, 0.0) / length, n_bounds + 1
    return n_bounds


@kernel
def _push_on_bounds(normals: Array, slack: Array, u: Array, gradient: Array, pushes: Array) -> bool:
    """Fill in how hard a descent pushes on each bound that it touches, and say if it does on any.

    A bound that it does not touch gets a pull so strong that it can hold nothing back.
    """
    is_held = False
    for i in range(len(slack)):
        gap, push = slack[i], 0.0
        for k in range(len(u)):
            gap -= normals[i, k] * u[k]
            push -= normals[i, k] * gradient[k]
        pushes[i] = push if gap < _TOUCHING else -math.inf
        is_held |= pushes[i] > 0
    return is_held


@kernel
def _move(x: Array, start: Array, lower: Array, upper: Array, snap: Array, n_types: int) -> None:
    """Add ``start`` to the step ``x``, within the bounds."""
    n_present = 0
    for i in range(len(x)):
        x[i] = min(start[i] + x[i], upper[i])
        if x[i] - lower[i] <= snap[i]:
            x[i] = lower[i]
        elif i < n_types:
            n_present += 1
    if n_present == 0:  # SLSQP's rounding overstepped the least total
        for j in range(n_types):
            x[j] = _LEAST_TOTAL / n_types
