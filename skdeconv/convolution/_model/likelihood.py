"""What the solver needs of a sample's likelihood, and the exact convolution model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .covariance import Density
from .signature import Signature


class Point(NamedTuple):
    """A negative log-likelihood at one value ``x`` of its parameters."""

    x: Array
    value: float
    gradient: Array
    mean: Array  # of the sample
    misfit: float  # the squared residuals over what the model expects of them
    density: Density | None = None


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
        self.lower = np.array((0.0,) * self.n_types + self.noise_lower)
        self.upper = np.array((np.inf,) * self.n_types + self.noise_upper)
        # In the reference's units the amounts sum to about one, whatever the sample's units.
        self.unit = np.abs(y).sum() / self.n_genes / (signature.level or 1) if fit_scale else 1.0
        self.y = y / self.unit

    def noise(self, x: Array) -> dict[str, float]:
        """The noise parameters, by name."""
        return dict(zip(self.noise_names, x[self.n_types :].tolist(), strict=True))

    @abstractmethod
    def evaluate(self, x: Array) -> Point:
        """The value and its gradient. The value is not finite where there is no density."""

    @abstractmethod
    def information(self, point: Point) -> Array:
        """About the curvature to expect of the value, over :meth:`dispersion`."""

    def weigh(self, point: Point, rows: Array) -> Array:
        """Rows of one value a gene, times the inverse of the sample's covariance."""
        assert point.density is not None
        return point.density.solve(rows)

    def dispersion(self, point: Point) -> float:
        """What to divide the value by, so that a gross misfit does not give huge gradients."""
        return max(point.misfit, 1.0)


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
        return Point(x, density.value, gradient, mean, misfit, density)

    def information(self, point: Point) -> Array:
        """Fisher's, with the variances' share taken as if the genes were independent."""
        means, variances = self.signature.means, self.signature.covariances.variances
        slopes = 2 * point.x[:, None] * variances / (point.x**2 @ variances)
        return self.weigh(point, means) @ means.T / self.dispersion(point) + slopes @ slopes.T / 2
