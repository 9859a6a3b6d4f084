"""A Gaussian process for each site, seen through its cells.

A site's departures from the common pattern have the covariance ``K = F Fᵀ + K_path``: a few
lasting factors, and a path that forgets. Each cell shows its departure with a precision λ, which
is 0 in a gap. Everything about the site then follows from two matrices:

    Σ = (K⁻¹ + Λ)⁻¹    the posterior covariance of the departures
    W = Λ - Λ Σ Λ      the precision with which the site shows the common pattern

The path's precision is tridiagonal, and the factors are a correction of low rank (Woodbury's
identity), so Σ multiplies a vector in a time that is linear in the columns.
"""

from functools import cached_property

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array
from .linalg import diagonals, inverse_root, row_dots
from .timeline import Timeline

_NO_MEMORY = 100.0  # a lag, in ranges, at which the correlation is lost in rounding
_NEGLIGIBLE = 1e-12  # of an entry of W. Far smaller numbers would be slow to multiply.


class Path:
    """The prior with covariance ``sd² exp(-lag / reach)``, by the bands of its precision."""

    def __init__(self, timeline: Timeline, sd: float, reach: float) -> None:
        self.timeline = timeline
        lag = np.minimum(np.diff(timeline.times, prepend=-np.inf) / reach, _NO_MEMORY)
        odds = 1 / np.expm1(2 * lag)  # c² / (1 - c²), for a correlation c with the previous time
        self.diagonal = (1 + odds + np.append(odds[1:], 0)) / sd**2
        self.coupling = -odds * np.exp(lag) / sd**2  # to the previous time
        self.log_det = np.log1p(odds).sum() - 2 * len(lag) * np.log(sd)


class Smoother:
    """Σ and W for b sites, given the (p, r) ``factors`` F and the cells' (b, p) precisions.

    ``scales``, (b, 1), multiply the variances of the sites' paths.
    """

    def __init__(self, path: Path, factors: Array, precision: Array, scales: Array) -> None:
        self.precision, self.scales = precision, scales
        self._path, self._timeline = path, path.timeline
        bands = np.empty((3, len(precision), len(path.diagonal)))
        self._innovation, self._carry, self._path_variance = bands
        self._innovation[:] = path.diagonal
        _factorise(self._timeline.steps, scales * precision, path.coupling, *bands)
        bands[::2] *= scales
        # How far a factor moves each cell, once the path has given way to it.
        net = factors - self._solve_path(precision[:, :, None] * factors)
        on_factors = factors.T @ (precision[:, :, None] * net) + np.eye(factors.shape[1])
        self._factor_root = inverse_root(on_factors)
        self._spread = net @ self._factor_root.mT  # Σ is its outer product, plus the path's part

    @cached_property
    def variance(self) -> Array:
        """(b, p): the diagonal of Σ."""
        return self._path_variance[:, self._timeline.steps] + row_dots(self._spread, self._spread)

    @cached_property
    def log_det(self) -> Array:
        """(b,): ``log det(I + K Λ)``."""
        of_path = -np.log(self._innovation / self.scales).sum(axis=1) - self._path.log_det
        return of_path - 2 * np.log(diagonals(self._factor_root)).sum(axis=1)

    @cached_property
    def weighed_factors(self) -> Array:
        """(b, p, r): ``W F``."""
        return self._times_precision(self._spread @ self._factor_root)

    def solve(self, values: Array) -> Array:
        """``Σ v``, for values of shape (b, p) or (b, p, m)."""
        stack = np.atleast_3d(values)
        solved = self._solve_path(stack)
        solved += self._spread @ (self._spread.mT @ stack)
        return solved.reshape(values.shape)

    def unabsorbed(self, shifts: Array) -> Array:
        """``(I - Σ Λ) v``: what is left of a shift of the predictors once a site has adjusted."""
        return shifts - self.solve(self._times_precision(shifts))

    def unexplained(self, scores: Array) -> Array:
        """``(I - Λ Σ) v``: what is then left of the cells' scores."""
        return scores - self._times_precision(self.solve(scores))

    def weigh(self, shifts: Array) -> Array:
        """``W v``."""
        return self._times_precision(self.unabsorbed(shifts))

    def total_weight(self, weights: Array) -> Array:
        """``Σ_i weights_i W_i``, (p, p). It costs p² a site, where forming each W would cost p³."""
        order, p = self._timeline.order, self.precision.shape[1]
        lower = np.zeros((p, p))
        bands = self._carry, self._path_variance
        _add_paths(order, self._timeline.steps, weights, self.precision, *bands, np.empty(p), lower)
        total = np.empty((p, p))
        total[np.ix_(order, order)] = lower + lower.T - np.diag(lower.diagonal())
        pulls = self._factor_pulls
        total += pulls.reshape(-1, p).T @ (weights[:, None, None] * pulls).reshape(-1, p)
        return np.diag(weights @ self.precision) - total

    def draw(self, rng: np.random.Generator, n_draws: int) -> Array:
        """(b, p, n_draws), with covariance Σ. More draws only extend the first ones."""
        (b, n_times), r = self._carry.shape, self._spread.shape[2]
        white = rng.standard_normal((n_draws, b, n_times + r)).transpose(1, 2, 0)
        sweep = np.arange(n_times), np.zeros_like(self._carry), np.sqrt(self._innovation)
        return self._sweep(white[:, :n_times], *sweep) + self._spread @ white[:, n_times:]

    @cached_property
    def _factor_pulls(self) -> Array:
        return np.ascontiguousarray(self._times_precision(self._spread).mT)

    def _times_precision(self, values: Array) -> Array:
        return (self.precision.T * values.T).T

    def _solve_path(self, values: Array) -> Array:
        """What ``solve`` would give without factors."""
        return self._sweep(values, self._timeline.steps, self._carry, self._innovation)

    def _sweep(self, values: Array, sources: Array, forward: Array, scale: Array) -> Array:
        work = np.empty((scale.shape[1] + 1, values.shape[2]))
        out = np.empty((*self.precision.shape, values.shape[2]))
        bands = forward, scale, self._carry
        _sweep(np.ascontiguousarray(values), sources, *bands, self._timeline.steps, work, out)
        return out


