"""The one NLopt driver, and its result type."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .types import Array

# NLopt 2.9 warns while it makes its types, and crashes later if warnings were errors.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
    import nlopt

Objective = Callable[[Array], tuple[float, Array]]
LinearConstraints = tuple[Array, Array]

ALGORITHMS = {
    "lbfgs": nlopt.LD_LBFGS,
    "slsqp": nlopt.LD_SLSQP,
    "ccsaq": nlopt.LD_CCSAQ,
    "mma": nlopt.LD_MMA,
}
# NLopt's own choice grows as the problem shrinks, and is far slower.
_LBFGS_MEMORY = 8
_FEASIBILITY_TOLERANCE = 1e-9
# NLopt's ways of giving up. None says whether the point is good, so the caller's test decides.
_NLOPT_STOPS = (nlopt.ForcedStop, nlopt.RoundoffLimited, nlopt.runtime_error)


class Solution(NamedTuple):
    """The best feasible point that a run evaluated.

    ``converged`` is the verdict of the caller's own test on that point, never NLopt's.
    """

    x: Array
    value: float
    gradient: Array
    n_evals: int
    converged: bool


def minimize(
    objective: Objective,
    start: Array,
    *,
    is_converged: Callable[[Array, Array], bool],
    max_evals: int,
    algorithm: str = "lbfgs",
    inequalities: LinearConstraints | None = None,
) -> Solution:
    """Minimise a smooth function with NLopt.

    Parameters
    ----------
    objective : callable
        Maps ``x`` to its value and gradient. The value may be infinite or NaN away from
        ``start``. An exception, Ctrl-C included, stops the run and reaches the caller.
    start : ndarray of shape (n,)
        A feasible point.
    is_converged : callable
        Called with ``x`` and its gradient at each new best point. True ends the run.
    max_evals : int
        The most calls of ``objective``.
    algorithm : {"lbfgs", "slsqp", "ccsaq", "mma"}
        ``"lbfgs"`` takes no constraints.
    inequalities : (ndarray of shape (m, n), ndarray of shape (m,)), optional
        ``(A, b)`` for ``A @ x <= b``.
    """
    run = _Run(objective, is_converged, int(max_evals), inequalities)
    optimizer = nlopt.opt(ALGORITHMS[algorithm], int(start.size))
    optimizer.set_vector_storage(_LBFGS_MEMORY)
    if inequalities is not None:
        optimizer.add_inequality_mconstraint(*_linear_callback(*inequalities))
    return run.drive(optimizer, np.asarray(start, float))


def _linear_callback(matrix: Array, bound: Array) -> tuple[Callable[..., None], Array]:
    def callback(result: Array, x: Array, jacobian: Array) -> None:
        np.subtract(matrix.dot(x), bound, out=result)
        if jacobian.size:
            jacobian[:] = matrix

    return callback, np.full(len(bound), _FEASIBILITY_TOLERANCE)


@dataclass
class _Run:
    """Watches the evaluations of one run, because NLopt loses its point when it is stopped."""

    objective: Objective
    is_converged: Callable[[Array, Array], bool]
    max_evals: int
    inequalities: LinearConstraints | None
    n_evals: int = 0
    best: Solution | None = None
    error: BaseException | None = None
    finished: bool = False

    def drive(self, optimizer: nlopt.opt, start: Array) -> Solution:
        def callback(x: Array, gradient: Array) -> float:
            value = 0.0
            try:
                # L-BFGS finishes its line search before it honours a stop.
                if not self.finished:
                    value = self.evaluate(x.copy(), gradient)
            except BaseException as error:  # L-BFGS would swallow it
                self.error, self.finished = error, True
            if self.finished:
                optimizer.force_stop()
            return value

        optimizer.set_min_objective(callback)
        try:
            with suppress(*_NLOPT_STOPS):
                optimizer.optimize(start)
        finally:
            # The callback and the optimiser hold each other where the collector cannot see it.
            optimizer.set_min_objective(lambda x, gradient: 0.0)
        if self.error is not None:
            raise self.error
        if self.best is None:
            raise FloatingPointError("The objective is not finite at its starting point.")
        return self.best._replace(n_evals=self.n_evals)

    def evaluate(self, x: Array, gradient_buffer: Array) -> float:
        self.n_evals += 1
        self.finished = self.n_evals >= self.max_evals
        value, gradient = self.objective(x)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            value, gradient = self.wall(x)
        elif (self.best is None or value <= self.best.value) and self.is_feasible(x):
            converged = bool(self.is_converged(x, gradient))
            self.best = Solution(x, float(value), gradient.copy(), self.n_evals, converged)
            self.finished |= converged
        if gradient_buffer.size:
            gradient_buffer[:] = gradient
        return float(value)

    def wall(self, x: Array) -> tuple[float, Array]:
        """Stand in for an overflow with a finite rise, which sends a line search back."""
        if self.best is None:
            raise FloatingPointError("The objective is not finite at its starting point.")
        slope = abs(self.best.gradient @ (x - self.best.x))
        return self.best.value + 10 * slope + 1, -20 * self.best.gradient

    def is_feasible(self, x: Array) -> bool:
        if self.inequalities is None:
            return True
        matrix, bound = self.inequalities
        return (matrix.dot(x) - bound).max() <= _FEASIBILITY_TOLERANCE
