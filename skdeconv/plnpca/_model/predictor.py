"""The mean and variance of each cell's linear predictor, and the chain rule through them."""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .counts import Block
from .families import CellTerms, Detail, cell_terms, expected_counts, spare_planes
from .linalg import apply, multiplicity, pack, packed_outer, unpack
from .parameters import Parameters, Rows


class Moments(NamedTuple):
    """The predictor ``t_i · theta_j`` on one block, where ``t_i`` is (covariates, latent)."""

    regressors: Array  # (b, k): the mean of t
    row_moments: Array  # E[t tᵀ], packed; without a prior, the latent variances
    product: Array  # (b, p): the mean of t · theta
    mean: Array  # (b, p): the same with the cell covariates' part
    variance: Array  # (b, p)
    spare: Array  # (s, b, p): working space for the cells' terms


class Predictor:
    """Column parameters, arranged so that a block needs a few matrix products."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.bayesian = parameters.model.bayesian
        theta, q = parameters.theta, parameters.q
        self.n_latent_pairs = q * (q + 1) // 2
        self._column_moments = packed_outer(theta) + pack(parameters.covariance)
        if self.bayesian:
            self._variance_map = self._column_moments * multiplicity(theta.shape[1])
        else:
            self._variance_map = parameters.loadings**2

    def moments(self, block: Block, rows: Rows) -> Moments:
        regressors = np.hstack([block.design, rows.mean])
        # One allocation, which the allocator hands back for the next block. Separate arrays come
        # as fresh pages each time, and faulting those in took longer than the arithmetic.
        planes = np.empty((2 + spare_planes(self.parameters.model), *block.counts.shape))
        mean = product = np.matmul(regressors, self.parameters.theta.T, out=planes[0])
        if self.parameters.cell_coef.size:
            mean = product + block.cell_design @ self.parameters.cell_coef
        if self.bayesian:
            row_moments = packed_outer(regressors)
            row_moments[:, -self.n_latent_pairs :] += rows.variance
            variance = np.matmul(row_moments, self._variance_map.T, out=planes[1])
            variance -= np.square(product, out=planes[2])
        else:
            row_moments = rows.variance
            variance = np.matmul(row_moments, self._variance_map.T, out=planes[1])
        return Moments(regressors, row_moments, product, mean, variance, planes[2:])

    def evaluate(
        self, block: Block, rows: Rows, detail: Detail = "predictor"
    ) -> tuple[Moments, CellTerms]:
        """Return the moments, whose ``variance`` is spent, and the cells' terms."""
        moments = self.moments(block, rows)
        inputs = moments.mean, moments.variance, moments.spare
        return moments, cell_terms(block, *inputs, self.parameters, detail)

    def expected_counts(self, block: Block, rows: Rows) -> Array:
        moments = self.moments(block, rows)
        return expected_counts(block, moments.mean, moments.variance, self.parameters)

    def pull(self, moments: Moments, terms: CellTerms) -> Array:
        """The derivative in ``product``, which with a prior also enters the variance."""
        if not self.bayesian:
            return terms.slope
        pull = terms.curvature * moments.product
        pull += terms.slope
        return pull

    def row_gradient(self, moments: Moments, terms: CellTerms, pull: Array) -> Array:
        """The gradient of each row's ELBO in its latent mean, (b, q)."""
        d = self.parameters.d
        gradient = pull @ self.parameters.loadings - moments.regressors[:, d:]
        if self.bayesian:
            hessians = unpack(terms.curvature @ self._column_moments)
            gradient -= apply(hessians[:, d:], moments.regressors)
        return gradient

    def row_precision(self, curvature: Array) -> Array:
        """The precision that each row's posterior would have under these cell curvatures."""
        latent_moments = self._column_moments[:, -self.n_latent_pairs :]
        return unpack(curvature @ latent_moments) + np.eye(self.parameters.q)

    def latent_variance(self, covariances: Array) -> Array:
        """The variance, (b, p), that rows with these (b, q, q) covariances give their cells."""
        latent_moments = self._column_moments[:, -self.n_latent_pairs :]
        return pack(covariances) @ (latent_moments * multiplicity(self.parameters.q)).T

    def column_sums(
        self, moments: Moments, terms: CellTerms, pull: Array, weights: Array
    ) -> tuple[Array, Array]:
        """A block's share of the two sums that ``theta_gradient`` takes."""
        weights = weights[:, None]
        linear = pull.T @ (weights * moments.regressors)
        return linear, terms.curvature.T @ (weights * moments.row_moments)

    def theta_gradient(self, linear: Array, quadratic: Array) -> Array:
        if self.bayesian:
            return linear - apply(unpack(quadratic), self.parameters.theta)
        gradient = linear.copy()
        gradient[:, self.parameters.d :] -= quadratic * self.parameters.loadings
        return gradient

    def column_hessians(self, moments: Moments, weights: Array) -> Array:
        """``Σ_i weights_ij E[t_i t_iᵀ]`` for each column, packed."""
        if self.bayesian:
            return weights.T @ moments.row_moments
        second = packed_outer(moments.regressors)
        on_diagonal = np.flatnonzero(multiplicity(moments.regressors.shape[1]) == 1)
        second[:, on_diagonal[self.parameters.d :]] += moments.row_moments
        return weights.T @ second
