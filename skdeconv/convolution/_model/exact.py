"""The likelihood of the Gaussian convolution itself."""

import numpy as np

from ..._core.types import Array
from .likelihood import START_STEPS, Likelihood, Point


class ExactLikelihood(Likelihood):
    """``y`` is normal, with mean ``Σ x_j μ_j`` and covariance ``Σ x_j² Σ_j``."""

    def start(self, amounts: Array, improve: bool) -> Array:
        for _ in range(START_STEPS * improve):
            # A little of each type, so that every gene has a variance.
            variance = (amounts**2 + 1e-6) @ self.signature.covariances.variances
            amounts = self._least_squares(self.y, variance)
        return amounts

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

    def bias(self, point: Point) -> float:
        return 0.0
