"""Gaussian processes along ordered columns, whose precisions are tridiagonal.

Every array keeps the table's own column order. Only the kernels walk in the order of time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array

_NO_MEMORY = 100.0  # a lag, in ranges, at which the correlation is lost in rounding


@dataclass(frozen=True, eq=False)
class Timeline:
    """The columns' times, in units of their median step."""

    times: Array  # (p,), from 0
    order: Array  # (p,): the columns from first to last
    previous: Array  # (p,): the column before each, and for the first the last
    following: Array

    @classmethod
    def of(cls, times: Array) -> "Timeline":
        order = np.argsort(times)
        step = np.median(np.diff(times[order])) if len(times) > 1 else 1
        place = np.argsort(order)
        neighbours = np.roll(order, 1)[place], np.roll(order, -1)[place]
        return cls((times - times.min()) / step, order, *neighbours)

    @property
    def span(self) -> float:
        return float(self.times[self.order[-1]])

    def covariance(self, log_sd: float, log_range: float) -> Array:
        """That of a ``Process``, in full."""
        return np.exp(2 * log_sd - np.abs(self.times[:, None] - self.times) / np.exp(log_range))


class Process:
    """The prior with covariance ``sd² exp(-|t - t'| / range)``, by the bands of its precision Q."""

    def __init__(self, timeline: Timeline, log_sd: float, log_range: float) -> None:
        self.timeline, self._scale = timeline, np.exp(-2 * log_sd)
        self._lag = (timeline.times - timeline.times[timeline.previous]) / np.exp(log_range)
        self._lag[timeline.order[0]] = _NO_MEMORY
        np.minimum(self._lag, _NO_MEMORY, out=self._lag)
        # With a correlation c between neighbours, this is c² / (1 - c²).
        self._odds = 1 / np.expm1(2 * self._lag)
        self.diagonal = self._scale * (1 + self._odds + self._odds[timeline.following])
        self.coupling = -self._scale * self._odds * np.exp(self._lag)  # to the previous column
        self.log_det = np.log1p(self._odds).sum() - 2 * len(self._lag) * log_sd

    def times_precision(self, paths: Array) -> Array:
        """``Q f`` for each row ``f`` of a (b, p) array."""
        before, after = self.timeline.previous, self.timeline.following
        neighbours = self.coupling * paths[:, before] + (self.coupling * paths)[:, after]
        return self.diagonal * paths + neighbours

    def gradient(self, squares: Array, products: Array, n_paths: float) -> Array:
        """The gradient of the log density in the logs of sd and range.

        ``squares`` and ``products`` sum each value times itself, and times the previous one.
        """
        in_sd = self.diagonal @ squares + 2 * self.coupling @ products - n_paths * len(squares)
        odds_slope = 2 * self._odds * (1 + self._odds) * self._lag
        coupling_slope = self.coupling * (1 + 2 * self._odds) * self._lag
        in_range = n_paths * self._odds @ self._lag - coupling_slope @ products
        in_range -= self._scale * odds_slope @ (squares + squares[self.timeline.previous]) / 2
        return np.array([in_sd, in_range])


class Smoother:
    """A process seen with a precision λ in each cell: the matrix A = Q + diag(λ) of each row."""

    def __init__(self, process: Process, precision: Array) -> None:
        self.process, self.precision, self._order = process, precision, process.timeline.order
        factors = _factorise(self._order, process.diagonal + precision, process.coupling)
        self._innovation, self._carry, self.variance = factors

    @cached_property
    def log_det(self) -> Array:
        """``log det A - log det Q`` for each row."""
        return -np.log(self._innovation).sum(axis=1) - self.process.log_det

    @property
    def neighbour_covariance(self) -> Array:
        """The entry of ``A⁻¹`` for each cell and the one before it."""
        return self._carry * self.variance

    def solve(self, values: Array) -> Array:
        """``A⁻¹ v`` for values of shape (b, p) or (b, p, m)."""
        stack = np.atleast_3d(np.array(values, float, order="C"))
        _sweep(self._order, self._carry, stack, False)
        stack *= self._innovation[:, :, None]
        _sweep(self._order, self._carry, stack, True)
        return stack.reshape(values.shape)

    def colour(self, white: Array) -> Array:
        """Turn (b, p, m) standard normal draws into draws with covariance ``A⁻¹``."""
        stack = np.ascontiguousarray(white * np.sqrt(self._innovation)[:, :, None])
        _sweep(self._order, self._carry, stack, True)
        return stack

    def unabsorbed(self, values: Array) -> Array:
        """What is left of a (b, p, m) shift of the predictors once the paths have adjusted."""
        return values - self.solve(self.precision[:, :, None] * values)


@kernel
def _factorise(order: Array, diagonal: Array, coupling: Array) -> tuple[Array, Array, Array]:
    """Write each A as L D Lᵀ. Return 1 / D, minus the band of L, and the diagonal of A⁻¹."""
    innovation, carry = np.empty_like(diagonal), np.empty_like(diagonal)
    variance = np.empty_like(diagonal)
    for i in range(len(diagonal)):
        last = 0.0
        for j in order:
            carry[i, j] = -coupling[j] * last
            last = innovation[i, j] = 1 / (diagonal[i, j] + coupling[j] * carry[i, j])
        inherited = 0.0
        for step in range(len(order) - 1, -1, -1):
            j = order[step]
            variance[i, j] = innovation[i, j] + inherited
            inherited = carry[i, j] ** 2 * variance[i, j]
    return innovation, carry, variance


@kernel
def _sweep(order: Array, carry: Array, stack: Array, backward: bool) -> None:
    """Multiply in place by the inverse of L or, backward in time, of its transpose."""
    for i in range(len(stack)):
        for step in range(1, len(order)):
            later = len(order) - step if backward else step
            source, target = order[later - 1], order[later]
            factor = carry[i, target]
            if backward:
                source, target = target, source
            for m in range(stack.shape[2]):
                stack[i, target, m] += factor * stack[i, source, m]
