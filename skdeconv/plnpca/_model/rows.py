"""The Gaussian posterior of each row's factors and, with times, of its path."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .linalg import diagonals, gram, inverse_root, row_dots
from .parameters import Parameters
from .process import Process, Smoother


class Rows(NamedTuple):
    """What the solvers move. Without times, the last two have no columns."""

    mean: Array  # (n, q)
    precision: Array  # (n, q, q); without a prior, only its diagonal shapes the posterior
    path: Array  # (n, p): the mean of the row's own deviation at each time
    path_precision: Array  # (n, p): what each cell adds to the precision of the path's prior

    @classmethod
    def zeros(cls, n: int, parameters: Parameters) -> "Rows":
        q, p = parameters.q, len(parameters.theta) if parameters.model.timeline else 0
        return cls(*(np.zeros((n, *shape)) for shape in [(q,), (q, q), (p,), (p,)]))

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(*(part[rows] for part in self))

    def put(self, rows: Array | slice, other: "Rows") -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new


def factor_covariance(
    precision: Array, bayesian: bool, root: Array | None = None
) -> tuple[Array, Array]:
    """The covariance of each row's factors, and its log determinant.

    ``root`` is the precision's inverse root, for a caller that has it already.
    """
    if not bayesian:
        variance = 1 / diagonals(precision)
        return variance[:, :, None] * np.eye(variance.shape[1]), np.log(variance).sum(axis=1)
    root = inverse_root(precision) if root is None else root
    return gram(root), 2 * np.log(diagonals(root)).sum(axis=1)


class Paths(Smoother):
    """A path given its row's factors: it has covariance A⁻¹, and gives way as they move."""

    def __init__(self, process: Process, precision: Array, loadings: Array) -> None:
        super().__init__(process, precision)
        self.loadings = loadings

    @cached_property
    def response(self) -> Array:
        """(b, p, q): how far the path falls as each factor rises."""
        return self.solve(self.precision[:, :, None] * self.loadings)

    @cached_property
    def net_loadings(self) -> Array:
        """(b, p, q): how far the predictor then rises."""
        return self.loadings - self.response

    @property
    def absorbed_precision(self) -> Array:
        """(b, q, q): the part of the cells' precision on the factors that the path takes away."""
        return self.loadings.T @ (self.precision[:, :, None] * self.response)

    def added_variance(self, covariance: Array) -> Array:
        """How much the path changes each predictor's variance, given the factors' covariance."""
        change = row_dots(self.response @ covariance, self.loadings + self.net_loadings)
        return self.variance - change

    def divergence(self, path: Array, covariance: Array) -> Array:
        """Each path's expected Kullback-Leibler divergence from its prior."""
        mean_part = row_dots(path, self.process.times_precision(path))
        coupled = row_dots(self.response @ covariance, self.net_loadings)
        return (mean_part + self.log_det + row_dots(self.precision, coupled - self.variance)) / 2