@kernel
def _factorise(
    steps: Array,
    precision: Array,
    coupling: Array,
    innovation: Array,
    carry: Array,
    variance: Array,
) -> None:
    """Write each path's posterior precision as L D Lᵀ. ``innovation`` brings the prior's diagonal.

    The results are 1 / D, minus the band of L, and the diagonal of the inverse.
    """
    n_times = len(coupling)
    for i in range(len(precision)):
        for j in range(len(steps)):
            innovation[i, steps[j]] += precision[i, j]
        last = 0.0
        for t in range(n_times):
            carry[i, t] = -coupling[t] * last
            last = innovation[i, t] = 1 / (innovation[i, t] + coupling[t] * carry[i, t])
        inherited = 0.0
        for t in range(n_times - 1, -1, -1):
            variance[i, t] = innovation[i, t] + inherited
            inherited = carry[i, t] * carry[i, t] * variance[i, t]


@kernel
def _sweep(
    values: Array,
    sources: Array,
    forward: Array,
    scale: Array,
    backward: Array,
    targets: Array,
    work: Array,
    out: Array,
) -> None:
    """Sum the values by time, carry them forward, scale them, and carry them back."""
    n_times, width = scale.shape[1], range(np.uint64(work.shape[1]))
    for i in range(len(values)):
        for t in range(n_times + 1):  # the last row stays zero
            for m in width:
                work[t, m] = 0.0
        for j in range(len(sources)):
            at = sources[j]
            for m in width:
                work[at, m] += values[i, j, m]
        for t in range(1, n_times):
            carry = forward[i, t]
            for m in width:
                work[t, m] += carry * work[t - 1, m]
        carry = 0.0
        for t in range(n_times - 1, -1, -1):
            own = scale[i, t]
            for m in width:
                work[t, m] = own * work[t, m] + carry * work[t + 1, m]
            carry = backward[i, t]
        for j in range(len(targets)):
            at = targets[j]
            for m in width:
                out[i, j, m] = work[at, m]


@kernel
def _add_paths(
    order: Array,
    steps: Array,
    weights: Array,
    precision: Array,
    carry: Array,
    variance: Array,
    carried: Array,
    lower: Array,
) -> None:
    """Add up the paths' ``Λ Σ Λ``, as a lower triangle in the order of time.

    A path's covariance between two times is the later one's variance times the carries between.
    """
    for i in range(len(precision)):
        first = 0
        for k in range(len(order)):
            t = steps[order[k]]
            factor = carry[i, t] if k and t != steps[order[k - 1]] else 1.0
            carried[k] = precision[i, order[k]]
            weight = weights[i] * carried[k] * variance[i, t]
            while first < k and carried[first] < _NEGLIGIBLE:
                first += 1
            for j in range(np.uint64(first), np.uint64(k)):  # unsigned, so that it vectorises
                carried[j] *= factor
                lower[k, j] += weight * carried[j]
            lower[k, k] += weight * carried[k]
