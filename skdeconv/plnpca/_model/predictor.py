"""The mean and variance of each cell's linear predictor, and the chain rule through them.

The predictor is ``t_i · theta_j``, where ``t_i`` holds row i's covariates and then its factors,
plus the cell covariates' part and the row's path.
"""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .block import Block
from .linalg import apply, diagonals, multiplicity, pack, packed_outer, row_dots, unpack
from .parameters import Parameters
from .process import Process
from .rows import Paths, Rows, factor_covariance


class Belief(NamedTuple):
    """What the rows' posteriors say about the predictors of one block."""

    regressors: Array  # (b, k): the mean of t
    row_moments: Array  # E[t tᵀ], packed
    covariance: Array  # (b, q, q): of the factors
    product: Array  # (b, p): the mean of t · theta
    mean: Array  # (b, p): of the whole predictor
    variance: Array  # (b, p)
    divergence: Array  # (b,): of each row's posterior from its prior
    paths: Paths | None


class Predictor:
    """Column parameters, arranged so that a block needs a few matrix products."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, theta = parameters, parameters.theta
        self.process = path_process(parameters)
        self.factor_pairs = slice(-parameters.q * (parameters.q + 1) // 2, None)
        self._column_moments = packed_outer(theta) + pack(parameters.theta_covariance)
        self._variance_map = self._column_moments * multiplicity(theta.shape[1])

    def believe(self, block: Block, rows: Rows, root: Array | None = None) -> Belief:
        """``root`` is the inverse root of the rows' precisions, for a caller that has it."""
        parameters = self.parameters
        covariance, log_det = factor_covariance(rows.precision, parameters.model.bayesian, root)
        regressors = np.concatenate([block.design, rows.mean], axis=1)
        row_moments = packed_outer(regressors)
        row_moments[:, self.factor_pairs] += pack(covariance)
        product = regressors @ parameters.theta.T
        mean = with_cell_covariates(product, block, parameters)
        variance = row_moments @ self._variance_map.T
        variance -= np.square(product)

        centred = rows.mean - parameters.attendance.prior_mean(block)
        spread = diagonals(covariance).sum(axis=1) - log_det - parameters.q
        divergence = (row_dots(centred, centred) + spread) / 2
        if paths := self.paths(rows.path_precision):
            mean = mean + rows.path
            variance += paths.added_variance(covariance)
            divergence += paths.divergence(rows.path, covariance)
        return Belief(
            regressors, row_moments, covariance, product, mean, variance, divergence, paths
        )

    def paths(self, precision: Array) -> Paths | None:
        return Paths(self.process, precision, self.parameters.loadings) if self.process else None

    def row_curvature(self, belief: Belief, curvature: Array) -> tuple[Array, Array]:
        """The precision that the cells' curvatures ask of each row's factors, (b, q, q).

        Also the gradient, (b, q), with which the columns' uncertainty pulls at the factors' means.
        """
        d = self.parameters.d
        hessians = unpack(curvature @ self._column_moments)[:, d:]
        pull = (curvature * belief.product) @ self.parameters.loadings
        pull -= apply(hessians, belief.regressors)
        return hessians[:, :, d:] + np.eye(self.parameters.q), pull

    def row_precision(self, curvature: Array, paths: Paths | None = None) -> Array:
        """That precision alone, less what the ``paths`` with those curvatures absorb."""
        precision = unpack(curvature @ self._column_moments[:, self.factor_pairs])
        precision += np.eye(self.parameters.q)
        return precision - paths.absorbed_precision if paths else precision

    def factor_variance(self, covariance: Array) -> Array:
        """The variance, (b, p), that factors with these (b, q, q) covariances give their cells."""
        return pack(covariance) @ self._variance_map[:, self.factor_pairs].T


def path_process(parameters: Parameters) -> Process | None:
    timeline = parameters.model.timeline
    return Process(timeline, *parameters.log_process) if timeline else None


def with_cell_covariates(product: Array, block: Block, parameters: Parameters) -> Array:
    if not parameters.cell_coef.size:
        return product
    return product + np.tensordot(block.cell_design, parameters.cell_coef, 1)
