"""What the solver needs of a sample's likelihood, and the exact convolution model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.blas import dasum

from ..._core.types import Array
from .signature import Signature


class Point(NamedTuple):
    """A negative log-likelihood at one value ``x`` of its parameters."""

    x: Array
    value: float
    gradient: Array
    mean: Array  # of the sample
    misfit: float  # the squared residuals over what the model expects of them
    # Where the likelihood has a normal density, the fields of that name in ``Density``.
    pull: Array | None = None
    solve: Callable[[Array], Array] | None = None


class Likelihood(ABC):
    """One bulk sample's negative log-likelihood, which the solver minimises within bounds.

    The parameters are the types' amounts (proportions times a scale), then those of the noise.
    Without ``fit_scale`` the amounts sum to one. ``y`` has no gaps.
    """

    noise_names: tuple[str, ...] = ()
    noise_lower: tuple[float, ...] = ()
    noise_upper: tuple[float, ...] = ()

    def __init__(self, signature: Signature, y: Array, fit_scale: bool) -> None:
        self.signature, self.fit_scale = signature, fit_scale
        self.n_types, self.n_genes = signature.means.shape
        self.lower, self.upper = _bounds(self.n_types, self.noise_lower, self.noise_upper)
        # In the reference's units the amounts sum to about one, whatever the sample's units.
        self.unit = dasum(y) / self.n_genes / (signature.level or 1) if fit_scale else 1.0
        self.y = y / self.unit

    def noise(self, x: Array) -> dict[str, float]:
        """The noise parameters, by name."""
        return dict(zip(self.noise_names, x[self.n_types :].tolist(), strict=True))

    def rehearsal(self) -> Self | None:
        """The same likelihood on the sketch of its covariances, if they have one."""
        if (sketch := self.signature.sketch) is None:
            return None
        twin = copy(self)
        twin.signature = replace(self.signature, covariances=sketch, sketch=None)
        return twin

    @abstractmethod
    def evaluate(self, x: Array) -> Point:
        """The value and its gradient. The value is not finite where there is no density."""

    @abstractmethod
    def information(self, point: Point) -> Array:
        """About the curvature to expect of the value, over :meth:`dispersion`."""

    def weigh(self, point: Point, rows: Array) -> Array:
        """Rows of one value a gene, times the inverse of the sample's covariance."""
        assert point.solve is not None
        return point.solve(rows)

    def dispersion(self, point: Point) -> float:
        """What to divide the value by, so that a gross misfit does not give huge gradients."""
        return max(point.misfit, 1.0)


@cache
def _bounds(n_types: int, noise_lower: tuple, noise_upper: tuple) -> tuple[Array, Array]:
    return np.array((0.0,) * n_types + noise_lower), np.array((np.inf,) * n_types + noise_upper)


class ExactLikelihood(Likelihood):
    """``y`` is normal, with mean ``Σ x_j μ_j`` and covariance ``Σ x_j² Σ_j``."""

    def evaluate(self, x: Array) -> Point:
        means = self.signature.means
        mean = x @ means
        residual = self.y - mean
        density = self.signature.covariances.density(x * x, np.zeros(self.n_genes), residual)
        if not np.isfinite(density.value):  # singular covariances, on a face of the simplex
            return Point(x, np.inf, np.full(len(x), np.nan), mean, np.inf)
        gradient = 2 * x * density.by_weight - means @ density.pull
        misfit = residual @ density.pull / self.n_genes
        return Point(x, density.value, gradient, mean, misfit, density.pull, density.solve)

    def attraction(self, point: Point) -> Array:
        """For an amount at zero, how far its own covariance bends the value downward."""
        extra, residual = np.zeros(self.n_genes), self.y - point.mean
        return -2 * self.signature.covariances.density(point.x**2, extra, residual).by_weight

    def information(self, point: Point) -> Array:
        """Fisher's, with the variances' share taken as if the genes were independent."""
        means, variances = self.signature.means, self.signature.covariances.variances
        slopes = 2 * point.x[:, None] * variances / (point.x**2 @ variances)
        return self.weigh(point, means) @ means.T / self.dispersion(point) + slopes @ slopes.T / 2
