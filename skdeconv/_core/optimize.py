"""The one NLopt driver, and its result type."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dasum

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
_BAD_START = "The objective is not finite at its starting point."
# NLopt's ways of giving up. None says whether the point is good, so the caller's test decides.
_NLOPT_STOPS = (nlopt.ForcedStop, nlopt.RoundoffLimited, nlopt.runtime_error)


class Solution(NamedTuple):
    """The best point that a run evaluated.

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
    memory: int = _LBFGS_MEMORY,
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
    memory : int
        The most past steps that L-BFGS keeps. Each takes two arrays like ``start``.
    inequalities : (ndarray of shape (m, n), ndarray of shape (m,)), optional
        ``(A, b)`` for ``A @ x <= b``. Only for ``"slsqp"``, which keeps to them at every step.
    """
    optimizer = nlopt.opt(ALGORITHMS[algorithm], int(start.size))
    optimizer.set_vector_storage(min(memory, _LBFGS_MEMORY))
    if inequalities is not None:
        optimizer.add_inequality_mconstraint(*_linear_callback(*inequalities))
    run = _Run(objective, is_converged, int(max_evals), optimizer.force_stop)
    optimizer.set_min_objective(run.callback)
    try:
        optimizer.optimize(np.asarray(start, float))
    except _NLOPT_STOPS:
        pass
    finally:
        del run.stop  # the run and the optimiser hold each other where the collector cannot see it
    if run.error is not None:
        raise run.error
    if run.best is None:
        raise FloatingPointError(_BAD_START)
    return Solution(*run.best, run.n_evals, run.converged)


def _linear_callback(matrix: Array, bound: Array) -> tuple[Callable[..., None], list[float]]:
    def callback(result: Array, x: Array, jacobian: Array) -> None:
        np.subtract(matrix.dot(x), bound, result)
        if jacobian.size:
            jacobian[...] = matrix

    return callback, [0.0] * len(bound)


@dataclass(slots=True)
class _Run:
    """Watches the evaluations of one run, because NLopt loses its point when it is stopped.

    The deconvolver's likelihood takes microseconds, so every call here shows in its speed.
    """

    objective: Objective
    is_converged: Callable[[Array, Array], bool]
    max_evals: int
    stop: Callable[[], None]
    n_evals: int = 0
    best: tuple[Array, float, Array] | None = None  # x, the value and the gradient
    converged: bool = False
    finished: bool = False
    error: BaseException | None = None

    def callback(self, x: Array, gradient_buffer: Array) -> float:
        value = 0.0
        try:
            if not self.finished:  # L-BFGS finishes its line search before it honours a stop
                value = self.evaluate(x.copy(), gradient_buffer)
        except BaseException as error:  # L-BFGS would swallow it
            self.error, self.finished = error, True
        if self.finished:
            self.stop()
        return value

    def evaluate(self, x: Array, gradient_buffer: Array) -> float:
        self.n_evals += 1
        value, gradient = self.objective(x)
        if not math.isfinite(float(value) + dasum(gradient)):
            value, gradient = self.wall(x)
        elif self.best is None or value <= self.best[1]:
            self.best = x, float(value), gradient.copy()
            self.converged = bool(self.is_converged(x, gradient))
        self.finished = self.converged or self.n_evals >= self.max_evals
        if gradient_buffer.size:
            gradient_buffer[...] = gradient
        return float(value)

    def wall(self, x: Array) -> tuple[float, Array]:
        """Stand in for an overflow with a finite rise, which sends a line search back."""
        if self.best is None:
            raise FloatingPointError(_BAD_START)
        best_x, value, gradient = self.best
        return value + 10 * abs(gradient @ (x - best_x)) + 1, -20 * gradient
